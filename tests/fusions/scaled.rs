//! 8-bit inputs, with scales for each tensor or for each token and channel.

use crate::trial::*;
use evt::Prebuilt;
use evt::functor::{GeluTanh, HardSwish, Relu};
use evt::fusions::*;
use evt::prelude::*;
use itertools::iproduct;

trials!(
    flagship,
    per_row_flagship_with_a_mask,
    scaled_without_aux,
    fp8_saturates_after_the_amax,
    arguments_without_effect_are_refused,
    delayed_scale_is_always_usable,
    rowwise_scales,
    zero_points_are_subtracted_exactly,
    requantising_saturates,
);

/// Sets every input scale, so that `S = 3/8 acc + 3/2 C`.
macro_rules! with_scales {
    ($arguments:expr, $c:ident) => {
        $arguments.scale_a(0.5).scale_b(3.0).alpha(0.25).c($c.matrix()).scale_c(0.75).beta(2.0)
    };
}

fn flagship(t: &Trial<impl Backend>) {
    let ([a, b], c, bias) =
        (t.inputs::<e4m3>(t.n), t.random::<e4m3>(t.m, t.n), t.random::<bf16>(1, t.n));
    let [mut d, mut aux] = [(); 2].map(|()| t.output::<e4m3>(t.m, t.n));
    let [mut amax_d, mut amax_aux] = [(); 2].map(|()| t.output::<f32>(1, 1));
    let scale_d = t.scales(1, 1);
    let arguments = ScaledLinCombPerColBiasEltActAmaxAux::new(d.matrix_mut(), GeluTanh)
        .bias(bias.vector())
        .scale_d(scale_d.vector())
        .amax_d(amax_d.vector_mut())
        .aux(aux.matrix_mut())
        .scale_aux(5.0)
        .amax_aux(amax_aux.vector_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), with_scales!(arguments, c)).unwrap();

    let z = |m, n| 0.375 * dot(&a, &b, m, n) + 1.5 * c.at(m, n) + bias[n];
    let all = || iproduct!(0..t.m, 0..t.n).map(|(m, n)| z(m, n));
    d.check(|m, n| scale_d[0] * gelu(z(m, n)));
    aux.check(|m, n| 5.0 * z(m, n));
    amax_d.check(|_, _| amax(all().map(gelu)));
    amax_aux.check(|_, _| amax(all()));
}

fn per_row_flagship_with_a_mask(t: &Trial<impl Backend>) {
    let ([a, b], c, bias) =
        (t.inputs::<e4m3>(t.n), t.random::<bf16>(t.m, t.n), t.random::<f32>(1, t.m));
    let (mut d, mut mask) = (t.output::<e4m3>(t.m, t.n), t.mask());
    let arguments = ScaledLinCombPerRowBiasEltActAmaxAux::new(d.matrix_mut(), Relu)
        .bias(bias.vector())
        .aux(mask.matrix_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), with_scales!(arguments, c)).unwrap();

    let z = |m, n| 0.375 * dot(&a, &b, m, n) + 1.5 * c.at(m, n) + bias[m];
    d.check(|m, n| relu(z(m, n)));
    let mask = mask.refreshed();
    assert!(iproduct!(0..t.m, 0..t.n).all(|(m, n)| mask.bit(m, n) == (z(m, n) > 0.0)));
}

fn scaled_without_aux(t: &Trial<impl Backend>) {
    let ([a, b], c) = (t.inputs::<e4m3>(t.n), t.random::<f16>(t.m, t.n));
    let (rows, cols) = (t.random::<f32>(1, t.m), t.random::<f32>(1, t.n));
    let scaled = |m, n| 0.375 * dot(&a, &b, m, n) + 1.5 * c.at(m, n);

    let mut d = t.output::<e4m3>(t.m, t.n);
    let arguments = ScaledLinCombPerRowBiasEltAct::new(d.matrix_mut(), Relu).bias(rows.vector());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), with_scales!(arguments, c).scale_d(0.5)).unwrap();
    d.check(|m, n| 0.5 * relu(scaled(m, n) + rows[m]));

    let mut d = t.output::<bf16>(t.m, t.n);
    let arguments =
        ScaledLinCombPerColBiasEltAct::new(d.matrix_mut(), GeluTanh).bias(cols.vector());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), with_scales!(arguments, c)).unwrap();
    d.check(|m, n| gelu(scaled(m, n) + cols[n]));
}

fn fp8_saturates_after_the_amax(t: &Trial<impl Backend>) {
    let (a, b) = (t.random::<e4m3>(1, 0), t.random::<e4m3>(5, 0));
    let bias = t.data::<f32>(1, 5, |_, n| [448.0, 464.0, 465.0, 1000.0, -1000.0][n]);
    let (mut d, mut aux) = (t.output::<e4m3>(1, 5), t.output::<e4m3>(1, 5));
    let mut greatest = t.output::<f32>(1, 1);
    let arguments = ScaledLinCombPerColBiasEltActAmaxAux::new(d.matrix_mut(), GeluTanh)
        .bias(bias.vector())
        .aux(aux.matrix_mut())
        .amax_aux(greatest.vector_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
    let aux = aux.refreshed();
    assert_eq!([0, 1, 2, 3, 4].map(|n| aux[n]), [448.0, 448.0, 448.0, 448.0, -448.0]);
    assert_eq!(greatest.refreshed()[0], 1000.0);
}

fn arguments_without_effect_are_refused(t: &Trial<impl Backend>) {
    let ([a, b], c) = (t.inputs::<e4m3>(t.n), t.random::<bf16>(t.m, t.n));
    let mut d = t.output::<bf16>(t.m, t.n);
    macro_rules! refused {
        ($name:ident($value:expr)) => {
            let arguments = ScaledLinCombPerColBiasEltAct::new(d.matrix_mut(), GeluTanh);
            let result = Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.$name($value));
            let error = result.unwrap_err().to_string();
            assert!(error.contains(concat!("`", stringify!($name), "`")), "{error}");
        };
    }
    refused!(c(c.matrix()));
    refused!(beta(1.0));
    refused!(scale_c(2.0));
    refused!(scale_d(2.0));
    d.check(|_, _| f64::NAN);
}

