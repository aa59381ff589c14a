//! The entry points, as Rust for the bindings.
//!
//! Each procedure becomes a description of its parameters and one *body*, which converts the arguments, calls the glue
//! and stores its results. The body learns the caller's ABI and language at run time, so it is compiled once. An *entry*
//! is a few instructions that put the arguments of one binding into an array and pass them to the body.

use std::collections::BTreeSet;

use super::{camel, each, list};
use crate::{Abi, Api, Direction, Form, Param, Procedure};

/// The signature of a Rust function that serves procedures.
pub struct Glue {
    pub module: String,
    pub name: String,
    /// Each parameter's name and type.
    pub params: Vec<(String, String)>,
}

/// One way into a procedure.
#[derive(Clone, Copy)]
pub enum Entry {
    C {
        large: bool,
    },
    /// The plain C form for one ABI, with the body inline.
    Hot(Abi),
    Fortran {
        large: bool,
    },
    /// For `mpif.h` and `use mpi`, where they differ from `mpi_f08`: they are not told a detached buffer's address.
    Legacy,
    /// For `mpi_f08`, with array descriptors for the choice buffers.
    Sections {
        large: bool,
    },
}

impl Entry {
    pub fn symbol(self, procedure: &Procedure) -> String {
        let suffix = match self {
            Self::C { large: false } => "c",
            Self::C { large: true } => "c_large",
            Self::Hot(abi) => abi.name(),
            Self::Fortran { large: false } => "f",
            Self::Fortran { large: true } => "f_large",
            Self::Legacy => "f_legacy",
            Self::Sections { large: false } => "f_sections",
            Self::Sections { large: true } => "f_sections_large",
        };
        format!("ferry_{}_{suffix}", procedure.name.to_lowercase())
    }

    /// The entry for `mpif.h` and `use mpi`.
    pub fn legacy(procedure: &Procedure) -> Self {
        let detaches = procedure.params.iter().any(|param| param.kind.name == "detached");
        if detaches { Self::Legacy } else { Self::Fortran { large: procedure.is("always_large") } }
    }

    fn all(procedure: &Procedure) -> Vec<Self> {
        let mut entries = match () {
            _ if procedure.is("fortran") => Vec::new(),
            _ if procedure.is("hot") => Abi::ALL.map(Self::Hot).into(),
            _ => vec![Self::C { large: false }],
        };
        entries.extend(procedure.has_large_form().then_some(Self::C { large: true }));
        for &large in procedure.sizes().iter().filter(|_| procedure.in_fortran()) {
            entries.push(Self::Fortran { large });
            entries.extend((procedure.in_f08() && procedure.takes_choice_buffer()).then_some(Self::Sections { large }));
        }
        entries.extend(Some(Self::legacy(procedure)).filter(|entry| matches!(entry, Self::Legacy)));
        entries
    }
}

/// The whole module. A submodule a chapter keeps the unchanged ones out of an incremental build.
/// Unless `optimised`, hot procedures share one body like the rest, which compiles much faster.
///
/// # Panics
/// If a function's parameters do not fit the procedure that it is named for.
pub fn module(api: &Api, glue: &[Glue], optimised: bool) -> String {
    let names: BTreeSet<_> = api.procedures.iter().flat_map(|p| &p.params).map(|param| param.name).collect();
    let names: Vec<_> = names.into_iter().collect();
    let chapters = each(api.procedures.chunk_by(|a, b| a.chapter == b.chapter), |procedures| {
        let bodies = each(procedures, |procedure| {
            describe(api, procedure, &names, glue.iter().find(|glue| glue.name == procedure.glue))
        });
        let entries =
            each(procedures, |procedure| each(Entry::all(procedure), |form| entry(procedure, form, optimised)));
        format!(
            "mod {} {{ use super::*;\n{bodies}#[allow(improper_ctypes_definitions)] mod entries {{ use super::*;\n{entries}}} }}\n",
            procedures[0].chapter
        )
    });
    format!(
        "use crate::fortran::{{copies, seconds::Seconds}};\npub const NAMES: &str = {:?};\n{chapters}",
        names.join(" ")
    )
}

