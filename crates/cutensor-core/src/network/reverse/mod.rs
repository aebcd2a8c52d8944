//! Reverse mode: the gradients of many factors from one pass down the tree, within a cap.
//!
//! The way back needs the intermediates of the way up. If they do not all fit, only some are kept as
//! checkpoints and the rest are made again; or the tree is sliced; or both, whichever costs least.

mod steps;
mod sweep;

use std::rc::Rc;

use super::choice::{ROOM_DIVISOR, most_overhead, roomy};
use super::problem::Problem;
use super::slicer::{Objective, Slicer};
use super::steps::Operands;
use super::tree::{Cost, Tree};
use super::{candidates, cuts, order, plain_order, search, zero_fill};
use crate::lowering::{Arena, Buffer, Candidate, Signature, Slot};
use crate::{Error, ErrorKind, OperationDescriptor, PlanOptions, Result};
use sweep::Sweep;

/// The way back holds about this many times the memory of the way up, where few results are large.
const MEMORY_RATIO: usize = 4;

/// Each choice of checkpoints makes this many times less again at once than the one before.
const SEGMENT_RATIO: f64 = 2.0;

/// Leaving the steps room for their own scratch memory is worth this many times the operations.
const PRICE_OF_ROOM: f64 = 1.1;

/// A plan that is not yet written out. Its bytes are the least that any placement needs.
struct PlanEstimate<'a> {
    slicer: Rc<Slicer<'a>>,
    checkpoints: Vec<bool>,
    flops: f64,
    bytes: f64,
}

impl<'a> PlanEstimate<'a> {
    fn new(slicer: Rc<Slicer<'a>>, wanted: &[usize], checkpoints: Vec<bool>) -> Self {
        let sweep = Sweep::new(&slicer, wanted, &checkpoints);
        let (flops, bytes) = (sweep.flops(), sweep.bytes());
        Self { slicer, checkpoints, flops, bytes }
    }
}

/// The ways to the gradients of the `wanted` factors of `operation`, which has no C. The inputs of
/// `signature` are the `cotangent`, which is laid out as the operation's output, and then the factors.
pub(crate) fn gradients(
    operation: &OperationDescriptor,
    wanted: &[usize],
    cotangent: Slot,
    signature: &Signature,
    options: &PlanOptions,
) -> Result<Vec<Candidate>> {
    let factors = operation.inputs().len();
    let (problem, operands) =
        (Problem::new(operation, factors)?, Operands::of_gradients(operation, cotangent));
    if problem.is_empty() {
        let steps = (0..wanted.len()).map(|output| zero_fill(operation, signature.output(output)));
        return Ok(vec![Candidate::new("", steps.collect::<Result<_>>()?)]);
    }
    let write = |sketch: &PlanEstimate<'_>| -> Result<(Candidate, usize)> {
        let sweep = Sweep::new(&sketch.slicer, wanted, &sketch.checkpoints);
        let candidate = steps::candidate(&sweep, &operands, wanted, signature)?;
        let bytes = options.workspace_cap().map_or(0, |_| Arena::new(&candidate.steps).bytes());
        Ok((candidate, bytes))
    };
    let uncapped =
        PlanEstimate::new(forward(&problem, &options.clone().uncapped())?.into(), wanted, vec![]);
    let (cap, (candidate, most_bytes)) =
        (options.workspace_cap().unwrap_or(usize::MAX), write(&uncapped)?);
    if most_bytes <= cap {
        return Ok(vec![candidate]);
    }

    let (limit, mut sketches) =
        (most_overhead(options)?, sketches(&uncapped.slicer, wanted, cap, options));
    sketches.sort_by_key(|it| (Cost(it.flops), it.slicer.count()));
    let cheapest_within = |room: usize, most_flops: f64| -> Result<Option<(Candidate, f64)>> {
        for sketch in sketches.iter().filter(|it| it.bytes <= room as f64 && it.flops <= most_flops)
        {
            let (mut candidate, bytes) = write(sketch)?;
            if bytes <= room {
                candidate.summary.overhead = (sketch.flops / uncapped.flops).max(1.0);
                candidate.summary.cap_without_overhead =
                    most_bytes.checked_add(most_bytes / (ROOM_DIVISOR - 1));
                return Ok(Some((candidate, sketch.flops)));
            }
        }
        Ok(None)
    };
    let Some((tight, flops)) = cheapest_within(cap, f64::INFINITY)? else {
        // Its refusal names its bytes.
        let smallest = sketches.iter().min_by_key(|it| Cost(it.bytes)).unwrap_or(&uncapped);
        return Ok(vec![write(smallest)?.0]);
    };
    if tight.summary.overhead > limit {
        let message = format!("the overhead may be at most {limit}, but {}", tight.summary);
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    Ok(match cheapest_within(roomy(cap), limit * uncapped.flops)? {
        Some((roomy, own)) if own <= PRICE_OF_ROOM * flops => vec![roomy],
        // It stands in if a device needs the room, unless that would renumber slices that were asked for.
        Some((roomy, _)) if !options.asks_for_slices() => vec![tight, roomy],
        _ => vec![tight],
    })
}

