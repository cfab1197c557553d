//! Joining the tiles' partial results, and writing them.

use super::elements::Line;
use super::{Place, Run, TILE};
use crate::Error;
use evt_core::__private::{Folder, Folds, Kind, ReduceMode, State};
use evt_kernels::spec::{Origin, Slot};

/// One tile's states for each operand: one for each of its rows or, for a per-column reduction,
/// [`TILE`] for each part.
pub(super) type Partials = Vec<Vec<State>>;

/// One reduction over the tiles so far.
struct Total<'a> {
    index: usize,
    slot: &'a Slot,
    kind: Kind,
    fold: Folder,
    parts: usize,
    /// The results of one group.
    len: usize,
    states: Vec<State>,
}

/// All of a call's reductions.
pub(super) struct Totals<'a> {
    run: Run<'a>,
    totals: Vec<Total<'a>>,
}

impl<'a> Totals<'a> {
    pub fn new(run: Run<'a>, folds: &Folds) -> Result<Self, Error> {
        let (problem, mut totals) = (&run.call.problem, vec![]);
        for (index, operand) in run.description.operands.iter().enumerate() {
            let (slot, kind) = (&run.call.slots[index], operand.ty.kind);
            let (Some(fold), Origin::Memory) = (folds[index], slot.origin) else { continue };
            let parts = run.description.needs.pairing.parts(operand.ty.width);
            let len = match kind {
                Kind::PerRowOut => problem.rows as usize,
                Kind::PerColOut => problem.cols as usize * parts,
                _ => 1,
            };
            let count = len * if slot.view.strides[0] == 0 { 1 } else { problem.groups as usize };
            let mut states = vec![];
            let bytes = count.saturating_mul(size_of::<State>());
            states.try_reserve_exact(count).map_err(|_| Error::OutOfMemory { bytes })?;
            states.resize(count, fold.identity);
            totals.push(Total { index, slot, kind, fold, parts, len, states });
        }
        Ok(Self { run, totals })
    }

    pub fn merge(&mut self, place: &Place, partials: &Partials) {
        let gate = self.run.call.problem.gate;
        for Total { index, slot, kind, fold, parts, len, states } in &mut self.totals {
            let group = if slot.view.strides[0] == 0 { 0 } else { place.index as usize };
            let (states, partials) = (&mut states[group * *len..], &partials[*index]);
            let mut merge = |at: u32, state| {
                states[at as usize] = (fold.merge)(states[at as usize], state);
            };
            match kind {
                Kind::PerRowOut => {
                    (place.row..).zip(partials).for_each(|(at, &state)| merge(at, state))
                }
                Kind::PerColOut => {
                    for (part, partials) in partials.chunks(TILE as usize).enumerate() {
                        for (col, &state) in (place.col..).zip(&partials[..place.cols()]) {
                            let paired = gate.column(part, col, place.group.cols);
                            merge(if *parts == 2 { paired } else { col }, state);
                        }
                    }
                }
                _ => merge(0, partials.iter().copied().fold(fold.identity, fold.merge)),
            }
        }
    }

    /// Atomic outputs are written like the others. Raw partials get the whole result in their
    /// first row.
    pub fn write(self) {
        for Total { slot, fold, len, states, .. } in self.totals {
            let (view, identity) = (&slot.view, (fold.finish)(fold.identity));
            let [group_stride, row_stride, stride] = view.strides;
            let rows = if slot.mode == ReduceMode::Partials { view.extent } else { 1 };
            for (at, &state) in states.iter().enumerate() {
                let offset = (at / len) as u64 * group_stride + (at % len) as u64 * stride;
                let line = Line { dtype: view.dtype, address: view.address + offset, stride };
                // SAFETY: the check found an element for each state in each of these rows, and
                // every other thread has finished.
                unsafe {
                    let before = slot.accumulate.then(|| [line.first(), 0, 0, 0]);
                    let state = before.map_or(state, |before| (fold.merge)(before, state));
                    line.store(&[(fold.finish)(state)], fold.integer);
                    for row in 1..u64::from(rows) {
                        let address = line.address + row * row_stride;
                        Line { address, ..line }.store(&[identity], fold.integer);
                    }
                }
            }
        }
    }
}
