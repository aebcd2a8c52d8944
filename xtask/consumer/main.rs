//! The program that `cargo xtask package` builds outside the checkout. It uses each library once.

use cutensor::{DType, Device, Result, Tensor, einsum};
use cutensor_fused::Fused;
use cutensor_graph::Graph;

fn main() -> Result<()> {
    let device = Device::auto();
    let a = Tensor::from_slice(&device, &[2, 3], &[1f32, 2., 3., 4., 5., 6.])?;
    let b = Tensor::from_slice(&device, &[3, 2], &[1f32, 0., 0., 1., 1., 1.])?;
    let product = einsum("ij,jk->ik", [&a, &b])?;
    assert_eq!(product.to_vec::<f32>()?, [4., 5., 10., 11.]);

    let squares = Fused::parse("y = x * x + 1", &[("x", DType::F32)])?;
    assert_eq!(squares.evaluate(&device, [&product])?[0].to_vec::<f32>()?, [17., 26., 101., 122.]);

    let mut graph = Graph::new();
    let mut doubled = Tensor::zeros(&device, &[2, 2], DType::F32)?;
    graph.input("x", product.descriptor())?;
    graph.map("y", ["x"], |[x]| 2.0 * x)?;
    graph.output("y")?;
    graph.compile(&device)?.run(&[("x", product.view())], &mut [("y", doubled.view_mut())], &[])?;
    assert_eq!(doubled.to_vec::<f32>()?, [8., 10., 20., 22.]);

    let ranks = [device.clone(), Device::cpu()];
    let on_host = product.to_device(&ranks[1])?;
    let trace = cutensor_distributed::einsum(&ranks, "ii->", &[on_host.view()])?;
    assert_eq!(trace.to_vec::<f32>()?, [15.]);

    println!("einsum, a fused graph, a graph and two ranks are right on {device}");
    Ok(())
}
