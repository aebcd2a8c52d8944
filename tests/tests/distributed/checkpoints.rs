//! Saving and resuming. The command's tests kill real processes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use cutensor::DType::F64;
use cutensor::{Device, ErrorKind, PlanOptions, Progress};
use cutensor_distributed::{Group, JobOptions};
use cutensor_tests::networks::{EXACT_TYPES, network};
use cutensor_tests::{Array, Case};
use fastrand::Rng;

use crate::seeded_options;
use crate::{check, check_rank, cutting, integers};

fn product(seed: u64) -> Case {
    Case::einsum("ij,jk->ik", [integers(F64, &[7, 10], 0), integers(F64, &[10, 5], seed)])
}

/// Four cells of five slices.
fn saving(folder: &Path) -> JobOptions {
    cutting(&[('i', 2), ('j', 2)]).with_checkpoint(folder).with_checkpoint_interval(Duration::ZERO)
}

fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let file = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    fs::read_dir(folder).unwrap().map(Result::unwrap).map(file).collect()
}

/// How many slices the parts hold, by the manual's account of the format.
fn slices_saved(folder: &Path) -> usize {
    let word = |bytes: &[u8], index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]) as usize;
    let parts = files(folder).into_iter().filter(|(name, _)| name.starts_with("slices-"));
    parts.map(|(_, bytes)| word(&bytes, 3) - word(&bytes, 2)).sum()
}

#[test]
fn whatever_is_left_of_a_checkpoint_resumes_on_any_number_of_ranks() {
    let mut partial = 0;
    for seed in 0..60 {
        let (case, random) = (network(seed, EXACT_TYPES), &mut Rng::with_seed(seed));
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let options = JobOptions::new().with_checkpoint(folder);
        let interval = Duration::from_secs(random.u64(..2) * 1000);
        let first = seeded_options(seed).with_checkpoint(folder).with_checkpoint_interval(interval);
        assert_eq!(check(&case, random.usize(1..6), &first).unwrap().slices_resumed(), 0);
        let count = slices_saved(folder);
        for _ in 0..3 {
            for name in files(folder).keys().filter(|it| it.starts_with("slices-") && random.bool())
            {
                fs::remove_file(folder.join(name)).unwrap();
            }
            let saved = slices_saved(folder);
            partial += usize::from(0 < saved && saved < count);
            let completion = check(&case, random.usize(1..6), &options).unwrap();
            assert_eq!((completion.slices_resumed(), completion.notes()), (saved, &[][..]));
            assert_eq!(slices_saved(folder), count);
        }
        let before = files(folder);
        assert_eq!(check(&case, 3, &options).unwrap().slices_resumed(), count);
        assert_eq!(files(folder), before);
    }
    assert!(partial > 60, "{partial}");
}

#[test]
fn a_cancelled_job_on_a_gpu_saves_and_another_device_resumes() {
    cutensor_simulator::run(|simulator| {
        let (folder, case) = (tempfile::tempdir().unwrap(), product(1));
        let (gpu, cpu) = (Device::cuda(0).unwrap(), Device::cpu());
        let plan = PlanOptions::new().with_engine(cutensor::Engine::Cutensor);
        let plan = plan.with_sliced_modes([('i' as i32, 4), ('j' as i32, 2)]);
        let options = JobOptions::new().with_plan_options(plan).with_checkpoint(folder.path());
        // The second run adds to a cell that the first left open.
        for (slices, total) in [(3, 3), (4, 7)] {
            let progress = Progress::new();
            let options = options.clone().with_progress(&progress);
            simulator.during("cutensorContract", slices, move || progress.cancel());
            let error = check_rank(&case, &Group::alone(), &gpu, &cpu, &options).unwrap_err();
            assert_eq!(
                (error.kind(), slices_saved(folder.path())),
                (ErrorKind::Interrupted, total)
            );
        }
        let options = JobOptions::new().with_checkpoint(folder.path());
        assert_eq!(check(&case, 2, &options).unwrap().slices_resumed(), 7);
    });
}

#[test]
fn a_checkpoint_of_something_else_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let options = saving(folder.path());
    check(&product(1), 2, &options).unwrap();
    let before = files(folder.path());
    let refusal = |case: &Case| {
        let error = check(case, 3, &options).unwrap_err();
        assert_eq!((error.kind(), files(folder.path())), (ErrorKind::Invalid, before.clone()));
        assert!(error.to_string().contains(folder.path().to_str().unwrap()));
        error.to_string()
    };
    let mut changed = product(1);
    changed.inputs[1].array.set(49, 100.into());
    assert!(refusal(&changed).contains("is of other inputs: input 1 had other data"));
    let mut swapped = product(1);
    swapped.inputs[1].array.bytes.rotate_left(2 * 5 * 8);
    assert!(refusal(&swapped).contains("input 1 had other data"));
    let transposed =
        Case::einsum("ij,jk->ki", [0, 1].map(|it| product(1).inputs[it].array.clone()));
    let expected = "is of another operation: it has an output of f64[7, 5] with modes i,k, \
                    where this job has an output of f64[5, 7] with modes k,i";
    assert!(refusal(&transposed).contains(expected));
}

#[test]
fn layouts_and_scalars_are_no_part_of_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    check(&product(1), 1, &saving(folder.path())).unwrap();
    let mut case = Case { scalars: vec![3.into()], ..product(1) };
    let rows = case.inputs[0].array.clone();
    let mut columns = Array::filled(F64, &[70], 0.0).window(&[7, 10], &[1, 7], 0);
    (0..).zip(columns.positions()).for_each(|(index, at)| columns.set(at, rows.get(index)));
    case.inputs[0].array = columns;
    assert_eq!(check(&case, 2, &saving(folder.path())).unwrap().slices_resumed(), 20);
}

