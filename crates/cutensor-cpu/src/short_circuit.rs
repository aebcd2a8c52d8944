//! Long sums of truth values, which are settled by their first true term.
//!
//! Ever longer beginnings of the sums are tried first. If one leaves the whole output true, the rest
//! is never read. Otherwise they have added at most three tenths to the work.

use cutensor_core::launch::Launch;
use cutensor_core::operation::Form;
use cutensor_core::work::Work;
use cutensor_core::{DType, Mode, OperationDescriptor, ReductionOp, Result};

use crate::Threads;
use crate::plan::Route;

/// The terms of the first try: a cache line.
const FIRST_TERMS: usize = 64;
/// Each try has this many times more than the one before.
const GROWTH: usize = 16;
/// The whole sum has at least this many times more than the last.
const LEAST_SAVING: usize = 4;

#[derive(Debug)]
pub(crate) struct ShortCircuit {
    tries: Vec<Route>,
    pub whole: Route,
    /// The extent and the stride of each axis of the output.
    output: Vec<(usize, isize)>,
}

impl ShortCircuit {
    /// Puts tries before `whole`, if `work` is such a sum. They are planned by `plan`.
    pub fn around(
        whole: Route,
        work: &Work,
        plan: &dyn Fn(&Work) -> Result<Route>,
    ) -> Result<Route> {
        let nest = work.nest();
        let Some(operation) = work.descriptor().filter(|it| is_any(it) && !work.is_empty()) else {
            return Ok(whole);
        };
        let tries = std::iter::successors(Some(FIRST_TERMS), |terms| terms.checked_mul(GROWTH))
            .take_while(|&terms| terms <= nest.reduced_size() / LEAST_SAVING)
            .map(|terms| plan(&Work::operation(beginning(operation, terms)?)?))
            .collect::<Result<Vec<_>>>()?;
        if tries.is_empty() {
            return Ok(whole);
        }
        let axes = nest.extents().iter().copied().zip(nest.outputs()[0].strides.iter().copied());
        let output = axes.take(nest.kept_rank()).collect();
        Ok(Route::ShortCircuit(Box::new(Self { tries, whole, output })))
    }

    pub fn workspace_bytes(&self) -> usize {
        self.tries.iter().map(Route::workspace_bytes).fold(self.whole.workspace_bytes(), usize::max)
    }

    /// # Safety
    ///
    /// `launch` meets its terms for the planned work, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        // SAFETY: a try reaches no element that the whole does not, and writes all of the output.
        unsafe {
            for route in &self.tries {
                route.run(launch, threads);
                if is_all_true(std::ptr::with_exposed_provenance(launch.outputs[0]), &self.output) {
                    return;
                }
            }
            self.whole.run(launch, threads);
        }
    }
}

/// Whether each element of the output says if any of its terms is true.
fn is_any(operation: &OperationDescriptor) -> bool {
    matches!(
        operation.form(),
        Form::SumProduct { .. } | Form::Reduction(ReductionOp::Sum | ReductionOp::Max)
    ) && [operation.arithmetic_type(), operation.output().dtype()] == [DType::Bool; 2]
        && operation.addend().is_none()
}

/// The same sums cut to about `terms` each: those that lie closest together in the largest input.
fn beginning(operation: &OperationDescriptor, mut terms: usize) -> Result<OperationDescriptor> {
    let mut inputs: Vec<_> = operation.inputs().iter().collect();
    inputs.sort_by_key(|input| std::cmp::Reverse(input.tensor().element_count()));
    let mut lengths: Vec<(Mode, usize)> = vec![];
    for input in inputs {
        let (tensor, modes) = (input.tensor(), input.modes());
        let mut axes: Vec<_> = (0..modes.len()).filter(|&it| tensor.extents()[it] > 1).collect();
        axes.sort_by_key(|&axis| tensor.strides()[axis].unsigned_abs().wrapping_sub(1));
        for axis in axes {
            let is_cut = lengths.iter().any(|&(mode, _)| mode == modes[axis]);
            if !is_cut && !operation.output_modes().contains(&modes[axis]) {
                let length = terms.min(tensor.extents()[axis]);
                lengths.push((modes[axis], length));
                terms = terms.div_ceil(length);
            }
        }
    }
    operation.shortened(&|mode, extent| {
        lengths.iter().find(|it| it.0 == mode).map_or(extent, |it| extent.min(it.1))
    })
}

/// # Safety
///
/// The elements that `axes` reach from `start` are valid.
unsafe fn is_all_true(start: *const u8, axes: &[(usize, isize)]) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        match *axes {
            [] => start.read() != 0,
            [(len, 1)] => !std::slice::from_raw_parts(start, len).contains(&0),
            [(len, stride), ref inner @ ..] => {
                (0..len as isize).all(|index| is_all_true(start.offset(index * stride), inner))
            }
        }
    }
}
