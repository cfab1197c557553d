//! Dividing a block's shared memory among the stages and the operands that are present.

use super::Machine;
use super::routes::Routes;
use crate::Config;
use crate::call::Call;
use evt_core::__private::{Kind, MAX_OPERANDS};
use evt_kernels::instance::Description;
use evt_kernels::spec::Origin;
use evt_kernels::spec::launch::{
    BARRIER_BYTES, Footprint, KBlock, MAX_COPY_STAGES, MAX_DEPTH, MAX_STAGES, RECORD_HEADER_BYTES,
    SHARED_BYTES, Schedule, Team, Variant, output_box_bytes, padded_rows, scale_bytes,
    solo_shared_bytes, swap_bytes,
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

/// What one of each thing takes.
struct Sizes {
    /// Each operand's, in its record, its buffer or the block's cells.
    offsets: [u32; MAX_OPERANDS],
    record_bytes: u32,
    input_bytes: u32,
    block_bytes: u32,
    stage_bytes: u32,
    scale_bytes: u32,
    output_bytes: u32,
}

impl Sizes {
    fn new(
        description: &Description,
        call: &Call,
        routes: &Routes,
        variant: &Variant,
        [rows, cols]: [u32; 2],
    ) -> Self {
        let Description { operands, needs, .. } = description;
        let (mut record, mut input, mut block) = (Bump(RECORD_HEADER_BYTES), Bump(0), Bump(0));
        let mut offsets = [0; MAX_OPERANDS];
        record.take(if routes.has_phases { 4 * padded_rows(rows) } else { 0 });
        // Vectors are read 16 bytes at a time, so they go before the scalars.
        let mut order: Vec<_> =
            (0..operands.len()).filter(|&at| call.slots[at].origin != Origin::Absent).collect();
        order.sort_by_key(|&at| operands[at].ty.kind == Kind::Scalar);
        for at in order {
            let element_bytes = call.slots[at].view.dtype.bytes();
            offsets[at] = match Footprint::of(&operands[at].ty, element_bytes, variant, needs, rows)
            {
                Footprint { input: 0, block: 0, record: bytes } => record.take(bytes),
                Footprint { input: 0, block: bytes, .. } => block.take(bytes),
                Footprint { input: bytes, .. } => input.take(bytes),
            };
        }
        let k_block = KBlock::of(variant, description.inputs);
        let box_rows = if routes.inputs[1].is_transposed() { k_block.depth } else { 1 };
        Self {
            offsets,
            record_bytes: record.0.next_multiple_of(16),
            input_bytes: input.0,
            block_bytes: block.0,
            stage_bytes: k_block.stage_bytes(rows, cols.next_multiple_of(box_rows)),
            scale_bytes: match () {
                () if description.block_scaled => variant.abreast() * scale_bytes(variant, rows),
                () if variant.is_packed() => 4 * cols * k_block.groups(call.problem.group_shift),
                () => 0,
            },
            output_bytes: output_box_bytes(operands, variant.chunk_cols(needs)),
        }
    }
}

/// Moves the reductions' offsets to where the block's cells lie.
fn place_cells(description: &Description, offsets: &mut [u32], cells: u32) {
    let all = description.operands.iter().zip(offsets);
    all.filter(|(operand, _)| operand.ty.kind.is_reduction())
        .for_each(|(_, offset)| *offset += cells);
}

impl SharedMemory {
    /// That of a multistage block, whose buffers take the place of its stages, and how many such blocks share a
    /// multiprocessor: as many as leave each three stages.
    pub fn of_multistage(
        description: &Description,
        call: &Call,
        routes: &Routes,
        variant: &Variant,
        machine: &Machine,
    ) -> Option<(Self, u32)> {
        const SCHEDULER_BYTES: u32 = 32;
        let (squads, warps) = (variant.abreast(), variant.multistage_threads() / 32);
        let tile = [variant.rows as u32, variant.cols as u32 * squads];
        let Sizes {
            mut offsets,
            record_bytes,
            input_bytes,
            block_bytes,
            stage_bytes,
            scale_bytes,
            output_bytes,
        } = Sizes::new(description, call, routes, variant, tile);
        // An entry for each row of A, or for each unit in a line of every box of B.
        let list_bytes = if call.convolution.is_some() { 16 * padded_rows(tile[0]) } else { 0 };
        let fixed = squads * record_bytes + list_bytes + SCHEDULER_BYTES + block_bytes;
        let buffers = |depth: u32| warps * (depth * input_bytes + output_bytes);
        let divide = |blocks: u32, least_stages: u32| {
            let room = ((machine.shared_bytes + 1024) / blocks).checked_sub(1024 + fixed)?;
            let fits = |stages: u32, depth| {
                (stages * stage_bytes).max(buffers(depth)) + stages * scale_bytes <= room
            };
            let stages = (least_stages..=MAX_COPY_STAGES).rfind(|&stages| fits(stages, 1))?;
            let depth = [MAX_DEPTH, 2, 1].into_iter().find(|&depth| fits(stages, depth))?;
            Some((blocks, stages, depth))
        };
        let crowded = (1..=variant.multistage_blocks()).rev().find_map(|blocks| divide(blocks, 3));
        let (blocks, stages, input_depth) = crowded.or_else(|| divide(1, 2))?;

        let mut all = Bump((stages * stage_bytes).max(buffers(input_depth)));
        let schedule = Schedule {
            stages,
            stage_bytes,
            inputs: 0,
            input_depth,
            input_bytes,
            outputs: warps * input_depth * input_bytes,
            scales: all.take(stages * scale_bytes),
            gathered: all.take(list_bytes),
            records: all.take(squads * record_bytes),
            record_bytes,
            barriers: all.take(SCHEDULER_BYTES),
            ..Schedule::default()
        };
        place_cells(description, &mut offsets, all.take(block_bytes));
        Some((Self { schedule, offsets, bytes: all.0 }, blocks))
    }

    /// `None` if two stages do not fit. Of `config`, only the team and the tile matter.
    pub fn new(
        description: &Description,
        call: &Call,
        routes: &Routes,
        variant: &Variant,
        config: &Config,
    ) -> Option<Self> {
        let tile_rows = config.tile[0];
        let Sizes {
            mut offsets,
            record_bytes,
            input_bytes,
            block_bytes,
            stage_bytes,
            scale_bytes,
            output_bytes,
        } = Sizes::new(description, call, routes, variant, config.tile);
        let record_count = 2 + u32::from(config.team == Team::PingPong);
        let list_bytes = if call.problem.a_rows == 0 { 0 } else { 4 * padded_rows(tile_rows) };
        let warps = config.team.warps();
        let swaps = config.is_swapped() || variant.is_packed();
        let swap_bytes = if swaps { warps / 4 * swap_bytes(variant) } else { 0 };
        let fixed =
            block_bytes + swap_bytes + list_bytes + record_count * record_bytes + BARRIER_BYTES;
        let room =
            if config.team == Team::Solo { solo_shared_bytes(variant) } else { SHARED_BYTES };
        let stages_with = |[inputs, outputs]: [u32; 2]| {
            let buffers = warps * (inputs * input_bytes + outputs * output_bytes);
            (room.saturating_sub(fixed + buffers) / (stage_bytes + scale_bytes)).min(MAX_STAGES)
        };

        let mut depths = [1, 1];
        // Only one second buffer is worth a stage: that of the inputs, if there are any.
        let enough = enough_stages(stage_bytes);
        let for_outputs = if input_bytes == 0 { enough } else { MAX_STAGES };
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
        let inputs = all.take(warps * input_depth * input_bytes);
        let outputs = all.take(warps * output_depth * output_bytes);
        let swaps = all.take(swap_bytes);
        let scales = all.take(stages * scale_bytes);
        let gathered = all.take(list_bytes);
        let records = all.take(record_count * record_bytes);
        let barriers = all.take(BARRIER_BYTES);
        place_cells(description, &mut offsets, all.take(block_bytes));
        let schedule = Schedule {
            stages,
            stage_bytes,
            scales,
            outputs,
            output_depth,
            inputs,
            input_depth: if input_bytes == 0 { 0 } else { input_depth },
            input_bytes,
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
