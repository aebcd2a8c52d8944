//! Plans that a device keeps for callers that hold none.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use cutensor_core::cache::BoundedCache;

use crate::plan::Schedule;
use crate::{Device, Lower, Plan, PlanOptions, Result};

/// How many plans a device keeps for each type of key, unless told otherwise.
const DEFAULT_CAPACITY: usize = 256;

/// It holds schedules, since a plan would keep its own device alive.
type Cache<K> = BoundedCache<K, Arc<Schedule>>;

pub(crate) struct RecentPlans(Mutex<Caches>);

struct Caches {
    /// For each type of key, its [`Cache`].
    by_type: HashMap<TypeId, Box<dyn Any + Send>>,
    capacity: usize,
}

impl Default for RecentPlans {
    fn default() -> Self {
        Self(Mutex::new(Caches { by_type: HashMap::new(), capacity: DEFAULT_CAPACITY }))
    }
}

/// A key that no other crate can make, so the plan under it is always the operation's own.
#[derive(Clone, Eq, Hash, PartialEq)]
struct Request<O, P> {
    operation: O,
    options: P,
}

impl RecentPlans {
    fn with<K: Clone + Eq + Hash + Send + 'static, T>(
        &self,
        action: impl FnOnce(&mut Cache<K>) -> T,
    ) -> T {
        let mut caches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Caches { by_type, capacity } = &mut *caches;
        let cache = by_type
            .entry(TypeId::of::<K>())
            .or_insert_with(|| Box::new(Cache::<K>::new(*capacity)));
        action(cache.downcast_mut().expect("each cache is filed under its type of key"))
    }
}

impl Device {
    /// As [`plan`](Self::plan), but an operation equal to a recent one is only looked up. It suits a
    /// library whose calls have nowhere to keep a plan.
    ///
    /// The device and its clones keep the 256 most recently used plans of each type of operation, or
    /// [another number](Self::set_cached_plan_limit). Plans hold no tensors and no scratch memory.
    ///
    /// ```
    /// use cutensor::{DType, Device, OperationDescriptor, Result, Scalar};
    /// use cutensor::{TensorDescriptor, TensorView, TensorViewMut};
    ///
    /// fn row_sums(device: &Device, matrix: &[f32], rows: usize) -> Result<Vec<f32>> {
    ///     let layout = TensorDescriptor::contiguous(&[rows, matrix.len() / rows], DType::F32)?;
    ///     let input = TensorView::from_slice(matrix, &layout, 0)?;
    ///     let operation = OperationDescriptor::einsum("ij->i", &[layout])?;
    ///     let mut sums = vec![0.; rows];
    ///     let output = TensorViewMut::from_slice(&mut sums, operation.output(), 0)?;
    ///     device.plan_cached(&operation)?.execute(&[input.into()], &mut [output], &[Scalar::ONE])?;
    ///     Ok(sums)
    /// }
    ///
    /// let device = Device::cpu();
    /// assert_eq!(row_sums(&device, &[1., 2., 3., 4.], 2)?, [3., 7.]);
    /// assert_eq!(row_sums(&device, &[5., 6., 7., 8.], 2)?, [11., 15.]); // plans nothing
    /// # Ok::<(), cutensor::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`plan_with`](Self::plan_with). A failure is not kept.
    pub fn plan_cached<O>(&self, operation: &O) -> Result<Plan>
    where
        O: Lower + Clone + Eq + Hash + Send + 'static,
    {
        let request = Request { operation: operation.clone(), options: () };
        self.remembered_plan(&request, || self.plan(operation))
    }

    /// As [`plan_cached`](Self::plan_cached), for an equal operation with equal options. As many
    /// of these are kept again.
    ///
    /// # Errors
    /// As [`plan_with`](Self::plan_with). A failure is not kept.
    pub fn plan_cached_with<O>(&self, operation: &O, options: &PlanOptions) -> Result<Plan>
    where
        O: Lower + Clone + Eq + Hash + Send + 'static,
    {
        let request = Request { operation: operation.clone(), options: options.clone() };
        self.remembered_plan(&request, || self.plan_with(operation, options))
    }

    /// Sets how many plans of each type of operation [`plan_cached`](Self::plan_cached) and
    /// [`einsum`](crate::einsum()) keep on this device and its clones, and forgets those kept so far.
    /// Raise it if a loop goes through more than 256 shapes. With 0, every call plans.
    pub fn set_cached_plan_limit(&self, plans: usize) {
        let empty = Caches { by_type: HashMap::new(), capacity: plans };
        *self.0.recent_plans.0.lock().unwrap_or_else(PoisonError::into_inner) = empty;
    }

    /// The plan that `plan` made on this device for an equal key, if that was recent, or a new one.
    /// It spares `cutensor-fused` from binding a graph at each call.
    #[doc(hidden)]
    pub fn remembered_plan<K: Clone + Eq + Hash + Send + 'static>(
        &self,
        key: &K,
        plan: impl FnOnce() -> Result<Plan>,
    ) -> Result<Plan> {
        let recent = &self.0.recent_plans;
        if let Some(schedule) = recent.with(|cache: &mut Cache<K>| cache.get(key)) {
            return Ok(Plan::new(self.clone(), schedule));
        }
        // A plan of another back end must never run on this one.
        let plan = plan()?.on(self)?;
        recent.with(|cache| cache.insert(key.clone(), Arc::clone(plan.schedule())));
        Ok(plan)
    }
}
