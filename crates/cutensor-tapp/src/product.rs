//! TAPP's rules for a product, which are stricter than the safe layer's, and its descriptors.

use cutensor::{
    ComputeType, DType, Mode, OperandDescriptor, OperationDescriptor, TensorDescriptor, UnaryOp,
};

use crate::failure::{Result, fail};
use crate::handles::{Kind, Table};
use crate::interface::{codes::*, types::*};
use crate::tensor_info::TensorInfo;

pub(crate) static PRODUCTS: Table<Product> = Table::new(Kind::Product);

/// It belongs to no device: each executor plans it when it first runs there.
pub(crate) struct Product {
    /// For β = 0, where C may be null.
    pub(crate) without_c: OperationDescriptor,
    pub(crate) with_c: OperationDescriptor,
    /// The conjugate of a sum of products is that of each factor. The descriptors have the tensors'
    /// part of that, and α and β still need theirs.
    pub(crate) conjugates_scalars: bool,
}

/// One of A, B, C and D.
pub(crate) struct Operand {
    name: &'static str,
    tensor: TensorDescriptor,
    labels: Vec<i64>,
    is_conjugated: bool,
}

impl Product {
    pub(crate) fn new([a, b, c, d]: [Operand; 4], precision: TAPP_prectype) -> Result<Self> {
        check_labels(&a, &b, &c, &d)?;
        let (c, d) = (c.diagonal()?, d.diagonal()?);
        if !d.tensor.has_distinct_elements() {
            fail!(
                CUTENSOR_TAPP_ERROR_D_OVERLAPS_ITSELF,
                "D has extents {:?} and strides {:?}, but each stride must exceed the span of the \
                 smaller ones, so that D cannot overlap itself",
                d.tensor.extents(),
                d.tensor.strides()
            );
        }
        let complex = [&a, &b, &c].into_iter().find(|input| input.dtype().is_complex());
        if let Some(Operand { name, .. }) = complex.filter(|_| !d.dtype().is_complex()) {
            fail!(
                CUTENSOR_TAPP_ERROR_INVALID,
                "{name} is complex but D is real, which would lose the imaginary part"
            );
        }
        let widest = [&a, &b, &c].map(Operand::dtype).into_iter().fold(d.dtype(), DType::promote);
        let compute = compute_type(precision, widest)?;

        // Modes are narrower than labels. Numbering them in order also lets products that differ
        // only in their labels share a plan.
        let all_labels = [&a.labels[..], &b.labels].concat();
        let mode = |label| all_labels.iter().take_while(|&&other| other != label).count() as Mode;
        let modes = |operand: &Operand| Vec::from_iter(operand.labels.iter().copied().map(mode));
        let describe = |input: &Operand| {
            let conjugates = input.is_conjugated != d.is_conjugated && input.dtype().is_complex();
            let unary = if conjugates { UnaryOp::Conjugate } else { UnaryOp::Identity };
            OperandDescriptor::new(input.tensor.clone(), &modes(input))
                .map(|it| it.with_unary(unary))
        };
        let contraction = |c| {
            let (a, b) = (describe(&a)?, describe(&b)?);
            OperationDescriptor::contraction(a, b, c, d.tensor.clone(), &modes(&d), compute)
        };
        Ok(Self {
            without_c: contraction(None)?,
            with_c: contraction(Some(describe(&c)?))?,
            conjugates_scalars: d.is_conjugated && d.dtype().is_complex(),
        })
    }
}

impl Operand {
    pub(crate) fn new(
        name: &'static str,
        op: TAPP_element_op,
        info: &TensorInfo,
        labels: &[i64],
    ) -> Result<Self> {
        if ![TAPP_IDENTITY, TAPP_CONJUGATE].contains(&op) {
            fail!(CUTENSOR_TAPP_ERROR_INVALID, "op_{name} is {op}, which is no TAPP_element_op");
        }
        let tensor = info.descriptor().map_err(|failure| failure.of(name))?;
        Ok(Self { name, tensor, labels: labels.into(), is_conjugated: op == TAPP_CONJUGATE })
    }

    fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    fn labelled_extents(&self) -> impl Iterator<Item = (i64, usize)> {
        self.labels.iter().copied().zip(self.tensor.extents().iter().copied())
    }

    /// The same elements with each label once, as the safe layer needs of an output.
    fn diagonal(self) -> Result<Self> {
        let (mut labels, mut extents, mut strides) = (vec![], vec![], Vec::<isize>::new());
        for ((label, extent), &stride) in self.labelled_extents().zip(self.tensor.strides()) {
            match labels.iter().position(|&earlier| earlier == label) {
                // The span bounds the sum, unless the axis is never stepped along.
                Some(axis) => strides[axis] = strides[axis].wrapping_add(stride),
                None => {
                    labels.push(label);
                    extents.push(extent);
                    strides.push(stride);
                }
            }
        }
        Ok(Self {
            tensor: TensorDescriptor::strided(&extents, &strides, self.dtype())?,
            labels,
            ..self
        })
    }
}

/// Unlike the safe layer, TAPP repeats nothing along an extent of 1 or a label that only D has.
fn check_labels(a: &Operand, b: &Operand, c: &Operand, d: &Operand) -> Result<()> {
    let is_new = |label: &&i64| !a.labels.contains(label) && !b.labels.contains(label);
    if let Some(&label) = d.labels.iter().find(is_new) {
        fail!(CUTENSOR_TAPP_ERROR_LABEL_ONLY_IN_D, "{} of D is in neither A nor B", named(label));
    }
    for (code, first, second) in [
        (CUTENSOR_TAPP_ERROR_DIAGONAL_A, a, a),
        (CUTENSOR_TAPP_ERROR_DIAGONAL_B, b, b),
        (CUTENSOR_TAPP_ERROR_DIAGONAL_D, d, d),
        (CUTENSOR_TAPP_ERROR_EXTENTS_A_B, a, b),
        (CUTENSOR_TAPP_ERROR_EXTENTS_A_D, a, d),
        (CUTENSOR_TAPP_ERROR_EXTENTS_B_D, b, d),
    ] {
        check_extents(code, first, second)?;
    }
    if c.labels != d.labels {
        let code = match c.labels.len() == d.labels.len() {
            true => CUTENSOR_TAPP_ERROR_LABELS_C_D,
            false => CUTENSOR_TAPP_ERROR_MODES_C_D,
        };
        fail!(code, "C must have the labels of D, {:?}, but has {:?}", d.labels, c.labels);
    }
    check_extents(CUTENSOR_TAPP_ERROR_EXTENTS_C_D, c, d)
}

fn check_extents(code: TAPP_error, first: &Operand, second: &Operand) -> Result<()> {
    for (label, extent) in first.labelled_extents() {
        let differs = |&(other_label, other): &_| other_label == label && other != extent;
        if let Some((_, other)) = second.labelled_extents().find(differs) {
            let (label, first, second) = (named(label), first.name, second.name);
            fail!(code, "{label} has extent {extent} in {first} but {other} in {second}");
        }
    }
    Ok(())
}

/// Labels are often written as letters.
fn named(label: i64) -> String {
    match u8::try_from(label).ok().filter(u8::is_ascii_alphabetic) {
        Some(letter) => format!("label {label} ('{}')", char::from(letter)),
        None => format!("label {label}"),
    }
}

fn compute_type(precision: TAPP_prectype, widest: DType) -> Result<ComputeType> {
    Ok(match precision {
        TAPP_DEFAULT_PREC => ComputeType::for_dtype(widest),
        TAPP_F64F64_ACCUM_F64 => ComputeType::F64,
        // `F16` and `BF16` would let cuTENSOR add in those types too.
        TAPP_F32F32_ACCUM_F32 | TAPP_F16F16_ACCUM_F32 | TAPP_BF16BF16_ACCUM_F32 => ComputeType::F32,
        TAPP_F16F16_ACCUM_F16 => ComputeType::F16,
        _ => fail!(CUTENSOR_TAPP_ERROR_INVALID, "prec is {precision}, which is no TAPP_prectype"),
    })
}
