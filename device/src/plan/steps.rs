//! From a product's plan and a call's addresses to the parameter blocks of its kernels.

use super::candidates::Candidate;
use super::product::ProductPlan;
use super::routes::{input_tensors, is_empty, operand_tensors};
use super::stack::stacked;
use super::workspace::input_shape;
use crate::Error;
use crate::call::Call;
use evt_core::__private::{Kind, ReduceMode};
use evt_kernels::isa::TensorMapSpec;
use evt_kernels::spec::launch::{
    EDGE_MAP, Feed, HeadStart, K_BLOCK_BYTES, MAX_MAPS, Order, Params, Placed, Placement,
    PlainLoads, SERVICE_ENTRY, SERVICE_SHARED_BYTES, SERVICE_THREADS, SLAB_ROWS, Schedule, Spread,
    SpreadPhase, Sweep, Task, Totals, box_cols, first_map,
};
use evt_kernels::spec::{Grouping, Origin, PatchesIn, Problem, Slot, View};

/// One kernel to launch.
pub(crate) struct Step {
    /// A variant's index, or `SERVICE_ENTRY` for the service kernel.
    pub entry: usize,
    pub blocks: u32,
    pub cluster: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    /// Whether it may start while the kernel before it runs.
    pub starts_early: bool,
    pub maps: [Option<TensorMapSpec>; MAX_MAPS],
    pub params: Params,
    pub sweep: Option<Sweep>,
}

impl Step {
    pub(super) fn of_service(params: Params, blocks: u32) -> Self {
        Self {
            entry: SERVICE_ENTRY,
            blocks,
            cluster: 1,
            threads: SERVICE_THREADS,
            shared_bytes: SERVICE_SHARED_BYTES,
            starts_early: true,
            maps: [None; _],
            params,
            sweep: None,
        }
    }
}

impl ProductPlan {
    pub fn for_each_step(
        &self,
        call: &Call,
        workspace: u64,
        counter: u64,
        mut launch: impl FnMut(&Step) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let changed = match &self.lowering {
            Some(lowering) => Some(lowering.call(call, workspace)),
            None => self.stacked_rows.and_then(|_| stacked(&self.description, call)),
        };
        let (given, call) = (&call.problem, changed.as_ref().unwrap_or(call));
        // A step is kilobytes long, so it is filled in where it lies.
        let mut step = self.blank_step(call);
        self.fill(&mut step, call, workspace, counter);
        if let Some(lowering) = &self.lowering {
            let sweep =
                *step.sweep.insert(lowering.sweep(given, workspace, self.workspace.regrouped));
            for preparation in lowering.preparations(*given, call.problem, sweep) {
                let mut service = self.service(preparation.task, &step, preparation.threads);
                (service.params.problem, service.sweep) =
                    (preparation.problem, Some(preparation.sweep));
                launch(&service)?;
            }
        }
        for side in (0..2).filter(|&side| self.routes.inputs[side].is_repacked()) {
            let (groups, rows) = input_shape(&call.problem, side);
            let pick = |problem: &Problem| [problem.a, problem.b][side];
            let (a, b) = (pick(&call.problem), pick(&step.params.problem));
            let units = u64::from(groups) * b.strides[1] * u64::from(rows) / 16;
            let mut service = self.service(Task::Repack, &step, units);
            service.params.problem = Problem { groups, rows, a, b, ..call.problem };
            launch(&service)?;
        }
        if self.workspace.prepares {
            let Problem { rows, cols, groups, .. } = call.problem;
            let outputs = u64::from(rows.max(2 * cols)) * u64::from(groups);
            launch(&self.service(Task::Prepare, &step, outputs))?;
        }
        if self.chosen.spread.phase == SpreadPhase::Deposit {
            self.deposit_and_sum(&mut step, &mut launch)?;
        }
        // Even an empty product gives a total its identity.
        if !is_empty(&call.problem) || self.workspace.totals != Totals::None {
            launch(&step)?;
        }
        if let Some(threads) = self.workspace.finishing_threads() {
            launch(&self.service(Task::Finish, &step, threads))?;
        }
        Ok(())
    }

