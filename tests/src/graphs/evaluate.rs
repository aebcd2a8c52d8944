//! What a graph means: each op in turn, as plain loops that make a new tensor.

use std::collections::{BTreeMap, HashMap};

use cutensor::{BinaryOp, DType, ReductionOp, Scalar, TensorDescriptor, UnaryOp};
use cutensor_fused::Fused;
use cutensor_graph::{Access, Dst, Op, Row, Sym, TensorOpSpec, View};

use super::Scenario;
use crate::array::walk;
use crate::reference::{Arithmetic, Estimate, Sum, reduce};
use crate::{Array, Value, fused};

/// A row-major tensor.
#[derive(Clone)]
struct Dense {
    dtype: DType,
    extents: Vec<usize>,
    /// Those beyond a bound are dead, and have no value.
    elements: Vec<Option<Estimate>>,
}

impl Dense {
    fn from_fn(
        dtype: DType,
        extents: &[usize],
        element: impl FnMut(Vec<usize>) -> Option<Estimate>,
    ) -> Self {
        Self { dtype, extents: extents.into(), elements: indices(extents).map(element).collect() }
    }

    fn of(array: &Array) -> Self {
        let elements = array.positions().into_iter().map(|at| Some(Estimate::exact(array.get(at))));
        Self { dtype: array.dtype, extents: array.extents.clone(), elements: elements.collect() }
    }

    /// The element at the last entries of `index`; an axis of extent 1 ignores its entry.
    fn at(&self, index: &[usize]) -> Option<Estimate> {
        self.elements[self.position(index)]
    }

    fn position(&self, index: &[usize]) -> usize {
        let own = self.extents.iter().zip(&index[index.len() - self.extents.len()..]);
        own.fold(0, |position, (&extent, &entry)| {
            position * extent + if extent == 1 { 0 } else { entry }
        })
    }

    /// The positions that `access` reads when the tensor is stored as `layout`, and their extents.
    fn positions(&self, access: &Access, layout: &TensorDescriptor) -> (Vec<usize>, Vec<usize>) {
        let Access::Strided(window) = access else {
            return ((0..self.elements.len()).collect(), self.extents.clone());
        };
        if window.extents.contains(&0) {
            return (vec![], window.extents.clone());
        }
        let offsets = |start, extents: &[usize], strides: &[isize]| {
            walk(start, extents.iter().copied().zip(strides.iter().copied())).into_iter()
        };
        let stored: HashMap<_, _> =
            offsets(0, layout.extents(), layout.strides()).zip(0..).collect();
        let read = offsets(window.offset, &window.extents, &window.strides);
        (read.map(|offset| stored[&offset]).collect(), window.extents.clone())
    }
}

/// Every index, in row-major order.
fn indices(extents: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..extents.iter().product()).map(move |mut position: usize| {
        let mut index = vec![0; extents.len()];
        for (entry, extent) in index.iter_mut().zip(extents).rev() {
            (*entry, position) = (position % extent, position / extent);
        }
        index
    })
}

/// The elements of each table and output after the run.
pub(super) fn evaluate(scenario: &Scenario) -> HashMap<String, Vec<Estimate>> {
    let arrays = scenario.inputs.iter().chain(&scenario.written);
    let mut tensors: HashMap<_, _> =
        arrays.map(|(name, array)| (name.clone(), Dense::of(array))).collect();
    for (name, &value) in &scenario.parameters {
        tensors
            .insert(name.clone(), Dense::from_fn(DType::I64, &[], |_| Some(integer(value.into()))));
    }
    for op in scenario.graph.ops() {
        match &op.sym {
            Sym::Fused { parts, .. } => {
                parts.iter().for_each(|part| apply(part, scenario, &mut tensors))
            }
            _ => apply(op, scenario, &mut tensors),
        }
    }
    let after = |(name, before): (&String, &Array)| {
        let pairs = tensors[name].elements.iter().zip(Dense::of(before).elements);
        (name.clone(), pairs.filter_map(|(new, old)| new.or(old)).collect())
    };
    scenario.written.iter().map(after).collect()
}

