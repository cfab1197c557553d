//! A convolution's image, and its filter or the gradient of its outputs.

use super::memory::{check_packed, place_alone};
use super::{Checker, MAX_GROUPS, Request, SIZE_LIMIT};
use crate::Error;
use crate::convolution::{NAME, RawConvolution};
use crate::error::ensure;
use crate::input::RawInput;
use evt_core::__private::{RawView, TypeSet};
use evt_core::element::DType;
use evt_core::view::ImageLayout;
use evt_kernels::spec::{Divisor, Geometry, PatchesIn, View};

impl<'a> Checker<'a> {
    pub(super) fn convolution(&mut self, Request { a, b, .. }: Request<'a>) -> Result<(), Error> {
        let (patches, (a_type, b_type)) = (self.description.patches, self.description.inputs);
        check_input("a", a, patches == PatchesIn::A)?;
        check_input("b", b, patches == PatchesIn::B)?;
        let blocks = self.blocks;
        ensure!(blocks == 1, NAME, "its own groups", "{blocks} diagonal blocks");
        let (name, image) = if patches == PatchesIn::A { ("a", a) } else { ("b", b) };
        let raw = image.convolution.as_ref().expect("that input was found to be patches");
        let mut geometry = geometry(name, raw, &image.matrix)?;
        check_zero_point(raw, patches, a_type)?;

        let (groups, taps) = (raw.groups, geometry.taps.value as usize);
        let (pixels, outputs) = (geometry.pixels.value, geometry.output_pixels.value);
        let rows = (geometry.images as usize).saturating_mul(outputs as usize);
        let patch = taps.saturating_mul(image.matrix.shape[2] / groups);
        let [a_types, b_types] = [a_type, b_type].map(TypeSet::One);
        let output_channels = if patches == PatchesIn::A {
            let cols = filter_outputs(raw, &a.matrix, &b.matrix, taps)?;
            self.set_sizes(rows, cols, patch)?;
            self.call.problem.a = self.image("a", &a.matrix, a_types, false, pixels)?;
            let filter = self.place("b", &plainly(&b.matrix), b_types, false)?;
            self.call.problem.b = as_filter("b", &b.matrix, filter, taps)?;
            cols
        } else {
            let ([_, channels, found], mut gradient) = (a.matrix.shape, a.matrix);
            ensure!(
                !raw.is_transposed,
                NAME,
                "the forward one, for a weight gradient",
                "its transpose"
            );
            ensure!(
                found == rows && channels % groups == 0,
                "a",
                "a transposed gradient of {groups} groups of channels by {rows} pixels",
                "{channels} x {found}"
            );
            self.set_sizes(channels, patch, rows)?;
            gradient.shape.swap(1, 2);
            gradient.strides.swap(1, 2);
            self.call.problem.a = self.image("a", &gradient, a_types, false, outputs)?;
            self.call.problem.b = self.image("b", &b.matrix, b_types, false, pixels)?;
            channels
        };
        geometry.output_channels = Divisor::new((output_channels / groups) as u32);
        self.call.convolution = Some(geometry);
        Ok(())
    }

    /// Those of each image of the epilogue's matrices, if its rows are pixels.
    pub(super) fn output_pixels(&self) -> Option<u32> {
        let geometry = self.call.convolution.as_ref()?;
        (self.description.patches == PatchesIn::A).then_some(geometry.output_pixels.value)
    }

    /// As [`place`](Self::place), in any layout for images of so many `pixels`.
    pub(super) fn image(
        &mut self,
        name: &'static str,
        raw: &RawView<'a>,
        types: TypeSet,
        writes: bool,
        pixels: u32,
    ) -> Result<View, Error> {
        let layout = raw.layout;
        ensure!(
            !layout.is_reordered(),
            name,
            "an image's layout",
            "{layout:?}, which is a filter's"
        );
        check_direct(name, raw)?;
        let view = self.place(name, &plainly(raw), types, writes)?;
        in_planes(name, raw, view, [pixels as usize, raw.shape[2]])
    }
}

/// Gives a packed filter the layout of `raw`. The `taps` divide its columns.
fn as_filter(
    name: &'static str,
    raw: &RawView<'_>,
    view: View,
    taps: usize,
) -> Result<View, Error> {
    let ([_, rows, cols], layout) = (raw.shape, raw.layout);
    let fits = rows.saturating_mul(taps).max(cols) < SIZE_LIMIT;
    ensure!(fits, name, "fewer than {SIZE_LIMIT} columns, and rows times taps", "{rows} x {cols}");
    if let Some(ways) = layout.plane_channels().filter(|_| layout.is_reordered()) {
        ensure!(
            rows % ways == 0,
            name,
            "a multiple of {ways} output channels in {layout:?}",
            "{rows}"
        );
    }
    in_planes(name, raw, view, [taps, cols / taps])
}

/// The same for one that is part of no call.
pub(crate) fn filter_alone(
    name: &'static str,
    raw: &RawView<'_>,
    taps: usize,
) -> Result<View, Error> {
    check_one_matrix(name, raw)?;
    as_filter(name, raw, place_alone(name, raw)?, taps)
}

fn plainly<'a>(raw: &RawView<'a>) -> RawView<'a> {
    let mut plain = *raw;
    plain.layout = ImageLayout::Nhwc;
    plain
}

