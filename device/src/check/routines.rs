//! The arguments of a routine. Its sizes become the problem's, which has no A or B.

use super::memory::check_packed;
use super::{Checker, MAX_GROUPS, SIZE_LIMIT};
use crate::Error;
use crate::error::ensure;
use evt_core::__private::{
    Argument, Kind, OfChooseExperts, OfCombineExperts, OfGroupByExpert, OfMeasureTiles,
    OfScaleRows, OfScaleTiles, OperandInfo, RawView, Routine, Span,
};
use evt_kernels::spec::launch::{MOST_CHOSEN, MOST_EXPERTS};
use evt_kernels::spec::{Origin, SCALE_DEPTH, Slot};

/// A routine's arguments, once each is known to be of its operand's kind.
struct Given<'g, 'a> {
    operands: &'static [OperandInfo],
    arguments: &'g [Argument<'a>],
}

impl<'a> Given<'_, 'a> {
    fn view(&self, operand: usize) -> Option<&RawView<'a>> {
        match &self.arguments[operand] {
            Argument::Read(view) | Argument::Write(view) => Some(view),
            _ => None,
        }
    }

    fn shape(&self, operand: usize) -> [usize; 2] {
        self.view(operand).map_or([0; 2], |view| [view.shape[1], view.shape[2]])
    }

    /// Requires this shape of the operand, if it was given.
    fn require(&self, operand: usize, [m, n]: [usize; 2]) -> Result<(), Error> {
        let (name, [rows, cols]) = (self.operands[operand].name, self.shape(operand));
        let fits = self.view(operand).is_none() || [rows, cols] == [m, n];
        ensure!(fits || m != 1 || rows != 1, name, "{n} elements", "{cols}");
        ensure!(fits, name, "{m} x {n}", "{rows} x {cols}");
        Ok(())
    }

    /// The same of each matrix, and that there are so many.
    fn require_batch(&self, operand: usize, count: usize, shape: [usize; 2]) -> Result<(), Error> {
        let found = self.view(operand).map_or(count, |view| view.shape[0]);
        ensure!(found == count, self.operands[operand].name, "a batch of {count}", "{found}");
        self.require(operand, shape)
    }

    /// The problem of a routine that works on the tiles of its first operand. Its depth counts them.
    fn tiles(&self) -> Result<[usize; 4], Error> {
        let ([count, m, n], side) =
            (self.view(0).map_or([0; 3], |x| x.shape), SCALE_DEPTH as usize);
        ensure!(count <= MAX_GROUPS, "x", "at most {MAX_GROUPS} matrices", "{count}");
        let tiles = count.saturating_mul(m.div_ceil(side) * n.div_ceil(side));
        ensure!(tiles < SIZE_LIMIT, "x", "fewer than {SIZE_LIMIT} tiles of 128 x 128", "{tiles}");
        Ok([m, n, tiles, count])
    }
}

