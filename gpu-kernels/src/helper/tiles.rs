//! Quantising a matrix and its transpose in one pass over memory, and measuring it for that.
//!
//! A block takes a tile of 128 x 128, and each thread holds 8 x 8 of it, so that the transpose needs no
//! exchange. For the scales, each thread instead stands for one *line*: a row of the tile, or a column.

use super::units::{Access, Values, address, bytes_of, given};
use super::{across, meet};
use crate::block::{Config, Context, lane};
use crate::isa;
use crate::isa::elements::load_global;
use crate::spec::launch::UNIT;
use crate::spec::{SCALE_DEPTH, View};
use evt_core::__private::{OfMeasureTiles, OfScaleTiles, Span, decode};
use evt_core::fold::{AbsMax, Fold};
use evt_core::functor::{Functor, ScaleOfAmax};

const SIDE: u32 = SCALE_DEPTH;
const HELD: usize = UNIT as usize;
/// A warp covers 32 rows of 64 columns. So shared memory has two amaxes for each row, four for each
/// column, and then each line's factor: these many `f32`s come before each of the last two.
const OF_COLS: u32 = 2 * SIDE;
const FACTORS: u32 = 6 * SIDE;

/// A little more than run at once on a Hopper.
const TILES_AHEAD: u32 = 320;

type Square = [Values; HELD];

#[derive(Clone, Copy)]
struct Tile<'a> {
    cx: &'a Context<'a>,
    batch: u32,
    corner: [u32; 2],
}

/// Where the thread's square starts in the tile.
#[inline(always)]
fn offset() -> [u32; 2] {
    let warp = isa::thread_index() / 32;
    [32 * (warp / 2) + UNIT * (lane() / 8), 64 * (warp % 2) + UNIT * (lane() % 8)]
}

#[inline(always)]
fn of_batch(view: &View, batch: u32) -> View {
    View { address: view.address + u64::from(batch) * view.strides[0], ..*view }
}

/// Whether each whole unit of the view can move as a vector.
#[inline(always)]
fn is_aligned(view: &View, bytes: usize) -> bool {
    let alignment = if bytes == 1 { 8 } else { 16 };
    ((view.address | view.strides[1]) & (alignment - 1) == 0) & (view.strides[2] == bytes as u64)
}

/// Asks L2 for a later tile. A block that measures or stores has no load under way.
#[inline(always)]
unsafe fn prefetch(cx: &Context, number: u32) {
    let (x, (batch, [row, col])) = (&cx.operands[0].slot.view, cx.problem.square(number));
    let [row, col] = [row + isa::thread_index() / 2, col + SIDE / 2 * (isa::thread_index() % 2)];
    if (number < cx.problem.depth) & (row < cx.problem.rows) & (col < cx.problem.cols) {
        isa::prefetch_into_l2(address(&of_batch(x, batch), row, col));
    }
}

#[inline(always)]
unsafe fn for_each_tile<'a>(cx: &'a Context<'a>, each: impl Fn(Tile<'a>)) {
    let mut number = isa::block_index();
    while number < cx.problem.depth {
        let (batch, corner) = cx.problem.square(number);
        prefetch(cx, number + TILES_AHEAD);
        each(Tile { cx, batch, corner });
        number += isa::block_count();
    }
}

