//! Takes a product apart for a library: a copy of each factor that is a program, one plain contraction,
//! and the epilogue.

use cutensor_core::lowering::{Buffer, Candidate, Coefficient, Lowering, Signature, Slot, Step};
use cutensor_core::nest::{Access, AxisRole, Excerpt, Product, Region};
use cutensor_core::program::Instruction;
use cutensor_core::work::Work;
use cutensor_core::{
    ComputeType, DType, Engine, Error, Mode, OperandDescriptor, OperationDescriptor, PlanOptions,
    Result, Scalar, TensorDescriptor,
};

use super::packed::if_worthwhile;
use super::{Basis, Refusal};
use crate::Target;

/// The steps that give the product `work` to a library, if they are allowed and worth it.
pub(super) fn steps(
    work: &Work,
    target: &Target,
    options: &PlanOptions,
    basis: Basis,
) -> Result<Lowering, Refusal> {
    let product = Product::of(work.nest()).ok_or("it is no product")?;
    if product.axes(AxisRole::Depth) & !(product.factors[0].axes | product.factors[1].axes) != 0 {
        return Err("neither factor has one of the summed axes".into());
    }
    let lowering = Splitter::new(work, &product, options)
        .and_then(Splitter::split)
        .map_err(|it| it.to_string())?;
    if lowering.candidates()[0].steps.len() > 1 && !options.allows_copies() {
        return Err("copies are forbidden".into());
    }
    if_worthwhile(work, lowering, Engine::Cublaslt, target, options, basis)
}

/// A tensor of the contraction, and where it is.
#[derive(Clone)]
struct Operand {
    slot: Slot,
    layout: OperandDescriptor,
}

struct Splitter<'a> {
    work: &'a Work,
    product: &'a Product<'a>,
    compute: ComputeType,
    signature: Signature,
    steps: Vec<Step>,
}

impl<'a> Splitter<'a> {
    fn new(work: &'a Work, product: &'a Product<'a>, options: &PlanOptions) -> Result<Self> {
        let nest = work.nest();
        let tensors = |all: &[Access]| -> Result<Vec<_>> {
            all.iter().map(|it| Ok(nest.operand(it, Region::Whole)?.tensor().clone())).collect()
        };
        let (inputs, outputs) = (tensors(nest.inputs())?, tensors(nest.outputs())?);
        let pairs = (0..inputs.len())
            .flat_map(|input| (0..outputs.len()).map(move |output| (input, output)));
        let in_place = pairs
            .filter(|&(input, output)| {
                work.allows_in_place(input, output) && inputs[input] == outputs[output]
            })
            .collect();
        let signature = Signature { inputs, outputs, in_place, ..work.signature() };

        let operation = work.bounded().map_or(work, |it| it.whole()).descriptor();
        let allowed = operation.map(OperationDescriptor::compute_type).or(options.compute_type());
        let is_single = |compute: &ComputeType| {
            product.dtype() == DType::F32
                && !matches!(
                    compute,
                    ComputeType::F64 | ComputeType::F64Emulated | ComputeType::Integer
                )
        };
        let compute = allowed.filter(is_single).unwrap_or(ComputeType::for_dtype(product.dtype()));
        Ok(Self { work, product, compute, signature, steps: vec![] })
    }

    fn split(mut self) -> Result<Lowering> {
        let (nest, factors) = (self.product.nest, [self.factor(0)?, self.factor(1)?]);
        let (sum, stores) = (self.product.sum, nest.program().stores());
        let is_plain =
            self.product.scales.is_empty() && stores.len() == 1 && stores[0].row.is_none();
        let is_sum = |value| {
            value == sum
                || matches!(nest.program().instructions()[value], Instruction::Cast(it, of) if of == sum && it.is_half())
        };
        let operation = self
            .work
            .bounded()
            .map_or(self.work, |it| it.whole())
            .descriptor()
            .filter(|_| is_plain);
        if let Some(operation) = operation {
            // A library has α and β of its own.
            let addend = operation.addend().map(|input| {
                let Operand { slot, layout } = self.input(input)?;
                Ok::<_, Error>(Operand {
                    slot,
                    layout: layout.with_unary(operation.inputs()[input].unary()),
                })
            });
            let scalars = (0..operation.scalar_count()).map(Coefficient::Argument).collect();
            self.contract(factors, addend.transpose()?, self.output()?, scalars)?;
        } else if is_plain && is_sum(stores[0].value) {
            self.contract(factors, None, self.output()?, vec![Coefficient::Constant(Scalar::ONE)])?;
        } else {
            let kept =
                (self.product.factors[0].axes | self.product.factors[1].axes) & nest.kept_axes();
            let sums = self.temporary(nest.axes(kept).collect(), self.product.dtype())?;
            self.contract(factors, None, sums.clone(), vec![Coefficient::Constant(Scalar::ONE)])?;
            let outputs =
                (0..nest.outputs().len()).map(|output| self.signature.output(output)).collect();
            self.copy(
                self.product.epilogue(Region::Whole, &sums.layout)?,
                Some(sums.slot),
                outputs,
                "the epilogue of the product",
            );
        }
        Lowering::new(self.signature, vec![Candidate::new("", self.steps)])
    }

