//! The `extern "C"` entry points. Each puts the arguments of one binding into an array and passes it to the procedure's
//! [body](super::bodies).

use super::{each, list};
use crate::{Abi, Intent, ParamKind, ParamSpec, ProcedureSpec};

/// One way into a procedure.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryPoint {
    /// A C entry point. Other ABIs share the standard ABI's, unless the procedure is `hot` or a C type differs.
    C {
        large: bool,
        abi: Abi,
    },
    Fortran(Counts),
    /// For `mpif.h` and `use mpi`, where they differ from `mpi_f08`: they are not told a detached buffer's address.
    Legacy(Counts),
    /// For `mpi_f08`, with array descriptors for the choice buffers.
    Sections(Counts),
}

/// Which of a Fortran call's integers have 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counts {
    Plain,
    /// Its counts, as in the `_c` form.
    Large,
    /// All, and its logicals too.
    Integer8,
}

impl Counts {
    /// Those of the form that has no `_c` in its name.
    pub fn unnamed(procedure: &ProcedureSpec, integer8: bool) -> Self {
        match () {
            _ if integer8 && procedure.has_ierror() => Self::Integer8,
            _ if procedure.is("always_large") => Self::Large,
            _ => Self::Plain,
        }
    }
}

impl EntryPoint {
    pub fn symbol(self, procedure: &ProcedureSpec) -> String {
        let suffix = match self {
            Self::C { abi, .. } if procedure.is("hot") || abi != Abi::Standard => abi.name(),
            Self::C { .. } => "c",
            Self::Fortran(_) => "f",
            Self::Legacy(_) => "f_legacy",
            Self::Sections(_) => "f_sections",
        };
        let counts = ["", "_large", "_integer8"][self.counts() as usize];
        format!("ferry_{}_{suffix}{counts}", procedure.name.to_lowercase())
    }

    /// The entry for C programs of this ABI.
    pub fn c(procedure: &ProcedureSpec, large: bool, abi: Abi) -> Self {
        let differs =
            |param: &ParamSpec| c_scalar(&param.kind, large, abi) != c_scalar(&param.kind, large, Abi::Standard);
        let has_own = procedure.is("hot") || procedure.params.iter().any(differs);
        Self::C { large, abi: if has_own { abi } else { Abi::Standard } }
    }

    /// The entry for `mpif.h` and `use mpi`.
    pub fn legacy(procedure: &ProcedureSpec, integer8: bool) -> Self {
        let counts = Counts::unnamed(procedure, integer8);
        let detaches = procedure.params.iter().any(|param| param.kind.name == "detached");
        if detaches { Self::Legacy(counts) } else { Self::Fortran(counts) }
    }

    pub fn all(procedure: &ProcedureSpec) -> Vec<Self> {
        let mut entries = Vec::new();
        for &large in procedure.sizes().iter().filter(|_| !procedure.is("fortran")) {
            let candidates =
                Abi::ALL.into_iter().filter(|&abi| Self::c(procedure, large, abi) == Self::C { large, abi });
            entries.extend(candidates.map(|abi| Self::C { large, abi }));
        }
        let forms = [
            (Counts::Plain, true),
            (Counts::Large, procedure.has_large_form()),
            (Counts::Integer8, procedure.has_ierror()),
        ];
        for (counts, _) in forms.into_iter().filter(|&(_, exists)| exists && procedure.in_fortran()) {
            entries.push(Self::Fortran(counts));
            entries.extend((procedure.in_f08() && procedure.takes_choice_buffer()).then_some(Self::Sections(counts)));
        }
        let legacy = [false, true].map(|integer8| Self::legacy(procedure, integer8));
        entries.extend(legacy.into_iter().filter(|entry| matches!(entry, Self::Legacy(_))));
        entries
    }

    fn counts(self) -> Counts {
        match self {
            Self::C { large: true, .. } => Counts::Large,
            Self::C { large: false, .. } => Counts::Plain,
            Self::Fortran(counts) | Self::Legacy(counts) | Self::Sections(counts) => counts,
        }
    }

    fn is_large(self) -> bool {
        self.counts() == Counts::Large
    }

