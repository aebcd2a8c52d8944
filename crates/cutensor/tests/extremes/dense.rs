//! Layouts, operations, equations, networks and gradients.

use cutensor::{
    BinaryOp, ComputeType, DType, Device, ErrorKind, Input, Mode, OperandDescriptor,
    OperationDescriptor, ReductionOp, Result, Scalar, TensorDescriptor, TensorView, TensorViewMut,
    UnaryOp,
};
use fastrand::Rng;

use crate::generate::{self, Space, layout, one_in, pick};
use crate::{fuzz, is_accepted, plan_everywhere};

#[test]
fn a_layout_is_accepted_exactly_if_its_bytes_can_be_addressed() {
    fuzz(20_000, |rng| {
        let (rank, dtype) = (pick(rng, &[0, 1, 1, 2, 2, 3, 4, 256, 257]), generate::dtype(rng));
        let extents: Vec<_> =
            (0..rank).map(|axis| if axis < 4 { generate::size(rng) } else { 1 }).collect();
        let strides: Vec<_> = (0..rank).map(|_| generate::stride(rng)).collect();

        let count = extents.iter().map(|&extent| extent.max(1) as u128);
        let reaches = (extents.iter().zip(&strides))
            .map(|(&extent, stride)| (extent.max(1) as u128 - 1) * stride.unsigned_abs() as u128);
        let span = if extents.contains(&0) { 0 } else { reaches.fold(1, u128::saturating_add) };
        let largest = count.fold(1, u128::saturating_mul).max(span);
        let fits = rank <= 256 && largest <= (isize::MAX as usize / dtype.size()) as u128;

        let tensor = TensorDescriptor::strided(&extents, &strides, dtype);
        assert_eq!(tensor.is_ok(), fits, "{extents:?} with {strides:?}");
        let tensor = tensor?;
        assert_eq!(tensor.span().len() as u128, span);

        let [axis, start, length] = [(); 3].map(|()| generate::size(rng));
        let is_inside = (extents.get(axis))
            .is_some_and(|&extent| start as u128 + length as u128 <= extent as u128);
        assert_eq!(tensor.narrow(axis, start, length).is_ok(), is_inside);
        is_accepted(tensor.broadcast(&[&[length], extents.as_slice()].concat()).map(drop));
        is_accepted(tensor.permute(&[axis, start, length][..rank.min(3)]).map(drop));
        Ok(())
    });
}

fn operand(rng: &mut Rng, axes: Vec<(Mode, usize)>, dtype: DType) -> Result<OperandDescriptor> {
    let (modes, extents): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
    let dtype = if one_in(rng, 12) { generate::dtype(rng) } else { dtype };
    let unary = if one_in(rng, 12) { pick(rng, UnaryOp::ALL) } else { UnaryOp::Identity };
    Ok(OperandDescriptor::new(layout(rng, &extents, dtype, false)?, &modes)?.with_unary(unary))
}

/// A sum of this many `factors`; of none, a reduction or an element-wise operation instead.
fn operation(rng: &mut Rng, factors: usize) -> Result<OperationDescriptor> {
    let (modes, most_rank) =
        pick(rng, &[(3, 3), (4, 3), (6, 4), (factors + 3, 3), (70, 70), (256, 256)]);
    let (space, dtype) = (Space::new(rng, modes), generate::dtype(rng));
    let output_rank = rng.usize(..=most_rank);
    let kept = Space(space.output_axes(rng, output_rank));
    let (modes, extents): (Vec<_>, Vec<_>) = kept.0.iter().copied().unzip();
    let output = layout(rng, &extents, dtype, true)?;
    let compute =
        if one_in(rng, 8) { pick(rng, ComputeType::ALL) } else { ComputeType::for_dtype(dtype) };
    let input = |rng: &mut Rng, space: &Space| {
        let rank = rng.usize(..=most_rank).max(rng.usize(..=most_rank));
        let axes = space.input_axes(rng, rank);
        operand(rng, axes, dtype)
    };
    let c = rng.bool().then(|| input(rng, &kept)).transpose()?;
    if factors > 0 {
        let inputs = (0..factors).map(|_| input(rng, &space)).collect::<Result<_>>()?;
        return OperationDescriptor::sum_product(inputs, c, output, &modes, compute);
    }
    let [f, g] = [(); 2].map(|()| {
        let is_any = one_in(rng, 3);
        pick(rng, if is_any { BinaryOp::ALL } else { &[BinaryOp::Add, BinaryOp::Mul] })
    });
    match rng.u8(..4) {
        0 => {
            let (a, reduction) = (input(rng, &space)?, pick(rng, ReductionOp::ALL));
            OperationDescriptor::reduction(a, c, output, &modes, reduction, compute)
        }
        1 => OperationDescriptor::permutation(input(rng, &kept)?, output, &modes, compute),
        2 => {
            let (a, b) = (input(rng, &kept)?, input(rng, &kept)?);
            OperationDescriptor::elementwise_binary(a, b, output, &modes, f, compute)
        }
        _ => {
            let inputs = [input(rng, &kept)?, input(rng, &kept)?, input(rng, &kept)?];
            OperationDescriptor::elementwise_trinary(inputs, output, &modes, f, g, compute)
        }
    }
}

fn plan_sum(rng: &mut Rng, factors: usize) -> Result<()> {
    plan_everywhere(&operation(rng, factors)?, &generate::options(rng, factors))
}

#[test]
fn single_steps() {
    fuzz(1000, |rng| {
        let factors = pick(rng, &[0, 0, 1, 2, 2]);
        plan_sum(rng, factors)
    });
}

#[test]
fn networks() {
    fuzz(300, |rng| {
        let factors = pick(rng, &[3, 3, 3, 4, 6, 12]);
        plan_sum(rng, factors)
    });
}

