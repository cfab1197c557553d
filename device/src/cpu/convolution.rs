//! One tile of a convolution or of its weight gradient, as a small product for each group and tap.

use super::elements::Line;
use super::product::{COL_PADDING, ROW_PADDING, STEP, multiply_panels, to_factors};
use super::{Place, Run};
use evt_kernels::spec::{Divisor, Geometry, PatchesIn, View};
use std::ops::Range;

/// Each `unsafe` method needs what it is given to lie in the checked call.
pub(super) struct Convolver<'a> {
    run: Run<'a>,
    geometry: &'a Geometry,
    /// The tile's, in rows of `width`.
    sums: &'a mut [f32],
    width: usize,
    a: Vec<f32>,
    b: Vec<f32>,
    step: Vec<f32>,
}

impl<'a> Convolver<'a> {
    pub fn new(run: Run<'a>, geometry: &'a Geometry, sums: &'a mut [f32], width: usize) -> Self {
        Self { run, geometry, sums, width, a: vec![], b: vec![], step: vec![] }
    }

    /// `b_rows` is the product's column for each of the tile's, or `None` for padding.
    pub unsafe fn add_tile(&mut self, place: Place, b_rows: &[Option<u32>]) {
        // SAFETY: by the contract.
        unsafe {
            match self.run.description.patches {
                _ if self.run.call.problem.depth == 0 => {}
                PatchesIn::B => self.add_weight_gradient(place),
                _ => self.add_convolution(place, b_rows),
            }
        }
    }

    unsafe fn add_convolution(&mut self, place: Place, b_rows: &[Option<u32>]) {
        let (geometry, problem) = (self.geometry, &self.run.call.problem);
        let values = geometry.channels.value * problem.a.dtype.columns() as u32;
        let group_of = |col: &Option<u32>| col.map(|col| geometry.output_channels.divide(col).0);
        for tap in (0..geometry.taps.value).take_while({
            let run = self.run;
            move |_| !run.is_stopped()
        }) {
            let source = |row: usize| {
                let (pixel, is_inside) =
                    geometry.source(geometry.position(place.row + row as u32), tap);
                is_inside.then_some((row, pixel))
            };
            let (rows, pixels): (Vec<_>, Vec<_>) = (0..place.rows()).filter_map(source).unzip();
            let mut first = 0;
            for cols in b_rows.chunk_by(|x, y| group_of(x) == group_of(y)) {
                first += cols.len();
                let Some(group) = group_of(&cols[0]).filter(|_| !rows.is_empty()) else { continue };
                for channels in steps(0..values) {
                    let (start, depth) = (group * values + channels.start, channels.len());
                    self.a.resize(pixels.len() * depth, 0.0);
                    for (line, &pixel) in self.a.chunks_mut(depth).zip(&pixels) {
                        // SAFETY: the pixel is inside the image, and the channels are its group's.
                        unsafe { load(&problem.a, geometry.pixels, pixel, start, line) };
                        line.iter_mut().for_each(|value| *value -= geometry.zero_point as f32);
                    }
                    self.b.clear();
                    for &col in cols.iter().flatten() {
                        let weight = |channel| geometry.weight(&problem.b, col, tap, channel);
                        // SAFETY: the filter has a value for each column, tap and channel of a group.
                        self.b.extend(
                            channels.clone().map(|x| unsafe { value(&problem.b, weight(x)) }),
                        );
                    }
                    self.add_product(depth, &rows, first - cols.len());
                }
            }
        }
    }

    unsafe fn add_weight_gradient(&mut self, place: Place) {
        let (geometry, problem) = (self.geometry, &self.run.call.problem);
        let gradient = problem.a.image(geometry.output_pixels);
        let (image, all_rows) = (problem.b.image(geometry.pixels), Vec::from_iter(0..place.rows()));
        let group_of = |row: &usize| geometry.output_channels.divide(place.row + *row as u32).0;
        for rows in all_rows.chunk_by(|x, y| group_of(x) == group_of(y)) {
            let first = group_of(&rows[0]) * geometry.channels.value;
            for outputs in steps(0..problem.depth) {
                if self.run.is_stopped() {
                    return;
                }
                self.a.clear();
                for &row in rows {
                    let at = |pixel| (gradient.at(pixel, place.row + row as u32), 0);
                    // SAFETY: the gradient has each of the product's rows as a channel, and its K as pixels.
                    self.a.extend(outputs.clone().map(|x| unsafe { value(&problem.a, at(x)) }));
                }
                self.b.clear();
                let mut sources = vec![];
                for col in place.col..place.col + place.cols() as u32 {
                    let (tap, channel) = geometry.channels.divide(col);
                    if channel == 0 || sources.is_empty() {
                        let source = |output| geometry.source(geometry.position(output), tap);
                        sources = outputs.clone().map(source).collect();
                    }
                    self.b.extend(sources.iter().map(|&(pixel, is_inside)| match is_inside {
                        // SAFETY: the pixel is inside the image, and the channel is its group's.
                        true => unsafe { value(&problem.b, (image.at(pixel, first + channel), 0)) },
                        false => 0.0,
                    }));
                }
                self.add_product(outputs.len(), rows, 0);
            }
        }
    }

    /// Adds the product of the two panels to these rows of the sums, from a column on.
    fn add_product(&mut self, depth: usize, rows: &[usize], first_col: usize) {
        let cols = self.b.len() / depth;
        // Groups may be a single column.
        let padding = if self.geometry.groups == 1 { COL_PADDING } else { 1 };
        let (height, width) =
            (rows.len().next_multiple_of(ROW_PADDING), cols.next_multiple_of(padding));
        self.a.resize(height * depth, 0.0);
        self.b.resize(width * depth, 0.0);
        self.step.resize(height * width, 0.0);
        multiply_panels(&self.a, &self.b, depth, &mut self.step, false);
        let is_integer = self.run.call.problem.a.dtype.is_integer();
        for (row, steps) in rows.iter().zip(self.step.chunks(width)) {
            for (sum, &step) in
                self.sums[row * self.width + first_col..][..cols].iter_mut().zip(steps)
            {
                *sum = match is_integer {
                    true => f32::from_bits(sum.to_bits().wrapping_add_signed(step as i32)),
                    false => *sum + step,
                };
            }
        }
    }
}

fn steps(all: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    all.clone().step_by(STEP as usize).map(move |first| first..all.end.min(first + STEP))
}

/// Fills `out` with a pixel's values from channel `first` on.
///
/// # Safety
///
/// They must be whole elements of a checked view of host memory.
unsafe fn load(view: &View, pixels: Divisor, pixel: u32, first: u32, out: &mut [f32]) {
    let (image, dtype, words) = (view.image(pixels), view.dtype, bytemuck::cast_slice_mut(out));
    let together =
        if view.layout.plane_channels().is_some() { dtype.columns() } else { words.len() };
    for (element, words) in (first / dtype.columns() as u32..).zip(words.chunks_mut(together)) {
        let line = Line { dtype, address: image.at(pixel, element), stride: view.strides[2] };
        // SAFETY: by the contract.
        unsafe { line.load(words) };
    }
    to_factors(dtype, words);
}

/// # Safety
///
/// The address must be of an element of `view`, which is checked and in host memory.
unsafe fn value(view: &View, (address, half): (u64, u32)) -> f32 {
    let mut words = [0; 2];
    // SAFETY: by the contract.
    unsafe { Line { dtype: view.dtype, address, stride: 0 }.load(&mut words[..=half as usize]) };
    to_factors(view.dtype, &mut words);
    f32::from_bits(words[half as usize])
}
