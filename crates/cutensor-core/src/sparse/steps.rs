//! From a block-sparse sum of products to grouped steps, one for each pair of tensors.

use super::order::Forest;
use super::{BlockSparseContraction, BlockSparseDescriptor, BlockSparseOperand, Table};
use crate::lowering::{Buffer, Candidate, Coefficient, Lowering, Signature, Slot, Step};
use crate::work::Work;
use crate::{ComputeType, Mode, OperationDescriptor, PlanOptions, Result, Scalar, network};

pub(super) const ONE: Coefficient = Coefficient::Constant(Scalar::ONE);

/// Lowers `operation`, whose operands are `contraction`.
pub(crate) fn lower(
    operation: &OperationDescriptor,
    contraction: &BlockSparseContraction,
    options: &PlanOptions,
) -> Result<Lowering> {
    network::plain_order(contraction.factors().len(), options)?;
    let (signature, contraction) = (signature(operation), contraction.in_blocks()?);
    let (mut factors, output) = (contraction.factors().to_vec(), contraction.output().diagonal()?);
    if factors.len() > 2 {
        // Blocks that reach no block of the output must not count when the order is chosen.
        factors = factors.iter().map(|it| it.meeting(&output)).collect::<Result<_>>()?;
    }
    let forest =
        Forest::ordered(factors.clone(), output.modes(), operation.arithmetic_type(), options)?;
    let (last, compute) = (forest.last(), operation.compute_type());
    let order = match options.order() {
        Some(order) => order.to_vec(),
        None => network::from_pairs(&Vec::from_iter(
            forest.pairs.iter().copied().chain(last.as_array().copied()),
        )),
    };

    // From the output down, so that an intermediate has only the blocks that something reads.
    let mut writer =
        Writer { forest, factors: &factors, signature: &signature, compute, steps: vec![] };
    writer.write(&last, contraction.addend(), output, signature.output(0))?;
    for node in (0..writer.forest.nodes.len())
        .rev()
        .filter(|&node| writer.is_made(node))
        .collect::<Vec<_>>()
    {
        writer.make(node)?;
    }
    let mut steps = writer.steps;
    if contraction.output().has_diagonal() {
        steps.push(zero_fill(contraction.output().tensor(), signature.output(0), compute)?);
    }
    steps.reverse();
    Lowering::new(signature, vec![Candidate { order, ..Candidate::new("", steps) }])
}

/// Writes steps, the last first.
struct Writer<'a> {
    forest: Forest,
    factors: &'a [BlockSparseOperand],
    signature: &'a Signature,
    compute: ComputeType,
    steps: Vec<Step>,
}

impl Writer<'_> {
    /// Whether `node` is a product, or a factor that is summed beforehand.
    fn is_made(&self, node: usize) -> bool {
        self.factors.get(node).is_none_or(|it| it.modes() != self.forest.nodes[node].modes())
    }

    fn slot(&self, node: usize) -> Slot {
        let buffer = if self.is_made(node) { Buffer::Temporary(node) } else { Buffer::Input(node) };
        Slot::whole(buffer, self.forest.nodes[node].tensor().buffer().clone())
    }

    fn make(&mut self, node: usize) -> Result<()> {
        let (result, slot) = (self.forest.nodes[node].clone(), self.slot(node));
        let Some(factor) = self.factors.get(node) else {
            let pair = self.forest.pairs[node - self.factors.len()];
            return self.write(&pair, None, result, slot);
        };
        let table =
            Table::new(BlockSparseContraction::derived(vec![factor.clone()], None, result))?;
        self.steps.push(table.step(
            self.compute,
            vec![self.signature.input(node)],
            slot,
            vec![ONE],
        )?);
        Ok(())
    }

    /// Adds the step that multiplies `nodes` into `result`.
    fn write(
        &mut self,
        nodes: &[usize],
        addend: Option<&BlockSparseOperand>,
        result: BlockSparseOperand,
        slot: Slot,
    ) -> Result<()> {
        let table_of = |forest: &Forest| {
            let factors = forest.operands(nodes).into_iter().cloned().collect();
            Table::new(BlockSparseContraction::derived(factors, addend.cloned(), result.clone()))
        };
        let (mut table, mut has_shrunk) = (table_of(&self.forest)?, false);
        for (side, &node) in nodes.iter().enumerate() {
            has_shrunk |= self.is_made(node)
                && self.keep_only(node, table.products().iter().map(|it| it[side]))?;
        }
        if has_shrunk {
            table = table_of(&self.forest)?;
        }
        let addend = addend.map(|_| self.signature.input(self.factors.len()));
        let inputs = nodes.iter().map(|&node| self.slot(node)).chain(addend).collect();
        let scalars = match slot.buffer() {
            Buffer::Output(_) => {
                (0..self.signature.scalars.len()).map(Coefficient::Argument).collect()
            }
            _ => vec![ONE],
        };
        self.steps.push(table.step(self.compute, inputs, slot, scalars)?);
        Ok(())
    }

    /// Drops the blocks of an intermediate that are not among `used`, and says whether there were any.
    fn keep_only(&mut self, node: usize, used: impl Iterator<Item = usize>) -> Result<bool> {
        let operand = &mut self.forest.nodes[node];
        let mut is_used = vec![false; operand.tensor().block_count()];
        used.for_each(|block| is_used[block] = true);
        let has_unused = is_used.contains(&false);
        if has_unused {
            let tensor = operand.tensor().subset((0..is_used.len()).filter(|&it| is_used[it]))?;
            *operand = BlockSparseOperand::plain(tensor, operand.modes());
        }
        Ok(has_unused)
    }
}

impl Table {
    /// The step on these buffers: one for each input, and the output. It takes α, and β if there is a C.
    pub(super) fn step(
        self,
        compute: ComputeType,
        inputs: Vec<Slot>,
        output: Slot,
        scalars: Vec<Coefficient>,
    ) -> Result<Step> {
        let operation = OperationDescriptor::of_blocks(self.operands.clone(), compute)?;
        let flops = self.sums().iter().map(|sum| sum.flops as u128).fold(0, u128::saturating_add);
        let work = Work::whole(&operation, &signature(&operation), Some(self), flops)?;
        Ok(Step::new(work, inputs, vec![output], scalars))
    }
}

/// The arguments of a block-sparse `operation`.
pub(super) fn signature(operation: &OperationDescriptor) -> Signature {
    let is_in_place = operation.blocks().is_some_and(|it| it.addend_matches_output());
    Signature {
        inputs: operation.inputs().iter().map(|input| input.tensor().clone()).collect(),
        outputs: vec![operation.output().clone()],
        scalars: vec![operation.arithmetic_type(); operation.scalar_count()],
        in_place: operation.addend().filter(|_| is_in_place).map(|c| (c, 0)).into_iter().collect(),
    }
}

/// The step that sets every block of `tensor` to the sum of no terms.
fn zero_fill(tensor: &BlockSparseDescriptor, slot: Slot, compute: ComputeType) -> Result<Step> {
    let nothing = BlockSparseDescriptor::new([[0; 0]; 0], [[0; 0]; 0], tensor.dtype())?;
    let input = Slot::whole(Buffer::Temporary(usize::MAX), nothing.buffer().clone());
    let modes: Vec<Mode> = (0..).take(tensor.rank()).collect();
    let (factor, output) = (
        BlockSparseOperand::plain(nothing, &[]),
        BlockSparseOperand::plain(tensor.clone(), &modes),
    );
    Table::new(BlockSparseContraction::derived(vec![factor], None, output))?.step(
        compute,
        vec![input],
        slot,
        vec![ONE],
    )
}
