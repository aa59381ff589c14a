//! Attributes, their keyvals, and names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ferry_core::{Comm, Result, locked};

use super::errors;
use crate::abi::{ConstantFamily, ObjectKind, PredefinedHandle};
use crate::attributes::AttributeValue;
use crate::constants::{self, KEYVAL_INVALID};
use crate::convert::{AnyHandle, IndentedText};
use crate::keyvals::Keyval;
use crate::{Callback, Caller, Entry, InOut, Object, Out, Outcome, world};

pub fn comm_create_keyval(copy: Option<Callback>, delete: Option<Callback>, extra_state: isize) -> Result<i32> {
    Ok(Keyval { kind: ObjectKind::Comm, copy, delete, extra_state, old_style: false }.register())
}

pub fn type_create_keyval(copy: Option<Callback>, delete: Option<Callback>, extra_state: isize) -> Result<i32> {
    Ok(Keyval { kind: ObjectKind::Datatype, copy, delete, extra_state, old_style: false }.register())
}

pub fn win_create_keyval(copy: Option<Callback>, delete: Option<Callback>, extra_state: isize) -> Result<i32> {
    Ok(Keyval { kind: ObjectKind::Win, copy, delete, extra_state, old_style: false }.register())
}

pub fn keyval_create(copy: Option<Callback>, delete: Option<Callback>, extra_state: isize) -> Result<i32> {
    Ok(Keyval { kind: ObjectKind::Comm, copy, delete, extra_state, old_style: true }.register())
}

pub fn comm_free_keyval(comm_keyval: InOut<i32>) -> Result<()> {
    free_keyval(comm_keyval, ObjectKind::Comm)
}

pub fn type_free_keyval(type_keyval: InOut<i32>) -> Result<()> {
    free_keyval(type_keyval, ObjectKind::Datatype)
}

pub fn win_free_keyval(win_keyval: InOut<i32>) -> Result<()> {
    free_keyval(win_keyval, ObjectKind::Win)
}

pub fn set_attr(caller: Caller, object: &Object, keyval: i32, attribute_val: isize) -> Outcome {
    object.set_attribute(keyval, AttributeValue::new(attribute_val, caller))
}

pub fn get_attr(caller: Caller, object: &Object, keyval: i32, attribute_val: Out<isize>) -> Result<bool> {
    let value = attribute(caller, object, keyval)?;
    value.map_or(Ok(false), |value| attribute_val.set(value).map(|()| true))
}

/// Fortran's form keeps only the lower half of the value.
pub fn attr_get(caller: Caller, comm: &Object, keyval: i32, attribute_val: Out<isize>) -> Result<bool> {
    let value =
        attribute(caller, comm, keyval)?.map(|value| if caller.fortran { value as i32 as isize } else { value });
    value.map_or(Ok(false), |value| attribute_val.set(value).map(|()| true))
}

pub fn delete_attr(object: &Object, keyval: i32) -> Outcome {
    object.delete_attribute(keyval)
}

/// The communicator keeps a copy of the name, for error and hang reports.
pub fn comm_set_name(comm: &Entry<Arc<Comm>>, comm_name: IndentedText) -> Result<()> {
    comm.set_name(comm_name.0.to_string_lossy().trim_end());
    set_name(&comm.object, comm_name)
}

pub fn comm_get_name(comm: Option<&Entry<Arc<Comm>>>) -> Result<OsString> {
    let Some(comm) = comm else { return Ok(ObjectKind::Comm.null().name.into()) };
    Ok(locked(&comm.object.name).clone().unwrap_or_else(|| comm.name().into()))
}

pub fn set_name(object: &Object, name: IndentedText) -> Result<()> {
    *locked(&object.name) = Some(OsStr::from_bytes(name.0.as_bytes().trim_ascii_end()).into());
    Ok(())
}

/// A null handle has a name too.
pub fn get_name(object: (AnyHandle, Option<&Object>)) -> Result<OsString> {
    let (AnyHandle(id), object) = object;
    let predefined = || PredefinedHandle::with_id(id).map(|predefined| predefined.name.into());
    Ok(object.and_then(|object| locked(&object.name).clone()).or_else(predefined).unwrap_or_default())
}

fn free_keyval(keyval: InOut<i32>, kind: ObjectKind) -> Result<()> {
    Keyval::free(keyval.get()?, kind)?;
    keyval.set(KEYVAL_INVALID)
}

/// Every communicator has the attributes that the standard puts on `MPI_COMM_WORLD`.
fn attribute(caller: Caller, object: &Object, keyval: i32) -> Result<Option<isize>> {
    static LAST_USED_CODE: AtomicI32 = AtomicI32::new(0);
    let rank = |rank: i32| ConstantFamily::Rank.encode(caller.abi, rank.into()).unwrap_or(rank);
    let number = match keyval {
        _ if object.kind != ObjectKind::Comm => None,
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
    let preset =
        number.map(|number| object.preset_attribute(keyval, AttributeValue::Integer(Arc::new(number as isize))));
    Ok(preset.map_or_else(|| object.attribute(keyval), |value| Ok(Some(value)))?.map(|value| value.seen_by(caller)))
}
