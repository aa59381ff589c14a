//! Datatypes, and the [operations](op) that reduce them.
//!
//! A [`Datatype`] remembers the [`Constructor`] that made it, and its bounds. Committing it compiles a [`Layout`]: nested
//! strides with everything regular folded together. A [`Buffer`] joins a layout to an address, and is all that the
//! rest of the library sees of the user's memory. No walk here recurses, so types may nest to any depth.

mod arrays;
mod buffer;
mod compile;
mod constructor;
mod encoding;
pub mod external32;
mod fortran;
mod layout;
mod long_copy;
mod named;
pub mod op;
mod pattern;
mod shape;
mod signature;
mod store_tuner;
pub mod strided;
mod type_signature;

use std::fmt;
use std::mem::take;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use arrays::{ArrayOrder, Darray, Distribution, Subarray};
pub use buffer::{Buffer, Download, Upload, copy_bytes, look_for_gpus};
pub use constructor::{Combiner, Constructor, Contents, Width};
use ferry_error::{Result, error};
pub use ferry_gpu as gpu;
pub use fortran::TypeClass;
pub use layout::{Layout, Strip};
pub use named::{Family, Named, Scalar};
pub use pattern::{RunPattern, Succession};
use shape::TypeShape;
pub use store_tuner::StoreTuner;
pub use type_signature::TypeSignature;

/// A predefined or derived datatype. Clones are the same type.
#[derive(Clone)]
pub struct Datatype(Definition);

#[derive(Clone)]
enum Definition {
    Named(Named),
    Derived(Arc<Derived>),
}

struct Derived {
    constructor: Constructor,
    old_types: Vec<Datatype>,
    width: Width,
    map: TypeMap,
    shape: TypeShape,
    /// Set by the commit.
    layout: OnceLock<Arc<Layout>>,
}

/// What every constructor comes down to: `count` repetitions of a list of blocks, `stride` bytes apart.
struct TypeMap {
    count: usize,
    stride: isize,
    blocks: Vec<TypeBlock>,
}

/// `length` consecutive elements of a datatype.
struct TypeBlock {
    displacement: isize,
    length: usize,
    datatype: Datatype,
}

impl Datatype {
    pub const BYTE: Self = Self::named(Named::Byte);

    pub const fn named(named: Named) -> Self {
        Self(Definition::Named(named))
    }

    pub fn as_named(&self) -> Option<Named> {
        match self.0 {
            Definition::Named(named) => Some(named),
            Definition::Derived(_) => None,
        }
    }

    /// The bytes of data in one element.
    pub fn size(&self) -> usize {
        match &self.0 {
            Definition::Named(named) => named.size(),
            Definition::Derived(derived) => derived.shape.size,
        }
    }

    /// The distance from one element to the next.
    pub fn extent(&self) -> isize {
        match &self.0 {
            Definition::Named(named) => named.extent() as isize,
            Definition::Derived(derived) => derived.shape.upper - derived.shape.lower,
        }
    }

    pub fn lower_bound(&self) -> isize {
        match &self.0 {
            Definition::Named(_) => 0,
            Definition::Derived(derived) => derived.shape.lower,
        }
    }

    pub fn upper_bound(&self) -> isize {
        self.shape().upper
    }

    pub fn true_lower_bound(&self) -> isize {
        self.shape().true_lower
    }

    pub fn true_upper_bound(&self) -> isize {
        self.shape().true_upper
    }

    pub fn true_extent(&self) -> isize {
        self.true_upper_bound() - self.true_lower_bound()
    }

    /// The strictest alignment among the basic types.
    pub fn alignment(&self) -> usize {
        self.shape().alignment
    }

    /// The displacements between which the data of `count` elements lies.
    pub fn span(&self, count: usize) -> Result<Range<isize>> {
        let shape = self.shape();
        span(shape.true_lower..shape.true_upper, count, self.extent()).ok_or_else(|| self.too_many(count))
    }

