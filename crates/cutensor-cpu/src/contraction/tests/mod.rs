//! Contractions against plain loops, on every instruction set and path.

mod case;
mod generate;
mod variations;

use std::collections::HashSet;

use cutensor_core::work::Work;
use cutensor_core::{ComputeType, DType, OperationDescriptor, PlanOptions, TensorDescriptor};
use fastrand::Rng;
use num_complex::Complex;

use super::budget::Budget;
use super::problem::Problem;
use super::{Choices, Contraction};
use crate::simd::CACHE_LINE;
use crate::{Isa, Threads};
use case::{Addend, Case};
use generate::{Types, dense, random, uniform};

/// A phrase from the explanation of each way to run. The first is for unconverted operands only.
const PATHS: [&str; 11] = [
    "small matrices",
    "dot products",
    "both factors read in place",
    "one factor read in place",
    "one factor packed",
    "transposed along the depth",
    "the other read in place",
    "packed by columns",
    "packed in panels",
    "sums staged",
    "sums split",
];

/// Plans with the usual blocks, or with ones so small that small problems cross their boundaries.
fn plan(
    work: &Work,
    isa: Isa,
    (halvings, threads): (usize, usize),
    choices: Choices,
) -> Option<Contraction> {
    let problem = Problem::new(work, isa)?;
    let suits_intel = threads == 1;
    // Paths are chosen as on a typical processor of each instruction set, whatever this one is.
    let (near_bytes, far_bytes) = (if isa == Isa::Avx512 { 384 << 10 } else { 192 << 10 }, 4 << 20);
    let usual = Budget::new(problem.kernels);
    let budget = Budget {
        near_bytes,
        far_bytes,
        foreseen_bytes: 0,
        thread_cycles: 1.0,
        suits_intel,
        choices,
        ..usual
    };
    let budget = (0..halvings).try_fold(budget, |budget, _| budget.halved()).unwrap();
    Contraction::within(problem, budget, &|| threads, usize::MAX)
}

/// Checks `case` on each instruction set, with its alternatives on one of them, and returns the
/// default plans' explanations.
fn check(case: &Case, settings: &[(usize, usize)]) -> Vec<(Isa, String)> {
    let (work, expected) = (case.work(), case.expected());
    let mut explanations = Vec::new();
    let varied_isa =
        Isa::available().nth(case.extents.iter().sum::<usize>() % Isa::available().count());
    for isa in Isa::available() {
        for &setting in settings {
            let Some(usual) = plan(&work, isa, setting, Choices::default()) else { continue };
            case.check(&usual, &Threads::serial(), &expected);
            explanations.push((isa, usual.why()));
            let mut seen = HashSet::from([usual.why()]);
            for choices in usual.alternatives().into_iter().filter(|_| Some(isa) == varied_isa) {
                if let Some(plan) = plan(&work, isa, setting, choices)
                    && seen.insert(plan.why())
                {
                    case.check(&plan, &Threads::serial(), &expected);
                }
            }
        }
    }
    explanations
}

/// Checks `count` random cases, which must take every path on every instruction set.
fn check_random(seed: u64, types: &[Types], count: usize) {
    let (mut rng, mut explanations) = (Rng::with_seed(seed), Vec::new());
    for &types in types.iter().cycle().take(count) {
        let case = random(&mut rng, types, 20_000);
        let settings =
            [(0, 1), (rng.usize(3..8), rng.usize(1..4)), (rng.usize(7..12), rng.usize(1..6))];
        explanations.extend(check(&case, &settings));
    }
    let is_native = |types: &Types| *types == uniform(types.0[0]) && types.0[0].size() >= 4;
    let converts = !types.iter().any(is_native);
    for isa in Isa::available() {
        for path in &PATHS[usize::from(converts)..] {
            let is_taken = explanations.iter().any(|(own, why)| *own == isa && why.contains(path));
            assert!(is_taken, "no case on {isa} is run with {path}");
        }
    }
}

#[test]
fn real_contractions_match_plain_loops() {
    check_random(1, &[DType::F32, DType::F64].map(uniform), 500);
}

#[test]
fn complex_contractions_match_plain_loops() {
    check_random(2, &[DType::ComplexF32, DType::ComplexF64].map(uniform), 400);
}

#[test]
fn integer_and_boolean_contractions_match_plain_loops() {
    use DType::*;
    let mut types = [Bool, U8, I8, U16, I16, U32, I32, U64, I64].map(uniform).to_vec();
    types.extend(
        [[I8, I8, I32, I32], [U8, I16, Bool, I64]].map(|types| (types, ComputeType::Integer)),
    );
    check_random(3, &types, 300);
}

