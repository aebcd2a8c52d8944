mod search;
mod slices;

use std::ops::Range;

use fastrand::Rng;

use crate::lowering::{
    Arena, Candidate, Cut, Lower, Lowering, Phase, RunCondition, Signature, Slicing, Slot,
};
use crate::{
    ComputeType, DType, Engine, ErrorKind, Mode, OperandDescriptor, OperationDescriptor,
    PlanOptions, SearchEffort, TensorDescriptor,
};

fn network(
    factors: &[Vec<Mode>],
    output: &[Mode],
    extent: impl Fn(Mode) -> usize,
) -> OperationDescriptor {
    let tensor = |modes: &[Mode]| {
        let extents: Vec<_> = modes.iter().map(|&mode| extent(mode)).collect();
        TensorDescriptor::contiguous(&extents, DType::F32).unwrap()
    };
    let factors = factors.iter().map(|modes| OperandDescriptor::new(tensor(modes), modes).unwrap());
    OperationDescriptor::sum_product(
        factors.collect(),
        None,
        tensor(output),
        output,
        ComputeType::F32,
    )
    .unwrap()
}

/// Factors whose modes are positions in `extents`.
#[derive(Debug)]
struct Network {
    factors: Vec<Vec<Mode>>,
    output: Vec<Mode>,
    extents: Vec<usize>,
}

impl Network {
    fn chain(extents: &[usize]) -> Self {
        let last = extents.len() as Mode - 1;
        let factors = (0..last).map(|mode| vec![mode, mode + 1]).collect();
        Self { factors, output: vec![0, last], extents: extents.into() }
    }

    fn ring(extents: &[usize]) -> Self {
        let mut ring = Self::chain(extents);
        ring.factors.push(std::mem::take(&mut ring.output));
        ring
    }

    /// A ring with chords, some of which the output or a third factor has too.
    fn random(rng: &mut Rng, factors: usize, extents: Range<usize>) -> Self {
        let sides: Vec<_> = (0..factors).map(|_| rng.usize(extents.clone())).collect();
        let mut network = Self::ring(&sides);
        for chord in (factors as Mode..).take(factors.div_ceil(2) + 1) {
            network.extents.push(rng.usize(extents.clone()));
            let holders = if rng.u8(..4) == 0 { 3 } else { 2 };
            let holders = rng.choose_multiple(0..factors, holders);
            holders.into_iter().for_each(|factor| network.factors[factor].push(chord));
            network.output.extend((rng.u8(..8) == 0).then_some(chord));
        }
        network
    }

    /// With other names for the modes, and the factors in another order.
    fn shuffled(&self, rng: &mut Rng) -> Self {
        let mut old_names: Vec<Mode> = (0..).take(self.extents.len()).collect();
        rng.shuffle(&mut old_names);
        let rename = |modes: &Vec<Mode>| -> Vec<Mode> {
            let new_name = |mode| old_names.iter().position(|old| old == mode).unwrap() as Mode;
            modes.iter().map(new_name).collect()
        };
        let mut factors: Vec<_> = self.factors.iter().map(rename).collect();
        rng.shuffle(&mut factors);
        let extents = old_names.iter().map(|&old| self.extents[old as usize]).collect();
        Self { factors, output: rename(&self.output), extents }
    }

    fn operation(&self) -> OperationDescriptor {
        network(&self.factors, &self.output, |mode| self.extents[mode as usize])
    }
}

fn matrix_chain(extents: &[usize]) -> OperationDescriptor {
    Network::chain(extents).operation()
}

/// A square lattice on a torus.
fn lattice(side: Mode, extent: usize) -> OperationDescriptor {
    let site = |row: Mode, column: Mode| 2 * (row % side * side + column % side);
    let bonds = |(row, column)| {
        vec![
            site(row, column),
            site(row, column) + 1,
            site(row, column + 1),
            site(row + 1, column) + 1,
        ]
    };
    let factors: Vec<_> =
        (0..side * side).map(|index| bonds((index / side, index % side))).collect();
    network(&factors, &[], |_| extent)
}

fn lower(operation: &OperationDescriptor, options: &PlanOptions) -> Candidate {
    operation.lower(options).unwrap().candidates()[0].clone()
}

fn flops(candidate: &Candidate) -> u128 {
    let steps = candidate.steps.iter();
    steps
        .map(|step| {
            step.work.explain(Engine::Cpu, "").flops()
                * candidate.slicing.runs(step.condition) as u128
        })
        .sum()
}

fn bytes(candidate: &Candidate) -> usize {
    Arena::new(&candidate.steps).bytes()
}

