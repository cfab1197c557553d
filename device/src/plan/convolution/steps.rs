//! What a convolution adds to the parameter blocks of a product, and the launches that go before it.

use super::unfolding::shape_of_patches;
use super::{Copied, Lowering, axes};
use crate::call::Call;
use crate::plan::maps::Tensor;
use evt_kernels::isa::TensorMapSpec;
use evt_kernels::spec::launch::{Given, Phase, Regrouped, SERVICE_THREADS, Sweep, Task};
use evt_kernels::spec::{PatchesIn, Problem, View};

/// A launch of the service kernel, with its threads' worth of work.
pub struct Preparation {
    pub task: Task,
    pub problem: Problem,
    pub sweep: Sweep,
    pub threads: u64,
}

impl Lowering {
    /// The call as a product, of its own views and of copies in the `workspace`.
    pub fn call(&self, given: &Call, workspace: u64) -> Call {
        let place = |side: usize, lowered: View, own: View| View {
            address: self.copies[side].map_or(own.address, |_| workspace + lowered.address),
            ..lowered
        };
        let a = place(0, self.problem.a, given.problem.a);
        let b = place(1, self.problem.b, given.problem.b);
        Call { problem: Problem { a, b, ..self.problem }, ..given.clone() }
    }

    pub fn sweep(&self, given: &Problem, workspace: u64, regrouped: Regrouped) -> Sweep {
        Sweep {
            excess: self.excess.map_or(0, |offset| workspace + offset),
            regrouped,
            given: Given { image: given.a, filter: given.b, ..self.sweep.given },
            ..self.sweep
        }
    }

    /// The columns that are multiplied.
    pub fn cols(&self) -> u32 {
        self.cols
    }

    /// `lowered` is the problem of [`call`](Self::call).
    pub fn preparations(
        &self,
        given: Problem,
        lowered: Problem,
        sweep: Sweep,
    ) -> impl Iterator<Item = Preparation> {
        let rows_of_b = u64::from(lowered.cols) << u8::from(lowered.gated);
        let copy = move |side: usize| {
            let (image, address) =
                [(given.a, lowered.a.address), (given.b, lowered.b.address)][side];
            Some(match self.copies[side]?.0 {
                Copied::Unfolded(geometry, view) => {
                    let [rows, depth] = shape_of_patches(&geometry, view.dtype);
                    Preparation {
                        task: Task::Unfold,
                        problem: Problem { rows, depth, b: View { address, ..view }, ..lowered },
                        sweep: Sweep { given: Given { geometry, image, ..sweep.given }, ..sweep },
                        threads: u64::from(rows) * u64::from(depth) * view.dtype.bytes() as u64
                            / 16,
                    }
                }
                Copied::Filter => {
                    let threads = rows_of_b * lowered.b.strides[1] / 16;
                    Preparation { task: Task::PackFilter, problem: lowered, sweep, threads }
                }
            })
        };
        let threads = rows_of_b * u64::from(SERVICE_THREADS);
        let sum = self.excess.map(|_| Preparation {
            task: Task::SumFilter,
            problem: lowered,
            sweep,
            threads,
        });
        (0..2).filter_map(copy).chain(sum)
    }

    /// Writes the maps of A (side 0) or of B (side 1) if that is patches, and otherwise gives the problem that
    /// has its shape.
    pub fn map_or_problem(
        &self,
        problem: &Problem,
        side: usize,
        box_extents: [u32; 2],
        maps: &mut [Option<TensorMapSpec>],
    ) -> Option<Problem> {
        match (self.patches, side) {
            (PatchesIn::A, 0) => {}
            (PatchesIn::B, 1) if self.transposed[1] => {}
            (_, 0) => return Some(*problem),
            _ => return Some(self.as_matrices(problem)),
        }
        let (view, pixels) = ([&problem.a, &problem.b][side], self.loaded.pixels.value);
        let image = Tensor::new(view, 1, 2, self.sweep.channels).map(box_extents, true);
        for set in axes::short_sets(&self.sweep.axes) {
            maps[Phase::map_of(set)] = Some(TensorMapSpec {
                extents: [self.sweep.channels, pixels, self.sweep.images].map(u64::from),
                stride_bytes: [view.strides[1], view.strides[1] * u64::from(pixels)],
                axes: axes::for_tma(&self.sweep.axes, self.sweep.rank, set),
                ..image
            });
        }
        None
    }
}