#[test]
fn halves_and_mixed_types_round_once() {
    use DType::*;
    let types = [
        uniform(F16),
        uniform(BF16),
        ([F16, BF16, F32, F32], ComputeType::F32),
        ([F32, F64, F32, F32], ComputeType::F64),
        ([F64, F64, F64, F64], ComputeType::F32),
        ([I8, F32, F16, BF16], ComputeType::F64),
        ([F64, ComplexF64, F32, ComplexF64], ComputeType::F64),
        ([ComplexF32, F16, ComplexF64, ComplexF32], ComputeType::F64),
    ];
    check_random(4, &types, 300);
}

const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::ComplexF32, DType::ComplexF64];

#[test]
fn every_size_of_tile_is_right() {
    let mut rng = Rng::with_seed(5);
    for dtype in FLOATS {
        for rows in 2..=272 / dtype.size() {
            for columns in 1..=7 {
                let mut case = dense(&mut rng, "nk,km->nm", &[3, rows, columns], uniform(dtype));
                (case.addend, case.scalars) = (Addend::InPlace, [2.0, -3.0].map(Complex::from));
                assert!(!check(&case, &[(0, 1)]).is_empty());
            }
        }
    }
}

#[test]
fn shapes_take_the_paths_meant_for_them() {
    let mut rng = Rng::with_seed(6);
    let shapes: [(&str, &[usize], usize, &str); 11] = [
        ("akb,nk->nba", &[32, 21, 9, 7], 0, "transposed along the rows"),
        ("akb,nk->nba", &[47, 37, 5, 8], 3, "transposed along the rows"),
        ("mk,nk->nm", &[300, 9, 3], 5, "dot products"),
        ("mk,kn->mn", &[301, 67, 3], 0, "dot products"),
        ("km,nk->mn", &[530, 2, 65], 6, "dot products"),
        ("km,kn->nm", &[2000, 5, 7], 5, "sums split"),
        ("km,k->m", &[40, 700], 1, "both factors read in place"),
        ("bmk,bkn->bmn", &[700, 4, 4, 4], 0, "small matrices"),
        ("bmk,bnk->bmn", &[300, 3, 5, 2], 0, "small matrices"),
        ("mk,kn->mn", &[3, 1501, 8], 0, "small matrices"),
        ("nk,km->nm", &[9, 2701, 5], 0, "small matrices"),
    ];
    for (equation, extents, halvings, path) in shapes {
        for dtype in FLOATS {
            let explanations =
                check(&dense(&mut rng, equation, extents, uniform(dtype)), &[(halvings, 3)]);
            // Wider elements may leave too few lanes for a path to pay.
            for (_, why) in explanations.iter().filter(|_| dtype == DType::F32) {
                assert!(why.contains(path), "{equation} is {why}");
            }
        }
    }
}

#[test]
fn the_small_path_takes_thin_matrices_and_leaves_large_batches() {
    let is_small = |work: Work| {
        let plan = Contraction::new(&work, &|| 1, None, Isa::current());
        plan.unwrap().why().contains("small matrices")
    };
    let thin = |depth| einsum("nk,km->nm", [&[3, depth], &[depth, 380]], DType::F64);
    let batch = |len| einsum("bnk,bkm->bnm", [&[len, 128, 48], &[len, 48, 48]], DType::F32);
    assert!(is_small(thin(30)) && !is_small(thin(90)));
    assert!(is_small(batch(2)) && !is_small(batch(1000)));
}

#[test]
fn tiny_matrices_are_right_in_any_layout_and_number() {
    let mut rng = Rng::with_seed(11);
    let equations = [
        "bmk,bkn->bmn",
        "bkm,bnk->bmn",
        "bmk,bkn->bnm",
        "bmk,bk->bm",
        "abmk,bakn->abmn",
        "bmk,bkn->mbn",
    ];
    let mut shuffled = 0;
    for round in 0..240 {
        let (equation, dtype) = (equations[round % 6], FLOATS[round / 6 % 2]);
        let mut extents = vec![rng.usize(2..90), rng.usize(2..6), rng.usize(2..6), rng.usize(2..6)];
        if equation.starts_with('a') {
            extents.insert(0, 3);
        }
        extents.truncate(if equation.contains('n') { 5 } else { 3 });
        let mut case = dense(&mut rng, equation, &extents, uniform(dtype));
        let shift = rng.usize(..3);
        case.output = case::Operand::new(&mut rng, case.output.tensor, &case.output.modes, shift);
        let alike = case::Operand::new(&mut rng, case.output.tensor.clone(), &case.output.modes, 1);
        case.addend = match rng.u8(..3) {
            0 => Addend::InPlace,
            1 => Addend::Tensor(alike),
            _ => Addend::None,
        };
        case.scalars = [(); 2].map(|()| Complex::from(f64::from(rng.i8(1..3))));
        // The smallest blocks make every output large enough to stream.
        let explanations = check(&case, &[(0, 1), (11, 3)]);
        shuffled += usize::from(explanations.iter().any(|(_, why)| why.contains("shuffled")));
    }
    assert_eq!(shuffled > 100, Isa::available().any(|isa| isa == Isa::Avx512));
}

