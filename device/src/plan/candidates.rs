//! The configurations that are weighed for a call.

use super::routes::{Routes, rows_per_group};
use super::shared_memory::SharedMemory;
use super::{Machine, Weights, Work};
use crate::call::Call;
use crate::{Config, Error, Options};
use evt_core::__private::Kind;
use evt_kernels::instance::Description;
use evt_kernels::spec::Grouping;
use evt_kernels::spec::sm90::{K_BLOCK_BYTES, SLAB_ROWS, Spread, Streamed, Variant};

const CLUSTERS: [[u32; 2]; 6] = [[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4]];
const SPLITS: [u32; 5] = [2, 3, 4, 6, 8];

/// A configuration that fits, worked out.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub config: Config,
    pub index: usize,
    pub variant: Variant,
    pub memory: SharedMemory,
    pub blocks: u32,
    /// How many blocks can run at once.
    pub resident: u32,
    pub streamed: Streamed,
    /// As the first launch has it.
    pub spread: Spread,
}

pub(super) struct Planner<'a> {
    pub description: &'a Description,
    pub call: &'a Call,
    pub routes: Routes,
    pub sms: u32,
    pub options: &'a Options,
    pub machine: &'a Machine,
}

impl<'a> Planner<'a> {
    pub fn new(
        description: &'a Description,
        call: &'a Call,
        options: &'a Options,
        machine: &'a Machine,
    ) -> Self {
        let sms = options.max_sms.map_or(machine.sms, |most| most.min(machine.sms));
        Self { description, call, routes: Routes::new(description, call), sms, options, machine }
    }

    /// The compiled variants that accumulate as the options ask, with their indices.
    pub fn variants(&self) -> impl Iterator<Item = (usize, Variant)> {
        let promoted = self.description.inputs.0.is_fp8() && !self.options.fast_accumulation;
        let all = self.description.variants.into_iter().flatten().enumerate();
        all.filter(move |(_, variant)| variant.promoted == promoted)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.description.operands.iter().any(|operand| operand.ty.kind == kind)
    }

    /// The schedules that are worth weighing for a warpgroup's tile, besides ping-pong.
    fn other_schedules(&self, variant: &Variant) -> impl Iterator<Item = Config> {
        let (rows, cols) = (variant.rows as u32, variant.cols as u32);
        let swaps = variant.can_swap() && rows_per_group(&self.call.problem) <= 2 * SLAB_ROWS;
        let schedules = [
            (!variant.is_wide(), Config::cooperative(2 * rows, cols)),
            (swaps, Config::ping_pong(SLAB_ROWS, cols)),
            (swaps, Config::solo(SLAB_ROWS, cols)),
        ];
        schedules.into_iter().filter_map(|(is_worth, config)| is_worth.then_some(config))
    }

    /// `config` with K spread as widely as one wave allows, if each part is then of some length.
    fn widest_spread(&self, config: Config) -> Option<Config> {
        const SHORTEST_PART: u64 = 4 * K_BLOCK_BYTES as u64;
        let (problem, Candidate { blocks, resident, .. }) =
            (&self.call.problem, self.fit(config).ok()?);
        let groups = if problem.grouping == Grouping::Depth { problem.groups.max(1) } else { 1 };
        let depth_bytes = u64::from(problem.depth / groups) * problem.a.dtype.bytes() as u64;
        let ways = (depth_bytes / SHORTEST_PART).min((resident / blocks).into());
        (ways > 1).then(|| config.spread_k(ways as u32))
    }

    /// Never empty; the cheapest is first.
    pub fn ranked(&self) -> Result<Vec<Candidate>, Error> {
        // The order of a row's partial results follows the tile's width, so M must not choose it.
        let is_pinned = self.options.batch_invariant && self.has(Kind::PerRowOut);
        let variants = self.variants().filter(|(_, variant)| !(is_pinned && variant.is_wide()));

        let (mut fitting, mut refusal) = (vec![], "the kernel has no tile");
        for (_, variant) in variants.take(if is_pinned { 1 } else { usize::MAX }) {
            let plainest = Config::ping_pong(variant.rows as u32, variant.cols as u32);
            for base in [plainest].into_iter().chain(self.other_schedules(&variant)) {
                let shared = CLUSTERS.map(|[along_m, along_n]| base.cluster(along_m, along_n));
                let streamed = shared.map(|config| config.stream_k(true));
                let split = SPLITS.map(|ways| base.split_k(ways));
                let spread = shared.into_iter().filter_map(|config| self.widest_spread(config));
                for config in shared.into_iter().chain(streamed).chain(split).chain(spread) {
                    match self.fit(config) {
                        // Split tiles cannot take turns in a block, so they pay only in one wave.
                        Ok(candidate) if candidate.blocks > candidate.resident => {}
                        Ok(candidate) => {
                            let cycles = Work::new(self, &candidate).cycles(&Weights::FITTED);
                            fitting.push((cycles, candidate));
                        }
                        Err(reason) if config == plainest => refusal = reason,
                        Err(_) => {}
                    }
                }
            }
        }
        if fitting.is_empty() {
            return Err(Error::CannotPlan(refusal.into()));
        }
        fitting.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(fitting.into_iter().map(|(_, candidate)| candidate).collect())
    }
}