    /// The Rust type of a parameter, as this entry is passed it or returns it.
    fn rust_type(self, param: &ParamSpec) -> String {
        let (kind, large) = (&param.kind, self.is_large());
        let pointer = |pointee| format!("*{} {pointee}", if param.intent == Intent::In { "const" } else { "mut" });
        let scalar = match self {
            Self::C { abi, .. } => c_scalar(kind, large, abi),
            Self::Sections(_) if kind.fortran == "choice" => "sections::Descriptor",
            _ if self.counts() == Counts::Integer8 && fortran_scalar(kind, large) == "c_int" => "i64",
            _ => fortran_scalar(kind, large),
        };
        let is_by_value = matches!(self, Self::C { .. }) && param.intent == Intent::In && param.length.is_none();
        match scalar {
            "FunctionPointer" => scalar.into(),
            _ if param.intent == Intent::Returned => scalar.into(),
            "c_void" | "c_char" | "ffi::OpaqueStatus" => pointer(scalar),
            // These C types are pointers already, whichever way the data goes.
            _ if kind.c_type(large).ends_with("**") && matches!(self, Self::C { .. }) && param.length.is_none() => {
                scalar.into()
            }
            _ if is_by_value => scalar.into(),
            _ => pointer(scalar),
        }
    }
}

/// The Rust type of one value of a kind in C.
pub fn c_scalar(kind: &ParamKind, large: bool, abi: Abi) -> &'static str {
    match kind.c_type(large) {
        _ if kind.rule == "Status" => "ffi::OpaqueStatus",
        _ if kind.rule == "Callback" => "FunctionPointer",
        "MPI_File" => "ffi::PointerHandle",
        _ if kind.fortran == "handle" && abi == Abi::Mpich => "c_int",
        _ if kind.fortran == "handle" => "ffi::PointerHandle",
        "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order" => "c_int",
        "MPI_Aint" => "ffi::Aint",
        "MPI_Count" => "ffi::Count",
        "MPI_Offset" => "ffi::Offset",
        "double" => "f64",
        "void" | "..." => "c_void",
        "char" => "c_char",
        "void*" => "*mut c_void",
        "int*" => "*mut c_int",
        "char*" => "*mut c_char",
        "char**" => "*mut *mut c_char",
        "char***" => "*mut *mut *mut c_char",
        tool if tool.starts_with("MPI_T_") => "ffi::PointerHandle",
        other => panic!("the C type {other} has no Rust type"),
    }
}

/// The Rust type of one value of a kind in Fortran.
fn fortran_scalar(kind: &ParamKind, large: bool) -> &'static str {
    match kind.fortran {
        _ if kind.is_text() => "c_char",
        _ if kind.widens() && large => c_scalar(kind, large, Abi::Standard),
        "integer" | "logical" | "handle" => "c_int",
        "address" => "ffi::Aint",
        _ => c_scalar(kind, large, Abi::Standard),
    }
}

