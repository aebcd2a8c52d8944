//! The transformer as a graph, which takes up to a bucket of tokens and predicts the next.

use cutensor_graph::{
    BlockFormat, DType, Graph, GraphBuilder, Quantized, Result, TensorDescriptor, Value, View,
    Weights,
};

use crate::config::Config;

/// What a graph is built for.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub config: &'a Config,
    pub weights: &'a Weights<'a>,
    pub format: Option<BlockFormat>,
    /// Whether the inputs of quantised matrices are rounded to 8 bits.
    pub quantizes_activations: bool,
    /// The layout of each layer's keys, and of its values: `[heads, context, head size]`.
    pub cache: &'a TensorDescriptor,
    pub bucket: usize,
}

struct Layers<'a> {
    shape: Shape<'a>,
    builder: &'a GraphBuilder,
    /// The position of the first token, and the length of the text after the last.
    position: Value<'a>,
    length: Value<'a>,
    /// RoPE's factors for each token.
    cos: Value<'a>,
    sin: Value<'a>,
    /// Whether a token sees each position of the cache. A single one sees all that are live.
    visible: Option<Value<'a>>,
}

/// The input of matrices, as it is and as they may take it.
#[derive(Clone, Copy)]
struct Activations<'a> {
    exact: Value<'a>,
    rounded: Option<Quantized<'a>>,
}

/// From the input `tokens` and the parameters `position`, `count` and `length`, which is their sum, to
/// the outputs `logits` and `next`. The tables are `keys.0`, `values.0` and so on.
pub fn graph(shape: Shape<'_>) -> Result<Graph> {
    let (builder, Shape { config, weights, bucket, .. }) = (&GraphBuilder::new(), shape);
    let [position, count, length] =
        ["position", "count", "length"].map(|name| builder.parameter(name));
    let tokens = builder
        .input("tokens", &TensorDescriptor::contiguous(&[bucket], DType::U32)?)
        .bound(0, count);
    let positions = builder.iota(bucket, DType::I64).bound(0, count) + position;
    let [cos, sin] =
        ["rope.cos", "rope.sin"].map(|name| builder.weight(weights, name).gather(0, positions));
    let visible = (bucket > 1).then(|| {
        let keys = builder.iota(shape.cache.extents()[1], DType::I64).bound(0, length);
        builder.map([keys, positions.reshape(&[bucket, 1])], |[key, query]| key.less_equal(query))
    });
    let layers = Layers { shape, builder, position, length, cos, sin, visible };

    let mut x = match layers.quantized("model.embed_tokens") {
        Some(embedding) => embedding.gather(0, tokens).value(),
        None => {
            builder.weight(weights, "model.embed_tokens.weight").gather(0, tokens).cast(DType::F32)
        }
    };
    for layer in 0..config.num_hidden_layers {
        x = x + layers.attention(layer, x);
        if layer + 1 == config.num_hidden_layers {
            // Only the last token predicts anything.
            x = x.gather(0, (count - 1).reshape(&[1]));
        }
        x = x + layers.feed_forward(layer, x);
    }
    let head = if config.tie_word_embeddings { "model.embed_tokens" } else { "lm_head" };
    let logits = layers.linear(head, layers.normed("model.norm", x));
    logits.output("logits");
    logits.argmax(1).output("next");
    builder.finish()
}

impl<'a> Layers<'a> {
    fn attention(&self, layer: usize, x: Value<'a>) -> Value<'a> {
        let (builder, Shape { config, cache, bucket, .. }) = (self.builder, self.shape);
        let (heads, size) = (config.key_value_heads(), config.head_size());
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let normed = self.normed(&name("input_layernorm"), x);
        let [query, key, value] =
            ["q", "k", "v"].map(|it| self.linear(&name(&format!("self_attn.{it}_proj")), normed));

        let [keys, values] =
            [("keys", self.rotate(key, heads)), ("values", value)].map(|(kind, new)| {
                let table = builder.table(&format!("{kind}.{layer}"), cache);
                table.write_rows(
                    1,
                    self.position,
                    new.reshape(&[bucket, heads, size]).permute(&[1, 0, 2]),
                );
                table.bound(1, self.length)
            });
        // Each head of keys serves a group of the queries' heads.
        let grouped = [bucket, heads, config.num_attention_heads / heads, size];
        let query = self.rotate(query, config.num_attention_heads).reshape(&grouped);
        let mut scores = builder.einsum("thgd,hsd->hgts", [query, keys]) / (size as f64).sqrt();
        scores = scores.named(&name("scores"));
        if let Some(visible) = self.visible {
            scores = builder.map([visible, scores], |[visible, score]| {
                visible.select(score, f32::NEG_INFINITY)
            });
        }
        let mixed = builder
            .einsum("hgts,hsd->thgd", [scores.softmax().named(&name("shares")), values])
            .named(&name("mixed"));
        self.linear(
            &name("self_attn.o_proj"),
            self.activations(mixed.reshape(&[bucket, config.num_attention_heads * size])),
        )
    }

    /// SwiGLU.
    fn feed_forward(&self, layer: usize, x: Value<'a>) -> Value<'a> {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let normed = self.normed(&name("post_attention_layernorm"), x);
        let [gate, up] =
            ["mlp.gate_proj", "mlp.up_proj"].map(|part| self.linear(&name(part), normed));
        let hidden = self.builder.map([gate, up], |[gate, up]| gate * gate.sigmoid() * up);
        self.linear(&name("mlp.down_proj"), self.activations(hidden))
    }

    /// RoPE: each half of a head mixes with the other, which a reversed view puts in its place.
    fn rotate(&self, x: Value<'a>, heads: usize) -> Value<'a> {
        let halves = x.reshape(&[self.shape.bucket, heads, 2, self.shape.config.head_size() / 2]);
        halves * self.cos + halves.view(View::Reverse(2)) * self.sin
    }

    fn normed(&self, name: &str, x: Value<'a>) -> Activations<'a> {
        let weight = self.builder.weight(self.shape.weights, &format!("{name}.weight"));
        self.activations(x.rms_norm(weight, self.shape.config.rms_norm_eps))
    }

    fn activations(&self, exact: Value<'a>) -> Activations<'a> {
        let has_groups = exact
            .extents()
            .last()
            .is_some_and(|depth| depth.is_multiple_of(cutensor_graph::Sym::DEFAULT_GROUP));
        let rounds = self.shape.quantizes_activations && self.shape.format.is_some() && has_groups;
        Activations { exact, rounded: rounds.then(|| exact.quantize(BlockFormat::Q8_0)) }
    }

    fn linear(&self, name: &str, x: Activations<'a>) -> Value<'a> {
        let (builder, weights) = (self.builder, self.shape.weights);
        let matrix = self
            .quantized(name)
            .map_or_else(|| builder.weight(weights, &format!("{name}.weight")), Quantized::value);
        let product =
            builder.einsum("tk,ok->to", [x.rounded.map_or(x.exact, Quantized::value), matrix]);
        let bias = format!("{name}.bias");
        if weights.get(&bias).is_some() {
            product + builder.weight(weights, &bias)
        } else {
            product
        }
    }

    fn quantized(&self, name: &str) -> Option<Quantized<'a>> {
        let names = ["codes", "scales"].map(|part| format!("{name}.weight.{part}"));
        self.shape.weights.get(&names[0])?;
        let [codes, scales] = names.map(|name| self.builder.weight(self.shape.weights, &name));
        Some(self.builder.quantized(self.shape.format?, codes, scales))
    }
}
