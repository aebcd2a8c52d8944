//! Loop fusion: several ops in one loop nest.
//!
//! Each part has its own axes. Two axes become one mode of the nest where a part reads an earlier
//! part's result along them. The parts fit if no part has two axes joined, every reduction is over
//! the same modes, and whatever is stored has every mode that is not reduced.

use cutensor::Mode;

use super::node::Node;
use super::operand::Operand;
use super::space::Axis;
use super::tensors::{AxisBound, Role, TensorId, Tensors};
use crate::{Op, Sym, TensorOpSpec};

/// Why parts cannot share a nest.
type Refusal = &'static str;

#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) op: &'a Op,
    pub(crate) node: &'a Node,
}

impl<'a> Part<'a> {
    /// The parts of `op`, given a node for each.
    pub(crate) fn zip(op: &'a Op, nodes: &'a [Node]) -> impl Iterator<Item = Self> {
        op.parts().iter().zip(nodes).map(|(op, node)| Self { op, node })
    }

    /// Whether the part can share a nest at all.
    pub(crate) fn is_fusable(self) -> bool {
        !matches!(self.op.sym, Sym::Quantize { .. } | Sym::Prim(TensorOpSpec::Scatter { .. }))
            && !self.node.extents.contains(&0)
    }
}

/// The modes of a nest. A mode is the number of one of the axes that it joins.
pub(crate) struct Region {
    /// For each part, the number of its first axis.
    first_axes: Vec<usize>,
    /// A union-find forest: for each numbered axis, its parent among those of its mode, or itself.
    joined: Vec<usize>,
    extents: Vec<usize>,
    pub(crate) reduced: Vec<Mode>,
    pub(crate) kept: Vec<Mode>,
    /// The modes that are bounded, each with its parameter.
    pub(crate) bounds: Vec<(Mode, TensorId)>,
}

