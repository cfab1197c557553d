//! Gated activations, in every order of gates and ups.

use crate::trial::*;
use evt::Prebuilt;
use evt::functor::{GeluTanh, Silu};
use evt::fusions::*;
use evt::prelude::*;

trials!(forward, with_one_vector_of_two, backward, the_orders_give_their_known_values);

const ORDERS: [GateOrder; 3] = [GateOrder::GateFirst, GateOrder::UpFirst, GateOrder::Alternating];

/// The columns of the gate and the up that make result `n` of `half`.
fn columns(order: GateOrder, n: usize, half: usize) -> [usize; 2] {
    match order {
        GateOrder::GateFirst => [n, half + n],
        GateOrder::UpFirst => [half + n, n],
        _ => [2 * n, 2 * n + 1],
    }
}

fn forward(t: &Trial<impl Backend>) {
    let ([a, b], bias) = (t.inputs::<bf16>(2 * t.n), t.random::<bf16>(1, 2 * t.n));
    let (tokens, channels) = (t.scales(1, t.m), t.scales(1, 2 * t.n));
    let z = |m, n| tokens[m] * channels[n] * dot(&a, &b, m, n) + bias[n];
    for order in ORDERS {
        let (mut d, mut kept) = (t.output::<bf16>(t.m, t.n), t.output::<bf16>(t.m, 2 * t.n));
        let mut row_amax = t.output::<f32>(1, t.m);
        let arguments = GatedAct::new(d.matrix_mut(), GeluTanh, order)
            .scale_a(tokens.vector())
            .scale_b(channels.vector())
            .bias(bias.vector())
            .pre_activation(kept.matrix_mut())
            .row_amax(row_amax.vector_mut());
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
        let expected = |m, n| {
            let [gate, up] = columns(order, n, t.n).map(|col| z(m, col));
            gelu(gate) * up
        };
        d.check(expected);
        kept.check(z);
        row_amax.check(|_, m| amax((0..t.n).map(|n| expected(m, n))));
    }
}

fn with_one_vector_of_two(t: &Trial<impl Backend>) {
    let ([a, b], vector) = (t.inputs::<bf16>(2 * t.n), t.scales(1, 2 * t.n));
    for is_bias in [false, true] {
        let mut d = t.output::<bf16>(t.m, t.n);
        let bare = GatedAct::new(d.matrix_mut(), Silu, GateOrder::GateFirst);
        let arguments =
            if is_bias { bare.bias(vector.vector()) } else { bare.scale_b(vector.vector()) };
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
        let z = |m, n| {
            let acc = dot(&a, &b, m, n);
            if is_bias { acc + vector[n] } else { acc * vector[n] }
        };
        d.check(|m, n| silu(z(m, n)) * z(m, t.n + n));
    }
}

fn backward(t: &Trial<impl Backend>) {
    let ([a, b], kept) = (t.inputs::<bf16>(t.n), t.random::<bf16>(t.m, 2 * t.n));
    for order in ORDERS {
        let mut d = t.output::<bf16>(t.m, 2 * t.n);
        let arguments = GatedActBackward::new(d.matrix_mut(), Silu, order, kept.matrix());
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.alpha(0.5)).unwrap();
        d.check(|m, col| {
            let n = if order == GateOrder::Alternating { col / 2 } else { col % t.n };
            let pair = columns(order, n, t.n);
            let ([gate, up], gradient) = (pair.map(|col| kept.at(m, col)), 0.5 * dot(&a, &b, m, n));
            gradient * if col == pair[0] { up * slope(silu, gate) } else { silu(gate) }
        });
    }
}

fn the_orders_give_their_known_values(t: &Trial<impl Backend>) {
    let a = t.data::<bf16>(1, 16, |_, _| 1.0);
    let b = t.data::<bf16>(16, 16, |n, k| if k <= n { 1.0 } else { 0.0 });
    for (order, first) in ORDERS.into_iter().zip([6.579_527, 8.998_889, 1.462_117]) {
        let mut d = t.output::<bf16>(1, 8);
        let arguments = GatedAct::new(d.matrix_mut(), Silu, order);
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
        assert_eq!(d.refreshed()[0], bf16::from_f64(first).to_f64());
    }
}
