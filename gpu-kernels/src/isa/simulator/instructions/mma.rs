//! The matrix instruction of one warp.

use super::{require_whole_warp, together};
use crate::isa::MmaType;
use crate::isa::simulator::{
    machine::Machine,
    matrices::{Operand, WARP_ROWS, multiply},
    report::require,
};
use evt_core::__private::Target;

const COLUMNS: usize = 8;

#[track_caller]
pub unsafe fn mma(types: (MmaType, MmaType), sums: [f32; 4], a: [u32; 4], b: [u32; 2]) -> [f32; 4] {
    use MmaType::*;
    let product = |machine: &mut Machine| {
        require_whole_warp(machine)?;
        let exists = match types.0 {
            E4m3 | E5m2 => machine.target >= Target::Sm89,
            S4 | U4 => machine.target < Target::Sm90,
            _ => true,
        };
        require!(exists, Misuse, "{} has no mma of {types:?}", machine.target.name());
        let warp = machine.warp();
        let operand = |element, lines, first: usize| {
            let operand = Operand { descriptor: 0, element, mn_major: false, lines: 0..lines };
            operand.of_registers(|lane, register| warp.settled[lane][first + register])
        };
        let (a, b) = (operand(types.0, WARP_ROWS, 0), operand(types.1, COLUMNS, 4));
        multiply(&a, &b, COLUMNS, &mut warp.product);
        Ok(())
    };
    together("mma.sync", [a[0], a[1], a[2], a[3], b[0], b[1]], product, |machine| {
        let lane = machine.lane();
        Ok(std::array::from_fn(|at| {
            let (row, col) = (lane / 4 + at / 2 * 8, lane % 4 * 2 + at % 2);
            let product = machine.warp().product[row * COLUMNS + col];
            match types.0 {
                S8 | U8 | S4 | U4 => {
                    f32::from_bits(sums[at].to_bits().wrapping_add_signed(product as i32))
                }
                _ => sums[at] + product,
            }
        }))
    })
}
