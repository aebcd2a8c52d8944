//! Graphs: fused beside unfused, replay beside single launches, and the time to compile.

#[path = "../../../tests/decoder/model.rs"]
mod model;
#[path = "../../../tests/decoder/weights.rs"]
mod weights;

use criterion::Criterion;
use cutensor::{DType, Device, Result, Tensor, TensorDescriptor};
use cutensor_benches::{Gpu, Ratios, random_tensor};
use cutensor_graph::{CompileOptions, Graph, Pass, View};
use model::{Decoder, Model};

/// Pushes ops that read the inputs `a` and `b`, the row `w` and the table `t`, and define `y`.
type Recipe = fn(&mut Graph) -> Result<String>;

const RECIPES: [(&str, Recipe); 4] =
    [("gelu", gelu), ("momentum", momentum), ("rms_norm", rms_norm), ("softmax", softmax)];

/// gelu(a + w)·b, one operator to an op as a library's tracer would give it.
fn gelu(graph: &mut Graph) -> Result<String> {
    graph.map("x", ["a", "w"], |[a, w]| a + w)?;
    graph.map("square", ["x"], |[x]| x * x)?;
    graph.map("cube", ["square", "x"], |[square, x]| square * x)?;
    graph.map("small", ["cube"], |[cube]| 0.044_715 * cube)?;
    graph.map("sum", ["x", "small"], |[x, small]| x + small)?;
    graph.map("inner", ["sum"], |[sum]| 0.797_884_56 * sum)?;
    graph.map("tanh", ["inner"], |[inner]| inner.tanh())?;
    graph.map("shifted", ["tanh"], |[tanh]| tanh + 1)?;
    graph.map("half", ["x"], |[x]| 0.5 * x)?;
    graph.map("gelu", ["half", "shifted"], |[half, shifted]| half * shifted)?;
    graph.map("y", ["gelu", "b"], |[gelu, b]| gelu * b)
}

/// A step of gradient descent, with its momentum updated in place.
fn momentum(graph: &mut Graph) -> Result<String> {
    graph.map("kept", ["t"], |[t]| 0.9 * t)?;
    graph.map("added", ["a"], |[a]| 0.1 * a)?;
    graph.map("new", ["kept", "added"], |[kept, added]| kept + added)?;
    graph.write_window("t", &[0, 0], "new")?;
    graph.map("change", ["new"], |[new]| 0.01 * new)?;
    graph.map("y", ["b", "change"], |[b, change]| b - change)
}

fn rms_norm(graph: &mut Graph) -> Result<String> {
    graph.map("x", ["a", "b"], |[a, b]| a + b)?;
    graph.rms_norm("y", "x", "w", 1e-5)
}

fn softmax(graph: &mut Graph) -> Result<String> {
    graph.map("scaled", ["a"], |[a]| 0.125 * a)?;
    graph.map("x", ["scaled", "w"], |[scaled, w]| scaled + w)?;
    graph.softmax("y", "x")
}

/// The same graph, one op to a step. It still shares buffers, as an allocator would.
fn unfused() -> CompileOptions {
    CompileOptions::new().with_passes(&[Pass::ShareBuffers])
}

fn compare_fusion(
    mut ratios: Ratios<'_>,
    device: &Device,
    recipe: Recipe,
    extents: [usize; 2],
) -> Result<()> {
    let random = |extents: &[usize]| random_tensor(device, extents, |value| value);
    let inputs = [("a", random(&extents)), ("b", random(&extents)), ("w", random(&extents[1..]))];
    let (mut table, mut y) = (random(&extents), Tensor::zeros(device, &extents, DType::F32)?);
    let mut graph = Graph::new();
    for (name, tensor) in &inputs {
        graph.input(name, tensor.descriptor())?;
    }
    graph.table("t", table.descriptor())?;
    recipe(&mut graph)?;
    graph.output("y")?;
    let inputs = inputs.each_ref().map(|(name, tensor)| (*name, tensor.view()));
    let mut written = [("t", table.view_mut()), ("y", y.view_mut())];
    for (contender, options) in [("fused", CompileOptions::new()), ("unfused", unfused())] {
        let mut compiled = graph.compile_with(device, &options)?;
        ratios
            .time(contender, || compiled.run(&inputs, &mut written, &[]).expect("the graph runs"));
    }
    ratios.finish();
    Ok(())
}