#[test]
fn large_outputs_are_streamed_whether_aligned_or_not() {
    let mut rng = Rng::with_seed(7);
    for (dtype, shift) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 0), (dtype, 1)]) {
        let mut case = dense(&mut rng, "kba,nk->bna", &[32, 9, 5, 40], uniform(dtype));
        case.output = case::Operand::new(&mut rng, case.output.tensor, &case.output.modes, shift);
        let streams = check(&case, &[(6, 2)]).iter().any(|(_, why)| why.contains("streaming"));
        assert_eq!(streams, cfg!(target_arch = "x86_64"));
    }
}

#[test]
fn runs_that_end_within_a_cache_line_are_streamed_in_halves() {
    let mut rng = Rng::with_seed(12);
    for dtype in FLOATS {
        let run = 3 * CACHE_LINE / 2 / dtype.size();
        let case = dense(&mut rng, "kca,bk->cba", &[run, 22, 41, 5], uniform(dtype));
        for (isa, why) in check(&case, &[(6, 1), (6, 2)]) {
            assert_eq!(why.contains("streaming"), isa == Isa::Avx512, "{dtype} is {why}");
        }
    }
}

#[test]
fn matrices_that_are_interleaved_in_the_output_are_transposed_into_it() {
    let mut rng = Rng::with_seed(13);
    let shapes: [(&str, &[usize]); 4] = [
        ("bkm,bkn->nmb", &[37, 5, 70, 31]),
        ("bmk,bk->mb", &[21, 40, 19]),
        ("bmk,bkn->mnb", &[6, 600, 9, 7]),
        ("ambk,bkna->amnb", &[3, 5, 4, 23, 13]),
    ];
    for (equation, extents) in shapes {
        for dtype in [DType::F32, DType::F64, DType::ComplexF32, DType::ComplexF64, DType::U32] {
            let mut case = dense(&mut rng, equation, extents, uniform(dtype));
            case.scalars[0] = case::random_number(&mut rng, dtype);
            let explanations = check(&case, &[(0, 1), (1, 3)]);
            assert!(
                explanations.iter().all(|(_, why)| why.contains("staged and transposed")),
                "{explanations:?}"
            );
        }
    }
}

#[test]
fn thin_tiles_and_dot_products_are_right_at_every_remainder() {
    let mut rng = Rng::with_seed(14);
    for dtype in FLOATS.into_iter().chain([DType::U32, DType::U64]) {
        for (rows, depth) in (1..10).zip(30..) {
            for columns in 1..4 {
                for equation in ["km,kn->nm", "mk,nk->nm"] {
                    let extents = [depth, rows + 1, columns];
                    check(&dense(&mut rng, equation, &extents, uniform(dtype)), &[(0, 1)]);
                }
            }
        }
    }
}

#[test]
fn micro_kernels_prefetch_wide_outputs_within_their_tables() {
    let mut rng = Rng::with_seed(15);
    let case = dense(&mut rng, "kba,nk->bna", &[21, 12, 25, 1021], uniform(DType::F32));
    check(&case, &[(2, 1)]);
}

#[test]
fn threads_give_the_same_bits_on_every_run() {
    let mut rng = Rng::with_seed(8);
    let pool =
        Threads::pool(rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap().into());
    for extents in [[3000, 6, 7], [150, 70, 90]] {
        let mut case = dense(&mut rng, "km,kn->nm", &extents, uniform(DType::F32));
        case.factors.iter_mut().for_each(|factor| factor.make_fractional(&mut rng));
        let plan = plan(&case.work(), Isa::current(), (4, 3), Choices::default()).unwrap();
        assert!(plan.why().ends_with("3 threads"), "{}", plan.why());
        let serial = case.run(&plan, &Threads::serial()).bytes();
        assert!((0..5).all(|_| case.run(&plan, &pool).bytes() == serial));
    }
}

