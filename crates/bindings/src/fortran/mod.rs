//! What Fortran needs beyond the generated entries: sentinels, array sections, and the small procedures of the modules.

pub mod copies;
mod descriptor;
pub mod seconds;
pub mod sections;
pub mod variables;

use crate::call::Word;

/// Stores an error code in `ierror`, which `mpi_f08` lets the caller leave out.
///
/// # Safety
/// `ierror` is null or the address of an integer.
pub unsafe fn report<T: From<i32>>(code: i32, ierror: *mut T) {
    // SAFETY: the caller's promise.
    if let Some(ierror) = unsafe { ierror.as_mut() } {
        *ierror = code.into();
    }
}

/// `MPI_CONVERSION_FN_NULL`, which is known by its address. Its body is like no other's, lest the linker merge them.
#[unsafe(no_mangle)]
pub extern "C" fn ferry_no_conversion_f(_: Word, _: Word, _: Word, _: Word, _: Word, _: Word, ierror: &mut i32) {
    *ierror = crate::failure::code_of(crate::constants::ERR_CONVERSION);
}

#[unsafe(no_mangle)]
extern "C" fn ferry_dup_fn_f(_: Word, _: Word, _: Word, value: &i64, copy: &mut i64, flag: &mut i32, ierror: &mut i32) {
    (*copy, *flag, *ierror) = (*value, 1, 0);
}

#[unsafe(no_mangle)]
pub extern "C" fn ferry_old_dup_fn_f(
    _: Word,
    _: Word,
    _: Word,
    value: &i32,
    copy: &mut i32,
    flag: &mut i32,
    ierror: &mut i32,
) {
    (*copy, *flag, *ierror) = (*value, 1, 0);
}

#[unsafe(no_mangle)]
extern "C" fn ferry_null_copy_fn_f(_: Word, _: Word, _: Word, _: Word, _: Word, flag: &mut i32, ierror: &mut i32) {
    (*flag, *ierror) = (0, 0);
}

#[unsafe(no_mangle)]
extern "C" fn ferry_null_delete_fn_f(_: Word, _: Word, _: Word, _: Word, ierror: &mut i32) {
    *ierror = 0;
}

/// `==` on the vendors' handle types.
#[unsafe(no_mangle)]
extern "C" fn ferry_equal_f(a: &i32, b: &i32) -> i32 {
    (a == b).into()
}

#[unsafe(no_mangle)]
extern "C" fn ferry_unequal_f(a: &i32, b: &i32) -> i32 {
    (a != b).into()
}

/// The vendors' `MPI_Sizeof`, where the compiler has already chosen by type.
macro_rules! sizeof {
    ($($name:ident = $size:literal),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_: Word, size: &mut i32, ierror: Option<&mut i32>) {
            *size = $size;
            if let Some(ierror) = ierror {
                *ierror = 0;
            }
        }
    )+};
}

sizeof! {
    ferry_sizeof_1_f = 1, ferry_sizeof_2_f = 2, ferry_sizeof_4_f = 4,
    ferry_sizeof_8_f = 8, ferry_sizeof_16_f = 16, ferry_sizeof_32_f = 32
}
