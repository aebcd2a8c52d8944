//! The search gives the same cost however a network is written.

use fastrand::Rng;

use super::{Network, flops, lower};
use crate::network::tree::log2;
use crate::{Mode, PlanOptions, SearchEffort};

/// Two-qubit gates on a grid, in brickwork along its rows and then along its columns.
pub(super) fn circuit(rows: usize, columns: usize, depth: usize) -> Network {
    let (mut last_gates, mut factors) = (vec![None::<usize>; rows * columns], Vec::<Vec<_>>::new());
    let mut wires = 0..;
    for (layer, qubit) in (0..depth).flat_map(|it| (0..rows * columns).map(move |own| (it, own))) {
        let (row, column) = (qubit / columns, qubit % columns);
        let (partner, is_inside) = match layer % 4 < 2 {
            true => (qubit + 1, column + 1 < columns),
            false => (qubit + columns, row + 1 < rows),
        };
        if is_inside && (row + column + layer) % 2 == 0 {
            let mut gate = vec![];
            for qubit in [qubit, partner] {
                if let Some(before) = last_gates[qubit].replace(factors.len()) {
                    let wire: Mode = wires.next().unwrap();
                    factors[before].push(wire);
                    gate.push(wire);
                }
            }
            factors.push(gate);
        }
    }
    Network { factors, output: vec![], extents: vec![2; wires.start as usize] }
}

#[test]
fn no_way_of_writing_a_network_changes_its_cost() {
    let rng = &mut Rng::with_seed(2);
    let symmetric = [circuit(4, 4, 8), circuit(3, 5, 10), Network::ring(&[6; 40])];
    let random: Vec<_> = (8..28).map(|factors| Network::random(rng, factors, 2..6)).collect();
    for network in symmetric.iter().chain(&random) {
        let uncapped = lower(&network.operation(), &PlanOptions::new());
        let cap = (super::bytes(&uncapped) / 3).max(4096);
        for options in [
            PlanOptions::new(),
            PlanOptions::new().with_search_effort(SearchEffort::Low),
            PlanOptions::new().with_workspace_cap(cap),
        ] {
            let cost = |network: &Network| flops(&lower(&network.operation(), &options));
            assert_eq!(cost(&network.shuffled(rng)), cost(network), "{network:?} {options:?}");
        }
    }
}

#[test]
fn a_seed_selects_one_of_several_orders_of_like_cost() {
    let operation = circuit(5, 5, 10).operation();
    let plan = |seed| lower(&operation, &PlanOptions::new().with_search_seed(seed));
    let (first, second) = (plan(1), plan(2));
    assert_eq!(plan(1).order, first.order);
    assert_ne!(second.order, first.order);
    assert!(flops(&first).max(flops(&second)) < 2 * flops(&first).min(flops(&second)));
}

#[test]
fn a_long_circuit_is_crossed_from_end_to_end() {
    // A cut across the strip meets 8 gates, and so about 16 wires. One in time meets 80.
    let network = circuit(2, 40, 16).shuffled(&mut Rng::with_seed(3));
    let one_front = network.factors.len() as u128 * (2 << (16 + 2));
    assert!(flops(&lower(&network.operation(), &PlanOptions::new())) <= one_front);
}

#[test]
fn the_logarithm_is_close_to_the_true_one() {
    let mut rng = Rng::with_seed(4);
    for x in (0..1000).map(|_| (600.0 * rng.f64() - 300.0).exp2()) {
        assert!((log2(x) - x.log2()).abs() < 0.01, "{x}");
    }
    assert_eq!(log2(1.0), 0.0);
}
