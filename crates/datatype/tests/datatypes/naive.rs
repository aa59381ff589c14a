//! Random datatypes, each with its type map written out entry by entry as the standard defines it.

use ferry_datatype::{ArrayOrder, Constructor, Darray, Datatype, Distribution, Named, Subarray};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Clone, Debug)]
pub struct Model {
    pub datatype: Datatype,
    /// The data, and the markers too.
    pub map: Vec<(Named, i64)>,
}

impl Model {
    pub fn data(&self) -> impl Iterator<Item = (Named, i64)> {
        self.map.iter().copied().filter(|(named, _)| named.size() > 0)
    }

    /// The displacement of each packed byte of `count` elements.
    pub fn bytes(&self, count: usize) -> Vec<isize> {
        let copies = self.at((0..count as i64).map(|i| i * self.extent()));
        copies.into_iter().flat_map(|(named, at)| (at as isize..).take(named.size())).collect()
    }

    pub fn marks(&self, marker: Named) -> impl Iterator<Item = i64> {
        self.map.iter().filter(move |entry| entry.0 == marker).map(|entry| entry.1)
    }

    fn extent(&self) -> i64 {
        self.datatype.extent() as i64
    }

    fn at(&self, displacements: impl Iterator<Item = i64>) -> Vec<(Named, i64)> {
        displacements.flat_map(|shift| self.map.iter().map(move |&(named, at)| (named, at + shift))).collect()
    }

    /// Blocks, each given as its length and its displacement in bytes.
    fn blocks(&self, constructor: Constructor, blocks: impl Iterator<Item = (i64, i64)>) -> Self {
        let map = self.at(blocks.flat_map(|(length, at)| (0..length).map(move |i| at + i * self.extent())));
        Self { datatype: self.datatype.derive(constructor).unwrap(), map }
    }

    fn marked(mut self, lower: i64, upper: i64) -> Self {
        self.map = self.data().chain([(Named::Lb, lower), (Named::Ub, upper)]).collect();
        self
    }

    /// The cells of an array whose index along every axis is `chosen`.
    fn cells(
        &self,
        constructor: Constructor,
        sizes: &[i64],
        order: ArrayOrder,
        chosen: impl Fn(usize, i64) -> bool,
    ) -> Self {
        let total: i64 = sizes.iter().product();
        let index = |cell: i64, axis: usize| {
            let faster = if order == ArrayOrder::C { &sizes[axis + 1..] } else { &sizes[..axis] };
            cell / faster.iter().product::<i64>() % sizes[axis]
        };
        let cells = (0..total).filter(|&cell| (0..sizes.len()).all(|axis| chosen(axis, index(cell, axis))));
        self.blocks(constructor, cells.map(|cell| (1, cell * self.extent()))).marked(0, total * self.extent())
    }
}

pub fn models() -> impl Strategy<Value = Model> {
    use Named::*;
    let named = select(&[Char, Short, Int, Double, CDoubleComplex, ShortInt, DoubleInt][..]).prop_map(|named| {
        let map = match named {
            ShortInt => vec![(Short, 0), (Int, 4)],
            DoubleInt => vec![(Double, 0), (Int, 8)],
            _ => vec![(named, 0)],
        };
        Model { datatype: named.into(), map }
    });
    named.prop_recursive(3, 12, 3, |old| {
        let small = old.prop_filter("small enough to write out", |model| model.map.len() < 300).boxed();
        prop_oneof![3 => regular(small.clone()), 3 => listed(small.clone()), 1 => subarray(small.clone()), 1 => darray(small)]
    })
}

