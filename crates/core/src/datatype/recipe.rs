//! The constructors, and reading their arguments back.

use std::sync::{Arc, OnceLock};

use super::{Block, Darray, Datatype, Derived, Kind, Named, Shape, Subarray, TypeMap, fortran};
use crate::{Error, Result, ensure, error};

/// A constructor with its arguments as the user gave them, apart from the old types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recipe {
    Dup,
    Contiguous { count: i64 },
    Vector { count: i64, length: i64, stride: i64 },
    Hvector { count: i64, length: i64, stride: i64 },
    Indexed { lengths: Vec<i64>, displacements: Vec<i64> },
    Hindexed { lengths: Vec<i64>, displacements: Vec<i64> },
    IndexedBlock { length: i64, displacements: Vec<i64> },
    HindexedBlock { length: i64, displacements: Vec<i64> },
    Struct { lengths: Vec<i64>, displacements: Vec<i64> },
    Subarray(Subarray),
    Darray(Darray),
    F90Real { precision: i32, range: i32 },
    F90Complex { precision: i32, range: i32 },
    F90Integer { range: i32 },
    Resized { lower_bound: i64, extent: i64 },
}

/// Whether a type came from a constructor's `_c` form, which decides how its arguments are read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Int,
    Count,
}

/// Which constructor made a type, numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    Named = 101,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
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
    /// Makes a type out of `ingredients`: one for each block of a struct, none for the Fortran 90 types, else one.
    pub fn new(recipe: Recipe, ingredients: Vec<Self>, width: Width) -> Result<Self> {
        let map = recipe.type_map(&ingredients)?;
        let shape = Shape::of_map(&map).and_then(|shape| match recipe {
            Recipe::Resized { lower_bound, extent } => shape.resized(lower_bound as isize, extent as isize),
            _ => Some(shape),
        });
        let shape = shape.ok_or_else(overflow)?;
        let layout = match recipe {
            Recipe::Dup if ingredients[0].is_committed() => ingredients[0].layout()?.clone().into(),
            _ => OnceLock::new(),
        };
        let born_committed = recipe.is_f90();
        let derived = Derived { recipe, ingredients, width, map, shape, layout };
        let datatype = Self(Kind::Derived(Arc::new(derived)));
        if born_committed {
            datatype.commit();
        }
        Ok(datatype)
    }

    /// Makes a type out of this one alone.
    pub fn derive(&self, recipe: Recipe) -> Result<Self> {
        Self::new(recipe, vec![self.clone()], Width::Count)
    }

    pub fn contiguous(&self, count: i64) -> Result<Self> {
        self.derive(Recipe::Contiguous { count })
    }

    pub fn vector(&self, count: i64, length: i64, stride: i64) -> Result<Self> {
        self.derive(Recipe::Vector { count, length, stride })
    }

    pub fn resized(&self, lower_bound: i64, extent: i64) -> Result<Self> {
        self.derive(Recipe::Resized { lower_bound, extent })
    }

    /// A struct of blocks, each given as its length, its displacement in bytes and its type.
    pub fn structure(blocks: impl IntoIterator<Item = (i64, i64, Self)>) -> Result<Self> {
        let (lengths, displacements, types) = blocks.into_iter().collect();
        Self::new(Recipe::Struct { lengths, displacements }, types, Width::Count)
    }

    /// The pair type for `MPI_MINLOC` and `MPI_MAXLOC` that has these members, if there is one.
    pub fn value_index(value: &Self, index: &Self) -> Option<Self> {
        let members = (value.as_named()?, index.as_named()?);
        Named::ALL
            .iter()
            .copied()
            .find(|pair| pair.is_ordered_pair() && pair.members() == Some(members))
            .map(Self::named)
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        self.derived().map(|derived| &derived.recipe)
    }

    pub fn combiner(&self) -> Combiner {
        self.recipe().map_or(Combiner::Named, Recipe::combiner)
    }

    /// The arguments of the constructor; a predefined type has none.
    pub fn contents(&self) -> Contents {
        let Some(derived) = self.derived() else { return Contents::default() };
        let contents = Contents { datatypes: derived.ingredients.clone(), ..Contents::default() };
        let mut list = Listing { contents, width: derived.width };
        derived.recipe.list(&mut list);
        list.contents
    }

    /// The same construction over other predefined types. Displacements in elements scale; those in bytes stay.
    pub fn rebuilt(&self, replace: impl FnMut(Named) -> Result<Self>) -> Result<Self> {
        self.fold(
            |derived| {
                let stands_for = derived.map.blocks.iter().filter(|_| derived.recipe.is_f90());
                derived.ingredients.iter().chain(stands_for.map(|block| &block.datatype))
            },
            replace,
            |derived, ingredients| {
                let recipe = if derived.recipe.is_f90() { Recipe::Dup } else { derived.recipe.clone() };
                Self::new(recipe, ingredients, derived.width)
            },
        )
    }
}

