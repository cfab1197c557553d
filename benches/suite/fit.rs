//! Fits the cost model's weights to sweeps, with no GPU, and states its regret.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use evt::__private::{Machine, Weights, Work};
use itertools::Itertools;

use crate::calls::{self, Action};
use crate::memory::Memory;
use crate::problem::Problem;
use crate::record::{self, Row};
use crate::shapes::Size;
use crate::{cases, ours, table};

/// One shape in so many is kept from the fit, to judge it.
const HELD_OUT_EVERY: usize = 4;
/// Estimates this close, as a ratio's logarithm, count as a toss-up. That makes the regret smooth.
const TEMPERATURE: f64 = 0.02;
/// The weight of the estimates' own errors, which pins what no choice between candidates does.
const ERROR_WEIGHT: f64 = 0.3;
/// The weight of staying near the present values, so that those the sweeps say little of stay put.
const STAYING_WEIGHT: f64 = 2e-5;
const CYCLES_PER_MICROSECOND: f64 = 1700.0;
const PASSES: usize = 60;

/// The candidates of one row that were timed, each with the logarithm of its time in cycles.
struct Race {
    name: String,
    is_held_out: bool,
    entrants: Vec<(Work, f64)>,
}

impl Race {
    fn of(row: &Row, memory: &Memory) -> Result<Self> {
        let case = cases::all().into_iter().find(|case| row.case == case.name);
        let (Some(case), Size::Dense(shape), Some(card)) = (case, &row.shape, &row.card) else {
            anyhow::bail!("it is not a row of this suite");
        };
        let (problem, mut all) = (Problem::new(0, memory, case.recipe, *shape)?, Vec::new());
        let machine = Machine::hopper(card.sms, card.clusters);
        calls::apply(Action::Weigh(&machine, &ours::options(&problem), &mut all), &problem, 0)?;
        let timed = |work: Work| {
            let name = format!("{:#}", work.config);
            let entry = row.sweep.iter().find(|entry| entry.variant == name)?;
            Some((work, (entry.time.median_us * CYCLES_PER_MICROSECOND).ln()))
        };
        let entrants = all.into_iter().filter_map(timed).collect_vec();
        ensure!(!entrants.is_empty(), "no candidate was timed; measure with --sweep");
        // By shape, so that no other case shows the fit a shape that is held out.
        let is_held_out = (shape.m + 3 * shape.n + 5 * shape.k) % 101 % HELD_OUT_EVERY == 0;
        Ok(Self { name: format!("{} at {shape}", row.case), is_held_out, entrants })
    }

    fn estimates(&self, weights: &Weights) -> Vec<f64> {
        self.entrants.iter().map(|(work, _)| work.cycles(weights).ln()).collect()
    }

    fn fastest(&self) -> f64 {
        self.entrants.iter().map(|entrant| entrant.1).fold(f64::INFINITY, f64::min)
    }

    /// The logarithm of the chosen candidate's time over the fastest's.
    fn regret(&self, weights: &Weights) -> f64 {
        let chosen = self.estimates(weights).into_iter().position_min_by(f64::total_cmp);
        self.entrants[chosen.expect("a race has entrants")].1 - self.fastest()
    }

    fn loss(&self, weights: &Weights) -> f64 {
        let (estimates, fastest) = (self.estimates(weights), self.fastest());
        let least = estimates.iter().copied().fold(f64::INFINITY, f64::min);
        let (mut chances, mut regret, mut squares) = (0.0, 0.0, 0.0);
        for (estimate, (_, time)) in estimates.iter().zip(&self.entrants) {
            let chance = ((least - estimate) / TEMPERATURE).exp();
            chances += chance;
            regret += chance * (time - fastest);
            squares += (estimate - time).powi(2);
        }
        regret / chances + ERROR_WEIGHT * squares / estimates.len() as f64
    }
}

/// Scales one weight at a time, by steps that grow while they help and shrink when they do not.
fn descend(races: &[&Race]) -> Weights {
    let loss = |weights: &Weights| {
        races.iter().map(|race| race.loss(weights)).sum::<f64>() / races.len() as f64
    };
    let mut best = Weights::FITTED;
    let (mut least, count) = (loss(&best), best.each_mut().len());
    let (mut steps, mut moved) = (vec![0.2; count], vec![0.0f64; count]);
    for (_, at) in itertools::iproduct!(0..PASSES, 0..count) {
        let mut trial = best.clone();
        *trial.each_mut()[at].1 *= f64::exp(steps[at]);
        let (found, further) = (loss(&trial), moved[at] + steps[at]);
        if found + STAYING_WEIGHT * (further.powi(2) - moved[at].powi(2)) < least {
            (best, least, moved[at]) = (trial, found, further);
            steps[at] *= 1.5;
        } else {
            steps[at] *= -0.7;
        }
    }
    best
}

fn regrets(races: &[&Race], weights: &Weights) -> Vec<String> {
    let all = races.iter().map(|race| (race.regret(weights), &race.name));
    let mean = all.clone().map(|(regret, _)| regret).sum::<f64>() / races.len() as f64;
    let (worst, at) = all.max_by(|x, y| x.0.total_cmp(&y.0)).expect("there are races");
    let [mean, worst] = [mean, worst].map(|regret| format!("{:.3}", regret.exp()));
    vec![races.len().to_string(), mean, worst, at.clone()]
}

/// The weights that suit the sweeps in `paths`, as `weights.rs` has them, and what they would gain.
pub fn report(paths: &[PathBuf]) -> Result<String> {
    let memory = Memory::new(None)?;
    let race = |row: &Row| {
        Race::of(row, &memory).with_context(|| format!("{} at {}", row.case, row.shape))
    };
    // Each by itself, so that one card's rows do not replace another's.
    let files: Vec<_> = paths.iter().map(|path| record::load(&[path])).try_collect()?;
    let races: Vec<_> = files.iter().flatten().map(race).try_collect()?;
    let (held_out, seen): (Vec<_>, Vec<_>) = races.iter().partition(|race| race.is_held_out);
    ensure!(!held_out.is_empty() && !seen.is_empty(), "a fit needs more shapes than these");

    let mut fitted = descend(&seen);
    let mut lines = Vec::new();
    for (name, weights) in [("present", &Weights::FITTED), ("new", &fitted)] {
        for (shapes, races) in [("fitted", &seen), ("held out", &held_out)] {
            lines.push([vec![name.into(), shapes.into()], regrets(races, weights)].concat());
        }
    }
    let header = ["weights", "shapes", "rows", "regret", "worst", "at"].map(String::from);
    let rounded = |value: f64| format!("{value:.2e}").parse().unwrap_or(value);
    let values = fitted.each_mut().into_iter();
    Ok(format!(
        "{}\nRegret is the chosen candidate's time over the fastest's, as a geometric mean.\n\n{}\n",
        table::table(header.into(), lines.into_iter()),
        values.map(|(name, value)| format!("    {name} = {:?};", rounded(*value))).join("\n")
    ))
}
