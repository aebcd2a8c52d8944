//! Valid graphs with ops damaged, fused by hand or made up. Each op is refused and changes nothing,
//! or else the graph gives the evaluator's values.

use cutensor::{DType, Device, ErrorKind, ReductionOp, Scalar};
use cutensor_graph::{
    Access, CompileOptions, Dst, FusedClass, Graph, Op, Pass, Row, Sym, TensorOpSpec, View, fuse,
};
use fastrand::Rng;

use super::{Scenario, generate};
use crate::generate::{Data, Layouts, blank, chance, fill, pick};

/// The most points that the evaluator is given for one op. Larger graphs are only compiled.
const MAX_POINTS: usize = 5000;

/// Checks one damaged graph, and says whether it was small enough to run.
///
/// # Panics
/// If a refusal is not clean, an accepted graph does not compile, or a result is wrong.
pub fn damaged(rng: &mut Rng, device: &Device) -> bool {
    let original = generate::scenario(rng);
    let some_passes = |rng: &mut Rng| {
        let passes: Vec<_> = Pass::ALL.iter().copied().filter(|_| rng.bool()).collect();
        CompileOptions::new().with_passes(&passes)
    };
    let rewritten = original.graph.optimised(&some_passes(rng)).unwrap();
    let mut vandal = Vandal::new(rng, &original);
    let mut ops = rewritten.ops();
    while let [op, rest @ ..] = ops {
        let group = vandal.rng.usize(2..=4).min(ops.len());
        let (replacement, used) = match vandal.rng.u8(..8) {
            0 | 1 => (vandal.damage(op.clone()), 1),
            2 | 3 => (vandal.fuse(ops[..group].to_vec()), group),
            4..=6 => (vandal.invent(), 0),
            _ => (op.clone(), 1),
        };
        ops = match vandal.push(replacement) {
            true => &ops[used..],
            false => (vandal.push(op.clone()), rest).1,
        };
    }
    let Vandal { mut scenario, names, .. } = vandal;
    if !scenario.graph.ops().iter().flat_map(parts).all(|op| is_small(op, &scenario.graph)) {
        names.iter().for_each(|name| _ = scenario.graph.output(name));
        compile_only(&scenario.graph, device, &some_passes(rng));
        return false;
    }
    for name in &names {
        if chance(rng, 40) && scenario.graph.clone().output(name).is_ok() {
            scenario.output(name);
        }
    }
    for options in [CompileOptions::new(), some_passes(rng)] {
        let compiled = scenario.graph.compile_with(device, &options);
        let mut compiled = compiled.unwrap_or_else(|error| panic!("{error:?}\n{}", scenario.graph));
        assert!(compiled.graph().to_dot().ends_with("}\n"));
        match scenario.run(device, &mut compiled) {
            (Ok(()), _) => _ = scenario.check_compiled(device, &mut compiled),
            (Err(error), after) => {
                let is_bad_row = error.to_string().contains("with this value of parameter");
                assert!(is_bad_row && after == scenario.written, "{error:?}\n{}", scenario.graph);
            }
        }
    }
    true
}

fn parts(op: &Op) -> &[Op] {
    if let Sym::Fused { parts, .. } = &op.sym { parts } else { std::slice::from_ref(op) }
}

fn is_small(op: &Op, graph: &Graph) -> bool {
    let points = |extents: &[usize]| extents.iter().map(|&extent| extent.max(1)).product::<usize>();
    let size = |name: &str| points(graph.descriptor(name).unwrap().extents());
    let reads = op.ins.iter().zip(&op.access).map(|(name, access)| match access {
        Access::Strided(window) => points(&window.extents),
        _ => size(name),
    });
    // The product is a bound on any op's space, but too loose for a map.
    let space = match op.prim() {
        Some(TensorOpSpec::Einsum { .. }) => reads.fold(1, usize::saturating_mul) / 20,
        _ => reads.max().unwrap_or(0),
    };
    let iota = if let Some(&TensorOpSpec::Iota { extent, .. }) = op.prim() { extent } else { 0 };
    op.writes().into_iter().map(size).chain([space, iota]).all(|count| count <= MAX_POINTS)
}

/// Nothing may go wrong with a huge graph but its size.
fn compile_only(graph: &Graph, device: &Device, options: &CompileOptions) {
    let explanations = [
        graph.compile_with(device, options).map(|it| it.explain()),
        graph.explain_for_cuda(options),
    ];
    for error in explanations.into_iter().filter_map(Result::err) {
        let is_overflow = ["too large", "more memory", "than a grid holds"]
            .iter()
            .any(|it| error.to_string().contains(it));
        assert!(error.kind() == ErrorKind::OutOfMemory || is_overflow, "{error:?}\n{graph}");
    }
}

