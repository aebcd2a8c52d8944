//! Sums of a table as dense steps, one for each product. Equal shapes share their work.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::steps::signature;
use super::{Axes, Sum, Table};
use crate::lowering::{Buffer, Candidate, Coefficient, Lowering, Slot, Step};
use crate::work::Work;
use crate::{
    ComputeType, Error, ErrorKind, OperandDescriptor, OperationDescriptor, Result, Scalar,
    TensorDescriptor,
};

/// The dense steps of some sums.
#[derive(Debug, Default)]
pub struct Pairs {
    /// The distinct works.
    pub works: Vec<Work>,
    /// For each sum, its steps in order.
    pub sums: Vec<Vec<Pair>>,
    /// The size of the temporary, in which a block is summed if the output's type would round each part.
    pub wide_elements: usize,
}

/// One dense step.
#[derive(Debug)]
pub struct Pair {
    /// Its position among the works.
    pub work: usize,
    /// The work's inputs.
    pub inputs: Vec<Place>,
    /// Its output.
    pub output: Place,
    /// The work's scalars.
    pub scalars: Vec<Scale>,
}

/// A buffer of the table's work, or the one temporary; and the bytes from its element at index zero.
pub type Place = (Buffer, isize);

/// A coefficient, and the scalar of the table's work that it multiplies.
pub type Scale = (Scalar, Option<usize>);

const ONE: Scale = (Scalar::ONE, None);

/// One block as a dense tensor, and where it is.
type PlacedBlock = (OperandDescriptor, Place);

/// The factors, any addend and the output of a step.
type Shape = (Vec<OperandDescriptor>, Option<OperandDescriptor>, OperandDescriptor);

struct Builder {
    compute: ComputeType,
    known: HashMap<Shape, usize>,
    works: Vec<Work>,
    steps: Vec<Pair>,
}

impl Pairs {
    /// The steps of `sums`, which are of the `table` of `operation`.
    ///
    /// # Errors
    /// If a product has more index combinations than one step can.
    pub fn new(operation: &OperationDescriptor, table: &Table, sums: &[&Sum]) -> Result<Self> {
        let (dtype, compute) = (operation.arithmetic_type(), operation.compute_type());
        let (factors, addend, output) = (table.factors(), table.addend(), table.output());
        let term = |buffer, axes: &Axes, block| -> Result<PlacedBlock> {
            let bytes = axes.offset(block) * axes.operand.tensor().dtype().size() as isize;
            Ok((axes.dense(block)?, (buffer, bytes)))
        };
        let mut builder = Builder { compute, known: HashMap::new(), works: vec![], steps: vec![] };
        let mut pairs = Self::default();
        for sum in sums {
            let result = term(Buffer::Output(0), &output, sum.block)?;
            let c = addend.as_ref().zip(sum.addend).map(|(c, block)| {
                let beta = (c.operand.coefficient(block), Some(1));
                term(Buffer::Input(factors.len()), c, block).map(|term| (term, beta))
            });
            let (mut c, products) = (c.transpose()?, &table.products()[sum.products.clone()]);
            let rounds_once = products.len() == 1 && compute != ComputeType::Integer;
            let is_wide =
                !(products.is_empty() || rounds_once || operation.output().dtype() == dtype);
            let mut total = result.clone();
            if is_wide {
                let tensor = TensorDescriptor::contiguous(result.0.tensor().extents(), dtype)?;
                pairs.wide_elements = pairs.wide_elements.max(tensor.element_count());
                total =
                    (OperandDescriptor::new(tensor, result.0.modes())?, (Buffer::Temporary(0), 0));
            }
            let mut so_far = c.take_if(|_| !is_wide);
            for &blocks in products {
                let terms = factors
                    .iter()
                    .enumerate()
                    .map(|(at, it)| term(Buffer::Input(at), it, blocks[at]));
                let alpha = (table.coefficient(sum, blocks, dtype), (!is_wide).then_some(0));
                builder.push(
                    terms.collect::<Result<_>>()?,
                    alpha,
                    so_far.replace((total.clone(), ONE)),
                    &total,
                )?;
            }
            if products.is_empty() {
                // A factor with no elements, whose sum is zero.
                let unused = Vec::from_iter((0..).find(|mode| !result.0.modes().contains(mode)));
                let nothing =
                    OperandDescriptor::new(TensorDescriptor::contiguous(&[0], dtype)?, &unused)?;
                builder.push(vec![(nothing, (Buffer::Temporary(0), 0))], ONE, so_far, &result)?;
            } else if is_wide {
                builder.push(vec![total], (Scalar::ONE, Some(0)), c, &result)?;
            }
            pairs.sums.push(std::mem::take(&mut builder.steps));
        }
        Ok(Self { works: builder.works, ..pairs })
    }

