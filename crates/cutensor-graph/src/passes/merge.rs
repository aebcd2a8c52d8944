//! Producer-consumer fusion: merges each op with the producers of its operands, where they fit one nest.
//!
//! A merged group runs at the position of its last op, so the others are delayed. A group is *open*
//! while that is harmless: until an op outside it reads or writes what it writes, or writes what it
//! reads.

use cutensor::{BinaryOp, Result, UnaryOp};
use cutensor_fused::Primitive;

use super::sweep;
use crate::check::node::Node;
use crate::check::region::{Part, Region, writer};
use crate::check::tensors::{Role, TensorId, Tensors};
use crate::op::result_names;
use crate::{FusedClass, Op, Sym, TensorOpSpec, fuse};

/// The most scalar steps in a fused op. More would spill registers.
const MAX_STEPS: usize = 128;
/// The most tensors that a fused op reads and writes.
const MAX_TENSORS: usize = 24;
/// The most reductions in a fused op. Each may be another pass over a row.
const MAX_REDUCTIONS: usize = 4;
/// The most scalar steps that a broadcast may repeat, all of them cheap.
const MAX_REPEATED_STEPS: usize = 4;
/// A row that is passed over twice stays with one thread block. With fewer rows than this, each
/// longer than [`LONG_ROW`], separate steps use the device better.
const FEW_ROWS: usize = 64;
const LONG_ROW: usize = 1 << 17;

/// Makes fused ops of `class`.
pub(super) fn merge(ops: Vec<Op>, tensors: &Tensors, class: FusedClass) -> Result<Vec<Op>> {
    let merges = merges(&ops, tensors, class)?;
    let mut ops: Vec<_> = ops.into_iter().map(Some).collect();
    for Merge { members, keeps } in merges {
        let parts = members.iter().filter_map(|&member| ops[member].take());
        let fused = fuse(parts.flat_map(Op::into_parts).collect(), keeps);
        ops[members[members.len() - 1]] = Some(fused);
    }
    Ok(sweep::compact(ops))
}

/// Ops that become one, at the position of the last.
struct Merge {
    members: Vec<usize>,
    keeps: Vec<String>,
}

fn merges(ops: &[Op], tensors: &Tensors, class: FusedClass) -> Result<Vec<Merge>> {
    let nodes_of = |op: &Op| match class == FusedClass::Reduction || !op.sym.combines_elements() {
        true => Node::of_parts(op, tensors),
        false => Ok(vec![]),
    };
    let nodes = ops.iter().map(nodes_of).collect::<Result<Vec<_>>>()?;
    let mut merger = Merger {
        class,
        tensors,
        read_counts: sweep::read_counts(ops.iter().flat_map(Op::parts), tensors),
        groups: Vec::with_capacity(ops.len()),
        last_writer: vec![None; tensors.len()],
        readers: vec![Vec::new(); tensors.len()],
    };
    ops.iter().zip(&nodes).for_each(|(op, nodes)| merger.add(op, Part::zip(op, nodes).collect()));
    let merged = merger.groups.iter().filter(|group| group.members.len() > 1);
    let merge = |group: &Group<'_>| Merge {
        members: group.members.clone(),
        keeps: merger.keeps(&group.parts),
    };
    Ok(merged.map(merge).collect())
}

/// The op at one position, and those that have joined it.
#[derive(Default)]
struct Group<'a> {
    /// Their positions; none once they have joined a later group.
    members: Vec<usize>,
    /// Their parts; none if they cannot be of the class.
    parts: Vec<Part<'a>>,
    /// The parent in a union-find forest: the group that they have joined, or else this one.
    successor: usize,
    is_open: bool,
}

struct Merger<'a> {
    class: FusedClass,
    tensors: &'a Tensors,
    /// For each tensor, how many operands of unfused ops name it.
    read_counts: Vec<usize>,
    groups: Vec<Group<'a>>,
    last_writer: Vec<Option<usize>>,
    /// For each tensor, the ops that have read it since it was last written.
    readers: Vec<Vec<usize>>,
}

impl<'a> Merger<'a> {
    fn add(&mut self, op: &Op, parts: Vec<Part<'a>>) {
        let position = self.groups.len();
        let is_open = !parts.is_empty()
            && parts.iter().all(|part| part.is_fusable() && !part.node.is_matrix_product());
        self.groups.push(Group { members: vec![position], parts, successor: position, is_open });

        let reads: Vec<_> = op.ins.iter().map(|name| self.tensors.id(name)).collect();
        if is_open {
            self.absorb_producers(position, &reads);
        }
        for id in reads {
            self.close(self.last_writer[id], position);
            self.readers[id].push(position);
        }
        for id in op.writes().into_iter().map(|name| self.tensors.id(name)) {
            let earlier = self.last_writer[id].replace(position);
            self.close(earlier, position);
            for reader in std::mem::take(&mut self.readers[id]) {
                self.close(Some(reader), position);
            }
        }
    }

    /// Open groups do not depend on each other, so they can join in any order.
    fn absorb_producers(&mut self, position: usize, reads: &[TensorId]) {
        let results = reads.iter().filter(|&&id| self.tensors[id].role == Role::Result);
        let mut producers: Vec<_> =
            results.filter_map(|&id| self.last_writer[id]).map(|at| self.group_of(at)).collect();
        // Reductions first: element-wise producers can then join them as well.
        let reduces =
            |at: usize| self.groups[at].parts.iter().any(|part| part.op.sym.combines_elements());
        producers.sort_by_cached_key(|&at| (!reduces(at), at));
        producers.dedup();
        for producer in producers {
            let (earlier, own) = (&self.groups[producer], &self.groups[position]);
            if !earlier.is_open || earlier.parts.len() + own.parts.len() > Op::MAX_PARTS {
                continue;
            }
            let parts = [earlier.parts.as_slice(), &own.parts].concat();
            if self.is_worthwhile(&parts) {
                let members = [earlier.members.as_slice(), &own.members].concat();
                self.groups[position] = Group { members, parts, ..*own };
                self.groups[producer] = Group { successor: position, ..Group::default() };
            }
        }
    }