fn apply(op: &Op, scenario: &Scenario, tensors: &mut HashMap<String, Dense>) {
    let layout = |name: &str| scenario.graph.descriptor(name).unwrap();
    // A buffer starts blank when it is first named.
    for name in op.ins.iter().map(String::as_str).chain(op.writes()) {
        let (dtype, extents) = (layout(name).dtype(), layout(name).extents());
        let blank = || Dense::from_fn(dtype, extents, |_| Some(Estimate::Unspecified));
        tensors.entry(name.into()).or_insert_with(blank);
    }
    let read = |(name, access): (&String, &Access)| {
        let whole = &tensors[name];
        let (positions, extents) = whole.positions(access, layout(name));
        let elements = positions.into_iter().map(|at| whole.elements[at]).collect();
        let bounds = if let Access::Strided(window) = access { &window.bounds[..] } else { &[] };
        let window = Dense { dtype: whole.dtype, extents, elements };
        bounds
            .iter()
            .fold(window, |x, (axis, parameter)| bound(&x, *axis, scenario.parameters[parameter]))
    };
    let operands: Vec<_> = op.ins.iter().zip(&op.access).map(read).collect();
    let mut results = compute(&op.sym, &operands, scenario).into_iter();
    if let Some(TensorOpSpec::Scatter { .. }) = op.prim() {
        return tensors.extend([op.out.clone()].into_iter().zip(results));
    }
    if let Some(TensorOpSpec::Update { state, .. }) = op.prim() {
        for (&operand, result) in state.iter().zip(&mut results) {
            let table = tensors.get_mut(&op.ins[operand]).unwrap();
            for (at, element) in table
                .positions(&op.access[operand], layout(&op.ins[operand]))
                .0
                .into_iter()
                .zip(result.elements)
            {
                table.elements[at] = element.or(table.elements[at]);
            }
        }
    } else {
        land(op, results.next().unwrap(), scenario, tensors);
    }
    tensors.extend(op.keeps.iter().cloned().zip(results));
}

fn land(op: &Op, mut result: Dense, scenario: &Scenario, tensors: &mut HashMap<String, Dense>) {
    let (name, start) = match &op.dst {
        Dst::Own => return drop(tensors.insert(op.out.clone(), result)),
        Dst::Window { tensor, start } => (tensor, start.clone()),
        Dst::Rows { table, axis, row } => {
            let mut start = vec![0; scenario.graph.descriptor(table).unwrap().rank()];
            start[*axis] = match row {
                Row::Fixed(row) => *row,
                Row::Parameter(name) => scenario.parameters[name] as usize,
                other => panic!("the evaluator lacks {other:?}"),
            };
            if result.extents.len() < start.len() {
                result.extents.insert(*axis, 1);
            }
            (table, start)
        }
        other => panic!("the evaluator lacks {other:?}"),
    };
    let target = tensors.get_mut(name).unwrap();
    for (index, element) in
        indices(&result.extents).zip(result.elements).filter(|it| it.1.is_some())
    {
        let shifted: Vec<_> =
            index.iter().zip(&start).map(|(entry, first)| entry + first).collect();
        let position = target.position(&shifted);
        target.elements[position] = element;
    }
}

