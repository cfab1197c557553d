//! Has the driver encode tensor maps.

use super::driver::describe;
use crate::Error;
use cudarc::driver::sys::{self, CUtensorMapDataType as Type, CUtensorMapSwizzle as Swizzle};
use evt_kernels::isa::TensorMapSpec;
use std::ptr;

/// Fills `map`, whose type has the alignment that the driver asks for.
pub(super) fn encode(spec: &TensorMapSpec, map: &mut sys::CUtensorMap) -> Result<(), Error> {
    let failure = |reason: &str| Error::Driver {
        action: "encoding a tensor map",
        reason: format!("{reason}: {spec:?}"),
    };
    let element = match (spec.element_bytes, spec.rounds_to_tf32) {
        (1, false) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        (2, false) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        (4, false) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        (4, true) => Type::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        _ => return Err(failure("no element has this size")),
    };
    let [line, lines] = spec.box_extents;
    let swizzle = match line * spec.element_bytes {
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        _ => return Err(failure("no swizzle has the width of this box")),
    };
    let (address, layout) = (
        ptr::without_provenance_mut(spec.address as usize),
        sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
    );
    let promotion = sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    let fill = sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    let status = if let Some(axes) = &spec.axes {
        let (rank, [channels, _, images]) = (usize::from(axes.rank), spec.extents);
        let (mut extents, mut strides, mut steps) =
            ([channels; 5], [spec.stride_bytes[0]; 4], [1; 5]);
        for at in 0..rank {
            (extents[at + 1], steps[at + 1]) = (axes.sizes[at].into(), axes.steps[at].into());
            strides[at + 1] = strides[at] * extents[at + 1];
        }
        (extents[rank + 1], strides[rank]) = (images, spec.stride_bytes[1]);
        let [first, last] = [axes.first, axes.last].map(|corner| corner.map(i32::from));
        // SAFETY: each array has the length that rank 5 calls for, and the address is only recorded.
        unsafe {
            sys::cuTensorMapEncodeIm2col(
                map,
                element,
                rank as u32 + 2,
                address,
                extents.as_ptr(),
                strides.as_ptr(),
                first.as_ptr(),
                last.as_ptr(),
                line,
                lines,
                steps.as_ptr(),
                layout,
                swizzle,
                promotion,
                fill,
            )
        }
    } else {
        let (box_extents, steps) = ([line, lines, 1], [1; 3]);
        // SAFETY: each array has the length that rank 3 calls for, and the address is only recorded.
        unsafe {
            sys::cuTensorMapEncodeTiled(
                map,
                element,
                3,
                address,
                spec.extents.as_ptr(),
                spec.stride_bytes.as_ptr(),
                box_extents.as_ptr(),
                steps.as_ptr(),
                layout,
                swizzle,
                promotion,
                fill,
            )
        }
    };
    status.result().map_err(|error| failure(&describe(error)))?;
    if overreads(spec) {
        map.opaque[1] &= !(1 << 21);
    }
    Ok(())
}

/// Drivers up to CUDA 13.1 may set a bit in a small tensor's map that is safe only for tensors of
/// 128 KiB or more. CUTLASS clears it on the same condition.
fn overreads(spec: &TensorMapSpec) -> bool {
    static AFFECTED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().is_err() || version <= 13010
    });
    let ([cols, rows, groups], [row_stride, group_stride]) = (spec.extents, spec.stride_bytes);
    let span = cols * u64::from(spec.element_bytes)
        + (rows - 1) * row_stride
        + (groups - 1) * group_stride;
    span < 128 * 1024 && *AFFECTED
}
