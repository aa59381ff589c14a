//! Error handlers: which one an error goes to, and what it does.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use ferry_core::{Class, Error, Process, Result, ensure_strict, locked};
use ferry_params::InitialHandler;

use crate::abi::ObjectKind::{self, Comm, Datatype, File, Session, Win};
use crate::call::{Arg, Call};
use crate::constants::{COMM_SELF, COMM_WORLD, ERRORS_ABORT, ERRORS_ARE_FATAL, ERRORS_RETURN, FILE_NULL};
use crate::convert::handle;
use crate::handles::{self, Entry, Handle, Object};
use crate::procedure::{Errors, Procedure, Rule};
use crate::{Callback, Checks, Failure, world};

pub enum Errhandler {
    Fatal,
    Return,
    User {
        function: Callback,
        /// The kind of object that it was made for.
        kind: ObjectKind,
    },
}

/// The id of an object's error handler, or 0 if it has the default.
#[derive(Default)]
pub struct HandlerSlot(AtomicU32);

/// The handler of `MPI_FILE_NULL`, which new files inherit.
pub static FOR_FILES: HandlerSlot = HandlerSlot(AtomicU32::new(ERRORS_RETURN));

thread_local! {
    /// Errors on files are returned by default, so only `MPI_Error_string` can tell the user the path and the cause.
    /// It is gone by the time that `atexit` handlers run.
    static LAST_FILE_ERROR: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Hands a failure to its handler, and returns the error code if that returns.
#[cold]
#[inline(never)]
pub fn raise(procedure: &Procedure, call: Call, failure: Failure) -> i32 {
    if procedure.errors == Errors::Returned {
        let is_tools = procedure.name.starts_with("MPI_T_") && failure.error().class() != Class::Other;
        return if is_tools { crate::failure::code_of(crate::constants::T_ERR_INVALID) } else { failure.code() };
    }
    let is_object = |arg: &Arg| matches!(arg.param().rule, Rule::Handle(Comm | Datatype | Win | File));
    for arg in call.args().filter(|arg| arg.param().result).filter(is_object) {
        arg.set(handle::null(arg));
    }
    let about_files = procedure.errors == Errors::OnFiles || inputs(call).any(|(kind, _)| kind == File);
    let subject = || inputs(call).filter(|_| procedure.errors == Errors::Raised).find_map(subject);
    let unowned = || given_handler(call).unwrap_or_else(|| fallback_handler(call));
    let (handler, kind, id) = match failure.owner().and_then(handles::find_any).or_else(subject) {
        Some(object) => (object.handler.id(), object.kind, object.id),
        None if about_files => (FOR_FILES.id(), File, FILE_NULL),
        None => failure.owner().and_then(left_behind).unwrap_or_else(unowned),
    };
    let report =
        || format!("{} failed with {}\n  {}", procedure.name, failure.error().class().name(), failure.error().detail());
    if about_files || kind == File {
        let _ = LAST_FILE_ERROR.try_with(|last| last.replace(Some(failure.error().clone())));
    }
    invoke(handler, kind, id, failure.code(), &report)
}

/// Runs a handler for the object with that kind and id, and returns the code, which a user's may change.
pub fn invoke(handler: u32, kind: ObjectKind, id: u32, code: i32, report: &dyn Fn() -> String) -> i32 {
    match Entry::<Errhandler>::find(handler).map(|entry| &entry.value).or(Errhandler::predefined(handler).as_ref()) {
        Some(Errhandler::Return) => code,
        Some(&Errhandler::User { function, .. }) => function.handle_error(kind, id, code),
        Some(Errhandler::Fatal) | None => world::abort(code, &report()),
    }
}

/// A new communicator or session has the handler that the call names, or else its parent's; a file has the default's.
pub fn inherit(object: &Object, call: Call) {
    let parent = || inputs(call).find_map(subject).map(|parent| parent.handler.id());
    let handler = match object.kind {
        Comm | Session => given_handler(call).map(|(handler, ..)| handler).or_else(parent),
        File => Some(FOR_FILES.id()),
        _ => None,
    };
    if let Some(handler) = handler {
        object.handler.replace(handler);
    }
}

/// Gives a predefined communicator the handler that the job was started with.
pub fn initialise(comm: &Object) {
    if initial() != ERRORS_ARE_FATAL {
        comm.handler.replace(initial());
    }
}

/// Keeps the handler of a communicator or window that is being freed, for errors that outlive it.
pub fn leave_behind(process: &Process, object: &Object) {
    if object.handler.id() == ERRORS_ARE_FATAL {
        return;
    }
    let mut left = locked(&LEFT_BEHIND);
    if left.handlers.len() >= left.limit {
        let owners = process.engine().owners();
        // This scan drops the handlers that no request needs. The margin grows with its cost, which so stays amortised
        // O(1).
        let margin = FEWEST_BETWEEN_SWEEPS.max(owners.len() / 16);
        let owners = BTreeSet::from_iter(owners);
        left.handlers.retain(|owner, _| owners.contains(owner));
        left.limit = 2 * left.handlers.len() + margin;
    }
    let handler = HandlerSlot::default();
    handler.replace(object.handler.id());
    left.handlers.insert(object.id, (object.kind, handler));
}

/// This thread's latest error on a file.
pub fn last_file_error() -> Option<Error> {
    LAST_FILE_ERROR.try_with(|last| last.borrow().clone()).ok()?
}

impl Errhandler {
    /// `MPI_ERRORS_ABORT` may end more processes than the communicator's, and ours ends all.
    pub fn predefined(id: u32) -> Option<Self> {
        match id {
            ERRORS_ARE_FATAL | ERRORS_ABORT => Some(Self::Fatal),
            ERRORS_RETURN => Some(Self::Return),
            _ => None,
        }
    }

    pub fn check_kind(&self, wanted: ObjectKind) -> Result<()> {
        if let Self::User { kind, .. } = self {
            let fits = *kind == wanted;
            ensure_strict!(Checks, fits, Arg, "the error handler was made for an MPI_{kind:?}, not an MPI_{wanted:?}");
        }
        Ok(())
    }
}

impl HandlerSlot {
    pub fn id(&self) -> u32 {
        self.chosen().unwrap_or(ERRORS_ARE_FATAL)
    }

    /// A handle for the user, who will free it.
    pub fn share(&self) -> Handle<Errhandler> {
        let id = self.id();
        if let Some(handler) = handles::find(ObjectKind::Errhandler, id) {
            handler.share();
        }
        Handle::new(id)
    }

    pub fn replace(&self, id: u32) {
        if let Some(handler) = handles::find(ObjectKind::Errhandler, id) {
            handler.retain();
        }
        // SAFETY: the slot had a reference to its old handler.
        unsafe { handles::release(ObjectKind::Errhandler, self.0.swap(id, Ordering::AcqRel)) };
    }

    fn chosen(&self) -> Option<u32> {
        Some(self.0.load(Ordering::Acquire)).filter(|id| *id != 0)
    }
}

impl Drop for HandlerSlot {
    fn drop(&mut self) {
        self.replace(0);
    }
}

struct LeftBehind {
    /// By the ids that freed objects had, their kinds and handlers.
    handlers: BTreeMap<u32, (ObjectKind, HandlerSlot)>,
    /// How many there may be before those that no request needs are dropped.
    limit: usize,
}

const FEWEST_BETWEEN_SWEEPS: usize = 1024;

static LEFT_BEHIND: Mutex<LeftBehind> =
    Mutex::new(LeftBehind { handlers: BTreeMap::new(), limit: FEWEST_BETWEEN_SWEEPS });

/// The handler for a request whose communicator has been freed. An owner of 0 is none.
fn left_behind(owner: u32) -> Option<(u32, ObjectKind, u32)> {
    let kept = locked(&LEFT_BEHIND).handlers.get(&owner).map(|(kind, handler)| (handler.id(), *kind));
    let (handler, kind) = kept.unwrap_or((ERRORS_ARE_FATAL, Comm));
    (owner != 0).then(|| (handler, kind, kind.null().id))
}

/// The kinds and ids of the single handles that the call was given.
fn inputs(call: Call) -> impl Iterator<Item = (ObjectKind, u32)> {
    let is_input = |arg: &Arg| !arg.param().result && arg.link(0).is_none();
    call.args().filter(is_input).filter_map(|arg| match arg.param().rule {
        Rule::Handle(kind @ (Comm | Win | File | Session | ObjectKind::Errhandler)) => {
            Some((kind, arg.caller().handle_id(kind, arg.value())))
        }
        _ => None,
    })
}

/// An object that has an error handler. A predefined one may not have been used yet.
fn subject((kind, id): (ObjectKind, u32)) -> Option<&'static Object> {
    let object = || crate::objects::find_or_define(kind, id).ok()?;
    (kind != ObjectKind::Errhandler).then(object)?
}

