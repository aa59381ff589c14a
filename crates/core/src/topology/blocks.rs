//! Dividing a grid into compact blocks.

use std::cmp::Reverse;

use super::cartesian::{Axis, Cartesian};
use super::reorder::{Pattern, by_bisection};

/// How far some nodes reach along one axis.
#[derive(Clone, Copy)]
struct Span {
    axis: Axis,
    start: usize,
    len: usize,
}

impl Pattern for Cartesian {
    fn edges(&self, node: usize) -> impl Iterator<Item = (usize, i64)> {
        self.axes.iter().flat_map(move |axis| axis.shift(node, 1)).filter_map(|rank| Some((rank.try_into().ok()?, 1)))
    }

    fn divisions(&self, nodes: &[usize], sizes: &[usize]) -> Vec<Vec<usize>> {
        let mut bisected = nodes.to_vec();
        by_bisection(&mut bisected, sizes, &|nodes, _| {
            let mut spans = self.spans(nodes);
            spans.sort_by_key(|span| Reverse(span.len));
            nodes.sort_by_cached_key(|&node| position(&spans, |span| (span.offset(node), span.len)));
        });
        self.tiled(nodes, sizes).into_iter().chain([bisected]).collect()
    }
}

impl Cartesian {
    /// The best division into equal boxes, if the nodes form a box and the parts are equal.
    fn tiled(&self, nodes: &[usize], sizes: &[usize]) -> Option<Vec<usize>> {
        let spans = self.spans(nodes);
        if spans.iter().map(|span| span.len).product::<usize>() != nodes.len() || sizes.iter().any(|&it| it != sizes[0])
        {
            return None;
        }
        let (_, tiles) = best_tile(&spans, sizes[0], nodes.len())?;
        let mut tiled = nodes.to_vec();
        tiled.sort_by_cached_key(|&node| position(&tiles, |&(span, side)| (span.offset(node) / side, span.len / side)));
        Some(tiled)
    }

    /// The box around some nodes, without the axes along which it is flat.
    fn spans(&self, nodes: &[usize]) -> Vec<Span> {
        let span = |&axis: &Axis| {
            let coords = || nodes.iter().map(|&node| axis.coord(node));
            let (start, last) = (coords().min()?, coords().max()?);
            (last > start).then_some(Span { axis, start, len: last - start + 1 })
        };
        self.axes.iter().filter_map(span).collect()
    }
}

impl Span {
    fn offset(&self, node: usize) -> usize {
        self.axis.coord(node) - self.start
    }

    /// How many layers of edges are cut by tiles with this side.
    fn cuts(&self, side: usize) -> usize {
        let wraps = self.axis.periodic && self.len == self.axis.len;
        if wraps && side < self.len { self.len / side } else { self.len / side - 1 }
    }
}

/// The sides of the tile of this volume that cuts the fewest edges of a box of `nodes`, and how many it cuts.
fn best_tile(spans: &[Span], volume: usize, nodes: usize) -> Option<(usize, Vec<(Span, usize)>)> {
    let Some((&span, others)) = spans.split_last() else { return (volume == 1).then(Default::default) };
    let sides =
        (1..=span.len.min(volume)).rev().filter(|&side| span.len.is_multiple_of(side) && volume.is_multiple_of(side));
    let with_side = |side| {
        let (cut, mut tile) = best_tile(others, volume / side, nodes)?;
        tile.push((span, side));
        Some((cut + span.cuts(side) * (nodes / span.len), tile))
    };
    sides.filter_map(with_side).min_by_key(|&(cut, _)| cut)
}

/// The row-major position of a point, given its coordinate and the length along each axis.
fn position<T>(axes: &[T], along: impl Fn(&T) -> (usize, usize)) -> usize {
    axes.iter().map(along).fold(0, |position, (coord, len)| position * len + coord)
}
