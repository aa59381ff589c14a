//! The predefined operations on single values.

use std::cmp::Ordering;

use rustc_apfloat::{Float, ieee};

pub(super) trait BinaryOp<T> {
    fn apply(left: T, right: T) -> T;
}

macro_rules! operations {
    ($($name:ident<$($generic:ident: $bound:path),*>($left:ident, $right:ident: $value:ty) $body:block)+) => {$(
        pub(super) struct $name;

        impl<$($generic: $bound + Copy),*> BinaryOp<$value> for $name {
            #[inline(always)]
            fn apply($left: $value, $right: $value) -> $value $body
        }
    )+};
}

operations! {
    Sum<T: Arithmetic>(left, right: T) { left.plus(right) }
    Prod<T: Arithmetic>(left, right: T) { left.times(right) }
    Min<T: PartialOrd>(left, right: T) { if right < left { right } else { left } }
    Max<T: PartialOrd>(left, right: T) { if right > left { right } else { left } }
    Land<T: Truth>(left, right: T) { T::from(left.is_true() & right.is_true()) }
    Lor<T: Truth>(left, right: T) { T::from(left.is_true() | right.is_true()) }
    Lxor<T: Truth>(left, right: T) { T::from(left.is_true() ^ right.is_true()) }
    Band<>(left, right: u8) { left & right }
    Bor<>(left, right: u8) { left | right }
    Bxor<>(left, right: u8) { left ^ right }
    Minloc<V: PartialOrd, I: PartialOrd>(left, right: Located<V, I>) { left.or(right, Ordering::Less) }
    Maxloc<V: PartialOrd, I: PartialOrd>(left, right: Located<V, I>) { left.or(right, Ordering::Greater) }
}

pub(super) trait Arithmetic: Copy {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub(super) trait Truth: From<bool> + PartialEq {
    #[inline(always)]
    fn is_true(&self) -> bool {
        *self != Self::from(false)
    }
}

impl<T: From<bool> + PartialEq> Truth for T {}

/// A packed value and its index.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Located<V: Copy, I: Copy>(V, I);

impl<V: PartialOrd + Copy, I: PartialOrd + Copy> Located<V, I> {
    /// `other` if its value is `better`, or is the same with a lower index.
    #[inline(always)]
    fn or(self, other: Self, better: Ordering) -> Self {
        let (Self(value, index), Self(other_value, other_index)) = (self, other);
        match other_value.partial_cmp(&value) {
            Some(Ordering::Equal) if other_index < index => other,
            order if order == Some(better) => other,
            _ => self,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T>(T, T);

impl<T: Arithmetic> BinaryOp<Complex<T>> for Prod {
    #[inline(always)]
    fn apply(Complex(a, b): Complex<T>, Complex(c, d): Complex<T>) -> Complex<T> {
        Complex(a.times(c).minus(b.times(d)), a.times(d).plus(b.times(c)))
    }
}

/// Implements [`Arithmetic`] from one expression, in which `$operate` stands for each of the three operations in turn.
macro_rules! number {
    ($value:ty, [$plus:expr, $minus:expr, $times:expr], |$operate:ident, $left:ident, $right:ident| $body:expr) => {
        impl Arithmetic for $value {
            number!(@method plus, $plus, $operate, $left, $right, $body);
            number!(@method minus, $minus, $operate, $left, $right, $body);
            number!(@method times, $times, $operate, $left, $right, $body);
        }
    };
    (@method $name:ident, $operation:expr, $operate:ident, $left:ident, $right:ident, $body:expr) => {
        #[inline(always)]
        fn $name(self, $right: Self) -> Self {
            let ($operate, $left) = ($operation, self);
            $body
        }
    };
}

macro_rules! integers {
    ($($value:ty),+) => {$(
        number!($value, [Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul], |operate, a, b| operate(a, b));
    )+};
}

integers!(u8, u16, u32, u64, u128);

/// Of two NaNs the hardware keeps its first operand, and the compiler may swap operands in one loop and not in
/// another. Choosing the left one outright makes the bits the same in all of them.
macro_rules! hardware_floats {
    ($($value:ty),+) => {$(
        number!($value, [std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul], |operate, a, b| {
            let result = operate(a, b);
            if a.is_nan() { a } else { result }
        });
    )+};
}

hardware_floats!(f32, f64);

/// A format for which stable Rust has no type, held as its bits.
macro_rules! software_float {
    ($name:ident, $bits:ty, $format:ty) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(super) struct $name($bits);

        impl $name {
            fn value(self) -> $format {
                <$format>::from_bits(u128::from(self.0) & u128::MAX >> (128 - <$format>::BITS))
            }
        }

        impl From<bool> for $name {
            fn from(truth: bool) -> Self {
                Self(<$format>::from_u128(truth.into()).value.to_bits() as $bits)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.value() == other.value()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.value().partial_cmp(&other.value())
            }
        }
    };
    ($name:ident, $bits:ty, $format:ty, with arithmetic) => {
        software_float!($name, $bits, $format);
        number!($name, [std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul], |operate, a, b| {
            let result: rustc_apfloat::StatusAnd<$format> = operate(a.value(), b.value());
            Self(result.value.to_bits() as $bits)
        });
    };
}

software_float!(Half, u16, ieee::Half, with arithmetic);
software_float!(Bfloat, u16, ieee::BFloat, with arithmetic);
software_float!(Quad, u128, ieee::Quad, with arithmetic);

#[cfg(not(target_arch = "x86_64"))]
pub(super) type LongDouble = Quad;

#[cfg(target_arch = "x86_64")]
software_float!(LongDouble, u128, ieee::X87DoubleExtended);

#[cfg(target_arch = "x86_64")]
macro_rules! x87 {
    ($instruction:literal) => {
        |left: u128, right: u128| {
            let mut result = 0_u128;
            // SAFETY: it reads ten bytes of each operand, writes ten of the result, and leaves the x87 stack empty.
            unsafe {
                std::arch::asm!(
                    "fld tbyte ptr [{0}]", "fld tbyte ptr [{1}]", $instruction, "fstp tbyte ptr [{2}]",
                    in(reg) &left, in(reg) &right, in(reg) &mut result,
                    out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                    out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                    options(nostack),
                );
            }
            result
        }
    };
}

#[cfg(target_arch = "x86_64")]
number!(LongDouble, [x87!("faddp"), x87!("fsubp"), x87!("fmulp")], |operate, a, b| Self(operate(a.0, b.0)));
