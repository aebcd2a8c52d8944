//! Seeded products against the reference, on every kind of executor.

use cutensor::DType::{self, *};
use cutensor::{ComputeType, Mode, UnaryOp};
use cutensor_tapp::*;
use cutensor_tests::generate::{Data, fill, placed};
use cutensor_tests::{Array, Case, Formula, Operand, Passing, Value};
use fastrand::Rng;

use crate::calls::Target;

const CONTRACTION: &str = "ikjl,lmk->mij";

const EQUATIONS: [&str; 14] = [
    CONTRACTION,
    "lmk,ikjl->mij", // the factors exchanged
    "ikjl,lmk->jmi", // D permuted
    "ijk,kij->jik",  // Hadamard
    "ij,kl->ikjl",   // outer
    "ijk,kji->",     // to a scalar
    ",ijk->kij",     // by a scalar
    ",->",           // of scalars
    "k,ikj->ji",     // by a vector
    "xiky,kzj->ij",  // sums over one factor alone
    "ikik,kjj->ij",  // diagonals
    "ih,hj->jhi",    // Hadamard and free
    "hkg,gkh->gh",   // Hadamard and contracted
    "hik,kjh->ihj",  // all three
];

const TYPES: [DType; 6] = [F32, F64, ComplexF32, ComplexF64, F16, BF16];

#[derive(Clone, Copy, PartialEq)]
enum Placement {
    Whole,
    /// Part of each mode of a larger tensor.
    Window,
    /// A window of a tensor with more modes.
    Slice,
}

#[derive(Clone, Copy, PartialEq)]
enum Strides {
    Positive,
    Negative,
    Mixed,
    /// Zero along the first mode of each input.
    Zero,
}

#[derive(Clone, Copy)]
struct Recipe {
    equation: &'static str,
    /// Of A, B, C and D.
    types: [DType; 4],
    placement: Placement,
    strides: Strides,
    extents: (usize, usize),
}

const PLAIN: Recipe = Recipe {
    equation: CONTRACTION,
    types: [F32; 4],
    placement: Placement::Whole,
    strides: Strides::Positive,
    extents: (2, 4),
};

impl Recipe {
    /// Column-major, with poison between the elements.
    fn array(&self, rng: &mut Rng, dtype: DType, extents: &[usize], is_input: bool) -> Array {
        let (mut strides, mut pitch, mixed_sign) = (Vec::new(), 1, rng.usize(..2));
        for (axis, &extent) in extents.iter().enumerate() {
            pitch *= if self.placement == Placement::Slice { rng.isize(2..=3) } else { 1 };
            strides.push(match self.strides {
                Strides::Negative => -pitch,
                Strides::Mixed if axis % 2 == mixed_sign => -pitch,
                Strides::Zero if axis == 0 && is_input => 0,
                _ => pitch,
            });
            pitch *= extent as isize + isize::from(self.placement != Placement::Whole);
        }
        let shift = if self.placement == Placement::Whole { 0 } else { rng.usize(1..8) };
        placed(dtype, extents, &strides, shift)
    }

    fn case(&self, rng: &mut Rng) -> Case {
        let extents = [(); 128].map(|()| rng.usize(self.extents.0..=self.extents.1));
        let terms = self.equation.replace("->", ",");
        let terms = Vec::from_iter(terms.split(','));
        let [a, b, mut c, d] = [0, 1, 2, 3].map(|index| {
            let letters = terms[index.min(2)].bytes();
            let extents = Vec::from_iter(letters.clone().map(|it| extents[usize::from(it)]));
            let mut array = self.array(rng, self.types[index], &extents, index < 3);
            if index < 3 {
                fill(rng, &mut array, Data::Random);
            }
            let unary = if rng.bool() { UnaryOp::Conjugate } else { UnaryOp::Identity };
            let modes = letters.map(|letter| Mode::from(letter) - Mode::from(b'l')).collect();
            Operand { array, modes, unary, passing: Passing::View }
        });
        let (mut output, dtype) = (d.array, self.types[3]);
        if c.array.dtype == dtype && self.strides != Strides::Zero && rng.bool() {
            (output, c.passing) = (c.array.clone(), Passing::InPlace);
        }
        let mut scalars =
            Vec::from_iter([(); 2].map(|()| Data::Random.draw(rng, dtype).cast(dtype)));
        if rng.u8(..5) == 0 {
            scalars[1] = 0.into();
            c.array.positions().into_iter().for_each(|at| c.array.set(at, f64::NAN.into()));
        }
        let is_double = self.types.iter().any(|dtype| [F64, ComplexF64].contains(dtype));
        let compute = if is_double { ComputeType::F64 } else { ComputeType::F32 };
        let (formula, inputs) = (Formula::SumProduct(2), vec![a, b, c]);
        Case { formula, inputs, output, modes: d.modes, compute, scalars }
    }
}

