//! Dynamic shapes: axes whose live length a parameter gives, and how they pass through views.

use cutensor::{Result, TensorDescriptor};
use cutensor_core::lowering::{Buffer, Slot};

use super::tensors::{AxisBound, Bounds, Entry, Role, TensorId, Tensors};
use crate::mistake::Mistake;
use crate::{Access, View};

const KEPT_WHOLE: &str =
    "a view or window must keep that axis whole, in order, and apart from others";

/// Adds a bound that comes with the tensor `name`.
pub(crate) fn add(
    bounds: &mut Bounds,
    bound: AxisBound,
    name: &str,
    tensors: &Tensors,
) -> Result<()> {
    match bounds.iter().find(|known| known.axis == bound.axis) {
        None => bounds.push(bound),
        Some(&known) if known == bound => {}
        Some(known) => {
            let [first, second] =
                [known.parameter, bound.parameter].map(|id| tensors[id].name.clone());
            return Err(Mistake::TwoBounds { name: name.into(), first, second }.into());
        }
    }
    Ok(())
}

/// The refusal of something that a bound rules out.
pub(crate) fn refusal(
    name: &str,
    parameter: TensorId,
    consequence: &'static str,
    tensors: &Tensors,
) -> cutensor::Error {
    Mistake::Bounded { name: name.into(), parameter: tensors[parameter].name.clone(), consequence }
        .into()
}

/// The bounds of `slot`, which is `entry` read by `access`.
pub(crate) fn of_read(
    entry: &Entry,
    access: &Access,
    slot: &Slot,
    tensors: &Tensors,
) -> Result<Bounds> {
    let Access::Strided(window) = access else { return Ok(entry.bounds.clone()) };
    let mut bounds = through_window(&entry.name, entry.descriptor(), &entry.bounds, slot, tensors)?;
    for (axis, parameter) in &window.bounds {
        impose(&mut bounds, &entry.name, &window.extents, (*axis, parameter), tensors)?;
    }
    Ok(bounds)
}

/// The bounds of `view` of the tensor `name`, which has `extents` and `bounds`.
pub(crate) fn of_view(
    view: &View,
    name: &str,
    operand: &TensorDescriptor,
    bounds: &Bounds,
    tensors: &Tensors,
) -> Result<Bounds> {
    let mut viewed = vec![];
    if !bounds.is_empty() {
        // What a view does to each axis shows in what it does to a packed tensor.
        let packed = TensorDescriptor::contiguous(operand.extents(), operand.dtype())?;
        let slot = view.of(&Slot::whole(Buffer::Input(0), packed.clone()))?;
        viewed = through_window(
            name,
            &packed,
            bounds,
            &slot.expect("a packed tensor takes any extents"),
            tensors,
        )?;
    }
    if let View::Bound { axis, parameter } = view {
        impose(&mut viewed, name, operand.extents(), (*axis, parameter), tensors)?;
    }
    Ok(viewed)
}

fn impose(
    bounds: &mut Bounds,
    name: &str,
    extents: &[usize],
    (axis, parameter): (usize, &str),
    tensors: &Tensors,
) -> Result<()> {
    let parameter = tensors.resolve(parameter)?;
    tensors[parameter].require(&[Role::Parameter], "a parameter")?;
    match extents.get(axis) {
        None => Err(Mistake::Axis { name: name.into(), extents: extents.into(), axis }.into()),
        Some(0) => Err(Mistake::EmptyBound { name: name.into(), axis }.into()),
        Some(1) => Ok(()),
        Some(_) => add(bounds, AxisBound { axis, parameter }, name, tensors),
    }
}

/// Where the `bounds` of a `packed` tensor are in a `window` of it, which may reach no dead element.
fn through_window(
    name: &str,
    packed: &TensorDescriptor,
    bounds: &Bounds,
    window: &Slot,
    tensors: &Tensors,
) -> Result<Bounds> {
    let (seen, start) = (window.tensor(), window.byte_offset() / packed.dtype().size() as isize);
    if seen.element_count() == 0 {
        return Ok(vec![]);
    }
    let find = |&AxisBound { axis, parameter }: &AxisBound| {
        let (extent, stride) = (packed.extents()[axis], packed.strides()[axis]);
        let (found, period) =
            (seen.axes().position(|own| own == (extent, stride)), extent as isize * stride);
        // The other axes either step over the bounded one whole, or stay within one of its positions.
        let inner = seen
            .axes()
            .enumerate()
            .filter(|&(at, (_, step))| Some(at) != found && step % period != 0);
        let reach = inner.map(|(_, (length, step))| (length as isize - 1) * step);
        let (low, high) = reach.fold((start % period, start % period), |(low, high), it| {
            (low + it.min(0), high + it.max(0))
        });
        let found = found.filter(|_| 0 <= low && high < stride);
        found
            .map(|axis| AxisBound { axis, parameter })
            .ok_or_else(|| refusal(name, parameter, KEPT_WHOLE, tensors))
    };
    bounds.iter().map(find).collect()
}
