//! Text: ended by a NUL in C, padded with blanks in Fortran.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::slice;

use ferry_core::Result;

use super::sentinels::Sentinel;
use super::{FromArg, ToArg};
use crate::call::{Arg, Word};
use crate::procedure::Rule;

/// A name or a message, whose leading blanks count in Fortran too.
pub struct IndentedText(pub OsString);

impl FromArg for IndentedText {
    fn from_arg(arg: Arg) -> Result<Self> {
        read_with_indent(arg, arg.word()).map(|bytes| Self(OsStr::from_bytes(bytes).into()))
    }
}

/// Each type of text, alone, as a list (`argv`, commands) and as a list of lists (`array_of_argv`).
macro_rules! texts {
    ($($text:ty = $from_bytes:expr;)+) => {$(
        impl FromArg for $text {
            fn from_arg(arg: Arg) -> Result<Self> {
                read(arg, arg.word()).map($from_bytes)
            }
        }

        impl FromArg for Vec<$text> {
            fn from_arg(arg: Arg) -> Result<Self> {
                Ok(read_list(arg)?.into_iter().map($from_bytes).collect())
            }
        }

        impl FromArg for Vec<Vec<$text>> {
            fn from_arg(arg: Arg) -> Result<Self> {
                Ok(read_lists(arg)?.into_iter().map(|list| list.into_iter().map($from_bytes).collect()).collect())
            }
        }
    )+};
}

texts! {
    String = |bytes| String::from_utf8_lossy(bytes).into_owned();
    OsString = |bytes| OsStr::from_bytes(bytes).into();
    PathBuf = |bytes| OsStr::from_bytes(bytes).into();
}

/// Stores as much as there is room for, and the length where the procedure reports one.
impl ToArg for &OsStr {
    fn to_arg(self, arg: Arg) -> Result<()> {
        let Rule::Text(limits) = arg.param().rule else {
            unreachable!("the glue returns text where the table has none")
        };
        let (caller, capacity) = (arg.caller(), arg.link(0));
        // A capacity that is passed back counts C's NUL, and then tells how much the whole text needs.
        let asks_need = capacity.is_some_and(|capacity| !capacity.param().by_value);
        let nul = usize::from(!caller.fortran);
        let room = match capacity {
            Some(_) if arg.word() == 0 => 0,
            Some(capacity) if asks_need => usize::from_arg(capacity)?,
            Some(capacity) => usize::from_arg(capacity)? + nul,
            None => limits[caller.abi as usize].into(),
        };
        let mut written = 0;
        if arg.word() != 0 && room > 0 {
            let size = if caller.fortran { arg.hidden_length() } else { room.min(self.len() + nul) };
            // SAFETY: the caller gave at least this much room.
            let place = unsafe { slice::from_raw_parts_mut(arg.word() as *mut u8, size) };
            written = self.len().min(room.min(size) - nul);
            place[..written].copy_from_slice(&self.as_bytes()[..written]);
            place[written..].fill(if caller.fortran { b' ' } else { 0 });
        } else if arg.word() == 0 && !asks_need {
            return Err(arg.null_pointer());
        }
        match (capacity, arg.link(1)) {
            (Some(need), _) if asks_need => (self.len() + nul).to_arg(need),
            (_, Some(length)) => written.to_arg(length),
            _ => Ok(()),
        }
    }
}

/// Each type of text. `None` leaves the user's memory as it is.
macro_rules! results {
    ($($text:ty),+) => {$(
        impl ToArg for $text {
            fn to_arg(self, arg: Arg) -> Result<()> {
                OsStr::new(&self).to_arg(arg)
            }
        }

        impl ToArg for Option<$text> {
            fn to_arg(self, arg: Arg) -> Result<()> {
                self.map_or(Ok(()), |text| text.to_arg(arg))
            }
        }
    )+};
}

results!(&str, String, OsString);

fn read<'a>(arg: Arg, address: Word) -> Result<&'a [u8]> {
    read_with_indent(arg, address).map(|text| if arg.caller().fortran { text.trim_ascii_start() } else { text })
}

fn read_with_indent<'a>(arg: Arg, address: Word) -> Result<&'a [u8]> {
    if address == 0 {
        return Err(arg.null_pointer());
    }
    // SAFETY: the call's pointers are valid.
    Ok(unsafe {
        if arg.caller().fortran {
            slice::from_raw_parts(address as *const u8, arg.hidden_length()).trim_ascii_end()
        } else {
            CStr::from_ptr(address as *const c_char).to_bytes()
        }
    })
}

fn read_list<'a>(arg: Arg) -> Result<Vec<&'a [u8]>> {
    let Some(count) = arg.link(0) else { return read_argv(arg, arg.word(), 1) };
    if arg.word() == 0 {
        return Err(arg.null_pointer());
    }
    // SAFETY: the list has that many elements.
    (0..usize::from_arg(count)?).map(|index| read(arg, unsafe { element(arg, arg.word(), index) })).collect()
}

/// Fortran's is a matrix with a row for each command.
fn read_lists<'a>(arg: Arg) -> Result<Vec<Vec<&'a [u8]>>> {
    let count = arg.link(0).map_or(Ok(0), usize::from_arg)?;
    let list = |index| match arg.word() {
        null if Sentinel::ArgvNull.is(null, arg.caller()) => Ok(Vec::new()),
        // SAFETY: there is a list for each command.
        base => read_argv(arg, unsafe { element(arg, base, index) }, if arg.caller().fortran { count } else { 1 }),
    };
    (0..count).map(list).collect()
}

/// Up to a null pointer in C, and a blank text in Fortran.
fn read_argv<'a>(arg: Arg, base: Word, stride: usize) -> Result<Vec<&'a [u8]>> {
    if Sentinel::ArgvNull.is(base, arg.caller()) {
        return Ok(Vec::new());
    }
    // SAFETY: nothing is read past the element that ends the list.
    let addresses =
        (0..).map(|index| unsafe { element(arg, base, index * stride) }).take_while(|address| *address != 0);
    let is_end = |text: &Result<&[u8]>| arg.caller().fortran && matches!(text, Ok([]));
    addresses.map(|address| read(arg, address)).take_while(|text| !is_end(text)).collect()
}

/// Where an element of a list lies.
///
/// # Safety
/// The list at `base` has more than `index` elements.
unsafe fn element(arg: Arg, base: Word, index: usize) -> Word {
    // SAFETY: the caller's promise.
    if arg.caller().fortran { base + index * arg.hidden_length() } else { unsafe { arg.read(base, index) as Word } }
}