/// Gives a packed matrix the layout of `raw`, unless that is the same order.
fn in_planes(
    name: &'static str,
    raw: &RawView<'_>,
    view: View,
    [pixels, channels]: [usize; 2],
) -> Result<View, Error> {
    let (RawView { layout, dtype, .. }, bytes) = (*raw, raw.dtype.bytes() as u64);
    let Some(ways) = layout.plane_channels() else { return Ok(view) };
    check_packed(name, raw)?;
    let (together, values) = (ways / dtype.columns(), channels.saturating_mul(dtype.columns()));
    ensure!(together > 0, name, "a layout that keeps each {dtype} whole", "{layout:?}");
    ensure!(values % ways == 0, name, "a multiple of {ways} channels in {layout:?}", "{values}");
    if raw.shape.contains(&0) || !layout.is_reordered() && (pixels == 1 || channels == together) {
        return Ok(view);
    }
    let strides = [0, together as u64 * bytes, bytes];
    Ok(View { strides, extent: (channels / together) as u32, layout, ..view })
}

fn check_direct(name: &'static str, raw: &RawView<'_>) -> Result<(), Error> {
    ensure!(raw.indirect().is_none(), name, "a convolution's elements", "an array of pointers");
    Ok(())
}

fn check_one_matrix(name: &'static str, raw: &RawView<'_>) -> Result<(), Error> {
    let count = raw.shape[0];
    check_direct(name, raw)?;
    ensure!(
        count == 1,
        name,
        "one matrix, with all its images one below the other",
        "a batch of {count}"
    );
    Ok(())
}

fn check_input(name: &'static str, input: &RawInput<'_>, is_patches: bool) -> Result<(), Error> {
    let [expected, found] =
        [is_patches, !is_patches].map(|x| if x { "patches" } else { "a matrix" });
    ensure!(input.convolution.is_some() == is_patches, name, "{expected}", "{found}");
    let RawInput { scales, valid_rows, groups, gathered, order, .. } = input;
    ensure!(
        groups.is_none() && [scales, valid_rows, gathered, order].iter().all(|x| x.is_none()),
        name,
        "a plain input of a convolution",
        "one with block scales, groups, valid rows or rows to gather"
    );
    check_one_matrix(name, &input.matrix)
}

/// All but its output channels.
fn geometry(
    name: &'static str,
    raw: &RawConvolution,
    image: &RawView<'_>,
) -> Result<Geometry, Error> {
    let (RawConvolution { groups, zero_point, is_transposed, .. }, [_, rows, cols]) =
        (*raw, image.shape);
    let sized = Geometry::plain(1, 1, 1).with_axes(raw.checked_axes()?);
    let sized = sized.ok_or_else(|| Error::argument(NAME, "under 2^31 pixels and taps", "more"))?;
    let phases =
        sized.axes.iter().map(|axis| axis.stride.value as usize).fold(1, usize::saturating_mul);
    ensure!(
        !is_transposed || phases <= MAX_GROUPS,
        NAME,
        "strides whose product is at most {MAX_GROUPS}, to transpose it",
        "{phases}"
    );
    ensure!(
        rows.max(cols) < SIZE_LIMIT,
        name,
        "fewer than {SIZE_LIMIT} pixels and channels",
        "{rows} x {cols}"
    );
    let pixels = sized.pixels.value as usize;
    ensure!(
        rows % pixels == 0,
        name,
        "a row for each pixel of some images of {pixels}",
        "{rows} rows"
    );
    let fits = (1..SIZE_LIMIT).contains(&groups) && cols % groups == 0;
    ensure!(fits, NAME, "groups that divide the {cols} columns of `{name}`", "{groups}");
    Ok(Geometry {
        rank: raw.rank as u32,
        images: (rows / pixels) as u32,
        groups: groups as u32,
        channels: Divisor::new((cols / groups) as u32),
        zero_point,
        is_transposed,
        ..sized
    })
}

fn check_zero_point(raw: &RawConvolution, patches: PatchesIn, dtype: DType) -> Result<(), Error> {
    let (least, most) = match dtype {
        _ if raw.zero_point == 0 => return Ok(()),
        _ if raw.is_transposed || patches == PatchesIn::B => {
            return Err(Error::argument(NAME, "no zero point in a gradient", raw.zero_point));
        }
        DType::I8 => (-128, 127),
        DType::U8 => (0, 255),
        DType::S4x2 => (-8, 7),
        DType::U4x2 => (0, 15),
        _ => {
            return Err(Error::argument(
                NAME,
                format!("no zero point for {dtype}"),
                raw.zero_point,
            ));
        }
    };
    let found = raw.zero_point;
    ensure!(
        (least..=most).contains(&found),
        NAME,
        "a zero point from {least} to {most}",
        "{found}"
    );
    Ok(())
}

/// The columns that a filter gives the product.
fn filter_outputs(
    raw: &RawConvolution,
    image: &RawView<'_>,
    filter: &RawView<'_>,
    taps: usize,
) -> Result<usize, Error> {
    let ([_, rows, cols], channels, groups) = (filter.shape, image.shape[2], raw.groups);
    if raw.is_transposed {
        let (wanted, per_element) = (channels * image.dtype.columns(), filter.dtype.columns());
        ensure!(
            rows == wanted && cols % taps == 0,
            "b",
            "a filter of {wanted} rows, and of {taps} taps of some channels",
            "{rows} x {cols}"
        );
        return Ok((cols / taps).saturating_mul(per_element * groups));
    }
    let each = channels / groups;
    ensure!(
        rows % groups == 0 && cols == taps.saturating_mul(each),
        "b",
        "a filter of {groups} groups of rows, and of {taps} taps of {each} columns",
        "{rows} x {cols}"
    );
    Ok(rows)
}
