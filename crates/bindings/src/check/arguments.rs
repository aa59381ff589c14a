//! A call's arguments, by the names that the standard gives them.

use ferry_core::PROC_NULL;

use crate::call::{Arg, Call};
use crate::convert::FromArg;
use crate::procedure::Procedure;

#[derive(Clone, Copy)]
pub struct Arguments {
    pub procedure: &'static Procedure,
    pub call: Call,
}

impl Arguments {
    /// A bad argument gives nothing, and is left for the call itself to refuse.
    pub fn get<T: FromArg>(self, name: &str) -> Option<T> {
        T::from_arg(self.find(name)?).ok()
    }

    pub fn find(self, name: &str) -> Option<Arg> {
        self.call.args().find(|arg| arg.name() == name)
    }

    /// Whether the procedure's name has this part, in any case.
    pub fn is_named(self, part: &str) -> bool {
        self.procedure.name.as_bytes().windows(part.len()).any(|it| it.eq_ignore_ascii_case(part.as_bytes()))
    }

    pub fn is_collective(self) -> bool {
        let has_buffer =
            self.find("sendbuf").is_some() || (self.find("buffer").is_some() && self.find("root").is_some());
        has_buffer && self.find("sendtag").is_none()
    }

    pub fn is_proc_null(self, name: &str) -> bool {
        self.get(name) == Some(PROC_NULL)
    }
}
