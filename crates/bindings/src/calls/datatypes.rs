//! Making, examining and freeing datatypes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ferry_core::datatype::{
    Combiner, Contents, Darray, Datatype, Distribution, Order, Recipe, Subarray, TypeClass, Width,
};
use ferry_core::io::Whence;
use ferry_core::{Result, ensure, ensure_strict, error};

use crate::abi::{Family, Kind};
use crate::call::Arg;
use crate::convert::{AnyHandle, Decode, FromArg};
use crate::handles::{self, lock};
use crate::{Address, Array, Caller, Checks, Entry, Freed, Handle, InOut, Outcome, attributes, constants};

pub fn type_contiguous(count: i64, oldtype: &Datatype, caller: Caller) -> Result<Datatype> {
    derive(Recipe::Contiguous { count }, oldtype, caller)
}

pub fn type_vector(count: i64, blocklength: i64, stride: i64, oldtype: &Datatype, caller: Caller) -> Result<Datatype> {
    derive(Recipe::Vector { count, length: blocklength, stride }, oldtype, caller)
}

pub fn type_create_hvector(
    count: i64,
    blocklength: i64,
    stride: i64,
    oldtype: &Datatype,
    caller: Caller,
) -> Result<Datatype> {
    derive(Recipe::Hvector { count, length: blocklength, stride }, oldtype, caller)
}

pub fn type_indexed(
    array_of_blocklengths: Vec<i64>,
    array_of_displacements: Vec<i64>,
    oldtype: &Datatype,
    caller: Caller,
) -> Result<Datatype> {
    derive(Recipe::Indexed { lengths: array_of_blocklengths, displacements: array_of_displacements }, oldtype, caller)
}

pub fn type_create_hindexed(
    array_of_blocklengths: Vec<i64>,
    array_of_displacements: Vec<i64>,
    oldtype: &Datatype,
    caller: Caller,
) -> Result<Datatype> {
    derive(Recipe::Hindexed { lengths: array_of_blocklengths, displacements: array_of_displacements }, oldtype, caller)
}

pub fn type_create_indexed_block(
    blocklength: i64,
    array_of_displacements: Vec<i64>,
    oldtype: &Datatype,
    caller: Caller,
) -> Result<Datatype> {
    check_block_length(blocklength)?;
    derive(Recipe::IndexedBlock { length: blocklength, displacements: array_of_displacements }, oldtype, caller)
}

pub fn type_create_hindexed_block(
    blocklength: i64,
    array_of_displacements: Vec<i64>,
    oldtype: &Datatype,
    caller: Caller,
) -> Result<Datatype> {
    check_block_length(blocklength)?;
    derive(Recipe::HindexedBlock { length: blocklength, displacements: array_of_displacements }, oldtype, caller)
}

pub fn type_create_struct(
    array_of_blocklengths: Vec<i64>,
    array_of_displacements: Vec<i64>,
    array_of_types: Vec<Datatype>,
    caller: Caller,
) -> Result<Datatype> {
    let recipe = Recipe::Struct { lengths: array_of_blocklengths, displacements: array_of_displacements };
    Datatype::new(recipe, array_of_types, width(caller))
}

pub fn type_create_subarray(
    array_of_sizes: Vec<i64>,
    array_of_subsizes: Vec<i64>,
    array_of_starts: Vec<i64>,
    order: Order,
    oldtype: &Datatype,
    caller: Caller,
) -> Result<Datatype> {
    let subarray = Subarray { sizes: array_of_sizes, subsizes: array_of_subsizes, starts: array_of_starts, order };
    check_dimensions(&subarray.sizes)?;
    Checks.or(subarray.check_bounds(), ())?;
    derive(Recipe::Subarray(subarray), oldtype, caller)
}

pub fn type_create_darray(
    size: i32,
    rank: i32,
    array_of_gsizes: Vec<i64>,
    array_of_distribs: Vec<Distribution>,
    array_of_dargs: Vec<BlockSize>,
    array_of_psizes: Vec<i32>,
    order: Order,
    oldtype: &Datatype,
    caller: Caller,
) -> Result<Datatype> {
    let darray = Darray {
        ranks: size,
        rank,
        sizes: array_of_gsizes,
        distributions: array_of_distribs,
        arguments: array_of_dargs.iter().map(|block| block.0).collect(),
        grid: array_of_psizes,
        order,
    };
    check_dimensions(&darray.sizes)?;
    derive(Recipe::Darray(darray), oldtype, caller)
}

pub fn type_create_resized(oldtype: &Datatype, lb: i64, extent: i64, caller: Caller) -> Result<Datatype> {
    derive(Recipe::Resized { lower_bound: lb, extent }, oldtype, caller)
}

