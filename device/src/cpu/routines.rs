//! The routines, a row at a time.

use super::Run;
use super::elements::{Line, read};
use evt_core::__private::{
    OfChooseExperts, OfCombineExperts, OfGroupByExpert, OfScaleRows, Routine, rank_of,
};
use evt_core::fold::{AbsMax, Fold, SumOfSquares};
use evt_core::functor::{Functor, ScaleOfAmax};
use evt_kernels::spec::{Origin, SCALE_DEPTH, Slot};
use rayon::prelude::*;
use std::cmp::Reverse;

pub(super) fn run(run: Run<'_>, routine: Routine) {
    let indices = |count: u32| (0..count).into_par_iter().take_any_while(|_| !run.is_stopped());
    let (rows, tiles) = (indices(run.call.problem.rows), indices(run.call.problem.depth));
    match routine {
        Routine::ScaleTiles => tiles.for_each(|tile| super::tiles::scale(run, tile)),
        Routine::MeasureTiles => tiles.for_each(|tile| super::tiles::measure(run, tile)),
        Routine::ScaleRows => rows.for_each(|row| scale_row(run, row)),
        Routine::ChooseExperts => rows.for_each(|token| choose(run, token)),
        Routine::GroupByExpert => group_by_expert(run),
        Routine::CombineExperts => rows.for_each(|token| combine(run, token)),
    }
}

impl Run<'_> {
    /// A row of an operand from column `col`, if the operand was given.
    fn line(self, operand: usize, row: u32, col: u32) -> Option<Line> {
        self.line_in(operand, 0, [row, col])
    }

    /// The same in one matrix of a batch.
    pub(super) fn line_in(self, operand: usize, batch: u32, [row, col]: [u32; 2]) -> Option<Line> {
        let Slot { view, origin, .. } = &self.call.slots[operand];
        let steps = [batch, row, col].into_iter().zip(view.strides);
        let address = view.address + steps.map(|(at, stride)| u64::from(at) * stride).sum::<u64>();
        let (dtype, stride) = (view.dtype, view.strides[2]);
        (*origin == Origin::Memory).then_some(Line { dtype, address, stride })
    }

    /// # Safety
    ///
    /// The operand, if it was given, must have the row and `len` columns.
    unsafe fn floats(self, operand: usize, row: u32, len: u32) -> Option<Vec<f32>> {
        let (line, mut values) = (self.line(operand, row, 0)?, vec![0.0; len as usize]);
        // SAFETY: by the contract.
        unsafe { line.load(bytemuck::cast_slice_mut(&mut values)) };
        Some(values)
    }

    /// # Safety
    ///
    /// The output, if it was given, must have these elements, and no other thread may write them.
    unsafe fn write<T: bytemuck::Pod>(self, operand: usize, [row, col]: [u32; 2], values: &[T]) {
        if let Some(line) = self.line(operand, row, col) {
            let is_integer = line.dtype.is_integer() && line.dtype.bytes() == 4;
            // SAFETY: by the contract.
            unsafe { line.store(bytemuck::cast_slice(values), is_integer) };
        }
    }
}

fn scale_row(run: Run<'_>, row: u32) {
    use OfScaleRows::*;
    let (cols, slots) = (run.call.problem.cols, &run.call.slots);
    let number = |operand: OfScaleRows| f32::from_bits(slots[operand as usize].words[0]);
    // SAFETY: the check found these shapes.
    let [x, weights, fixed] = [(X, row, cols), (Weight, 0, cols), (StaticScale, 0, 1)]
        .map(|(operand, row, len)| unsafe { run.floats(operand as usize, row, len) });
    let (mut values, mut factor) = (x.unwrap_or_default(), 1.0);
    if let Some(weights) = weights {
        let squares = values.chunks(256).map(|chunk| SumOfSquares::push_all(0.0, chunk));
        factor = (squares.sum::<f32>() / cols.max(1) as f32 + number(Epsilon)).sqrt().recip();
        values.iter_mut().zip(weights).for_each(|(x, weight)| *x *= weight + number(Offset));
    }
    let scale_of = ScaleOfAmax::to_narrow(slots[D as usize].view.dtype);
    let scale_of = scale_of.power_of_two(slots[PowerOfTwo as usize].words[0] != 0);
    let measure = |values: &mut [f32], scales: OfScaleRows, place, amax: Option<f32>| {
        let amax = amax.unwrap_or_else(|| AbsMax::push_all(0.0, values) * factor);
        let scale = scale_of.call((amax,));
        values.iter_mut().for_each(|x| *x *= factor * (1.0 / scale));
        // SAFETY: the check found a scale for each row or block, and this one is this row's.
        unsafe { run.write(scales as usize, place, &[scale]) };
    };
    if slots[RowScales as usize].origin == Origin::Memory {
        // SAFETY: the check found one for each row.
        let amax = run.line(RowAmax as usize, 0, row).map(|line| unsafe { line.first() });
        measure(&mut values, RowScales, [0, row], amax.map(f32::from_bits));
    } else if slots[BlockScales as usize].origin == Origin::Memory {
        for (block, values) in (0..).zip(values.chunks_mut(SCALE_DEPTH as usize)) {
            measure(values, BlockScales, [row, block], None);
        }
    } else {
        let factor = fixed.map_or(factor, |scale| factor / scale[0]);
        values.iter_mut().for_each(|x| *x *= factor);
    }
    // SAFETY: the check found the shape of `x`, and this row is this thread's.
    unsafe { run.write(D as usize, [row, 0], &values) };
}