/// The textbook recurrence over intervals.
fn least_chain_flops(extents: &[usize]) -> u128 {
    let mut least = vec![vec![0; extents.len()]; extents.len()];
    for length in 2..extents.len() {
        for (start, end) in (0..).zip(length..extents.len()) {
            let cost = |middle: usize| {
                least[start][middle]
                    + least[middle][end]
                    + 2 * extents[start] * extents[middle] * extents[end]
            };
            least[start][end] = (start + 1..end).map(cost).min().unwrap();
        }
    }
    least[0][extents.len() - 1] as u128
}

#[test]
fn matrix_chains_get_the_best_order_or_one_near_it() {
    let mut rng = Rng::with_seed(1);
    for (matrices, allowance) in [(3, 1.0), (5, 1.0), (7, 1.0), (10, 1.0), (30, 1.2)] {
        let extents: Vec<_> = (0..=matrices).map(|_| rng.usize(20..400)).collect();
        let found = flops(&lower(&matrix_chain(&extents), &PlanOptions::new()));
        let least = least_chain_flops(&extents);
        assert!(found as f64 <= allowance * least as f64, "{extents:?}: {found} against {least}");
    }
}

#[test]
fn an_outer_product_comes_first_where_it_is_cheapest() {
    let operation =
        network(&[vec![0], vec![0, 1, 2], vec![1]], &[2], |mode| [2, 2, 1000][mode as usize]);
    let candidate = lower(&operation, &PlanOptions::new());
    assert_eq!((flops(&candidate), candidate.order), (4 + 8000, vec![(0, 2), (0, 1)]));
}

#[test]
fn intermediates_follow_a_large_factor_that_is_only_streamed() {
    let [x, y, t, p, f, r] = [0, 1, 2, 3, 4, 5];
    let factors = [vec![x, y, f], vec![x, t, f], vec![y, t, p, f], vec![f, r]];
    let operation = network(&factors, &[t, p, r], |mode| [30, 40, 50, 60, 70, 20][mode as usize]);
    let steps = lower(&operation, &PlanOptions::new().with_order([(0, 1), (0, 2), (0, 1)])).steps;
    assert_eq!(steps[0].outputs[0].tensor().extents(), [40, 50, 70]);
    assert_eq!(steps[1].outputs[0].tensor().extents(), [50, 60, 70]);
}

#[test]
fn a_label_of_one_factor_is_summed_before_its_pair() {
    let operation = network(&[vec![0], vec![1], vec![2]], &[], |_| 100);
    assert_eq!(flops(&lower(&operation, &PlanOptions::new())), 3 * 200 + 2);
    let pair = network(&[vec![0, 1], vec![1, 2]], &[2], |_| 100);
    assert_eq!(flops(&lower(&pair, &PlanOptions::new())), 2 * 20_000);
    assert_eq!(lower(&pair, &PlanOptions::new().with_workspace_cap(0)).steps.len(), 1);
}

#[test]
fn the_search_beats_one_pass_and_is_repeatable() {
    let operation = lattice(6, 3);
    let searched = lower(&operation, &PlanOptions::new());
    let greedy = lower(&operation, &PlanOptions::new().with_search_effort(SearchEffort::Low));
    assert!(flops(&searched) < flops(&greedy));
    assert_eq!(searched.order, lower(&operation, &PlanOptions::new()).order);
    let replayed = lower(&operation, &PlanOptions::new().with_order(searched.order.clone()));
    assert_eq!(flops(&replayed), flops(&searched));
}

#[test]
fn an_order_counts_positions_in_a_shrinking_list() {
    // B·C joins the end, after A and D. Then comes D·(BC), and last A.
    let order = [(1, 2), (2, 1), (0, 1)];
    let candidate = lower(&matrix_chain(&[2, 3, 5, 7, 11]), &PlanOptions::new().with_order(order));
    assert_eq!(flops(&candidate), 2 * (3 * 5 * 7 + 3 * 7 * 11 + 2 * 3 * 11));
}