/// Some orders, each in ever more slices and with ever more checkpoints. The cheapest line goes on, until
/// none can beat a plan that leaves room within `cap`.
fn sketches<'a>(
    base: &Slicer<'a>,
    wanted: &[usize],
    cap: usize,
    options: &PlanOptions,
) -> Vec<PlanEstimate<'a>> {
    let tight = options.clone().with_workspace_cap(cap / MEMORY_RATIO);
    let mut lines = vec![base.clone()];
    lines.extend(forward(base.problem, &tight.with_max_slicing_overhead(f64::INFINITY)));
    if options.order().is_none() && base.tree.pairs.len() > 1 {
        let orders = search::one_pass_orders(&base.slice, options.search_effort());
        lines.extend(
            orders.into_iter().map(|tree| base.with_tree(tree)).filter(|it| it.bytes().is_finite()),
        );
    }
    let plain = |slicer: Slicer<'a>| PlanEstimate::new(slicer.into(), wanted, vec![]);
    let (mut lines, mut all, mut to_beat) =
        (Vec::from_iter(lines.into_iter().map(plain)), vec![], f64::INFINITY);
    while let Some(line) = (0..lines.len()).min_by_key(|&it| Cost(lines[it].flops))
        && lines[line].flops < to_beat
    {
        let PlanEstimate { slicer, .. } = lines.remove(line);
        lines.extend(
            options
                .sliced_modes()
                .is_none()
                .then(|| slicer.refined(Objective::LessMemory))
                .flatten()
                .map(plain),
        );
        let unhoisted =
            (slicer.count() > 1).then(|| Slicer { hoists: false, ..Slicer::clone(&slicer) }.into());
        for slicer in [slicer].into_iter().chain(unhoisted) {
            for checkpoints in checkpoints(&slicer) {
                let sketch = PlanEstimate::new(slicer.clone(), wanted, checkpoints);
                // The margin is for gaps between the temporaries too.
                if sketch.bytes <= roomy(roomy(cap)) as f64 {
                    to_beat = to_beat.min(sketch.flops);
                }
                all.push(sketch);
            }
        }
    }
    all
}

/// The order and the cuts that the operation itself would have.
fn forward<'a>(problem: &'a Problem<'a>, options: &PlanOptions) -> Result<Slicer<'a>> {
    let (operation, factors) = (problem.operation, problem.operation.inputs().len());
    if factors == 1 {
        return plain_order(factors, options)
            .map(|_| Slicer::new(problem, Tree::new(&problem.network, [])));
    }
    let output = Slot::whole(Buffer::Output(0), operation.output().clone());
    let Candidate { order, summary, .. } =
        candidates(operation, factors, output, options)?.0.swap_remove(0);
    let lengths = cuts::lengths(problem, &options.clone().with_sliced_modes(summary.modes))?;
    let tree = Tree::new(&problem.network, order::to_pairs(&order, factors)?);
    Ok(Slicer::with_lengths(problem, tree, lengths))
}

/// Ever more nodes at which the tree is cut into segments, starting with none. The way back holds their
/// results, and those of one segment.
fn checkpoints<'a>(slicer: &'a Slicer<'_>) -> impl Iterator<Item = Vec<bool>> + 'a {
    let Slicer { tree, slice, .. } = slicer;
    let total: f64 = tree.products().map(|node| tree.size(slice, node)).sum();
    let budgets = std::iter::successors(Some(total / SEGMENT_RATIO), |it| Some(it / SEGMENT_RATIO));
    let choices = budgets.map_while(move |budget| {
        let (mut is_kept, mut below, mut kept) =
            (vec![false; tree.labels.len()], vec![0.0; tree.labels.len()], 0.0);
        for (node, &[a, b]) in (tree.products().start..tree.root()).zip(&tree.pairs) {
            let size = tree.size(slice, node);
            is_kept[node] = below[a] + below[b] + size > budget;
            below[node] = if is_kept[node] { 0.0 } else { below[a] + below[b] + size };
            kept += if is_kept[node] { size } else { 0.0 };
        }
        // Beyond this, the checkpoints grow by more than the segments shrink.
        (kept <= SEGMENT_RATIO * budget && budget >= 1.0).then_some(is_kept)
    });
    [vec![]].into_iter().chain(choices)
}
