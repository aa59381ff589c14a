//! loom models of the shared-memory transport: the real source files, over loom's primitives.

#[allow(dead_code)]
#[path = "../../src/shm/board.rs"]
mod board;
#[allow(dead_code)]
#[path = "../../src/shm/channel.rs"]
mod channel;
#[allow(dead_code)]
#[path = "../../src/shm/event_count.rs"]
mod event_count;
#[allow(dead_code)]
#[path = "../../src/shm/queue.rs"]
mod queue;
#[allow(dead_code)]
#[path = "../../src/shm/slot.rs"]
mod slot;
mod sync;

mod boards;
mod channels;
mod memory;
mod queues;
mod wakeups;

use ferry_transport::{Header, NOTICE_SLOTS, Notice, NoticeId, Room};

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 100_000;
    builder.check(body);
}
