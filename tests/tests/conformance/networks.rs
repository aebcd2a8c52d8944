//! Sums of products of many factors: orders, slices and gradients.

use cutensor::DType::{self, *};
use cutensor::{
    BinaryOp, Device, ErrorKind, Mode, OperationDescriptor, PlanOptions, Progress, ReductionOp,
    Tensor, TensorDescriptor, UnaryOp,
};
use cutensor_tests::networks::{self, EXACT_TYPES};
use cutensor_tests::{Array, Case, Formula, Loaded};

use crate::Target;

crate::on_every_device!(
    any_order_gives_the_result,
    slices_give_the_result,
    given_slices_give_the_result,
    ranges_of_slices_add_up,
    narrow_outputs_are_rounded_once,
    an_empty_sum_ignores_infinite_factors,
    operators_apply_to_the_factors_only,
    gradients_match_finite_differences,
    gradients_are_more_than_swapped_terms,
);

impl Target {
    /// On a GPU many steps compile a kernel, so there are fewer cases and types.
    fn networks(&self) -> (u64, &'static [DType]) {
        if self.device.is_cuda() { (12, EXACT_TYPES) } else { (150, DType::ALL) }
    }
}

fn any_order_gives_the_result(target: &Target) {
    let (cases, types) = target.networks();
    networks::random_orders(cases, types, &target.device, &target.options);
}

fn slices_give_the_result(target: &Target) {
    let (cases, types) = target.networks();
    networks::random_slices(cases, types, &target.device, &target.options);
}

fn given_slices_give_the_result(target: &Target) {
    let array = |extents: &[usize]| Array::iota(F64, extents);
    let pair = Case::einsum("ijk,jk->i", [array(&[5, 4, 3]), array(&[4, 3])]);
    let network = Case::einsum("ij,jjk,kl->i", [array(&[5, 4]), array(&[4, 4, 3]), array(&[3, 2])]);
    for case in [pair, network.accumulating(2)] {
        let lengths = [('i', 2), ('j', 3), ('k', 1)].map(|(it, length)| (it as Mode, length));
        let options = target.options.clone().with_sliced_modes(lengths);
        let plan = target.device.plan_with(&case.descriptor().unwrap(), &options).unwrap();
        assert_eq!((plan.slice_count(), plan.sliced_modes()), (3 * 2 * 3, &lengths[..]));
        cutensor_tests::check(&case, &target.device, &options);
    }
}

fn ranges_of_slices_add_up(target: &Target) {
    let devices = std::slice::from_ref(&target.device);
    networks::random_shares(target.networks().0, devices, &target.options);
}

fn narrow_outputs_are_rounded_once(target: &Target) {
    // Beyond 2048, adding 1 to an f16 changes nothing.
    let mut terms = vec![1.0; 64];
    terms[0] = 2048.0;
    terms[63] = 2.0;
    let ones = || Array::filled(F16, &[64], 1.0);
    let case = Case::einsum("i,i,i->", [Array::new(F16, &[64], &terms), ones(), ones()]);
    let options = target.options.clone().with_min_slices(64);
    assert_eq!(cutensor_tests::check(&case, &target.device, &options).reals(), [2112.0]);
}

fn an_empty_sum_ignores_infinite_factors(target: &Target) {
    let factors =
        [[2, 0], [0, 2], [2, 2]].map(|extents| Array::filled(F32, &extents, f64::INFINITY));
    let case = Case::einsum("ij,jk,kl->il", factors).accumulating(2);
    assert_eq!(target.check(&case).reals(), [198.0; 4]);
}

fn operators_apply_to_the_factors_only(target: &Target) {
    let mut case =
        Case::einsum("ij,jk,kl->l", [(); 3].map(|()| Array::iota(F64, &[3, 3]))).accumulating(3);
    for (input, unary) in
        case.inputs.iter_mut().zip([UnaryOp::Exp, UnaryOp::Sqrt, UnaryOp::Cos, UnaryOp::Log])
    {
        input.unary = unary;
    }
    target.check(&case);
    cutensor_tests::check(&case, &target.device, &target.options.clone().with_min_slices(27));
}

fn gradients_match_finite_differences(target: &Target) {
    let cases = target.networks().0;
    networks::random_gradients(cases, &target.device, &target.options);
    networks::random_gradients(
        cases / 2,
        &target.device,
        &target.options.clone().with_min_slices(3),
    );
}

