//! Chooses how one step runs.

use cutensor_core::launch::Launch;
use cutensor_core::operation::Form;
use cutensor_core::sparse::Copies;
use cutensor_core::work::Work;
use cutensor_core::{
    BlockSparseOperand, Engine, Error, ErrorKind, PlanOptions, Result, StepExplanation,
};

use crate::bounded::BoundedPlan;
use crate::contraction::{self, Contraction, Grouped};
use crate::indexing::IndexingPlan;
use crate::loops::{self, LoopPlan};
use crate::product::ProductPlan;
use crate::short_circuit::ShortCircuit;
use crate::variation::{RouteChoices, ThreadCount, count_threads};
use crate::{Isa, Threads, Variation};

/// The most variations of one step, which bounds the time that tuning it takes.
const MOST_VARIATIONS: usize = 8;

/// One step of work, ready to run any number of times and from any thread.
#[derive(Debug)]
pub struct StepPlan {
    work: Work,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Fixed(Route),
    Bounded(Box<BoundedPlan>),
}

/// How work of known extents runs.
#[derive(Debug)]
pub(crate) enum Route {
    Nothing,
    Contraction(Contraction),
    Grouped(Box<Grouped>),
    Product(Box<ProductPlan>),
    Indexing(IndexingPlan),
    Loops(Box<LoopPlan>),
    ShortCircuit(Box<ShortCircuit>),
}

impl StepPlan {
    /// Plans `work` for at most as many threads as `threads` has. Small work does not ask, so
    /// it starts no pool.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](cutensor_core::ErrorKind::OutOfMemory) if one thread and the smallest blocks
    /// need more scratch memory than `options` allow.
    pub fn new(work: &Work, threads: &Threads, options: &PlanOptions) -> Result<Self> {
        let (threads, cap, isa) = (&|| threads.count(), options.workspace_cap(), Isa::current());
        let body = match work.bounded() {
            Some(bounded) => Body::Bounded(Box::new(BoundedPlan::new(bounded, threads, cap, isa)?)),
            None => Body::Fixed(Route::new(work, threads, cap, isa)?),
        };
        Ok(Self { work: work.clone(), body })
    }

    /// The tensors of a product of blocks that are best converted beforehand, if there are any. The
    /// kernels for small blocks take one type.
    pub fn copies(work: &Work) -> Option<Copies> {
        let (operands, dtype) = (work.table()?.operands(), work.descriptor()?.arithmetic_type());
        let differs = |it: &BlockSparseOperand| it.tensor().dtype() != dtype;
        let factors: &[_; 2] = operands.factors().as_array()?;
        let output = differs(operands.output()) || operands.addend().is_some_and(differs);
        let copies = Copies { factors: factors.each_ref().map(differs), output };
        (copies != Copies::default() && (dtype.is_float() || dtype.is_complex())).then_some(copies)
    }

