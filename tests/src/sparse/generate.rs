//! Seeded block-sparse operations.

use cutensor::DType::{self, BF16, Bool, ComplexF32, ComplexF64, F16, F32, F64, I8, I32, I64};
use cutensor::UnaryOp;
use fastrand::Rng;
use num_complex::Complex64;

use super::{Sparse, SparseCase};
use crate::Value;
use crate::generate::Features;

const PLAIN_EQUATIONS: [&str; 5] =
    ["ij,jk->ik", "aib,bja->ji", "zij,kzj->kiz", "i,jk->jik", "ij,j->i"];
const OTHER_PAIRS: [&str; 4] = ["ij,ij->", "iij,jk->ki", "ij,jkl->k", ",ij->ji"];
const OTHER_COUNTS: [&str; 10] = [
    "ijk->kij",
    "ij->ij",
    "ii->",
    "iji->ji",
    "ijk->j",
    "ij,jk,kl->li",
    "ij,jk,ki,i->i",
    "iij,jkl,m,k->m",
    "ab,bc,cd,da->",
    "ab,ba,ab,bc,c,ca,ac,a,cb,b->ca",
];

/// The sections of each letter, and how far tensors stray from what cuTENSOR takes.
struct Generator {
    rng: Rng,
    sections: Vec<Vec<usize>>,
    is_plain: bool,
}

impl SparseCase {
    /// A seeded product of two tensors.
    pub fn random(seed: u64, features: Features) -> Self {
        let plain = features == Features::Cutensor;
        let equations = [&PLAIN_EQUATIONS[..], if plain { &[] } else { &OTHER_PAIRS }].concat();
        let dtypes = [F32, F64, ComplexF32, ComplexF64, F16, BF16, I32, I8, I64, Bool];
        let dtype = dtypes[seed as usize % if plain { 4 } else { dtypes.len() }];
        Generator::new(seed, features, 3).case(&equations, dtype)
    }

    /// A seeded sum of products of one factor, or of several, with coefficients and dense tensors.
    pub fn algebra(seed: u64, dtype: DType) -> Self {
        let mut generator = Generator::new(seed, Features::All, 2);
        let case =
            generator.case(&[&OTHER_COUNTS[..], &OTHER_PAIRS, &PLAIN_EQUATIONS].concat(), dtype);
        generator.embellished(case)
    }

    /// A seeded operation whose blocks span several vectors and tiles.
    pub fn tiled(seed: u64, dtype: DType) -> Self {
        let mut generator = Generator::new(seed, Features::All, 3);
        let equations = [
            "ij,jk->ik",
            "ij,kj->ik",
            "ji,jk->ki",
            "aij,jab->bi",
            "ab,ibj->iaj",
            "ij,j->i",
            "iaj->jai",
            "ij->i",
        ];
        let mut long = [b'i', b'j', b'k'];
        generator.rng.shuffle(&mut long);
        for (letter, most) in long.into_iter().zip([150, 20, 8]) {
            let extents = &mut generator.sections[usize::from(letter - b'a')];
            extents.truncate(2);
            extents.iter_mut().for_each(|extent| *extent = generator.rng.usize(1..=most));
        }
        let case = generator.case(&equations, dtype);
        if seed.is_multiple_of(3) { generator.embellished(case) } else { case }
    }
}

impl Generator {
    fn new(seed: u64, features: Features, longest: usize) -> Self {
        let mut rng = Rng::with_seed(seed).fork();
        let section = |rng: &mut Rng| if rng.u8(..8) == 0 { 0 } else { rng.usize(1..=longest) };
        let sections = (b'a'..=b'z')
            .map(|_| (0..rng.usize(1..4)).map(|_| section(&mut rng)).collect())
            .collect();
        Self { rng, sections, is_plain: features == Features::Cutensor }
    }

    fn tensor(&mut self, labels: &str, dtype: DType) -> Sparse {
        let rng = &mut self.rng;
        let sections: Vec<_> =
            labels.bytes().map(|label| self.sections[usize::from(label - b'a')].clone()).collect();
        let mut blocks = sections.iter().fold(vec![vec![]], |blocks: Vec<Vec<usize>>, axis| {
            let longer =
                |block: Vec<usize>| (0..axis.len()).map(move |s| [&block[..], &[s]].concat());
            blocks.into_iter().flat_map(longer).collect()
        });
        let density = rng.u8(4..=10);
        blocks.retain(|_| rng.u8(..8) < density);
        rng.shuffle(&mut blocks);
        let mut tensor = Sparse::new(labels, sections, blocks, dtype, rng);
        if rng.u8(..3) == 0 {
            tensor.scatter(!self.is_plain && rng.bool(), rng);
        }
        tensor
    }

    fn case(&mut self, equations: &[&str], dtype: DType) -> SparseCase {
        let (factors, result) =
            equations[self.rng.usize(..equations.len())].split_once("->").unwrap();
        let mut inputs: Vec<_> =
            factors.split(',').map(|labels| self.tensor(labels, dtype)).collect();
        if !self.is_plain && self.rng.u8(..4) == 0 {
            inputs[0] = self.tensor(&inputs[0].labels, dtype.real());
        }
        let (output, addend) =
            (self.tensor(result, dtype), self.rng.u8(..if self.is_plain { 3 } else { 4 }));
        match addend {
            0 => {}
            1 | 2 => inputs.push(output.clone()),
            _ => inputs.push(self.tensor(&String::from_iter(result.chars().rev()), dtype)),
        }
        if let Some(c) = inputs.last_mut().filter(|_| addend == 2) {
            c.draw_values(&mut self.rng);
        }
        for input in inputs.iter_mut().filter(|_| !self.is_plain && self.rng.u8(..3) == 0) {
            input.unary = UnaryOp::Conjugate;
        }
        let scalar = |_| if dtype == Bool { 1.into() } else { self.rng.i32(1..4).into() };
        let scalars = (0..1 + usize::from(addend > 0)).map(scalar).collect();
        SparseCase { inputs, output, is_in_place: addend == 1, scalars }
    }

    /// Makes some tensors dense, and gives some coefficients.
    fn embellished(&mut self, mut case: SparseCase) -> SparseCase {
        let (rng, is_in_place, factors) = (&mut self.rng, case.is_in_place, case.factors());
        for (index, tensor) in case.inputs.iter_mut().chain([&mut case.output]).enumerate() {
            if rng.u8(..4) == 0 && (index < factors || !is_in_place) {
                // Rows lie apart, and perhaps backwards.
                let (dense, gap, sign) =
                    (tensor.zeros(), rng.isize(1..3), if rng.bool() { 1 } else { -1 });
                let mut strides = dense.strides;
                strides.iter_mut().take(1).for_each(|stride| *stride *= gap * sign);
                let last = dense.extents.first().map_or(0, |extent| extent.saturating_sub(1));
                let offset = strides.first().map_or(0, |stride| (-stride).max(0) as usize * last);
                tensor.as_dense = Some((strides, offset));
                tensor.draw_values(rng);
            }
            let turn = if tensor.buffer.dtype.is_complex() {
                Value::Complex(Complex64::I)
            } else {
                2.into()
            };
            let count = if tensor.as_dense.is_some() { 1 } else { tensor.blocks.len() };
            if rng.u8(..3) == 0 {
                tensor.coefficients =
                    (0..count).map(|_| [1.into(), (-1).into(), turn][rng.usize(..3)]).collect();
            }
        }
        case
    }
}
