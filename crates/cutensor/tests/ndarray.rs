//! Arrays of every layout, against ndarray's own arithmetic.

use cutensor::ndarray_0_17::{descriptor, einsum, view, view_mut};
use cutensor::{Complex, Device, OperationDescriptor, Scalar};
use ndarray::{Array, Array2, ArrayView2, Axis, IxDyn, ShapeBuilder, arr0, array, s};

fn sample(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(row, column)| ((7 * row + 3 * column) % 11) as f64)
}

/// 4x4 matrices within `source`: strided, transposed, reversed, broadcast and self-overlapping.
fn layouts(source: &Array2<f64>) -> Vec<ArrayView2<'_, f64>> {
    let strided = |strides| {
        ArrayView2::from_shape((4, 4).strides(strides), source.as_slice().unwrap()).unwrap()
    };
    vec![
        source.slice(s![1..5, 2..6]),
        source.slice(s![..;2, 1..;2]).reversed_axes(),
        source.slice(s![..;-2, 3..7;-1]),
        strided((0, 3)),
        strided((1, 1)),
    ]
}

#[test]
fn inputs_of_any_layout_are_read_in_place() {
    let (source, device) = (sample(8, 8), Device::cpu_serial());
    for left in layouts(&source) {
        assert_eq!(descriptor(&left).unwrap().strides(), left.strides());
        for right in layouts(&source) {
            let mut product = Array2::<f64>::zeros((4, 4).f());
            let operands = [view(&left).unwrap(), view(&right).unwrap()];
            device.einsum_into("ij,jk", operands, view_mut(&mut product).unwrap(), 1, 0).unwrap();
            assert_eq!(product, left.dot(&right));
        }
    }
}

#[test]
fn views_that_interleave_are_input_and_output() {
    let (original, mut whole) = (sample(9, 12), sample(9, 12));
    let parts = (s![.., ..;3], s![..4, 1..;3], s![..;-1, 2..;-3]);
    let (left, right, mut result) = whole.multi_slice_mut(parts);
    let (operands, output) = ([view(&left).unwrap(), view(&right).unwrap()], view_mut(&mut result));
    Device::cpu().einsum_into("ij,jk", operands, output.unwrap(), 2, 1).unwrap();

    let mut expected = original.clone();
    let product = original.slice(parts.0).dot(&original.slice(parts.1));
    expected.slice_mut(parts.2).scaled_add(2.0, &product);
    assert_eq!(whole, expected);
}

#[test]
fn empty_axes_and_scalars() {
    let (source, device) = (sample(3, 3), Device::cpu_serial());
    let (wide, mut product) = (Array2::<f64>::zeros((0, 2)), sample(3, 2));
    let tall = source.slice(s![..;-1, 1..1]);
    let operands = [view(&tall).unwrap(), view(&wide).unwrap()];
    device.einsum_into("ij,jk", operands, view_mut(&mut product).unwrap(), 1, 0).unwrap();
    assert_eq!(product, Array2::<f64>::zeros((3, 2)));

    let mut nothing = Array2::<f64>::zeros((0, 3));
    device
        .einsum_into("ji", [view(&tall).unwrap()], view_mut(&mut nothing).unwrap(), 1, 0)
        .unwrap();

    let (factor, mut trace) = (arr0(3.0), arr0(f64::NAN));
    let operands = [view(&factor).unwrap(), view(&source).unwrap()];
    device.einsum_into(",ii", operands, view_mut(&mut trace).unwrap(), 1, 0).unwrap();
    assert_eq!(trace.into_scalar(), 3.0 * source.diag().sum());
}

#[test]
fn a_plan_serves_every_slice_of_a_dynamic_array() {
    let element = |index: IxDyn| Complex::new(index[0] as f32, (index[1] * 4 + index[2]) as f32);
    let stack = Array::from_shape_fn(IxDyn(&[3, 2, 4]), element);
    let layout = descriptor(&stack.index_axis(Axis(1), 0)).unwrap();
    let plan =
        Device::cpu().plan(&OperationDescriptor::einsum("ij->j", &[layout]).unwrap()).unwrap();
    for slice in stack.axis_iter(Axis(1)) {
        let mut sums = Array::<Complex<f32>, _>::zeros(IxDyn(&[4]));
        let (input, output) = (view(&slice).unwrap(), view_mut(&mut sums).unwrap());
        plan.execute(&[input.into()], &mut [output], &[Scalar::ONE]).unwrap();
        assert_eq!(sums, slice.sum_axis(Axis(0)));
    }
}

#[test]
fn writing_a_shared_array_leaves_its_twin_alone() {
    let original = array![[1, 2], [3, 4]].into_shared();
    let mut twin = original.clone();
    let (input, output) = (view(&original).unwrap(), view_mut(&mut twin).unwrap());
    Device::cpu().einsum_into("ij->ji", [input], output, 1, 0).unwrap();
    assert_eq!(original, array![[1, 2], [3, 4]]);
    assert_eq!(twin, original.t());
}

#[test]
fn einsum_returns_an_array() {
    let (source, vector) = (sample(8, 8), array![1., -2., 3., 5.]);
    for matrix in layouts(&source) {
        let found = einsum("ij,jk,k->i", &[&matrix, &matrix, &vector]).unwrap();
        assert_eq!(found, matrix.dot(&matrix.dot(&vector)).into_dyn());
    }
    assert!(einsum::<f64>("", &[]).is_err());
}
