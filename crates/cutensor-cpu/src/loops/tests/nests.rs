//! Kinds of nest, each on shapes around the sizes at which the way of tiling changes.

use cutensor_core::BinaryOp::{Add, Equal, Greater, Mul, Sub};
use cutensor_core::DType::{ComplexF64, F16, F32, F64, I8, I16, I32, I64};
use cutensor_core::program::Instruction::*;
use cutensor_core::{ErrorKind, ReductionOp};
use fastrand::Rng;

use super::harness::{Problem, Push, run};
use crate::caches::Caches;
use crate::loops::LoopPlan;
use crate::{HostBuffer, Isa};

const COPY: Problem<'static> = Problem {
    inputs: &[("abc", F32)],
    outputs: &["abc"],
    reduced: "",
    program: &|_| vec![(0, None)],
    is_in_place: false,
};

/// Checks seeded shapes and layouts of three axes.
fn check_shapes(problem: Problem<'_>) {
    const EXTENTS: [usize; 16] = [1, 1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 64, 70, 300, 1100, 9001];
    let mut rng = Rng::with_seed(7);
    for case in 0..40 {
        let mut shapes = std::iter::repeat_with(|| [(); 3].map(|()| EXTENTS[rng.usize(..16)]));
        let extents = shapes.find(|shape| shape.iter().product::<usize>() < 30_000).unwrap();
        problem.check(&extents, if case % 4 == 0 { 0 } else { case });
    }
}

#[test]
fn copies_elements_of_every_size() {
    for dtype in [I8, F16, F32, F64, ComplexF64] {
        let inputs = &[("abc", dtype)];
        check_shapes(Problem { inputs, ..COPY });
        for run in [2, 3, 5, 11] {
            Problem { inputs, outputs: &["bac"], ..COPY }.check(&[211, 9, run], 0);
        }
        for extents in [[2, 3, 70], [2, 70, 3], [1, 4, 33], [1, 33, 2], [1, 35, 1500]] {
            Problem { inputs, outputs: &["acb"], ..COPY }.check(&extents, 0);
            let program = &|_: Push<'_>| vec![(0, None); 2];
            Problem { inputs, outputs: &["abc", "acb"], program, ..COPY }.check(&extents, 0);
        }
    }
}

#[test]
fn permutes_and_reduces_many_short_axes() {
    let labels = "abcdefghijklm";
    let extents = [2, 2, 3, 2, 2, 2, 2, 3, 2, 2, 2, 2, 2];
    let inputs = &[(labels, F32)];
    let program = &|push: Push<'_>| vec![(push(Reduce(ReductionOp::Sum, 0)), None)];
    for seed in 1..8 {
        Problem { inputs, outputs: &[labels], ..COPY }.check(&extents, seed);
        Problem { inputs, outputs: &["acegikm"], reduced: "bdfhjl", program, ..COPY }
            .check(&extents, seed);
    }
}

#[test]
fn moves_short_and_strided_patterns_of_every_size() {
    let program = &|_: Push<'_>| vec![(0, None), (1, None), (2, None)];
    for (first, dtype) in [I8, I16, F32, F64, ComplexF64].into_iter().enumerate() {
        let inputs = &[("abc", dtype), ("ac", dtype), ("c", dtype)];
        let problem = Problem { inputs, outputs: &["abc"; 3], program, ..COPY };
        let shapes =
            [[401, 3, 3], [150, 7, 2], [2, 5, 333], [33, 2, 23], [3, 900, 5], [1, 1, 2777]];
        for (seed, extents) in (100 * first as u64..).zip(shapes.iter().cycle().take(24)) {
            problem.check(extents, seed);
        }
    }
}

#[test]
fn broadcasts_into_several_outputs() {
    check_shapes(Problem {
        inputs: &[("abc", F32), ("c", F32), ("ab", F16), ("", F32), ("b", F32)],
        outputs: &["abc"; 4],
        program: &|push| {
            let widened = push(Cast(F32, 2));
            let unscaled = push(Scale { scalar: 1, value: widened });
            let product = push(Binary(Mul, 0, 1));
            let difference = push(Binary(Sub, 4, product));
            let is_greater = push(Binary(Greater, difference, unscaled));
            let chosen = push(Select(is_greater, unscaled, 3));
            let narrowed = push(Cast(I8, chosen));
            vec![(difference, None), (narrowed, None), (unscaled, None), (3, None)]
        },
        ..COPY
    });
}

