//! The source of the modules `mpi` and `mpi_f08`, which `mpifort` compiles for the user's compiler.

use super::mpif::{COMMON_BLOCKS, kind_checks};
use super::{each, fill, list};
use crate::{Abi, Api, HandleKind, Intent, ParamSpec, ProcedureSpec};

/// Who the modules and `mpif.h` are for.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub abi: Abi,
    /// The major version of the ABI's vendor, if it is not the oldest that Ferry stands in for.
    pub major: Option<u32>,
    /// Whether the library knows the compiler's array descriptors. Others have directives that turn their checks of buffers off.
    pub has_descriptors: bool,
    /// Whether default integers have 8 bytes. Each procedure then has an `8` after its name, and needs no large counts.
    pub integer8: bool,
}

impl Dialect {
    pub fn plain(abi: Abi) -> Self {
        Self { abi, major: None, has_descriptors: false, integer8: false }
    }

    /// The ABI whose symbols the modules use. No vendor has any for integers of 8 bytes.
    fn linkage(self) -> Abi {
        if self.integer8 { Abi::Standard } else { self.abi }
    }

    /// Whether `mpi_f08` passes descriptors, so that sections need no copy.
    fn takes_sections(self) -> bool {
        self.has_descriptors && self.linkage() != Abi::OpenMpi
    }

    /// Open MPI has its constants in `mpi` itself. A library's module may export them too, and the two must be the same.
    fn shares_constants(self) -> bool {
        self.abi != Abi::OpenMpi
    }
}

/// The modules that have procedures of their own.
pub fn types(api: &Api, dialect: Dialect) -> String {
    let comparisons = |operator: &str, name: &str| {
        let specifics = each(&api.handles, |kind| format!("    module procedure {}_{name}\n", kind.name));
        let private = each(&api.handles, |kind| format!("  private :: {}_{name}\n", kind.name));
        format!("  interface operator({operator})\n{specifics}  end interface\n{private}")
    };
    let types = each(&api.handles, |kind| {
        format!("  type, bind(C) :: {}\n    integer :: MPI_VAL\n  end type\n", kind.c_type())
    });
    let typed = |(kind, name, value): (&HandleKind, _, _)| {
        format!("  type({0}), parameter :: {name} = {0}({value})\n", kind.c_type())
    };
    let sizeof_types = || SIZEOF_TYPES.split(' ').enumerate();
    let parts = [
        ("CONSTANTS", if dialect.shares_constants() { constants(api, dialect) } else { String::new() }),
        ("STATUS", status_components(api, dialect.abi)),
        ("KIND_CHECKS", each(kind_checks(dialect), |(_, text)| text.into())),
        ("TYPES", types + &comparisons("==", "equal") + &comparisons("/=", "unequal")),
        ("COMPARISONS", each(&api.handles, |kind| compare(kind, "==", "equal") + &compare(kind, "/=", "unequal"))),
        ("TYPED_HANDLES", each(handles(api, dialect.abi), typed)),
        ("SIZEOF_NAMES", each(sizeof_types(), |(index, _)| format!("    module procedure sizeof_{index}\n"))),
        ("SIZEOF", each(sizeof_types(), sizeof)),
    ];
    fill(include_str!("../../templates/mpi_types.f90"), &parts)
}

/// `mpi` and `mpi_f08`.
pub fn modules(api: &Api, dialect: Dialect) -> String {
    let in_mpi = api.procedures.iter().filter(|procedure| procedure.in_fortran());
    let in_f08 = api.procedures.iter().filter(|procedure| procedure.in_f08());
    let [shared_sentinels, sentinels, f08_sentinels] = sentinels(dialect.linkage());
    let parts = [
        ("SHARED_SENTINELS", shared_sentinels),
        ("SENTINELS", sentinels),
        ("F08_SENTINELS", f08_sentinels),
        ("CONSTANTS", if dialect.shares_constants() { String::new() } else { constants(api, dialect) }),
        ("INTEGER_HANDLES", integer_handles(api, dialect.abi)),
        ("SUBARRAYS", format!("  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .{}.\n", dialect.takes_sections())),
        ("MPI", each(in_mpi, |procedure| legacy_interfaces(procedure, dialect))),
        ("MPI_F08", each(in_f08, |procedure| f08_interfaces(procedure, dialect))),
    ];
    fill(include_str!("../../templates/mpi.f90"), &parts)
}

