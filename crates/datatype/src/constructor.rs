//! The constructors, and reading their arguments back.

use std::sync::{Arc, OnceLock};

use ferry_error::{Error, Result, ensure, error};

use crate::{Darray, Datatype, Definition, Derived, Named, Subarray, TypeBlock, TypeMap, TypeShape, fortran};

macro_rules! constructors {
    ($($name:ident $({ $($fields:tt)+ })? $(($arguments:ty))? = $function:literal;)+) => {
        /// A constructor with its arguments as the user gave them, apart from the old types.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Constructor {
            $($name $({ $($fields)+ })? $(($arguments))?,)+
        }

        /// Which constructor made a type, numbered as in the standard ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Combiner {
            Named = 101,
            $($name,)+
        }

        impl Constructor {
            /// The combiner, and the name of the MPI function.
            pub(super) fn identity(&self) -> (Combiner, &'static str) {
                match self {
                    $(Self::$name { .. } => (Combiner::$name, $function),)+
                }
            }
        }
    };
}

// In the order of their combiners' numbers.
constructors! {
    Dup = "MPI_Type_dup";
    Contiguous { count: i64 } = "MPI_Type_contiguous";
    Vector { count: i64, length: i64, stride: i64 } = "MPI_Type_vector";
    Hvector { count: i64, length: i64, stride: i64 } = "MPI_Type_create_hvector";
    Indexed { lengths: Vec<i64>, displacements: Vec<i64> } = "MPI_Type_indexed";
    Hindexed { lengths: Vec<i64>, displacements: Vec<i64> } = "MPI_Type_create_hindexed";
    IndexedBlock { length: i64, displacements: Vec<i64> } = "MPI_Type_create_indexed_block";
    HindexedBlock { length: i64, displacements: Vec<i64> } = "MPI_Type_create_hindexed_block";
    Struct { lengths: Vec<i64>, displacements: Vec<i64> } = "MPI_Type_create_struct";
    Subarray(Subarray) = "MPI_Type_create_subarray";
    Darray(Darray) = "MPI_Type_create_darray";
    F90Real { precision: i32, range: i32 } = "MPI_Type_create_f90_real";
    F90Complex { precision: i32, range: i32 } = "MPI_Type_create_f90_complex";
    F90Integer { range: i32 } = "MPI_Type_create_f90_integer";
    Resized { lower_bound: i64, extent: i64 } = "MPI_Type_create_resized";
}

/// Whether a type came from a constructor's `_c` form, which decides how its arguments are read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Int,
    Count,
}

/// The answer to `MPI_Type_get_contents`. The lengths of its lists are the envelope.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub integers: Vec<i32>,
    pub addresses: Vec<isize>,
    pub counts: Vec<i64>,
    pub datatypes: Vec<Datatype>,
}

impl Datatype {
    /// Makes a type out of `old_types`: one for each block of a struct, none for the Fortran 90 types, else one.
    pub fn new(constructor: Constructor, old_types: Vec<Self>, width: Width) -> Result<Self> {
        let map = constructor.type_map(&old_types)?;
        let shape = TypeShape::of_map(&map).and_then(|shape| match constructor {
            Constructor::Resized { lower_bound, extent } => shape.resized(lower_bound as isize, extent as isize),
            _ => Some(shape),
        });
        let shape = shape.ok_or_else(overflow)?;
        let layout = match constructor {
            Constructor::Dup if old_types[0].is_committed() => old_types[0].layout()?.clone().into(),
            _ => OnceLock::new(),
        };
        let derived = Derived { constructor, old_types, width, map, shape, layout };
        let datatype = Self(Definition::Derived(Arc::new(derived)));
        if datatype.constructor().is_some_and(Constructor::is_f90) {
            datatype.commit();
        }
        Ok(datatype)
    }

    /// Makes a type out of this one alone.
    pub fn derive(&self, constructor: Constructor) -> Result<Self> {
        Self::new(constructor, vec![self.clone()], Width::Count)
    }

    pub fn contiguous(&self, count: i64) -> Result<Self> {
        self.derive(Constructor::Contiguous { count })
    }

    pub fn vector(&self, count: i64, length: i64, stride: i64) -> Result<Self> {
        self.derive(Constructor::Vector { count, length, stride })
    }

