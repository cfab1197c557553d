//! How each matrix travels between global and shared memory: by TMA or in units of 16 bytes if it can, and otherwise in a
//! slower way that the plan reports.

use super::convolution::Lowering;
use super::maps::{Obstacle, Tensor};
use crate::call::Call;
use evt_core::__private::{MAX_OPERANDS, OperandInfo};
use evt_core::element::DType;
use evt_core::view::ImageLayout;
use evt_kernels::instance::Description;
use evt_kernels::spec::launch::{PlainLoads, is_boxed, is_read_transposed};
use evt_kernels::spec::{Grouping, Origin, Problem};
use std::fmt;

/// The way of A or B.
#[derive(Clone, Copy, Debug)]
pub(super) enum Route {
    InPlace {
        transposed: bool,
    },
    /// Through a packed copy in the workspace.
    Repacked(Obstacle),
}

impl Route {
    pub fn is_repacked(self) -> bool {
        matches!(self, Self::Repacked(_))
    }

    pub fn is_transposed(self) -> bool {
        matches!(self, Self::InPlace { transposed: true })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Routes {
    pub inputs: [Route; 2],
    pub plain_loads: PlainLoads,
    /// Whether the rows are a strided data gradient's, and so out of order.
    pub has_phases: bool,
    /// Why A and B come by plain loads throughout, if that is worth saying.
    plain_reason: Option<Obstacle>,
    /// The matrix operands that go by TMA, with a bit for each.
    pub mapped: u32,
    /// For each matrix operand that the warps copy themselves.
    obstacles: [Option<Obstacle>; MAX_OPERANDS],
}

/// A (side 0), or B's one or two parts (side 1), with rows along M or N.
pub(super) fn input_tensors(problem: &Problem, side: usize) -> impl Iterator<Item = Tensor> {
    let (view, rows) = [(&problem.a, problem.rows_of_a()), (&problem.b, problem.cols)][side];
    let cols = if view.dtype.code_bits() == 0 { problem.depth } else { view.extent };
    let parts = if side == 1 && problem.gated { 2 } else { 1 };
    let whole = Tensor::new(view, problem.groups, rows, cols);
    whole.transposed().parts(parts, problem.gate).map(Tensor::transposed)
}

/// The one or two parts of matrix operand `index`.
pub(super) fn operand_tensors(
    description: &Description,
    call: &Call,
    index: usize,
) -> impl Iterator<Item = Tensor> {
    let Problem { groups, rows, cols, gate, .. } = call.problem;
    let parts = description.needs.pairing.parts(description.operands[index].ty.width);
    Tensor::new(&call.slots[index].view, groups, rows, cols).parts(parts, gate)
}

pub(super) fn is_empty(problem: &Problem) -> bool {
    problem.rows == 0 || problem.cols == 0 || problem.groups == 0
}

const INDIRECT: Obstacle = "its addresses are known only on the device";
const MOVING_PARTS: Obstacle = "where its gates and ups lie is known only on the device";

impl Routes {
    pub fn new(description: &Description, call: &Call, lowering: Option<&Lowering>) -> Self {
        let problem = &call.problem;
        let has_shapes = problem.grouping == Grouping::Shapes;
        let plain_reason = match () {
            () if problem.a.indirect || problem.b.indirect => Some(INDIRECT),
            () if has_shapes && problem.gated => Some(MOVING_PARTS),
            () => None,
        };
        let plain_loads = match problem.grouping {
            // With nothing to load there are no maps, which is what this setting tells the kernel.
            _ if plain_reason.is_some() || is_empty(problem) || problem.depth == 0 => {
                PlainLoads::Always
            }
            Grouping::Depth | Grouping::Shapes => PlainLoads::Ragged,
            _ if problem.a_rows != 0 => PlainLoads::Gathered,
            Grouping::Batches | Grouping::Rows => PlainLoads::Never,
        };
        let inputs = [0, 1].map(|side| match lowering {
            Some(lowering) => Route::InPlace { transposed: lowering.transposed[side] },
            None => input_route(problem, side, plain_loads),
        });
        let has_phases = lowering.is_some_and(Lowering::has_phases);

        let (mut obstacles, mut mapped) = ([None; MAX_OPERANDS], 0);
        for (index, OperandInfo { ty, .. }) in description.operands.iter().enumerate() {
            let slot = &call.slots[index];
            if is_boxed(ty) && slot.origin == Origin::Memory && !is_empty(problem) {
                obstacles[index] = match () {
                    () if slot.view.indirect => Some(INDIRECT),
                    () if has_phases => Some("a phase's rows are apart"),
                    () if slot.view.layout != ImageLayout::Nhwc => {
                        Some("its channels are not last")
                    }
                    () if has_shapes && description.needs.pairing.parts(ty.width) == 2 => {
                        Some(MOVING_PARTS)
                    }
                    () => operand_tensors(description, call, index)
                        .find_map(|part| part.check().err()),
                };
                mapped |= u32::from(obstacles[index].is_none()) << index;
            }
        }
        Self { inputs, plain_loads, has_phases, plain_reason, mapped, obstacles }
    }

    /// Writes a clause for each slow route.
    pub fn explain(
        &self,
        operands: &[OperandInfo],
        formatter: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        if let Some(reason) = self.plain_reason {
            write!(formatter, "; `a` and `b` are loaded without TMA, because for one {reason}")?;
        }
        for (name, route) in ["a", "b"].into_iter().zip(self.inputs) {
            if let Route::Repacked(reason) = route {
                write!(formatter, "; `{name}` is repacked first, because {reason}")?;
            }
        }
        for (OperandInfo { name, .. }, obstacle) in operands.iter().zip(self.obstacles) {
            if let Some(reason) = obstacle {
                write!(formatter, "; `{name}` is moved without TMA, because {reason}")?;
            }
        }
        Ok(())
    }
}

fn input_route(problem: &Problem, side: usize, plain_loads: PlainLoads) -> Route {
    let view = [&problem.a, &problem.b][side];
    let bytes = view.dtype.bytes() as u64;
    // wgmma reads only 16-bit types with M or N contiguous. So does `ldmatrix`, but the CUDA cores read any.
    let is_transposed = view.strides[1] == bytes && view.strides[2] > bytes;
    let transposed = is_transposed && is_read_transposed(view.dtype);
    let is_packed = problem.b.dtype.code_bits() != 0;
    if plain_loads == PlainLoads::Always {
        return Route::InPlace { transposed: transposed && !is_packed };
    }
    let is_gathered = plain_loads == PlainLoads::Gathered;
    let is_ragged = !(u64::from(problem.depth) * bytes).is_multiple_of(16);
    match side {
        0 if problem.a_cols != 0 => return Route::Repacked("`b` has its columns in another order"),
        0 if is_transposed && (is_packed || is_gathered) => {
            return Route::Repacked("it is transposed, and `b` is packed or its rows are gathered");
        }
        0 if is_gathered
            && (is_ragged || view.strides[1] >> 32 != 0 || view.dtype == DType::Tf32) =>
        {
            return Route::Repacked(
                "only whole units of 16 bytes that need no rounding are gathered",
            );
        }
        _ => {}
    }
    // A box must start on 16 bytes of the contiguous axis, and a group may start at any row.
    if transposed && side == 0 && problem.grouping == Grouping::Rows {
        return Route::Repacked("it is transposed and its rows are in groups");
    }
    let check = |part: Tensor| if transposed { part.transposed() } else { part }.check().err();
    match input_tensors(problem, side).find_map(check) {
        None => Route::InPlace { transposed },
        Some(_) if is_transposed && !transposed => {
            Route::Repacked("only 16-bit and exact inputs can be read transposed")
        }
        Some(obstacle) => Route::Repacked(obstacle),
    }
}

/// On average, where only the device knows them.
pub(super) fn rows_per_group(problem: &Problem) -> u32 {
    problem.rows / if problem.grouping == Grouping::Rows { problem.groups.max(1) } else { 1 }
}
