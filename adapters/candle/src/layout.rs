//! Gives a view of a whole storage one tensor's layout. A launch checks that it is in bounds.

use candle_core::{Layout, Result, bail};
use evt::__private::RawView;
use evt::view::ImageLayout;

/// A size and a stride.
type Axis = (usize, usize);

/// One that the tensor lacks.
const ABSENT: Axis = (1, 0);

pub fn matrix<'a>(storage: RawView<'a>, layout: &Layout) -> Result<RawView<'a>> {
    let axis = |at: usize| (layout.dims()[at], layout.stride()[at]);
    let axes = match layout.dims() {
        [_, _] => [ABSENT, axis(0), axis(1)],
        [_, _, _] => [axis(0), axis(1), axis(2)],
        shape => bail!("expected a matrix or a batch of them, found the shape {shape:?}"),
    };
    Ok(arranged(storage, layout, axes))
}

pub fn vector<'a>(storage: RawView<'a>, layout: &Layout) -> Result<RawView<'a>> {
    let axis = |at: usize| (layout.dims()[at], layout.stride()[at]);
    let axes = match layout.dims() {
        [] => [ABSENT, ABSENT, (1, 1)],
        [_] => [ABSENT, ABSENT, axis(0)],
        [_, _] => [axis(0), ABSENT, axis(1)],
        shape => bail!("expected a vector or a batch of them, found the shape {shape:?}"),
    };
    Ok(arranged(storage, layout, axes))
}

/// A row for each pixel of `[N, C, ..]`.
pub fn image<'a>(storage: RawView<'a>, layout: &Layout) -> Result<RawView<'a>> {
    let (images, channels, pixels) = axes_of_images(layout)?;
    in_either_order(storage, layout, &[&[images], &pixels[..]].concat(), &[channels])
}

/// A row for each output channel of `[K, C, ..]`.
pub fn filter<'a>(storage: RawView<'a>, layout: &Layout) -> Result<RawView<'a>> {
    let (outputs, channels, taps) = axes_of_images(layout)?;
    in_either_order(storage, layout, &[outputs], &[&taps[..], &[channels]].concat())
}

/// A dense tensor of the same shape, whose second axis lies last.
pub fn channels_last(layout: &Layout) -> Result<Layout> {
    let (_, (channels, _), rest) = axes_of_images(layout)?;
    let mut strides = vec![layout.stride()[0], 1];
    strides.extend(rest.iter().map(|(_, stride)| stride * channels));
    Ok(Layout::new(layout.shape().clone(), strides, 0))
}

/// The first two, and the rest.
fn axes_of_images(layout: &Layout) -> Result<(Axis, Axis, Vec<Axis>)> {
    let shape = layout.dims();
    if !(3..=5).contains(&shape.len()) {
        bail!("expected images or a filter, of rank 3 to 5, found the shape {shape:?}");
    }
    let axis = |at: usize| (shape[at], layout.stride()[at]);
    Ok((axis(0), axis(1), (2..shape.len()).map(axis).collect()))
}

/// The matrix whose rows and columns are these axes, with the channels first or last.
fn in_either_order<'a>(
    storage: RawView<'a>,
    layout: &Layout,
    rows: &[Axis],
    cols: &[Axis],
) -> Result<RawView<'a>> {
    let count = |axes: &[Axis]| axes.iter().map(|(size, _)| size).product::<usize>();
    let (shape, strides) = (layout.dims(), layout.stride());
    if let (Some(row_stride), Some(col_stride)) = (one_stride(rows), one_stride(cols)) {
        let axes = [ABSENT, (count(rows), row_stride), (count(cols), col_stride)];
        return Ok(arranged(storage, layout, axes));
    }
    if !layout.is_contiguous() {
        bail!(
            "expected a tensor that is contiguous or has its channels last, found the shape \
             {shape:?} with the strides {strides:?}"
        );
    }
    let mut packed =
        arranged(storage, layout, [ABSENT, (count(rows), count(cols)), (count(cols), 1)]);
    packed.layout = ImageLayout::Nchw;
    Ok(packed)
}

/// The stride of these axes taken as one, if they have one.
fn one_stride(axes: &[Axis]) -> Option<usize> {
    let long = Vec::from_iter(axes.iter().filter(|(size, _)| *size != 1));
    let follow = long.windows(2).all(|pair| pair[0].1 == pair[1].0 * pair[1].1);
    follow.then(|| long.last().map_or(1, |(_, stride)| *stride))
}

fn arranged<'a>(mut view: RawView<'a>, layout: &Layout, axes: [Axis; 3]) -> RawView<'a> {
    view.offset = layout.start_offset();
    view.shape = axes.map(|(size, _)| size);
    view.strides = axes.map(|(_, stride)| stride);
    view
}
