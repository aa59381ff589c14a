//! The addresses that stand for something else, such as `MPI_IN_PLACE`.
//!
//! In C they are small numbers. In Fortran they are the addresses of variables, and an entry has already turned the
//! address of [a copy](crate::fortran::copies) into that of the original.

use std::arch::global_asm;

use crate::abi::{Abi, ConstantFamily};
use crate::call::{Arg, Word};
use crate::fortran::variables::*;
use crate::procedure::Rule;
use crate::{Caller, constants};

#[derive(Clone, Copy, PartialEq)]
pub enum Sentinel {
    Bottom,
    InPlace,
    BufferAutomatic,
    StatusIgnore,
    ErrcodesIgnore,
    Unweighted,
    WeightsEmpty,
    ArgvNull,
}

impl Sentinel {
    /// Whether the caller means this by that address.
    #[inline(always)]
    pub fn is(self, address: Word, caller: Caller) -> bool {
        if caller.fortran {
            self.is_in_fortran(address, caller.abi) || (caller.integer8 && self.is_among_wide_integers(address))
        } else {
            self.in_c(caller.abi) == Some(address)
        }
    }

    /// Our modules have the standard ABI's sentinels, whatever the ABI. In Intel's `mpif.h` the integers lie further apart.
    fn is_among_wide_integers(self, address: Word) -> bool {
        let in_intels = match self {
            Self::InPlace => Some(&raw const mpipriv1 as Word + 8),
            Self::StatusIgnore => Some(&raw const mpipriv1 as Word + 16),
            Self::ErrcodesIgnore => Some(&raw const mpipriv2 as Word + 40),
            _ => None,
        };
        self.is_in_fortran(address, Abi::Standard) || in_intels == Some(address)
    }

    pub fn in_c(self, abi: Abi) -> Option<Word> {
        let (family, constant) = match self {
            Self::Bottom => (ConstantFamily::Buffer, constants::BOTTOM),
            Self::InPlace => (ConstantFamily::Buffer, constants::IN_PLACE),
            Self::BufferAutomatic => (ConstantFamily::Buffer, constants::BUFFER_AUTOMATIC),
            Self::StatusIgnore => (ConstantFamily::NoStatus, constants::STATUS_IGNORE),
            Self::ErrcodesIgnore => (ConstantFamily::NoIntegers, constants::ERRCODES_IGNORE),
            Self::Unweighted => (ConstantFamily::NoIntegers, constants::UNWEIGHTED),
            Self::WeightsEmpty => (ConstantFamily::NoIntegers, constants::WEIGHTS_EMPTY),
            Self::ArgvNull => (ConstantFamily::NoArgv, constants::ARGV_NULL),
        };
        family.encode(abi, constant.into()).map(|value| value as Word)
    }

    fn is_in_fortran(self, address: Word, abi: Abi) -> bool {
        let is = |variable: *const u8, offset| variable as Word + offset == address;
        macro_rules! any {
            ($($variable:ident $(+ $offset:literal)?),+) => { $(is(&raw const $variable, 0 $(+ $offset)?))||+ };
        }
        match (self, abi) {
            (Self::Bottom, Abi::Mpich) => any!(mpipriv1, MPIR_F08_MPI_BOTTOM),
            (Self::InPlace, Abi::Mpich) => any!(mpipriv1 + 4, MPIR_F08_MPI_IN_PLACE),
            (Self::BufferAutomatic, Abi::Mpich) => any!(mpifcmba, __mpi_f08_link_constants_MOD_mpi_buffer_automatic),
            (Self::StatusIgnore, Abi::Mpich) => {
                any!(mpipriv1 + 8, mpipriv2, MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ)
            }
            (Self::ErrcodesIgnore, Abi::Mpich) => {
                any!(
                    mpipriv2 + 20,
                    __mpi_f08_link_constants_MOD_mpi_errcodes_ignore,
                    mpi_f08_link_constants_mp_mpi_errcodes_ignore_
                )
            }
            (Self::Unweighted, Abi::Mpich) => {
                any!(mpifcmb5, __mpi_f08_link_constants_MOD_mpi_unweighted, mpi_f08_link_constants_mp_mpi_unweighted_)
            }
            (Self::WeightsEmpty, Abi::Mpich) => any!(
                mpifcmb9,
                __mpi_f08_link_constants_MOD_mpi_weights_empty,
                mpi_f08_link_constants_mp_mpi_weights_empty_
            ),
            (Self::ArgvNull, Abi::Mpich) => {
                any!(mpiprivc, mpiprivc + 1)
                    || any!(__mpi_f08_link_constants_MOD_mpi_argv_null, __mpi_f08_link_constants_MOD_mpi_argvs_null)
                    || any!(mpi_f08_link_constants_mp_mpi_argv_null_, mpi_f08_link_constants_mp_mpi_argvs_null_)
            }
            (Self::StatusIgnore, Abi::OpenMpi) => any!(mpi_fortran_status_ignore, mpi_fortran_statuses_ignore),
            (Self::StatusIgnore, Abi::Standard) => {
                any!(mpi_abi_status_ignore, mpi_abi_statuses_ignore)
                    || any!(mpi_abi_f08_status_ignore, mpi_abi_f08_statuses_ignore)
            }
            (Self::Bottom, _) => any!(mpi_fortran_bottom),
            (Self::InPlace, _) => any!(mpi_fortran_in_place),
            (Self::BufferAutomatic, _) => any!(mpi_abi_buffer_automatic),
            (Self::ErrcodesIgnore, _) => any!(mpi_fortran_errcodes_ignore),
            (Self::Unweighted, _) => any!(mpi_fortran_unweighted),
            (Self::WeightsEmpty, _) => any!(mpi_fortran_weights_empty),
            (Self::ArgvNull, _) => any!(mpi_fortran_argv_null, mpi_fortran_argvs_null),
        }
    }
}

