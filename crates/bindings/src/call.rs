//! One call of a procedure: its arguments as machine words, and how to read them.

use std::ffi::c_int;
use std::sync::LazyLock;

use ferry_core::{Class, Error, Result, error};

use crate::abi::{Caller, ObjectKind};
use crate::convert::fit::Checked;
use crate::convert::{GlueParam, ToArg};
use crate::generated::NAMES;
use crate::procedure::{ArgWidth, NONE, Param, Rule};
use crate::{Outcome, watch};

/// An address, or a number as wide as one.
pub type Word = usize;

/// An element of the array in which a C entry point hands over its arguments. Widening an `int` would cost an instruction.
#[repr(C)]
pub union Passed {
    pub int: c_int,
    pub word: Word,
}

const _: () = assert!(size_of::<Word>() == 8 && cfg!(target_endian = "little"));

/// That a `Call` exists says that its words fit its parameters, and that the pointers among them are null or valid as
/// the standard requires. The conversions rest on this.
#[derive(Clone, Copy)]
pub struct Call {
    words: *const Word,
    params: &'static [Param],
    pub caller: Caller,
}

/// One argument of a call.
///
/// Inlined code must not hand one to an outlined function, even on an error path: that would keep it in memory, where
/// the compiler no longer sees that it is constant.
#[derive(Clone, Copy)]
pub struct Arg {
    pub call: Call,
    index: u8,
}

impl Call {
    /// # Safety
    /// As for [`enter`].
    pub unsafe fn new(words: *const Word, params: &'static [Param], caller: Caller) -> Self {
        Self { words, params, caller }
    }

    #[inline(never)]
    pub fn get<'a, T: GlueParam<'a>>(&self, at: Checked<T>, owner: &'a mut Option<T::Owner>) -> Result<T> {
        self.get_inline(at, owner)
    }

    #[inline(always)]
    pub fn get_inline<'a, T: GlueParam<'a>>(&self, at: Checked<T>, owner: &'a mut Option<T::Owner>) -> Result<T> {
        T::convert(self.arg(at.index), owner)
    }

    #[inline(never)]
    pub fn put<T: ToArg>(&self, at: Checked<T>, value: T) -> Result<()> {
        self.put_inline(at, value)
    }

    #[inline(always)]
    pub fn put_inline<T: ToArg>(&self, at: Checked<T>, value: T) -> Result<()> {
        value.to_arg(self.arg(at.index))
    }

    /// Refuses null addresses for results before anything is done.
    #[inline(always)]
    pub fn require(&self, mut positions: u32) -> Result<()> {
        while positions != 0 {
            let arg = self.arg(positions.trailing_zeros() as u8);
            if arg.word() == 0 {
                return Err(arg.null_pointer());
            }
            positions &= positions - 1;
        }
        Ok(())
    }

    pub fn unsupported(&self) -> Outcome {
        Err(error!(UnsupportedOperation, "Ferry does not implement {}", watch::current().unwrap_or("this call")).into())
    }

    pub fn args(self) -> impl Iterator<Item = Arg> + Clone {
        (0..self.params.len() as u8).map(move |index| self.arg(index))
    }

    /// Whether the procedure has a buffer that it only writes to.
    pub fn fills_buffer(self) -> bool {
        self.params.iter().any(|param| param.choice && param.result)
    }

    /// The argument so many places before the last.
    pub fn before_last(self, places: u8) -> Arg {
        self.arg(self.params.len() as u8 - 1 - places)
    }

    fn arg(self, index: u8) -> Arg {
        Arg { call: self, index }
    }
}

impl Arg {
    pub fn position(self) -> usize {
        self.index.into()
    }