/// The handler that a constructor was given for the object that it makes, with the null handle of that kind.
fn given_handler(call: Call) -> Option<(u32, ObjectKind, u32)> {
    let (_, handler) = inputs(call).find(|(kind, _)| *kind == ObjectKind::Errhandler)?;
    let kind = call.args().last().filter(|arg| arg.param().result)?.kind();
    let exists = Errhandler::predefined(handler).is_some() || handles::find(ObjectKind::Errhandler, handler).is_some();
    exists.then_some((handler, kind, kind.null().id))
}

/// An error on a group goes to its session, and one that belongs to no object to `MPI_COMM_SELF`. Programs from before
/// MPI 4 expect `MPI_COMM_WORLD`, so that is next.
fn fallback_handler(call: Call) -> (u32, ObjectKind, u32) {
    if let Some(Entry { object, .. }) = handle::session_behind(call) {
        return (object.handler.id(), Session, object.id);
    }
    let chosen = |id| Some((handles::find(Comm, id)?.handler.chosen()?, Comm, id));
    chosen(COMM_SELF).or_else(|| chosen(COMM_WORLD)).unwrap_or_else(|| (initial(), Comm, COMM_SELF))
}

/// The handler that the job was started with.
fn initial() -> u32 {
    match world::params().mpi_initial_errhandler {
        InitialHandler::Fatal => ERRORS_ARE_FATAL,
        InitialHandler::Abort => ERRORS_ABORT,
        InitialHandler::Return => ERRORS_RETURN,
    }
}
