//! The procedures and their parameters.

use crate::lines;

macro_rules! chapters {
    ($($name:literal)+) => { [$(($name, include_str!(concat!("../table/", $name, ".mpi")))),+] };
}

const CHAPTERS: &[(&str, &str)] = &chapters! {
    "p2p" "requests" "status" "partitioned" "datatypes" "collectives" "ops" "groups" "communicators" "attributes"
    "topologies" "environment" "errors" "info" "spawn" "rma" "io" "tools" "language" "extensions"
};

#[derive(Clone)]
pub struct ProcedureSpec {
    /// Without the `MPI_`.
    pub name: String,
    pub chapter: &'static str,
    pub params: Vec<ParamSpec>,
    /// The name of the Rust function that serves it.
    pub glue: String,
    pub form: FormSpec,
    flags: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FormSpec {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone)]
pub struct ParamSpec {
    pub name: &'static str,
    /// A second name by which glue can ask for it.
    pub alias: Option<&'static str>,
    pub kind: ParamKind,
    pub intent: Intent,
    /// What it depends on: a buffer's count and datatype, a text's capacity and length, a callback's type.
    pub links: Vec<&'static str>,
    /// For an array, the parameter that gives its length; empty if the procedure's meaning gives it.
    pub length: Option<&'static str>,
    pub nullable: bool,
    pub large_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    In,
    Out,
    InOut,
    /// The value of a function that returns no error code.
    Returned,
}

/// What a parameter means: a row of `kinds.txt`.
#[derive(Clone, Copy)]
pub struct ParamKind {
    pub name: &'static str,
    c_types: &'static str,
    pub fortran: &'static str,
    pub rule: &'static str,
}

impl ProcedureSpec {
    pub fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// The name with its prefix, as C spells it.
    pub fn c_name(&self) -> String {
        format!("{}_{}", if self.is("extension") { "MPIX" } else { "MPI" }, self.name)
    }

    /// How its symbols in Fortran start. Only a procedure with an `ierror` has a second one, for integers of 8 bytes.
    pub fn fortran_stem(&self, integer8: bool) -> String {
        self.c_name() + if integer8 && self.has_ierror() { "8" } else { "" }
    }

    pub fn has_large_form(&self) -> bool {
        let widens = |param: &ParamSpec| param.kind.widens() || param.links == ["User_function"];
        let retired = self.is("removed") || self.is("extension") || self.name.ends_with("_x");
        !retired && (self.params.iter().any(widens) || self.name == "Register_datarep")
    }

    /// The forms that exist, each as whether it is the large one.
    pub fn sizes(&self) -> &'static [bool] {
        if self.has_large_form() { &[false, true] } else { &[false] }
    }

    pub fn in_fortran(&self) -> bool {
        !self.is("c")
    }

    pub fn in_f08(&self) -> bool {
        self.in_fortran() && !self.is("deprecated") && !self.is("removed")
    }

    pub fn returned(&self) -> Option<&ParamSpec> {
        self.params.last().filter(|param| param.intent == Intent::Returned)
    }

    /// What the caller passes, in order.
    pub fn arguments(&self, large: bool) -> impl Iterator<Item = &ParamSpec> {
        self.params.iter().filter(move |param| param.intent != Intent::Returned && (large || !param.large_only))
    }

    pub fn fortran_arguments(&self, large: bool) -> impl Iterator<Item = &ParamSpec> {
        self.arguments(large).filter(|param| param.kind.fortran != "-")
    }

    pub fn has_ierror(&self) -> bool {
        self.returned().is_none() && !matches!(self.name.as_str(), "Pcontrol" | "F_sync_reg")
    }

    pub fn takes_choice_buffer(&self) -> bool {
        self.params.iter().any(|param| param.kind.fortran == "choice")
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let is_named = |param: &ParamSpec| param.name == name || param.alias == Some(name);
        self.params.iter().position(|param| is_named(param) && param.intent != Intent::Returned)
    }
}

impl ParamKind {
    pub fn c_type(&self, large: bool) -> &'static str {
        self.c_types.split_once('|').map_or(self.c_types, |types| if large { types.1 } else { types.0 })
    }

    /// Whether its type differs in the `_c` form.
    pub fn widens(&self) -> bool {
        self.c_types.contains('|')
    }

    /// Whether Fortran passes its length as a hidden argument.
    pub fn is_text(&self) -> bool {
        self.fortran.starts_with("text")
    }
}

