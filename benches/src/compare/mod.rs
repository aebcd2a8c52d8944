//! The GPU back end beside cuBLAS, raw cuTENSOR, PyTorch and a device copy.
//!
//! Every contender gets the same random inputs, and its result is checked against the CPU's.

mod cases;
mod contest;
mod cublas;
mod matrices;
mod pytorch;
mod raw;
mod real;
mod report;
mod stopwatch;

use anyhow::{Result, ensure};
use cutensor::f16;

use self::contest::Field;
pub use self::report::{Contender, Kind, Measured};
use crate::Gpu;

/// Times the GPU back end beside its peers, and checks every result against the CPU's.
#[derive(clap::Parser)]
#[command(name = "compare", bin_name = "compare", args_override_self = true)]
pub struct Options {
    /// A suite, or a tab-separated file with the columns `equation` and `shapes`.
    #[arg(default_values = cases::SUITES)]
    suites: Vec<String>,
    /// The types to run each suite in.
    #[arg(long, value_delimiter = ',', default_value = "f32")]
    dtype: Vec<Precision>,
    /// Only the cases whose names contain this.
    #[arg(long, default_value = "")]
    filter: String,
    /// Timed runs of each contender, of which the median counts.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The interpreter that has PyTorch.
    #[arg(long, default_value = "python3")]
    python: String,
    /// What `cargo bench` appends.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Precision {
    F16,
    F32,
    F64,
}

/// Prints a line for each case and a table for each suite, and returns the cases.
///
/// # Errors
/// If a suite cannot be read, there is no GPU, or a case failed, which does not stop the others.
/// A missing peer is only reported.
pub fn run(options: &Options) -> Result<Vec<Measured>> {
    let mut suites = Vec::new();
    for name in &options.suites {
        let mut cases = cases::load(name)?;
        cases.retain(|case| case.name.contains(&options.filter));
        suites.extend((!cases.is_empty()).then_some((name, cases)));
    }
    ensure!(!suites.is_empty(), "there is no case whose name contains {:?}", options.filter);

    let gpu = Gpu::open()?;
    let mut field = Field::new(&gpu, gpu.size(options.runs.into(), 1), &options.python)?;
    let (mut all, mut failures) = (Vec::new(), Vec::new());
    for (name, cases) in suites {
        for precision in &options.dtype {
            let (dtype, run): (_, fn(&mut _, &_) -> _) = match precision {
                Precision::F16 => ("f16", contest::run::<f16>),
                Precision::F32 => ("f32", contest::run::<f32>),
                Precision::F64 => ("f64", contest::run::<f64>),
            };
            println!("\n### {name}, {dtype}\n");
            let first = all.len();
            for case in &cases {
                let case = gpu.size(case.clone(), case.shrunk());
                let measured: Result<Measured> = run(&mut field, &case);
                match measured {
                    Ok(measured) => {
                        println!("{}", measured.line(gpu.is_simulated()));
                        all.push(measured);
                    }
                    Err(error) => {
                        println!("- `{}`: FAILED, and left out of the table: {error:#}", case.name);
                        failures.push(format!("{} in {dtype}: {error:#}", case.name));
                    }
                }
            }
            print!("\n{}", report::table(&all[first..], gpu.is_simulated()));
        }
    }
    ensure!(failures.is_empty(), "these cases failed:\n{}", failures.join("\n"));
    Ok(all)
}
