//! The validated graph.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::mistake::Mistake;
use crate::{DType, FusedRef, Primitive, Result};

/// A typed graph of element-wise steps, with one or more outputs. It knows nothing of shapes.
///
/// Cloning is cheap, and graphs with the same inputs, constants, steps and outputs compare and hash
/// equal. A [`FusedBuilder`](crate::FusedBuilder) numbers the steps for you.
///
/// A step of a half type may keep its result in `f32` for the steps that follow, unless it is an
/// output. [`AsType`](Primitive::AsType), comparisons and steps that jump, such as `floor`, `sign`
/// and `%`, always read the rounded value.
///
/// ```
/// use cutensor_fused::{DType, Device, Fused, Tensor};
///
/// let graph = Fused::parse("sum = a + b; product = a * b", &[("a", DType::I32), ("b", DType::I32)])?;
/// assert_eq!((graph.len(), graph.dtypes()), (2, vec![DType::I32; 2]));
///
/// let device = Device::auto();
/// let a = Tensor::from_slice(&device, &[3], &[1, 2, 3])?;
/// let b = Tensor::from_slice(&device, &[], &[10])?;
/// let outputs = graph.evaluate(&device, [&a, &b])?;
/// assert_eq!(outputs[0].to_vec::<i32>()?, [11, 12, 13]);
/// assert_eq!(outputs[1].to_vec::<i32>()?, [10, 20, 30]);
/// # Ok::<(), cutensor_fused::Error>(())
/// ```
#[derive(Clone, Eq, PartialEq)]
pub struct Fused(Arc<Graph>);

#[derive(Eq, PartialEq)]
struct Graph {
    /// A hash of the rest, so that looking a graph up in a cache does not walk it.
    fingerprint: u64,
    inputs: Vec<DType>,
    constants: Vec<(DType, u64)>,
    steps: Vec<(Primitive, Vec<FusedRef>)>,
    step_types: Vec<DType>,
    outputs: Vec<usize>,
}

impl Fused {
    /// The most steps that a graph may have. The limit may rise.
    pub const MAX_STEPS: usize = 100_000;
    /// The most inputs, and the most outputs, that a graph may have. The limit may rise.
    pub const MAX_TENSORS: usize = 1024;

    /// Whether a step may apply `primitive` to operands of these types, one for each operand.
    ///
    /// ```
    /// use cutensor_fused::{BinaryOp, DType, Fused, Primitive};
    ///
    /// let divide = Primitive::Binary(BinaryOp::Div);
    /// assert!(Fused::supports(&divide, &[DType::F16, DType::F16]));
    /// assert!(!Fused::supports(&divide, &[DType::F16, DType::F32]));
    /// assert!(!Fused::supports(&divide, &[DType::I32, DType::I32]));
    /// ```
    pub fn supports(primitive: &Primitive, dtypes: &[DType]) -> bool {
        primitive.result_type(dtypes).is_ok()
    }

    /// A graph with no constants. Each of `outputs` is the index of a step.
    ///
    /// ```
    /// use cutensor_fused::FusedRef::{Input, Step};
    /// use cutensor_fused::{BinaryOp, DType, Fused, Primitive};
    ///
    /// // where(a < b, a, b), and the comparison itself
    /// let steps = vec![
    ///     (Primitive::Binary(BinaryOp::Less), vec![Input(0), Input(1)]),
    ///     (Primitive::Select, vec![Step(0), Input(0), Input(1)]),
    /// ];
    /// let graph = Fused::new(&[DType::F32; 2], steps, &[1, 0])?;
    /// assert_eq!(graph.dtypes(), [DType::F32, DType::Bool]);
    /// # Ok::<(), cutensor_fused::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`with_constants`](Self::with_constants).
    pub fn new(
        inputs: &[DType],
        steps: Vec<(Primitive, Vec<FusedRef>)>,
        outputs: &[usize],
    ) -> Result<Self> {
        Self::with_constants(inputs, &[], steps, outputs)
    }

    /// A graph with constants, each a type and the bits of its value, in the low end. A
    /// `ComplexF32` has its real part lowest; a `ComplexF64` does not fit, so convert another type.
    ///
    /// ```
    /// use cutensor_fused::FusedRef::{Constant, Input, Step};
    /// use cutensor_fused::{BinaryOp, DType, Fused, Primitive};
    ///
    /// let third = [(DType::F32, (1f32 / 3.).to_bits().into())];
    /// let scale = |operand| vec![(Primitive::Binary(BinaryOp::Mul), vec![operand, Constant(0)])];
    /// let graph = Fused::with_constants(&[DType::F32], &third, scale(Input(0)), &[0])?;
    /// assert_eq!(graph.dtypes(), [DType::F32]);
    ///
    /// let error = Fused::with_constants(&[DType::F32], &third, scale(Step(0)), &[0]).unwrap_err();
    /// assert_eq!(error.to_string(), "step 0 (multiply) reads step 0, which does not come before it");
    /// # Ok::<(), cutensor_fused::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if there is no step or no output, a step reads what is
    /// not an input, a constant or an earlier step, its operands are not
    /// [supported](Self::supports), a constant has bits beyond its type, or a limit is passed.
    pub fn with_constants(
        inputs: &[DType],
        constants: &[(DType, u64)],
        steps: Vec<(Primitive, Vec<FusedRef>)>,
        outputs: &[usize],
    ) -> Result<Self> {
        check_limits(steps.len(), inputs.len(), outputs.len())?;
        Self::unlimited(inputs, constants, steps, outputs)
    }

