//! The configurations that are weighed for a call.

use super::convolution::Lowering;
use super::operands::Operands;
use super::routes::{Routes, rows_per_group};
use super::shared_memory::SharedMemory;
use super::{Machine, Weights, Work};
use crate::call::Call;
use crate::{Config, Error, Options};
use evt_core::__private::{Kind, Target};
use evt_kernels::instance::Description;
use evt_kernels::spec::launch::{
    Cut, K_BLOCK_BYTES, KBlock, Order, Regrouped, SLAB_ROWS, Spread, Streamed, Team, Variant,
};
use evt_kernels::spec::{Divisor, Grouping, PatchesIn, Problem};

/// Not 2 x 2, which the loader serves with its general loop: seldom faster, and at worst twice as slow or more.
const CLUSTERS: [[u32; 2]; 5] = [[1, 1], [2, 1], [1, 2], [4, 1], [1, 4]];
const SPLITS: [u32; 5] = [2, 3, 4, 6, 8];

/// A configuration that fits, worked out.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub config: Config,
    pub index: usize,
    pub variant: Variant,
    pub cut: Cut,
    pub k_block: KBlock,
    pub memory: SharedMemory,
    pub blocks: u32,
    /// How many blocks can run at once.
    pub resident: u32,
    pub streamed: Streamed,
    /// As the first launch has it.
    pub spread: Spread,
}

impl Candidate {
    /// How many clusters' tiles cover all of M, and all of N.
    pub fn grid(&self, problem: &Problem) -> [u32; 2] {
        let Config { tile, cluster, .. } = self.config;
        [
            problem.rows.div_ceil(tile[0] * cluster[0]),
            problem.cols.div_ceil(self.cut.tile[1] * cluster[1] * self.variant.abreast()),
        ]
    }

    pub fn order(&self, problem: &Problem, band: u32) -> Order {
        let whole = Order::new(problem.groups, self.grid(problem), band);
        let starts_streamed = self.config.stream_k && self.streamed.first_tile == 0;
        let foreseen = problem.is_known() && whole.tiles > 0 && !starts_streamed;
        let whole = Order { foreseen, ..whole };
        match self.spread.ways {
            ways @ 2.. => {
                let per_part = Divisor::new(self.blocks / self.config.cluster_size() / ways);
                Order { ways: Divisor::new(ways), per_part, ..whole }
            }
            _ => Order { ways: Divisor::new(self.config.split_k), ..whole },
        }
    }

    /// The matrix that covers all its tiles.
    pub fn regrouped(&self, problem: &Problem) -> Regrouped {
        let (Config { tile, cluster, .. }, [down, across]) = (self.config, self.grid(problem));
        Regrouped { rows: down * tile[0] * cluster[0], cols: across * tile[1] * cluster[1] }
    }

    /// A multistage block has as many warps on a tile as one of these.
    pub fn team(&self) -> Team {
        let has_eight = self.variant.warps_down() * self.variant.abreast() == 8;
        if has_eight { Team::Cooperative } else { self.config.team }
    }

    /// What a block leaves in the workspace, if K is streamed or spread.
    pub fn carry_bytes(&self) -> u32 {
        128 * self.cut.accumulators * self.team().warps_per_tile()
    }
}

/// A warpgroup's tile that was compiled.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    /// The variant's.
    pub index: usize,
    pub variant: Variant,
    pub cut: usize,
    pub size: [u32; 2],
}

pub(super) struct Planner<'a> {
    pub description: &'a Description,
    /// A convolution's is as it is multiplied.
    pub call: &'a Call,
    pub lowering: Option<&'a Lowering>,
    pub routes: Routes,
    pub operands: Operands,
    pub sms: u32,
    pub options: &'a Options,
    pub machine: &'a Machine,
}

impl<'a> Planner<'a> {
    pub fn new(
        description: &'a Description,
        call: &'a Call,
        lowering: Option<&'a Lowering>,
        options: &'a Options,
        machine: &'a Machine,
    ) -> Self {
        let sms = options.max_sms.map_or(machine.sms, |most| most.min(machine.sms));
        let (routes, operands) =
            (Routes::new(description, call, lowering), Operands::new(description, call));
        Self { description, call, lowering, routes, operands, sms, options, machine }
    }

    pub fn is_multistage(&self) -> bool {
        self.machine.target(self.description) != Target::Sm90a
    }

    /// Those of Hopper's variants that accumulate as the options ask.
    pub fn tiles(&self) -> impl Iterator<Item = Tile> {
        let promoted = self.description.inputs.0.is_fp8() && !self.options.fast_accumulation;
        let all = self.description.variants.into_iter().flatten().enumerate();
        all.filter(move |(_, variant)| variant.promoted == promoted).flat_map(|(index, variant)| {
            let cuts = variant.cuts.into_iter().flatten().enumerate();
            cuts.map(move |(cut, (rows, cols))| Tile {
                index,
                variant,
                cut,
                size: [if variant.is_packed() { variant.packed_rows } else { rows }, cols]
                    .map(|x| x as u32),
            })
        })
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.description.operands.iter().any(|operand| operand.ty.kind == kind)
    }

