//! Copies A or B into a layout that TMA can read.

use super::{for_my_share, split};
use crate::block::{Config, Context};
use crate::isa::elements::load_global;
use crate::isa::sm90;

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
            if first + at < problem.depth {
                elements[at as usize] = load_global(from.at(row, first + at), bytes) as u32;
            }
        }
        let mut words = [0; 4];
        for at in 0..const { 16 / C::SHAPE.input_bytes() } {
            let byte = at * C::SHAPE.input_bytes();
            words[byte as usize / 4] |= elements[at as usize] << (byte % 4 * 8);
        }
        sm90::store_global(cx.matrix(&problem.b, group as u32).at(row, first), words);
    });
}
