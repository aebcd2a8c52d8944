//! The ways to run a step, in the order that they are tried.

use std::fmt;

use cutensor_core::nest::Product;
use cutensor_core::operation::Form;
use cutensor_core::work::Work;
use cutensor_core::{Algorithm, ComputeType, DType, Engine, OperationDescriptor, PlanOptions};

use super::direct::risks_narrow_sums;
use super::{Call, gemm};
use crate::Target;
use crate::codegen::{self, Kernels, Variation};

/// A sum this long, into fewer elements than it has terms, needs split-K to fill a GPU.
const LONG_SUM: usize = 8192;

/// With no more rows than this, a kernel that decodes a factor for each of them beats writing it out,
/// which moves five to nine bytes for each 8-bit code. It is an estimate.
const FEW_ROWS: usize = 8;

/// How many of a library's best-ranked kernels tuning times.
const RANKS: u32 = 4;

/// One way to run a step. Its name is unique among the step's alternatives.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Alternative {
    pub(crate) method: Method,
    /// The reason for its place in the order, if that is not the usual one.
    pub(crate) why: &'static str,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Method {
    Cutensor(Setting),
    /// The algorithm at this place in the heuristic's ranking.
    Cublaslt {
        rank: u32,
    },
    /// Copies around a product on this engine.
    Packed(Engine),
    /// A product that is no plain pair, as copies, a plain pair and its epilogue.
    Split,
    /// A dense step for each product of blocks, which only a forced library is given.
    Pairs,
    Kernel(Option<Variation>),
}

/// How a call to cuTENSOR departs from what the options ask for.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Setting {
    AsAsked,
    DefaultAlgorithm,
    /// The default algorithm too.
    Ieee,
    /// Without the guard on sums of halves.
    Unguarded,
    /// The kernel at this place in the algorithm's ranking.
    Trial(Algorithm, u32),
}

impl Setting {
    pub(super) fn apply(self, call: Call) -> Call {
        let algorithm = if call.is_guarded { call.algorithm } else { Algorithm::Default };
        match self {
            Self::AsAsked => call,
            Self::DefaultAlgorithm => Call { algorithm, ..call },
            Self::Ieee => {
                Call { algorithm, compute: ComputeType::for_dtype(call.arithmetic), ..call }
            }
            Self::Unguarded => Call { algorithm: Algorithm::Default, is_guarded: false, ..call },
            Self::Trial(algorithm, rank) => {
                Call { algorithm, kernel_rank: Some(rank), is_trial: true, ..call }
            }
        }
    }
}

