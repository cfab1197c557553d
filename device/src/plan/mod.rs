//! Planning: from a checked call to the kernels that compute it. It is pure, and depends on the
//! call's addresses only through their alignment.

mod candidates;
mod cost;
mod fit;
mod maps;
mod operands;
mod overlap;
mod routes;
mod shared_memory;
mod stack;
mod steps;
mod strands;
mod weights;
mod work;
mod workspace;

pub(crate) use steps::Step;
pub use {weights::Weights, work::Work};

use crate::call::Call;
use crate::{Config, Error, Options};
use candidates::{Candidate, Planner};
use evt_kernels::instance::Description;
use evt_kernels::spec::sm90::{MAX_VARIANTS, Order, Totals};
use overlap::Overlap;
use routes::Routes;
use stack::stacked;
use std::fmt;
use workspace::Workspace;

/// The most graphics processing clusters (GPCs) that a Hopper has. A cluster lies within one.
pub(crate) const MOST_GPCS: u32 = 8;

/// What the planner knows of a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Its multiprocessors.
    pub sms: u32,
    /// How many clusters of each size run at once.
    pub clusters: [u32; 9],
}

/// How to compute any call with one shape key.
#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    description: Description,
    /// Of the one product that a batch has become.
    stacked_rows: Option<u32>,
    routes: Routes,
    chosen: Candidate,
    workspace: Workspace,
    overlap: Overlap,
    order: Order,
    /// The most that the service kernel is given.
    service_blocks: u32,
}

impl Blueprint {
    pub fn new(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Self, Error> {
        // A pinned configuration may fit only the batches.
        let as_one = stacked(description, call).and_then(|call| {
            let blueprint = Self::as_given(description, &call, options, machine).ok()?;
            Some(Self { stacked_rows: Some(call.problem.rows), ..blueprint })
        });
        as_one.map_or_else(|| Self::as_given(description, call, options, machine), Ok)
    }

    fn as_given(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Self, Error> {
        let planner = Planner::new(description, call, options, machine);
        let chosen = match options.config {
            Some(config) => planner
                .fit(config)
                .map_err(|reason| Error::CannotPlan(format!("{config}: {reason}")))?,
            None => planner.ranked()?.next().expect("a ranking is never empty"),
        };
        let workspace = Workspace::new(description, call, &planner.routes, &chosen)?;
        // Eight fill a multiprocessor, but nothing keeps them together on the few that a caller allows.
        let service_blocks = planner.sms * if options.max_sms.is_some() { 1 } else { 8 };
        let overlap = Overlap::new(&planner, &chosen);
        Ok(Self {
            description: *description,
            stacked_rows: None,
            order: chosen.order(&call.problem, overlap.band),
            overlap,
            routes: planner.routes,
            chosen,
            workspace,
            service_blocks,
        })
    }

    /// Every configuration that can serve the call, with what it comes to, the cheapest first.
    pub fn candidates(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Vec<Work>, Error> {
        let stacked = stacked(description, call);
        let planner = Planner::new(description, stacked.as_ref().unwrap_or(call), options, machine);
        Ok(planner.ranked()?.map(|candidate| Work::new(&planner, &candidate)).collect())
    }

    pub fn config(&self) -> Config {
        self.chosen.config
    }

    /// The workspace must be aligned to 256 bytes, and may hold anything.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace.bytes
    }

    /// Whether the launch needs `COUNTER_BYTES` of zeros, which it leaves as it found them.
    pub fn needs_counter(&self) -> bool {
        self.workspace.totals != Totals::None || self.chosen.config.stream_k
    }

    /// The entry points that the steps use: a variant's index, or `MAX_VARIANTS` for the service.
    pub fn entries(&self) -> impl Iterator<Item = usize> {
        let serves = self.workspace.prepares
            || self.workspace.finishing_threads().is_some()
            || self.chosen.spread.ways > 1
            || self.routes.inputs.iter().any(|route| route.is_repacked());
        [self.chosen.index].into_iter().chain(serves.then_some(MAX_VARIANTS))
    }
}

impl fmt::Display for Blueprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Candidate { config, variant, blocks, memory, .. } = &self.chosen;
        write!(formatter, "{config}, {} stages, {blocks} blocks", memory.schedule.stages)?;
        if self.description.inputs.0.is_fp8() {
            write!(
                formatter,
                ", {} accumulation",
                if variant.promoted { "promoted" } else { "fast" }
            )?;
        }
        write!(formatter, ", {} bytes of workspace", self.workspace.bytes)?;
        if let Some(rows) = self.stacked_rows {
            write!(formatter, "; the batch is one product of {rows} rows")?;
        }
        self.routes.explain(self.description.operands, formatter)?;
        if self.workspace.prepares {
            write!(formatter, "; a kernel beforehand resets the reductions")?;
        }
        if self.workspace.finishing_threads().is_some() {
            write!(formatter, "; a kernel afterwards folds the reductions' partial results")?;
        }
        Ok(())
    }
}