fn regular(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    let count = prop_oneof![4 => 0..5_i64, 1 => 60..80_i64];
    (old, 0..5, count, 0..4_i64, -5..6_i64, -40..80_i64).prop_map(|(old, kind, count, length, stride, bytes)| {
        let every = |stride| (0..count).map(move |i| (length, i * stride));
        if count > 5 {
            old.datatype.commit();
        }
        match kind {
            0 => old.blocks(Constructor::Contiguous { count }, [(count, 0)].into_iter()),
            1 => old.blocks(Constructor::Vector { count, length, stride }, every(stride * old.extent())),
            2 => old.blocks(Constructor::Hvector { count, length, stride: bytes }, every(bytes)),
            3 => old.blocks(Constructor::Dup, [(1, 0)].into_iter()),
            _ => Model { datatype: old.datatype.resized(stride, bytes).unwrap(), ..old }.marked(stride, stride + bytes),
        }
    })
}

fn listed(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    (vec(old, 1..4), 0..6, vec((0..4_i64, -6..20_i64), 0..12)).prop_map(|(olds, kind, blocks)| {
        let (old, (lengths, displacements)): (_, (Vec<_>, Vec<_>)) = (&olds[0], blocks.iter().copied().unzip());
        let scaled =
            |length: Option<i64>, unit| blocks.iter().map(move |&(own, at)| (length.unwrap_or(own), at * unit));
        match kind {
            0 => old.blocks(Constructor::Indexed { lengths, displacements }, scaled(None, old.extent())),
            1 => old.blocks(Constructor::Hindexed { lengths, displacements }, scaled(None, 1)),
            2 => old.blocks(Constructor::IndexedBlock { length: 2, displacements }, scaled(Some(2), old.extent())),
            3 => old.blocks(Constructor::HindexedBlock { length: 1, displacements }, scaled(Some(1), 1)),
            _ => {
                let members = || scaled(None, 8).zip(olds.iter().cycle());
                let datatype =
                    Datatype::structure(members().map(|((length, at), old)| (length, at, old.datatype.clone())));
                let map = members().flat_map(|((length, at), old)| old.at((0..length).map(|i| at + i * old.extent())));
                Model { datatype: datatype.unwrap(), map: map.collect() }
            }
        }
    })
}

fn order() -> impl Strategy<Value = ArrayOrder> {
    select(&[ArrayOrder::C, ArrayOrder::Fortran][..])
}

fn subarray(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    (old, vec((0..2_i64, 1..4_i64, 0..2_i64), 1..4), order()).prop_map(|(old, axes, order)| {
        let (sizes, subsizes, starts): (Vec<_>, _, _) =
            axes.iter().map(|&(start, subsize, rest)| (start + subsize + rest, subsize, start)).collect();
        let constructor = Constructor::Subarray(Subarray { sizes: sizes.clone(), subsizes, starts, order });
        old.cells(constructor, &sizes, order, |axis, index| {
            (axes[axis].0..axes[axis].0 + axes[axis].1).contains(&index)
        })
    })
}

fn darray(old: BoxedStrategy<Model>) -> impl Strategy<Value = Model> {
    (old, vec((1..9_i64, 1..4, 0..4), 1..3), 0..36, order()).prop_map(|(old, axes, rank, order)| {
        let (sizes, grid, (distributions, arguments)): (Vec<_>, Vec<i32>, (Vec<_>, Vec<_>)) = (axes.iter())
            .map(|&(size, ranks, block)| match block {
                0 => (size, ranks, (Distribution::Block, Darray::DEFAULT_ARGUMENT)),
                _ => (size, ranks, (Distribution::Cyclic, block)),
            })
            .collect();
        let ranks = grid.iter().product();
        let rank = rank % ranks;
        let coordinates = if let [_, columns] = grid[..] { [rank / columns, rank % columns] } else { [rank, 0] };
        let constructor =
            Constructor::Darray(Darray { ranks, rank, sizes: sizes.clone(), distributions, arguments, grid, order });
        old.cells(constructor, &sizes, order, |axis, index| {
            let (size, ranks, block) = axes[axis];
            let block = if block == 0 { (size as i32 + ranks - 1) / ranks } else { block };
            index as i32 / block % ranks == coordinates[axis]
        })
    })
}
