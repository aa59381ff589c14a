//! Handles, and the objects behind them.

use std::ops::Deref;

use ferry_core::group::Group;
use ferry_core::{Class, Error, Message, Request, Result};

use super::{Decode, Encode, FromArg, InOut};
use crate::abi::{Abi, ObjectKind, PredefinedHandle};
use crate::call::{Arg, Call};
use crate::handles::{self, Entry, Handle, HandleTarget, Object, PREDEFINED_SLOTS, USER_BITS};
use crate::procedure::Rule;
use crate::world::{self, Session, WorldStage};
use crate::{Caller, Outcome, constants, handlers, objects};

/// The id of a handle of any kind, unchecked.
#[derive(Clone, Copy)]
pub struct AnyHandle(pub u32);

/// An object that the call frees. It dereferences to its entry until it is [released](Self::release).
pub struct Freed<T: 'static> {
    entry: &'static Entry<T>,
    arg: Arg,
}

impl<T: HandleTarget> Freed<T> {
    /// Deletes the object's attributes. Callbacks may still use the object, so this comes before taking it apart.
    pub fn delete_attributes(&self) -> Outcome {
        self.entry.object.delete_attributes()
    }

    /// Deletes what attributes are left, ends the handle's life and makes the user's copy null.
    pub fn release(self) -> Outcome<T> {
        self.delete_attributes()?;
        // SAFETY: this gives up the call's reference, and the standard forbids other calls to use what is being freed.
        let value =
            unsafe { handles::take(self.entry.object.id) }.ok_or_else(|| invalid(self.arg, self.arg.value()))?;
        self.arg.set(null(self.arg));
        Ok(value)
    }

    /// The same for a group, datatype or error handler, whose handle lives on while there are other references to it.
    pub fn release_counted(self) -> Outcome {
        self.delete_attributes()?;
        // SAFETY: as in `release`.
        unsafe { handles::free(T::KIND, self.entry.object.id) };
        self.arg.set(null(self.arg));
        Ok(())
    }
}

impl InOut<AnyHandle> {
    /// Makes the user's copy null, and leaves the object as it is.
    pub fn nullify(&self) -> Outcome {
        self.0.set(null(self.0));
        Ok(())
    }
}

impl<T> Deref for Freed<T> {
    type Target = Entry<T>;

    fn deref(&self) -> &Entry<T> {
        self.entry
    }
}

impl<T: HandleTarget> FromArg for Freed<T> {
    fn from_arg(arg: Arg) -> Result<Self> {
        let entry = <&Entry<T>>::from_arg(arg)?;
        if let Some(predefined) = PredefinedHandle::with_id(entry.object.id) {
            return Err(arg.refuse(class(T::KIND), format_args!("is {}, which cannot be freed", predefined.name)));
        }
        Ok(Self { entry, arg })
    }
}

impl Decode for AnyHandle {
    #[inline(always)]
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        Ok(Self(numbering(arg).handle_id(arg.kind(), value)))
    }
}

impl Encode for AnyHandle {
    #[inline(always)]
    fn encode(self, arg: Arg) -> Result<i64> {
        Ok(numbering(arg).handle_value(arg.kind(), self.0))
    }
}

impl Decode for &Object {
    #[inline(always)]
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        let id = arg.caller().handle_id(arg.kind(), value);
        match handles::find_direct(arg.kind(), id) {
            Some(object) => Ok(object),
            None => objects::find_or_define(arg.kind(), id)?.ok_or_else(|| invalid(arg, value)),
        }
    }
}

impl<T: HandleTarget> Decode for &Entry<T> {
    #[inline(always)]
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        let id = arg.caller().handle_id(T::KIND, value);
        match Entry::find_direct(id) {
            Some(entry) => Ok(entry),
            None => objects::find_or_define(T::KIND, id)?.and_then(|_| Entry::find(id)).ok_or_else(
                #[inline(always)]
                || invalid(arg, value),
            ),
        }
    }
}

/// `None` for the null handle.
impl<'a, T> Decode for Option<&'a T>
where
    &'a T: Decode,
{
    #[inline(always)]
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        if value == null(arg) { Ok(None) } else { <&T>::decode(value, arg).map(Some) }
    }
}