    /// The first two launches of a spread K. It leaves `step` as the third.
    fn deposit_and_sum(
        &self,
        step: &mut Step,
        launch: &mut impl FnMut(&Step) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Spread { ways, part_bytes, strands, .. } = self.chosen.spread;
        let Params { problem, schedule, .. } = step.params;
        let regrouping = self.lowering.as_ref().filter(|lowering| lowering.regroups);
        step.params.schedule.totals = Totals::None;
        if let Some(lowering) = regrouping {
            // No operand has those columns.
            (step.params.problem.cols, step.params.schedule.present) = (lowering.cols(), 0);
        }
        launch(step)?;
        (step.params.problem, step.params.schedule) = (problem, schedule);
        let regrouped_bytes = self.workspace.regrouped.part_bytes();
        let outputs = regrouping.map_or((part_bytes / 16).into(), |_| regrouped_bytes / 4);
        launch(&self.service(Task::Sum, step, outputs * u64::from(strands)))?;

        let Params { problem, schedule, .. } = &mut step.params;
        problem.depth = 0;
        schedule.order = self.order.undivided();
        schedule.head_start = HeadStart::default();
        schedule.spread = Spread { phase: SpreadPhase::Collect, ..Spread::default() };
        step.blocks /= ways;
        if regrouping.is_some() {
            let order = Order::new(1, self.chosen.grid(problem), self.order.band.value);
            (schedule.order, step.blocks) = (order, step.blocks.min(order.tiles * step.cluster));
            schedule.carries += u64::from(ways) * regrouped_bytes;
        }
        Ok(())
    }

    /// A launch of the service kernel beside the product's, with about `threads` threads' worth of work.
    fn service(&self, task: Task, product: &Step, threads: u64) -> Step {
        let blocks = threads.div_ceil(SERVICE_THREADS.into()).clamp(1, self.service_blocks.into());
        let mut step = Step::of_service(product.params, blocks as u32);
        (step.params.schedule.task, step.sweep) = (task, product.sweep);
        step
    }

    /// The product's launch, less its maps, its schedule and its operands.
    #[inline(always)]
    fn blank_step(&self, call: &Call) -> Step {
        let unused = Placed { slot: Slot::ABSENT, placement: Placement::default() };
        let Candidate { config, index, variant, memory, blocks, .. } = &self.chosen;
        Step {
            entry: *index,
            blocks: *blocks,
            cluster: config.cluster_size(),
            threads: if config.is_multistage {
                variant.multistage_threads()
            } else {
                config.team.threads()
            },
            shared_bytes: memory.bytes,
            starts_early: self.overlap.starts_early,
            maps: [None; _],
            params: Params {
                problem: call.problem,
                schedule: memory.schedule,
                operands: [unused; _],
            },
            sweep: None,
        }
    }

    fn fill(&self, step: &mut Step, call: &Call, workspace: u64, counter: u64) {
        let Candidate { config, variant, cut, memory, streamed, spread, .. } = &self.chosen;
        let Step { maps, params: Params { problem, schedule, operands, .. }, .. } = step;
        let slots = &call.slots[..self.description.operands.len()];
        for (view, copy) in [&mut problem.a, &mut problem.b].into_iter().zip(self.workspace.copies)
        {
            let (address, extent) = (|copy: View| workspace + copy.address, view.extent);
            *view = copy.map_or(*view, |copy| View { address: address(copy), extent, ..copy });
        }
        let [a, b] = [0, 1].map(|side| self.feed(problem, side, &mut maps[side..]));
        let height = config.tile[0] * config.cluster[0];
        let by_tma = self.routes.plain_loads == PlainLoads::Never && !config.is_multistage;
        // Groups of rows start anywhere, so their last box may have any length.
        let trims_a = by_tma
            && self.lowering.is_none()
            && !a.transposed
            && problem.grouping != Grouping::Rows
            && !problem.rows.is_multiple_of(height);
        let shortened = |map: TensorMapSpec, rows: u32| {
            let [line, box_rows] = map.box_extents;
            TensorMapSpec { box_extents: [line, (rows - 1) % box_rows + 1], ..map }
        };
        if trims_a {
            maps[EDGE_MAP] = maps[0].map(|map| shortened(map, problem.rows));
        } else if self.description.patches == PatchesIn::A && !b.transposed {
            maps[EDGE_MAP] = maps[1].map(|map| shortened(map, problem.cols));
        }
        let set_of = |holds: fn(&Slot) -> bool| {
            slots.iter().rev().fold(0, |set, slot| set << 1 | u32::from(holds(slot)))
        };
        *schedule = Schedule {
            team: self.chosen.team(),
            plain_loads: self.routes.plain_loads,
            totals: self.workspace.totals,
            trims_a,
            present: set_of(|slot| slot.origin != Origin::Absent),
            batched: set_of(|slot| slot.view.strides[0] != 0),
            input_eviction: self.overlap.input_eviction,
            output_eviction: self.overlap.output_eviction,
            mapped: self.routes.mapped,
            cluster: [config.cluster[0], config.cluster[1] * variant.abreast()],
            split_k: config.split_k,
            yields_late: self.overlap.yields_late,
            head_start: self.overlap.head_start,
            order: self.order,
            tile_rows: config.tile[0],
            cut: *cut,
            a,
            b,
            counter,
            carries: workspace + self.workspace.carries,
            streamed: *streamed,
            spread: *spread,
            ..memory.schedule
        };
        for (index, placed) in operands.iter_mut().enumerate().take(slots.len()) {
            *placed = self.place(call, index, workspace, maps);
        }
    }

