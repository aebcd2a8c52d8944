//! Nests with no reduced axis: each thread takes a few packs along the output's fastest axis.

use cutensor_core::Result;
use cutensor_core::nest::Nest;

use super::THREADS;
use crate::codegen::Kernel;
use crate::codegen::evaluate::{Goal, Known, Turns};
use crate::codegen::lanes::Lanes;
use crate::codegen::writer::{Writer, emit};

pub(super) fn generate(nest: &Nest) -> Result<Kernel> {
    let axes: Vec<usize> = (0..nest.extents().len()).collect();
    let first_output = nest.inputs().len();
    let in_rows = |&axis: &usize| Lanes::along(nest, axis).aligned_to(nest, first_output);
    let lanes = Lanes::flat(nest).or_else(|| axes.last().map(in_rows)).unwrap_or(Lanes::SINGLE);
    let (known, goal) = (Known::new(), Goal::storing(nest.program().stores().iter().copied()));
    let turns = Turns::new(nest, lanes, &known, &goal);
    let (packs, count) = (lanes.packs(nest, &axes), turns.count);

    let mut writer = Writer::new(nest, packs.div_ceil(count * THREADS));
    turns.evaluate(&mut writer, |writer| {
        emit!(writer, "const Index pack = (block * {count} + turn) * THREADS + threadIdx.x;");
        emit!(writer, "if (pack < {}) {{", writer.size("packs", packs));
        writer.split("pack", &axes, lanes);
    });
    writer.finish(format!("element-wise kernel, {}", lanes.describe()), THREADS, 1)
}
