//! One decoding step as a graph.

use std::collections::BTreeMap;

use cutensor::{DType, Device, Result, Tensor, TensorDescriptor, TensorView};
use cutensor_graph::{CompileOptions, CompiledGraph, Graph, Row, Sym, View};

use super::weights::{CONTEXT, EPSILON, HEAD, KV_HEADS, LAYERS, ROPE_BASE, Weight};

/// The tensors that a step only reads, on a device.
pub struct Model {
    device: Device,
    tensors: Vec<(String, Tensor)>,
}

impl Model {
    /// Uploads `weights`, and quantises the projections on the device.
    pub fn new(device: &Device, weights: &BTreeMap<String, Weight>) -> Result<Self> {
        let mut tensors = rope_tables(device)?;
        for (name, weight) in weights {
            let tensor = Tensor::from_slice(device, &weight.extents, &weight.values)?;
            if weight.is_projection {
                let [codes, scales] = quantise(&tensor)?;
                tensors
                    .extend([(format!("{name}.codes"), codes), (format!("{name}.scales"), scales)]);
            } else {
                tensors.push((name.clone(), tensor));
            }
        }
        Ok(Self { device: device.clone(), tensors })
    }

    /// From the parameters `token` and `position` to the outputs `logits` and `next`.
    pub fn step(&self) -> Result<Graph> {
        let mut graph = Graph::new();
        for (name, tensor) in &self.tensors {
            graph.input(name, tensor.descriptor())?;
        }
        graph.parameter("token")?;
        graph.parameter("position")?;
        graph.gather("cos", "cos_table", 0, "position")?;
        graph.gather("sin", "sin_table", 0, "position")?;
        graph.iota("rows", CONTEXT, DType::I64)?;
        graph.map("visible", ["rows", "position"], |[row, position]| row.less_equal(position))?;

        let mut x = graph.gather("x", "embedding", 0, "token")?;
        for layer in 0..LAYERS {
            let name = |part: &str| format!("layer{layer}.{part}");
            let attended = attention(&mut graph, &name, &x)?;
            x = graph.map(&name("with_attention"), [&x, &attended], |[x, change]| x + change)?;
            let fed = feed_forward(&mut graph, &name, &x)?;
            x = graph.map(&name("with_mlp"), [&x, &fed], |[x, change]| x + change)?;
        }
        let normed = graph.rms_norm("final", &x, "final_norm", EPSILON)?;
        project(&mut graph, "logits", "head", &normed)?;
        graph.argmax("next", "logits", 0)?;
        graph.output("logits")?;
        graph.output("next")?;
        Ok(graph)
    }
}

fn attention(graph: &mut Graph, name: &dyn Fn(&str) -> String, x: &str) -> Result<String> {
    let cache = |extents: &[usize]| TensorDescriptor::contiguous(extents, DType::F32);
    let keys = graph.table(&name("keys"), &cache(&[KV_HEADS, CONTEXT, 2, HEAD / 2])?)?;
    let values = graph.table(&name("values"), &cache(&[KV_HEADS, CONTEXT, HEAD])?)?;

    let normed = graph.rms_norm(&name("attention_in"), x, &name("attention_norm"), EPSILON)?;
    let query = project(graph, &name("q"), &name("query"), &normed)?;
    let query = rotate(graph, &query)?;
    let key = project(graph, &name("k"), &name("key"), &normed)?;
    let key = rotate(graph, &key)?;
    let value = project(graph, &name("v"), &name("value"), &normed)?;
    graph.write_rows(&keys, 1, Row::parameter("position"), &key)?;
    graph.write_rows(&values, 1, Row::parameter("position"), &value)?;

    let scores = graph.einsum(&name("scores"), "hqsd,htsd->hqt", &[&query, &keys])?;
    let scaled = graph.map(&name("scaled"), [&scores], |[score]| score / (HEAD as f64).sqrt())?;
    let masked = graph.map(&name("masked"), ["visible", &scaled], |[visible, score]| {
        visible.select(score, f64::NEG_INFINITY)
    })?;
    let shares = graph.softmax(&name("shares"), &masked)?;
    let mixed = graph.einsum(&name("mixed"), "hqt,htd->hqd", &[&shares, &values])?;
    project(graph, &name("attended"), &name("out"), &mixed)
}

/// SwiGLU.
fn feed_forward(graph: &mut Graph, name: &dyn Fn(&str) -> String, x: &str) -> Result<String> {
    let normed = graph.rms_norm(&name("mlp_in"), x, &name("mlp_norm"), EPSILON)?;
    let gate = project(graph, &name("g"), &name("gate"), &normed)?;
    let up = project(graph, &name("u"), &name("up"), &normed)?;
    let open = graph.map(&name("open"), [&gate], |[gate]| gate * gate.sigmoid())?;
    let hidden = graph.map(&name("hidden"), [&open, &up], |[open, up]| open * up)?;
    project(graph, &name("fed"), &name("down"), &hidden)
}

