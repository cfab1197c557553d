//! Strides and addresses that TMA cannot take: the result is right, and the plan says what it did.

use crate::support::{Case, Groups, Layout, Outcome, Place, SourceAt, on_every_backend};
use crate::{BF16, BLOCK_SCALED, F16, INT8, MIXED_FP8, Product, TF32, each_schedule, has_kernels};
use evt::prelude::*;
use evt_test_kernels::{LAYER, Layer};

const ADDRESS: &str = "its address is not a multiple of 16 bytes";
const ROW_STRIDE: &str = "its row stride is not a positive multiple of 16 bytes";
const SPARSE: &str = "the elements of its rows are not adjacent";

/// Each layout that needs a slower path, and why.
const AWKWARD: [(Layout, &str); 3] = [
    (Layout { offset: 1, ..Layout::ALIGNED }, ADDRESS),
    (Layout { padding: 1, ..Layout::ALIGNED }, ROW_STRIDE),
    (Layout { gap: 1, ..Layout::ALIGNED }, SPARSE),
];

fn ragged() -> Case {
    Case::new(133, 141, 150)
}

/// Panics unless the plan names exactly these slow paths.
#[track_caller]
fn assert_slow_paths(on: &impl Backend, plan: &str, expected: &[String]) {
    if has_kernels(on) {
        let found: Vec<_> = plan.split("; ").filter(|clause| clause.starts_with('`')).collect();
        assert_eq!(found, expected, "{plan}");
    }
}

fn repacked(name: &str, reason: &str) -> String {
    format!("`{name}` is repacked first, because {reason}")
}

fn without_tma(name: &str, reason: &str) -> String {
    format!("`{name}` is moved without TMA, because {reason}")
}

fn aligned_rows_of_any_length_take_no_slow_path(on: &impl Backend) -> Outcome {
    assert_slow_paths(on, &BF16.check(on, &ragged())?, &[]);
    assert_slow_paths(on, &MIXED_FP8.check(on, &ragged())?, &[]);
    Ok(())
}

fn awkward_inputs_are_repacked(on: &impl Backend) -> Outcome {
    for (layout, reason) in AWKWARD {
        let plan = BF16.check(on, &Case { a: layout, ..ragged() })?;
        assert_slow_paths(on, &plan, &[repacked("a", reason)]);
        let plan = MIXED_FP8.check(on, &Case { b: layout, ..ragged() })?;
        assert_slow_paths(on, &plan, &[repacked("b", reason)]);
        let batches = Case { a: layout, b: layout, groups: Groups::Batches(2), ..ragged() };
        let plan = TF32.check(on, &batches)?;
        assert_slow_paths(on, &plan, &[repacked("a", reason), repacked("b", reason)]);
    }
    Ok(())
}

fn awkward_sources_and_outputs_go_without_tma(on: &impl Backend) -> Outcome {
    for (layout, reason) in AWKWARD.into_iter().chain([(Layout::TRANSPOSED, SPARSE)]) {
        let plan = BF16.check(on, &Case { d: layout, ..ragged() })?;
        assert_slow_paths(on, &plan, &[without_tma("d", reason)]);
        let plan = F16.check(on, &Case { c: SourceAt::Apart(layout), ..ragged() })?;
        assert_slow_paths(on, &plan, &[without_tma("c", reason)]);
        let plan = MIXED_FP8.check(on, &Case { d: layout, c: SourceAt::InPlace, ..ragged() })?;
        assert_slow_paths(on, &plan, &[without_tma("d", reason), without_tma("c", reason)]);
    }
    Ok(())
}

fn inputs_of_every_type_may_be_transposed(on: &impl Backend) -> Outcome {
    let case = Case { a: Layout::TRANSPOSED, b: Layout::TRANSPOSED, ..ragged() };
    for plan in [BF16.check(on, &case)?, F16.check(on, &case)?] {
        assert_slow_paths(on, &plan, &[]);
    }
    let both = ["a", "b"]
        .map(|name| repacked(name, "only 16-bit and exact inputs can be read transposed"));
    let (floats, integers) = (TF32.check(on, &case)?, INT8.check(on, &case)?);
    for plan in [floats, integers, MIXED_FP8.check(on, &case)?, BLOCK_SCALED.check(on, &case)?] {
        assert_slow_paths(on, &plan, &both);
    }
    Ok(())
}

/// Aligned columns of scales are copied four rows at a time, but only from a row that starts a four.
fn block_scales_may_run_down_the_rows(on: &impl Backend) -> Outcome {
    let unaligned = Layout { offset: 1, ..Layout::TRANSPOSED };
    for (options, scales) in
        itertools::iproduct!(each_schedule(128), [Layout::TRANSPOSED, unaligned])
    {
        let case = Case { scales, options, ..Case::new(134, 141, 272) };
        BLOCK_SCALED.check(on, &case)?;
        BLOCK_SCALED.check(on, &Case { groups: Groups::Rows(vec![5, 3, 0, 126]), ..case })?;
    }
    Ok(())
}

fn c_is_updated_in_place(on: &impl Backend) -> Outcome {
    for (options, d) in itertools::iproduct!(each_schedule(64), [Layout::ALIGNED, Layout::PACKED]) {
        BF16.check(on, &Case { c: SourceAt::InPlace, d, options, ..ragged() })?;
    }
    Ok(())
}

fn a_stride_of_zero_repeats_a_row(on: &impl Backend) -> Outcome {
    let (m, n, k) = (70, 40, 72);
    let Product { a, b, acc, mut random } = Product::new(on, 1, n);
    let row = random.integers(1, n, -8..=8);
    let (c, mut d) = (on.input::<f32>(&row), on.output::<f32>(m, n));
    let (a, c) = (on.upload(&a.elements("a"))?, on.upload(&c.elements("c"))?);
    let layer = Layer::new(d.matrix_mut()).c(c.matrix(m, n).with_strides(0, 1)).beta(1.0);
    LAYER.run(on, a.matrix(m, k).with_strides(0, 1), b.matrix(), layer)?;
    d.expect("d", &crate::Matrix::from_fn(m, n, |_, n| acc[[0, n]] + row[[0, n]]));
    Ok(())
}

on_every_backend!(
    aligned_rows_of_any_length_take_no_slow_path,
    awkward_inputs_are_repacked,
    awkward_sources_and_outputs_go_without_tma,
    inputs_of_every_type_may_be_transposed,
    block_scales_may_run_down_the_rows,
    c_is_updated_in_place,
    a_stride_of_zero_repeats_a_row,
);
