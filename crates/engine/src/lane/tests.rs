//! Whatever a peer sends, the lane neither panics nor writes outside a buffer.

use ferry_transport::{Frame, Header, Receiver};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const LEN: usize = 300;
const UNTOUCHED: u8 = 0xa5;

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Config::default() })]

    #[test]
    fn frames_that_make_no_sense_do_no_harm(
        frames in prop::collection::vec((0..=FrameKind::Unreadable as u8 + 1, [word(), word()], prop::collection::vec(word(), 0..7), 0..3_usize), 0..40),
    ) {
        let me = Peer(0);
        let mut lane = Lane::new(0, Transports::new(me, None, None, false), None, &Params::default());
        let mut memory = [[UNTOUCHED; 3 * LEN]; 4];
        for (index, block) in memory.iter_mut().enumerate() {
            // SAFETY: the memory outlives the lane's use of it.
            let buffer = unsafe { Buffer::of_mut(&mut block[LEN..2 * LEN]) };
            let key = Key { context: index as u64, peer: me, tag: 0 };
            match index {
                0 => lane.send(Envelope { key, source: 0 }, &buffer, SendMode::Synchronous, 0),
                _ => lane.receive(key, buffer.into(), 0),
            };
        }
        for (kind, words, payload, cut) in frames {
            let payload: &[u8] = bytemuck::cast_slice(&payload);
            let payload = &payload[..payload.len().saturating_sub(cut / 2)];
            lane.inbox.accept(Frame { from: me, header: Header { kind, words }, payload });
            lane.poll();
        }
        prop_assert!(memory[0].iter().all(|&byte| byte == UNTOUCHED), "a send only reads");
        for block in memory {
            prop_assert!(block[..LEN].iter().chain(&block[2 * LEN..]).all(|&byte| byte == UNTOUCHED));
        }
    }
}

/// Mostly a request's number, a context or a length that the lane knows.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![6 => 0..6_u64, 2 => 0..2 * LEN as u64, 1 => any::<u64>(), 1 => Just(u64::MAX)]
}
