//! Grids and tori, numbered in row-major order.

use crate::{PROC_NULL, Result, ensure, error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    pub(super) axes: Vec<Axis>,
}

impl Cartesian {
    /// A grid of at most `available` processes.
    pub fn new(dims: &[i32], periods: impl IntoIterator<Item = bool>, available: usize) -> Result<Self> {
        ensure!(dims.iter().all(|&len| len > 0), Dims, "every dimension must be positive, but they are {dims:?}");
        let size = dims.iter().fold(1_usize, |size, &len| size.saturating_mul(len as usize));
        ensure!(size <= available, Arg, "a grid of {dims:?} needs more than the communicator's {available} ranks");
        Ok(Self::from_axes(dims.iter().map(|&len| len as usize).zip(periods)))
    }

    /// A grid that has room for no process.
    pub fn empty() -> Self {
        Self::from_axes([(0, false)].into_iter())
    }

    pub fn size(&self) -> usize {
        self.axes.first().map_or(1, |axis| axis.len * axis.stride)
    }

    pub fn ndims(&self) -> usize {
        self.axes.len()
    }

    pub fn dims(&self) -> impl Iterator<Item = i32> {
        self.axes.iter().map(|axis| axis.len as i32)
    }

    pub fn periods(&self) -> impl Iterator<Item = bool> {
        self.axes.iter().map(|axis| axis.periodic)
    }

    pub fn coords(&self, rank: usize) -> impl Iterator<Item = i32> {
        self.axes.iter().map(move |axis| axis.coord(rank) as i32)
    }

    pub fn rank(&self, coords: &[i32]) -> Result<usize> {
        let offsets = self.axes.iter().zip(coords).enumerate().map(|(dim, (axis, &coord))| {
            let outside =
                || error!(Arg, "dimension {dim} is not periodic, and its {} places exclude {coord}", axis.len);
            Ok(axis.place(coord.into()).ok_or_else(outside)? * axis.stride)
        });
        offsets.sum()
    }

    /// The source and the destination of a shift.
    pub fn shift(&self, rank: usize, direction: i32, distance: i32) -> Result<[i32; 2]> {
        let ndims = self.ndims();
        ensure!((direction as usize) < ndims, Dims, "there is no direction {direction} in {ndims} dimensions");
        Ok(self.axes[direction as usize].shift(rank, distance.into()))
    }

    /// The subgrid through `rank` that keeps the dimensions in `keep`, and its members' ranks in this grid.
    pub fn sub(&self, rank: usize, keep: &[bool]) -> (Self, Vec<usize>) {
        let kept = || self.axes.iter().zip(keep).filter_map(|(axis, &keep)| keep.then_some(axis));
        let sub = Self::from_axes(kept().map(|axis| (axis.len, axis.periodic)));
        let corner = rank - kept().map(|axis| axis.coord(rank) * axis.stride).sum::<usize>();
        let offset = |member| kept().zip(&sub.axes).map(|(old, new)| new.coord(member) * old.stride).sum::<usize>();
        let members = (0..sub.size()).map(|member| corner + offset(member)).collect();
        (sub, members)
    }

    /// For each dimension, the neighbour below and then the one above.
    pub(super) fn neighbours(&self, rank: usize) -> Vec<i32> {
        self.axes.iter().flat_map(|axis| axis.shift(rank, 1)).collect()
    }

    fn from_axes(axes: impl Iterator<Item = (usize, bool)>) -> Self {
        let mut axes: Vec<_> = axes.map(|(len, periodic)| Axis { len, periodic, stride: 1 }).collect();
        let mut stride = 1;
        for axis in axes.iter_mut().rev() {
            axis.stride = stride;
            stride *= axis.len;
        }
        Self { axes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub len: usize,
    pub periodic: bool,
    /// The difference in rank between neighbours along this axis.
    stride: usize,
}

impl Axis {
    pub fn coord(&self, rank: usize) -> usize {
        rank / self.stride % self.len
    }

    /// Wraps a coordinate around a periodic axis; off the end of any other there is no place.
    fn place(&self, coord: i64) -> Option<usize> {
        let wrapped = coord.rem_euclid(self.len as i64);
        (self.periodic || wrapped == coord).then_some(wrapped as usize)
    }

    pub fn shift(&self, rank: usize, distance: i64) -> [i32; 2] {
        let here = self.coord(rank);
        let rank_at = |place| (rank - here * self.stride + place * self.stride) as i32;
        [-distance, distance].map(|distance| self.place(here as i64 + distance).map_or(PROC_NULL, rank_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_periodic_dimensions_wrap() {
        let grid = Cartesian::new(&[2, 3], [false, true], 6).unwrap();
        assert_eq!(grid.neighbours(0), [PROC_NULL, 3, 2, 1]);
        assert_eq!(grid.rank(&[1, -1]).unwrap(), 5);
        assert!(grid.rank(&[2, 0]).is_err());
    }

    #[test]
    fn a_subgrid_passes_through_its_rank() {
        let grid = Cartesian::new(&[2, 3, 2], [false; 3], 12).unwrap();
        assert_eq!(grid.sub(9, &[true, false, true]).1, [2, 3, 8, 9]);
        assert_eq!(grid.sub(9, &[false; 3]).1, [9]);
    }
}
