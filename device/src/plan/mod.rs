//! Planning: from a checked call to the kernels that compute it. It is pure, and depends on the
//! call's addresses only through their alignment.

mod candidates;
mod convolution;
mod cost;
mod fit;
mod machine;
mod maps;
mod multistage;
mod multistage_cost;
mod operands;
mod overlap;
mod packed_cost;
mod product;
mod routes;
mod routine;
mod shared_memory;
mod stack;
mod steps;
mod strands;
mod weights;
mod work;
mod workspace;

pub(crate) use {machine::MOST_GPCS, steps::Step};
pub use {machine::Machine, weights::Weights, work::Work};

use crate::call::Call;
use crate::{Config, Error, Options};
use evt_core::__private::Target;
use evt_kernels::instance::Description;
use evt_kernels::spec::launch::SERVICE_ENTRY;
use product::ProductPlan;
use routine::RoutinePlan;
use std::fmt;

/// How to compute any call with one shape key.
#[derive(Clone, Debug)]
pub(crate) enum Blueprint {
    Product(Box<ProductPlan>),
    Routine(RoutinePlan),
}

impl Blueprint {
    pub fn new(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Self, Error> {
        let machine = &machine.acting_as(options.card);
        Ok(match description.routine {
            Some(routine) => Self::Routine(RoutinePlan::new(
                routine,
                &call.problem,
                options,
                machine.target(description),
            )),
            None => Self::Product(Box::new(ProductPlan::new(description, call, options, machine)?)),
        })
    }

    /// Every configuration that can serve the call, with what it comes to, the cheapest first.
    pub fn candidates(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Vec<Work>, Error> {
        match description.routine {
            Some(_) => Ok(Vec::new()),
            None => ProductPlan::candidates(
                description,
                call,
                options,
                &machine.acting_as(options.card),
            ),
        }
    }

    fn product(&self) -> Option<&ProductPlan> {
        if let Self::Product(plan) = self { Some(plan) } else { None }
    }

    /// What its kernels are compiled for.
    pub fn target(&self) -> Target {
        match self {
            Self::Product(plan) => plan.target,
            Self::Routine(plan) => plan.target,
        }
    }

    pub fn config(&self) -> Option<Config> {
        self.product().map(|plan| plan.chosen.config)
    }

    /// The workspace must be aligned to 256 bytes, and may hold anything.
    pub fn workspace_bytes(&self) -> usize {
        self.product().map_or(0, |plan| plan.workspace.bytes)
    }

    /// Whether the launch needs `COUNTER_BYTES` of zeros, which it leaves as it found them.
    pub fn needs_counter(&self) -> bool {
        self.product().is_some_and(ProductPlan::needs_counter)
    }

    /// The entry points that the steps use: a variant's index, or `SERVICE_ENTRY` for the service.
    pub fn entries(&self) -> impl Iterator<Item = usize> {
        let (product, serves) = (self.product(), self.product().is_none_or(ProductPlan::is_served));
        product.map(|plan| plan.chosen.index).into_iter().chain(serves.then_some(SERVICE_ENTRY))
    }

    /// Calls `launch` for each kernel in order, and allocates nothing.
    pub fn for_each_step(
        &self,
        call: &Call,
        workspace: u64,
        counter: u64,
        mut launch: impl FnMut(&Step) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self {
            Self::Product(plan) => plan.for_each_step(call, workspace, counter, launch),
            Self::Routine(plan) => launch(&plan.step(call)),
        }
    }
}

impl fmt::Display for Blueprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Product(plan) => plan.fmt(formatter),
            Self::Routine(plan) => write!(formatter, "one launch of {} blocks", plan.blocks),
        }
    }
}
