//! What the one-sided calls do to the target's memory.

use crate::datatype::{Buffer, Datatype, Named};
use crate::op::{Builtin, Kernel, Op, Reducer};
use crate::{Error, Result, error};

const NOTHING: &Buffer = &Buffer::EMPTY;

/// One call, apart from its target.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub(super) action: Action,
    /// What goes to the target.
    pub(super) operand: &'a Buffer,
    /// Where the target's former contents go.
    pub(super) result: &'a Buffer,
}

#[derive(Clone, Copy)]
pub enum Action {
    Put,
    Get,
    Combine(Kernel, Named),
    /// The operand is the new value, and then the one to compare with.
    CompareAndSwap,
}

impl<'a> Operation<'a> {
    #[inline(always)]
    pub fn put(origin: &'a Buffer) -> Self {
        Self { action: Action::Put, operand: origin, result: NOTHING }
    }

    #[inline(always)]
    pub fn get(origin: &'a Buffer) -> Self {
        Self { action: Action::Get, operand: NOTHING, result: origin }
    }

    /// With `MPI_NO_OP` the origin is not looked at.
    #[inline(always)]
    pub fn accumulate(origin: &'a Buffer, origin_type: &Datatype, op: &Op, target_type: &Datatype) -> Result<Self> {
        let &Op::Builtin(builtin) = op else {
            return Err(error!(Op, "one-sided calls take only predefined operations"));
        };
        let operand = if builtin == Builtin::NoOp { NOTHING } else { origin };
        // What is only moved can be of any type.
        let basic = if builtin.is_one_sided() || operand.is_empty() { Some(Named::Byte) } else { target_type.basic() };
        let action = match basic.and_then(|basic| Some((Kernel::new(builtin, basic)?, basic))) {
            Some((kernel, basic)) if builtin.is_one_sided() || origin_type.basic() == Some(basic) => {
                Action::Combine(kernel, basic)
            }
            _ => Action::of_unlike_types(builtin, operand.is_empty(), origin_type, target_type)?,
        };
        Ok(Self { action, operand, result: NOTHING })
    }

    /// An accumulate between elements of one predefined type, if the operation suits it and has an operand.
    #[inline(always)]
    pub fn accumulate_alike(origin: &'a Buffer, basic: Named, builtin: Builtin) -> Option<Self> {
        let kernel = Kernel::new(builtin, basic).filter(|_| builtin != Builtin::NoOp)?;
        Some(Self { action: Action::Combine(kernel, basic), operand: origin, result: NOTHING })
    }

    /// A put that is atomic with respect to the updates.
    #[inline(always)]
    pub fn store(origin: &'a Buffer) -> Self {
        Self { action: Action::on_bytes(Builtin::Replace), ..Self::put(origin) }
    }

    /// A get that is atomic with respect to the updates.
    #[inline(always)]
    pub fn load(origin: &'a Buffer) -> Self {
        Self { action: Action::on_bytes(Builtin::NoOp), ..Self::get(origin) }
    }

    /// Also fetches what the target held before.
    #[inline(always)]
    pub fn fetching(self, result: &'a Buffer) -> Self {
        Self { result, ..self }
    }

    /// `values` has the new value, and then the one that the target must hold.
    pub(super) fn compare_and_swap(values: &'a Buffer, result: &'a Buffer) -> Self {
        Self { action: Action::CompareAndSwap, operand: values, result }
    }

    /// How many of the target's `capacity` bytes are touched. As in a message, what is sent must fit its receiver.
    #[inline(always)]
    pub(super) fn len(&self, capacity: usize) -> Result<usize> {
        let (sent, room) = (self.operand.len(), self.result.len());
        let fetches = match self.action {
            Action::Put => false,
            Action::Get => true,
            Action::Combine(..) => room > 0,
            Action::CompareAndSwap => return Ok(capacity),
        };
        match () {
            _ if sent > capacity => Err(does_not_fit("origin", sent, "target", capacity)),
            _ if fetches && capacity > room => Err(does_not_fit("target", capacity, "result", room)),
            _ => Ok(if fetches { capacity } else { sent }),
        }
    }
}