impl Decode for (AnyHandle, Option<&Object>) {
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        Ok((AnyHandle::decode(value, arg)?, Option::decode(value, arg)?))
    }
}

impl<T> Encode for Handle<T> {
    fn encode(self, arg: Arg) -> Result<i64> {
        AnyHandle(self.id).encode(arg)
    }
}

impl<T> Encode for Option<Handle<T>> {
    fn encode(self, arg: Arg) -> Result<i64> {
        self.map_or(Ok(null(arg)), |handle| handle.encode(arg))
    }
}

/// Gives a new object its handle, and the error handler and session that it inherits from the call's other arguments.
pub fn encode_new<T: HandleTarget>(value: T, arg: Arg) -> Result<i64> {
    create(value, arg.call)?.handle().encode(arg)
}

/// The group of a communicator, window or file has the same handle each time, so asking for it costs no memory.
pub fn encode_group(group: Group, arg: Arg) -> Result<i64> {
    let owners = [ObjectKind::Comm, ObjectKind::Win, ObjectKind::File];
    let owner = owners.into_iter().find_map(|kind| inputs(arg.call, kind).next());
    let Some(owner) = owner else { return encode_new(group, arg) };
    if let Some(kept) = owner.kept_group(&group) {
        kept.object.share();
        return kept.handle().encode(arg);
    }
    let entry = create(group, arg.call)?;
    owner.keep(&entry.object);
    entry.handle().encode(arg)
}

fn create<T: HandleTarget>(value: T, call: Call) -> Result<&'static Entry<T>> {
    let entry = handles::insert(value)?;
    handlers::inherit(&entry.object, call);
    entry.object.derive_from(session_behind(call).map_or(0, |session| session.object.id));
    let parts = match T::KIND {
        ObjectKind::Comm => ObjectKind::Group,
        ObjectKind::Datatype => ObjectKind::Datatype,
        _ => return Ok(entry),
    };
    inputs(call, parts).for_each(|part| entry.object.keep(part));
    Ok(entry)
}

/// The objects of a kind that a call was given, alone or in an array.
pub fn inputs(call: Call, kind: ObjectKind) -> impl Iterator<Item = &'static Object> {
    let args = call.args().filter(move |arg| arg.param().rule == Rule::Handle(kind) && !arg.param().result);
    let given = args.flat_map(|arg| {
        let array = arg.link(0).and_then(|_| Vec::<AnyHandle>::from_arg(arg).ok());
        let single = arg.link(0).is_none().then(|| AnyHandle::from_arg(arg).ok());
        array.into_iter().flatten().chain(single.flatten())
    });
    given.filter_map(move |AnyHandle(id)| handles::find(kind, id))
}

#[inline(always)]
pub fn null(arg: Arg) -> i64 {
    arg.caller().handle_value(arg.kind(), arg.kind().null().id)
}

/// `None` for `MPI_REQUEST_NULL`. The core checks the rest.
impl Decode for Option<Request> {
    #[inline(always)]
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        match arg.caller().handle_id(ObjectKind::Request, value) {
            constants::REQUEST_NULL => Ok(None),
            id if let Some(bits) = core_bits(id) => Ok(Some(Request::from_bits(bits))),
            _ => Err(invalid(arg, value)),
        }
    }
}

impl Decode for Request {
    #[inline(always)]
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        // A closure that held the argument might not be inlined.
        let Some(request) = Option::decode(value, arg)? else { return Err(invalid(arg, value)) };
        Ok(request)
    }
}

impl Encode for Request {
    fn encode(self, _: Arg) -> Result<i64> {
        Ok(((self.to_bits() | USER_BITS) as i32).into())
    }
}

impl Encode for Option<Request> {
    #[inline(always)]
    fn encode(self, arg: Arg) -> Result<i64> {
        self.map_or(Ok(null(arg)), |request| request.encode(arg))
    }
}

