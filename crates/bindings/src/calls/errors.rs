//! Error handlers, classes, codes and strings. Codes here are the caller's ABI's own.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Mutex;

use ferry_core::{Class, Result, ensure, ensure_strict, error, locked};

use crate::abi::{ConstantFamily, ObjectKind};
use crate::constants::{ERR_LASTCODE, ERR_UNKNOWN, SUCCESS};
use crate::convert::{AnyHandle, IndentedText};
use crate::handlers::{self, Errhandler, HandlerSlot};
use crate::{Callback, Checks, Entry, Freed, Handle, InOut, Lazy, Object, Outcome, failure};

pub fn comm_create_errhandler(comm_errhandler_fn: Callback) -> Result<Errhandler> {
    Ok(Errhandler::User { function: comm_errhandler_fn, kind: ObjectKind::Comm })
}

pub fn win_create_errhandler(win_errhandler_fn: Callback) -> Result<Errhandler> {
    Ok(Errhandler::User { function: win_errhandler_fn, kind: ObjectKind::Win })
}

pub fn file_create_errhandler(file_errhandler_fn: Callback) -> Result<Errhandler> {
    Ok(Errhandler::User { function: file_errhandler_fn, kind: ObjectKind::File })
}

pub fn session_create_errhandler(session_errhandler_fn: Callback) -> Result<Errhandler> {
    Ok(Errhandler::User { function: session_errhandler_fn, kind: ObjectKind::Session })
}

pub fn set_errhandler(object: &Object, errhandler: &Entry<Errhandler>) -> Result<()> {
    errhandler.check_kind(object.kind).map(|()| object.handler.replace(errhandler.object.id))
}

pub fn get_errhandler(object: &Object) -> Result<Handle<Errhandler>> {
    Ok(object.handler.share())
}

pub fn file_set_errhandler(file: Option<&Object>, errhandler: &Entry<Errhandler>) -> Result<()> {
    errhandler.check_kind(ObjectKind::File).map(|()| handler_of_file(file).replace(errhandler.object.id))
}

pub fn file_get_errhandler(file: Option<&Object>) -> Result<Handle<Errhandler>> {
    Ok(handler_of_file(file).share())
}

pub fn call_errhandler(object: &Object, errorcode: i32) -> Result<()> {
    call(&object.handler, object.kind, object.id, errorcode)
}

pub fn file_call_errhandler(fh: Option<&Object>, errorcode: i32) -> Result<()> {
    call(handler_of_file(fh), ObjectKind::File, fh.map_or(ObjectKind::File.null().id, |file| file.id), errorcode)
}

/// Asking an object for its handler may give a predefined one, so those may be freed too.
pub fn errhandler_free(handle: InOut<AnyHandle>, errhandler: Lazy<Freed<Errhandler>>) -> Outcome {
    if Errhandler::predefined(handle.get()?.0).is_some() {
        handle.nullify()
    } else {
        errhandler.get()?.release_counted()
    }
}

pub fn error_class(errorcode: i32) -> Result<i32> {
    Checks.or(class_of(errorcode), failure::code_of(ERR_UNKNOWN))
}

pub fn error_string(errorcode: i32) -> Result<OsString> {
    if !is_predefined(errorcode) {
        let string = with_added(errorcode, |added| added.string.clone().unwrap_or_default());
        return Checks.or(string, format!("unknown error code {errorcode}").into());
    }
    let constant = ConstantFamily::Error.decode(crate::abi::linked(), errorcode.into());
    let text = match constant.and_then(Class::from_value) {
        Some(class) => match handlers::last_file_error() {
            Some(last) if last.class() == class => {
                format!("{}: {} (last on a file: {})", class.name(), class.meaning(), last.detail())
            }
            _ => format!("{}: {}", class.name(), class.meaning()),
        },
        None if errorcode == SUCCESS => "MPI_SUCCESS: no error".into(),
        None if constant.is_some() => format!("error {errorcode} of the tool information interface"),
        None => "unknown error".into(),
    };
    Ok(text.into())
}

