//! Boards whose notices take time to be seen, and whose traffic is counted. They never run out of room.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use ferry_system::locked;
use ferry_system::topology::Locality;

use super::{SimEvent, World};
use crate::{Boards, Notice, NoticeId, Peer, Room, shm};

pub struct SimBoards {
    me: Peer,
    world: Arc<Mutex<World>>,
    capacity: usize,
}

pub struct SimNotice {
    data: Box<[u8]>,
    label: u32,
    /// Those that have yet to release it.
    readers: Vec<Peer>,
    visible_from: u64,
}

impl SimBoards {
    pub(super) fn new(me: Peer, world: Arc<Mutex<World>>, ranks_per_host: usize) -> Self {
        Self { me, world, capacity: shm::board_capacity(ranks_per_host) }
    }
}

impl Boards for SimBoards {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn locality(&self, peer: Peer) -> Option<Locality> {
        Some(locked(&self.world).locality(peer))
    }

    fn reserve(&mut self, Room { id, len, .. }: Room) -> Option<NonNull<u8>> {
        let notice = SimNotice { data: vec![0; len].into(), label: 0, readers: Vec::new(), visible_from: u64::MAX };
        let notices = &mut locked(&self.world).notices;
        assert!(notices.insert((self.me, id), notice).is_none(), "two notices have one id");
        NonNull::new(notices.get_mut(&(self.me, id))?.data.as_mut_ptr())
    }

    fn obstacles(&mut self, _: Room) -> Option<u64> {
        None
    }

    fn publish(&mut self, id: NoticeId, label: u32, readers: &[Peer]) {
        let world = &mut *locked(&self.world);
        let visible_from = world.now + world.random.u64(world.model.latency.clone());
        for &reader in readers {
            // As in real memory, a later frame does not overtake the notice.
            let route = world.ranks[self.me.0 as usize].routes.entry(reader).or_default();
            route.last_arrival = route.last_arrival.max(visible_from);
            world.schedule(visible_from, reader, SimEvent::WakeUp);
        }
        let notice = world.notices.get_mut(&(self.me, id)).expect("a notice is reserved first");
        (notice.label, notice.readers, notice.visible_from) = (label, readers.into(), visible_from);
    }

    fn look(&mut self, writer: Peer, id: NoticeId) -> Option<Notice> {
        let world = &*locked(&self.world);
        let notice = world.notices.get(&(writer, id)).filter(|notice| notice.visible_from <= world.now)?;
        Some(Notice {
            label: notice.label,
            data: notice.readers.contains(&self.me).then(|| NonNull::from(&*notice.data)),
        })
    }

    fn release(&mut self, notices: &[(Peer, NoticeId)]) {
        let world = &mut *locked(&self.world);
        for key in notices {
            let readers = &mut world.notices.get_mut(key).expect("a notice lasts until it is released").readers;
            readers.swap_remove(
                readers.iter().position(|&reader| reader == self.me).expect("one release for each reader"),
            );
            if readers.is_empty() {
                world.notices.remove(key);
            }
        }
    }

    fn unreleased(&mut self) -> Vec<(Peer, u64)> {
        let world = locked(&self.world);
        let own = world.notices.iter().filter(|((writer, _), _)| *writer == self.me);
        own.flat_map(|((_, id), notice)| notice.readers.iter().map(|&reader| (reader, 1 << id.slot()))).collect()
    }

    fn note_read(&mut self, writer: Peer, _: NoticeId, part: Range<usize>) {
        locked(&self.world).count(self.me, writer, part.len());
    }
}
