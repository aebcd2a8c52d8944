//! Rewrites a contraction as copies around one that a library takes.
//!
//! A factor is copied into a temporary with its operator applied. If the library cannot write the
//! output itself or add C, the product goes to a temporary too, and a last step scales it, adds C and
//! stores it.

mod matrices;

use cutensor_core::lowering::{
    Arena, Buffer, Candidate, Coefficient, Lowering, Signature, Slot, Step,
};
use cutensor_core::nest::{Access, Nest};
use cutensor_core::work::Work;
use cutensor_core::{
    DType, Engine, Mode, OperandDescriptor, OperationDescriptor, PlanOptions, Result, Scalar,
    TensorDescriptor, UnaryOp,
};

use super::direct::{self, effective_unary, over_axes, walked_axes};
use super::{Basis, Refusal, cost, gemm};
use crate::Target;

/// With no cap, copies may take this much memory, or else this multiple of the tensors' own.
/// Unfolding an overlapping view can take far more, and a generated kernel needs none.
const ORDINARY_SCRATCH_BYTES: u128 = 256 << 20;
const ORDINARY_GROWTH: u128 = 4;

const ONE: Coefficient = Coefficient::Constant(Scalar::ONE);

/// The steps that give the contraction `work` to `engine`, if they are allowed and worth it.
pub(super) fn steps(
    work: &Work,
    engine: Engine,
    target: &Target,
    options: &PlanOptions,
    basis: Basis,
) -> Result<Lowering, Refusal> {
    if !options.allows_copies() {
        return Err("copies are forbidden".into());
    }
    let no_use = || "no copy would change that".to_owned();
    let operation =
        work.descriptor().filter(|_| !work.nest().is_empty_reduction()).ok_or_else(no_use)?;
    let lowering = Packer::new(work, operation).and_then(|packer| packer.pack(engine));
    let lowering = lowering.map_err(|error| error.to_string())?;
    if lowering.candidates()[0].steps.len() == 1 {
        return Err(no_use());
    }
    if_worthwhile(work, lowering, engine, target, options, basis)
}

/// `lowering`, unless its copies take too much memory, or are expected to cost more than a library on
/// `engine` saves.
pub(super) fn if_worthwhile(
    work: &Work,
    lowering: Lowering,
    engine: Engine,
    target: &Target,
    options: &PlanOptions,
    basis: Basis,
) -> Result<Lowering, Refusal> {
    let steps = &lowering.candidates()[0].steps;
    let bytes = Arena::new(steps).bytes();
    let ordinary = ORDINARY_SCRATCH_BYTES.max(ORDINARY_GROWTH.saturating_mul(work.bytes()));
    let limit = options.workspace_cap().map_or(ordinary, |cap| cap as u128);
    if bytes as u128 > limit {
        return Err(format!("they need {bytes} bytes, over the {limit} allowed"));
    }
    let seconds = |step: &Step| {
        cost::seconds(&step.work, if step.copy.is_some() { Engine::Nvrtc } else { engine }, target)
    };
    let packed: f64 = steps.iter().map(seconds).sum();
    let generated = cost::seconds(work, Engine::Nvrtc, target);
    if basis == Basis::Estimate && packed >= generated {
        let [packed, generated] = [packed, generated].map(|seconds| seconds * 1e6);
        return Err(format!("estimated at {packed:.0} µs against {generated:.0} µs without"));
    }
    Ok(lowering)
}

/// A tensor and where it is. Unless it is a matrix, its modes are axes of the nest.
#[derive(Clone)]
struct Operand {
    slot: Slot,
    modes: Vec<Mode>,
    unary: UnaryOp,
}

impl Operand {
    fn new(slot: Slot, modes: &[Mode]) -> Self {
        Self { slot, modes: modes.into(), unary: UnaryOp::Identity }
    }

    fn dtype(&self) -> DType {
        self.slot.tensor().dtype()
    }

