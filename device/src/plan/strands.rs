//! How many of the service kernel's threads share each result that it folds.

use evt_kernels::spec::launch::{PARTIALS_IN_FLIGHT, SERVICE_THREADS};

/// With no more than these, a block has eight adjacent results, and so reads whole sectors.
const COALESCED: u32 = SERVICE_THREADS / 8;
/// About as many threads as it takes to keep a GPU's memory busy.
const BUSY_THREADS: u64 = 1 << 17;

/// A fold of `count` partial results from each of `groups`, into each of `outputs`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strands {
    /// So many threads divide the groups, and so many each group's results.
    pub counts: [u32; 2],
    /// For all the outputs.
    pub threads: u64,
}

impl Strands {
    /// Where the outputs are rows, their number must have no say in the order of any one's fold.
    pub fn new(outputs: u64, are_rows: bool, groups: u32, count: u64) -> Self {
        let idle = if are_rows { 0 } else { BUSY_THREADS / outputs.max(1) };
        let most = 1 << idle.clamp(COALESCED.into(), SERVICE_THREADS.into()).ilog2();
        let within = count.div_ceil(PARTIALS_IN_FLIGHT.into()).min(most).next_power_of_two();
        let across = u64::from(groups).min(most / within).next_power_of_two();
        Self { counts: [across as u32, within as u32], threads: outputs * across * within }
    }
}