fn compare_decoding(
    mut ratios: Ratios<'_>,
    device: &Device,
    contenders: &[(&str, CompileOptions)],
) -> Result<()> {
    let model = Model::new(device, &weights::seeded(1))?;
    for (contender, options) in contenders {
        let (mut decoder, mut position) = (Decoder::new(&model, options)?, 0);
        let mut step = || {
            position = (position + 1) % weights::CONTEXT;
            decoder.feed(position, position).expect("the step runs");
        };
        // The second run captures.
        step();
        ratios.time(contender, step);
        decoder.prediction()?;
    }
    ratios.finish();
    Ok(())
}

/// `count` ops: residual blocks, or with `has_backward` half as many and then a sweep back over
/// their results, which keeps those all alive.
fn long_graph(count: usize, has_backward: bool) -> Result<Graph> {
    let mut graph = Graph::new();
    let tensor = |extents: &[usize]| TensorDescriptor::contiguous(extents, DType::F32);
    let mut x = graph.input("x", &tensor(&[8, 64])?)?;
    graph.input("gain", &tensor(&[64])?)?;
    let mut saved = Vec::new();
    while graph.ops().len() + saved.len() * 2 < count {
        let name = |part: &str| format!("{part}{}", graph.ops().len());
        let [weight, turned, normed, product, active, sum] =
            ["weight", "turned", "normed", "product", "active", "sum"].map(name);
        graph.input(&weight, &tensor(&[64, 64])?)?;
        graph.view(&turned, &weight, View::Permute(vec![1, 0]))?;
        graph.rms_norm(&normed, &x, "gain", 1e-5)?;
        graph.einsum(&product, "bi,io->bo", &[&normed, &turned])?;
        graph.map(&active, [&product], |[x]| x.tanh())?;
        x = graph.map(&sum, [&x, &active], |[x, active]| x + active)?;
        if has_backward {
            saved.extend([(normed, weight.clone()), (active, weight)]);
        }
    }
    for (result, weight) in saved.iter().rev() {
        let gated =
            graph.map(&format!("{result}.gated"), [&x, result], |[x, result]| x * result)?;
        x = graph.einsum(&format!("{result}.back"), "bo,io->bi", &[&gated, weight])?;
    }
    graph.output(&x)?;
    Ok(graph)
}

pub fn on_cpu(criterion: &mut Criterion) -> Result<()> {
    let device = Device::cpu_serial();
    for (name, recipe) in RECIPES {
        for extents @ [rows, columns] in [[64, 1024], [2048, 4096]] {
            let ratios = Ratios::new(criterion, format!("graph/cpu/{name}/{rows}x{columns}"));
            compare_fusion(ratios, &device, recipe, extents)?;
        }
    }
    let contenders = [("fused", CompileOptions::new()), ("unfused", unfused())];
    compare_decoding(Ratios::new(criterion, "graph/cpu/decode"), &device, &contenders)
}

pub fn compiling(criterion: &mut Criterion) -> Result<()> {
    let device = Device::cpu_serial();
    for (name, has_backward) in [("forward", false), ("forward_and_backward", true)] {
        let mut ratios = Ratios::new(criterion, format!("graph/compile/{name}"));
        for count in [1_000, 10_000] {
            let graph = long_graph(count, has_backward)?;
            let compile = || drop(graph.compile(&device).expect("the graph compiles"));
            ratios.time(&format!("{count}_ops"), compile);
        }
        ratios.finish();
    }
    Ok(())
}

pub fn on_gpu(criterion: &mut Criterion) -> Result<()> {
    let Some(gpu) = Gpu::open_for("graph/gpu") else { return Ok(()) };
    for (name, recipe) in RECIPES {
        let ratios = Ratios::on_gpu(criterion, &gpu, format!("graph/gpu/{name}"));
        compare_fusion(ratios, &gpu.device, recipe, gpu.size([8192, 4096], [4, 64]))?;
    }
    let contenders = [
        ("replay", CompileOptions::new()),
        ("single_launches", CompileOptions::new().with_replay(false)),
        ("unfused_single_launches", unfused().with_replay(false)),
    ];
    compare_decoding(Ratios::on_gpu(criterion, &gpu, "graph/gpu/decode"), &gpu.device, &contenders)
}
