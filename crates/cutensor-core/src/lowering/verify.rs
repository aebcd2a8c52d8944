//! The checks that make it sound to run a lowering on arguments that match its signature.

use std::collections::{BTreeSet, HashMap};

use super::{Buffer, Candidate, Coefficient, Phase, Signature, Slicing, Slot, Step};
use crate::nest::Access;
use crate::overlap::{may_overlap, regions};
use crate::{Error, ErrorKind, Result, TensorDescriptor};

pub(super) fn verify(signature: &Signature, candidates: &[Candidate]) -> Result<()> {
    let fits = |&(input, output): &(usize, usize)| {
        signature.inputs.get(input).zip(signature.outputs.get(output)).is_some_and(
            |(input, output)| {
                // Standing in for the output, the input must reach no element that the output lacks.
                input.is_equivalent(output)
                    || input.dtype() == output.dtype() && footprint(input) == footprint(output)
            },
        )
    };
    let verdict = require(!candidates.is_empty(), "there is no candidate")
        .and(require(
            signature.in_place.iter().all(fits),
            "an in-place input is not laid out as its output",
        ))
        .and_then(|()| {
            candidates.iter().try_for_each(|candidate| verify_candidate(signature, candidate))
        });
    verdict.map_err(|rule| Error::new(ErrorKind::Invalid, format!("malformed plan: {rule}")))
}

type Verdict = Result<(), &'static str>;

const READ_TOO_LATE: &str = "an in-place input is read after its output is written";

fn require(holds: bool, rule: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

fn footprint(tensor: &TensorDescriptor) -> Option<Vec<(usize, isize)>> {
    let mut axes: Vec<_> = tensor.axes().filter(|&(extent, _)| extent != 1).collect();
    axes.sort_unstable();
    (tensor.element_count() > 0).then_some(axes)
}

fn verify_candidate(signature: &Signature, candidate: &Candidate) -> Verdict {
    let mut temporaries = HashMap::new();
    // A fused graph has a pair for every input and output of one layout, too many to scan.
    let in_place: BTreeSet<_> = signature.in_place.iter().copied().collect();
    require(
        candidate.steps.is_sorted_by_key(|step| step.condition.phase != Phase::Once),
        "a step that runs once follows one that repeats",
    )?;
    if candidate.engine.is_some() {
        // The engine may decline at execution, and the next candidate must find the outputs intact.
        let last_call = candidate.steps.iter().rposition(|step| step.copy.is_none()).unwrap_or(0);
        let mut written = candidate.steps[..last_call].iter().flat_map(|step| &step.outputs);
        require(
            written.all(|slot| matches!(slot.buffer(), Buffer::Temporary(_))),
            "an output is written before a library's last call",
        )?;
    }
    for step in &candidate.steps {
        verify_motions(&candidate.slicing, step)?;
        for slot in step.inputs.iter().chain(&step.outputs) {
            let declared = match slot.buffer() {
                Buffer::Input(index) => signature.inputs.get(index),
                Buffer::Output(index) => signature.outputs.get(index),
                Buffer::Temporary(number) => {
                    Some(*temporaries.entry(number).or_insert(slot.buffer_tensor()))
                }
            };
            require(declared == Some(slot.buffer_tensor()), "a slot is not cut from its buffer")?;
        }
        verify_bindings(signature, step)?;
        verify_aliasing(&in_place, step)?;
        require(
            !step.outputs.iter().any(|slot| matches!(slot.buffer(), Buffer::Input(_))),
            "a step writes to an input",
        )?;
    }
    if !in_place.is_empty() {
        let visits = visits(signature, &in_place, candidate);
        require(visits.iter().all(|visits| reads_come_first(visits)), READ_TOO_LATE)?;
    }
    signature.in_place.iter().try_for_each(|&pair| verify_in_place_loop(candidate, pair))
}

/// A use of an output's memory: a write before the loop, or a read of an input that may be in place.
#[derive(Clone, Copy, PartialEq)]
struct OutputUse<'a> {
    slot: &'a Slot,
    is_write: bool,
}

/// For each output, its visits in order, from the first write.
fn visits<'a>(
    signature: &Signature,
    in_place: &BTreeSet<(usize, usize)>,
    candidate: &'a Candidate,
) -> Vec<Vec<OutputUse<'a>>> {
    let mut visits = vec![Vec::new(); signature.outputs.len()];
    for step in &candidate.steps {
        for slot in &step.inputs {
            let Buffer::Input(input) = slot.buffer() else { continue };
            for &(_, output) in in_place.range((input, 0)..(input + 1, 0)) {
                if !visits[output].is_empty() {
                    visits[output].push(OutputUse { slot, is_write: false });
                }
            }
        }
        for slot in step.outputs.iter().filter(|_| step.condition.phase == Phase::Once) {
            let Buffer::Output(output) = slot.buffer() else { continue };
            let write = OutputUse { slot, is_write: true };
            if visits[output].last() != Some(&write) {
                visits[output].push(write);
            }
        }
    }
    visits
}