impl Recipe {
    pub fn combiner(&self) -> Combiner {
        match self {
            Self::Dup => Combiner::Dup,
            Self::Contiguous { .. } => Combiner::Contiguous,
            Self::Vector { .. } => Combiner::Vector,
            Self::Hvector { .. } => Combiner::Hvector,
            Self::Indexed { .. } => Combiner::Indexed,
            Self::Hindexed { .. } => Combiner::Hindexed,
            Self::IndexedBlock { .. } => Combiner::IndexedBlock,
            Self::HindexedBlock { .. } => Combiner::HindexedBlock,
            Self::Struct { .. } => Combiner::Struct,
            Self::Subarray(_) => Combiner::Subarray,
            Self::Darray(_) => Combiner::Darray,
            Self::F90Real { .. } => Combiner::F90Real,
            Self::F90Complex { .. } => Combiner::F90Complex,
            Self::F90Integer { .. } => Combiner::F90Integer,
            Self::Resized { .. } => Combiner::Resized,
        }
    }

    /// Whether it names a Fortran 90 kind. Such a type counts as predefined, and is never freed.
    pub fn is_f90(&self) -> bool {
        matches!(self, Self::F90Real { .. } | Self::F90Complex { .. } | Self::F90Integer { .. })
    }

    fn type_map(&self, ingredients: &[Datatype]) -> Result<TypeMap> {
        let needed = match self {
            Self::Struct { lengths, .. } => lengths.len(),
            _ => usize::from(!self.is_f90()),
        };
        ensure!(ingredients.len() == needed, Arg, "{} old types were given, not {needed}", ingredients.len());
        let old = || &ingredients[0];
        let once = |blocks| TypeMap { count: 1, stride: 0, blocks };
        let just = |datatype| once(vec![Block { displacement: 0, length: 1, datatype }]);
        let strided = |count, length, stride, unit| -> Result<_> {
            let blocks = vec![Block::new(length, 0, 1, old())?];
            Ok(TypeMap { count: element_count(count)?, stride: scaled(stride, unit)?, blocks })
        };
        let listed = |lengths: &[i64], displacements: &[i64], unit| -> Result<_> {
            let blocks = displacements.iter().zip(lengths.iter().cycle()).zip(ingredients.iter().cycle());
            let blocks = blocks.map(|((&displacement, &length), old)| Block::new(length, displacement, unit, old));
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
        let number = |displacements: &[i64]| displacements.len() as i64;
        match self {
            Self::Dup => list,
            Self::Contiguous { count } => list.counts(&[*count]),
            Self::Vector { count, length, stride } => list.counts(&[*count, *length, *stride]),
            Self::Hvector { count, length, stride } => list.counts(&[*count, *length]).addresses(&[*stride]),
            Self::Indexed { lengths, displacements } => {
                list.counts(&[number(displacements)]).counts(lengths).counts(displacements)
            }
            Self::Hindexed { lengths, displacements } | Self::Struct { lengths, displacements } => {
                list.counts(&[number(displacements)]).counts(lengths).addresses(displacements)
            }
            Self::IndexedBlock { length, displacements } => {
                list.counts(&[number(displacements), *length]).counts(displacements)
            }
            Self::HindexedBlock { length, displacements } => {
                list.counts(&[number(displacements), *length]).addresses(displacements)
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

impl Combiner {
    pub(super) fn constructor(self) -> &'static str {
        match self {
            Self::Named => "the standard",
            Self::Dup => "MPI_Type_dup",
            Self::Contiguous => "MPI_Type_contiguous",
            Self::Vector => "MPI_Type_vector",
            Self::Hvector => "MPI_Type_create_hvector",
            Self::Indexed => "MPI_Type_indexed",
            Self::Hindexed => "MPI_Type_create_hindexed",
            Self::IndexedBlock => "MPI_Type_create_indexed_block",
            Self::HindexedBlock => "MPI_Type_create_hindexed_block",
            Self::Struct => "MPI_Type_create_struct",
            Self::Subarray => "MPI_Type_create_subarray",
            Self::Darray => "MPI_Type_create_darray",
            Self::F90Real => "MPI_Type_create_f90_real",
            Self::F90Complex => "MPI_Type_create_f90_complex",
            Self::F90Integer => "MPI_Type_create_f90_integer",
            Self::Resized => "MPI_Type_create_resized",
        }
    }
}

impl Block {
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

fn element_count(count: i64) -> Result<usize> {
    usize::try_from(count).map_err(|_| error!(Count, "the count is {count}; it cannot be negative"))
}

fn overflow() -> Error {
    error!(Arg, "the new type's size or bounds would not fit in 64 bits")
}
