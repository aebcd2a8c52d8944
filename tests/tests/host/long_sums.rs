//! A million equal terms, whose rounding errors all lean one way.

use cutensor::{
    DType, Device, Input, OperationDescriptor, Scalar, Tensor, TensorDescriptor, TensorView,
};

const TERMS: usize = 1_000_000;
/// NumPy's product on OpenBLAS is off by 1.5e-5. Blocks added in turn would be off by 5e-4.
const TOLERANCE: f64 = 3e-5;

#[test]
fn long_products_do_not_drift() {
    let (x, y) = (vec![0.1f32; TERMS + 300], vec![0.3f32; TERMS + 300]);
    let expected = f64::from(x[0]) * f64::from(y[0]) * TERMS as f64;
    // Rows overlap, so that each layout takes little memory.
    let layout = |width, strides: [isize; 2]| {
        TensorDescriptor::strided(&[TERMS, width], &strides, DType::F32).unwrap()
    };
    let cases = [
        [layout(300, [1, 1]), layout(4, [1, 1])],
        [layout(300, [0, 1]), layout(4, [0, 1])],
        [layout(40, [0, 1]), layout(30, [1, 2])],
        [layout(70, [0, 1]), layout(1, [1, 1])],
        [layout(3, [0, 1]), layout(2, [0, 1])],
    ];
    for (layouts, threads) in cases.iter().flat_map(|case| [(case, 1), (case, 3)]) {
        let device = Device::cpu_with_threads(threads).unwrap();
        let plan =
            device.plan(&OperationDescriptor::einsum("ij,ik->jk", layouts).unwrap()).unwrap();
        let inputs = [(&x, &layouts[0]), (&y, &layouts[1])]
            .map(|(data, layout)| Input::from(TensorView::from_slice(data, layout, 0).unwrap()));
        let mut sums = Tensor::zeros(&device, plan.outputs()[0].extents(), DType::F32).unwrap();
        plan.execute(&inputs, &mut [sums.view_mut()], &[Scalar::ONE]).unwrap();
        for sum in sums.to_vec::<f32>().unwrap() {
            let error = (f64::from(sum) / expected - 1.0).abs();
            assert!(error < TOLERANCE, "off by {error:e}: {}", plan.explain());
        }
    }
}
