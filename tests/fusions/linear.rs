//! Linear combinations, biases, activations and their backward passes.

use crate::trial::*;
use evt::Prebuilt;
use evt::functor::{GeluErf, GeluTanh, LeakyRelu, Relu};
use evt::fusions::*;
use evt::prelude::*;

trials!(
    plain_combinations,
    biases_on_both_axes,
    aux_is_the_pre_activation,
    vector_factors,
    backward_with_bias_gradients,
    mask_carries_relu_to_the_backward_pass,
    relu_stops_an_infinite_gradient,
    diagonal_blocks,
    the_two_gelus_differ,
);

/// Runs a fusion with `alpha` = 1/2 and `beta` = 2, and checks D against a formula of `L`.
macro_rules! check_combination {
    ($t:ident, $Fusion:ident($($required:expr),*) $(.$name:ident($value:expr))*, $formula:expr) => {{
        let ([a, b], c) = ($t.inputs::<bf16>($t.n), $t.random::<f32>($t.m, $t.n));
        let mut d = $t.output::<bf16>($t.m, $t.n);
        let arguments = $Fusion::new(d.matrix_mut(), $($required),*)$(.$name($value))*;
        let arguments = arguments.alpha(0.5).c(c.matrix()).beta(2.0);
        Prebuilt.run($t.on, a.matrix(), b.matrix(), arguments).unwrap();
        let combined = move |m, n| 0.5 * dot(&a, &b, m, n) + 2.0 * c.at(m, n);
        let formula: &dyn Fn(f64, usize, usize) -> f64 = &$formula;
        d.check(|m, n| formula(combined(m, n), m, n));
        combined
    }};
}

fn plain_combinations(t: &Trial<impl Backend>) {
    let ([a, b], mut d) = (t.inputs::<bf16>(t.n), t.output::<f32>(t.m, t.n));
    Prebuilt.run(t.on, a.matrix(), b.matrix(), ScaledAcc::new(d.matrix_mut()).alpha(3.0)).unwrap();
    d.check(|m, n| 3.0 * dot(&a, &b, m, n));

    let _ = check_combination!(t, LinearCombination(), |l, _, _| l);
    let _ = check_combination!(t, LinCombEltAct(Relu), |l, _, _| relu(l));
}

fn biases_on_both_axes(t: &Trial<impl Backend>) {
    let (rows, cols) = (t.random::<f32>(1, t.m), t.random::<bf16>(1, t.n));
    let _ = check_combination!(t, LinCombPerRowBias().bias(rows.vector()), |l, m, _| l + rows[m]);
    let _ = check_combination!(t, LinCombPerColBias().bias(cols.vector()), |l, _, n| l + cols[n]);
    let _ = check_combination!(t, LinCombPerRowBiasEltAct(Relu).bias(rows.vector()), |l, m, _| {
        relu(l + rows[m])
    });
    let _ =
        check_combination!(t, LinCombPerColBiasEltAct(GeluTanh).bias(cols.vector()), |l, _, n| {
            gelu(l + cols[n])
        });
    let leaky = LeakyRelu { slope: 0.125 };
    let _ = check_combination!(t, LinCombPerColBiasEltAct(leaky), |l, _, _| l.max(0.125 * l));
}

fn aux_is_the_pre_activation(t: &Trial<impl Backend>) {
    let (rows, cols) = (t.random::<f16>(1, t.m), t.random::<e4m3>(1, t.n));
    let mut aux = t.output::<bf16>(t.m, t.n);
    let combined = check_combination!(
        t,
        LinCombPerRowBiasEltActAux(GeluTanh).bias(rows.vector()).aux(aux.matrix_mut()),
        |l, m, _| gelu(l + rows[m])
    );
    aux.check(|m, n| combined(m, n) + rows[m]);
    let combined = check_combination!(
        t,
        LinCombPerColBiasEltActAux(GeluTanh).bias(cols.vector()).aux(aux.matrix_mut()),
        |l, _, n| gelu(l + cols[n])
    );
    aux.check(|m, n| combined(m, n) + cols[n]);
}

fn vector_factors(t: &Trial<impl Backend>) {
    let ([a, b], mut d) = (t.inputs::<bf16>(t.n), t.output::<bf16>(t.m, t.n));
    macro_rules! check {
        ($Fusion:ident, $len:expr, $axis:expr, $formula:expr) => {
            let [alpha, beta, bias] = [(); 3].map(|()| t.random::<f32>(1, $len));
            // Where `beta` is zero, C must not show.
            let c = t.data::<bf16>(t.m, t.n, |m, n| {
                if beta[[m, n][$axis]] == 0.0 { f64::NAN } else { ((m + 3 * n) % 7) as f64 }
            });
            let arguments = $Fusion::new(d.matrix_mut(), Relu).c(c.matrix()).bias(bias.vector());
            let arguments = arguments.alpha(alpha.vector()).beta(beta.vector());
            Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
            d.check(|m, n| {
                let i = [m, n][$axis];
                let source = if beta[i] == 0.0 { 0.0 } else { beta[i] * c.at(m, n) };
                $formula(alpha[i] * dot(&a, &b, m, n) + bias[i], source)
            });
        };
    }
    check!(PerRowLinCombPerRowBiasEltAct, t.m, 0, |z, source| relu(z + source));
    check!(PerColLinCombPerColBiasEltAct, t.n, 1, |z, source| relu(z + source));
    check!(PerColResAddPerColBiasEltAct, t.n, 1, |z, source| relu(z) + source);
}

