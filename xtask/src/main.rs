//! Chores of the workspace, run as `cargo xtask TASK`.

#[cfg(feature = "api")]
mod api;
#[cfg(feature = "bindgen")]
mod bindings;
mod bundle;
mod compare;
mod cross;
#[cfg(feature = "headers")]
mod headers;
mod integrations;
mod packages;
mod python;
mod simulator;
#[cfg(unix)]
mod tapp;
mod wheels;
mod workspace;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use workspace::{cargo, run};

const USAGE: &str = "\
usage: cargo xtask TASK

  api [--check]       update the listings of the public API in api/, or fail if they would change;
                      a change that can break programs fails unless --allow-breaks is given
  bindgen [--check]   regenerate cutensor-sys from NVIDIA's headers, or fail if it would change
  bundle [--debug]    build a folder that checks and measures a GPU host with no Rust or network
  bundle --candle     add candle's GPU tests to that folder, which takes some 12 minutes
  compare [SUITE...]  time the CPU back end beside NumPy and others; --help has the options
  compare blocks      time DMRG's block-sparse products beside a loop of dgemm
  compare ccsd        check the ccsd example against PySCF, and time it beside NumPy
  compare llama       time the llama example beside llama.cpp, and check its logits
  compare orders      compare the costs of orders and slices with cotengra's
  compare python      time a call from Python beside NumPy's, and PySCF's CCSD on the package
  compare ranks       time two MPI ranks beside one and beside cotengra, and predict larger jobs
  compare results     check every element-wise function against NumPy at special values
  cross [PLATFORM]    test the CPU back end, the command and the library search on aarch64 under
                      QEMU, on windows under Wine, or on both
  fetch [SET...]      install NVIDIA's wheels under target/nvidia: nvrtc and cutensor (the
                      default), cutensor-2.3, nccl, headers, toolkit
  headers [--check]   regenerate TAPP's C headers and Fortran module, or fail if they would change
  integrations        test the candle package, and build beside the cudarc of candle and cubecl
  lint-python         run ruff and mypy
  package [--run]     package the crates and check them from outside the checkout; or run a job
                      from them, through a git dependency and by `cargo install --git`
  python [ARGS...]    test the Python package, with the simulator for a GPU; ARGS are pytest's
  python --build      build it for PYTHONPATH, optimised, and print the folder
  python --install    pip install its wheel and its git URL outside the checkout, and run an einsum
  quick               check a change: rustfmt, clippy, and the tests that need only Rust
  sanitize [--short]  run the CPU's tests under AddressSanitizer, or a sample of its kernels'
  tapp                build and run the C and Fortran examples against an installed debug build
  tapp install PREFIX install libcutensor_tapp with its headers and pkg-config and CMake files
  test                run every test that needs neither a GPU nor cuTENSOR itself
  sim -- COMMAND...   run a command with the CUDA simulator in place of a GPU";

