//! The tool information interface: initialisation, control variables, enumerations and categories.
//!
//! It works before `MPI_Init` and after `MPI_Finalize`. Its handles are numbers that are never used twice.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Datatype, Named};
use ferry_core::{Comm, locked};
use ferry_params::{Loaded, Parameter, Params, REGISTRY, Setting, Source, Value};

use super::{tool_events, tool_variables};
use crate::abi::ObjectKind;
use crate::constants::*;
use crate::handles::Entry;
use crate::{Address, Caller, Failure, InOut, Outcome, objects, world};

/// The one enumeration, which is that of parameters that are true or false.
const BOOLEAN: usize = 1;

/// Name, description and prefixes. A variable belongs to the first category that has a prefix of its name.
const CATEGORIES: [(&str, &str, &[&str]); 5] = [
    ("monitoring", "The traffic between ranks", &["pml_monitoring", "osc_monitoring", "coll_monitoring"]),
    ("transports", "How messages travel", &["btl", "single_copy", "unexpected", "rma", "message"]),
    ("collectives", "Collective communication", &["coll"]),
    ("diagnosis", "Finding faults and waste", &["end_deadlock", "hang", "check", "profile", "trace"]),
    ("runtime", "Starting and ending jobs, and all else", &[""]),
];

/// The parameters with these prefixes concern only the ranks, and so can be written before MPI starts.
const WRITABLE: [&str; 7] = ["btl", "single_copy", "unexpected", "rma", "coll", "pml_monitoring", "connect_timeout"];
/// The least room that a text's reader is asked for, and the most that a writer may fill.
const TEXT_ROOM: usize = 256;

pub fn t_init_thread(required: i32) -> Outcome<i32> {
    let mut state = locked(&INTERFACE);
    if state.params.is_none() {
        state.came_before_mpi = world::running().is_none();
        state.params = Some(Params::load().map_err(|cause| {
            eprintln!("ferry: {cause}");
            Failure::from_constant(T_ERR_CANNOT_INIT)
        })?);
    }
    state.users += 1;
    Ok(required)
}

pub fn t_finalize() -> Outcome {
    let mut state = locked(&INTERFACE);
    state.users = state.users.checked_sub(1).or_code(T_ERR_NOT_INITIALIZED)?;
    if state.users == 0 {
        state.cvars.clear();
        drop(state);
        tool_variables::free_all();
        tool_events::free_all();
    }
    Ok(())
}

pub fn t_enum_get_info(enumtype: usize) -> Outcome<(usize, &'static str)> {
    ready()?;
    (enumtype == BOOLEAN).then_some((2, "boolean")).or_code(T_ERR_INVALID_HANDLE)
}

pub fn t_enum_get_item(enumtype: usize, index: i32) -> Outcome<(i32, &'static str)> {
    t_enum_get_info(enumtype)?;
    Ok((index, *item(&["false", "true"], index)?))
}

pub fn t_cvar_get_num() -> Outcome<usize> {
    ready().map(|()| REGISTRY.len())
}

pub fn t_cvar_get_index(name: &str) -> Outcome<usize> {
    ready()?;
    Parameter::position(name).or_code(T_ERR_INVALID_NAME)
}

pub fn t_cvar_get_info(cvar_index: i32) -> Outcome<(&'static str, i32, Datatype, usize, &'static str, i32, i32)> {
    let parameter = item(REGISTRY, cvar_index)?;
    let enumtype = if parameter.allowed == bool::ALLOWED { BOOLEAN } else { 0 };
    let (datatype, meaning) = (Datatype::named(type_of(parameter)), parameter.meaning());
    let scope =
        if is_writable(parameter) && locked(&INTERFACE).came_before_mpi { T_SCOPE_ALL_EQ } else { T_SCOPE_READONLY };
    Ok((parameter.name, T_VERBOSITY_TUNER_BASIC, datatype, enumtype, meaning, T_BIND_NO_OBJECT, scope))
}

pub fn t_cvar_handle_alloc(cvar_index: i32) -> Outcome<(usize, usize)> {
    let (parameter, handle) = (item(REGISTRY, cvar_index)?, new_handle());
    let mut state = locked(&INTERFACE);
    let count = if type_of(parameter) == Named::Char { state.value_of(parameter)?.len().max(TEXT_ROOM) } else { 1 };
    state.cvars.insert(handle, parameter);
    Ok((handle, count))
}