/// What stands in the place of an array, if anything.
#[inline(always)]
pub fn of_array(arg: Arg) -> Option<Sentinel> {
    let possible: &[Sentinel] = match arg.param().rule {
        Rule::Weight => &[Sentinel::Unweighted, Sentinel::WeightsEmpty],
        Rule::Errcode => &[Sentinel::ErrcodesIgnore],
        _ => return None,
    };
    possible.iter().copied().find(|sentinel| sentinel.is(arg.word(), arg.caller()))
}

/// Sets `MPI_F_STATUS_IGNORE` and its kin, which the standard lets C read once MPI is initialised.
pub fn publish() {
    macro_rules! addresses {
        ($($variable:ident $(+ $offset:literal)?),+) => { [$(&raw const $variable as Word $(+ $offset)?),+] };
    }
    let addresses = match crate::abi::linked() {
        Abi::Standard => addresses!(
            mpi_abi_status_ignore,
            mpi_abi_statuses_ignore,
            mpi_abi_f08_status_ignore,
            mpi_abi_f08_statuses_ignore
        ),
        Abi::OpenMpi => {
            let [one, many] = addresses!(mpi_fortran_status_ignore, mpi_fortran_statuses_ignore);
            [one, many, one, many]
        }
        Abi::Mpich => {
            addresses!(mpipriv1 + 8, mpipriv2, MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ)
        }
    };
    // SAFETY: this runs once, before anyone may read them.
    unsafe {
        [MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE, MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE] = addresses;
        ferry_status_pointers = addresses;
    }
}

// An executable that uses one of the four gets a copy of it, while a plug-in loaded with `RTLD_DEEPBIND` reads ours.
global_asm!(
    ".pushsection .bss",
    ".balign 8",
    ".globl ferry_status_pointers",
    "ferry_status_pointers:",
    ".irp name, MPI_F_STATUS_IGNORE, MPI_F_STATUSES_IGNORE, MPI_F08_STATUS_IGNORE, MPI_F08_STATUSES_IGNORE",
    r".globl \name",
    r".type \name, %object",
    r".size \name, 8",
    r"\name: .zero 8",
    ".endr",
    ".popsection",
);

unsafe extern "C" {
    static mut ferry_status_pointers: [Word; 4];
    static mut MPI_F_STATUS_IGNORE: Word;
    static mut MPI_F_STATUSES_IGNORE: Word;
    static mut MPI_F08_STATUS_IGNORE: Word;
    static mut MPI_F08_STATUSES_IGNORE: Word;
}

macro_rules! variables {
    ($($name:ident: $type:ty = $value:expr;)+) => {$(
        #[unsafe(no_mangle)]
        static mut $name: $type = $value;
    )+};
}

variables! {
    // Variables in MPICH, with the values that the table gives them.
    MPI_UNWEIGHTED: isize = ConstantFamily::NoIntegers.values()[1][Abi::Mpich as usize] as isize;
    MPI_WEIGHTS_EMPTY: isize = ConstantFamily::NoIntegers.values()[2][Abi::Mpich as usize] as isize;
    MPI_T_PVAR_ALL_HANDLES: isize = ConstantFamily::Pvar.values()[1][Abi::Mpich as usize] as isize;
}