pub fn type_dup(oldtype: &Entry<Datatype>) -> Outcome<Handle<Datatype>> {
    let handle = attributes::duplicate(oldtype, oldtype.derive(Recipe::Dup)?)?;
    if let Some(duplicate) = Entry::<Datatype>::find(handle.id).filter(|_| !Checks.is_strict()) {
        duplicate.object.keep(&oldtype.object);
    }
    Ok(handle)
}

pub fn type_create_f90_real(p: i32, r: i32) -> Result<Handle<Datatype>> {
    f90_handle(Recipe::F90Real { precision: p, range: r })
}

pub fn type_create_f90_complex(p: i32, r: i32) -> Result<Handle<Datatype>> {
    f90_handle(Recipe::F90Complex { precision: p, range: r })
}

pub fn type_create_f90_integer(r: i32) -> Result<Handle<Datatype>> {
    f90_handle(Recipe::F90Integer { range: r })
}

pub fn type_match_size(typeclass: TypeClass, size: i64) -> Result<Datatype> {
    Datatype::match_size(typeclass, size)
}

pub fn type_get_value_index(value_type: &Datatype, index_type: &Datatype) -> Result<Option<Datatype>> {
    Ok(Datatype::value_index(value_type, index_type))
}

pub fn type_commit(datatype: &Datatype) -> Result<()> {
    datatype.commit();
    Ok(())
}

pub fn type_free(first: InOut<AnyHandle>, datatype: Freed<Datatype>) -> Outcome {
    let is_f90 = datatype.recipe().is_some_and(Recipe::is_f90);
    ensure_strict!(Checks, !is_f90, Type, "{} is predefined, and cannot be freed", datatype.value);
    if is_f90 { first.nullify() } else { datatype.release_counted() }
}

#[inline]
pub fn type_size(datatype: &Datatype) -> Result<usize> {
    Ok(datatype.size())
}

#[inline]
pub fn type_get_extent(datatype: &Datatype) -> Result<(isize, isize)> {
    Ok((datatype.lower_bound(), datatype.extent()))
}

pub fn type_get_true_extent(datatype: &Datatype) -> Result<(isize, isize)> {
    Ok((datatype.true_lower_bound(), datatype.true_extent()))
}

pub fn type_extent(datatype: &Datatype) -> Result<isize> {
    Ok(datatype.extent())
}

pub fn type_lb(datatype: &Datatype) -> Result<isize> {
    Ok(datatype.lower_bound())
}

pub fn type_ub(datatype: &Datatype) -> Result<isize> {
    Ok(datatype.upper_bound())
}

pub fn type_get_envelope(datatype: &Datatype, caller: Caller) -> Result<(usize, usize, usize, usize, i32)> {
    let Contents { integers, addresses, counts, datatypes } = contents(datatype, caller)?;
    Ok((integers.len(), addresses.len(), counts.len(), datatypes.len(), datatype.combiner() as i32))
}

pub fn type_get_contents(
    datatype: &Datatype,
    array_of_integers: Array<i32>,
    array_of_addresses: Array<isize>,
    array_of_large_counts: Array<i64>,
    array_of_datatypes: Array<Handle<Datatype>>,
    caller: Caller,
) -> Result<()> {
    ensure!(datatype.combiner() != Combiner::Named, Type, "{datatype} is predefined, and has no contents");
    let Contents { mut integers, addresses, counts, datatypes } = contents(datatype, caller)?;
    for (what, room, needed) in [
        ("integers", array_of_integers.len(), integers.len()),
        ("addresses", array_of_addresses.len(), addresses.len()),
        ("large counts", array_of_large_counts.len(), counts.len()),
        ("datatypes", array_of_datatypes.len(), datatypes.len()),
    ] {
        ensure!(room >= needed, Arg, "{datatype} has {needed} {what}, and there is room for {room}");
    }
    renumber_constants(datatype, &mut integers, caller);
    array_of_integers.fill(integers)?;
    array_of_addresses.fill(addresses)?;
    array_of_large_counts.fill(counts)?;
    datatypes.iter().enumerate().try_for_each(|(index, old)| array_of_datatypes.set(index, new_handle(old)?))
}

pub fn get_address(location: Location) -> Result<usize> {
    Ok(location.0)
}

pub fn aint_add(base: isize, disp: isize) -> Result<isize> {
    Ok(base.wrapping_add(disp))
}

pub fn aint_diff(addr1: isize, addr2: isize) -> Result<isize> {
    Ok(addr1.wrapping_sub(addr2))
}

/// A handle by which to give a type back to the user: a predefined type's own, or else a new one that they must free.
pub(crate) fn new_handle(datatype: &Datatype) -> Result<Handle<Datatype>> {
    match (datatype.as_named(), datatype.recipe()) {
        (Some(named), _) => Ok(Handle::new(named as u32)),
        (_, Some(recipe)) if recipe.is_f90() => f90_handle(recipe.clone()),
        _ => Ok(handles::insert(datatype.clone())?.handle()),
    }
}

