//! The state of one mbarrier.

use super::report::{Checked, require};

/// The limit on a phase's arrivals and on its bytes.
const MAX_COUNT: u32 = (1 << 20) - 1;

pub struct Mbarrier {
    arrivals: u32,
    missing_arrivals: u32,
    /// Negative where a copy lands before it is expected.
    missing_bytes: i64,
    phase: u32,
    pub waiters: Vec<usize>,
}

/// What can happen to an mbarrier.
#[derive(Clone, Copy)]
pub enum Signal {
    Arrive { expected_bytes: u32 },
    Landed { bytes: u32 },
}

impl Mbarrier {
    pub fn new(arrivals: u32) -> Checked<Self> {
        require!((1..=MAX_COUNT).contains(&arrivals), Misuse, "an mbarrier of {arrivals} arrivals");
        let waiters = Vec::new();
        Ok(Self { arrivals, missing_arrivals: arrivals, missing_bytes: 0, phase: 0, waiters })
    }

    pub fn has_passed(&self, parity: u32) -> bool {
        self.phase % 2 != parity
    }

    /// Returns the threads to wake, if this completes the phase.
    pub fn signal(&mut self, signal: Signal) -> Checked<Vec<usize>> {
        match signal {
            Signal::Arrive { expected_bytes } => {
                require!(self.missing_arrivals > 0, Misuse, "an arrival too many: {self}");
                self.missing_arrivals -= 1;
                self.missing_bytes += i64::from(expected_bytes);
            }
            Signal::Landed { bytes } => self.missing_bytes -= i64::from(bytes),
        }
        require!(self.missing_bytes.abs() <= MAX_COUNT.into(), Misuse, "too many bytes: {self}");
        if self.missing_arrivals > 0 || self.missing_bytes != 0 {
            return Ok(Vec::new());
        }
        self.phase += 1;
        self.missing_arrivals = self.arrivals;
        Ok(std::mem::take(&mut self.waiters))
    }
}

impl std::fmt::Display for Mbarrier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { phase, missing_arrivals, arrivals, missing_bytes, .. } = self;
        write!(
            f,
            "the mbarrier's phase {phase} lacks {missing_arrivals} of {arrivals} arrivals and \
             {missing_bytes} bytes"
        )
    }
}
