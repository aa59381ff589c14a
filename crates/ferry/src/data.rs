//! The types that can travel, and their description to the core.

use std::any::TypeId;
use std::cell::RefCell;

use ferry_core::datatype::{Buffer, Datatype, Named};
use rustc_hash::FxHashMap;

/// A type that can travel in a message: a number, or an array or a struct of such.
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, ferry::Data)]
/// struct Particle {
///     position: [f64; 3],
///     charge: i8,
/// }
///
/// ferry::testing::on_ranks(2, |world| {
///     let electron = Particle { position: [0.0, 1.0, 2.0], charge: -1 };
///     match world.rank() {
///         0 => world.send(&[electron], 1, 0)?,
///         _ => assert_eq!(world.receive_value::<Particle>(0, 0)?.0, electron),
///     }
///     Ok(())
/// });
/// ```
///
/// The fields travel in the order of their declaration and without padding, as those of an `MPI_Type_create_struct`
/// do. A `#[repr(C)]` struct with no padding needs no packing, and is as fast as plain bytes.
///
/// A message may hold any bits, so `bool`, `char`, references and enums cannot be received:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, ferry::Data)]
/// struct Cell {
///     alive: bool,
/// }
/// ```
/// ```compile_fail
/// #[derive(Clone, Copy, ferry::Data)]
/// enum Spin {
///     Up,
///     Down,
/// }
/// ```
///
/// # Safety
/// [`SHAPE`](Self::SHAPE) describes all of the type's fields, and any bits in them make a valid value.
pub unsafe trait Data: Copy + Send + Sync + 'static {
    /// Where the type's numbers lie.
    const SHAPE: Shape;
    #[doc(hidden)]
    const MAY_BE_ON_GPU: bool = false;
}

/// A type with arithmetic that [`Sum`](crate::op::Sum) and its kin can use. Arrays combine element by element.
pub trait Number: Data {}

/// A [`Number`] that has bitwise operations.
pub trait Integer: Number {}

/// The layout of a [`Data`] type in memory.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    #[doc(hidden)]
    Number(Named),
    /// So many elements of one shape.
    Array(&'static Shape, usize),
    /// Fields, in the order in which they travel.
    Struct {
        /// In bytes, with padding.
        size: usize,
        /// Each with its offset in bytes.
        fields: &'static [(usize, Shape)],
    },
}

macro_rules! numbers {
    ($($number:ty: $named:ident),+) => {$(
        // SAFETY: any bits make a number.
        unsafe impl Data for $number {
            const SHAPE: Shape = Shape::Number(Named::$named);
        }
        impl Number for $number {}
    )+};
}

macro_rules! integers {
    ($($integer:ty: $named:ident),+) => { numbers!($($integer: $named),+); $(impl Integer for $integer {})+ };
}

numbers!(f32: Float, f64: Double);
integers!(i8: Int8, i16: Int16, i32: Int32, i64: Int64, i128: Integer16, isize: Int64);
integers!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64, usize: Uint64);

const _: () = assert!(size_of::<usize>() == 8, "Ferry needs a 64-bit machine");

// SAFETY: an array is its elements and nothing else.
unsafe impl<T: Data, const N: usize> Data for [T; N] {
    const SHAPE: Shape = Shape::Array(&T::SHAPE, N);
    const MAY_BE_ON_GPU: bool = T::MAY_BE_ON_GPU;
}
impl<T: Number, const N: usize> Number for [T; N] {}
impl<T: Integer, const N: usize> Integer for [T; N] {}

/// # Safety
/// The values stay valid and unchanged for as long as the buffer is used, and it is only read.
pub(crate) unsafe fn source<T: Data>(values: &[T]) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe { sink(std::ptr::from_ref(values).cast_mut()) }
}

/// # Safety
/// The values stay valid, and nothing else touches them, for as long as the buffer is used.
pub(crate) unsafe fn sink<T: Data>(values: *mut [T]) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe {
        if const { T::SHAPE.is_dense() && !T::MAY_BE_ON_GPU } {
            Buffer::from_raw(values.cast(), values.len() * packed_size::<T>())
        } else {
            Buffer::new(values.cast(), values.len(), &datatype::<T>()).expect("a slice fits in memory")
        }
    }
}

/// The bytes that one value takes in a message.
pub(crate) const fn packed_size<T: Data>() -> usize {
    const {
        assert!(T::SHAPE.packed_size() > 0, "a type without data cannot travel");
        T::SHAPE.packed_size()
    }
}

pub(crate) fn datatype<T: Data>() -> Datatype {
    thread_local! {
        static DERIVED: RefCell<FxHashMap<TypeId, Datatype>> = RefCell::default();
    }
    if let Shape::Number(named) = T::SHAPE {
        return named.into();
    }
    let build = || T::SHAPE.datatype();
    // The map is gone once the thread has begun to end.
    DERIVED
        .try_with(|known| known.borrow_mut().entry(TypeId::of::<T>()).or_insert_with(build).clone())
        .unwrap_or_else(|_| build())
}

pub(crate) fn zeroed<T: Data>() -> T {
    // SAFETY: any bits make a `Data`.
    unsafe { std::mem::zeroed() }
}

impl Shape {
    const fn packed_size(&self) -> usize {
        match *self {
            Self::Number(named) => named.size(),
            Self::Array(element, count) => element.packed_size() * count,
            Self::Struct { mut fields, .. } => {
                let mut sum = 0;
                while let [(_, field), rest @ ..] = fields {
                    (sum, fields) = (sum + field.packed_size(), rest);
                }
                sum
            }
        }
    }

    /// Whether a value looks the same in memory as in a message.
    const fn is_dense(&self) -> bool {
        match *self {
            Self::Number(_) => true,
            Self::Array(element, _) => element.is_dense(),
            Self::Struct { size, mut fields } => {
                let mut end = 0;
                while let [(offset, field), rest @ ..] = fields {
                    if *offset != end || !field.is_dense() {
                        return false;
                    }
                    (end, fields) = (end + field.packed_size(), rest);
                }
                end == size
            }
        }
    }

    fn datatype(&self) -> Datatype {
        let datatype = match *self {
            Self::Number(named) => Ok(named.into()),
            Self::Array(element, count) => element.datatype().contiguous(count as i64),
            Self::Struct { size, fields } => {
                Datatype::structure(fields.iter().map(|(offset, field)| (1, *offset as i64, field.datatype())))
                    .and_then(|fields| fields.resized(0, size as i64))
            }
        };
        let datatype = datatype.expect("a Rust type fits in memory");
        datatype.commit();
        datatype
    }
}
