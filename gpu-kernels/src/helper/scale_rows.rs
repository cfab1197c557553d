//! The quantisers and RMSNorm, in one pass over memory.
//!
//! Some of a block's threads hold a row in their registers while they measure it. What a longer row has
//! beyond those is read a second time, from the cache.

use super::units::{Access, Values, address, given, is_in_vectors, read_float};
use super::{across, meet};
use crate::block::{Config, Context, lane};
use crate::isa;
use crate::spec::SCALE_DEPTH;
use crate::spec::launch::{HELD_UNITS, SERVICE_THREADS, UNIT, row_threads};
use core::marker::PhantomData;
use evt_core::__private::OfScaleRows::{self, *};
use evt_core::fold::{AbsMax, Fold, SumOfSquares};
use evt_core::functor::{Functor, ScaleOfAmax};
use evt_core::math;

const LINE_BYTES: u32 = 128;
/// How far ahead L2 is asked for rows, within a factor of two. Measured; more gains nothing.
const LINES_AHEAD: u32 = 1 << 14;

#[inline(always)]
pub unsafe fn run<C: Config>(cx: &Context) {
    let (x, d) = (&cx.operands[X as usize].slot.view, &cx.operands[D as usize].slot.view);
    let (weight, cols, (from, to)) = (given(cx, Weight as usize), cx.problem.cols, C::SHAPE.inputs);
    let is_usual = is_in_vectors(x, from, cols) & is_in_vectors(d, to, cols);
    // The check lets no wider result have scales, or lack a weight.
    let is_norm = to.bytes() > 1 || weight.is_some();
    let has_blocks = to.bytes() == 1 && given(cx, BlockScales as usize).is_some();
    // A launch of a few rows is mostly jumps into cold code, so each usual call has a loop of its own.
    match (is_usual & is_in_vectors(weight.unwrap_or(x), from, cols), is_norm, has_blocks) {
        (false, ..) => Rows::<C, false>::new(cx, is_norm, has_blocks).all(),
        (_, true, true) => Rows::<C, true>::new(cx, true, true).all(),
        (_, true, false) => Rows::<C, true>::new(cx, true, false).all(),
        (_, false, true) => Rows::<C, true>::new(cx, false, true).all(),
        (_, false, false) => Rows::<C, true>::new(cx, false, false).all(),
    }
}

struct Rows<'a, C, const IN_VECTORS: bool> {
    cx: &'a Context<'a>,
    is_norm: bool,
    has_blocks: bool,
    scale_of: ScaleOfAmax,
    /// How many share a row.
    threads: u32,
    config: PhantomData<C>,
}

/// A thread's units, times the norm's weight.
type Held = [Values; HELD_UNITS as usize];

impl<'a, C: Config, const IN_VECTORS: bool> Rows<'a, C, IN_VECTORS> {
    const ACCESS: Access = Access::of::<C>(IN_VECTORS);
    const HELD: usize = if IN_VECTORS { HELD_UNITS as usize } else { 1 };

    #[inline(always)]
    fn new(cx: &'a Context<'a>, is_norm: bool, has_blocks: bool) -> Self {
        let power_of_two = cx.operands[PowerOfTwo as usize].slot.words[0] != 0;
        let scale_of = ScaleOfAmax::to_narrow(C::SHAPE.inputs.1).power_of_two(power_of_two);
        let threads = row_threads(cx.problem.cols);
        Self { cx, is_norm, has_blocks, scale_of, threads, config: PhantomData }
    }

    #[inline(always)]
    fn number(&self, operand: OfScaleRows) -> f32 {
        f32::from_bits(self.cx.operands[operand as usize].slot.words[0])
    }

