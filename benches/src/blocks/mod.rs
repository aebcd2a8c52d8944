//! Times the four block-sparse products of a two-site DMRG step beside a loop of `dgemm`.

mod dgemm;
mod models;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cutensor::{BlockSparseDescriptor, DType, Device, OperationDescriptor, Plan, Tensor};

use crate::random_tensor;
use dgemm::Blas;
use models::Model;

/// With L, ψ, W, W and R in turn. The product so far is the first factor of the last, and otherwise the second.
const EQUATIONS: [&str; 4] =
    ["wAa,astb->wAstb", "xSsw,wAstb->xAStb", "yTtx,xAStb->yASTb", "yASTb,ybB->ASTB"];

const LEAST_ROUNDS: usize = 10;
const CASE_TIME: Duration = Duration::from_millis(1500);

/// Each contender runs this often in a row, so that it finds its own data in the caches.
const RUNS_IN_A_TURN: usize = 3;
const TOLERANCE: f64 = 1e-11;

/// The command line of `benchmarks blocks`.
#[derive(Debug, clap::Parser)]
#[command(name = "benchmarks blocks", about = "Times block-sparse products beside a loop of dgemm")]
pub struct Options {
    /// The OpenBLAS of NumPy's wheel
    #[arg(long)]
    openblas: PathBuf,
    /// The states on a bond
    #[arg(default_values_t = [100, 200, 400, 700, 1000])]
    bonds: Vec<usize>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// Prints a table, with a row for each model and bond.
pub fn run(options: &Options) -> Result<()> {
    let (blas, devices) =
        (Blas::open(&options.openblas)?, [Device::cpu_serial(), Device::cpu_with_threads(2)?]);
    println!(
        "| Model | χ | `dgemm` calls | Their ms | Our speed beside them | Two threads beside one | Planning, in runs of the loop |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let mut logarithms = Vec::new();
    for (model, &bond) in
        Model::ALL.iter().flat_map(|it| options.bonds.iter().map(move |bond| (it, bond)))
    {
        let (calls, [peer, one, two, planning]) = time(&model.tensors(bond)?, &blas, &devices)?;
        let (ratios @ [speed, gain, planning], name) =
            ([peer / one, one / two, planning / peer], model.name);
        println!(
            "| {name} | {bond} | {calls} | {:.2} | {speed:.2} | {gain:.2} | {planning:.2} |",
            peer * 1e3
        );
        logarithms.push(ratios.map(f64::ln));
    }
    let [speed, gain, planning] = [0, 1, 2].map(|at| {
        (logarithms.iter().map(|it| it[at]).sum::<f64>() / logarithms.len() as f64).exp()
    });
    println!("| Geometric mean | | | | {speed:.2} | {gain:.2} | {planning:.2} |");
    Ok(())
}

/// The factors of `step`, from L, ψ, W and R and the last product.
fn factors<'a, T>(step: usize, tensors: &'a [T; 4], last: Option<&'a T>) -> [&'a T; 2] {
    match (step, last) {
        (3, Some(last)) => [last, &tensors[3]],
        (_, Some(last)) => [&tensors[2], last],
        (_, None) => [&tensors[0], &tensors[1]],
    }
}

/// All that planning takes: each product's blocks, its descriptor and its plan.
fn plan(
    device: &Device,
    patterns: &[BlockSparseDescriptor; 4],
) -> Result<(Vec<Plan>, Vec<BlockSparseDescriptor>)> {
    let (mut plans, mut results) = (vec![], vec![]);
    for (step, equation) in EQUATIONS.iter().enumerate() {
        let operation = OperationDescriptor::block_sparse_einsum(
            equation,
            &factors(step, patterns, results.last()).map(Clone::clone),
        )?;
        plans.push(device.plan(&operation)?);
        results.extend(operation.output_blocks().cloned());
    }
    Ok((plans, results))
}

/// The calls of the loop; and the best seconds of the loop, of each device and of planning.
fn time(
    patterns: &[BlockSparseDescriptor; 4],
    blas: &Blas,
    devices: &[Device; 2],
) -> Result<(usize, [f64; 4])> {
    let cpu = &devices[0];
    let ((serial, results), (parallel, _)) = (plan(cpu, patterns)?, plan(&devices[1], patterns)?);
    let calls = Vec::from_iter((0..EQUATIONS.len()).map(|step| {
        dgemm::calls(step, factors(step, patterns, results[..step].last()), &results[step])
    }));
    let inputs = patterns.each_ref().map(|it| random_tensor(cpu, it.buffer().extents(), f64::from));
    let zeros = |it: &BlockSparseDescriptor| Tensor::zeros(cpu, it.buffer().extents(), DType::F64);
    let mut outputs = results.iter().map(zeros).collect::<Result<Vec<_>, _>>()?;

    let mut run = |contender: usize| -> Result<(f64, Vec<f64>)> {
        let mut best = f64::INFINITY;
        outputs[3].as_mut_slice::<f64>()?.fill(f64::NAN);
        for _ in 0..RUNS_IN_A_TURN {
            let start = Instant::now();
            for step in 0..EQUATIONS.len() {
                let (earlier, later) = outputs.split_at_mut(step);
                let ([a, b], result) = (factors(step, &inputs, earlier.last()), &mut later[0]);
                match contender {
                    0 => {
                        blas.run(&calls[step], a.as_slice()?, b.as_slice()?, result.as_mut_slice()?)
                    }
                    _ => [&serial, &parallel][contender - 1][step]
                        .run_into([a, b], [result.view_mut()])?,
                }
            }
            best = best.min(start.elapsed().as_secs_f64());
        }
        Ok((best, outputs[3].to_vec()?))
    };
    let (mut best, start, mut rounds) = ([f64::INFINITY; 4], Instant::now(), 0);
    while rounds < LEAST_ROUNDS || start.elapsed() < CASE_TIME {
        let turns = [run(0)?, run(1)?, run(2)?];
        let expected = &turns[0].1;
        let allowed = TOLERANCE * expected.iter().fold(0.0, |most, it| it.abs().max(most));
        for (best, (seconds, found)) in best.iter_mut().zip(&turns) {
            ensure!(
                found.iter().zip(expected).all(|(x, y)| (x - y).abs() <= allowed),
                "the results differ"
            );
            *best = best.min(*seconds);
        }
        let start = Instant::now();
        plan(cpu, patterns)?;
        (best[3], rounds) = (best[3].min(start.elapsed().as_secs_f64()), rounds + 1);
    }
    Ok((calls.iter().map(Vec::len).sum(), best))
}
