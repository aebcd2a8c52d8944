//! Emits the moves of packs between tensors and registers.

use std::collections::BTreeMap;

use cutensor_core::nest::Nest;
use cutensor_core::program::{Instruction, Value};

use super::axes::reach;
use super::expression::element_type;
use super::lanes::{Cut, Lanes, is_dense};
use super::weight::unroll_limit;
use super::writer::{Emit, KnownValues, Writer, emit};

/// What a thread asks of memory before it waits. With 2,048 threads on each multiprocessor, this
/// covers the bandwidth of current GPUs times their latency (Little's law).
const BYTES_IN_FLIGHT: usize = 32;
/// The most bytes and lanes that a thread holds for that.
const MAX_HELD_BYTES: usize = 96;
const MAX_HELD_LANES: usize = 32;
const MAX_TURNS: usize = 8;

/// A pack in registers, and its place in a tensor.
pub(super) struct Transfer {
    pack: String,
    address: String,
    stride: String,
    phases: Vec<usize>,
}

/// A value of the program that is an input's element.
#[derive(Clone, Copy)]
pub(super) struct Load {
    value: Value,
    input: usize,
    /// The input is not touched if this scalar is zero.
    unless_zero: Option<usize>,
}

/// The loads among `values` that are not `known`, of inputs whose strides are `wanted`.
pub(super) fn loads(
    nest: &Nest,
    values: &[Value],
    known: &KnownValues,
    wanted: impl Fn(&[isize]) -> bool,
) -> Vec<Load> {
    let load = |&value: &Value| match nest.program().instructions()[value] {
        Instruction::Load(input) => Some(Load { value, input, unless_zero: None }),
        Instruction::LoadUnlessZero { input, scalar } => {
            Some(Load { value, input, unless_zero: Some(scalar) })
        }
        _ => None,
    };
    (values.iter().filter(|value| !known.contains_key(value)).filter_map(load))
        .filter(|load| wanted(&nest.inputs()[load.input].strides))
        .collect()
}

impl Writer<'_> {
    /// Declares registers for `turns` packs of each load, and makes those of `turn` known.
    pub fn declare_packs(
        &mut self,
        lanes: Lanes,
        loads: &[Load],
        (turns, turn): (usize, &str),
        known: &mut KnownValues,
    ) {
        for &Load { value, input, .. } in loads {
            let access = &self.nest.inputs()[input];
            let (width, lane) =
                if lanes.moves(&access.strides) { (lanes.width, "lane") } else { (1, "0") };
            let kind = element_type(access.dtype());
            emit!(self, "Pack<{kind}, {width}> loaded{value}[{turns}] = {{}};");
            known.insert(value, format!("loaded{value}[{turn}].at[{lane}]"));
        }
    }

    /// Fills the declared packs of one turn.
    pub fn load_packs(&mut self, lanes: Lanes, loads: &[Load], turn: &str) {
        let mut by_condition: BTreeMap<Option<usize>, Vec<Load>> = BTreeMap::new();
        loads.iter().for_each(|&load| by_condition.entry(load.unless_zero).or_default().push(load));
        for (condition, loads) in by_condition {
            let pack = |load: &Load| (format!("loaded{}[{turn}]", load.value), load.input);
            let fetch = |writer: &mut Self| writer.fetch(lanes, loads.iter().map(pack).collect());
            match condition.map(|scalar| self.scalar_is_nonzero(scalar)) {
                Some(is_nonzero) => self.block(&format!("if {is_nonzero}"), fetch),
                None => fetch(self),
            }
        }
    }

    /// Fills each pack from its input.
    pub fn fetch(&mut self, lanes: Lanes, packs: Vec<(String, usize)>) {
        let (mut transfers, mut scattered) = (Vec::new(), Vec::new());
        for (pack, input) in packs {
            let access = &self.nest.inputs()[input];
            if !lanes.moves(&access.strides) {
                emit!(self, "{pack}.at[0] = {};", self.load(input));
            } else if lanes.cut == Cut::Flat && !is_dense(self.nest, access) {
                scattered.push(format!("{pack}.at[lane] = {};", self.load(input)));
            } else {
                transfers.push(self.pack_in(pack, input, lanes));
            }
        }
        self.transfer("load", lanes, &transfers);
        if !scattered.is_empty() {
            self.for_each_lane(lanes, |writer| scattered.iter().for_each(|it| writer.line(it)));
        }
    }

    /// The transfer between `pack` and the current pack of one of the nest's tensors.
    pub fn pack_in(&mut self, pack: String, tensor: usize, lanes: Lanes) -> Transfer {
        if lanes.cut == Cut::Flat {
            let address = format!("({} + first)", self.pointer(tensor));
            return Transfer { pack, address, stride: "1".into(), phases: Vec::new() };
        }
        let (name, access) = self.tensor(tensor);
        let stride = self.stride(&name, &access.strides, lanes.axis);
        Transfer { pack, address: self.address(tensor), stride, phases: lanes.phases(access) }
    }

    /// Moves whole, aligned packs in one access each, and others by lane. One branch decides for
    /// all the tensors that are aligned in the same rows.
    pub fn transfer(&mut self, verb: &str, lanes: Lanes, transfers: &[Transfer]) {
        let by_lane = |Transfer { pack, address, stride, .. }: &Transfer| {
            format!("{verb}_lanes({pack}, {address}, {stride}, count);")
        };
        let mut groups: Vec<Vec<&Transfer>> = Vec::new();
        for transfer in transfers {
            match groups.iter_mut().find(|group| group[0].phases == transfer.phases) {
                _ if transfer.stride != "1" => self.line(&by_lane(transfer)),
                Some(group) => group.push(transfer),
                None => groups.push(vec![transfer]),
            }
        }
        let width = lanes.width;
        for group in groups {
            let aligned: Vec<String> = (group.iter())
                .map(|transfer| format!("holds_pack<{width}>{}", transfer.address))
                .collect();
            self.block(&format!("if (count == {width} && {})", aligned.join(" && ")), |writer| {
                for Transfer { pack, address, .. } in &group {
                    emit!(writer, "{verb}_pack({pack}, {address});");
                }
                writer.line("} else {");
                group.iter().for_each(|transfer| writer.line(&by_lane(transfer)));
            });
        }
    }
}

/// How many packs a thread should load together, and how many it has the registers for. Only the
/// largest inputs count towards [`BYTES_IN_FLIGHT`], since the others come from the cache.
pub(super) fn turns(nest: &Nest, lanes: Lanes, loads: &[Load]) -> [usize; 2] {
    let sizes = loads.iter().map(|load| {
        let access = &nest.inputs()[load.input];
        let lanes = if lanes.moves(&access.strides) { lanes.width } else { 1 };
        (reach(nest, &access.strides), lanes * access.dtype().size())
    });
    let Some((largest, _)) = sizes.clone().max() else { return [1, 1] };
    let held: usize = sizes.clone().map(|(_, bytes)| bytes).sum();
    let streamed: usize = sizes.filter(|size| size.0 == largest).map(|(_, bytes)| bytes).sum();
    let copies = unroll_limit(nest.program()).min(MAX_HELD_LANES) / lanes.width;
    let most = (MAX_HELD_BYTES / held).min(copies);
    [most.min(BYTES_IN_FLIGHT / streamed), most].map(|turns| 1 << turns.clamp(1, MAX_TURNS).ilog2())
}