    pub fn resized(&self, lower_bound: i64, extent: i64) -> Result<Self> {
        self.derive(Constructor::Resized { lower_bound, extent })
    }

    /// A struct of blocks, each given as its length, its displacement in bytes and its type.
    pub fn structure(blocks: impl IntoIterator<Item = (i64, i64, Self)>) -> Result<Self> {
        let (lengths, displacements, types) = blocks.into_iter().collect();
        Self::new(Constructor::Struct { lengths, displacements }, types, Width::Count)
    }

    /// The pair type for `MPI_MINLOC` and `MPI_MAXLOC` that has these members, if there is one.
    pub fn value_index(value: &Self, index: &Self) -> Option<Self> {
        let members = (value.as_named()?, index.as_named()?);
        let has_them = |pair: &Named| pair.is_ordered_pair() && pair.members() == Some(members);
        Named::ALL.iter().copied().find(has_them).map(Self::named)
    }

    pub fn constructor(&self) -> Option<&Constructor> {
        self.derived().map(|derived| &derived.constructor)
    }

    pub fn combiner(&self) -> Combiner {
        self.constructor().map_or(Combiner::Named, |constructor| constructor.identity().0)
    }

    /// The arguments of the constructor; a predefined type has none.
    pub fn contents(&self) -> Contents {
        let Some(derived) = self.derived() else { return Contents::default() };
        let contents = Contents { datatypes: derived.old_types.clone(), ..Contents::default() };
        let mut list = Listing { contents, width: derived.width };
        derived.constructor.list(&mut list);
        list.contents
    }

    /// The same construction over other predefined types. Displacements in elements scale; those in bytes stay.
    pub fn rebuilt(&self, replace: impl FnMut(Named) -> Result<Self>) -> Result<Self> {
        self.fold(
            |derived| {
                let stands_for = derived.map.blocks.iter().filter(|_| derived.constructor.is_f90());
                derived.old_types.iter().chain(stands_for.map(|block| &block.datatype))
            },
            replace,
            |derived, old_types| {
                let constructor = Some(&derived.constructor).filter(|it| !it.is_f90());
                Self::new(constructor.cloned().unwrap_or(Constructor::Dup), old_types, derived.width)
            },
        )
    }
}

impl Constructor {
    /// Whether it names a Fortran 90 kind. Such a type counts as predefined, and is never freed.
    pub fn is_f90(&self) -> bool {
        matches!(self, Self::F90Real { .. } | Self::F90Complex { .. } | Self::F90Integer { .. })
    }

    fn type_map(&self, old_types: &[Datatype]) -> Result<TypeMap> {
        let needed = match self {
            Self::Struct { lengths, .. } => lengths.len(),
            _ => usize::from(!self.is_f90()),
        };
        ensure!(old_types.len() == needed, Arg, "{} old types were given, not {needed}", old_types.len());
        let old = || &old_types[0];
        let once = |blocks| TypeMap { count: 1, stride: 0, blocks };
        let just = |datatype| once(vec![TypeBlock { displacement: 0, length: 1, datatype }]);
        let strided = |count: i64, length, stride, unit| -> Result<_> {
            let blocks = vec![TypeBlock::new(length, 0, 1, old())?];
            ensure!(count >= 0, Count, "the count is {count}; it cannot be negative");
            Ok(TypeMap { count: count as usize, stride: scaled(stride, unit)?, blocks })
        };
        let listed = |lengths: &[i64], displacements: &[i64], unit| -> Result<_> {
            let blocks = displacements.iter().zip(lengths.iter().cycle()).zip(old_types.iter().cycle());
            let blocks = blocks.map(|((&displacement, &length), old)| TypeBlock::new(length, displacement, unit, old));
            Ok(once(blocks.collect::<Result<_>>()?))
        };
        match self {
            Self::Indexed { lengths, displacements }
            | Self::Hindexed { lengths, displacements }
            | Self::Struct { lengths, displacements }
                if lengths.len() != displacements.len() =>
            {
                Err(error!(Arg, "there are {} block lengths and {} displacements", lengths.len(), displacements.len()))
            }
            Self::Dup | Self::Resized { .. } => Ok(just(old().clone())),
            Self::Contiguous { count } => strided(*count, 1, 1, old().extent()),
            Self::Vector { count, length, stride } => strided(*count, *length, *stride, old().extent()),
            Self::Hvector { count, length, stride } => strided(*count, *length, *stride, 1),
            Self::Indexed { lengths, displacements } => listed(lengths, displacements, old().extent()),
            Self::Hindexed { lengths, displacements } | Self::Struct { lengths, displacements } => {
                listed(lengths, displacements, 1)
            }
            Self::IndexedBlock { length, displacements } => listed(&[*length], displacements, old().extent()),
            Self::HindexedBlock { length, displacements } => listed(&[*length], displacements, 1),
            Self::Subarray(subarray) => subarray.expand(old()).map(just),
            Self::Darray(darray) => darray.expand(old()).map(just),
            Self::F90Real { precision, range } => Ok(just(fortran::floating(*precision, *range)?.real.into())),
            Self::F90Complex { precision, range } => Ok(just(fortran::floating(*precision, *range)?.complex.into())),
            Self::F90Integer { range } => Ok(just(fortran::integer(*range)?.into())),
        }
    }