fn compute(sym: &Sym, operands: &[Dense], scenario: &Scenario) -> Vec<Dense> {
    vec![match sym {
        Sym::Prim(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) => {
            return map(program, operands);
        }
        Sym::Quantize { group } => return quantize(&operands[0], *group),
        Sym::Prim(TensorOpSpec::Einsum { equation, alpha, beta }) => {
            einsum(equation, (*alpha, *beta), None, operands)
        }
        Sym::Prim(TensorOpSpec::EinsumAs { equation, dtype, .. }) => {
            einsum(equation, (Scalar::ONE, None), Some(*dtype), operands)
        }
        Sym::Prim(TensorOpSpec::Scatter { axis, .. }) => {
            scatter(&operands[0], *axis, &operands[1], &operands[2])
        }
        Sym::View(View::Bound { axis, parameter }) => {
            bound(&operands[0], *axis, scenario.parameters[parameter])
        }
        Sym::Prim(TensorOpSpec::Reduce { reduction, axes, keep_axes }) => {
            let x = &operands[0];
            let combine = |row: Vec<Estimate>| {
                Arithmetic::cast(reduce(&arithmetic(x.dtype), *reduction, row), x.dtype)
            };
            over_rows(x, axes, *keep_axes, x.dtype, combine)
        }
        Sym::Prim(TensorOpSpec::Argmax { axis }) => {
            over_rows(&operands[0], &[*axis], false, DType::I64, argmax)
        }
        Sym::Prim(TensorOpSpec::Gather { axis }) => gather(&operands[0], *axis, &operands[1]),
        &Sym::Prim(TensorOpSpec::Iota { extent, dtype }) => {
            Dense::from_fn(dtype, &[extent], |index| {
                Some(Arithmetic::cast(integer(index[0] as i128), dtype))
            })
        }
        Sym::View(view) => rearrange(view, &operands[0]),
        other => panic!("the evaluator lacks {other:?}"),
    }]
}

fn integer(value: i128) -> Estimate {
    Estimate::exact(Value::Integer(value))
}

fn arithmetic(dtype: DType) -> Arithmetic {
    Arithmetic::of(if dtype.is_half() { DType::F32 } else { dtype })
}

fn map(program: &Fused, operands: &[Dense]) -> Vec<Dense> {
    let rank = operands.iter().map(|operand| operand.extents.len()).max().unwrap_or(0);
    let mut extents = vec![1; rank];
    for operand in operands {
        let pairs = extents.iter_mut().rev().zip(operand.extents.iter().rev());
        pairs.filter(|(_, own)| **own != 1).for_each(|(extent, own)| *extent = *own);
    }
    let steps_at = |index: &[usize]| {
        let inputs: Vec<_> =
            operands.iter().map(|operand| operand.at(index)).collect::<Option<_>>()?;
        Some(fused::reference::steps(program, &inputs, None))
    };
    let output = |&step: &usize| {
        let dtype = program.step_types()[step];
        Dense::from_fn(dtype, &extents, |index| {
            Some(Arithmetic::cast(steps_at(&index)?[step].0, dtype))
        })
    };
    program.outputs().iter().map(output).collect()
}

/// `equation` has an arrow and no ellipsis.
fn einsum(
    equation: &str,
    (alpha, beta): (Scalar, Option<Scalar>),
    chosen: Option<DType>,
    operands: &[Dense],
) -> Dense {
    let (terms, output) = equation.split_once("->").unwrap();
    let factors: Vec<_> = terms.split(',').zip(operands).collect();
    let mut sizes = BTreeMap::new();
    for (label, &extent) in
        factors.iter().flat_map(|(term, factor)| term.chars().zip(&factor.extents))
    {
        let size = sizes.entry(label).or_insert(extent);
        *size = if extent == 1 { *size } else { extent };
    }
    let summed: String = sizes.keys().filter(|label| !output.contains(**label)).collect();
    let extents_of = |labels: &str| labels.chars().map(|label| sizes[&label]).collect::<Vec<_>>();
    let common = factors.iter().map(|(_, factor)| factor.dtype).reduce(DType::promote).unwrap();
    let dtype = chosen.unwrap_or(common);
    let arithmetic = arithmetic(common.promote(dtype));
    let number = |scalar: Scalar| Value::Complex(scalar.to_complex()).cast(arithmetic.dtype);
    let labels = format!("{output}{summed}");
    Dense::from_fn(dtype, &extents_of(output), |kept| {
        let mut sum = Sum::new(&arithmetic);
        for rest in indices(&extents_of(&summed)) {
            let point = [kept.as_slice(), &rest].concat();
            let element = |(term, factor): &(&str, &Dense)| {
                let index: Vec<_> =
                    term.chars().map(|label| point[labels.find(label).unwrap()]).collect();
                Some(Arithmetic::cast(factor.at(&index)?, arithmetic.dtype))
            };
            match factors.iter().map(element).collect::<Option<Vec<_>>>() {
                Some(term) => sum.add(term),
                // No bound hides the first position, so it is one of the kept axes that is dead.
                None if rest.iter().all(|&at| at == 0) => return None,
                None => {}
            }
        }
        let mut total = arithmetic.scale(number(alpha), sum.total());
        if let Some(beta) = beta {
            let addend = arithmetic.scale(number(beta), operands[factors.len()].at(&kept)?);
            if beta.to_complex().norm() != 0.0 {
                total = arithmetic.binary(BinaryOp::Add, total, addend);
            }
        }
        Some(Arithmetic::cast(total, dtype))
    })
}