/// Whether no read meets what an earlier visit has written.
fn reads_come_first(visits: &[OutputUse<'_>]) -> bool {
    if visits.iter().all(|visit| visit.is_write) {
        return true;
    }
    let parts = visits.iter().map(|visit| (visit.slot.tensor(), visit.slot.byte_offset() as i128));
    let mut written_in = vec![Vec::new(); visits.len()];
    visits.iter().zip(regions(&parts.collect::<Vec<_>>())).all(|(visit, region)| {
        let written = &mut written_in[region];
        if visit.is_write {
            written.push(visit.slot);
            return true;
        }
        visit.slot.motions().is_empty() && !written.iter().any(|slot| may_meet(visit.slot, slot))
    })
}

/// Whether two parts of the same memory may share a byte.
fn may_meet(first: &Slot, second: &Slot) -> bool {
    let offset = |slot: &Slot| slot.byte_offset() as i128;
    may_overlap(first.tensor(), offset(first), second.tensor(), offset(second))
}

/// No turn that includes `step` may move one of its slots beyond the pieces that it has.
fn verify_motions(slicing: &Slicing, step: &Step) -> Verdict {
    let mut motions = step.inputs.iter().chain(&step.outputs).flat_map(Slot::motions);
    let stays_inside = motions.all(|motion| {
        slicing.cuts().nth(motion.cut).is_some_and(|cut| {
            let skips_last = cut.is_ragged && step.condition.short_pieces >> motion.cut & 1 == 0;
            step.condition.phase != Phase::Once
                && cut.pieces - usize::from(skips_last) <= motion.pieces
        })
    });
    require(stays_inside, "a slot moves out of its buffer")
}

/// In the loop, an in-place input is read only by the step that first writes its window.
fn verify_in_place_loop(candidate: &Candidate, (input, output): (usize, usize)) -> Verdict {
    let loop_start = candidate.steps.partition_point(|step| step.condition.phase == Phase::Once);
    let repeated = || candidate.steps[loop_start..].iter();
    let has = |slots: &[Slot], buffer| slots.iter().any(|slot| slot.buffer() == buffer);
    let writes = |step: &Step| has(&step.outputs, Buffer::Output(output));
    let comes_first = |reader: &Step| {
        let (phase, short_pieces) = (reader.condition.phase, reader.condition.short_pieces);
        let mut others = repeated().filter(|&other| writes(other) && !std::ptr::eq(other, reader));
        let may_precede = |other: &Step| match (other.condition.phase, phase) {
            (before, after) if before == after => other.condition.short_pieces == short_pieces,
            (Phase::Idle, _) | (_, Phase::Idle) | (Phase::Later, Phase::First) => false,
            _ => true,
        };
        let has_own_window = candidate.slicing.cuts().enumerate().all(|(index, cut)| {
            let moves = |slot: &Slot| slot.motions().iter().any(|motion| motion.cut == index);
            cut.is_summed || short_pieces >> index & 1 == 1 || reader.outputs.iter().all(moves)
        });
        matches!(phase, Phase::First | Phase::Last | Phase::Idle)
            && writes(reader)
            && has_own_window
            && !others.any(may_precede)
    };
    let mut readers = repeated().filter(|step| has(&step.inputs, Buffer::Input(input)));
    require(readers.all(comes_first), READ_TOO_LATE)
}

fn verify_bindings(signature: &Signature, step: &Step) -> Verdict {
    let nest = step.work.nest();
    let fit = |slots: &[Slot], accesses: &[Access]| {
        slots.len() == accesses.len()
            && slots
                .iter()
                .zip(accesses)
                .all(|(slot, access)| slot.tensor().is_equivalent(&access.tensor))
    };
    require(
        fit(&step.inputs, nest.inputs()) && fit(&step.outputs, nest.outputs()),
        "a step's slots are not its work's tensors",
    )?;
    let is_known = |scalar: &Coefficient| !matches!(*scalar, Coefficient::Argument(index) if index >= signature.scalars.len());
    require(
        step.scalars.len() == nest.program().scalars().len() && step.scalars.iter().all(is_known),
        "a step's scalars are not its work's",
    )
}

fn verify_aliasing(in_place: &BTreeSet<(usize, usize)>, step: &Step) -> Verdict {
    let may_share = |read: &Slot, written: &Slot| {
        let is_one_buffer = match (read.buffer(), written.buffer()) {
            (Buffer::Input(input), Buffer::Output(output)) => in_place.contains(&(input, output)),
            (read, written) => read == written,
        };
        // Slots that move alike keep their distance, so checking the first slice checks them all.
        is_one_buffer && (read.motions() != written.motions() || may_meet(read, written))
    };
    for (output, written) in step.outputs.iter().enumerate() {
        require(
            !step.outputs[..output].iter().any(|other| may_share(other, written)),
            "a step's outputs overlap",
        )?;
        for (input, read) in step.inputs.iter().enumerate() {
            let is_in_place = || {
                read.byte_offset() == written.byte_offset()
                    && read.motions() == written.motions()
                    && step.work.allows_in_place(input, output)
            };
            require(
                !may_share(read, written) || is_in_place(),
                "a step overwrites what it has yet to read",
            )?;
        }
    }
    Ok(())
}
