//! A `Bool` tensor may hold any byte, but only 0 and 1 may be stored: the output can be a `[bool]`.

use cutensor::{DType, Device, Tensor, einsum};
use cutensor_fused::Fused;

const SHAPES: [[usize; 2]; 4] = [[1, 1], [3, 5], [70, 130], [1, 5000]];

/// A matrix of bytes that are mostly 0 and never 1, with the truth of each.
fn unusual(device: &Device, [rows, columns]: [usize; 2], seed: u64) -> (Tensor, Vec<bool>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut byte = |at| if at == 0 || rng.u8(..8) == 0 { rng.u8(2..) } else { 0 };
    let bytes: Vec<u8> = (0..rows * columns).map(&mut byte).collect();
    let mut tensor = Tensor::zeros(device, &[rows, columns], DType::Bool).unwrap();
    tensor.write_bytes(0, &bytes).unwrap();
    (tensor, bytes.iter().map(|&byte| byte != 0).collect())
}

#[track_caller]
fn assert_bytes(tensor: &Tensor, expected: impl Fn(usize) -> bool) {
    let mut bytes = vec![9; tensor.descriptor().element_count()];
    tensor.read_bytes(0, &mut bytes).unwrap();
    for (position, byte) in bytes.into_iter().enumerate() {
        assert_eq!(byte, u8::from(expected(position)), "at {position} of {}", tensor.descriptor());
    }
}

#[test]
fn copies_sums_and_products_store_zero_or_one() {
    let device = Device::cpu_serial();
    for [rows, columns] in SHAPES {
        let (matrix, truth) = unusual(&device, [rows, columns], 1);
        let row = |row: usize| &truth[row * columns..][..columns];
        let rows_meet = |at: usize| row(at / rows).iter().zip(row(at % rows)).any(|(a, b)| a & b);
        let unary = |equation| einsum(equation, [&matrix]).unwrap();
        assert_eq!(matrix.to_vec::<bool>().unwrap(), truth);
        assert_bytes(&unary("ij->ij"), |at| truth[at]);
        assert_bytes(&unary("ij->ji"), |at| row(at % rows)[at / rows]);
        assert_bytes(&unary("ij->i"), |at| row(at).contains(&true));
        assert_bytes(&unary("ij->j"), |at| (0..rows).any(|index| row(index)[at]));
        assert_bytes(&einsum("ij,kj->ik", [&matrix, &matrix]).unwrap(), rows_meet);

        for (alpha, beta) in [(true, true), (false, true), (true, false)] {
            let (mut sum, before) = unusual(&device, [rows, rows], 2);
            let operands = [matrix.view(), matrix.view()];
            device.einsum_into("ij,kj->ik", operands, sum.view_mut(), alpha, beta).unwrap();
            assert_bytes(&sum, |at| alpha && rows_meet(at) || beta && before[at]);
        }
    }
}

#[test]
fn fused_graphs_store_zero_or_one() {
    let device = Device::cpu_serial();
    let program = "u = logical_not(a); v = where(a, b, a); w = a == b; z = maximum(a, b)";
    let graph = Fused::parse(program, &[("a", DType::Bool), ("b", DType::Bool)]).unwrap();
    for shape in SHAPES {
        let [(left, a), (right, b)] = [3, 4].map(|seed| unusual(&device, shape, seed));
        let outputs = graph.evaluate(&device, [&left, &right]).unwrap();
        assert_bytes(&outputs[0], |at| !a[at]);
        assert_bytes(&outputs[1], |at| a[at] && b[at]);
        assert_bytes(&outputs[2], |at| a[at] == b[at]);
        assert_bytes(&outputs[3], |at| a[at] || b[at]);
    }
}

#[test]
fn a_long_sum_finds_its_only_true_term_wherever_it_is() {
    let (device, [rows, depth]) = (Device::cpu_serial(), [3, 7000]);
    let ones = Tensor::from_slice(&device, &[depth, 2], &vec![true; 2 * depth]).unwrap();
    for place in [Some(0), Some(63), Some(64), Some(1023), Some(1024), Some(depth - 1), None] {
        // Only the last row is in doubt.
        let term = |at: usize| at / depth + 1 < rows || Some(at % depth) == place;
        let terms: Vec<_> = (0..rows * depth).map(term).collect();
        let matrix = Tensor::from_slice(&device, &[rows, depth], &terms).unwrap();
        let expected = |row: usize| row + 1 < rows || place.is_some();
        assert_bytes(&einsum("ij->i", [&matrix]).unwrap(), expected);
        assert_bytes(&einsum("ij,jk->ik", [&matrix, &ones]).unwrap(), |at| expected(at / 2));
        assert_bytes(&einsum("ij,jk->ki", [&matrix, &ones]).unwrap(), |at| expected(at % rows));
    }
}