    /// The schedules that are worth weighing for a warpgroup's tile, besides ping-pong.
    fn other_schedules(&self, tile: &Tile) -> impl Iterator<Item = Config> {
        let Tile { variant, size: [rows, cols], .. } = *tile;
        let is_dense = !variant.is_packed();
        let swaps =
            is_dense && variant.can_swap() && rows_per_group(&self.call.problem) <= 2 * SLAB_ROWS;
        let schedules = [
            // Any larger, and too few stages fit.
            (is_dense && rows * cols <= 128 * 160, Config::cooperative(2 * rows, cols)),
            (variant.can_swap(), Config::solo(rows, cols)),
            (swaps, Config::ping_pong(SLAB_ROWS, cols)),
            (swaps, Config::solo(SLAB_ROWS, cols)),
        ];
        schedules.into_iter().filter_map(|(is_worth, config)| is_worth.then_some(config))
    }

    /// `whole` with K spread as widely as `waves` allow, if each part is then of some length.
    pub fn widest_spread(&self, whole: &Candidate, waves: u32) -> Option<Config> {
        const SHORTEST_PART: u64 = 4 * K_BLOCK_BYTES as u64;
        let (problem, &Candidate { config, blocks, resident, .. }) = (&self.call.problem, whole);
        let groups = if problem.grouping == Grouping::Depth { problem.groups.max(1) } else { 1 };
        let depth_bytes = u64::from(problem.depth / groups) * problem.a.dtype.bytes() as u64;
        let ways = (depth_bytes / SHORTEST_PART).min((waves * resident / blocks).into());
        (ways > 1).then(|| config.spread_k(ways as u32))
    }

    /// Never empty; the cheapest is first.
    pub fn ranked(&self) -> Result<impl Iterator<Item = Candidate>, Error> {
        let weighed = if self.is_multistage() { self.weigh_multistage() } else { self.weigh() };
        let mut fitting = weighed.map_err(|refusal| Error::CannotPlan(refusal.into()))?;
        fitting.sort_by(|a, b| a.0.total_cmp(&b.0));
        fitting.dedup_by_key(|(_, config)| *config);
        Ok(fitting.into_iter().filter_map(|(_, config)| self.fit(config).ok()))
    }

    /// The order of a row's partial results follows the tile's width, so M must not choose it.
    pub fn weighed_tiles(&self) -> impl Iterator<Item = Tile> {
        let is_pinned = self.options.batch_invariant && self.has(Kind::PerRowOut);
        let tiles = self.tiles().filter(move |tile| !(is_pinned && tile.variant.is_wide()));
        tiles.take(if is_pinned { 1 } else { usize::MAX })
    }

    /// Hopper's configurations that fit, with their cycles, or else why none does.
    fn weigh(&self) -> Result<Vec<(f64, Config)>, &'static str> {
        let (mut fitting, mut refusal) = (vec![], "the kernel has no tile");
        // A weight gradient's K is all the pixels, which is long enough to fill the card several times.
        let spread_waves = if self.description.patches == PatchesIn::B { 4 } else { 1 };
        for tile in self.weighed_tiles() {
            let plainest = Config::ping_pong(tile.size[0], tile.size[1]);
            for base in [plainest].into_iter().chain(self.other_schedules(&tile)) {
                let memory = self.lay_out(&tile.variant, &base);
                let mut weigh = |config| {
                    let fitted = self.fit_with(config, |_| memory.clone());
                    // Split tiles cannot take turns in a block, so they pay only in one wave.
                    let most_waves = if config.spread_k > 1 { spread_waves } else { 1 };
                    match &fitted {
                        Ok(candidate) if candidate.blocks > most_waves * candidate.resident => {}
                        Ok(candidate) => fitting
                            .push((Work::new(self, candidate).cycles(&Weights::FITTED), config)),
                        Err(reason) if config == plainest => refusal = reason,
                        Err(_) => {}
                    }
                    fitted.ok()
                };
                for [along_m, along_n] in CLUSTERS {
                    let Some(whole) = weigh(base.cluster(along_m, along_n)) else { continue };
                    weigh(whole.config.stream_k(true));
                    for waves in 1..=spread_waves {
                        self.widest_spread(&whole, waves).and_then(&mut weigh);
                    }
                }
                for ways in (2..=8).filter(|ways| tile.variant.is_packed() || SPLITS.contains(ways))
                {
                    weigh(base.split_k(ways));
                }
            }
        }
        if fitting.is_empty() { Err(refusal) } else { Ok(fitting) }
    }
}
