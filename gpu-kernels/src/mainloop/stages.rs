//! A warpgroup's way through the stages, and the wgmma instructions that read them.

use crate::block::{Barrier, Config, Context, Cursor, Tile, lane};
use crate::isa;
use crate::isa::{MmaShape, MmaType};
use crate::schedule::WarpPosition;
use crate::source::scales;
use crate::spec::launch::{K_BLOCK_BYTES, PlainLoads};
use core::marker::PhantomData;

/// One wgmma covers 32 bytes of K.
const SLICES: u32 = K_BLOCK_BYTES / 32;

/// An instruction, repeated down its first operand.
pub trait Product: MmaShape {
    /// Of 64 rows each.
    const RUNS: usize;
    /// From one run's accumulators to the next's.
    const STRIDE: usize;
}

/// The instruction for a cut of a variant, and for whether A and B are transposed.
pub struct Instruction<C, const CUT: usize, const A: bool, const B: bool>(PhantomData<C>);

impl<C: Config, const CUT: usize, const A: bool, const B: bool> MmaShape
    for Instruction<C, CUT, A, B>
{
    const N: usize = match C::SHAPE.variant.cut(CUT) {
        (_, 192) if C::SHAPE.variant.promoted => 96,
        (_, 129..) if C::SHAPE.variant.promoted => 128,
        (_, cols) => cols,
    };
    const TYPES: (MmaType, MmaType) = C::SHAPE.mma_types();
    const TRANSPOSED: (bool, bool) = (A, B);
}

impl<C: Config, const CUT: usize, const A: bool, const B: bool> Product
    for Instruction<C, CUT, A, B>
{
    const RUNS: usize = C::SHAPE.variant.cut(CUT).0 / 64;
    const STRIDE: usize = C::SHAPE.variant.cols / 2;
}

/// Describes slice `slice` of an operand, from its row `row`, in the 128-byte swizzle. `tile` is
/// the operand's address in units of 16 bytes.
#[inline(always)]
fn descriptor(tile: u32, row: u32, slice: u32, transposed: bool) -> u64 {
    const EIGHT_LINES: u64 = 8 * K_BLOCK_BYTES as u64 / 16;
    const SWIZZLE_128_BYTES: u64 = 1 << 62;
    // Transposed, a slice is 16 lines, and the next 64 rows are a box of 64 lines further on.
    let (slice_bytes, next_box) =
        if transposed { (16 * K_BLOCK_BYTES, 64 * K_BLOCK_BYTES / 16) } else { (32, 1) };
    let low = tile + (row * K_BLOCK_BYTES + slice * slice_bytes) / 16 + (next_box << 16);
    u64::from(low) | EIGHT_LINES << 32 | SWIZZLE_128_BYTES
}

/// A warpgroup's walk through one tile's stages.
pub struct Stages<'a> {
    pub cx: &'a Context<'a>,
    pub k_blocks: u32,
    pub cut: u32,
    pub stage: Cursor,
    pub position: WarpPosition,
    pub coarse_scales: bool,
    /// The first stage's two operands, as the addresses of descriptors, and its `Full` barrier.
    first_tiles: [u32; 2],
    first_full: u32,
    /// Its `Empty` barrier in the block that this lane signals, if `signals`.
    first_empty: u32,
    signals: bool,
    may_load_plainly: bool,
    /// The current stage's A and B. They are worked out ahead, while the tensor cores are busy.
    tiles: [u32; 2],
}

impl<'a> Stages<'a> {
    #[inline(always)]
    pub unsafe fn new(cx: &'a Context<'a>, tile: &Tile, position: WarpPosition) -> Self {
        // The address's upper bits name the block within its cluster, which a descriptor omits.
        let after = |rows: u32| (cx.shared((rows + tile.zero()) * K_BLOCK_BYTES) & 0x3ffff) / 16;
        let rank = cx.first_sharer() + (lane() & (cx.multicast_size() - 1)) + tile.zero();
        let lines_of_a = cx.schedule.tile_rows * cx.shape.k_block.a_boxes;
        let mut stages = Self {
            cx,
            k_blocks: tile.k_blocks,
            cut: cx.schedule.cut.index + tile.zero(),
            stage: tile.stage,
            position,
            coarse_scales: cx.shape.block_scaled && cx.scales_are_coarse(tile.cols),
            first_tiles: [after(position.first_row), after(lines_of_a)],
            first_full: Barrier::Full.at(cx, tile.zero()),
            first_empty: isa::shared_address_in(Barrier::Empty.at(cx, 0), rank),
            signals: lane() < cx.multicast_size(),
            may_load_plainly: !cx.shape.has_patches()
                && cx.schedule.plain_loads as u32 + tile.zero() != PlainLoads::Never as u32,
            tiles: [0; 2],
        };
        stages.locate();
        stages
    }

