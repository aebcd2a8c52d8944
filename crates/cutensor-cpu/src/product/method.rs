//! Chooses how blocks are multiplied, and how large they are.

use cutensor_core::DType;
use cutensor_core::nest::{AxisRole, AxisSet, Product};
use cutensor_core::program::{Instruction, Value};

use super::coded::Coded;
use super::kernels::float::{FloatKernels, MOST_COLUMNS};
use super::kernels::{CHUNK, Code, IntegerKernels};
use super::place::Place;
use crate::Isa;

/// With no more columns than this, decoding codes again for each pass costs less than writing them out.
const FEW_COLUMNS: usize = 3 * MOST_COLUMNS;

/// The kernels for codes sum a row in one go, so this bounds both their rounding and their scratch memory.
const LONGEST_ROW: usize = 1 << 16;

/// A block costs about as much to set up as this many elements do to read.
const LEAST_BLOCK_LEN: usize = 2048;

/// A gathered factor is read where it lies if each of its rows has this many bytes; shorter ones are copied.
const LEAST_GATHERED_BYTES: usize = 16 << 10;

/// A factor that is computed gains from a GEMM if each element is then used this often.
const LEAST_USES: usize = 3;

/// The most products that a GEMM sums in one block.
const GEMM_DEPTH: usize = 2048;

/// Bytes in a block that is to stay in the second-level cache beside its packed copy.
const NEAR_BYTES: usize = 256 << 10;
/// The same for a block that is read just once more, and so is best in the first.
const NEAREST_BYTES: usize = 32 << 10;
/// Bytes in a block that may lie in the last-level cache.
const FAR_BYTES: usize = 4 << 20;

/// Every kernel's tile has a number of rows that divides this.
const ROW_MULTIPLE: usize = 64;

/// How a GEMM gets a block of one factor.
#[derive(Clone, Debug)]
pub(super) enum Supply {
    InPlace(Place),
    Decoded(Coded, FloatKernels),
    /// By running its program.
    Computed,
}

/// A right factor of `I8` codes times values that are constant in each group.
#[derive(Clone, Debug)]
pub(super) struct Quantised {
    pub codes: Value,
    pub scales: Vec<Value>,
}

/// How a block of the product is summed. A coded factor is the left one.
#[derive(Clone, Debug)]
pub(super) enum Method {
    Gemm([Supply; 2]),
    Dots(Coded, FloatKernels),
    Integer(Coded, Quantised, &'static IntegerKernels),
}

/// The kernels and the ways of reading that a plan may use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Capabilities {
    pub isa: Isa,
    pub integer_kernels: Option<&'static IntegerKernels>,
    /// Whether every gathered row exists, so that it can be read where it lies.
    pub trusts_rows: bool,
}

impl Method {
    /// The method for `product`, whose factors it may exchange; none if loops would do as well.
    pub fn choose(product: &mut Product<'_>, capabilities: Capabilities) -> Option<Self> {
        let nest = product.nest;
        let depth = nest.reduced_size();
        let coded = [0, 1].map(|side| {
            let coded = Coded::of(product, side)?;
            let is_trusted = capabilities.trusts_rows || !coded.places().any(Place::is_gathered);
            (is_trusted && nest.extents()[coded.row_axis] * depth >= LEAST_BLOCK_LEN)
                .then_some(coded)
        });
        // The sums of the left factor's rows are contiguous, as the output's last axis is.
        let (sides, last) = (product.sides(), nest.kept_rank().checked_sub(1)?);
        let mut order = [0, 1];
        order.sort_by_key(|&side| {
            (sides[1 - side] > FEW_COLUMNS, product.role(last) != AxisRole::Free(side))
        });
        let mut candidates = order
            .into_iter()
            .filter(|_| depth <= LONGEST_ROW)
            .filter_map(|side| Some((side, coded[side].clone()?)));
        let integer = candidates.clone().find_map(|(side, coded)| {
            let kernels = capabilities
                .integer_kernels
                .filter(|it| nest.extents()[coded.row_axis] >= it.lanes)?;
            let right = Quantised::of(product, 1 - side, &coded)?;
            Some((side, Self::Integer(coded, right, kernels)))
        });
        let dots = || {
            let (side, coded) = candidates.find(|&(side, _)| sides[1 - side] <= FEW_COLUMNS)?;
            let kernels = FloatKernels::get(capabilities.isa, coded.code);
            Some((side, Self::Dots(coded, kernels)))
        };
        if let Some((side, method)) = integer.or_else(dots) {
            product.factors.swap(0, side);
            return Some(method);
        }

        let mut supplies = [0, 1].map(|side| {
            let place = product.stored_factor(side).and_then(|read| Place::of(nest, read));
            let is_long = |place: &Place| {
                let len = nest.size(product.factors[side].axes & !place.index_axes(nest));
                capabilities.trusts_rows
                    && len * nest.inputs()[place.input].dtype().size() >= LEAST_GATHERED_BYTES
            };
            match (
                place.filter(|place| !place.is_gathered() || is_long(place)),
                coded[side].clone(),
            ) {
                (Some(place), _) => Supply::InPlace(place),
                (None, Some(coded)) => {
                    Supply::Decoded(coded.clone(), FloatKernels::get(capabilities.isa, coded.code))
                }
                (None, None) => Supply::Computed,
            }
        });
        // Only one factor can have the order of the depth its own way. The left one changes with every
        // block, so it is the one that has to be made.
        if matches!(supplies, [Supply::Decoded(..), Supply::Decoded(..)]) {
            supplies[1] = Supply::Computed;
        }
        if matches!(supplies, [_, Supply::Decoded(..)] | [Supply::InPlace(_), Supply::Computed])
            && sides[1] > 1
            && sides[0] > 1
        {
            supplies.swap(0, 1);
            product.factors.swap(0, 1);
        } else if let Supply::Decoded(..) = supplies[1] {
            supplies[1] = Supply::Computed;
        }
        let is_read = product.stored_factor(0).is_some() && sides[0].max(sides[1]) >= LEAST_USES;
        let is_reused = sides[0].min(sides[1]) >= LEAST_USES;
        ((is_read || is_reused) && nest.kept_size().saturating_mul(depth) >= 8 * LEAST_BLOCK_LEN)
            .then_some(Self::Gemm(supplies))
    }

