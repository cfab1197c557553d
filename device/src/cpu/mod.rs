//! The CPU back end: tiles of the product in f32, and the same tree over each.

mod elements;
mod product;
mod reductions;
mod threads;
mod tile;
mod walker;

pub(crate) use elements::read;
pub(crate) use walker::Walker;

use crate::backend::{Engine, Job};
use crate::buffer::host_backend;
use crate::call::Call;
use crate::check::{Checker, Request};
use crate::error::ensure;
use crate::handle::Handle;
use crate::{Error, Options};
use evt_core::__private::Location;
use evt_kernels::instance::{Description, Instance};
use evt_kernels::spec::{Group, Grouping, Problem};
use product::Multiplier;
use rayon::prelude::*;
use reductions::Totals;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use tile::Tile;

/// The rows, and the narrow columns, that one thread computes at a time. No span is wider.
const TILE: u32 = 256;
/// The tiles whose partial reductions are held at once.
const WAVE: usize = 512;
/// A call of fewer multiplications ends before anyone could interrupt it.
const LEAST_WATCHED: f64 = 1e8;

/// Runs kernels on host memory, on the threads of the current `rayon` pool.
///
/// A call returns when its results are written. They do not depend on the number of threads, and
/// no row of the product depends on how many others there are. A forked child gets a new pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu;

host_backend!(Cpu);

/// All that the CPU needs to run a kernel.
pub(crate) struct Routine {
    description: &'static Description,
    walker: Walker,
}

impl fmt::Display for Routine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "on the CPU, in tiles of {TILE} x {TILE}, for any shape and strides")
    }
}

impl Engine for Cpu {
    type Prepared = Routine;

    fn location(&self) -> Location {
        Location::Host
    }

    fn handle<I: Instance>() -> Handle {
        Handle::of::<I>()
    }

    fn prepare(&self, kernel: &Handle, _: &Call, _: &Options) -> Result<Routine, Error> {
        let missing = || Error::CannotPlan("this handle was not made for the CPU".into());
        Ok(Routine { description: kernel.description, walker: kernel.cpu.ok_or_else(missing)? })
    }

    fn workspace_bytes(_: &Routine) -> usize {
        0
    }

    unsafe fn launch(&self, routine: &Routine, job: &Job<'_>) -> Result<(), Error> {
        let stopped = &AtomicBool::new(false);
        let run = Run { description: routine.description, call: job.call, stopped };
        threads::run(|| run.all(routine.walker))?
    }
}

impl Handle {
    /// As [`run`](Self::run) on the CPU, while this thread asks now and then whether the call
    /// `is_interrupted`. Once it is, the call soon returns, with its outputs partly written.
    pub fn run_interruptibly(
        &self,
        request: Request<'_>,
        options: &Options,
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<(), Error> {
        options.check(self.description)?;
        let mut checker = Checker::new(self.description, Location::Host);
        let call = checker.check(request, None)?.call;
        let Routine { description, walker } = Cpu.prepare(self, call, options)?;
        let stopped = &AtomicBool::new(false);
        let run = Run { description, call, stopped };

        let Problem { groups, rows, cols, depth, .. } = call.problem;
        // Padding and the epilogue make even an empty side cost something.
        let sides = [rows, cols, depth].map(|side| f64::from(side.max(64)));
        if f64::from(groups) * sides.iter().product::<f64>() < LEAST_WATCHED {
            return threads::run(|| run.all(walker))?;
        }
        let watch = || stopped.store(run.is_stopped() || is_interrupted(), Ordering::Relaxed);
        threads::run_watched(|| run.all(walker), watch)?
    }
}

/// A checked call on host memory. Holding one is what makes its addresses safe to use.
#[derive(Clone, Copy)]
struct Run<'a> {
    description: &'static Description,
    call: &'a Call,
    stopped: &'a AtomicBool,
}

/// One tile's place: it has at least one row and one column of its group.
#[derive(Clone, Copy)]
struct Place {
    index: u32,
    group: Group,
    row: u32,
    col: u32,
}

impl Place {
    fn rows(&self) -> usize {
        TILE.min(self.group.end_row - self.row) as usize
    }

    fn cols(&self) -> usize {
        TILE.min(self.group.cols - self.col) as usize
    }
}

impl Run<'_> {
    fn is_stopped(self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    fn all(self, walker: Walker) -> Result<(), Error> {
        self.check_sizes()?;
        let folds = (walker.folds)();
        let mut totals = Totals::new(self, &folds)?;
        let mut places = self.places();
        loop {
            let wave: Vec<Place> = places.by_ref().take(WAVE).collect();
            if wave.is_empty() {
                break;
            }
            let visit = |multiplier: &mut Multiplier, &place: &Place| {
                let mut tile = Tile::new(self, place, multiplier.multiply(self, place)?, &folds);
                (walker.walk)(&mut tile);
                Some(tile.into_partials())
            };
            let partials = wave.par_iter().map_init(Multiplier::default, visit);
            let Some(partials) = partials.collect::<Option<Vec<_>>>() else { return Ok(()) };
            // Merging in the tiles' order keeps the threads' timing out of the results.
            for (place, partials) in wave.iter().zip(&partials) {
                totals.merge(place, partials);
            }
        }
        totals.write();
        Ok(())
    }

    fn places(self) -> impl Iterator<Item = Place> {
        let problem = &self.call.problem;
        (0..problem.groups).flat_map(move |index| {
            // SAFETY: the check found a size and a count for each group.
            let group = problem.group(index, |address| unsafe { read(address) });
            let end_row = if group.cols == 0 { 0 } else { group.end_row };
            (group.first_row..end_row).step_by(TILE as usize).flat_map(move |row| {
                (0..group.cols).step_by(TILE as usize).map(move |col| Place {
                    index,
                    group,
                    row,
                    col,
                })
            })
        })
    }

    /// Refuses the sizes that a GPU, which cannot report them, would clamp.
    fn check_sizes(self) -> Result<(), Error> {
        let Problem { rows, cols, depth, groups, grouping, gated, sizes, .. } = self.call.problem;
        // SAFETY: the check found this many sizes for each group.
        let size = |at: u32| i64::from(unsafe { read::<i32>(sizes + u64::from(at) * 4) });
        let (name, most) = match grouping {
            Grouping::Batches => return Ok(()),
            Grouping::Rows => ("a.row_groups", rows),
            Grouping::Depth => ("a.depth_groups", depth),
            Grouping::Shapes => {
                let (name, most) = ("a.group_shapes", [rows, cols << u8::from(gated), depth]);
                for group in 0..groups {
                    let shape = [0, 1, 2].map(|axis| size(3 * group + axis));
                    let fits = (0..3).all(|axis| (0..=most[axis].into()).contains(&shape[axis]));
                    ensure!(fits, name, "shapes within {most:?}", "{shape:?} for group {group}");
                    let paired = !gated || shape[1] % 2 == 0;
                    ensure!(
                        paired,
                        name,
                        "an even N, gates and ups",
                        "{shape:?} for group {group}"
                    );
                }
                return Ok(());
            }
        };
        let mut first = 0;
        for group in 0..groups {
            let end = size(group);
            let fits = (first..=most.into()).contains(&end);
            ensure!(fits, name, "group {group} to end between {first} and {most}", "{end}");
            first = end;
        }
        Ok(())
    }
}
