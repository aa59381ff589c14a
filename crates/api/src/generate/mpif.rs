//! `mpif.h`, which is valid in both the fixed and the free source form, at any line length. So no line is continued.

use super::each;
use super::fortran::{constants, fill, integer};
use crate::{Api, Intent, ParamSpec, ProcedureSpec};

/// The files that it includes, by name.
pub const KIND_CHECKS: [(&str, &str); 2] = [
    ("mpif-needs-4-byte-integers.h", include_str!("../../templates/mpif-needs-4-byte-integers.h")),
    ("mpif-needs-8-byte-reals.h", include_str!("../../templates/mpif-needs-8-byte-reals.h")),
];

/// Its constants are default integers, so it refuses to compile unless those have 4 bytes.
pub fn plain(api: &Api) -> String {
    let constants = constants(api) + &each(api.all_handles(), |(_, handle)| integer(handle.name, handle.standard));
    fill(include_str!("../../templates/mpif.h"), &[("CONSTANTS", constants)])
}

/// For gfortran with default integers of 8 bytes. It refuses only the calls that pass one where that does harm.
pub fn with_interfaces(api: &Api) -> String {
    let declarations = plain(api).replace("      integer ", "      integer(4) ");
    let subroutines = api.procedures.iter().filter(|procedure| procedure.in_fortran() && procedure.has_ierror());
    let interfaces = each(subroutines, |procedure| each(["", "P"], |prefix| interface(procedure, prefix)));
    format!("{declarations}\n      interface\n{interfaces}      end interface\n")
}

/// The arguments are named by letters, to fit a line.
fn interface(procedure: &ProcedureSpec, prefix: &str) -> String {
    let params = || procedure.fortran_arguments(procedure.is("always_large")).zip('a'..);
    let names = each(params(), |(_, name)| format!("{name},"));
    let declarations = each(params(), |(param, name)| declaration(param, name));
    format!(
        "      subroutine {prefix}{}({names}z)\n{declarations}      integer(4) z\n      end subroutine\n",
        procedure.c_name()
    )
}

fn declaration(param: &ParamSpec, name: char) -> String {
    let is_array =
        param.length.is_some() || matches!(param.kind.fortran, "status" | "f_status" | "texts" | "text_table");
    let fortran_type = match param.kind.fortran {
        "procedure" => return format!("      external {name}\n"),
        _ if param.kind.is_text() => "character(*)",
        // The first half of a single input has its value, so a literal such as a tag may have either size.
        _ if param.intent == Intent::In && !is_array => return unchecked(name),
        "integer" | "handle" | "status" | "f_status" => "integer(4)",
        "logical" => "logical(4)",
        _ => return unchecked(name),
    };
    format!("      {fortran_type} {name}{}\n", if is_array { "(*)" } else { "" })
}

fn unchecked(name: char) -> String {
    format!("      integer {name}\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n")
}