    /// The left factor, if kernels read its codes.
    pub fn coded(&self) -> Option<&Coded> {
        match self {
            Self::Gemm([Supply::Decoded(coded, _), _])
            | Self::Dots(coded, _)
            | Self::Integer(coded, ..) => Some(coded),
            Self::Gemm(_) => None,
        }
    }

    /// Every input that is read where it lies.
    pub fn places(&self) -> Vec<Place> {
        let supplies = if let Self::Gemm(supplies) = self { &supplies[..] } else { &[] };
        let stored = supplies
            .iter()
            .filter_map(|it| if let &Supply::InPlace(place) = it { Some(place) } else { None });
        stored.chain(self.coded().into_iter().flat_map(Coded::places)).collect()
    }

    /// The summed axes, outermost first.
    pub fn depth_axes(&self, product: &Product<'_>) -> Vec<usize> {
        self.coded().map_or_else(
            || product.nest.axes(product.axes(AxisRole::Depth)).collect(),
            Coded::depth_axes,
        )
    }

    /// The extents of a block, such that there are some for each worker. Scratch memory is about one
    /// part in `shrink` of the usual.
    pub fn tiles(&self, product: &Product<'_>, workers: usize, shrink: usize) -> Vec<usize> {
        let (nest, size) = (product.nest, product.dtype().size());
        let [near, nearest, far] =
            [NEAR_BYTES, NEAREST_BYTES, FAR_BYTES].map(|bytes| bytes / shrink / size);
        let mut fixed: AxisSet =
            self.places().iter().fold(0, |axes, place| axes | place.index_axes(nest));
        if let Some(coded) = self.coded() {
            fixed |= (product.axes(AxisRole::Free(0)) | product.axes(AxisRole::Batch))
                & !(1 << coded.row_axis);
        }
        let mut tiles = vec![1; nest.extents().len()];
        // Takes whole axes from the innermost, and then part of one, up to `most` points.
        let mut fill = |axes: Vec<usize>, most: usize, multiple: usize| {
            let mut len = 1;
            for axis in axes.into_iter().rev().filter(|axis| fixed >> axis & 1 == 0) {
                let (extent, room) = (nest.extents()[axis], (most / len).max(1));
                let multiple = if len == 1 && room >= multiple { multiple } else { 1 };
                tiles[axis] = match extent.div_ceil(room / multiple * multiple) {
                    _ if extent <= room => extent,
                    blocks => extent.div_ceil(blocks).next_multiple_of(multiple),
                };
                len *= tiles[axis];
                if tiles[axis] < extent {
                    break;
                }
            }
            len
        };
        let members = |role| nest.axes(product.axes(role)).collect::<Vec<_>>();
        let ([all_rows, all_columns], is_gemm) = (product.sides(), matches!(self, Self::Gemm(_)));
        let is_streamed = is_gemm && all_columns <= FEW_COLUMNS;
        let most_depth = match self {
            Self::Gemm([Supply::InPlace(_), _]) => GEMM_DEPTH,
            // A matrix that is contiguous along its rows is copied in whole lines.
            Self::Gemm(_) if is_streamed && all_rows <= nearest / 16 => {
                (nearest / all_rows).min(GEMM_DEPTH)
            }
            Self::Gemm(_) => GEMM_DEPTH,
            _ => usize::MAX,
        };
        let least_depth = self
            .coded()
            .filter(|it| it.depth_axes().len() > 1)
            .map_or(1, |it| nest.size(it.inner_set()));
        let depth = fill(self.depth_axes(product), most_depth.max(least_depth), CHUNK);

        let right_len = match self {
            Self::Gemm([_, Supply::InPlace(_)]) => usize::MAX,
            // Its codes are bytes, and it is read again for every panel.
            Self::Integer(..) => 2 * near * size,
            _ => far,
        };
        let most_columns = if let Self::Dots(..) = self {
            all_columns
        } else {
            (right_len / depth).min(far / ROW_MULTIPLE / 8)
        };
        let columns = fill(members(AxisRole::Free(1)), most_columns, 1);

        let left_len = match self {
            Self::Gemm([Supply::Computed | Supply::Decoded(..), _]) if is_streamed => nearest,
            Self::Gemm([Supply::Computed | Supply::Decoded(..), _]) => {
                near.max(ROW_MULTIPLE * depth / shrink)
            }
            _ => usize::MAX,
        };
        let sums_len =
            if let Self::Gemm([Supply::InPlace(_), _]) = self { far / 4 } else { near / 2 };
        let most_rows = (left_len / depth).min((sums_len / columns).max(ROW_MULTIPLE));
        let others = nest.kept_size() / all_rows / columns;
        let most_rows = match others < 4 * workers && !others.is_multiple_of(workers) {
            true => {
                let blocks = all_rows.div_ceil(most_rows.max(1)).next_multiple_of(workers);
                all_rows.div_ceil(blocks).next_multiple_of(ROW_MULTIPLE / 2).min(most_rows)
            }
            false => most_rows,
        };
        let multiple =
            if most_rows >= ROW_MULTIPLE && is_gemm { ROW_MULTIPLE } else { ROW_MULTIPLE / 2 };
        let rows = fill(members(AxisRole::Free(0)), most_rows, multiple);

        let matrices = near / (rows * depth + depth * columns + rows * columns);
        fill(
            members(AxisRole::Batch),
            matrices.min(nest.size(product.axes(AxisRole::Batch)).div_ceil(workers)),
            1,
        );
        tiles
    }

