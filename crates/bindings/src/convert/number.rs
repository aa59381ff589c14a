//! Integers, flags and the constants that are integers.

use std::fmt;

use ferry_core::{Class, Error, Result};

use super::{Decode, Encode};
use crate::abi::{Abi, ConstantFamily};
use crate::call::Arg;
use crate::constants::UNDEFINED;
use crate::procedure::Rule;
use crate::{Checks, failure};

/// Checks a value by its rule, and gives it the standard ABI's numbering.
#[inline(always)]
fn decode(value: i64, arg: Arg) -> Result<i64> {
    let abi = arg.caller().abi;

    match arg.param().rule {
        Rule::NonNegative(class) | Rule::Size(class) if value < 0 => Err(invalid(arg, class, value, "is negative")),
        Rule::Weight if value < 0 => Checks.or(Err(invalid(arg, Class::Arg, value, "is negative")), value),
        Rule::Special(family) if value < 0 => special(value, arg, family, class(family)),
        Rule::Root if value < 0 => special(value, arg, ConstantFamily::Rank, Class::Root),
        Rule::OneOf(family) if value != UNDEFINED.into() => special(value, arg, family, class(family)),
        // MPICH's predefined keyvals, which are odd, are one greater in Fortran.
        Rule::Open(family @ ConstantFamily::Keyval) if abi == Abi::Mpich && arg.caller().fortran && value % 2 == 0 => {
            Ok(family.decode(abi, value - 1).or(family.decode(abi, value)).map_or(value, i64::from))
        }
        Rule::Open(family) => Ok(family.decode(abi, value).map_or(value, i64::from)),
        Rule::Bits(family) => match translate_bits(family, abi, Abi::Standard, value) {
            (bits, 0) => Ok(bits),
            (bits, _) => {
                let mistake = Err(invalid(arg, class(family), value, "has bits that mean nothing here"));
                if family == ConstantFamily::Amode { Checks.or(mistake, bits) } else { mistake }
            }
        },
        _ => Ok(value),
    }
}

#[inline(always)]
fn special(value: i64, arg: Arg, family: ConstantFamily, class: Class) -> Result<i64> {
    match family.decode(arg.caller().abi, value) {
        Some(constant) => Ok(constant.into()),
        None => Err(invalid(arg, class, value, "is not a valid value")),
    }
}

#[inline(always)]
fn encode(value: i64, arg: Arg) -> Result<i64> {
    let abi = arg.caller().abi;
    let constant = |family: ConstantFamily| family.encode(abi, value).map_or(value, i64::from);
    let fits = arg.is_wide() || i32::try_from(value).is_ok();
    Ok(match arg.param().rule {
        Rule::Size(_) if !fits => UNDEFINED.into(),
        _ if !fits => return Err(invalid(arg, Class::ValueTooLarge, value, "does not fit an int; use the _c form")),
        Rule::Position if arg.caller().fortran && value >= 0 => value + 1,
        Rule::Special(family) | Rule::Open(family) | Rule::OneOf(family) => constant(family),
        Rule::Bits(family) => translate_bits(family, Abi::Standard, abi, value).0,
        Rule::Errcode => failure::code_of(value as i32).into(),
        _ => value,
    })
}

/// The bits as the other ABI numbers them, and those that are not of the family.
fn translate_bits(family: ConstantFamily, from: Abi, to: Abi, value: i64) -> (i64, i64) {
    family.values().iter().fold((0, value), |(bits, left), row| {
        let bit = i64::from(row[from as usize]);
        if value & bit == 0 { (bits, left) } else { (bits | i64::from(row[to as usize]), left & !bit) }
    })
}

fn class(family: ConstantFamily) -> Class {
    match family {
        ConstantFamily::Rank => Class::Rank,
        ConstantFamily::Tag => Class::Tag,
        ConstantFamily::LockType => Class::Locktype,
        ConstantFamily::Amode => Class::Amode,
        ConstantFamily::Assert => Class::Assert,
        _ => Class::Arg,
    }
}

#[inline(always)]
fn invalid(arg: Arg, class: Class, value: i64, complaint: &'static str) -> Error {
    struct Complaint(i64, &'static str);
    impl fmt::Display for Complaint {
        fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
            write!(f, "is {}, which {}", self.0, self.1)
        }
    }
    arg.refuse(class, Complaint(value, complaint))
}

macro_rules! integers {
    ($($integer:ty)+) => {$(
        impl Decode for $integer {
            #[inline(always)]
            fn decode(value: i64, arg: Arg) -> Result<Self> {
                let class = match arg.param().rule {
                    Rule::Special(family) => class(family),
                    Rule::Root => Class::Root,
                    _ => Class::Arg,
                };
                Self::try_from(decode(value, arg)?).map_err(#[inline(always)] |_| invalid(arg, class, value, "is out of range"))
            }
        }

        impl Encode for $integer {
            #[inline(always)]
            fn encode(self, arg: Arg) -> Result<i64> {
                encode(self as i64, arg)
            }
        }

        impl Encode for Option<$integer> {
            #[inline(always)]
            fn encode(self, arg: Arg) -> Result<i64> {
                if let Some(value) = self { value.encode(arg) } else { Ok(UNDEFINED.into()) }
            }
        }
    )+};
}

integers!(i32 u32 i64 u64 isize usize);

impl Decode for bool {
    fn decode(value: i64, _: Arg) -> Result<Self> {
        Ok(value != 0)
    }
}

impl Encode for bool {
    fn encode(self, _: Arg) -> Result<i64> {
        Ok(self.into())
    }
}

impl Encode for f64 {
    fn encode(self, _: Arg) -> Result<i64> {
        Ok(self.to_bits() as i64)
    }
}
