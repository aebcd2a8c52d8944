//! The arguments of an execution, and the checks that come before anything is written.

use std::ops::Range;

use cutensor_core::launch::{Source, WORKSPACE_ALIGNMENT};
use cutensor_core::overlap::may_overlap;

use super::{Progress, Schedule};
use crate::backend::{Memory, MemoryMut};
use crate::mistake::{Argument, Mistake};
use crate::{DType, Device, Result, Scalar, Tensor, TensorDescriptor, TensorView, TensorViewMut};

/// Up to this many outputs, comparing each with every other argument is the quickest check.
const FEW_OUTPUTS: usize = 2;

/// One input of an execution.
///
/// ```
/// use cutensor::{DType, Device, Input, OperationDescriptor, Tensor, TensorDescriptor};
///
/// // y += s·x, with s passed by value and y updated in place.
/// let device = Device::auto();
/// let x = Tensor::from_slice(&device, &[2], &[1f32, 2.])?;
/// let mut y = Tensor::from_slice(&device, &[2], &[10f32, 20.])?;
/// let layouts = [TensorDescriptor::contiguous(&[], DType::F32)?, x.descriptor().clone()];
/// let plan = device.plan(&OperationDescriptor::einsum(",i->i", &layouts)?.with_addend()?)?;
///
/// let inputs = [Input::Scalar(3.into()), Input::View(x.view()), Input::Output(0)];
/// plan.execute(&inputs, &mut [y.view_mut()], &[1.into(), 1.into()])?;
/// assert_eq!(y.to_vec::<f32>()?, [13., 26.]);
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// A tensor with the layout that the plan was made for.
    View(TensorView<'a>),
    /// A number passed at launch, for an input of one element or with only zero strides.
    Scalar(Scalar),
    /// The old value of this output at the same index: how C accumulates in place. The input must
    /// have the output's type and layout, and not be summed over.
    Output(usize),
}

impl<'a> From<TensorView<'a>> for Input<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self::View(view)
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::View(tensor.view())
    }
}

impl From<Scalar> for Input<'_> {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

pub(crate) struct Arguments<'call, 'output> {
    pub(crate) inputs: &'call [Input<'call>],
    pub(crate) outputs: &'call mut [TensorViewMut<'output>],
    pub(crate) scalars: &'call [Scalar],
    pub(crate) workspace: Option<TensorViewMut<'call>>,
}

/// The arguments as addresses and values.
#[derive(Clone, Debug, Default)]
pub(super) struct Bindings {
    pub(super) inputs: Vec<Source>,
    pub(super) outputs: Vec<usize>,
    pub(super) scalars: Vec<Scalar>,
    pub(super) workspace: usize,
    /// Room to sort the outputs by address.
    written_spans: Vec<(i128, i128)>,
    pub(super) slices: Range<usize>,
    pub(super) progress: Option<Progress>,
    pub(super) laps: Option<super::profile::Laps>,
}

