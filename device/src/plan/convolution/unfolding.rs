//! Whether an image is copied first, and with how much of each patch.
//!
//! A copy that is *unfolded* along the inner axes has their outputs as its pixels, and their taps as more channels.
//! That fills k-blocks where channels are few, and takes an axis out of TMA's limits.

use super::axes::suit_tma;
use crate::check::SIZE_LIMIT;
use crate::plan::maps::{Obstacle, Tensor};
use evt_core::element::DType;
use evt_core::view::ImageLayout;
use evt_kernels::spec::launch::K_BLOCK_BYTES;
use evt_kernels::spec::{Axis, Divisor, Geometry, View};

/// What a byte of the copy costs to write and to read, in results' k-blocks.
const COPIED_BYTE: f64 = 8.0;
/// A narrower product is bound by its loads, and so takes as long as one of so many columns.
const LEAST_COLS: f64 = 100.0;

const TOO_LARGE: Obstacle = "the copy that the image needs would have 2^31 pixels or 2^28 channels";

pub struct Unfolding {
    /// How many are unfolded.
    pub axes: usize,
    /// The convolution whose patches the copy is, and the one that is then left to do.
    pub copied: Geometry,
    pub loaded: Geometry,
    /// Why there is a copy, if there is.
    pub reason: Option<Obstacle>,
}

/// Why the loaders cannot read an image where it lies.
pub fn obstacle_of_image(view: &View, geometry: &Geometry) -> Option<Obstacle> {
    let (channels, row_stride) = (geometry.groups * geometry.channels.value, view.strides[1]);
    match () {
        () if view.layout != ImageLayout::Nhwc => Some("its channels are not last"),
        () if !(channels as usize * view.dtype.bytes()).is_multiple_of(16) => {
            Some("its channels are not a multiple of 16 bytes")
        }
        () if row_stride >> 32 != 0
            || (row_stride * u64::from(geometry.pixels.value)) >> 40 != 0 =>
        {
            Some("its pixels are far apart")
        }
        () => Tensor::new(view, 1, 2, channels).check().err(),
    }
}

impl Unfolding {
    /// `None` if it would be too large. The copy has the padding of an image whose zero point is not 0.
    fn new(given: &Geometry, count: usize, obstacle: Option<Obstacle>) -> Option<Self> {
        let (mut copied, mut loaded, mut is_padded) = (given.axes, given.axes, false);
        for (at, axis) in given.axes.iter().enumerate() {
            if at < count {
                loaded[at] = Axis::plain(axis.outputs.value);
                continue;
            }
            copied[at] = Axis::plain(axis.size);
            if given.zero_point != 0 {
                let reach = (axis.outputs.value - 1) * axis.stride.value
                    + (axis.taps.value - 1) * axis.dilation
                    + 1;
                if axis.padding > 0 || reach > axis.size {
                    copied[at] =
                        Axis { outputs: Divisor::new(reach), padding: axis.padding, ..copied[at] };
                    (loaded[at], is_padded) = (Axis { size: reach, padding: 0, ..*axis }, true);
                }
            }
        }
        let copied = Geometry {
            is_transposed: given.is_transposed && count > 0,
            ..given.with_axes(copied)?
        };
        let channels = given.channels.value.checked_mul(copied.taps.value)?;
        let loaded = Geometry { channels: Divisor::new(channels), ..given.with_axes(loaded)? };
        let reason = match () {
            () if count > 0 => Some("its channels are few, or its geometry is past TMA's limits"),
            () if is_padded => Some("its padding holds a zero point"),
            () => obstacle,
        };
        let rows = u64::from(given.images) * u64::from(loaded.pixels.value);
        let fits =
            rows < SIZE_LIMIT as u64 && u64::from(channels) * u64::from(given.groups) < 1 << 28;
        fits.then_some(Self { axes: count, copied, loaded, reason })
    }

    /// The whole matrix of patches.
    pub fn whole(given: &Geometry) -> Result<Self, Obstacle> {
        let whole = Self::new(given, given.rank as usize, None).ok_or(TOO_LARGE)?;
        Ok(Self { reason: Some("only 16-bit and exact inputs can be read transposed"), ..whole })
    }

    /// The choice sets the order of each sum, so the number of images has no say in it.
    pub fn cheapest(given: &Geometry, image: &View, has_tma: bool) -> Result<Self, Obstacle> {
        let obstacle = obstacle_of_image(image, given);
        let all = (0..=given.rank as usize).filter_map(|count| Self::new(given, count, obstacle));
        let cost = |x: &Self| (x.copied.has_phases(), x.cost(image.dtype) as u64);
        all.filter(|x| !has_tma || suit_tma(&x.loaded)).min_by_key(cost).ok_or(TOO_LARGE)
    }

    /// Of one image.
    fn cost(&self, dtype: DType) -> f64 {
        let Geometry {
            axes, groups, channels, output_channels, pixels, output_pixels, taps, ..
        } = self.loaded;
        let (bytes, outputs) =
            (f64::from(channels.value) * dtype.bytes() as f64, f64::from(output_channels.value));
        let groups_in_tile = (64.0 / outputs).clamp(1.0, groups.into());
        let strides = axes.iter().map(|axis| f64::from(axis.stride.value)).product();
        let phases = if self.loaded.is_transposed { strides } else { 1.0 };
        let k_blocks = f64::from(taps.value) / phases
            * (groups_in_tile * bytes / f64::from(K_BLOCK_BYTES)).ceil();
        let results =
            f64::from(output_pixels.value) * (outputs * f64::from(groups)).max(LEAST_COLS);
        let copied = f64::from(pixels.value) * (bytes * f64::from(groups)).max(16.0);
        k_blocks * results + self.reason.map_or(0.0, |_| COPIED_BYTE * copied)
    }

    /// The copy's pixels, and its channels in whole units of 16 bytes.
    pub fn shape(&self, dtype: DType) -> [u64; 2] {
        shape_of_patches(&self.copied, dtype).map(u64::from)
    }
}

/// The rows of a geometry's patches, and the columns of all its groups in whole units of 16 bytes.
pub fn shape_of_patches(geometry: &Geometry, dtype: DType) -> [u32; 2] {
    let cols = geometry.groups * geometry.taps.value * geometry.channels.value;
    [
        geometry.images * geometry.output_pixels.value,
        cols.next_multiple_of(16 / dtype.bytes() as u32),
    ]
}
