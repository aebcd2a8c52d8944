//! Several GPUs, and real ranks under MPICH's launcher.

use std::process::{Command, Output};

use cutensor_simulator::Options;

use crate::launcher::mpiexec;
use crate::{Folder, PROGRAM, f32_bytes, json, npy, rejected, succeeded};

pub const PRODUCT: [&str; 7] = ["einsum", "ij,jk->ik", "a.npy", "b.npy", "-o", "c.npy", "--json"];

/// Writes `a.npy` and `b.npy`, of small integers, and gives the data of their product.
pub fn write_factors(folder: &Folder, [rows, depth, columns]: [usize; 3]) -> Vec<u8> {
    let random = &mut fastrand::Rng::with_seed(1);
    let [a, b] =
        [("a.npy", rows, depth), ("b.npy", depth, columns)].map(|(name, rows, columns)| {
            let values: Vec<_> = (0..rows * columns).map(|_| f32::from(random.i8(-2..3))).collect();
            // NumPy pads its header so that the data is aligned, and only then is a file mapped.
            let shape = |padding| format!("({rows}, {columns}){}", " ".repeat(padding));
            let padding =
                (0..).find(|&it| npy("<f4", &shape(it), &[]).len().is_multiple_of(64)).unwrap();
            folder.write(name, npy("<f4", &shape(padding), &f32_bytes(&values)));
            values
        });
    let dot = |at: usize| {
        let term = |j: usize| a[at / columns * depth + j] * b[j * columns + at % columns];
        (0..depth).map(term).fold(0.0, |sum, term| sum + term)
    };
    f32_bytes(&(0..rows * columns).map(dot).collect::<Vec<_>>())
}