pub fn t_cvar_handle_free(handle: InOut<usize>) -> Outcome {
    ready()?;
    locked(&INTERFACE).cvars.remove(&handle.get()?).or_code(T_ERR_INVALID_HANDLE)?;
    Ok(handle.set(0)?)
}

pub fn t_cvar_read(handle: usize, buf: Address) -> Outcome {
    ready()?;
    let state = locked(&INTERFACE);
    store(&state.value_of(state.cvars.get(&handle).or_code(T_ERR_INVALID_HANDLE)?)?, buf)
}

pub fn t_cvar_write(handle: usize, buf: Address) -> Outcome {
    ready()?;
    let mut state = locked(&INTERFACE);
    let parameter = *state.cvars.get(&handle).or_code(T_ERR_INVALID_HANDLE)?;
    require(is_writable(parameter) && world::running().is_none(), T_ERR_CVAR_SET_NEVER)?;
    let value = decode(parameter, buf).or_code(T_ERR_INVALID)?;
    let setting = Setting { name: parameter.name.into(), value, source: Source::CommandLine };
    let others = state.written.iter().filter(|earlier| earlier.name != setting.name).cloned();
    let written: Vec<_> = others.chain([setting.clone()]).collect();
    let Loaded { params, sources, .. } = Loaded::new(written.clone(), Vec::new()).ok().or_code(T_ERR_INVALID)?;
    // The site may have fixed the value.
    let is_taken = Parameter::position(parameter.name).is_some_and(|at| sources[at] == Source::CommandLine);
    require(is_taken, T_ERR_CVAR_SET_NEVER)?;
    (state.params, state.written) = (Some(params), written);
    Ok(())
}

pub fn t_category_get_num() -> Outcome<usize> {
    ready().map(|()| CATEGORIES.len())
}

pub fn t_category_changed() -> Outcome<i32> {
    ready().map(|()| 0)
}

pub fn t_category_get_index(name: &str) -> Outcome<usize> {
    ready()?;
    CATEGORIES.iter().position(|category| category.0 == name).or_code(T_ERR_INVALID_NAME)
}

pub fn t_category_get_info(cat_index: i32) -> Outcome<(&'static str, &'static str, usize, usize, usize)> {
    let &(name, description, _) = item(&CATEGORIES, cat_index)?;
    Ok((name, description, t_category_get_cvars(cat_index)?.len(), t_category_get_pvars(cat_index)?.len(), 0))
}

pub fn t_category_get_num_events(cat_index: i32) -> Outcome<usize> {
    Ok(t_category_get_events(cat_index)?.len())
}

pub fn t_category_get_cvars(cat_index: i32) -> Outcome<Vec<usize>> {
    members(cat_index, REGISTRY.iter().map(|parameter| parameter.name))
}

pub fn t_category_get_pvars(cat_index: i32) -> Outcome<Vec<usize>> {
    members(cat_index, tool_variables::names())
}

pub fn t_category_get_events(cat_index: i32) -> Outcome<Vec<usize>> {
    members(cat_index, tool_events::names())
}

pub fn t_category_get_categories(cat_index: i32) -> Outcome<Vec<usize>> {
    item(&CATEGORIES, cat_index).map(|_| Vec::new())
}

/// Fails with one of MPI_T's error codes unless the condition holds.
pub(crate) fn require(condition: bool, constant: i32) -> Outcome {
    if condition { Ok(()) } else { Err(Failure::from_constant(constant)) }
}

pub(crate) trait OrCode<T> {
    fn or_code(self, constant: i32) -> Outcome<T>;
}

impl<T> OrCode<T> for Option<T> {
    fn or_code(self, constant: i32) -> Outcome<T> {
        self.ok_or_else(|| Failure::from_constant(constant))
    }
}

/// The parameters for MPI to start with. What a tool has written has the command line's precedence.
pub(crate) fn load_params() -> Result<Params, ferry_params::Error> {
    Ok(Loaded::new(locked(&INTERFACE).written.clone(), Vec::new())?.params)
}

pub(crate) fn ready() -> Outcome {
    require(locked(&INTERFACE).users > 0, T_ERR_NOT_INITIALIZED)
}

pub(crate) fn item<T>(table: &[T], index: i32) -> Outcome<&T> {
    ready()?;
    table.get(index as usize).or_code(T_ERR_INVALID_INDEX)
}