    pub(crate) fn unlimited(
        inputs: &[DType],
        constants: &[(DType, u64)],
        steps: Vec<(Primitive, Vec<FusedRef>)>,
        outputs: &[usize],
    ) -> Result<Self> {
        match (steps.len(), outputs.len()) {
            (0, _) => return Err(Mistake::Missing("step").into()),
            (_, 0) => return Err(Mistake::Missing("output").into()),
            _ => {}
        }
        let mut graph = Graph {
            fingerprint: 0,
            inputs: inputs.into(),
            constants: constants.into(),
            step_types: Vec::with_capacity(steps.len()),
            steps,
            outputs: outputs.into(),
        };
        graph.check_constants()?;
        for step in 0..graph.steps.len() {
            graph.step_types.push(graph.step_type(step)?);
        }
        let count = graph.steps.len();
        if let Some(output) = outputs.iter().position(|&step| step >= count) {
            return Err(Mistake::UnknownOutput { output, step: outputs[output], count }.into());
        }
        let mut hasher = DefaultHasher::new();
        (inputs, constants, &graph.steps, outputs).hash(&mut hasher);
        graph.fingerprint = hasher.finish();
        Ok(Self(Arc::new(graph)))
    }

    /// The type of each input.
    pub fn inputs(&self) -> &[DType] {
        &self.0.inputs
    }

    /// The type and bits of each constant.
    pub fn constants(&self) -> &[(DType, u64)] {
        &self.0.constants
    }

    /// The steps, each with its operands.
    pub fn steps(&self) -> &[(Primitive, Vec<FusedRef>)] {
        &self.0.steps
    }

    /// The step that gives each output.
    pub fn outputs(&self) -> &[usize] {
        &self.0.outputs
    }

    /// The number of steps.
    pub fn len(&self) -> usize {
        self.0.steps.len()
    }

    /// Whether there is no step, which is never so.
    pub fn is_empty(&self) -> bool {
        self.0.steps.is_empty()
    }

    /// The type of each output.
    pub fn dtypes(&self) -> Vec<DType> {
        self.output_types().collect()
    }

    pub(crate) fn output_types(&self) -> impl ExactSizeIterator<Item = DType> {
        self.0.outputs.iter().map(|&step| self.0.step_types[step])
    }

    /// The type of an operand of one of the steps.
    pub(crate) fn type_of(&self, operand: FusedRef) -> DType {
        match operand {
            FusedRef::Input(input) => self.0.inputs[input],
            FusedRef::Step(step) => self.0.step_types[step],
            FusedRef::Constant(constant) => self.0.constants[constant].0,
        }
    }

    /// The type of each step's result.
    pub fn step_types(&self) -> &[DType] {
        &self.0.step_types
    }
}

pub(crate) fn check_limits(steps: usize, inputs: usize, outputs: usize) -> Result<(), Mistake> {
    for (what, found, limit) in [
        ("steps", steps, Fused::MAX_STEPS),
        ("inputs", inputs, Fused::MAX_TENSORS),
        ("outputs", outputs, Fused::MAX_TENSORS),
    ] {
        if found > limit {
            return Err(Mistake::TooMany { what, found, limit });
        }
    }
    Ok(())
}

impl Graph {
    fn check_constants(&self) -> Result<(), Mistake> {
        for (constant, &(dtype, bits)) in self.constants.iter().enumerate() {
            let reader = || {
                let operand = FusedRef::Constant(constant);
                self.steps.iter().position(|(_, operands)| operands.contains(&operand))
            };
            let width = if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 };
            if width > u64::BITS {
                return Err(Mistake::WideConstant { constant, step: reader() });
            }
            if bits.unbounded_shr(width) != 0 {
                return Err(Mistake::ConstantBits { constant, step: reader(), dtype, bits });
            }
        }
        Ok(())
    }

    /// The type of `step`, given those of the steps before it.
    fn step_type(&self, step: usize) -> Result<DType, Mistake> {
        let (primitive, ref operands) = self.steps[step];
        let operand_type = |&operand: &FusedRef| {
            let unknown = |count| Mistake::UnknownOperand { step, primitive, operand, count };
            match operand {
                FusedRef::Input(input) => {
                    self.inputs.get(input).copied().ok_or(unknown(self.inputs.len()))
                }
                FusedRef::Constant(constant) => (self.constants.get(constant))
                    .map(|&(dtype, _)| dtype)
                    .ok_or(unknown(self.constants.len())),
                FusedRef::Step(read) => (self.step_types.get(read).copied())
                    .ok_or(Mistake::ForwardReference { step, primitive, read }),
            }
        };
        let types = operands.iter().map(operand_type).collect::<Result<Vec<_>, _>>()?;
        primitive.result_type(&types).map_err(|misuse| Mistake::Step { step, primitive, misuse })
    }
}

impl Hash for Fused {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.fingerprint);
    }
}

impl fmt::Debug for Fused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fused")
            .field("inputs", &self.0.inputs)
            .field("constants", &self.0.constants)
            .field("steps", &self.0.steps)
            .field("outputs", &self.0.outputs)
            .finish()
    }
}