struct Vandal<'a> {
    rng: &'a mut Rng,
    scenario: Scenario,
    /// Every name so far, and some that are not defined.
    names: Vec<String>,
}

impl<'a> Vandal<'a> {
    /// Starts with the declarations of `original`, and inputs of other types.
    fn new(rng: &'a mut Rng, original: &Scenario) -> Self {
        let (mut scenario, mut names) = (Scenario::default(), vec![String::new()]);
        for (name, array) in &original.inputs {
            names.push(scenario.input(name, array.clone()));
        }
        for (name, array) in original.written.iter().filter(|(name, _)| name.starts_with('t')) {
            names.push(scenario.table(name, array.clone()));
        }
        for (name, &value) in &original.parameters {
            names.push(scenario.parameter(name, value));
        }
        for op in original.graph.ops() {
            if let Dst::Window { tensor: name, .. } = &op.dst {
                let tensor = original.graph.descriptor(name).unwrap();
                names.extend(scenario.graph.buffer(name, tensor.extents(), tensor.dtype()));
            }
        }
        for name in ["odd", "stray"] {
            let extents: Vec<_> = (0..rng.usize(..4)).map(|_| rng.usize(..5)).collect();
            let dtype = pick(rng, DType::ALL);
            let mut array = blank(rng, dtype, &extents, Layouts::Overlapping);
            fill(rng, &mut array, Data::Exact);
            names.push(scenario.input(name, array));
        }
        Self { rng, scenario, names }
    }

    fn push(&mut self, op: Op) -> bool {
        let graph = &mut self.scenario.graph;
        let written: Vec<_> = op.writes().into_iter().map(String::from).collect();
        let defined = |graph: &Graph| {
            let defines = |name: &&String| graph.descriptor(name).is_ok();
            (graph.ops().len(), parts(&op).iter().map(|part| &part.out).filter(defines).count())
        };
        let before = defined(graph);
        if let Err(error) = graph.push(op.clone()) {
            let is_clean =
                error.kind() == ErrorKind::Invalid && error.to_string().starts_with("op ");
            assert!(is_clean && defined(graph) == before, "{error:?}\n{op:?}");
            return false;
        }
        let covers = graph.ops().iter().flat_map(|op| &op.covers);
        assert!(covers.enumerate().all(|(number, &cover)| cover == number), "{graph}");
        self.names.extend(written);
        true
    }

    /// Often a recent one, so that made-up ops form chains.
    fn name(&mut self) -> String {
        let oldest = if self.rng.bool() { self.names.len() - 2 } else { 0 };
        self.names[self.rng.usize(oldest..self.names.len())].clone()
    }

    fn new_name(&mut self) -> String {
        if chance(self.rng, 5) { self.name() } else { format!("n{}", self.rng.u32(..)) }
    }

    fn number(&mut self) -> usize {
        match chance(self.rng, 4) {
            true => pick(self.rng, &[1 << 20, 1 << 32, 1 << 59, usize::MAX >> 1, usize::MAX]),
            false => pick(self.rng, &[0, 0, 0, 1, 1, 1, 2, 2, 3, 4]),
        }
    }

    fn numbers(&mut self) -> Vec<usize> {
        match self.rng.u8(..50) {
            0 => vec![1; self.rng.usize(255..=257)],
            _ => (0..self.rng.usize(..4)).map(|_| self.number()).collect(),
        }
    }

    fn signed(&mut self) -> isize {
        let number = self.number() as isize;
        if chance(self.rng, 20) { !number } else { number }
    }

    fn extents_of(&mut self, name: &str) -> Vec<usize> {
        match self.scenario.graph.descriptor(name) {
            Ok(tensor) if chance(self.rng, 70) => tensor.extents().into(),
            _ => self.numbers(),
        }
    }

    fn window(&mut self, name: &str) -> Access {
        let extents = self.extents_of(name);
        let count = extents.len() + usize::from(chance(self.rng, 3));
        let strides: Vec<_> = (0..count).map(|_| self.signed()).collect();
        Access::strided(self.signed(), &extents, &strides)
    }

    fn dst(&mut self) -> Dst {
        let tables = self.scenario.written.keys().cloned().collect::<Vec<_>>();
        let name = self.rng.choice(tables).filter(|_| chance(self.rng, 80));
        let name = name.unwrap_or_else(|| self.name());
        let parameter =
            self.rng.choice(self.scenario.parameters.keys().collect::<Vec<_>>()).cloned();
        match self.rng.u8(..4) {
            0 => Dst::rows(&name, self.number(), Row::Fixed(self.number())),
            1 => Dst::rows(&name, self.number(), Row::Parameter(parameter.unwrap_or_default())),
            2 => Dst::window(&name, &self.numbers()),
            _ => Dst::window(&name, &vec![0; self.extents_of(&name).len()]),
        }
    }

