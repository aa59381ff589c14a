//! The three ABIs, and the values in which they differ.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub use ferry_abi::Abi;
use ferry_core::datatype::Named;

use crate::handles;

include!(concat!(env!("OUT_DIR"), "/tables.rs"));

/// Stands in a [`ConstantFamily`] for a constant that an ABI lacks.
const ABSENT: i32 = i32::MIN;

/// How a procedure was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LanguageBinding {
    fortran: bool,
    large: bool,
    integer8: bool,
}

/// The conventions of whoever called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub abi: Abi,
    pub fortran: bool,
    /// The `_c` form was called.
    pub large: bool,
    /// Fortran's default integers and logicals have 8 bytes.
    pub integer8: bool,
}

/// A predefined handle. Its `id`, by which the handle table knows it, is its value in the standard ABI.
#[derive(Clone, Copy)]
pub struct PredefinedHandle {
    pub name: &'static str,
    pub kind: ObjectKind,
    pub id: u32,
    open_mpi: *const u8,
    open_mpi_fortran: i32,
    mpich: i32,
}

// SAFETY: the pointer is only ever compared.
unsafe impl Sync for PredefinedHandle {}

/// The ABI of the library that this code was linked into.
pub fn linked() -> Abi {
    #[unsafe(no_mangle)]
    static ferry_abi_standard: Abi = Abi::Standard;
    #[unsafe(no_mangle)]
    static ferry_abi_openmpi: Abi = Abi::OpenMpi;
    #[unsafe(no_mangle)]
    static ferry_abi_mpich: Abi = Abi::Mpich;
    unsafe extern "C" {
        /// The linker script makes this another name for one of the three.
        #[link_name = "ferry_abi"]
        safe static LINKED: Abi;
    }
    LINKED
}

impl ConstantFamily {
    /// The standard ABI's value for one of `abi`'s, if it is in this family.
    pub fn decode(self, abi: Abi, value: i64) -> Option<i32> {
        let row = self.values().iter().find(|row| i64::from(row[abi as usize]) == value && value != ABSENT.into())?;
        Some(row[Abi::Standard as usize])
    }

    /// `abi`'s value for one of the standard ABI's, if it has one.
    pub fn encode(self, abi: Abi, value: i64) -> Option<i32> {
        let row = self.values().iter().find(|row| i64::from(row[Abi::Standard as usize]) == value)?;
        Some(row[abi as usize]).filter(|value| *value != ABSENT)
    }
}

impl PredefinedHandle {
    pub fn with_id(id: u32) -> Option<&'static Self> {
        (id < handles::PREDEFINED_SLOTS).then(|| PREDEFINED.iter().find(|predefined| predefined.id == id))?
    }

    pub fn known_as(kind: ObjectKind, caller: Caller, value: i64) -> Option<&'static Self> {
        PREDEFINED.iter().find(|known| known.kind == kind && known.value(caller) == value)
    }

    fn value(&self, caller: Caller) -> i64 {
        match caller.abi {
            Abi::Standard => self.id.into(),
            Abi::OpenMpi if caller.fortran => self.open_mpi_fortran.into(),
            Abi::OpenMpi => self.open_mpi as i64,
            Abi::Mpich => self.mpich.into(),
        }
    }
}

impl LanguageBinding {
    pub const FORTRAN: Self = Self { fortran: true, large: false, integer8: false };
    pub const FORTRAN_LARGE: Self = Self { large: true, ..Self::FORTRAN };
    pub const FORTRAN_INTEGER8: Self = Self { integer8: true, ..Self::FORTRAN };

    pub const fn c(large: bool) -> Self {
        Self { fortran: false, large, integer8: false }
    }
}

impl Caller {
    pub const fn c(abi: Abi) -> Self {
        Self { abi, fortran: false, large: false, integer8: false }
    }

    pub fn new(LanguageBinding { fortran, large, integer8 }: LanguageBinding) -> Self {
        Self { abi: linked(), fortran, large, integer8 }
    }