fn gradients_are_more_than_swapped_terms(target: &Target) {
    let array = |extents: &[usize]| Array::iota(F64, extents);
    for case in [
        Case::einsum("ij,jk->k", [array(&[2, 3]), array(&[3, 4])]),
        Case::einsum("iij,jk->ik", [array(&[2, 2, 3]), array(&[3, 4])]),
        Case::einsum("ij,ij->j", [array(&[2, 1]), array(&[2, 3])]),
        Case::new(Formula::Reduction(ReductionOp::Sum), "ijji->", [array(&[2, 3, 3, 2])]),
        Case::new(Formula::Permutation, "ijk->kij", [array(&[2, 3, 4])]),
        Case::new(Formula::Permutation, "iji->ji", [array(&[2, 3, 2])]),
    ] {
        networks::check_gradients(&case, &target.device, &target.options);
    }
}

#[test]
fn ranges_of_slices_add_up_over_two_simulated_devices_within_the_cap() {
    cutensor_simulator::Options::new().devices(2).without_nvrtc().run(|simulator| {
        let case = Case::einsum("ij,jk,kl,li->", [(); 4].map(|()| Array::iota(F64, &[24, 24])));
        let options = PlanOptions::new().with_workspace_cap(6000);
        let parts = [0, 1].map(|ordinal| {
            let device = Device::cuda(ordinal).unwrap();
            let plan = device.plan_with(&case.descriptor().unwrap(), &options).unwrap();
            let count = plan.slice_count();
            let share = plan.slices(count * ordinal / 2..count * (ordinal + 1) / 2).unwrap();
            let mut loaded = Loaded::new(&case, &device).unwrap();
            simulator.reset_peak();
            let before = simulator.counters().live_bytes;
            loaded.execute(&share).unwrap();
            assert!((1..=6000).contains(&(simulator.counters().peak_bytes - before)));
            loaded.output.read().unwrap().reals()[0]
        });
        let expected = cutensor_tests::reference::evaluate(&case)[0];
        assert!(parts[0] > 0.0 && expected.admits((parts[0] + parts[1]).into(), F64), "{parts:?}");
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn random_ranges_add_up_over_two_simulated_devices_with_nvrtc() {
    cutensor_simulator::Options::new().devices(2).run(|_| {
        let devices = [0, 1].map(|ordinal| Device::cuda(ordinal).unwrap());
        networks::random_shares(12, &devices, &PlanOptions::new());
    });
}

#[test]
fn three_factors_are_one_call_where_the_library_has_it() {
    // The cheap pair is not the first two, and each order of the operands gives the same result.
    let shapes = [[6, 7], [7, 8], [8, 2]];
    let case =
        Case::einsum("ij,jk,kl->il", shapes.map(|shape| Array::iota(F64, &shape))).accumulating(2);
    cutensor_simulator::run(|simulator| {
        let target = Target::gpu(None);
        target.check(&case);
        assert_eq!(simulator.calls("cutensorContractTrinary"), 1);
        let plan = target.device.plan(&case.descriptor().unwrap()).unwrap();
        assert_eq!(plan.explain().flops(), 2 * 7 * 8 * 2 + 2 * 6 * 7 * 2);
        assert_eq!(plan.order(), [(1, 2), (0, 1)]);

        cutensor_tests::check(
            &case,
            &target.device,
            &PlanOptions::new().with_order([(0, 1), (0, 1)]),
        );
        assert_eq!(simulator.calls("cutensorContract"), 2);
    });
}

#[test]
fn three_factors_are_two_calls_in_an_older_library() {
    cutensor_simulator::Options::new().cutensor_version(20002).run(|simulator| {
        Target::gpu(None)
            .check(&Case::einsum("ij,jk,kl->il", [(); 3].map(|()| Array::iota(F64, &[4, 4]))));
        assert_eq!(simulator.calls("cutensorContract"), 2);
    });
}

fn chain(extent: usize) -> Case {
    Case::einsum("ij,jk,kl,lm->im", [(); 4].map(|()| Array::filled(F64, &[extent; 2], 1.0)))
}

#[test]
fn a_lent_workspace_of_the_cap_is_enough_and_progress_is_reported() {
    let (device, case, cap) = (Device::cpu(), chain(97), 40_000);
    let plan =
        device.plan_with(&case.descriptor().unwrap(), &PlanOptions::new().with_workspace_cap(cap));
    let progress = Progress::new();
    let plan = plan.unwrap().with_progress(&progress);
    assert!(plan.slice_count() > 1 && progress.fraction() == 0.0);
    let mut loaded = Loaded::new(&case, &device).unwrap();
    let (inputs, mut outputs, scalars) = loaded.arguments().unwrap();
    let mut workspace = Tensor::zeros(&device, &[cap], U8).unwrap();
    plan.execute_with_workspace(&inputs, &mut outputs, &scalars, &mut workspace.view_mut())
        .unwrap();
    assert_eq!(loaded.output.read().unwrap().reals(), vec![97f64.powi(3); 97 * 97]);
    assert_eq!((progress.fraction(), device.workspace_bytes()), (1.0, 0));
}

#[test]
fn a_range_of_slices_is_explained_with_its_own_operations() {
    // One product is made before the loop, and each slice is a row of the other two.
    let options = PlanOptions::new()
        .with_order([(2, 3), (0, 1), (0, 1)])
        .with_sliced_modes([('i' as Mode, 1)]);
    let plan = Device::cpu().plan_with(&chain(8).descriptor().unwrap(), &options).unwrap();
    for range in [0..8, 0..1, 3..6] {
        let expected = 2 * 8 * 8 * 8 + range.len() as u128 * 2 * (2 * 8 * 8);
        assert_eq!(plan.slices(range).unwrap().explain().flops(), expected);
    }
}

#[test]
fn large_intermediates_are_sliced_unasked_unless_that_needs_a_missing_library() {
    let layouts = [&[30_000, 100][..], &[40, 100, 100], &[30_000, 100]]
        .map(|extents| TensorDescriptor::contiguous(extents, F64).unwrap());
    let layer = OperationDescriptor::einsum("ab,cbe,ae->ac", &layouts).unwrap();
    let flops = 2 * 30_000 * 40 * 100 * (100 + 1);

    let plan = Device::cpu_serial().plan(&layer).unwrap();
    assert!(plan.slice_count() > 1 && plan.workspace_bytes() < 64 << 20, "{}", plan.explain());
    assert_eq!(plan.explain().flops(), flops);
    cutensor_simulator::Options::new().without_nvrtc().run(|_| {
        let plan = Device::cuda(0).unwrap().plan(&layer).unwrap();
        assert_eq!((plan.slice_count(), plan.explain().flops()), (1, flops));
    });
}

#[test]
fn ranges_beyond_the_slices_are_named() {
    let options = PlanOptions::new().with_min_slices(4);
    let plan = Device::cpu().plan_with(&chain(8).descriptor().unwrap(), &options).unwrap();
    for range in [2..5, 1..1] {
        let error = plan.slices(range.clone()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_eq!(
            error.to_string(),
            format!("{range:?} is not a range of one or more of the plan's 4 slice(s)")
        );
    }
}

#[test]
fn what_has_no_gradient_is_refused_with_the_reason() {
    let vector = |dtype| Array::iota(dtype, &[3]);
    let with_unary = |dtype, unary| {
        let mut case = Case::einsum("i,i->", [dtype; 2].map(vector));
        case.inputs[0].unary = unary;
        case
    };
    let refusal = |case: &Case, index| case.descriptor().unwrap().vjp(index).unwrap_err();
    for (case, index, reason) in [
        (
            Case::new(Formula::Binary(BinaryOp::Mul), "i,i->i", [F32; 2].map(vector)),
            0,
            "not a sum of products",
        ),
        (
            Case::new(Formula::Reduction(ReductionOp::Max), "i->", [vector(F32)]),
            0,
            "not a sum of products",
        ),
        (Case::einsum("i,i->", [F32, I32].map(vector)), 1, "it is i32"),
        (Case::einsum("i,i->", [ComplexF32, F32].map(vector)), 1, "real part"),
        (with_unary(F32, UnaryOp::Exp), 0, "not linear"),
        (with_unary(ComplexF32, UnaryOp::Exp), 1, "input 0 would need both"),
    ] {
        let error = refusal(&case, index);
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert_eq!(refusal(&chain(2), 4).kind(), ErrorKind::Invalid);
}

#[test]
fn the_gradient_of_a_diagonal_has_a_gradient() {
    let matrix = Array::iota(F64, &[3, 3]).descriptor().unwrap();
    let diagonal = OperationDescriptor::einsum("ii->i", &[matrix]).unwrap();
    assert_eq!(diagonal.vjp(0).unwrap().vjp(0).unwrap(), diagonal);
}
