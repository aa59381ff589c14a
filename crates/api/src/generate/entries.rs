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
}

impl Entry {
    pub fn symbol(self, procedure: &Procedure) -> String {
        let suffix = match self {
            Self::C { large: false } => "c",
            Self::C { large: true } => "c_large",
            Self::Hot(abi) => abi.name(),
        };
        format!("ferry_{}_{suffix}", procedure.name.to_lowercase())
    }

    fn all(procedure: &Procedure) -> Vec<Self> {
        let mut entries = match () {
            _ if procedure.is("fortran") => Vec::new(),
            _ if procedure.is("hot") => Abi::ALL.map(Self::Hot).into(),
            _ => vec![Self::C { large: false }],
        };
        entries.extend(procedure.has_large_form().then_some(Self::C { large: true }));
        entries
    }
}

/// The whole module. A submodule a chapter keeps the unchanged ones out of an incremental build.
///
/// # Panics
/// If a function's parameters do not fit the procedure that it is named for.
pub fn module(api: &Api, glue: &[Glue]) -> String {
    let names: BTreeSet<_> = api.procedures.iter().flat_map(|p| &p.params).map(|param| param.name).collect();
    let names: Vec<_> = names.into_iter().collect();
    let chapters = each(api.procedures.chunk_by(|a, b| a.chapter == b.chapter), |procedures| {
        let bodies = each(procedures, |procedure| {
            describe(api, procedure, &names, glue.iter().find(|glue| glue.name == procedure.glue))
        });
        let entries = each(procedures, |procedure| each(Entry::all(procedure), |form| entry(procedure, form)));
        format!(
            "mod {} {{ use super::*;\n{bodies}mod entries {{ use super::*;\n{entries}}} }}\n",
            procedures[0].chapter
        )
    });
    format!("pub const NAMES: &str = {:?};\n{chapters}", names.join(" "))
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
        "Param {{ name: {}, width: Width::{width}, rule: Rule::{rule}, by_value: {}, result: {}, \
            links: [{}, {}], hidden: {hidden} }}",
        names.binary_search(&param.name).expect("all names are listed"),
        param.direction == Direction::In && param.length.is_none(),
        param.direction == Direction::Out && param.length.is_none(),
        link(0),
        link(1),
    )
}

/// Calls the glue with what it asks for by name, and stores what it returns in the outputs that are left.
fn body(procedure: &Procedure, glue: &Glue, inline: &str) -> String {
    let position = |name: &str| match name {
        "first" => Some(0),
        "second" => Some(1),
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
            format!("crate::Form::Persistent(call.get({})?)", procedure.params.len() - 2)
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

fn entry(procedure: &Procedure, entry: Entry) -> String {
    let id = procedure.name.to_uppercase();
    let large = matches!(entry, Entry::C { large: true });
    let passed: Vec<_> = procedure.arguments(large).filter(|param| param.kind.name != "varargs").collect();
    let word = |param: &Param| match passed.iter().position(|passed| passed.name == param.name) {
        _ if param.direction == Direction::Returned => "&raw mut result as Word".into(),
        Some(index) => format!("a{index}"),
        None => "0".into(),
    };
    let words = list(&procedure.params, word);
    let call = match entry {
        Entry::C { large } => format!("enter(&{id}, Binding::C {{ large: {large} }}, [{words}].as_ptr())"),
        Entry::Hot(abi) => format!(
            "enter_inline(&{id}, {id}_PARAMS, Caller::c(Abi::{abi:?}), [{words}].as_ptr(), {}_inline)",
            procedure.name.to_lowercase()
        ),
    };
    let (result, statements) = match procedure.returned() {
        None => ("i32", call),
        Some(param) => {
            let result = if param.kind.name == "seconds" { "f64" } else { "Word" };
            (result, format!("let mut result = {result}::default(); {call}; result"))
        }
    };
    let declared = list(0..passed.len(), |index| format!("a{index}: Word"));
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {}({declared}) -> {result} {{ {statements} }}\n",
        entry.symbol(procedure)
    )
}
