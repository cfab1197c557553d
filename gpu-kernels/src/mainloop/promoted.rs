//! The loop over K for fp8 inputs that are promoted or block-scaled.
//!
//! fp8 wgmma drops low bits as it accumulates, so each k-block's product is made from zero in spare
//! registers and then added in f32. While one warpgroup adds, the other has the tensor cores.

use super::stages::Instruction;
use super::{Mainloop, Stages};
use crate::block::{Accumulators, Config, lane};
use crate::isa;
use crate::isa::MmaShape;
use evt_core::math::fma;

pub struct Promoted;

impl Mainloop for Promoted {
    #[inline(always)]
    unsafe fn run_cut<C: Config, const CUT: usize>(
        stages: Stages,
        results: &mut Accumulators,
        issued: impl Fn(),
    ) {
        if C::SHAPE.block_scaled && !stages.coarse_scales {
            k_blocks::<C, CUT, true>(stages, results);
        } else {
            k_blocks::<C, CUT, false>(stages, results);
        }
        issued();
    }
}

/// All that a warpgroup does between two of its products delays the second. So it reads the scales, and
/// finds and awaits the next stage, while one is running.
#[inline]
unsafe fn k_blocks<C: Config, const CUT: usize, const BY_COLUMNS: bool>(
    mut stages: Stages,
    results: &mut Accumulators,
) {
    let width = Instruction::<C, CUT, false, false>::N;
    let (rows, cols) = const { C::SHAPE.variant.cut(CUT) };
    let (len, across) = (width / 2, cols / width);
    let pieces = rows / 64 * across;
    let corner = |piece: usize| [64 * (piece / across) as u32, (width * (piece % across)) as u32];
    let mut spare = [0.0; 64];
    let product = &mut spare[..len];

    if stages.k_blocks > 0 {
        stages.wait_for_stage();
    }
    for remaining in (0..stages.k_blocks).rev() {
        let (mut scales, stage) = (Scales::default(), stages.stage.index);
        for piece in 0..pieces {
            let (sum, is_last) = (&mut results[piece * len..][..len], piece + 1 == pieces);
            stages.start_product::<Instruction<C, CUT, false, false>>(product, corner(piece));
            if piece == 0 {
                scales = Scales::read::<C, CUT>(&stages);
            }
            if is_last {
                stages.advance();
                if remaining > 0 {
                    stages.wait_for_stage();
                }
            }
            isa::wgmma_wait::<0>();
            isa::wgmma_collect(product);

            if is_last && !BY_COLUMNS {
                stages.release(stage, true);
            }
            scales.add::<C, BY_COLUMNS>(sum, product, corner(piece));
            if is_last && BY_COLUMNS {
                isa::sync_warp();
                stages.release(stage, true);
            }
        }
    }
}

/// One k-block's scales, as `source::scales` laid them out.
#[derive(Clone, Copy, Default)]
struct Scales {
    /// Of this thread's two rows in each slab.
    rows: [[f32; 2]; 2],
    /// Of each run of columns, if they are coarse.
    runs: [f32; 4],
    /// The address of this thread's first four per-column scales, if they are not.
    columns: u32,
}

impl Scales {
    #[inline(always)]
    unsafe fn read<C: Config, const CUT: usize>(stages: &Stages) -> Self {
        let mut scales = Self::default();
        if !C::SHAPE.block_scaled {
            return scales;
        }
        let (of_a, of_b) = stages.scales();
        let mine = of_a + 4 * (stages.position.slab_row() + lane() / 4);
        for at in 0..const { C::SHAPE.variant.cut(CUT).0 / 32 } {
            let row = 64 * (at / 2) + 8 * (at % 2);
            scales.rows[at / 2][at % 2] = f32::from_bits(isa::load_shared(mine + 4 * row as u32));
        }
        let runs: [u32; 4] = isa::load_shared(of_b);
        for at in 0..4 {
            scales.runs[at] = f32::from_bits(runs[at]);
        }
        Self { columns: of_b + 16 * (lane() % 4), ..scales }
    }

    /// Adds the product whose first row and column are `corner`.
    #[inline(always)]
    unsafe fn add<C: Config, const BY_COLUMNS: bool>(
        &self,
        sum: &mut [f32],
        product: &[f32],
        [row, col]: [u32; 2],
    ) {
        let rows = self.rows[row as usize / 64];
        for sixteen in 0..sum.len() / 8 {
            let col = col + 16 * sixteen as u32;
            let run = self.runs[(col / const { C::SHAPE.scale_cols() }) as usize].to_bits();
            let cols = if BY_COLUMNS { isa::load_shared(self.columns + 4 * col) } else { [run; 4] };
            for within in 0..8 {
                let (at, of_col) =
                    (8 * sixteen + within, f32::from_bits(cols[within / 4 * 2 + within % 2]));
                sum[at] = if C::SHAPE.block_scaled {
                    fma(product[at], rows[within / 2 % 2] * of_col, sum[at])
                } else {
                    sum[at] + product[at]
                };
            }
        }
    }
}
