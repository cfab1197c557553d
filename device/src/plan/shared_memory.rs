//! Dividing a block's shared memory among the stages and the operands that are present.

use super::routes::Routes;
use crate::Config;
use crate::call::Call;
use evt_core::__private::{Kind, MAX_OPERANDS};
use evt_kernels::instance::Description;
use evt_kernels::spec::Origin;
use evt_kernels::spec::launch::{
    BARRIER_BYTES, Footprint, KBlock, MAX_STAGES, RECORD_HEADER_BYTES, SHARED_BYTES, Schedule,
    Team, Variant, output_box_bytes, padded_rows, scale_bytes, solo_shared_bytes, swap_bytes,
};

/// Stages beyond these gain less than a second buffer for the epilogue does. The largest last long
/// enough for two to cover a load.
fn enough_stages(stage_bytes: u32) -> u32 {
    if stage_bytes < 48 * 1024 { 4 } else { 3 }
}

#[derive(Clone, Debug)]
pub(super) struct SharedMemory {
    /// Only the fields that describe shared memory are set.
    pub schedule: Schedule,
    /// Each operand's `Placement::shared`.
    pub offsets: [u32; MAX_OPERANDS],
    pub bytes: u32,
}

/// Hands out consecutive runs of bytes.
struct Bump(u32);

impl Bump {
    fn take(&mut self, bytes: u32) -> u32 {
        let start = self.0;
        self.0 += bytes;
        start
    }
}

impl SharedMemory {
    /// `None` if two stages do not fit. Of `config`, only the team and the tile matter.
    pub fn new(
        description: &Description,
        call: &Call,
        routes: &Routes,
        variant: &Variant,
        config: &Config,
    ) -> Option<Self> {
        let (Description { operands, needs, .. }, tile_rows) = (description, config.tile[0]);
        let (mut record, mut input, mut block) = (Bump(RECORD_HEADER_BYTES), Bump(0), Bump(0));
        let mut offsets = [0; MAX_OPERANDS];
        // Vectors are read 16 bytes at a time, so they go before the scalars.
        let mut order: Vec<_> =
            (0..operands.len()).filter(|&at| call.slots[at].origin != Origin::Absent).collect();
        order.sort_by_key(|&at| operands[at].ty.kind == Kind::Scalar);
        for &at in &order {
            let element_bytes = call.slots[at].view.dtype.bytes();
            offsets[at] =
                match Footprint::of(&operands[at].ty, element_bytes, variant, needs, tile_rows) {
                    Footprint { input: 0, block: 0, record: bytes } => record.take(bytes),
                    Footprint { input: 0, block: bytes, .. } => block.take(bytes),
                    Footprint { input: bytes, .. } => input.take(bytes),
                };
        }

        let (record_bytes, record_count) =
            (record.0.next_multiple_of(16), 2 + u32::from(config.team == Team::PingPong));
        let box_rows = if routes.inputs[1].is_transposed() { 64 } else { 1 };
        let k_block = KBlock::of(variant, description.inputs);
        let stage_bytes = k_block.stage_bytes(tile_rows, config.tile[1].next_multiple_of(box_rows));
        let scale_bytes = match () {
            () if description.block_scaled => scale_bytes(variant, tile_rows),
            () if variant.is_packed() => {
                4 * config.tile[1] * k_block.groups(call.problem.group_shift)
            }
            () => 0,
        };
        let list_bytes = if call.problem.a_rows == 0 { 0 } else { 4 * padded_rows(tile_rows) };
        let output_bytes = output_box_bytes(operands, variant.chunk_cols(needs));
        let warps = config.team.warps();
        let swaps = config.is_swapped() || variant.is_packed();
        let swap_bytes = if swaps { warps / 4 * swap_bytes(variant) } else { 0 };
        let fixed = block.0 + swap_bytes + list_bytes + record_count * record_bytes + BARRIER_BYTES;
        let room =
            if config.team == Team::Solo { solo_shared_bytes(variant) } else { SHARED_BYTES };
        let stages_with = |[inputs, outputs]: [u32; 2]| {
            let buffers = warps * (inputs * input.0 + outputs * output_bytes);
            (room.saturating_sub(fixed + buffers) / (stage_bytes + scale_bytes)).min(MAX_STAGES)
        };

        let mut depths = [1, 1];
        // Only one second buffer is worth a stage: that of the inputs, if there are any.
        let enough = enough_stages(stage_bytes);
        let for_outputs = if input.0 == 0 { enough } else { MAX_STAGES };
        for (ring, depth, floor) in [(0, 2, enough), (1, 2, for_outputs), (0, 4, MAX_STAGES)] {
            let mut deeper = depths;
            deeper[ring] = depth;
            if stages_with(deeper) >= stages_with(depths).min(floor) {
                depths = deeper;
            }
        }
        let (stages, [input_depth, output_depth]) = (stages_with(depths), depths);
        if stages < 2 {
            return None;
        }

        // In falling order of alignment.
        let mut all = Bump(stages * stage_bytes);
        let inputs = all.take(warps * input_depth * input.0);
        let outputs = all.take(warps * output_depth * output_bytes);
        let swaps = all.take(swap_bytes);
        let scales = all.take(stages * scale_bytes);
        let gathered = all.take(list_bytes);
        let records = all.take(record_count * record_bytes);
        let barriers = all.take(BARRIER_BYTES);
        let cells = all.take(block.0);
        for at in order.into_iter().filter(|&at| operands[at].ty.kind.is_reduction()) {
            offsets[at] += cells;
        }
        let schedule = Schedule {
            stages,
            stage_bytes,
            scales,
            outputs,
            output_depth,
            inputs,
            input_depth: if input.0 == 0 { 0 } else { input_depth },
            input_bytes: input.0,
            swaps,
            gathered,
            records,
            record_count,
            record_bytes,
            barriers,
            ..Schedule::default()
        };
        Some(Self { schedule, offsets, bytes: all.0 })
    }
}
