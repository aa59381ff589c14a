//! Attributes, their keyvals, and names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use ferry_core::{Comm, Result};

use super::errors;
use crate::abi::{Family, Kind, Predefined};
use crate::attributes::Value;
use crate::constants::{self, KEYVAL_INVALID};
use crate::convert::{AnyHandle, Phrase};
use crate::handles::lock;
use crate::keyvals::Keyval;
use crate::{Callback, Caller, Entry, InOut, Object, Out, Outcome, world};

type Function = Option<Callback>;

pub fn comm_create_keyval(first: Function, comm_delete_attr_fn: Function, extra_state: isize) -> Result<i32> {
    Ok(Keyval { kind: Kind::Comm, copy: first, delete: comm_delete_attr_fn, extra_state, old_style: false }.register())
}

pub fn type_create_keyval(first: Function, type_delete_attr_fn: Function, extra_state: isize) -> Result<i32> {
    let (copy, delete) = (first, type_delete_attr_fn);
    Ok(Keyval { kind: Kind::Datatype, copy, delete, extra_state, old_style: false }.register())
}

pub fn win_create_keyval(first: Function, win_delete_attr_fn: Function, extra_state: isize) -> Result<i32> {
    Ok(Keyval { kind: Kind::Win, copy: first, delete: win_delete_attr_fn, extra_state, old_style: false }.register())
}

pub fn keyval_create(copy_fn: Function, delete_fn: Function, extra_state: isize) -> Result<i32> {
    Ok(Keyval { kind: Kind::Comm, copy: copy_fn, delete: delete_fn, extra_state, old_style: true }.register())
}

pub fn comm_free_keyval(first: InOut<i32>) -> Result<()> {
    free_keyval(first, Kind::Comm)
}

pub fn type_free_keyval(first: InOut<i32>) -> Result<()> {
    free_keyval(first, Kind::Datatype)
}

pub fn win_free_keyval(first: InOut<i32>) -> Result<()> {
    free_keyval(first, Kind::Win)
}

pub fn set_attr(caller: Caller, first: &Object, second: i32, attribute_val: isize) -> Outcome {
    first.set_attribute(second, Value::new(attribute_val, caller))
}

pub fn get_attr(caller: Caller, first: &Object, second: i32, attribute_val: Out<isize>) -> Result<bool> {
    let value = attribute(caller, first, second)?;
    value.map_or(Ok(false), |value| attribute_val.set(value).map(|()| true))
}

/// Fortran's form keeps only the lower half of the value.
pub fn attr_get(caller: Caller, comm: &Object, keyval: i32, attribute_val: Out<isize>) -> Result<bool> {
    let value =
        attribute(caller, comm, keyval)?.map(|value| if caller.fortran { value as i32 as isize } else { value });
    value.map_or(Ok(false), |value| attribute_val.set(value).map(|()| true))
}

pub fn delete_attr(first: &Object, second: i32) -> Outcome {
    first.delete_attribute(second)
}

/// The core has a copy, for its reports.
pub fn comm_set_name(comm: &Entry<Arc<Comm>>, comm_name: Phrase) -> Result<()> {
    comm.set_name(comm_name.0.to_string_lossy().trim_end());
    set_name(&comm.object, comm_name)
}

pub fn comm_get_name(comm: Option<&Entry<Arc<Comm>>>) -> Result<OsString> {
    let Some(comm) = comm else { return Ok(Kind::Comm.null().name.into()) };
    Ok(lock(&comm.object.name).clone().unwrap_or_else(|| comm.name().into()))
}

pub fn set_name(first: &Object, second: Phrase) -> Result<()> {
    *lock(&first.name) = Some(OsStr::from_bytes(second.0.as_bytes().trim_ascii_end()).into());
    Ok(())
}

/// A null handle has a name too.
pub fn get_name(first: (AnyHandle, Option<&Object>)) -> Result<OsString> {
    let (AnyHandle(id), object) = first;
    let predefined = || Predefined::with_id(id).map(|predefined| predefined.name.into());
    Ok(object.and_then(|object| lock(&object.name).clone()).or_else(predefined).unwrap_or_default())
}

fn free_keyval(keyval: InOut<i32>, kind: Kind) -> Result<()> {
    Keyval::free(keyval.get()?, kind)?;
    keyval.set(KEYVAL_INVALID)
}

/// Every communicator has the attributes that the standard puts on `MPI_COMM_WORLD`.
fn attribute(caller: Caller, object: &Object, keyval: i32) -> Result<Option<isize>> {
    static LAST_USED_CODE: AtomicI32 = AtomicI32::new(0);
    let rank = |rank: i32| Family::Rank.encode(caller.abi, rank.into()).unwrap_or(rank);
    let number = match keyval {
        _ if object.kind != Kind::Comm => None,
        constants::TAG_UB => Some(i32::MAX),
        constants::HOST => Some(rank(constants::PROC_NULL)),
        constants::IO => Some(rank(constants::ANY_SOURCE)),
        constants::WTIME_IS_GLOBAL => Some(0),
        constants::FT if world::process()?.is_resilient() => Some(1),
        constants::APPNUM => Some(world::process()?.job().app_number() as i32),
        constants::UNIVERSE_SIZE => Some(world::process()?.job().universe_size() as i32),
        constants::LASTUSEDCODE => {
            let code = errors::last_used_code();
            LAST_USED_CODE.store(code, Relaxed);
            return Ok(Some(if caller.fortran { code as isize } else { LAST_USED_CODE.as_ptr() as isize }));
        }
        _ => None,
    };
    let preset = number.map(|number| object.preset_attribute(keyval, Value::Integer(Arc::new(number as isize))));
    Ok(preset.map_or_else(|| object.attribute(keyval), |value| Ok(Some(value)))?.map(|value| value.seen_by(caller)))
}
