//! Block-sparse operations with their data, checked against the dense reference.

mod generate;

use cutensor::{
    BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, Device, Input, Mode,
    OperationDescriptor, Plan, PlanOptions, Scalar, TensorDescriptor, UnaryOp,
};
use fastrand::Rng;
use num_complex::Complex64;

use crate::array::walk;
use crate::generate::Data;
use crate::reference::Estimate;
use crate::{Array, Buffer, Case, Formula, Operand, Value, compare, reference};

/// A block-sparse tensor and its data.
#[derive(Clone, Debug)]
pub struct Sparse {
    /// A letter for each axis.
    pub labels: String,
    /// The extents of each axis's sections.
    pub sections: Vec<Vec<usize>>,
    /// The coordinates of each stored block.
    pub blocks: Vec<Vec<usize>>,
    /// The offset and strides of each block, unless they are packed.
    pub layouts: Option<Vec<(usize, Vec<isize>)>>,
    /// The flat buffer.
    pub buffer: Array,
    /// Applied to each element on load.
    pub unary: UnaryOp,
    /// One for each block, or none.
    pub coefficients: Vec<Value>,
    /// The strides and the offset of a tensor that is passed as a dense one.
    pub as_dense: Option<(Vec<isize>, usize)>,
}

impl Sparse {
    /// A packed tensor of seeded values whose sums and products are exact.
    pub fn new(
        labels: &str,
        sections: Vec<Vec<usize>>,
        blocks: Vec<Vec<usize>>,
        dtype: DType,
        rng: &mut Rng,
    ) -> Self {
        let (labels, buffer, unary) = (labels.into(), Array::iota(dtype, &[0]), UnaryOp::Identity);
        let mut tensor = Self {
            labels,
            sections,
            blocks,
            layouts: None,
            buffer,
            unary,
            coefficients: vec![],
            as_dense: None,
        };
        tensor.draw_values(rng);
        tensor
    }

    fn draw_values(&mut self, rng: &mut Rng) {
        let length = self.elements().iter().map(|element| element.stored + 1).max().unwrap_or(0);
        let dtype = self.buffer.dtype;
        self.buffer = Array::from_fn(dtype, &[length], |_| Data::Exact.draw(rng, dtype));
    }

    /// Makes the blocks column-major, with gaps, last first; or backwards along their first axis too.
    fn scatter(&mut self, reverses: bool, rng: &mut Rng) {
        let (mut layouts, mut start) = (Vec::new(), 0);
        for block in self.blocks.iter().rev() {
            let (extents, mut strides, mut size) = (self.extents_of(block), Vec::new(), 1);
            for extent in &extents {
                strides.push(size as isize);
                size *= extent + 1;
            }
            let mut offset = start;
            if let Some(&extent) = extents.first().filter(|_| reverses) {
                (offset, strides[0]) = (start + extent, -1);
            }
            layouts.insert(0, (offset, strides));
            start += size;
        }
        self.layouts = Some(layouts);
        self.draw_values(rng);
    }

    fn extents_of(&self, block: &[usize]) -> Vec<usize> {
        self.sections.iter().zip(block).map(|(extents, &section)| extents[section]).collect()
    }

    fn zeros(&self) -> Array {
        let extents: Vec<usize> = self.sections.iter().map(|axis| axis.iter().sum()).collect();
        Array::filled(self.buffer.dtype, &extents, 0.0)
    }

    fn elements(&self) -> Vec<Element> {
        let (mut elements, dense) = (Vec::new(), self.zeros());
        let coefficient = |block: usize| self.coefficients.get(block).copied().unwrap_or(1.into());
        if let Some((strides, offset)) = &self.as_dense {
            let stored =
                dense.window(&dense.extents, strides, *offset).positions().into_iter().enumerate();
            return stored
                .map(|(place, stored)| Element { stored, place, coefficient: coefficient(0) })
                .collect();
        }
        for (index, block) in self.blocks.iter().enumerate() {
            let extents = self.extents_of(block);
            let corner = (0..block.len()).map(|axis| {
                self.sections[axis][..block[axis]].iter().sum::<usize>() as isize
                    * dense.strides[axis]
            });
            let axes = |strides: &[isize]| extents.clone().into_iter().zip(strides.to_vec());
            let places = walk(corner.sum(), axes(&dense.strides));
            let stored = match &self.layouts {
                Some(layouts) => walk(layouts[index].0 as isize, axes(&layouts[index].1)),
                None => (elements.len() as isize..).take(places.len()).collect(),
            };
            let element = |(x, y)| Element {
                stored: x as usize,
                place: y as usize,
                coefficient: coefficient(index),
            };
            elements.extend(stored.into_iter().zip(places).map(element));
        }
        elements
    }

