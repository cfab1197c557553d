//! What a caller says of a convolution.

use crate::Error;
use crate::error::ensure;
use evt_kernels::spec::{Axis, Divisor};

/// An axis with its padding is shorter than this, so that sums of its places fit an `i32`.
const AXIS_LIMIT: usize = 1 << 30;
/// What errors call it.
pub(crate) const NAME: &str = "convolution";

/// The geometry of a convolution along one to three axes, for [`patches`](crate::InputExt::patches). Arrays
/// have the outermost axis first, as in `[height, width]`.
///
/// With `x` a matrix of pixels by channels, `w` one of output channels by taps and a group's channels, and `dy`
/// one of output pixels by output channels:
///
/// | to get | A | B |
/// |---|---|---|
/// | the convolution | `x.patches(convolution)` | `w` |
/// | the gradient of `x` | `dy.patches(convolution.transposed())` | `w` |
/// | the gradient of `w` | `dy.t()` | `x.patches(convolution)` |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Convolution<const RANK: usize>(pub(crate) RawConvolution);

impl<const RANK: usize> Convolution<RANK> {
    /// That of a `filter` of these sizes over each `image`, with a stride of 1 and no padding.
    pub fn new(image: [usize; RANK], filter: [usize; RANK]) -> Self {
        const { assert!(1 <= RANK && RANK <= 3, "a convolution has one, two or three axes") };
        let axes = [RawAxis { size: 1, taps: 1, stride: 1, dilation: 1, padding: [0; 2] }; 3];
        let plain =
            RawConvolution { rank: RANK, axes, groups: 1, zero_point: 0, is_transposed: false };
        Self(plain).with(image, |axis, x| axis.size = x).with(filter, |axis, x| axis.taps = x)
    }

    fn with(mut self, values: [usize; RANK], set: impl Fn(&mut RawAxis, usize)) -> Self {
        self.0.axes.iter_mut().zip(values).for_each(|(axis, value)| set(axis, value));
        self
    }

    /// The pixels from one patch to the next.
    pub fn stride(self, stride: [usize; RANK]) -> Self {
        self.with(stride, |axis, x| axis.stride = x)
    }

    /// The pixels from one tap of the filter to the next.
    pub fn dilation(self, dilation: [usize; RANK]) -> Self {
        self.with(dilation, |axis, x| axis.dilation = x)
    }

    /// So many zeros at both ends of each axis.
    pub fn padding(self, padding: [usize; RANK]) -> Self {
        self.uneven_padding(padding, padding)
    }

    /// So many zeros before each axis, and so many after.
    pub fn uneven_padding(self, before: [usize; RANK], after: [usize; RANK]) -> Self {
        let signed = |x: usize| i64::try_from(x).unwrap_or(i64::MAX);
        self.with(before, |axis, x| axis.padding[0] = signed(x))
            .with(after, |axis, x| axis.padding[1] = signed(x))
    }

    /// Divides the image's channels and the output channels into groups that do not meet.
    pub fn groups(mut self, groups: usize) -> Self {
        self.0.groups = groups;
        self
    }

    /// What stands for zero in an image of integers, and so in its padding. The sums are of each value less this,
    /// exactly. Only the forward convolution takes one.
    pub fn input_zero_point(mut self, zero_point: i32) -> Self {
        self.0.zero_point = zero_point;
        self
    }

    /// The convolution from the output back to the image, with the same filter: its data gradient.
    pub fn transposed(mut self) -> Self {
        self.0.is_transposed = !self.0.is_transposed;
        self
    }

    /// The sizes of each image of the result.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`], which names the axis, if there is no such convolution.
    pub fn output(&self) -> Result<[usize; RANK], Error> {
        let axes = self.0.checked_axes()?;
        Ok(std::array::from_fn(|at| axes[RANK - 1 - at].outputs.value as usize))
    }
}

/// A [`Convolution`] with its rank erased. Nothing here has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as the methods that set them")]
pub struct RawConvolution {
    pub rank: usize,
    /// The first `rank` count.
    pub axes: [RawAxis; 3],
    pub groups: usize,
    pub zero_point: i32,
    pub is_transposed: bool,
}

/// One axis of the forward convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as the methods that set them")]
pub struct RawAxis {
    pub size: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after. The second may be negative, which leaves the last pixels out.
    pub padding: [i64; 2],
}

impl RawConvolution {
    /// The innermost first.
    pub(crate) fn checked_axes(&self) -> Result<[Axis; 3], Error> {
        let names: &[_] = match self.rank {
            1 => &["length"],
            2 => &["height", "width"],
            3 => &["depth", "height", "width"],
            rank => return Err(Error::argument(NAME, "1 to 3 axes", rank)),
        };
        let mut axes = [Axis::plain(1); 3];
        for (at, (raw, name)) in self.axes.iter().zip(names).enumerate() {
            let (mut axis, size) = (raw.checked(name)?, Divisor::new(raw.size as u32));
            if self.is_transposed {
                (axis.size, axis.outputs) = (axis.outputs.value, size);
            }
            axes[self.rank - 1 - at] = axis;
        }
        Ok(axes)
    }
}

impl RawAxis {
    fn checked(&self, name: &str) -> Result<Axis, Error> {
        let Self { size, taps, stride, dilation, padding: [before, after] } = *self;
        let parts = [
            ("an image", size),
            ("a filter", taps),
            ("a stride", stride),
            ("a dilation", dilation),
        ];
        for (part, value) in parts {
            let fits = (1..AXIS_LIMIT).contains(&value);
            ensure!(fits, NAME, "{part} from 1 to under 2^30 along the {name}", "{value}");
        }
        let fits = stride.saturating_mul(dilation) < AXIS_LIMIT;
        ensure!(
            fits,
            NAME,
            "a stride times a dilation under 2^30 along the {name}",
            "{stride} and {dilation}"
        );
        let to_the_end = i128::from(before) + size as i128;
        let padded = to_the_end + i128::from(after);
        ensure!(
            before >= 0 && padded.max(to_the_end) < AXIS_LIMIT as i128,
            NAME,
            "padding of 0 or more that leaves the {name} under 2^30",
            "{before} and {after}"
        );
        let reach = (taps as i128 - 1) * dilation as i128 + 1;
        ensure!(
            reach <= padded,
            NAME,
            "a filter that fits the {name}, which with its padding is {padded}",
            "{taps} taps that reach over {reach}"
        );
        Ok(Axis {
            size: size as u32,
            outputs: Divisor::new(((padded - reach) / stride as i128 + 1) as u32),
            taps: Divisor::new(taps as u32),
            stride: Divisor::new(stride as u32),
            dilation: dilation as u32,
            padding: before as u32,
        })
    }
}
