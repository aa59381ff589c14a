//! The operations of reductions.
//!
//! Any associative closure `Fn(T, T) -> T` is one. Its left operand comes from the lower ranks.
//!
//! ```
//! #[derive(Clone, Copy, ferry::Data)]
//! struct Bid {
//!     price: f64,
//!     rank: usize,
//! }
//!
//! ferry::testing::on_ranks(3, |world| {
//!     let bid = Bid { price: [2.5, 9.0, 4.0][world.rank()], rank: world.rank() };
//!     let best = world.all_reduce_value(bid, |a: Bid, b: Bid| if b.price > a.price { b } else { a })?;
//!     assert_eq!(best.rank, 1);
//!     Ok(())
//! });
//! ```
//!
//! A predefined operation applies only to the types that have it:
//!
//! ```compile_fail,E0277
//! # let world = ferry::init().unwrap();
//! world.all_reduce_value(1.5_f64, ferry::op::BitXor);
//! ```

use std::sync::Arc;

use ferry_core::Process;
use ferry_core::op::{self, Builtin, Reducer, UserFunction, UserOp};

use crate::runtime::without_unwinding;
use crate::{Comm, Data, Integer, Number, Result, data};

/// A way to combine two values of `T`: one of this module's, or a closure.
pub trait Op<T>: sealed::Op<T> {}

impl<T, O: sealed::Op<T>> Op<T> for O {}

/// An [`Op`] that is no closure, so that a window's owner can apply it.
pub trait Predefined<T>: sealed::Predefined<T> {}

impl<T, O: sealed::Predefined<T>> Predefined<T> for O {}

/// A closure whose operands may be swapped. Reductions keep the ranks' order all the same, so it acts as the bare closure.
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

/// For windows only: stores the operand.
#[derive(Clone, Copy, Debug)]
pub struct Replace;

impl<T: Number> sealed::Predefined<T> for Replace {
    const BUILTIN: Builtin = Builtin::Replace;
}

macro_rules! predefined {
    ($($(#[$doc:meta])* $name:ident = $builtin:ident for $kind:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: $kind> sealed::Predefined<T> for $name {
            const BUILTIN: Builtin = Builtin::$builtin;
        }

        impl<T: $kind> sealed::Op<T> for $name {
            #[inline]
            unsafe fn reducer(self, _: &Comm) -> Result<Reducer> {
                Reducer::new(&op::Op::Builtin(Builtin::$builtin), &data::datatype::<T>(), 0)
            }
        }
    )+};
}

predefined! {
    /// `a + b`. Integers wrap around.
    Sum = Sum for Number;
    /// `a * b`. Integers wrap around.
    Product = Prod for Number;
    /// The smaller.
    Min = Min for Number;
    /// The larger.
    Max = Max for Number;
    /// `a & b`.
    BitAnd = Band for Integer;
    /// `a | b`.
    BitOr = Bor for Integer;
    /// `a ^ b`.
    BitXor = Bxor for Integer;
}

impl<T: Data, F: Fn(T, T) -> T + Send + Sync> sealed::Op<T> for F {
    unsafe fn reducer(self, comm: &Comm) -> Result<Reducer> {
        let user = UserCode { combine: Some(self), process: comm.raw.process().clone() };
        let function: Box<Borrowing> = Box::new(move |left, right, count, _, _| {
            user.run(|combine| {
                // SAFETY: the core passes `count` values on each side, aligned to 16 bytes at most.
                (0..count).for_each(|at| unsafe {
                    let (left, right) = (left.cast::<T>().add(at), right.cast::<T>().add(at));
                    right.write_unaligned(combine(left.read_unaligned(), right.read_unaligned()));
                });
            });
        });
        // SAFETY: only the lifetime changes, and the caller answers for that.
        let function = unsafe { std::mem::transmute::<Box<Borrowing>, Box<UserFunction>>(function) };
        Reducer::new(&op::Op::User(Arc::new(UserOp { commutative: false, function })), &data::datatype::<T>(), 0)
    }
}

impl<T: Data, F: Fn(T, T) -> T + Send + Sync> sealed::Op<T> for Commutative<F> {
    unsafe fn reducer(self, comm: &Comm) -> Result<Reducer> {
        // SAFETY: the caller's promise.
        unsafe { self.0.reducer(comm) }
    }
}

pub(crate) mod sealed {
    use super::{Builtin, Comm, Reducer, Result};

    pub trait Op<T> {
        /// # Safety
        /// The reducer is dropped before whatever the operation borrows.
        unsafe fn reducer(self, comm: &Comm) -> Result<Reducer>;
    }

    pub trait Predefined<T> {
        const BUILTIN: Builtin;
    }
}

/// A closure that the core calls and drops, in the midst of any operation. A panic in either must not unwind.
struct UserCode<F> {
    combine: Option<F>,
    process: Arc<Process>,
}

impl<F> UserCode<F> {
    fn run(&self, body: impl FnOnce(&F)) {
        without_unwinding(&self.process, || self.combine.as_ref().map(body));
    }
}

impl<F> Drop for UserCode<F> {
    fn drop(&mut self) {
        without_unwinding(&self.process, || self.combine = None);
    }
}

type Borrowing<'a> = dyn Fn(*const u8, *mut u8, usize, &ferry_core::datatype::Datatype, u32) + Send + Sync + 'a;