    /// The packed size of `count` elements.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        let size = self.size().checked_mul(count).filter(|&size| size <= isize::MAX as usize);
        size.ok_or_else(|| self.too_many(count))
    }

    /// The predefined type that all of the data has, if there is just one. A pair counts as one type.
    pub fn basic(&self) -> Option<Named> {
        match &self.0 {
            Definition::Named(named) => Some(*named),
            Definition::Derived(derived) => derived.shape.basic,
        }
    }

    pub fn is_committed(&self) -> bool {
        self.derived().is_none_or(|derived| derived.layout.get().is_some())
    }

    pub fn commit(&self) {
        if let Some(derived) = self.derived() {
            derived.layout.get_or_init(|| Arc::new(compile::compile(self)));
        }
    }

    /// Where the data lies. Only a committed type has a layout.
    pub fn layout(&self) -> Result<&Arc<Layout>> {
        static PREDEFINED: [OnceLock<Arc<Layout>>; Named::SLOTS] = [const { OnceLock::new() }; Named::SLOTS];
        match &self.0 {
            Definition::Named(named) => Ok(PREDEFINED[named.slot()].get_or_init(|| Arc::new(compile::compile(self)))),
            Definition::Derived(derived) => {
                derived.layout.get().ok_or_else(|| error!(Type, "{self} has not been committed with MPI_Type_commit"))
            }
        }
    }

    fn derived(&self) -> Option<&Derived> {
        match &self.0 {
            Definition::Named(_) => None,
            Definition::Derived(derived) => Some(derived),
        }
    }

    fn shape(&self) -> TypeShape {
        match &self.0 {
            Definition::Named(named) => TypeShape::of_named(*named),
            Definition::Derived(derived) => derived.shape,
        }
    }

    #[cold]
    fn too_many(&self, count: usize) -> ferry_error::Error {
        error!(Count, "{count} × {self} is more than an address can span")
    }

    /// Computes a value for this type from the values of the types that `inputs` says it needs, once for each
    /// distinct derived type.
    fn fold<'a, T: Clone, I: Iterator<Item = &'a Self>, E>(
        &'a self,
        inputs: impl Fn(&'a Derived) -> I,
        mut named: impl FnMut(Named) -> Result<T, E>,
        mut derived: impl FnMut(&'a Derived, Vec<T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut values = rustc_hash::FxHashMap::<*const Derived, T>::default();
        let mut value_of = |datatype: &Self, values: &rustc_hash::FxHashMap<_, T>| match &datatype.0 {
            Definition::Named(name) => named(*name),
            Definition::Derived(known) => Ok(values[&Arc::as_ptr(known)].clone()),
        };
        let mut pending = Vec::from_iter(self.derived());
        while let Some(&next) = pending.last() {
            let is_known = |derived: &Derived| values.contains_key(&std::ptr::from_ref(derived));
            if is_known(next) {
                pending.pop();
                continue;
            }
            let before = pending.len();
            pending.extend(inputs(next).filter_map(Self::derived).filter(|input| !is_known(input)));
            if pending.len() == before {
                let arguments = inputs(next).map(|input| value_of(input, &values)).collect::<Result<_, E>>()?;
                values.insert(next, derived(next, arguments)?);
            }
        }
        value_of(self, &values)
    }
}

impl From<Named> for Datatype {
    fn from(named: Named) -> Self {
        Self::named(named)
    }
}

/// Two datatypes are equal if they are the same type, not if they merely describe the same data.
impl PartialEq for Datatype {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Definition::Named(this), Definition::Named(other)) => this == other,
            (Definition::Derived(this), Definition::Derived(other)) => Arc::ptr_eq(this, other),
            _ => false,
        }
    }
}

impl Eq for Datatype {}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Definition::Named(named) => f.write_str(named.name()),
            Definition::Derived(derived) => {
                write!(f, "a type of {} bytes from {}", derived.shape.size, derived.constructor.identity().1)
            }
        }
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Derived {
    fn release_into(&mut self, released: &mut Vec<Datatype>) {
        released.append(&mut self.old_types);
        released.extend(take(&mut self.map.blocks).into_iter().map(|block| block.datatype));
    }
}

/// Frees a chain of types in a loop; the compiler's own drop would recurse as deep as they nest.
impl Drop for Derived {
    fn drop(&mut self) {
        let mut released = Vec::new();
        self.release_into(&mut released);
        while let Some(datatype) = released.pop() {
            if let Definition::Derived(shared) = datatype.0
                && let Some(mut derived) = Arc::into_inner(shared)
            {
                derived.release_into(&mut released);
            }
        }
    }
}

/// What `count` copies of `one` cover when they are `stride` apart, or `None` on overflow.
fn span(one: Range<isize>, count: usize, stride: isize) -> Option<Range<isize>> {
    if count == 0 || one.is_empty() {
        return Some(0..0);
    }
    let last = isize::try_from(count - 1).ok()?.checked_mul(stride)?;
    Some(one.start.checked_add(last.min(0))?..one.end.checked_add(last.max(0))?)
}
