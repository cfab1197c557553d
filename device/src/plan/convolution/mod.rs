//! A convolution as a product that the kernels can load.
//!
//! They read an image whose channels are adjacent and aligned, and a filter with a matrix for each tap. The service
//! kernel first copies whatever is otherwise.

mod axes;
mod steps;
mod unfolding;
mod window;

use super::Machine;
use super::candidates::Planner;
use super::fit::require;
use super::maps::Obstacle;
use super::routes::{input_tensors, is_empty};
use super::workspace::Extent;
use crate::call::Call;
use crate::check::SIZE_LIMIT;
use crate::{Config, Error, Options};
use evt_core::view::ImageLayout;
use evt_kernels::instance::Description;
use evt_kernels::spec::launch::{
    Given, K_BLOCK_BYTES, Regrouped, Sweep, Variant, is_read_transposed,
};
use evt_kernels::spec::{Divisor, Geometry, PatchesIn, Problem, View};
use std::fmt;
use unfolding::{Unfolding, obstacle_of_image};
use window::Windows;

/// A multistage block steps through a filter with 32 bits for up to 32 of its rows.
const FILTER_ROW_LIMIT: u64 = 1 << 26;

/// What the service kernel makes of an input.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "a plan has two, and copies them without allocating")]
enum Copied {
    /// The patches of this geometry, which lie as the view says.
    Unfolded(Geometry, View),
    Filter,
}

#[derive(Clone, Debug)]
pub(super) struct Lowering {
    /// The product, with its true columns. The address of a copy is an offset in the workspace.
    problem: Problem,
    /// The columns that are multiplied.
    cols: u32,
    /// Less what depends on a call's addresses or on a configuration.
    sweep: Sweep,
    loaded: Geometry,
    copies: [Option<(Copied, Obstacle)>; 2],
    /// The shape of B for its tensor maps: matrices, rows and columns.
    shape_of_b: [u32; 3],
    /// Where the zero point's excess lies in the workspace.
    excess: Option<u64>,
    windows: Windows,
    patches: PatchesIn,
    pub transposed: [bool; 2],
    /// Whether the columns that are multiplied are not the true ones.
    pub regroups: bool,
    /// What the copies take, at the start of the workspace.
    pub extent: Extent,
}

fn transposed(view: View) -> View {
    let [group, row, col] = view.strides;
    View { strides: [group, col, row], ..view }
}

impl Lowering {
    /// `None` if the call is no convolution.
    pub fn of(
        description: &Description,
        call: &Call,
        options: &Options,
        machine: &Machine,
    ) -> Result<Option<Box<Self>>, Error> {
        let Some(given) = call.convolution else { return Ok(None) };
        let (problem, patches) = (call.problem, description.patches);
        let plain = Geometry::plain(1, 1, 1);
        let mut lowering = Self {
            problem,
            cols: problem.cols,
            sweep: sweep(&plain, &Windows::whole(&plain), 1, &given),
            loaded: plain,
            copies: [None; 2],
            shape_of_b: [0; 3],
            excess: None,
            windows: Windows::whole(&plain),
            patches,
            transposed: [false; 2],
            regroups: false,
            extent: Extent::default(),
        };
        if !is_empty(&problem) && problem.depth != 0 {
            let planner = Planner::new(description, call, None, options, machine);
            match patches {
                PatchesIn::B => lowering.lower_weight_gradient(&planner, &given),
                _ => lowering.lower_convolution(&planner, &given),
            }
            .map_err(|reason| Error::CannotPlan(reason.into()))?;
        }
        Ok(Some(Box::new(lowering)))
    }