pub(crate) fn new_handle() -> usize {
    let mut state = locked(&INTERFACE);
    state.last_handle += 1;
    state.last_handle
}

/// The communicator whose handle lies at this address.
pub(crate) fn bound_comm(address: Address, caller: Caller) -> Outcome<Arc<Comm>> {
    let address = std::ptr::NonNull::new(address).or_code(T_ERR_INVALID_HANDLE)?;
    let is_wide = caller.has_wide_handle(ObjectKind::Comm);
    // SAFETY: the standard has the user pass the address of a handle.
    let value = unsafe { if is_wide { address.cast().read() } else { address.cast::<i32>().read().into() } };
    let id = caller.handle_id(ObjectKind::Comm, value);
    let find = || Entry::<Arc<Comm>>::find(id).map(|entry| entry.value.clone());
    find().or_else(|| objects::define(ObjectKind::Comm, id).ok().and_then(|_| find())).or_code(T_ERR_INVALID_HANDLE)
}

pub(crate) fn store(value: &[u8], to: Address) -> Outcome {
    let to = std::ptr::NonNull::new(to).or_code(T_ERR_INVALID)?;
    // SAFETY: the user was told the value's type and count, and has made room for that.
    unsafe { to.as_ptr().copy_from_nonoverlapping(value.as_ptr(), value.len()) };
    Ok(())
}

struct ToolInterface {
    users: usize,
    /// The parameters to show until MPI has started and has its own.
    params: Option<Params>,
    last_handle: usize,
    cvars: BTreeMap<usize, &'static Parameter>,
    written: Vec<Setting>,
    /// Whether MPI_T was initialised before MPI. Otherwise all control variables are read-only.
    came_before_mpi: bool,
}

/// Handles start above those that any ABI predefines.
static INTERFACE: Mutex<ToolInterface> = Mutex::new(ToolInterface {
    users: 0,
    params: None,
    last_handle: 1 << 10,
    cvars: BTreeMap::new(),
    written: Vec::new(),
    came_before_mpi: false,
});

impl ToolInterface {
    fn value_of(&self, parameter: &Parameter) -> Outcome<Vec<u8>> {
        let params = world::running().map(|process| process.params()).or(self.params.as_ref());
        Ok(encode(parameter, params.or_code(T_ERR_NOT_INITIALIZED)?))
    }
}

fn is_writable(parameter: &Parameter) -> bool {
    WRITABLE.iter().any(|start| parameter.name.starts_with(start))
}

fn members(category: i32, names: impl Iterator<Item = &'static str>) -> Outcome<Vec<usize>> {
    item(&CATEGORIES, category)?;
    let home = |name: &str| CATEGORIES.iter().position(|(.., starts)| starts.iter().any(|it| name.starts_with(it)));
    Ok(names.enumerate().filter(|(_, name)| home(name) == Some(category as usize)).map(|(index, _)| index).collect())
}

fn type_of(parameter: &Parameter) -> Named {
    match parameter.allowed {
        allowed if [bool::ALLOWED, u16::ALLOWED, u32::ALLOWED].contains(&allowed) => Named::Int,
        allowed if allowed == usize::ALLOWED => Named::UnsignedLongLong,
        _ => Named::Char,
    }
}

fn encode(parameter: &Parameter, params: &Params) -> Vec<u8> {
    let text = (parameter.get)(params);
    let number = text.parse::<u64>().unwrap_or(u64::from(text == "true"));
    match type_of(parameter) {
        Named::Int => i32::try_from(number).unwrap_or(i32::MAX).to_ne_bytes().into(),
        Named::UnsignedLongLong => number.to_ne_bytes().into(),
        _ => (text + "\0").into(),
    }
}

fn decode(parameter: &Parameter, from: Address) -> Option<String> {
    let from = std::ptr::NonNull::new(from)?;
    // SAFETY: the user was told the value's type, and passes one.
    Some(unsafe {
        match type_of(parameter) {
            Named::Int => from.cast::<i32>().read_unaligned().to_string(),
            Named::UnsignedLongLong => from.cast::<u64>().read_unaligned().to_string(),
            _ => CStr::from_ptr(from.as_ptr().cast()).to_str().ok().filter(|text| text.len() < TEXT_ROOM)?.into(),
        }
    })
}
