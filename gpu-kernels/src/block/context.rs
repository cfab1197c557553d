//! A launch, as a thread sees it.

use super::Shape;
use crate::isa;
use crate::isa::TensorMap;
use crate::spec::launch::{
    CONSUMER_WARPS, Params, Placed, SLAB_ROWS, Schedule, Sweep, Team, padded_rows,
};
use crate::spec::{Group, Matrix, PatchesIn, Problem, View};
use evt_core::operand::GateOrder;

/// The kernel's constants and parameters.
pub struct Context<'a> {
    pub shape: &'a Shape,
    pub problem: &'a Problem,
    pub schedule: &'a Schedule,
    /// Index this only with constants: a parameter that is indexed at run time is copied to local
    /// memory.
    pub operands: &'a [Placed],
    maps: u64,
    sweep: Option<&'a Sweep>,
}

impl<'a> Context<'a> {
    /// The epilogue has `count` operands, and `maps` is the address of the launch's tensor maps.
    #[inline(always)]
    pub fn new<const OPERANDS: usize>(
        shape: &'a Shape,
        params: &'a Params<OPERANDS>,
        count: usize,
        maps: u64,
        sweep: Option<&'a Sweep>,
    ) -> Self {
        let Params { problem, schedule, operands, .. } = params;
        Self { shape, problem, schedule, operands: &operands[..count], maps, sweep }
    }

    #[inline(always)]
    pub fn sweep(&self) -> &'a Sweep {
        self.sweep.expect("only a kernel that has patches asks")
    }

    /// Whether the groups are the phases of a transposed convolution.
    #[inline(always)]
    pub fn has_phases(&self) -> bool {
        self.shape.convolves() && self.sweep().has_phases.is_set()
    }

    /// Whether the sums that a spread K leaves are [`Regrouped`](crate::spec::launch::Regrouped).
    #[inline(always)]
    pub fn regroups(&self) -> bool {
        self.shape.patches == PatchesIn::B && self.sweep().regrouped.rows != 0
    }

    /// A group whose sizes the host knows.
    #[inline(always)]
    pub fn batch(&self, index: u32) -> Group {
        if !self.has_phases() {
            return self.problem.whole();
        }
        let phase = self.sweep().phase(index);
        // A launch that only collects sums has no K.
        let has_depth = (phase.rows() != 0) & (self.problem.depth != 0);
        let end_k = if has_depth { phase.depth() } else { 0 };
        Group { end_row: phase.rows(), end_k, ..self.problem.whole() }
    }

    #[inline(always)]
    pub fn map(&self, index: usize) -> u64 {
        self.maps + (index * size_of::<TensorMap>()) as u64
    }

    /// The address of an offset in the block's shared memory.
    #[inline(always)]
    pub fn shared(&self, offset: u32) -> u32 {
        isa::shared_base() + offset
    }

    #[inline(always)]
    pub fn is_ping_pong(&self) -> bool {
        !self.shape.is_multistage() && self.schedule.team == Team::PingPong
    }

    #[inline(always)]
    pub fn consumer_warps(&self) -> u32 {
        match &self.shape.variant {
            variant if variant.is_multistage() => variant.multistage_threads() / 32,
            variant if variant.can_swap() => self.schedule.team.warps(),
            _ => CONSUMER_WARPS,
        }
    }

    /// Whether a tile is one slab, and the mainloop swaps A and B.
    #[inline(always)]
    pub fn is_swapped(&self) -> bool {
        self.shape.variant.can_swap() && self.schedule.tile_rows == SLAB_ROWS
    }

    /// The rows of one warpgroup's results.
    #[inline(always)]
    pub fn warpgroup_rows(&self) -> u32 {
        let varies = self.shape.shortens || self.shape.variant.can_swap();
        if varies { self.schedule.cut.tile[0] } else { self.shape.variant.rows as u32 }
    }

    /// The narrow columns of the chosen cut.
    #[inline(always)]
    pub fn tile_cols(&self) -> u32 {
        if self.shape.narrows { self.schedule.cut.tile[1] } else { self.shape.tile_cols }
    }

    /// `cols / tile_cols()`, with no true division.
    #[inline(always)]
    pub fn tiles_in(&self, cols: u32) -> u32 {
        if self.shape.narrows {
            self.schedule.cut.tiles_in(cols)
        } else {
            cols / self.shape.tile_cols
        }
    }

    /// How many of a thread's accumulators reach to the end of the chosen cut's.
    #[inline(always)]
    pub fn accumulators(&self) -> u32 {
        if self.shape.has_cuts() {
            self.schedule.cut.accumulators
        } else {
            self.shape.accumulators() as u32
        }
    }

    #[inline(always)]
    pub fn padded_rows(&self) -> u32 {
        match &self.shape.variant {
            variant if variant.is_multistage() => padded_rows(variant.rows as u32),
            variant if variant.can_swap() => padded_rows(self.schedule.tile_rows),
            _ => self.schedule.tile_rows,
        }
    }

    /// The blocks that share operands by multicast.
    #[inline(always)]
    pub fn multicast_size(&self) -> u32 {
        if self.shape.is_multistage() {
            1
        } else {
            self.schedule.cluster[0] * self.schedule.cluster[1]
        }
    }

    /// The lowest rank among them.
    #[inline(always)]
    pub fn first_sharer(&self) -> u32 {
        isa::cluster_rank() & !(self.multicast_size() - 1)
    }

    /// The blocks that split each tile's K.
    #[inline(always)]
    pub fn split_k(&self) -> u32 {
        if self.shape.variant.is_wide() || self.shape.is_multistage() {
            1
        } else {
            self.schedule.split_k
        }
    }

    #[inline(always)]
    pub fn cluster_size(&self) -> u32 {
        self.multicast_size() * self.split_k()
    }

    /// The block's place among those, along M and along N. A cluster's sides are 1, 2 or 4.
    #[inline(always)]
    pub fn multicast_place(&self) -> [u32; 2] {
        let (rank, rows) =
            (isa::cluster_rank() & (self.multicast_size() - 1), self.schedule.cluster[0]);
        [rank & (rows - 1), rank >> (rows / 2)]
    }

    #[inline(always)]
    pub unsafe fn group(&self, index: u32) -> Group {
        if self.shape.has_patches() {
            return self.batch(index);
        }
        self.problem.group(index, |address| isa::load_global::<u32>(address).cast_signed())
    }

    #[inline(always)]
    pub unsafe fn matrix(&self, view: &View, group: u32) -> Matrix {
        view.of_group(group, |address| isa::load_global(address))
    }

    /// One part of a matrix of `parts` parts and `cols` narrow columns, as a matrix of its own.
    #[inline(always)]
    pub fn part(&self, matrix: Matrix, parts: u32, part: u32, cols: u32) -> Matrix {
        if parts == 1 { matrix } else { matrix.part(self.problem.gate, part as usize, cols) }
    }

    /// Whether each run of `scale_cols` columns in a tile has one block scale.
    #[inline(always)]
    pub fn scales_are_coarse(&self, cols: u32) -> bool {
        let Problem { scale_b_shift, gate, .. } = *self.problem;
        let aligned =
            gate == GateOrder::Alternating || cols.is_multiple_of(self.shape.scale_cols());
        scale_b_shift != 0 && (!self.shape.is_gated() || aligned)
    }
}

/// The thread's place in its warp.
#[inline(always)]
pub fn lane() -> u32 {
    isa::thread_index() % 32
}
