//! `mpif.h`, which is valid in both the fixed and the free source form, at any line length. So no line is continued.

use super::fortran::{Dialect, constants, integer_handles, unchecked};
use super::{each, fill};
use crate::{Api, Intent, ParamSpec, ProcedureSpec};

/// The files that it includes, by name. Each stops a compiler whose kinds are not those of the library.
pub const KIND_CHECKS: [(&str, &str); 2] = [
    ("mpif-needs-4-byte-integers.h", include_str!("../../templates/mpif-needs-4-byte-integers.h")),
    ("mpif-needs-8-byte-reals.h", include_str!("../../templates/mpif-needs-8-byte-reals.h")),
];

/// The sentinels of each ABI.
pub(super) const COMMON_BLOCKS: [&str; 3] = [
    include_str!("../../templates/standard/common_blocks.h"),
    include_str!("../../templates/openmpi/common_blocks.h"),
    include_str!("../../templates/mpich/common_blocks.h"),
];

/// For default integers of 8 bytes it has interfaces, in which the kind of `ierror` chooses between two procedures.
/// Codes that are written for other MPIs declare their arguments with 4 bytes.
pub fn mpif_h(api: &Api, dialect: Dialect) -> String {
    let parts = [
        ("CONSTANTS", constants(api, dialect) + &integer_handles(api, dialect.abi)),
        ("KIND_CHECKS", each(kind_checks(dialect), |(file, _)| format!("      include '{file}'\n"))),
        (
            "COMMON_BLOCKS",
            COMMON_BLOCKS[dialect.abi as usize]
                .replace("integer ", if dialect.integer8 { "integer(4) " } else { "integer " }),
        ),
    ];
    let subroutines = api.procedures.iter().filter(|it| dialect.integer8 && it.in_fortran() && it.has_ierror());
    let generic = |procedure: &ProcedureSpec, prefix| {
        let specifics = each([4, 8], |kind| specific(procedure, prefix, kind));
        format!("      interface {prefix}{}\n{specifics}      end interface\n", procedure.c_name())
    };
    fill(include_str!("../../templates/mpif.h"), &parts)
        + &each(subroutines, |procedure| each(["", "P"], |prefix| generic(procedure, prefix)))
}

pub(super) fn kind_checks(dialect: Dialect) -> impl Iterator<Item = (&'static str, &'static str)> {
    KIND_CHECKS.into_iter().skip(dialect.integer8.into())
}

/// The arguments are named by letters, to fit a line.
fn specific(procedure: &ProcedureSpec, prefix: &str, kind: u8) -> String {
    let params = || procedure.fortran_arguments(procedure.is("always_large")).zip('a'..);
    let (stem, names) = (procedure.fortran_stem(kind == 8), each(params(), |(_, name)| format!("{name},")));
    let declarations = each(params(), |(param, name)| declaration(param, &name.to_string(), kind));
    format!("      subroutine {prefix}{stem}({names}z)\n{declarations}      integer({kind}) z\n      end subroutine\n")
}

/// Arrays are not checked, since a generic interface would refuse an element that stands for the rest of one.
fn declaration(param: &ParamSpec, name: &str, kind: u8) -> String {
    // The first half of an input has its value, so a literal such as a tag may have either size.
    let may_be_wider = kind == 4 && param.intent == Intent::In;
    match param.kind.fortran {
        "procedure" => format!("      external {name}\n"),
        "text" => format!("      character(*) {name}\n"),
        "texts" => format!("      character(*) {name}(*)\n"),
        "text_table" => format!("      character(*) {name}(1, *)\n"),
        "integer" | "handle" if param.length.is_none() && !may_be_wider => format!("      integer({kind}) {name}\n"),
        "logical" if param.length.is_none() && !may_be_wider && param.kind.name == "flag" => {
            format!("      logical({kind}) {name}\n")
        }
        _ => unchecked(&format!("integer {name}"), name),
    }
}
