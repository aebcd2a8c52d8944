//! Numbers and descriptors that favour the edges.

use cutensor::{
    ComputeType, DType, Engine, Mode, PlanOptions, Result, SearchEffort, TensorDescriptor,
};
use fastrand::Rng;

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

/// A power of two below 2^`bits`, or a neighbour of one.
pub fn edge(rng: &mut Rng, bits: u32) -> usize {
    (1usize << rng.u32(..bits)).wrapping_add_signed(rng.isize(-1..=1))
}

pub fn size(rng: &mut Rng) -> usize {
    match rng.u8(..8) {
        0 => usize::MAX - rng.usize(..2),
        1..=3 => edge(rng, 64),
        _ => rng.usize(..5),
    }
}

pub fn stride(rng: &mut Rng) -> isize {
    let magnitude = if one_in(rng, 4) { isize::MAX } else { size(rng) as isize };
    if rng.bool() { magnitude } else { (!magnitude).wrapping_add(rng.isize(0..=1)) }
}

pub fn dtype(rng: &mut Rng) -> DType {
    let choices = if rng.bool() { DType::ALL } else { &[DType::F32, DType::F64] };
    pick(rng, choices)
}

/// Modes with their extents. In each space, the extents are large on a scale of its own.
pub struct Space(pub Vec<(Mode, usize)>);

impl Space {
    pub fn new(rng: &mut Rng, count: usize) -> Self {
        let first = pick(rng, &[0, 0, -3, Mode::MIN, Mode::MAX - 2]);
        let (style, bits) = (rng.u8(..4), pick(rng, &[2, 8, 17, 23, 33, 63]));
        let mut bits_left = rng.u32(56..66);
        let mut extent = |index: usize| match (style, rng.usize(..count.max(8))) {
            // Together they come close to the limit on a step, from either side.
            (0, _) => {
                let taken = if index >= 2 { bits_left } else { rng.u32(..=bits_left) }.min(62);
                bits_left -= taken;
                ((1usize << taken) - rng.usize(..2)).max(1)
            }
            (1, draw) if count > 8 => 1 + usize::from(draw < 60),
            (_, 0..4) => edge(rng, bits).max(usize::from(!one_in(rng, 4))),
            (_, 4..7) => rng.usize(2..5),
            _ => 1,
        };
        Self((0..count).map(|index| (first.wrapping_add(index as Mode), extent(index))).collect())
    }

    /// Distinct axes, in any order.
    pub fn output_axes(&self, rng: &mut Rng, rank: usize) -> Vec<(Mode, usize)> {
        let mut axes = self.0.clone();
        rng.shuffle(&mut axes);
        axes.truncate(rank);
        axes
    }

    /// Axes that may repeat or broadcast.
    pub fn input_axes(&self, rng: &mut Rng, rank: usize) -> Vec<(Mode, usize)> {
        let mut axes = self.output_axes(rng, rank);
        if let Some(axis) = axes.first_mut().filter(|_| one_in(rng, 8)) {
            axis.1 = 1;
        }
        axes.extend(axes.last().copied().filter(|_| one_in(rng, 8)));
        axes
    }
}

/// A layout that is valid unless it is too large. Strides that are never used may be anything.
pub fn layout(
    rng: &mut Rng,
    extents: &[usize],
    dtype: DType,
    is_written: bool,
) -> Result<TensorDescriptor> {
    let packed = match rng.bool() {
        true => TensorDescriptor::contiguous(extents, dtype)?,
        false => TensorDescriptor::column_major(extents, dtype)?,
    };
    if rng.bool() {
        return Ok(packed);
    }
    let room = isize::MAX / (packed.element_count().max(1) * dtype.size()) as isize;
    let scale = pick(rng, &[1, 1, room.min(2), room, room / 2 + 1]);
    let stretched = |(&extent, &packed_stride): (&usize, &isize)| match rng.u8(..6) {
        _ if extent == 1 || packed.element_count() == 0 => stride(rng),
        0 if !is_written => pick(rng, &[0, 1]),
        1 => -packed_stride * scale,
        _ => packed_stride * scale,
    };
    let strides: Vec<_> = extents.iter().zip(packed.strides()).map(stretched).collect();
    TensorDescriptor::strided(extents, &strides, dtype)
}

/// Options for a sum of `factors`. The search is kept short where it would not be exact.
pub fn options(rng: &mut Rng, factors: usize) -> PlanOptions {
    let effort = if factors > 7 || rng.bool() { SearchEffort::Low } else { SearchEffort::Default };
    let mut options = PlanOptions::new().with_search_effort(effort).with_copies(!one_in(rng, 4));
    if one_in(rng, 3) {
        options = options.with_workspace_cap(size(rng));
    }
    if one_in(rng, 4) {
        options = options.with_min_slices(size(rng));
    }
    if one_in(rng, 10) {
        let cuts = (0..rng.usize(..4)).map(|_| (rng.i32(0..6), size(rng)));
        options = options.with_sliced_modes(cuts.collect::<Vec<_>>());
    }
    if one_in(rng, 10) {
        options = options.with_max_slicing_overhead(pick(rng, &[1.0, 2.0, 1e300, f64::NAN]));
    }
    if one_in(rng, 8) {
        options = options.with_compute_type(pick(rng, ComputeType::ALL));
    }
    if one_in(rng, 8) {
        options = options.with_engine(pick(rng, &[Engine::Cpu, Engine::Cutensor, Engine::Nvrtc]));
    }
    if one_in(rng, 5) {
        let is_wild = one_in(rng, 4);
        let pair = |left: usize| match rng.usize(..left) {
            first if is_wild => (first, size(rng)),
            first => (first, (first + rng.usize(1..left)) % left),
        };
        options = options.with_order((2..=factors).rev().map(pair));
    }
    options
}