impl<'a> Checker<'a> {
    pub(super) fn routine(
        &mut self,
        routine: Routine,
        arguments: &[Argument<'a>],
    ) -> Result<(), Error> {
        let operands = self.description.operands;
        for (index, (operand, argument)) in operands.iter().zip(arguments).enumerate() {
            let (name, ty) = (operand.name, &operand.ty);
            self.call.slots[index] = match (ty.kind, argument) {
                (_, Argument::Absent) if ty.optional => continue,
                (Kind::Parameter, &Argument::Words(words)) => Slot::on_host(words),
                (Kind::In, Argument::Read(raw)) | (Kind::Out, Argument::Write(raw)) => {
                    let mut view = self.place(name, raw, ty.types, ty.kind == Kind::Out)?;
                    let [count, rows, cols] = raw.shape;
                    ensure!(!view.indirect, name, "a matrix", "an array of pointers");
                    let takes_batches =
                        matches!(routine, Routine::ScaleTiles | Routine::MeasureTiles);
                    ensure!(count == 1 || takes_batches, name, "one matrix", "a batch of {count}");
                    let longest = rows.max(cols);
                    ensure!(longest < SIZE_LIMIT, name, "sides under {SIZE_LIMIT}", "{longest}");
                    view.extent = rows as u32;
                    Slot { view, origin: Origin::Memory, ..Slot::ABSENT }
                }
                _ => return Err(Error::argument(name, "an argument of its kind", "another")),
            };
        }
        let given = Given { operands, arguments };
        let [rows, cols, depth, groups] = match routine {
            Routine::ScaleRows => scale_rows(&given, &self.call.slots)?,
            Routine::ScaleTiles => scale_tiles(&given, &self.call.slots)?,
            Routine::MeasureTiles => measure_tiles(&given)?,
            Routine::ChooseExperts => choose_experts(&given)?,
            Routine::GroupByExpert => group_by_expert(&given)?,
            Routine::CombineExperts => combine_experts(&given)?,
        };
        let problem = &mut self.call.problem;
        [problem.rows, problem.cols, problem.depth, problem.groups] =
            [rows, cols, depth, groups].map(|size| size as u32);
        Ok(())
    }
}

fn scale_rows(given: &Given, slots: &[Slot]) -> Result<[usize; 4], Error> {
    use OfScaleRows::*;
    let [m, n] = given.shape(X as usize);
    let blocks = n.div_ceil(SCALE_DEPTH as usize);
    let scales = [(RowScales, [1, m]), (BlockScales, [m, blocks]), (StaticScale, [1, 1])];
    for (operand, shape) in
        [(D, [m, n]), (Weight, [1, n]), (RowAmax, [1, m])].into_iter().chain(scales)
    {
        given.require(operand as usize, shape)?;
    }
    let has = |operand: OfScaleRows| given.view(operand as usize).is_some();
    let (kinds, dtype) = (scales.iter().filter(|x| has(x.0)).count(), slots[D as usize].view.dtype);
    ensure!(kinds <= 1, "d", "one kind of scale", "{kinds}");
    ensure!(kinds == 0 || dtype.bytes() == 1, "d", "e4m3, e5m2 or i8, as it has scales", "{dtype}");
    ensure!(kinds == 1 || has(Weight), "d", "a scale or a norm", "neither");
    let epsilon = f32::from_bits(slots[Epsilon as usize].words[0]);
    ensure!((0.0..).contains(&epsilon), "epsilon", "0 or more", "{epsilon}");
    Ok([m, n, 0, 1])
}

fn scale_tiles(given: &Given, slots: &[Slot]) -> Result<[usize; 4], Error> {
    use OfScaleTiles::*;
    let problem @ [m, n, _, count] = given.tiles()?;
    let span = Span::of(slots[SpanOf as usize].words[0]);
    let has = |operand: OfScaleTiles| given.view(operand as usize).is_some();
    ensure!(has(D) || has(T), "d", "it or `transposed`", "neither");
    for ([d, scales, amax], [m, n]) in [([D, Scales, Amax], [m, n]), ([T, TScales, TAmax], [n, m])]
    {
        let [down, across] = [m, n].map(|len| len.div_ceil(SCALE_DEPTH as usize));
        let (batches, shape, needs_amax) = match span {
            Span::Tensor => (1, [1, 1], true),
            Span::Row => (count, [1, m], true),
            Span::Block => (count, [m, across], false),
            Span::Square => (count, [down, across], false),
        };
        given.require_batch(d as usize, count, [m, n])?;
        for (operand, is_needed) in [(scales, has(d)), (amax, has(d) && needs_amax)] {
            let [expected, found] = if is_needed { ["a view", "none"] } else { ["none", "a view"] };
            let name = given.operands[operand as usize].name;
            ensure!(has(operand) == is_needed, name, "{expected}", "{found}");
            given.require_batch(operand as usize, batches, shape)?;
        }
    }
    given.require_batch(Seen as usize, 1, [1, 1]).map(|()| problem)
}

fn measure_tiles(given: &Given) -> Result<[usize; 4], Error> {
    use OfMeasureTiles::*;
    let problem @ [m, n, _, count] = given.tiles()?;
    for (operand, count, len) in [(Rows, count, m), (Cols, count, n), (All, 1, 1), (Unless, 1, 1)] {
        given.require_batch(operand as usize, count, [1, len])?;
    }
    Ok(problem)
}

fn choose_experts(given: &Given) -> Result<[usize; 4], Error> {
    use OfChooseExperts::*;
    let ([tokens, experts], [_, top]) =
        (given.shape(Logits as usize), given.shape(Chosen as usize));
    ensure!(
        experts <= MOST_EXPERTS as usize,
        "logits",
        "at most {MOST_EXPERTS} experts",
        "{experts}"
    );
    let most = experts.min(MOST_CHOSEN as usize);
    ensure!((1..=most).contains(&top), "chosen", "from 1 to {most} for each token", "{top}");
    given.require(Chosen as usize, [tokens, top])?;
    given.require(Weights as usize, [tokens, top])?;
    Ok([tokens, experts, top, 1])
}

fn group_by_expert(given: &Given) -> Result<[usize; 4], Error> {
    use OfGroupByExpert::*;
    let ([tokens, top], [_, experts]) = (given.shape(Chosen as usize), given.shape(Ends as usize));
    let count = tokens * top;
    ensure!(count < SIZE_LIMIT, "chosen", "fewer than {SIZE_LIMIT} elements", "{count}");
    ensure!(experts <= MAX_GROUPS, "ends", "at most {MAX_GROUPS} experts", "{experts}");
    let shapes = [[tokens, top], [1, count], [1, experts], [tokens, top]];
    for (operand, shape) in [Chosen, Tokens, Ends, Positions].into_iter().zip(shapes) {
        let operand = operand as usize;
        given.require(operand, shape)?;
        given
            .view(operand)
            .map_or(Ok(()), |view| check_packed(given.operands[operand].name, view))?;
    }
    Ok([tokens, top, 0, experts])
}

fn combine_experts(given: &Given) -> Result<[usize; 4], Error> {
    use OfCombineExperts::*;
    let ([tokens, top], [_, n]) = (given.shape(Positions as usize), given.shape(Y as usize));
    given.require(Weights as usize, [tokens, top])?;
    given.require(Residual as usize, [tokens, n])?;
    given.require(D as usize, [tokens, n])?;
    Ok([tokens, n, top, 1])
}