    fn input(&self, input: usize) -> Result<Operand> {
        let nest = self.product.nest;
        let layout = nest.walked(&nest.inputs()[input], Region::Whole)?;
        Ok(Operand { slot: self.signature.input(input), layout })
    }

    fn output(&self) -> Result<Operand> {
        let nest = self.product.nest;
        let layout = nest.walked(&nest.outputs()[0], Region::Whole)?;
        Ok(Operand { slot: self.signature.output(0), layout })
    }

    /// The factor at `side` where it lies, or else written out as matrices.
    fn factor(&mut self, side: usize) -> Result<Operand> {
        let (product, nest) = (self.product, self.product.nest);
        if let Some(Instruction::Load(input)) = product.stored_factor(side) {
            return self.input(input);
        }
        // The copy orders the summed axes as the other factor does, so that the other needs no copy.
        let stored = if let Some(Instruction::Load(input)) = product.stored_factor(1 - side) {
            Some(&nest.inputs()[input].strides)
        } else {
            None
        };
        let mut depth: Vec<_> =
            nest.axes(product.axes(AxisRole::Depth) & product.factors[side].axes).collect();
        depth.sort_by_key(|&axis| {
            std::cmp::Reverse(stored.map(|strides| strides[axis].unsigned_abs()))
        });
        let members = |role| nest.axes(product.axes(role) & product.factors[side].axes);
        let axes =
            members(AxisRole::Batch).chain(members(AxisRole::Free(side))).chain(depth).collect();
        let copy = self.temporary(
            axes,
            if self.compute == ComputeType::BF16 { DType::BF16 } else { product.dtype() },
        )?;
        self.copy(
            product.factor(side, Region::Whole, &copy.layout)?,
            None,
            vec![copy.slot.clone()],
            "writes out a factor of the product",
        );
        Ok(copy)
    }

    fn temporary(&self, axes: Vec<usize>, dtype: DType) -> Result<Operand> {
        let (extents, modes): (Vec<_>, Vec<_>) =
            axes.into_iter().map(|axis| (self.product.nest.extents()[axis], axis as Mode)).unzip();
        let tensor = TensorDescriptor::contiguous(&extents, dtype)?;
        let slot = Slot::whole(Buffer::Temporary(self.steps.len()), tensor.clone());
        Ok(Operand { slot, layout: OperandDescriptor::new(tensor, &modes)? })
    }

    fn copy(
        &mut self,
        excerpt: Excerpt,
        last_input: Option<Slot>,
        outputs: Vec<Slot>,
        why: &'static str,
    ) {
        let inputs = excerpt
            .inputs
            .iter()
            .map(|&input| self.signature.input(input))
            .chain(last_input)
            .collect();
        let scalars = (0..self.signature.scalars.len()).map(Coefficient::Argument).collect();
        let step = Step::new(Work::program("Copy", excerpt.nest), inputs, outputs, scalars);
        self.steps.push(Step { copy: Some(why), ..step });
    }

    fn contract(
        &mut self,
        [left, right]: [Operand; 2],
        addend: Option<Operand>,
        output: Operand,
        scalars: Vec<Coefficient>,
    ) -> Result<()> {
        let (c_slot, c) = addend.map(|it| (it.slot, it.layout)).unzip();
        let inputs = [left.slot, right.slot].into_iter().chain(c_slot).collect();
        let (a, b, d, modes) =
            (left.layout, right.layout, output.layout.tensor(), output.layout.modes());
        let operation = OperationDescriptor::contraction(a, b, c, d.clone(), modes, self.compute)?;
        self.steps.push(Step::new(Work::operation(operation)?, inputs, vec![output.slot], scalars));
        Ok(())
    }
}
