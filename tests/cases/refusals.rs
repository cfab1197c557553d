//! Wrong calls: each is refused in one line that names its cause, and nothing is written.

use crate::filled;
use crate::support::{Outcome, Place, on_backends, on_every_backend};
use evt::prelude::*;
use evt::view::{Device, Host};
use evt::{Config, Error, Gpu, Graph, Stream, simulator::Simulator};
use evt_test_kernels::{AlongRows, Folds, LAYER, Layer, NODES};

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, expected: &str) {
    let Err(error) = outcome else { panic!("accepted, where it should say: {expected}") };
    let error = error.to_string();
    assert!(error.contains(expected) && !error.contains('\n'), "{error}\nshould say: {expected}");
}

fn wrong_operands(on: &impl Backend) -> Outcome {
    let (ones, values) = (on.upload(&[bf16::ONE; 128 * 16])?, on.upload(&[1.0f32; 8 * 128])?);
    let (mut output, mut sums) = (on.output::<f32>(8, 128), on.output::<bf16>(1, 128));
    let first = |len| values.vector().slice(0..len);
    macro_rules! refused {
        ($(|$out:ident| $arguments:expr => $text:literal;)*) => {$(
            let $out = output.matrix_mut();
            assert_refused(LAYER.run(on, ones.matrix(8, 16), ones.matrix(128, 16), $arguments), $text);
        )*};
    }
    refused! {
        |d| Layer::new(d).bias(first(127))
            => "`bias`: expected 128 elements, one for each column, found 127";
        |d| Layer::new(d).row_scale(first(128))
            => "`row_scale`: expected 8 elements, one for each row, found 128";
        |d| Layer::new(d).alpha(first(2)) => "`alpha`: expected 1 element, found 2";
        |d| Layer::new(d).bias(first(2000)) => "`bias`: expected a valid view";
        |d| Layer::new(d).bias(first(128).strided(128, 9)) => "`bias`: expected a buffer of at least";
        |d| Layer::new(d).bias(first(128).batched(2, 128)) => "`bias`: expected no batches";
        |d| Layer::new(d).c(values.matrix(8, 127)).beta(1.0) => "`c`: expected 8 x 128, found 8 x 127";
        |d| Layer::new(d).c(values.matrix(8, 128)) => "`c`: expected `beta` too, or it has no effect";
        |d| Layer::new(d).beta(2.0) => "`beta`: expected `c` too, or it has no effect";
        |d| Layer::new(d.t()) => "`d`: expected 8 x 128, found 128 x 8";
        |d| Layer::new(d.with_strides(1000, 1)) => "`d`: expected a buffer of at least";
        |d| Layer::new(d.with_strides(127, 1)) => "does not overlap itself";
        |d| Layer::new(d.with_strides(usize::MAX / 2, 1)) => "which overflows";
        |d| Layer::new(d).amax(sums.vector_mut()) => "`amax`: expected 1 element, found 128";
        |d| Layer::new(d).col_sum(Reduced::atomic(sums.vector_mut()))
            => "`col_sum`: expected 32-bit elements";
    }
    output.expect_all("d", f64::NAN);
    sums.expect_all("sums", f64::NAN);
    Ok(())
}

fn wrong_inputs(on: &impl Backend) -> Outcome {
    let (ones, sizes) = (on.zeros::<e4m3>(16 * 256)?, on.upload(&[4, 8, 8, 8])?);
    let (scales, mut d) = (on.zeros::<f32>(64)?, on.output::<f32>(8, 16));
    let (a, b, ends) = (ones.matrix(8, 256), ones.matrix(16, 256), sizes.vector());
    macro_rules! refused {
        ($($a:expr, $b:expr => $text:literal;)*) => {$(
            assert_refused(LAYER.run(on, $a, $b, Layer::new(d.matrix_mut())), $text);
        )*};
    }
    let scaled = |rows, cols| b.block_scaled(scales.matrix(rows, cols));
    refused! {
        a, ones.matrix(16, 255) => "`b`: expected N x K with the K = 256 of `a`, found 16 x 255";
        a, b.with_strides(257, 1) => "`b`: expected a buffer of at least 4111 elements";
        ones.matrix(1 << 31, 256).with_strides(0, 1), b => "`a`: expected fewer than";
        a.batched(1 << 30, 0), b => "`a`: expected at most 16777216 batches";
        a.batched(2, 0), b.batched(3, 0) => "`b`: expected no batches, or 2";
        a.batched(2, 0), b => "`d`: expected a batch of 2";
        a, b.row_groups(ends) => "`b`: expected groups and valid rows to be given on `a`";
        a.row_groups(ends), b.batched(3, 0) => "`b`: expected no batches, or 4";
        a.row_groups(ends.strided(2, 2)), b => "`a.row_groups`: expected packed elements";
        a.row_groups(ends).depth_groups(ends), b => "twice";
        a.valid_rows(ends), b => "`a.valid_rows`: expected 1 element, found 4";
        a.group_shapes(sizes.matrix(1, 4)), b => "`a.group_shapes`: expected one matrix of 3 columns";
        a.block_scaled(scales.matrix(8, 1)), scaled(1, 2) => "`a.block_scaled`: expected 8 x 2 scales";
        a.block_scaled(scales.matrix(8, 2)), scaled(2, 2) => "expected 1 x 2 or 16 x 2 scales";
    }
    d.expect_all("d", f64::NAN);
    Ok(())
}