fn over_rows(
    x: &Dense,
    axes: &[usize],
    keep_axes: bool,
    dtype: DType,
    combine: impl Fn(Vec<Estimate>) -> Estimate,
) -> Dense {
    let axis_numbers = 0..x.extents.len();
    let extents_if = |is_reduced: bool| -> Vec<_> {
        let extent = |axis| if axes.contains(&axis) == is_reduced { x.extents[axis] } else { 1 };
        axis_numbers.clone().map(extent).collect()
    };
    let mut result = Dense::from_fn(dtype, &extents_if(false), |row| {
        let element = |within: Vec<usize>| {
            x.at(&row.iter().zip(within).map(|(kept, reduced)| kept + reduced).collect::<Vec<_>>())
        };
        let row: Vec<_> = indices(&extents_if(true)).map(element).collect();
        row.first()
            .is_none_or(Option::is_some)
            .then(|| combine(row.into_iter().flatten().collect()))
    });
    if !keep_axes {
        result.extents =
            axis_numbers.filter(|axis| !axes.contains(axis)).map(|axis| x.extents[axis]).collect();
    }
    result
}

fn argmax(row: Vec<Estimate>) -> Estimate {
    let bounds = row.into_iter().map(|element| match element {
        Estimate::Near(value, error) => Some((value.complex().re, error)),
        _ => None,
    });
    let Some(bounds) = bounds.collect::<Option<Vec<_>>>() else { return Estimate::Unspecified };
    if let Some(nan) = bounds.iter().position(|(value, _)| value.is_nan()) {
        return integer(nan as i128);
    }
    let best =
        (0..bounds.len()).fold(0, |best, at| if bounds[at].0 > bounds[best].0 { at } else { best });
    let (greatest, margin) = bounds[best];
    let is_in_doubt = |(at, &(value, error)): (usize, &(f64, f64))| {
        at != best && error + margin > 0.0 && value + error >= greatest - margin
    };
    if bounds.iter().enumerate().any(is_in_doubt) {
        Estimate::Unspecified
    } else {
        integer(best as i128)
    }
}

fn gather(table: &Dense, axis: usize, positions: &Dense) -> Dense {
    let (before, after) = (&table.extents[..axis], &table.extents[axis + 1..]);
    let end = axis + positions.extents.len();
    Dense::from_fn(table.dtype, &[before, &positions.extents, after].concat(), |index| {
        let element = |row: usize| table.at(&[&index[..axis], &[row], &index[end..]].concat());
        if table.extents[axis] > 0 {
            element(0)?;
        }
        let zero = Arithmetic::cast(integer(0), table.dtype);
        Some(match positions.at(&index[..end])? {
            Estimate::Near(Value::Integer(row), _)
                if (0..table.extents[axis] as i128).contains(&row) =>
            {
                element(row as usize).unwrap_or(zero)
            }
            Estimate::Near(..) => zero,
            _ => Estimate::Unspecified,
        })
    })
}

