//! The loop that a physicist would write: a call of `dgemm` for each pair of blocks, with no transposition.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use cutensor::BlockSparseDescriptor;
use libloading::Library;

type Gemm = unsafe extern "C" fn(
    i32,
    i32,
    i32,
    i64,
    i64,
    i64,
    f64,
    *const f64,
    i64,
    *const f64,
    i64,
    f64,
    *mut f64,
    i64,
);

const ROW_MAJOR: i32 = 101;
const AS_IT_IS: i32 = 111;

pub struct Blas {
    gemm: Gemm,
    _library: Library,
}

/// A product of packed row-major matrices.
pub struct Call {
    /// The rows, the columns and the depth.
    extents: [usize; 3],
    offsets: [usize; 3],
    accumulates: bool,
}

impl Blas {
    /// Opens the OpenBLAS of NumPy's wheel, and holds it to one thread.
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: the user names a BLAS, in which these symbols have these signatures.
        unsafe {
            let library = Library::new(path)?;
            library.get::<unsafe extern "C" fn(i32)>("scipy_openblas_set_num_threads64_")?(1);
            Ok(Self { gemm: *library.get("scipy_cblas_dgemm64_")?, _library: library })
        }
    }

    pub fn run(&self, calls: &[Call], a: &[f64], b: &[f64], c: &mut [f64]) {
        for &Call { extents: [m, n, k], offsets, accumulates } in calls {
            let (a, b, c) = (
                &a[offsets[0]..][..m * k],
                &b[offsets[1]..][..k * n],
                &mut c[offsets[2]..][..m * n],
            );
            let ([m, n, k], beta) = ([m, n, k].map(|it| it as i64), f64::from(accumulates));
            // SAFETY: each slice holds its matrix.
            unsafe {
                (self.gemm)(
                    ROW_MAJOR,
                    AS_IT_IS,
                    AS_IT_IS,
                    m,
                    n,
                    k,
                    1.0,
                    a.as_ptr(),
                    k,
                    b.as_ptr(),
                    n,
                    beta,
                    c.as_mut_ptr(),
                    n,
                )
            };
        }
    }
}

/// The calls for one of the [equations](super::EQUATIONS). They rely on each section of a site having
/// extent 1.
pub fn calls(
    step: usize,
    factors: [&BlockSparseDescriptor; 2],
    result: &BlockSparseDescriptor,
) -> Vec<Call> {
    let terms: Vec<_> =
        super::EQUATIONS[step].split([',', '-', '>']).filter(|it| !it.is_empty()).collect();
    let shared: Vec<_> = terms[0]
        .char_indices()
        .filter_map(|(axis, label)| Some([axis, terms[1].find(label)?]))
        .collect();
    let (mut calls, mut begun) = (vec![], HashSet::new());
    // The outer loop is over the large factor, whose block then stays in the cache.
    let large = usize::from(step < 3);
    for (outer, inner) in factors[large]
        .blocks()
        .iter()
        .flat_map(|it| factors[1 - large].blocks().iter().map(move |other| (it, other)))
    {
        let blocks @ [a, b] = if large == 0 { [outer, inner] } else { [inner, outer] };
        if shared.iter().any(|axes| a.coordinates()[axes[0]] != b.coordinates()[axes[1]]) {
            continue;
        }
        let section = |label| {
            (0..2).find_map(|side| Some(blocks[side].coordinates()[terms[side].find(label)?]))
        };
        let Some(c) = result.block(&Vec::from_iter(terms[2].chars().filter_map(section))) else {
            continue;
        };
        // The last product sums an outer axis of both factors too, which takes a call for each position.
        let rounds = if step == 3 { a.tensor().extents()[0] } else { 1 };
        let [a_size, b_size] = blocks.map(|it| it.tensor().element_count() / rounds);
        let depth =
            shared.iter().map(|axes| a.tensor().extents()[axes[0]]).product::<usize>() / rounds;
        calls.extend((0..rounds).map(|round| Call {
            extents: [a_size / depth, b_size / depth, depth],
            offsets: [a.offset() + round * a_size, b.offset() + round * b_size, c.offset()],
            accumulates: !begun.insert(c.offset()),
        }));
    }
    calls
}
