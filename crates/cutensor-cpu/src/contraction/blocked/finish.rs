//! Turns staged sums into elements of the output, rounding each once.

use crate::contraction::axes::{ADDEND, OUTPUT};
use crate::contraction::elements;
use crate::contraction::kernels::Combine;
use crate::contraction::problem::Problem;
use crate::kernels::transpose::{Grid, transposer};
use crate::simd::MAX_LANES;

use super::Blocked;
use super::worker::{Carry, Step, Worker};

impl Worker<'_> {
    /// Adds the other workers' sums to this, the first one's, in order, and writes the output.
    ///
    /// # Safety
    ///
    /// Every worker of a plan that splits the depth has finished.
    pub unsafe fn finish_split(mut self) {
        let plan = self.plan;
        for unit in 0..plan.units {
            let step = Step::new(plan, unit, 0);
            self.describe(&step);
            let (sums, count) = (self.sums(&step), self.scratch.spans.total() * step.columns.len);
            for worker in 1..plan.workers() {
                let addends = Some(sums.wrapping_add(worker * plan.worker_bytes));
                let terms = Combine { count, sums, alpha: None, addends, beta: None };
                // SAFETY: the workers' scratch memories follow each other and are laid out alike.
                unsafe { (plan.problem.kernels.combine)(&terms) };
            }
            self.finish(&step);
        }
    }

    /// Moves the sums of `step`, whose tables are the current ones, between their two tiers.
    pub fn carry(&self, step: &Step, carry: Carry) {
        let (kernels, lower) = (self.plan.problem.kernels, self.sums(step));
        let upper = self.scratch.totals.wrapping_add(step.sums_block * self.plan.layout.sums_bytes);
        let count = self.scratch.spans.total() * step.columns.len;
        let added = |sums, addends| Combine {
            count,
            sums,
            alpha: None,
            addends: Some(addends),
            beta: None,
        };
        // SAFETY: a plan with tiers has room in both for the sums of each staged block.
        unsafe {
            match carry {
                Carry::First => upper.copy_from_nonoverlapping(lower, count * kernels.size),
                Carry::Further => (kernels.combine)(&added(upper, lower)),
                Carry::Last => (kernels.combine)(&added(lower, upper)),
            }
        }
    }

    /// Writes the unit of `step`, whose sums are complete and whose tables are the current ones.
    pub fn finish(&self, step: &Step) {
        let (problem, update) = (&self.plan.problem, &self.operands.update);
        if problem.batch.block_len() > 1 {
            return self.finish_interleaved(step);
        }
        let (rows, buffers) = (self.scratch.spans.total(), self.scratch.buffers);
        let batch = buffers.len / rows;
        for first in (0..step.columns.len).step_by(batch) {
            let columns = first..step.columns.len.min(first + batch);
            let count = columns.len() * rows;
            let sums = self.sums(step).wrapping_add(first * rows * problem.kernels.size);
            // SAFETY: the tables describe the step's unit, and each buffer holds `count` elements.
            // What lies in the padding is converted and then dropped.
            unsafe {
                let addends = update.addend.map(|_| {
                    self.for_each_span(step, ADDEND, columns.clone(), &|span| {
                        let to = buffers.raw().add(span.dense_offset);
                        elements::gather(span.size, span.strided, span.offsets, span.run, to);
                    });
                    problem.conversions[ADDEND].apply(buffers.raw(), count, buffers)
                });
                let (alpha, beta) = (update.alpha, update.beta);
                (problem.kernels.combine)(&Combine { count, sums, alpha, addends, beta });
                let results = problem.conversions[OUTPUT].apply(sums, count, buffers);
                self.for_each_span(step, OUTPUT, columns, &|span| {
                    let from = results.add(span.dense_offset);
                    elements::scatter(span.size, from, span.offsets, span.run, span.strided);
                });
            }
        }
    }

    /// The same for matrices that are interleaved in the output, of which `step` is in the last.
    fn finish_interleaved(&self, step: &Step) {
        let Blocked { problem: Problem { kernels, .. }, layout, .. } = self.plan;
        let Some(transpose) = transposer(kernels.isa, kernels.size) else { return };
        let starts: [isize; MAX_LANES] =
            std::array::from_fn(|it| (it * layout.sums_bytes) as isize);
        let (sums, starts) = (self.scratch.sums, &starts[..=step.sums_block]);
        let count = self.scratch.spans.total() * step.columns.len;
        // SAFETY: each matrix has a staged block, and the tables describe the step's unit. The strategy
        // has checked that the matrices adjoin in the output, which has the kernels' type.
        unsafe {
            if let alpha @ Some(_) = self.operands.update.alpha {
                for sums in starts.iter().map(|&start| sums.offset(start)) {
                    (kernels.combine)(&Combine { count, sums, alpha, addends: None, beta: None });
                }
            }
            self.for_each_span(step, OUTPUT, 0..step.columns.len, &|span| {
                transpose(&Grid {
                    source: sums.add(span.dense_offset),
                    source_rows: starts,
                    target: span.strided.sub(step.sums_block * span.size),
                    target_rows: span.offsets,
                    ahead: 0,
                });
            });
        }
    }

    fn for_each_span(
        &self,
        step: &Step,
        tensor: usize,
        columns: std::ops::Range<usize>,
        visit: &dyn Fn(Span<'_>),
    ) {
        let (problem, scratch) = (&self.plan.problem, &self.scratch);
        let (size, spans) = (problem.sizes[tensor], scratch.spans);
        let is_contiguous = problem.rows.first_strides()[tensor] == size as isize;
        let run = if is_contiguous { problem.rows.extent_of(&step.rows, 0) } else { 1 };
        for (index, &column) in scratch.columns[tensor][columns].iter().enumerate() {
            let strided = self.operands.at(tensor, step.offsets[tensor] + column);
            for start in (0..spans.total()).step_by(spans.padded) {
                let offsets = &scratch.rows[tensor][start..start + spans.len];
                let dense_offset = (index * spans.total() + start) * size;
                visit(Span { size, strided, offsets, run, dense_offset });
            }
        }
    }
}

/// Rows of one column, in a tensor and in a buffer.
struct Span<'a> {
    size: usize,
    strided: *mut u8,
    offsets: &'a [isize],
    run: usize,
    dense_offset: usize,
}
