//! Callers that panic, nest, share, or bring a lowering of their own.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{OnceLock, mpsc};

use cutensor::{
    DType, Device, ErrorKind, Input, Lower, OperationDescriptor, PlanOptions, Result, Scalar,
    Tensor, TensorDescriptor, einsum,
};
use cutensor_core::lowering::{Candidate, Lowering, Signature, Step};
use cutensor_core::nest::{NestOperand, NestSpec};
use cutensor_core::program::{Instruction, ProgramBuilder, Store};
use cutensor_core::work::Work;
use rayon::prelude::{IntoParallelIterator, ParallelIterator};

use crate::ones;

thread_local! {
    static LOWERINGS: Cell<usize> = const { Cell::new(0) };
}

/// The sum of a vector, which counts how often it is planned. The empty one panics when hashed, and
/// that of one element when planned.
#[derive(Clone, Eq, PartialEq)]
struct Sum(usize);

impl Hash for Sum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        assert_ne!(self.0, 0);
        self.0.hash(state);
    }
}

impl Lower for Sum {
    fn lower(&self, options: &PlanOptions) -> Result<Lowering> {
        assert_ne!(self.0, 1);
        LOWERINGS.set(LOWERINGS.get() + 1);
        let vector = TensorDescriptor::contiguous(&[self.0], DType::F32)?;
        OperationDescriptor::einsum("i->", &[vector])?.lower(options)
    }
}

#[test]
fn recent_plans_are_kept_by_operation_and_options() {
    let (device, capped) = (Device::cpu_serial(), PlanOptions::new().with_workspace_cap(0));
    for _ in 0..2 {
        for length in [2, 3] {
            let plan = device.clone().plan_cached(&Sum(length)).unwrap();
            assert_eq!(plan.inputs()[0].extents(), [length]);
            device.plan_cached_with(&Sum(length), &capped).unwrap();
            device.plan_cached_with(&Sum(length), &PlanOptions::new()).unwrap();
        }
        assert_eq!(LOWERINGS.get(), 6);
    }
    for length in (4..300).chain([2]) {
        device.plan_cached(&Sum(length)).unwrap();
    }
    assert_eq!(LOWERINGS.get(), 6 + 296 + 1, "the oldest plan was not dropped");
}

#[test]
fn a_device_keeps_as_many_plans_as_it_is_told() {
    let device = Device::cpu_serial();
    for (limit, lowerings) in [(400, 400), (399, 800), (0, 800)] {
        device.set_cached_plan_limit(limit);
        LOWERINGS.set(0);
        for length in (2..402).chain(2..402) {
            device.plan_cached(&Sum(length)).unwrap();
        }
        assert_eq!(LOWERINGS.get(), lowerings, "limit {limit}");
    }
}

#[test]
fn no_caller_can_put_another_plan_under_an_einsum() {
    let device = Device::cpu_serial();
    let matrix = Tensor::from_slice(&device, &[2, 2], &[1f32, 2., 3., 4.]).unwrap();
    let [copy, transpose] = ["ij->ij", "ij->ji"].map(|equation| {
        OperationDescriptor::einsum(equation, &[matrix.descriptor().clone()]).unwrap()
    });
    device.remembered_plan(&copy, || device.plan(&transpose)).unwrap();
    assert_eq!(einsum("ij->ij", [&matrix]).unwrap().to_vec::<f32>().unwrap(), [1., 2., 3., 4.]);
}

#[test]
fn a_device_outlives_a_panic_in_its_callers_code() {
    let device = Device::cpu_serial();
    device.plan_cached(&Sum(2)).unwrap();
    for operation in [Sum(0), Sum(1)] {
        assert!(catch_unwind(AssertUnwindSafe(|| device.plan_cached(&operation))).is_err());
        assert_eq!(device.plan_cached(&Sum(3)).unwrap().inputs()[0].extents(), [3]);
    }
}