    fn lower_convolution(&mut self, planner: &Planner, given: &Geometry) -> Result<(), Obstacle> {
        let Problem { a: image, b: filter, cols, gated, .. } = self.problem;
        let (bytes, is_multistage) = (image.dtype.bytes() as u32, planner.is_multistage());
        let unfolding = Unfolding::cheapest(given, &image, !is_multistage)?;
        let loaded = unfolding.loaded;
        self.problem.a = self.image(0, image, &unfolding, false);
        // A gate and its up are in different groups.
        let width = (!gated).then(|| planner.narrowest(1, |_| true));
        self.windows = Windows::new(&loaded, bytes, width);
        let (channels, taps) = (loaded.channels.value, loaded.taps.value);
        let span = u64::from(self.windows.len).next_multiple_of((K_BLOCK_BYTES / bytes).into());
        let row_bytes = u64::from(taps) * span * u64::from(bytes);
        require(
            row_bytes < FILTER_ROW_LIMIT,
            "the filter has 64 MiB or more for each output channel",
        )?;
        (self.loaded, self.sweep) = (loaded, sweep(&loaded, &self.windows, span as u32, given));
        let is_banded =
            loaded.groups > 1 && !(self.windows.are_groups && span == u64::from(channels));
        self.sweep.mixes_groups = (is_banded && !image.dtype.is_integer()).into();

        let phases = self.sweep.axes.iter().map(|axis| axis.phases.value).product::<u32>();
        self.problem.rows = self.sweep.only_phase().rows();
        (self.problem.groups, self.problem.depth) = (phases, (taps * span as u32).div_ceil(phases));

        let ([_, row_stride, col_stride], is_transposed) = (filter.strides, given.is_transposed);
        let per_tap = if is_transposed { cols } else { channels };
        let tap_stride = if taps > 1 { u64::from(per_tap) * col_stride } else { 0 };
        let by_taps = View { strides: [tap_stride, row_stride, col_stride], ..filter };
        self.problem.b = if is_transposed { transposed(by_taps) } else { by_taps };
        (self.shape_of_b, self.transposed[1]) = ([taps, cols, channels], is_transposed);
        let is_ragged = span != u64::from(channels) || !(per_tap * bytes).is_multiple_of(16);
        let obstacle = match () {
            () if filter.layout != ImageLayout::Nhwc => Some("its channels are not last"),
            () if is_banded => Some("a tile has several of its groups, or part of one"),
            () if is_transposed && !is_read_transposed(filter.dtype) => {
                Some("only 16-bit and exact inputs can be read transposed")
            }
            () if is_transposed && (gated || loaded.groups > 1 || unfolding.axes > 0) => {
                Some("it is transposed, and has gates, groups or few output channels")
            }
            () if is_multistage && (is_ragged || row_stride >= FILTER_ROW_LIMIT / 2) => {
                Some("its taps are not whole k-blocks, or its rows are far apart")
            }
            () => input_tensors(&self.as_matrices(&self.problem), 1).find_map(|part| {
                if is_transposed { part.transposed() } else { part }.check().err()
            }),
        };
        let rows = u128::from(cols) << u8::from(gated);
        if let Some(reason) = obstacle {
            let address = self.extent.take(rows * u128::from(row_bytes));
            let strides = [span * u64::from(bytes), row_bytes, bytes.into()];
            self.problem.b = View { address, strides, dtype: filter.dtype, ..View::NONE };
            (self.shape_of_b[2], self.transposed[1]) = (span as u32, false);
            self.copies[1] = Some((Copied::Filter, reason));
        }
        self.excess = (given.zero_point != 0).then(|| self.extent.take(4 * rows));
        Ok(())
    }

    fn lower_weight_gradient(
        &mut self,
        planner: &Planner,
        given: &Geometry,
    ) -> Result<(), Obstacle> {
        let Problem { a: gradient, b: image, rows, depth, .. } = self.problem;
        let (bytes, as_patches) = (image.dtype.bytes() as u32, is_read_transposed(image.dtype));
        let has_tma = !planner.is_multistage();
        let unfolding = match as_patches {
            true => Unfolding::cheapest(given, &image, has_tma)?,
            false => Unfolding::whole(given)?,
        };
        let loaded = unfolding.loaded;
        let suits =
            |[rows, cols]: [u32; 2]| rows >= 64 && (cols % 64 == 0 || !as_patches || !has_tma);
        self.windows = Windows::new(&loaded, bytes, Some(planner.narrowest(0, suits)));
        let (taps, len) = (loaded.taps.value, self.windows.len);
        let span = u64::from(len).next_multiple_of((K_BLOCK_BYTES / bytes).into());
        require(u64::from(taps) * span < SIZE_LIMIT as u64 / 2, "the filter is too large")?;
        (self.loaded, self.sweep) = (loaded, sweep(&loaded, &self.windows, span as u32, given));
        self.cols = (taps - 1) * span as u32 + len;
        self.regroups = loaded.groups > 1 || taps > 1 && span != u64::from(len);
        (self.shape_of_b, self.transposed) =
            ([1, self.sweep.channels + len, depth], [as_patches; 2]);

        let outputs = Geometry::plain(given.images, given.output_pixels.value, rows);
        let reason = match as_patches {
            true => obstacle_of_image(&gradient, &outputs),
            false => unfolding.reason,
        };
        let as_it_is = Unfolding { axes: 0, copied: outputs, loaded: outputs, reason };
        self.problem.a = transposed(self.image(0, gradient, &as_it_is, !as_patches));
        self.problem.b = self.image(1, image, &unfolding, !as_patches);
        if !as_patches {
            // The last window may reach past the last channel, to columns that nothing keeps.
            self.extent.take(u128::from(len) * u128::from(self.problem.b.strides[2]));
            self.problem.b = transposed(self.problem.b);
        }
        Ok(())
    }