impl Alternative {
    /// The alternatives that are taken with no timing, best first. With an engine, forced or given
    /// as `only`, there are just that engine's.
    pub fn ordinary(work: &Work, options: &PlanOptions, only: Option<Engine>) -> Vec<Self> {
        let usual = |method| Self { method, why: "" };
        let cutensor = cutensor_settings(work, options).map(|setting| {
            let why =
                if setting == Setting::DefaultAlgorithm { "by its default algorithm" } else { "" };
            Self { method: Method::Cutensor(setting), why }
        });
        let (cublaslt, kernel) = (usual(Method::Cublaslt { rank: 0 }), usual(Method::Kernel(None)));
        if let Some(table) = work.table() {
            // No library has an operation on one block-sparse tensor.
            let is_pair = table.operands().factors().len() == 2;
            let library =
                cutensor.chain([usual(Method::Packed(Engine::Cutensor))]).filter(|_| is_pair);
            return match options.engine() {
                _ if only.is_some() => vec![usual(Method::Cutensor(Setting::AsAsked))],
                None => library.chain([kernel]).collect(),
                Some(Engine::Cutensor) => library.chain([usual(Method::Pairs)]).collect(),
                Some(Engine::Cublaslt) => vec![usual(Method::Pairs)],
                Some(_) => vec![Self { why: "the engine is forced", ..kernel }],
            };
        }
        if only.is_none()
            && options.engine() != Some(Engine::Nvrtc)
            && let Some(product) = Product::of(work.nest()).filter(|it| has_programs(work, it))
        {
            let (split, why) =
                (usual(Method::Split), "with so few rows, a copy would cost more than the product");
            return match product.sides().into_iter().min() {
                _ if options.engine().is_some() => vec![split],
                Some(..=FEW_ROWS) => vec![Self { why, ..kernel }, split],
                _ => vec![split, kernel],
            };
        }
        let operation = match (only.or(options.engine()), work.descriptor()) {
            (Some(Engine::Cutensor), _) => return cutensor.collect(),
            // Few contractions are matrices as they lie, so forcing this engine allows copies.
            (Some(Engine::Cublaslt), Some(operation)) if only.is_none() && is_pair(operation) => {
                let copies = engines_after_copies(operation).contains(&Engine::Cublaslt);
                let packed = copies.then(|| usual(Method::Packed(Engine::Cublaslt)));
                return [cublaslt].into_iter().chain(packed).collect();
            }
            (Some(Engine::Cublaslt), _) => return vec![cublaslt],
            // Other work with no program is only ever offered to cuTENSOR.
            _ if !work.has_program() => return vec![],
            (Some(_), _) => return vec![Self { why: "the engine is forced", ..kernel }],
            (None, None) => return vec![kernel],
            (None, Some(operation)) => operation,
        };

        let (nest, is_guarded) = (work.nest(), risks_narrow_sums(work));
        let is_contraction = is_pair(operation);
        let kernel_wins = if !is_contraction {
            None
        } else if nest.reduced_size() == 1 {
            Some("nothing is summed, so the product is element-wise")
        } else {
            codegen::is_tiny_batch(work).then_some("libraries are slow on batches of tiny matrices")
        };
        let direct = is_contraction.then_some(cublaslt);
        // Other operations read each element once, so a copy could only slow them down.
        let packed =
            (is_contraction && kernel_wins.is_none()).then(|| engines_after_copies(operation));
        let packed = packed.into_iter().flatten().map(|&engine| usual(Method::Packed(engine)));

        let mut order = Vec::new();
        if let Some(why) = kernel_wins {
            order.push(Self { why, ..kernel });
            order.extend(cutensor.chain(direct));
        } else if is_guarded && nest.reduced_size() >= LONG_SUM.max(nest.kept_size()) {
            let why = "cuTENSOR cannot split a long sum of halves and keep its parts in f32";
            let on_cublaslt = packed.filter(|one| one.method == Method::Packed(Engine::Cublaslt));
            order.extend(direct.into_iter().chain(on_cublaslt));
            order.extend([Self { why, ..kernel }].into_iter().chain(cutensor));
        } else if is_guarded {
            order.extend(direct.into_iter().chain(cutensor).chain(packed).chain([kernel]));
        } else {
            order.extend(cutensor.chain(direct).chain(packed).chain([kernel]));
        }
        order
    }

    /// The further alternatives that tuning times, most promising first.
    pub fn trials(
        work: &Work,
        target: &Target,
        options: &PlanOptions,
        only: Option<Engine>,
    ) -> Vec<Self> {
        let mut methods = Vec::new();
        for alternative in Self::ordinary(work, options, only) {
            match alternative.method {
                // cuTENSOR's own tuning would overrule the rank.
                Method::Cutensor(Setting::AsAsked) if options.autotune_candidates() == 0 => {
                    methods.extend(cutensor_trials(work).into_iter().map(Method::Cutensor));
                }
                Method::Cublaslt { .. } => {
                    methods.extend((1..RANKS).map(|rank| Method::Cublaslt { rank }));
                }
                Method::Kernel(_) => {
                    let variations = Kernels::variations(work, target, options.workspace_cap());
                    methods.extend(variations.into_iter().map(Some).map(Method::Kernel));
                }
                Method::Cutensor(_) | Method::Packed(_) | Method::Split | Method::Pairs => {}
            }
        }
        methods.into_iter().map(|method| Self { method, why: "" }).collect()
    }

    /// Whether tuning checks the others against it. A generated kernel shares no code with NVIDIA's
    /// libraries, and is what the conformance suite has tested most.
    pub fn is_reference(&self) -> bool {
        self.method == Method::Kernel(None)
    }

    /// Whether it gives up a promise, so that speed is no reason to take it.
    pub fn is_last_resort(&self) -> bool {
        self.method == Method::Cutensor(Setting::Unguarded)
    }
}

