//! One text that is being continued: its caches, and the two graphs that extend them.

use anyhow::Result;
use cutensor_graph::{BoundGraph, CompileOptions, DType, Explanation, Tensor, TensorViewMut};

use crate::folder::Model;
use crate::layers::{self, Shape};

/// A longer prompt is read in pieces of this many tokens.
const BUCKET: usize = 512;

/// RoPE's factors for each position: the cosines, and the sines with the sign that each half of a head needs.
pub struct Rope([Tensor; 2]);

impl Rope {
    pub fn new(model: &Model, context: usize) -> Result<Self> {
        let frequencies = model.config.frequencies()?;
        let (mut cosines, mut sines) = (Vec::new(), Vec::new());
        for position in 0..context {
            let angles = frequencies.iter().map(|frequency| position as f64 * frequency);
            for sign in [-1.0, 1.0] {
                cosines.extend(angles.clone().map(|angle| angle.cos() as f32));
                sines.extend(angles.clone().map(|angle| (sign * angle.sin()) as f32));
            }
        }
        let table =
            |values| Tensor::from_slice(&model.device, &[context, 1, 2, frequencies.len()], values);
        Ok(Self([table(&cosines)?, table(&sines)?]))
    }
}

/// A graph, and the tokens that it takes.
struct Reader<'a> {
    graph: BoundGraph<'a>,
    tokens: Tensor,
}

pub struct Text<'a> {
    /// For one token, and for a bucket of them.
    readers: [Reader<'a>; 2],
    /// `logits`, `next`, and the caches.
    written: Vec<(String, Tensor)>,
    /// The tokens that have been read.
    pub length: usize,
}

impl<'a> Text<'a> {
    /// An empty text that can grow to the positions of `rope`.
    pub fn new(
        model: &'a Model,
        rope: &'a Rope,
        quantizes_activations: bool,
        options: &CompileOptions,
    ) -> Result<Self> {
        let (Model { config, device, .. }, Rope([cos, sin])) = (model, rope);
        let (context, mut weights) = (cos.extents()[0], model.weights());
        weights.insert("rope.cos", cos.view());
        weights.insert("rope.sin", sin.view());

        let mut written = vec![
            ("logits".to_owned(), Tensor::zeros(device, &[1, config.vocab_size], DType::F32)?),
            ("next".to_owned(), Tensor::zeros(device, &[1], DType::I64)?),
        ];
        for name in (0..config.num_hidden_layers)
            .flat_map(|layer| [format!("keys.{layer}"), format!("values.{layer}")])
        {
            written.push((
                name,
                Tensor::zeros(
                    device,
                    &[config.key_value_heads(), context, config.head_size()],
                    DType::F32,
                )?,
            ));
        }
        let reader = |bucket| -> Result<Reader<'a>> {
            let (format, cache) = (model.precision.format(), written[2].1.descriptor());
            let graph = layers::graph(Shape {
                config,
                weights: &weights,
                format,
                quantizes_activations,
                cache,
                bucket,
            })?;
            Ok(Reader {
                graph: graph.compile_with(device, options)?.bind(&weights)?,
                tokens: Tensor::zeros(device, &[bucket], DType::U32)?,
            })
        };
        Ok(Self { readers: [reader(1)?, reader(BUCKET.min(context))?], written, length: 0 })
    }

    /// Appends `tokens`, and gives the likeliest next one.
    pub fn read(&mut self, tokens: &[u32]) -> Result<u32> {
        for piece in tokens.chunks(self.readers[1].tokens.extents()[0]) {
            self.launch(piece, BoundGraph::run)?;
        }
        Ok(self.written[1].1.to_vec::<i64>()?[0] as u32)
    }

    /// Appends up to a bucket of `tokens`, and gives the time of each step.
    pub fn profile(&mut self, tokens: &[u32]) -> Result<Explanation> {
        self.launch(&tokens[..tokens.len().min(BUCKET)], BoundGraph::profile)
    }

    /// The logit of each next token.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.written[0].1.to_vec()?)
    }

    fn launch<T>(
        &mut self,
        piece: &[u32],
        run: impl Fn(
            &mut BoundGraph<'a>,
            &[(&str, cutensor_graph::TensorView<'_>)],
            &mut [(&str, TensorViewMut<'_>)],
            &[(&str, i64)],
        ) -> cutensor_graph::Result<T>,
    ) -> Result<T> {
        let Reader { graph, tokens } = &mut self.readers[usize::from(piece.len() > 1)];
        let mut padded = piece.to_vec();
        padded.resize(tokens.extents()[0], 0);
        tokens.copy_from_slice(&padded)?;
        let mut written: Vec<_> = self
            .written
            .iter_mut()
            .map(|(name, tensor)| (name.as_str(), tensor.view_mut()))
            .collect();
        let (position, count) = (self.length as i64, piece.len() as i64);
        let parameters = [("position", position), ("count", count), ("length", position + count)];
        let outcome = run(graph, &[("tokens", tokens.view())], &mut written, &parameters)?;
        self.length += piece.len();
        Ok(outcome)
    }
}
