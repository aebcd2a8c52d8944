//! The short ways to do things: views of views, conjugates, copies and text.

use cutensor::DType::{self, Bool, F16, F32, F64, I32};
use cutensor::{
    BlockSparseDescriptor, Complex, Device, ErrorKind, OperationDescriptor, Result, Tensor,
    TensorView,
};

use crate::Target;

crate::on_every_device!(
    views_select_as_numpy_does,
    conjugates_need_no_copy,
    blocks_have_views,
    tensors_move_and_print
);

fn counting(device: &Device, extents: &[usize]) -> Tensor {
    let values: Vec<i32> = (0..).take(extents.iter().product()).collect();
    Tensor::from_slice(device, extents, &values).unwrap()
}

fn views_select_as_numpy_does(Target { device, .. }: &Target) {
    let mut tensor = counting(device, &[2, 3, 4]);
    let check = |view: Result<TensorView>, extents: &[usize], values: &[i32]| {
        let copy = device.einsum("...", [view.unwrap()]).unwrap();
        assert_eq!((copy.extents(), &copy.to_vec::<i32>().unwrap()[..]), (extents, values));
    };
    let first = || tensor.view().select(0, 0).unwrap();
    check(tensor.view().select(2, 1), &[2, 3], &[1, 5, 9, 13, 17, 21]);
    check(first().step_by(1, 3), &[3, 2], &[0, 3, 4, 7, 8, 11]);
    check(
        first().step_by(1, -2).and_then(|it| it.reshape(&[1, 3, 2])),
        &[1, 3, 2],
        &[3, 1, 7, 5, 11, 9],
    );
    check(
        first().step_by(0, isize::MIN).and_then(|it| it.insert_axis(2)),
        &[1, 4, 1],
        &[8, 9, 10, 11],
    );
    check(first().step_by(1, 2).and_then(|it| it.reshape(&[2, 3])), &[2, 3], &[0, 2, 4, 6, 8, 10]);
    for (view, expected) in [
        (first().select(1, 4), "axis 1 of extents [3, 4] has no index 4"),
        (first().select(2, 0), "axis 2 of extents [3, 4] has no index 0"),
        (first().step_by(0, 0), "cannot be read in steps of 0"),
        (first().insert_axis(3), "cannot have a new axis at position 3"),
        (first().reshape(&[5]), "extents [3, 4] and [5] do not hold the same number"),
        (first().permute(&[1, 0]).and_then(|it| it.reshape(&[12])), "copy it first"),
    ] {
        let error = view.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(expected),
            "{error}"
        );
    }

    let column = tensor.view_mut().reshape(&[6, 4]).and_then(|it| it.select(1, 0)?.step_by(0, -4));
    device.einsum_into("i", [counting(device, &[2]).view()], column.unwrap(), -1, 2).unwrap();
    let expected: Vec<_> = (0..24)
        .map(|at| [(20, 40), (4, 7)].iter().find(|it| it.0 == at).map_or(at, |it| it.1))
        .collect();
    assert_eq!(tensor.to_vec::<i32>().unwrap(), expected);
}

fn conjugates_need_no_copy(Target { device, .. }: &Target) {
    let x = Tensor::from_slice(device, &[2], &[[1f64, 2.], [0., -3.]]).unwrap();
    let real = Tensor::from_slice(device, &[2], &[1f64, 10.]).unwrap();
    let norm = device.einsum("i,i", [x.conj(), (&x).into()]).unwrap();
    assert_eq!(norm.to_vec::<Complex<f64>>().unwrap(), [Complex::new(14., 0.)]);
    let sum = norm.plus([0f64, 1.], "i,i", [x.conj(), real.conj()]).unwrap();
    assert_eq!(sum.to_vec::<Complex<f64>>().unwrap(), [Complex::new(14. - 28., 1.)]);
}

