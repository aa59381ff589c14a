//! Making, examining and freeing datatypes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ferry_core::datatype::{
    ArrayOrder as Order, Combiner, Constructor, Contents, Darray, Datatype, Distribution, Subarray, TypeClass, Width,
};
use ferry_core::io::Whence;
use ferry_core::{Result, ensure, ensure_strict, error, locked};

use crate::abi::{ConstantFamily, ObjectKind};
use crate::call::Arg;
use crate::convert::{AnyHandle, Decode, FromArg, fit};
use crate::handles::{self};
use crate::{Address, Array, Caller, Checks, Entry, Freed, Handle, InOut, Outcome, attributes, constants};

pub fn type_contiguous(count: i64, oldtype: OldType) -> Result<Datatype> {
    oldtype.derive(Constructor::Contiguous { count })
}

pub fn type_vector(count: i64, length: i64, stride: i64, oldtype: OldType) -> Result<Datatype> {
    oldtype.derive(Constructor::Vector { count, length, stride })
}

pub fn type_create_hvector(count: i64, length: i64, stride: i64, oldtype: OldType) -> Result<Datatype> {
    oldtype.derive(Constructor::Hvector { count, length, stride })
}

pub fn type_indexed(lengths: Vec<i64>, displacements: Vec<i64>, oldtype: OldType) -> Result<Datatype> {
    oldtype.derive(Constructor::Indexed { lengths, displacements })
}

pub fn type_create_hindexed(lengths: Vec<i64>, displacements: Vec<i64>, oldtype: OldType) -> Result<Datatype> {
    oldtype.derive(Constructor::Hindexed { lengths, displacements })
}

pub fn type_create_indexed_block(length: i64, displacements: Vec<i64>, oldtype: OldType) -> Result<Datatype> {
    check_block_length(length)?;
    oldtype.derive(Constructor::IndexedBlock { length, displacements })
}

pub fn type_create_hindexed_block(length: i64, displacements: Vec<i64>, oldtype: OldType) -> Result<Datatype> {
    check_block_length(length)?;
    oldtype.derive(Constructor::HindexedBlock { length, displacements })
}

pub fn type_create_struct(
    lengths: Vec<i64>,
    displacements: Vec<i64>,
    types: Vec<Datatype>,
    caller: Caller,
) -> Result<Datatype> {
    Datatype::new(Constructor::Struct { lengths, displacements }, types, width(caller))
}

pub fn type_create_subarray(
    sizes: Vec<i64>,
    subsizes: Vec<i64>,
    starts: Vec<i64>,
    order: Order,
    oldtype: OldType,
) -> Result<Datatype> {
    let subarray = Subarray { sizes, subsizes, starts, order };
    check_dimensions(&subarray.sizes)?;
    Checks.or(subarray.check_bounds(), ())?;
    oldtype.derive(Constructor::Subarray(subarray))
}

pub fn type_create_darray(
    size: i32,
    rank: i32,
    sizes: Vec<i64>,
    distributions: Vec<Distribution>,
    dargs: Vec<BlockSize>,
    grid: Vec<i32>,
    order: Order,
    oldtype: OldType,
) -> Result<Datatype> {
    let arguments = dargs.iter().map(|block| block.0).collect();
    let darray = Darray { ranks: size, rank, sizes, distributions, arguments, grid, order };
    check_dimensions(&darray.sizes)?;
    oldtype.derive(Constructor::Darray(darray))
}

pub fn type_create_resized(oldtype: OldType, lb: i64, extent: i64) -> Result<Datatype> {
    oldtype.derive(Constructor::Resized { lower_bound: lb, extent })
}

pub fn type_dup(oldtype: &Entry<Datatype>) -> Outcome<Handle<Datatype>> {
    let handle = attributes::duplicate(oldtype, oldtype.derive(Constructor::Dup)?)?;
    if let Some(duplicate) = Entry::<Datatype>::find(handle.id) {
        duplicate.object.keep(&oldtype.object);
    }
    Ok(handle)
}

pub fn type_create_f90_real(p: i32, r: i32) -> Result<Handle<Datatype>> {
    f90_handle(Constructor::F90Real { precision: p, range: r })
}

pub fn type_create_f90_complex(p: i32, r: i32) -> Result<Handle<Datatype>> {
    f90_handle(Constructor::F90Complex { precision: p, range: r })
}

