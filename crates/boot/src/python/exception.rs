//! Learns that a Python program has died of an exception.
//!
//! mpi4py then calls `MPI_Finalize` as after any other end, and by that time the interpreter is gone. So a function that
//! Python's `atexit` runs takes note beforehand.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_system::symbol;

type Object = *mut c_void;

/// A `PyMethodDef`.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: extern "C" fn(Object, Object) -> Object,
    flags: c_int,
    doc: *const c_char,
}

const METH_NOARGS: c_int = 4;

static HAS_DIED: AtomicBool = AtomicBool::new(false);

/// Calls a function of Python's stable ABI, which has the given type.
macro_rules! python {
    ($name:literal as fn($($parameter:tt)*) $(-> $result:ty)?, $($argument:expr),*) => {
        symbol::<unsafe extern "C" fn($($parameter)*) $(-> $result)?>($name)?($($argument),*)
    };
}

/// Does nothing unless Python code has led to this call.
pub fn watch_for_uncaught_exception() -> Option<()> {
    // SAFETY: the types are those of the stable ABI, and the thread holds the interpreter's lock while it uses objects.
    unsafe {
        if python!(c"PyGILState_GetThisThreadState" as fn() -> Object,).is_null() {
            return None;
        }
        let lock = python!(c"PyGILState_Ensure" as fn() -> c_int,);
        let outcome = register();
        python!(c"PyGILState_Release" as fn(c_int), lock);
        outcome
    }
}

pub fn has_uncaught_exception() -> bool {
    HAS_DIED.load(Relaxed)
}

/// # Safety
/// The thread holds the interpreter's lock.
unsafe fn register() -> Option<()> {
    let method = Method { name: c"ferry_at_exit".as_ptr(), function: at_exit, flags: METH_NOARGS, doc: ptr::null() };
    let (method, none) = (Box::into_raw(method.into()), ptr::null_mut());
    // SAFETY: the types are those of the stable ABI. A call that is given a null object fails.
    unsafe {
        let function = python!(c"PyCFunction_NewEx" as fn(*mut Method, Object, Object) -> Object, method, none, none);
        let module = python!(c"PyImport_ImportModule" as fn(*const c_char) -> Object, c"atexit".as_ptr());
        let (name, format) = (c"register".as_ptr(), c"N".as_ptr());
        python!(
            c"PyObject_CallMethod" as fn(Object, *const c_char, *const c_char, ...) -> Object,
            module,
            name,
            format,
            function
        );
        python!(c"PyErr_Clear" as fn(),);
    }
    Some(())
}

extern "C" fn at_exit(_: Object, _: Object) -> Object {
    // SAFETY: Python calls this with its lock held.
    let look = || unsafe {
        HAS_DIED.store(has_died() == Some(true), Relaxed);
        python!(c"PyErr_Clear" as fn(),);
        Some(python!(c"Py_BuildValue" as fn(*const c_char, ...) -> Object, c"".as_ptr()))
    };
    look().unwrap_or_default()
}

/// Test runners and interactive sessions leave `sys.last_traceback` too. But the first begins below some caller, and the
/// second has a prompt.
///
/// # Safety
/// The thread holds the interpreter's lock.
unsafe fn has_died() -> Option<bool> {
    // SAFETY: the types are those of the stable ABI.
    unsafe {
        let of_sys = symbol::<unsafe extern "C" fn(*const c_char) -> Object>(c"PySys_GetObject")?;
        let mut object = of_sys(c"last_traceback".as_ptr());
        for name in [c"tb_frame", c"f_back"] {
            if !object.is_null() {
                object =
                    python!(c"PyObject_GetAttrString" as fn(Object, *const c_char) -> Object, object, name.as_ptr());
            }
        }
        Some(object == symbol::<Object>(c"_Py_NoneStruct")? && of_sys(c"ps1".as_ptr()).is_null())
    }
}