pub fn add_error_class() -> Result<i32> {
    Ok(add(None))
}

pub fn add_error_code(errorclass: i32) -> Result<i32> {
    let is_class = error_class(errorclass)? == errorclass;
    ensure_strict!(Checks, is_class, Arg, "errorclass is {errorclass}, which is a code and no class");
    let code = add(Some(errorclass));
    locked(&MEMBERS).insert((errorclass, code));
    Ok(code)
}

pub fn add_error_string(errorcode: i32, string: IndentedText) -> Result<()> {
    with_added(errorcode, |added| added.string = Some(string.0))
}

pub fn remove_error_string(errorcode: i32) -> Result<()> {
    let removed = with_added(errorcode, |added| added.string.take())?;
    removed.map(drop).ok_or_else(|| error!(Arg, "the error code {errorcode} has no string"))
}

pub fn remove_error_code(errorcode: i32) -> Result<()> {
    let class = class_of(errorcode)?;
    ensure!(class != errorcode, Arg, "errorcode is {errorcode}, which is a class");
    remove(errorcode)?;
    locked(&MEMBERS).remove(&(class, errorcode));
    Ok(())
}

pub fn remove_error_class(errorclass: i32) -> Result<()> {
    let has_codes = locked(&MEMBERS).range((errorclass, 0)..=(errorclass, i32::MAX)).next().is_some();
    ensure!(class_of(errorclass)? == errorclass, Arg, "errorclass is {errorclass}, which is a code and no class");
    ensure!(!has_codes, Arg, "the error class {errorclass} still has codes");
    remove(errorclass)
}

/// For `MPI_LASTUSEDCODE`.
pub(crate) fn last_used_code() -> i32 {
    locked(&ADDED).last_key_value().map_or_else(last_predefined, |(code, _)| *code)
}

/// A class or code of the user's. A class is its own class.
struct Added {
    class: i32,
    string: Option<OsString>,
}

static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());

/// The class and the code of each code that was added.
static MEMBERS: Mutex<BTreeSet<(i32, i32)>> = Mutex::new(BTreeSet::new());

fn class_of(code: i32) -> Result<i32> {
    if is_predefined(code) { Ok(code) } else { with_added(code, |added| added.class) }
}

fn handler_of_file(file: Option<&Object>) -> &HandlerSlot {
    file.map_or(&handlers::FOR_FILES, |file| &file.handler)
}

fn call(handler: &HandlerSlot, kind: ObjectKind, id: u32, code: i32) -> Result<()> {
    let report =
        || format!("the program raised the error code {code}\n  {}", error_string(code).unwrap_or_default().display());
    handlers::invoke(handler.id(), kind, id, code, &report);
    Ok(())
}

fn last_predefined() -> i32 {
    ConstantFamily::Limit.encode(crate::abi::linked(), ERR_LASTCODE.into()).unwrap_or(ERR_LASTCODE)
}

fn is_predefined(code: i32) -> bool {
    code == last_predefined() || ConstantFamily::Error.decode(crate::abi::linked(), code.into()).is_some()
}

fn add(class: Option<i32>) -> i32 {
    let mut added = locked(&ADDED);
    let code = added.last_key_value().map_or_else(last_predefined, |(code, _)| *code) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), string: None });
    code
}

fn remove(code: i32) -> Result<()> {
    ensure!(with_added(code, |added| added.string.is_none())?, Arg, "the error code {code} still has a string");
    locked(&ADDED).remove(&code);
    Ok(())
}

fn with_added<T>(code: i32, action: impl FnOnce(&mut Added) -> T) -> Result<T> {
    locked(&ADDED)
        .get_mut(&code)
        .map(action)
        .ok_or_else(|| error!(Arg, "{code} is no error code that the program added"))
}