    /// The same walk, with B as the instruction's first operand and A as its second.
    #[inline(always)]
    pub fn swapped(self) -> Self {
        let swap = |[a, b]: [u32; 2]| [b, a];
        Self { first_tiles: swap(self.first_tiles), tiles: swap(self.tiles), ..self }
    }

    #[inline(always)]
    fn locate(&mut self) {
        let offset = self.stage.index * (self.cx.schedule.stage_bytes / 16);
        self.tiles =
            [isa::opaque(self.first_tiles[0] + offset), isa::opaque(self.first_tiles[1] + offset)];
    }

    /// Moves to the next stage, and returns the index of the one that it leaves.
    #[inline(always)]
    pub fn advance(&mut self) -> u32 {
        let left = self.stage.index;
        self.stage.advance(self.cx.schedule.stages);
        self.locate();
        left
    }

    /// Frees the stages unread, for a warpgroup that lies past the edge. The card runs at its power
    /// limit, so a product that is not needed would slow all the others.
    #[inline(always)]
    pub unsafe fn pass_over(&mut self) {
        core::hint::cold_path();
        while self.k_blocks > 0 {
            isa::mbarrier_wait(self.first_full + 8 * self.stage.index, self.stage.phase);
            // A lane that had yet to see this phase would miss it, once the stage is filled again.
            isa::sync_warp();
            let stage = self.advance();
            self.release(stage, true);
            self.k_blocks -= 1;
        }
    }

    /// Accumulates in the tensor cores, with one k-block in flight while the next is issued.
    #[inline]
    pub unsafe fn accumulate<S: Product>(mut self, results: &mut [f32], issued: impl Fn()) {
        // If this path joined the loop's before the last wait, ptxas would serialise wgmma.
        if self.k_blocks == 0 {
            return issued();
        }
        isa::wgmma_collect(results);
        let mut previous = 0;
        for k_block in 0..self.k_blocks {
            self.wait_for_stage();
            self.start_k_block::<S>(results, true);
            let current = self.advance();
            isa::wgmma_wait::<1>();
            self.release(previous, k_block > 0);
            previous = current;
        }
        issued();
        isa::wgmma_wait::<0>();
        isa::wgmma_collect(results);
        self.release(previous, true);
    }

    /// Starts the warpgroup's whole product of the stage, which replaces `results` unless it `adds`.
    #[inline(always)]
    pub unsafe fn start_k_block<S: Product>(&self, results: &mut [f32], adds: bool) {
        isa::wgmma_fence();
        for slice in 0..SLICES {
            for run in 0..S::RUNS {
                let results = &mut results[run * S::STRIDE..][..S::N / 2];
                self.multiply::<S>(results, [64 * run as u32, 0], slice, adds || slice > 0);
            }
        }
        isa::wgmma_commit();
    }

    /// Starts the product of the whole stage's 64 rows and `S::N` columns at `corner`.
    #[inline(always)]
    pub unsafe fn start_product<S: MmaShape>(&self, product: &mut [f32], corner: [u32; 2]) {
        isa::wgmma_fence();
        for slice in 0..SLICES {
            self.multiply::<S>(product, corner, slice, slice > 0);
        }
        isa::wgmma_commit();
    }

    #[inline(always)]
    unsafe fn multiply<S: MmaShape>(
        &self,
        results: &mut [f32],
        [row, col]: [u32; 2],
        slice: u32,
        add: bool,
    ) {
        let a = descriptor(self.tiles[0], row, slice, S::TRANSPOSED.0);
        let b = descriptor(self.tiles[1], col, slice, S::TRANSPOSED.1);
        isa::wgmma::<S>(results, a, b, add);
    }

    /// Describes the current stage's A from its line `line`, as a second operand.
    #[inline(always)]
    pub fn descriptor_of_a(&self, line: u32, slice: u32) -> u64 {
        descriptor(self.tiles[0], line, slice, false)
    }

    #[inline(always)]
    pub unsafe fn wait_for_stage(&self) {
        isa::mbarrier_wait(self.first_full + 8 * self.stage.index, self.stage.phase);
        if self.may_load_plainly {
            core::hint::cold_path();
            isa::fence_async_proxy();
        }
    }

    /// The addresses of the current stage's block scales of A and of B.
    #[inline(always)]
    pub fn scales(&self) -> (u32, u32) {
        let of_a = scales::stage_address(self.cx, self.stage.index);
        (of_a, of_a + 4 * self.cx.padded_rows())
    }

    /// Tells each block whose loads reach this one that the warp has finished with a stage.
    #[inline(always)]
    pub unsafe fn release(&self, stage: u32, was_used: bool) {
        isa::mbarrier_arrive_in_cluster(self.first_empty + 8 * stage, was_used & self.signals);
    }
}
