//! Blocks of the output by dense plans, one for each shape of product.

use std::ops::Range;

use cutensor_core::launch::{Launch, Source, WORKSPACE_ALIGNMENT};
use cutensor_core::lowering::Buffer;
use cutensor_core::sparse::{Pair, Pairs, Place, Sum, Table};
use cutensor_core::{DType, Error, ErrorKind, OperationDescriptor, Result, Scalar};

use crate::plan::Route;
use crate::{Isa, Threads};

/// What planning one dense step takes.
pub(super) const PLANNING_CYCLES: f64 = 30_000.0;
pub(super) const CALL_CYCLES: f64 = 500.0;

/// The bytes of the factors that are multiplied and added in a cycle, with wide vectors.
const BYTES_PER_CYCLE: f64 = 128.0;

/// Roughly how long `sum` takes.
pub(super) fn cycles(operation: &OperationDescriptor, table: &Table, sum: &Sum) -> f64 {
    let (dtype, calls) = (operation.arithmetic_type(), sum.products.len().max(1) as f64);
    let bytes = sum.flops / 2.0 * (dtype.size() * dtype.size() / dtype.real().size()) as f64;
    let elements = table.output_size(sum) as f64;
    bytes / BYTES_PER_CYCLE + calls * (CALL_CYCLES + elements)
}

/// Some sums of a table.
#[derive(Debug)]
pub(super) struct Dense {
    routes: Vec<Route>,
    sums: Vec<Vec<Pair>>,
    dtype: DType,
    /// The start of the workspace holds one block in the arithmetic's type, if the output's would round
    /// each partial sum.
    wide_bytes: usize,
    pub workspace_bytes: usize,
}

impl Dense {
    pub fn new(
        operation: &OperationDescriptor,
        table: &Table,
        sums: &[&Sum],
        threads: usize,
        cap: Option<usize>,
        isa: Isa,
    ) -> Result<Self> {
        let (Pairs { works, sums, wide_elements }, dtype) =
            (Pairs::new(operation, table, sums)?, operation.arithmetic_type());
        let wide_bytes = (wide_elements * dtype.size()).next_multiple_of(WORKSPACE_ALIGNMENT);
        if let Some(cap) = cap.filter(|&cap| cap < wide_bytes) {
            let message = format!(
                "a block in {dtype} needs {wide_bytes} bytes of workspace, but the cap leaves {cap}"
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let plan = |work| Route::new(work, &|| threads, cap.map(|cap| cap - wide_bytes), isa);
        let routes = works.iter().map(plan).collect::<Result<Vec<_>>>()?;
        let workspace_bytes =
            wide_bytes + routes.iter().map(Route::workspace_bytes).max().unwrap_or(0);
        Ok(Self { routes, sums, dtype, wide_bytes, workspace_bytes })
    }

    pub fn len(&self) -> usize {
        self.sums.len()
    }

    /// # Safety
    ///
    /// `launch` meets the terms of [`Launch`] for the table's work, with a workspace for these sums, and
    /// nothing else touches their blocks of the output.
    pub unsafe fn run(&self, sums: Range<usize>, launch: &Launch<'_>, threads: &Threads) {
        let source = |(buffer, offset): Place| match buffer {
            Buffer::Input(input) => match launch.inputs[input] {
                Source::Address(address) => Source::Address(address.wrapping_add_signed(offset)),
                value => value,
            },
            Buffer::Output(_) => Source::Address(launch.outputs[0].wrapping_add_signed(offset)),
            Buffer::Temporary(_) => Source::Address(launch.workspace),
        };
        for call in self.sums[sums].iter().flatten() {
            let (mut inputs, mut scalars) = ([Source::Address(0); 3], [Scalar::ONE; 2]);
            inputs.iter_mut().zip(&call.inputs).for_each(|(input, &place)| *input = source(place));
            for (scalar, &(coefficient, argument)) in scalars.iter_mut().zip(&call.scalars) {
                *scalar = argument
                    .map_or(coefficient, |it| launch.scalars[it].times(coefficient, self.dtype));
            }
            let Source::Address(output) = source(call.output) else { continue };
            let launch = Launch {
                inputs: &inputs[..call.inputs.len()],
                outputs: &[output],
                scalars: &scalars[..call.scalars.len()],
                workspace: launch.workspace + self.wide_bytes,
            };
            // SAFETY: the caller's terms. Each tensor is a block within its buffer, and an addend is
            // either the output itself or apart from it.
            unsafe { self.routes[call.work].run(&launch, threads) };
        }
    }
}
