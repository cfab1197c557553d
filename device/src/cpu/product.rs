//! One tile of `A Bᵀ`.

use super::convolution::Convolver;
use super::elements::{Line, read};
use super::{Place, Run};
use evt_core::__private::{decode, encode};
use evt_core::element::DType;
use evt_kernels::spec::packed::{code_of, place_of, scale_of};
use evt_kernels::spec::{Matrix, Problem, SCALE_DEPTH, View};
use std::iter::successors;

/// K goes in steps of one scale block. That many products of bytes sum to less than 2^24, so f32
/// holds them exactly.
pub(super) const STEP: u32 = SCALE_DEPTH;
/// Tiles are padded to multiples of these. That keeps the library off its paths for thin matrices,
/// which sum in another order.
pub(super) const ROW_PADDING: usize = 8;
pub(super) const COL_PADDING: usize = 64;

/// A tile's accumulators: the words of `i32`s for integer inputs, and else of `f32`s.
#[derive(Clone, Copy)]
pub(super) struct Accumulators<'a> {
    words: &'a [u32],
    parts: usize,
    padded_cols: usize,
}

impl Accumulators<'_> {
    /// Gates and ups are two parts; any other product has one.
    pub fn parts(&self) -> usize {
        self.parts
    }

    /// One part of a row of the tile.
    pub fn line(&self, row: usize, part: usize) -> &[u32] {
        &self.words[(row * self.parts + part) * self.padded_cols..][..self.padded_cols]
    }
}

/// One thread's scratch memory.
#[derive(Default)]
pub(super) struct Multiplier {
    a: Vec<f32>,
    b: Vec<f32>,
    step: Vec<f32>,
    sums: Vec<f32>,
}

impl Multiplier {
    /// `None` if the run is stopped.
    pub fn multiply(&mut self, run: Run<'_>, place: Place) -> Option<Accumulators<'_>> {
        let (problem, group) = (&run.call.problem, place.group);
        let parts = 1 + usize::from(problem.gated);
        let padded_cols = place.cols().next_multiple_of(COL_PADDING);
        let (height, width) = (place.rows().next_multiple_of(ROW_PADDING), parts * padded_cols);
        let a_row = |r: usize| {
            let row = (r < place.rows()).then_some(place.row + r as u32)?;
            // SAFETY: the check found an entry for each of the product's rows.
            unsafe { look_up(problem.a_rows, row, problem.rows_of_a()) }
        };
        let a_rows: Vec<_> = (0..height).map(a_row).collect();
        let b_row = |at: usize| {
            let (part, offset) = (at / padded_cols, at % padded_cols);
            let col = place.col + offset as u32;
            let row = if problem.gated { problem.gate.column(part, col, group.cols) } else { col };
            (offset < place.cols()).then_some(row)
        };
        let b_rows: Vec<_> = (0..width).map(b_row).collect();
        let integer = problem.a.dtype.is_integer();
        let apart = integer || run.description.block_scaled;
        self.sums.clear();
        self.sums.resize(height * width, 0.0);
        if let Some(geometry) = &run.call.convolution {
            // SAFETY: the call was checked, and the place and the rows lie in its product.
            unsafe {
                Convolver::new(run, geometry, &mut self.sums, width).add_tile(place, &b_rows)
            };
            let words = bytemuck::cast_slice(&self.sums);
            return (!run.is_stopped()).then_some(Accumulators { words, parts, padded_cols });
        }
        self.step.resize(if apart { height * width } else { 0 }, 0.0);

        // A group may start within a block of scales.
        let origin = if run.description.block_scaled { 0 } else { group.first_k };
        let next = |&k: &u32| Some(k + STEP - (k - origin) % STEP);
        for k in successors(Some(group.first_k), next).take_while(|&k| k < group.end_k) {
            if run.is_stopped() {
                break;
            }
            let elements = (STEP - (k - origin) % STEP).min(group.end_k - k) as usize;
            let depth = elements * problem.a.dtype.columns();
            let panel = |view, rows| Panel { view, group: place.index, rows, k, depth };
            // SAFETY: the rows and this part of K lie in the group, and so in the checked views.
            unsafe {
                match problem.a_cols {
                    0 => panel(&problem.a, &a_rows).unpack(&mut self.a),
                    _ => panel(&problem.a, &a_rows).reorder(problem, &mut self.a),
                }
                match problem.b.dtype.code_bits() {
                    0 => panel(&problem.b, &b_rows).unpack(&mut self.b),
                    _ => panel(&problem.b, &b_rows).widen(problem, &mut self.b),
                }
            }
            let out = if apart { &mut self.step } else { &mut self.sums };
            multiply_panels(&self.a, &self.b, depth, out, !apart);
            if integer {
                let sums: &mut [i32] = bytemuck::cast_slice_mut(&mut self.sums);
                for (sum, &step) in sums.iter_mut().zip(&self.step) {
                    *sum = sum.wrapping_add(step as i32);
                }
            } else if apart {
                // SAFETY: as above; the scales were checked to cover their inputs.
                let (scales_a, scales_b) = unsafe {
                    let a = panel(&problem.scale_a, &a_rows).scales(0);
                    (a, panel(&problem.scale_b, &b_rows).scales(problem.scale_b_shift))
                };
                let rows = self.sums.chunks_mut(width).zip(self.step.chunks(width));
                for ((sums, steps), scale_a) in rows.zip(scales_a) {
                    for ((sum, step), scale_b) in sums.iter_mut().zip(steps).zip(&scales_b) {
                        *sum += step * (scale_a * scale_b);
                    }
                }
            }
        }
        let words = bytemuck::cast_slice(&self.sums);
        (!run.is_stopped()).then_some(Accumulators { words, parts, padded_cols })
    }
}

/// Entry `at` of the list at `address` if it is under `count`, or `at` itself where there is no list.
///
/// # Safety
///
/// A list must have that entry.
unsafe fn look_up(address: u64, at: u32, count: u32) -> Option<u32> {
    // SAFETY: by the contract.
    let found = if address == 0 { at } else { unsafe { read(address + 4 * u64::from(at)) } };
    (found < count).then_some(found)
}

/// One step of K in some rows of an input. `None` is a row of padding.
struct Panel<'a> {
    view: &'a View,
    group: u32,
    rows: &'a Vec<Option<u32>>,
    k: u32,
    depth: usize,
}