#[test]
fn gradients_and_variants() {
    fuzz(400, |rng| {
        let factors = rng.usize(1..4);
        let mut derived = operation(rng, factors)?;
        for _ in 0..rng.usize(1..3) {
            derived = match rng.u8(..5) {
                0 => derived.with_addend()?,
                1 => {
                    let dtype = generate::dtype(rng);
                    derived.with_output(layout(rng, derived.output().extents(), dtype, true)?)?
                }
                _ => {
                    let index = if one_in(rng, 8) { generate::size(rng) } else { 0 };
                    let gradient = derived.vjp(index)?;
                    let extents = derived.inputs()[index].tensor().extents();
                    assert_eq!(gradient.output().extents(), extents);
                    gradient
                }
            };
        }
        plan_everywhere(&derived, &generate::options(rng, factors))
    });
}

#[test]
fn equations() {
    let noise = ["...", "…", ",", "->", "-", ">", ".", " ", "\u{feff}", "→", "'", "\0", "𝔦", "1"];
    fuzz(600, |rng| {
        let (space, factors) = (Space::new(rng, 4), rng.usize(1..4));
        let (mut terms, mut tensors) = (Vec::new(), Vec::new());
        for _ in 0..factors {
            let rank = rng.usize(..4);
            let axes = space.input_axes(rng, rank);
            let batch = pick(rng, &[0, 0, 0, 1, 252, 255]);
            let mut extents = vec![1; batch];
            extents.extend(axes.iter().map(|&(_, extent)| extent));
            let labels = axes.iter().map(|(mode, _)| ["i", "J", "α", "一"][*mode as usize % 4]);
            terms.push(labels.fold(if batch > 0 { "..." } else { "" }.to_owned(), |a, b| a + b));
            let dtype = generate::dtype(rng);
            tensors.push(layout(rng, &extents, dtype, false)?);
        }
        let mut equation = terms.join(",") + pick(rng, &["", "", "->", "->...", "->i", "->J...i"]);
        while one_in(rng, 4) {
            let position = equation.floor_char_boundary(rng.usize(..=equation.len()));
            equation.insert_str(position, pick(rng, &noise));
        }
        let operation = OperationDescriptor::einsum(&equation, &tensors)?;
        plan_everywhere(&operation, &generate::options(rng, factors))
    });
}

/// With ones for operands, every element of the result counts the terms of its sum.
#[test]
fn empty_tensors_and_unused_strides_of_any_size_run() {
    const ROOM: usize = 4096;
    let ones = [1f32; 2 * ROOM];
    fuzz(1000, |rng| {
        let extent = |rng: &mut Rng| pick(rng, &[0, 1, 1, 2, 3, 1 << 40]);
        let space = Space((0..4).map(|mode| (mode, extent(rng))).collect());
        let labelled = |rng: &mut Rng, is_written| {
            let rank = rng.usize(..4);
            let (modes, extents): (Vec<_>, Vec<_>) =
                space.output_axes(rng, rank).into_iter().unzip();
            OperandDescriptor::new(layout(rng, &extents, DType::F32, is_written)?, &modes)
        };
        let inputs: Vec<_> =
            (0..rng.usize(1..4)).map(|_| labelled(rng, false)).collect::<Result<_>>()?;
        let output = labelled(rng, true)?;
        let (tensor, modes) = (output.tensor(), output.modes());
        let is_summed = |mode: &Mode| {
            !modes.contains(mode) && inputs.iter().any(|input| input.modes().contains(mode))
        };
        let summed = space.0.iter().filter(|(mode, _)| is_summed(mode));
        let terms: f64 = summed.map(|&(_, extent)| extent as f64).product();
        let view = |input: &OperandDescriptor| TensorView::from_slice(&ones, input.tensor(), ROOM);
        let views: Vec<Input> =
            inputs.iter().map(|input| view(input).map(Input::from)).collect::<Result<_>>()?;
        let mut result = [-1f32; 2 * ROOM];
        let written = TensorViewMut::from_slice(&mut result, tensor, ROOM)?;
        // A broadcast input may be small in memory and still have too many terms to add.
        if terms * tensor.element_count() as f64 > 1e6 {
            return Ok(());
        }
        let operation =
            OperationDescriptor::sum_product(inputs, None, tensor.clone(), modes, ComputeType::F32);
        let plan = Device::cpu().plan(&operation.unwrap()).unwrap();
        plan.execute(&views, &mut [written], &[Scalar::ONE]).unwrap();
        let count = |value: f32| result.iter().filter(|&&found| found == value).count();
        let elements = tensor.element_count();
        assert_eq!((count(terms as f32), count(-1.)), (elements, 2 * ROOM - elements));
        Ok(())
    });
}

#[test]
fn counts_past_the_limits_are_refused() {
    let scalar = TensorDescriptor::contiguous(&[], DType::F32).unwrap();
    let sum = |factors: usize| {
        OperationDescriptor::einsum(&",".repeat(factors - 1), &vec![scalar.clone(); factors])
    };
    assert!(sum(100_000).is_ok());
    let labels = |count: usize| ('一'..).take(count).collect::<String>();
    let wide = TensorDescriptor::contiguous(&[1; 200], DType::F32).unwrap();
    let outer = labels(200) + "," + &labels(400)[labels(200).len()..];
    let nothing =
        OperationDescriptor::sum_product(vec![], None, scalar.clone(), &[], ComputeType::F32);
    for (refusal, expected) in [
        (sum(100_001), "from 1 to 100000 factors, but got 100001"),
        (nothing, "but got 0"),
        (OperationDescriptor::einsum(&outer, &[wide.clone(), wide]), "rank 400 is above the limit"),
    ] {
        let error = refusal.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(expected),
            "{error}"
        );
    }
}
