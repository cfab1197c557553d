use super::*;
use crate::element::{Element, bf16, e4m3, e5m2, f16};
use crate::operand::Parameter;
use core::f64::consts::PI;
use std::vec::Vec;

/// Checks the value against `exact`, and the derivative against its central difference.
fn check_activation(activation: impl Activation, exact: impl Fn(f64) -> f64) {
    // The offset keeps the points off every corner.
    let near = (-2000..2000i16).map(|step| f32::from(step) / 100.0 + 0.003);
    for x in near.chain([-1e18, -1e4, -90.0, 90.0, 1e4, 1e18]) {
        let (wide, step) = (f64::from(x), 1e-6 * f64::from(x.abs().max(1.0)));
        let (value, slope) =
            (exact(wide), (exact(wide + step) - exact(wide - step)) / (2.0 * step));
        let (found, found_slope) = (activation.value(x), activation.derivative(x));
        let error = (f64::from(found) - value).abs();
        assert!(error <= 4e-7 * value.abs().max(1.0), "f({x}) is {found}, not {value}");
        let error = (f64::from(found_slope) - slope).abs();
        assert!(error <= 3e-6 * slope.abs().max(1.0), "f'({x}) is {found_slope}, not {slope}");
    }
    for x in [f32::MIN, f32::MAX] {
        assert!(!activation.value(x).is_nan() && !activation.derivative(x).is_nan(), "at {x}");
    }
    assert!(activation.value(f32::NAN).is_nan());
}

/// The normal distribution function, by a series of positive terms.
fn normal_cdf(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let terms = (1..300).scan(x, |term, n| {
        *term *= x * x / f64::from(2 * n + 1);
        Some(*term)
    });
    let cdf = 0.5 + (x + terms.sum::<f64>()) * (-x * x / 2.0).exp() / (2.0 * PI).sqrt();
    if x.abs() < 9.0 { cdf } else { cdf.round() }
}

#[test]
fn piecewise_activations_match_f64() {
    check_activation(Identity, |x| x);
    check_activation(Relu, |x| x.max(0.0));
    check_activation(LeakyRelu { slope: 0.25 }, |x| x.max(0.25 * x));
    check_activation(ThresholdRelu { threshold: 1.5 }, |x| if x > 1.5 { x } else { 0.0 });
    check_activation(Clamp { min: -1.0, max: 6.0 }, |x| x.clamp(-1.0, 6.0));
    check_activation(HardSwish, |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0);
    check_activation(SquaredRelu, |x| x.max(0.0).powi(2));
}

#[test]
fn smooth_activations_match_f64() {
    check_activation(Tanh, f64::tanh);
    check_activation(Sigmoid, |x| 1.0 / (1.0 + (-x).exp()));
    check_activation(Silu, |x| x / (1.0 + (-x).exp()));
    check_activation(GeluErf, |x| x * normal_cdf(x));
    check_activation(GeluTanh, |x| {
        x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
    });
}

#[test]
fn no_gradient_passes_where_an_activation_is_flat() {
    fn check(activation: impl Activation, x: f32) {
        for gradient in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN] {
            assert_eq!(Backward(activation).call((gradient, x)), 0.0);
            assert_eq!(GluBackward(activation).call((gradient, x, 2.0))[0], 0.0);
        }
    }
    check(Relu, 0.0);
    check(LeakyRelu { slope: 0.0 }, -1.0);
    check(ThresholdRelu { threshold: 1.5 }, 1.0);
    check(Clamp { min: -1.0, max: 6.0 }, 7.0);
    check(HardSwish, -4.0);
    check(SquaredRelu, -1.0);
}

#[test]
fn bad_parameters_are_refused() {
    assert!(Clamp { min: 1.0, max: 0.0 }.check().is_err());
    assert!(Clamp { min: f32::NAN, max: 0.0 }.check().is_err());
    assert!(Dropout { probability: 1.5 }.check().is_err());
    assert!(Dropout { probability: 1.0 }.check().is_ok());
    assert!(InverseRms { width: 0, epsilon: 1e-6 }.check().is_err());
}

/// Checks every style on each of `T`'s finite values, and a quarter of the way to the next.
fn check_styles<T: Element>(codes: impl Iterator<Item = T>) {
    let mut grid: Vec<f32> = codes.map(T::to_f32).filter(|value| value.is_finite()).collect();
    grid.sort_by(f32::total_cmp);
    grid.dedup();
    let styles = |x: f32| {
        let stochastic = |uniform| RoundStochastic::to::<T>().call((x, uniform));
        [
            RoundDown::to::<T>().call((x,)),
            RoundUp::to::<T>().call((x,)),
            RoundTowardZero::to::<T>().call((x,)),
            stochastic(0.24),
            stochastic(0.26),
            stochastic(0.76),
        ]
    };
    for pair in grid.windows(2) {
        let (low, high) = (pair[0], pair[1]);
        assert_eq!(styles(low), [low; 6]);
        let expected = if low < 0.0 {
            [low, high, high, low, low, high]
        } else {
            [low, high, low, high, low, low]
        };
        assert_eq!(styles(low + (high - low) / 4.0), expected);
    }
    let largest = grid[grid.len() - 1];
    assert_eq!(largest, T::DTYPE.largest());
    let stored = |x: f32| T::from_f32(x).to_f32();
    let [down, up, rest @ ..] = styles(f32::MAX).map(stored);
    assert_eq!((down, up, rest), (largest, stored(f32::INFINITY), [largest; 4]));
    assert_eq!(styles(f32::INFINITY), [f32::INFINITY; 6]);
    assert!(styles(f32::NAN).iter().all(|result| result.is_nan()));
    assert_eq!(stored(Saturate::to::<T>().call((f32::NEG_INFINITY,))), grid[0]);
}

#[test]
fn rounding_styles_pick_the_right_neighbour() {
    check_styles((0..=u16::MAX).map(bf16::from_bits));
    check_styles((0..=u16::MAX).map(f16::from_bits));
    check_styles((0..=u8::MAX).map(e4m3::from_bits));
    check_styles((0..=u8::MAX).map(e5m2::from_bits));
    check_styles(i8::MIN..=i8::MAX);
}

#[test]
fn scales_and_their_reciprocals_are_finite() {
    for power_of_two in [false, true] {
        let scale = |amax| ScaleOfAmax::to::<e4m3>().power_of_two(power_of_two).call((amax,));
        for amax in [0.0, 1e-45, 1e-37, 1.0, f32::MAX] {
            assert!(scale(amax).is_normal() && scale(amax).recip().is_normal(), "for {amax}");
            assert!(amax / scale(amax) <= 448.001);
        }
        assert_eq!(scale(896.0), 2.0);
        assert!(scale(f32::NAN).is_nan());
    }
}
