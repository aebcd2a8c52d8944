//! What is done to one block: its factors are made, multiplied, and finished by the epilogue.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use cutensor_core::launch::{Launch, Source, WORKSPACE_ALIGNMENT};
use cutensor_core::nest::{AxisRole, AxisSet, Product, Region};
use cutensor_core::work::Work;
use cutensor_core::{
    ComputeType, DType, Mode, OperandDescriptor, OperationDescriptor, Scalar, TensorDescriptor,
};

use super::kernels::{IntegerTables, Job};
use super::method::{Method, Supply};
use super::place::{Block, Pass};
use crate::plan::Route;
use crate::simd::{MAX_LANES, prefetch_all};
use crate::{Isa, Threads};

/// A gathered block of up to this many bytes is requested whole, as nothing could foresee where it lies.
const MOST_REQUESTED_BYTES: usize = 128 << 10;

/// The parts of a worker's scratch memory.
#[derive(Clone, Copy)]
enum Part {
    Left,
    Right,
    RightScales,
    Corrections,
    Sums,
    /// The workspace of whichever plan is running.
    Plans,
}

/// The bytes of each [`Part`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Layout([usize; 6]);

impl Layout {
    fn reserve(&mut self, part: Part, bytes: usize) {
        self.0[part as usize] =
            self.0[part as usize].max(bytes.next_multiple_of(WORKSPACE_ALIGNMENT));
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().sum()
    }
}

/// One worker's scratch memory.
#[derive(Clone, Copy)]
pub(super) struct Scratch<'a> {
    pub layout: &'a Layout,
    pub start: usize,
}

impl Scratch<'_> {
    fn at(self, part: Part) -> usize {
        self.start + self.layout.0[..part as usize].iter().sum::<usize>()
    }

    /// Kernels for codes may write a vector of sums before the first.
    fn sums(self) -> usize {
        self.at(Part::Sums) + MAX_LANES * size_of::<f32>()
    }
}

/// The plans for blocks of one shape.
#[derive(Debug)]
pub(super) struct Stages {
    pub extents: Vec<usize>,
    /// What writes each part of the scratch memory that is computed.
    factors: [Option<Pass>; 2],
    right_scales: Option<Pass>,
    /// The bytes to request of each factor that is read in place.
    requests: [usize; 2],
    gemm: Option<Route>,
    columns: usize,
    sums_pitch: usize,
    epilogue: Pass,
}

/// Plans the stages of one shape of block.
struct Planner<'a> {
    product: &'a Product<'a>,
    extents: &'a [usize],
    layout: &'a mut Layout,
    cap: usize,
    isa: Isa,
}

impl Planner<'_> {
    fn members(&self, axes: AxisSet) -> Vec<usize> {
        self.product.nest.axes(axes).collect()
    }

    /// A block over `axes` in `part`, row-major. Each line has `padding` elements to spare.
    fn packed(
        &mut self,
        part: Part,
        axes: &[usize],
        dtype: DType,
        padding: usize,
    ) -> Option<OperandDescriptor> {
        let extents: Vec<_> = axes.iter().map(|&axis| self.extents[axis]).collect();
        let mut padded = extents.clone();
        if let Some(line) = padded.last_mut() {
            *line += padding;
        }
        let whole = TensorDescriptor::contiguous(&padded, dtype).ok()?;
        self.layout
            .reserve(part, whole.element_count() * dtype.size() + MAX_LANES * size_of::<f32>());
        let modes: Vec<_> = axes.iter().map(|&axis| axis as Mode).collect();
        OperandDescriptor::new(
            TensorDescriptor::strided(&extents, whole.strides(), dtype).ok()?,
            &modes,
        )
        .ok()
    }

    fn pass(
        &mut self,
        excerpt: cutensor_core::Result<cutensor_core::nest::Excerpt>,
    ) -> Option<Pass> {
        let pass = Pass::new(excerpt.ok()?, self.cap, self.isa)?;
        self.layout.reserve(Part::Plans, pass.workspace_bytes());
        Some(pass)
    }

    /// The axes of a factor that is computed, in the order of the largest tensor that it reads.
    fn memory_order(&self, side: usize) -> Vec<usize> {
        let (nest, factor) = (self.product.nest, &self.product.factors[side]);
        let reached = nest.program().reached(factor.multiplicands.iter().copied(), |_| false);
        let inputs =
            reached.into_iter().filter_map(|value| nest.program().instructions()[value].input());
        let largest =
            inputs.map(|input| &nest.inputs()[input]).max_by_key(|it| it.tensor.element_count());
        let mut axes = self.members(factor.axes);
        let distance =
            |axis: usize| largest.map_or(0, |it| it.strides[axis].unsigned_abs().wrapping_sub(1));
        axes.sort_by_key(|&axis| std::cmp::Reverse(distance(axis)));
        axes
    }

    /// The plain contraction of two blocks, added to the sums so far.
    fn gemm(&mut self, factors: [OperandDescriptor; 2], sums: &OperandDescriptor) -> Option<Route> {
        // An axis that neither factor has is summed all the same.
        let [left, right] = factors;
        let lone =
            self.members(self.product.axes(AxisRole::Depth)).into_iter().map(|axis| axis as Mode);
        let lone =
            lone.filter(|mode| !left.modes().contains(mode) && !right.modes().contains(mode));
        let modes: Vec<_> = lone.chain(left.modes().iter().copied()).collect();
        let extents: Vec<_> = modes.iter().map(|&mode| self.extents[mode as usize]).collect();
        let left = OperandDescriptor::new(left.tensor().broadcast(&extents).ok()?, &modes).ok()?;

        let compute = ComputeType::for_dtype(self.product.dtype());
        let is_cut = self
            .members(self.product.axes(AxisRole::Depth))
            .iter()
            .any(|&axis| self.extents[axis] < self.product.nest.extents()[axis]);
        let addend = is_cut.then(|| sums.clone());
        let operation = OperationDescriptor::contraction(
            left,
            right,
            addend,
            sums.tensor().clone(),
            sums.modes(),
            compute,
        );
        let route =
            Route::plain(&Work::operation(operation.ok()?).ok()?, &|| 1, Some(self.cap), self.isa)
                .ok()?;
        self.layout.reserve(Part::Plans, route.workspace_bytes());
        Some(route)
    }
}

