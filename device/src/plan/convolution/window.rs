//! The channels that each tile of a grouped convolution reads.
//!
//! A tile that has several groups multiplies all their channels, by a copy of the filter that is zero off its diagonal.
//! So a depthwise convolution costs what a dense one of 64 channels does.

use crate::plan::candidates::Planner;
use evt_kernels::spec::launch::Window;
use evt_kernels::spec::{Divisor, Geometry};

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub window: Window,
    /// The channels of the longest.
    pub len: u32,
    /// Whether each tile lies within one group.
    pub are_groups: bool,
    /// Whether every tile reads all the channels.
    is_whole: bool,
}

impl Windows {
    pub fn whole(geometry: &Geometry) -> Self {
        let (all, channels) = (Divisor::new(u32::MAX), geometry.channels);
        Self {
            window: Window { output_channels: all, channels, width: all, unit_mask: u32::MAX },
            len: geometry.groups * channels.value,
            are_groups: false,
            is_whole: true,
        }
    }

    /// For tiles of `width` output channels, or with none for tiles that read all the channels.
    pub fn new(geometry: &Geometry, element_bytes: u32, width: Option<u32>) -> Self {
        let Geometry { groups, channels, output_channels, .. } = *geometry;
        let (mut whole, unit) = (Self::whole(geometry), 16 / element_bytes);
        whole.window.unit_mask = !(unit - 1);
        let Some(width) = width.filter(|_| groups > 1) else { return whole };
        let window = Window { output_channels, width: Divisor::new(width), ..whole.window };
        let outputs = groups * output_channels.value;
        let len = |first: u32| {
            let last_group = (outputs.min(first + width) - 1) / output_channels.value;
            (last_group + 1) * channels.value - window.start(first)
        };
        // After so many, tiles lie in their groups and units as the first did.
        let period = output_channels.value as usize * unit as usize;
        let len = (0..outputs).step_by(width as usize).take(period).map(len).max().unwrap_or(0);
        Self {
            window,
            len,
            are_groups: output_channels.value.is_multiple_of(width),
            is_whole: false,
        }
    }

    /// Whether they serve a cluster's tile of so many output channels.
    pub fn admit(&self, outputs: u32) -> bool {
        let is_within =
            self.are_groups && self.window.output_channels.value.is_multiple_of(outputs);
        self.is_whole || is_within || outputs == self.window.width.value
    }
}

impl Planner<'_> {
    /// The least that a tile which `suits` has of rows (side 0) or of columns (side 1).
    pub fn narrowest(&self, side: usize, suits: impl Fn([u32; 2]) -> bool) -> u32 {
        let sizes: Vec<_> = match self.is_multistage() {
            true => self.multistage_tiles().collect(),
            false => self.weighed_tiles().map(|tile| tile.size).collect(),
        };
        sizes.into_iter().filter(|&size| suits(size)).map(|size| size[side]).min().unwrap_or(64)
    }
}