    /// The view, with a row for each pixel, of an image or of the copy that stands for it.
    fn image(&mut self, side: usize, view: View, unfolding: &Unfolding, by_channels: bool) -> View {
        let Some(reason) = unfolding.reason else { return view };
        let ([rows, cols], bytes) = (unfolding.shape(view.dtype), view.dtype.bytes() as u64);
        let (strides, size) = match by_channels {
            true => {
                let line = (rows * bytes).next_multiple_of(K_BLOCK_BYTES.into());
                ([0, bytes, line], u128::from(line) * u128::from(cols))
            }
            false => ([0, cols * bytes, bytes], u128::from(rows) * u128::from(cols * bytes)),
        };
        let copy =
            View { address: self.extent.take(size), strides, dtype: view.dtype, ..View::NONE };
        self.copies[side] = Some((Copied::Unfolded(unfolding.copied, copy), reason));
        copy
    }

    /// The problem whose B has the shape that its tensor maps do.
    fn as_matrices(&self, problem: &Problem) -> Problem {
        let [groups, cols, depth] = self.shape_of_b;
        Problem { groups, cols, depth, ..*problem }
    }

    /// The call as its tiles are multiplied, for weighing configurations.
    pub fn multiplied(&self, call: &Call) -> Call {
        Call { problem: Problem { cols: self.cols, ..self.problem }, ..call.clone() }
    }

    pub fn true_cols(&self) -> u32 {
        self.problem.cols
    }

    pub fn has_phases(&self) -> bool {
        self.sweep.has_phases.is_set()
    }

    pub fn is_served(&self) -> bool {
        self.regroups || self.excess.is_some() || self.copies.iter().any(Option::is_some)
    }

    /// How often the product has each byte of A, and of B.
    pub fn reuse(&self) -> [f64; 2] {
        let Geometry { taps, pixels, output_pixels, .. } = self.loaded;
        let reads =
            f64::from(taps.value) * f64::from(output_pixels.value) / f64::from(self.problem.groups);
        let of_image = (reads / f64::from(pixels.value)).max(1.0);
        if self.patches == PatchesIn::A { [of_image, 1.0] } else { [1.0, of_image] }
    }

    /// Says why a configuration cannot serve, if it is for what a convolution adds.
    pub fn admits(&self, config: &Config, variant: &Variant) -> Result<(), Obstacle> {
        let side = usize::from(self.patches == PatchesIn::A);
        require(
            self.windows.admit(config.tile[side] * config.cluster[side]),
            "the tile neither lies within a group nor is the narrowest",
        )?;
        let is_split = config.split_k > 1 || config.stream_k;
        require(
            !self.sweep.mixes_groups.is_set()
                || !(variant.is_wide() || is_split || config.spread_k > 1),
            "a tile that has several groups cannot be so large, or divide its K",
        )?;
        require(
            !self.has_phases() || !config.stream_k,
            "the K of a strided data gradient cannot be streamed",
        )?;
        require(
            !self.regroups || !(is_split || config.is_swapped()),
            "these channels need a tile of 64 rows or more, whose K is at most spread",
        )?;
        require(
            !self.transposed[0] || config.is_multistage || config.tile[1].is_multiple_of(64),
            "a weight gradient's tile has a multiple of 64 columns",
        )
    }
}

fn sweep(loaded: &Geometry, windows: &Windows, span: u32, given: &Geometry) -> Sweep {
    Sweep {
        axes: loaded.axes.map(|axis| axes::swept(&axis, loaded.is_transposed)),
        rank: loaded.rank,
        images: loaded.images,
        channels: (loaded.groups * loaded.channels.value + !windows.window.unit_mask)
            & windows.window.unit_mask,
        span: Divisor::new(span),
        window: windows.window,
        has_phases: loaded.has_phases().into(),
        mixes_groups: false.into(),
        excess: 0,
        regrouped: Regrouped::default(),
        given: Given { geometry: *given, image: View::NONE, filter: View::NONE },
    }
}

/// A clause for each thing that is not as in a plain product.
impl fmt::Display for Lowering {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_phases() {
            write!(formatter, "; the rows are in {} phases", self.problem.groups)?;
        }
        for (name, copy) in ["a", "b"].into_iter().zip(self.copies) {
            if let Some((_, reason)) = copy {
                write!(formatter, "; `{name}` is repacked first, because {reason}")?;
            }
        }
        if self.regroups {
            write!(formatter, "; the sums pass through the workspace to their columns")?;
        }
        Ok(())
    }
}