    /// The ways to run `work` that are worth timing beside that of [`new`](Self::new), most
    /// promising first. Each gives a plan of its own that fits the cap, and none is expected to be
    /// many times slower. Equal arguments give equal lists on one machine.
    pub fn variations(work: &Work, threads: &Threads, options: &PlanOptions) -> Vec<Variation> {
        let Ok(Self { body: Body::Fixed(usual), .. }) = Self::new(work, threads, options) else {
            return vec![];
        };
        let (base, others) = match &usual {
            Route::Nothing | Route::Grouped(_) | Route::Indexing(_) | Route::ShortCircuit(_) => {
                return vec![];
            }
            Route::Contraction(plan) => {
                let loops = plan.is_rivalled_by_loops().then(loops::Choices::default);
                let others = plan.alternatives().into_iter().map(RouteChoices::Contraction);
                let others = loops.map(RouteChoices::Loops).into_iter().chain(others).collect();
                (RouteChoices::Contraction(contraction::Choices::default()), others)
            }
            Route::Product(_) => {
                let plain = work
                    .descriptor()
                    .map(|_| RouteChoices::Contraction(contraction::Choices::default()));
                (RouteChoices::Product(ThreadCount::Usual), Vec::from_iter(plain))
            }
            Route::Loops(plan) => (
                RouteChoices::Loops(loops::Choices::default()),
                Vec::from_iter(plan.alternatives().into_iter().map(RouteChoices::Loops)),
            ),
        };
        let name = |route: &Route| match route.workers() {
            workers if workers == usual.workers() => route.name(),
            workers => format!("{}, {}", route.name(), count_threads(workers)),
        };
        let mut seen = vec![(name(&usual), usual.describe())];
        let mut if_new = |choices| {
            let route = Route::chosen(work, threads, options, choices).ok()?;
            let (name, why) = (name(&route), route.describe());
            // A cap may leave a variation few of its threads.
            let is_starved = route.workers() < usual.workers() / 2;
            if is_starved || seen.iter().any(|seen| seen.0 == name || seen.1 == why) {
                return None;
            }
            seen.push((name.clone(), why));
            Some(Variation { name, choices })
        };
        let counts = [ThreadCount::Eager, ThreadCount::AtMost(usual.workers() / 2)];
        let counts = counts.map(|count| if_new(base.with_threads(count)));
        let room = MOST_VARIATIONS - counts.iter().flatten().count();
        let [more, fewer] = counts;
        let others = others.into_iter().filter_map(if_new).take(room);
        more.into_iter().chain(others).chain(fewer).collect()
    }

    /// Plans `work` as one of its [variations](Self::variations) says.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](cutensor_core::ErrorKind::OutOfMemory) if it cannot keep to the workspace cap, and
    /// [`Invalid`](cutensor_core::ErrorKind::Invalid) if it is for another kind of work.
    pub fn varied(
        work: &Work,
        threads: &Threads,
        options: &PlanOptions,
        variation: &Variation,
    ) -> Result<Self> {
        let route = Route::chosen(work, threads, options, variation.choices)?;
        Ok(Self { work: work.clone(), body: Body::Fixed(route) })
    }

    /// The scratch memory that a run needs. It is bounded by cache blocks for each thread.
    pub fn workspace_bytes(&self) -> usize {
        match &self.body {
            Body::Fixed(route) => route.workspace_bytes(),
            Body::Bounded(plan) => plan.workspace_bytes,
        }
    }

    /// Says how the step runs.
    pub fn explain(&self) -> StepExplanation {
        let why = match &self.body {
            Body::Fixed(route) => route.describe(),
            Body::Bounded(plan) => {
                format!("planned for each live length; when whole, {}", plan.whole.describe())
            }
        };
        self.work.explain(Engine::Cpu, why)
    }

    /// Runs the step, on no more threads than were planned. The result does not depend on
    /// `threads`.
    ///
    /// # Safety
    ///
    /// `launch` meets the terms of [`Launch`] for the planned work, in host memory.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new), if the work is bounded and these lengths have to be planned.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match &self.body {
                Body::Fixed(route) => route.run(launch, threads),
                Body::Bounded(plan) => plan.run(launch, threads)?,
            }
        }
        Ok(())
    }
}

impl Route {
    pub fn new(
        work: &Work,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
    ) -> Result<Self> {
        if let Some((operation, table)) = work.descriptor().zip(work.table()) {
            return Ok(Self::Grouped(Grouped::new(operation, table, threads, cap, isa)?.into()));
        }
        let nest = work.nest();
        let is_plain =
            work.descriptor().is_some_and(|it| it.form() == Form::SumProduct { factors: 2 });
        // Planning a plain contraction is quick, and only narrow factors can do better than that.
        let may_gain =
            !is_plain || nest.inputs()[..2].iter().any(|it| it.dtype().size() < size_of::<f32>());
        let product =
            may_gain.then(|| ProductPlan::new(nest, threads, ThreadCount::Usual, cap, isa));
        match product.flatten().filter(|plan| !is_plain || plan.decodes_in_registers()) {
            Some(plan) => Ok(Self::Product(Box::new(plan))),
            None => {
                let plain = |work: &Work| Self::plain(work, threads, cap, isa);
                ShortCircuit::around(plain(work)?, work, &plain)
            }
        }
    }

