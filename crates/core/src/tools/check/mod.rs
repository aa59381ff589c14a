//! `--check`: what becomes of a mistake once it is found.
//!
//! It is reported, once for each site, and the program goes on as it would have without the check. The user may have a kind
//! of mistake ignored, or made an error of its call.

pub mod memory;
pub mod types;

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, Once};

use ferry_boot::inspection::{Finding, RankReport};
use ferry_params::{CheckKind, Params};
use rustc_hash::FxHashSet;

use self::types::TypeCheck;
use super::{Site, Tools};
use crate::{Class, Error, Result};

#[derive(Default)]
pub struct Checker {
    is_on: bool,
    ignored: Vec<CheckKind>,
    ignored_libraries: Vec<String>,
    errors: Vec<CheckKind>,
    /// By the ids of their sites.
    reported: Mutex<FxHashSet<(u32, CheckKind, Class)>>,
    /// An error that has yet to be raised by a call.
    deferred: Mutex<Option<Error>>,
    pub(crate) types: TypeCheck,
    /// How many collectives are still being compared between ranks.
    pub(crate) open_comparisons: AtomicU32,
    /// Whether an adapter may write into the program's buffers, unseen by valgrind.
    pub(crate) has_rdma: AtomicBool,
}

pub struct Mistake<'a> {
    pub kind: CheckKind,
    pub call: &'a str,
    pub site: &'a Site,
    pub error: Error,
}

impl Checker {
    pub(super) fn new(params: &Params) -> Self {
        let Params { check, check_ignore, check_ignore_libraries, check_errors, .. } = params.clone();
        Self {
            is_on: check,
            ignored: check_ignore,
            ignored_libraries: check_ignore_libraries,
            errors: check_errors,
            ..Self::default()
        }
    }

    pub fn looks_for(&self, kind: CheckKind) -> bool {
        self.is_on && !self.ignored.contains(&kind)
    }

    /// Whether mistakes of this kind are errors of their call.
    pub(crate) fn raises(&self, kind: CheckKind) -> bool {
        self.looks_for(kind) && self.errors.contains(&kind)
    }

    pub fn take_deferred(&self) -> Result<()> {
        self.take_deferred_if(|_| true)
    }

    pub(crate) fn take_deferred_if(&self, is_wanted: impl FnOnce(&mut Error) -> bool) -> Result<()> {
        self.deferred.lock().unwrap().take_if(is_wanted).map_or(Ok(()), Err)
    }

    pub(crate) fn ignores(&self, kind: CheckKind, site: &Site) -> bool {
        let files = || site.stack.iter().map(|frame| frame.file.as_os_str().to_string_lossy());
        !self.looks_for(kind)
            || self.ignored_libraries.iter().any(|name| files().any(|file| is_of_library(&file, name)))
    }
}

impl Tools {
    /// For a mistake in the present call that Open MPI or MPICH lets pass. Fails only if the user has asked for that.
    #[inline]
    pub fn tolerate(&self, mistake: impl FnOnce() -> Error) -> Result<()> {
        if self.checker.is_on { self.judge_tolerated(mistake()) } else { Ok(()) }
    }

    /// The same for one of a given kind.
    pub fn judge_here(&self, kind: CheckKind, error: Error) -> Result<()> {
        self.judge(Mistake { kind, call: self.current_call(), site: &self.site(), error })
    }

    pub fn judge_here_later(&self, kind: CheckKind, error: Error) {
        self.judge_later(Mistake { kind, call: self.current_call(), site: &self.site(), error });
    }

    pub fn judge(&self, Mistake { kind, call, site, error }: Mistake) -> Result<()> {
        let checker = &self.checker;
        if checker.ignores(kind, site) {
            return Ok(());
        } else if checker.raises(kind) {
            return Err(error);
        }
        if checker.reported.lock().unwrap().insert((site.id, kind, error.class())) {
            self.report(Finding { kind, call: call.into(), detail: error.detail().into(), stack: site.stack.clone() });
        }
        Ok(())
    }

    /// For a mistake that shows only after its call has begun. As an error, it fails the next call to return.
    pub fn judge_later(&self, mistake: Mistake) {
        if let Err(error) = self.judge(mistake) {
            self.checker.deferred.lock().unwrap().get_or_insert(error);
        }
    }

    #[cold]
    fn judge_tolerated(&self, error: Error) -> Result<()> {
        self.judge_here(kind_of_tolerated(&error), error)
    }

    fn report(&self, finding: Finding) {
        if self.job.has_our_launcher() {
            return self.job.report(RankReport::Finding(finding));
        }
        let Finding { kind, call, detail, .. } = finding;
        eprintln!("{}: {call} fails the check of {kind}\n  {detail}", self.job.speaker());
        fail_at_exit();
    }
}

pub fn kind_of_tolerated(error: &Error) -> CheckKind {
    match error.class() {
        Class::RmaSync => CheckKind::Epochs,
        Class::NotSame => CheckKind::Collectives,
        _ => CheckKind::Arguments,
    }
}

/// `scalapack` names `libscalapack-openmpi.so.2`, and `h5py` the files of that Python package.
fn is_of_library(path: &str, name: &str) -> bool {
    let (folders, file) = path.rsplit_once('/').unwrap_or(("", path));
    let is_in_package =
        folders.split_once("-packages/").is_some_and(|(_, inside)| inside.split('/').next() == Some(name));
    is_in_package || file.starts_with(name) || file.strip_prefix("lib").is_some_and(|rest| rest.starts_with(name))
}

/// Another launcher learns of findings only by the exit status.
fn fail_at_exit() {
    unsafe extern "C" {
        safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    static PROCESS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn fail(status: c_int, _: *mut c_void) {
        if status == 0 && PROCESS.load(Relaxed) == std::process::id() {
            // SAFETY: glibc lets a handler exit again, and goes on with the remaining handlers.
            unsafe { libc::exit(1) }
        }
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        PROCESS.store(std::process::id(), Relaxed);
        on_exit(fail, std::ptr::null_mut());
    });
}
