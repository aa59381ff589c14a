//! Parts of multidimensional arrays, spelled out with the simpler constructors.

use ferry_error::{Result, ensure, error};

use crate::Datatype;
use crate::constructor::scaled;

/// The arguments of `MPI_Type_create_subarray`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subarray {
    pub sizes: Vec<i64>,
    pub subsizes: Vec<i64>,
    pub starts: Vec<i64>,
    pub order: ArrayOrder,
}

/// The arguments of `MPI_Type_create_darray`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Darray {
    pub ranks: i32,
    pub rank: i32,
    pub sizes: Vec<i64>,
    pub distributions: Vec<Distribution>,
    /// The block size in each dimension, or [`Darray::DEFAULT_ARGUMENT`].
    pub arguments: Vec<i32>,
    pub grid: Vec<i32>,
    pub order: ArrayOrder,
}

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayOrder {
    C = 12,
    Fortran = 15,
}

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    None = 16,
    Block = 17,
    Cyclic = 18,
}

impl Subarray {
    pub(super) fn expand(&self, old: &Datatype) -> Result<Datatype> {
        let dimensions = dimensions(&[self.sizes.len(), self.subsizes.len(), self.starts.len()])?;
        // A part with no elements may start anywhere.
        if !self.subsizes.contains(&0) {
            self.check_bounds()?;
        }
        self.order.nest(dimensions, old, |row, axis| {
            let (size, subsize, start) = (self.sizes[axis], self.subsizes[axis], self.starts[axis]);
            ensure!(size >= 0, Arg, "dimension {axis} has the size {size}");
            Datatype::structure([(subsize, bytes(start, &row)?, row.clone())])?.resized(0, bytes(size, &row)?)
        })
    }

    /// Refuses a part that reaches out of the array.
    pub fn check_bounds(&self) -> Result<()> {
        for (axis, ((&size, &subsize), start)) in self.sizes.iter().zip(&self.subsizes).zip(&self.starts).enumerate() {
            let fits = (0..=size).contains(&subsize) && (0..=size - subsize).contains(start);
            ensure!(
                fits,
                Arg,
                "in dimension {axis}, {subsize} elements from index {start} do not lie in an array of {size}"
            );
        }
        Ok(())
    }
}

impl Darray {
    /// `MPI_DISTRIBUTE_DFLT_DARG`, moved to where no block size can be mistaken for it.
    pub const DEFAULT_ARGUMENT: i32 = -1;

    pub(super) fn expand(&self, old: &Datatype) -> Result<Datatype> {
        let Self { ranks, rank, grid, .. } = self;
        let dimensions = dimensions(&[self.sizes.len(), self.distributions.len(), self.arguments.len(), grid.len()])?;
        ensure!((0..*ranks).contains(rank), Arg, "there is no rank {rank} among {ranks}");
        let cells = grid.iter().try_fold(1_i32, |cells, &side| cells.checked_mul(side).filter(|_| side > 0));
        let is_full = cells == Some(*ranks) || dimensions == 0;
        ensure!(is_full, Arg, "a process grid of {grid:?} does not have {ranks} ranks");

        self.order.nest(dimensions, old, |row, axis| {
            // The process grid is in row-major order, whatever the order of the array.
            let coordinate = rank / grid[axis + 1..].iter().product::<i32>() % grid[axis];
            deal(&row, self.sizes[axis], self.block_size(axis)?, grid[axis].into(), coordinate.into())
        })
    }

    /// Every distribution is a cyclic one, with blocks of this size.
    fn block_size(&self, axis: usize) -> Result<i64> {
        let (size, ranks) = (self.sizes[axis], self.grid[axis]);
        ensure!(size >= 0, Arg, "dimension {axis} has the size {size}");
        let share = ((size as u64).div_ceil(ranks as u64) as i64).max(1);
        match (self.distributions[axis], self.arguments[axis]) {
            (Distribution::None, _) | (Distribution::Block, Self::DEFAULT_ARGUMENT) => Ok(share),
            (Distribution::Cyclic, Self::DEFAULT_ARGUMENT) => Ok(1),
            (_, block @ ..=0) => Err(error!(Arg, "dimension {axis} has the block size {block}")),
            (Distribution::Block, block) if i64::from(block) < share => {
                Err(error!(Arg, "in dimension {axis}, {ranks} blocks of {block} do not cover {size} elements"))
            }
            (_, block) => Ok(block.into()),
        }
    }
}

impl ArrayOrder {
    /// Wraps `element` in one dimension after another, the fastest first. An array of no dimensions is empty.
    fn nest(
        self,
        dimensions: usize,
        element: &Datatype,
        wrap: impl FnMut(Datatype, usize) -> Result<Datatype>,
    ) -> Result<Datatype> {
        if dimensions == 0 {
            return element.contiguous(0);
        }
        let mut axes = (0..dimensions).map(|axis| if self == Self::C { dimensions - 1 - axis } else { axis });
        axes.try_fold(element.clone(), wrap)
    }
}

/// What rank `coordinate` gets when `size` rows are dealt out to `ranks` ranks, `block` at a time.
fn deal(row: &Datatype, size: i64, block: i64, ranks: i64, coordinate: i64) -> Result<Datatype> {
    let (whole_blocks, rest) = (size / block, size % block);
    let mine = whole_blocks / ranks + i64::from(coordinate < whole_blocks % ranks);
    let stride = if mine > 1 { block * ranks } else { 0 };
    let blocks = row.vector(mine, block, stride)?;
    let first = if mine > 0 { block * coordinate } else { 0 };
    let tail = if whole_blocks % ranks == coordinate { rest } else { 0 };
    Datatype::structure([(1, bytes(first, row)?, blocks), (tail, bytes(size - rest, row)?, row.clone())])?
        .resized(0, bytes(size, row)?)
}

fn bytes(rows: i64, row: &Datatype) -> Result<i64> {
    Ok(scaled(rows, row.extent())? as i64)
}

/// The number of dimensions, on which the lengths of all the lists must agree.
fn dimensions(lengths: &[usize]) -> Result<usize> {
    ensure!(lengths.iter().all(|&length| length == lengths[0]), Arg, "the lists have unequal lengths: {lengths:?}");
    Ok(lengths[0])
}