impl Action {
    /// Whether the target's update lock must be held around [`Self::apply`].
    #[inline(always)]
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }

    /// Copies the target to `result`, and then changes it by `operand`. Either may be empty.
    #[inline(always)]
    pub fn apply(self, target: &Buffer, operand: &Buffer, result: &Buffer) {
        match self {
            Self::Put => target.copy_from(operand),
            Self::Get => result.copy_from(target),
            Self::Combine(kernel, _) => {
                if !result.is_empty() {
                    result.copy_from(target);
                }
                combine(kernel, target, operand);
            }
            Self::CompareAndSwap => compare_and_swap(target, operand, result),
        }
    }

    #[inline(always)]
    fn on_bytes(builtin: Builtin) -> Self {
        Self::Combine(Kernel::new(builtin, Named::Byte).expect("the operation only moves data"), Named::Byte)
    }

    /// Types that differ only in name, such as `MPI_LONG` and `MPI_INT64_T`, go together.
    #[cold]
    fn of_unlike_types(builtin: Builtin, is_empty: bool, origin: &Datatype, target: &Datatype) -> Result<Self> {
        let (builtin, target) = if is_empty { (Builtin::NoOp, &Datatype::BYTE) } else { (builtin, target) };
        let kernel = Reducer::new(&Op::Builtin(builtin), target, 0)?.kernel();
        let nature = |datatype: &Datatype| datatype.basic().map(|basic| (basic.scalar(), basic.size()));
        let action = kernel.zip(target.basic()).filter(|_| is_empty || nature(origin) == nature(target));
        let name = |datatype: &Datatype| datatype.basic().map_or("mixed types", Named::name);
        let unlike = || error!(Type, "the origin holds {}, but the target {}", name(origin), name(target));
        action.map(|(kernel, basic)| Self::Combine(kernel, basic)).ok_or_else(unlike)
    }
}

/// The largest value that can be compared and swapped.
pub const WIDEST: usize = 16;

#[inline(always)]
fn combine(kernel: Kernel, target: &Buffer, operand: &Buffer) {
    assert!(operand.len() <= target.len());
    match (target.contiguous(), operand.contiguous()) {
        _ if operand.is_empty() => {}
        // SAFETY: both have that many bytes, of whole elements.
        (Some(target), Some(from)) => unsafe { kernel.apply(target, from, target, operand.len()) },
        _ => combine_in_pieces(kernel, target, operand),
    }
}

#[inline(never)]
fn combine_in_pieces(kernel: Kernel, target: &Buffer, operand: &Buffer) {
    const PIECE: usize = 2048;
    let (mut left, mut right) = ([0; PIECE], [0; PIECE]);
    let step = PIECE - PIECE % kernel.unit();
    for offset in (0..operand.len()).step_by(step) {
        let len = step.min(operand.len() - offset);
        target.pack(offset, &mut left[..len]);
        operand.pack(offset, &mut right[..len]);
        let out = left.as_mut_ptr();
        // SAFETY: both arrays have `len` bytes, of whole elements.
        unsafe { kernel.apply(out, right.as_ptr(), out, len) };
        target.unpack(offset, &left[..len]);
    }
}

fn compare_and_swap(target: &Buffer, values: &Buffer, result: &Buffer) {
    let ([mut new, mut expected, mut found], len) = ([[0; WIDEST]; 3], target.len());
    values.pack(0, &mut new[..len]);
    values.pack(len, &mut expected[..len]);
    target.pack(0, &mut found[..len]);
    if found == expected {
        target.unpack(0, &new[..len]);
    }
    result.unpack(0, &found[..len]);
}

#[cold]
#[inline(never)]
fn does_not_fit(from: &str, len: usize, to: &str, room: usize) -> Error {
    error!(Truncate, "the {from} has {len} bytes, but the {to} has room for {room}")
}