#[test]
fn a_complex_infinity_survives_scalars_of_one() {
    let mut rng = Rng::with_seed(9);
    for equation in ["nk,km->nm", "nk,mk->nm"] {
        let mut case = dense(&mut rng, equation, &[40, 3, 2], uniform(DType::ComplexF64));
        case.output.set(1, Complex::new(f64::INFINITY, 1.0));
        (case.addend, case.scalars) = (Addend::InPlace, [Complex::ONE; 2]);
        assert!(!check(&case, &[(0, 1)]).is_empty());
    }
}

fn einsum(equation: &str, shapes: [&[usize]; 2], dtype: DType) -> Work {
    let tensors = shapes.map(|shape| TensorDescriptor::contiguous(shape, dtype).unwrap());
    Work::operation(OperationDescriptor::einsum(equation, &tensors).unwrap()).unwrap()
}

#[test]
fn scratch_memory_is_bounded_whatever_the_operands() {
    let large = 1 << 19;
    for dtype in [DType::F16, DType::F32, DType::ComplexF64] {
        for work in [
            einsum("mk,kn->mn", [&[large, large], &[large, large]], dtype),
            einsum("akb,nk->nba", [&[large, 24, large], &[24, 24]], dtype),
            einsum("amb,bna->mn", [&[large, 24, large], &[large, 24, large]], dtype),
            einsum("bmk,bk->bm", [&[large, large, large], &[large, large]], dtype),
        ] {
            let plan = Contraction::new(&work, &|| 2, None, Isa::current()).unwrap();
            assert!(plan.workspace_bytes() < 2 * (16 << 20), "{}", plan.why());
        }
    }
}

#[test]
fn the_workspace_cap_shrinks_blocks_or_declines() {
    let case = dense(&mut Rng::with_seed(10), "km,kn->mn", &[150, 140, 130], uniform(DType::F64));
    let plan = |cap| Contraction::new(&case.work(), &|| 2, Some(cap), Isa::current());
    let expected = case.expected();
    for cap in [100_000, 4_000] {
        let capped = plan(cap).unwrap();
        assert!(
            capped.workspace_bytes() <= cap && plan(usize::MAX).unwrap().workspace_bytes() > cap
        );
        case.check(&capped, &Threads::serial(), &expected);
    }
    assert!(plan(0).is_none());
}

#[test]
fn a_cap_does_not_cut_a_long_sum_into_slivers() {
    let work = einsum("km,k->m", [&[1 << 24, 2], &[1 << 24]], DType::F32);
    let options = PlanOptions::new().with_workspace_cap(4096);
    assert!(Contraction::new(&work, &|| 1, None, Isa::current()).is_some());
    assert!(Contraction::new(&work, &|| 1, options.workspace_cap(), Isa::current()).is_none());
}

#[test]
fn a_large_addend_does_not_swallow_the_parts_of_a_sum() {
    let mut rng = Rng::with_seed(12);
    let shapes: [(&str, &[usize]); 2] = [("km,k->m", &[4096, 300]), ("km,kn->nm", &[4096, 20, 20])];
    for (equation, extents) in shapes {
        let mut case = dense(&mut rng, equation, extents, uniform(DType::F32));
        // Numbers near the addend are 4096 apart, so only the whole sum changes it.
        let values = [1.0, 1.0, 2f64.powi(35)].map(Complex::from);
        for (operand, value) in case.factors.iter_mut().chain([&mut case.output]).zip(values) {
            operand.tensor.span().for_each(|offset| operand.set(offset, value));
        }
        (case.addend, case.scalars) = (Addend::InPlace, [Complex::ONE; 2]);
        assert!(!check(&case, &[(0, 1), (2, 3)]).is_empty());
    }
}

#[test]
fn products_with_nothing_to_reuse_are_declined() {
    for work in [
        einsum("k,k->", [&[1000], &[1000]], DType::F32),
        einsum("m,n->mn", [&[100], &[100]], DType::F32),
        einsum("mk,kn->mn", [&[100, 0], &[0, 100]], DType::F32),
        einsum("bk,kmb->mb", [&[60, 40], &[40, 50, 60]], DType::F32),
        einsum("mkb,knb->mnb", [&[3, 3, 1000], &[3, 3, 1000]], DType::F32),
        einsum("bmk,bk->bm", [&[1000, 3, 3], &[1000, 3]], DType::F16),
        einsum("bmk,bkn->bmn", [&[1000, 3, 3], &[1000, 3, 3]], DType::I8),
        einsum("mk,k->m", [&[1000, 1000], &[1000]], DType::I16),
    ] {
        assert!(Contraction::new(&work, &|| 1, None, Isa::current()).is_none());
    }
}