pub(crate) fn load() -> Vec<ProcedureSpec> {
    let kinds: Vec<_> = lines(include_str!("../table/kinds.txt")).map(parse_kind).collect();
    let mut procedures = Vec::new();
    for (chapter, text) in CHAPTERS {
        let mut lines = lines(text).peekable();
        while let Some(heading) = lines.next() {
            let indented = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' ')));
            let params: Vec<_> = indented.flat_map(split_list).map(|text| parse_param(text, &kinds)).collect();
            let (names, rest) = heading.split_once('|').unwrap_or((heading, ""));
            let (flags, glue) = rest.split_once('=').map_or((rest, None), |(flags, glue)| (flags, Some(glue.trim())));
            for name in split_list(names) {
                let procedure = ProcedureSpec {
                    name: name.into(),
                    chapter,
                    params: params.clone(),
                    glue: glue.unwrap_or(name).to_lowercase(),
                    form: FormSpec::Blocking,
                    flags: flags.split_whitespace().collect(),
                };
                let others = procedure.is("collective").then(|| other_forms(&procedure, &kinds));
                procedures.push(procedure);
                procedures.extend(others.into_iter().flatten());
            }
        }
    }
    procedures
}

fn other_forms(blocking: &ProcedureSpec, kinds: &[ParamKind]) -> [ProcedureSpec; 2] {
    let derive = |name, form, flag: Option<&'static str>, more: &[&'static str]| {
        let more = more.iter().map(|text| parse_param(text, kinds));
        let params = blocking.params.iter().cloned().chain(more).collect();
        let flags = blocking.flags.iter().copied().filter(|flag| *flag != "hot").chain(flag).collect();
        ProcedureSpec { name, form, params, flags, ..blocking.clone() }
    };
    let (name, hot) = (&blocking.name, blocking.is("hot_nonblocking").then_some("hot"));
    [
        derive(format!("I{}", name.to_lowercase()), FormSpec::Nonblocking, hot, &["out request"]),
        derive(format!("{name}_init"), FormSpec::Persistent, Some("persistent"), &["info: hints", "out request"]),
    ]
}

fn parse_kind(line: &'static str) -> ParamKind {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, c_types, fortran, rule] => ParamKind { name, c_types, fortran, rule },
        _ => panic!("a kind has four columns: {line}"),
    }
}

fn parse_param(text: &'static str, kinds: &[ParamKind]) -> ParamSpec {
    let (intent, rest) = match text.split_once(' ') {
        Some(("out", rest)) => (Intent::Out, rest),
        Some(("inout", rest)) => (Intent::InOut, rest),
        Some(("returns", rest)) => (Intent::Returned, rest),
        _ => (Intent::In, text),
    };
    let (rest, length) = split_bracketed(rest.trim_end_matches(['?', '!']), '[');
    let (rest, links) = split_bracketed(rest, '(');
    let (names, kind) = rest.split_once(": ").map_or((rest, None), |(names, kind)| (names, Some(kind)));
    let (name, alias) = names.split_once(" as ").map_or((names, None), |(name, alias)| (name, Some(alias)));
    let kind = kind.unwrap_or(name);
    ParamSpec {
        name,
        alias,
        kind: *kinds.iter().find(|known| known.name == kind).unwrap_or_else(|| panic!("unknown kind in `{text}`")),
        intent,
        links: links.into_iter().flat_map(split_list).collect(),
        length,
        nullable: text.ends_with('?'),
        large_only: text.ends_with('!'),
    }
}

/// Splits `a[b]` into `a` and `b`.
fn split_bracketed(text: &'static str, opening: char) -> (&'static str, Option<&'static str>) {
    text.split_once(opening).map_or((text, None), |(before, inside)| (before, Some(&inside[..inside.len() - 1])))
}

/// Splits at the commas outside parentheses.
fn split_list(text: &'static str) -> impl Iterator<Item = &'static str> {
    let mut nested = false;
    let separates = move |letter| {
        nested = letter == '(' || (nested && letter != ')');
        letter == ',' && !nested
    };
    text.split(separates).map(str::trim).filter(|item| !item.is_empty())
}
