//! An operation together with its data.

use std::fmt;

use cutensor::{
    BinaryOp, ComputeType, Mode, OperandDescriptor, OperationDescriptor, ReductionOp, Result,
    UnaryOp,
};

use crate::{Array, Value};

/// What is computed. In the first two, an input beyond those named is C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    /// α·Σ Π u(input) + β·u(C), for this many factors.
    SumProduct(usize),
    /// α·reduce(u(A)) + β·u(C).
    Reduction(ReductionOp),
    /// α·u(A).
    Permutation,
    /// f(α·u(A), β·u(B)).
    Binary(BinaryOp),
    /// g(f(α·u(A), β·u(B)), γ·u(C)).
    Trinary(BinaryOp, BinaryOp),
}

impl Formula {
    /// How many leading inputs are summed or reduced.
    pub fn reduced_inputs(self) -> usize {
        match self {
            Self::SumProduct(factors) => factors,
            Self::Reduction(_) => 1,
            _ => 0,
        }
    }
}

/// How an input reaches the execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// In a buffer of its own.
    View,
    /// As its one value.
    Scalar,
    /// As the output, of which its array is a copy.
    InPlace,
}

/// One input.
#[derive(Clone, Debug)]
pub struct Operand {
    /// The layout and data.
    pub array: Array,
    /// The label of each axis.
    pub modes: Vec<Mode>,
    /// Applied to each element on load.
    pub unary: UnaryOp,
    /// How it is passed.
    pub passing: Passing,
}

impl Operand {
    /// A plain view, with a letter for each mode.
    pub fn new(array: Array, labels: &str) -> Self {
        Self { array, modes: modes(labels), unary: UnaryOp::Identity, passing: Passing::View }
    }
}

fn modes(labels: &str) -> Vec<Mode> {
    labels.chars().map(|label| label as Mode).collect()
}

/// All that one execution needs.
#[derive(Clone, Debug)]
pub struct Case {
    /// What is computed.
    pub formula: Formula,
    /// The inputs, C last.
    pub inputs: Vec<Operand>,
    /// The output's layout, and its buffer beforehand.
    pub output: Array,
    /// The label of each axis of the output.
    pub modes: Vec<Mode>,
    /// The least precision of the arithmetic.
    pub compute: ComputeType,
    /// α, then β and γ where the formula has them.
    pub scalars: Vec<Value>,
}

impl Case {
    /// A case from an equation such as `ij,jk->ik`, with scalars of one and a row-major output of
    /// the first input's type that starts full of 99.
    pub fn new(formula: Formula, equation: &str, arrays: impl IntoIterator<Item = Array>) -> Self {
        let (terms, result) = equation.split_once("->").expect("the equation has an arrow");
        let inputs: Vec<_> = arrays
            .into_iter()
            .zip(terms.split(','))
            .map(|(array, term)| Operand::new(array, term))
            .collect();
        let (modes, dtype) = (modes(result), inputs[0].array.dtype);
        let extents: Vec<_> = modes.iter().map(|&mode| extent_among(&inputs, mode)).collect();
        let scalars = vec![1.into(); inputs.len() + 1 - formula.reduced_inputs().max(1)];
        let (output, compute) =
            (Array::filled(dtype, &extents, 99.0), ComputeType::for_dtype(dtype));
        Self { formula, inputs, output, modes, compute, scalars }
    }

    /// Like [`Self::new`], for the sum of the products of all the arrays.
    pub fn einsum<const N: usize>(equation: &str, arrays: [Array; N]) -> Self {
        Self::new(Formula::SumProduct(N), equation, arrays)
    }

    /// Adds β times the output's old value, in place.
    #[must_use]
    pub fn accumulating(mut self, beta: impl Into<Value>) -> Self {
        let (array, modes) = (self.output.clone(), self.modes.clone());
        self.inputs.push(Operand {
            array,
            modes,
            unary: UnaryOp::Identity,
            passing: Passing::InPlace,
        });
        self.scalars.push(beta.into());
        self
    }

    /// The operation, as the product describes it.
    pub fn descriptor(&self) -> Result<OperationDescriptor> {
        let describe = |input: &Operand| {
            Ok(OperandDescriptor::new(input.array.descriptor()?, &input.modes)?
                .with_unary(input.unary))
        };
        let inputs = self.inputs.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let (input, c) = (
            |index: usize| inputs[index].clone(),
            inputs.get(self.formula.reduced_inputs()).cloned(),
        );
        let (output, modes, compute) = (self.output.descriptor()?, &self.modes, self.compute);
        match self.formula {
            Formula::SumProduct(2) => {
                OperationDescriptor::contraction(input(0), input(1), c, output, modes, compute)
            }
            Formula::SumProduct(factors) => OperationDescriptor::sum_product(
                inputs[..factors].to_vec(),
                c,
                output,
                modes,
                compute,
            ),
            Formula::Reduction(f) => {
                OperationDescriptor::reduction(input(0), c, output, modes, f, compute)
            }
            Formula::Permutation => {
                OperationDescriptor::permutation(input(0), output, modes, compute)
            }
            Formula::Binary(f) => OperationDescriptor::elementwise_binary(
                input(0),
                input(1),
                output,
                modes,
                f,
                compute,
            ),
            Formula::Trinary(f, g) => OperationDescriptor::elementwise_trinary(
                [0, 1, 2].map(input),
                output,
                modes,
                f,
                g,
                compute,
            ),
        }
    }
}

/// The extent that the inputs give a mode: 1 unless one of them says otherwise.
pub(crate) fn extent_among(inputs: &[Operand], mode: Mode) -> usize {
    let mut axes = inputs.iter().flat_map(|input| input.modes.iter().zip(&input.array.extents));
    axes.find(|&(&own, &extent)| own == mode && extent != 1).map_or(1, |(_, &extent)| extent)
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "{:?} in {:?} with scalars {:?}",
            self.formula, self.compute, self.scalars
        )?;
        for Operand { array, modes, unary, passing } in &self.inputs {
            writeln!(formatter, "  {unary:?} of {array:?}, modes {modes:?}, {passing:?}")?;
        }
        write!(formatter, "  into {:?}, modes {:?}", self.output, self.modes)
    }
}
