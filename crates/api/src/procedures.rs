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
pub struct Procedure {
    /// Without the `MPI_`.
    pub name: String,
    pub chapter: &'static str,
    pub params: Vec<Param>,
    /// The name of the Rust function that serves it.
    pub glue: String,
    pub form: Form,
    flags: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone)]
pub struct Param {
    pub name: &'static str,
    pub kind: Kind,
    pub direction: Direction,
    /// What it depends on: a buffer's count and datatype, a text's capacity and length, a callback's type.
    pub links: Vec<&'static str>,
    /// For an array, the parameter that gives its length; empty if the procedure's meaning gives it.
    pub length: Option<&'static str>,
    pub nullable: bool,
    pub large_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    InOut,
    /// The value of a function that returns no error code.
    Returned,
}

/// What a parameter means: a row of `kinds.txt`.
#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    c_types: &'static str,
    pub fortran: &'static str,
    pub rule: &'static str,
}

impl Procedure {
    pub fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// The name with its prefix, as C spells it.
    pub fn c_name(&self) -> String {
        format!("{}_{}", if self.is("extension") { "MPIX" } else { "MPI" }, self.name)
    }

    pub fn has_large_form(&self) -> bool {
        let grows = |param: &Param| param.kind.grows() || param.links == ["User_function"];
        let retired = self.is("removed") || self.is("extension") || self.name.ends_with("_x");
        !retired && (self.params.iter().any(grows) || self.name == "Register_datarep")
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

    pub fn returned(&self) -> Option<&Param> {
        self.params.last().filter(|param| param.direction == Direction::Returned)
    }

    /// What the caller passes, in order.
    pub fn arguments(&self, large: bool) -> impl Iterator<Item = &Param> {
        self.params.iter().filter(move |param| param.direction != Direction::Returned && (large || !param.large_only))
    }

    pub fn fortran_arguments(&self, large: bool) -> impl Iterator<Item = &Param> {
        self.arguments(large).filter(|param| param.kind.fortran != "-")
    }

    pub fn has_ierror(&self) -> bool {
        self.returned().is_none() && !matches!(self.name.as_str(), "Pcontrol" | "F_sync_reg")
    }

    pub fn takes_choice_buffer(&self) -> bool {
        self.params.iter().any(|param| param.kind.fortran == "choice")
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.params.iter().position(|param| param.name == name && param.direction != Direction::Returned)
    }
}

impl Kind {
    pub fn c_type(&self, large: bool) -> &'static str {
        self.c_types.split_once('|').map_or(self.c_types, |types| if large { types.1 } else { types.0 })
    }

    /// Whether its type differs in the `_c` form.
    pub fn grows(&self) -> bool {
        self.c_types.contains('|')
    }

    /// Whether Fortran passes its length as a hidden argument.
    pub fn is_text(&self) -> bool {
        self.fortran.starts_with("text")
    }
}

pub(crate) fn load() -> Vec<Procedure> {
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
                let procedure = Procedure {
                    name: name.into(),
                    chapter,
                    params: params.clone(),
                    glue: glue.unwrap_or(name).to_lowercase(),
                    form: Form::Blocking,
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

fn other_forms(blocking: &Procedure, kinds: &[Kind]) -> [Procedure; 2] {
    let derive = |name, form, more: &[&'static str]| {
        let more = more.iter().map(|text| parse_param(text, kinds));
        let params = blocking.params.iter().cloned().chain(more).collect();
        let is_hot = form == Form::Nonblocking && blocking.is("hot_nonblocking");
        Procedure {
            name,
            form,
            params,
            flags: ["collective"].into_iter().chain(is_hot.then_some("hot")).collect(),
            ..blocking.clone()
        }
    };
    [
        derive(format!("I{}", blocking.name.to_lowercase()), Form::Nonblocking, &["out request"]),
        derive(format!("{}_init", blocking.name), Form::Persistent, &["info: hints", "out request"]),
    ]
}

fn parse_kind(line: &'static str) -> Kind {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, c_types, fortran, rule] => Kind { name, c_types, fortran, rule },
        _ => panic!("a kind has four columns: {line}"),
    }
}

fn parse_param(text: &'static str, kinds: &[Kind]) -> Param {
    let (direction, rest) = match text.split_once(' ') {
        Some(("out", rest)) => (Direction::Out, rest),
        Some(("inout", rest)) => (Direction::InOut, rest),
        Some(("returns", rest)) => (Direction::Returned, rest),
        _ => (Direction::In, text),
    };
    let (rest, length) = split_bracketed(rest.trim_end_matches(['?', '!']), '[');
    let (rest, links) = split_bracketed(rest, '(');
    let (name, kind) = rest.split_once(": ").unwrap_or((rest, rest));
    Param {
        name,
        kind: *kinds.iter().find(|known| known.name == kind).unwrap_or_else(|| panic!("unknown kind in `{text}`")),
        direction,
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