/// The int8 matrix `weight` times `x`.
fn project(graph: &mut Graph, out: &str, weight: &str, x: &str) -> Result<String> {
    let groups = graph.descriptor(x)?.element_count() / Sym::DEFAULT_GROUP;
    let grouped = View::Reshape(vec![groups, Sym::DEFAULT_GROUP]);
    let x = graph.view(&format!("{out}.in"), x, grouped)?;
    let (codes, scales) = (format!("{weight}.codes"), format!("{weight}.scales"));
    graph.einsum(out, "...gk,...g,gk->...", &[&codes, &scales, &x])
}

/// RoPE: each half of a head mixes with the other, which a reversed view puts in its place.
fn rotate(graph: &mut Graph, x: &str) -> Result<String> {
    let halves = graph.descriptor(x)?.rank() - 2;
    let swapped = graph.view(&format!("{x}.swapped"), x, View::Reverse(halves))?;
    graph.map(&format!("{x}.rotated"), [x, "cos", &swapped, "sin"], |[x, cos, swapped, sin]| {
        x * cos + swapped * sin
    })
}

/// For each position the cosines, and the sines with the sign that each half of a head needs.
fn rope_tables(device: &Device) -> Result<Vec<(String, Tensor)>> {
    let (mut cosines, mut sines) = (Vec::new(), Vec::new());
    for position in 0..CONTEXT {
        let angle = |pair| position as f64 * ROPE_BASE.powf(-2.0 * pair as f64 / HEAD as f64);
        let angles = (0..HEAD / 2).map(angle);
        cosines.extend(angles.clone().map(|angle| angle.cos() as f32));
        sines.extend(angles.clone().map(|angle| -angle.sin() as f32));
        sines.extend(angles.map(|angle| angle.sin() as f32));
    }
    Ok(vec![
        ("cos_table".into(), Tensor::from_slice(device, &[CONTEXT, HEAD / 2], &cosines)?),
        ("sin_table".into(), Tensor::from_slice(device, &[CONTEXT, 2, HEAD / 2], &sines)?),
    ])
}

/// The codes and scales of `weight`.
fn quantise(weight: &Tensor) -> Result<[Tensor; 2]> {
    let mut graph = Graph::new();
    graph.input("weight", weight.descriptor())?;
    graph.quantize("codes", "scales", "weight")?;
    graph.output("codes")?;
    graph.output("scales")?;
    let device = weight.device();
    let (mut codes, mut scales) =
        (zeros(device, &graph, "codes")?, zeros(device, &graph, "scales")?);
    let outputs = &mut [("codes", codes.view_mut()), ("scales", scales.view_mut())];
    graph.compile(device)?.run(&[("weight", weight.view())], outputs, &[])?;
    Ok([codes, scales])
}

fn zeros(device: &Device, graph: &Graph, name: &str) -> Result<Tensor> {
    let tensor = graph.descriptor(name)?;
    Tensor::zeros(device, tensor.extents(), tensor.dtype())
}

/// The compiled step, with the caches of one sequence.
pub struct Decoder<'a> {
    pub step: CompiledGraph,
    inputs: Vec<(&'a str, TensorView<'a>)>,
    /// `logits`, `next`, then the caches.
    written: [(String, Tensor); 2 + 2 * LAYERS],
}

impl<'a> Decoder<'a> {
    pub fn new(model: &'a Model, options: &CompileOptions) -> Result<Self> {
        let graph = model.step()?;
        let caches = (0..LAYERS)
            .flat_map(|layer| ["keys", "values"].map(|part| format!("layer{layer}.{part}")));
        // The mask would not hide a NaN in a row that is not yet written, so the caches start at zero.
        let written = (["logits".into(), "next".into()].into_iter().chain(caches))
            .map(|name: String| zeros(&model.device, &graph, &name).map(|tensor| (name, tensor)))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self {
            step: graph.compile_with(&model.device, options)?,
            inputs: model.tensors.iter().map(|(name, tensor)| (&**name, tensor.view())).collect(),
            written: written.try_into().expect("there are two outputs and two caches a layer"),
        })
    }

    /// Takes in `token` at `position`. On a GPU this only enqueues the work.
    pub fn feed(&mut self, token: usize, position: usize) -> Result<()> {
        let mut written =
            self.written.each_mut().map(|(name, tensor)| (&**name, tensor.view_mut()));
        let parameters = [("token", token as i64), ("position", position as i64)];
        self.step.run(&self.inputs, &mut written, &parameters)
    }

    /// The likeliest next token, and the logit of every one.
    pub fn prediction(&self) -> Result<(usize, Vec<f32>)> {
        let [(_, logits), (_, next), ..] = &self.written;
        Ok((next.to_vec::<i64>()?[0] as usize, logits.to_vec()?))
    }
}
