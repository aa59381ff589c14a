//! Between C and Fortran, and questions about the ABI.

use ferry_core::info::Info;
use ferry_core::{Result, ensure, error};

use crate::convert::{AnyHandle, RawStatus};
use crate::{Abi, Address, Caller};

/// Serves `c2f`, `f2c`, `toint` and `fromint`: the table says how each side numbers its handles.
pub fn same_handle(handle: AnyHandle) -> Result<AnyHandle> {
    Ok(handle)
}

pub fn same_status(from: RawStatus, to: RawStatus) -> Result<()> {
    from.copy_to(to);
    Ok(())
}

/// Being called is all that it is for: the compiler must assume that the buffer changed.
pub fn f_sync_reg() -> Result<()> {
    Ok(())
}

pub fn abi_get_version(caller: Caller) -> Result<(i32, i32)> {
    Ok(if caller.abi == Abi::Standard { (1, 0) } else { (-1, -1) })
}

pub fn abi_get_info() -> Result<Info> {
    Ok(Info::from_iter(["mpi_aint_size", "mpi_count_size", "mpi_offset_size"].map(|key| (key, 8))))
}

/// Fortran's default kinds, as every compiler on our platforms has them.
/// `None` through a vendor's ABI, where the optional types depend on how the vendor's header was built.
pub fn abi_get_fortran_info(caller: Caller) -> Result<Option<Info>> {
    if caller.abi != Abi::Standard {
        return Ok(None);
    }
    let sizes = [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")];
    let supported = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 integer8 integer16 \
        real2 real4 real8 real16 complex4 complex8 complex16 complex32 double_complex";
    let sizes = sizes.map(|(name, size)| (format!("mpi_{name}_size"), size));
    let supported = supported.split(' ').map(|name| (format!("mpi_{name}_supported"), "true"));
    Ok(Some(sizes.into_iter().chain(supported).collect()))
}

/// The standard has this fail where the library already knows.
pub fn abi_set_fortran_info(_info: Info) -> Result<()> {
    Err(error!(Abi, "the sizes of Fortran's types are built in"))
}

pub fn abi_get_fortran_booleans(logical_size: usize, logical_true: Address, logical_false: Address) -> Result<bool> {
    check_logicals(logical_size, [logical_true, logical_false])?;
    // SAFETY: each points to a logical of that size.
    unsafe {
        logical_true.copy_from(1_u128.to_le_bytes().as_ptr(), logical_size);
        logical_false.write_bytes(0, logical_size);
    }
    Ok(true)
}

pub fn abi_set_fortran_booleans(logical_size: usize, logical_true: Address, logical_false: Address) -> Result<()> {
    check_logicals(logical_size, [logical_true, logical_false])?;
    Err(error!(Abi, "the values of Fortran's logicals are built in: 1 and 0"))
}

fn check_logicals(size: usize, addresses: [Address; 2]) -> Result<()> {
    ensure!(size.is_power_of_two() && size <= 16, Arg, "there is no logical of {size} bytes");
    ensure!(!addresses.contains(&Address::default()), Arg, "logical_true or logical_false is a null pointer");
    Ok(())
}
