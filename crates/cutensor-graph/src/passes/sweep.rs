//! Use-def information for a pass that rewrites the ops from first to last.

use crate::Op;
use crate::check::tensors::Tensors;

/// The rewritten ops so far. An op keeps its position when others are taken out.
pub(super) struct Sweep<'a> {
    tensors: &'a Tensors,
    ops: Vec<Option<Op>>,
    /// For each tensor, how many operands in the whole graph named it before the pass.
    read_counts: Vec<usize>,
    last_write: Vec<Option<usize>>,
    last_use: Vec<Option<usize>>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(ops: &[Op], tensors: &'a Tensors) -> Self {
        let (read_counts, never) = (read_counts(ops.iter(), tensors), vec![None; tensors.len()]);
        let ops = Vec::with_capacity(ops.len());
        Self { tensors, ops, read_counts, last_write: never.clone(), last_use: never }
    }

    pub(super) fn push(&mut self, op: Op) {
        self.ops.push(None);
        self.put(self.ops.len() - 1, op);
    }

    /// Fills the position of an op that was [taken](Self::take).
    pub(super) fn put(&mut self, position: usize, op: Op) {
        let record = |last: &mut Option<usize>| *last = Some(position).max(*last);
        for id in op.writes().into_iter().map(|name| self.tensors.id(name)) {
            record(&mut self.last_write[id]);
            record(&mut self.last_use[id]);
        }
        op.ins.iter().for_each(|name| record(&mut self.last_use[self.tensors.id(name)]));
        self.ops[position] = Some(op);
    }

    pub(super) fn take(&mut self, position: usize) -> Op {
        self.ops[position].take().expect("an op is taken only once")
    }

    /// The op whose [result](Op::result) is `name`, and its position.
    pub(super) fn producer(&self, name: &str) -> Option<(usize, &Op)> {
        let position = self.last_write[self.tensors.id(name)]?;
        let op = self.ops[position].as_ref().filter(|op| op.result() == Some(name))?;
        Some((position, op))
    }

    /// The producer of a result that one operand reads and the caller never sees.
    pub(super) fn private_producer(&self, name: &str) -> Option<(usize, &Op)> {
        let id = self.tensors.id(name);
        self.producer(name).filter(|_| self.read_counts[id] == 1 && !self.tensors[id].is_exported())
    }

    /// Whether `op`, at `position`, would read the same values now.
    pub(super) fn reads_the_same_now(&self, position: usize, op: &Op) -> bool {
        op.ins.iter().all(|name| self.last_write[self.tensors.id(name)] < Some(position))
    }

    /// Whether `name` is read or written at `position` or after.
    pub(super) fn is_used_from(&self, position: usize, name: &str) -> bool {
        self.last_use[self.tensors.id(name)] >= Some(position)
    }

    pub(super) fn finish(self) -> Vec<Op> {
        compact(self.ops)
    }
}

/// For each tensor, how many operands of `ops` name it.
pub(super) fn read_counts<'a>(ops: impl Iterator<Item = &'a Op>, tensors: &Tensors) -> Vec<usize> {
    let mut counts = vec![0; tensors.len()];
    ops.flat_map(|op| &op.ins).for_each(|name| counts[tensors.id(name)] += 1);
    counts
}

/// The ops that are left, in the memory of the list.
pub(super) fn compact(mut ops: Vec<Option<Op>>) -> Vec<Op> {
    ops.retain(Option::is_some);
    ops.into_iter().map(|op| op.expect("the gaps are gone")).collect()
}
