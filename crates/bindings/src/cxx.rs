//! The few symbols of Open MPI 4's C++ bindings that its `mpi.h` makes every C++ program import.

use std::sync::Arc;

use ferry_core::datatype::Datatype;
use ferry_core::op::{Op, UserOp};

use crate::abi::ObjectKind;
use crate::call::Word;
use crate::handles::{self, Entry};
use crate::{Abi, Caller, constants, world};

const CALLER: Caller = Caller::c(Abi::OpenMpi);

/// `MPI::Comm`, `MPI::Datatype` and `MPI::Win` alike.
#[repr(C)]
struct Wrapper {
    virtual_table: Word,
    handle: i64,
}

unsafe extern "C" {
    fn ferry_type_free_c(datatype: *mut i64) -> i32;
    fn ferry_win_free_c(win: *mut i64) -> i32;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ferry_cxx_comm_new(comm: *mut Wrapper) {
    // SAFETY: a constructor is given room for its object.
    unsafe { (*comm).handle = CALLER.handle_value(ObjectKind::Comm, constants::COMM_NULL) };
}

#[unsafe(no_mangle)]
extern "C" fn ferry_cxx_datatype_free(datatype: &mut Wrapper) {
    // SAFETY: this is `MPI_Type_free`.
    unsafe { ferry_type_free_c(&mut datatype.handle) };
}

#[unsafe(no_mangle)]
extern "C" fn ferry_cxx_win_free(win: &mut Wrapper) {
    // SAFETY: this is `MPI_Win_free`.
    unsafe { ferry_win_free_c(&mut win.handle) };
}

/// `MPI::Op::Init` makes an operation of this, and at once replaces it with the user's function.
#[unsafe(no_mangle)]
extern "C" fn ompi_mpi_cxx_op_intercept() {
    world::abort(1, "an MPI::Op was used before its function was set");
}

#[unsafe(no_mangle)]
extern "C" fn ompi_op_set_cxx_callback(op: i64, function: extern "C" fn(*const u8, *mut u8, i32, &Wrapper)) {
    let id = CALLER.handle_id(ObjectKind::Op, op);
    let Some(commutative) = Entry::<Op>::find(id).map(|op| op.is_commutative()) else { return };
    let function = move |input, inout, count: usize, _: &Datatype, datatype| {
        let datatype = Wrapper { virtual_table: 0, handle: CALLER.handle_value(ObjectKind::Datatype, datatype) };
        function(input, inout, count as i32, &datatype);
    };
    // SAFETY: the operation has only just been made.
    unsafe { handles::replace(id, Op::User(Arc::new(UserOp { commutative, function: Box::new(function) }))) };
}
