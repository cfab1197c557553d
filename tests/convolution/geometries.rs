//! Random geometries, layouts and configurations, in every type.

use crate::kernels::TESTED;
use crate::problem::{
    Axis, Pass, Problem, Stored, laid_out, layouts_for, on_each_kernel, pick, rng,
};
use crate::support::{Outcome, Place, on_every_backend};
use evt::fusions::ScaledAcc;
use evt::prelude::*;
use evt::view::Host;
use evt::{Config, Error, Provides};
use rand::RngExt;
use rand::rngs::StdRng;

on_every_backend!(
    in_bf16,
    in_f16,
    in_tf32,
    in_f32,
    in_fp8,
    in_i8,
    in_four_bits,
    in_every_configuration
);

type Plain = ScaledAcc<'static, Host, f32>;

/// How many problems a back end gets, and how large. `EVT_ROUNDS` multiplies the first.
pub fn effort<On>(_: &On, rounds: usize) -> (usize, usize) {
    let times = crate::support::rounds();
    match std::any::type_name::<On>() {
        name if name.ends_with("Stream") => (8 * rounds * times, 1 << 28),
        _ => (rounds * times, 1 << 25),
    }
}

/// Runs one pass, in any layout if there is an `rng`, and checks it. It gives the plan.
fn convolve<A: Element, B: Element>(
    on: &impl Backend,
    (problem, pass): (&Problem, Pass),
    rng: Option<&mut StdRng>,
    options: &Options,
) -> Result<String, Error>
where
    TESTED: Provides<Plain, Patches<A>, B, false>,
{
    let mut values = problem.values();
    if A::DTYPE == U4x2::DTYPE {
        (values.x, values.dy) = (values.x.map(|x| 3.0 * x + 9.0), values.dy.map(|x| x + 2.0));
    }
    let (image, pixels) = match pass {
        Pass::Forward => (&values.x, problem.pixels()),
        _ => (&values.dy, problem.output_pixels()),
    };
    let shapes = [[pixels, image.cols], [problem.taps(), problem.channels]];
    let like = if pass == Pass::Forward { &values.dy } else { &values.x };
    let (a, b, layout): (Stored<A, _>, Stored<B, _>, _) = match rng {
        Some(rng) => (
            Stored::random(on, rng, image, shapes[0]),
            Stored::random(on, rng, &values.w, shapes[1]),
            pick(rng, &layouts_for(like.cols)),
        ),
        None => (
            Stored::new(on, image, ImageLayout::Nhwc, shapes[0]),
            Stored::new(on, &values.w, ImageLayout::Nhwc, shapes[1]),
            ImageLayout::Nhwc,
        ),
    };
    let (mut d, a) = (on.output::<f32>(like.rows, like.cols), problem.patches(pass, a.view()));
    let plan =
        TESTED.plan(on, a, b.view(), ScaledAcc::new(d.matrix_mut().in_layout(layout)), options)?;
    let what = format!("{pass:?} of {problem:?} to {layout:?} as {plan}");
    plan.launch(on, a, b.view(), ScaledAcc::new(d.matrix_mut().in_layout(layout))).expect(&what);
    let shape = [problem.result_pixels(pass), like.cols];
    d.expect(&what, &laid_out(&problem.direct(pass, &values), layout, shape));
    Ok(what)
}

fn weight_gradient<T: Element>(
    on: &impl Backend,
    problem: &Problem,
    rng: Option<&mut StdRng>,
    options: &Options,
) -> Result<String, Error>
where
    TESTED: Provides<Plain, T, Patches<T>, false>,
{
    let (values, pass) = (problem.values(), Pass::WeightGradient);
    let shapes = [[problem.output_pixels(), values.dy.cols], [problem.pixels(), values.x.cols]];
    let (dy, x): (Stored<T, _>, Stored<T, _>) = match rng {
        Some(rng) => (
            Stored::random(on, rng, &values.dy, shapes[0]),
            Stored::random(on, rng, &values.x, shapes[1]),
        ),
        None => (
            Stored::new(on, &values.dy, ImageLayout::Nhwc, shapes[0]),
            Stored::new(on, &values.x, ImageLayout::Nhwc, shapes[1]),
        ),
    };
    let (mut d, b) =
        (on.output::<f32>(values.w.rows, values.w.cols), problem.patches(pass, x.view()));
    let plan = TESTED.plan(on, dy.view().t(), b, ScaledAcc::new(d.matrix_mut()), options)?;
    let what = format!("{pass:?} of {problem:?} as {plan}");
    plan.launch(on, dy.view().t(), b, ScaledAcc::new(d.matrix_mut())).expect(&what);
    d.expect(&what, &problem.direct(pass, &values));
    Ok(what)
}

