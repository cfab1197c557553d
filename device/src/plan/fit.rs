//! Whether one configuration can serve a call, and with how many blocks.

use super::candidates::{Candidate, Planner, Tile};
use super::convolution::Lowering;
use super::routes::is_empty;
use super::shared_memory::SharedMemory;
use super::strands::Strands;
use crate::Config;
use evt_core::__private::{Kind, ReduceMode};
use evt_kernels::spec::launch::{
    Cut, KBlock, MAX_STREAMING_BLOCKS, PlainLoads, Spread, SpreadPhase, Streamed, Team, Variant,
    split_bytes,
};
use evt_kernels::spec::{Grouping, Origin};

/// Their accumulators then fit in 256 MiB.
const MOST_SPREAD_BLOCKS: u64 = 1024;

pub(super) fn require(holds: bool, reason: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(reason) }
}

impl Planner<'_> {
    pub fn lay_out(&self, variant: &Variant, config: &Config) -> Option<SharedMemory> {
        SharedMemory::new(self.description, self.call, &self.routes, variant, config)
    }

    /// Works `config` out, or says why it cannot serve.
    pub fn fit(&self, config: Config) -> Result<Candidate, &'static str> {
        if self.is_multistage() {
            return self.fit_multistage(config);
        }
        require(
            !config.is_multistage,
            "a Hopper runs that kernel for these inputs only under `Options::card`",
        )?;
        self.fit_with(config, |variant| self.lay_out(variant, &config))
    }

    /// The same, with shared memory as `lay_out` divides it.
    pub fn fit_with(
        &self,
        config: Config,
        lay_out: impl Fn(&Variant) -> Option<SharedMemory>,
    ) -> Result<Candidate, &'static str> {
        let Config { team, tile: [tile_rows, tile_cols], cluster, split_k, .. } = config;
        let has_tile = |Tile { variant, size: [rows, cols], .. }: &Tile| {
            let has_rows = match variant.is_packed() {
                true => *rows == tile_rows && team != Team::Cooperative,
                false => {
                    rows * team.warps_per_tile() / 4 == tile_rows
                        || variant.can_swap() && config.is_swapped()
                }
            };
            has_rows && *cols == tile_cols
        };
        let Tile { index, variant, cut, .. } =
            self.tiles().find(has_tile).ok_or("the kernel was not compiled for this tile")?;
        require(
            matches!(cluster, [1, 1 | 2 | 4] | [2, 1 | 2] | [4, 1]),
            "a cluster has 1, 2 or 4 blocks along each side, and at most 4 in all",
        )?;
        require((1..=8).contains(&split_k), "K splits 1 to 8 ways")?;
        let transposes = self.routes.inputs.iter().any(|route| route.is_transposed());
        let mut given = self
            .description
            .operands
            .iter()
            .zip(&self.call.slots)
            .filter(|(_, slot)| slot.origin != Origin::Absent);
        let reads_optional =
            given.any(|(operand, _)| operand.ty.optional && operand.ty.kind.is_tile_input());
        require(
            !variant.is_wide() || split_k == 1 && !reads_optional,
            "this tile has no registers to split K or to read an optional matrix",
        )?;
        require(
            team != Team::Solo || variant.can_swap(),
            "a solo block needs a kernel whose tile is 64x64 or 64x128",
        )?;
        require(
            team == Team::Solo || variant.solo_blocks() == 2,
            "this tile runs only in solo blocks",
        )?;
        require(
            !config.is_swapped() || cluster == [1, 1] && !transposes && !config.stream_k,
            "a tile of 16 rows cannot share loads, transpose or stream K",
        )?;
        require(
            !config.is_swapped() || !self.options.batch_invariant,
            "a tile of 16 rows is not batch-invariant",
        )?;
        require(split_k == 1 || cluster == [1, 1], "blocks that split K cannot also share loads")?;
        require(
            split_k == 1 || !self.options.batch_invariant,
            "splitting K is not batch-invariant",
        )?;
        require(
            cluster == [1, 1] || self.routes.plain_loads != PlainLoads::Always,
            "only loads by TMA can be shared in a cluster",
        )?;
        require(
            cluster[1] == 1 || self.routes.plain_loads != PlainLoads::Gathered,
            "gathered rows cannot be shared in a cluster",
        )?;
        require(
            !variant.is_packed() || !config.stream_k && config.spread_k == 1,
            "the K of a packed `b` cannot be streamed or spread",
        )?;
        let is_gated = self.call.problem.gated;
        let narrow_cols = tile_cols >> u32::from(is_gated);
        require(
            narrow_cols.is_multiple_of(64) || !is_gated || !self.routes.inputs[1].is_transposed(),
            "a gated `b` that is transposed needs a multiple of 128 columns in a tile",
        )?;
        let cut = Cut::new(&variant, cut, [config.warpgroup_rows(), narrow_cols]);

        let memory =
            lay_out(&variant).ok_or("the tile and the operands do not fit in shared memory")?;
        let warps = if config.is_swapped() { 1 } else { team.warps_per_tile() };
        let received = split_bytes(cut.accumulators, warps, split_k, self.has(Kind::PerColOut));
        require(
            split_k == 1 || received <= memory.schedule.stages * memory.schedule.stage_bytes,
            "the tile is too large to sum in shared memory",
        )?;

        let size = config.cluster_size();
        let resident = self.machine.clusters[size as usize].min(self.sms / size);
        // One warpgroup widens codes more slowly than memory brings them.
        let doubles_up =
            variant.is_packed() && team == Team::Solo && self.options.max_sms.is_none();
        let resident = match doubles_up {
            true => self.machine.clusters_at(variant.solo_blocks(), size),
            false => resident,
        };
        self.deal_out(config, (index, variant), cut, memory, resident)
    }

    /// Gives the tiles to as many clusters as can be `resident`.
    pub fn deal_out(
        &self,
        config: Config,
        (index, variant): (usize, Variant),
        cut: Cut,
        memory: SharedMemory,
        resident: u32,
    ) -> Result<Candidate, &'static str> {
        let (Config { split_k, band, .. }, size) = (config, config.cluster_size());
        require(
            band.is_none_or(|band| (1..=1024).contains(&band)),
            "a band has 1 to 1024 rows of clusters",
        )?;
        self.lowering.map_or(Ok(()), |lowering| lowering.admits(&config, &variant))?;
        require(self.partials_fit(cut.tile), "the raw partials have too few rows for this tile")?;
        require(resident > 0, "there are too few multiprocessors for the cluster")?;
        let tiles = self.most_tiles(&config, cut.tile[1] * variant.abreast());
        let k_block = KBlock::of(&variant, self.description.inputs);
        require(tiles * u128::from(size) < 1 << 31, "the problem has 2^31 tiles or more")?;
        let clusters = if split_k > 1 { tiles as u32 } else { resident.min(tiles as u32) };
        require(
            clusters <= resident || self.options.max_sms.is_none(),
            "splitting K would need more than `max_sms`",
        )?;
        self.spread(
            tiles as u32,
            Candidate {
                config,
                index,
                variant,
                cut,
                k_block,
                memory,
                blocks: clusters.max(1) * size,
                resident: resident * size,
                streamed: self.stream(&config, k_block, tiles as u32, clusters)?,
                spread: Spread::default(),
            },
        )
    }

    /// Gives each part of each tile's K a cluster. Where the device's sizes leave fewer tiles, the rest
    /// of the sums are of whatever the workspace held, and nothing collects them.
    fn spread(&self, tiles: u32, whole: Candidate) -> Result<Candidate, &'static str> {
        let (config, ways) = (&whole.config, whole.config.spread_k);
        if ways == 1 {
            let deposit = Spread { phase: SpreadPhase::Deposit, ways, part_bytes: 0, strands: 1 };
            let regroups = self.lowering.is_some_and(|lowering| lowering.regroups);
            return Ok(if regroups { Candidate { spread: deposit, ..whole } } else { whole });
        }
        require(
            config.split_k == 1 && !config.stream_k && !config.is_swapped(),
            "K cannot be spread and also split or streamed, or spread in a tile of 16 rows",
        )?;
        require(!self.options.batch_invariant, "spreading K is not batch-invariant")?;
        let blocks = tiles * config.cluster_size();
        require(
            ways > 0 && u64::from(blocks) * u64::from(ways) <= MOST_SPREAD_BLOCKS,
            "K spreads 1 or more ways, over at most 1024 blocks in all",
        )?;
        require(
            blocks * ways <= whole.resident || self.options.max_sms.is_none(),
            "spreading K would need more than `max_sms`",
        )?;
        if tiles == 0 {
            return Ok(whole);
        }
        let part_bytes = blocks * whole.carry_bytes();
        let [_, strands] = Strands::new((part_bytes / 16).into(), false, 1, ways.into()).counts;
        let spread = Spread { phase: SpreadPhase::Deposit, ways, part_bytes, strands };
        Ok(Candidate { blocks: blocks * ways, spread, ..whole })
    }

    /// Deals out the k-blocks of the last whole wave and of the partial one after it.
    fn stream(
        &self,
        config: &Config,
        k_block: KBlock,
        tiles: u32,
        clusters: u32,
    ) -> Result<Streamed, &'static str> {
        if !config.stream_k {
            return Ok(Streamed::default());
        }
        let problem = &self.call.problem;
        require(problem.is_known(), "stream-K needs sizes that the host knows")?;
        require(
            config.split_k == 1 && !tiles.is_multiple_of(clusters),
            "stream-K needs a whole wave of tiles and then a partial one, and no other split of K",
        )?;
        let streamed = clusters + tiles % clusters;
        let per_tile = problem.depth.div_ceil(k_block.depth);
        let k_blocks = streamed.checked_mul(per_tile).filter(|&k_blocks| k_blocks > 0);
        let k_blocks = k_blocks
            .filter(|_| clusters * config.cluster_size() <= MAX_STREAMING_BLOCKS)
            .ok_or("K is too short or too long to stream, or there are too many blocks")?;
        let (share, longer) = (k_blocks / clusters, k_blocks % clusters);
        Ok(Streamed { first_tile: tiles - streamed, share, longer })
    }

    /// The clusters' tiles, however the device's sizes turn out.
    fn most_tiles(&self, config: &Config, narrow_cols: u32) -> u128 {
        let problem = &self.call.problem;
        if is_empty(problem) {
            return 0;
        }
        let (rows, groups) = (u128::from(problem.rows), u128::from(problem.groups));
        let height = u128::from(config.tile[0] * config.cluster[0]);
        let along_m = match problem.grouping {
            Grouping::Rows => ((rows + groups * (height - 1)) / height).min(rows),
            _ => groups * rows.div_ceil(height),
        };
        along_m * u128::from(problem.cols.div_ceil(narrow_cols * config.cluster[1]))
    }

    /// Whether raw partials have a row for every warpgroup's tile along the folded axis.
    fn partials_fit(&self, [rows, narrow_cols]: [u32; 2]) -> bool {
        let problem = &self.call.problem;
        let cols = self.lowering.map_or(problem.cols, Lowering::true_cols);
        self.description.operands.iter().zip(&self.call.slots).all(|(operand, slot)| {
            let is_raw = slot.origin == Origin::Memory && slot.mode == ReduceMode::Partials;
            let needed = match operand.ty.kind {
                Kind::PerRowOut => cols.div_ceil(narrow_cols),
                Kind::PerColOut => problem.rows.div_ceil(rows),
                _ => 0,
            };
            !is_raw || needed <= slot.view.extent
        })
    }
}