/// Gives the address of memory that its back end [reaches](crate::backend::Backend::reaches).
pub(super) trait Locate {
    fn read(&mut self, memory: &Memory<'_>) -> Result<usize>;
    fn write(&mut self, memory: &mut MemoryMut<'_>) -> Result<usize>;
    /// The alignment that elements of `dtype` must have.
    fn alignment(dtype: DType) -> usize;
}

impl Arguments<'_, '_> {
    /// The checks that need no address.
    pub(super) fn check(&self, schedule: &Schedule, device: &Device) -> Result<(), Mistake> {
        let signature = &schedule.signature;
        check_count("input", signature.inputs.len(), self.inputs.len())?;
        check_count("output", signature.outputs.len(), self.outputs.len())?;
        check_count("scalar", signature.scalars.len(), self.scalars.len())?;
        let check_place = |argument, memory: &Memory<'_>| match device.0.backend.reaches(memory) {
            true => Ok(()),
            false => Err(Mistake::Elsewhere { argument, device: device.to_string() }),
        };
        for (input, (given, expected)) in self.inputs.iter().zip(&signature.inputs).enumerate() {
            let argument = Argument::Input(input);
            match *given {
                Input::View(ref view) => {
                    check_layout(argument, &view.tensor, expected)?;
                    check_place(argument, &view.memory)?;
                }
                Input::Scalar(_)
                    if expected.span().len() > 1
                        || schedule.gathered_inputs.binary_search(&input).is_ok() =>
                {
                    return Err(Mistake::NotUniform { input, tensor: expected.clone() });
                }
                Input::Scalar(value) if !value.fits(expected.dtype()) => {
                    return Err(Mistake::Unrepresentable {
                        argument,
                        value,
                        dtype: expected.dtype(),
                    });
                }
                Input::Output(output)
                    if signature.in_place.binary_search(&(input, output)).is_err() =>
                {
                    return Err(Mistake::InPlace { input, output });
                }
                Input::Scalar(_) | Input::Output(_) => {}
            }
        }
        for (output, (view, expected)) in self.outputs.iter().zip(&signature.outputs).enumerate() {
            check_layout(Argument::Output(output), &view.tensor, expected)?;
            check_place(Argument::Output(output), &view.memory.as_memory())?;
        }
        for (index, (&value, &dtype)) in self.scalars.iter().zip(&signature.scalars).enumerate() {
            if !value.is_factor_of(dtype) {
                return Err(Mistake::Unrepresentable {
                    argument: Argument::Scalar(index),
                    value,
                    dtype,
                });
            }
        }
        if let Some(workspace) = &self.workspace {
            check_place(Argument::Workspace, &workspace.memory.as_memory())?;
            if workspace.tensor.dtype() != DType::U8 || !workspace.tensor.is_dense() {
                return Err(Mistake::WorkspaceLayout { tensor: workspace.tensor.clone() });
            }
        }
        Ok(())
    }

    /// Finds the addresses of [checked](Self::check) arguments, and checks those in turn. The
    /// workspace is bound only if the caller lent one.
    pub(super) fn bind<L: Locate>(
        &mut self,
        schedule: &Schedule,
        locate: &mut L,
        bindings: &mut Bindings,
    ) -> Result<()> {
        let aligned = |argument, address: usize, tensor: &TensorDescriptor| {
            let alignment = L::alignment(tensor.dtype());
            let is_aligned = address & (alignment - 1) == 0 || tensor.element_count() == 0;
            if is_aligned {
                Ok(address)
            } else {
                Err(Mistake::Misaligned { argument, address, alignment })
            }
        };
        bindings.outputs.clear();
        for (index, view) in self.outputs.iter_mut().enumerate() {
            let address = locate.write(&mut view.memory)?.wrapping_add(view.start);
            bindings.outputs.push(aligned(Argument::Output(index), address, &view.tensor)?);
        }
        bindings.inputs.clear();
        for (index, input) in self.inputs.iter().enumerate() {
            bindings.inputs.push(match input {
                Input::View(view) => {
                    let address = locate.read(&view.memory)?.wrapping_add(view.start);
                    Source::Address(aligned(Argument::Input(index), address, &view.tensor)?)
                }
                Input::Scalar(value) => Source::Value(*value),
                Input::Output(output) => Source::Address(bindings.outputs[*output]),
            });
        }
        bindings.scalars.clear();
        bindings.scalars.extend_from_slice(self.scalars);
        if self.outputs.len() <= FEW_OUTPUTS || self.spans_meet(bindings) {
            for (index, (view, &address)) in self.outputs.iter().zip(&bindings.outputs).enumerate()
            {
                self.check_apart(Argument::Output(index), &view.tensor, address, index, bindings)?;
            }
        }
        let Some(workspace) = &mut self.workspace else {
            return Ok(());
        };
        let address = locate.write(&mut workspace.memory)?.wrapping_add(workspace.start);
        let tensor = workspace.tensor.clone();
        self.check_apart(Argument::Workspace, &tensor, address, self.outputs.len(), bindings)?;
        let lowest = address.wrapping_add_signed(tensor.span().start);
        let padding = lowest.wrapping_neg() % WORKSPACE_ALIGNMENT;
        let (found, needed) =
            (tensor.element_count().saturating_sub(padding), schedule.aligned_workspace_bytes);
        if found < needed {
            return Err(Mistake::WorkspaceSize { found, needed }.into());
        }
        bindings.workspace = lowest.wrapping_add(padding);
        Ok(())
    }

    /// Whether the bytes that an output spans meet those of another argument. Sorting spares a graph
    /// with hundreds of tensors from comparing every pair at each run.
    fn spans_meet(&self, bindings: &mut Bindings) -> bool {
        let span = |tensor: &TensorDescriptor, address: usize| {
            let byte =
                |offset: isize| address as i128 + offset as i128 * tensor.dtype().size() as i128;
            (byte(tensor.span().start), byte(tensor.span().end))
        };
        let Bindings { inputs, outputs, written_spans: written, .. } = bindings;
        written.clear();
        written
            .extend(self.outputs.iter().zip(&*outputs).map(|(view, &at)| span(&view.tensor, at)));
        written.sort_unstable();
        let is_written = |(start, end): (i128, i128)| {
            written[..written.partition_point(|other| other.0 < end)]
                .last()
                .is_some_and(|other| start < other.1)
        };
        written.windows(2).any(|pair| pair[1].0 < pair[0].1)
            || self.inputs.iter().zip(&*inputs).any(|pair| {
                matches!(pair, (Input::View(view), &Source::Address(at)) if is_written(span(&view.tensor, at)))
            })
    }

    /// Checks written memory against every input view and the first `outputs` outputs. Borrowing
    /// already keeps slices apart; this catches views made from pointers.
    fn check_apart(
        &self,
        second: Argument,
        written: &TensorDescriptor,
        address: usize,
        outputs: usize,
        bindings: &Bindings,
    ) -> Result<(), Mistake> {
        let check = |first, other: &TensorDescriptor, other_address: usize| match may_overlap(
            written,
            address as i128,
            other,
            other_address as i128,
        ) {
            true => Err(Mistake::Overlap { first, second }),
            false => Ok(()),
        };
        for (index, pair) in self.inputs.iter().zip(&bindings.inputs).enumerate() {
            if let (Input::View(view), &Source::Address(address)) = pair {
                check(Argument::Input(index), &view.tensor, address)?;
            }
        }
        (0..outputs).try_for_each(|index| {
            check(Argument::Output(index), &self.outputs[index].tensor, bindings.outputs[index])
        })
    }
}

fn check_count(what: &'static str, expected: usize, found: usize) -> Result<(), Mistake> {
    if found == expected { Ok(()) } else { Err(Mistake::ArgumentCount { what, expected, found }) }
}

fn check_layout(
    argument: Argument,
    found: &TensorDescriptor,
    expected: &TensorDescriptor,
) -> Result<(), Mistake> {
    match found.is_equivalent(expected) {
        true => Ok(()),
        false => {
            Err(Mistake::Layout { argument, found: found.clone(), expected: expected.clone() })
        }
    }
}
