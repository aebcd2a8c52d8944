//! Times the steps that a language model is made of, each beside what it should keep up with.

use std::time::{Duration, Instant};

use anyhow::Result;
use cutensor::{ComputeType, DType, Device, PlanOptions, Tensor, bf16};
use cutensor_graph::{BlockFormat, BoundGraph, CompileOptions, GraphBuilder, Value, View, Weights};

use crate::{Gpu, random, random_tensor};

/// The rows and depth of SmolLM2-135M's matrices, and the tokens that they are timed with.
const PROJECTIONS: [[usize; 2]; 4] = [[576, 576], [192, 576], [1536, 576], [576, 1536]];
const TOKENS: [usize; 3] = [1, 96, 2048];

const LEAST_ROUNDS: usize = 5;
const GROUP_TIME: Duration = Duration::from_millis(1500);

/// The command line of `benchmarks model`.
#[derive(Debug, clap::Parser)]
#[command(name = "benchmarks model", about = "Times the steps of a language model")]
pub struct Options {
    /// Use the first GPU, and not the CPU
    #[arg(long)]
    gpu: bool,
    /// Only these groups: rows, gathered, attention, indexing, projections
    groups: Vec<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// A graph with the one output `y`, ready to run.
struct Contender<'a> {
    name: String,
    graph: BoundGraph<'a>,
    y: Tensor,
}

struct Bench {
    device: Device,
    /// The simulator only shows that everything runs, so there each large extent is cut to this.
    most: usize,
}

type Group = fn(&Bench) -> Result<()>;

/// Prints a line for each contender: its name, its best seconds, how many times as fast it is as the
/// first of its group, its bytes of workspace and its engines, with tabs between.
pub fn run(options: &Options) -> Result<()> {
    let bench = match options.gpu.then(Gpu::open).transpose()? {
        Some(gpu) => Bench { most: gpu.size(usize::MAX, 32), device: gpu.device },
        None => Bench { device: Device::cpu(), most: usize::MAX },
    };
    let groups: [(&str, Group); 5] = [
        ("rows", Bench::rows),
        ("gathered", Bench::gathered),
        ("attention", Bench::attention),
        ("indexing", Bench::indexing),
        ("projections", Bench::projections),
    ];
    let is_wanted =
        |name: &str| options.groups.is_empty() || options.groups.iter().any(|it| it == name);
    groups.iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, group)| group(&bench))
}

impl Bench {
    fn tensor(&self, extents: &[usize]) -> Tensor {
        random_tensor(
            &self.device,
            &Vec::from_iter(extents.iter().map(|&it| it.min(self.most))),
            |x| x,
        )
    }

