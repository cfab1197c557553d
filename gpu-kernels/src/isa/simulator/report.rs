//! What the simulator says when a kernel goes wrong.

use std::{fmt, panic::Location};

/// The kinds of mistake that the simulator tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// The driver would refuse the launch or the tensor map.
    InvalidLaunch,
    /// Every thread that has not exited is waiting.
    Deadlock,
    /// An access outside every region, or outside the block's shared memory.
    OutOfBounds,
    /// A write to a region that is not writable.
    ReadOnly,
    /// An address or a coordinate lacks the alignment that its instruction needs.
    Misaligned,
    /// A read of shared memory that nothing wrote.
    Unwritten,
    /// Memory or registers were used while an asynchronous operation owned them.
    Race,
    /// A proxy fence or a wgmma fence is missing.
    MissingFence,
    /// An access to the shared memory of a block that has exited.
    ExitedBlock,
    /// An instruction was used against its rules in some other way.
    Misuse,
    /// The kernel's code panicked.
    Panic,
}

/// The first thing that went wrong in a run.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Its kind.
    pub problem: Problem,
    /// What happened. For a deadlock, who waits on what.
    pub detail: String,
    /// The block and the thread at fault, if one is.
    pub thread: Option<(u32, u32)>,
    /// Where that thread called the instruction. For a panic, its last instruction.
    pub place: Option<&'static Location<'static>>,
}

impl Report {
    #[cold]
    pub(super) fn new(problem: Problem, detail: String) -> Self {
        Self { problem, detail, thread: None, place: None }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.problem)?;
        if let Some((block, thread)) = self.thread {
            write!(f, " in block {block}, thread {thread}")?;
        }
        if let Some(place) = self.place {
            let relation = if self.problem == Problem::Panic { "after" } else { "at" };
            write!(f, ", {relation} {place}")?;
        }
        write!(f, ": {}", self.detail)
    }
}

/// As `Display`, so that `unwrap` shows a deadlock line by line.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Report {}

pub(super) type Checked<T = ()> = Result<T, Report>;

/// Returns a report of the given [`Problem`].
macro_rules! fail {
    ($problem:ident, $($detail:tt)*) => {
        return Err($crate::isa::simulator::Report::new(
            $crate::isa::simulator::Problem::$problem,
            format!($($detail)*),
        ))
    };
}

/// Returns a report unless the condition holds.
macro_rules! require {
    ($condition:expr, $($report:tt)*) => {
        if !$condition {
            $crate::isa::simulator::report::fail!($($report)*);
        }
    };
}

pub(super) use {fail, require};