    /// Whether a handle is as wide as a pointer, and not an `int`.
    pub fn has_wide_handle(self, kind: ObjectKind) -> bool {
        !self.fortran && (self.abi != Abi::Mpich || kind == ObjectKind::File)
    }

    /// The id of a handle as the caller wrote it, sign-extended; 0, which is never in the table, for garbage.
    pub fn handle_id(self, kind: ObjectKind, value: i64) -> u32 {
        let id = self.plain_handle_id(kind, value);
        if self.integer8 {
            WIDENED.iter().find(|(plain, _)| *plain as u32 == id).map_or(id, |(_, wide)| *wide as u32)
        } else {
            id
        }
    }

    fn plain_handle_id(self, kind: ObjectKind, value: i64) -> u32 {
        if (handles::FIRST_USER_VALUE..0).contains(&value) {
            value as u32
        } else if self.abi == Abi::Standard {
            if (0..handles::PREDEFINED_SLOTS.into()).contains(&value) { value as u32 } else { 0 }
        } else if kind == ObjectKind::Request && value == kind.null().value(self) {
            kind.null().id
        } else {
            self.predefined_id(kind, value)
        }
    }

    /// The inverse of [`handle_id`](Self::handle_id).
    pub fn handle_value(self, kind: ObjectKind, mut id: u32) -> i64 {
        if self.integer8 {
            id = WIDENED.iter().find(|(_, wide)| *wide as u32 == id).map_or(id, |(plain, _)| *plain as u32);
        }
        if id >= handles::PREDEFINED_SLOTS || self.abi == Abi::Standard {
            (id as i32).into()
        } else if id == kind.null().id {
            kind.null().value(self)
        } else {
            self.predefined_value(id)
        }
    }

    /// Open MPI's objects may have been copied into the executable, anywhere, and a garbage pointer must not be
    /// followed. So predefined handles are recognised by value, in a hash table that fills as they are used.
    fn predefined_id(self, kind: ObjectKind, value: i64) -> u32 {
        // Open MPI's Fortran handles are numbered kind by kind.
        let key = if self.fortran && self.abi == Abi::OpenMpi { value << 4 | kind as i64 } else { value };
        let key = key as u64 & u64::MAX >> ID_BITS;
        let place = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - KNOWN.len().ilog2())) as usize;
        let known = KNOWN[place].load(Relaxed);
        if known >> ID_BITS == key && known != 0 {
            (known % (1 << ID_BITS)) as u32
        } else {
            self.learn(kind, value, key, place)
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(self, kind: ObjectKind, value: i64, key: u64, place: usize) -> u32 {
        for place in KNOWN[place..].iter().chain(&KNOWN) {
            match place.load(Relaxed) {
                0 => {
                    let found = PredefinedHandle::known_as(kind, self, value);
                    let exists = |found: &&PredefinedHandle| self.abi != Abi::OpenMpi || !found.open_mpi.is_null();
                    let Some(found) = found.filter(exists) else { break };
                    place.store(key << ID_BITS | u64::from(found.id), Relaxed);
                    return found.id;
                }
                known if known >> ID_BITS == key => return (known % (1 << ID_BITS)) as u32,
                _ => {}
            }
        }
        0
    }

    #[inline(never)]
    fn predefined_value(self, id: u32) -> i64 {
        PredefinedHandle::with_id(id).map_or(-1, |predefined| predefined.value(self))
    }
}

/// What the datatypes of Fortran's default kinds mean where those have 8 bytes.
const WIDENED: [(Named, Named); 3] = [
    (Named::Integer, Named::WideInteger),
    (Named::Logical, Named::WideLogical),
    (Named::TwoInteger, Named::TwoWideInteger),
];

const ID_BITS: u32 = handles::PREDEFINED_SLOTS.ilog2();

/// Each entry is a predefined handle's value, then its id.
static KNOWN: [AtomicU64; 512] = [const { AtomicU64::new(0) }; _];
