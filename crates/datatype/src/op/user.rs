//! User-defined operations, which expect their operands in the datatype's own layout.

use std::sync::Arc;

use ferry_error::Result;

use super::loops::keep_left;
use crate::{Buffer, Datatype};

/// Sets `inout[i]` to `input[i] op inout[i]`. Its arguments are `input`, `inout`, the count, the datatype and the
/// datatype's handle. The count always fits in a C `int`.
pub type UserFunction = dyn Fn(*const u8, *mut u8, usize, &Datatype, u32) + Send + Sync;

pub struct UserOp {
    pub commutative: bool,
    pub function: Box<UserFunction>,
}

/// A user's operation together with the datatype of one reduction.
pub(super) struct BoundOp {
    op: Arc<UserOp>,
    datatype: Datatype,
    handle: u32,
    /// Whether packed elements already are in the type's own layout.
    dense: bool,
}

/// Operands are unpacked about this many bytes at a time.
const BATCH_BYTES: usize = 64 << 10;

impl BoundOp {
    pub fn new(op: &Arc<UserOp>, datatype: &Datatype, handle: u32) -> Result<Arc<Self>> {
        let dense = datatype.layout()?.is_contiguous(2);
        Ok(Arc::new(Self { op: op.clone(), datatype: datatype.clone(), handle, dense }))
    }

    pub fn is_commutative(&self) -> bool {
        self.op.commutative
    }

    pub fn unit(&self) -> usize {
        self.datatype.size().max(1)
    }

    /// # Safety
    /// As for [`super::Kernel::apply`].
    pub unsafe fn combine(&self, left: *const u8, right: *const u8, out: *mut u8, bytes: usize) {
        let count = bytes / self.unit();
        let origin = |packed: *const u8| packed.wrapping_offset(self.datatype.true_lower_bound().wrapping_neg());
        // A struct of bytes may stand for anything, so go by what its size allows rather than by its members.
        let alignment = 1 << self.unit().trailing_zeros().min(4);
        let is_aligned = |packed| origin(packed).addr().is_multiple_of(alignment);
        // SAFETY: the caller's promise.
        unsafe {
            if self.dense && left != out && is_aligned(left) && is_aligned(out) && (1..1 << 31).contains(&count) {
                keep_left(right, left, out, bytes);
                self.call(origin(left), origin(out).cast_mut(), count);
            } else if count > 0 {
                self.combine_unpacked(left, right, out, count);
            }
        }
    }

    unsafe fn combine_unpacked(&self, left: *const u8, right: *const u8, out: *mut u8, count: usize) {
        let datatype = &self.datatype;
        let (size, extent) = (datatype.size(), datatype.extent().unsigned_abs());
        // Elements that may overlap in memory go one at a time.
        let may_overlap = extent < datatype.true_extent().unsigned_abs();
        let batch = if may_overlap { 1 } else { (BATCH_BYTES / extent).clamp(1, count) };
        // The aligned staging areas cover the padding too, since a user's function may well assign whole structs.
        let last = (batch as isize - 1) * datatype.extent();
        let lowest = (datatype.lower_bound().min(datatype.true_lower_bound()) + last.min(0)) & !15;
        let highest = datatype.upper_bound().max(datatype.true_upper_bound()) + last.max(0);
        let mut areas = [(); 2].map(|()| vec![0_u128; highest.abs_diff(lowest).div_ceil(16)]);
        let [input, inout] = areas.each_mut().map(|area| area.as_mut_ptr().cast::<u8>().wrapping_offset(-lowest));
        for first in (0..count).step_by(batch) {
            let count = batch.min(count - first);
            // SAFETY: each staging area holds `batch` elements, and the caller's arrays hold all of them.
            unsafe {
                let packed = |array: *const u8| Buffer::from_raw(array.add(first * size).cast_mut(), count * size);
                let unpacked = |origin| Buffer::new(origin, count, datatype).expect("the type is committed");
                unpacked(input).copy_from(&packed(left));
                unpacked(inout).copy_from(&packed(right));
                self.call(input, inout, count);
                packed(out).copy_from(&unpacked(inout));
            }
        }
    }

    fn call(&self, input: *const u8, inout: *mut u8, count: usize) {
        (self.op.function)(input, inout, count, &self.datatype, self.handle);
    }
}
