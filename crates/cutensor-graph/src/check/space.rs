//! Shape and type inference: the iteration space of one unfused op, and its results.

use std::collections::HashMap;

use cutensor::{DType, OperationDescriptor, ReductionOp, Result, Scalar, TensorDescriptor};
use cutensor_core::extents::broadcast;
use cutensor_core::lowering::Slot;
use cutensor_fused::Fused;

use super::bounds;
use super::tensors::{AxisBound, Bounds, TensorId, Tensors};
use crate::mistake::{Mistake, check_count};
use crate::{Op, Sym, TensorOpSpec, View};

/// An axis of the iteration space, as a position in [`Space::extents`].
pub(crate) type Axis = usize;

/// Stands for the axis of the space where a tensor's extent is 1 and there is none to name.
pub(crate) const NO_AXIS: Axis = usize::MAX;

#[derive(Default)]
pub(crate) struct Space {
    pub(crate) extents: Vec<usize>,
    pub(crate) reduced: Vec<Axis>,
    pub(crate) reads: Vec<Read>,
    pub(crate) results: Vec<Produced>,
    /// Its axes that are bounded.
    pub(crate) bounds: Bounds,
    /// The parameter that bounds the rows of a gather's table.
    pub(crate) row_bound: Option<TensorId>,
}

pub(crate) struct Read {
    pub(crate) tensor: TensorId,
    pub(crate) slot: Slot,
    /// What walks each axis of the slot; if it is gathered, each but the first.
    pub(crate) axes: Vec<Axis>,
    pub(crate) is_gathered: bool,
    /// The positions in `axes` that are bounded.
    bounds: Bounds,
}

pub(crate) struct Produced {
    /// The layout in a buffer of its own.
    pub(crate) tensor: TensorDescriptor,
    /// What walks each axis. A reshape is written with its operand's extents, and these are for those.
    pub(crate) axes: Vec<Axis>,
    /// The axes of `tensor` that are bounded.
    pub(crate) bounds: Bounds,
}

impl Space {
    pub(crate) fn of(op: &Op, tensors: &Tensors) -> Result<Self> {
        check_count("accesses, one for each operand", op.ins.len(), op.access.len())?;
        let mut space = Self::default();
        for (name, access) in op.operands() {
            let tensor = tensors.resolve(name)?;
            let slot = tensors[tensor].read(access)?;
            let axes = (0..slot.tensor().rank()).collect();
            let bounds = bounds::of_read(&tensors[tensor], access, &slot, tensors)?;
            space.reads.push(Read { tensor, slot, axes, is_gathered: false, bounds });
        }
        let mut inference = Inference { names: &op.ins, tensors, space: &mut space };
        match &op.sym {
            Sym::Prim(TensorOpSpec::Einsum { equation, alpha, beta }) => {
                inference.einsum(equation, (*alpha, *beta), None)
            }
            Sym::Prim(TensorOpSpec::EinsumAs { equation, dtype }) => {
                inference.einsum(equation, (Scalar::ONE, None), Some(*dtype))
            }
            &Sym::Prim(TensorOpSpec::Scatter { axis }) => inference.scatter(axis),
            Sym::Prim(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) => {
                inference.map(program)
            }
            Sym::Prim(TensorOpSpec::Reduce { reduction, axes, keep_axes }) => {
                inference.reduce(*reduction, axes, *keep_axes)
            }
            &Sym::Prim(TensorOpSpec::Gather { axis }) => inference.gather(axis),
            &Sym::Prim(TensorOpSpec::Iota { extent, dtype }) => inference.iota(extent, dtype),
            &Sym::Prim(TensorOpSpec::Argmax { axis }) => inference.argmax(axis),
            Sym::View(view) => inference.view(view),
            &Sym::Quantize { group } => inference.quantize(group),
            Sym::Fused { .. } => unreachable!("a part is never fused itself"),
        }?;
        for (read, name) in space.reads.iter().zip(&op.ins) {
            for &bound in &read.bounds {
                let bound = AxisBound { axis: read.axes[bound.axis], ..bound };
                bounds::add(&mut space.bounds, bound, name, tensors)?;
            }
        }
        // A view has already set the bounds of its result.
        for result in space.results.iter_mut().filter(|_| !matches!(op.sym, Sym::View(_))) {
            let position = |&bound: &AxisBound| {
                let axis = result.axes.iter().position(|&own| own == bound.axis)?;
                Some(AxisBound { axis, ..bound })
            };
            result.bounds = space.bounds.iter().filter_map(position).collect();
        }
        Ok(space)
    }
}

