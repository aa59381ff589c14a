//! `mpi.h`, for the standard ABI.

use super::{each, list};
use crate::{Api, FamilySpec, HandleKind, Intent, ParamSpec, ProcedureSpec};

pub const MPI_EXT_H: &str = include_str!("../../templates/mpi-ext.h");

pub fn mpi_h(api: &Api) -> String {
    let in_c = || api.procedures.iter().filter(|procedure| !procedure.is("fortran") && !procedure.is("hidden"));
    let prototypes = |prefix| {
        each(in_c(), |procedure| each(procedure.sizes(), |large| prototype(procedure, *large, prefix) + ";\n"))
    };
    include_str!("../../templates/mpi.h")
        .replace("@HANDLES@\n", &each(&api.handles, handles))
        .replace("@CONSTANTS@\n", &each(&api.families, constants))
        .replace("@PROCEDURES@\n", &prototypes(""))
        .replace("@PROFILING@\n", &prototypes("P"))
}

/// The C declaration of one form, without the semicolon.
pub fn prototype(procedure: &ProcedureSpec, large: bool, prefix: &str) -> String {
    let result = procedure.returned().map_or("int", |param| param.kind.c_type(large));
    let params = list(procedure.arguments(large), |param| declaration(param, large));
    // MPI-1 had no `const`, and tools that wrap its procedures must agree with us.
    let params = if procedure.is("removed") { params.replace("const ", "") } else { params };
    let (suffix, params) = (if large { "_c" } else { "" }, if params.is_empty() { "void" } else { &params });
    format!("{result} {prefix}{}{suffix}({params})", procedure.c_name())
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

fn handles(kind: &HandleKind) -> String {
    let c_type = kind.c_type();
    let values = each(&kind.handles, |handle| format!("#define {} (({c_type}){:#x})\n", handle.name, handle.standard));
    format!("typedef struct MPI_ABI_{} *{c_type};\n{values}\n", &c_type[4..])
}

fn constants(family: &FamilySpec) -> String {
    let define = |constant: &crate::Constant| {
        let (name, value) = (constant.name, constant.standard());
        match family.c_type {
            "int" if value >= 0 => format!("#define {name} {value}\n"),
            "int" => format!("#define {name} ({value})\n"),
            c_type => format!("#define {name} (({c_type}){value})\n"),
        }
    };
    let enumeration = |c_type| {
        let values = list(&family.constants, |constant| format!("\n    {} = {}", constant.name, constant.standard()));
        format!("typedef enum {c_type} {{{}\n}} {c_type};\n\n", values.replace(" \n", "\n"))
    };
    match family.name {
        "ordering" => enumeration("MPI_T_source_order"),
        "safety" => enumeration("MPI_T_cb_safety"),
        _ => each(&family.constants, define) + "\n",
    }
}