impl Stages {
    /// Plans blocks of `extents`, and makes room for them in `layout`. Each inner plan keeps to `cap`.
    pub fn new(
        product: &Product<'_>,
        method: &Method,
        extents: Vec<usize>,
        layout: &mut Layout,
        (cap, isa): (usize, Isa),
    ) -> Option<Self> {
        let (nest, dtype, region) = (product.nest, product.dtype(), Region::Block(&extents));
        let mut planner = Planner { product, extents: &extents, layout, cap, isa };
        let (column_axes, depth_axes) =
            (planner.members(product.axes(AxisRole::Free(1))), method.depth_axes(product));
        let columns = column_axes.iter().map(|&axis| extents[axis]).product();
        let (mut factors, mut right_scales, mut gemm, mut sums_pitch) =
            ([None, None], None, None, 0);
        let mut requests = [0; 2];
        let sums = match method {
            Method::Gemm(supplies) => {
                let mut operand = |side: usize| match &supplies[side] {
                    Supply::InPlace(place) => nest.walked(&nest.inputs()[place.input], region).ok(),
                    Supply::Decoded(coded, _) => planner.packed(
                        Part::Left,
                        &[&[coded.row_axis], &depth_axes[..]].concat(),
                        dtype,
                        0,
                    ),
                    Supply::Computed => {
                        let block = planner.packed(
                            [Part::Left, Part::Right][side],
                            &planner.memory_order(side),
                            dtype,
                            0,
                        )?;
                        factors[side] = Some(planner.pass(product.factor(side, region, &block))?);
                        Some(block)
                    }
                };
                let operands = [operand(0)?, operand(1)?];
                requests = [0, 1].map(|side| {
                    let tensor = operands[side].tensor();
                    let bytes = tensor.element_count() * tensor.dtype().size();
                    let is_gathered =
                        matches!(supplies[side], Supply::InPlace(place) if place.is_gathered());
                    let is_dense = tensor.span() == (0..tensor.element_count() as isize);
                    if is_gathered && is_dense && bytes <= MOST_REQUESTED_BYTES { bytes } else { 0 }
                });
                let kept = (product.factors[0].axes | product.factors[1].axes) & nest.kept_axes();
                let sums = planner.packed(Part::Sums, &planner.members(kept), dtype, 0)?;
                gemm = Some(planner.gemm(operands, &sums)?);
                sums
            }
            Method::Dots(coded, _) | Method::Integer(coded, ..) => {
                let right_axes = [&column_axes[..], &depth_axes].concat();
                if let Method::Integer(_, right, kernels) = method {
                    let codes = planner.packed(Part::Right, &right_axes, DType::I8, 0)?;
                    factors[1] =
                        Some(planner.pass(nest.excerpt(&[right.codes], &[], region, &codes))?);
                    let group_axes = &right_axes[..right_axes.len() - coded.inner_axes.len()];
                    let scales = planner.packed(Part::RightScales, group_axes, dtype, 0)?;
                    right_scales =
                        Some(planner.pass(nest.excerpt(&right.scales, &[], region, &scales))?);
                    planner.packed(Part::Corrections, group_axes, DType::I32, 0)?;
                    planner.layout.reserve(
                        Part::Left,
                        kernels.panel_bytes(coded.group_axis.map_or(1, |axis| extents[axis])),
                    );
                } else {
                    let block = planner.packed(Part::Right, &right_axes, dtype, 0)?;
                    factors[1] = Some(planner.pass(product.factor(1, region, &block))?);
                }
                let padding = if extents[coded.row_axis] < MAX_LANES { MAX_LANES } else { 0 };
                sums_pitch = extents[coded.row_axis] + padding;
                planner.packed(
                    Part::Sums,
                    &[&column_axes[..], &[coded.row_axis]].concat(),
                    dtype,
                    padding,
                )?
            }
        };
        let epilogue = planner.pass(product.epilogue(region, &sums))?;
        Some(Self { extents, factors, right_scales, requests, gemm, columns, sums_pitch, epilogue })
    }