struct Inference<'a> {
    names: &'a [String],
    tensors: &'a Tensors,
    space: &'a mut Space,
}

impl Inference<'_> {
    fn einsum(
        &mut self,
        equation: &str,
        (alpha, beta): (Scalar, Option<Scalar>),
        dtype: Option<DType>,
    ) -> Result<()> {
        let count = self.names.len().saturating_sub(usize::from(beta.is_some()));
        let factors: Vec<_> = (0..count).map(|position| self.operand(position)).collect();
        let mut operation = OperationDescriptor::einsum(equation, &factors)?;
        if let Some(dtype) = dtype {
            let output = TensorDescriptor::contiguous(operation.output().extents(), dtype)?;
            operation = operation.with_output(output)?;
        }
        let mut axis_of = HashMap::new();
        let Space { extents, reads, .. } = &mut *self.space;
        for (read, factor) in reads.iter_mut().zip(operation.inputs()) {
            let labelled = factor.modes().iter().zip(factor.tensor().extents());
            for (axis, (&mode, &extent)) in read.axes.iter_mut().zip(labelled) {
                *axis = *axis_of.entry(mode).or_insert(extents.len());
                if *axis == extents.len() {
                    extents.push(extent);
                } else if extent != 1 {
                    extents[*axis] = extent;
                }
            }
        }
        let kept: Vec<_> = operation.output_modes().iter().map(|mode| axis_of[mode]).collect();
        self.space.reduced = (0..axis_of.len()).filter(|axis| !kept.contains(axis)).collect();

        let (dtype, result) = (operation.output().dtype(), operation.output().extents());
        let is_held = |value: &Scalar| {
            value.converts_to(dtype)
                && (dtype.is_integer() || value.fits(operation.arithmetic_type()))
        };
        if let Some(value) = beta.into_iter().chain([alpha]).find(|value| !is_held(value)) {
            return Err(Mistake::Factor { value, dtype }.into());
        }
        if beta.is_some() {
            self.require_type(count, dtype)?;
            let addend = self.operand(count);
            addend.broadcast(result).map_err(|_| self.broadcast_mistake(count, result))?;
            self.space.reads[count].axes = kept[kept.len() - addend.rank()..].into();
        }
        self.produce(dtype, kept)
    }

    fn map(&mut self, program: &Fused) -> Result<()> {
        check_count("operand(s)", program.inputs().len(), self.names.len())?;
        let rank = self.space.reads.iter().map(|read| read.axes.len()).max().unwrap_or(0);
        let mut extents = vec![1; rank];
        for (position, &dtype) in program.inputs().iter().enumerate() {
            self.require_type(position, dtype)?;
            let operand = self.operand(position);
            extents = broadcast(&extents, operand.extents())
                .ok_or_else(|| self.broadcast_mistake(position, &extents))?;
            self.space.reads[position].axes = (rank - operand.rank()..rank).collect();
        }
        self.space.extents = extents;
        program.dtypes().into_iter().try_for_each(|dtype| self.produce(dtype, (0..rank).collect()))
    }

    fn reduce(&mut self, reduction: ReductionOp, axes: &[usize], keep_axes: bool) -> Result<()> {
        let dtype = self.only_operand()?.dtype();
        self.require_support(reduction.combiner().supports(dtype), reduction.name())?;
        let kept = self.reduce_axes(axes, keep_axes)?;
        self.produce(dtype, kept)
    }

    fn argmax(&mut self, axis: usize) -> Result<()> {
        let operand = self.only_operand()?;
        self.require_support(!operand.dtype().is_complex(), "argmax")?;
        let kept = self.reduce_axes(&[axis], false)?;
        if operand.extents()[axis] == 0 {
            return Err(Mistake::EmptyArgmax { name: self.names[0].clone(), axis }.into());
        }
        self.produce(DType::I64, kept)
    }

    fn gather(&mut self, axis: usize) -> Result<()> {
        check_count("operand(s)", 2, self.names.len())?;
        let (table, positions) = (self.operand(0), self.operand(1));
        self.require_axis(axis)?;
        if !positions.dtype().is_integer() {
            return Err(self.type_mistake(1, "an integer type").into());
        }
        let (before, after) = (&table.extents()[..axis], &table.extents()[axis + 1..]);
        self.space.extents = [before, positions.extents(), after].concat();
        let (rank, end) = (self.space.extents.len(), axis + positions.rank());
        self.space.row_bound = self.index_rows(axis, (0..axis).chain(end..rank).collect())?;
        self.space.reads[1].axes = (axis..end).collect();
        self.produce(table.dtype(), (0..rank).collect())
    }

    fn scatter(&mut self, axis: usize) -> Result<()> {
        check_count("operand(s)", 3, self.names.len())?;
        let [table, positions, value] = [0, 1, 2].map(|position| self.operand(position));
        self.require_axis(axis)?;
        if !positions.dtype().is_integer() {
            return Err(self.type_mistake(1, "an integer type").into());
        }
        self.require_type(2, table.dtype())?;
        let (rank, extents) = (table.rank(), value.extents());
        if value.rank() != rank
            || (0..rank).any(|at| at != axis && extents[at] != table.extents()[at])
        {
            let (result, name, what) =
                (extents.into(), self.names[0].clone(), format!("rows along axis {axis}"));
            return Err(
                Mistake::Landing { result, what, name, extents: table.extents().into() }.into()
            );
        }
        positions
            .broadcast(&extents[..=axis])
            .map_err(|_| self.broadcast_mistake(1, &extents[..=axis]))?;
        self.space.extents = extents.into();
        self.space.reads[1].axes = (axis + 1 - positions.rank()..=axis).collect();
        self.index_rows(axis, (0..rank).filter(|&other| other != axis).collect())?;
        self.produce(table.dtype(), (0..rank).collect())
    }

    /// Makes `axis` of the first operand the indexed one, and gives the parameter that bounds it. `walkers`
    /// are the axes of the space that run along its other axes.
    fn index_rows(&mut self, axis: usize, walkers: Vec<Axis>) -> Result<Option<TensorId>> {
        let read = &mut self.space.reads[0];
        let rows_first: Vec<_> =
            [axis].into_iter().chain(0..axis).chain(axis + 1..=walkers.len()).collect();
        (read.slot, read.axes, read.is_gathered) = (read.slot.permute(&rows_first)?, walkers, true);
        let own = read.bounds.extract_if(.., |bound| bound.axis == axis).next();
        read.bounds.iter_mut().for_each(|bound| bound.axis -= usize::from(bound.axis > axis));
        Ok(own.map(|bound| bound.parameter))
    }

    fn iota(&mut self, extent: usize, dtype: DType) -> Result<()> {
        check_count("operand(s)", 0, self.names.len())?;
        self.space.extents = vec![extent];
        self.produce(dtype, vec![0])
    }

    fn view(&mut self, view: &View) -> Result<()> {
        let operand = self.only_operand()?;
        let read = &mut self.space.reads[0];
        let viewed = view.of(&read.slot)?;
        let bounds = bounds::of_view(view, &self.names[0], &operand, &read.bounds, self.tensors)?;
        let extents = match (view, viewed) {
            (View::Reshape(extents), _) => extents.as_slice(),
            (_, viewed) => {
                read.bounds.clone_from(&bounds);
                read.slot = viewed.expect("only a reshape can need a copy");
                read.slot.tensor().extents()
            }
        };
        let tensor = TensorDescriptor::contiguous(extents, operand.dtype())?;
        read.axes = (0..read.slot.tensor().rank()).collect();
        self.space.extents = read.slot.tensor().extents().into();
        self.space.results.push(Produced { tensor, axes: read.axes.clone(), bounds });
        Ok(())
    }

    fn quantize(&mut self, group: usize) -> Result<()> {
        let operand = self.only_operand()?;
        self.require_support(operand.dtype().is_float(), "quantisation")?;
        let extents = match operand.extents() {
            [outer @ .., last] if group > 0 && last.is_multiple_of(group) => {
                [outer, &[last / group, group]].concat()
            }
            extents => {
                let name = self.names[0].clone();
                return Err(Mistake::Group { name, extents: extents.into(), group }.into());
            }
        };
        let rank = extents.len();
        if let Some(bound) = self.space.reads[0].bounds.iter().find(|it| it.axis == rank - 2) {
            let consequence = "that axis cannot be split into groups";
            return Err(bounds::refusal(
                &self.names[0],
                bound.parameter,
                consequence,
                self.tensors,
            ));
        }
        self.space.extents = extents;
        self.space.reduced = vec![rank - 1];
        self.produce(DType::I8, (0..rank).collect())?;
        let Space { extents, reads, .. } = &mut *self.space;
        reads[0].axes = (0..rank).collect();
        reads[0].slot =
            reads[0].slot.reshape(extents).ok_or(Mistake::Rule("the operand is too large"))?;
        self.produce(DType::F16, (0..rank - 1).collect())
    }

    /// Marks `axes` of the only operand as reduced, and gives the axes of the result.
    fn reduce_axes(&mut self, axes: &[usize], keep_axes: bool) -> Result<Vec<Axis>> {
        for (position, &axis) in axes.iter().enumerate() {
            self.require_axis(axis)?;
            if axes[..position].contains(&axis) {
                return Err(Mistake::RepeatedAxis(axis).into());
            }
        }
        self.space.reduced = axes.into();
        self.space.reduced.sort_unstable();
        let kept =
            |axis| if axes.contains(&axis) { keep_axes.then_some(NO_AXIS) } else { Some(axis) };
        Ok((0..self.space.extents.len()).filter_map(kept).collect())
    }

    fn produce(&mut self, dtype: DType, axes: Vec<Axis>) -> Result<()> {
        let extent = |&axis: &Axis| if axis == NO_AXIS { 1 } else { self.space.extents[axis] };
        let extents: Vec<_> = axes.iter().map(extent).collect();
        let tensor = TensorDescriptor::contiguous(&extents, dtype)?;
        self.space.results.push(Produced { tensor, axes, bounds: vec![] });
        Ok(())
    }

    fn operand(&self, position: usize) -> TensorDescriptor {
        self.space.reads[position].slot.tensor().clone()
    }

    /// The one operand, whose extents become those of the space.
    fn only_operand(&mut self) -> Result<TensorDescriptor> {
        check_count("operand(s)", 1, self.names.len())?;
        self.space.extents = self.operand(0).extents().into();
        Ok(self.operand(0))
    }

    fn require_axis(&self, axis: usize) -> Result<(), Mistake> {
        let operand = self.operand(0);
        if axis >= operand.rank() {
            let (name, extents) = (self.names[0].clone(), operand.extents().into());
            return Err(Mistake::Axis { name, extents, axis });
        }
        Ok(())
    }

    fn require_support(&self, is_supported: bool, what: &'static str) -> Result<(), Mistake> {
        if !is_supported {
            let (name, dtype) = (self.names[0].clone(), self.operand(0).dtype());
            return Err(Mistake::Operator { what, name, dtype });
        }
        Ok(())
    }

    fn require_type(&self, position: usize, dtype: DType) -> Result<(), Mistake> {
        match self.operand(position).dtype() == dtype {
            true => Ok(()),
            false => Err(self.type_mistake(position, dtype.name())),
        }
    }

    fn type_mistake(&self, position: usize, needed: &str) -> Mistake {
        let (name, found) = (self.names[position].clone(), self.operand(position).dtype());
        Mistake::Type { name, found, needed: needed.into() }
    }

    fn broadcast_mistake(&self, position: usize, others: &[usize]) -> Mistake {
        let extents = self.operand(position).extents().into();
        Mistake::Broadcast { name: self.names[position].clone(), extents, others: others.into() }
    }
}