    fn descriptor(&self) -> Result<OperandDescriptor> {
        Ok(OperandDescriptor::new(self.slot.tensor().clone(), &self.modes)?.with_unary(self.unary))
    }
}

struct Packer<'a> {
    operation: &'a OperationDescriptor,
    nest: &'a Nest,
    /// The step's arguments, each over just the axes that it walks.
    signature: Signature,
    inputs: Vec<Operand>,
    output: Operand,
    steps: Vec<Step>,
}

impl<'a> Packer<'a> {
    fn new(work: &'a Work, operation: &'a OperationDescriptor) -> Result<Self> {
        let nest = work.nest();
        let walked = |buffer, access: &Access| -> Result<Operand> {
            let layout = over_axes(nest, access, walked_axes(access))?;
            Ok(Operand::new(Slot::whole(buffer, layout.tensor().clone()), layout.modes()))
        };
        let input = |index: usize| {
            let unary = effective_unary(&operation.inputs()[index]);
            Ok(Operand { unary, ..walked(Buffer::Input(index), &nest.inputs()[index])? })
        };
        let inputs = (0..operation.inputs().len()).map(input).collect::<Result<Vec<_>>>()?;
        let output = walked(Buffer::Output(0), &nest.outputs()[0])?;
        let in_place = operation.addend().filter(|&addend| work.allows_in_place(addend, 0));
        let signature = Signature {
            inputs: inputs.iter().map(|input| input.slot.tensor().clone()).collect(),
            outputs: vec![output.slot.tensor().clone()],
            in_place: in_place.map(|addend| (addend, 0)).into_iter().collect(),
            ..work.signature()
        };
        Ok(Self { operation, nest, signature, inputs, output, steps: vec![] })
    }

    fn pack(mut self, engine: Engine) -> Result<Lowering> {
        match engine {
            Engine::Cutensor => self.for_cutensor()?,
            _ => self.for_cublaslt()?,
        }
        let candidate = Candidate { engine: Some(engine), ..Candidate::new("", self.steps) };
        Lowering::new(self.signature, vec![candidate])
    }

    fn for_cutensor(&mut self) -> Result<()> {
        let takes = |access| direct::layout(self.nest, access, "").is_ok();
        let can_write = self.needs_no_last_step() && takes(&self.nest.outputs()[0]);
        // It has one type throughout, so halves stay halves only if it writes the output itself.
        let narrow = self.narrow_type().filter(|&dtype| can_write && dtype == self.output.dtype());
        let dtype = narrow.unwrap_or(self.operation.arithmetic_type());

        let mut factors = Vec::new();
        for (index, access) in self.nest.inputs()[..2].iter().enumerate() {
            let source = self.inputs[index].clone();
            let is_plain = matches!(source.unary, UnaryOp::Identity | UnaryOp::Conjugate);
            let lone = self.lone_axes(index);
            if takes(access) && is_plain && source.dtype() == dtype && lone.is_empty() {
                factors.push(source);
            } else {
                let kept = source.modes.iter().copied().filter(|mode| !lone.contains(mode));
                let packed = self.packed_over(&kept.collect::<Vec<_>>(), dtype)?;
                self.pack_factor(index, &packed)?;
                factors.push(packed);
            }
        }
        if can_write && dtype == self.output.dtype() {
            return self.finish(&factors, self.inputs.get(2).cloned(), self.output.clone(), None);
        }
        let modes = self.output.modes.iter().copied().filter(|&mode| self.factors_along(mode) > 0);
        let product = self.packed_over(&modes.collect::<Vec<_>>(), dtype)?;
        self.push(&factors, None, &product, vec![ONE], None)?;
        self.store(product)
    }

    /// How many of the two factors vary along the axis `mode`.
    fn factors_along(&self, mode: Mode) -> usize {
        self.inputs[..2].iter().filter(|factor| factor.modes.contains(&mode)).count()
    }

    fn extents(&self, modes: &[Mode]) -> Vec<usize> {
        modes.iter().map(|&mode| self.nest.extents()[mode as usize]).collect()
    }

