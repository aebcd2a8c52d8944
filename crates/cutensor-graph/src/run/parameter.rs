//! The integers that a run gives, in the device's memory.

use std::collections::HashMap;

use cutensor::{DType, Device, Result, Tensor};
use cutensor_core::lowering::Buffer;

use crate::check::space::Space;
use crate::check::tensors::{Role, TensorId};
use crate::mistake::Mistake;
use crate::op::blame;
use crate::{Access, Dst, Graph, Op, Sym, View};

pub(super) struct Parameters {
    /// One entry for each input of the plan.
    values: Vec<Option<Parameter>>,
    bounds: Vec<BoundLimit>,
    rows: Vec<RowLimit>,
}

struct Parameter {
    /// The two halves of the value in the device's memory, where they are known.
    words: [Option<u32>; 2],
    tensor: Tensor,
}

/// The shortest axis that a parameter bounds.
struct BoundLimit {
    input: usize,
    name: String,
    axis: usize,
    extent: usize,
}

/// Of the ops that land in a parameter's rows, one that leaves it the least room.
struct RowLimit {
    input: usize,
    op: Op,
    count: usize,
    /// The parameter that bounds the count.
    live_count: Option<usize>,
    rows: usize,
}

impl Parameters {
    /// `optimised` is what runs of `graph`.
    pub(super) fn new(graph: &Graph, optimised: &Graph, device: &Device) -> Result<Self> {
        let tensors = &optimised.tensors;
        let value = |&id: &TensorId| {
            let tensor = (tensors[id].role == Role::Parameter)
                .then(|| Tensor::zeros(device, &[], DType::I64));
            Ok(tensor.transpose()?.map(|tensor| Parameter { words: [Some(0); 2], tensor }))
        };
        let values = tensors.read_only.iter().map(value).collect::<Result<_>>()?;
        Ok(Self { values, bounds: bound_limits(graph)?, rows: row_limits(optimised)? })
    }

    pub(super) fn tensor(&self, input: usize) -> Option<&Tensor> {
        self.values[input].as_ref().map(|parameter| &parameter.tensor)
    }

    /// Checks every value, and only then writes any. `given` has the name and value for an input of the plan.
    pub(super) fn set<'a>(&mut self, given: &dyn Fn(usize) -> (&'a str, i64)) -> Result<()> {
        for &BoundLimit { input, ref name, axis, extent } in &self.bounds {
            let (parameter, value) = given(input);
            if !usize::try_from(value).is_ok_and(|length| (1..=extent).contains(&length)) {
                return Err(Mistake::BoundRange {
                    parameter: parameter.into(),
                    value,
                    name: name.clone(),
                    axis,
                    extent,
                }
                .into());
            }
        }
        for &RowLimit { input, ref op, count, live_count, rows } in &self.rows {
            let ((name, value), count) =
                (given(input), live_count.map_or(count, |it| given(it).1 as usize));
            if !usize::try_from(value).is_ok_and(|row| row <= rows - count) {
                let table = op.dst.tensor().unwrap_or_default().into();
                let range = Mistake::RowRange { count, row: value.into(), name: table, rows };
                return Err(blame(op)(
                    Mistake::ParameterRange(name.into(), Box::new(range)).into(),
                ));
            }
        }
        let mut parameters = self.values.iter_mut().enumerate();
        parameters.try_for_each(|(input, parameter)| {
            parameter.as_mut().map_or(Ok(()), |it| it.set(given(input).1))
        })
    }
}

impl Parameter {
    fn set(&mut self, value: i64) -> Result<()> {
        let bytes = value.to_ne_bytes();
        for (index, (known, &bytes)) in self.words.iter_mut().zip(bytes.as_chunks().0).enumerate() {
            let word = u32::from_ne_bytes(bytes);
            // Unknown until the write has been accepted.
            if known.take() != Some(word) {
                self.tensor.set_word(index, word)?;
            }
            *known = Some(word);
        }
        Ok(())
    }
}

/// The position of a parameter among the inputs of the plan.
fn input_of(graph: &Graph, id: TensorId) -> usize {
    let Buffer::Input(input) = graph.tensors[id].slot.buffer() else {
        unreachable!("a parameter is an input")
    };
    input
}

/// They come from the graph as it was written, so that no pass changes which runs are refused.
fn bound_limits(graph: &Graph) -> Result<Vec<BoundLimit>> {
    let mut limits: Vec<BoundLimit> = Vec::new();
    let mut add = |name: &String, axis: usize, extent: usize, parameter: &str| {
        let limit = BoundLimit {
            input: input_of(graph, graph.tensors.id(parameter)),
            name: name.clone(),
            axis,
            extent,
        };
        match limits.iter_mut().find(|known| known.input == limit.input) {
            Some(known) if known.extent <= extent => {}
            Some(known) => *known = limit,
            None => limits.push(limit),
        }
    };
    for op in graph.ops().iter().flat_map(Op::parts) {
        for (name, access) in op.operands() {
            if let Access::Strided(window) = access {
                window.bounds.iter().for_each(|(axis, parameter)| {
                    add(name, *axis, window.extents[*axis], parameter)
                });
            }
        }
        if let Sym::View(View::Bound { axis, parameter }) = &op.sym {
            add(&op.ins[0], *axis, graph.descriptor(&op.out)?.extents()[*axis], parameter);
        }
    }
    Ok(limits)
}

fn row_limits(graph: &Graph) -> Result<Vec<RowLimit>> {
    let (mut limits, mut known) = (Vec::<RowLimit>::new(), HashMap::new());
    for op in graph.ops().iter().flat_map(Op::parts) {
        let (Some(parameter), Dst::Rows { table, axis, .. }) = (op.dst.parameter(), &op.dst) else {
            continue;
        };
        let (result, table) =
            (Space::of(op, &graph.tensors)?.results.remove(0), graph.descriptor(table)?);
        let has_rows = result.tensor.rank() == table.rank();
        let (count, rows) =
            (if has_rows { result.tensor.extents()[*axis] } else { 1 }, table.extents()[*axis]);
        let live_count = result
            .bounds
            .iter()
            .find(|it| has_rows && it.axis == *axis)
            .map(|it| input_of(graph, it.parameter));
        let input = input_of(graph, graph.tensors.id(parameter));
        let room =
            |rows: usize, count: usize| if live_count.is_some() { rows } else { rows - count };
        let limit = || RowLimit { input, op: op.clone(), count, live_count, rows };
        match *known.entry((input, live_count)).or_insert(limits.len()) {
            new if new == limits.len() => limits.push(limit()),
            at if room(rows, count) < room(limits[at].rows, limits[at].count) => {
                limits[at] = limit()
            }
            _ => {}
        }
    }
    Ok(limits)
}