/// Whether `work` is a product that no library takes as it is. cuTENSOR has three factors in one call.
fn has_programs(work: &Work, product: &Product<'_>) -> bool {
    let has_codes = || work.nest().inputs().iter().any(|input| input.dtype().is_integer());
    work.descriptor().is_none_or(|it| !is_pair(it) && product.dtype().is_float() && has_codes())
}

fn is_pair(operation: &OperationDescriptor) -> bool {
    operation.form() == Form::SumProduct { factors: 2 }
}

/// What was asked for, and then what stands in if cuTENSOR refuses that.
fn cutensor_settings(work: &Work, options: &PlanOptions) -> impl Iterator<Item = Setting> + use<> {
    let is_guarded = risks_narrow_sums(work);
    let is_chosen = options.algorithm() != Algorithm::Default && !is_guarded;
    let is_reduced = work.descriptor().is_some_and(|operation| {
        operation.compute_type() != ComputeType::for_dtype(operation.arithmetic_type())
    });
    let is_dense = work.table().is_none();
    let settings = [
        (true, Setting::AsAsked),
        (is_dense && is_chosen, Setting::DefaultAlgorithm),
        (is_dense && is_reduced, Setting::Ieee),
        (is_guarded && options.engine() == Some(Engine::Cutensor), Setting::Unguarded),
    ];
    settings.into_iter().filter_map(|(applies, setting)| applies.then_some(setting))
}

fn cutensor_trials(work: &Work) -> Vec<Setting> {
    use Algorithm::{Default, Gett, Patient, Tgett, Ttgt};
    let ranks = |algorithm, first| (first..RANKS).map(move |rank| Setting::Trial(algorithm, rank));
    let best_of = |algorithm| Setting::Trial(algorithm, 0);
    match work.descriptor().map(OperationDescriptor::form) {
        None | Some(Form::BlockSparse { .. }) => vec![],
        Some(Form::SumProduct { .. }) if risks_narrow_sums(work) => ranks(Gett, 1).collect(),
        Some(Form::SumProduct { .. }) => {
            [Patient, Gett, Tgett, Ttgt].map(best_of).into_iter().chain(ranks(Default, 0)).collect()
        }
        Some(_) => ranks(Default, 1).collect(),
    }
}

/// The engines that can take the contraction after copies, best first.
fn engines_after_copies(operation: &OperationDescriptor) -> &'static [Engine] {
    match (gemm::packed_type(operation), operation.compute_type()) {
        (Some(DType::I8), _) => &[Engine::Cublaslt],
        // cuTENSOR would often need them widened, and would then have no tensor cores.
        (Some(_), _) => &[Engine::Cublaslt, Engine::Cutensor],
        (None, ComputeType::Integer) => &[],
        (None, _) => &[Engine::Cutensor, Engine::Cublaslt],
    }
}

impl fmt::Display for Alternative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.method {
            Method::Cutensor(Setting::AsAsked) => f.write_str("cuTENSOR"),
            Method::Cutensor(Setting::DefaultAlgorithm) => {
                f.write_str("cuTENSOR with its default algorithm")
            }
            Method::Cutensor(Setting::Ieee) => f.write_str("cuTENSOR in IEEE arithmetic"),
            Method::Cutensor(Setting::Unguarded) => f.write_str("cuTENSOR with workspace"),
            Method::Cutensor(Setting::Trial(algorithm, rank)) => {
                write!(f, "cuTENSOR, algorithm {algorithm:?}, kernel rank {rank}")
            }
            Method::Cublaslt { rank: 0 } => f.write_str("cuBLASLt"),
            Method::Cublaslt { rank } => write!(f, "cuBLASLt, algorithm rank {rank}"),
            Method::Packed(Engine::Cutensor) => f.write_str("cuTENSOR after copies"),
            Method::Packed(_) => f.write_str("cuBLASLt after copies"),
            Method::Split => f.write_str("a plain product between copies"),
            Method::Pairs => f.write_str("block by block"),
            Method::Kernel(None) => f.write_str("a generated kernel"),
            Method::Kernel(Some(variation)) => write!(f, "a generated kernel, {variation}"),
        }
    }
}
