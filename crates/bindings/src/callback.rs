//! The user's functions, called by the conventions of the ABI and language that gave them.

use std::mem::transmute;

use ferry_core::{Class, Result};

use crate::abi::ObjectKind;
use crate::call::{Arg, Word};
use crate::convert::FromArg;
use crate::{Caller, Failure, Outcome};

#[derive(Clone, Copy)]
pub struct Callback {
    address: Word,
    pub caller: Caller,
}

/// How C passes an argument. Fortran passes all by address.
#[derive(Clone, Copy)]
pub enum Pass {
    Value(i64),
    /// A pointer to a copy of the value, of whatever width the function reads.
    Copy(i64),
    Address(Word),
}

impl Callback {
    /// The standard ABI's `MPI_COMM_DUP_FN` and its kin, which are no functions, and Fortran's `MPI_DUP_FN`, which
    /// cannot know the width of its integers.
    pub fn is_dup_fn(self) -> bool {
        [1, crate::fortran::ferry_old_dup_fn_f as *const () as Word].contains(&self.address)
    }

    pub fn handle(self, kind: ObjectKind, id: u32) -> i64 {
        self.caller.handle_value(kind, id)
    }

    /// Calls it and returns its error code: the result in C, a last argument in Fortran. A function that has neither
    /// gives garbage.
    ///
    /// # Safety
    /// The arguments, at most six, are those of its type.
    pub unsafe fn call(self, args: &[Pass]) -> i32 {
        let (mut values, mut words, mut ierror) = ([0; 7], [0; 7], 0_i64);
        for ((arg, value), word) in args.iter().zip(&mut values).zip(&mut words) {
            *word = match *arg {
                Pass::Value(given) if !self.caller.fortran => given as Word,
                Pass::Value(given) | Pass::Copy(given) => {
                    *value = given;
                    std::ptr::from_mut(value) as Word
                }
                Pass::Address(address) => address,
            };
        }
        if self.caller.fortran {
            words[args.len()] = &raw mut ierror as Word;
        }
        let [a, b, c, d, e, f, g] = words;
        // SAFETY: every argument is an integer or a pointer, and our platforms let a function ignore surplus ones. The
        // variadic type suits C's error handlers too.
        let result =
            unsafe { transmute::<Word, unsafe extern "C" fn(Word, ...) -> i32>(self.address)(a, b, c, d, e, f, g) };
        if self.caller.fortran { ierror as i32 } else { result }
    }

    /// As [`call`](Self::call), for a function that can fail; `role` names it in the error.
    ///
    /// # Safety
    /// As for `call`.
    pub unsafe fn try_call(self, role: &str, args: &[Pass]) -> Outcome {
        // SAFETY: the caller's promise.
        match unsafe { self.call(args) } {
            0 => Ok(()),
            code => Err(Failure::from_callback(code, role)),
        }
    }

    /// For an `MPI_Comm_errhandler_function` and its kin. Returns the code as the function left it.
    pub fn handle_error(self, kind: ObjectKind, id: u32, code: i32) -> i32 {
        let mut code = i64::from(code);
        // SAFETY: these are an error handler's arguments.
        unsafe { self.call(&[Pass::Copy(self.handle(kind, id)), Pass::Address(&raw mut code as Word)]) };
        code as i32
    }

    /// For an `MPI_User_function`: a closure for `ferry_core::op::UserOp`, whose last argument is the datatype's id.
    /// Counts beyond an `int` are the caller's to split, unless `self.caller.large`.
    pub fn reduce(self, input: *const u8, inout: *mut u8, count: usize, datatype: u32) {
        let (input, inout) = (Pass::Address(input as Word), Pass::Address(inout as Word));
        let datatype = Pass::Copy(self.handle(ObjectKind::Datatype, datatype));
        // SAFETY: these are a reduction's arguments.
        unsafe { self.call(&[input, inout, Pass::Copy(count as i64), datatype]) };
    }
}

/// `None` for a null pointer, and for the functions that stand for one, such as Fortran's `MPI_CONVERSION_FN_NULL`.
impl FromArg for Option<Callback> {
    fn from_arg(arg: Arg) -> Result<Self> {
        let is_null = [0, crate::fortran::ferry_no_conversion_f as *const () as Word].contains(&arg.word());
        Ok((!is_null).then(|| Callback { address: arg.word(), caller: arg.caller() }))
    }
}

impl FromArg for Callback {
    fn from_arg(arg: Arg) -> Result<Self> {
        Option::from_arg(arg)?.ok_or_else(|| arg.refuse(Class::Arg, "is a null pointer, not a function"))
    }
}

// The predefined attribute callbacks, which are real functions for Open MPI and MPICH.

#[unsafe(no_mangle)]
extern "C" fn ferry_dup_fn(_: Word, _: i32, _: Word, value: Word, copy: &mut Word, flag: &mut i32) -> i32 {
    (*copy, *flag) = (value, 1);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ferry_null_copy_fn(_: Word, _: i32, _: Word, _: Word, _: Word, flag: &mut i32) -> i32 {
    *flag = 0;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ferry_null_delete_fn() -> i32 {
    0
}
