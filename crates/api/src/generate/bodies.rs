//! The procedures, as Rust for the bindings.
//!
//! Each becomes a description of its parameters and one *body*, which converts the arguments, calls the glue and stores
//! its results. The body learns the caller's ABI and language at run time, so it is compiled once for all entry points.

use std::collections::BTreeSet;

use super::entries::{self, EntryPoint};
use super::{camel, each, list};
use crate::{Abi, Api, Intent, ParamSpec, ProcedureSpec};

/// A Rust function that serves procedures. The types of its parameters are left to the compiler.
pub struct Glue {
    pub module: String,
    pub name: String,
    pub params: Vec<String>,
}

/// The whole module. Each chapter is a submodule, so that an incremental build skips the unchanged ones.
/// Unless `optimised`, hot procedures share one body like the rest, which compiles much faster.
///
/// # Panics
/// If a procedure has no glue, or glue no procedure.
pub fn module(api: &Api, glue: &[Glue], optimised: bool) -> String {
    for Glue { module, name, .. } in glue {
        let serves = |procedure: &ProcedureSpec| procedure.glue == *name && !procedure.is("unsupported");
        assert!(api.procedures.iter().any(serves), "calls::{module}::{name} serves no procedure of the table");
    }
    let names: BTreeSet<_> = api.procedures.iter().flat_map(|p| &p.params).map(|param| param.name).collect();
    let names: Vec<_> = names.into_iter().collect();
    let chapters = each(api.procedures.chunk_by(|a, b| a.chapter == b.chapter), |procedures| {
        let bodies = each(procedures, |procedure| {
            describe(api, procedure, &names, glue.iter().find(|glue| glue.name == procedure.glue))
        });
        let entries = each(procedures, |procedure| {
            each(EntryPoint::all(procedure), |entry| entries::define(procedure, entry, optimised))
        });
        format!(
            "mod {} {{ use super::*;\n{bodies}#[allow(improper_ctypes_definitions)] mod entries {{ use super::*;\n{entries}}} }}\n",
            procedures[0].chapter
        )
    });
    let names = names.join(" ");
    format!("use crate::fortran::{{copies, seconds::Seconds}};\npub const NAMES: &str = {names:?};\n{chapters}")
}