fn what_a_tree_cannot_do(on: &impl Backend) -> Outcome {
    let (ones, mut out) = (on.zeros::<bf16>(129 * 16)?, on.output::<f32>(1, 8));
    let (a, b) = (ones.matrix(8, 16), ones.matrix(129, 16));
    assert_refused(NODES.run(on, a, b, Folds::new().shift(1.0)), "at least one output");
    let resumed = Folds::new().row_summary(Reduced::from(out.vector_mut()).accumulating());
    assert_refused(NODES.run(on, a, b, resumed), "its fold is not resumable");
    let partials = Folds::new().row_sum(Reduced::partials(out.matrix_mut()));
    assert_refused(NODES.run(on, a, b, partials), "`row_sum`: expected at least 3 rows");
    out.expect_all("out", f64::NAN);

    let (mut blocks, mut list) = (on.output(8, 5), on.output(8, 2));
    let too_wide = NODES.run(on, a, b, AlongRows::new(blocks.matrix_mut(), list.matrix_mut()));
    assert_refused(too_wide, "`b`: expected at most 128 rows");
    Ok(())
}

fn a_plan_serves_only_its_own_shape(on: &impl Backend) -> Outcome {
    let (ones, mut d) = (filled::<bf16, _>(on, 8, 24, 1.0), on.output::<f32>(8, 8));
    let part = |cols| ones.matrix().submatrix(0..8, cols);
    let (a, options) = (part(0..16), Options::default());
    let plan = LAYER.plan(on, a, a, Layer::new(d.matrix_mut()), &options)?;
    assert_refused(plan.launch(on, part(0..8), part(0..8), Layer::new(d.matrix_mut())), "`a`");
    assert_refused(plan.launch(on, a, part(1..17), Layer::new(d.matrix_mut())), "`b`");
    assert_refused(plan.launch(on, a, a, Layer::new(d.matrix_mut().t())), "`d`");
    assert_refused(plan.launch(on, a, a, Layer::new(d.matrix_mut()).bias(1.0)), "`bias`");
    assert_refused(plan.launch(on, a, a, Folds::new()), "`arguments`");
    d.expect_all("d", f64::NAN);
    plan.launch(on, part(8..24), a, Layer::new(d.matrix_mut()))?;
    d.expect_all("d", 16.0);
    Ok(())
}

fn options_that_would_have_no_effect(on: &impl Backend) -> Outcome {
    let (ones, mut d) = (filled::<bf16, _>(on, 8, 16, 1.0), on.output::<f32>(8, 8));
    let mut plan = |options| {
        LAYER.plan(on, ones.matrix(), ones.matrix(), Layer::new(d.matrix_mut()), &options)
    };
    assert_refused(plan(Options::default().fast_accumulation(true)), "`fast_accumulation`");
    assert_refused(plan(Options::default().max_sms(0)), "`max_sms`");
    Ok(())
}

fn running_out_of_memory(on: &impl Backend) -> Outcome {
    for len in [1 << 58, usize::MAX] {
        assert!(matches!(on.zeros::<f32>(len), Err(Error::OutOfMemory { .. })));
    }
    let (ones, mut d) = (filled::<bf16, _>(on, 8, 16, 1.0), on.output::<f32>(8, 8));
    LAYER.run(on, ones.matrix(), ones.matrix(), Layer::new(d.matrix_mut()))?;
    d.expect_all("d", 16.0);
    Ok(())
}

on_every_backend!(
    wrong_operands,
    wrong_inputs,
    what_a_tree_cannot_do,
    a_plan_serves_only_its_own_shape,
    options_that_would_have_no_effect,
    running_out_of_memory,
);

