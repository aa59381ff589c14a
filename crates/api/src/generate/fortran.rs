//! The source of the modules `mpi` and `mpi_f08`, which `mpifort` compiles for the user's compiler.

use super::mpif::KIND_CHECKS;
use super::{each, list};
use crate::{Api, HandleKind, HandleSpec, Intent, ParamSpec, ProcedureSpec};

/// Who the modules are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// `mpi_f08` passes gfortran's array descriptors, so sections need no copy.
    Gfortran,
    /// The same, for where default integers have 8 bytes. A call with large counts would take those, and so could
    /// describe an array of them as `MPI_INTEGER`, which has 4. So there are no such calls.
    GfortranInteger8,
    /// Directives turn the compiler's checks of buffers off, and it passes addresses.
    Other,
}

/// The modules that have procedures of their own.
pub fn types(api: &Api) -> String {
    let comparisons = |operator: &str, name: &str| {
        let specifics = each(&api.handles, |kind| format!("    module procedure {}_{name}\n", kind.name));
        let private = each(&api.handles, |kind| format!("  private :: {}_{name}\n", kind.name));
        format!("  interface operator({operator})\n{specifics}  end interface\n{private}")
    };
    let types = each(&api.handles, |kind| {
        format!("  type, bind(C) :: {}\n    integer :: MPI_VAL\n  end type\n", kind.c_type())
    });
    let sizeof_types = || SIZEOF_TYPES.split(' ').enumerate();
    let parts = [
        ("CONSTANTS", constants(api)),
        ("KIND_CHECKS", each(KIND_CHECKS, |(_, text)| text.into())),
        ("TYPES", types + &comparisons("==", "equal") + &comparisons("/=", "unequal")),
        ("COMPARISONS", each(&api.handles, |kind| compare(kind, "==", "equal") + &compare(kind, "/=", "unequal"))),
        ("SIZEOF_NAMES", each(sizeof_types(), |(index, _)| format!("    module procedure sizeof_{index}\n"))),
        ("SIZEOF", each(sizeof_types(), sizeof)),
    ];
    fill(include_str!("../../templates/mpi_types.f90"), &parts)
}

/// `mpi` and `mpi_f08`.
pub fn modules(api: &Api, dialect: Dialect) -> String {
    let typed = |(kind, HandleSpec { name, standard, .. }): (&HandleKind, &HandleSpec)| {
        format!("  type({0}), parameter :: {name} = {0}({standard})\n", kind.c_type())
    };
    let in_mpi = api.procedures.iter().filter(|procedure| procedure.in_fortran());
    let in_f08 = api.procedures.iter().filter(|procedure| procedure.in_f08());
    let parts = [
        ("INTEGER_HANDLES", each(api.all_handles(), |(_, handle)| integer(handle.name, handle.standard))),
        ("TYPED_HANDLES", each(api.all_handles(), typed)),
        ("SUBARRAYS", format!("  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .{}.\n", dialect != Dialect::Other)),
        ("MPI", each(in_mpi, legacy_interfaces)),
        ("MPI_F08", each(in_f08, |procedure| f08_interfaces(procedure, dialect))),
    ];
    fill(include_str!("../../templates/mpi.f90"), &parts)
}

const SIZEOF_TYPES: &str = "character logical integer(int8) integer(int16) integer(int32) integer(int64) \
    real(real32) real(real64) real(real128) complex(real32) complex(real64) complex(real128)";

/// One specific procedure in a module.
#[derive(Clone, Copy)]
struct InterfaceStyle {
    f08: bool,
    large: bool,
    descriptors: bool,
    /// Allocated memory is a `TYPE(C_PTR)`, not an integer.
    c_pointer: bool,
}

/// Puts each part in the place of its line, `@NAME@`.
pub(super) fn fill(template: &str, parts: &[(&str, String)]) -> String {
    parts.iter().fold(template.into(), |text, (name, part)| text.replace(&format!("@{name}@\n"), part))
}

pub(super) fn constants(api: &Api) -> String {
    let for_tools = |name: &str| name.starts_with("MPI_T_") || name.starts_with("MPI_F_");
    let integers = api.families.iter().filter(|family| family.c_type == "int").flat_map(|family| &family.constants);
    // Fortran's texts need no room for a NUL.
    let value = |constant: &crate::Constant| constant.standard() - i64::from(constant.name.starts_with("MPI_MAX_"));
    each(integers.filter(|constant| !for_tools(constant.name)), |constant| integer(constant.name, value(constant)))
        + include_str!("../../templates/constants.h")
}

pub(super) fn integer(name: &str, value: i64) -> String {
    format!("      integer {name}\n      parameter ({name} = {value})\n")
}

fn compare(kind: &HandleKind, operator: &str, name: &str) -> String {
    let name = format!("{}_{name}", kind.name);
    let declaration = format!("    type({}), intent(in) :: a, b", kind.c_type());
    format!(
        "  elemental logical function {name}(a, b)\n{declaration}\n    {name} = a%MPI_VAL {operator} b%MPI_VAL\n  end function\n"
    )
}

fn sizeof((index, fortran_type): (usize, &str)) -> String {
    format!(
        "  subroutine sizeof_{index}(x, size, ierror)
    {fortran_type} :: x(..)
    integer, intent(out) :: size
    integer, optional, intent(out) :: ierror
    size = storage_size(x) / 8
    if (present(ierror)) ierror = 0
  end subroutine\n"
    )
}

