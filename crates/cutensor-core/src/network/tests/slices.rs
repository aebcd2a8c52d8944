//! Orders and slices under caps, without one, and as the caller gives them.

use fastrand::Rng;

use super::search::circuit;
use super::{Network, bytes, flops, lower, matrix_chain, network};
use crate::lowering::{Candidate, Lower};
use crate::{ErrorKind, Mode, OperationDescriptor, PlanOptions, SearchEffort};

fn capped(bytes: usize) -> PlanOptions {
    PlanOptions::new().with_workspace_cap(bytes)
}

/// The plans that fit caps from the need of the uncapped plan downwards, each with its cap.
fn ladder(operation: &OperationDescriptor) -> Vec<(usize, Candidate)> {
    let whole = bytes(&lower(operation, &capped(usize::MAX)));
    let caps = std::iter::successors(Some(2 * whole), |cap| Some(cap * 3 / 5)).take(10);
    let plans = caps.map(|cap| (cap, lower(operation, &capped(cap))));
    plans.take_while(|(cap, plan)| bytes(plan) <= *cap).collect()
}

fn samples() -> Vec<OperationDescriptor> {
    let rng = &mut Rng::with_seed(5);
    let random = (3..15).map(|factors| Network::random(rng, factors, 3..12));
    random.chain([circuit(4, 4, 9)]).map(|network| network.operation()).collect()
}

#[test]
fn chains_and_rings_cost_no_more_than_left_to_right_where_that_fits() {
    let rng = &mut Rng::with_seed(6);
    for (matrices, sides) in [(9, 8..40), (100, 64..65), (100, 8..40), (600, 8..9)] {
        let sides: Vec<usize> = (0..matrices).map(|_| rng.usize(sides.clone())).collect();
        for network in [Network::chain(&sides), Network::ring(&sides)] {
            // After the first pair, the product so far is last in the list.
            let left_to_right = (1..network.factors.len() - 1).rev().map(|last| (0, last));
            let order = PlanOptions::new().with_order([(0, 1)].into_iter().chain(left_to_right));
            let plain = lower(&network.operation(), &order);
            for effort in [SearchEffort::Low, SearchEffort::Default, SearchEffort::High] {
                let options = capped(bytes(&plain)).with_search_effort(effort);
                let plan = lower(&network.shuffled(rng).operation(), &options);
                assert!(bytes(&plan) <= bytes(&plain), "{network:?} {effort:?}");
                assert!(flops(&plan) <= flops(&plain), "{network:?} {effort:?}");
            }
        }
    }
}

#[test]
fn an_order_that_fits_is_preferred_to_slices() {
    let plan = lower(&matrix_chain(&[64; 201]), &capped(2 * 64 * 64 * 4));
    assert_eq!((plan.slicing.count(), flops(&plan)), (1, 199 * 2 * 64u128.pow(3)));
}

#[test]
fn a_long_ring_is_cut_for_free_below_the_size_of_one_matrix() {
    let plan = lower(&Network::ring(&[64; 200]).operation(), &capped(2000));
    assert!(bytes(&plan) <= 2000);
    assert_eq!(flops(&plan), 198 * 2 * 64u128.pow(3) + 2 * 64 * 64);
}

#[test]
fn no_cap_gets_a_costlier_plan_than_one_that_it_would_hold() {
    let mut costlier = 0;
    for operation in samples() {
        let plans = ladder(&operation);
        for (cap, plan) in &plans {
            let held = plans.iter().filter(|(_, other)| bytes(other) <= *cap);
            assert_eq!(held.map(|(_, other)| flops(other)).min(), Some(flops(plan)), "{cap}");
            // The tightest cap that holds a plan is the likeliest to miss it.
            assert!(flops(&lower(&operation, &capped(bytes(plan)))) <= flops(plan), "{cap}");
            costlier += usize::from(flops(plan) > flops(&plans[0].1));
        }
    }
    assert!(costlier >= 20, "{costlier}");
}

#[test]
fn the_overhead_is_told_with_a_cap_that_avoids_it() {
    let mut notes = 0;
    for operation in samples() {
        let plans = ladder(&operation);
        let least = flops(&plans[0].1) as f64;
        for (cap, plan) in &plans {
            let (summary, overhead) = (&plan.summary, flops(plan) as f64 / least);
            assert!((summary.overhead / overhead - 1.0).abs() < 1e-6, "{summary:?} {overhead}");
            let Some(note) = summary.note() else {
                assert!(overhead < 1.11);
                continue;
            };
            let ample = summary.cap_without_overhead.unwrap();
            assert!(note.ends_with(&format!("a cap of {ample} bytes avoids that")), "{note}");
            assert!(flops(&lower(&operation, &capped(ample))) as f64 <= 1.01 * least);

            let limited = |limit| operation.lower(&capped(*cap).with_max_slicing_overhead(limit));
            let error = limited(0.95 * overhead).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().ends_with(&note), "{error}");
            assert_eq!(flops(&limited(1.05 * overhead).unwrap().candidates()[0]), flops(plan));
            notes += 1;
        }
    }
    assert!(notes >= 10, "{notes}");
}

