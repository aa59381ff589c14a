//! The variables whose addresses are Fortran's sentinels. Each name here means the definition that the loader chose for
//! this library, which is often the executable's.

use std::arch::global_asm;

use crate::Abi;
use crate::call::Word;

#[derive(Clone, Copy)]
pub struct Variable {
    pub address: Word,
    pub size: usize,
    pub is_common_block: bool,
}

impl Variable {
    /// The one that a symbol stands for in this library's ABI, in any mangling.
    pub fn named(symbol: &[u8]) -> Option<Self> {
        if !matches!(symbol, [b'm', b'p', b'i', ..] | [b'M', b'P', b'I', ..] | [b'_', b'_', b'm', b'p', b'i', ..]) {
            return None;
        }
        // Link-time optimisation adds a suffix to the names that it hides.
        let name = str::from_utf8(symbol).ok()?.split('.').next()?.trim_end_matches('_');
        // This one is a procedure, but is known by its address too.
        if name.trim_end_matches("_c").ends_with("mpi_conversion_fn_null") {
            let address = super::ferry_no_conversion_f as *const () as Word;
            return Some(Self { address, size: 1, is_common_block: false });
        }
        match name.strip_suffix("_in_module") {
            Some(stem) => Some(Self { is_common_block: false, ..Self::with_stem(stem, crate::abi::linked())? }),
            None => Self::with_stem(name, crate::abi::linked()),
        }
    }
}

/// Defines a variable in `.data`. GNU ld then takes a common block of that name for a reference to it, whatever the
/// linker's options, and wants it aligned like the block. Rust would round its size up to that alignment, and programs
/// have recorded the size.
///
/// Our modules use an alias, since link-time optimisation objects to a variable that is also a common block. It is weak,
/// so that the linker moves it along when an executable takes a copy of the variable.
macro_rules! define {
    ($size:literal, $name:expr $(, $alias:expr)?) => {
        global_asm!(
            ".pushsection .data",
            ".balign 32",
            concat!(".globl ", $name),
            concat!(".type ", $name, ", %object"),
            concat!(".size ", $name, ", ", $size),
            $(
                concat!(".weak ", $alias),
                concat!(".set ", $alias, ", ", $name),
            )?
            concat!($name, ": .zero ", $size),
            ".popsection",
        );
    };
}

macro_rules! variables {
    (
        common blocks { $($block_abis:pat => $block:ident: $block_size:literal,)+ }
        in modules { $($abis:pat => $name:ident: $size:literal,)+ }
    ) => {
        $(define!($block_size, stringify!($block));)+
        $(define!($block_size, concat!(stringify!($block), "_"), concat!(stringify!($block), "_in_module"));)+
        $(define!($block_size, concat!(stringify!($block), "__"));)+
        $(define!($size, stringify!($name));)+

        unsafe extern "C" {
            $(#[link_name = concat!(stringify!($block), "_")] pub static mut $block: u8;)+
            $(pub static mut $name: u8;)+
        }

        impl Variable {
            fn with_stem(stem: &str, abi: Abi) -> Option<Self> {
                use Abi::*;
                let (address, size, is_common_block) = match (abi, stem) {
                    $(($block_abis, stringify!($block)) => (&raw const $block, $block_size, true),)+
                    $(($abis, stem) if stem == stringify!($name).trim_end_matches('_') => (&raw const $name, $size, false),)+
                    _ => return None,
                };
                Some(Self { address: address as Word, size, is_common_block })
            }
        }
    };
}

variables! {
    common blocks {
        Standard | OpenMpi => mpi_fortran_bottom: 4,
        Standard | OpenMpi => mpi_fortran_in_place: 4,
        Standard | OpenMpi => mpi_fortran_errcodes_ignore: 4,
        Standard | OpenMpi => mpi_fortran_unweighted: 4,
        Standard | OpenMpi => mpi_fortran_weights_empty: 4,
        Standard | OpenMpi => mpi_fortran_argv_null: 1,
        Standard | OpenMpi => mpi_fortran_argvs_null: 1,
        OpenMpi => mpi_fortran_status_ignore: 24,
        OpenMpi => mpi_fortran_statuses_ignore: 24,
        Standard => mpi_abi_buffer_automatic: 4,
        Standard => mpi_abi_status_ignore: 32,
        Standard => mpi_abi_statuses_ignore: 32,
        _ => mpi_abi_module: 4,
        Mpich => mpipriv1: 28,
        Mpich => mpipriv2: 24,
        Mpich => mpiprivc: 2,
        Mpich => mpifcmb5: 4,
        Mpich => mpifcmb9: 4,
        Mpich => mpifcmba: 4,
    }
    in modules {
        Standard => mpi_abi_f08_status_ignore: 32,
        Standard => mpi_abi_f08_statuses_ignore: 32,
        Mpich => MPIR_F08_MPI_BOTTOM: 4,
        Mpich => MPIR_F08_MPI_IN_PLACE: 4,
        Mpich => MPIR_F08_MPI_STATUS_IGNORE_OBJ: 20,
        Mpich => MPIR_F08_MPI_STATUSES_IGNORE_OBJ: 20,
        Mpich => __mpi_f08_link_constants_MOD_mpi_argv_null: 1,
        Mpich => __mpi_f08_link_constants_MOD_mpi_argvs_null: 1,
        Mpich => __mpi_f08_link_constants_MOD_mpi_buffer_automatic: 4,
        Mpich => __mpi_f08_link_constants_MOD_mpi_errcodes_ignore: 4,
        Mpich => __mpi_f08_link_constants_MOD_mpi_unweighted: 4,
        Mpich => __mpi_f08_link_constants_MOD_mpi_weights_empty: 4,
        Mpich => mpi_f08_link_constants_mp_mpi_argv_null_: 1,
        Mpich => mpi_f08_link_constants_mp_mpi_argvs_null_: 1,
        Mpich => mpi_f08_link_constants_mp_mpi_errcodes_ignore_: 4,
        Mpich => mpi_f08_link_constants_mp_mpi_unweighted_: 4,
        Mpich => mpi_f08_link_constants_mp_mpi_weights_empty_: 4,
    }
}
