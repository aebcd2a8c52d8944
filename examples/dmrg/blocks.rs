//! Tensors that conserve the number of up spins.
//!
//! Section `n` of a bond has the states with `n` up spins to its left, and is empty if there are none.
//! Section 0 of a site's spin is down, and section 1 is up. So a site's blocks are `[n, s, n + s]`.

use anyhow::{Context, Result, anyhow};
use cutensor::{BlockSparseDescriptor, DType, Device, OperationDescriptor, Plan, Tensor};
use faer::MatRef;

use crate::Direction;

pub const SPIN: [usize; 2] = [1, 1];

/// Singular values below this carry a weight that no `f64` energy would show.
const CUTOFF: f64 = 1e-9;

/// A block-sparse tensor.
pub struct Blocks {
    pub pattern: BlockSparseDescriptor,
    pub values: Tensor,
}

/// All the blocks that `sites` neighbouring sites between two bonds can have.
pub fn pattern(left: &[usize], sites: usize, right: &[usize]) -> Result<BlockSparseDescriptor> {
    let mut blocks = Vec::new();
    for (before, spins) in
        (0..left.len()).flat_map(|n| (0..1 << sites).map(move |it: usize| (n, it)))
    {
        let after = before + spins.count_ones() as usize;
        if left[before] > 0 && right.get(after).is_some_and(|&states| states > 0) {
            let spins = (0..sites).map(|site| spins >> site & 1);
            blocks.push(Vec::from_iter([before].into_iter().chain(spins).chain([after])));
        }
    }
    let sections = [vec![left], vec![&SPIN; sites], vec![right]].concat();
    Ok(BlockSparseDescriptor::new(sections, blocks, DType::F64)?)
}

/// The plan of an einsum, and the blocks of its result: those given, or else all that it reaches.
pub fn plan(
    equation: &str,
    operands: &[&Blocks],
    result: Option<BlockSparseDescriptor>,
) -> Result<(Plan, BlockSparseDescriptor)> {
    let patterns: Vec<_> = operands.iter().map(|it| it.pattern.clone()).collect();
    let mut operation = OperationDescriptor::block_sparse_einsum(equation, &patterns)?;
    if let Some(result) = result {
        operation = operation.with_output_blocks(result)?;
    }
    let result = operation.output_blocks().context("the operation is block-sparse")?.clone();
    Ok((operands[0].values.device().plan(&operation)?, result))
}

pub fn einsum(
    equation: &str,
    operands: &[&Blocks],
    result: Option<BlockSparseDescriptor>,
) -> Result<Blocks> {
    let (plan, pattern) = plan(equation, operands, result)?;
    Ok(Blocks { pattern, values: plan.run(operands.iter().map(|it| &it.values))? })
}

impl Blocks {
    /// The blocks of `pattern`, from a dense tensor.
    pub fn of(dense: Tensor, pattern: BlockSparseDescriptor) -> Result<Self> {
        let whole =
            Self { pattern: BlockSparseDescriptor::dense(dense.descriptor()), values: dense };
        einsum("...", &[&whole], Some(pattern))
    }

    pub fn bonds(&self) -> [&[usize]; 2] {
        [0, self.pattern.rank() - 1].map(|axis| &self.pattern.sections()[axis][..])
    }

    /// The two sites of a pair, with the weights on the one that the sweep moves towards.
    pub fn split(&self, direction: Direction, most_states: usize) -> Result<[Self; 2]> {
        let (cpu, [left, right]) = (Device::cpu_serial(), self.bonds());
        let values = self.values.to_device(&cpu)?;
        // The pair is block diagonal in the new bond's sections. In each, these are the first row of
        // each spin of the first site, and the first column of each spin of the second.
        let states = |bond: &[usize], section: Option<usize>| {
            section.and_then(|it| bond.get(it)).map_or(0, |it| *it)
        };
        let rows = |n: usize| {
            [0, states(left, Some(n)), states(left, Some(n)) + states(left, n.checked_sub(1))]
        };
        let columns = |n: usize| {
            [0, states(right, Some(n)), states(right, Some(n)) + states(right, Some(n + 1))]
        };
        let matrices =
            (0..=left.len()).map(|n| Tensor::zeros(&cpu, &[rows(n)[2], columns(n)[2]], DType::F64));
        let mut matrices = matrices.collect::<Result<Vec<_>, _>>()?;
        for block in self.pattern.blocks() {
            let (&[before, s, t, _], &[height, _, _, width]) =
                (block.coordinates(), block.tensor().extents())
            else {
                continue;
            };
            let n = before + s;
            let window = matrices[n].view_mut().narrow(0, rows(n)[s], height)?.narrow(
                1,
                columns(n)[t],
                width,
            )?;
            let block = values.view().block(&self.pattern, block.coordinates())?;
            cpu.einsum_into("astb->ab", [block], window, 1, 0)?;
        }
        let decompose = |matrix: &Tensor| {
            let (values, extents) = (matrix.as_slice::<f64>()?, matrix.extents());
            let svd = MatRef::from_row_major_slice(values, extents[0], extents[1]).thin_svd();
            svd.map_err(|error| anyhow!("the SVD failed: {error:?}"))
        };
        let svds = matrices.iter().map(decompose).collect::<Result<Vec<_>>>()?;

        let mut weights = Vec::new();
        for (n, svd) in svds.iter().enumerate() {
            weights.extend(
                svd.S().column_vector().iter().filter(|&&it| it > CUTOFF).map(|&it| (it, n)),
            );
        }
        weights.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut middle = vec![0; svds.len()];
        weights.iter().take(most_states).for_each(|&(_, n)| middle[n] += 1);

        let weight =
            |n: usize, state: usize, side| if side == direction { svds[n].S()[state] } else { 1.0 };
        let first = self.site(left, &middle, |[_, s, n], row, state| {
            svds[n].U()[(rows(n)[s] + row, state)] * weight(n, state, Direction::Left)
        });
        let second = self.site(&middle, right, |[n, t, _], state, column| {
            svds[n].V()[(columns(n)[t] + column, state)] * weight(n, state, Direction::Right)
        });
        Ok([first?, second?])
    }

    /// A site on this tensor's device, from the element at each row and column of each block.
    fn site(
        &self,
        left: &[usize],
        right: &[usize],
        element: impl Fn([usize; 3], usize, usize) -> f64,
    ) -> Result<Self> {
        let (pattern, mut values) = (pattern(left, 1, right)?, Vec::new());
        for block in pattern.blocks() {
            let at @ [before, _, after] = block.coordinates().try_into()?;
            for row in 0..left[before] {
                values.extend((0..right[after]).map(|column| element(at, row, column)));
            }
        }
        Ok(Self {
            pattern,
            values: Tensor::from_slice(self.values.device(), &[values.len()], &values)?,
        })
    }
}
