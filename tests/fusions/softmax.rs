//! Top-k and cross-entropy.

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
