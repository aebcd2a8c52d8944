//! Every benchmark, in one program so that the bundle carries the libraries once.
//!
//! A first argument of `compare` runs the GPU comparison, `model` times the steps of a language model, and
//! `blocks` those of DMRG. Any other arguments are criterion's, and a filter that begins with a group's name,
//! such as `graph/gpu`, also spares setting up the rest.

mod fused;
mod graph;
mod matrices;
mod sparse;

use std::env;

use clap::Parser;
use criterion::Criterion;
use cutensor_benches::{blocks, compare, model};

type Group = fn(&mut Criterion) -> cutensor::Result<()>;

const GROUPS: [(&str, Group); 7] = [
    ("matrices/cpu", matrices::on_cpu),
    ("fused/cpu", fused::on_cpu),
    ("graph/cpu", graph::on_cpu),
    ("graph/compile", graph::compiling),
    ("graph/gpu", graph::on_gpu),
    ("sparse/cpu", sparse::on_cpu),
    ("sparse/gpu", sparse::on_gpu),
];

fn main() -> anyhow::Result<()> {
    let first = env::args().nth(1).unwrap_or_default();
    if first == "compare" {
        return compare::run(&compare::Options::parse_from(env::args_os().skip(1))).map(drop);
    }
    if first == "blocks" {
        return blocks::run(&blocks::Options::parse_from(env::args_os().skip(1)));
    }
    if first == "model" {
        return model::run(&model::Options::parse_from(env::args_os().skip(1)));
    }
    let is_named = |name: &str| name.starts_with(&first) || first.starts_with(name);
    let names_any = GROUPS.iter().any(|(name, _)| is_named(name));
    let mut criterion = cutensor_benches::criterion();
    for (_, group) in GROUPS.iter().filter(|(name, _)| is_named(name) || !names_any) {
        group(&mut criterion)?;
    }
    criterion.final_summary();
    Ok(())
}
