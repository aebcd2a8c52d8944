//! One case, timed for each contender and reported as ratios.

use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};

use crate::Gpu;

/// Criterion with short runs, which the command line can lengthen.
pub fn criterion() -> Criterion {
    (Criterion::default().sample_size(10).nresamples(2000))
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args()
}

/// A criterion group whose first contender is ours, and whose others are its peers.
pub struct Ratios<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    case: String,
    gpu: Option<&'a Gpu>,
    /// Each contender that the filter let run, with its best time for one iteration.
    best: Vec<(String, Option<f64>)>,
}

impl<'a> Ratios<'a> {
    /// A case timed by the host's clock.
    pub fn new(criterion: &'a mut Criterion, case: impl Into<String>) -> Self {
        let case = case.into();
        let mut group = criterion.benchmark_group(&case);
        group.sampling_mode(SamplingMode::Flat);
        Self { group, case, gpu: None, best: Vec::new() }
    }

    /// A case timed by events on the stream of `gpu`.
    pub fn on_gpu(criterion: &'a mut Criterion, gpu: &'a Gpu, case: impl Into<String>) -> Self {
        Self { gpu: Some(gpu), ..Self::new(criterion, case) }
    }

    /// Times `run`, after one call that warms it.
    pub fn time(&mut self, contender: &str, mut run: impl FnMut()) -> &mut Self {
        let mut best: Option<f64> = None;
        self.group.bench_function(contender, |bencher| {
            if best.is_none() {
                run();
            }
            bencher.iter_custom(|iterations| {
                let mut repeat = || (0..iterations).for_each(|_| run());
                let elapsed = match self.gpu {
                    Some(gpu) => gpu.time(repeat).expect("the GPU completes the work"),
                    None => {
                        let start = Instant::now();
                        repeat();
                        start.elapsed()
                    }
                };
                let seconds = elapsed.as_secs_f64() / iterations as f64;
                best = Some(best.map_or(seconds, |best| best.min(seconds)));
                elapsed
            });
        });
        self.best.push((contender.into(), best));
        self
    }

    /// Prints how many times as fast as each peer the first contender is, from their best samples.
    /// The simulator's times mean nothing, so it gets no ratios.
    pub fn finish(self) {
        self.group.finish();
        let Some(((ours, Some(our_seconds)), peers)) = self.best.split_first() else { return };
        if self.gpu.is_some_and(Gpu::is_simulated) {
            return;
        }
        for (peer, seconds) in peers.iter().filter_map(|(peer, seconds)| Some((peer, (*seconds)?)))
        {
            println!("ratio {}: {ours} runs at {:.2}x {peer}", self.case, seconds / our_seconds);
        }
    }
}
