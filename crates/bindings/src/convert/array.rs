//! Arrays of numbers and handles.

use std::marker::PhantomData;

use ferry_core::Result;

use super::sentinels::{self, Sentinel};
use super::{Decode, Encode, FromArg, ToArg};
use crate::call::{Arg, Word};

/// The user's array, in place. Elements are converted as they are read and written.
pub struct Array<T> {
    arg: Arg,
    base: Word,
    /// The greatest possible where only the meaning of the procedure gives it.
    len: usize,
    element: PhantomData<T>,
}

impl<T> Array<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn check(&self, index: usize) -> Result<()> {
        assert!(index < self.len);
        if self.base == 0 { Err(self.arg.null_pointer()) } else { Ok(()) }
    }
}

impl<T: Decode> Array<T> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Result<T> {
        self.check(index)?;
        // SAFETY: the array is there, and the index within it.
        T::decode(unsafe { self.arg.read(self.base, index) }, self.arg)
    }

    /// The first `count` elements.
    pub fn take(&self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.get(index)).collect()
    }
}

impl<T: Encode> Array<T> {
    #[inline(always)]
    pub fn set(&self, index: usize, value: T) -> Result<()> {
        self.check(index)?;
        let value = value.encode(self.arg)?;
        // SAFETY: as in `get`.
        unsafe { self.arg.write(self.base, index, value) };
        Ok(())
    }

    /// Stores as many values as there is room for.
    pub fn fill(&self, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().take(self.len).enumerate().try_for_each(|(index, value)| self.set(index, value))
    }
}

impl<T> FromArg for Array<T> {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        let len = match arg.link(0) {
            Some(length) => usize::from_arg(length)?,
            None => usize::MAX,
        };
        let base = if sentinels::of_array(arg).is_some() { 0 } else { arg.word() };
        Ok(Self { arg, base, len, element: PhantomData })
    }
}

/// `None` for `MPI_UNWEIGHTED` and `MPI_ERRCODES_IGNORE`.
impl<T> FromArg for Option<Array<T>> {
    fn from_arg(arg: Arg) -> Result<Self> {
        let absent = matches!(sentinels::of_array(arg), Some(Sentinel::Unweighted | Sentinel::ErrcodesIgnore));
        (!absent).then(|| Array::from_arg(arg)).transpose()
    }
}

impl<T: Decode> FromArg for Vec<T> {
    fn from_arg(arg: Arg) -> Result<Self> {
        assert!(arg.link(0).is_some(), "the table does not give this array's length, so the glue must take an Array");
        let array = Array::from_arg(arg)?;
        array.take(array.len)
    }
}

/// The triplets of `MPI_Group_range_incl`.
impl FromArg for Vec<[i32; 3]> {
    fn from_arg(arg: Arg) -> Result<Self> {
        let triplets = Array::<i32>::from_arg(arg)?;
        let len = 3 * triplets.len;
        Ok(Array { len, ..triplets }.take(len)?.as_chunks().0.to_vec())
    }
}

impl<T: Encode> ToArg for Vec<T> {
    fn to_arg(self, arg: Arg) -> Result<()> {
        Option::<Array<T>>::from_arg(arg)?.map_or(Ok(()), |array| array.fill(self))
    }
}
