//! The one description of MPI's interface, and everything that is generated from it.
//!
//! The files under `table/` list the procedures (a file a chapter), the [kinds](ParamKind) of parameter, and the constants
//! and predefined handles with their values in each ABI. An entry looks like this:
//!
//! ```text
//! Irecv | hot
//!     out buf: buffer(count, datatype), count, datatype, source: rank, tag, comm, out request
//! ```
//!
//! The first line names one or more procedures that share their parameters; flags follow the bar.
//!
//! | Flag | Meaning |
//! |---|---|
//! | `collective` | also has a nonblocking and a persistent form |
//! | `hot` | in a release build, compiled for each ABI and for Fortran, with every conversion inline |
//! | `hot_nonblocking` | so is this collective's nonblocking form |
//! | `c`, `fortran` | exists in that language only |
//! | `deprecated` | not in `mpi_f08` |
//! | `removed` | from MPI-1: not in `mpi_f08`, and no `_c` form |
//! | `extension` | named `MPIX_` |
//! | `hidden` | exists so that prebuilt programs load, and is not in `mpi.h` |
//! | `always_large` | the count is an `MPI_Count` everywhere but in the standard ABI's plain C form |
//! | `file_errors`, `returns_errors` | errors go to `MPI_FILE_NULL`'s handler, or to none |
//! | `persistent`, `starts`, `frees_request` | makes a persistent request, starts such requests, or frees a request |
//! | `gaps_copied`, `gaps_ignored` | a Fortran array section with gaps is copied, or only its address counts; otherwise it becomes a datatype, or is refused if the buffer has none |
//! | `unsupported` | has no glue, and raises `MPI_ERR_UNSUPPORTED_OPERATION` |
//! | `= Name` | served by the Rust function `name` |
//!
//! A parameter is `[out | inout | returns] name: kind`, or just the kind where that is its name too. Then may come, in
//! this order: the parameters or constants that it depends on, in parentheses; `[length]` or `[]` for an array; `?` if
//! its address may be null; `!` if only the `_c` form has it. `name as alias` gives a parameter a second name for the
//! glue: one that several procedures have in common, or one under which to take the same argument as a second type.

mod constants;
pub mod generate;
mod procedures;

pub use constants::{Constant, FamilySpec, HandleKind, HandleSpec};
pub use ferry_abi::Abi;
pub use procedures::{FormSpec, Intent, ParamKind, ParamSpec, ProcedureSpec};

/// The whole table.
pub struct Api {
    pub procedures: Vec<ProcedureSpec>,
    pub families: Vec<FamilySpec>,
    pub handles: Vec<HandleKind>,
}

impl Api {
    /// Reads the table, which is compiled in.
    ///
    /// # Panics
    /// If the table is malformed, naming the entry.
    pub fn load() -> Self {
        Self { procedures: procedures::load(), families: constants::families(), handles: constants::handles() }
    }

    fn all_handles(&self) -> impl Iterator<Item = (&HandleKind, &HandleSpec)> {
        self.handles.iter().flat_map(|kind| kind.handles.iter().map(move |handle| (kind, handle)))
    }

    pub fn constant(&self, name: &str) -> &Constant {
        let mut constants = self.families.iter().flat_map(|family| &family.constants);
        constants.find(|constant| constant.name == name).unwrap_or_else(|| panic!("the table has no constant {name}"))
    }
}

/// The lines of a table file, without blank ones and comments.
fn lines(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
}