fn blocks_have_views(Target { device, .. }: &Target) {
    let pattern = BlockSparseDescriptor::new([[1, 2], [3, 2]], [[1, 1], [0, 0]], I32).unwrap();
    let mut values = counting(device, &[7]);
    let block = device.einsum("ij->ji", [values.view().block(&pattern, &[1, 1]).unwrap()]).unwrap();
    assert_eq!(block.to_vec::<i32>().unwrap(), [0, 2, 1, 3]);
    let row = values.view_mut().block(&pattern, &[0, 0]).unwrap();
    device.einsum_into("ij", [counting(device, &[1, 3]).view()], row, -1, 0).unwrap();
    assert_eq!(values.to_vec::<i32>().unwrap(), [0, 1, 2, 3, 0, -1, -2]);

    let trace =
        OperationDescriptor::block_sparse_einsum("ij->", std::slice::from_ref(&pattern)).unwrap();
    let plan = device.plan(&trace.with_addend().unwrap()).unwrap();
    assert_eq!(
        plan.run([values.view(), values.view().narrow(0, 2, 1).unwrap()])
            .unwrap()
            .to_vec::<i32>()
            .unwrap(),
        [5]
    );

    let folded = pattern.with_layouts([(0, [1, 1]), (4, [3, 1])]).unwrap();
    for (error, expected) in [
        (values.view().block(&pattern, &[0, 1]).err(), "stores no block at [0, 1]"),
        (values.view().block(&pattern, &[0]).err(), "stores no block at [0]"),
        (block.view().block(&pattern, &[0, 0]).err(), "but the blocks lie in i32[7]"),
        (values.view_mut().block(&folded, &[1, 1]).err(), "must not overlap itself"),
    ] {
        assert!(error.as_ref().is_some_and(|it| it.to_string().contains(expected)), "{error:?}");
    }
}

fn tensors_move_and_print(Target { device, .. }: &Target) {
    let cube = counting(&Device::cpu(), &[2, 2, 3])
        .to_device(device)
        .and_then(|it| it.to_device(device))
        .unwrap();
    assert_eq!(
        cube.to_string(),
        "[[[ 0,  1,  2],\n  [ 3,  4,  5]],\n\n [[ 6,  7,  8],\n  [ 9, 10, 11]]]"
    );
    assert_eq!(cube.as_slice::<i32>().is_err(), device.is_cuda());
    let halves = cube.cast(F16).and_then(|it| it.cast(F64)?.to_device(&Device::cpu())).unwrap();
    assert_eq!(halves.as_slice::<f64>().unwrap(), Vec::from_iter((0..12).map(f64::from)));

    assert_eq!(counting(device, &[1001]).to_string(), "[   0,    1,    2, ...,  998,  999, 1000]");
    assert_eq!(counting(device, &[]).to_string(), "0");
    assert_eq!(counting(device, &[2, 0]).to_string(), "[] of extents [2, 0]");
    assert!(counting(device, &[2; 14]).to_string().matches(',').count() < 1100);
    let complex = Tensor::from_slice(device, &[2], &[[1e300, -0.5], [0., 2.]]).unwrap();
    assert_eq!(complex.to_string(), "[1e300-0.5i,   0.0+2.0i]");
    assert!(complex.cast(F32).is_err());
}

#[test]
fn casts_convert_as_the_reference_does() {
    for (&from, &to) in
        DType::ALL.iter().flat_map(|from| DType::ALL.iter().map(move |to| (from, to)))
    {
        let values = cutensor_tests::Array::new(from, &[4], &[0.0, 1.75, -3.0, 100.0]);
        let mut tensor = Tensor::zeros(&Device::cpu_serial(), &[4], from).unwrap();
        tensor.write_bytes(0, &values.bytes).unwrap();
        let expected = cutensor_tests::Array::from_fn(to, &[4], |at| values.get(at));
        let Ok(cast) = tensor.cast(to) else {
            assert!(from.is_complex() && !to.is_complex(), "{from} to {to}");
            continue;
        };
        let mut found = vec![0; expected.bytes.len()];
        cast.read_bytes(0, &mut found).unwrap();
        assert_eq!(found, expected.bytes, "{from} to {to}");
    }
}

#[test]
fn a_slice_of_bools_has_only_bools() {
    let mut flags = Tensor::zeros(&Device::cpu(), &[3], Bool).unwrap();
    flags.as_mut_slice::<bool>().unwrap()[1] = true;
    assert_eq!(flags.as_slice::<bool>().unwrap(), [false, true, false]);
    assert!(flags.as_slice::<u8>().is_err());
    flags.write_bytes(2, &[7]).unwrap();
    assert!(
        flags.as_mut_slice::<bool>().unwrap_err().to_string().starts_with("element 2 is a byte")
    );
}
