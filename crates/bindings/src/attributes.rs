//! The attributes that users cache on communicators, datatypes and windows. No lock is held during a callback.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use ferry_core::{Result, ensure, error};

use crate::abi::{Abi, Family, Kind};
use crate::callback::Pass;
use crate::handles::{self, Entry, Handle, Object, Stored, lock};
use crate::{Callback, Caller, Outcome, constants};

/// An object's attributes, in the order in which they were set.
#[derive(Default)]
pub struct Attributes(OnceLock<Mutex<Vec<Attribute>>>);

pub struct Keyval {
    pub kind: Kind,
    pub copy: Option<Callback>,
    pub delete: Option<Callback>,
    pub extra_state: isize,
    /// Made by `MPI_KEYVAL_CREATE`, whose Fortran callbacks deal in default integers.
    pub old_style: bool,
}

/// Each language sees what the other stored by the standard's rules for attributes.
#[derive(Clone)]
pub enum Value {
    /// From C. Fortran sees the address as a number.
    Pointer(isize),
    /// From Fortran, or predefined. C sees a pointer to the number, which serves as an `int *` too.
    Integer(Arc<isize>),
}

#[derive(Clone)]
struct Attribute {
    number: i32,
    /// Nothing for a predefined attribute.
    keyval: Option<Arc<Keyval>>,
    value: Value,
}

impl Attributes {
    fn edit(&self) -> MutexGuard<'_, Vec<Attribute>> {
        lock(self.0.get_or_init(Mutex::default))
    }

    /// Most objects never have one, and are spared the lock.
    fn read<T: Default>(&self, read: impl FnOnce(&[Attribute]) -> T) -> T {
        self.0.get().map_or_else(T::default, |all| read(&lock(all)))
    }
}

impl Value {
    pub fn new(value: isize, caller: Caller) -> Self {
        if caller.fortran { Self::Integer(Arc::new(value)) } else { Self::Pointer(value) }
    }

    pub fn seen_by(&self, caller: Caller) -> isize {
        match self {
            Self::Pointer(address) => *address,
            Self::Integer(number) if caller.fortran => **number,
            Self::Integer(number) => Arc::as_ptr(number) as isize,
        }
    }
}

impl Keyval {
    /// Returns its number.
    pub fn register(self) -> i32 {
        let mut keyvals = lock(&KEYVALS);
        keyvals.known.retain(|_, (keyval, _)| keyval.strong_count() > 0);
        let (number, keyval) = (keyvals.next, Arc::new(self));
        keyvals.known.insert(number, (Arc::downgrade(&keyval), Some(keyval)));
        keyvals.next += 1;
        number
    }

    /// The keyval lasts for as long as attributes use it.
    pub fn free(number: i32, kind: Kind) -> Result<()> {
        Self::find(number, kind)?;
        lock(&KEYVALS).known.entry(number).and_modify(|(_, users)| *users = None);
        Ok(())
    }

    fn find(number: i32, kind: Kind) -> Result<Arc<Self>> {
        ensure!(number != constants::KEYVAL_INVALID, Keyval, "the keyval is MPI_KEYVAL_INVALID");
        ensure!(!is_predefined(number), Keyval, "a predefined attribute cannot be changed");
        let found = lock(&KEYVALS).known.get(&number).and_then(|(keyval, _)| keyval.upgrade());
        let keyval = found.ok_or_else(|| error!(Keyval, "the keyval {number} was freed or never made"))?;
        ensure!(keyval.kind == kind, Keyval, "the keyval is for an MPI_{:?}, not an MPI_{kind:?}", keyval.kind);
        Ok(keyval)
    }
}

pub fn is_predefined(number: i32) -> bool {
    Family::Keyval.encode(Abi::Standard, number.into()).is_some() && number != constants::KEYVAL_INVALID
}

/// Gives the duplicate of an object its handle, the original's error handler, and the attributes that are copied.
pub fn duplicate<T: Stored>(original: &Entry<T>, duplicate: T) -> Outcome<Handle<T>> {
    let new = handles::insert(duplicate)?;
    new.object.handler.replace(original.object.handler.id());
    new.object.session.store(original.object.session.load(Relaxed), Relaxed);
    if let Err(failure) = original.object.copy_attributes(&new.object) {
        // The first failure is the one to report.
        let _ = new.object.delete_attributes();
        handles::remove::<T>(new.object.id);
        return Err(failure);
    }
    Ok(new.handle())
}

impl Object {
    pub fn attribute(&self, number: i32) -> Result<Option<Value>> {
        let found = self.find_attribute(number);
        if found.is_none() && !is_predefined(number) {
            Keyval::find(number, self.kind)?;
        }
        Ok(found.map(|attribute| attribute.value))
    }

