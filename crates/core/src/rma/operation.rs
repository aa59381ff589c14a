//! What the one-sided calls do to the target's memory.

use super::{TargetBuffer, Window};
use crate::datatype::{Buffer, Datatype, Family, Named};
use crate::op::{Builtin, Kernel, Op, Reducer};
use crate::{Error, Result, error};

const NOTHING: &Buffer = &Buffer::EMPTY;

/// A put, get or atomic operation, without its target.
#[derive(Clone, Copy)]
pub struct Operation<'a> {
    pub(super) op_type: OpType,
    /// What goes to the target.
    pub(super) operand: &'a Buffer,
    /// Where the target's former contents go.
    pub(super) result: &'a Buffer,
}

#[derive(Clone, Copy)]
pub enum OpType {
    Put,
    Get,
    Accumulate(Kernel, Named),
    /// The operand is the new value, and then the one to compare with.
    CompareAndSwap,
}

impl<'a> Operation<'a> {
    pub fn put(origin: &'a Buffer) -> Self {
        Self { op_type: OpType::Put, operand: origin, result: NOTHING }
    }

    pub fn get(origin: &'a Buffer) -> Self {
        Self { op_type: OpType::Get, operand: NOTHING, result: origin }
    }

    /// With `MPI_NO_OP` the origin is not looked at.
    pub fn accumulate(origin: &'a Buffer, origin_type: &Datatype, op: &Op, target_type: &Datatype) -> Result<Self> {
        let &Op::Builtin(builtin) = op else {
            return Err(error!(Op, "one-sided calls take only predefined operations"));
        };
        let operand = if builtin == Builtin::NoOp { NOTHING } else { origin };
        // `MPI_REPLACE` and `MPI_NO_OP` only move bytes, so they suit any type.
        let basic = if builtin.is_one_sided() || operand.is_empty() { Some(Named::Byte) } else { target_type.basic() };
        let op_type = match basic.and_then(|basic| Some((Kernel::new(builtin, basic)?, basic))) {
            Some((kernel, basic)) if builtin.is_one_sided() || origin_type.basic() == Some(basic) => {
                OpType::Accumulate(kernel, basic)
            }
            _ => OpType::of_unlike_types(builtin, operand.is_empty(), origin_type, target_type)?,
        };
        Ok(Self { op_type, operand, result: NOTHING })
    }

    /// An accumulate between elements of one predefined type, if the operation suits it and has an operand.
    pub fn accumulate_alike(origin: &'a Buffer, basic: Named, builtin: Builtin) -> Option<Self> {
        let kernel = Kernel::new(builtin, basic).filter(|_| builtin != Builtin::NoOp)?;
        Some(Self { op_type: OpType::Accumulate(kernel, basic), operand: origin, result: NOTHING })
    }

    /// A put that is atomic with respect to the updates.
    #[inline]
    pub fn store(origin: &'a Buffer) -> Self {
        Self { op_type: OpType::on_bytes(Builtin::Replace), ..Self::put(origin) }
    }

    /// A get that is atomic with respect to the updates.
    pub fn load(origin: &'a Buffer) -> Self {
        Self { op_type: OpType::on_bytes(Builtin::NoOp), ..Self::get(origin) }
    }

    /// Also fetches what the target held before.
    pub fn fetching(self, result: &'a Buffer) -> Self {
        Self { result, ..self }
    }

    /// How many of the target's `capacity` bytes are touched. As in a message, what is sent must fit its receiver.
    pub(super) fn len(&self, capacity: usize) -> Result<usize> {
        let (sent, room) = (self.operand.len(), self.result.len());
        let fetches = match self.op_type {
            OpType::Put => false,
            OpType::Get => true,
            OpType::Accumulate(..) => room > 0,
            OpType::CompareAndSwap => return Ok(capacity),
        };
        match () {
            _ if sent > capacity => Err(does_not_fit("origin", sent, "target", capacity)),
            _ if fetches && capacity > room => Err(does_not_fit("target", capacity, "result", room)),
            _ => Ok(if fetches { capacity } else { sent }),
        }
    }
}

impl OpType {
    /// Whether the target's update lock must be held around [`Self::apply`].
    pub fn is_atomic(self) -> bool {
        !matches!(self, Self::Put | Self::Get)
    }