#[test]
fn damage_is_never_trusted() {
    let (folder, case) = (tempfile::tempdir().unwrap(), product(1));
    let (folder, random) = (folder.path(), &mut Rng::with_seed(7));
    check(&case, 3, &saving(folder)).unwrap();
    let sound: Vec<_> = files(folder).into_iter().collect();
    for _ in 0..200 {
        files(folder).keys().for_each(|name| fs::remove_file(folder.join(name)).unwrap());
        sound.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
        let (name, mut bytes) = sound[random.usize(..sound.len())].clone();
        let (at, other) = (random.usize(..bytes.len()), &sound[random.usize(..sound.len())].1);
        match random.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes.push(b'0'),
            2 if *other != bytes => bytes.clone_from(other),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
        fs::write(folder.join(&name), &bytes).unwrap();
        let outcome = check(&case, random.usize(1..4), &saving(folder));
        if name == "checkpoint.json" {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Invalid);
            assert_eq!(files(folder)[&name], bytes);
        } else {
            let completion = outcome.unwrap();
            assert!(completion.slices_resumed() < 20);
            assert!(matches!(completion.notes(), [note] if note.contains(&name)), "{completion:?}");
            assert_eq!(check(&case, 2, &saving(folder)).unwrap().slices_resumed(), 20);
        }
    }
}

/// A checksum only guards against accidents, so what it covers has to be checked too.
#[test]
fn nonsense_under_a_right_checksum_is_refused_or_harmless() {
    let (random, mut refused) = (&mut Rng::with_seed(9), 0);
    let array = |extents: &[usize]| integers(F64, extents, 4);
    let case = Case::einsum("ij,jk,kl->il", [array(&[7, 10]), array(&[10, 5]), array(&[5, 3])]);
    let folder = tempfile::tempdir().unwrap();
    check(&case, 2, &saving(folder.path())).unwrap();
    let sound = files(folder.path());
    let text = String::from_utf8(sound["checkpoint.json"].clone()).unwrap();
    let (head, rest) = text.split_once(r#""job":"#).unwrap();
    let fixed = rest.split_once(r#""slicing":"#).unwrap().0;
    for _ in 0..300 {
        let mut pairs = |firsts: &[i64], seconds: &[usize]| {
            let pair = |_| {
                format!("[{},{}]", random.choice(firsts).unwrap(), random.choice(seconds).unwrap())
            };
            (0..2).map(pair).collect::<Vec<_>>().join(",")
        };
        let order = pairs(&[0, 0, 0, 0, 2, 9], &[1, 1, 1, 1, 0, usize::MAX]);
        let cuts = pairs(&[105, 106, 107, 108, -1], &[0, 1, 2, 3, 4, 11, usize::MAX]);
        let job = format!(r#"{fixed}"slicing":{{"order":[{order}],"cuts":[{cuts}]}}}}"#);
        let checksum = xxhash_rust::xxh3::xxh3_64(job.as_bytes());
        let forged = format!(r#"{head}"job":{job},"checksum":"{checksum:016x}"}}"#);
        fs::write(folder.path().join("checkpoint.json"), forged).unwrap();
        if let Err(error) = check(&case, 2, &saving(folder.path())) {
            assert!(error.kind() == ErrorKind::Invalid && !error.to_string().contains("checksum"));
            // Valid cuts get as far as hashing the operands, and give other hashes.
            refused += usize::from(!error.to_string().contains("had other data"));
        }
    }
    assert!((1..300).contains(&refused), "{refused}");
}

#[cfg(unix)]
#[test]
fn a_pipe_in_place_of_a_file_is_not_waited_for() {
    let folder = tempfile::tempdir().unwrap();
    let replace = |name: &str| {
        fs::remove_file(folder.path().join(name)).unwrap();
        assert!(
            std::process::Command::new("mkfifo")
                .arg(folder.path().join(name))
                .status()
                .unwrap()
                .success()
        );
        check(&product(1), 1, &saving(folder.path()))
    };
    check(&product(1), 1, &saving(folder.path())).unwrap();
    assert_eq!(replace("slices-0").unwrap().slices_resumed(), 15);
    assert!(replace("checkpoint.json").unwrap_err().to_string().contains("is not a regular file"));
}

#[test]
fn parts_that_a_longer_one_covers_are_not_added_again() {
    let ([short, long], case) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), product(1));
    check(&case, 7, &saving(short.path())).unwrap();
    check(&case, 1, &saving(long.path())).unwrap();
    // As if a save had been cut off before it removed them.
    for (name, bytes) in files(long.path()) {
        fs::write(short.path().join(name), bytes).unwrap();
    }
    fs::write(short.path().join(".slices-5.aB3dE9"), "half").unwrap();
    assert!(slices_saved(short.path()) > 20);
    for ranks in 1..4 {
        assert_eq!(check(&case, ranks, &saving(short.path())).unwrap().slices_resumed(), 20);
    }
    assert!(files(short.path()).keys().all(|name| !name.starts_with('.')));
}

#[test]
fn a_checkpoint_of_version_1_resumes() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/distributed/checkpoint-1");
    let folder = tempfile::tempdir().unwrap();
    files(&stored)
        .into_iter()
        .for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let case = Case::einsum("ij,jk->ik", [Array::iota(F64, &[7, 10]), Array::iota(F64, &[10, 5])]);
    let completion = check(&case, 2, &JobOptions::new().with_checkpoint(folder.path())).unwrap();
    assert_eq!((completion.slices_resumed(), completion.notes()), (slices_saved(&stored), &[][..]));
    assert!((1..20).contains(&completion.slices_resumed()));
}