/// Each recipe differs from the plain one in one way, but for the placements and strides.
fn recipes() -> Vec<Recipe> {
    let mut recipes = Vec::from(EQUATIONS.map(|equation| Recipe { equation, ..PLAIN }));
    for placement in [Placement::Whole, Placement::Window, Placement::Slice] {
        let all = [Strides::Positive, Strides::Negative, Strides::Mixed, Strides::Zero];
        recipes.extend(all.map(|strides| Recipe { placement, strides, ..PLAIN }));
    }
    recipes.extend(TYPES.map(|dtype| Recipe { types: [dtype; 4], ..PLAIN }));
    let mixed = [[F64, F32, F32, F32], [F16, F16, F32, F32], [F32, ComplexF32, F64, ComplexF64]];
    recipes.extend(mixed.map(|types| Recipe { types, ..PLAIN }));
    recipes.extend([(3, 3), (1, 2), (0, 1)].map(|extents| Recipe { extents, ..PLAIN }));
    recipes
}

/// Runs each recipe, and then this many that take their parts from several.
fn check_recipes(target: &Target, blends: usize) {
    let (rng, mut recipes) = (&mut Rng::with_seed(1), recipes());
    let count = recipes.len();
    for _ in 0..blends {
        let mut any = || recipes[rng.usize(..count)];
        let Recipe { placement, strides, .. } = any();
        let (equation, types, extents) = (any().equation, any().types, any().extents);
        recipes.push(Recipe { equation, types, placement, strides, extents });
    }
    for recipe in recipes {
        target.check(&recipe.case(rng), rng.i32(0..=1), TAPP_DEFAULT_PREC);
    }
    for (op_d, strides) in [(TAPP_IDENTITY, Strides::Mixed), (TAPP_CONJUGATE, Strides::Negative)] {
        let recipe = Recipe { types: [ComplexF64; 4], strides, ..PLAIN };
        target.check(&recipe.case(rng), op_d, TAPP_DEFAULT_PREC);
    }
}

fn check_precisions(target: &Target) {
    let rng = &mut Rng::with_seed(2);
    for (prec, dtype, compute) in [
        (0, F64, ComputeType::F32),
        (4, F16, ComputeType::F16),
        (5, F16, ComputeType::F32),
        (6, BF16, ComputeType::F32),
    ] {
        let case = Recipe { types: [dtype; 4], ..PLAIN }.case(rng);
        target.check(&Case { compute, ..case }, TAPP_IDENTITY, prec);
    }
    // (1 + e)² − (1 + 2e) is e², of which single precision keeps nothing.
    let e = 2f64.powi(-13);
    let [x, y] = [[1. + e, 1.], [1. + e, -1. - 2. * e]].map(|it| Array::new(F32, &[2], &it));
    let mut dot = Case::einsum("i,i->", [x.clone(), y]).accumulating(0);
    assert_eq!(target.run(&dot, TAPP_IDENTITY, 1).reals(), [e * e]);
    // By default, one double among the tensors is enough to ask for that.
    dot.inputs[0].array = Array::new(F64, &[2], &x.reals());
    assert_eq!(target.run(&dot, TAPP_IDENTITY, -1).reals(), [e * e]);
}

/// The suite's reference has no repeated label in an output.
fn check_diagonal_of_d(target: &Target) {
    let inputs = [Array::new(F64, &[2], &[2., 3.]), Array::new(F64, &[2], &[5., 7.])];
    let case = Case::einsum("i,i->ii", inputs).accumulating(Value::Real(2.));
    let found = target.run(&case, TAPP_IDENTITY, TAPP_DEFAULT_PREC);
    assert_eq!(found.reals(), [208., 99., 99., 219.]);
}

fn check_all(target: &Target, blends: usize) {
    check_recipes(target, blends);
    check_precisions(target);
    check_diagonal_of_d(target);
}

#[test]
fn on_the_cpu() {
    check_all(&Target::cpu(), 1500);
}

#[test]
fn on_threads_of_its_own() {
    let recipe =
        Recipe { equation: "ik,kj->ij", strides: Strides::Mixed, extents: (120, 130), ..PLAIN };
    let case = recipe.case(&mut Rng::with_seed(3));
    for threads in [1, 3] {
        Target::cpu_with_threads(threads).check(&case, TAPP_IDENTITY, TAPP_DEFAULT_PREC);
    }
}

#[test]
fn from_several_threads_on_one_executor() {
    let target = Target::cpu_with_threads(2);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| check_recipes(&target, 50));
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn on_the_simulator_with_nvrtc() {
    cutensor_simulator::run(|sim| {
        check_all(&Target::gpu(0), 12);
        let counters = sim.counters();
        assert!(counters.cutensor_executions > 0 && counters.kernel_launches > 0, "{counters:?}");
    });
}

#[test]
#[ignore = "needs a GPU"]
fn on_hardware() {
    check_all(&Target::gpu(0), 200);
}
