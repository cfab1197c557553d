//! A convolution's sizes and values, and its three passes by the definition.

use crate::support::{Layout, Matrix, Place, Placed, Random, seed};
use evt::prelude::*;
use evt::{Card, Input};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
}

impl Axis {
    /// Padded by half the filter.
    pub const fn new(size: usize, taps: usize, stride: usize) -> Self {
        Self { size, taps, stride, dilation: 1, padding: [taps / 2; 2] }
    }

    pub fn outputs(&self) -> usize {
        let padded = self.size + self.padding[0] + self.padding[1];
        (padded - (self.taps - 1) * self.dilation - 1) / self.stride + 1
    }

    /// Each output and tap that meet a pixel, with that pixel.
    fn meetings(&self) -> Vec<[usize; 3]> {
        let pairs =
            (0..self.outputs()).flat_map(|output| (0..self.taps).map(move |tap| [output, tap]));
        let pixel = |[output, tap]: [usize; 2]| {
            let pixel =
                (output * self.stride + tap * self.dilation).checked_sub(self.padding[0])?;
            (pixel < self.size).then_some([output, tap, pixel])
        };
        pairs.filter_map(pixel).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub images: usize,
    pub axes: Vec<Axis>,
    pub groups: usize,
    /// Of each group.
    pub channels: usize,
    pub output_channels: usize,
    pub zero_point: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pass {
    Forward,
    DataGradient,
    WeightGradient,
}

/// The image, the filter, and the gradient of the outputs.
pub struct Values {
    pub x: Matrix,
    pub w: Matrix,
    pub dy: Matrix,
}

pub fn rng() -> StdRng {
    StdRng::seed_from_u64(seed())
}

pub fn pick<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

/// The back end's own kernel, and the multistage one in two sizes of shared memory.
pub fn on_each_kernel(turn: usize) -> Options {
    match turn % 4 {
        1 => Options::default().card(Card::SM_80.sms(3)),
        3 => Options::default().card(Card::SM_89.sms(3)),
        _ => Options::default(),
    }
}

impl Problem {
    pub fn new(images: usize, axes: &[Axis], channels: usize, output_channels: usize) -> Self {
        Self { images, axes: axes.to_vec(), groups: 1, channels, output_channels, zero_point: 0 }
    }

    /// One of at most `work` multiplications, counting those of a tile's padding. Its channels are multiples of `unit`.
    pub fn random(rng: &mut StdRng, work: usize, unit: usize) -> Self {
        loop {
            let rank = pick(rng, &[1, 2, 2, 2, 3]);
            let axis = |_| {
                let (taps, is_far) = (pick(rng, &[1, 2, 3, 3, 5]), rng.random_bool(0.06));
                let dilation =
                    if is_far { pick(rng, &[17, 140]) } else { pick(rng, &[1, 1, 1, 2, 3]) };
                let reach: usize = (taps - 1) * dilation + 1;
                let size = rng.random_range(1..[0, 200, 20, 8][rank]);
                let before = rng.random_range(0..=reach);
                let after =
                    rng.random_range(0..=reach.min(3)).max(reach.saturating_sub(size + before));
                let stride = pick(rng, &[1, 1, 1, 1, 2, 2, 2, 3, 4, 9]);
                Axis { size, taps, stride, dilation, padding: [before, after] }
            };
            let axes = Vec::from_iter((0..rank).map(axis));
            let groups = pick(rng, &[1, 1, 1, 1, 2, 3, 24, 80]);
            let mut channels = || match groups {
                1 => pick(rng, &[1, 3, 8, 16, 24, 40, 64, 64, 72, 128, 136, 320]),
                2 | 3 => pick(rng, &[1, 5, 16, 48, 64, 128]),
                _ => pick(rng, &[1, 1, 2, 3, 4]),
            };
            let [channels, output_channels] =
                [channels(), channels()].map(|x: usize| x.next_multiple_of(unit));
            let images = rng.random_range(1..5);
            let problem = Self { groups, ..Self::new(images, &axes, channels, output_channels) };
            let pixels = problem.pixels().max(problem.output_pixels());
            let phases: usize = axes.iter().map(|axis| axis.stride).product();
            let rows = (images * pixels).max(64 * phases);
            if rows
                * problem.taps()
                * (groups * channels).max(32)
                * (groups * output_channels).max(64)
                <= work
            {
                return problem;
            }
        }
    }

    pub fn pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    pub fn output_pixels(&self) -> usize {
        self.axes.iter().map(Axis::outputs).product()
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    pub fn values(&self) -> Values {
        let (mut random, all_outputs) = (Random::new(seed()), self.groups * self.output_channels);
        Values {
            x: random.integers(self.images * self.pixels(), self.groups * self.channels, -2..=2),
            w: random.integers(all_outputs, self.taps() * self.channels, -2..=2),
            dy: random.integers(self.images * self.output_pixels(), all_outputs, -2..=2),
        }
    }

    /// The result of one pass.
    pub fn direct(&self, pass: Pass, Values { x, w, dy }: &Values) -> Matrix {
        let mut meetings = Vec::from_iter((0..self.images).map(|image| [image, 0, image]));
        for axis in &self.axes {
            let (own, counts) = (axis.meetings(), [axis.outputs(), axis.taps, axis.size]);
            let join = |outer: &[usize; 3], inner: &[usize; 3]| {
                [0, 1, 2].map(|at| outer[at] * counts[at] + inner[at])
            };
            meetings = meetings
                .iter()
                .flat_map(|outer| own.iter().map(|inner| join(outer, inner)))
                .collect();
        }
        let like = [dy, x, w][pass as usize];
        let mut result = Matrix::filled(like.rows, like.cols, 0.0);
        for [output, tap, pixel] in meetings {
            for k in 0..w.rows {
                let first = k / self.output_channels * self.channels;
                let in_x = pixel * x.cols + first..pixel * x.cols + first + self.channels;
                let in_w = k * w.cols + tap * self.channels..k * w.cols + (tap + 1) * self.channels;
                let (to, from) = match pass {
                    Pass::Forward => {
                        let pairs = x.values[in_x].iter().zip(&w.values[in_w]);
                        result[[output, k]] +=
                            pairs.map(|(x, w)| (x - f64::from(self.zero_point)) * w).sum::<f64>();
                        continue;
                    }
                    Pass::DataGradient => (in_x, &w.values[in_w]),
                    Pass::WeightGradient => (in_w, &x.values[in_x]),
                };
                let factor = dy[[output, k]];
                result.values[to].iter_mut().zip(from).for_each(|(sum, x)| *sum += factor * x);
            }
        }
        result
    }

    fn convolution<const RANK: usize>(&self, pass: Pass) -> Convolution<RANK> {
        let each = |of: fn(&Axis) -> usize| std::array::from_fn(|at| of(&self.axes[at]));
        let forward = Convolution::new(each(|axis| axis.size), each(|axis| axis.taps))
            .stride(each(|axis| axis.stride))
            .dilation(each(|axis| axis.dilation))
            .uneven_padding(each(|axis| axis.padding[0]), each(|axis| axis.padding[1]))
            .groups(self.groups)
            .input_zero_point(self.zero_point);
        assert_eq!(forward.output().unwrap(), each(Axis::outputs));
        if pass == Pass::DataGradient { forward.transposed() } else { forward }
    }

    pub fn patches<'a, T, S>(
        &self,
        pass: Pass,
        image: MatRef<'a, T, S>,
    ) -> Input<'a, Patches<T>, S> {
        match self.axes.len() {
            1 => image.patches(self.convolution::<1>(pass)),
            2 => image.patches(self.convolution::<2>(pass)),
            _ => image.patches(self.convolution::<3>(pass)),
        }
    }

    /// The pixels of each image of a pass's result.
    pub fn result_pixels(&self, pass: Pass) -> usize {
        if pass == Pass::Forward { self.output_pixels() } else { self.pixels() }
    }
}

/// The packed matrix that holds `values` in a layout, where an image has so many `pixels` of so many `channels`.
pub fn laid_out(values: &Matrix, layout: ImageLayout, [pixels, channels]: [usize; 2]) -> Matrix {
    let ways = match layout {
        ImageLayout::Nchw => 1,
        ImageLayout::Nchw4 => 4,
        ImageLayout::Nchw32 => 32,
        ImageLayout::Nchw64 => 64,
        _ => return values.clone(),
    };
    let mut moved = values.clone();
    for (at, &value) in values.values.iter().enumerate() {
        let (image, pixel, channel) =
            (at / channels / pixels, at / channels % pixels, at % channels);
        moved.values
            [(image * channels + channel / ways * ways) * pixels + pixel * ways + channel % ways] =
            value;
    }
    moved
}

/// The elements of `T` that hold `values`: themselves, or a byte for each two.
pub fn in_elements<T: Element>(values: &Matrix) -> Matrix {
    if !matches!(T::DTYPE, evt::element::DType::S4x2 | evt::element::DType::U4x2) {
        return values.clone();
    }
    let nibble = |row, col| values[[row, col]].rem_euclid(16.0);
    Matrix::from_fn(values.rows, values.cols / 2, |row, col| {
        nibble(row, 2 * col) + 16.0 * nibble(row, 2 * col + 1)
    })
}

/// An image or a filter on a back end.
pub struct Stored<'a, T, On: Backend>(Placed<'a, T, On>, ImageLayout);