const SIZEOF_TYPES: &str = "character logical integer(int8) integer(int16) integer(int32) integer(int64) \
    real(real32) real(real64) real(widest) complex(real32) complex(real64) complex(widest)";

/// One specific procedure in a module.
#[derive(Clone, Copy)]
struct InterfaceStyle {
    f08: bool,
    large: bool,
    descriptors: bool,
    memory: Memory,
}

/// The type of allocated memory.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Integer,
    Pointer,
    Either,
}

pub(super) fn constants(api: &Api, Dialect { abi, major, .. }: Dialect) -> String {
    let for_tools = |name: &str| name.starts_with("MPI_T_") || name.starts_with("MPI_F_");
    let integers = api.families.iter().filter(|family| family.c_type == "int").flat_map(|family| {
        family.constants.iter().filter(|constant| !for_tools(constant.name)).filter_map(|constant| {
            let value = constant.value(abi)?;
            // Fortran's texts need no room for a NUL. MPICH's predefined keyvals, which are odd, are one greater in Fortran.
            let is_odd_keyval = abi == Abi::Mpich && family.name == "keyval" && value % 2 == 1;
            Some((constant.name, value - i64::from(constant.name.starts_with("MPI_MAX_")) + i64::from(is_odd_keyval)))
        })
    });
    let versions: &[i64] = match abi {
        Abi::Standard => &[5, 0, 1, 0],
        Abi::OpenMpi => &[3, 1],
        Abi::Mpich => &[major.unwrap_or(4).into(), 0],
    };
    let versions = ["MPI_VERSION", "MPI_SUBVERSION", "MPI_ABI_VERSION", "MPI_ABI_SUBVERSION"]
        .into_iter()
        .zip(versions.iter().copied());
    let of = |name| api.constant(name).value(abi).expect("every ABI has it");
    let status = [
        ("MPI_STATUS_SIZE", of("MPI_F_STATUS_SIZE")),
        ("MPI_SOURCE", of("MPI_F_SOURCE") + 1),
        ("MPI_TAG", of("MPI_F_TAG") + 1),
        ("MPI_ERROR", of("MPI_F_ERROR") + 1),
    ];
    each(versions.chain(status).chain(integers), |(name, value)| integer(name, value))
        + include_str!("../../templates/constants.h")
        + &format!("      parameter (MPI_DISPLACEMENT_CURRENT = {})\n", of("MPI_DISPLACEMENT_CURRENT"))
}

pub(super) fn integer_handles(api: &Api, abi: Abi) -> String {
    each(handles(api, abi), |(_, name, value)| integer(name, value))
}

fn handles(api: &Api, abi: Abi) -> impl Iterator<Item = (&HandleKind, &'static str, i64)> {
    api.all_handles().filter_map(move |(kind, handle)| Some((kind, handle.name, handle.in_fortran(abi)?)))
}

fn integer(name: &str, value: i64) -> String {
    format!("      integer {name}\n      parameter ({name} = {value})\n")
}

fn status_components(api: &Api, abi: Abi) -> String {
    let [size, source] = ["MPI_F_STATUS_SIZE", "MPI_F_SOURCE"].map(|name| api.constant(name).value(abi).unwrap_or(0));
    let public = "    integer :: MPI_SOURCE, MPI_TAG, MPI_ERROR\n";
    let hidden = format!("    integer :: MPI_internal({})\n", size - 3);
    if source == 0 { format!("{public}{hidden}") } else { hidden + public }
}

