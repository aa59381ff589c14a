//! An error on its way to a handler.

use ferry_core::{Class, Error};

use crate::abi::ConstantFamily;
use crate::constants;

/// What glue returns when a plain [`ferry_core::Result`] cannot say enough.
pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure(Box<Details>);

#[derive(Debug)]
struct Details {
    error: Error,
    code: i32,
    owner: Option<u32>,
}

impl Failure {
    /// A code that a user's callback returned, to be passed on as it is.
    pub fn from_callback(code: i32, callback: &str) -> Self {
        let error = Error::new(class_of(code), format_args!("the {callback} returned the error code {code}"));
        Self(Box::new(Details { error, code, owner: None }))
    }

    /// A constant that is no [`Class`], such as `constants::T_ERR_INVALID_INDEX`.
    pub fn from_constant(constant: i32) -> Self {
        let error = Error::new(Class::Other, format_args!("error code {constant}"));
        Self(Box::new(Details { error, code: code_of(constant), owner: None }))
    }

    /// Sends it to the handler of the object with this handle, such as a request's owner.
    pub fn on(mut self, owner: u32) -> Self {
        self.0.owner = Some(owner);
        self
    }

    pub fn error(&self) -> &Error {
        &self.0.error
    }

    /// As the caller's ABI numbers it.
    pub fn code(&self) -> i32 {
        self.0.code
    }

    pub fn owner(&self) -> Option<u32> {
        self.0.owner
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        Self(Box::new(Details { code: code_of(error.class() as i32), error, owner: None }))
    }
}

/// This library's code for one of the standard ABI's. Open MPI lacks the newest classes, and gets their forerunners.
pub fn code_of(constant: i32) -> i32 {
    ConstantFamily::Error.encode(crate::abi::linked(), constant.into()).unwrap_or_else(|| {
        code_of(match constant {
            constants::ERR_ERRHANDLER => constants::ERR_ARG,
            constants::T_ERR_NOT_ACCESSIBLE | constants::T_ERR_NOT_SUPPORTED => constants::T_ERR_INVALID,
            _ => constants::ERR_OTHER,
        })
    })
}

/// The class of one of this library's codes.
pub fn class_of(code: i32) -> Class {
    ConstantFamily::Error.decode(crate::abi::linked(), code.into()).and_then(Class::from_value).unwrap_or(Class::Other)
}
