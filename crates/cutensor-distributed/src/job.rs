//! Planning: the ranks agree on the problem, an order, slices and shares.

use std::cell::RefCell;
use std::ops::Range;

use cutensor::{DType, Device, Explanation, Mode, OperationDescriptor, PlanOptions, Result};
use cutensor_core::division::{self, Demand, Division};
use cutensor_core::lowering::SliceSummary;
use serde::{Deserialize, Serialize};

use crate::caps::Caps;
use crate::checkpoint::{Folder, Slicing};
use crate::grid::{self, Grid};
use crate::problem::{Problem, difference};
use crate::protocol::Call;
use crate::subplans::Subplans;
use crate::{Group, JobOptions, invalid};

/// More than any machine has. Planning takes time in proportion to the largest prime factor of the ranks.
const MOST_RANKS: usize = 1 << 24;

/// A sum of products that has been divided among a [`Group`], as one rank sees it.
///
/// A rank's *share* is a range of slices. The *window* of a tensor is the range of each axis that the share
/// touches. A rank may [execute](Self::execute) with only those:
///
/// ```
/// use cutensor::{DType, Device, OperationDescriptor, Scalar, Tensor, TensorDescriptor};
/// use cutensor_distributed::{Group, JobOptions};
///
/// // No rank holds all of the matrix, or all of its row sums.
/// let matrix = TensorDescriptor::contiguous(&[600, 500], DType::F32)?;
/// let operation = OperationDescriptor::einsum("ij->i", &[matrix])?;
/// Group::on_devices(&[Device::cpu_serial(), Device::cpu_serial()], |group, device| {
///     let job = group.plan(device, &operation, &JobOptions::new())?;
///     let shape: Vec<_> = job.input_windows()[0].iter().map(|axis| axis.len()).collect();
///     let ones = Tensor::from_slice(device, &shape, &vec![1f32; shape[0] * shape[1]])?;
///     let mut sums = Tensor::zeros(device, &[job.output_window()[0].len()], DType::F32)?;
///     job.execute(&[(&ones).into()], Some(sums.view_mut()), &[Scalar::ONE])?;
///     assert_eq!(sums.to_vec::<f32>()?, [500.; 300]);
///     Ok(())
/// })?;
/// # Ok::<(), cutensor::Error>(())
/// ```
#[derive(Debug)]
pub struct Job<'a> {
    pub(crate) group: &'a Group,
    pub(crate) device: Device,
    pub(crate) options: JobOptions,
    pub(crate) problem: Problem,
    pub(crate) slicing: Slicing,
    pub(crate) grid: Grid,
    /// Where each rank's share starts, and where the last ends.
    bounds: Vec<usize>,
    /// The GPU memory for staged operands and a cell, if the job streams.
    pub(crate) staging_bytes: Option<usize>,
    pub(crate) subplans: RefCell<Subplans>,
    explanation: Explanation,
}

/// A rank's division, on its way to the others. JSON has no infinite numbers, so floats go as bits.
#[derive(Deserialize, Serialize)]
struct Proposal {
    makespan: u64,
    streamed_bytes: usize,
    slicing: Slicing,
    overheads: [u64; 2],
    cap_without_overhead: Option<usize>,
}

impl Group {
    /// Divides `operation` among the ranks, each of which gives its own `device`. Collective.
    ///
    /// The operation is a dense sum of products: a contraction, a network, a sum or a permutation. Every
    /// rank describes the whole of it. Ranks may mix GPUs and CPUs.
    ///
    /// # Errors
    /// If a rank has another operation, or cannot plan it within its memory; or if the checkpoint is of
    /// another operation, or its description is damaged.
    pub fn plan(
        &self,
        device: &Device,
        operation: &OperationDescriptor,
        options: &JobOptions,
    ) -> Result<Job<'_>> {
        self.call("planning a job", |call| {
            let problem = Problem::new(operation, &options.plan)?;
            check_agreement(call, &problem, options)?;
            let caps = call.all_reduce(Caps::of(device, options)?, |all| Ok(Caps::least(&all)))?;
            let demand = Demand {
                ranks: options.ranks.unwrap_or(call.size),
                streaming_bytes: caps.staging(),
                is_resumable: options.checkpoint.is_some(),
            };
            if !(1..=MOST_RANKS).contains(&demand.ranks) {
                let ranks = demand.ranks;
                return Err(invalid(format!("a job has 1 to {MOST_RANKS} ranks, and not {ranks}")));
            }
            let folder = options.checkpoint.as_deref().map(Folder::new);
            let stored = call.broadcast(|| match &folder {
                Some(folder) => folder.stored_slicing(&problem.description()),
                None => Ok(None),
            })?;
            let is_stored = stored.is_some();
            let division = best_division(call, &problem, &caps.apply(options), demand, stored)?;
            let caps = caps.making_room(division.streamed_bytes, is_stored)?;
            let grid = Grid::new(&problem, &division.summary.modes);
            let ranks = call.size;
            let bounds = call.broadcast(|| {
                let saved = folder.as_ref().map_or(Ok(vec![]), |it| it.saved_ranges(&grid))?;
                Ok(grid::share_bounds(grid.count, &saved, ranks))
            })?;
            let mut subplans = Subplans::new(device, &problem, &division, &caps.apply(options))?;
            let slicing = Slicing::of(&division);
            let explanation = (subplans.explain(&problem, &grid)?)
                .with_notes(division.summary.note().into_iter().collect())
                .with_network(division.order, grid.count, division.summary);
            Ok(Job {
                group: self,
                device: device.clone(),
                options: options.clone(),
                problem,
                slicing,
                grid,
                bounds,
                staging_bytes: caps.staging(),
                subplans: RefCell::new(subplans),
                explanation,
            })
        })
    }
}