#[test]
fn exchanges_and_updates_in_place() {
    check_shapes(Problem {
        inputs: &[("abc", F32); 3],
        outputs: &["abc"; 3],
        program: &|push| {
            let sum = push(Binary(Add, 0, 2));
            vec![(sum, None), (push(Scale { scalar: 1, value: 0 }), None), (1, None)]
        },
        is_in_place: true,
        ..COPY
    });
}

#[test]
fn replays_the_tiles_of_long_lines() {
    let program = &|push: Push<'_>| {
        let product = push(Binary(Mul, 0, 2));
        let sum = push(Binary(Add, product, 1));
        let is_greater = push(Binary(Greater, sum, 3));
        let chosen = push(Select(is_greater, 0, sum));
        vec![
            (push(Scale { scalar: 1, value: chosen }), None),
            (push(Cast(I16, sum)), None),
            (0, None),
        ]
    };
    let inputs = &[("abc", F32), ("ac", F32), ("ab", F32), ("", F32)];
    let problem = Problem { inputs, outputs: &["abc"; 3], program, ..COPY };
    for (seed, length) in (0..).zip([8192, 9001, 12_288, 20_011]) {
        problem.check(&[2, 3, length], 0);
        problem.check(&[1, 2, length], seed);
    }
    let program = &|push: Push<'_>| vec![(push(Binary(Sub, 0, 1)), None), (1, None)];
    let inputs = &[("abc", F64); 2];
    Problem { inputs, outputs: &["abc"; 2], program, is_in_place: true, ..COPY }
        .check(&[1, 1, 20_011], 0);
}

#[test]
fn streams_tiles_of_scattered_cache_lines() {
    let labels = "abcdefghijklmnop";
    let input: Vec<u32> = (0..1 << labels.len()).collect();
    for order in ["mbijfpdnceklogha", "kdpbmafnhcoigjle"] {
        let nest =
            Problem { inputs: &[(labels, I32)], outputs: &[order], ..COPY }.nest(&[2; 16], 0);
        let source = |place: usize| -> u32 {
            let bits = order.bytes().rev().enumerate().filter(|(bit, _)| place >> bit & 1 == 1);
            bits.map(|(_, label)| 1 << (b'p' - label)).sum()
        };
        let expected: Vec<_> =
            (0..input.len()).flat_map(|place| source(place).to_ne_bytes()).collect();
        for isa in Isa::available() {
            let mut plan = LoopPlan::new(&nest, &|| 1, None, isa).unwrap();
            plan.streams = true;
            // Only an aligned output takes that path.
            let mut output = HostBuffer::zeroed(expected.len()).unwrap();
            let to = output.as_mut_slice().as_mut_ptr().expose_provenance();
            run(&plan, &[input.as_ptr().expose_provenance()], &[to]);
            assert!(output.as_slice() == expected, "{order}: {}", plan.describe());
        }
    }
}

#[test]
fn reduces_any_axes() {
    for (kept, reduced) in [("ab", "c"), ("b", "ac"), ("ac", "b"), ("c", "ab"), ("", "abc")] {
        check_shapes(Problem {
            inputs: &[("abc", F32), ("ca", F32), (kept, F32)],
            outputs: &[kept; 3],
            reduced,
            program: &|push| {
                let product = push(Binary(Mul, 0, 1));
                let dot = push(Reduce(ReductionOp::Sum, product));
                let unread = push(LoadUnlessZero { input: 2, scalar: 0 });
                let addend = push(LoadUnlessZero { input: 2, scalar: 2 });
                let whole = push(Cast(I32, 0));
                let least = push(Reduce(ReductionOp::Min, whole));
                let repeated = push(Reduce(ReductionOp::Sum, addend));
                vec![(push(Binary(Add, dot, unread)), None), (least, None), (repeated, None)]
            },
            ..COPY
        });
    }
}

#[test]
fn reduces_short_lines_of_every_length_and_size() {
    let lengths = (2..20).chain([31, 33, 63, 65]);
    for (length, dtype) in
        lengths.flat_map(|length| [I8, I16, F32, F64, I64].map(|dtype| (length, dtype)))
    {
        let reduction = if dtype.size() < 4 { ReductionOp::Max } else { ReductionOp::Sum };
        let program = &|push: Push<'_>| vec![(push(Reduce(reduction, 0)), None)];
        let inputs = &[("abc", dtype)];
        for (kept, reduced) in [("ab", "c"), ("b", "ac"), ("ac", "b")] {
            let problem = Problem { inputs, outputs: &[kept], reduced, program, ..COPY };
            problem.check(&[2, 390 / length + length % 7, length], 0);
            problem.check(&[1, 67, length], 0);
        }
    }
}