impl<'a, T: Element, On: Backend> Stored<'a, T, On> {
    pub fn new(on: &'a On, values: &Matrix, layout: ImageLayout, image: [usize; 2]) -> Self {
        Self(on.input(&in_elements::<T>(&laid_out(values, layout, image))), layout)
    }

    /// In a layout that its channels allow, or else with strides and an offset.
    pub fn random(
        on: &'a On,
        rng: &mut StdRng,
        values: &Matrix,
        image @ [_, channels]: [usize; 2],
    ) -> Self {
        let is_packed = in_elements::<T>(values).cols != values.cols;
        let layout = match pick(rng, &[0, 0, 0, 0, 1, 4, 32, 64]) {
            1 if !is_packed => ImageLayout::Nchw,
            4 if channels % 4 == 0 => ImageLayout::Nchw4,
            32 if channels % 32 == 0 => ImageLayout::Nchw32,
            64 if channels % 64 == 0 => ImageLayout::Nchw64,
            _ => {
                let (wider, shifted) = (
                    Layout { padding: 16, ..Layout::ALIGNED },
                    Layout { offset: 1, ..Layout::PACKED },
                );
                let layout = pick(
                    rng,
                    &[
                        Layout::PACKED,
                        Layout::PACKED,
                        Layout::PACKED,
                        wider,
                        shifted,
                        Layout::TRANSPOSED,
                    ],
                );
                return Self(on.input_in(&in_elements::<T>(values), layout), ImageLayout::Nhwc);
            }
        };
        Self::new(on, values, layout, image)
    }

    pub fn view(&self) -> MatRef<'_, T, On::Space> {
        self.0.matrix().in_layout(self.1)
    }
}

/// Those of a result with so many channels.
pub fn layouts_for(cols: usize) -> Vec<ImageLayout> {
    let all = [
        (1, ImageLayout::Nhwc),
        (1, ImageLayout::Nchw),
        (4, ImageLayout::Nchw4),
        (32, ImageLayout::Nchw32),
    ];
    all.into_iter()
        .filter(|(ways, _)| cols.is_multiple_of(*ways))
        .map(|(_, layout)| layout)
        .collect()
}