    fn contender<'a>(
        &self,
        name: String,
        weights: &Weights<'a>,
        compute: ComputeType,
        build: impl for<'b> FnOnce(&'b GraphBuilder, &dyn Fn(&str) -> Value<'b>) -> Value<'b>,
    ) -> Result<Contender<'a>> {
        let builder = GraphBuilder::new();
        build(&builder, &|name| builder.weight(weights, name)).output("y");
        let (graph, options) = (builder.finish()?, PlanOptions::new().with_compute_type(compute));
        let y = graph
            .descriptor("y")
            .and_then(|y| Tensor::zeros(&self.device, y.extents(), y.dtype()))?;
        let graph = graph
            .compile_with(&self.device, &CompileOptions::new().with_plan_options(options))?
            .bind(weights)?;
        Ok(Contender { name, graph, y })
    }

    /// They take turns, so that a busy moment of the machine slows them alike.
    fn race(&self, mut contenders: Vec<Contender<'_>>) -> Result<()> {
        let (mut best, start, mut rounds) =
            (vec![f64::INFINITY; contenders.len()], Instant::now(), 0);
        while rounds == 0
            || self.most == usize::MAX && (rounds < LEAST_ROUNDS || start.elapsed() < GROUP_TIME)
        {
            for (Contender { graph, y, .. }, best) in contenders.iter_mut().zip(&mut best) {
                let start = Instant::now();
                graph.run(&[], &mut [("y", y.view_mut())], &[])?;
                self.device.synchronize()?;
                *best = best.min(start.elapsed().as_secs_f64());
            }
            rounds += 1;
        }
        for (Contender { name, graph, .. }, seconds) in contenders.iter().zip(&best) {
            let explanation = graph.compiled().explain();
            let mut engines: Vec<_> =
                explanation.steps().iter().map(|step| step.engine().name()).collect();
            engines.sort_unstable();
            engines.dedup();
            println!(
                "{name}\t{seconds:.3e}\t{:.2}\t{}\t{}",
                best[0] / seconds,
                explanation.workspace_bytes(),
                engines.join("+")
            );
        }
        Ok(())
    }

    /// A matrix in each type, times each of `counts` of rows.
    fn products(&self, [rows, depth]: [usize; 2], counts: &[usize]) -> Result<()> {
        let single = self.tensor(&[rows, depth]);
        let half = random_tensor(&self.device, single.extents(), bf16::from_f32);
        let ([q8, q8_scales], [q4, q4_scales]) =
            (BlockFormat::Q8_0.quantize(&single)?, BlockFormat::Q4_0.quantize(&single)?);
        for &count in counts {
            let x = self.tensor(&[count, depth]);
            let tensors = [
                ("f32", &single),
                ("bf16", &half),
                ("q8", &q8),
                ("q8.scales", &q8_scales),
                ("q4", &q4),
                ("q4.scales", &q4_scales),
                ("x", &x),
            ];
            let weights = Weights::from_iter(tensors.map(|(name, tensor)| (name, tensor.view())));
            let mut contenders = Vec::new();
            for (matrix, format) in [
                ("f32", None),
                ("bf16", None),
                ("q8", Some(BlockFormat::Q8_0)),
                ("q4", Some(BlockFormat::Q4_0)),
            ] {
                let is_cuda = self.device.is_cuda();
                let can_round = if is_cuda { matrix != "f32" } else { format.is_some() };
                for rounds in [false, true].into_iter().filter(|&rounds| !rounds || can_round) {
                    let name = format!(
                        "{count} x {rows}x{depth}, {matrix}{}",
                        if rounds { ", rounded activations" } else { "" }
                    );
                    let compute =
                        if rounds && is_cuda { ComputeType::BF16 } else { ComputeType::F32 };
                    contenders.push(self.contender(
                        name,
                        &weights,
                        compute,
                        |builder, weight| {
                            let quantized = |format| {
                                builder
                                    .quantized(
                                        format,
                                        weight(matrix),
                                        weight(&format!("{matrix}.scales")),
                                    )
                                    .value()
                            };
                            let x = if rounds && !is_cuda {
                                weight("x").quantize(BlockFormat::Q8_0).value()
                            } else {
                                weight("x")
                            };
                            builder.einsum(
                                "tk,ok->to",
                                [x, format.map_or_else(|| weight(matrix), quantized)],
                            )
                        },
                    )?);
                }
            }
            self.race(contenders)?;
        }
        Ok(())
    }

    /// The matrix exceeds the caches even in 4 bits.
    fn rows(&self) -> Result<()> {
        self.products([40_960, 2560], &[1, 2, 4, 8, 16, 64])
    }

    fn projections(&self) -> Result<()> {
        let shapes = if self.most == usize::MAX { &PROJECTIONS[..] } else { &PROJECTIONS[..1] };
        shapes.iter().try_for_each(|&shape| self.products(shape, &TOKENS))
    }

    /// Chosen experts, and a paged cache of keys. The direct product has the same rows, in order.
    fn gathered(&self) -> Result<()> {
        let cases: [(&str, &str, &[usize], &[usize]); 3] = [
            ("experts", "eok,k->eo", &[8, 2816, 1024], &[1024]),
            ("experts with 48 rows", "eok,tk->eto", &[8, 2816, 1024], &[48, 1024]),
            ("pages", "pshd,hgd->hgps", &[2048, 16, 4, 128], &[4, 4, 128]),
        ];
        for (name, equation, table, x) in cases {
            let cut = |extents: &[usize]| {
                Vec::from_iter(extents.iter().map(|&it| it.min(self.most.saturating_sub(16))))
            };
            let (table, x) = (self.tensor(&cut(table)), self.tensor(&cut(x)));
            let mut order: Vec<_> = (0..table.extents()[0] as i32).collect();
            fastrand::Rng::with_seed(0).shuffle(&mut order);
            let order = Tensor::from_slice(&self.device, &[order.len()], &order)?;
            let weights = Weights::from_iter([
                ("table", table.view()),
                ("x", x.view()),
                ("order", order.view()),
            ]);
            let contenders = [("direct", false), ("gathered", true)].map(|(how, gathers)| {
                self.contender(
                    format!("{name}, {how}"),
                    &weights,
                    ComputeType::F32,
                    |builder, weight| {
                        let table = if gathers {
                            weight("table").gather(0, weight("order"))
                        } else {
                            weight("table")
                        };
                        builder.einsum(equation, [table, weight("x")])
                    },
                )
            });
            self.race(contenders.into_iter().collect::<Result<_>>()?)?;
        }
        Ok(())
    }

    /// The GEMM has as many operations as attention with no mask, and twice those that a causal one leaves.
    fn attention(&self) -> Result<()> {
        let (tokens, heads) = (4096, if self.most == usize::MAX { 9 } else { 1 });
        let [q, k, v] = [(); 3].map(|()| self.tensor(&[heads, tokens, 64]));
        let (a, b) =
            (self.tensor(&[tokens, 2 * heads * 64]), self.tensor(&[tokens, 2 * heads * 64]));
        let weights = Weights::from_iter(
            [("q", &q), ("k", &k), ("v", &v), ("a", &a), ("b", &b)]
                .map(|(name, it)| (name, it.view())),
        );
        let gemm = self.contender("GEMM".into(), &weights, ComputeType::F32, |builder, weight| {
            builder.einsum("ik,jk->ij", [weight("a"), weight("b")])
        });
        let attention =
            [("attention", false), ("causal attention", true)].map(|(name, is_causal)| {
                self.contender(name.into(), &weights, ComputeType::F32, |builder, weight| {
                    let mut scores =
                        builder.einsum("htd,hsd->hts", [weight("q"), weight("k")]) / 8.0;
                    if is_causal {
                        let keys = builder.iota(q.extents()[1], DType::I64);
                        let queries = keys.view(View::Reshape(vec![q.extents()[1], 1]));
                        scores = builder.map([scores, keys, queries], |[score, key, query]| {
                            key.less_equal(query).select(score, f32::NEG_INFINITY)
                        });
                    }
                    builder.einsum("hts,hsd->htd", [scores.softmax(), weight("v")])
                })
            });
        self.race([gemm].into_iter().chain(attention).collect::<Result<_>>()?)
    }

    /// A name is the operation, the extents and the axis, and for a gather the number of positions.
    fn indexing(&self) -> Result<()> {
        let cases: [(&[usize], usize, usize); 4] = [
            (&[4_000_000], 0, 1_000_000),
            (&[50_000, 384], 0, 4096),
            (&[2000, 3000], 1, 1000),
            (&[400_000, 10], 1, 5),
        ];
        for (extents, axis, count) in cases {
            let table = self.tensor(extents);
            let rows = table.extents()[axis] as f32;
            let positions =
                random(count.min(self.most), 1, |x| ((x + 1.0) / 2.0 * (rows - 1.0)) as i64);
            let positions = Tensor::from_slice(&self.device, &[positions.len()], &positions)?;
            let weights =
                Weights::from_iter([("table", table.view()), ("positions", positions.view())]);
            let name = format!("{:?} {axis}", table.extents());
            let gather = self.contender(
                format!("gather {name} {count}"),
                &weights,
                ComputeType::F32,
                |_, weight| weight("table").gather(axis, weight("positions")),
            );
            self.race(vec![gather?])?;
            self.race(vec![self.contender(
                format!("argmax {name}"),
                &weights,
                ComputeType::F32,
                |_, weight| weight("table").argmax(axis),
            )?])?;
        }
        Ok(())
    }
}
