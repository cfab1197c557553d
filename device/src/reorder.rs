//! Filters in the order that CUTLASS's interleaved convolutions read.

use crate::Error;
use crate::check::filter_alone;
use crate::cpu::read;
use crate::error::ensure;
use evt_core::element::Element;
use evt_core::view::{Host, MatRef};
use evt_kernels::spec::{Divisor, Geometry, reordered_place};

/// The `filter`, of so many `taps` and in any layout, as CUTLASS's `reorder_convK` leaves it.
///
/// That is `[C / ways, taps, K, ways]`, with each run of `ways` output channels in another order. A convolution
/// takes it as [`Reordered32`](evt_core::view::ImageLayout::Reordered32) or `Reordered64`.
///
/// # Errors
///
/// [`Error::Argument`] unless `ways` is 32 or 64, and divides both the output channels and the input ones.
pub fn reorder_filter<T: Element>(
    filter: MatRef<'_, T, Host>,
    taps: usize,
    ways: usize,
) -> Result<Vec<T>, Error> {
    let (raw, per_element, name) = (filter.into_raw(), T::DTYPE.columns(), "filter");
    let [_, rows, cols] = raw.shape;
    ensure!(matches!(ways, 32 | 64), "ways", "32 or 64", "{ways}");
    ensure!(per_element <= 2, name, "elements of 4 bits or more", "bits");
    ensure!(
        taps > 0 && cols % taps == 0,
        "taps",
        "a divisor of the filter's {cols} columns",
        "{taps}"
    );
    let view = filter_alone(name, &raw, taps)?;
    let (channels, together) = (cols / taps, ways / per_element);
    let values = channels * per_element;
    ensure!(
        rows % ways == 0 && values % ways == 0,
        name,
        "multiples of {ways} output and input channels",
        "{rows} and {values}"
    );
    let geometry = Geometry {
        taps: Divisor::new(taps as u32),
        output_channels: Divisor::new(rows as u32),
        ..Geometry::plain(1, 1, channels as u32)
    };
    let mut reordered = Vec::new();
    reordered.try_reserve_exact(rows * cols).map_err(|_| {
        Error::argument(name, "one that fits in memory", format!("{rows} x {cols}"))
    })?;
    reordered.resize(rows * cols, T::zeroed());
    for row in 0..rows {
        let place = reordered_place(row as u32, ways as u32) as usize;
        for (tap, channel) in (0..cols).map(|col| (col / channels, col % channels)) {
            let value = (channel * per_element) as u32;
            let (address, _) = geometry.weight(&view, row as u32, tap as u32, value);
            let line = (channel / together * taps + tap) * rows + place;
            // SAFETY: the view was checked to lie in host memory that is borrowed, and this is one of its elements.
            reordered[line * together + channel % together] = unsafe { read(address) };
        }
    }
    Ok(reordered)
}