    /// Copies the target to `result`, and then changes it by `operand`. Either may be empty. Only a GPU can fail it.
    #[inline(always)]
    pub fn apply(self, target: &Buffer, operand: &Buffer, result: &Buffer) -> Result<()> {
        match self {
            Self::Put => target.try_copy_from(operand),
            Self::Get => result.try_copy_from(target),
            Self::Accumulate(kernel, _) => {
                if !result.is_empty() {
                    result.try_copy_from(target)?;
                }
                kernel.accumulate(target, operand)
            }
            Self::CompareAndSwap => compare_and_swap(target, operand, result),
        }
    }

    /// [`Self::apply`] for an operand and a result that are packed in the library's own memory.
    pub fn apply_packed(self, target: &Buffer, operand: &[u8], result: &mut [u8]) -> Result<()> {
        // SAFETY: `apply` keeps neither buffer, and only reads the operand.
        unsafe { self.apply(target, &Buffer::of(operand), &Buffer::of_mut(result)) }
    }

    #[inline]
    fn on_bytes(builtin: Builtin) -> Self {
        Self::Accumulate(Kernel::new(builtin, Named::Byte).expect("the operation only moves data"), Named::Byte)
    }

    /// Types that differ only in name, such as `MPI_LONG` and `MPI_INT64_T`, go together.
    #[cold]
    fn of_unlike_types(builtin: Builtin, is_empty: bool, origin: &Datatype, target: &Datatype) -> Result<Self> {
        let (builtin, target) = if is_empty { (Builtin::NoOp, &Datatype::BYTE) } else { (builtin, target) };
        let kernel = Reducer::new(&Op::Builtin(builtin), target, 0)?.kernel();
        let nature = |datatype: &Datatype| datatype.basic().map(|basic| (basic.scalar(), basic.size()));
        let op_type = kernel.zip(target.basic()).filter(|_| is_empty || nature(origin) == nature(target));
        let name = |datatype: &Datatype| datatype.basic().map_or("mixed types", Named::name);
        let unlike = || error!(Type, "the origin holds {}, but the target {}", name(origin), name(target));
        op_type.map(|(kernel, basic)| Self::Accumulate(kernel, basic)).ok_or_else(unlike)
    }
}

/// The largest value that can be compared and swapped.
const WIDEST: usize = 16;

impl Window {
    /// Each of the buffers holds one element of the target's datatype.
    pub fn compare_and_swap(&self, new: &Buffer, expected: &Buffer, result: &Buffer, at: TargetBuffer) -> Result<()> {
        let datatype = at.datatype;
        let is_exact = |named: Named| matches!(named.family(), Family::Integer | Family::Logical | Family::Byte);
        // Any short value can be compared bit for bit. A longer one may hold padding.
        if !datatype.as_named().is_some_and(is_exact) {
            let mistake =
                || error!(Type, "only an integer, a logical or a byte can be compared and swapped, not {datatype}");
            if datatype.size() <= size_of::<f64>() { self.tolerate(mistake) } else { Err(mistake()) }?;
        }
        let (mut values, len) = ([0; 2 * WIDEST], new.len().min(WIDEST));
        new.try_pack(0, &mut values[..len])?;
        expected.try_pack(0, &mut values[len..2 * len])?;
        // SAFETY: an operand this short is copied before `issue` returns.
        let operand = &unsafe { Buffer::of(&values[..2 * len]) };
        self.issue(Operation { op_type: OpType::CompareAndSwap, operand, result }, at)
    }
}

fn compare_and_swap(target: &Buffer, values: &Buffer, result: &Buffer) -> Result<()> {
    let ([mut new, mut expected, mut found], len) = ([[0; WIDEST]; 3], target.len());
    values.pack(0, &mut new[..len]);
    values.pack(len, &mut expected[..len]);
    target.try_pack(0, &mut found[..len])?;
    if found == expected {
        target.unpack(0, &new[..len]);
    }
    result.unpack(0, &found[..len]);
    Ok(())
}

#[cold]
#[inline(never)]
fn does_not_fit(from: &str, len: usize, to: &str, room: usize) -> Error {
    error!(Truncate, "the {from} has {len} bytes, but the {to} has room for {room}")
}
