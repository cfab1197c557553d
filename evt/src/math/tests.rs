use super::*;

/// The special values, and `count` more that are spread over all bit patterns, with both signs.
fn samples(count: u32) -> impl Iterator<Item = f32> + Clone {
    let (below_half, nearest_to_a_right_angle) = (0.5f32.next_down(), 7.729_179e28);
    let special =
        [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 8_388_609.0, f32::MAX, f32::INFINITY, f32::NAN];
    let awkward = [below_half, 1f32.next_down(), 1f32.next_up(), 1e-45, nearest_to_a_right_angle];
    let spread = (0..count).map(|at| f32::from_bits(at.wrapping_mul(0x9e37_79b9)));
    let usual = (1..count / 4).map(move |at| at as f32 * 400.0 / count as f32);
    special.into_iter().chain(awkward).chain(spread).chain(usual).flat_map(|x| [x, -x])
}

/// Whether `found` is one of the neighbours of `exact`, with its sign.
fn is_faithful(found: f32, exact: f64) -> bool {
    let is_near = (f64::from(found.next_down())..f64::from(found.next_up())).contains(&exact)
        && exact != f64::from(found.next_down())
        && found.is_sign_negative() == exact.is_sign_negative();
    is_near || found.to_bits() == (exact as f32).to_bits() || (found.is_nan() && exact.is_nan())
}

#[test]
fn functions_of_one_value_match_f64() {
    macro_rules! check {
        ($($name:ident)*) => {$(
            for x in samples(40_000) {
                let (found, exact) = ($name(x), f64::from(x).$name());
                assert!(is_faithful(found, exact), "{}({x}) is {found}, not {exact}", stringify!($name));
            }
        )*};
    }
    check!(ceil trunc cbrt exp_m1 ln_1p log10 sin cos tan asin acos atan sinh cosh asinh acosh atanh);
    for x in samples(40_000).filter(|x| !x.is_nan()) {
        assert_eq!(round_ties_away(x).to_bits(), x.round().to_bits(), "at {x}");
    }
}

#[test]
fn functions_of_two_values_match_f64() {
    for (x, y) in samples(200).flat_map(|x| samples(200).map(move |y| (x, y))) {
        let (wide, other, n) = (f64::from(x), f64::from(y), y as i32);
        let results = [
            ("powf", powf(x, y), wide.powf(other)),
            ("powi", powi(x, n), wide.powf(n.into())),
            ("hypot", hypot(x, y), wide.hypot(other)),
            ("atan2", atan2(x, y), wide.atan2(other)),
        ];
        for (name, found, exact) in results {
            assert!(is_faithful(found, exact), "{name}({x}, {y}) is {found}, not {exact}");
        }
    }
}
