//! The attributes that users cache on communicators, datatypes and windows. No lock is held during a callback.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use ferry_core::ordered_map::OrderedMap;
use ferry_core::{Result, locked};

use crate::abi::ConstantFamily;
use crate::callback::Pass;
use crate::handles::{self, Entry, Handle, HandleTarget, Object};
use crate::keyvals::{Keyval, Registered, is_predefined};
use crate::{Callback, Caller, Checks, Outcome, constants};

/// An object's attributes by their keyvals' numbers, in the order in which they were set.
#[derive(Default)]
pub struct Attributes(OnceLock<Box<Mutex<OrderedMap<i32, Attribute>>>>);

/// Each language sees what the other stored by the standard's rules for attributes.
#[derive(Clone)]
pub enum AttributeValue {
    /// From C. Fortran sees the address as a number.
    Pointer(isize),
    /// From Fortran, or predefined. C sees a pointer to the number, which serves as an `int *` too.
    Integer(Arc<isize>),
}

#[derive(Clone)]
struct Attribute {
    /// `None` for a predefined attribute.
    keyval: Option<Arc<Registered>>,
    value: AttributeValue,
}

impl Attributes {
    fn edit(&self) -> MutexGuard<'_, OrderedMap<i32, Attribute>> {
        locked(self.0.get_or_init(Box::default))
    }

    /// Most objects never have one, and are spared the lock.
    fn read<T: Default>(&self, read: impl FnOnce(&OrderedMap<i32, Attribute>) -> T) -> T {
        self.0.get().map_or_else(T::default, |all| read(&locked(all)))
    }
}

impl AttributeValue {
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

/// Gives the duplicate of an object its handle, the original's error handler, and the attributes that are copied.
pub fn duplicate<T: HandleTarget>(original: &Entry<T>, duplicate: T) -> Outcome<Handle<T>> {
    let new = handles::insert(duplicate)?;
    new.object.handler.replace(original.object.handler.id());
    new.object.derive_from(original.object.session.load(Relaxed));
    if let Err(failure) = original.object.copy_attributes(&new.object) {
        // The first failure is the one to report.
        let _ = new.object.delete_attributes();
        // SAFETY: the new handle has not been returned, and `new` is not used again.
        unsafe { handles::take::<T>(new.object.id) };
        return Err(failure);
    }
    Ok(new.handle())
}

impl Object {
    pub fn attribute(&self, number: i32) -> Result<Option<AttributeValue>> {
        let found = self.find_attribute(number);
        if found.is_none() && !is_predefined(number) {
            // A keyval for another kind of object is just not set.
            Checks.or(Keyval::find_any(number)?.check_kind(self.kind), ())?;
        }
        Ok(found.map(|attribute| attribute.value))
    }

    pub fn set_attribute(&self, number: i32, value: AttributeValue) -> Outcome {
        let keyval = Keyval::find(number, self.kind)?;
        self.delete_attribute(number)?;
        self.attributes.edit().insert(number, Attribute { keyval: Some(keyval), value });
        Ok(())
    }

    /// Sets a predefined attribute, unless it is set, and returns its value.
    pub fn preset_attribute(&self, number: i32, value: AttributeValue) -> AttributeValue {
        let mut attributes = self.attributes.edit();
        if let Some(attribute) = attributes.get(&number) {
            return attribute.value.clone();
        }
        attributes.insert(number, Attribute { keyval: None, value: value.clone() });
        value
    }

    /// Sets a window's predefined attributes. `flavor` and `model` are among [`constants`].
    pub fn describe_window(&self, base: *mut u8, size: usize, disp_unit: usize, flavor: i32, model: i32) {
        let integer = |number, value| self.preset_attribute(number, AttributeValue::Integer(Arc::new(value)));
        let constant = |family: ConstantFamily, value: i32| {
            family.encode(crate::abi::linked(), value.into()).unwrap_or(value) as isize
        };
        self.preset_attribute(constants::WIN_BASE, AttributeValue::Pointer(base as isize));
        integer(constants::WIN_SIZE, size as isize);
        integer(constants::WIN_DISP_UNIT, disp_unit as isize);
        integer(constants::WIN_CREATE_FLAVOR, constant(ConstantFamily::Flavor, flavor));
        integer(constants::WIN_MODEL, constant(ConstantFamily::Model, model));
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
        self.attributes.edit().remove(&number);
        Ok(())
    }

    /// The last set goes first, as `MPI_Finalize` requires.
    pub fn delete_attributes(&self) -> Outcome {
        let last =
            || self.attributes.read(|all| all.iter().rev().find_map(|(_, last)| Some(last.keyval.as_ref()?.number)));
        while let Some(number) = last() {
            self.delete_attribute(number)?;
        }
        Ok(())
    }

    fn copy_attributes(&self, to: &Self) -> Outcome {
        for (number, attribute) in self.attributes.read(|all| Vec::from_iter(all.iter().cloned())) {
            if let Some(value) = self.copy_of(&attribute)? {
                to.attributes.edit().insert(number, Attribute { value, ..attribute });
            }
        }
        Ok(())
    }

    fn copy_of(&self, Attribute { keyval, value }: &Attribute) -> Outcome<Option<AttributeValue>> {
        let Some((keyval, copy)) = keyval.as_ref().and_then(|keyval| Some((keyval, keyval.copy?))) else {
            return Ok(None);
        };
        if copy.is_dup_fn() {
            return Ok(Some(value.clone()));
        }
        let (given, mut copied, mut flag) = (value.seen_by(copy.caller), 0_isize, 0_i64);
        let args = [
            Pass::Value(self.seen_by(copy)),
            Pass::Value(keyval.number.into()),
            Pass::Value(keyval.extra_state as i64),
            Pass::Value(given as i64),
            Pass::Address(ptr::from_mut(&mut copied) as usize),
            Pass::Address(ptr::from_mut(&mut flag) as usize),
        ];
        // SAFETY: these are a copy function's arguments.
        unsafe { copy.try_call("attribute's copy function", &args) }?;
        if keyval.old_style && copy.caller.fortran && !copy.caller.integer8 {
            copied = copied as i32 as isize;
        }
        Ok((flag != 0).then(|| if copied == given { value.clone() } else { AttributeValue::new(copied, copy.caller) }))
    }

    fn find_attribute(&self, number: i32) -> Option<Attribute> {
        self.attributes.read(|all| all.get(&number).cloned())
    }

    fn seen_by(&self, callback: Callback) -> i64 {
        callback.handle(self.kind, self.id)
    }
}
