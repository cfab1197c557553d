//! Copies A or B into a layout that TMA can read.

use super::{for_my_share, split};
use crate::block::{Config, Context};
use crate::isa;
use crate::isa::elements::{load_global, round_to_tf32};
use evt_core::element::DType;

/// Each thread collects 16 bytes of a row, with zeros past its end.
#[inline]
pub unsafe fn repack<C: Config>(cx: &Context) {
    let (problem, bytes) = (cx.problem, C::SHAPE.input_bytes());
    let per_unit = 16 / bytes;
    let units = problem.depth.div_ceil(per_unit);
    // Neighbouring threads follow whichever of the source's axes is denser.
    let down_rows = problem.rows > 1 && problem.a.strides[1] < problem.a.strides[2];
    let (inner, outer) = if down_rows { (problem.rows, units) } else { (units, problem.rows) };
    for_my_share(u64::from(problem.groups) * u64::from(outer) * u64::from(inner), |at| {
        let (rest, inner) = split(at, inner);
        let (group, outer) = split(rest, outer);
        let (row, first) =
            if down_rows { (inner, outer * per_unit) } else { (outer, inner * per_unit) };
        let from = cx.matrix(&problem.a, group as u32);
        let mut elements = [0; 16];
        for at in 0..const { 16 / C::SHAPE.input_bytes() } {
            let mut col = first + at;
            if C::SHAPE.variant.is_packed() && problem.a_cols != 0 && col < problem.depth {
                col = isa::load_global(problem.a_cols + 4 * u64::from(col));
            }
            if col < problem.depth {
                let bits = load_global(from.at(row, col), bytes);
                let is_tf32 = C::SHAPE.inputs.0 == DType::Tf32;
                elements[at as usize] = if is_tf32 { round_to_tf32(bits) } else { bits } as u32;
            }
        }
        let mut words = [0; 4];
        for at in 0..const { 16 / C::SHAPE.input_bytes() } {
            let byte = at * C::SHAPE.input_bytes();
            words[byte as usize / 4] |= elements[at as usize] << (byte % 4 * 8);
        }
        isa::store_global(cx.matrix(&problem.b, group as u32).at(row, first), words);
    });
}