impl Job<'_> {
    /// The order, the slices, and the steps of all slices together as this rank would run them. A step is
    /// [labelled](cutensor::StepExplanation::label) `in each slice`, or `on each rank` if it is the same in all
    /// slices. Those are counted once.
    pub fn explain(&self) -> Explanation {
        self.explanation.clone()
    }

    /// The type of the arithmetic, and so of the sums that a rank keeps in host memory for its output
    /// window, or for the whole output if it asks for that.
    pub fn sum_dtype(&self) -> DType {
        self.problem.arithmetic()
    }

    /// The slices of this rank, some of which a checkpoint may hold. It is empty if there are too few.
    pub fn share(&self) -> Range<usize> {
        self.share_of(self.group.rank())
    }

    pub(crate) fn share_of(&self, rank: usize) -> Range<usize> {
        self.bounds[rank]..self.bounds[rank + 1]
    }

    /// For each input, the range of each of its axes that this rank needs.
    pub fn input_windows(&self) -> Vec<Vec<Range<usize>>> {
        let inputs = self.problem.operation.inputs().iter().enumerate();
        let window = |(index, input)| match index < self.problem.factors().len() {
            true => self.grid.window_of(input, &self.share()),
            false => self.grid.window_of(input, &self.grid.filling(&self.share())),
        };
        inputs.map(window).collect()
    }

    /// The range of each axis of the output that this rank adds to. The ranks' windows cover the output,
    /// and overlap where a sum is shared.
    pub fn output_window(&self) -> Vec<Range<usize>> {
        let operation = &self.problem.operation;
        self.grid.window(operation.output_modes(), operation.output().extents(), &self.share())
    }
}

fn check_agreement(call: &mut Call<'_>, problem: &Problem, options: &JobOptions) -> Result<()> {
    let mut ours = problem.description();
    ours.push(if options.checkpoint.is_some() { "a checkpoint" } else { "no checkpoint" }.into());
    let theirs = call.broadcast(|| Ok(ours.clone()))?;
    match difference(&ours, &theirs) {
        Some([ours, theirs]) => Err(invalid(format!(
            "it was given another problem: it has {ours}, where rank 0 has {theirs}"
        ))),
        None => Ok(()),
    }
}

/// Each rank searches with a seed of its own, unless a checkpoint has settled the matter.
fn best_division(
    call: &mut Call<'_>,
    problem: &Problem,
    options: &PlanOptions,
    demand: Demand,
    stored: Option<Slicing>,
) -> Result<Division> {
    let options = match stored {
        // Under a smaller cap than it was made for, each slice is sliced again.
        Some(Slicing { order, cuts }) => {
            PlanOptions::new().with_order(order).with_sliced_modes(cuts)
        }
        None => {
            options.clone().with_search_seed(options.search_seed().wrapping_add(call.rank as u64))
        }
    };
    let own = division::divide(&problem.sum, &options, demand)?;
    let proposal = Proposal {
        makespan: own.makespan.to_bits(),
        streamed_bytes: own.streamed_bytes,
        slicing: Slicing::of(&own),
        overheads: [own.summary.overhead, own.summary.uncapped_overhead].map(f64::to_bits),
        cap_without_overhead: own.summary.cap_without_overhead,
    };
    // The bits of floats that are not negative are in the floats' order.
    let best = call.all_reduce(proposal, |all| {
        let room = demand.streaming_bytes.unwrap_or(usize::MAX);
        Ok(all
            .into_iter()
            .min_by_key(|it| (it.streamed_bytes.max(room), it.makespan))
            .expect("a group has a rank"))
    })?;
    let [overhead, uncapped_overhead] = best.overheads.map(f64::from_bits);
    let (modes, cap_without_overhead): (Vec<(Mode, usize)>, _) =
        (best.slicing.cuts, best.cap_without_overhead);
    Ok(Division {
        order: best.slicing.order,
        summary: SliceSummary { modes, overhead, cap_without_overhead, uncapped_overhead },
        makespan: f64::from_bits(best.makespan),
        streamed_bytes: best.streamed_bytes,
    })
}
