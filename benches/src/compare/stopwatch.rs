//! Times work on the GPU by events, with nothing of it left in the cache.

use anyhow::Result;
use cutensor::cudarc_0_19::cudarc::driver::CudaSlice;
use cutensor::cudarc_0_19::cudarc::driver::sys::CUdevice_attribute;

use crate::Gpu;

/// How many times the size of the cache is written before each run.
const EVICTED_CACHES: usize = 4;

pub struct Stopwatch<'a> {
    gpu: &'a Gpu,
    pub runs: usize,
    evictor: CudaSlice<u8>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(gpu: &'a Gpu, runs: usize) -> Result<Self> {
        let cache = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;
        let bytes = EVICTED_CACHES * usize::try_from(gpu.stream.context().attribute(cache)?)?;
        Ok(Self { gpu, runs, evictor: gpu.stream.alloc_zeros(gpu.size(bytes, 256))? })
    }

    pub fn evicted_bytes(&self) -> usize {
        self.evictor.len()
    }

    /// The median seconds of `enqueue`, after one call that warms it. The host runs ahead while
    /// the cache is overwritten, so its own time is left out.
    pub fn time(&mut self, mut enqueue: impl FnMut() -> Result<()>) -> Result<f64> {
        enqueue()?;
        let mut events = Vec::new();
        for _ in 0..self.runs {
            self.gpu.stream.memset_zeros(&mut self.evictor)?;
            let start = self.gpu.mark()?;
            enqueue()?;
            events.push((start, self.gpu.mark()?));
        }
        let seconds = events.iter().map(|(start, end)| Ok(f64::from(start.elapsed_ms(end)?) / 1e3));
        Ok(median(seconds.collect::<Result<_>>()?))
    }
}

pub fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}