#[test]
fn invalid_orders_are_named() {
    for (matrices, order, message) in [
        (3, &[(0, 1)][..], "an order for 3 factor(s) has 2 pair(s), but this has 1"),
        (3, &[(1, 1), (0, 1)], "pair 0 of the order is (1, 1), which names one tensor twice"),
        (3, &[(0, 1), (2, 0)], "pair 1 of the order is (2, 0), but only 2 tensors are left"),
        (2, &[(0, usize::MAX)], "but only 2 tensors are left"),
        (1, &[(0, 1)], "an order for 1 factor(s) has 0 pair(s)"),
    ] {
        let options = PlanOptions::new().with_order(order.iter().copied());
        let error = matrix_chain(&vec![2; matrices + 1]).lower(&options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn thousands_of_factors_with_a_common_label_need_little_stack() {
    let plan = || {
        let factors: Vec<_> = (0..4000).map(|mode| vec![-1, mode, mode + 1]).collect();
        lower(&network(&factors, &[], |_| 16), &PlanOptions::new())
    };
    let candidate =
        std::thread::Builder::new().stack_size(128 << 10).spawn(plan).unwrap().join().unwrap();
    // Each step is a batch of products of a vector and a matrix, and two vectors are alive.
    assert!(flops(&candidate) <= 4001 * 2 * 16 * 16 * 16);
    let bytes = Arena::new(&candidate.steps).bytes();
    assert!(bytes <= 4 * 1024, "{bytes}");
}

#[test]
fn a_plan_does_not_grow_with_its_slices() {
    let candidate =
        lower(&matrix_chain(&[1 << 20; 5]), &PlanOptions::new().with_workspace_cap(1 << 20));
    assert!(candidate.slicing.count() > 1 << 20 && candidate.steps.len() <= 5);
    assert!(Arena::new(&candidate.steps).bytes() <= 1 << 20);
}

#[test]
fn a_prime_extent_is_cut_into_long_pieces_at_no_cost() {
    let operation = matrix_chain(&[1009; 4]);
    let candidate = lower(&operation, &PlanOptions::new().with_workspace_cap(2 << 20));
    assert_eq!((candidate.slicing.count(), flops(&candidate)), (4, 4 * 1009u128.pow(3)));
}

#[test]
fn steps_too_large_to_address_are_sliced_or_refused() {
    let low = PlanOptions::new().with_search_effort(SearchEffort::Low);
    assert!(lower(&matrix_chain(&[1 << 22; 4]), &low).slicing.count() > 1);
    let error = lattice(40, 16).lower(&low).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.to_string().contains("bytes of workspace"), "{error}");
}

#[test]
fn the_explained_runs_are_those_of_the_loop() {
    let cut = |pieces, is_ragged, is_summed| Cut { pieces, is_ragged, is_summed };
    let slicing =
        Slicing::new(&[cut(3, true, false), cut(2, false, true), cut(4, true, true)]).unwrap();
    for phase in [Phase::Each, Phase::First, Phase::Later, Phase::Last, Phase::Idle] {
        for condition in
            [0b000, 0b001, 0b100, 0b101].map(|short_pieces| RunCondition { phase, short_pieces })
        {
            for slices in (1..=24).flat_map(|end| (0..end).map(move |start| start..end)) {
                let turns = slicing.turns(slices.clone()).filter(|turn| turn.includes(condition));
                let runs = slicing.runs_within(condition, &slices);
                assert_eq!(runs, turns.count(), "{condition:?} {slices:?}");
            }
        }
    }
}

#[test]
fn the_verifier_refuses_a_loop_that_leaves_its_buffers_or_reads_what_it_wrote() {
    let vector = TensorDescriptor::contiguous(&[8], DType::F32).unwrap();
    let operand = OperandDescriptor::new(vector.clone(), &[0]).unwrap();
    let (factors, addend) = (vec![operand.clone(); 3], Some(operand));
    let operation =
        OperationDescriptor::sum_product(factors, addend, vector, &[0], ComputeType::F32).unwrap();
    let lowering = operation.lower(&PlanOptions::new().with_min_slices(2)).unwrap();
    let refusal = |change: &dyn Fn(&mut Candidate, &Signature)| {
        let mut candidate = lowering.candidates()[0].clone();
        change(&mut candidate, lowering.signature());
        Lowering::new(lowering.signature().clone(), vec![candidate]).unwrap_err().to_string()
    };
    let three = Slicing::new(&[Cut { pieces: 3, is_ragged: false, is_summed: false }]).unwrap();
    assert!(refusal(&|candidate, _| candidate.slicing = three.clone()).contains("moves out"));
    assert!(refusal(&|candidate, _| candidate.slicing = Slicing::default()).contains("moves out"));
    assert!(
        refusal(&|candidate, _| candidate.steps[1].condition.phase = Phase::Each)
            .contains("read after")
    );
    let fixed_half = |whole: Slot| whole.narrow(0, 0, 4).unwrap();
    let stays = refusal(&|candidate, signature| {
        candidate.steps[1].inputs[2] = fixed_half(signature.input(3))
    });
    assert!(stays.contains("overwrites"), "{stays}");
}
