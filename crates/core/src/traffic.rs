//! The kinds of traffic within a context, which never match each other.

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    PointToPoint,
    Collective,
    /// Whatever else the library sends on a communicator.
    Internal,
}

impl Traffic {
    /// Undoes [`Context::of`](crate::Context::of).
    pub fn within(word: u64) -> Self {
        match word & 3 {
            0 => Self::PointToPoint,
            1 => Self::Collective,
            _ => Self::Internal,
        }
    }
}

impl From<Traffic> for u64 {
    fn from(traffic: Traffic) -> Self {
        traffic as Self
    }
}
