//! The loops over K of a multistage block.

mod exact;
mod operands;
mod packed;
mod pipelined;
mod promoted;

use crate::block::{Accumulators, Config, Context, Shape, Shaped, Tile, meet_block};
use crate::isa;
use crate::load::{Copier, Staged, Staging};
use crate::schedule::WarpPosition;

/// Adds the product of the block's tile to `results`. After it the stages are free.
#[inline(always)]
#[allow(clippy::extra_unused_type_parameters, reason = "the simulator has no use for it")]
pub unsafe fn multiply<C: Config>(cx: &Context, warp: u32, results: &mut Accumulators) {
    #[cfg(target_arch = "nvptx64")]
    in_any_layout::<C>(cx, warp, results);
    #[cfg(not(target_arch = "nvptx64"))]
    simulated(cx, warp, results);
    isa::commit_copies();
    isa::await_copies::<0>();
    meet_block(cx);
}

#[cfg(not(target_arch = "nvptx64"))]
#[inline(never)]
unsafe fn simulated(cx: &Context, warp: u32, results: &mut Accumulators) {
    in_any_layout::<crate::block::AnyShape>(cx, warp, results);
}

#[inline(always)]
unsafe fn in_any_layout<S: Shaped>(cx: &Context, warp: u32, results: &mut Accumulators) {
    let (shape, tile) = (S::shape(cx), Tile::read(Tile::record_of_squad(cx, 0)));
    if tile.k_blocks == 0 {
        return;
    }
    // A tile of one slab has no room for a transposed box of A.
    let of_a = shape.transposes() && shape.variant.rows >= 64 && !shape.convolves();
    let is_fixed = shape.loads_patches(1);
    let of_a = of_a && (is_fixed || cx.schedule.a.transposed);
    match (of_a, shape.transposes() && (is_fixed || cx.schedule.b.transposed)) {
        (false, false) => run::<Staged<S, false, false>>(cx, &tile, warp, results),
        (false, true) => run::<Staged<S, false, true>>(cx, &tile, warp, results),
        (true, false) => run::<Staged<S, true, false>>(cx, &tile, warp, results),
        (true, true) => run::<Staged<S, true, true>>(cx, &tile, warp, results),
    }
}

#[inline]
unsafe fn run<L: Staging>(cx: &Context, tile: &Tile, warp: u32, results: &mut Accumulators) {
    let (shape, position) = (L::shape(cx), WarpPosition::new(cx, warp, tile));
    let mut copier = Copier::<L>::start(cx, tile, position);
    let mut k_blocks = isa::uniform(tile.k_blocks);
    let is_pipelined = !(shape.is_exact() || shape.variant.is_packed() || shape.variant.promoted);
    // That loop has no registers left for a ragged copy. Nor has it in a large tile for the addresses of
    // the ups or of patches, or for the fragments of wide warps.
    let is_cramped = shape.variant.is_large()
        && (shape.is_gated() || shape.variant.cols > 64 || shape.has_patches());
    if is_pipelined && !is_cramped {
        let smooth = isa::uniform(copier.smooth_k_blocks(k_blocks));
        if smooth != 0 {
            pipelined::run(&mut copier, smooth, results);
        }
        k_blocks -= smooth;
        if k_blocks == 0 {
            return;
        }
    }
    // The rows and columns from the warp's first to the edge.
    let left = [
        tile.end_row.saturating_sub(tile.row + position.slab_row()),
        tile.cols.saturating_sub(tile.col + position.squad() * shape.tile_cols),
    ];
    if shape.is_exact() {
        return exact::run(&mut copier, k_blocks, left, results);
    }
    let is_inside = is_pipelined || (left[0] > 0) & (left[1] > 0);
    let is_coarse = shape.block_scaled && cx.scales_are_coarse(tile.cols);
    copier.for_each_k_block(k_blocks, |copier| match () {
        () if !is_inside => {}
        () if is_pipelined => pipelined::k_block(copier, results),
        () if shape.variant.is_packed() => packed::k_block(copier, results),
        () => promoted::k_block(copier, left[1], is_coarse, results),
    });
}

/// The place among the accumulators of a slab's four sums in the `eight`-th run of eight columns.
#[inline(always)]
fn sums_at(shape: &Shape, slab: usize, eight: usize) -> usize {
    slab * shape.variant.cols / 2 + 4 * eight
}