fn choose(run: Run<'_>, token: u32) {
    use OfChooseExperts::*;
    let (experts, top) = (run.call.problem.cols, run.call.problem.depth as usize);
    // SAFETY: the check found this shape.
    let logits = unsafe { run.floats(Logits as usize, token, experts) }.unwrap_or_default();
    let mut ranking = Vec::from_iter(0..experts);
    ranking.sort_by_key(|&expert| Reverse(rank_of(logits[expert as usize])));
    let power = |&expert: &u32| (logits[expert as usize] - logits[ranking[0] as usize]).exp();
    let summed = if run.call.slots[OverAll as usize].words[0] == 0 { top } else { ranking.len() };
    let sum: f32 = ranking[..summed].iter().map(power).sum();
    let weights = Vec::from_iter(ranking[..top].iter().map(|expert| power(expert) / sum));
    // SAFETY: the check found these shapes, and this row is this thread's.
    unsafe {
        run.write(Chosen as usize, [token, 0], &ranking[..top]);
        run.write(Weights as usize, [token, 0], &weights);
    }
}

fn group_by_expert(run: Run<'_>) {
    use OfGroupByExpert::*;
    let (problem, chosen) = (&run.call.problem, run.call.slots[Chosen as usize].view);
    let (top, stride) = (problem.cols, chosen.dtype.bytes() as u64);
    let mut experts = vec![0; (problem.rows * top) as usize];
    // SAFETY: the check found so many, packed.
    unsafe { Line { dtype: chosen.dtype, address: chosen.address, stride }.load(&mut experts) };
    let expert = |&choice: &u32| experts[choice as usize].min(problem.groups);
    let mut choices = Vec::from_iter(0..problem.rows * top);
    choices.sort_by_key(expert);

    let end = |of| choices.partition_point(|choice| expert(choice) <= of) as u32;
    let mut positions = vec![u32::MAX; choices.len()];
    for (row, choice) in (0..).zip(&choices).filter(|(_, choice)| expert(choice) < problem.groups) {
        positions[*choice as usize] = row;
    }
    // SAFETY: the check found these shapes.
    unsafe {
        run.write(Ends as usize, [0, 0], &Vec::from_iter((0..problem.groups).map(end)));
        run.write(Tokens as usize, [0, 0], &Vec::from_iter(choices.iter().map(|at| at / top)));
        for (token, positions) in (0..).zip(positions.chunks(top.max(1) as usize)) {
            run.write(Positions as usize, [token, 0], positions);
        }
    }
}

fn combine(run: Run<'_>, token: u32) {
    use OfCombineExperts::*;
    let (cols, top) = (run.call.problem.cols, run.call.problem.depth);
    let mut sums = vec![0.0; cols as usize];
    let mut add = |values: Option<Vec<f32>>, factor: f32| {
        for (sum, value) in sums.iter_mut().zip(values.unwrap_or_default()) {
            *sum = value.mul_add(factor, *sum);
        }
    };
    // SAFETY: the check found these shapes, a row of `y` is read only if it has it, and this row of
    // the result is this thread's.
    unsafe {
        for (choice, weight) in
            (0..).zip(run.floats(Weights as usize, token, top).unwrap_or_default())
        {
            let row = run.line(Positions as usize, token, choice).map(|x| read::<u32>(x.address));
            if let Some(row) = row.filter(|&row| row < run.call.slots[Y as usize].view.extent) {
                add(run.floats(Y as usize, row, cols), weight);
            }
        }
        add(run.floats(Residual as usize, token, cols), 1.0);
        run.write(D as usize, [token, 0], &sums);
    }
}