fn main() -> Result<ExitCode> {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    match words[..] {
        #[cfg(feature = "api")]
        ["api"] | ["api", "--check" | "--allow-breaks"] => api::run(words.get(1).copied())?,
        #[cfg(not(feature = "api"))]
        ["api"] | ["api", "--check" | "--allow-breaks"] => with_feature(&words)?,
        #[cfg(feature = "bindgen")]
        ["bindgen"] | ["bindgen", "--check"] => bindings::generate(words.len() > 1)?,
        #[cfg(not(feature = "bindgen"))]
        ["bindgen"] | ["bindgen", "--check"] => with_feature(&words)?,
        ["bundle"] => println!("{}", bundle::build(true)?.display()),
        ["bundle", "--debug"] => println!("{}", bundle::build(false)?.display()),
        ["bundle", "--candle"] => println!("{}", bundle::add_candle()?.display()),
        ["compare", "blocks", ..] => compare::blocks(&arguments[2..])?,
        ["compare", "ccsd", ..] => compare::ccsd(&arguments[2..])?,
        ["compare", "llama", ..] => compare::llama(&arguments[2..])?,
        ["compare", "orders", ..] => compare::orders(&arguments[2..])?,
        ["compare", "python", ..] => compare::python(&arguments[2..])?,
        ["compare", "ranks", ..] => compare::ranks(&arguments[2..])?,
        ["compare", "results", ..] => compare::results(&arguments[2..])?,
        ["compare", ..] => compare::compare(&arguments[1..])?,
        ["cross"] => cross::AARCH64.test().and(cross::WINDOWS.test())?,
        ["cross", "aarch64"] => cross::AARCH64.test()?,
        ["cross", "windows"] => cross::WINDOWS.test()?,
        ["lint-python"] => compare::lint()?,
        ["fetch"] => fetch(&["nvrtc", "cutensor"])?,
        ["fetch", ref sets @ ..] => fetch(sets)?,
        #[cfg(feature = "headers")]
        ["headers"] | ["headers", "--check"] => headers::generate(words.len() > 1)?,
        #[cfg(not(feature = "headers"))]
        ["headers"] | ["headers", "--check"] => with_feature(&words)?,
        ["integrations"] => integrations::check()?,
        ["package"] => packages::check()?,
        ["package", "--run"] => packages::run_every_route()?,
        ["python", "--build"] => println!("{}", python::build(true)?.display()),
        ["python", "--install"] => python::install_every_route()?,
        ["python", ..] => python::test(&arguments[1..])?,
        ["sanitize"] => sanitize(&WHOLE)?,
        ["sanitize", "--short"] => sanitize(&SHORT)?,
        #[cfg(unix)]
        ["tapp"] => tapp::check()?,
        #[cfg(unix)]
        ["tapp", "install", prefix] if !prefix.starts_with('-') => {
            tapp::install(arguments[2].as_ref())?
        }
        ["quick"] => quick()?,
        ["test"] => test()?,
        ["sim", "--", _, ..] => return simulator::run_command(&arguments[2], &arguments[3..]),
        ["help" | "--help" | "-h"] => println!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `task` again in a build that has the feature of its name.
#[cfg(not(all(feature = "api", feature = "bindgen", feature = "headers")))]
fn with_feature(task: &[&str]) -> Result<()> {
    run(cargo()
        .args(["run", "--quiet", "--package", "xtask", "--features", task[0], "--"])
        .args(task))
}

fn fetch(names: &[&str]) -> Result<()> {
    let sets: Vec<_> = names.iter().map(|name| wheels::named(name)).collect::<Result<_>>()?;
    for set in sets {
        println!("{}", set.fetch()?.display());
    }
    Ok(())
}

fn test() -> Result<()> {
    let variables = simulator::compiler_variables()?;
    let mpich = workspace::environment("mpich", &[compare::MPICH])?;
    let cargo_test = || {
        let mut command = cargo();
        command.args(["test", "--workspace", "--no-fail-fast"]);
        command.envs(variables.clone()).env("RUSTDOC", workspace::unstable_rustdoc());
        command.env("CUTENSOR_TEST_MPICH", &mpich);
        command
    };
    let ordinary = run(&mut cargo_test());
    let with_nvrtc = run(cargo_test()
        .args(["--tests", "--", "--ignored", "nvrtc", "mpich"])
        .args(["--skip", "real_library", "--skip", "hardware"]));
    ordinary.and(with_nvrtc)?;

    let listing =
        cargo_test().args(["--quiet", "--tests", "--", "--ignored", "--list"]).output()?;
    let listing = String::from_utf8(listing.stdout)?;
    let names: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let orphans: Vec<_> =
        names.iter().filter(|name| !NEEDS.iter().any(|it| name.contains(it))).collect();
    ensure!(!names.is_empty(), "the ignored tests could not be listed");
    ensure!(orphans.is_empty(), "no command runs {orphans:?}; put one of {NEEDS:?} in their paths");
    Ok(())
}

/// The words by which commands select ignored tests.
const NEEDS: [&str; 4] = ["nvrtc", "mpich", "real_library", "hardware"];

/// What a contributor runs after each change. It needs only Rust.
fn quick() -> Result<()> {
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args(["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"]))?;
    // The CPU's conformance tests still run on several threads, with this processor's instructions.
    run(cargo().args(["test", "--quiet", "--workspace", "--tests", "--"]).args([
        "--skip",
        "cpu_serial",
        "--skip",
        "lesser_",
    ]))
}

/// What `sanitize` runs, as arguments of `cargo test`.
const WHOLE: [&str; 2] = [
    "--package cutensor-cpu --package cutensor-tests --lib --test host",
    "--package cutensor-cpu --package cutensor-tests --test conformance -- cpu_ lesser_",
];
const SHORT: [&str; 1] =
    ["--package cutensor-cpu --lib -- moves_ short_ gathers_ contraction::tests::"];

fn sanitize(selections: &[&str]) -> Result<()> {
    let folder = workspace::target()?.join("sanitize");
    selections.iter().try_for_each(|selection| {
        // Naming the target keeps the sanitizer out of build scripts and macros.
        run(cargo()
            .envs([("RUSTC_BOOTSTRAP", "1"), ("RUSTFLAGS", "-Zsanitizer=address")])
            .args(["test", "--target", "host-tuple", "--target-dir"])
            .arg(&folder)
            .args(selection.split(' ')))
    })
}
