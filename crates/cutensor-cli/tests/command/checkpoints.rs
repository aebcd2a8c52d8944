//! Jobs that are killed, interrupted or out of disk, and then resumed.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::ranks::{PRODUCT, on_ranks, write_factors};
use crate::{Folder, PROGRAM, json, succeeded};

/// Three cells, each of this many slices.
const DEPTH: usize = 200;
const SLICES: usize = 3 * DEPTH;

fn arguments<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&PRODUCT[..], &["--device", "cpu", "--slice", "i=3,j", "--checkpoint", "saved"], more].concat()
}

/// The slices in the parts, by the manual's account of the format.
fn slices_saved(folder: &Folder) -> usize {
    let mut is_saved = vec![false; 1 << 21];
    for entry in fs::read_dir(folder.path("saved")).into_iter().flatten().flatten() {
        let is_part = entry.file_name().to_string_lossy().starts_with("slices-");
        if let Some(bytes) = fs::read(entry.path()).ok().filter(|_| is_part) {
            let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]) as usize;
            is_saved[word(2)..word(3)].fill(true);
        }
    }
    is_saved.into_iter().filter(|&it| it).count()
}

fn start(folder: &Folder, mut command: Command, arguments: &[&str]) -> Child {
    command.current_dir(folder.path(".")).args(arguments);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never came to that");
        thread::sleep(Duration::from_micros(200));
    }
}

fn signal(name: &str, process: &str) {
    // It fails only if the process has ended by itself.
    Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]).output().unwrap();
}

fn assert_resumes(folder: &Folder, command: Command, more: &[&str], expected: &[u8]) {
    let saved = slices_saved(folder);
    let report = json(&succeeded(folder.run_with(command, &arguments(more))));
    assert_eq!(report["slices_resumed"], saved);
    assert_eq!(folder.read_npy("c.npy").1, expected);
}

/// Saving after each slice takes nearly all of the time, so most of these kills fall within a save.
#[test]
fn a_job_that_is_killed_repeats_no_saved_slice() {
    let mut cut_short = 0;
    for seed in 0..4 {
        let (folder, random) = (Folder::new(), &mut fastrand::Rng::with_seed(seed));
        let expected = write_factors(&folder, [9, DEPTH, 7]);
        let mut saved = 0;
        for _ in 0..3 {
            let mut job =
                start(&folder, Command::new(PROGRAM), &arguments(&["--checkpoint-seconds", "0"]));
            let moment = (saved + random.usize(1..DEPTH / 2)).min(SLICES);
            wait_until(|| slices_saved(&folder) >= moment);
            job.kill().and_then(|()| job.wait()).unwrap();
            saved = slices_saved(&folder);
            assert!(saved >= moment);
            cut_short += usize::from(saved < SLICES);
        }
        assert_resumes(&folder, Command::new(PROGRAM), &[], &expected);
    }
    assert!(cut_short > 0);
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_ranks_resume_after_one_is_killed() {
    for seed in 0..3 {
        let (folder, random) = (Folder::new(), &mut fastrand::Rng::with_seed(seed));
        let expected = write_factors(&folder, [9, DEPTH, 7]);
        for _ in 0..2 {
            let (ranks, before) = (random.usize(2..=4), slices_saved(&folder));
            let mut launcher = crate::launcher::mpiexec();
            let script = "echo $$ > rank-$PMI_RANK; exec \"$0\" \"$@\"";
            launcher.args(["-n", &ranks.to_string(), "sh", "-c", script, PROGRAM]);
            let job = start(
                &folder,
                launcher,
                &arguments(&["--distributed", "--checkpoint-seconds", "0"]),
            );
            let moment = (before + random.usize(1..DEPTH)).min(SLICES);
            wait_until(|| slices_saved(&folder) >= moment);
            if before < SLICES {
                let victim = folder.read(&format!("rank-{}", random.usize(..ranks)));
                signal("KILL", String::from_utf8(victim).unwrap().trim());
            }
            job.wait_with_output().unwrap();
        }
        let launcher = on_ranks(random.usize(1..=4), &Command::new(PROGRAM));
        assert_resumes(&folder, launcher, &["--distributed"], &expected);
    }
}

#[test]
fn ctrl_c_and_a_schedulers_signal_save() {
    for name in ["INT", "TERM"] {
        let folder = Folder::new();
        let expected = write_factors(&folder, [300, 300, 20]);
        // So many slices take seconds, and the usual interval is a minute.
        let fine = [&PRODUCT[..], &["--device", "cpu", "--slice", "i,j", "--checkpoint", "saved"]]
            .concat();
        let is_partial = (0..20).any(|attempt| {
            let job = start(&folder, Command::new(PROGRAM), &fine);
            wait_until(|| folder.path("saved/checkpoint.json").exists());
            thread::sleep(Duration::from_millis(200 * attempt));
            signal(name, &job.id().to_string());
            let output = job.wait_with_output().unwrap();
            let is_partial = slices_saved(&folder) > 0;
            if is_partial {
                assert_eq!(output.status.code(), Some(130), "{output:?}");
                assert!(String::from_utf8_lossy(&output.stderr).contains("are saved in saved"));
            }
            is_partial
        });
        assert!(is_partial && !folder.path("c.npy").exists());
        // The checkpoint's slices replace these.
        assert_resumes(&folder, Command::new(PROGRAM), &[], &expected);
    }
}

/// A limit on the size of files fails a write half way, as a full disk does.
#[test]
fn a_save_that_fails_leaves_the_earlier_ones() {
    let folder = Folder::new();
    let expected = write_factors(&folder, [9, DEPTH, 400]);
    folder.run(&arguments(&["--checkpoint-seconds", "0"]));
    fs::remove_file(folder.path(&format!("saved/slices-{DEPTH}"))).unwrap();
    folder.write("c.npy", "old");
    let words = arguments(&[]).join("' '");
    let output = folder.shell(&format!("trap '' XFSZ; ulimit -f 2; cutensor '{words}'"));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains("cannot save the checkpoint in saved"),
        "{message}"
    );
    assert_eq!((slices_saved(&folder), folder.read("c.npy")), (2 * DEPTH, b"old".into()));
    assert_resumes(&folder, Command::new(PROGRAM), &[], &expected);
}

#[test]
fn a_checkpoint_that_cannot_serve_is_refused() {
    let folder = Folder::new();
    write_factors(&folder, [9, 4, 7]);
    assert!(folder.rejects(&arguments(&["--repeat", "2"])).contains("--repeat"));
    folder.write("saved", "a file");
    assert!(folder.rejects(&arguments(&[])).contains("the checkpoint saved is not a folder"));
    fs::remove_file(folder.path("saved")).unwrap();
    folder.run(&arguments(&["--explain"]));
    assert_eq!(folder.names(), ["a.npy", "b.npy"]);
    folder.run(&arguments(&[]));
    write_factors(&folder, [9, 5, 7]);
    assert!(
        folder.rejects(&arguments(&[])).contains("the checkpoint in saved is of another operation")
    );
}