fn describe(api: &Api, procedure: &Procedure, names: &[&str], glue: Option<&Glue>) -> String {
    let (id, function) = (procedure.name.to_uppercase(), procedure.name.to_lowercase());
    let params = list(&procedure.params, |param| describe_param(api, procedure, param, names));
    let errors = match () {
        _ if procedure.is("returns_errors") => "Returned",
        _ if procedure.is("file_errors") => "OnFiles",
        _ => "Raised",
    };
    let required = procedure.params.iter().enumerate().filter(|(_, param)| needs_address(param));
    let required: u32 = required.map(|(index, _)| 1 << index).sum();
    let statements = |inline| glue.map_or("call.unsupported()".into(), |glue| body(procedure, glue, inline));
    let mut text = format!(
        "const {id}_PARAMS: &[Param] = &[{params}];
        static {id}: Procedure = Procedure {{ name: {:?}, params: {id}_PARAMS, required: {required:#b}, \
            errors: Errors::{errors}, body: {function} }};
        fn {function}(call: &Call) -> Outcome {{ {} }}\n",
        procedure.c_name(),
        statements(""),
    );
    if procedure.is("hot") {
        text += &format!(
            "#[inline(always)] fn {function}_inline(call: &Call) -> Outcome {{ \
                call.require({required:#b})?; {} }}\n",
            statements("_inline")
        );
    }
    text
}

/// Whether a null pointer in its place is an error whatever the other arguments say.
fn needs_address(param: &Param) -> bool {
    let writes = matches!(param.direction, Direction::Out | Direction::InOut) && !param.nullable && !param.large_only;
    writes && param.length.is_none() && !matches!(param.kind.fortran, "choice" | "status" | "text")
}

fn describe_param(api: &Api, procedure: &Procedure, param: &Param, names: &[&str]) -> String {
    let kind = &param.kind;
    let narrow = |large| matches!(kind.c_type(large), "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order");
    let width = match kind.fortran {
        "handle" => "Handle",
        _ if narrow(true) => "Int",
        _ if narrow(false) => "Growing",
        "integer" => "IntInFortran",
        _ => "Wide",
    };
    let rule = match kind.rule.split_once('(') {
        Some((rule @ ("NonNegative" | "Size"), class)) => format!("{rule}(Class::{class}"),
        Some(("Handle", kind)) => format!("Handle(Kind::{kind}"),
        Some((rule, family)) => format!("{rule}(Family::{family}"),
        None if kind.rule == "Fint" => format!("Fint(Kind::{})", camel(param.links[0])),
        None if kind.rule == "Text" => {
            let limit = param.links.first().filter(|link| link.starts_with("MPI_")).map(|link| api.constant(link));
            format!("Text({:?})", Abi::ALL.map(|abi| limit.and_then(|limit| limit.value(abi)).unwrap_or(0)))
        }
        None => kind.rule.into(),
    };
    let link = |index: usize| {
        let name = param.length.or(param.links.get(index).copied()).filter(|_| kind.name != "fint");
        name.and_then(|name| procedure.position(name)).map_or("NONE".into(), |position| position.to_string())
    };
    // Fortran's hidden lengths follow the parameters.
    let texts_before = procedure.params.iter().take_while(|other| other.name != param.name);
    let hidden = procedure.params.len() + texts_before.filter(|other| other.kind.is_text()).count();
    format!(
        "Param {{ name: {}, width: Width::{width}, rule: Rule::{rule}, by_value: {}, result: {}, choice: {}, \
            links: [{}, {}], hidden: {hidden} }}",
        names.binary_search(&param.name).expect("all names are listed"),
        param.direction == Direction::In && param.length.is_none(),
        param.direction == Direction::Out && param.length.is_none(),
        kind.fortran == "choice",
        link(0),
        link(1),
    )
}

/// Calls the glue with what it asks for by name, and stores what it returns in the outputs that are left.
fn body(procedure: &Procedure, glue: &Glue, inline: &str) -> String {
    let position = |name: &str| match name {
        "first" => Some(0),
        "second" => Some(1),
        "target" => procedure.position("target_rank"),
        _ => procedure.position(name.trim_start_matches('_')),
    };
    let argument = |(name, rust_type): &(String, String)| match (name.trim_start_matches('_'), position(name)) {
        (_, Some(index)) => {
            let get = |owned| format!("call.get{inline}::<{owned}>({index})?");
            match rust_type.strip_prefix('&') {
                Some("str") => format!("&{}", get("String")),
                Some(slice) if slice.starts_with('[') => format!("&{}", get("Vec<_>")),
                Some("Buffer") => format!("&{}", get("_")),
                _ => get("_"),
            }
        }
        ("caller", _) => "call.caller".into(),
        ("process", _) => "crate::world::process()?".into(),
        ("form", _) if procedure.form == Form::Persistent => {
            // No hint has any effect, but the handle is checked.
            format!(
                "call.get::<ferry_core::info::Info>({}).map(|_| crate::Form::Persistent)?",
                procedure.params.len() - 2
            )
        }
        ("form", _) => format!("crate::Form::{:?}", procedure.form),
        _ => panic!("calls::{}::{}: {} has no parameter `{name}`", glue.module, glue.name, procedure.c_name()),
    };
    let is_left = |(index, param): &(usize, &Param)| {
        matches!(param.direction, Direction::Out | Direction::Returned)
            && !matches!(param.kind.name, "buffer" | "text_length")
            && !glue.params.iter().any(|(name, _)| position(name) == Some(*index))
    };
    let outputs: Vec<_> = procedure.params.iter().enumerate().filter(is_left).map(|(index, _)| index).collect();
    let pattern = match outputs[..] {
        [] if procedure.is("collective") => "_".into(),
        [only] => format!("r{only}"),
        _ => format!("({})", list(&outputs, |index| format!("r{index}"))),
    };
    format!(
        "let {pattern} = calls::{}::{}({})?; {}Ok(())",
        glue.module,
        glue.name,
        list(&glue.params, argument),
        each(&outputs, |index| format!("call.put{inline}({index}, r{index})?; "))
    )
}

fn entry(procedure: &Procedure, entry: Entry, optimised: bool) -> String {
    let (id, function) = (procedure.name.to_uppercase(), procedure.name.to_lowercase());
    let passed: Vec<_> = match entry {
        Entry::Hot(_) => procedure.arguments(false).collect(),
        Entry::C { large } => procedure.arguments(large).filter(|param| param.kind.name != "varargs").collect(),
        Entry::Legacy => procedure.fortran_arguments(false).collect(),
        Entry::Fortran { large } | Entry::Sections { large } => procedure.fortran_arguments(large).collect(),
    };
    let in_fortran = !matches!(entry, Entry::C { .. } | Entry::Hot(_));
    let has_ierror = in_fortran && procedure.has_ierror();
    let texts = passed.iter().filter(|param| in_fortran && param.kind.is_text()).count();
    let arguments = (0..passed.len()).map(|index| format!("a{index}"));
    let hidden: Vec<_> = (0..texts).map(|index| format!("length{index}")).collect();
    let arguments: Vec<_> = arguments.chain(has_ierror.then(|| "ierror".into())).chain(hidden.clone()).collect();

    let word = |param: &Param| match passed.iter().position(|passed| passed.name == param.name) {
        _ if param.direction == Direction::Returned => "&raw mut result as Word".into(),
        _ if param.kind.name == "detached" && matches!(entry, Entry::Legacy) => "&mut 0_usize as *mut _ as Word".into(),
        Some(index) => format!("a{index}"),
        None => "0".into(),
    };
    let words = format!("[{}]", list(procedure.params.iter().map(word).chain(hidden), |word| word));
    // A function passed by name is called through a shim, which is not inlined.
    let body = format!("#[inline(always)] |call| {function}_inline(call)");
    let inline = |caller| format!("enter_inline(&{id}, {id}_PARAMS, {caller}, {words}.as_ptr(), {body})");
    let call = match entry {
        Entry::Hot(_) if !optimised => format!("enter(&{id}, Binding::c(false), {words}.as_ptr())"),
        Entry::Hot(abi) => inline(format!("Caller::c(Abi::{abi:?})")),
        Entry::Fortran { large: false } if optimised && procedure.is("hot") => {
            inline("Caller::new(Binding::fortran(false))".into())
        }
        // mpi4py calls nothing but the `_c` forms.
        Entry::C { large: true } if optimised && procedure.is("hot") => inline("Caller::new(Binding::c(true))".into()),
        Entry::C { large } => format!("enter(&{id}, Binding::c({large}), {words}.as_ptr())"),
        Entry::Legacy => format!("enter(&{id}, Binding::fortran(false), {words}.as_ptr())"),
        Entry::Fortran { large } => format!("enter(&{id}, Binding::fortran({large}), {words}.as_ptr())"),
        Entry::Sections { large } => format!("sections::enter(&{id}, {large}, &mut {words}, {})", gaps(procedure)),
    };
    let (result, mut statements) = match procedure.returned() {
        Some(param) if param.kind.name == "seconds" && in_fortran => {
            ("Seconds", format!("let mut result = 0_f64; {call}; result.into()"))
        }
        Some(param) => {
            let result = if param.kind.name == "seconds" { "f64" } else { "Word" };
            (result, format!("let mut result = {result}::default(); {call}; result"))
        }
        None if has_ierror => ("()", format!("report({call}, ierror)")),
        None => ("i32", call),
    };
    if let (Entry::Sections { large }, true) = (entry, procedure.is("hot")) {
        // Whole arrays, which are the usual case, go straight to the entry that takes addresses.
        let choices = (0..passed.len()).filter(|index| passed[*index].kind.fortran == "choice");
        let choices: Vec<_> = choices.map(|index| format!("let Some(a{index}) = sections::whole(a{index})")).collect();
        let (plain, arguments) = (Entry::Fortran { large }.symbol(procedure), arguments.join(", "));
        statements = format!("if {} {{ return {plain}({arguments}); }} {statements}", choices.join(" && "));
    }
    let define = |name: &str, statements: &str| {
        let params = list(&arguments, |argument| format!("{argument}: Word"));
        format!("#[inline(never)] unsafe extern \"C\" fn {name}({params}) -> {result} {{ {statements} }}\n")
    };
    let suspects: Vec<_> =
        (0..passed.len()).filter(|&index| in_fortran && may_be_sentinel(passed[index], entry)).collect();
    let originals = each(&suspects, |index| format!("let a{index} = copies::original(a{index}); "));
    statements = if procedure.is("hot") && !suspects.is_empty() {
        // The body stands apart, so that it keeps no argument across a call for the sake of the rare case.
        let tests: Vec<_> = suspects.iter().map(|index| format!("copies::may_hold(a{index})")).collect();
        let (tests, arguments) = (tests.join(" || "), arguments.join(", "));
        define("proceed", &statements)
            + "#[cold] "
            + &define("with_originals", &format!("{originals} proceed({arguments})"))
            + &format!("if {tests} {{ with_originals({arguments}) }} else {{ proceed({arguments}) }}")
    } else {
        originals + &statements
    };
    format!("#[unsafe(no_mangle)] {}", define(&entry.symbol(procedure), &statements))
}

/// Whether the word that a Fortran entry gets may be the address of a sentinel. A descriptor's is not.
fn may_be_sentinel(param: &Param, entry: Entry) -> bool {
    match param.kind.fortran {
        "choice" => !matches!(entry, Entry::Sections { .. }),
        _ => matches!(param.kind.name, "status" | "weight" | "errcode" | "argv" | "argvs" | "callback"),
    }
}

/// How a procedure takes an array section that has gaps.
fn gaps(procedure: &Procedure) -> &'static str {
    let choices = procedure.params.iter().filter(|param| param.kind.fortran == "choice");
    let are_described = choices.clone().all(|param| !param.links.is_empty());
    let name = procedure.name.as_str();
    match procedure.chapter {
        _ if matches!(name, "Get_address" | "F_sync_reg") || name.ends_with("_end") => "Gaps::Ignored",
        "p2p" | "rma" | "io" if are_described => "Gaps::Described",
        "collectives" if procedure.glue == "bcast" => "Gaps::Described",
        "collectives" | "datatypes" | "ops" => "Gaps::Copied",
        _ => "Gaps::Refused",
    }
}
