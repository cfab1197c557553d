//! Tensor maps, and the geometry of the boxes that TMA moves.

use super::report::{Checked, Report, require};
use super::shared::{CHUNK, SharedMemory, Span, swizzle};
use crate::isa::{TensorMap, TensorMapSpec};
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
    ];
    for (holds, rule) in rules {
        require!(holds, InvalidLaunch, "in a tensor map {rule}, but this is {spec:?}");
    }
    let mut words = [0; 16];
    words[..4].copy_from_slice(&[MAGIC, address, element_bytes.into(), rounds_to_tf32.into()]);
    words[4..7].copy_from_slice(&extents);
    words[7..9].copy_from_slice(&stride_bytes);
    words[9..11].copy_from_slice(&box_extents.map(u64::from));
    Ok(TensorMap(bytemuck::cast(words)))
}

/// # Safety
///
/// `map` is null or the address of 128 readable bytes.
pub unsafe fn decode_tensor_map(map: u64) -> Checked<TensorMapSpec> {
    require!(map != 0 && map.is_multiple_of(16), Misaligned, "a tensor map at {map:#x}");
    // SAFETY: by the contract, and the alignment is checked.
    let words = unsafe { std::ptr::with_exposed_provenance::<[u64; 16]>(map as usize).read() };
    require!(words[0] == MAGIC, Misuse, "this tensor map is not from `encode_tensor_map`");
    Ok(TensorMapSpec {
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
    at: [i64; 3],
    offset: u32,
    clips: bool,
}

impl TensorBox {
    pub fn new(spec: TensorMapSpec, at: [u32; 3], offset: u32, clips: bool) -> Checked<Self> {
        let at = at.map(|coordinate| i64::from(coordinate.cast_signed()));
        let start = at[0] * i64::from(spec.element_bytes);
        require!(start % 16 == 0, Misaligned, "the box at {at:?} starts {start} bytes into a line");
        require!(offset.is_multiple_of(128), Misaligned, "a box at shared offset {offset:#x}");
        Ok(Self { spec, at, offset, clips })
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
        let (start, outer) =
            (self.at[0] * element_bytes, [self.at[1] + i64::from(line), self.at[2]]);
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
