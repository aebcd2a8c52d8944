//! Block-sparse matrix products with more and more of their blocks stored, beside the dense product.

use criterion::Criterion;
use cutensor::{
    BlockSparseDescriptor, BlockSparseOperand, ComputeType, DType, Device, OperationDescriptor,
    Result, Scalar, Tensor, TensorDescriptor,
};
use cutensor_benches::{Gpu, Ratios, random_tensor};

/// The product of two `size` by `size` matrices, cut into square blocks of `extent`. Each stores the
/// blocks whose row and column have the same of `sectors` charges: one block in `sectors`.
fn product(size: usize, extent: usize, sectors: usize) -> Result<OperationDescriptor> {
    let count = size / extent;
    let row = |row: usize| (row % sectors..count).step_by(sectors).map(move |column| [row, column]);
    let sections = vec![vec![extent; count]; 2];
    let matrix = BlockSparseDescriptor::new(sections, (0..count).flat_map(row), DType::F64)?;
    let a = BlockSparseOperand::new(matrix.clone(), &[0, 1])?;
    let b = BlockSparseOperand::new(matrix, &[1, 2])?;
    let output = BlockSparseDescriptor::of_product(&a, &b, &[0, 2])?;
    OperationDescriptor::block_sparse_contraction(a, b, None, output, &[0, 2], ComputeType::F64)
}

fn time(
    ratios: &mut Ratios<'_>,
    contender: &str,
    device: &Device,
    operation: &OperationDescriptor,
) -> Result<()> {
    let plan = device.plan(operation)?;
    let factor = random_tensor(device, plan.inputs()[0].extents(), f64::from);
    let mut result = Tensor::zeros(device, operation.output().extents(), DType::F64)?;
    let (inputs, mut outputs) = ([(&factor).into(), (&factor).into()], [result.view_mut()]);
    ratios.time(contender, || {
        plan.execute(&inputs, &mut outputs, &[Scalar::ONE]).expect("the product runs");
    });
    Ok(())
}

/// With one block in n stored, there are n² times fewer operations than in the dense product.
fn sweep(mut ratios: Ratios<'_>, device: &Device, size: usize, extent: usize) -> Result<()> {
    let matrix = TensorDescriptor::contiguous(&[size, size], DType::F64)?;
    let dense = OperationDescriptor::einsum("ij,jk->ik", &[matrix.clone(), matrix])?;
    for sectors in [16, 8, 4, 2, 1] {
        let sparse = product(size, extent, sectors)?;
        time(&mut ratios, &format!("1_block_in_{sectors}"), device, &sparse)?;
    }
    time(&mut ratios, "dense", device, &dense)?;
    ratios.finish();
    Ok(())
}

/// Each case has eight times the block products of the one before.
fn planning(criterion: &mut Criterion) -> Result<()> {
    let (mut ratios, device) = (Ratios::new(criterion, "sparse/cpu/plan"), Device::cpu());
    for count in [8, 16, 32] {
        let operation = product(16 * count, 16, 1)?;
        ratios.time(&format!("{}_products", count.pow(3)), || {
            device.plan(&operation).expect("the product is valid");
        });
    }
    ratios.finish();
    Ok(())
}

pub fn on_cpu(criterion: &mut Criterion) -> Result<()> {
    for extent in [16, 64] {
        let ratios = Ratios::new(criterion, format!("sparse/cpu/{extent}"));
        sweep(ratios, &Device::cpu_serial(), 1024, extent)?;
    }
    planning(criterion)
}

pub fn on_gpu(criterion: &mut Criterion) -> Result<()> {
    let Some(gpu) = Gpu::open_for("sparse/gpu") else { return Ok(()) };
    let size = gpu.size(4096, 32);
    sweep(Ratios::on_gpu(criterion, &gpu, "sparse/gpu"), &gpu.device, size, size / 16)
}
