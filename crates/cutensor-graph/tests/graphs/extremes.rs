//! Ops and tensors far beyond the usual are refused or run, and nothing overflows or hangs.

use cutensor_graph::{
    Access, CompileOptions, CompiledGraph, DType, Device, Dst, ErrorKind, Fused, Graph, Op,
    ReductionOp, Sym, Tensor, TensorDescriptor, TensorView, View, fuse,
};

use crate::floats;

fn copy(out: &str, operand: &str) -> Op {
    Sym::einsum("...->...").op(out, &[operand])
}

#[test]
fn fusing_a_fused_op_does_not_nest() {
    let negate = |out, operand| {
        Sym::map(Fused::parse("y = -x", &[("x", DType::F32)]).unwrap()).op(out, &[operand])
    };
    let inner = fuse(vec![negate("a", "x"), negate("b", "a")], vec!["a".into()]);
    let mut outer = fuse(vec![inner.clone(), negate("c", "b")], vec![]);
    assert_eq!(outer.writes(), ["c", "a"]);
    let mut graph = Graph::new();
    graph.input("x", &floats(&[4])).unwrap();
    graph.clone().push(outer.clone()).unwrap();

    let Sym::Fused { parts, .. } = &mut outer.sym else { panic!("{outer:?}") };
    parts.splice(..2, [inner]);
    let error = graph.push(outer).unwrap_err().to_string();
    assert!(error.ends_with("a part of a fused op is fused itself"), "{error}");
}

#[test]
fn a_fused_op_of_any_width_is_refused() {
    let names: Vec<_> = (0..50_000).map(|number| format!("x{number}")).collect();
    let op = fuse(names.iter().map(|name| copy("y", name)).collect(), names.clone());
    assert_eq!((op.ins.len(), op.writes().len()), (50_000, 50_001));
    let error = Graph::new().push(op).unwrap_err().to_string();
    assert!(error.ends_with("at least two parts, and at most 48"), "{error}");
}

#[test]
fn windows_in_any_order_are_refused_exactly_when_they_overlap() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut graph = Graph::new();
    graph.input("x", &floats(&[])).unwrap();
    graph.buffer("grid", &[30, 40], DType::F32).unwrap();
    let mut is_written = [[false; 40]; 30];
    let mut write = |row: usize, column: usize, height: usize, width: usize| {
        let access = vec![Access::strided(0, &[height, width], &[0, 0])];
        let op = Op { access, dst: Dst::window("grid", &[row, column]), ..copy("tile", "x") };
        let rows = &mut is_written[row..row + height];
        let is_free = rows.iter().all(|row| !row[column..column + width].contains(&true));
        assert_eq!(graph.push(op).is_ok(), is_free, "{height}x{width} at {row}, {column}");
        rows.iter_mut()
            .for_each(|row| row[column..column + width].iter_mut().for_each(|it| *it |= is_free));
    };
    (0..1000).for_each(|_| write(rng.usize(..27), rng.usize(..37), rng.usize(..4), rng.usize(..4)));
    (0..1200).for_each(|cell| write(cell / 40, cell % 40, 1, 1));
    graph.output("grid").unwrap();
}

/// Runs a graph whose output is `y`.
fn run(mut compiled: CompiledGraph, x: TensorView<'_>) -> cutensor::Result<Vec<f32>> {
    let extents = compiled.graph().descriptor("y")?.extents();
    let mut y = Tensor::zeros(&Device::cpu_serial(), extents, DType::F32)?;
    compiled.run(&[("x", x)], &mut [("y", y.view_mut())], &[])?;
    y.to_vec()
}

fn with_no_passes(graph: &Graph) -> cutensor::Result<CompiledGraph> {
    graph.compile_with(&Device::cpu_serial(), &CompileOptions::new().with_passes(&[]))
}

#[test]
fn an_intermediate_may_have_the_highest_rank() {
    let tensor = floats(&[1; TensorDescriptor::MAX_RANK]);
    let mut graph = Graph::new();
    graph.input("x", &tensor).unwrap();
    graph.map("negated", ["x"], |[x]| -x).unwrap();
    graph.push(copy("y", "negated")).unwrap();
    graph.output("y").unwrap();
    let x = TensorView::from_slice(&[3f32], &tensor, 0).unwrap();
    assert_eq!(run(with_no_passes(&graph).unwrap(), x).unwrap(), [-3.]);
}

#[test]
fn an_empty_tensor_may_have_any_strides() {
    let tensor = TensorDescriptor::strided(&[0, 2], &[1, isize::MAX], DType::F32).unwrap();
    for access in [Access::Whole, Access::strided(0, tensor.extents(), tensor.strides())] {
        let mut graph = Graph::new();
        graph.input("x", &tensor).unwrap();
        graph.iota("rows", 1, DType::I64).unwrap();
        let access = vec![access, Access::Whole];
        graph.push(Op { access, ..Sym::gather(0).op("y", &["x", "rows"]) }).unwrap();
        graph.output("y").unwrap();
        let x = TensorView::from_slice::<f32>(&[], &tensor, 0).unwrap();
        assert_eq!(run(with_no_passes(&graph).unwrap(), x).unwrap(), [0., 0.]);
    }
}

#[test]
fn sizes_beyond_any_memory_are_errors() {
    let number = floats(&[]);
    let outcome = |extent: usize, copies: usize| {
        let mut graph = Graph::new();
        let mut name = graph.input("x", &number)?;
        for copy in 0..copies {
            name = graph.view(&format!("wide{copy}"), &name, View::Broadcast(vec![extent]))?;
        }
        graph.reduce("y", ReductionOp::Sum, &name, &[0])?;
        graph.output("y")?;
        run(with_no_passes(&graph)?, TensorView::from_slice(&[1f32], &number, 0)?)
    };
    assert_eq!(outcome(3, 9).unwrap(), [3.]);
    let kinds = [(1 << 62, 1), (1 << 60, 9), (1 << 58, 1)]
        .map(|(extent, copies)| outcome(extent, copies).unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::Invalid, ErrorKind::OutOfMemory, ErrorKind::OutOfMemory]);
}
