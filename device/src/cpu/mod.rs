//! Computing a call on the CPU: tiles of the product in f32, and the same tree over each.

mod convolution;
mod elements;
mod product;
mod reductions;
mod routines;
mod threads;
mod tile;
mod tiles;

pub(crate) use elements::read;

use crate::Error;
use crate::call::Call;
use crate::error::ensure;
use evt_core::__private::Walker;
use evt_kernels::instance::Description;
use evt_kernels::spec::{Group, Grouping, Problem};
use product::Multiplier;
use rayon::prelude::*;
use reductions::Totals;
use std::sync::atomic::{AtomicBool, Ordering};
use tile::Tile;

/// The most rows, and narrow columns, that one thread computes at a time. No span is wider.
pub(crate) const TILE: u32 = 256;
/// The tiles whose partial reductions are held at once.
const WAVE: usize = 512;
/// A call of fewer multiplications ends before anyone could interrupt it.
const LEAST_WATCHED: f64 = 1e8;

/// Computes `call`. If given, this thread asks now and then whether it `is_interrupted`.
///
/// # Safety
///
/// The call must have been checked, on the host, against the instance that the others are of.
pub(crate) unsafe fn run(
    description: &'static Description,
    walker: Walker,
    call: &Call,
    is_interrupted: Option<&mut dyn FnMut() -> bool>,
) -> Result<(), Error> {
    let run = Run { description, call, stopped: &AtomicBool::new(false) };
    if let Some(routine) = description.routine {
        return threads::run(|| routines::run(run, routine));
    }
    let Problem { groups, rows, cols, depth, .. } = call.problem;
    // Padding and the epilogue make even an empty side cost something.
    let sides = [rows, cols, depth].map(|side| f64::from(side.max(64)));
    let is_long = f64::from(groups) * sides.iter().product::<f64>() >= LEAST_WATCHED;
    let Some(is_interrupted) = is_interrupted.filter(|_| is_long) else {
        return threads::run(|| run.all(walker))?;
    };
    let watch = || run.stopped.store(run.is_stopped() || is_interrupted(), Ordering::Relaxed);
    threads::run_watched(|| run.all(walker), watch)?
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
    /// The columns of a whole tile, which are whole spans.
    width: u32,
}

impl Place {
    fn rows(&self) -> usize {
        TILE.min(self.group.end_row - self.row) as usize
    }

    fn cols(&self) -> usize {
        self.width.min(self.group.cols - self.col) as usize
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
        let width = TILE - TILE % self.description.needs.span as u32;
        (0..problem.groups).flat_map(move |index| {
            // SAFETY: the check found a size and a count for each group.
            let group = problem.group(index, |address| unsafe { read(address) });
            let end_row = if group.cols == 0 { 0 } else { group.end_row };
            (group.first_row..end_row).step_by(TILE as usize).flat_map(move |row| {
                (0..group.cols).step_by(width as usize).map(move |col| Place {
                    index,
                    group,
                    row,
                    col,
                    width,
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
