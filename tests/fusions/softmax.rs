//! Top-k and cross-entropy.

use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, seed};
use crate::trial::*;
use evt::Prebuilt;
use evt::fusions::*;
use evt::prelude::*;
use itertools::Itertools;

trials!(dense_top_k, router, ties_and_nan, cross_entropy, batch_invariant_log_sums);

/// For each row, the columns and the softmax of its `k` greatest logits.
fn top_k<On>(
    t: &Trial<On>,
    k: usize,
    logit: impl Fn(usize, usize) -> f64,
) -> Vec<Vec<(usize, f64)>> {
    let row = |m| {
        let all = (0..t.n).map(|n| (n, logit(m, n)));
        // The sort is stable, so ties stay in the order of their columns.
        let top = all.sorted_by(|a, b| b.1.partial_cmp(&a.1).unwrap()).take(k).collect_vec();
        let sum: f64 = top.iter().map(|(_, logit)| logit.exp()).sum();
        top.iter().map(|&(n, logit)| (n, logit.exp() / sum)).collect()
    };
    (0..t.m).map(row).collect()
}

fn dense_top_k(t: &Trial<impl Backend>) {
    let ([a, b], c) = (t.inputs::<bf16>(t.n), t.random::<bf16>(t.m, t.n));
    let (mut d, mut indices) = (t.output::<bf16>(t.m, t.n), t.output::<i32>(t.m, 4));
    let arguments = LinCombTopKSoftmaxCol::new(d.matrix_mut(), TopK { k: 4 });
    let arguments = arguments.alpha(0.5).c(c.matrix()).beta(2.0).indices(indices.matrix_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
    let top = top_k(t, 4, |m, n| 0.5 * dot(&a, &b, m, n) + 2.0 * c.at(m, n));
    d.check(|m, n| top[m].iter().find(|kept| kept.0 == n).map_or(0.0, |kept| kept.1));
    indices.check(|m, place| top[m][place].0 as f64);
}

fn router(t: &Trial<impl Backend>) {
    let [a, b] = t.inputs::<bf16>(t.n);
    for k in [1, 3, 8] {
        let (mut indices, mut weights) = (t.output::<i32>(t.m, k), t.output::<f32>(t.m, k));
        let top = TopK { k: k as u32 };
        // Every logit is negative, so a column past the edge would win if it were seen.
        let arguments =
            TopKRouter::new(top, indices.matrix_mut(), weights.matrix_mut()).bias(-64.0);
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
        let top = top_k(t, k, |m, n| dot(&a, &b, m, n) - 64.0);
        indices.check(|m, place| top[m][place].0 as f64);
        weights.check(|m, place| top[m][place].1);
    }
}

fn ties_and_nan(t: &Trial<impl Backend>) {
    let a = t.data::<bf16>(2, 16, |m, _| [1.0, f64::NAN][m]);
    for (experts, k) in [(8, 2), (2, 3)] {
        let b = t.data::<bf16>(experts, 16, |_, _| 1.0);
        let (mut indices, mut weights) = (t.output::<i32>(2, k), t.output::<f32>(2, k));
        let top = TopK { k: k as u32 };
        let arguments = TopKRouter::new(top, indices.matrix_mut(), weights.matrix_mut());
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
        indices.check(|_, place| [0.0, 1.0, -1.0][place]);
        weights.check(|m, place| [[0.5, 0.5, 0.0][place], f64::NAN][m]);
    }
}

/// Checks `TopKOfLogits` on the first `experts` of 512 columns.
fn check_top_k_of_logits(
    on: &impl Backend,
    logits: &Matrix,
    [experts, k, batches]: [usize; 3],
    layout: Layout,
) -> Outcome {
    let (m, layout) = (logits.rows, layout.batched(batches));
    let row = |m| {
        // The sort is stable, and -0 ties with 0.
        let key = |n: usize| (logits[[m, n]].is_nan(), logits[[m, n]]);
        let order = |a: &usize, b: &usize| key(*b).partial_cmp(&key(*a));
        let top = (0..experts).sorted_by(|a, b| order(a, b).unwrap_or(std::cmp::Ordering::Equal));
        let top = top.take(k).collect_vec();
        let terms = top.iter().map(|&n| (logits[[m, n]] - logits[[m, top[0]]]).exp()).collect_vec();
        let sum: f64 = terms.iter().sum();
        let kept = top.iter().zip(terms).map(|(&n, term)| (n as f64, term / sum));
        kept.pad_using(k, |_| (-1.0, 0.0 / sum)).collect_vec()
    };
    let top = (0..m).map(row).collect_vec();

    let [a, b] = [m / batches, 1].map(|rows| on.input::<bf16>(&Matrix::filled(rows, 0, 0.0)));
    let logits = on.input_in::<f32>(logits, layout);
    let (mut indices, mut weights) = (on.output_in(m, k, layout), on.output_in(m, k, layout));
    let (to_indices, to_weights) = (indices.matrix_mut(), weights.matrix_mut());
    let all = TopKOfLogits::new(logits.matrix(), experts as u32, k as u32, to_indices, to_weights);
    Prebuilt.run(on, a.matrix(), b.matrix(), all)?;
    let what = format!("{k} of {experts} in {m} rows");
    indices.expect(&what, &Matrix::from_fn(m, k, |m, place| top[m][place].0));
    weights.expect_near(&what, &Matrix::from_fn(m, k, |m, place| top[m][place].1), 1e-5);
    Ok(())
}

/// The logits are negative and often tie. Past them lies what would win if it were seen.
fn top_k_of_logits(on: &impl Backend) -> Outcome {
    let (mut random, unaligned) = (Random::new(seed()), Layout { offset: 1, ..Layout::PACKED });
    for (m, [experts, k, batches], layout) in [
        (1, [512, 10, 1], Layout::PACKED),
        (8, [512, 16, 1], Layout::PACKED),
        (9, [511, 16, 1], Layout { padding: 3, ..unaligned }),
        (150, [384, 8, 1], Layout::PACKED),
        (42, [257, 10, 2], Layout::PACKED),
        (16, [129, 1, 1], unaligned),
        (3, [33, 16, 1], Layout::PACKED),
        (20, [5, 16, 1], Layout::PACKED),
        (2, [1, 2, 1], Layout::PACKED),
    ] {
        let logits = random.integers(m, 512, -300..=-1).map_indexed(|m, n, logit| match n {
            _ if n < experts => logit / 8.0,
            _ => [f64::NAN, 1e9][(m + n) % 2],
        });
        check_top_k_of_logits(on, &logits, [experts, k, batches], layout)?;
    }
    Ok(())
}

fn top_k_of_extreme_logits(on: &impl Backend) -> Outcome {
    let rows: [fn(usize) -> f64; 10] = [
        |_| 1.0,
        |n| n as f64,
        |n| -(n as f64),
        |n| if n % 3 == 0 { -0.0 } else { 0.0 },
        |n| if n % 200 == 77 { f64::NAN } else { f64::INFINITY },
        |_| f64::NAN,
        |_| f64::NEG_INFINITY,
        |n| if n % 100 == 99 { 2.0 } else { f64::NEG_INFINITY },
        |n| if n % 32 == 31 { 1000.0 } else { -1000.0 },
        |n| f64::from(1.0 + n as f32 * f32::EPSILON),
    ];
    let logits = Matrix::from_fn(rows.len(), 512, |m, n| rows[m](n));
    check_top_k_of_logits(on, &logits, [512, 16, 1], Layout::PACKED)?;
    check_top_k_of_logits(on, &logits, [3, 4, 1], Layout::PACKED)
}

fn top_k_of_logits_names_a_bad_argument(on: &impl Backend) -> Outcome {
    for ([rows, n], experts, k, message) in [
        ([4, 1], 0, 2, "`experts`: expected from 1 to the width of `logits` (512), found 0"),
        ([4, 1], 513, 2, "`experts`: expected from 1 to the width of `logits` (512), found 513"),
        ([4, 1], 8, 0, "`top`: expected from 1 to the longest list (16), found 0"),
        ([4, 1], 8, 17, "`indices`: expected 4 x 16 items at most, found 4 x 17"),
        ([3, 1], 8, 2, "`logits`: expected 4 rows, as `a` has, found 3"),
        ([4, 0], 8, 2, "`b`: expected the one row of a product that is not used (1), found 0"),
    ] {
        let [a, b] = [4, n].map(|rows| on.input::<bf16>(&Matrix::filled(rows, 0, 0.0)));
        let logits = on.input::<f32>(&Matrix::filled(rows, 512, 0.0));
        let (mut indices, mut weights) = (on.output(4, k), on.output(4, k));
        let (to_indices, to_weights) = (indices.matrix_mut(), weights.matrix_mut());
        let all = TopKOfLogits::new(logits.matrix(), experts, k as u32, to_indices, to_weights);
        let error = Prebuilt.run(on, a.matrix(), b.matrix(), all).unwrap_err();
        assert_eq!(error.to_string(), message);
        weights.expect_all("weights", f64::NAN);
    }
    Ok(())
}

on_every_backend!(top_k_of_logits, top_k_of_extreme_logits, top_k_of_logits_names_a_bad_argument);

fn cross_entropy(t: &Trial<impl Backend>) {
    let classes = 4 * t.n;
    let ([a, b], bias) = (t.inputs::<bf16>(classes), t.random::<f32>(1, classes));
    let target = |m: usize| match m % 8 {
        0 => -100.0,
        1 => 3.0,
        2 => classes as f64,
        _ => (m * 37 % classes) as f64,
    };
    let targets = t.data::<i64>(1, t.m, |_, m| target(m));
    // The exponentials of these logits overflow an f32.
    let z = |m, n| 16.0 * dot(&a, &b, m, n) + bias[n];
    for ignore_index in [None, Some(3)] {
        let [mut log_sums, mut logits] = [(); 2].map(|()| t.output::<f32>(1, t.m));
        let arguments =
            CrossEntropy::new(targets.vector(), log_sums.vector_mut(), logits.vector_mut());
        let mut arguments = arguments.alpha(16.0).bias(bias.vector());
        arguments.ignore_index = ignore_index;
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();

        let ignored = |m| target(m) == ignore_index.map_or(-100.0, f64::from);
        let log_sum = |m| (0..classes).map(|n| z(m, n).exp()).sum::<f64>().ln();
        log_sums.check(|_, m| if ignored(m) { 0.0 } else { log_sum(m) });
        logits.check(|_, m| match target(m) {
            _ if ignored(m) => 0.0,
            class if (0.0..classes as f64).contains(&class) => z(m, class as usize),
            _ => f64::NEG_INFINITY,
        });
    }
}

/// The first row is alone in its slab, and then one of a whole slab.
fn batch_invariant_log_sums(t: &Trial<impl Backend>) {
    let (on, options) = (t.on, Options::default().batch_invariant(true));
    let wave = |len: usize| Vec::from_iter((0..len).map(|at| bf16::from_f32((at as f32).sin())));
    let (a, b) = (on.upload(&wave(64 * 24)).unwrap(), on.upload(&wave(512 * 24)).unwrap());
    let first_of = |m: usize| {
        let targets = on.zeros::<i32>(m).unwrap();
        let [mut sums, mut logits] = [(); 2].map(|()| on.zeros::<f32>(m).unwrap());
        let (a, b) = (a.matrix(m, 24), b.matrix(512, 24));
        let arguments = CrossEntropy::new(targets.vector(), sums.vector_mut(), logits.vector_mut());
        let plan = Prebuilt.plan(on, a, b, arguments, &options).unwrap();
        let arguments = CrossEntropy::new(targets.vector(), sums.vector_mut(), logits.vector_mut());
        plan.launch(on, a, b, arguments).unwrap();
        on.download(&sums).unwrap()[0]
    };
    assert_eq!(first_of(1).to_bits(), first_of(64).to_bits());
}