    fn damage(&mut self, mut op: Op) -> Op {
        if let Sym::Fused { parts, .. } = &mut op.sym
            && chance(self.rng, 60)
        {
            let (part, other) = (self.rng.usize(..parts.len()), self.rng.usize(..parts.len()));
            match self.rng.u8(..4) {
                0 => parts.swap(part, other),
                1 => parts.insert(part, self.invent()),
                _ => parts[part] = self.damage(parts[part].clone()),
            }
            return self.fuse(parts.clone());
        }
        let operand = self.rng.usize(..op.ins.len().max(1));
        match self.rng.u8(..14) {
            0..=2 if operand < op.ins.len() => op.ins[operand] = self.name(),
            3..=5 if operand < op.ins.len() => op.access[operand] = self.window(&op.ins[operand]),
            6 | 7 => op.dst = self.dst(),
            8 => op.out = self.name(),
            9 => op.keeps = (0..self.rng.usize(..3)).map(|_| self.new_name()).collect(),
            10 => op.covers = self.numbers(),
            11 if self.rng.bool() => op.ins.push(self.name()),
            11 => op.access.push(Access::Whole),
            _ => match &mut op.sym {
                Sym::Fused { class, .. } => *class = FusedClass::Reduction,
                Sym::Prim(TensorOpSpec::Map(program) | TensorOpSpec::Update { program, .. }) => {
                    op.out = op.ins[operand].clone();
                    op.sym = Sym::update(program.clone(), &self.numbers());
                }
                _ => op.sym = self.invent().sym,
            },
        }
        op
    }

    fn fuse(&mut self, mut parts: Vec<Op>) -> Op {
        if chance(self.rng, 90) {
            parts = parts.iter().flat_map(self::parts).cloned().collect();
        }
        let last = parts.last().and_then(Op::result);
        let results =
            parts.iter().flat_map(|part| part.keeps.iter().map(|it| &**it).chain(part.result()));
        let keeps = results.filter(|&name| Some(name) != last && chance(self.rng, 60));
        let keeps = keeps.map(String::from).collect();
        fuse(parts, keeps)
    }

    fn invent(&mut self) -> Op {
        let (mut ins, mut keeps) = (vec![self.name()], vec![]);
        let sym = match self.rng.u8(..10) {
            0 | 1 => self.einsum(&mut ins),
            2 | 3 => {
                Sym::reduce(pick(self.rng, ReductionOp::ALL), &self.numbers(), self.rng.bool())
            }
            4 => Sym::argmax(self.number()),
            5 => {
                ins.push(self.name());
                Sym::gather(self.number())
            }
            6 => {
                ins.clear();
                Sym::iota(self.number(), pick(self.rng, DType::ALL))
            }
            7 => {
                keeps.push(self.new_name());
                Sym::Quantize { group: self.number() }
            }
            _ => Sym::View(match self.rng.u8(..6) {
                0 => View::Narrow {
                    axis: self.number(),
                    start: self.number(),
                    length: self.number(),
                },
                1 => View::Step { axis: self.number(), step: self.number() },
                2 => View::Reverse(self.number()),
                3 => View::Permute(self.numbers()),
                4 => View::Broadcast([self.numbers(), self.extents_of(&ins[0])].concat()),
                _ => View::Reshape([self.extents_of(&ins[0]), self.numbers()].concat()),
            }),
        };
        let names: Vec<_> = ins.iter().map(String::as_str).collect();
        let op = Op { keeps, ..sym.op(&self.new_name(), &names) };
        if chance(self.rng, 30) { self.damage(op) } else { op }
    }

    fn einsum(&mut self, ins: &mut Vec<String>) -> Sym {
        ins.extend((0..self.rng.usize(..3)).map(|_| self.name()));
        let mut term = |name: &String| -> String {
            let label = |extent: usize| (b'a' + 2 * extent.min(9) as u8 + self.rng.u8(..2)) as char;
            let extents =
                self.scenario.graph.descriptor(name).map_or(vec![], |it| it.extents().into());
            extents.into_iter().map(label).collect()
        };
        let terms = ins.iter().map(&mut term).collect::<Vec<_>>().join(",");
        let mut kept: Vec<_> =
            ('a'..='t').filter(|&it| terms.contains(it) && self.rng.bool()).collect();
        self.rng.shuffle(&mut kept);
        let factors = [1.0, 1.0, 0.0, 2.0, -0.5].map(Scalar::from);
        let beta = chance(self.rng, 30).then(|| pick(self.rng, &factors));
        ins.extend(beta.map(|_| self.name()));
        let equation = format!("{terms}->{}", String::from_iter(kept));
        Sym::scaled_einsum(&equation, pick(self.rng, &factors), beta)
    }
}
