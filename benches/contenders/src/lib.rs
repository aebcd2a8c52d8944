//! The peers of `cargo xtask compare` that are written in Rust, behind a C interface, so that
//! they and Python's take turns on the same arrays in one process.

mod exports;
mod peers;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Deserialize;

/// What a contender is to plan. All arrays are row-major.
#[derive(Deserialize)]
struct Request {
    contender: String,
    equation: String,
    shapes: Vec<Vec<usize>>,
    dtype: String,
    threads: usize,
}

/// Planned work on elements of type `T`.
trait Contender<T> {
    /// How long `runs` runs in a row take.
    fn time(&self, inputs: &[&[T]], outputs: &mut [&mut [T]], runs: usize) -> Result<Duration>;
}

enum Planned {
    Single(Box<dyn Contender<f32>>),
    Double(Box<dyn Contender<f64>>),
}

impl Request {
    fn plan(&self) -> Result<Planned> {
        macro_rules! contender {
            () => {
                match self.contender.as_str() {
                    "tensorcontract" => Box::new(peers::Contraction::new(self)?),
                    "strided-perm" => Box::new(peers::Permutation::new(self)?),
                    other => bail!("no contender is called {other}"),
                }
            };
        }
        Ok(match self.dtype.as_str() {
            "float32" => Planned::Single(contender!()),
            "float64" => Planned::Double(contender!()),
            other => bail!("{other} is neither f32 nor f64"),
        })
    }
}

fn timed(runs: usize, mut run: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    (0..runs).try_for_each(|_| run())?;
    Ok(start.elapsed())
}
