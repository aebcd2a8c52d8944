//! Each family against plain loops, at sizes that cross packs, tiles and stages.

use cutensor_core::DType::{self, *};
use cutensor_core::work::Work;
use cutensor_core::{ComputeType, OperationDescriptor, UnaryOp};
use cutensor_cuda::Target;
use fastrand::Rng;

use super::check::{check, check_arrays};
use super::{Input, Outcome, Run};
use crate::array::Array;
use crate::works::{Space, arrays, sum_product};

/// Also asserts that shared memory has no bank conflict, and returns the share of the moved
/// bytes of global memory that was asked for.
#[track_caller]
fn check_profiled(equation: &str, space: Space, dtype: DType, family: &str) -> f64 {
    let (factors, output) = arrays(equation, space, dtype);
    let Outcome { report, why, .. } = check_arrays(factors, output, family, true);
    assert!(report.worst_bank_conflict <= 1, "{equation} in {dtype}, {why}: {report:?}");
    report.global_bytes_requested as f64 / report.global_bytes_moved as f64
}

#[test]
#[ignore = "needs NVRTC"]
fn element_wise_tails_and_misaligned_pointers() {
    for dtype in [U8, F16, F32, F64, ComplexF64] {
        for (length, input_shift, output_shift) in [(2, 0, 0), (4099, 0, 0), (67, 1, 0), (67, 0, 3)]
        {
            let array = Array::new("i", &[('i', length)], dtype);
            let factors = vec![array.clone(), array.clone().shifted(input_shift)];
            check_arrays(factors, array.shifted(output_shift), "element-wise", false);
        }
    }
    check("->", &[], F32, "element-wise");
}

