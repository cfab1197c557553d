//! What a launch keeps in global memory: repacked inputs, carried accumulators and partial results.

use super::candidates::{Candidate, Planner};
use super::convolution::Lowering;
use super::strands::Strands;
use crate::Error;
use evt_core::__private::{Kind, MAX_OPERANDS, ReduceMode};
use evt_core::element::DType;
use evt_kernels::spec::launch::{Regrouped, SLAB_ROWS, Totals};
use evt_kernels::spec::{Grouping, Origin, Problem, View};

/// The bytes of a workspace that have been given out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent(u128);

impl Extent {
    /// The offset of so many more.
    pub fn take(&mut self, bytes: u128) -> u64 {
        let start = self.0;
        self.0 = (start + bytes).next_multiple_of(256);
        start as u64
    }
}

/// Addresses here are offsets from the start of the workspace.
#[derive(Clone, Debug)]
pub(super) struct Workspace {
    pub bytes: usize,
    /// The packed copies of A and B.
    pub copies: [Option<View>; 2],
    /// Where blocks that stream or spread K hand on their accumulators.
    pub carries: u64,
    pub regrouped: Regrouped,
    /// Each reduction's table of partial results, and its rows for each group.
    pub partials: [Option<(u64, u32)>; MAX_OPERANDS],
    /// How the service kernel folds each of those tables.
    pub strands: [Option<Strands>; MAX_OPERANDS],
    pub totals: Totals,
    /// Whether the service kernel runs before the product.
    pub prepares: bool,
}

/// The groups and the rows of A (side 0) or B (side 1) as they lie in memory.
pub(super) fn input_shape(problem: &Problem, side: usize) -> (u32, u32) {
    let rows_of_b = problem.cols << u32::from(problem.gated);
    let (view, rows) = [(&problem.a, problem.rows_of_a()), (&problem.b, rows_of_b)][side];
    (if view.strides[0] == 0 { 1 } else { problem.groups }, rows)
}

impl Workspace {
    pub fn new(planner: &Planner, chosen: &Candidate) -> Result<Self, Error> {
        let Planner { description, call, lowering, routes, .. } = planner;
        let cols = lowering.map_or(call.problem.cols, Lowering::true_cols);
        let problem = &Problem { cols, ..call.problem };
        let mut extent = lowering.map(|lowering| lowering.extent).unwrap_or_default();
        let mut take = |bytes| extent.take(bytes);

        let copies = [0, 1].map(|side| {
            let dtype = [problem.a.dtype, problem.b.dtype][side];
            let (groups, rows) = input_shape(problem, side);
            // Rows that start on cache lines load faster.
            let row_stride =
                (u64::from(problem.depth) * dtype.bytes() as u64).next_multiple_of(128);
            let group_bytes = u128::from(row_stride) * u128::from(rows);
            let strides =
                [if groups > 1 { group_bytes as u64 } else { 0 }, row_stride, dtype.bytes() as u64];
            let copy = || View {
                address: take(group_bytes * u128::from(groups)),
                strides,
                dtype,
                ..View::NONE
            };
            routes.inputs[side].is_repacked().then(copy)
        });

        let config = &chosen.config;
        let carriers = if config.stream_k || chosen.spread.ways > 1 { chosen.blocks } else { 0 };
        let regrouped = match lowering.is_some_and(|lowering| lowering.regroups) {
            true => chosen.regrouped(&call.problem),
            false => Regrouped::default(),
        };
        let carries = take(match regrouped.part_bytes() {
            0 => (carriers * chosen.carry_bytes()).into(),
            part_bytes => u128::from(part_bytes) * u128::from(chosen.spread.ways + 1),
        });

        let (mut partials, mut strands) = ([None; MAX_OPERANDS], [None; MAX_OPERANDS]);
        let (mut totals, mut prepares) = (Totals::None, false);
        let mut scalars = Vec::new();
        let tiles = problem.cols.div_ceil(chosen.cut.tile[1]);
        for (index, (operand, slot)) in description.operands.iter().zip(&call.slots).enumerate() {
            let ty = &operand.ty;
            if !ty.kind.is_reduction() || slot.origin == Origin::Absent {
                continue;
            }
            let state_bytes = ty.state_bytes as u128;
            if ty.kind == Kind::ScalarOut && slot.view.strides[0] == 0 {
                let is_atomic = ty.is_amax
                    && slot.view.dtype == DType::F32
                    && totals != Totals::InOrder
                    && !config.is_multistage;
                totals = if is_atomic { Totals::Atomic } else { Totals::InOrder };
                scalars.push((index, state_bytes));
            } else if ty.kind != Kind::ScalarOut && slot.mode != ReduceMode::Deterministic {
                prepares |= !slot.accumulate;
            } else {
                // As the kernel's `Partials` lays the table out.
                let parts = description.needs.pairing.parts(ty.width) as u32;
                let (rows, len) = match ty.kind {
                    Kind::PerRowOut => (tiles, problem.rows),
                    Kind::PerColOut => {
                        (problem.rows.div_ceil(config.warpgroup_rows()), problem.cols * parts)
                    }
                    _ => (problem.rows.div_ceil(SLAB_ROWS), tiles),
                };
                let all_rows = match (problem.grouping, ty.kind) {
                    (Grouping::Rows, Kind::PerRowOut) => u128::from(rows),
                    (Grouping::Rows, _) => u128::from(rows) + u128::from(problem.groups),
                    _ => u128::from(rows) * u128::from(problem.groups),
                };
                partials[index] = Some((take(all_rows * u128::from(len) * state_bytes), rows));
                // Each phase has rows of its own.
                let is_apart =
                    slot.view.strides[0] != 0 || routes.has_phases && ty.kind == Kind::PerRowOut;
                strands[index] = Some(strands_for(problem, ty.kind, is_apart, [rows, len]));
            }
        }
        if totals == Totals::InOrder {
            for (index, state_bytes) in scalars {
                partials[index] = Some((take(u128::from(chosen.blocks) * state_bytes), 0));
            }
        }
        let Extent(end) = extent;
        // A tensor map's strides stop there, and no GPU has as much.
        if end >> 40 != 0 {
            return Err(Error::CannotPlan(format!("it needs a workspace of {end} bytes")));
        }
        Ok(Self {
            bytes: end as usize,
            copies,
            carries,
            regrouped,
            partials,
            strands,
            totals,
            prepares,
        })
    }

    /// The threads that the service kernel can use after the product, if it runs then.
    pub fn finishing_threads(&self) -> Option<u64> {
        self.strands.iter().flatten().map(|strands| strands.threads).max()
    }
}

/// For a reduction whose table has these rows and columns for a whole problem. It `is_apart` if each group has results.
fn strands_for(problem: &Problem, kind: Kind, is_apart: bool, [rows, len]: [u32; 2]) -> Strands {
    let (groups, by_rows) = (problem.groups.max(1), problem.grouping == Grouping::Rows);
    let (apart, together) = if is_apart { (groups, 1) } else { (1, groups) };
    let mean_rows = u64::from(if by_rows { rows.div_ceil(groups) } else { rows });
    let outputs = u64::from(apart) * u64::from(len);
    match kind {
        Kind::PerRowOut if by_rows => Strands::new(outputs, true, 1, rows.into()),
        Kind::PerRowOut => Strands::new(outputs, true, together, rows.into()),
        Kind::PerColOut => Strands::new(outputs, false, together, mean_rows),
        _ => Strands::new(apart.into(), false, together, mean_rows * u64::from(len)),
    }
}
