//! Tensor maps, and the geometry of the boxes that TMA moves.

use super::report::{Checked, Report, require};
use super::shared::{CHUNK, SharedMemory, Span, swizzle};
use crate::isa::{ImageAxes, TensorMap, TensorMapSpec};
use std::ops::Range;

/// The first word of a map, which tells it from other bytes.
const MAGIC: u64 = u64::from_le_bytes(*b"simtmap1");

/// The simulator's `cuTensorMapEncodeTiled`. Its maps mean nothing to a GPU.
///
/// # Errors
///
/// Whatever the driver would refuse, as [`InvalidLaunch`](super::Problem::InvalidLaunch).
pub fn encode_tensor_map(spec: &TensorMapSpec) -> Result<TensorMap, Report> {
    let TensorMapSpec {
        address,
        element_bytes,
        rounds_to_tf32,
        extents,
        stride_bytes,
        box_extents,
        axes,
    } = *spec;
    let line_bytes = u64::from(box_extents[0]) * u64::from(element_bytes);
    let rules = [
        (address != 0 && address.is_multiple_of(16), "the address is a nonzero multiple of 16"),
        (matches!(element_bytes, 1 | 2 | 4), "an element is 1, 2 or 4 bytes"),
        (!rounds_to_tf32 || element_bytes == 4, "tf32 elements are 4 bytes"),
        (extents.iter().all(|extent| (1..=1 << 32).contains(extent)), "extents are 1 to 2^32"),
        (
            stride_bytes.iter().all(|stride| stride.is_multiple_of(16)),
            "strides are multiples of 16",
        ),
        (stride_bytes.iter().all(|&stride| stride < 1 << 40), "strides are below 2^40"),
        (box_extents.iter().all(|extent| (1..=256).contains(extent)), "box extents are 1 to 256"),
        (matches!(line_bytes, 32 | 64 | 128), "a line of the box is 32, 64 or 128 bytes"),
        (axes.is_none_or(|axes| are_valid(&axes, extents[1])), "the axes are within their limits"),
    ];
    for (holds, rule) in rules {
        require!(holds, InvalidLaunch, "in a tensor map {rule}, but this is {spec:?}");
    }
    let mut words = [0; 16];
    words[..4].copy_from_slice(&[MAGIC, address, element_bytes.into(), rounds_to_tf32.into()]);
    words[4..7].copy_from_slice(&extents);
    words[7..9].copy_from_slice(&stride_bytes);
    words[9..11].copy_from_slice(&box_extents.map(u64::from));
    words[11..15].copy_from_slice(&axes.map_or([0; 4], bytemuck::cast));
    Ok(TensorMap(bytemuck::cast(words)))
}

fn are_valid(axes: &ImageAxes, pixels: u64) -> bool {
    let is_valid = |at: usize| {
        let limit = 1 << (ImageAxes::bits(axes.rank.into()) - 1);
        let fits = |corner: i16| (-limit..limit).contains(&i32::from(corner));
        let is_stepped = (1..=ImageAxes::MOST_STEP).contains(&axes.steps[at].into());
        fits(axes.first[at]) && fits(axes.last[at]) && is_stepped && corners(axes, at) > 0
    };
    let covered: u64 = axes.sizes.iter().take(axes.rank.into()).map(|&x| u64::from(x)).product();
    (1..=3).contains(&axes.rank) && (0..3).all(is_valid) && covered == pixels
}

/// How many there are along an axis.
fn corners(axes: &ImageAxes, at: usize) -> i64 {
    let between =
        i64::from(axes.sizes[at]) - 1 + i64::from(axes.last[at]) - i64::from(axes.first[at]);
    between.div_euclid(axes.steps[at].into()) + 1
}

/// # Safety
///
/// `map` is null or the address of 128 readable bytes.
pub unsafe fn decode_tensor_map(map: u64) -> Checked<TensorMapSpec> {
    require!(map != 0 && map.is_multiple_of(16), Misaligned, "a tensor map at {map:#x}");
    // SAFETY: by the contract, and the alignment is checked.
    let words = unsafe { std::ptr::with_exposed_provenance::<[u64; 16]>(map as usize).read() };
    require!(words[0] == MAGIC, Misuse, "this tensor map is not from `encode_tensor_map`");
    let axes: ImageAxes = bytemuck::cast([words[11], words[12], words[13], words[14]]);
    Ok(TensorMapSpec {
        axes: (axes.rank != 0).then_some(axes),
        address: words[1],
        element_bytes: words[2] as u32,
        rounds_to_tf32: words[3] != 0,
        extents: [words[4], words[5], words[6]],
        stride_bytes: [words[7], words[8]],
        box_extents: [words[9] as u32, words[10] as u32],
    })
}