    fn dense(&self) -> Operand {
        let mut array = self.zeros();
        for Element { stored, place, coefficient } in self.elements() {
            // The coefficient comes after the operator.
            let is_conjugated = self.unary == UnaryOp::Conjugate;
            let coefficient = if let (Value::Complex(it), true) = (coefficient, is_conjugated) {
                Value::Complex(it.conj())
            } else {
                coefficient
            };
            array.set(place, times(coefficient, self.buffer.get(stored)));
        }
        Operand { unary: self.unary, ..Operand::new(array, &self.labels) }
    }

    /// What an execution takes.
    fn passed(&self) -> Array {
        match &self.as_dense {
            Some((strides, offset)) => self.buffer.window(&self.zeros().extents, strides, *offset),
            None => self.buffer.clone(),
        }
    }

    /// The tensor, as the product describes it.
    pub fn operand(&self) -> BlockSparseOperand {
        let packed =
            BlockSparseDescriptor::new(&self.sections, &self.blocks, self.buffer.dtype).unwrap();
        let tensor = match self.layouts.clone() {
            _ if self.as_dense.is_some() => {
                BlockSparseDescriptor::dense(&self.passed().descriptor().unwrap())
            }
            Some(layouts) => packed.with_layouts(layouts).unwrap(),
            None => packed,
        };
        let modes: Vec<Mode> = self.labels.bytes().map(Mode::from).collect();
        let operand = BlockSparseOperand::new(tensor, &modes).unwrap().with_unary(self.unary);
        match self.coefficients.is_empty() {
            true => operand,
            false => operand.with_coefficients(self.coefficients.clone()).unwrap(),
        }
    }
}

/// A stored element: its position in the buffer and in the dense tensor, and its block's coefficient.
struct Element {
    stored: usize,
    place: usize,
    coefficient: Value,
}

fn times(x: Value, y: Value) -> Value {
    match (x, y) {
        (Value::Integer(1), _) => y,
        (Value::Integer(x), Value::Integer(y)) => Value::Integer(x * y),
        (Value::Complex(_), _) | (_, Value::Complex(_)) => {
            Value::Complex(x.complex() * y.complex())
        }
        _ => Value::Real(x.complex().re * y.complex().re),
    }
}

/// A block-sparse sum of products with its data.
#[derive(Clone, Debug)]
pub struct SparseCase {
    /// The factors and perhaps C.
    pub inputs: Vec<Sparse>,
    /// The output, and its buffer beforehand.
    pub output: Sparse,
    /// Whether C, which is then a copy of the output, is passed as the output.
    pub is_in_place: bool,
    /// α, and β if there is a C.
    pub scalars: Vec<Value>,
}

impl SparseCase {
    /// The operation, as the product describes it.
    pub fn descriptor(&self) -> OperationDescriptor {
        let mut inputs: Vec<_> = self.inputs.iter().map(Sparse::operand).collect();
        let c = inputs.split_off(self.factors()).pop();
        OperationDescriptor::block_sparse_sum_product(
            inputs,
            c,
            self.output.operand(),
            self.compute(),
        )
        .unwrap()
    }

    fn factors(&self) -> usize {
        self.inputs.len() + 1 - self.scalars.len()
    }

    fn compute(&self) -> ComputeType {
        ComputeType::for_dtype(self.output.buffer.dtype)
    }

    /// Plans and runs the case, and returns the plan.
    ///
    /// # Panics
    /// If anything fails, a stored element is not the dense reference's, or a gap is written.
    #[track_caller]
    pub fn check(&self, device: &Device, options: &PlanOptions) -> Plan {
        let plan = device.plan_with(&self.descriptor(), options).unwrap();
        let load = |tensor: &Sparse| Buffer::new(device, &tensor.passed()).unwrap();
        let (buffers, mut output) =
            (Vec::from_iter(self.inputs.iter().map(load)), load(&self.output));
        let mut inputs: Vec<Input> =
            buffers.iter().map(|input| input.view().unwrap().into()).collect();
        if self.is_in_place {
            inputs[self.factors()] = Input::Output(0);
        }
        let scalars: Vec<Scalar> = self.scalars.iter().map(|&scalar| scalar.into()).collect();
        plan.execute(&inputs, &mut [output.view_mut().unwrap()], &scalars).unwrap();
        if let Err(why) = self.verify(&output.read().unwrap()) {
            panic!("{why}\n{self:?}\n{}", plan.explain());
        }
        plan
    }

