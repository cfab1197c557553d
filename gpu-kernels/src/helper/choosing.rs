//! A router's top k and its softmax. A warp takes a token, and lane `j` keeps its choice `j`.

use super::units::address;
use crate::block::{Context, lane};
use crate::isa;
use crate::spec::launch::{MOST_EXPERTS, SERVICE_THREADS};
use evt_core::__private::OfChooseExperts::{self, *};
use evt_core::__private::{logit_of, rank_of};
use evt_core::math;

/// Of a lane, every 32nd.
const LOGITS: usize = MOST_EXPERTS as usize / 32;
/// Below any logit's rank.
const TAKEN: u32 = 0;

#[inline(always)]
pub unsafe fn run(cx: &Context) {
    let mut token = (isa::block_index() * SERVICE_THREADS + isa::thread_index()) / 32;
    isa::wait_for_previous_kernel();
    while token < cx.problem.rows {
        if cx.problem.cols <= 128 {
            choose::<4>(cx, token)
        } else {
            choose::<LOGITS>(cx, token)
        }
        token += isa::block_count() * (SERVICE_THREADS / 32);
    }
}

#[inline(always)]
unsafe fn choose<const COUNT: usize>(cx: &Context, token: u32) {
    let slot = |operand: OfChooseExperts| &cx.operands[operand as usize].slot;
    let (experts, top, mut ranks) = (cx.problem.cols, cx.problem.depth, [TAKEN; COUNT]);
    let expert = |at: usize| 32 * at as u32 + lane();
    for at in 0..COUNT {
        let logit = f32::from_bits(isa::load_global(address(
            &slot(Logits).view,
            token,
            expert(at).min(experts - 1),
        )));
        ranks[at] = if expert(at) < experts { rank_of(logit) } else { TAKEN };
    }
    let (mut own_expert, mut own_rank) = (0, TAKEN);
    for choice in 0..top {
        let (mut best, mut first) = (TAKEN, u32::MAX);
        for at in 0..COUNT {
            (best, first) = if ranks[at] > best { (ranks[at], expert(at)) } else { (best, first) };
        }
        let highest = isa::warp_max(best);
        let winner = !isa::warp_max(if best == highest { !first } else { 0 });
        for at in 0..COUNT {
            ranks[at] = if expert(at) == winner { TAKEN } else { ranks[at] };
        }
        (own_expert, own_rank) =
            if lane() == choice { (winner, highest) } else { (own_expert, own_rank) };
    }
    let greatest = logit_of(isa::shuffle_from(own_rank, 0));
    let power = |rank: u32| if rank == TAKEN { 0.0 } else { math::exp(logit_of(rank) - greatest) };
    let mut sum = power(own_rank);
    if slot(OverAll).words[0] != 0 {
        for at in 0..COUNT {
            sum += power(ranks[at]);
        }
    }
    for level in 0..5 {
        sum += f32::from_bits(isa::shuffle_xor(sum.to_bits(), 1 << level));
    }
    if lane() < top {
        isa::store_global(address(&slot(Chosen).view, token, lane()), own_expert);
        let weight = power(own_rank) * math::recip(sum);
        isa::store_global(address(&slot(Weights).view, token, lane()), weight.to_bits());
    }
    isa::sync_warp();
}