    #[inline(always)]
    unsafe fn all(&self) {
        let (rows, shift) = (self.cx.problem.rows, self.threads.trailing_zeros());
        let at_once = SERVICE_THREADS >> shift;
        let (mut first, mut turn) = (isa::block_index() * at_once, 0);
        if self.is_norm && isa::block_index() == 0 {
            // Weights have left the cache since they were last read.
            let weight = &self.cx.operands[Weight as usize].slot.view;
            let col = (32 * isa::thread_index()).min(self.cx.problem.cols.saturating_sub(1));
            isa::prefetch_into_l2(address(weight, 0, col));
        }
        self.prefetch(first + (isa::thread_index() >> shift));
        isa::wait_for_previous_kernel();
        while first < rows {
            // Threads with no row still meet the others. They read the last, and write nothing.
            let row = first + (isa::thread_index() >> shift);
            self.one(row.min(rows - 1), row < rows, turn % 2);
            (first, turn) = (first + isa::block_count() * at_once, turn + 1);
        }
    }

    /// Asks L2 for a later row than `row`. The blocks' registers hold too few bytes to cover memory's latency.
    #[inline(always)]
    unsafe fn prefetch(&self, row: u32) {
        let Context { problem, operands, .. } = self.cx;
        let step = LINE_BYTES / C::SHAPE.inputs.0.bytes() as u32;
        let ahead =
            row + ((LINES_AHEAD * step) >> (32 - problem.cols.saturating_sub(1).leading_zeros()));
        if IN_VECTORS && ahead < problem.rows {
            let mut col = step * (isa::thread_index() & (self.threads - 1));
            while col < problem.cols {
                isa::prefetch_into_l2(address(&operands[X as usize].slot.view, ahead, col));
                col += step * self.threads;
            }
        }
    }

    /// The column of the thread's unit `at`, among those from column `first`.
    #[inline(always)]
    fn col(&self, first: u32, at: usize) -> u32 {
        first + UNIT * (at as u32 * self.threads + (isa::thread_index() & (self.threads - 1)))
    }

    /// The thread's units from column `first`, and their sum of squares. Past the row's end it reads the
    /// last unit again, which changes no amax and needs no branch.
    #[inline(always)]
    unsafe fn load(&self, row: u32, first: u32) -> (Held, f32) {
        let (cols, mut words) = (self.cx.problem.cols, [[[0; _]; HELD_UNITS as usize]; 2]);
        let (mut held, mut squares): (Held, _) = ([[0.0; _]; _], 0.0);
        if !IN_VECTORS && cols == 0 {
            return (held, squares);
        }
        for at in 0..2 * Self::HELD {
            let (side, at) = (at / Self::HELD, at % Self::HELD);
            let col = self.col(first, at).min((cols - 1) & !(UNIT - 1));
            let (x, weight) = (&self.cx.operands[X as usize], &self.cx.operands[Weight as usize]);
            if side == 0 {
                words[0][at] = Self::ACCESS.load(&x.slot.view, row, col, cols);
            } else if self.is_norm {
                words[1][at] = Self::ACCESS.load(&weight.slot.view, 0, col, cols);
            }
        }
        for at in 0..Self::HELD {
            held[at] = Self::ACCESS.values(words[0][at]);
            if self.is_norm {
                let more = SumOfSquares::push_all(squares, &held[at]);
                squares = if self.col(first, at) < cols { more } else { squares };
                let weights = Self::ACCESS.values(words[1][at]);
                for i in 0..weights.len() {
                    held[at][i] *= weights[i] + self.number(Offset);
                }
            }
        }
        (held, squares)
    }