    pub fn name(self) -> &'static str {
        name_of(self.param().name)
    }

    pub fn param(self) -> Param {
        self.call.params[usize::from(self.index)]
    }

    pub fn caller(self) -> Caller {
        self.call.caller
    }

    #[inline(always)]
    pub fn word(self) -> Word {
        let is_int = self.param().by_value && !self.caller().fortran && !self.is_wide();
        // SAFETY: there is an element for each parameter, and an entry point fills it with the parameter's type.
        unsafe {
            let element = self.call.words.add(self.index.into());
            if is_int { *element.cast::<c_int>() as Word } else { *element }
        }
    }

    /// The length of a Fortran text.
    pub fn hidden_length(self) -> usize {
        assert!(self.caller().fortran);
        // SAFETY: Fortran's entries append a word for each text. Older compilers set only its lower half.
        unsafe { *self.call.words.add(self.param().hidden.into()) as u32 as usize }
    }

    /// The argument so many places later.
    pub fn later(self, places: u8) -> Self {
        self.call.arg(self.index + places)
    }

    /// An argument that this one depends on.
    pub fn link(self, which: usize) -> Option<Self> {
        let index = self.param().links[which];
        if index == NONE { None } else { Some(self.call.arg(index)) }
    }

    /// The number or handle that was passed, by value or by address.
    #[inline(always)]
    pub fn value(self) -> i64 {
        match self.word() {
            word if matches!(self.param().rule, Rule::AsPassed) => word as i64,
            word if self.caller().fortran || !self.param().by_value => {
                // SAFETY: the address is this argument's own. An absent `_c` argument has none.
                if word == 0 { 0 } else { unsafe { self.read(word, 0) } }
            }
            word => word as i64,
        }
    }

    /// Stores the number or handle that is this argument's result. A null address, which the entry has refused unless the
    /// table allows one, asks for none.
    #[inline(always)]
    pub fn set(self, value: i64) {
        assert!(!self.param().by_value, "an input cannot be written");
        if self.word() != 0 {
            // SAFETY: the address is this argument's own, and the caller gave it to be written.
            unsafe { self.write(self.word(), 0, value) };
        }
    }

    /// An element of the array at `base`.
    ///
    /// # Safety
    /// The array has more than `index` elements of this argument's width.
    pub unsafe fn read(self, base: Word, index: usize) -> i64 {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_wide() {
                (base as *const i64).add(index).read_unaligned()
            } else {
                (base as *const i32).add(index).read_unaligned().into()
            }
        }
    }

    /// # Safety
    /// As for [`read`](Self::read), and the array may be written.
    pub unsafe fn write(self, base: Word, index: usize, value: i64) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_wide() {
                (base as *mut i64).add(index).write_unaligned(value);
            } else {
                (base as *mut i32).add(index).write_unaligned(value as i32);
            }
        }
    }

    pub fn is_wide(self) -> bool {
        match self.param().width {
            _ if self.caller().integer8 => true,
            ArgWidth::Int => false,
            ArgWidth::Wide => true,
            ArgWidth::Growing => self.caller().large,
            ArgWidth::IntInFortran => !self.caller().fortran,
            ArgWidth::Handle => self.caller().has_wide_handle(self.kind()),
        }
    }

    /// What this is a handle of.
    #[inline(always)]
    pub fn kind(self) -> ObjectKind {
        match self.param().rule {
            Rule::Handle(kind) | Rule::Fint(kind) => kind,
            Rule::Hints => ObjectKind::Info,
            _ => unreachable!("the argument is not a handle"),
        }
    }

    /// An error that names this argument: `count` followed by "is -1, which is negative".
    #[inline(always)]
    pub fn refuse(self, class: Class, complaint: impl std::fmt::Display) -> Error {
        #[cold]
        #[inline(never)]
        fn refuse(name: u16, class: Class, complaint: &dyn std::fmt::Display) -> Error {
            Error::new(class, format_args!("{} {complaint}", name_of(name)))
        }
        refuse(self.param().name, class, &complaint)
    }

    #[inline(always)]
    pub fn null_pointer(self) -> Error {
        self.refuse(Class::Arg, "is a null pointer")
    }
}

fn name_of(index: u16) -> &'static str {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| NAMES.split(' ').collect());
    WORDS[usize::from(index)]
}