/// Each method needs the group, the rows and the step to lie in a checked view of host memory.
impl Panel<'_> {
    unsafe fn matrix(&self) -> Matrix {
        // SAFETY: an array of pointers has one for each group.
        self.view.of_group(self.group, |address| unsafe { read(address) })
    }

    /// Fills `out` with the values, row by row.
    unsafe fn unpack(&self, out: &mut Vec<f32>) {
        // SAFETY: by the contract.
        let (matrix, dtype) = (unsafe { self.matrix() }, self.view.dtype);
        out.resize(self.rows.len() * self.depth, 0.0);
        let words: &mut [u32] = bytemuck::cast_slice_mut(out);
        for (line, row) in words.chunks_mut(self.depth).zip(self.rows) {
            let Some(row) = *row else {
                line.fill(0);
                continue;
            };
            let (address, stride) = (matrix.at(row, self.k), matrix.col_stride);
            // SAFETY: by the contract.
            unsafe { Line { dtype, address, stride }.load(line) };
            to_factors(dtype, line);
        }
    }

    /// Fills `out` with what `value` gives for each row and column.
    fn fill(&self, out: &mut Vec<f32>, value: impl Fn(u32, u32) -> f32) {
        out.clear();
        for row in self.rows {
            let cols = self.k..self.k + self.depth as u32;
            out.extend(cols.map(|col| row.map_or(0.0, |row| value(row, col))));
        }
    }

    /// As [`unpack`](Self::unpack), for the problem's A in the order of its `a_cols`.
    unsafe fn reorder(&self, problem: &Problem, out: &mut Vec<f32>) {
        // SAFETY: by the contract, and the check found an entry for each column.
        unsafe {
            let (matrix, dtype) = (self.matrix(), self.view.dtype);
            self.fill(out, |row, col| {
                let element = |col| Line { dtype, address: matrix.at(row, col), stride: 0 }.first();
                f32::from_bits(look_up(problem.a_cols, col, problem.depth).map_or(0, element))
            });
        }
    }

    /// As [`unpack`](Self::unpack), for the problem's packed B.
    unsafe fn widen(&self, problem: &Problem, out: &mut Vec<f32>) {
        let (bits, dtype) = (self.view.dtype.code_bits(), problem.a.dtype);
        let round = |value: f32| f32::from_bits(decode(dtype, encode(dtype, value)));
        // SAFETY: by the contract, and the check found a word for each code and for each group.
        unsafe {
            let (codes, scales) =
                (self.matrix(), Panel { view: &problem.scale_b, ..*self }.matrix());
            self.fill(out, |row, col| {
                let (word, bit) = place_of(col as usize, bits);
                let code = code_of(read::<u32>(codes.at(row, word as u32)) >> bit, bits);
                let scale = read(scales.at(row, col >> problem.group_shift));
                round((code as f32 - code_of(scale, bits) as f32) * round(scale_of(scale)))
            });
        }
    }

    /// Each row's scale for this step, from a view that has one for every `1 << shift` rows.
    unsafe fn scales(&self, shift: u8) -> Vec<f32> {
        // SAFETY: by the contract.
        let matrix = unsafe { self.matrix() };
        // SAFETY: by the contract.
        let scale = |row: u32| unsafe { read(matrix.at(row >> shift, self.k / SCALE_DEPTH)) };
        self.rows.iter().map(|row| row.map_or(0.0, scale)).collect()
    }
}

/// Turns an input's words into the `f32`s that are multiplied.
pub(super) fn to_factors(dtype: DType, words: &mut [u32]) {
    if dtype.is_integer() {
        words.iter_mut().for_each(|word| *word = (word.cast_signed() as f32).to_bits());
    } else if dtype == DType::Tf32 {
        words.iter_mut().for_each(|word| *word = round_to_tf32(*word));
    }
}

/// To the nearest value of 11 significant bits, with ties to even.
fn round_to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = (1 << 13) - 1;
    if f32::from_bits(bits).is_nan() {
        return bits;
    }
    (bits + DROPPED / 2 + (bits >> 13 & 1)) & !DROPPED
}

/// `out = a bᵀ`, or `out += a bᵀ`, of packed row-major matrices.
pub(super) fn multiply_panels(a: &[f32], b: &[f32], depth: usize, out: &mut [f32], add: bool) {
    let (rows, cols) = (a.len() / depth, b.len() / depth);
    assert_eq!(out.len(), rows * cols);
    let (out, a, b) = (out.as_mut_ptr(), a.as_ptr(), b.as_ptr());
    let (out_stride, stride) = (cols as isize, depth as isize);
    let (kept, serial) = (if add { 1.0 } else { 0.0 }, gemm_common::Parallelism::None);
    // The library wants a column-major result, so it is given `outᵀ = b aᵀ`. Each matrix is followed
    // by its column stride and its row stride.
    // SAFETY: the sizes and strides describe the three slices.
    unsafe {
        gemm_f32::gemm::f32::get_gemm_fn()(
            cols, rows, depth, out, out_stride, 1, add, b, 1, stride, a, stride, 1, kept, 1.0,
            false, false, false, serial,
        );
    }
}
