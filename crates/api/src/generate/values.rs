//! The constants and predefined handles, as Rust for the bindings.

use std::collections::BTreeSet;

use super::{camel, each, list};
use crate::{Abi, Api, FamilySpec, HandleKind, HandleSpec};

/// `mod constants`: the values that glue sees.
pub fn constants(api: &Api) -> String {
    let numbers = each(api.families.iter().flat_map(|family| &family.constants), |constant| {
        format!("pub const {}: i32 = {};\n", short(constant.name), constant.internal())
    });
    let handles = each(api.all_handles().filter(|(kind, _)| !matches!(kind.name, "datatype" | "op")), |(_, handle)| {
        format!("pub const {}: u32 = {:#x};\n", short(handle.name), handle.standard)
    });
    numbers + &handles
}

/// The tables behind `FamilySpec` and the predefined handles.
pub fn tables(api: &Api) -> String {
    let families = list(&api.families, |family| camel(family.name));
    let values = each(&api.families, |family| format!("Self::{} => &[{}],\n", camel(family.name), rows(family)));
    let kinds = list(&api.handles, |kind| camel(kind.name));
    let nulls =
        each(&api.handles, |kind| format!("Self::{} => {},\n", camel(kind.name), predefined(kind, &kind.handles[0])));
    let all = each(api.all_handles(), |(kind, handle)| predefined(kind, handle) + ",\n");
    let objects = each(open_mpi_objects(api), |(object, size)| {
        format!("#[unsafe(no_mangle)] static mut {object}: [u64; {}] = [0; _];\n", size / 8)
    });
    let constants = each(Abi::ALL.into_iter().flat_map(|abi| module_constants(api, abi)), |(name, value)| {
        format!("#[unsafe(no_mangle)] static {name}: i32 = {value};\n")
    });
    format!(
        "#[allow(dead_code)] #[derive(Clone, Copy, Debug, PartialEq, Eq)] pub enum ConstantFamily {{ {families} }}
        impl ConstantFamily {{
            /// The value of each constant in each ABI.
            #[inline(always)] pub const fn values(self) -> &'static [[i32; 3]] {{ match self {{ {values} }} }}
        }}
        #[derive(Clone, Copy, Debug, PartialEq, Eq)] pub enum ObjectKind {{ {kinds} }}
        impl ObjectKind {{
            #[inline(always)] pub fn null(self) -> PredefinedHandle {{ match self {{ {nulls} }} }}
        }}
        pub static PREDEFINED: &[PredefinedHandle] = &[{all}];
        {objects}{constants}"
    )
}

/// The objects that Open MPI exports, with their sizes, which executables that copy them depend on.
pub fn open_mpi_objects(api: &Api) -> BTreeSet<(&'static str, usize)> {
    let size = |kind: &HandleKind| match kind.name {
        "request" | "message" | "group" | "info" => 256,
        "errhandler" => 1024,
        "file" => 1536,
        "op" => 2048,
        _ => 512,
    };
    api.all_handles().filter_map(|(kind, handle)| Some((handle.open_mpi_object?, size(kind)))).collect()
}

/// The variables that the vendors' `mpi_f08` modules have for the predefined handles.
pub fn module_constants(api: &Api, abi: Abi) -> Vec<(String, i64)> {
    let variables = |(_, handle): (_, &HandleSpec)| {
        let named = |prefix, value| Some((format!("{prefix}{}", handle.name.to_lowercase()), value?));
        match abi {
            Abi::Standard => [None, None],
            Abi::OpenMpi => ["__mpi_f08_types_MOD_", "ompi_f08_"].map(|prefix| named(prefix, handle.open_mpi_fortran)),
            Abi::Mpich => [
                named("__mpi_f08_compile_constants_MOD_", handle.mpich),
                named("mpi_f08_compile_constants_mp_", handle.mpich).map(|(name, value)| (name + "_", value)),
            ],
        }
    };
    api.all_handles().flat_map(variables).flatten().collect()
}

fn rows(family: &FamilySpec) -> String {
    let value = |value: Option<i64>| value.map_or("ABSENT".into(), |value| value.to_string());
    list(&family.constants, |constant| {
        format!(
            "[{}, {}, {}]",
            constant.internal(),
            value(constant.value(Abi::OpenMpi)),
            value(constant.value(Abi::Mpich))
        )
    })
}

fn predefined(kind: &HandleKind, handle: &HandleSpec) -> String {
    let (kind, HandleSpec { name, standard, .. }) = (camel(kind.name), handle);
    let object = handle.open_mpi_object.map_or("std::ptr::null()".into(), |it| format!("(&raw const {it}).cast()"));
    let [fortran, mpich] = [handle.open_mpi_fortran, handle.mpich].map(|value| value.unwrap_or(-1));
    format!(
        "PredefinedHandle {{ name: {name:?}, kind: ObjectKind::{kind}, id: {standard:#x}, open_mpi: {object}, \
            open_mpi_fortran: {fortran}, mpich: {mpich} }}"
    )
}

fn short(name: &str) -> &str {
    name.split_once('_').map_or(name, |(_, rest)| rest)
}