/// The definition of one entry.
pub fn define(procedure: &ProcedureSpec, entry: EntryPoint, optimised: bool) -> String {
    let (id, function) = (procedure.name.to_uppercase(), procedure.name.to_lowercase());
    let (large, in_fortran) = (entry.is_large(), !matches!(entry, EntryPoint::C { .. }));
    let passed: Vec<_> = match entry {
        EntryPoint::C { .. } => procedure.arguments(large).filter(|param| param.kind.name != "varargs").collect(),
        _ => procedure.fortran_arguments(large).collect(),
    };
    let has_ierror = in_fortran && procedure.has_ierror();
    let texts = passed.iter().filter(|param| in_fortran && param.kind.is_text()).count();
    let hidden: Vec<_> = (0..texts).map(|index| format!("length{index}")).collect();
    let mut params: Vec<_> = passed.iter().map(|param| (format!("a_{}", param.name), entry.rust_type(param))).collect();
    params.extend(
        has_ierror.then(|| {
            ("ierror".into(), if entry.counts() == Counts::Integer8 { "*mut i64" } else { "*mut c_int" }.into())
        }),
    );
    params.extend(hidden.iter().map(|length| (length.clone(), "usize".into())));
    let forwarded = list(&params, |(name, _)| format!("{name} as _"));

    let is_suspect = |param: &ParamSpec| in_fortran && may_be_sentinel(param, entry);
    let word = |param: &ParamSpec| match param.name {
        _ if param.intent == Intent::Returned => "&raw mut result as Word".into(),
        _ if param.kind.name == "detached" && matches!(entry, EntryPoint::Legacy(_)) => {
            "&mut 0_usize as *mut _ as Word".into()
        }
        name if passed.iter().all(|passed| passed.name != name) => "0".into(),
        name if param.kind.rule == "Callback" => format!("a_{name}.map_or(0, |function| function as Word)"),
        name => format!("a_{name} as Word"),
    };
    let element = |param: &ParamSpec| match word(param) {
        word if is_suspect(param) && !procedure.is("hot") => format!("copies::original({word})"),
        word if in_fortran => word,
        word if word.starts_with("a_") && entry.rust_type(param) == "c_int" => {
            format!("Passed {{ int: a_{} }}", param.name)
        }
        word => format!("Passed {{ word: {word} }}"),
    };
    let words = format!("[{}]", list(procedure.params.iter().map(element).chain(hidden), |word| word));
    let start = if in_fortran || procedure.params.is_empty() { "as_ptr()" } else { "as_ptr().cast()" };
    // A function passed by name is called through a shim, which is not inlined.
    let body = format!("#[inline(always)] |call| {function}_inline(call)");
    let inline = |caller: &str| format!("enter_inline(&{id}, {id}_PARAMS, {caller}, {words}.{start}, {body})");
    let is_inline = optimised && procedure.is("hot");
    let binding = format!("LanguageBinding::FORTRAN{}", ["", "_LARGE", "_INTEGER8"][entry.counts() as usize]);
    let call = match entry {
        EntryPoint::C { abi, .. } if is_inline => {
            inline(&format!("Caller {{ large: {large}, ..Caller::c(Abi::{abi:?}) }}"))
        }
        EntryPoint::Fortran(Counts::Plain) if is_inline => inline("Caller::new(LanguageBinding::FORTRAN)"),
        EntryPoint::C { .. } => format!("enter(&{id}, LanguageBinding::c({large}), {words}.{start})"),
        EntryPoint::Legacy(_) | EntryPoint::Fortran(_) => format!("enter(&{id}, {binding}, {words}.{start})"),
        EntryPoint::Sections(_) => format!("sections::enter(&{id}, {binding}, &mut {words}, {})", gaps(procedure)),
    };
    let (result, mut statements) = match procedure.returned() {
        Some(param) if param.kind.name == "seconds" && in_fortran => {
            ("Seconds".into(), format!("let mut result = 0_f64; {call}; result.into()"))
        }
        Some(param) => {
            let result = entry.rust_type(param);
            let statements = format!("let mut result = <{result}>::default(); {call}; result");
            (result, statements)
        }
        None if has_ierror => ("()".into(), format!("report({call}, ierror)")),
        None => ("c_int".into(), call),
    };
    if let (EntryPoint::Sections(counts), true) = (entry, procedure.is("hot")) {
        // Whole arrays, which are the usual case, go straight to the entry that takes addresses.
        let choices = passed.iter().filter(|param| param.kind.fortran == "choice");
        let tests: Vec<_> =
            choices.map(|param| format!("let Some(a_{0}) = sections::whole(a_{0} as Word)", param.name)).collect();
        let plain = EntryPoint::Fortran(counts).symbol(procedure);
        statements = format!("if {} {{ return {plain}({forwarded}); }} {statements}", tests.join(" && "));
    }
    let define = |name: &str, statements: &str| {
        let params = list(&params, |(name, rust_type)| format!("{name}: {rust_type}"));
        format!("#[inline(never)] unsafe extern \"C\" fn {name}({params}) -> {result} {{ {statements} }}\n")
    };
    let suspects: Vec<_> = passed.iter().filter(|param| is_suspect(param)).map(|param| param.name).collect();
    if procedure.is("hot") && !suspects.is_empty() {
        // The body stands apart, so that it keeps no argument across a call for the sake of the rare case.
        let tests: Vec<_> = suspects.iter().map(|name| format!("copies::may_hold(a_{name} as Word)")).collect();
        let originals = each(&suspects, |name| format!("let a_{name} = copies::original(a_{name} as Word); "));
        statements = define("proceed", &statements)
            + "#[cold] "
            + &define("with_originals", &format!("{originals} proceed({forwarded})"))
            + &format!("if {} {{ with_originals({forwarded}) }} else {{ proceed({forwarded}) }}", tests.join(" || "));
    }
    format!("#[unsafe(no_mangle)] {}", define(&entry.symbol(procedure), &statements))
}

/// Whether the word that a Fortran entry gets may be the address of a sentinel. A descriptor's is not.
fn may_be_sentinel(param: &ParamSpec, entry: EntryPoint) -> bool {
    match param.kind.fortran {
        "choice" => !matches!(entry, EntryPoint::Sections(_)),
        _ => matches!(param.kind.name, "status" | "weight" | "errcode" | "argv" | "argvs" | "callback"),
    }
}

/// How a procedure takes an array section that has gaps.
fn gaps(procedure: &ProcedureSpec) -> &'static str {
    let mut choices = procedure.params.iter().filter(|param| param.kind.fortran == "choice");
    match () {
        _ if procedure.is("gaps_ignored") => "Gaps::Ignored",
        _ if procedure.is("gaps_copied") => "Gaps::Copied",
        _ if choices.all(|param| !param.links.is_empty()) => "Gaps::Described",
        _ => "Gaps::Refused",
    }
}