#[test]
fn reduces_neighbouring_rows_side_by_side() {
    let program = &|push: Push<'_>| {
        let shifted = push(Binary(Sub, 0, 1));
        vec![(push(Reduce(ReductionOp::Sum, shifted)), None)]
    };
    for (kept, reduced) in [("bd", "ac"), ("ac", "bd"), ("db", "ac")] {
        let inputs = &[("abcd", F32), (kept, F32)];
        for extents in [[19, 5, 21, 23], [3, 7, 131, 3], [18, 9, 6, 70]] {
            Problem { inputs, outputs: &[kept], reduced, program, ..COPY }.check(&extents, 0);
        }
    }
}

#[test]
fn sums_what_exceeds_the_caches_in_large_tiles() {
    let program = &|push: Push<'_>| vec![(push(Reduce(ReductionOp::Sum, 0)), None)];
    for (kept, reduced, extents) in [
        ("", "abc", [1, 1, 300_007]),
        ("ab", "c", [1, 40_001, 7]),
        ("b", "ac", [3, 301, 311]),
        ("ac", "b", [3, 301, 311]),
        ("c", "ab", [1, 5, 60_001]),
    ] {
        Problem { outputs: &[kept], reduced, program, ..COPY }.check(&extents, 0);
    }
}

#[test]
fn passes_over_rows_several_times() {
    let program = &|push: Push<'_>| {
        let greatest = push(Reduce(ReductionOp::Max, 0));
        let shifted = push(Binary(Sub, 0, greatest));
        let sum = push(Reduce(ReductionOp::Sum, shifted));
        let scaled = push(Scale { scalar: 2, value: sum });
        let is_greatest = push(Binary(Equal, 0, greatest));
        let (position, beyond) = (push(Counter(1)), push(Constant(I64, 1 << 40)));
        let candidate = push(Select(is_greatest, position, beyond));
        let first = push(Reduce(ReductionOp::Min, candidate));
        vec![(push(Binary(Add, shifted, scaled)), None), (first, None)]
    };
    let problem = Problem { outputs: &["abc", "ac"], reduced: "b", program, ..COPY };
    check_shapes(problem);
    check_shapes(Problem { outputs: &["abc", "a"], reduced: "bc", ..problem });
    check_shapes(Problem {
        outputs: &["abc"],
        program: &|push| program(push)[..1].to_vec(),
        is_in_place: true,
        ..problem
    });
    problem.check(&[1, 150_001, 1], 0);
}

#[test]
fn gathers_and_scatters_only_rows_that_exist() {
    for indices in ["", "a", "bc"] {
        check_shapes(Problem {
            inputs: &[(indices, I32), ("abc", F64), ("b#c", F64)],
            outputs: &["abc", "#abc"],
            program: &|push| {
                let row = push(Cast(I64, 0));
                vec![(push(Gather { input: 2, row }), None), (1, Some(row))]
            },
            ..COPY
        });
    }
}

#[test]
fn workspace_is_bounded_and_obeys_a_cap() {
    let nest = Problem { outputs: &["cba"], ..COPY }.nest(&[3000, 3000, 3000], 0);
    let bytes = |cap| LoopPlan::new(&nest, &|| 4, cap, Isa::current()).unwrap().workspace_bytes();
    assert!((100_000..4 * Caches::current().second).contains(&bytes(None)));
    assert!((1..=100_000).contains(&bytes(Some(100_000))));

    let program = &|push: Push<'_>| vec![(push(Reduce(ReductionOp::Sum, 0)), None)];
    let inputs = &[("ab", ComplexF64)];
    for width in 2..70 {
        let sums = Problem { inputs, outputs: &["b"], reduced: "a", program, ..COPY };
        let plan = LoopPlan::new(&sums.nest(&[1 << 40, width], 0), &|| 1, Some(0), Isa::current());
        assert_eq!(plan.unwrap().workspace_bytes(), 0);
    }

    let program =
        &|push: Push<'_>| vec![((0..999).fold(0, |x, _| push(Binary(Greater, x, x))), None)];
    let nest = Problem { program, ..COPY }.nest(&[2, 2, 2], 0);
    let refusal = LoopPlan::new(&nest, &|| 1, Some(0), Isa::current()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
}
