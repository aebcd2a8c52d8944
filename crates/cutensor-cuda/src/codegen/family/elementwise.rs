//! Nests with no reduced axis: each thread takes a few packs along the output's fastest axis.

use cutensor_core::Result;
use cutensor_core::nest::Nest;

use super::{Machine, THREADS};
use crate::codegen::Kernel;
use crate::codegen::evaluate::{Targets, Turns};
use crate::codegen::lanes::Lanes;
use crate::codegen::variation::Choice;
use crate::codegen::writer::{Emit, KnownValues, Writer, emit};

/// The axes of the nest, how they are cut into packs, and what is done with each pack.
struct Packs {
    axes: Vec<usize>,
    lanes: Lanes,
    count: usize,
    known: KnownValues,
    targets: Targets,
}

impl Packs {
    fn of(nest: &Nest) -> Self {
        let axes: Vec<usize> = (0..nest.extents().len()).collect();
        let first_output = nest.inputs().len();
        let in_rows = |&axis: &usize| Lanes::along(nest, axis).aligned_to(nest, first_output);
        let lanes = Lanes::flat(nest).or_else(|| axes.last().map(in_rows)).unwrap_or(Lanes::SINGLE);
        let targets = Targets::storing(nest.program().stores().iter().copied());
        Self { count: lanes.packs(nest, &axes), axes, lanes, known: KnownValues::new(), targets }
    }
}

pub(super) fn choices(nest: &Nest, machine: Machine) -> Vec<Choice> {
    let Packs { lanes, count: packs, known, targets, .. } = Packs::of(nest);
    let Turns { count, most, .. } = Turns::new(nest, lanes, &known, &targets);
    // With less than a block for each multiprocessor, any shape takes the time of a launch.
    if packs < machine.multiprocessors * THREADS * count {
        return vec![];
    }
    let turns = [2 * count, count / 2].into_iter().filter(|turns| (1..=most).contains(turns));
    turns
        .map(|turns| Choice::ElementsPerThread(turns * lanes.width))
        .chain([Choice::ThreadsPerBlock(THREADS / 2)])
        // A larger block limits registers, so it is for programs that have some to spare.
        .chain((most > 1).then_some(Choice::ThreadsPerBlock(2 * THREADS)))
        .collect()
}

pub(super) fn generate(nest: &Nest, choice: Option<Choice>) -> Result<Kernel> {
    let Packs { axes, lanes, count: packs, known, targets } = Packs::of(nest);
    let (mut turns, mut threads) = (Turns::new(nest, lanes, &known, &targets), THREADS);
    match choice {
        Some(Choice::ElementsPerThread(elements)) => turns.count = elements / lanes.width,
        Some(Choice::ThreadsPerBlock(chosen)) => threads = chosen,
        _ => {}
    }
    let count = turns.count;

    let mut writer = Writer::new(nest, packs.div_ceil(count * threads));
    let packs = writer.live_packs("packs", &axes, lanes);
    turns.evaluate(&mut writer, |writer, body| {
        emit!(writer, "const Index pack = (block * {count} + turn) * THREADS + threadIdx.x;");
        writer.block(&format!("if (pack < {packs})"), |writer| {
            writer.split("pack", &axes, lanes);
            body(writer);
        });
    });
    writer.finish(format!("element-wise kernel, {}", lanes.describe()), threads, 1)
}
