//! Keyvals: the numbers under which attributes are set, and the callbacks that go with each.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, Weak};

use ferry_core::{Result, ensure, error, locked};

use crate::abi::{Abi, ConstantFamily, ObjectKind};
use crate::{Callback, constants};

pub struct Keyval {
    pub kind: ObjectKind,
    pub copy: Option<Callback>,
    pub delete: Option<Callback>,
    pub extra_state: isize,
    /// Made by `MPI_KEYVAL_CREATE`, whose Fortran callbacks deal in default integers.
    pub old_style: bool,
}

/// A keyval that has a number. It keeps it until the user has freed it and no attribute uses it.
pub struct Registered {
    pub number: i32,
    keyval: Keyval,
}

impl Keyval {
    /// Returns its number.
    pub fn register(self) -> i32 {
        let mut keyvals = locked(&KEYVALS);
        let mut numbers = (keyvals.next..NUMBERS.end).chain(NUMBERS);
        let number = numbers.find(|number| !keyvals.known.contains_key(number)).expect("memory ends before they do");
        let registered = Arc::new(Registered { number, keyval: self });
        keyvals.known.insert(number, (Arc::downgrade(&registered), Some(registered)));
        keyvals.next = number + 1;
        number
    }

    pub fn free(number: i32, kind: ObjectKind) -> Result<()> {
        // Dropping the last reference takes the lock, so this one outlasts the user's.
        let _keyval = Self::find(number, kind)?;
        locked(&KEYVALS).known.entry(number).and_modify(|(_, users)| *users = None);
        Ok(())
    }

    pub fn find(number: i32, kind: ObjectKind) -> Result<Arc<Registered>> {
        let keyval = Self::find_any(number)?;
        keyval.check_kind(kind).map(|()| keyval)
    }

    pub fn find_any(number: i32) -> Result<Arc<Registered>> {
        ensure!(number != constants::KEYVAL_INVALID, Keyval, "the keyval is MPI_KEYVAL_INVALID");
        ensure!(!is_predefined(number), Keyval, "a predefined attribute cannot be changed");
        let found = locked(&KEYVALS).known.get(&number).and_then(|(keyval, _)| keyval.upgrade());
        found.ok_or_else(|| error!(Keyval, "the keyval {number} was freed or never made"))
    }

    pub fn check_kind(&self, kind: ObjectKind) -> Result<()> {
        ensure!(self.kind == kind, Keyval, "the keyval is for an MPI_{:?}, not an MPI_{kind:?}", self.kind);
        Ok(())
    }
}

pub fn is_predefined(number: i32) -> bool {
    ConstantFamily::Keyval.encode(Abi::Standard, number.into()).is_some() && number != constants::KEYVAL_INVALID
}

impl Deref for Registered {
    type Target = Keyval;

    fn deref(&self) -> &Keyval {
        &self.keyval
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        locked(&KEYVALS).known.remove(&self.number);
    }
}

struct Keyvals {
    /// The keyvals by number. The strong reference is the user's, until `MPI_Comm_free_keyval` or its kin.
    known: BTreeMap<i32, (Weak<Registered>, Option<Arc<Registered>>)>,
    next: i32,
}

/// Above Open MPI's and the standard ABI's predefined keyvals, and below MPICH's.
const NUMBERS: Range<i32> = 1024..1 << 29;

static KEYVALS: Mutex<Keyvals> = Mutex::new(Keyvals { known: BTreeMap::new(), next: NUMBERS.start });