#[test]
#[ignore = "needs NVRTC"]
fn element_wise_strides_and_mixed_types() {
    let space = [('i', 3), ('j', 5), ('k', 37)];
    let array = |letters, dtype| Array::new(letters, &space, dtype);
    let reversed_and_windowed =
        vec![array("ijk", F32).strided(&[-400, 80, -1]), array("jk", F32).strided(&[1, 1])];
    check_arrays(
        reversed_and_windowed,
        array("ijk", F32).strided(&[-200, 40, 1]),
        "4 elements",
        false,
    );
    check_arrays(vec![array("ik", U8), array("j", F16)], array("ijk", F64), "2 elements", false);
    check_arrays(
        vec![array("k", I8).strided(&[3])],
        array("k", I8).strided(&[-2]),
        "one element",
        false,
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn rows_that_begin_inside_a_pack() {
    for (dtype, width) in [(U8, 16), (F16, 8), (F32, 4), (F64, 2)] {
        let (short, long) =
            ([('i', 5), ('j', 3), ('k', 7)], [('i', 3), ('j', 3), ('k', 32 * width + 1)]);
        check("jik,k,i->ijk", &short, dtype, "across the ends of rows");
        check("jik,k->ijk", &long, dtype, "after a short head");
        check("ijk,k->j", &long, dtype, "after a short head");
    }
    let space = [('i', 9), ('j', 37)];
    let array = |letters| Array::new(letters, &space, F32);
    for (shift, pitch) in [(0, -39), (1, 37), (3, 5 << 31 | 2)] {
        let rows = array("ij").strided(&[pitch, 1]).shifted(shift);
        check_arrays(vec![rows.clone(), array("j")], array("ij"), "across the ends", false);
        check_arrays(vec![rows.clone(), array("j")], array("i"), "after a short head", false);
        let window = rows.strided(&[2 * pitch + 1, 1]);
        check_arrays(vec![array("ij"), array("j")], window, "after a short head", false);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn tiles_fetch_packs_and_weave_their_columns() {
    let even = [('i', 72), ('j', 68), ('k', 12)];
    for equation in ["ik,kj->ij", "ki,jk->ij"] {
        for dtype in [I8, F16, F32, F64] {
            check_profiled(equation, &even, dtype, "tiled");
        }
        let (factors, output) = arrays(equation, &even, F32);
        let shifted = factors.into_iter().map(|factor| factor.shifted(1)).collect();
        check_arrays(shifted, output, "tiled", false);
    }
    // The output's fastest axis is whole runs of 8, padded to them, and padded to runs of 4.
    for (a, k) in [(16, 33), (23, 40), (11, 520)] {
        check_profiled("akb,ck->cba", &[('a', a), ('b', 7), ('c', 6), ('k', k)], F32, "tiled");
    }
    let (factors, output) = arrays("ik,kj->ij", &[('i', 116), ('j', 115), ('k', 512)], F32);
    let factors: Vec<_> =
        factors.into_iter().map(|factor| factor.filled(|at| at['k'] as i64 % 3)).collect();
    let run = Run { target: Target::new(90, 2), scalars: &[1.into()], ..Run::new(&factors) };
    let outcome = run.run(&sum_product(&factors, None, &output), &[output]);
    assert!(outcome.why.contains("4 parts, 128x128"), "{}", outcome.why);
    outcome.outputs[0].assert_is(|_| 171 + 4 * 170);
    // Columns are stored singly, and still read from shared memory four at a time.
    let space = [('i', 70), ('a', 9), ('b', 15), ('k', 5)];
    check_profiled("ik,akb->iab", &space, F32, "128x128");
    check_profiled("ik,abk->aib", &space, F32, "128x128");
}

#[test]
#[ignore = "needs NVRTC"]
fn transposes_are_coalesced_and_free_of_bank_conflicts() {
    for dtype in [U8, BF16, F32, F64, ComplexF64] {
        assert_eq!(check_profiled("ij->ji", &[('i', 96), ('j', 64)], dtype, "transposing"), 1.0);
        check("bij->bji", &[('b', 2), ('i', 67), ('j', 35)], dtype, "transposing");
    }
    for dtype in [F32, F64] {
        for equation in ["pc->cp", "cp->pc"] {
            assert!(check_profiled(equation, &[('p', 1200), ('c', 3)], dtype, "transposing") > 0.9);
        }
    }
    let twos: Vec<_> = ('a'..='l').map(|letter| (letter, 2)).collect();
    assert_eq!(check_profiled("abcdefghijkl->lkjihgfedcba", &twos, F32, "transposing"), 1.0);
    // Here both sides want some axes, and two warps of a block share a sector.
    assert!(check_profiled("abcdefghijkl->gblaejchfkdi", &twos, F32, "transposing") >= 0.5);
    check("ijk,kij->kji", &[('i', 33), ('j', 7), ('k', 18)], I16, "transposing");
    check("abcd->dcba", &[('a', 36), ('b', 3), ('c', 2), ('d', 40)], F32, "4 elements");
    check("ij,ij->ji", &[('i', 33), ('j', 45)], F32, "transposing");
}

#[test]
#[ignore = "needs NVRTC"]
fn reductions_by_every_size_of_team() {
    for (rows, length, team) in [
        (300, 4, "a thread"),
        (70, 29, "8 threads"),
        (70, 700, "32 threads"),
        (3, 2001, "128 threads"),
        (1, 17_003, "1024 threads"),
        (2, 33_001, "second stage"),
    ] {
        check("ij->i", &[('i', rows), ('j', length)], F32, team);
    }
    for (length, columns, team) in [
        (3, 1030, "a thread"),
        (70, 36, "32 threads"),
        (70, 37, "8 threads"),
        (2100, 37, "second stage"),
    ] {
        check("ij->j", &[('i', length), ('j', columns)], F32, team);
    }
    for dtype in [Bool, I8, F16, U64, ComplexF64] {
        check("ijk,k->j", &[('i', 5), ('j', 3), ('k', 131)], dtype, "along");
        check("ijk->ki", &[('i', 2), ('j', 150), ('k', 19)], dtype, "across");
    }
    check("bij->bj", &[('b', 3), ('i', 500), ('j', 3)], F32, "across");
    check("ii->", &[('i', 50)], F64, "one element");
}

#[test]
#[ignore = "needs NVRTC"]
fn reductions_read_whole_sectors_either_way() {
    for equation in ["ij->i", "ij->j"] {
        assert!(check_profiled(equation, &[('i', 128), ('j', 256)], F32, "row kernel") > 0.9);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn tiled_contractions() {
    let ragged = [('i', 67), ('j', 35), ('k', 19)];
    for equation in ["ik,kj->ij", "ki,jk->ij"] {
        for dtype in [I8, F32, F64, ComplexF64] {
            check_profiled(equation, &ragged, dtype, "tiled");
        }
        check_profiled(equation, &[('i', 131), ('j', 70), ('k', 3)], I32, "128x128");
        check_profiled(equation, &[('i', 20), ('j', 9), ('k', 600)], F32, "second stage");
    }
    check("ik,kj->ji", &ragged, Bool, "tiled");
    let space = [('a', 3), ('b', 2), ('c', 5), ('d', 7), ('e', 3), ('f', 4), ('g', 5)];
    check("bafce,gedbf->bcgad", &space, BF16, "tiled");
    check("bace,gefb->bcgaf", &space, U16, "tiled");
}

#[test]
#[ignore = "needs NVRTC"]
fn the_padding_of_a_tile_is_zero_whatever_the_operators() {
    let (factors, output) = arrays("ik,kj->ij", &[('i', 20), ('j', 20), ('k', 3)], F32);
    let factors: Vec<_> = factors.into_iter().map(|factor| factor.filled(|_| 0.5)).collect();
    let [a, b] = [0, 1].map(|side| factors[side].operand().with_unary(UnaryOp::Reciprocal));
    let operation = OperationDescriptor::contraction(
        a,
        b,
        None,
        output.tensor.clone(),
        &output.modes(),
        ComputeType::F32,
    );
    let run = Run { scalars: &[1.into()], ..Run::new(&factors) };
    let outcome = run.run(&Work::operation(operation.unwrap()).unwrap(), &[output]);
    assert!(outcome.why.contains("tiled"));
    outcome.outputs[0].assert_is(|_| 12);
}

#[test]
#[ignore = "needs NVRTC"]
fn batches_of_tiny_matrices() {
    let cubes = [('b', 300), ('i', 4), ('j', 4), ('k', 4)];
    for dtype in [F32, F64] {
        assert_eq!(check_profiled("bik,bkj->bij", &cubes, dtype, "batched"), 1.0);
    }
    let odd = [('a', 19), ('b', 15), ('i', 3), ('j', 5), ('k', 7)];
    for dtype in [Bool, I16, ComplexF32] {
        check("abki,bajk->abji", &odd, dtype, "batched");
    }
    check("ikb,kjb->ijb", &cubes, F32, "across");
}

#[test]
#[ignore = "needs NVRTC"]
fn offsets_past_32_bits_in_every_family() {
    const FAR: isize = 5 << 31;
    let space = [('b', 256), ('i', 34), ('j', 33), ('k', 3), ('l', 2), ('m', 2)];
    for (equation, strides, family) in [
        ("ij->ij", &[-FAR, 1][..], "element-wise"),
        ("ij->ji", &[FAR, -1], "transposing"),
        ("ij->j", &[FAR, 1], "row kernel"),
        ("ik,kj->ij", &[1, -FAR], "tiled"),
        ("blk,bkm->blm", &[FAR, 3, 1], "batched"),
    ] {
        let (mut factors, output) = arrays(equation, &space, I32);
        factors[0] = factors[0].clone().strided(strides);
        check_arrays(factors, output, family, false);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_zero_beta_touches_no_memory() {
    let space = [('i', 20), ('j', 21), ('k', 5)];
    for (equation, terms) in [("ij->ij", 1), ("kij->ij", 5), ("ijk->ij", 5), ("ik,kj->ij", 5)] {
        let (factors, output) = arrays(equation, &space, F32);
        let factors: Vec<_> = factors.into_iter().map(|factor| factor.filled(|_| 1)).collect();
        let mut run = Run { scalars: &[1.into(), 0.into()], ..Run::new(&factors) };
        run.inputs.push(Input::Absent);
        run.run(&sum_product(&factors, Some(&output), &output), &[output]).outputs[0]
            .assert_is(|_| terms);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn the_code_for_other_architectures_agrees() {
    let space = [('i', 40), ('j', 37), ('k', 9)];
    for architecture in [75, 120] {
        for dtype in [BF16, I16] {
            for (equation, terms) in
                [("ij->ij", 1), ("ij->ji", 1), ("kij->ij", 9), ("ik,kj->ij", 9)]
            {
                let (factors, output) = arrays(equation, &space, dtype);
                let factors: Vec<_> =
                    factors.into_iter().map(|factor| factor.filled(|_| -3)).collect();
                let run = Run {
                    target: Target::new(architecture, 1),
                    scalars: &[2.into()],
                    ..Run::new(&factors)
                };
                let outcome = run.run(&sum_product(&factors, None, &output), &[output]);
                outcome.outputs[0].assert_is(|_| 2 * terms * (-3i32).pow(factors.len() as u32));
            }
        }
    }
}

/// `letters` in a random order, with some axes padded, reversed or stepped, at a random alignment.
fn random_layout(random: &mut Rng, letters: &str, space: Space, dtype: DType) -> Array {
    let mut letters: Vec<char> = letters.chars().collect();
    random.shuffle(&mut letters);
    let array = Array::new(&String::from_iter(letters), space, dtype);
    let (mut strides, mut step) = (Vec::new(), if random.u8(..8) == 0 { 2 } else { 1 });
    for &(_, extent) in array.axes.iter().rev() {
        strides.insert(0, if random.u8(..8) == 0 { -step } else { step });
        step = step * extent as isize + if random.u8(..4) == 0 { random.isize(1..5) } else { 0 };
    }
    array.strided(&strides).shifted(usize::from(random.u8(..4) == 0))
}

#[test]
#[ignore = "needs NVRTC"]
fn random_layouts_of_every_family() {
    // The longest extent of each letter, in turn.
    let shapes: [(&str, &[usize]); 8] = [
        ("abc->abc", &[70, 70, 6]),
        ("abcde,bd->abcde", &[9, 9, 9, 9, 9]),
        ("abc->a", &[20, 150, 20]),
        ("abcd,bc->ad", &[12, 30, 9, 40]),
        ("ac,cb->ab", &[140, 90, 12]),
        ("aebf,bfcd->acde", &[7, 30, 9, 5, 6, 20]),
        ("abd,adc->abc", &[600, 6, 6, 16]),
        ("abfde,abc->abcf", &[30, 30, 5, 3, 3, 4]),
    ];
    for (seed, (equation, longest)) in (0..24).zip(shapes.iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let mut extent = |longest: usize| {
            let extent = random.usize(longest / 3 + 1..=longest);
            if random.bool() { extent.next_multiple_of(4) } else { extent }
        };
        let space: Vec<_> = ('a'..).zip(longest.iter().map(|&longest| extent(longest))).collect();
        let dtype = *random.choice(DType::ALL).unwrap();
        let (inputs, output) = equation.split_once("->").unwrap();
        let factors = inputs
            .split(',')
            .map(|letters| random_layout(&mut random, letters, &space, dtype))
            .collect();
        println!("seed {seed}");
        check_arrays(factors, random_layout(&mut random, output, &space, dtype), "kernel", false);
    }
}
