//! The kinds of object that have handles, and the predefined ones.

use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Datatype, Named};
use ferry_core::group::Group;
use ferry_core::info::Info;
use ferry_core::io::File;
use ferry_core::op::{Builtin, Op};
use ferry_core::rma::Window;
use ferry_core::{Comm, Result, locked};

use crate::abi::ObjectKind;
use crate::call::Arg;
use crate::convert::{AnyHandle, Decode, Encode, handle};
use crate::handlers::Errhandler;
use crate::handles::{self, Entry, HandleTarget, Object, PREDEFINED_SLOTS};
use crate::procedure::Rule;
use crate::world::{self, Session};
use crate::{calls, constants};

/// Lets glue take `&T` and return `T` or `Option<T>`, which get a new handle or the null one.
macro_rules! object {
    ($type:ty, $kind:ident $(, as $target:ty)? $(, adopt $adopt:expr)?) => {
        object!($type, $kind $(, as $target)? $(, adopt $adopt)?, encode handle::encode_new);
    };
    ($type:ty, $kind:ident $(, as $target:ty)? $(, adopt $adopt:expr)?, encode $encode:expr) => {
        impl HandleTarget for $type {
            const KIND: ObjectKind = ObjectKind::$kind;

            $(fn adopt(&self, object: &Object) {
                $adopt(self, object)
            })?
        }

        impl Decode for &$type {
            #[inline(always)]
            fn decode(value: i64, arg: Arg) -> Result<Self> {
                Ok(&<&Entry<$type>>::decode(value, arg)?.value)
            }
        }

        $(impl Decode for &$target {
            #[inline(always)]
            fn decode(value: i64, arg: Arg) -> Result<Self> {
                Ok(<&$type>::decode(value, arg)?)
            }
        })?

        impl Encode for $type {
            fn encode(self, arg: Arg) -> Result<i64> {
                $encode(self, arg)
            }
        }

        impl Encode for Option<$type> {
            fn encode(self, arg: Arg) -> Result<i64> {
                self.map_or(Ok(handle::null(arg)), |value| value.encode(arg))
            }
        }
    };
}

object!(Arc<Comm>, Comm, as Comm, adopt calls::communicators::adopt);
object!(Datatype, Datatype, encode encode_datatype);
object!(Group, Group, encode encode_group);
object!(Op, Op);
object!(File, File, adopt |file: &File, object: &Object| file.set_owner(object.id));
object!(Window, Win, adopt calls::windows::adopt);
object!(Mutex<Info>, Info);
object!(Errhandler, Errhandler);
object!(Session, Session);

/// Where a lookup on a fast path goes when it misses.
#[cold]
#[inline(never)]
pub fn find_or_define(kind: ObjectKind, id: u32) -> Result<Option<&'static Object>> {
    handles::find(kind, id).map_or_else(|| define(kind, id), |object| Ok(Some(object)))
}

/// Makes a predefined object on its first use, so that starting costs nothing.
#[cold]
#[inline(never)]
pub fn define(kind: ObjectKind, id: u32) -> Result<Option<&'static Object>> {
    fn object<T: HandleTarget>(id: u32, value: Option<T>) -> Option<&'static Object> {
        value.map(|value| &handles::define(id, value).object)
    }
    Ok(match (kind, id) {
        (_, PREDEFINED_SLOTS..) => None,
        (ObjectKind::Comm, constants::COMM_WORLD) => object(id, Some(world::world_model()?.world().clone())),
        (ObjectKind::Comm, constants::COMM_SELF) => object(id, Some(world::world_model()?.alone().clone())),
        (ObjectKind::Datatype, _) => object(id, Named::from_value(id).map(Datatype::named)),
        (ObjectKind::Op, _) => object(id, Builtin::from_value(id).map(Op::Builtin)),
        (ObjectKind::Group, constants::GROUP_EMPTY) => object(id, Some(Group::EMPTY)),
        (ObjectKind::Info, constants::INFO_ENV) => object(id, Some(Mutex::new(calls::info::environment()))),
        (ObjectKind::Errhandler, _) => object(id, Errhandler::predefined(id)),
        _ => None,
    })
}

fn encode_datatype(datatype: Datatype, arg: Arg) -> Result<i64> {
    match datatype.as_named() {
        Some(named) => AnyHandle(named as u32).encode(arg),
        None => handle::encode_new(datatype, arg),
    }
}

fn encode_group(group: Group, arg: Arg) -> Result<i64> {
    if group.is_empty() { AnyHandle(constants::GROUP_EMPTY).encode(arg) } else { handle::encode_group(group, arg) }
}

/// For arrays of datatypes.
impl Decode for Datatype {
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        <&Self>::decode(value, arg).cloned()
    }
}

/// A copy of the object. Hints that are `MPI_INFO_NULL` are empty.
impl Decode for Info {
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        if arg.param().rule == Rule::Hints && value == handle::null(arg) {
            return Ok(Self::new());
        }
        Ok(locked(<&Mutex<Self>>::decode(value, arg)?).clone())
    }
}

impl Encode for Info {
    fn encode(self, arg: Arg) -> Result<i64> {
        Mutex::new(self).encode(arg)
    }
}

impl Encode for Option<Info> {
    fn encode(self, arg: Arg) -> Result<i64> {
        self.map(Mutex::new).encode(arg)
    }
}