    /// The summed axes that only factor `index` walks. The first factor takes those that neither does.
    fn lone_axes(&self, index: usize) -> Vec<Mode> {
        let is_lone = |&mode: &Mode| match self.factors_along(mode) {
            0 => index == 0,
            walkers => walkers == 1 && self.inputs[index].modes.contains(&mode),
        };
        (self.nest.kept_rank() as Mode..self.nest.extents().len() as Mode).filter(is_lone).collect()
    }

    /// The narrow type in which factors can be packed, if no copy has to sum one.
    fn narrow_type(&self) -> Option<DType> {
        gemm::packed_type(self.operation).filter(|_| (0..2).all(|it| self.lone_axes(it).is_empty()))
    }

    /// Whether a product has every mode of the output, and any C is laid out as the output.
    fn needs_no_last_step(&self) -> bool {
        let is_like_output = |c: &Operand| {
            c.unary == UnaryOp::Identity
                && c.modes == self.output.modes
                && c.slot.tensor() == self.output.slot.tensor()
        };
        self.output.modes.iter().all(|&mode| self.factors_along(mode) > 0)
            && self.inputs.get(2).is_none_or(is_like_output)
    }

    /// A new temporary. Each is made just before the step that first writes it.
    fn temporary(&self, tensor: TensorDescriptor) -> Slot {
        Slot::whole(Buffer::Temporary(self.steps.len()), tensor)
    }

    /// A packed temporary with these modes, fastest first.
    fn packed_over(&self, modes: &[Mode], dtype: DType) -> Result<Operand> {
        let tensor = TensorDescriptor::column_major(&self.extents(modes), dtype)?;
        Ok(Operand::new(self.temporary(tensor), modes))
    }

    /// Copies factor `index` into `packed`, summing it over its lone axes.
    fn pack_factor(&mut self, index: usize, packed: &Operand) -> Result<()> {
        let own = self.inputs[index].clone();
        let mut modes = self.lone_axes(index);
        modes.retain(|mode| !own.modes.contains(mode));
        modes.extend(&own.modes);
        let source = Operand { slot: own.slot.broadcast(&self.extents(&modes))?, modes, ..own };
        let why = ["packs input 0", "packs input 1"][index];
        self.push(&[source], None, packed, vec![ONE], Some(why))
    }

    /// Adds the last step, after a `product` in a temporary.
    fn store(&mut self, product: Operand) -> Result<()> {
        let why = "scales the product, adds any C, and stores it in the output's type and layout";
        self.finish(&[product], self.inputs.get(2).cloned(), self.output.clone(), Some(why))
    }

    /// Adds the step that takes α and β, and writes the output.
    fn finish(
        &mut self,
        factors: &[Operand],
        addend: Option<Operand>,
        output: Operand,
        copy: Option<&'static str>,
    ) -> Result<()> {
        let scalars = (0..self.signature.scalars.len()).map(Coefficient::Argument).collect();
        self.push(factors, addend.as_ref(), &output, scalars, copy)
    }

    fn push(
        &mut self,
        factors: &[Operand],
        addend: Option<&Operand>,
        output: &Operand,
        scalars: Vec<Coefficient>,
        copy: Option<&'static str>,
    ) -> Result<()> {
        let descriptors = factors.iter().map(Operand::descriptor).collect::<Result<Vec<_>>>()?;
        let (c, modes) = (addend.map(Operand::descriptor).transpose()?, &output.modes);
        let (tensor, compute) = (output.slot.tensor().clone(), self.operation.compute_type());
        let operation = OperationDescriptor::sum_product_or_permutation(
            descriptors,
            c,
            tensor,
            modes,
            compute,
        )?;
        let inputs = factors.iter().chain(addend).map(|operand| operand.slot.clone()).collect();
        let step =
            Step::new(Work::operation(operation)?, inputs, vec![output.slot.clone()], scalars);
        self.steps.push(Step { copy, ..step });
        Ok(())
    }
}