    /// Lists the arguments in the order of the standard's section on decoding a datatype.
    fn list(&self, list: &mut Listing) {
        let len = |list: &[i64]| list.len() as i64;
        match self {
            Self::Dup => list,
            Self::Contiguous { count } => list.counts(&[*count]),
            Self::Vector { count, length, stride } => list.counts(&[*count, *length, *stride]),
            Self::Hvector { count, length, stride } => list.counts(&[*count, *length]).addresses(&[*stride]),
            Self::Indexed { lengths, displacements } => {
                list.counts(&[len(displacements)]).counts(lengths).counts(displacements)
            }
            Self::Hindexed { lengths, displacements } | Self::Struct { lengths, displacements } => {
                list.counts(&[len(displacements)]).counts(lengths).addresses(displacements)
            }
            Self::IndexedBlock { length, displacements } => {
                list.counts(&[len(displacements), *length]).counts(displacements)
            }
            Self::HindexedBlock { length, displacements } => {
                list.counts(&[len(displacements), *length]).addresses(displacements)
            }
            Self::Subarray(Subarray { sizes, subsizes, starts, order }) => {
                list.integers(&[sizes.len() as i32]).counts(sizes).counts(subsizes).counts(starts);
                list.integers(&[*order as i32])
            }
            Self::Darray(Darray { ranks, rank, sizes, distributions, arguments, grid, order }) => {
                let distributions = Vec::from_iter(distributions.iter().map(|&distribution| distribution as i32));
                list.integers(&[*ranks, *rank, sizes.len() as i32]).counts(sizes).integers(&distributions);
                list.integers(arguments).integers(grid).integers(&[*order as i32])
            }
            Self::F90Real { precision, range } | Self::F90Complex { precision, range } => {
                list.integers(&[*precision, *range])
            }
            Self::F90Integer { range } => list.integers(&[*range]),
            Self::Resized { lower_bound, extent } => list.addresses(&[*lower_bound, *extent]),
        };
    }
}

impl TypeBlock {
    fn new(length: i64, displacement: i64, unit: isize, datatype: &Datatype) -> Result<Self> {
        ensure!(length >= 0, Arg, "a block length is {length}; it cannot be negative");
        Ok(Self { displacement: scaled(displacement, unit)?, length: length as usize, datatype: datatype.clone() })
    }
}

/// Sorts arguments into the lists of [`Contents`].
struct Listing {
    contents: Contents,
    width: Width,
}

impl Listing {
    fn integers(&mut self, values: &[i32]) -> &mut Self {
        self.contents.integers.extend(values);
        self
    }

    fn counts(&mut self, values: &[i64]) -> &mut Self {
        match self.width {
            Width::Int => self.contents.integers.extend(values.iter().map(|&value| value as i32)),
            Width::Count => self.contents.counts.extend(values),
        }
        self
    }

    fn addresses(&mut self, values: &[i64]) -> &mut Self {
        match self.width {
            Width::Int => self.contents.addresses.extend(values.iter().map(|&value| value as isize)),
            Width::Count => self.contents.counts.extend(values),
        }
        self
    }
}

/// `elements` of `unit` bytes each, in bytes.
pub(super) fn scaled(elements: i64, unit: isize) -> Result<isize> {
    (elements as isize).checked_mul(unit).ok_or_else(overflow)
}

fn overflow() -> Error {
    error!(Arg, "the new type's size or bounds would not fit in 64 bits")
}
