//! The options that the compute commands share.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use cutensor::{Device, Engine, Installation, PlanOptions};

use crate::failure::Outcome;
use crate::memory;

#[derive(clap::Args)]
pub struct Settings {
    /// Where to run: auto, cpu, cuda or cuda:N; for einsum also several GPUs, as cuda:0,1 or cuda:all
    #[arg(long, default_value = "auto", value_parser = parse_device)]
    pub device: DeviceChoice,
    /// Threads for the CPU [default: RAYON_NUM_THREADS, or a core each, shared among a host's ranks]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
    /// Run this many times and report the fastest
    #[arg(long, value_name = "N", default_value = "1")]
    pub repeat: NonZero<u32>,
    /// Print the report as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Show the plan without running it; with --device cuda and no GPU, the plan for sm_90
    #[arg(long)]
    pub explain: bool,
    /// Run every step on one GPU engine
    #[arg(long, value_enum)]
    engine: Option<GpuEngine>,
    /// Never copy an operand into a layout that an engine prefers
    #[arg(long)]
    no_copies: bool,
    /// The most memory beyond the operands and results, such as 512MiB or 2GB; many operands are
    /// contracted in slices to fit
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_cap: Option<usize>,
    /// Time each step's alternatives on this device, and take the fastest
    #[arg(long)]
    pub tune: bool,
    /// Start no further alternative after this long
    #[arg(long, value_name = "N", default_value = "20", requires = "tune", value_parser = parse_time_limit)]
    tune_seconds: Duration,
    /// Take the choices that this file has, and add those that --tune makes
    #[arg(long, value_name = "FILE")]
    tuning_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    /// The first GPU, or one for each rank of a host.
    Gpu,
    AllGpus,
    Gpus(Vec<usize>),
}

/// A process among the ranks of its host.
#[derive(Clone, Copy)]
pub struct LocalRank {
    pub rank: usize,
    pub size: usize,
}

impl LocalRank {
    pub const ALONE: Self = Self { rank: 0, size: 1 };
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GpuEngine {
    Cutensor,
    Cublaslt,
    Nvrtc,
}

impl Settings {
    /// The GPUs that were asked for by name. There is at least one, to fail with if there is none.
    pub fn ordinals(&self) -> Vec<usize> {
        match &self.device {
            DeviceChoice::Auto | DeviceChoice::Cpu => vec![],
            DeviceChoice::Gpu => vec![0],
            DeviceChoice::AllGpus => (0..Installation::count_gpus().max(1)).collect(),
            DeviceChoice::Gpus(ordinals) => ordinals.clone(),
        }
    }

    /// The ranks of a host take its GPUs in turn, and share its cores.
    pub fn open_device(&self, local: LocalRank) -> Outcome<Device> {
        let in_turn = || local.rank % Installation::count_gpus().max(1);
        let device = match &self.device {
            DeviceChoice::Auto => Device::cuda_or_cpu(in_turn()),
            DeviceChoice::Cpu => Device::cpu(),
            DeviceChoice::Gpu | DeviceChoice::AllGpus => Device::cuda(in_turn())?,
            DeviceChoice::Gpus(ordinals) => Device::cuda(ordinals[local.rank % ordinals.len()])?,
        };
        if device.is_cuda() {
            return Ok(device);
        }
        // A pool of our own, since rayon panics if its global one cannot start.
        let threads = self.thread_count(local.size);
        memory::check_threads(threads)?;
        Ok(Device::cpu_with_threads(threads)?)
    }

    /// How many of a host's ranks `open_device` gives one GPU, at most.
    pub fn ranks_per_gpu(&self, local: LocalRank) -> usize {
        let gpus = match &self.device {
            DeviceChoice::Cpu => 1,
            DeviceChoice::Gpus(ordinals) => ordinals.iter().collect::<BTreeSet<_>>().len(),
            DeviceChoice::Auto | DeviceChoice::Gpu | DeviceChoice::AllGpus => {
                Installation::count_gpus()
            }
        };
        local.size.div_ceil(gpus.max(1))
    }

    fn thread_count(&self, ranks: usize) -> usize {
        let for_rayon = || std::env::var("RAYON_NUM_THREADS").ok()?.parse().ok().map(NonZero::get);
        let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
        // A launcher that binds each rank to its cores has divided them already.
        let own = || if ranks == 1 { allowed } else { allowed.min(host_cores() / ranks).max(1) };
        self.threads.map(usize::from).or_else(for_rayon).unwrap_or_else(own)
    }

    pub fn plan_options(&self) -> PlanOptions {
        let mut options = PlanOptions::new().with_copies(!self.no_copies);
        if let Some(bytes) = self.memory_cap {
            options = options.with_workspace_cap(bytes);
        }
        if self.tune {
            options = options.with_tuning(self.tune_seconds);
        }
        if let Some(path) = &self.tuning_file {
            options = options.with_tuning_file(path);
        }
        match self.engine {
            Some(GpuEngine::Cublaslt) => options.with_engine(Engine::Cublaslt),
            Some(GpuEngine::Cutensor) => options.with_engine(Engine::Cutensor),
            Some(GpuEngine::Nvrtc) => options.with_engine(Engine::Nvrtc),
            None => options,
        }
    }
}

fn host_cores() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    system.cpus().len()
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::parse_size(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("expected a size, such as 512MiB, 1.5GB or 1000000")
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or("expected a number of seconds, such as 5 or 0.5")
}

fn parse_time_limit(text: &str) -> Result<Duration, &'static str> {
    parse_seconds(text)
        .ok()
        .filter(|it| !it.is_zero())
        .ok_or("expected a number of seconds above 0, such as 5 or 0.5")
}

fn parse_device(text: &str) -> Result<DeviceChoice, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "auto" => Ok(DeviceChoice::Auto),
        "cpu" => Ok(DeviceChoice::Cpu),
        "cuda" => Ok(DeviceChoice::Gpu),
        "cuda:all" => Ok(DeviceChoice::AllGpus),
        other => {
            // As well as `cuda:0,1`, people write `cuda:0,cuda:1`.
            let ordinal = |word: &str| word.trim().trim_start_matches("cuda:").parse().ok();
            let ordinals = other.split(',').map(ordinal).collect::<Option<_>>();
            (ordinals.filter(|_| other.starts_with("cuda:")).map(DeviceChoice::Gpus)).ok_or(
                "expected auto, cpu, cuda or cuda:N, or several GPUs as cuda:0,1 or cuda:all",
            )
        }
    }
}
