//! Sums each token's results from its experts. A thread owns a unit of the sum and adds in a fixed order,
//! where experts that scattered their rows would need atomics.

use super::units::{Access, MOST_HELD, address, given, is_in_vectors, read_float};
use super::{for_my_share, split};
use crate::block::{Config, Context};
use crate::isa;
use crate::spec::View;
use crate::spec::launch::UNIT;
use evt_core::__private::OfCombineExperts::{self, *};
use evt_core::element::DType;
use evt_core::math::fma;

#[inline(always)]
pub unsafe fn run<C: Config>(cx: &Context) {
    let (y, d) = (&cx.operands[Y as usize].slot.view, &cx.operands[D as usize].slot.view);
    let residual = given(cx, Residual as usize).unwrap_or(d);
    let is_usual = |view| is_in_vectors(view, cx.shape.inputs.0, cx.problem.cols);
    let weights = cx.operands[Weights as usize].slot.view.dtype;
    isa::wait_for_previous_kernel();
    match (is_usual(y) & is_usual(d) & is_usual(residual), weights) {
        (true, DType::F32) => sum::<C, true>(cx, DType::F32),
        (true, _) => sum::<C, true>(cx, weights),
        (false, _) => sum::<C, false>(cx, weights),
    }
}

#[inline(always)]
unsafe fn sum<C: Config, const IN_VECTORS: bool>(cx: &Context, weights_type: DType) {
    let view = |operand: OfCombineExperts| &cx.operands[operand as usize].slot.view;
    let (y, weights) = (view(Y), View { dtype: weights_type, ..*view(Weights) });
    let (cols, top, units) = (cx.problem.cols, cx.problem.depth, cx.problem.cols.div_ceil(UNIT));
    for_my_share(u64::from(cx.problem.rows) * u64::from(units), |at| {
        let (access, at_once) =
            const { (Access::of::<C>(IN_VECTORS), Access::of::<C>(IN_VECTORS).held()) };
        let (token, unit) = split(at, units);
        let (token, col) = (token as u32, UNIT * unit);
        let mut residual = [0; _];
        if let Some(view) = given(cx, Residual as usize) {
            residual = access.load(view, token, col, cols);
        }
        let (mut sums, mut first) = ([0.0; UNIT as usize], 0);
        while first < top {
            // All the loads of a kind start before any is awaited.
            let (mut rows, mut factors, mut held) =
                ([u32::MAX; MOST_HELD], [0.0; MOST_HELD], [[0; _]; MOST_HELD]);
            for at in 0..at_once {
                let choice = (first + at as u32).min(top - 1);
                let row = isa::load_global(address(view(Positions), token, choice));
                rows[at] = if first + (at as u32) < top { row } else { u32::MAX };
                factors[at] = read_float(&weights, token, choice);
            }
            for at in 0..at_once {
                let exists = rows[at] < y.extent;
                if exists {
                    held[at] = access.load(y, rows[at], col, cols);
                }
                factors[at] = if exists { factors[at] } else { 0.0 };
            }
            for at in 0..at_once {
                let values = access.values(held[at]);
                for i in 0..sums.len() {
                    sums[i] = fma(values[i], factors[at], sums[i]);
                }
            }
            first += at_once as u32;
        }
        let residual = access.values(residual);
        for i in 0..sums.len() {
            sums[i] += residual[i];
        }
        access.store(view(D), token, col, cols, sums);
    });
}