    #[inline(always)]
    unsafe fn one(&self, row: u32, writes: bool, parity: u32) {
        let (cx, reach) = (self.cx, Self::HELD as u32 * UNIT * self.threads);
        let has_one_scale = C::SHAPE.inputs.1.bytes() == 1 && !self.has_blocks;
        let row_scales = given(cx, RowScales as usize).filter(|_| has_one_scale);
        let measures = self.is_norm | row_scales.is_some();
        let (mut first, mut factor, mut amax, mut squares) = (0, 1.0, 0.0, 0.0);
        let mut held;
        loop {
            let more;
            (held, more) = self.load(row, first);
            squares += more;
            for at in 0..if has_one_scale { Self::HELD } else { 0 } {
                amax = AbsMax::push_all(amax, &held[at]);
            }
            if !measures | (first + reach >= cx.problem.cols) {
                break;
            }
            first += reach;
        }
        if measures {
            let (amax, squares) = self.over_row(amax, squares, parity);
            if self.is_norm {
                let mean = squares * math::recip(cx.problem.cols as f32);
                factor = math::rsqrt(mean + self.number(Epsilon));
            }
            if let Some(scales) = row_scales {
                let amax = match given(cx, RowAmax as usize) {
                    Some(known) => f32::from_bits(isa::load_global(address(known, 0, row))),
                    None => amax * factor,
                };
                let scale = self.scale_of.call((amax,));
                if writes & (self.col(0, 0) == 0) {
                    isa::store_global(address(scales, 0, row), scale.to_bits());
                }
                factor *= 1.0 / scale;
            }
        }
        if let Some(scale) = given(cx, StaticScale as usize).filter(|_| has_one_scale) {
            factor /= read_float(scale, 0, 0);
        }
        // It starts with what it holds, and goes round the row.
        let (start, end) = (first, cx.problem.cols * u32::from(writes));
        loop {
            for at in 0..Self::HELD {
                self.write(held[at], factor, [row, self.col(first, at)], end);
            }
            first = if first + reach >= cx.problem.cols { 0 } else { first + reach };
            if first == start {
                break;
            }
            (held, _) = self.load(row, first);
        }
    }

    /// The amax and the sum over all that share the row. Rows take turns with two sets of cells, so that
    /// one meeting serves each.
    #[inline(always)]
    unsafe fn over_row(&self, mut amax: f32, mut sum: f32, parity: u32) -> (f32, f32) {
        for level in 0..5 {
            amax = AbsMax::merge(amax, across(amax, level));
            sum = if self.is_norm { sum + across(sum, level) } else { 0.0 };
        }
        let (warp, warps) = (isa::thread_index() / 32, self.threads / 32);
        let cell = |warp: u32| self.cx.shared(8 * (parity * SERVICE_THREADS / 32 + warp));
        if lane() == 0 {
            let pair = u64::from(sum.to_bits()) << 32 | u64::from(amax.to_bits());
            isa::store_shared(cell(warp), pair);
        }
        meet();
        let (first, mut sum) = (warp & !(warps - 1), 0.0);
        for other in 0..SERVICE_THREADS / 32 {
            let pair: u64 = if other < warps { isa::load_shared(cell(first + other)) } else { 0 };
            amax = AbsMax::merge(amax, f32::from_bits(pair as u32));
            sum += f32::from_bits((pair >> 32) as u32);
        }
        (amax, sum)
    }

    #[inline(always)]
    unsafe fn write(&self, mut values: Values, mut factor: f32, [row, col]: [u32; 2], cols: u32) {
        let operands = self.cx.operands;
        if self.has_blocks {
            let mut amax = AbsMax::push_all(0.0, &values);
            for level in 0..(SCALE_DEPTH / UNIT).ilog2() {
                amax = AbsMax::merge(amax, across(amax, level));
            }
            factor = if self.is_norm { factor } else { 1.0 };
            let scale = self.scale_of.call((amax * factor,));
            if (col < cols) & col.is_multiple_of(SCALE_DEPTH) {
                let scales = &operands[BlockScales as usize].slot.view;
                isa::store_global(address(scales, row, col / SCALE_DEPTH), scale.to_bits());
            }
            factor *= 1.0 / scale;
        }
        for at in 0..values.len() {
            values[at] *= factor;
        }
        if col < cols {
            Self::ACCESS.store(&operands[D as usize].slot.view, row, col, cols, values);
        }
    }
}
