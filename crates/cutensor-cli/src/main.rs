//! The `cutensor` command.

#![deny(unsafe_code)]

mod bytes;
mod destination;
mod doctor;
mod einsum;
mod failure;
mod fuse;
mod interrupt;
mod job;
mod memory;
mod network;
mod npy;
mod operand;
mod progress;
mod ranks;
mod report;
mod selftest;
mod settings;
mod shape;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use cutensor_distributed::Mpi;

use crate::failure::{Failure, Outcome};

/// Tensor operations on NVIDIA cuTENSOR, or on the CPU where there is no GPU.
#[derive(Parser)]
#[command(name = "cutensor", version)]
enum Command {
    /// Evaluate an einsum equation
    Einsum(einsum::Einsum),
    /// Run an element-wise program as one fused operation
    Fuse(fuse::Fuse),
    /// Show what was found of NVIDIA's libraries and of MPI, and how to install what is missing
    Doctor(doctor::Doctor),
    /// Check this machine's GPU and libraries against the CPU
    Selftest(selftest::Selftest),
}

fn main() -> ExitCode {
    memory::share_one_heap();
    let command = Command::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        if error.use_stderr() && std::env::args_os().any(|word| word == "--distributed") {
            Mpi::abort_launch(error.exit_code() as u8);
        }
        std::process::exit(error.exit_code())
    });
    let outcome = match command {
        Command::Einsum(einsum) => einsum.run(),
        Command::Fuse(fuse) => fuse.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Selftest(selftest) => selftest.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.print();
            failure.status().into()
        }
    }
}

fn print(text: impl Display) -> Outcome {
    print_to(io::stdout(), text)
}

fn print_to(mut stream: impl Write, text: impl Display) -> Outcome {
    unless_reader_left(writeln!(stream, "{text}"))
        .map_err(|error| Failure::other(format!("cannot print the report: {error}")))
}

/// A reader that has gone, as `head` does, is no failure.
fn unless_reader_left(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