    /// All the steps of a table, with the arguments of its `operation`.
    ///
    /// # Errors
    /// As [`new`](Self::new); and if there are coefficients, or a dense tensor has gaps.
    pub fn lowering(operation: &OperationDescriptor, table: &Table) -> Result<Lowering> {
        let unsupported = || {
            Error::new(
                ErrorKind::Unsupported,
                "it takes no coefficients, and no dense tensor with gaps",
            )
        };
        let (pairs, signature) =
            (Self::new(operation, table, &Vec::from_iter(table.sums()))?, signature(operation));
        let wide =
            TensorDescriptor::contiguous(&[pairs.wide_elements], operation.arithmetic_type())?;
        let slot = |(&(buffer, bytes), tensor): (&Place, TensorDescriptor)| {
            let whole = match buffer {
                Buffer::Input(index) => signature.input(index),
                Buffer::Output(index) => signature.output(index),
                Buffer::Temporary(_) => Slot::whole(buffer, wide.clone()),
            };
            let offset = bytes / tensor.dtype().size() as isize;
            whole.window(tensor, offset).map_err(|_| unsupported())
        };
        let scalar = |&(coefficient, argument): &Scale| match coefficient == Scalar::ONE {
            true => Ok(argument.map_or(Coefficient::Constant(coefficient), Coefficient::Argument)),
            false => Err(unsupported()),
        };
        let step = |pair: &Pair| {
            let (work, own) = (pairs.works[pair.work].clone(), pairs.works[pair.work].signature());
            let inputs = pair.inputs.iter().zip(own.inputs).map(slot).collect::<Result<_>>()?;
            let outputs =
                [&pair.output].into_iter().zip(own.outputs).map(slot).collect::<Result<_>>()?;
            Ok(Step::new(
                work,
                inputs,
                outputs,
                pair.scalars.iter().map(scalar).collect::<Result<_>>()?,
            ))
        };
        let steps = pairs.sums.iter().flatten().map(step).collect::<Result<_>>()?;
        Lowering::new(signature, vec![Candidate::new("block by block", steps)])
    }
}

impl Builder {
    fn push(
        &mut self,
        factors: Vec<PlacedBlock>,
        alpha: Scale,
        addend: Option<(PlacedBlock, Scale)>,
        (result, output): &PlacedBlock,
    ) -> Result<()> {
        let (addend, beta) = addend.unzip();
        let inputs = factors.iter().chain(&addend).map(|term| term.1).collect();
        let shape = (
            factors.into_iter().map(|term| term.0).collect(),
            addend.map(|term| term.0),
            result.clone(),
        );
        let work = match self.known.entry(shape) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let (factors, addend, _) = new.key().clone();
                let (tensor, modes) = (result.tensor().clone(), result.modes());
                let operation = OperationDescriptor::sum_product_or_permutation(
                    factors,
                    addend,
                    tensor,
                    modes,
                    self.compute,
                )?;
                self.works.push(Work::operation(operation)?);
                *new.insert(self.works.len() - 1)
            }
        };
        self.steps.push(Pair {
            work,
            inputs,
            output: *output,
            scalars: [alpha].into_iter().chain(beta).collect(),
        });
        Ok(())
    }
}
