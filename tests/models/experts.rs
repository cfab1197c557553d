//! The sort before a mixture's products, and the sum after them.

use crate::assert_refused;
use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, seed};
use evt::prelude::*;
use evt::routines::{choose_experts, combine_experts, group_by_expert};

fn choices_and_their_softmax(on: &impl Backend) -> Outcome {
    let mut random = Random::new(seed());
    for (experts, top, over_all) in [(5, 5, false), (128, 8, true), (500, 32, false)] {
        let logits = random.uniform::<bf16>(9, experts, -6.0..3.0);
        let ranking = |token: usize| {
            let mut ranking = Vec::from_iter(logits.row(token).iter().copied().enumerate());
            ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
            ranking
        };
        let summed = if over_all { experts } else { top };
        let sum = |token| ranking(token)[..summed].iter().map(|x| x.1.exp()).sum::<f64>();
        let placed = on.input_in::<f32>(&logits, Layout::TRANSPOSED);
        let (mut chosen, mut weights) = (on.output(9, top), on.output(9, top));
        choose_experts(on, placed.matrix(), over_all, chosen.matrix_mut(), weights.matrix_mut())?;
        chosen.expect("chosen", &Matrix::from_fn(9, top, |token, j| ranking(token)[j].0 as f64));
        let expected = Matrix::from_fn(9, top, |token, j| ranking(token)[j].1.exp() / sum(token));
        weights.expect_near("weights", &expected, 1e-6);
    }
    Ok(())
}

fn ties_and_nan(on: &impl Backend) -> Outcome {
    let (nan, never) = (f64::NAN, f64::NEG_INFINITY);
    let rows = [[-0.0, 0.0, 0.0], [nan, -nan, nan], [never, 2.0, never], [1.0, nan, 3.0]];
    let logits = on.input::<f32>(&Matrix::from_fn(4, 3, |token, expert| rows[token][expert]));
    let (mut chosen, mut weights) = (on.output(4, 2), on.output(4, 2));
    choose_experts(on, logits.matrix(), false, chosen.matrix_mut(), weights.matrix_mut())?;
    assert_eq!(chosen.elements("chosen"), [0, 1, 0, 1, 1, 0, 1, 2]);
    let values = vec![0.5, 0.5, nan, nan, 1.0, 0.0, nan, nan];
    weights.expect("weights", &Matrix { rows: 4, cols: 2, values });
    Ok(())
}

fn grouping_is_a_stable_sort(on: &impl Backend) -> Outcome {
    let mut random = Random::new(seed());
    for (count, top, experts) in [(1, 1, 1), (37, 3, 6), (1700, 3, 2), (0, 2, 3)] {
        let chosen = random.integers(count, top, -1..=experts);
        let exists = |at: usize| (0.0..f64::from(experts)).contains(&chosen.values[at]);
        let key = |at: usize| if exists(at) { chosen.values[at] as i32 } else { experts };
        let order = Vec::from_iter(
            (0..=experts).flat_map(|e| (0..count * top).filter(move |&at| key(at) == e)),
        );
        let mut rows = vec![-1.0; order.len()];
        order
            .iter()
            .enumerate()
            .filter(|x| exists(*x.1))
            .for_each(|(row, &at)| rows[at] = row as f64);

        for is_wide in [false, true] {
            let (narrow, wide) = (on.input::<i32>(&chosen), on.input::<i64>(&chosen));
            let chosen: MatRef<AnyInt, _> =
                if is_wide { wide.matrix().into() } else { narrow.matrix().into() };
            let (mut tokens, mut ends) =
                (on.output(1, count * top), on.output(1, experts as usize));
            let mut positions = on.output(count, top);
            group_by_expert(
                on,
                chosen,
                tokens.vector_mut(),
                ends.vector_mut(),
                positions.matrix_mut(),
            )?;
            tokens.expect("tokens", &Matrix::vector(order.iter().map(|at| (at / top) as f64)));
            let end = |expert| order.iter().filter(|&&at| key(at) <= expert).count() as f64;
            ends.expect("ends", &Matrix::vector((0..experts).map(end)));
            positions.expect("positions", &Matrix { rows: count, cols: top, values: rows.clone() });
        }
    }
    Ok(())
}

fn two_experts_and_none(on: &impl Backend) -> Outcome {
    let y = on.input::<bf16>(&Matrix::from_fn(3, 8, |row, _| [f64::NAN, 4.0, 8.0][row]));
    let (positions, weights) =
        (on.upload(&[1, 2, -1, 3])?, on.upload(&[0.25, 0.75, f32::NAN, 1.0])?);
    let mut d = on.output::<bf16>(2, 8);
    combine_experts(
        on,
        y.matrix(),
        positions.matrix(2, 2),
        weights.matrix(2, 2),
        None,
        d.matrix_mut(),
    )?;
    d.expect("d", &Matrix::from_fn(2, 8, |token, _| [7.0, 0.0][token]));
    Ok(())
}

fn sums_with_a_residual(on: &impl Backend) -> Outcome {
    let mut random = Random::new(seed());
    for (top, n, layout) in [
        (8, 264, Layout::ALIGNED),
        (11, 24, Layout::ALIGNED),
        (2, 13, Layout::PACKED),
        (0, 8, Layout::TRANSPOSED),
    ] {
        let (y, before) = (random.integers(20, n, -9..=9), random.integers(9, n, -9..=9));
        let (rows, factors) = (random.integers(9, top, 0..=19), random.scales(9, top));
        let expected = before.map_indexed(|token, col, residual| {
            let terms = rows.row(token).iter().zip(factors.row(token));
            residual + terms.map(|(&row, factor)| factor * y.row(row as usize)[col]).sum::<f64>()
        });
        let (y, residual) = (on.input_in::<bf16>(&y, layout), on.input_in::<bf16>(&before, layout));
        let (positions, weights) = (on.input::<i32>(&rows), on.input::<bf16>(&factors));
        let (mut d, residual) =
            (on.output_in::<bf16>(9, n, layout), Some(residual.matrix().into()));
        combine_experts(
            on,
            y.matrix(),
            positions.matrix(),
            weights.matrix(),
            residual,
            d.matrix_mut(),
        )?;
        d.expect(&format!("top {top}"), &expected);
    }
    Ok(())
}

fn refusals(on: &impl Backend) -> Outcome {
    let (chosen, y) = (on.zeros::<i32>(4)?, on.zeros::<f32>(8)?);
    let [mut tokens, mut ends, mut positions] = [3, 2, 4].map(|len| on.zeros::<i32>(len).unwrap());
    let outcome = group_by_expert(
        on,
        chosen.matrix(2, 2),
        tokens.vector_mut(),
        ends.vector_mut(),
        positions.matrix_mut(2, 2),
    );
    assert_refused(outcome, "`tokens`: expected 4 elements, found 3");
    let mut d = on.zeros::<f32>(8)?;
    let outcome = combine_experts(
        on,
        y.matrix(2, 4),
        chosen.matrix(2, 2),
        y.matrix(2, 1),
        None,
        d.matrix_mut(2, 4),
    );
    assert_refused(outcome, "`weights`: expected 2 x 2, found 2 x 1");
    Ok(())
}

on_every_backend!(
    choices_and_their_softmax,
    ties_and_nan,
    grouping_is_a_stable_sort,
    two_experts_and_none,
    sums_with_a_residual,
    refusals
);