impl Tile<'_> {
    /// The tile's corner and the matrix's sizes, as the matrix (side 0) or its transpose (1) has them.
    #[inline(always)]
    fn seen_from(self, side: u32) -> [[u32; 2]; 2] {
        let ([row, col], problem) = (self.corner, self.cx.problem);
        let turn = |x, y| if side == 0 { [x, y] } else { [y, x] };
        [turn(row, col), turn(problem.rows, problem.cols)]
    }

    /// Past the edge it has zeros or repeats the last row, which changes no amax.
    #[inline(always)]
    unsafe fn load<C: Config>(self) -> Square {
        let (x, problem) = (of_batch(&self.cx.operands[0].slot.view, self.batch), self.cx.problem);
        let [row, col] = [self.corner[0] + offset()[0], self.corner[1] + offset()[1]];
        let (dtype, mut square) = (C::SHAPE.inputs.0, [[0.0; _]; HELD]);
        let row = |at: usize| (row + at as u32).min(problem.rows - 1);
        if is_aligned(&x, dtype.bytes()) & (col + UNIT <= problem.cols) {
            let (access, mut words) = (Access::of::<C>(true), [[0; _]; HELD]);
            for at in 0..HELD {
                words[at] = access.load(&x, row(at), col, problem.cols);
            }
            for at in 0..HELD {
                square[at] = access.values(words[at]);
            }
        } else {
            // Each column enters at the right, so that a loop needs no index into registers.
            for col in col..col + isa::opaque(UNIT) {
                for at in 0..HELD {
                    let from = address(&x, row(at), col);
                    let bits = if col < problem.cols {
                        load_global(from, dtype.bytes() as u32)
                    } else {
                        0
                    };
                    let [_, b, c, d, e, f, g, h] = square[at];
                    square[at] = [b, c, d, e, f, g, h, f32::from_bits(decode(dtype, bits))];
                }
            }
        }
        isa::sync_warp();
        square
    }

    /// The amax of the thread's line. All the block's threads call it, and meet before the next call.
    #[inline(always)]
    unsafe fn amax_of_line(self, square: &Square) -> f32 {
        let (mut rows, mut cols): (Values, Values) = ([0.0; _], [0.0; _]);
        for at in 0..HELD {
            rows[at] = AbsMax::push_all(0.0, &square[at]);
            cols[at] = AbsMax::push_all(0.0, &column(square, at));
            for level in 0..3 {
                rows[at] = AbsMax::merge(rows[at], across(rows[at], level));
            }
            for level in 3..5 {
                cols[at] = AbsMax::merge(cols[at], across(cols[at], level));
            }
        }
        let ([row, col], thread) = (offset(), isa::thread_index());
        if lane().is_multiple_of(8) {
            self.write_cells(SIDE * (col / 64) + row, rows);
        }
        if lane() < 8 {
            self.write_cells(OF_COLS + SIDE * (row / 32) + col, cols);
        }
        meet();
        let (first, parts) = if thread < SIDE { (thread, 2) } else { (OF_COLS + thread - SIDE, 4) };
        let mut amax = 0.0;
        for part in 0..4 {
            let cell = self.cx.shared(4 * (first + SIDE * (part & (parts - 1))));
            amax = AbsMax::merge(amax, f32::from_bits(isa::load_shared(cell)));
        }
        amax
    }

    /// The tile's amax, under the same contract.
    #[inline(always)]
    unsafe fn amax(self, square: &Square) -> f32 {
        let mut amax = 0.0;
        for row in square {
            amax = AbsMax::push_all(amax, row);
        }
        let of_warp = isa::warp_max(amax.abs().to_bits());
        if lane() == 0 {
            isa::store_shared(self.cx.shared(4 * (isa::thread_index() / 32)), of_warp);
        }
        meet();
        AbsMax::push_all(0.0, &self.read_cells(0))
    }

    #[inline(always)]
    unsafe fn write_cells(self, first: u32, values: Values) {
        let [low, high]: [[u32; 4]; 2] = bytemuck::cast(values);
        isa::store_shared(self.cx.shared(4 * first), low);
        isa::store_shared(self.cx.shared(4 * first + 16), high);
    }

    #[inline(always)]
    unsafe fn read_cells(self, first: u32) -> Values {
        let half = |at: u32| isa::load_shared::<[u32; 4]>(self.cx.shared(4 * first + 16 * at));
        bytemuck::cast([half(0), half(1)])
    }

    /// Writes the thread's part of one side's result, once the factors are there.
    #[inline(always)]
    unsafe fn store<C: Config>(self, d: &View, side: u32, square: &Square) {
        let ([[row, col], [rows, cols]], d) = (self.seen_from(side), of_batch(d, self.batch));
        let (down, along) = (offset()[side as usize], offset()[1 - side as usize]);
        let (factors, col) = (self.read_cells(FACTORS + SIDE * side + down), col + along);
        let (row, mut units) = (row + down, [0; HELD]);
        for at in 0..HELD {
            let mut values = if side == 0 { square[at] } else { column(square, at) };
            for value in &mut values {
                *value *= factors[at];
            }
            units[at] = bytes_of(C::SHAPE.inputs.1, values);
        }
        if is_aligned(&d, 1) & (col + UNIT <= cols) {
            for at in 0..HELD {
                if row + (at as u32) < rows {
                    isa::store_global(address(&d, row + at as u32, 0) + u64::from(col), units[at]);
                }
            }
            return;
        }
        for col in col..isa::opaque(cols.min(col + UNIT)) {
            for at in 0..HELD {
                if row + (at as u32) < rows {
                    isa::store_global(address(&d, row + at as u32, col), units[at] as u8);
                }
                units[at] >>= 8;
            }
        }
    }
}

