//! Values and gradients against the same formulas in candle's own operations. With the
//! feature `cuda` they run on a GPU.

use std::sync::LazyLock;

use candle_core::{DType, Device, Result, Tensor, Var};
use cutensor_candle::einsum;

static DEVICE: LazyLock<Device> = LazyLock::new(|| match cfg!(feature = "cuda") {
    true => Device::new_cuda(0).unwrap(),
    false => Device::Cpu,
});

/// Small integers, so that every order of summation gives the same bits.
fn sample(extents: &[usize], seed: usize) -> Tensor {
    let count = extents.iter().product();
    let values = (0..count).map(|index| ((index * 5 + seed * 3 + index / 4) % 7) as f64 - 3.0);
    Tensor::from_vec(values.collect(), extents, &DEVICE).unwrap()
}

fn contents(tensor: &Tensor) -> (Vec<usize>, DType, Vec<f64>) {
    let values = convert(tensor, DType::F64).flatten_all().and_then(|flat| flat.to_vec1());
    (tensor.dims().to_vec(), tensor.dtype(), values.unwrap())
}

/// On the CPU, since candle lacks some of these casts on a GPU.
fn convert(tensor: &Tensor, dtype: DType) -> Tensor {
    let converted = tensor.to_device(&Device::Cpu).and_then(|tensor| tensor.to_dtype(dtype));
    converted.and_then(|converted| converted.to_device(&DEVICE)).unwrap()
}

/// Compares two functions of variables with these extents, and their gradients.
#[track_caller]
fn check(
    extents: &[&[usize]],
    ours: impl Fn(&[&Tensor]) -> Result<Tensor>,
    candles: impl Fn(&[&Tensor]) -> Result<Tensor>,
) {
    let variable = |(seed, extents): (usize, &&[usize])| Var::from_tensor(&sample(extents, seed));
    let variables: Vec<Var> =
        extents.iter().enumerate().map(variable).map(Result::unwrap).collect();
    let operands: Vec<&Tensor> = variables.iter().map(Var::as_tensor).collect();
    let [found, expected] = [ours(&operands), candles(&operands)].map(|result| {
        let result = result.unwrap();
        let loss = (&result * sample(result.dims(), 9)).unwrap().sum_all().unwrap();
        let gradients = loss.backward().unwrap();
        let gradient = |operand: &&Tensor| contents(gradients.get(operand).unwrap());
        (contents(&result), operands.iter().map(gradient).collect::<Vec<_>>())
    });
    assert!(expected.1.iter().all(|(.., values)| values.iter().any(|&value| value != 0.0)));
    assert_eq!(found, expected);
}

#[test]
fn products_sums_and_permutations() {
    check(&[&[3, 4], &[4, 5]], |x| einsum("ij,jk->ik", x), |x| x[0].matmul(x[1]));
    check(&[&[2, 3, 4], &[2, 5, 4]], |x| einsum("...id,...jd", x), |x| x[0].matmul(&x[1].t()?));
    check(&[&[2, 3, 4]], |x| einsum("ijk->kij", x), |x| x[0].permute((2, 0, 1)));
    check(&[&[2, 3, 4]], |x| einsum("ijk->ik", x), |x| x[0].sum(1));
    check(&[&[3, 4], &[4, 5]], |x| einsum("ij,jk->k", x), |x| x[0].matmul(x[1])?.sum(0));
    check(&[&[3, 1], &[3, 4]], |x| einsum("ij,ij->ij", x), |x| x[0].broadcast_mul(x[1]));
}

#[test]
fn diagonals() {
    let identity = Tensor::eye(3, DType::F64, &DEVICE).unwrap().unsqueeze(2).unwrap();
    check(
        &[&[3, 3, 4], &[4, 2]],
        |x| einsum("iij,jk->ik", x),
        |x| x[0].broadcast_mul(&identity)?.sum(1)?.matmul(x[1]),
    );
}

#[test]
fn chains_of_any_length() {
    let labels: Vec<char> = ('a'..='z').collect();
    for length in 2..=8 {
        let terms: Vec<String> =
            labels.windows(2).take(length).map(|pair| pair.iter().collect()).collect();
        check(
            &vec![&[3, 3][..]; length],
            |x| einsum(&terms.join(","), x),
            |x| x[1..].iter().try_fold(x[0].clone(), |product, next| product.matmul(next)),
        );
    }
}

#[test]
fn operands_that_repeat_or_need_no_gradient() {
    let fixed = sample(&[3, 3], 5);
    check(
        &[&[3, 3]],
        |x| einsum("ab,bc,cd,de,ef->af", &[&fixed, x[0], x[0], &fixed, &x[0].t()?]),
        |x| fixed.matmul(x[0])?.matmul(x[0])?.matmul(&fixed)?.matmul(&x[0].t()?),
    );
    assert!(!einsum("ij,jk", &[&fixed, &fixed]).unwrap().track_op());
}

#[test]
fn gradients_have_gradients() {
    let slope = |product: Tensor, of: &Tensor| {
        product.sum_all()?.backward().map(|it| it.get(of).unwrap().clone())
    };
    check(
        &[&[3usize, 3][..]; 5],
        |x| slope(einsum("ab,bc,cd,de,ef", x)?, x[0])? * x[0],
        |x| {
            x[1..].iter().rev().try_fold(x[0].ones_like()?, |so_far, it| so_far.matmul(&it.t()?))?
                * x[0]
        },
    );
}

#[test]
fn views_with_offsets_and_zero_strides() {
    let views = |x: &[&Tensor]| -> Result<_> {
        Ok((x[0].narrow(0, 1, 4)?.narrow(1, 2, 3)?.t()?, x[1].broadcast_as((4, 5))?))
    };
    check(
        &[&[6, 7], &[5]],
        |x| views(x).and_then(|(left, right)| einsum("ij,jk->ik", &[&left, &right]))?.t(),
        |x| views(x).and_then(|(left, right)| left.contiguous()?.matmul(&right.contiguous()?))?.t(),
    );
}

#[test]
fn every_shared_type() {
    use DType::{BF16, F16, F32, F64, I16, I32, I64, U8, U32};
    let (left, right) = (sample(&[3, 4], 0).abs().unwrap(), sample(&[4, 2], 1).abs().unwrap());
    let expected = left.matmul(&right).unwrap();
    for dtype in [U8, U32, I16, I32, I64, BF16, F16, F32, F64] {
        let [left, right, expected] = [&left, &right, &expected].map(|x| convert(x, dtype));
        assert_eq!(contents(&einsum("ij,jk->ik", &[&left, &right]).unwrap()), contents(&expected));
    }
}

#[test]
fn empty_axes_sum_to_zero() {
    let product = einsum("ij,jk->ik", &[&sample(&[2, 0], 0), &sample(&[0, 3], 0)]).unwrap();
    assert_eq!(product.to_vec2::<f64>().unwrap(), [[0.0; 3]; 2]);
}

#[test]
fn mistakes_are_errors() {
    let matrix = sample(&[2, 3], 0);
    let [single, tiny] = [DType::F32, DType::F8E4M3].map(|dtype| convert(&matrix, dtype));
    let cases: [(&str, &[&Tensor], &str); 4] = [
        ("ij,jk", &[&matrix, &matrix], "label 'j' has extent 3 in input 0 but 2 in input 1"),
        ("ij,ij", &[&matrix, &single], "dtype mismatch in einsum"),
        ("ij", &[&tiny], "unsupported dtype F8E4M3"),
        ("ij", &[], "operand"),
    ];
    for (equation, operands, expected) in cases {
        let message = einsum(equation, operands).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
