//! The arguments of a routine. Its sizes become the problem's, which has no A or B.

use super::memory::check_packed;
use super::{Checker, MAX_GROUPS, SIZE_LIMIT};
use crate::Error;
use crate::error::ensure;
use evt_core::__private::{
    Argument, Kind, OfChooseExperts, OfCombineExperts, OfGroupByExpert, OfScaleRows, OperandInfo,
    RawView, Routine,
};
use evt_kernels::spec::sm90::{MOST_CHOSEN, MOST_EXPERTS};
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
                    ensure!(count == 1 && !view.indirect, name, "one matrix", "a batch of {count}");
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