    /// Says how blocks are multiplied.
    pub fn describe(&self) -> String {
        let codes = |coded: &Coded| match coded.code {
            Code::BF16 => "bf16",
            Code::F16 => "f16",
            Code::I8 => "8-bit codes",
            Code::Nibbles { .. } => "4-bit codes",
        };
        let supplied = |supply: &Supply| match supply {
            Supply::InPlace(place) if place.is_gathered() => "gathered in place".to_owned(),
            Supply::InPlace(_) => "in place".to_owned(),
            Supply::Decoded(coded, _) => format!("decoded from {}", codes(coded)),
            Supply::Computed => "computed".to_owned(),
        };
        match self {
            Self::Gemm([left, right]) => {
                format!("GEMM with one factor {} and the other {}", supplied(left), supplied(right))
            }
            Self::Dots(coded, _) => {
                format!("dot products with {} decoded in registers", codes(coded))
            }
            Self::Integer(coded, _, kernels) => {
                format!("{} integer dot products of {}", kernels.name, codes(coded))
            }
        }
    }
}

impl Quantised {
    /// The factor at `side`, if its groups are those of `left`.
    fn of(product: &Product<'_>, side: usize, left: &Coded) -> Option<Self> {
        let (nest, inner) = (product.nest, left.inner_set());
        let (program, axes) = (nest.program(), nest.dependence());
        let multiplicands = product.factors[side].multiplicands.iter();
        let (codes, scales): (Vec<Value>, _) =
            multiplicands.partition(|&&value| axes[value] & inner != 0);
        let &[codes] = codes.as_slice() else { return None };
        let Instruction::Cast(_, codes) = program.instructions()[codes] else { return None };
        let is_integer = matches!(left.code, Code::I8 | Code::Nibbles { .. })
            && program.dtype(codes) == DType::I8;
        (is_integer && nest.size(inner) == CHUNK).then_some(Self { codes, scales })
    }
}
