//! Opening files, their views, pointers and other properties.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Datatype, Named};
use ferry_core::group::Group;
use ferry_core::info::Info;
use ferry_core::io::{self, AccessMode, Conversion, File, Representation, UserRepresentation, Whence};
use ferry_core::{Comm, Result, ensure, error, locked};

use super::datatypes::{new_handle, with_handle};
use super::info::with_memory_kinds;
use crate::abi::ObjectKind;
use crate::callback::Pass;
use crate::constants::DISPLACEMENT_CURRENT;
use crate::{Callback, Entry, Freed, Handle, Outcome};

pub fn file_open(comm: &Comm, filename: PathBuf, amode: i32, info: Info) -> Result<File> {
    File::open(comm, &filename, AccessMode(amode), &info)
}

/// The handle goes even if closing fails, and the error then goes to the default handler.
pub fn file_close(fh: Freed<File>) -> Outcome {
    Ok(fh.release()?.close()?)
}

pub fn file_delete(filename: PathBuf, _info: Info) -> Result<()> {
    io::delete(&filename)
}

pub fn file_get_size(fh: &File) -> Result<u64> {
    fh.size()
}

pub fn file_set_size(fh: &File, size: i64) -> Result<()> {
    fh.set_size(size)
}

pub fn file_preallocate(fh: &File, size: i64) -> Result<()> {
    fh.preallocate(size)
}

pub fn file_sync(fh: &File) -> Result<()> {
    fh.sync()
}

pub fn file_get_group(fh: &File) -> Result<Group> {
    Ok(fh.group().clone())
}

pub fn file_get_amode(fh: &File) -> Result<i32> {
    Ok(fh.mode().0)
}

pub fn file_get_info(fh: &Entry<File>) -> Result<Info> {
    Ok(with_memory_kinds(fh.info(), &fh.object))
}

pub fn file_set_info(fh: &File, info: Info) -> Result<()> {
    fh.set_info(&info);
    Ok(())
}

pub fn file_get_atomicity(fh: &File) -> Result<bool> {
    Ok(fh.is_atomic())
}

pub fn file_set_atomicity(fh: &File, flag: bool) -> Result<()> {
    fh.set_atomic(flag)
}

pub fn file_set_view(
    fh: &File,
    disp: i64,
    etype: &Datatype,
    filetype: &Datatype,
    datarep: &str,
    info: Info,
) -> Result<()> {
    let unknown = || error!(UnsupportedDatarep, "no data representation is named {datarep:?}");
    let in_any_case = || {
        let representation = Representation::predefined(&datarep.to_ascii_lowercase()).ok_or_else(unknown)?;
        fh.tolerate(unknown).map(|()| representation)
    };
    let representation = find(&locked(&REGISTERED), datarep).map_or_else(in_any_case, Ok);
    fh.set_view((disp != DISPLACEMENT_CURRENT.into()).then_some(disp as u64), etype, filetype, representation)?;
    file_set_info(fh, info)
}

pub fn file_get_view(fh: &File) -> Result<(u64, Handle<Datatype>, Handle<Datatype>, String)> {
    let view = fh.view();
    Ok((view.displacement, new_handle(&view.etype)?, new_handle(&view.filetype)?, view.representation.name().into()))
}

pub fn file_get_type_extent(fh: &File, datatype: &Datatype) -> Result<isize> {
    fh.type_extent(datatype)
}

pub fn file_get_byte_offset(fh: &File, offset: i64) -> Result<u64> {
    fh.view().byte_offset(offset)
}

pub fn file_get_position(fh: &File) -> Result<i64> {
    fh.position()
}

pub fn file_get_position_shared(fh: &File) -> Result<i64> {
    fh.shared_position()
}

pub fn file_seek(fh: &File, offset: i64, whence: Whence) -> Result<()> {
    fh.seek(offset, whence)
}

pub fn file_seek_shared(fh: &File, offset: i64, whence: Whence) -> Result<()> {
    fh.seek_shared(offset, whence)
}

pub fn register_datarep(
    datarep: String,
    read_conversion_fn: Option<Callback>,
    write_conversion_fn: Option<Callback>,
    dtype_file_extent_fn: Callback,
    extra_state: isize,
) -> Result<()> {
    let len = datarep.len();
    ensure!((1..=LONGEST_NAME).contains(&len), Arg, "the name has {len} bytes; it must have 1 to {LONGEST_NAME}");
    let mut registered = locked(&REGISTERED);
    ensure!(find(&registered, &datarep).is_none(), DupDatarep, "a data representation is already named {datarep:?}");
    let representation = UserRepresentation {
        name: datarep.clone(),
        read: read_conversion_fn.map(|function| conversion(function, extra_state)),
        write: write_conversion_fn.map(|function| conversion(function, extra_state)),
        extent: Box::new(move |named| extent(dtype_file_extent_fn, named, extra_state)),
    };
    registered.insert(datarep, Arc::new(representation));
    Ok(())
}

/// What fits in every ABI's `MPI_MAX_DATAREP_STRING`.
const LONGEST_NAME: usize = 127;

type Datareps = BTreeMap<String, Arc<UserRepresentation>>;

static REGISTERED: Mutex<Datareps> = Mutex::new(Datareps::new());

fn find(registered: &Datareps, name: &str) -> Option<Representation> {
    Representation::predefined(name).or_else(|| registered.get(name).cloned().map(Representation::User))
}

fn conversion(function: Callback, extra_state: isize) -> Box<Conversion> {
    Box::new(move |memory, count, stored, position| {
        let code = with_handle(&memory.datatype, memory.datatype_handle, |id| {
            let arguments = [
                Pass::Address(memory.address),
                Pass::Value(function.handle(ObjectKind::Datatype, id)),
                Pass::Value(count as i64),
                Pass::Address(stored.expose_provenance()),
                Pass::Value(position as i64),
                Pass::Value(extra_state as i64),
            ];
            // SAFETY: these are a conversion function's arguments.
            unsafe { function.call(&arguments) }
        });
        ensure!(code == 0, Conversion, "the conversion function returned the error code {code}");
        Ok(())
    })
}

fn extent(function: Callback, named: Named, extra_state: isize) -> Result<usize> {
    let mut extent = 0_isize;
    let datatype = Pass::Value(function.handle(ObjectKind::Datatype, named as u32));
    // SAFETY: these are an extent function's arguments.
    let code =
        unsafe { function.call(&[datatype, Pass::Address(&raw mut extent as usize), Pass::Value(extra_state as i64)]) };
    let name = named.name();
    ensure!(code == 0 && extent > 0, Conversion, "the extent function gave {extent} for {name}, and the code {code}");
    Ok(extent as usize)
}