/// Gives a user's callback the handle `id`, or a stand-in if the user has freed it while an operation goes on.
pub(crate) fn with_handle<T>(datatype: &Datatype, id: u32, callback: impl FnOnce(u32) -> T) -> T {
    let is_freed =
        datatype.as_named().is_none() && Entry::<Datatype>::find(id).is_none_or(|now| now.value != *datatype);
    let stand_in = is_freed.then(|| handles::insert(datatype.clone()).ok()).flatten().map(|entry| entry.object.id);
    let result = callback(stand_in.unwrap_or(id));
    if let Some(id) = stand_in {
        // SAFETY: the stand-in was only for the callback, which has returned.
        unsafe { handles::free(Kind::Datatype, id) };
    }
    result
}

/// Any address at all, even the one that stands for `MPI_IN_PLACE`.
pub struct Location(usize);

impl FromArg for Location {
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(Option::<Address>::from_arg(arg)?.map_or(arg.word(), Address::expose_provenance)))
    }
}

/// A distribution's argument. The standard ABI's `MPI_DISTRIBUTE_DFLT_DARG` is 19, a real block size in the others.
pub struct BlockSize(i32);

impl Decode for BlockSize {
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        let is_default = Family::Darg.decode(arg.caller().abi, value).is_some();
        Ok(Self(if is_default { Darray::DEFAULT_ARGUMENT } else { value as i32 }))
    }
}

/// Lets glue take an enum that is numbered as in the standard ABI.
macro_rules! choices {
    ($($choice:ident { $($variant:ident),+ })+) => {$(
        impl Decode for $choice {
            fn decode(value: i64, arg: Arg) -> Result<Self> {
                let constant = i32::decode(value, arg)?;
                let choice = [$(Self::$variant),+].into_iter().find(|&choice| choice as i32 == constant);
                choice.ok_or_else(|| error!(Arg, "{value} is not a valid {}", stringify!($choice)))
            }
        }
    )+};
}

choices! {
    Order { C, Fortran }
    Distribution { None, Block, Cyclic }
    TypeClass { Integer, Real, Complex }
    Whence { Set, Current, End }
}

fn derive(recipe: Recipe, oldtype: &Datatype, caller: Caller) -> Result<Datatype> {
    Datatype::new(recipe, vec![oldtype.clone()], width(caller))
}

/// The core minds a negative length only if there is a block.
fn check_block_length(length: i64) -> Result<()> {
    ensure_strict!(Checks, length >= 0, Arg, "blocklength is {length}, which is negative");
    Ok(())
}

fn check_dimensions(sizes: &[i64]) -> Result<()> {
    ensure_strict!(Checks, !sizes.is_empty(), Arg, "an array needs at least one dimension");
    Ok(())
}

fn width(caller: Caller) -> Width {
    if caller.large { Width::Count } else { Width::Int }
}

/// Asking again for the same kind gives the same handle.
fn f90_handle(recipe: Recipe) -> Result<Handle<Datatype>> {
    static KNOWN: Mutex<BTreeMap<(i32, Vec<i32>), u32>> = Mutex::new(BTreeMap::new());
    let datatype = Datatype::new(recipe, Vec::new(), Width::Int)?;
    let (mut known, kind) = (lock(&KNOWN), (datatype.combiner() as i32, datatype.contents().integers));
    if let Some(&id) = known.get(&kind) {
        return Ok(Handle::new(id));
    }
    let handle = handles::insert(datatype)?.handle();
    known.insert(kind, handle.id);
    Ok(handle)
}

fn contents(datatype: &Datatype, caller: Caller) -> Result<Contents> {
    let contents = datatype.contents();
    ensure!(caller.large || contents.counts.is_empty(), Type, "{datatype} was made with large counts; use the _c form");
    Ok(contents)
}

/// Some of an array type's integers are constants, which each ABI numbers in its own way.
fn renumber_constants(datatype: &Datatype, integers: &mut [i32], caller: Caller) {
    let renumbered = |family: Family, constant: i32| family.encode(caller.abi, constant.into()).unwrap_or(constant);
    let (Some(Recipe::Subarray(_) | Recipe::Darray(_)), [others @ .., order]) = (datatype.recipe(), integers) else {
        return;
    };
    *order = renumbered(Family::Order, *order);
    if let Some(Recipe::Darray(darray)) = datatype.recipe() {
        let (dimensions, len) = (darray.sizes.len(), others.len());
        let (distributions, arguments) = others[len - 3 * dimensions..].split_at_mut(dimensions);
        for (distribution, argument) in distributions.iter_mut().zip(arguments) {
            *distribution = renumbered(Family::Distribution, *distribution);
            if *argument == Darray::DEFAULT_ARGUMENT {
                *argument = renumbered(Family::Darg, constants::DISTRIBUTE_DFLT_DARG);
            }
        }
    }
}
