//! Switches that cost a released build nothing, since they exist only in builds for tests and measurements.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// False only in the build against which `bench/overhead` measures what diagnosis costs.
pub const DIAGNOSES: bool = option_env!("BUILD_WITHOUT_DIAGNOSIS").is_none();

/// Whether this build has the switches of fast paths, and counts bytes for the simulator.
pub const IS_INSTRUMENTED: bool = cfg!(debug_assertions) || option_env!("BUILD_WITH_FAST_PATH_SWITCHES").is_some();

macro_rules! fast_paths {
    ($($(#[$doc:meta])* $path:ident = $name:literal,)+) => {
        /// A shortcut that only saves time: every program gives the same result without it.
        #[derive(Clone, Copy)]
        pub enum FastPath {
            $($(#[$doc])* $path,)+
        }

        impl FastPath {
            pub const NAMES: &[&str] = &[$($name,)+];
        }
    };
}

fast_paths! {
    /// A short send is written to the transport at once, with no request.
    InlineSend = "inline_send",
    /// A blocking receive takes its message from the channel or the unexpected queue, with no request.
    DirectReceive = "direct_receive",
    /// The same for a matched probe and its receive.
    DirectMatchedProbe = "direct_matched_probe",
    /// A short synchronous send carries its data in its RTS.
    DataInRts = "data_in_rts",
    /// A message from or into a block of `MPI_Alloc_mem` is copied once, and an idle target shares a long put or get.
    MappedCopy = "mapped_copy",
    /// A persistent send or receive starts with the envelope that it was made with, and checks nothing again.
    PlainStart = "plain_start",
    /// A test or a probe that has nothing to find only looks at the next slot of each channel.
    IdlePoll = "idle_poll",
    /// `MPI_Waitall` keeps the lane's lock from one complete request to the next.
    BatchedCompletion = "batched_completion",
    /// Below `MPI_THREAD_MULTIPLE` the user's thread takes a lane's lock with two plain stores.
    PrivateLock = "private_lock",
    /// Under `MPI_THREAD_MULTIPLE` communicators are spread over several lanes.
    Lanes = "lanes",
    /// A collective writes its data once, on its rank's board, and not in a message for each reader.
    Boards = "boards",
    /// A reduction combines its operand straight from the transport's memory.
    ReduceOnArrival = "reduce_on_arrival",
    /// A frame of up to 8 bytes and its answer share one cache line.
    ExpressLine = "express_line",
    /// A payload's buffer changes hands with its frame.
    Shuttles = "shuttles",
    /// A long payload is written past the caches, where that is faster.
    NonTemporal = "non_temporal",
    /// TCP reads the sockets of busy peers without asking epoll.
    HotPeers = "hot_peers",
    /// A predefined datatype's size comes from a table, with no look at its layout.
    DenseTypes = "dense_types",
    /// On a mapped window, a contiguous operation needs no layout, and a flush is only a memory fence.
    PlainRma = "plain_rma",
    /// A fence on one host is a flag in shared memory, which carries the epoch's short puts.
    SharedFence = "shared_fence",
    /// Two ranks reduce contiguous buffers with no look at the table of algorithms.
    PairReduction = "pair_reduction",
    /// Long and strided copies use loops made for the processor, where those beat `memcpy`.
    TunedCopies = "tuned_copies",
    /// A rendezvous on a host takes the way of copying that has been fastest. Without, it takes each in turn.
    CopyTuner = "copy_tuner",
    /// A message in the host's heap is read in place only while that hits the reader's cache. Without, it always is.
    Freshness = "freshness",
    /// An adapter's registration of a buffer is kept for the next message.
    RegistrationCache = "registration_cache",
    /// Many short runs are written to a file through a mapping.
    MappedWrites = "mapped_writes",
}

/// A bit for each [`FastPath`].
static SWITCHED_OFF: AtomicU32 = AtomicU32::new(0);

impl FastPath {
    pub fn is_on(self) -> bool {
        !IS_INSTRUMENTED || SWITCHED_OFF.load(Relaxed) & 1 << self as u32 == 0
    }

    /// Takes the names of fast paths, or `all`, for the whole process. Call it before any is used.
    pub fn switch_off(names: &[String]) -> Result<(), String> {
        for name in names {
            let bits = match Self::NAMES.iter().position(|known| known == name) {
                _ if !IS_INSTRUMENTED => return Err("fast_paths_off needs a build made with --quick".into()),
                Some(position) => 1 << position,
                None if name == "all" => u32::MAX,
                None => return Err(format!("there is no fast path {name}; there are {}", Self::NAMES.join(", "))),
            };
            SWITCHED_OFF.fetch_or(bits, Relaxed);
        }
        Ok(())
    }
}