fn delayed_scale_is_always_usable(t: &Trial<impl Backend>) {
    let empty = t.random::<bf16>(1, 0);
    let cases =
        [(7.0, 64.0), (0.0, 1.0), (f64::NAN, 1.0), (f64::INFINITY, 1.0), (1e-37, 2f64.powi(126))];
    for (last_amax, expected) in cases {
        let last_amax = t.data::<f32>(1, 1, |_, _| last_amax);
        let (mut scale, mut inverse) = (t.output::<f32>(1, 1), t.output::<f32>(1, 1));
        let arguments = DelayedScale::new(scale.vector_mut(), last_amax.vector(), 448.0);
        let arguments = arguments.inverse(inverse.vector_mut());
        Prebuilt.run(t.on, empty.matrix(), empty.matrix(), arguments).unwrap();
        assert_eq!((scale.refreshed()[0], inverse.refreshed()[0]), (expected, 1.0 / expected));
    }
}

fn rowwise_scales(t: &Trial<impl Backend>) {
    let ([a, b], bias) = (t.inputs::<e4m3>(t.n), t.random::<bf16>(1, t.n));
    let (tokens, channels) = (t.scales(1, t.m), t.scales(1, t.n));

    let mut d = t.output::<e4m3>(t.m, t.n);
    let arguments = RowwiseScaled::new(d.matrix_mut()).scale_a(0.5).scale_b(channels.vector());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.bias(bias.vector()).scale_d(3.0)).unwrap();
    d.check(|m, n| 3.0 * (0.5 * channels[n] * dot(&a, &b, m, n) + bias[n]));

    let (mut d, mut row_amax) = (t.output::<bf16>(t.m, t.n), t.output::<f32>(1, t.m));
    let arguments = RowwiseScaledEltAct::new(d.matrix_mut(), GeluTanh)
        .scale_a(tokens.vector())
        .scale_b(channels.vector())
        .bias(bias.vector())
        .row_amax(row_amax.vector_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
    let expected = |m, n| gelu(tokens[m] * channels[n] * dot(&a, &b, m, n) + bias[n]);
    d.check(expected);
    row_amax.check(|_, m| amax((0..t.n).map(|n| expected(m, n))));
}

fn zero_points_are_subtracted_exactly(t: &Trial<impl Backend>) {
    let ([a, b], zeros) = (t.inputs::<i8>(t.n), t.random::<i32>(1, t.m));
    let sums = t.data::<i64>(1, t.n, |_, n| (0..t.k).map(|k| b.at(n, k)).sum());
    let (tokens, mut d) = (t.scales(1, t.m), t.output::<bf16>(t.m, t.n));
    let arguments = RowwiseScaledZeroPoint::new(d.matrix_mut(), zeros.vector(), sums.vector());
    let arguments = arguments.scale_a(tokens.vector()).scale_b(0.125).bias(2.0);
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
    let centred = |m, n| (0..t.k).map(|k| (a.at(m, k) - zeros[m]) * b.at(n, k)).sum::<f64>();
    d.check(|m, n| tokens[m] * 0.125 * centred(m, n) + 2.0);

    // The product is too large for an f32 to hold its last bits.
    let a = t.data::<i8>(1, 4096, |_, k| if k == 5 { 126.0 } else { 127.0 });
    let (b, mut d) = (t.data::<i8>(1, 4096, |_, _| 127.0), t.output::<bf16>(1, 1));
    let arguments = RowwiseScaledZeroPoint::new(d.matrix_mut(), 127, 127 * 4096);
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
    assert_eq!(d.refreshed()[0], -127.0);
}

fn requantising_saturates(t: &Trial<impl Backend>) {
    let ([a, b], bias, scale) = (t.inputs::<i8>(t.n), t.random::<i32>(1, t.n), t.scales(1, t.n));
    let mut d = t.output::<i8>(t.m, t.n);
    let arguments = Requantize::new(d.matrix_mut(), Relu).bias(bias.vector()).scale(scale.vector());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.scale_d(0.125).zero_point(-100)).unwrap();
    d.check(|m, n| 0.125 * relu(scale[n] * (dot(&a, &b, m, n) + bias[n])) - 100.0);

    let ([a, b], mut d) = (t.inputs::<u8>(t.n), t.output::<u8>(t.m, t.n));
    let arguments = Requantize::new(d.matrix_mut(), HardSwish).scale(1.0 / 256.0).scale_d(64.0);
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.bias(-1500).zero_point(10)).unwrap();
    d.check(|m, n| {
        let x = (dot(&a, &b, m, n) - 1500.0) / 256.0;
        64.0 * x * (x + 3.0).clamp(0.0, 6.0) / 6.0 + 10.0
    });
}