/// One box of a tensor, and its place in a block's window.
#[derive(Clone, Copy)]
pub struct TensorBox {
    pub spec: TensorMapSpec,
    /// By an im2col map, the second counts the corners of all the images.
    at: [i64; 3],
    offsets: [i64; 3],
    offset: u32,
    clips: bool,
}

impl TensorBox {
    pub fn new(spec: TensorMapSpec, at: [u32; 3], offset: u32, clips: bool) -> Checked<Self> {
        let at = at.map(|coordinate| i64::from(coordinate.cast_signed()));
        let start = at[0] * i64::from(spec.element_bytes);
        require!(start % 16 == 0, Misaligned, "the box at {at:?} starts {start} bytes into a line");
        require!(offset.is_multiple_of(128), Misaligned, "a box at shared offset {offset:#x}");
        Ok(Self { spec, at, offsets: [0; 3], offset, clips })
    }

    pub fn tiled(self) -> Checked<Self> {
        require!(self.spec.axes.is_none(), Misuse, "a tiled copy by an im2col map");
        Ok(self)
    }

    /// The same channels, as an im2col copy takes them.
    pub fn of_patches(mut self, rank: u32, corner: [u32; 4], offsets: [u32; 3]) -> Checked<Self> {
        let axes = self.spec.axes.filter(|axes| u32::from(axes.rank) == rank);
        require!(axes.is_some(), Misuse, "an im2col copy of {rank} axes by another kind of map");
        self.at[1] = corner[3].into();
        for (axes, at) in
            axes.iter().flat_map(|axes| (0..rank as usize).rev().map(move |at| (axes, at)))
        {
            let from_first = i64::from(corner[at].cast_signed()) - i64::from(axes.first[at]);
            let (step, count) = (i64::from(axes.steps[at]), corners(axes, at));
            let is_corner = from_first % step == 0 && (0..count).contains(&(from_first / step));
            require!(is_corner, Misuse, "{corner:?} is no corner of {axes:?}");
            require!(offsets[at] >> ImageAxes::bits(rank) == 0, Misuse, "offsets of {offsets:?}");
            (self.at[1], self.offsets[at]) =
                (self.at[1] * count + from_first / step, offsets[at].into());
        }
        Ok(self)
    }

    /// A line's coordinates along the two outer dimensions, unless it is padding.
    fn outer(&self, line: u32) -> Option<[i64; 2]> {
        let mut number = self.at[1] + i64::from(line);
        let Some(axes) = &self.spec.axes else { return Some([number, self.at[2]]) };
        let (mut pixel, mut inner_pixels) = (0, 1);
        for at in 0..axes.rank.into() {
            let (count, size) = (corners(axes, at), i64::from(axes.sizes[at]));
            let corner = i64::from(axes.first[at]) + number % count * i64::from(axes.steps[at]);
            let place =
                Some(corner + self.offsets[at]).filter(|place| (0..size).contains(place))?;
            pixel += place * inner_pixels;
            (number, inner_pixels) = (number / count, inner_pixels * size);
        }
        Some([pixel, number])
    }

    pub fn starts_before_tensor(&self) -> bool {
        self.at.iter().any(|&coordinate| coordinate < 0)
    }

    pub fn lines(&self) -> Range<u32> {
        0..self.spec.box_extents[1]
    }

    pub fn line_bytes(&self) -> u32 {
        self.spec.box_extents[0] * self.spec.element_bytes
    }

    /// Where the chunk that starts `byte` bytes into `line` lies in shared memory.
    pub fn span(&self, shared: &SharedMemory, line: u32, byte: u32) -> Checked<Span> {
        let width = self.line_bytes();
        shared.span(swizzle(self.offset + line * width + byte, width), CHUNK)
    }

    /// The bytes of `line` that lie inside the tensor, if any do, and the address of the first.
    pub fn inside(&self, line: u32) -> Option<(Range<usize>, u64)> {
        let TensorMapSpec { address, extents, stride_bytes, .. } = self.spec;
        let element_bytes = i64::from(self.spec.element_bytes);
        let (start, outer) = (self.at[0] * element_bytes, self.outer(line)?);
        let mut bytes = 0..i64::from(self.line_bytes());
        if self.clips {
            bytes = (-start).max(0)..bytes.end.min(extents[0] as i64 * element_bytes - start);
            if bytes.is_empty() || (0..2).any(|i| !(0..extents[i + 1] as i64).contains(&outer[i])) {
                return None;
            }
        }
        let address = (0..2).fold(address.wrapping_add_signed(start + bytes.start), |sum, i| {
            sum.wrapping_add(stride_bytes[i].wrapping_mul(outer[i] as u64))
        });
        Some((bytes.start as usize..bytes.end as usize, address))
    }
}
