//! The library under a real launcher. Each test starts copies of itself as ranks.

use std::env;
use std::process::Output;

use cutensor::{Device, Error, ErrorKind};
use cutensor_distributed::{Group, JobOptions, Mpi};
use cutensor_tests::launcher::mpiexec;
use cutensor_tests::networks::{EXACT_TYPES, network};

use crate::check_rank;
use crate::seeded_options;

/// Runs `rank` on each of three ranks, and gives the launcher's output to the process that started it.
fn launch(variables: &[(&str, &str)], rank: impl FnOnce()) -> Option<Output> {
    if env::var_os("PMI_RANK").is_some() {
        rank();
        return None;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = mpiexec();
    command.args(["-n", "3"]).arg(env::current_exe().unwrap());
    command.args([&name, "--exact", "--ignored", "--nocapture"]).envs(variables.iter().copied());
    Some(command.output().unwrap())
}

fn assert_passed(output: Option<Output>) {
    if let Some(output) = output {
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && text.matches("1 passed").count() == 3, "{output:?}");
    }
}

fn run_networks(mpi: Mpi) {
    assert_eq!(mpi.local_size(), 3);
    let (local_rank, group, cpu) =
        (mpi.local_rank(), Group::new(mpi).unwrap(), Device::cpu_serial());
    assert_eq!((group.rank(), group.size()), (local_rank, 3));
    for seed in 0..20 {
        check_rank(&network(seed, EXACT_TYPES), &group, &cpu, &cpu, &seeded_options(seed)).unwrap();
        let fails = group.rank() == seed as usize % 3;
        let error =
            group.together(|| if fails { Err(Error::new(ErrorKind::Io, "no")) } else { Ok(()) });
        assert_eq!(error.unwrap_err().to_string(), format!("rank {}: no", seed % 3));
    }
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_runs_seeded_networks() {
    assert_passed(launch(&[], || {
        run_networks(Mpi::world().unwrap());
        assert_eq!(Mpi::world().unwrap_err().kind(), ErrorKind::Invalid);
    }));
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_runs_them_through_the_standard_abi() {
    let library = cutensor_tests::launcher::prefix().join("lib/libmpi_abi.so.1");
    assert_passed(launch(&[("CUTENSOR_MPI_LIBRARY", library.to_str().unwrap())], || {
        assert!(Mpi::library().unwrap().location().contains("libmpi_abi"));
        run_networks(Mpi::world().unwrap());
    }));
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_lends_a_communicator() {
    const COMM_WORLD: usize = 0x4400_0000;
    assert_passed(launch(&[], || {
        // SAFETY: MPI has not been started, so the handle is not used.
        let too_early = unsafe { Mpi::from_raw(COMM_WORLD) };
        assert_eq!(too_early.unwrap_err().kind(), ErrorKind::LibraryMissing);
        let _owner = Mpi::world().unwrap();
        for _ in 0..2 {
            // SAFETY: this thread has started MPICH, whose world this is, and `_owner` outlives the loan.
            run_networks(unsafe { Mpi::from_raw(COMM_WORLD) }.unwrap());
        }
    }));
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_ranks_hear_of_a_panic_between_calls() {
    let output = launch(&[], || {
        let (group, cpu) = (Group::new(Mpi::world().unwrap()).unwrap(), Device::cpu_serial());
        assert_ne!(group.rank(), 1, "on purpose");
        let outcome = check_rank(&network(0, EXACT_TYPES), &group, &cpu, &cpu, &JobOptions::new());
        println!("{}", outcome.unwrap_err());
    });
    if let Some(output) = output {
        let heard = String::from_utf8_lossy(&output.stdout)
            .matches("rank 1: it has left the group")
            .count();
        assert!(!output.status.success() && heard == 2, "{output:?}");
    }
}
