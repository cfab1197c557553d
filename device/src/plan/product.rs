//! The plan of a product.

use super::candidates::{Candidate, Planner};
use super::convolution::Lowering;
use super::overlap::Overlap;
use super::routes::Routes;
use super::stack::stacked;
use super::workspace::Workspace;
use super::{Machine, Work};
use crate::call::Call;
use crate::{Config, Error, Options};
use evt_core::__private::Target;
use evt_kernels::instance::Description;
use evt_kernels::spec::launch::{Order, Totals};
use std::fmt;

/// The launches of a product.
#[derive(Clone, Debug)]
pub(crate) struct ProductPlan {
    pub(super) description: Description,
    pub(super) target: Target,
    /// The configuration of Hopper's that was asked for, where another stands for it.
    replaced: Option<Config>,
    /// Of the one product that a batch has become.
    pub(super) stacked_rows: Option<u32>,
    pub(super) lowering: Option<Box<Lowering>>,
    pub(super) routes: Routes,
    pub(super) chosen: Candidate,
    pub(super) workspace: Workspace,
    pub(super) overlap: Overlap,
    pub(super) order: Order,
    /// The most that the service kernel is given.
    pub(super) service_blocks: u32,
}

impl ProductPlan {
    pub fn new(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Self, Error> {
        // A pinned configuration may fit only the batches.
        let as_one = stacked(description, call).and_then(|call| {
            let plan = Self::as_given(description, &call, options, machine).ok()?;
            Some(Self { stacked_rows: Some(call.problem.rows), ..plan })
        });
        as_one.map_or_else(|| Self::as_given(description, call, options, machine), Ok)
    }

    fn as_given(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Self, Error> {
        let lowering = Lowering::of(description, call, options, machine)?;
        let multiplied = lowering.as_ref().map(|lowering| lowering.multiplied(call));
        let call = multiplied.as_ref().unwrap_or(call);
        let planner = Planner::new(description, call, lowering.as_deref(), options, machine);
        let chosen = match options.config {
            Some(config) if planner.is_multistage() && !config.is_multistage => planner
                .stand_in(config)
                .map_err(|reason| Error::CannotPlan(format!("{config}: {reason}")))?,
            Some(config) => planner
                .fit(config)
                .map_err(|reason| Error::CannotPlan(format!("{config}: {reason}")))?,
            None => planner.ranked()?.next().expect("a ranking is never empty"),
        };
        let workspace = Workspace::new(&planner, &chosen)?;
        let overlap = Overlap::new(&planner, &chosen);
        Ok(Self {
            description: *description,
            target: machine.target(description),
            replaced: options.config.filter(|&config| config != chosen.config),
            stacked_rows: None,
            order: chosen.order(&call.problem, overlap.band),
            overlap,
            routes: planner.routes,
            chosen,
            workspace,
            // Eight fill a multiprocessor, but nothing keeps them together on the few that a caller allows.
            service_blocks: planner.sms * if options.max_sms.is_some() { 1 } else { 8 },
            lowering,
        })
    }

    pub fn candidates(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Vec<Work>, Error> {
        let lowering = Lowering::of(description, call, options, machine)?;
        let changed =
            lowering.as_ref().map(|x| x.multiplied(call)).or_else(|| stacked(description, call));
        let call = changed.as_ref().unwrap_or(call);
        let planner = Planner::new(description, call, lowering.as_deref(), options, machine);
        Ok(planner.ranked()?.map(|candidate| Work::new(&planner, &candidate)).collect())
    }

    pub fn needs_counter(&self) -> bool {
        self.workspace.totals != Totals::None || self.chosen.config.stream_k
    }

    /// Whether any step is the service kernel's.
    pub fn is_served(&self) -> bool {
        self.workspace.prepares
            || self.workspace.finishing_threads().is_some()
            || self.chosen.spread.ways > 1
            || self.lowering.as_deref().is_some_and(Lowering::is_served)
            || self.routes.inputs.iter().any(|route| route.is_repacked())
    }
}

impl fmt::Display for ProductPlan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Candidate { config, variant, blocks, memory, .. } = &self.chosen;
        write!(formatter, "{config}, {} stages, {blocks} blocks", memory.schedule.stages)?;
        if config.is_multistage {
            write!(formatter, ", {} code", self.target.name())?;
        }
        if self.description.inputs.0.is_fp8() {
            write!(
                formatter,
                ", {} accumulation",
                if variant.promoted { "promoted" } else { "fast" }
            )?;
        }
        write!(formatter, ", {} bytes of workspace", self.workspace.bytes)?;
        if let Some(config) = self.replaced {
            write!(formatter, "; it stands for {config:#}, which is of Hopper's kernel")?;
        }
        if let Some(rows) = self.stacked_rows {
            write!(formatter, "; the batch is one product of {rows} rows")?;
        }
        self.lowering.iter().try_for_each(|lowering| lowering.fmt(formatter))?;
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