fn backward_with_bias_gradients(t: &Trial<impl Backend>) {
    let aux = t.random::<bf16>(t.m, t.n);
    let gradient = |l: f64, m: usize, n: usize| l * slope(gelu, aux.at(m, n));
    let _ = check_combination!(t, LinCombDeEltAct(GeluTanh, aux.matrix()), gradient);

    let (mut rows, mut cols) = (t.output::<f32>(1, t.m), t.output::<bf16>(1, t.n));
    let combined = check_combination!(
        t,
        LinCombDeEltActDePerRowBias(GeluTanh, aux.matrix(), rows.vector_mut()),
        gradient
    );
    rows.check(|_, m| (0..t.n).map(|n| gradient(combined(m, n), m, n)).sum());
    let combined = check_combination!(
        t,
        LinCombDeEltActDePerColBias(GeluTanh, aux.matrix(), cols.vector_mut()),
        gradient
    );
    cols.check(|_, n| (0..t.m).map(|m| gradient(combined(m, n), m, n)).sum());
}

fn mask_carries_relu_to_the_backward_pass(t: &Trial<impl Backend>) {
    let mut mask = t.mask();
    let forward = check_combination!(
        t,
        LinCombPerColBiasEltActAux(Relu).aux(mask.matrix_mut()),
        |l, _, _| relu(l)
    );
    let gradient = |l: f64, m: usize, n: usize| if forward(m, n) > 0.0 { l } else { 0.0 };
    let mut dbias = t.output::<f32>(1, t.n);
    let backward = check_combination!(
        t,
        LinCombDeEltActDePerColBias(Relu, mask.matrix(), dbias.vector_mut()),
        gradient
    );
    dbias.check(|_, n| (0..t.m).map(|m| gradient(backward(m, n), m, n)).sum());
}

fn relu_stops_an_infinite_gradient(t: &Trial<impl Backend>) {
    let ([a, b], mut d) = (t.inputs::<bf16>(t.n), t.output::<bf16>(t.m, t.n));
    let mask = t.data::<Bits>(t.m, t.n.div_ceil(8), |m, byte| ((37 * m + byte) % 256) as f64);
    let c = t.data::<f32>(t.m, t.n, |m, n| if mask.bit(m, n) { 0.0 } else { f64::INFINITY });
    let mut dbias = t.output::<f32>(1, t.n);
    let arguments =
        LinCombDeEltActDePerColBias::new(d.matrix_mut(), Relu, mask.matrix(), dbias.vector_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.c(c.matrix()).beta(1.0)).unwrap();
    let gradient = |m, n| if mask.bit(m, n) { dot(&a, &b, m, n) } else { 0.0 };
    d.check(gradient);
    dbias.check(|_, n| (0..t.m).map(|m| gradient(m, n)).sum());
}

fn diagonal_blocks(t: &Trial<impl Backend>) {
    for groups in [1, 2, 8] {
        let (rows, cols) = (t.m / groups, t.n / groups);
        let (a, b) = (t.random::<bf16>(groups * rows, t.k), t.random::<bf16>(groups * cols, t.k));
        let (c, mut d) =
            (t.random::<f32>(groups * rows, cols), t.output::<bf16>(groups * rows, cols));
        let arguments = LinearCombinationGroupedWgrad::new(d.matrix_mut(), groups);
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.c(c.matrix()).beta(2.0)).unwrap();
        d.check(|m, n| dot(&a, &b, m, m / rows * cols + n) + 2.0 * c.at(m, n));
    }
}

fn the_two_gelus_differ(t: &Trial<impl Backend>) {
    let (empty, mut d) = (t.random::<bf16>(1, 0), t.output::<bf16>(1, 1));
    let arguments = LinCombPerColBiasEltAct::new(d.matrix_mut(), GeluErf).bias(-3.0);
    Prebuilt.run(t.on, empty.matrix(), empty.matrix(), arguments).unwrap();
    let mut d = d.refreshed();
    assert!((d[0] + 0.004_049_7).abs() < 2e-5, "the erf form gives {}", d[0]);

    let arguments = LinCombPerColBiasEltAct::new(d.matrix_mut(), GeluTanh).bias(-3.0);
    Prebuilt.run(t.on, empty.matrix(), empty.matrix(), arguments).unwrap();
    let d = d.refreshed();
    assert!((d[0] + 0.003_637_4).abs() < 3e-5, "the tanh form gives {}", d[0]);
}