pub fn type_create_f90_integer(r: i32) -> Result<Handle<Datatype>> {
    f90_handle(Constructor::F90Integer { range: r })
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

pub fn type_free(handle: InOut<AnyHandle>, datatype: Freed<Datatype>) -> Outcome {
    let is_f90 = datatype.constructor().is_some_and(Constructor::is_f90);
    ensure_strict!(Checks, !is_f90, Type, "{} is predefined, and cannot be freed", datatype.value);
    if is_f90 { handle.nullify() } else { datatype.release_counted() }
}

pub fn type_size(datatype: &Datatype) -> Result<usize> {
    Ok(datatype.size())
}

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
    match (datatype.as_named(), datatype.constructor()) {
        (Some(named), _) => Ok(Handle::new(named as u32)),
        (_, Some(constructor)) if constructor.is_f90() => f90_handle(constructor.clone()),
        _ => Ok(handles::insert(datatype.clone())?.handle()),
    }
}

/// Gives a user's callback the handle `id`, or a placeholder if the user has freed it while an operation goes on.
pub(crate) fn with_handle<T>(datatype: &Datatype, id: u32, callback: impl FnOnce(u32) -> T) -> T {
    let is_freed =
        datatype.as_named().is_none() && Entry::<Datatype>::find(id).is_none_or(|now| now.value != *datatype);
    let placeholder = is_freed.then(|| handles::insert(datatype.clone()).ok()).flatten().map(|entry| entry.object.id);
    let result = callback(placeholder.unwrap_or(id));
    if let Some(id) = placeholder {
        // SAFETY: the placeholder was only for the callback, which has returned.
        unsafe { handles::free(ObjectKind::Datatype, id) };
    }
    result
}

/// Any address at all, even the one that stands for `MPI_IN_PLACE`.
pub struct Location(usize);

fit::fitting! { Location => <Address as fit::Fits>::BITS; }

impl FromArg for Location {
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(Option::<Address>::from_arg(arg)?.map_or(arg.word(), Address::expose_provenance)))
    }
}

/// A distribution's argument. The standard ABI's `MPI_DISTRIBUTE_DFLT_DARG` is 19, a real block size in the others.
pub struct BlockSize(i32);

fit::fitting! { BlockSize => fit::NUMBER | fit::VALUE; }

impl Decode for BlockSize {
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        let is_default = ConstantFamily::Darg.decode(arg.caller().abi, value).is_some();
        Ok(Self(if is_default { Darray::DEFAULT_ARGUMENT } else { value as i32 }))
    }
}

/// Lets glue take an enum that is numbered as in the standard ABI.
macro_rules! choices {
    ($($choice:ident { $($variant:ident),+ })+) => {$(
        fit::fitting! { $choice => fit::NUMBER | fit::VALUE; }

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

/// The datatype that a constructor builds on, and the width of the constructor's counts.
pub struct OldType(Datatype, Width);

fit::fitting! { OldType => <Datatype as fit::Fits>::BITS; }

impl Decode for OldType {
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        Ok(Self(Datatype::decode(value, arg)?, width(arg.caller())))
    }
}

impl OldType {
    fn derive(self, constructor: Constructor) -> Result<Datatype> {
        Datatype::new(constructor, vec![self.0], self.1)
    }
}

/// The core refuses a negative block length only if the count is positive.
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
fn f90_handle(constructor: Constructor) -> Result<Handle<Datatype>> {
    static KNOWN: Mutex<BTreeMap<(i32, Vec<i32>), u32>> = Mutex::new(BTreeMap::new());
    let datatype = Datatype::new(constructor, Vec::new(), Width::Int)?;
    let (mut known, kind) = (locked(&KNOWN), (datatype.combiner() as i32, datatype.contents().integers));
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
    let renumbered =
        |family: ConstantFamily, constant: i32| family.encode(caller.abi, constant.into()).unwrap_or(constant);
    let (Some(Constructor::Subarray(_) | Constructor::Darray(_)), [others @ .., order]) =
        (datatype.constructor(), integers)
    else {
        return;
    };
    *order = renumbered(ConstantFamily::Order, *order);
    if let Some(Constructor::Darray(darray)) = datatype.constructor() {
        let (dimensions, len) = (darray.sizes.len(), others.len());
        let (distributions, arguments) = others[len - 3 * dimensions..].split_at_mut(dimensions);
        for (distribution, argument) in distributions.iter_mut().zip(arguments) {
            *distribution = renumbered(ConstantFamily::Distribution, *distribution);
            if *argument == Darray::DEFAULT_ARGUMENT {
                *argument = renumbered(ConstantFamily::Darg, constants::DISTRIBUTE_DFLT_DARG);
            }
        }
    }
}