    pub fn set_attribute(&self, number: i32, value: Value) -> Outcome {
        let keyval = Keyval::find(number, self.kind)?;
        self.delete_attribute(number)?;
        self.attributes.edit().push(Attribute { number, keyval: Some(keyval), value });
        Ok(())
    }

    /// Sets a predefined attribute, unless it is set, and returns its value.
    pub fn preset_attribute(&self, number: i32, value: Value) -> Value {
        let mut attributes = self.attributes.edit();
        if let Some(attribute) = attributes.iter().find(|attribute| attribute.number == number) {
            return attribute.value.clone();
        }
        attributes.push(Attribute { number, keyval: None, value: value.clone() });
        value
    }

    /// Sets a window's predefined attributes. `flavor` and `model` are among [`constants`].
    pub fn describe_window(&self, base: *mut u8, size: usize, disp_unit: usize, flavor: i32, model: i32) {
        let integer = |number, value| self.preset_attribute(number, Value::Integer(Arc::new(value)));
        let constant =
            |family: Family, value: i32| family.encode(Abi::linked(), value.into()).unwrap_or(value) as isize;
        self.preset_attribute(constants::WIN_BASE, Value::Pointer(base as isize));
        integer(constants::WIN_SIZE, size as isize);
        integer(constants::WIN_DISP_UNIT, disp_unit as isize);
        integer(constants::WIN_CREATE_FLAVOR, constant(Family::Flavor, flavor));
        integer(constants::WIN_MODEL, constant(Family::Model, model));
    }

    /// An attribute whose delete function fails stays.
    pub fn delete_attribute(&self, number: i32) -> Outcome {
        let keyval = Keyval::find(number, self.kind)?;
        let Some(Attribute { value, .. }) = self.find_attribute(number) else { return Ok(()) };
        if let Some(delete) = keyval.delete {
            let args =
                [self.seen_by(delete), number.into(), value.seen_by(delete.caller) as i64, keyval.extra_state as i64];
            // SAFETY: these are a delete function's arguments.
            unsafe { delete.try_call("attribute's delete function", &args.map(Pass::Value)) }?;
        }
        self.attributes.edit().retain(|attribute| attribute.number != number);
        Ok(())
    }

    /// The last set goes first, as `MPI_Finalize` requires.
    pub fn delete_attributes(&self) -> Outcome {
        let last =
            || self.attributes.read(|all| all.iter().rfind(|last| last.keyval.is_some()).map(|last| last.number));
        while let Some(number) = last() {
            self.delete_attribute(number)?;
        }
        Ok(())
    }

    fn copy_attributes(&self, to: &Self) -> Outcome {
        for attribute in self.attributes.read(<[_]>::to_vec) {
            if let Some(value) = self.copy_of(&attribute)? {
                to.attributes.edit().push(Attribute { value, ..attribute });
            }
        }
        Ok(())
    }

    fn copy_of(&self, Attribute { number, keyval, value }: &Attribute) -> Outcome<Option<Value>> {
        let Some((keyval, copy)) = keyval.as_ref().and_then(|keyval| Some((keyval, keyval.copy?))) else {
            return Ok(None);
        };
        if copy.is_dup_fn() {
            return Ok(Some(value.clone()));
        }
        let (given, mut copied, mut flag) = (value.seen_by(copy.caller), 0_isize, 0_i32);
        let args = [
            Pass::Value(self.seen_by(copy)),
            Pass::Value((*number).into()),
            Pass::Value(keyval.extra_state as i64),
            Pass::Value(given as i64),
            Pass::Address(ptr::from_mut(&mut copied) as usize),
            Pass::Address(ptr::from_mut(&mut flag) as usize),
        ];
        // SAFETY: these are a copy function's arguments.
        unsafe { copy.try_call("attribute's copy function", &args) }?;
        if keyval.old_style && copy.caller.fortran {
            copied = copied as i32 as isize;
        }
        Ok((flag != 0).then(|| if copied == given { value.clone() } else { Value::new(copied, copy.caller) }))
    }

    fn find_attribute(&self, number: i32) -> Option<Attribute> {
        self.attributes.read(|all| all.iter().find(|attribute| attribute.number == number).cloned())
    }

    fn seen_by(&self, callback: Callback) -> i64 {
        callback.handle(self.kind, self.id)
    }
}

struct Keyvals {
    /// With each, the user's own reference until it is freed.
    known: BTreeMap<i32, (Weak<Keyval>, Option<Arc<Keyval>>)>,
    next: i32,
}

/// Numbered from above Open MPI's and the standard ABI's predefined keyvals; MPICH's are far higher.
static KEYVALS: Mutex<Keyvals> = Mutex::new(Keyvals { known: BTreeMap::new(), next: 1024 });
