//! Matrix-shaped contractions on the CPU, beside the `gemm` crate.

use criterion::Criterion;
use cutensor::{Device, Element, OperationDescriptor, Result, Scalar};
use cutensor_benches::{Ratios, random_tensor};
use gemm::Parallelism;

pub fn on_cpu(criterion: &mut Criterion) -> Result<()> {
    for shape in [[64; 3], [256; 3], [1001, 997, 515], [2048; 3]] {
        for is_parallel in [false, true] {
            compare(criterion, shape, is_parallel, |value| value)?;
            compare(criterion, shape, is_parallel, f64::from)?;
        }
    }
    Ok(())
}

fn compare<T: Element>(
    criterion: &mut Criterion,
    [m, n, k]: [usize; 3],
    is_parallel: bool,
    convert: fn(f32) -> T,
) -> Result<()> {
    let (device, parallelism, threads) = match is_parallel {
        true => (Device::cpu(), Parallelism::Rayon(0), "all threads"),
        false => (Device::cpu_serial(), Parallelism::None, "one thread"),
    };
    let [a, b, mut c] =
        [[m, k], [k, n], [m, n]].map(|extents| random_tensor(&device, &extents, convert));
    let layouts = [&a, &b].map(|matrix| matrix.descriptor().clone());
    let plan = device.plan(&OperationDescriptor::einsum("mk,kn->mn", &layouts)?)?;
    let [peer_a, peer_b, mut peer_c] = [&a, &b, &c].map(|matrix| matrix.to_vec::<T>().unwrap());

    let mut ratios =
        Ratios::new(criterion, format!("matrices/cpu/{}/{m}x{n}x{k}/{threads}", T::DTYPE));
    let (inputs, mut outputs) = ([(&a).into(), (&b).into()], [c.view_mut()]);
    ratios.time("cutensor", || plan.execute(&inputs, &mut outputs, &[Scalar::ONE]).unwrap());
    let (row_of_a, row) = (k as isize, n as isize);
    // SAFETY: the three vectors hold row-major matrices of these extents.
    #[rustfmt::skip]
    ratios.time("gemm", || unsafe {
        gemm::gemm(
            m, n, k,
            peer_c.as_mut_ptr(), 1, row, false,
            peer_a.as_ptr(), 1, row_of_a,
            peer_b.as_ptr(), 1, row,
            convert(0.0), convert(1.0), false, false, false, parallelism,
        );
    });
    ratios.finish();
    Ok(())
}
