//! The glue: the plain functions that serve the procedures, in a file for each chapter.
//!
//! A `pub fn` in this folder serves the procedure of the same name, in lower case and without `MPI_`, in its plain and
//! `_c` forms, for every ABI and for Fortran. The build script finds it; helpers are therefore private or `pub(crate)`.
//! The build fails for a procedure without glue (unless the table calls it `unsupported`), for glue without a procedure,
//! and for a type that does not fit its parameter ([`crate::convert::fit`]; `cargo check` does not get that far).
//!
//! ```ignore
//! // Comm_split
//! //     comm, color: int, key: int, out newcomm: comm
//! pub fn comm_split(comm: &Arc<Comm>, color: i32, key: i32) -> Result<Option<Arc<Comm>>> { ... }
//! ```
//!
//! **Parameters are chosen by their names** or aliases in the table (`crates/api/table`), in any order. Leave out what you do not
//! need; begin a name with `_` to have it only checked. **The outputs that you do not name are what you return**, as a
//! tuple in the table's order if there are several. Return a `Result`, or an [`Outcome`](crate::Outcome) to choose
//! the handler or the code. Constants have the standard ABI's values ([`crate::constants`]) in both directions.
//!
//! | ObjectKind in the table | Take | Return |
//! |---|---|---|
//! | numbers, ranks, constants | any integer type; negative counts are already refused | the same, or an `Option` for `MPI_UNDEFINED` |
//! | `flag` | `bool` | `bool` |
//! | `comm`, `datatype`, ... | `&Comm`, `&Arc<Comm>`, `&Datatype`, ...; `Option<&_>` if it may be null; `&Entry<_>` for its id and attributes | the value, which gets a handle and inherits an error handler; an `Option` for null; a `Handle<_>` that exists |
//! | `inout` handle that is freed | [`Freed<T>`](crate::Freed) | |
//! | `info`, `hints` | `Info`, a copy | `Info` |
//! | `request` | `Request`; `Option<Request>` if it may be null | the same |
//! | `message` | `Option<Message>`, `None` for `MPI_MESSAGE_NO_PROC`; to null it, take it again by an alias, as `Out<AnyHandle>` | the same |
//! | `buffer(count, datatype)` | `Buffer` or `&Buffer`; `Option<Buffer>`, `None` for `MPI_IN_PLACE` | never returned |
//! | any `buffer`, `attached` | `Address`; `Option<Address>`, `None` for `MPI_IN_PLACE` or `MPI_BUFFER_AUTOMATIC` | |
//! | `memory`, `detached` | | `Address`; `Option<Address>` |
//! | `pointer` | `isize` | `isize` |
//! | `kind[length]` | `&[T]`, `Vec<T>`, or [`Array<T>`](crate::Array) in place | `Vec<T>`, cut to the length |
//! | `kind[]` | `Array<T>`, then `.take(n)`; `Option<Array<T>>`, `None` for `MPI_UNWEIGHTED` | `Vec<T>` |
//! | `status` | [`Statuses`](crate::Statuses), for one or an array; `RawStatus` if it must be there | `Status`, whose error is then raised; an `Option` to leave it |
//! | `text` | `&str`, `String`, `OsString`, `PathBuf` | `String`, `OsString`, an `Option` to leave it; its `text_length` is set for you |
//! | `argv`, `commands`, `argvs` | `Vec<_>`, `Vec<Vec<_>>` of those | |
//! | `callback` | [`Callback`](crate::Callback), or an `Option` | |
//!
//! Three wrappers go around any of these: [`Lazy<T>`](crate::Lazy) for an argument that may be garbage on this rank,
//! [`InOut<T>`](crate::InOut), and [`Out<T>`](crate::Out) for a result that you store yourself.
//!
//! A parameter whose name is not in the table is chosen by its type ([`FromCall`](crate::convert::FromCall)):
//! `&Arc<Process>`, `Caller`, or `Form`, with which one function serves a collective's three forms and returns
//! `Option<Request>`. A type may also stand for several parameters, as `TargetBuffer` does for a rank and the three
//! after it, and so let procedures share their glue. Mark the glue of a procedure that the table calls `hot` with
//! `#[inline]`.
//!
//! A new kind of object takes one line in `objects.rs` and one in `convert/fit.rs`. To duplicate an object with its
//! attributes, return what [`crate::attributes::duplicate`] gives.

// Only the generated bodies call these functions, with addresses that the standard has the user vouch for.
#![allow(clippy::not_unsafe_ptr_arg_deref, clippy::duplicate_underscore_argument)]

pub mod attributes;
pub mod collectives;
pub mod communicators;
pub mod datatypes;
pub mod dynamic;
pub mod environment;
pub mod errors;
pub mod file_access;
pub mod files;
pub mod groups;
pub mod info;
pub mod language;
pub mod one_sided;
pub mod ops;
pub mod p2p;
pub mod pack;
pub mod partitioned;
pub mod requests;
pub mod resilience;
pub mod status;
pub mod tool_events;
pub mod tool_variables;
pub mod tools;
pub mod topologies;
pub mod windows;