    /// What each stored element of the output should be.
    fn expected(&self) -> Vec<(usize, Estimate)> {
        let (Operand { array: output, modes, .. }, mut known) = (self.output.dense(), Vec::new());
        let evaluate = |coefficient| {
            let mut scalars = self.scalars.clone();
            scalars[0] = times(coefficient, scalars[0]);
            reference::evaluate(&Case {
                formula: Formula::SumProduct(self.factors()),
                inputs: self.inputs.iter().map(Sparse::dense).collect(),
                output: output.clone(),
                modes: modes.clone(),
                compute: self.compute(),
                scalars,
            })
        };
        let mut estimate = |Element { stored, place, coefficient }| {
            let at = known.iter().position(|(own, _)| *own == coefficient).unwrap_or_else(|| {
                known.push((coefficient, evaluate(coefficient)));
                known.len() - 1
            });
            (stored, known[at].1[place])
        };
        self.output.elements().into_iter().map(&mut estimate).collect()
    }

    fn verify(&self, after: &Array) -> Result<(), String> {
        let mut restored = after.clone();
        for (stored, expected) in self.expected() {
            let found = after.get(stored);
            if !expected.admits(found, after.dtype) {
                return Err(format!("element {stored} is {found:?}, not {expected:?}"));
            }
            restored.set(stored, self.output.buffer.get(stored));
        }
        compare(&[], &self.output.buffer, &restored.window(&[0], &[1], 0)).map(drop)
    }

    /// Checks each input's gradient along a random direction, with the output's buffer as the cotangent.
    /// The type is `F64` or `ComplexF64`.
    ///
    /// # Panics
    /// If anything fails, or the reference's loss changes otherwise.
    pub fn check_gradients(&self, device: &Device, options: &PlanOptions) {
        let (operation, factors) = (self.descriptor(), self.factors());
        for (index, input) in self.inputs.iter().enumerate() {
            // The loss is linear in the input, so with the other term left out it is its own change.
            let (mut moved, own) = (self.clone(), usize::from(index == factors));
            moved
                .scalars
                .iter_mut()
                .enumerate()
                .filter(|(at, _)| *at != own)
                .for_each(|(_, it)| *it = 0.into());
            let direction = &mut moved.inputs[index];
            direction.layouts = None;
            direction.as_dense = input.as_dense.as_ref().map(|_| (input.zeros().strides, 0));
            direction.draw_values(&mut Rng::with_seed(index as u64));
            let direction = direction.passed();
            let term = |(stored, estimate): (usize, Estimate)| {
                let Estimate::Near(value, _) = estimate else {
                    panic!("no definite result\n{self:?}")
                };
                (self.output.buffer.get(stored).complex().conj() * value.complex()).re
            };
            let expected: f64 = moved.expected().into_iter().map(term).sum();

            let others =
                (0..factors).filter(|&other| other != index && own == 0).map(|it| &self.inputs[it]);
            let load = |tensor: &Sparse| Buffer::new(device, &tensor.passed()).unwrap();
            let buffers: Vec<_> = [&self.output].into_iter().chain(others).map(load).collect();
            let inputs: Vec<Input> = buffers.iter().map(|it| it.view().unwrap().into()).collect();
            let plan = device.plan_with(&operation.vjp(index).unwrap(), options).unwrap();
            let layout: &TensorDescriptor = &plan.outputs()[0];
            let mut gradient =
                Buffer::new(device, &Array::filled(layout.dtype(), layout.extents(), f64::NAN))
                    .unwrap();
            plan.execute(&inputs, &mut [gradient.view_mut().unwrap()], &[self.scalars[own].into()])
                .unwrap();
            let gradient = gradient.read().unwrap();
            let terms = (0..gradient.buffer_len())
                .map(|at| gradient.get(at).complex().conj() * direction.get(at).complex());
            let found = terms.sum::<Complex64>().re;
            assert!(
                (found - expected).abs() < 1e-9,
                "gradient {index} gives {found}, not {expected}\n{self:?}"
            );
        }
    }
}
