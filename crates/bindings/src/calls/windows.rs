//! Making, freeing and synchronising windows.

use std::sync::atomic::Ordering::Relaxed;

use ferry_core::group::Group;
use ferry_core::info::Info;
use ferry_core::rma::{Assertions, LockKind, Window, WindowSegment};
use ferry_core::{Class, Comm, Result, error};

use super::info::with_memory_kinds;
use crate::{Address, Entry, Failure, Freed, Object, Outcome, constants, handlers, handles, world};

pub fn win_create(base: Address, size: usize, disp_unit: isize, info: Info, comm: &Comm) -> Result<Window> {
    // SAFETY: the standard has the user keep this memory valid until the window is freed.
    unsafe { Window::create(comm, base, size, disp_unit, info) }
}

pub fn win_allocate(size: usize, disp_unit: isize, info: Info, comm: &Comm) -> Result<(Address, Window)> {
    Window::allocate(comm, size, disp_unit, info).map(with_base)
}

pub fn win_allocate_shared(size: usize, disp_unit: isize, info: Info, comm: &Comm) -> Result<(Address, Window)> {
    Window::allocate_shared(comm, size, disp_unit, info).map(with_base)
}

pub fn win_create_dynamic(info: Info, comm: &Comm) -> Result<Window> {
    Window::dynamic(comm, info)
}

pub fn win_attach(win: &Window, base: Address, size: usize) -> Result<()> {
    // SAFETY: the standard has the user keep this memory valid until it is detached.
    unsafe { win.attach(base, size) }
}

pub fn win_detach(win: &Window, base: Address) -> Result<()> {
    win.detach(base)
}

pub fn win_shared_query(win: &Window, rank: i32) -> Result<(usize, usize, Address)> {
    win.shared_query(rank).map(|share| (share.size, share.unit, share.base as Address))
}

pub fn win_free(win: Freed<Window>) -> Outcome {
    win.check_no_epoch()?;
    win.delete_attributes()?;
    match win.close() {
        // The window is freed anyway, but the error must still reach its handler.
        Err(error) if error.class() == Class::ProcFailed => {
            let id = win.object.id;
            handlers::leave_behind(world::process()?, &win.object);
            win.release().and(Err(Failure::from(error).on(id)))
        }
        closed => closed.map_err(Failure::from).and_then(|()| win.release().map(drop)),
    }
}

pub fn win_get_group(win: &Window) -> Result<Group> {
    Ok(win.group().clone())
}

pub fn win_get_info(win: &Entry<Window>) -> Result<Info> {
    Ok(with_memory_kinds(win.hints(), &win.object))
}

pub fn win_set_info(win: &Window, info: Info) -> Result<()> {
    win.set_hints(&info);
    Ok(())
}

pub fn win_fence(assert: i32, win: &Window) -> Result<()> {
    win.fence(Assertions(assert))
}

pub fn win_post(group: &Group, assert: i32, win: &Window) -> Result<()> {
    win.post(group, Assertions(assert))
}

pub fn win_start(group: &Group, assert: i32, win: &Window) -> Result<()> {
    win.start(group, Assertions(assert))
}

pub fn win_complete(win: &Window) -> Result<()> {
    win.complete()
}

pub fn win_wait(win: &Window) -> Result<()> {
    win.wait()
}

pub fn win_test(win: &Window) -> Result<bool> {
    win.test()
}

pub fn win_lock(lock_type: i32, rank: i32, assert: i32, win: &Window) -> Result<()> {
    let kind = [LockKind::Exclusive, LockKind::Shared].into_iter().find(|&kind| kind as i32 == lock_type);
    win.lock(kind.ok_or_else(|| error!(Locktype, "lock_type is {lock_type}"))?, rank, Assertions(assert))
}

pub fn win_unlock(rank: i32, win: &Window) -> Result<()> {
    win.unlock(rank)
}

pub fn win_lock_all(assert: i32, win: &Window) -> Result<()> {
    win.lock_all(Assertions(assert))
}

pub fn win_unlock_all(win: &Window) -> Result<()> {
    win.unlock_all()
}

pub fn win_flush(rank: i32, win: &Window) -> Result<()> {
    win.flush(rank)
}

pub fn win_flush_all(win: &Window) -> Result<()> {
    win.flush_all()
}

pub fn win_flush_local(rank: i32, win: &Window) -> Result<()> {
    win.flush_local(rank)
}

pub fn win_flush_local_all(win: &Window) -> Result<()> {
    win.flush_local_all()
}

pub fn win_sync(win: &Window) -> Result<()> {
    win.sync();
    win.check_intact()
}

/// Completes the operations and releases the locks that the program has left on the world model's windows.
pub(crate) fn end_leftover_epochs() -> Result<()> {
    let mut outcome = Ok(());
    let of_world = |window: &Entry<Window>| (window.object.session.load(Relaxed) == 0).then_some(window.object.id);
    for window in handles::collect(of_world).into_iter().filter_map(Entry::<Window>::find) {
        outcome = outcome.and(window.check_no_epoch());
        // The failure of an operation has no call left to report it.
        let _ = window.end_access();
    }
    outcome
}

/// Gives a window that has just got its handle the predefined attributes.
pub(crate) fn adopt(window: &Window, object: &Object) {
    let WindowSegment { base, size, unit } = window.own_segment();
    window.set_owner(object.id);
    object.describe_window(base as Address, size, unit, window.flavor() as i32, constants::WIN_UNIFIED);
}

fn with_base(window: Window) -> (Address, Window) {
    (window.own_segment().base as Address, window)
}