/// The table, after each row has been written in turn.
fn scatter(table: &Dense, axis: usize, positions: &Dense, value: &Dense) -> Dense {
    let mut table = table.clone();
    for mut index in indices(&value.extents) {
        if let (Some(Estimate::Near(Value::Integer(row), _)), element @ Some(_)) =
            (positions.at(&index[..=axis]), value.at(&index))
            && (0..table.extents[axis] as i128).contains(&row)
        {
            index[axis] = row as usize;
            let position = table.position(&index);
            table.elements[position] = element;
        }
    }
    table
}

fn bound(x: &Dense, axis: usize, length: i64) -> Dense {
    Dense::from_fn(x.dtype, &x.extents, |index| {
        x.at(&index).filter(|_| (index[axis] as i64) < length)
    })
}

fn rearrange(view: &View, x: &Dense) -> Dense {
    let along = |axis: usize, extent: usize, source: &dyn Fn(usize) -> usize| {
        let mut extents = x.extents.clone();
        extents[axis] = extent;
        Dense::from_fn(x.dtype, &extents, |mut index| {
            index[axis] = source(index[axis]);
            x.at(&index)
        })
    };
    match view {
        &View::Narrow { axis, start, length } => along(axis, length, &|at| start + at),
        &View::Step { axis, step } => along(axis, x.extents[axis].div_ceil(step), &|at| at * step),
        &View::Reverse(axis) => along(axis, x.extents[axis], &|at| x.extents[axis] - 1 - at),
        View::Permute(axes) => {
            let extents: Vec<_> = axes.iter().map(|&axis| x.extents[axis]).collect();
            Dense::from_fn(x.dtype, &extents, |index| {
                let mut source = index.clone();
                axes.iter().zip(index).for_each(|(&axis, entry)| source[axis] = entry);
                x.at(&source)
            })
        }
        View::Broadcast(extents) => Dense::from_fn(x.dtype, extents, |index| x.at(&index)),
        View::Reshape(extents) => Dense { extents: extents.clone(), ..x.clone() },
        other => panic!("the evaluator lacks {other:?}"),
    }
}

fn quantize(x: &Dense, group: usize) -> Vec<Dense> {
    let (&last, outer) = x.extents.split_last().unwrap();
    let grouped = Dense { extents: [outer, &[last / group, group]].concat(), ..x.clone() };
    let arithmetic = arithmetic(x.dtype);
    // A quotient of exact numbers is rounded once, so a tie is a tie on every device.
    let divide = |left: Estimate, right: Estimate| match (left, right) {
        (Estimate::Near(Value::Real(left), 0.0), Estimate::Near(Value::Real(right), 0.0)) => {
            Estimate::exact(Value::Real(left / right).cast(arithmetic.dtype))
        }
        _ => arithmetic.binary(BinaryOp::Div, left, right),
    };
    let mut scales = over_rows(&grouped, &[outer.len() + 1], true, DType::F16, |row| {
        let magnitudes = row.into_iter().map(|element| arithmetic.unary(UnaryOp::Abs, element));
        divide(reduce(&arithmetic, ReductionOp::Max, magnitudes), Estimate::exact(127.0.into()))
    });
    let codes = Dense::from_fn(DType::I8, &grouped.extents, |index| {
        Some(match (scales.at(&index)?, divide(grouped.at(&index)?, scales.at(&index)?)) {
            (Estimate::Near(Value::Real(0.0), 0.0), _) => integer(0),
            (_, Estimate::Near(Value::Real(code), error))
                if (code - error).round() == (code + error).round() =>
            {
                integer(code.round() as i128)
            }
            _ => Estimate::Unspecified,
        })
    });
    scales.extents.pop();
    scales
        .elements
        .iter_mut()
        .flatten()
        .for_each(|scale| *scale = Arithmetic::cast(*scale, DType::F16));
    vec![codes, scales]
}
