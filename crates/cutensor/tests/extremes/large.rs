//! Tensors past 2³² elements, on the CPU. Broadcasts and untouched pages keep them cheap.

use cutensor::{
    BinaryOp, ComputeType, DType, Device, OperandDescriptor, OperationDescriptor, Scalar,
    TensorDescriptor, TensorView, TensorViewMut,
};

#[test]
fn a_sum_counts_every_one_of_more_than_2_to_the_32_terms() {
    let (rows, columns) = ((1 << 20) + 3, 1 << 12);
    let row: Vec<f64> = (0..columns).map(|column| column as f64).collect();
    let matrix = TensorDescriptor::strided(&[rows, columns], &[0, 1], DType::F64).unwrap();
    let (mut sum, scalar) = ([0f64], TensorDescriptor::contiguous(&[], DType::F64).unwrap());
    let input = TensorView::from_slice(&row, &matrix, 0).unwrap();
    let output = TensorViewMut::from_slice(&mut sum, &scalar, 0).unwrap();
    Device::cpu().einsum_into("ij->", [input], output, 1, 0).unwrap();
    assert_eq!(sum, [(rows * columns * (columns - 1) / 2) as f64]);
}

#[test]
fn elements_more_than_2_to_the_32_apart_are_read_and_written() {
    const GAP: usize = (1 << 31) + 64;
    let device = Device::cpu();
    let spread = TensorDescriptor::strided(&[3, 3], &[GAP as isize, 1], DType::U8).unwrap();
    let packed = TensorDescriptor::contiguous(&[3, 3], DType::U8).unwrap();
    let (mut far, near) = (vec![0u8; 2 * GAP + 3], [1u8, 2, 3, 4, 5, 6, 7, 8, 9]);
    let rows = |far: &[u8]| [0, 1, 2].map(|row| far[row * GAP..][..3].to_vec()).concat();

    let input = TensorView::from_slice(&near, &packed, 0).unwrap();
    let output = TensorViewMut::from_slice(&mut far, &spread, 0).unwrap();
    device.einsum_into("ij->ji", [input], output, 1, 0).unwrap();
    assert_eq!(rows(&far), [1, 4, 7, 2, 5, 8, 3, 6, 9]);

    let input = TensorView::from_slice(&far, &spread, 0).unwrap();
    let operand = |modes| OperandDescriptor::new(spread.clone(), modes).unwrap();
    let (a, b, add) = (operand(&[0, 1]), operand(&[1, 0]), BinaryOp::Add);
    let sum =
        OperationDescriptor::elementwise_binary(a, b, packed, &[0, 1], add, ComputeType::Integer);
    let einsum = |equation, count| {
        OperationDescriptor::einsum(equation, &vec![spread.clone(); count]).unwrap()
    };
    for (operation, expected) in [
        (sum.unwrap(), &[2u8, 6, 10, 6, 10, 14, 10, 14, 18][..]),
        (einsum("ij->j", 1), &[6, 15, 24]),
        (einsum("ij,jk->ki", 2), &[30, 36, 42, 66, 81, 96, 102, 126, 150]),
    ] {
        let mut result = vec![0; expected.len()];
        let inputs = vec![input.clone().into(); operation.inputs().len()];
        let output = TensorViewMut::from_slice(&mut result, operation.output(), 0).unwrap();
        let scalars = vec![Scalar::ONE; operation.scalar_count()];
        device.plan(&operation).unwrap().execute(&inputs, &mut [output], &scalars).unwrap();
        assert_eq!(result, expected);
    }
}