fn legacy_interfaces(procedure: &ProcedureSpec) -> String {
    let (name, large) = (procedure.c_name(), procedure.is("always_large"));
    let style = InterfaceStyle { f08: false, large, descriptors: false, c_pointer: false };
    if procedure.params.iter().any(|param| param.kind.name == "memory") {
        let with_pointer = (format!("{name}_cptr"), InterfaceStyle { c_pointer: true, ..style });
        return generic(procedure, &name, &[(name.clone(), style), with_pointer]);
    }
    format!("  interface\n{}  end interface\n  procedure({name}) :: P{name}\n", specific(procedure, &name, style))
}

fn f08_interfaces(procedure: &ProcedureSpec, dialect: Dialect) -> String {
    let (name, descriptors) = (procedure.c_name(), dialect != Dialect::Other);
    let suffix = if descriptors && procedure.takes_choice_buffer() { "f08ts" } else { "f08" };
    let style = InterfaceStyle { f08: true, large: procedure.is("always_large"), descriptors, c_pointer: true };
    let plain = (format!("{name}_{suffix}"), style);
    let large = (format!("{name}_c_{suffix}"), InterfaceStyle { large: true, ..style });
    // A generic interface can hold both forms only if a default INTEGER argument has a wider kind in the `_c` form.
    let overloads = procedure.params.iter().any(|param| param.kind.widens() && param.kind.c_type(false) == "int");
    match () {
        _ if !procedure.has_large_form() || style.large => generic(procedure, &name, &[plain]),
        _ if dialect == Dialect::GfortranInteger8 => generic(procedure, &name, &[plain]),
        _ if overloads => generic(procedure, &name, &[plain, large]),
        _ if procedure.params.iter().any(|param| param.kind.widens()) => generic(procedure, &name, &[plain]),
        _ => generic(procedure, &name, &[plain]) + &generic(procedure, &format!("{name}_c"), &[large]),
    }
}

/// A generic name and its profiling twin.
fn generic(procedure: &ProcedureSpec, name: &str, specifics: &[(String, InterfaceStyle)]) -> String {
    each(["", "P"], |prefix| {
        let bodies = each(specifics, |(name, style)| specific(procedure, &format!("{prefix}{name}"), *style));
        format!("  interface {prefix}{name}\n{bodies}  end interface\n")
    })
}

fn specific(procedure: &ProcedureSpec, name: &str, style: InterfaceStyle) -> String {
    let params = || procedure.fortran_arguments(style.large);
    let ierror = procedure.has_ierror().then_some("ierror");
    let names = list(params().map(|param| param.name).chain(ierror), |name| format!("&\n        {name}"));
    let optional = if style.f08 { ", optional" } else { "" };
    let ierror = each(ierror, |ierror| format!("      integer{optional}, intent(out) :: {ierror}\n"));
    let (unit, result) = match procedure.returned() {
        Some(param) => ("function", format!("      {} :: {name}\n", fortran_type(param, style))),
        None => ("subroutine", String::new()),
    };
    let declarations = each(params(), |param| declaration(param, style));
    format!("    {unit} {name}({names})\n      import\n{declarations}{ierror}{result}    end {unit}\n")
}

fn declaration(param: &ParamSpec, style: InterfaceStyle) -> String {
    let name = param.name;
    // What may be given a sentinel, or be left as it is, has no intent.
    let has_value = !matches!(param.kind.fortran, "status" | "text" | "choice") && param.length.is_none();
    let intent = match param.intent {
        Intent::In => ", intent(in)",
        Intent::Out if has_value => ", intent(out)",
        _ => "",
    };
    let shape = match (param.kind.fortran, param.length.is_some()) {
        ("status", true) if !style.f08 => "(MPI_STATUS_SIZE, *)",
        ("status", false) if !style.f08 => "(MPI_STATUS_SIZE)",
        ("f_status", _) => "(MPI_STATUS_SIZE)",
        ("text_table", _) => "(count, *)",
        _ if param.kind.name == "range" => "(3, *)",
        ("texts", _) | (_, true) => "(*)",
        _ => "",
    };
    match param.kind.fortran {
        "procedure" if style.f08 => {
            let widens = style.large && matches!(param.links[0], "User_function" | "Datarep_conversion_function");
            format!("      procedure(MPI_{}{}) :: {name}\n", param.links[0], if widens { "_c" } else { "" })
        }
        "procedure" => format!("      external :: {name}\n"),
        "choice" if style.descriptors => format!("      type(*), asynchronous{intent} :: {name}(..)\n"),
        "choice" | "detached" if param.kind.fortran == "choice" || !style.f08 => format!(
            "      type(*) :: {name}(*)
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}
      !DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}
      !DIR$ IGNORE_TKR {name}\n"
        ),
        _ => format!("      {}{intent} :: {name}{shape}\n", fortran_type(param, style)),
    }
}

fn fortran_type(param: &ParamSpec, style: InterfaceStyle) -> String {
    let kind = match param.kind.c_type(true) {
        "MPI_Count" if style.large && param.kind.widens() => "count",
        "MPI_Aint" if style.large && param.kind.widens() => "address",
        _ => param.kind.fortran,
    };
    match kind {
        "handle" | "status" if style.f08 => format!("type({})", param.kind.c_type(false)),
        "f08_status" => "type(MPI_Status)".into(),
        "memory" | "detached" if style.c_pointer => "type(c_ptr)".into(),
        "address" | "memory" => "integer(MPI_ADDRESS_KIND)".into(),
        "count" => "integer(MPI_COUNT_KIND)".into(),
        "offset" => "integer(MPI_OFFSET_KIND)".into(),
        "double" => "real(selected_real_kind(15))".into(),
        "logical" => "logical".into(),
        _ if param.kind.is_text() => "character(*)".into(),
        _ => "integer".into(),
    }
}