#[test]
fn an_overhead_that_no_cap_causes_is_unsupported_and_a_limit_below_one_is_invalid() {
    // The last product lacks the second mode, so it is made once for each of its 8 pieces.
    let options = PlanOptions::new().with_order([(0, 1), (0, 1)]).with_sliced_modes([(1, 1)]);
    let chain = matrix_chain(&[8; 4]);
    assert_eq!(lower(&chain, &options).summary.overhead, 4.5);
    let error = chain.lower(&options.with_max_slicing_overhead(2.0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().ends_with("slicing multiplies the operations by 4.50"), "{error}");

    for (matrices, limit) in [(3, 0.5), (3, f64::NAN), (2, -1.0)] {
        let options = PlanOptions::new().with_max_slicing_overhead(limit);
        let error = matrix_chain(&vec![8; matrices + 1]).lower(&options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(&format!("is {limit}, but")), "{error}");
    }
}

#[test]
fn an_order_and_its_sliced_modes_give_the_plan_again() {
    let figures = |plan: &Candidate| (flops(plan), bytes(plan), plan.summary.modes.clone());
    for operation in samples() {
        for (cap, plan) in ladder(&operation) {
            let kept = (capped(cap).with_order(plan.order.clone()))
                .with_sliced_modes(plan.summary.modes.iter().rev().copied());
            assert_eq!(figures(&lower(&operation, &kept)), figures(&plan));
        }
    }
}

#[test]
fn given_slices_get_an_order_that_suits_them() {
    // With single rows of the last mode, going from the right repeats nothing.
    let options = PlanOptions::new().with_sliced_modes([(4, 1)]);
    let plan = lower(&matrix_chain(&[30; 5]), &options);
    assert_eq!((plan.slicing.count(), flops(&plan)), (30, 3 * 2 * 30u128.pow(3)));
}

#[test]
fn modes_that_cannot_be_sliced_are_named() {
    let factors = [vec![0, 1, 5], vec![1, 2], vec![2, 3], vec![3, 4]];
    let small = network(&factors, &[0, 4], |_| 7);
    let (vast, copy) = (matrix_chain(&[1 << 22; 4]), matrix_chain(&[3, 3]));
    for (operation, lengths, message) in [
        (&small, &[(9, 1)][..], "mode 9 cannot be sliced: no factor has it"),
        (&small, &[(1, 1), (1, 7)], "mode 1 cannot be sliced: it is listed twice"),
        (&small, &[(2, 0)], "mode 2 cannot be sliced: its pieces would have length 0"),
        (&small, &[(5, 1)], "mode 5 cannot be sliced: it is summed within input 0"),
        (&small, &[(0, 2), (1, 3), (2, 4)], "mode 2 cannot be sliced: pieces of 4 leave a"),
        (&vast, &[(0, 1), (1, 1), (2, 1)], "mode 2 cannot be sliced: with its 4194304 pieces"),
        (&copy, &[(0, 1)], "mode 0 cannot be sliced: only a dense sum of products"),
    ] {
        let options = PlanOptions::new().with_sliced_modes(lengths.iter().copied());
        let error = operation.lower(&options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().starts_with(message), "{error}");
    }
    let whole = lower(&small, &PlanOptions::new().with_sliced_modes([(1, 7), (2, usize::MAX)]));
    assert_eq!((whole.slicing.count(), whole.summary.modes), (1, vec![]));
}

fn bilinear_layer(rows: usize) -> OperationDescriptor {
    let [a, b, c, e] = [0, 1, 2, 3];
    let extent = |mode: Mode| [rows, 100, 40, 100][mode as usize];
    network(&[vec![a, b], vec![c, b, e], vec![a, e]], &[a, c], extent)
}

#[test]
fn intermediates_that_dwarf_the_tensors_are_cut_where_that_is_free() {
    let lowering = bilinear_layer(1_000_000).lower(&PlanOptions::new()).unwrap();
    let [sliced, whole] = lowering.candidates() else { panic!("{lowering:?}") };
    assert_eq!((bytes(whole), whole.slicing.count()), (16_000_000_000, 1));
    assert_eq!((flops(sliced), flops(whole)), (808_000_000_000, 808_000_000_000));
    assert!(bytes(sliced) <= 32 << 20);
}

#[test]
fn nothing_else_is_cut_unasked() {
    let count = |operation, options| lower(&operation, &options).slicing.count();
    assert_eq!(count(bilinear_layer(1000), PlanOptions::new()), 1);
    assert_eq!(count(matrix_chain(&[10_000; 4]), PlanOptions::new()), 1);
    assert_eq!(count(bilinear_layer(1_000_000), capped(usize::MAX)), 1);
    assert_eq!(count(bilinear_layer(1_000_000), PlanOptions::new().with_sliced_modes([])), 1);

    // The cheapest order of a lattice has no label in all its steps.
    let low = PlanOptions::new().with_search_effort(SearchEffort::Low);
    let lattice = super::lattice(7, 4);
    let (plan, whole) = (lower(&lattice, &low), lower(&lattice, &low.with_sliced_modes([])));
    assert!(bytes(&whole) > 1 << 30);
    assert_eq!(flops(&plan), flops(&whole));
}
