//! Blocking messages between two ranks.

use std::slice;

use ferry_core::p2p::Mode;
use ferry_core::{ANY_SOURCE, ANY_TAG, Class, PROC_NULL, ensure, p2p};
use ferry_derive::watched;

use crate::comm::int;
use crate::data::{packed_size, sink, source, zeroed};
use crate::{Comm, Data, Result};

/// Matches a message from any rank, or with any tag.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Where a message goes: a rank, or an `Option` of one. A send to `None` does nothing.
pub trait Destination {
    #[doc(hidden)]
    fn rank(self) -> Result<i32>;
}

/// Where a message comes from: a [`Destination`], or [`Any`]. A receive from `None` gets no values.
pub trait Source {
    #[doc(hidden)]
    fn source(self) -> Result<i32>;
}

/// The tag to match: a `u32` below 2³¹, or [`Any`].
pub trait Tag {
    #[doc(hidden)]
    fn tag(self) -> Result<i32>;
}

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender, if there was a message.
    pub source: Option<usize>,
    /// The message's tag, or 0 if there was none.
    pub tag: u32,
    /// The number of values.
    pub len: usize,
    /// Whether [`Request::cancel`](crate::Request::cancel) withdrew the operation.
    pub cancelled: bool,
}

#[watched]
impl Comm {
    /// Sends values. It may wait until the receiver asks for them.
    ///
    /// ```
    /// use ferry::Any;
    ///
    /// ferry::testing::on_ranks(2, |world| {
    ///     if world.rank() == 0 {
    ///         return world.send(&[1.0, 2.0], 1, 7);
    ///     }
    ///     let mut values = [0.0; 8];
    ///     let status = world.receive(&mut values, Any, Any)?;
    ///     assert_eq!((status.source, status.tag), (Some(0), 7));
    ///     assert_eq!(values[..status.len], [1.0, 2.0]);
    ///     Ok(())
    /// });
    /// ```
    #[inline]
    pub fn send<T: Data>(&self, values: &[T], to: impl Destination, tag: u32) -> Result<()> {
        // SAFETY: the call blocks, so the borrow covers the buffer's use.
        p2p::send(&self.raw, &unsafe { source(values) }, to.rank()?, tag.tag()?, Mode::Standard)
    }

    /// Sends values, and waits until the receiver has asked for them.
    pub fn send_synchronous<T: Data>(&self, values: &[T], to: impl Destination, tag: u32) -> Result<()> {
        // SAFETY: as in `send`.
        p2p::send(&self.raw, &unsafe { source(values) }, to.rank()?, tag.tag()?, Mode::Synchronous)
    }

    /// Waits for a message, and puts it at the start of `values`. A longer one is a [`Class::Truncate`] error.
    #[inline]
    pub fn receive<T: Data>(&self, values: &mut [T], from: impl Source, tag: impl Tag) -> Result<Status> {
        // SAFETY: as in `send`.
        Status::of::<T>(p2p::recv(&self.raw, unsafe { sink(values) }, from.source()?, tag.tag()?)?)
    }

    /// Waits for a message of exactly one value.
    pub fn receive_value<T: Data>(&self, from: impl Source, tag: impl Tag) -> Result<(T, Status)> {
        let mut value = zeroed();
        let status = self.receive(slice::from_mut(&mut value), from, tag)?;
        ensure!(status.len == 1, Count, "one value was expected, and none came");
        Ok((value, status))
    }

    /// Waits for a message of any length.
    pub fn receive_vec<T: Data>(&self, from: impl Source, tag: impl Tag) -> Result<(Vec<T>, Status)> {
        let (message, found) =
            p2p::matched_probe(&self.raw, from.source()?, tag.tag()?, true)?.expect("the probe waits");
        let Some(message) = message else { return Ok((Vec::new(), Status::of::<T>(found)?)) };
        let mut values = vec![zeroed(); (found.bytes as usize).div_ceil(packed_size::<T>())];
        // SAFETY: the vector outlives the wait.
        let receive = self.raw.engine().receive_matched(message, unsafe { sink(values.as_mut_slice()) })?;
        Status::of::<T>(self.raw.engine().wait(receive)).map(|status| (values, status))
    }

    /// Sends and receives at once, so that ranks in a ring do not wait for each other.
    pub fn send_receive<T: Data>(
        &self,
        outgoing: &[T],
        to: impl Destination,
        incoming: &mut [T],
        from: impl Source,
        tag: u32,
    ) -> Result<Status> {
        let tag = tag.tag()?;
        // SAFETY: as in `send`.
        let (outgoing, incoming) = unsafe { (source(outgoing), sink(incoming)) };
        Status::of::<T>(p2p::sendrecv(&self.raw, &outgoing, (to.rank()?, tag), incoming, (from.source()?, tag))?)
    }

    /// Waits for a message and describes it as values of `T`, without receiving it.
    pub fn probe<T: Data>(&self, from: impl Source, tag: impl Tag) -> Result<Status> {
        Status::of::<T>(p2p::probe(&self.raw, from.source()?, tag.tag()?, true)?.expect("the probe waits"))
    }

    /// Like [`probe`](Self::probe), but gives `None` if no such message has come yet.
    pub fn try_probe<T: Data>(&self, from: impl Source, tag: impl Tag) -> Result<Option<Status>> {
        p2p::probe(&self.raw, from.source()?, tag.tag()?, false)?.map(Status::of::<T>).transpose()
    }
}

impl Status {
    #[inline]
    pub(crate) fn of<T: Data>(status: ferry_core::Status) -> Result<Self> {
        let ferry_core::Status { source, tag, bytes, cancelled, .. } = status.into_result()?;
        let (bytes, size) = (bytes as usize, packed_size::<T>());
        if !bytes.is_multiple_of(size) {
            return Err(not_whole(bytes, size, std::any::type_name::<T>()));
        }
        Ok(Self { source: source.try_into().ok(), tag: tag.max(0) as u32, len: bytes / size, cancelled })
    }
}

#[cold]
fn not_whole(bytes: usize, size: usize, name: &str) -> crate::Error {
    ferry_core::error!(Type, "{bytes} bytes came, which is no whole number of {name} ({size} bytes each)")
}

impl Destination for usize {
    #[inline]
    fn rank(self) -> Result<i32> {
        int(self, Class::Rank)
    }
}

impl Destination for Option<usize> {
    fn rank(self) -> Result<i32> {
        self.map_or(Ok(PROC_NULL), Destination::rank)
    }
}

impl<D: Destination> Source for D {
    fn source(self) -> Result<i32> {
        self.rank()
    }
}

impl Source for Any {
    fn source(self) -> Result<i32> {
        Ok(ANY_SOURCE)
    }
}

impl Tag for u32 {
    #[inline]
    fn tag(self) -> Result<i32> {
        int(self as usize, Class::Tag)
    }
}

impl Tag for Any {
    fn tag(self) -> Result<i32> {
        Ok(ANY_TAG)
    }
}
