//! Whatever goes wrong on one rank ends the call on all, by name, with no output written.

use cutensor::DType::F64;
use cutensor::{Device, Error, ErrorKind, Progress, ReductionOp, Result, Scalar, Tensor};
use cutensor_distributed::{Group, JobOptions};
use cutensor_tests::{Case, Formula, Loaded};

use crate::{check, check_rank, cpus, cutting, integers};

fn product(seed: u64, depth: usize) -> Case {
    Case::einsum("ij,jk->ik", [integers(F64, &[6, depth], 0), integers(F64, &[depth, 5], seed)])
}

/// The one error that `work` gives on each of three ranks. The group then still works.
fn error_of<T>(work: impl Fn(&Group, &Device) -> Result<T> + Sync) -> (ErrorKind, String) {
    let errors = Group::on_devices(&cpus(3), |group, cpu| {
        let error = work(group, cpu).err().expect("every rank fails");
        check_rank(&product(1, 9), group, cpu, cpu, &JobOptions::new())?;
        Ok((error.kind(), error.to_string()))
    });
    let mut errors = errors.unwrap();
    errors.dedup();
    assert_eq!(errors.len(), 1, "{errors:?}");
    errors.remove(0)
}

#[test]
fn an_error_or_a_panic_reaches_every_rank() {
    for culprit in 0..3 {
        let fail = |group: &Group| match group.rank() == culprit {
            true => Err(Error::new(ErrorKind::Io, "no file")),
            false => Ok(()),
        };
        let error = error_of(|group, _| group.together(|| fail(group)));
        assert_eq!(error, (ErrorKind::Io, format!("rank {culprit}: no file")));
        let error = error_of(|group, _| group.together(|| fail(group).map_err(|_| panic!("oh"))));
        assert_eq!(error, (ErrorKind::RankLost, format!("rank {culprit}: panicked: oh")));
    }
}

#[test]
fn another_problem_is_named() {
    let on_rank_2 = |case: Case| {
        error_of(|group, cpu| {
            let case = if group.rank() == 2 { &case } else { &product(1, 9) };
            check_rank(case, group, cpu, cpu, &cutting(&[('j', 3)]))
        })
    };
    let shape = "rank 2: it was given another problem: it has input 0 of f64[6, 12] with modes i,j, \
                 where rank 0 has input 0 of f64[6, 9] with modes i,j";
    assert_eq!(on_rank_2(product(1, 12)), (ErrorKind::Invalid, shape.into()));
    assert!(
        on_rank_2(product(2, 9)).1.ends_with("rank 2 was given other data for input 1 than rank 0")
    );
    let scaled = Case { scalars: vec![2.into()], ..product(1, 9) };
    assert!(on_rank_2(scaled).1.ends_with("rank 2 was given other scalars than rank 0"));
}

#[test]
fn ranks_in_different_calls_do_not_wait_for_each_other() {
    let operation = product(1, 9).descriptor().unwrap();
    let (_, message) = error_of(|group, cpu| match group.rank() {
        1 => group.together(|| Ok(())),
        _ => group.plan(cpu, &operation, &JobOptions::new()).map(drop),
    });
    assert!(
        message.ends_with("rank 1 is in `together` while rank 0 is planning a job"),
        "{message}"
    );
    let (_, message) = error_of(|group, _| group.together(|| group.together(|| Ok(()))));
    assert!(message.ends_with("a collective call cannot be made within `together`"), "{message}");
}

#[test]
fn a_bad_argument_on_one_rank_is_named() {
    let case = product(1, 9);
    let (kind, message) = error_of(|group, cpu| {
        let job = group.plan(cpu, &case.descriptor()?, &cutting(&[('j', 3)]))?;
        let (mut loaded, wrong) = (Loaded::new(&case, cpu)?, Tensor::zeros(cpu, &[6, 2], F64)?);
        let (mut inputs, [output], _) = loaded.arguments()?;
        if group.rank() == 1 {
            inputs[0] = (&wrong).into();
        }
        job.execute(&inputs, Some(output), &[Scalar::ONE])
    });
    let expected = "rank 1: input 0 is f64[6, 2], but must be the whole f64[6, 9] or this rank's \
                    window [0..6, 3..6] of it";
    assert_eq!((kind, message.as_str()), (ErrorKind::Invalid, expected));
}

#[test]
fn cancelling_one_rank_stops_all() {
    let (kind, message) = error_of(|group, cpu| {
        let progress = Progress::new();
        if group.rank() == 1 {
            progress.cancel();
        }
        check_rank(&product(1, 9), group, cpu, cpu, &JobOptions::new().with_progress(&progress))
    });
    assert_eq!((kind, message.as_str()), (ErrorKind::Interrupted, "rank 1: the job was cancelled"));
}

#[test]
fn a_rank_that_leaves_is_not_waited_for() {
    for culprit in 0..3 {
        let run = |leave: fn() -> Result<()>| {
            let ranks = Group::on_devices(&cpus(3), |group, cpu| match group.rank() == culprit {
                true => leave(),
                false => check_rank(&product(1, 9), group, cpu, cpu, &JobOptions::new()).map(drop),
            });
            ranks.unwrap_err().to_string()
        };
        assert_eq!(run(|| panic!("oh")), format!("rank {culprit}: panicked: oh"));
        assert_eq!(run(|| Err(Error::new(ErrorKind::Io, "no file"))), "no file");
        assert!(run(|| Ok(())).starts_with(&format!("rank {culprit}: it has left the group")));
    }
}

#[test]
fn what_cannot_be_shared_is_refused() {
    let maximum = Case::new(Formula::Reduction(ReductionOp::Max), "i->", [integers(F64, &[9], 0)]);
    assert_eq!(check(&maximum, 2, &JobOptions::new()).unwrap_err().kind(), ErrorKind::Unsupported);
    for ranks in [0, usize::MAX] {
        let error = check(&product(1, 9), 1, &JobOptions::new().with_ranks(ranks)).unwrap_err();
        assert_eq!(error.to_string(), format!("a job has 1 to 16777216 ranks, and not {ranks}"));
    }
    assert_eq!(Group::on_devices(&[], |_, _| Ok(())).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_fault_of_one_gpu_leaves_every_output_alone() {
    cutensor_simulator::run(|simulator| {
        let gpus = [0, 1].map(|ordinal| Device::cuda(ordinal).unwrap());
        let (case, options) = (product(1, 12), cutting(&[('j', 2)]));
        simulator.fail_named("cuMemcpyDtoHAsync_v2", 1);
        let errors = Group::on_devices(&gpus, |group, gpu| {
            Ok(check_rank(&case, group, gpu, &Device::cpu(), &options).unwrap_err().to_string())
        });
        let errors = errors.unwrap();
        assert!(errors[0] == errors[1] && errors[0].contains("cuMemcpy"), "{errors:?}");
    });
}