    /// Adds the products of `block` to the sums, or with `is_first` starts them. A factor is made only
    /// if `is_new` says that the scratch memory has another block of it.
    ///
    /// # Safety
    ///
    /// The block is one of a launch that meets its terms, has this shape, and every row that the
    /// method reads in place exists. The scratch memory is the caller's own.
    pub unsafe fn multiply(
        &self,
        method: &Method,
        block: Block<'_>,
        scratch: Scratch<'_>,
        is_new: [bool; 2],
        is_first: bool,
    ) {
        let (mut addresses, workspace) =
            ([Part::Left, Part::Right].map(|part| scratch.at(part)), scratch.at(Part::Plans));
        let job = |codes| Job {
            codes,
            columns: self.columns,
            right: with_exposed_provenance(scratch.at(Part::Right)),
            sums: with_exposed_provenance_mut(scratch.sums()),
            sums_pitch: self.sums_pitch,
        };
        // SAFETY: as the caller promises, and the layout has room for what this shape writes to each part.
        unsafe {
            for (side, pass) in self.factors.iter().enumerate() {
                if let Some(pass) = pass.as_ref().filter(|_| is_new[side]) {
                    pass.evaluate(block, addresses[side], workspace);
                }
            }
            match method {
                Method::Gemm(supplies) => {
                    for (side, supply) in supplies.iter().enumerate() {
                        match supply {
                            Supply::InPlace(place) => {
                                addresses[side] =
                                    place.address(block).expect("the rows have been checked");
                                let bytes = if is_new[side] { self.requests[side] } else { 0 };
                                prefetch_all(with_exposed_provenance::<u8>(addresses[side]), bytes);
                            }
                            Supply::Decoded(coded, kernels) if is_new[side] => {
                                (kernels.decode)(
                                    &coded.codes(block, &self.extents),
                                    with_exposed_provenance_mut(addresses[side]),
                                );
                            }
                            _ => {}
                        }
                    }
                    let inputs = [addresses[0], addresses[1], scratch.sums()].map(Source::Address);
                    let scalars = [Scalar::ONE, if is_first { Scalar::ZERO } else { Scalar::ONE }];
                    let launch = Launch {
                        inputs: &inputs,
                        outputs: &[scratch.sums()],
                        scalars: &scalars,
                        workspace,
                    };
                    self.gemm
                        .as_ref()
                        .expect("the method has one")
                        .run(&launch, &Threads::serial());
                }
                Method::Dots(coded, kernels) => {
                    kernels.multiply(&job(coded.codes(block, &self.extents)))
                }
                Method::Integer(coded, _, kernels) => {
                    let job = job(coded.codes(block, &self.extents));
                    let tables = IntegerTables {
                        scales: with_exposed_provenance(scratch.at(Part::RightScales)),
                        corrections: with_exposed_provenance_mut(scratch.at(Part::Corrections)),
                        panel: with_exposed_provenance_mut(addresses[0]),
                    };
                    if let Some(pass) = self.right_scales.as_ref().filter(|_| is_new[1]) {
                        pass.evaluate(block, scratch.at(Part::RightScales), workspace);
                        (kernels.correct)(&job, &tables);
                    }
                    (kernels.multiply)(&job, &tables);
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`multiply`](Self::multiply), which has seen the whole depth. No other thread has this
    /// block of the outputs.
    pub unsafe fn finish(&self, block: Block<'_>, scratch: Scratch<'_>) {
        // SAFETY: as the caller promises.
        unsafe { self.epilogue.finish(block, scratch.sums(), scratch.at(Part::Plans)) }
    }
}