/// Their declarations for both modules, for `mpi`, and for `mpi_f08`.
fn sentinels(abi: Abi) -> [String; 3] {
    let blocks = COMMON_BLOCKS[abi as usize];
    let typed_statuses = blocks
        .replace("integer MPI_STATUS_IGNORE(MPI_STATUS_SIZE)", "type(MPI_Status) MPI_STATUS_IGNORE")
        .replace("integer MPI_STATUSES_IGNORE(MPI_STATUS_SIZE, 1)", "type(MPI_Status) MPI_STATUSES_IGNORE(1)");
    match abi {
        Abi::Standard => [
            include_str!("../../templates/standard/shared_sentinels.f90"),
            include_str!("../../templates/standard/sentinels.f90"),
            include_str!("../../templates/standard/f08_sentinels.f90"),
        ],
        Abi::OpenMpi => ["", blocks, &typed_statuses],
        Abi::Mpich => ["", blocks, include_str!("../../templates/mpich/f08_sentinels.f90")],
    }
    .map(Into::into)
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

fn legacy_interfaces(procedure: &ProcedureSpec, dialect: Dialect) -> String {
    let (name, stem) = (procedure.c_name(), procedure.fortran_stem(dialect.integer8));
    // MPICH 4 has no second form for a pointer.
    let memory = if dialect.linkage() == Abi::Mpich { Memory::Either } else { Memory::Integer };
    let style = InterfaceStyle { f08: false, large: procedure.is("always_large"), descriptors: false, memory };
    if memory == Memory::Integer && procedure.params.iter().any(|param| param.kind.name == "memory") {
        let with_pointer = (format!("{stem}_cptr"), InterfaceStyle { memory: Memory::Pointer, ..style });
        return generic(procedure, &name, &[(stem, style), with_pointer], dialect);
    }
    if stem != name {
        return generic(procedure, &name, &[(stem, style)], dialect);
    }
    format!("  interface\n{}  end interface\n  procedure({name}) :: P{name}\n", specific(procedure, &name, style))
}

fn f08_interfaces(procedure: &ProcedureSpec, dialect: Dialect) -> String {
    let (name, stem) = (procedure.c_name(), procedure.fortran_stem(dialect.integer8));
    let descriptors = dialect.takes_sections();
    let suffix = if descriptors && procedure.takes_choice_buffer() { "f08ts" } else { "f08" };
    let style = InterfaceStyle { f08: true, large: procedure.is("always_large"), descriptors, memory: Memory::Pointer };
    let [plain, large] = match dialect.linkage() {
        // Open MPI has no symbols of their own for the clock's functions.
        Abi::OpenMpi if procedure.returned().is_some_and(|it| it.kind.name == "seconds") => [stem.clone(), stem],
        Abi::Mpich if dialect.major.is_none_or(|major| major < 5) => {
            [format!("{stem}_{suffix}"), format!("{stem}_{suffix}_large")]
        }
        _ => [format!("{stem}_{suffix}"), format!("{stem}_c_{suffix}")],
    };
    let (plain, large) = ((plain, style), (large, InterfaceStyle { large: true, ..style }));
    let generic = |name: &str, specifics: &[_]| generic(procedure, name, specifics, dialect);
    // A generic interface can hold both forms only if a default INTEGER argument has a wider kind in the `_c` form.
    let overloads = procedure.params.iter().any(|param| param.kind.widens() && param.kind.c_type(false) == "int");
    match () {
        _ if !procedure.has_large_form() || style.large || dialect.integer8 => generic(&name, &[plain]),
        _ if overloads => generic(&name, &[plain, large]),
        _ if procedure.params.iter().any(|param| param.kind.widens()) => generic(&name, &[plain]),
        _ => generic(&name, &[plain]) + &generic(&format!("{name}_c"), &[large]),
    }
}

/// A generic name and its profiling twin.
fn generic(procedure: &ProcedureSpec, name: &str, specifics: &[(String, InterfaceStyle)], dialect: Dialect) -> String {
    each(["", "P"], |prefix| {
        let bodies = each(specifics, |(name, style)| match prefix {
            "P" if style.f08 && dialect.linkage() == Abi::Mpich => {
                specific(procedure, &name.replacen("MPI", "PMPIR", 1), *style)
            }
            _ => specific(procedure, &format!("{prefix}{name}"), *style),
        });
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
        "choice" => unchecked(&format!("type(*) :: {name}(*)"), name),
        "detached" if !style.f08 => unchecked(&format!("type(*) :: {name}(*)"), name),
        "memory" if style.memory == Memory::Either => unchecked(&format!("integer :: {name}"), name),
        _ => format!("      {}{intent} :: {name}{shape}\n", fortran_type(param, style)),
    }
}

/// A declaration of an argument that may have any type, kind and rank.
pub(super) fn unchecked(declaration: &str, name: &str) -> String {
    format!(
        "      {declaration}
!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}
!DEC$ ATTRIBUTES NO_ARG_CHECK :: {name}
!DIR$ IGNORE_TKR {name}\n"
    )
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
        "memory" | "detached" if style.memory == Memory::Pointer => "type(c_ptr)".into(),
        "address" | "memory" => "integer(MPI_ADDRESS_KIND)".into(),
        "count" => "integer(MPI_COUNT_KIND)".into(),
        "offset" => "integer(MPI_OFFSET_KIND)".into(),
        "double" => "real(selected_real_kind(15))".into(),
        "logical" => "logical".into(),
        _ if param.kind.is_text() => "character(*)".into(),
        _ => "integer".into(),
    }
}