    /// Cuts A's or B's tile into boxes, at least one for each block that shares it, and writes the
    /// maps of its parts.
    fn feed(&self, problem: &Problem, side: usize, maps: &mut [Option<TensorMapSpec>]) -> Feed {
        let config = &self.chosen.config;
        let transposed = self.routes.inputs[side].is_transposed();
        let parts = if side == 1 && problem.gated { 2 } else { 1 };
        let bytes = [K_BLOCK_BYTES, self.chosen.k_block.b_bytes][side];
        let line = bytes / [problem.a, problem.b][side].dtype.bytes() as u32;
        let box_rows =
            if transposed { line } else { config.tile[side] / config.cluster[1 - side].max(parts) };
        let is_gathered = side == 0 && self.routes.plain_loads == PlainLoads::Gathered;
        if self.routes.plain_loads != PlainLoads::Always && !is_gathered && !config.is_multistage {
            let shaped = match &self.lowering {
                Some(lowering) => lowering.map_or_problem(problem, side, [line, box_rows], maps),
                None => Some(*problem),
            };
            let parts = shaped.iter().flat_map(|problem| input_tensors(problem, side));
            for (map, part) in maps.iter_mut().zip(parts) {
                *map = Some(
                    if transposed { part.transposed() } else { part }.map([line, box_rows], true),
                );
            }
        }
        let is_batched = [problem.a, problem.b][side].strides[0] != 0;
        Feed {
            box_rows,
            transposed,
            is_batched,
            eviction: self.overlap.eviction[side],
            early: self.overlap.early[side],
        }
    }

    /// Operand `index` with its resources. It writes the operand's maps, if it has any.
    fn place(
        &self,
        call: &Call,
        index: usize,
        workspace: u64,
        maps: &mut [Option<TensorMapSpec>],
    ) -> Placed {
        let mut slot = call.slots[index];
        let mut placement =
            Placement { shared: self.chosen.memory.offsets[index], ..Placement::default() };
        if slot.origin != Origin::Memory {
            return Placed { slot, placement };
        }
        let (operands, needs) = (self.description.operands, &self.description.needs);
        let ty = &operands[index].ty;
        if ty.kind == Kind::ScalarOut {
            // A scalar's partial results are few, and folding them in order beats atomics.
            slot.mode = ReduceMode::Deterministic;
        }
        (placement.partials, placement.partial_rows) = match self.workspace.partials[index] {
            Some((offset, rows)) => (workspace + offset, rows),
            None => (slot.view.address, slot.view.extent),
        };
        placement.strands = self.workspace.strands[index].map_or([1; 2], |strands| strands.counts);
        if self.routes.mapped >> index & 1 != 0 && !self.chosen.config.is_multistage {
            let cols =
                box_cols(self.chosen.variant.chunk_cols(needs), slot.view.dtype.bytes()) as u32;
            let maps = &mut maps[first_map(operands, needs, index)..];
            for (map, part) in maps.iter_mut().zip(operand_tensors(&self.description, call, index))
            {
                *map = Some(part.map([cols, SLAB_ROWS], false));
            }
        }
        Placed { slot, placement }
    }
}