#[test]
fn a_forgotten_view_leaves_its_tensor_usable() {
    let device = Device::cpu_serial();
    let mut vector = ones(&device, &[3]);
    // The view shares this descriptor, which a leak checker must still be able to reach.
    static SHARED: OnceLock<TensorDescriptor> = OnceLock::new();
    SHARED.get_or_init(|| vector.descriptor().clone());
    std::mem::forget(vector.view_mut());
    assert_eq!(einsum("i->", [&vector]).unwrap().to_vec::<f32>().unwrap(), [3.]);
}

#[test]
fn executions_share_the_threads_of_one_pool() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let (device, side) = (Device::cpu(), 160);
    pool.install(|| {
        (1..=12u8).into_par_iter().map(f32::from).for_each(|value| {
            let matrix = Tensor::from_slice(&device, &[side, side], &vec![value; side * side]);
            let (matrix, unit) = (matrix.unwrap(), ones(&device, &[side, side]));
            let product = einsum("ij,jk,kl->il", [&unit, &matrix, &unit]).unwrap();
            let expected = value * (side * side) as f32;
            assert!(product.to_vec::<f32>().unwrap().iter().all(|&sum| sum == expected));
        });
    });
}

#[test]
fn a_plan_runs_while_its_thread_exits() {
    struct AtExit(mpsc::Sender<Vec<f32>>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.send(sum_of_three()).unwrap();
        }
    }
    fn sum_of_three() -> Vec<f32> {
        einsum("i->", [&ones(&Device::cpu_serial(), &[3])]).unwrap().to_vec().unwrap()
    }
    thread_local!(static AT_EXIT: Cell<Option<AtExit>> = const { Cell::new(None) });

    let (sender, receiver) = mpsc::channel();
    // What the execution keeps for its thread is made last, so it is destroyed first.
    let thread = std::thread::spawn(|| (AT_EXIT.set(Some(AtExit(sender))), sum_of_three()));
    thread.join().unwrap();
    assert_eq!(receiver.recv().unwrap(), [3.]);
}

#[test]
fn a_pool_has_a_plausible_number_of_threads() {
    for threads in [0, 4097, usize::MAX] {
        assert_eq!(Device::cpu_with_threads(threads).unwrap_err().kind(), ErrorKind::Invalid);
    }
}

/// Reads row 0 of a table that has one element.
struct FirstRow;

impl Lower for FirstRow {
    fn lower(&self, _: &PlanOptions) -> Result<Lowering> {
        let table = TensorDescriptor::contiguous(&[1], DType::F32)?;
        let number = TensorDescriptor::contiguous(&[], DType::F32)?;
        let mut builder = ProgramBuilder::new(&[DType::F32], &[]);
        let row = builder.push(Instruction::Constant(DType::I64, 0))?;
        let value = builder.push(Instruction::Gather { input: 0, row })?;
        let nest = NestSpec {
            program: builder.finish(vec![Store { output: 0, value, row: None }])?,
            inputs: vec![NestOperand::indexed(table.clone(), 0, &[])?],
            outputs: vec![NestOperand::new(number.clone(), &[])?],
            reduced: vec![],
            counters: vec![],
        };
        let signature =
            Signature { inputs: vec![table], outputs: vec![number], ..Signature::default() };
        let work = Work::program("gather", nest.build()?);
        let step = Step::new(work, vec![signature.input(0)], vec![signature.output(0)], vec![]);
        Lowering::new(signature, vec![Candidate::new("", vec![step])])
    }
}

#[test]
fn a_scalar_cannot_stand_for_a_table() {
    let device = Device::cpu_serial();
    let (plan, table) = (device.plan(&FirstRow).unwrap(), ones(&device, &[1]));
    let mut output = Tensor::zeros(&device, &[], DType::F32).unwrap();
    let outcome = plan.execute(&[Input::Scalar(Scalar::ONE)], &mut [output.view_mut()], &[]);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Invalid);
    plan.execute(&[Input::from(&table)], &mut [output.view_mut()], &[]).unwrap();
    assert_eq!(output.to_vec::<f32>().unwrap(), [1.]);
}
