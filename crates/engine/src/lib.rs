//! The message engine: matching, protocols, requests and progress.
//!
//! It sends bytes to [peers](ferry_transport::Peer) under [envelopes](Envelope), and knows nothing of what MPI builds from
//! that. Where it needs the layer above, it calls its [`Supervisor`].
//!
//! | To find | See |
//! |---|---|
//! | The eager and rendezvous protocols | `lane/wire.rs`, then `lane/outbox.rs`, `lane/inbox.rs` and `lane/rendezvous.rs` |
//! | Matching | `lane/inbox.rs` and `lane/match_queue.rs` |
//! | Flow control | `lane/flow_control.rs` |
//! | Boards, for the collectives of a host | `notices.rs` and `lane/notices.rs` |
//! | Requests | `request.rs` and `completion.rs` |
//! | Progress | `progress.rs` and `progress_thread.rs` |

mod completion;
mod engine;
mod envelope;
mod failures;
mod host;
mod inspect;
mod lane;
mod lock;
mod messages;
mod networks;
mod notices;
mod oversubscription;
mod progress;
mod progress_thread;
mod request;
mod status;
mod task;

pub use completion::{CompletionBatch, Disposition, Ended, Progress, Readiness, Receipt};
pub use engine::{Engine, EngineSettings, Supervisor, Watch};
pub use envelope::{ANY_PEER, ANY_TAG, Context, Delivery, Envelope, Key};
pub use failures::{FailureNotice, OnFailure, sender_failed};
pub use host::Host;
pub use inspect::PendingMessage;
pub use lane::{
    FrameCount, LONGEST_EAGER_FROM_GPU, Lifetime, Members, Request, Reservation, SHORT, SHORTEST_SHARED_COPY, Sighting,
    Sink,
};
pub use messages::{Message, SendHints};
pub use progress::Awaited;
pub use request::{Generalized, Partitions, Plain, Starter};
pub use status::{ANY_SOURCE, PROC_NULL, Status};
pub use task::Runner;