/// The launcher, for ranks that each have the environment of `program`.
pub fn on_ranks(ranks: usize, program: &Command) -> Command {
    let mut command = mpiexec();
    command.args(["-n", &ranks.to_string(), PROGRAM]);
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Three ranks, of which the last has `odd` for the arguments that `usual` are.
fn with_one_odd(folder: &Folder, odd: impl FnOnce(Vec<&str>) -> Vec<&str>) -> Output {
    let usual = [&[PROGRAM], &PRODUCT[..], &["--distributed", "--device", "cpu"]].concat();
    let odd = odd(usual.clone());
    folder.run_with(mpiexec(), &[&["-n", "2"], &usual[..], &[":", "-n", "1"], &odd].concat())
}

fn replacing<'a>(words: Vec<&'a str>, old: &str, new: &'a str) -> Vec<&'a str> {
    words.into_iter().map(|word| if word == old { new } else { word }).collect()
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_ranks_agree_on_the_cpu_and_on_gpus() {
    let folder = Folder::new();
    let expected = write_factors(&folder, [23, 31, 17]);
    for ranks in 1..=4 {
        for (device, program) in
            [("cpu", Command::new(PROGRAM)), ("cuda", Options::new().command(PROGRAM))]
        {
            for slices in [&[][..], &["--slice", "i=12,j=4"]] {
                folder.write("c.npy", "old");
                let arguments =
                    [&PRODUCT[..], &["--distributed", "--device", device], slices].concat();
                let report =
                    json(&succeeded(folder.run_with(on_ranks(ranks, &program), &arguments)));
                assert_eq!(
                    (&report["ranks"], &report["slices_resumed"]),
                    (&ranks.into(), &0.into())
                );
                assert!(report["slices"].as_u64().unwrap() >= ranks as u64);
                assert_eq!(folder.read_npy("c.npy").1, expected);
            }
        }
    }
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_ranks_take_gpus_by_their_local_rank() {
    let folder = Folder::new();
    write_factors(&folder, [4, 4, 4]);
    // The simulator has two GPUs, so only the rank that is dealt the third of the list fails.
    let arguments = [&PRODUCT[..], &["--distributed", "--device", "cuda:0,1,7"]].concat();
    let run =
        |ranks| folder.run_with(on_ranks(ranks, &Options::new().command(PROGRAM)), &arguments);
    succeeded(run(2));
    assert!(String::from_utf8_lossy(&run(3).stderr).starts_with("error: rank 2: "));
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_ranks_all_end_when_one_is_wrong() {
    let folder = Folder::new();
    write_factors(&folder, [5, 6, 6]);
    folder.write("c.npy", "old");
    folder.write("other.npy", npy("<f4", "(6, 6)", &f32_bytes(&[1.0; 36])));
    let cases = [
        ("b.npy", "absent.npy", "rank 2: absent.npy: cannot read it"),
        ("b.npy", "other.npy", "rank 2 was given other data for input 1"),
        ("b.npy", "/dev/stdin", "rank 2: /dev/stdin: every rank reads it"),
        ("ij,jk->ik", "ij,kj->ik", "rank 2: it was given another problem"),
        ("--json", "--jsn", "unexpected argument '--jsn'"),
        ("--json", "--explain", "ranks must make the same calls, but rank 2"),
    ];
    for (old, new, expected) in cases {
        let message = rejected(with_one_odd(&folder, |words| replacing(words, old, new)));
        assert_eq!(message.matches(expected).count(), 1, "{message}");
        assert_eq!(folder.read("c.npy"), b"old");
    }
    let output = with_one_odd(&folder, |words| {
        [vec!["-env", "CUTENSOR_MPI_LIBRARY", "absent"], words].concat()
    });
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("pip install mpich"), "{output:?}");
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_is_found_and_a_foreign_launcher_is_noticed() {
    let folder = Folder::new();
    write_factors(&folder, [2, 2, 2]);
    let alone = || {
        let mut command = Command::new(PROGRAM);
        command.envs(mpiexec().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    };
    let findings = json(&succeeded(folder.run_with(alone(), &["doctor", "--json"])));
    assert_eq!(findings["mpi"]["version"], "MPICH 5.0.2");
    let arguments = [&PRODUCT[..], &["--distributed"]].concat();
    let mut foreign = alone();
    foreign
        .env("OMPI_COMM_WORLD_SIZE", "4")
        .env("CUTENSOR_MPI_LIBRARY", crate::launcher::prefix().join("lib/libmpi.so.12"));
    let output = folder.run_with(foreign, &arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains("the launcher does not match"),
        "{message}"
    );
    assert_eq!(folder.names(), ["a.npy", "b.npy"]);
    assert_eq!(json(&succeeded(folder.run_with(alone(), &arguments)))["ranks"], 1);
}

#[test]
fn the_gpus_of_one_process_share_a_product() {
    let folder = Folder::new();
    let expected = write_factors(&folder, [24, 31, 18]);
    for device in ["cuda:all", "cuda:0,1", "cuda:0, cuda:1"] {
        folder.write("c.npy", "old");
        let arguments = [&PRODUCT[..], &["--device", device]].concat();
        let report = json(&succeeded(folder.run_with(Options::new().command(PROGRAM), &arguments)));
        assert_eq!((&report["device"], &report["ranks"]), (&"cuda:0,cuda:1".into(), &2.into()));
        assert_eq!(folder.read_npy("c.npy").1, expected);
    }
    let fuse = ["fuse", "y = x", "--shapes", "x=2", "--device", "cuda:0,1"];
    assert!(folder.rejects(&fuse).contains("only einsum runs on several GPUs"));
}

#[test]
fn files_of_four_times_a_gpus_memory_stream_through_it() {
    let folder = Folder::new();
    let expected = write_factors(&folder, [4, 1 << 18, 4]);
    let variants =
        [&["cuda"][..], &["cuda", "--memory-cap", "1MiB"], &["cuda:0,0", "--memory-cap", "1GB"]];
    for variant in variants {
        folder.write("c.npy", "old");
        let arguments = [&PRODUCT[..], &["--device"], variant].concat();
        let command = Options::new().memory(2 << 20).command(PROGRAM);
        assert!(
            json(&succeeded(folder.run_with(command, &arguments)))["slices"].as_u64() > Some(8)
        );
        assert_eq!(folder.read_npy("c.npy").1, expected);
    }
}
