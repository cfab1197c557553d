//! The configurations of the multistage kernel.

use super::candidates::{Candidate, Planner};
use super::fit::require;
use super::shared_memory::SharedMemory;
use super::{Weights, Work};
use crate::Config;
use evt_core::__private::Kind;
use evt_kernels::spec::launch::{Cut, FIRST_MULTISTAGE, Variant};

fn plainest(variant: &Variant) -> Config {
    Config::multistage(variant.rows as u32, variant.cols as u32 * variant.abreast())
}

impl Planner<'_> {
    /// With their entry points. The order of a row's partial results follows a squad's width, so where M must
    /// not choose it they all have the same.
    fn multistage_variants(&self) -> impl Iterator<Item = (usize, Variant)> {
        let all = &self.description.multistage;
        let is_pinned = self.options.batch_invariant && self.has(Kind::PerRowOut);
        let is_allowed = move |cols| !is_pinned || all[0].is_some_and(|first| first.cols == cols);
        (FIRST_MULTISTAGE..)
            .zip(all.iter().flatten().copied())
            .filter(move |(_, x)| is_allowed(x.cols))
    }

    pub fn multistage_tiles(&self) -> impl Iterator<Item = [u32; 2]> {
        self.multistage_variants().map(|(_, variant)| plainest(&variant).tile)
    }

    pub fn fit_multistage(&self, config: Config) -> Result<Candidate, &'static str> {
        let found = self.multistage_variants().find(|(_, x)| plainest(x).tile == config.tile);
        let (index, variant) = found.ok_or("the kernel was not compiled for this tile")?;
        require(
            config.cluster == [1, 1] && config.split_k == 1,
            "a multistage block is in no cluster, so its K can be spread but not split",
        )?;
        require(
            variant.rows >= 64 || !self.routes.inputs[0].is_transposed(),
            "a tile of 16 rows cannot take a transposed `a`",
        )?;
        let (memory, per_sm) = SharedMemory::of_multistage(
            self.description,
            self.call,
            &self.routes,
            &variant,
            self.machine,
        )
        .ok_or("the tile and the operands do not fit in shared memory")?;
        let cut = Cut::new(
            &variant,
            0,
            [variant.rows as u32, variant.narrow_cols(&self.description.needs) as u32],
        );
        // Nothing would keep more blocks together on the few multiprocessors that a caller allows.
        let resident = self.sms * if self.options.max_sms.is_some() { 1 } else { per_sm };
        self.deal_out(config, (index, variant), cut, memory, resident)
    }

    /// Those that fit, with their cycles, or else why none does.
    pub fn weigh_multistage(&self) -> Result<Vec<(f64, Config)>, &'static str> {
        let (mut fitting, mut refusal) = (vec![], "the kernel has no tile");
        for (_, variant) in self.multistage_variants() {
            let Ok(whole) = self.fit(plainest(&variant)).map_err(|reason| refusal = reason) else {
                continue;
            };
            let widest = self.widest_spread(&whole, 1).map_or(1, |config| config.spread_k);
            // With fewer ways, the blocks may cover the multiprocessors more evenly.
            let one_each = self.sms / whole.blocks;
            let mut ways = vec![widest, widest / 2, one_each.min(widest)];
            ways.sort_unstable();
            ways.dedup();
            let spread =
                ways.into_iter().filter(|&ways| ways > 1).map(|ways| whole.config.spread_k(ways));
            for config in [whole.config, whole.config.stream_k(true)].into_iter().chain(spread) {
                let weighed =
                    self.fit(config).map(|x| Work::new(self, &x).cycles(&Weights::FITTED));
                fitting.extend(weighed.map(|cycles| (cycles, config)));
            }
        }
        if fitting.is_empty() { Err(refusal) } else { Ok(fitting) }
    }

    /// The configuration most like one of Hopper's, so that a program which pins one runs on every GPU.
    pub fn stand_in(&self, wanted: Config) -> Result<Candidate, &'static str> {
        let distance = |config: &Config| {
            let ratio =
                |axis: usize| f64::from(config.tile[axis]) / f64::from(wanted.tile[axis].max(1));
            ratio(0).ln().abs() + ratio(1).ln().abs()
        };
        let mut tiles = Vec::from_iter(self.multistage_variants().map(|(_, x)| plainest(&x)));
        tiles.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let ways = wanted.split_k.saturating_mul(wanted.spread_k);
        require(ways == 1 || !self.options.batch_invariant, "splitting K is not batch-invariant")?;
        let configs = tiles.into_iter().map(|tile| Config { band: wanted.band, ..tile });
        let configs =
            configs.flat_map(|whole| [whole.spread_k(ways).stream_k(wanted.stream_k), whole]);
        configs
            .map(|config| self.fit(config))
            .reduce(Result::or)
            .unwrap_or(Err("the kernel has no tile"))
    }
}
