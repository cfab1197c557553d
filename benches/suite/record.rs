//! What was measured, as it is kept in JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::shapes::{Shape, Size};

/// The time of one call, over the rounds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Time {
    pub median_us: f64,
    /// The distance between the quartiles, as a fraction of the median.
    pub spread: f64,
}

impl Time {
    /// `micros` has one value for each round, and at least one.
    pub fn of(mut micros: Vec<f64>) -> Self {
        micros.sort_by(f64::total_cmp);
        let quantile = |fraction: f64| {
            let rank = fraction * (micros.len() - 1) as f64;
            let (below, above) = (micros[rank.floor() as usize], micros[rank.ceil() as usize]);
            below + rank.fract() * (above - below)
        };
        let median_us = quantile(0.5);
        Self { median_us, spread: (quantile(0.75) - quantile(0.25)) / median_us }
    }
}

/// What evt's planner chose.
#[derive(Clone, Serialize, Deserialize)]
pub struct Planned {
    /// As `--configs` takes it.
    pub config: String,
    pub description: String,
    pub workspace_bytes: usize,
    /// The cost model's estimate, if the configuration is among its candidates.
    pub model_cycles: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub variant: String,
    #[serde(flatten)]
    pub time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Planned>,
}

/// A contender that was not timed.
#[derive(Serialize, Deserialize)]
pub struct Omission {
    pub who: String,
    pub reason: String,
    /// evt computed a wrong result, which fails the run.
    pub our_fault: bool,
}

/// What the planner knew of the card.
#[derive(Serialize, Deserialize)]
pub struct Card {
    pub sms: u32,
    /// How many clusters of each size run at once.
    pub clusters: [u32; 9],
}

/// One case at one shape. All its times come from the same rounds.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub case: String,
    pub shape: Size,
    /// The card, the libraries and the method.
    pub setup: String,
    /// What a user gets by default.
    pub ours: Option<Time>,
    pub plan: Option<Planned>,
    /// Our other configurations, if they were asked for.
    #[serde(default)]
    pub sweep: Vec<Entry>,
    /// Given with a sweep, so that it can be fitted elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub card: Option<Card>,
    /// The fastest configuration of each peer.
    pub peers: BTreeMap<String, Entry>,
    #[serde(default)]
    pub omitted: Vec<Omission>,
}

impl Row {
    pub fn new(case: &str, shape: Shape, setup: String) -> Self {
        let (sweep, peers, omitted) = Default::default();
        Self {
            case: case.into(),
            shape: Size::Dense(shape),
            setup,
            ours: None,
            plan: None,
            sweep,
            card: None,
            peers,
            omitted,
        }
    }

    /// Keeps `entry` if it is the peer's fastest so far.
    pub fn offer(&mut self, peer: &str, entry: Entry) {
        if self.peers.get(peer).is_none_or(|best| entry.time.median_us < best.time.median_us) {
            self.peers.insert(peer.into(), entry);
        }
    }

    /// Notes `omission`, beside any that has the same reason.
    pub fn omit(&mut self, omission: Omission) {
        match self.omitted.iter_mut().find(|earlier| earlier.reason == omission.reason) {
            Some(earlier) => {
                earlier.who = format!("{}, {}", earlier.who, omission.who);
                earlier.our_fault |= omission.our_fault;
            }
            None => self.omitted.push(omission),
        }
    }

    /// The peer's time over ours. Above 1, we are faster.
    pub fn ratio(&self, peer: &str) -> Option<f64> {
        Some(self.peers.get(peer)?.time.median_us / self.ours?.median_us)
    }
}

pub fn to_json(rows: &[Row]) -> Result<String> {
    Ok(serde_json::to_string_pretty(rows)? + "\n")
}

/// The rows of all `paths`. A later row replaces an earlier one of the same case and shape.
pub fn load(paths: &[impl AsRef<Path>]) -> Result<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let read = || -> Result<Vec<Row>> { Ok(serde_json::from_slice(&std::fs::read(path)?)?) };
        for row in read().with_context(|| format!("reading {}", path.display()))? {
            let key = |row: &Row| (row.case.clone(), row.shape.to_string());
            match rows.iter_mut().find(|old| key(old) == key(&row)) {
                Some(old) => *old = row,
                None => rows.push(row),
            }
        }
    }
    Ok(rows)
}