    /// The route that does not take a product apart.
    pub fn plain(
        work: &Work,
        threads: &dyn Fn() -> usize,
        cap: Option<usize>,
        isa: Isa,
    ) -> Result<Self> {
        Ok(if work.is_empty() {
            Self::Nothing
        } else if let Some(plan) = Contraction::new(work, threads, cap, isa) {
            Self::Contraction(plan)
        } else if let Some(plan) = IndexingPlan::new(work.nest(), threads, isa) {
            Self::Indexing(plan)
        } else {
            Self::Loops(Box::new(LoopPlan::new(work.nest(), threads, cap, isa)?))
        })
    }

    pub fn workspace_bytes(&self) -> usize {
        match self {
            Self::Nothing | Self::Indexing(_) => 0,
            Self::Contraction(plan) => plan.workspace_bytes(),
            Self::Grouped(plan) => plan.workspace_bytes(),
            Self::Product(plan) => plan.workspace_bytes(),
            Self::Loops(plan) => plan.workspace_bytes(),
            Self::ShortCircuit(plan) => plan.workspace_bytes(),
        }
    }

    /// # Safety
    ///
    /// `launch` meets the terms of [`Launch`] for the planned work, in host memory.
    pub unsafe fn run(&self, launch: &Launch<'_>, threads: &Threads) {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Nothing => {}
                Self::Contraction(plan) => plan.run(launch, threads),
                Self::Grouped(plan) => plan.run(launch, threads),
                Self::Product(plan) => plan.run(launch, threads),
                Self::Indexing(plan) => plan.run(launch, threads),
                Self::Loops(plan) => plan.run(launch, threads),
                Self::ShortCircuit(plan) => plan.run(launch, threads),
            }
        }
    }

    fn chosen(
        work: &Work,
        threads: &Threads,
        options: &PlanOptions,
        choices: RouteChoices,
    ) -> Result<Self> {
        let (threads, cap, isa) = (&|| threads.count(), options.workspace_cap(), Isa::current());
        Ok(match choices {
            _ if work.is_empty() => Self::Nothing,
            RouteChoices::Contraction(choices) => {
                Self::Contraction(Contraction::chosen(work, threads, cap, isa, choices)?)
            }
            RouteChoices::Product(count) => {
                let plan = ProductPlan::new(work.nest(), threads, count, cap, isa);
                let refusal =
                    || Error::new(ErrorKind::Invalid, "the variation is for another product");
                Self::Product(Box::new(plan.ok_or_else(refusal)?))
            }
            RouteChoices::Loops(choices) => {
                Self::Loops(Box::new(LoopPlan::chosen(work.nest(), threads, cap, isa, choices)?))
            }
        })
    }

    pub fn workers(&self) -> usize {
        match self {
            Self::Nothing => 1,
            Self::Contraction(plan) => plan.workers(),
            Self::Grouped(plan) => plan.workers(),
            Self::Product(plan) => plan.workers(),
            Self::Indexing(plan) => plan.workers(),
            Self::Loops(plan) => plan.workers(),
            Self::ShortCircuit(plan) => plan.whole.workers(),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Nothing => "nothing".to_owned(),
            Self::Contraction(plan) => plan.name(),
            Self::Grouped(_) => "grouped products".to_owned(),
            Self::Product(_) => "product in blocks".to_owned(),
            Self::Indexing(plan) => plan.name().to_owned(),
            Self::Loops(plan) => plan.name(),
            Self::ShortCircuit(plan) => plan.whole.name(),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Nothing => "there is nothing to write".to_owned(),
            Self::Contraction(plan) => plan.why(),
            Self::Grouped(plan) => plan.describe(),
            Self::Product(plan) => plan.describe(),
            Self::Indexing(plan) => plan.describe(),
            Self::Loops(plan) => plan.describe(),
            Self::ShortCircuit(plan) => {
                format!("unless the first terms settle it, {}", plan.whole.describe())
            }
        }
    }
}
