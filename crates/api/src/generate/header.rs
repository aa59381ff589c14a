//! `mpi.h`, for each ABI.

use super::{each, fill, list};
use crate::{Abi, Api, Constant, FamilySpec, HandleKind, HandleSpec, Intent, ParamSpec, ProcedureSpec};

pub const MPI_EXT_H: &str = include_str!("../../templates/mpi-ext.h");

const BY_ABI: [&str; 3] = [
    include_str!("../../templates/standard/abi.h"),
    include_str!("../../templates/openmpi/abi.h"),
    include_str!("../../templates/mpich/abi.h"),
];

/// The constants that MPICH has as variables.
const MPICH_VARIABLES: [&str; 3] = ["MPI_UNWEIGHTED", "MPI_WEIGHTS_EMPTY", "MPI_T_PVAR_ALL_HANDLES"];

pub fn mpi_h(api: &Api, abi: Abi) -> String {
    let in_c = || api.procedures.iter().filter(|procedure| !procedure.is("fortran") && !procedure.is("hidden"));
    let procedures = |prefix| each(in_c(), |procedure| forms(procedure, abi, prefix));
    let parts = [
        ("ABI", BY_ABI[abi as usize].into()),
        ("HANDLES", each(&api.handles, |kind| handles(kind, abi))),
        ("CONSTANTS", each(&api.families, |family| constants(family, abi))),
        ("ATTRIBUTE_CALLBACKS", attribute_callbacks(abi)),
        ("PROCEDURES", procedures("")),
        ("PROFILING", procedures("P")),
    ];
    fill(include_str!("../../templates/mpi.h"), &parts)
}

/// The C declaration of one form, without the semicolon.
pub fn prototype(procedure: &ProcedureSpec, abi: Abi, named_large: bool, prefix: &str) -> String {
    let large = named_large || (abi != Abi::Standard && procedure.is("always_large"));
    let result = procedure.returned().map_or("int", |param| param.kind.c_type(large));
    let params = list(procedure.arguments(large), |param| declaration(param, large));
    // MPI-1 had no `const`, and tools that wrap its procedures must agree with us.
    let params = if procedure.is("removed") { params.replace("const ", "") } else { params };
    let (suffix, params) = (if named_large { "_c" } else { "" }, if params.is_empty() { "void" } else { &params });
    format!("{result} {prefix}{}{suffix}({params})", procedure.c_name())
}

fn forms(procedure: &ProcedureSpec, abi: Abi, prefix: &str) -> String {
    let converts = matches!(procedure.name.split_once('_'), Some((kind, "c2f" | "f2c")) if kind != "File");
    match procedure.returned() {
        // MPICH 4's library has no such functions.
        Some(result) if converts && abi == Abi::Mpich => {
            format!("#define {prefix}{}(handle) (({})(handle))\n", procedure.c_name(), result.kind.c_type(false))
        }
        _ => each(procedure.sizes(), |&large| prototype(procedure, abi, large, prefix) + ";\n"),
    }
}

fn declaration(param: &ParamSpec, large: bool) -> String {
    let (name, c_type) = (param.name, param.kind.c_type(large));
    let constant = if param.intent == Intent::In { "const " } else { "" };
    match (param.kind.name, c_type) {
        ("varargs", _) => c_type.into(),
        ("range", _) => format!("int {name}[][3]"),
        ("callback", _) => {
            let widens = large && matches!(param.links[0], "User_function" | "Datarep_conversion_function");
            format!("MPI_{}{} *{name}", param.links[0], if widens { "_c" } else { "" })
        }
        (_, "void*") => format!("void *{name}"),
        (_, "void" | "char" | "MPI_Status" | "MPI_F08_status") | ("f_status", _) => {
            format!("{constant}{c_type} *{name}")
        }
        _ if c_type.ends_with('*') => format!("{c_type} {name}{}", if param.length.is_some() { "[]" } else { "" }),
        _ if param.length.is_some() => format!("{constant}{c_type} {name}[]"),
        _ if param.intent == Intent::In => format!("{c_type} {name}"),
        _ => format!("{c_type} *{name}"),
    }
}

fn handles(kind: &HandleKind, abi: Abi) -> String {
    let c_type = kind.c_type();
    let definition = match (abi, kind.name) {
        (Abi::Standard, _) => format!("struct MPI_ABI_{} *", &c_type[4..]),
        (Abi::OpenMpi, "comm") => "struct ompi_communicator_t *".into(),
        (Abi::OpenMpi, "session") => "struct ompi_instance_t *".into(),
        (Abi::OpenMpi, name) => format!("struct ompi_{name}_t *"),
        (Abi::Mpich, "file") => "struct ADIOI_FileD *".into(),
        (Abi::Mpich, _) => "int ".into(),
    };
    let define = |&HandleSpec { name, standard, open_mpi_object, mpich, .. }| {
        let (declaration, value) = match abi {
            Abi::Standard => (String::new(), format!("{standard:#x}")),
            Abi::OpenMpi => open_mpi_object.map(|object| {
                (format!("extern struct ompi_predefined_{}_t {object};\n", kind.name), format!("&{object}"))
            })?,
            Abi::Mpich => (String::new(), format!("{:#x}", mpich? as u32)),
        };
        let cast = if declaration.is_empty() { "" } else { "(void *)" };
        Some(format!("{declaration}#define {name} (({c_type}){cast}{value})\n"))
    };
    format!("typedef {definition}{c_type};\n{}\n", String::from_iter(kind.handles.iter().filter_map(define)))
}

fn constants(family: &FamilySpec, abi: Abi) -> String {
    let present = || family.constants.iter().filter_map(|it: &Constant| Some((it.name, it.value(abi)?)));
    let define = |(name, value)| match family.c_type {
        c_type if abi == Abi::Mpich && MPICH_VARIABLES.contains(&name) => format!("extern {c_type} const {name};\n"),
        "int" if value >= 0 => format!("#define {name} {value}\n"),
        "int" => format!("#define {name} ({value})\n"),
        c_type => format!("#define {name} (({c_type}){value})\n"),
    };
    let enumeration = |c_type| match list(present(), |(name, value)| format!("\n    {name} = {value}")) {
        none if none.is_empty() => format!("typedef int {c_type};\n\n"),
        values => format!("typedef enum {c_type} {{{}\n}} {c_type};\n\n", values.replace(" \n", "\n")),
    };
    match family.name {
        "ordering" => enumeration("MPI_T_source_order"),
        "safety" => enumeration("MPI_T_cb_safety"),
        _ => each(present(), define) + "\n",
    }
}

/// `MPI_COMM_DUP_FN` and its kin.
fn attribute_callbacks(abi: Abi) -> String {
    let roles = [("NULL_COPY", "copy"), ("DUP", "copy"), ("NULL_DELETE", "delete")];
    each(["Comm", "Type", "Win"], |object| {
        each(roles, |(role, action)| {
            let (name, c_type) =
                (format!("MPI_{}_{role}_FN", object.to_uppercase()), format!("MPI_{object}_{action}_attr_function"));
            match (abi, role) {
                (Abi::OpenMpi, _) => format!("{c_type} OMPI_C_{name};\n#define {name} OMPI_C_{name}\n"),
                (Abi::Mpich, "DUP") => {
                    let declaration = if object == "Comm" { "MPI_Copy_function MPIR_Dup_fn;\n" } else { "" };
                    format!("{declaration}#define {name} (({c_type} *)MPIR_Dup_fn)\n")
                }
                _ => format!("#define {name} (({c_type} *){})\n", u8::from(role == "DUP")),
            }
        })
    })
}
