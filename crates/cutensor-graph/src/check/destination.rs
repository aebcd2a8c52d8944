//! Writes to tables and buffers: whether a result fits where it is sent.

use cutensor::{Result, TensorDescriptor};
use cutensor_core::lowering::Slot;

use super::bounds;
use super::operand::{Operand, RowChoice, overlap};
use super::space::{NO_AXIS, Produced, Read, Space};
use super::tensors::{Entry, Role, TensorId, Tensors};
use crate::mistake::{Mistake, check_count, require};
use crate::{Access, Dst, Op, Row};

/// The box of indices that a result is written to. If a parameter gives its row, it is the box for row 0.
#[derive(Clone, Debug)]
pub(crate) struct Landing {
    pub(crate) tensor: TensorId,
    pub(crate) start: Vec<usize>,
    pub(crate) extents: Vec<usize>,
}

/// The writes of an update to the tables that it overwrites.
pub(crate) fn in_place_writes(op: &Op, space: &Space, tensors: &Tensors) -> Result<Vec<Operand>> {
    let mut writes: Vec<Operand> = Vec::new();
    for (position, result) in op.state_inputs().into_iter().zip(&space.results) {
        let Read { tensor, slot, axes, is_gathered, .. } = &space.reads[position];
        let table = &tensors[*tensor];
        table.require(&[Role::Table], "a table, to be updated in place,")?;
        check_type(table, &result.tensor)?;
        if *is_gathered {
            require(op.access[position] == Access::Whole, "a scatter takes its table whole")?;
            return Ok(vec![Operand::new(*tensor, slot, axes, Some(RowChoice::Gathered))]);
        }
        if slot.tensor().extents() != result.tensor.extents() {
            return Err(misfit(&result.tensor, "the whole".into(), table, slot.tensor()).into());
        }
        let is_distinct = slot.tensor().has_distinct_elements();
        if !is_distinct || writes.iter().any(|earlier| overlap(&earlier.slot, slot)) {
            return Err(Mistake::SelfOverlap(table.name.clone()).into());
        }
        writes.push(Operand::new(*tensor, slot, &result.axes, None));
    }
    Ok(writes)
}

/// The write of `result` to `tensor`, which `dst` names.
pub(crate) fn land(
    dst: &Dst,
    tensor: TensorId,
    (label, result): (&str, &Produced),
    tensors: &Tensors,
) -> Result<(Operand, Landing)> {
    let target = &tensors[tensor];
    match dst.parameter() {
        Some(_) => target.require(&[Role::Table], "a table")?,
        None => target.require(&[Role::Table, Role::Buffer], "a table or a buffer")?,
    }
    check_type(target, &result.tensor)?;
    if let Some(bound) = result.bounds.first().filter(|_| target.role == Role::Buffer) {
        let consequence = "it cannot fill a buffer; write it to a table";
        return Err(bounds::refusal(label, bound.parameter, consequence, tensors));
    }
    let mut axes = result.axes.clone();
    let (start, extents) = match dst {
        Dst::Rows { axis, row, .. } => {
            let (start, extents) = rows_box(target, &result.tensor, *axis, row)?;
            if extents.len() > axes.len() {
                axes.insert(*axis, NO_AXIS);
            }
            (start, extents)
        }
        Dst::Window { start, .. } => {
            check_window(target, &result.tensor, start)?;
            (start.clone(), result.tensor.extents().into())
        }
        Dst::Own => unreachable!("a result in its own buffer lands nowhere"),
    };
    let operand = if let Dst::Rows { axis, row: Row::Parameter(name), .. } = dst {
        let parameter = tensors.resolve(name)?;
        tensors[parameter].require(&[Role::Parameter], "a parameter")?;
        let runs = target.slot.runs(*axis, extents[*axis])?;
        Operand::new(tensor, &runs, &axes, Some(RowChoice::Parameter(parameter)))
    } else {
        let narrow = |slot: Slot, axis: usize| slot.narrow(axis, start[axis], extents[axis]);
        Operand::new(tensor, &(0..start.len()).try_fold(target.slot.clone(), narrow)?, &axes, None)
    };
    Ok((operand, Landing { tensor, start, extents }))
}

/// The start and extents of rows of `table`.
fn rows_box(
    table: &Entry,
    result: &TensorDescriptor,
    axis: usize,
    row: &Row,
) -> Result<(Vec<usize>, Vec<usize>), Mistake> {
    let (name, whole) = (|| table.name.clone(), table.descriptor().extents());
    if axis >= whole.len() {
        return Err(Mistake::Axis { name: name(), extents: whole.into(), axis });
    }
    let mut extents = result.extents().to_vec();
    if extents.len() + 1 == whole.len() {
        extents.insert(axis, 1);
    }
    let agrees = |other: usize| other == axis || extents[other] == whole[other];
    if extents.len() != whole.len() || !(0..whole.len()).all(agrees) {
        return Err(misfit(result, format!("rows along axis {axis}"), table, table.descriptor()));
    }
    let mut start = vec![0; whole.len()];
    if let &Row::Fixed(first) = row {
        start[axis] = first;
    }
    let (count, rows) = (extents[axis], whole[axis]);
    if start[axis].saturating_add(count) > rows {
        return Err(Mistake::RowRange { count, row: start[axis] as i128, name: name(), rows });
    }
    Ok((start, extents))
}

fn check_window(wider: &Entry, result: &TensorDescriptor, start: &[usize]) -> Result<(), Mistake> {
    let whole = wider.descriptor().extents();
    if result.rank() != whole.len() {
        return Err(misfit(result, "a window".into(), wider, wider.descriptor()));
    }
    check_count("position(s) in the start of its window", whole.len(), start.len())?;
    let fits = |axis: usize| start[axis].saturating_add(result.extents()[axis]) <= whole[axis];
    if !(0..whole.len()).all(fits) {
        return Err(Mistake::WindowRange {
            result: result.extents().into(),
            start: start.into(),
            name: wider.name.clone(),
            extents: whole.into(),
        });
    }
    Ok(())
}

fn check_type(target: &Entry, result: &TensorDescriptor) -> Result<(), Mistake> {
    let found = target.descriptor().dtype();
    if found != result.dtype() {
        let needed = format!("{}, the type of the result,", result.dtype());
        return Err(Mistake::Type { name: target.name.clone(), found, needed });
    }
    Ok(())
}

fn misfit(
    result: &TensorDescriptor,
    what: String,
    target: &Entry,
    seen: &TensorDescriptor,
) -> Mistake {
    let (result, extents) = (result.extents().into(), seen.extents().into());
    Mistake::Landing { result, what, name: target.name.clone(), extents }
}