    fn group_of(&self, mut position: usize) -> usize {
        while self.groups[position].successor != position {
            position = self.groups[position].successor;
        }
        position
    }

    /// Fixes the position of the op at `earlier`, unless it has joined the one at `position`.
    fn close(&mut self, earlier: Option<usize>, position: usize) {
        if let Some(group) = earlier.map(|at| self.group_of(at)).filter(|&at| at != position) {
            self.groups[group].is_open = false;
        }
    }

    /// Everything that `parts` must write to memory: all but the results that only they read.
    fn stored(&self, parts: &[Part<'_>]) -> Vec<TensorId> {
        let reads = || parts.iter().flat_map(|part| &part.node.reads);
        let is_internal = |id: TensorId| {
            let (entry, count) = (&self.tensors[id], self.read_counts[id]);
            let is_private = entry.role == Role::Result && !entry.is_exported() && count > 0;
            entry.role == Role::Internal
                || is_private && reads().filter(|read| read.tensor == id).count() == count
        };
        let writes = parts.iter().flat_map(|part| &part.node.writes).map(|write| write.tensor);
        writes.filter(|&id| !is_internal(id)).collect()
    }

    fn is_worthwhile(&self, parts: &[Part<'_>]) -> bool {
        let reductions = parts.iter().filter(|part| !part.node.reduced.is_empty()).count();
        let combines = parts.iter().any(|part| part.op.sym.combines_elements());
        if combines != (self.class == FusedClass::Reduction)
            || reductions > MAX_REDUCTIONS
            || parts.iter().map(|part| step_count(part.op)).sum::<usize>() > MAX_STEPS
        {
            return false;
        }
        let stored = self.stored(parts);
        if stored.len() + external_reads(parts) > MAX_TENSORS {
            return false;
        }
        let Ok(region) = Region::new(parts, self.tensors, &|id| stored.contains(&id)) else {
            return false;
        };
        let has_few_long_rows =
            region.size(&region.kept) < FEW_ROWS && region.size(&region.reduced) > LONG_ROW;
        repeats_little(&region, parts) && !(has_few_long_rows && revisits_rows(&region, parts))
    }

    fn keeps(&self, parts: &[Part<'_>]) -> Vec<String> {
        let stored = self.stored(parts);
        let result = parts.last().and_then(|part| part.op.result());
        let keeps = (parts.iter().flat_map(|part| result_names(part.op))).filter(|name| {
            Some(name.as_str()) != result && stored.contains(&self.tensors.id(name))
        });
        keeps.cloned().collect()
    }
}

fn external_reads(parts: &[Part<'_>]) -> usize {
    let mut slots = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        for read in &part.node.reads {
            if writer(&parts[..index], read.tensor).is_none() && !slots.contains(&&read.slot) {
                slots.push(&read.slot);
            }
        }
    }
    slots.len()
}

/// Whether the work that broadcasting repeats costs less than a step of its own. An einsum's loop
/// has no time to spare for any.
fn repeats_little(region: &Region, parts: &[Part<'_>]) -> bool {
    let has_einsum = parts.iter().any(|part| part.node.product.is_some());
    let mut repeated =
        parts.iter().enumerate().filter(|&(index, &part)| region.repeats(index, part));
    let steps = repeated.try_fold(0, |steps, (_, part)| {
        (!has_einsum && is_cheap(part.op)).then(|| steps + step_count(part.op))
    });
    steps.is_some_and(|steps| steps <= MAX_REPEATED_STEPS)
}

/// Whether any part works along a row with something that a reduction of that row gave.
fn revisits_rows(region: &Region, parts: &[Part<'_>]) -> bool {
    let mut follows_reduction: Vec<bool> = Vec::with_capacity(parts.len());
    for (index, part) in parts.iter().enumerate() {
        let follows =
            (part.node.reads.iter().filter_map(|read| writer(&parts[..index], read.tensor)))
                .any(|(producer, _)| follows_reduction[producer]);
        if follows
            && part.node.axes().any(|axis| region.reduced.contains(&region.mode(index, axis)))
        {
            return true;
        }
        follows_reduction.push(follows || !part.node.reduced.is_empty());
    }
    false
}

fn step_count(op: &Op) -> usize {
    match op.prim() {
        Some(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) => program.len(),
        _ => op.ins.len().max(1),
    }
}

/// Whether each of the op's steps is about one machine instruction.
fn is_cheap(op: &Op) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    let is_cheap_step = |primitive: Primitive, dtype: cutensor::DType| match primitive {
        Primitive::Unary(Abs) => !dtype.is_complex(),
        Primitive::Unary(operator) => {
            matches!(operator, Identity | Negate | Relu | Conjugate | Not)
        }
        Primitive::Binary(operator) => {
            operator.is_comparison() || matches!(operator, Add | Sub | Mul | Min | Max | And | Or)
        }
        other => matches!(other, Primitive::Select | Primitive::AsType(_)),
    };
    match &op.sym {
        Sym::Prim(TensorOpSpec::Map(program)) => {
            let widest = program.inputs().iter().chain(program.step_types()).copied().max();
            let widest = widest.unwrap_or(cutensor::DType::Bool);
            program.steps().iter().all(|&(primitive, _)| is_cheap_step(primitive, widest))
        }
        Sym::Prim(TensorOpSpec::Iota { .. } | TensorOpSpec::Gather { .. }) | Sym::View(_) => true,
        _ => false,
    }
}
