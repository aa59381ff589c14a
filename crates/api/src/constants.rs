//! The constants and the predefined handles.

use crate::{Abi, lines};

/// Constants that can stand in the same place, such as the special ranks.
pub struct FamilySpec {
    pub name: &'static str,
    pub c_type: &'static str,
    pub constants: Vec<Constant>,
}

pub struct Constant {
    pub name: &'static str,
    values: [Option<i64>; 3],
}

pub struct HandleKind {
    pub name: &'static str,
    /// The null handle comes first.
    pub handles: Vec<HandleSpec>,
}

pub struct HandleSpec {
    pub name: &'static str,
    pub standard: i64,
    /// The exported object whose address is the handle in Open MPI's C interface.
    pub open_mpi_object: Option<&'static str>,
    pub open_mpi_fortran: Option<i64>,
    pub mpich: Option<i64>,
}

impl Constant {
    pub fn value(&self, abi: Abi) -> Option<i64> {
        self.values[abi as usize]
    }

    /// What glue sees: the standard ABI's value, or for one of Open MPI's own constants a number that is far from those.
    pub fn internal(&self) -> i64 {
        let own = self.value(Abi::OpenMpi).map(|value| value + 0x4000_0000);
        self.value(Abi::Standard).or(own).expect("every constant is the standard's or Open MPI's")
    }
}

impl HandleSpec {
    pub fn in_fortran(&self, abi: Abi) -> Option<i64> {
        [Some(self.standard), self.open_mpi_fortran, self.mpich][abi as usize]
    }
}

impl HandleKind {
    pub fn c_type(&self) -> String {
        format!("MPI_{}", crate::generate::camel(self.name))
    }
}

pub(crate) fn families() -> Vec<FamilySpec> {
    let family = |(heading, rows): (&'static str, Vec<Row>)| {
        let (name, c_type) = heading.split_once(' ').unwrap_or((heading, "int"));
        let constant = |row: &Row| Constant { name: row[0], values: [row[1], row[2], row[3]].map(number) };
        FamilySpec { name, c_type, constants: rows.iter().map(constant).collect() }
    };
    sections(include_str!("../table/constants.txt")).into_iter().map(family).collect()
}

pub(crate) fn handles() -> Vec<HandleKind> {
    let handle = |row: &Row| HandleSpec {
        name: row[0],
        standard: number(row[1]).expect("every handle has a value in the standard ABI"),
        open_mpi_object: Some(row[2]).filter(|object| *object != "-"),
        open_mpi_fortran: number(row[3]),
        mpich: number(row[4]).map(|value| i64::from(value as i32)),
    };
    let sections = sections(include_str!("../table/handles.txt"));
    sections.into_iter().map(|(name, rows)| HandleKind { name, handles: rows.iter().map(handle).collect() }).collect()
}

type Row = Vec<&'static str>;

fn sections(text: &'static str) -> Vec<(&'static str, Vec<Row>)> {
    let mut sections = Vec::new();
    for line in lines(text) {
        match line.strip_prefix('[') {
            Some(heading) => sections.push((heading.trim_end_matches(']'), Vec::new())),
            None => sections.last_mut().expect("a heading comes first").1.push(line.split_whitespace().collect()),
        }
    }
    sections
}

fn number(text: &str) -> Option<i64> {
    let parsed = match text.strip_prefix("0x") {
        _ if text == "-" => return None,
        Some(digits) => i64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    Some(parsed.unwrap_or_else(|_| panic!("{text} is not a number")))
}
