//! The routines that work on tiles of 128 x 128.

use super::Run;
use super::elements::Line;
use evt_core::__private::{OfMeasureTiles, OfScaleTiles, Span};
use evt_core::fold::{AbsMax, Fold};
use evt_core::functor::{Functor, ScaleOfAmax};
use evt_kernels::spec::SCALE_DEPTH;
use std::sync::atomic::{AtomicU32, Ordering};

/// A tile of `x`, or of its transpose.
struct Tile {
    batch: u32,
    corner: [u32; 2],
    rows: Vec<Vec<f32>>,
}

impl Tile {
    /// The tile with this number, which is under the problem's depth, and its transpose.
    fn both(run: Run<'_>, number: u32) -> [Self; 2] {
        let problem = &run.call.problem;
        let (batch, corner @ [row, col]) = problem.square(number);
        let width = SCALE_DEPTH.min(problem.cols - col) as usize;
        let read = |row| {
            let (line, mut values) = (run.line_in(0, batch, [row, col])?, vec![0.0; width]);
            // SAFETY: the tile lies within `x`, which was checked.
            unsafe { line.load(bytemuck::cast_slice_mut(&mut values)) };
            Some(values)
        };
        let rows = Vec::from_iter((row..problem.rows.min(row + SCALE_DEPTH)).filter_map(read));
        let cols = (0..width).map(|col| rows.iter().map(|row| row[col]).collect()).collect();
        [Self { batch, corner, rows }, Self { batch, corner: [col, row], rows: cols }]
    }

    fn amax(&self) -> f32 {
        self.rows.iter().fold(0.0, |amax, row| AbsMax::push_all(amax, row))
    }
}

/// # Safety
///
/// A line must start at a checked `f32` of an output, which all threads only raise.
unsafe fn raise(line: Option<Line>, amax: f32) {
    if let Some(line) = line {
        // SAFETY: by the contract.
        let cell = unsafe { AtomicU32::from_ptr(line.address as *mut u32) };
        // The bits of magnitudes have their order, with NaN the greatest.
        cell.fetch_max(amax.abs().to_bits(), Ordering::Relaxed);
    }
}

pub(super) fn scale(run: Run<'_>, number: u32) {
    use OfScaleTiles::*;
    let word = |operand: OfScaleTiles| run.call.slots[operand as usize].words[0];
    let (span, tiles) = (Span::of(word(SpanOf)), Tile::both(run, number));
    let of_tile = tiles[0].amax();
    // SAFETY: the check found one value.
    unsafe { raise(run.line_in(Seen as usize, 0, [0, 0]), of_tile) };
    for (tile, operands) in tiles.into_iter().zip([[D, Scales, Amax], [T, TScales, TAmax]]) {
        let ([d, scales, amax], [first, col]) = (operands.map(|x| x as usize), tile.corner);
        for (row, mut values) in (first..).zip(tile.rows) {
            let Some(d) = run.line_in(d, tile.batch, [row, col]) else { break };
            let (batch, place) = span.place(tile.batch, row, col);
            let amax = match run.line_in(amax, batch, place) {
                // SAFETY: the check found an amax for each scale.
                Some(given) => f32::from_bits(unsafe { given.first() }),
                None if span == Span::Square => of_tile,
                None => AbsMax::push_all(0.0, &values),
            };
            let scale = ScaleOfAmax::to_narrow(d.dtype).power_of_two(word(PowerOfTwo) != 0);
            let scale = scale.call((amax,));
            values.iter_mut().for_each(|x| *x *= 1.0 / scale);
            let writes_scale = span.starts_at(tile.batch, row, col);
            // SAFETY: the check found these shapes, and only this tile has these elements.
            unsafe {
                d.store(bytemuck::cast_slice(&values), false);
                if let Some(scales) = run.line_in(scales, batch, place).filter(|_| writes_scale) {
                    scales.store(&[scale.to_bits()], false);
                }
            }
        }
    }
}

pub(super) fn measure(run: Run<'_>, number: u32) {
    use OfMeasureTiles::*;
    // SAFETY: the check found one value, or one for each row or column of each matrix.
    unsafe {
        if run.line_in(Unless as usize, 0, [0, 0]).is_some_and(|x| f32::from_bits(x.first()) > 0.0)
        {
            return;
        }
        let tiles = Tile::both(run, number);
        raise(run.line_in(All as usize, 0, [0, 0]), tiles[0].amax());
        for (tile, operand) in tiles.iter().zip([Rows, Cols]) {
            for (row, values) in (tile.corner[0]..).zip(&tile.rows) {
                raise(
                    run.line_in(operand as usize, tile.batch, [0, row]),
                    AbsMax::push_all(0.0, values),
                );
            }
        }
    }
}
