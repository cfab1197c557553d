//! The calls that `tuning-1.json` was made for: between them, all that a key can depend on.

use evt::functor::{GeluTanh, Silu};
use evt::fusions::*;
use evt::prelude::*;
use evt::{Config, Error, Prebuilt, Tuner};

/// Tunes each call, and gives the configurations that it got.
pub fn tune_each(tuner: &mut Tuner, on: &impl Backend) -> Result<Vec<Config>, Error> {
    const K: usize = 1024;
    let mut configs = Vec::new();
    let usual = Options::default();
    macro_rules! tune {
        ($a:expr, $b:expr, $arguments:expr) => {
            tune!($a, $b, $arguments, usual)
        };
        ($a:expr, $b:expr, $arguments:expr, $options:expr) => {
            configs.extend(tuner.tune(Prebuilt, on, $a, $b, $arguments, &$options)?.config())
        };
    }
    let (halves, bytes) = (on.zeros::<bf16>(1 << 20)?, on.zeros::<e4m3>(1 << 20)?);
    let (floats, positions) = (on.zeros::<f32>(1 << 14)?, on.zeros::<i64>(40)?);
    let (mut out, mut sums) = (on.zeros::<bf16>(1 << 16)?, on.zeros::<f32>(1 << 10)?);
    let (a, b) = (halves.matrix(40, K), halves.matrix(256, K));

    for options in [&usual, &usual.clone().max_sms(6), &usual.clone().batch_invariant(true)] {
        tune!(a, b, ScaledAcc::new(out.matrix_mut(40, 256)), options);
    }
    tune!(halves.matrix(8, K), b, ScaledAcc::new(out.matrix_mut(8, 256)).alpha(2.0));
    let scalar = floats.vector().slice(1..2);
    tune!(a, b, ScaledAcc::new(out.matrix_mut(40, 256)).alpha(scalar));
    tune!(a, b, LinearCombination::new(out.matrix_mut(40, 256)).c(Source::InPlace).beta(1.0));
    let unaligned = halves.matrix(40, K + 3).submatrix(0..40, 3..K + 3);
    tune!(unaligned, b.with_strides(1, 256), ScaledAcc::new(out.matrix_mut(40, 256)));

    let (ends, shapes) = (on.upload(&[16, 40])?, on.upload(&[40, 256, 64, 8, 16, 512])?);
    let (each_a, each_b) = (a.batched(2, 40 * K), b.batched(2, 256 * K));
    let each_d = out.matrix_mut(40, 256).batched(2, 40 * 256);
    tune!(each_a.valid_rows(ends.vector()), each_b, ScaledAcc::new(each_d));
    let each_d = out.matrix_mut(40, 256).batched(2, 40 * 256);
    tune!(each_a.group_shapes(shapes.matrix(2, 3)), each_b, ScaledAcc::new(each_d));
    let each_d = out.matrix_mut(40, 256).batched(2, 40 * 256);
    tune!(a.depth_groups(ends.vector()), b, ScaledAcc::new(each_d));
    tune!(a.row_groups(ends.vector()), each_b, ScaledAcc::new(out.matrix_mut(40, 256)));
    let (pointers, leading) = (on.upload(&[halves.address()])?, on.upload(&[K as i64])?);
    // SAFETY: the buffer holds that many rows of that length, and nothing writes it.
    let pointed =
        unsafe { MatRef::from_pointers(pointers.vector(), Some(leading.vector()), 40, K) };
    let pointed: MatRef<'_, bf16, _> = pointed;
    tune!(pointed, b, ScaledAcc::new(out.matrix_mut(40, 256)));

    for order in [GateOrder::GateFirst, GateOrder::UpFirst, GateOrder::Alternating] {
        tune!(a, b, GatedAct::new(out.matrix_mut(40, 128), Silu, order));
    }
    for form in 0..4 {
        let dbias = match form {
            0 => sums.vector_mut().slice(0..256).into(),
            1 => Reduced::atomic(sums.vector_mut().slice(0..256)),
            2 => Reduced::atomic(sums.vector_mut().slice(0..256)).accumulating(),
            _ => Reduced::partials(sums.matrix_mut(1, 256)),
        };
        let (d, aux) = (out.matrix_mut(40, 256), halves.matrix(40, 256));
        tune!(a, b, LinCombDeEltActDePerColBias::new(d, GeluTanh, aux, dbias));
    }
    let (rotary, table) = (Rotary::<64>::split_halves(0..128), floats.matrix(50, 64));
    tune!(a, b, RotaryEmbedding::new(out.matrix_mut(40, 256), rotary, table, positions.vector()));

    let (a, b) = (bytes.matrix(40, K), bytes.matrix(256, K));
    let fast = usual.clone().fast_accumulation(true);
    let arguments = RowwiseScaled::new(out.matrix_mut(40, 256));
    tune!(a, b, arguments.scale_a(floats.vector().slice(0..40)).scale_b(0.5), fast);
    let scaled_a = a.block_scaled(floats.matrix(40, 8));
    for scale_rows in [2, 256] {
        let scaled_b = b.block_scaled(floats.matrix(scale_rows, 8));
        tune!(scaled_a, scaled_b, ScaledAcc::new(out.matrix_mut(40, 256)));
    }
    let mut small = on.zeros::<e4m3>(40 * 256)?;
    let flagship = ScaledLinCombPerColBiasEltActAmaxAux::<_, _, e4m3, _>::new(
        small.matrix_mut(40, 256),
        GeluTanh,
    );
    tune!(a, b, flagship.amax_d(sums.vector_mut().slice(0..1)));
    Ok(configs)
}