/// `None` for `MPI_MESSAGE_NO_PROC`. `MPI_MESSAGE_NULL` is refused; to store it, write [`AnyHandle`].
impl Decode for Option<Message> {
    #[inline(always)]
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        match arg.caller().handle_id(ObjectKind::Message, value) {
            constants::MESSAGE_NO_PROC => Ok(None),
            id if let Some(bits) = core_bits(id) => Ok(Some(Message::from_bits(bits))),
            _ => Err(invalid(arg, value)),
        }
    }
}

impl Encode for Option<Message> {
    #[inline(always)]
    fn encode(self, arg: Arg) -> Result<i64> {
        AnyHandle(self.map_or(constants::MESSAGE_NO_PROC, |message| message.to_bits() | USER_BITS)).encode(arg)
    }
}

/// The session that the call's first session, group, communicator, window or file is or derives from.
pub fn session_behind(call: Call) -> Option<&'static Entry<Session>> {
    let parent = |arg: Arg| match arg.param().rule {
        Rule::Handle(
            kind @ (ObjectKind::Session | ObjectKind::Group | ObjectKind::Comm | ObjectKind::Win | ObjectKind::File),
        ) => Some((kind, call.caller.handle_id(kind, arg.value()))).filter(|(_, id)| *id != constants::GROUP_EMPTY),
        _ => None,
    };
    let (kind, id) = call.args().filter(|arg| !arg.param().result).find_map(parent)?;
    Session::of(handles::find(kind, id)?)
}

fn core_bits(id: u32) -> Option<u32> {
    (id > USER_BITS).then_some(id & !USER_BITS)
}

/// `MPI_Comm_c2f` and its kin take or return Fortran's numbers.
fn numbering(arg: Arg) -> Caller {
    Caller { fortran: arg.caller().fortran || matches!(arg.param().rule, Rule::Fint(_)), ..arg.caller() }
}

fn class(kind: ObjectKind) -> Class {
    match kind {
        ObjectKind::Comm => Class::Comm,
        ObjectKind::Datatype => Class::Type,
        ObjectKind::Errhandler => Class::Errhandler,
        ObjectKind::File => Class::File,
        ObjectKind::Group => Class::Group,
        ObjectKind::Info => Class::Info,
        ObjectKind::Message | ObjectKind::Request => Class::Request,
        ObjectKind::Op => Class::Op,
        ObjectKind::Session => Class::Session,
        ObjectKind::Win => Class::Win,
    }
}

#[inline(always)]
fn invalid(arg: Arg, value: i64) -> Error {
    #[cold]
    #[inline(never)]
    fn complaint(caller: Caller, kind: ObjectKind, value: i64) -> (Class, String) {
        let shown = if caller.has_wide_handle(kind) { value as u64 } else { (value as u32).into() };
        let complaint = match caller.handle_id(kind, value) {
            PREDEFINED_SLOTS.. if world::stage() == WorldStage::Finalized => {
                format!("is {shown:#x}, which is no MPI_{kind:?} now that MPI_Finalize has been called")
            }
            PREDEFINED_SLOTS.. => format!("is {shown:#x}, which was freed or never was an MPI_{kind:?}"),
            id => match PredefinedHandle::with_id(id) {
                Some(predefined) => format!("is {}, which cannot be used here", predefined.name),
                None => format!("is {shown:#x}, which is not an MPI_{kind:?}{}", other_abi(caller, kind, value)),
            },
        };
        (class(kind), complaint)
    }
    let (class, complaint) = complaint(arg.caller(), arg.kind(), value);
    arg.refuse(class, complaint)
}

/// Names the ABI that has such a handle, since the linker cannot see which a static library or an object file was built for.
fn other_abi(caller: Caller, kind: ObjectKind, value: i64) -> String {
    let mut others = [Abi::Standard, Abi::Mpich].into_iter().filter(|&abi| abi != caller.abi);
    let found =
        others.find_map(|abi| Some((abi, PredefinedHandle::known_as(kind, Caller::c(abi), (value as i32).into())?)));
    found.filter(|_| value != 0).map_or(String::new(), |(abi, PredefinedHandle { name, .. })| {
        format!(
            "\n  that is {name} in code that was built for {}; build all of the program with FERRY_ABI={}",
            abi.title(),
            abi.name()
        )
    })
}