#[inline(always)]
fn column(square: &Square, col: usize) -> Values {
    let mut values = [0.0; _];
    for at in 0..HELD {
        values[at] = square[at][col];
    }
    values
}

/// The address of an element of the side's own operand, or 0 if that is absent. An index that is not
/// a constant would put the parameters on the stack.
#[inline(always)]
fn cell_of(cx: &Context, side: u32, operands: [usize; 2], batch: u32, [row, col]: [u32; 2]) -> u64 {
    let cell = |at| given(cx, at).map_or(0, |view| address(&of_batch(view, batch), row, col));
    let (first, second) = (cell(operands[0]), cell(operands[1]));
    (first & u64::from(side).wrapping_sub(1)) | (second & u64::from(side).wrapping_neg())
}

/// The bits of magnitudes have their order, with NaN the greatest.
#[inline(always)]
unsafe fn raise(cell: u64, amax: f32) {
    isa::atomic_max(cell, amax.abs().to_bits());
}

#[inline(always)]
pub unsafe fn scale<C: Config>(cx: &Context) {
    use OfScaleTiles::*;
    let word = |operand: OfScaleTiles| cx.operands[operand as usize].slot.words[0];
    let (span, thread) = (Span::of(word(SpanOf)), isa::thread_index());
    let scale_of = ScaleOfAmax::to_narrow(C::SHAPE.inputs.1).power_of_two(word(PowerOfTwo) != 0);
    isa::wait_for_previous_kernel();
    for_each_tile(
        cx,
        #[inline(always)]
        |tile| {
            let side = thread / SIDE;
            let [[row, col], [rows, _]] = tile.seen_from(side);
            let row = row + thread % SIDE;
            let (batch, [down, along]) = span.place(tile.batch, row.min(rows - 1), col);
            let cell = |operands| cell_of(cx, side, operands, batch, [down, along]);
            let known = cell([Amax as usize, TAmax as usize]);
            let mut amax = if known == 0 { 0.0 } else { f32::from_bits(isa::load_global(known)) };

            let (square, seen) = (tile.load::<C>(), given(cx, Seen as usize));
            if span == Span::Block {
                amax = tile.amax_of_line(&square);
                meet();
            }
            if (span == Span::Square) | seen.is_some() {
                let of_tile = tile.amax(&square);
                amax = if span == Span::Square { of_tile } else { amax };
                if let Some(seen) = seen.filter(|_| thread == 0) {
                    raise(seen.address, of_tile);
                }
            }
            let scale = scale_of.call((amax,));
            let place = cell([Scales as usize, TScales as usize]);
            if (place != 0) & (row < rows) & span.starts_at(tile.batch, row, col) {
                isa::store_global(place, scale.to_bits());
            }
            isa::store_shared(cx.shared(4 * (FACTORS + thread)), (1.0 / scale).to_bits());
            meet();
            if let Some(d) = given(cx, D as usize) {
                tile.store::<C>(d, 0, &square);
            }
            if let Some(transposed) = given(cx, T as usize) {
                tile.store::<C>(transposed, 1, &square);
            }
            meet();
        },
    );
}

#[inline(always)]
pub unsafe fn measure<C: Config>(cx: &Context) {
    use OfMeasureTiles::*;
    let thread = isa::thread_index();
    isa::wait_for_previous_kernel();
    let is_known = |view: &View| f32::from_bits(isa::load_global(view.address)) > 0.0;
    if given(cx, Unless as usize).is_some_and(is_known) {
        return;
    }
    for_each_tile(
        cx,
        #[inline(always)]
        |tile| {
            let amax = tile.amax_of_line(&tile.load::<C>());
            let [[row, _], [rows, _]] = tile.seen_from(thread / SIDE);
            let (row, operands) = (row + thread % SIDE, [Rows as usize, Cols as usize]);
            let place = cell_of(cx, thread / SIDE, operands, tile.batch, [0, row]);
            if (place != 0) & (row < rows) {
                raise(place, amax);
            }
            isa::sync_warp();
            let of_warp = f32::from_bits(isa::warp_max(amax.abs().to_bits()));
            if let Some(all) = given(cx, All as usize).filter(|_| (lane() == 0) & (thread < SIDE)) {
                raise(all.address, of_warp);
            }
            meet();
        },
    );
}