fn describe(api: &Api, procedure: &ProcedureSpec, names: &[&str], glue: Option<&Glue>) -> String {
    let (id, function) = (procedure.name.to_uppercase(), procedure.name.to_lowercase());
    let params = list(&procedure.params, |param| describe_param(api, procedure, param, names));
    assert!(glue.is_some() || procedure.is("unsupported"), "{} has no glue `{}`", procedure.c_name(), procedure.glue);
    let variant = |by_flag: &[(&str, &'static str)]| by_flag.iter().find(|row| procedure.is(row.0)).map(|row| row.1);
    let errors = variant(&[("returns_errors", "Returned"), ("file_errors", "OnFiles")]).unwrap_or("Raised");
    let requests = [("persistent", "MakesPersistent"), ("starts", "Starts"), ("frees_request", "Frees")];
    let requests = variant(&requests).unwrap_or("Other");
    let required = procedure.params.iter().enumerate().filter(|(_, param)| needs_address(param));
    let required: u32 = required.map(|(index, _)| 1 << index).sum();
    let statements = |inline| glue.map_or("call.unsupported()".into(), |glue| body(procedure, glue, inline));
    let mut text = format!(
        "const {id}_PARAMS: &[Param] = &[{params}];
        static {id}: Procedure = Procedure {{ name: {:?}, params: {id}_PARAMS, required: {required:#b}, \
            errors: Errors::{errors}, requests: RequestUse::{requests}, body: {function} }};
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
fn needs_address(param: &ParamSpec) -> bool {
    let writes = matches!(param.intent, Intent::Out | Intent::InOut) && !param.nullable && !param.large_only;
    writes && param.length.is_none() && !matches!(param.kind.fortran, "choice" | "status" | "text")
}

fn describe_param(api: &Api, procedure: &ProcedureSpec, param: &ParamSpec, names: &[&str]) -> String {
    let kind = &param.kind;
    let narrow = |large| entries::c_scalar(kind, large, Abi::Standard) == "c_int";
    let width = match kind.fortran {
        "handle" => "Handle",
        _ if narrow(true) => "Int",
        _ if narrow(false) => "Growing",
        "integer" => "IntInFortran",
        _ => "Wide",
    };
    let rule = match kind.rule.split_once('(') {
        Some((rule @ ("NonNegative" | "Size"), class)) => format!("{rule}(Class::{class}"),
        Some(("Handle", kind)) => format!("Handle(ObjectKind::{kind}"),
        Some((rule, family)) => format!("{rule}(ConstantFamily::{family}"),
        None if kind.rule == "Fint" => format!("Fint(ObjectKind::{})", camel(param.links[0])),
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
        "Param {{ name: {}, width: ArgWidth::{width}, rule: Rule::{rule}, by_value: {}, result: {}, choice: {}, \
            links: [{}, {}], hidden: {hidden} }}",
        names.binary_search(&param.name).expect("all names are listed"),
        param.intent == Intent::In && param.length.is_none(),
        param.intent == Intent::Out && param.length.is_none(),
        kind.fortran == "choice",
        link(0),
        link(1),
    )
}

/// Calls the glue with what it asks for, and stores what it returns in the outputs that are left.
fn body(procedure: &ProcedureSpec, glue: &Glue, inline: &str) -> String {
    let Glue { module, name: function, .. } = glue;
    let position = |name: &str| procedure.position(name.trim_start_matches('_'));
    // The compiler infers the glue's type for each of these constants, which panics if the type does not fit.
    let checked = |how: &str, index: usize| {
        let param = &procedure.params[index];
        let shape = match param.length {
            None => "ONE",
            Some("") => "UNCOUNTED",
            Some(_) => "COUNTED",
        };
        let intent = match param.intent {
            Intent::In => "IN",
            Intent::InOut => "INOUT",
            Intent::Out | Intent::Returned => "OUT",
        };
        let complaint = format!("{module}::{function} does not fit `{}` of {}", param.name, procedure.c_name());
        let params = format!("{}_PARAMS", procedure.name.to_uppercase());
        format!("const {{ fit::{how}({params}, {index}, fit::{shape} | fit::{intent}, {complaint:?}) }}")
    };
    let argument = |name: &String| match position(name) {
        Some(index) => format!("call.get{inline}({}, &mut None)?", checked("taken", index)),
        None => format!("FromCall::from_call(call, Form::{:?})?", procedure.form),
    };
    let is_left = |(index, param): &(usize, &ParamSpec)| {
        matches!(param.intent, Intent::Out | Intent::Returned)
            && !matches!(param.kind.name, "buffer" | "text_length")
            && !glue.params.iter().any(|name| position(name) == Some(*index))
    };
    let outputs: Vec<_> = procedure.params.iter().enumerate().filter(is_left).map(|(index, _)| index).collect();
    let pattern = match outputs[..] {
        [] if procedure.is("collective") => "_".into(),
        [only] => format!("r{only}"),
        _ => format!("({})", list(&outputs, |index| format!("r{index}"))),
    };
    let stores = each(&outputs, |index| format!("call.put{inline}({}, r{index})?; ", checked("returned", *index)));
    format!("let {pattern} = calls::{module}::{function}({})?; {stores}Ok(())", list(&glue.params, argument))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "MPI_Bsend has no glue")]
    fn a_procedure_needs_glue() {
        module(&Api::load(), &[], false);
    }

    #[test]
    #[should_panic(expected = "p2p::sned serves no procedure")]
    fn glue_needs_a_procedure() {
        module(&Api::load(), &[Glue { module: "p2p".into(), name: "sned".into(), params: Vec::new() }], false);
    }
}