fn all_passes<T: Element>(on: &impl Backend, rounds: usize) -> Outcome
where
    TESTED: Provides<Plain, Patches<T>, T, false> + Provides<Plain, T, Patches<T>, false>,
{
    let (rng, (rounds, work)) = (&mut rng(), effort(on, rounds));
    for round in 0..rounds {
        let mut problem = Problem::random(rng, work, 1);
        let options =
            on_each_kernel(round).fast_accumulation(T::DTYPE.is_fp8() && rng.random_bool(0.5));
        convolve::<T, T>(on, (&problem, Pass::DataGradient), Some(rng), &options)?;
        weight_gradient::<T>(on, &problem, Some(rng), &options)?;
        problem.zero_point = if T::DTYPE.is_integer() { pick(rng, &[0, -128, 5]) } else { 0 };
        convolve::<T, T>(on, (&problem, Pass::Forward), Some(rng), &options)?;
    }
    Ok(())
}

fn in_bf16(on: &impl Backend) -> Outcome {
    all_passes::<bf16>(on, 40)
}

fn in_f16(on: &impl Backend) -> Outcome {
    all_passes::<f16>(on, 4)
}

fn in_tf32(on: &impl Backend) -> Outcome {
    all_passes::<tf32>(on, 8)
}

fn in_f32(on: &impl Backend) -> Outcome {
    // It takes the tile of 16 rows, which random problems seldom do.
    let thin = Problem::new(2, &[Axis::new(6, 3, 2), Axis::new(5, 3, 2)], 3, 4);
    let rng = &mut rng();
    for _ in 0..8 {
        convolve::<f32, f32>(on, (&thin, Pass::DataGradient), Some(rng), &Options::default())?;
    }
    all_passes::<f32>(on, 6)
}

fn in_fp8(on: &impl Backend) -> Outcome {
    all_passes::<e4m3>(on, 8)
}

fn in_i8(on: &impl Backend) -> Outcome {
    all_passes::<i8>(on, 12)
}

fn in_four_bits(on: &impl Backend) -> Outcome {
    let (rng, (rounds, work)) = (&mut rng(), effort(on, 8));
    for round in 0..rounds {
        let (mut problem, options) = (Problem::random(rng, work, 2), on_each_kernel(round));
        convolve::<U4x2, S4x2>(on, (&problem, Pass::DataGradient), Some(rng), &options)?;
        problem.zero_point = pick(rng, &[0, 8, 15]);
        convolve::<U4x2, S4x2>(on, (&problem, Pass::Forward), Some(rng), &options)?;
    }
    Ok(())
}

/// Each is refused for a reason or is right, and each serves some pass.
fn in_every_configuration(on: &impl Backend) -> Outcome {
    let (ping_pong, cooperative) = (Config::ping_pong, Config::cooperative);
    let hoppers = [
        ping_pong(128, 128).cluster(2, 1),
        ping_pong(128, 192).cluster(1, 2),
        ping_pong(128, 160),
        ping_pong(64, 192).spread_k(2),
        ping_pong(64, 256).cluster(2, 2),
        ping_pong(64, 128).split_k(3),
        ping_pong(64, 64).stream_k(true),
        ping_pong(16, 128).split_k(2),
        cooperative(256, 64).cluster(1, 4),
        cooperative(128, 128).cluster(2, 1).spread_k(3),
        Config::solo(64, 128),
    ];
    let others = [(128, 256), (128, 128), (64, 128), (16, 128)]
        .map(|(rows, cols)| Config::multistage(rows, cols));
    let others = others
        .into_iter()
        .chain([Config::multistage(64, 64).stream_k(true), others[2].spread_k(2)]);
    let multistage = others.map(|config| on_each_kernel(1).config(config));
    let problems = [
        Problem::new(2, &[Axis::new(9, 3, 1), Axis::new(11, 2, 1)], 128, 136),
        Problem::new(3, &[Axis::new(11, 3, 2), Axis::new(9, 3, 2)], 72, 64),
    ];
    // Stream-K needs more tiles than multiprocessors.
    let limited = |at, config| {
        if at == 6 { Options::default().max_sms(5) } else { Options::default() }.config(config)
    };
    for options in
        hoppers.into_iter().enumerate().map(|(at, config)| limited(at, config)).chain(multistage)
    {
        let mut served = 0;
        for problem in &problems {
            let outcomes = [
                convolve::<bf16, bf16>(on, (problem, Pass::Forward), None, &options),
                convolve::<bf16, bf16>(on, (problem, Pass::DataGradient), None, &options),
                weight_gradient::<bf16>(on, problem, None, &options),
            ];
            for outcome in outcomes {
                served += usize::from(outcome.is_ok());
                assert!(matches!(outcome, Ok(_) | Err(Error::CannotPlan(_))), "{outcome:?}");
            }
        }
        assert!(served > 0, "{options:?} served nothing");
    }
    Ok(())
}