impl Region {
    /// `is_stored` says which of the parts' results must reach memory.
    pub(crate) fn new(
        parts: &[Part<'_>],
        tensors: &Tensors,
        is_stored: &dyn Fn(TensorId) -> bool,
    ) -> Result<Self, Refusal> {
        let (mut first_axes, mut extents) = (Vec::with_capacity(parts.len()), Vec::new());
        for part in parts {
            first_axes.push(extents.len());
            extents.extend(&part.node.extents);
        }
        let joined = (0..extents.len()).collect();
        let mut region =
            Self { first_axes, joined, extents, reduced: vec![], kept: vec![], bounds: vec![] };
        if parts.len() > 1 {
            if !parts.iter().all(|part| part.is_fusable()) {
                return Err("a quantisation, a scatter or an empty op cannot be a part");
            }
            region.join_along_results(parts, tensors)?;
        }
        if let Some(first) = parts.iter().position(|part| !part.node.reduced.is_empty()) {
            region.join_spare_axes_to_rows(parts, first);
            region.reduced = region.modes(first, &parts[first].node.reduced);
        }
        region.kept = (0..region.extents.len())
            .filter(|&axis| region.joined[axis] == axis && region.extents[axis] != 1)
            .map(|axis| axis as Mode)
            .filter(|mode| !region.reduced.contains(mode))
            .collect();
        for (index, part) in parts.iter().enumerate() {
            for &AxisBound { axis, parameter } in &part.node.bounds {
                let bound = (region.mode(index, axis), parameter);
                if !region.bounds.contains(&bound) {
                    region.bounds.push(bound);
                }
            }
        }
        if parts.len() > 1 {
            region.check_parts(parts)?;
            region.check_bounds(parts, is_stored)?;
            region.check_memory(parts, is_stored)?;
        }
        Ok(region)
    }

    /// The mode of an axis of the part at `index`.
    pub(crate) fn mode(&self, index: usize, axis: Axis) -> Mode {
        let mut number = self.first_axes[index] + axis;
        while self.joined[number] != number {
            number = self.joined[number];
        }
        number as Mode
    }

    pub(crate) fn modes(&self, index: usize, axes: &[Axis]) -> Vec<Mode> {
        axes.iter().map(|&axis| self.mode(index, axis)).collect()
    }

    /// The number of points that `modes` span.
    pub(crate) fn size(&self, modes: &[Mode]) -> usize {
        modes.iter().fold(1, |size, &mode| size.saturating_mul(self.extents[mode as usize]))
    }

    /// Whether the nest computes each element of a part more than once. Engines compute what has no
    /// reduced mode once for a row, so that is not a repeat.
    pub(crate) fn repeats(&self, index: usize, part: Part<'_>) -> bool {
        !self.spans(&self.all_modes(index, part))
    }

    /// Whether `modes` are those of a row or those of a point.
    fn spans(&self, modes: &[Mode]) -> bool {
        let reduced = self.reduced.iter().filter(|mode| modes.contains(mode)).count();
        self.kept.iter().all(|mode| modes.contains(mode))
            && (reduced == 0 || reduced == self.reduced.len())
    }

    fn all_modes(&self, index: usize, part: Part<'_>) -> Vec<Mode> {
        part.node.axes().map(|axis| self.mode(index, axis)).collect()
    }

    /// Union. The lower number becomes the root, which keeps the paths to it short.
    fn join(&mut self, first: Mode, second: Mode) {
        self.joined[first.max(second) as usize] = first.min(second) as usize;
    }

    fn join_along_results(&mut self, parts: &[Part<'_>], tensors: &Tensors) -> Result<(), Refusal> {
        for (index, part) in parts.iter().enumerate() {
            for read in &part.node.reads {
                let Some((producer, write)) = writer(&parts[..index], read.tensor) else {
                    continue;
                };
                if matches!(tensors[read.tensor].role, Role::Table | Role::Buffer) {
                    return Err("a part reads a table or buffer that an earlier part writes");
                }
                let pairs = aligned_axes(read, write)
                    .ok_or("a part reads a window or gathered rows of another's result")?;
                for (read_axis, written_axis) in pairs {
                    self.join(self.mode(index, read_axis), self.mode(producer, written_axis));
                }
            }
        }
        Ok(())
    }

    /// An axis that no result ties to the first reduction may run along a reduced mode of the same
    /// extent. That is how `x / sum(x)` becomes a second pass over each row.
    fn join_spare_axes_to_rows(&mut self, parts: &[Part<'_>], first: usize) {
        for (index, &part) in parts.iter().enumerate() {
            for axis in part.node.axes() {
                let mode = self.mode(index, axis);
                if parts[first].node.axes().any(|own| self.mode(first, own) == mode) {
                    continue;
                }
                let taken = self.all_modes(index, part);
                let free =
                    self.modes(first, &parts[first].node.reduced).into_iter().find(|reduced| {
                        self.extents[*reduced as usize] == part.node.extents[axis]
                            && !taken.contains(reduced)
                    });
                if let Some(reduced) = free {
                    self.join(mode, reduced);
                }
            }
        }
    }

    fn check_parts(&self, parts: &[Part<'_>]) -> Result<(), Refusal> {
        for (index, &part) in parts.iter().enumerate() {
            let modes = self.all_modes(index, part);
            if (1..modes.len()).any(|position| modes[..position].contains(&modes[position])) {
                return Err("a result is read along two different arrangements of its axes");
            }
            let own = &part.node.reduced;
            let is_shared = |&axis: &Axis| self.reduced.contains(&self.mode(index, axis));
            if !(own.is_empty() || own.len() == self.reduced.len() && own.iter().all(is_shared)) {
                return Err("its parts reduce different rows");
            }
        }
        Ok(())
    }

    /// The nest skips what is beyond any part's bound, so no other part may need that.
    fn check_bounds(
        &self,
        parts: &[Part<'_>],
        is_stored: &dyn Fn(TensorId) -> bool,
    ) -> Result<(), Refusal> {
        for (index, part) in parts.iter().enumerate() {
            let is_needed = !part.node.reduced.is_empty()
                || part.node.writes.iter().any(|it| is_stored(it.tensor));
            for axis in part.node.axes().filter(|_| is_needed) {
                let mut bounds =
                    self.bounds.iter().filter(|bound| bound.0 == self.mode(index, axis));
                if bounds.any(|&(_, parameter)| {
                    !part.node.bounds.contains(&AxisBound { axis, parameter })
                }) {
                    return Err("a part needs elements that are beyond the bound of another");
                }
            }
        }
        Ok(())
    }

    fn check_memory(
        &self,
        parts: &[Part<'_>],
        is_stored: &dyn Fn(TensorId) -> bool,
    ) -> Result<(), Refusal> {
        let mut walked = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            for read in &part.node.reads {
                if writer(&parts[..index], read.tensor).is_none() {
                    walked.extend(read.axes.iter().map(|&axis| self.mode(index, axis)));
                }
            }
            for write in part.node.writes.iter().filter(|write| is_stored(write.tensor)) {
                let modes = self.modes(index, &write.axes);
                if !self.spans(&modes) {
                    return Err("a stored result is smaller than the loops around it");
                }
                if writer(&parts[..index], write.tensor).is_some() {
                    return Err("two parts write the same tensor");
                }
                if !self.is_read_only_in_place(&parts[..=index], write, &modes) {
                    return Err("a part overwrites elements that another reads elsewhere");
                }
                walked.extend(modes);
            }
        }
        // A nest learns each extent from a tensor.
        match self.kept.iter().chain(&self.reduced).all(|mode| walked.contains(mode)) {
            true => Ok(()),
            false => Err("a loop walks no tensor"),
        }
    }

    fn is_read_only_in_place(&self, parts: &[Part<'_>], write: &Operand, modes: &[Mode]) -> bool {
        parts.iter().enumerate().all(|(index, part)| {
            part.node.reads.iter().filter(|read| read.tensor == write.tensor).all(|read| {
                read.rows.is_none()
                    && write.rows.is_none()
                    && read.slot == write.slot
                    && self.modes(index, &read.axes) == modes
            })
        })
    }
}

/// The part that writes `tensor`, and how.
pub(crate) fn writer<'a>(parts: &[Part<'a>], tensor: TensorId) -> Option<(usize, &'a Operand)> {
    parts.iter().enumerate().rev().find_map(|(index, part)| {
        part.node.writes.iter().find(|write| write.tensor == tensor).map(|write| (index, write))
    })
}

/// Each axis of `read` with the axis of `write` that it walks, if the read is of the whole result,
/// at most permuted and broadcast.
fn aligned_axes(read: &Operand, write: &Operand) -> Option<Vec<(Axis, Axis)>> {
    let moving =
        || read.slot.tensor().axes().zip(&read.axes).filter(|((_, stride), _)| *stride != 0);
    if read.rows.is_some() || read.slot.byte_offset() != 0 || moving().count() != write.axes.len() {
        return None;
    }
    // The axes of a packed result all differ, so each finds a different partner.
    let partner = |(layout, &axis): ((usize, isize), &Axis)| {
        moving().find(|&(other, _)| other == layout).map(|(_, &read_axis)| (read_axis, axis))
    };
    write.slot.tensor().axes().zip(&write.axes).map(partner).collect()
}