fn configurations_that_cannot_serve(on: &impl Backend) -> Outcome {
    if crate::support::is_multistage(on) {
        // Others stand in for these, and `simulated/multistage.rs` has what is refused there.
        return Ok(());
    }
    let (ones, mut d) = (filled::<bf16, _>(on, 8, 16, 1.0), on.output::<f32>(8, 8));
    let (tile, any) = (Config::ping_pong(64, 64), Options::default);
    for (options, expected) in [
        (any().config(Config::cooperative(64, 64)), "not compiled for this tile"),
        (any().config(tile.cluster(3, 1)), "a cluster has 1, 2 or 4 blocks"),
        (any().config(tile.cluster(4, 2)), "at most 4 in all"),
        (any().config(tile.split_k(0)), "K splits 1 to 8 ways"),
        (any().config(tile.split_k(2).cluster(2, 1)), "cannot also share loads"),
        (any().config(tile.split_k(2)).batch_invariant(true), "not batch-invariant"),
        (any().config(tile.spread_k(0)), "K spreads 1 or more ways"),
        (any().config(tile.spread_k(u32::MAX)), "at most 1024 blocks"),
        (any().config(tile.spread_k(2).split_k(2)), "spread and also split"),
        (any().config(tile.spread_k(2)).batch_invariant(true), "not batch-invariant"),
        (any().config(tile.spread_k(3)).max_sms(2), "more than `max_sms`"),
        (any().config(Config::solo(128, 128)), "a solo block needs a kernel whose tile is"),
        (any().config(Config::solo(16, 64).cluster(1, 2)), "16 rows cannot share loads"),
        (
            any().config(Config::solo(16, 64)).batch_invariant(true),
            "16 rows is not batch-invariant",
        ),
        (any().config(tile.stream_k(true)), "a whole wave of tiles and then a partial one"),
        (any().config(tile.band(0)), "a band has 1 to 1024"),
        (any().config(tile.cluster(2, 2)).max_sms(3), "too few multiprocessors"),
    ] {
        let layer = Layer::new(d.matrix_mut());
        assert_refused(LAYER.plan(on, ones.matrix(), ones.matrix(), layer, &options), expected);
    }
    Ok(())
}

fn workspaces_that_will_not_do(on: &impl Backend) -> Outcome {
    // Rows of an odd length are repacked into the workspace.
    let (ones, mut d) = (filled::<bf16, _>(on, 8, 17, 1.0), on.output::<f32>(8, 8));
    let (a, options) = (ones.matrix(), Options::default());
    let plan = LAYER.plan(on, a, a, Layer::new(d.matrix_mut()), &options)?;
    let needed = plan.workspace_bytes();
    let mut workspace = on.zeros::<u8>(needed + 16)?;
    for (part, expected) in [(0..needed - 1, "at least"), (16..needed + 16, "an address")] {
        let part = workspace.vector_mut().slice(part);
        let outcome = plan.launch_in(on, part, a, a, Layer::new(d.matrix_mut()));
        assert_refused(outcome, &format!("`workspace`: expected {expected}"));
    }
    d.expect_all("d", f64::NAN);
    Ok(())
}

on_backends!(configurations_that_cannot_serve: simulator gpu);
on_backends!(workspaces_that_will_not_do: simulator gpu);

/// Safe code cannot make these mistakes.
fn wrong_raw_pointers(on: &Stream) -> Outcome {
    let (ones, both) = (filled::<bf16, _>(on, 8, 16, 1.0), on.output::<f32>(16, 8));
    let (at, input) = (both.addresses()[0], ones.addresses()[0]);
    for (gpu, d_at, sums_at, expected) in [
        (1, at, at + 256, "`d`: expected memory of GPU 0, found memory of GPU 1"),
        (0, 0, at + 256, "`d`: expected an address, found a null pointer"),
        (0, at + 2, at + 288, "`d`: expected an address that is a multiple of 4"),
        (0, at, at + 252, "overlaps"),
        (0, input, at + 256, "overlaps"),
    ] {
        // SAFETY: every call is refused, so no launch uses the views.
        let layer = unsafe {
            Layer::new(MatMut::<f32, _>::from_device_ptr(gpu, d_at, 64, 8, 8))
                .col_sum(VecMut::<f32, _>::from_device_ptr(0, sums_at, 8))
        };
        assert_refused(LAYER.run(on, ones.matrix(), ones.matrix(), layer), expected);
    }
    both.expect_all("the outputs", f64::NAN);
    Ok(())
}

on_backends!(wrong_raw_pointers: gpu);

/// Handles cross threads, or this does not compile.
const _: () = {
    const fn is_shareable<T: Send + Sync + 'static>() {}
    is_shareable::<(Cpu, Simulator, Gpu, Stream, Graph, Error)>();
    is_shareable::<(Plan<Cpu>, Plan<Simulator>, Plan<Stream>)>();
    is_shareable::<(Buffer<f32, Host>, Buffer<f32, Device>)>();
};
