//! Batches, and groups whose sizes are read where the kernel runs.

use crate::support::{Case, Groups, Layout, Matrix, Outcome, Place, Random, SourceAt};
use crate::support::{on_backends, on_every_backend, seed};
use crate::{BF16, BLOCK_SCALED, INT8, MIXED_FP8, TF32, each_schedule, filled};
use evt::prelude::*;
use evt_test_kernels::{LAYER, Layer};

/// Runs the groups in every schedule, transposed, unaligned, in place, and with each size of input.
fn check_groups(on: &impl Backend, case: &Case) -> Outcome {
    for options in each_schedule(64) {
        BF16.check(on, &Case { options, ..case.clone() })?;
    }
    for layout in [Layout::TRANSPOSED, Layout::PACKED] {
        let (a, b, c, d) = (layout, layout, SourceAt::InPlace, layout);
        BF16.check(on, &Case { a, b, c, d, ..case.clone() })?;
    }
    TF32.check(on, case)?;
    INT8.check(on, case)?;
    MIXED_FP8.check(on, case)?;
    BLOCK_SCALED.check(on, case)?;
    BLOCK_SCALED.check(on, &Case { scale_each_col: true, ..case.clone() })?;
    Ok(())
}

fn batches(on: &impl Backend) -> Outcome {
    check_groups(on, &Case { groups: Groups::Batches(3), ..Case::new(70, 139, 150) })
}

fn batches_with_valid_rows(on: &impl Backend) -> Outcome {
    let (groups, valid_rows) = (Groups::Batches(4), Some(vec![67, 0, 1000, 16]));
    check_groups(on, &Case { groups, valid_rows, ..Case::new(140, 75, 150) })
}

/// The last rows belong to no group.
fn groups_of_rows(on: &impl Backend) -> Outcome {
    let groups = Groups::Rows(vec![0, 1, 130, 0, 0, 64, 17, 0]);
    check_groups(on, &Case { groups, ..Case::new(230, 139, 150) })
}

fn groups_of_rows_with_valid_rows(on: &impl Backend) -> Outcome {
    let (groups, valid_rows) = (Groups::Rows(vec![70, 70, 70]), Some(vec![3, 0, 99]));
    check_groups(on, &Case { groups, valid_rows, ..Case::new(210, 75, 150) })
}

/// More groups than a warp has lanes.
fn many_small_groups_of_rows(on: &impl Backend) -> Outcome {
    let groups = Groups::Rows((0..100).map(|group| group % 7 % 3).collect());
    BF16.check(on, &Case { groups, ..Case::new(90, 24, 16) }).map(drop)
}

fn groups_along_k(on: &impl Backend) -> Outcome {
    let groups = Groups::Depth(vec![5, 0, 131, 128, 1]);
    check_groups(on, &Case { groups, ..Case::new(70, 75, 270) })
}

/// Groups start on a block, on a unit of 16 bytes and within one, and in the matrix's last unit.
fn groups_that_cut_blocks_of_scales(on: &impl Backend) -> Outcome {
    let groups = Groups::Depth(vec![128, 32, 3, 0, 2, 290, 60, 3]);
    let case = Case { groups, scale_each_col: true, ..Case::new(70, 75, 520) };
    for options in each_schedule(128) {
        BLOCK_SCALED.check(on, &Case { options, ..case.clone() })?;
    }
    Ok(())
}

/// As a weight gradient has them: both inputs' run down the rows.
fn scales_for_each_row_in_columns(on: &impl Backend) -> Outcome {
    let case = Case { scales: Layout::TRANSPOSED, scale_each_col: true, ..Case::new(70, 139, 270) };
    for options in each_schedule(128) {
        BLOCK_SCALED.check(on, &Case { options, ..case.clone() })?;
    }
    Ok(())
}

fn shapes() -> Case {
    let shapes =
        vec![[130, 139, 150], [1, 5, 3], [0, 9, 9], [70, 0, 9], [17, 70, 0], [65, 64, 129]];
    Case { groups: Groups::Shapes(shapes), ..Case::new(130, 139, 150) }
}

fn batches_with_their_own_shapes(on: &impl Backend) -> Outcome {
    check_groups(on, &shapes())
}

fn arrays_of_pointers(on: &impl Backend) -> Outcome {
    check_groups(on, &Case { pointers: true, ..shapes() })
}

/// As a grouped GEMM of another library takes it: an allocation and a row length for each matrix.
fn arrays_of_pointers_and_leading_dimensions(on: &impl Backend) -> Outcome {
    let (shapes, mut random) = ([[70, 40, 72], [3, 131, 9], [65, 8, 130]], Random::new(seed()));
    let inputs = shapes.map(|[m, n, k]| [m, n].map(|rows| random.integers(rows, k, -2..=2)));
    let [a, b] = [0, 1].map(|side| inputs.each_ref().map(|pair| on.input::<bf16>(&pair[side])));
    let d = shapes.map(|[m, n, _]| on.output::<f32>(m, n));
    let [a_at, b_at] = [&a, &b].map(|all| on.upload(&all.each_ref().map(|x| x.addresses()[0])));
    let (a_at, b_at, d_at) = (a_at?, b_at?, on.upload(&d.each_ref().map(|d| d.addresses()[0]))?);
    let (ns, ks) = (shapes.map(|[_, n, _]| n as i64), shapes.map(|[_, _, k]| k as i64));
    let (ns, ks) = (on.upload(&ns)?, on.upload(&ks)?);
    let sizes = on.upload(shapes.map(|shape| shape.map(|size| size as i32)).as_flattened())?;
    // SAFETY: each address is that of a packed matrix of its group's shape, which outlives the
    // launch and which nothing else uses.
    let (a_view, b_view, d_view) = unsafe {
        (
            MatRef::<bf16, _>::from_pointers(a_at.vector(), Some(ks.vector()), 70, 130),
            MatRef::<bf16, _>::from_pointers(b_at.vector(), Some(ks.vector()), 131, 130),
            MatMut::<f32, _>::from_pointers(d_at.vector(), Some(ns.vector()), 70, 131),
        )
    };
    LAYER.run(on, a_view.group_shapes(sizes.matrix(3, 3)), b_view, Layer::new(d_view))?;
    for (d, [a, b]) in d.iter().zip(&inputs) {
        d.expect("d", &a.product(b));
    }
    Ok(())
}

fn an_empty_group_along_k_gives_zeros(on: &impl Backend) -> Outcome {
    let (ones, ends) = (filled::<bf16, _>(on, 16, 256, 1.0), on.upload(&[128, 128, 256])?);
    let mut d = on.output_in::<f32>(3 * 16, 16, Layout::PACKED.batched(3));
    let a = ones.matrix().depth_groups(ends.vector());
    LAYER.run(on, a, ones.matrix(), Layer::new(d.matrix_mut()))?;
    d.expect("d", &Matrix::from_fn(3 * 16, 16, |row, _| [128.0, 0.0, 128.0][row / 16]));
    Ok(())
}

on_every_backend!(
    batches,
    batches_with_valid_rows,
    groups_of_rows,
    groups_of_rows_with_valid_rows,
    many_small_groups_of_rows,
    groups_along_k,
    scales_for_each_row_in_columns,
    groups_that_cut_blocks_of_scales,
    batches_with_their_own_shapes,
    arrays_of_pointers,
    arrays_of_pointers_and_leading_dimensions,
    an_empty_group_along_k_gives_zeros,
);

/// The host never sees these sizes, so it cannot refuse them.
fn sizes_that_do_not_fit_are_clamped(on: &impl Backend) -> Outcome {
    let a = filled::<bf16, _>(on, 70, 16, 1.0);
    let b = Matrix::from_fn(3 * 24, 16, |row, _| (row / 24 + 1) as f64);
    let b = on.input_in::<bf16>(&b, Layout::PACKED.batched(3));
    let (ends, mut d) = (on.upload(&[-5, 20, i32::MAX])?, on.output::<f32>(70, 24));
    LAYER.run(on, a.matrix().row_groups(ends.vector()), b.matrix(), Layer::new(d.matrix_mut()))?;
    d.expect("d", &Matrix::from_fn(70, 24, |m, _| if m < 20 { 32.0 } else { 48.0 }));
    Ok(())
}

/// Ends that fall make groups overlap, and so more tiles than the plan has clusters for.
fn falling_ends_do_not_hang_a_split(on: &impl Backend) -> Outcome {
    let (a, b) = (filled::<bf16, _>(on, 1, 128, 1.0), filled::<bf16, _>(on, 64, 128, 1.0));
    let ends = on.input::<i32>(&Matrix::from_fn(1, 4, |_, group| [1.0, 0.0][group % 2]));
    let mut d = on.output::<f32>(1, 64);
    let options = Options::default().config(evt::Config::ping_pong(64, 64).split_k(2));
    let a = a.matrix().row_groups(ends.vector());
    let plan = LAYER.plan(on, a, b.matrix(), Layer::new(d.matrix_mut()), &options)?;
    plan.launch(on, a, b.matrix(), Layer::new(d.matrix_mut()))?;
    d.expect_all("d", 128.0);
    Ok(())
}

on_backends!(sizes_that_do_not_fit_are_clamped: simulator gpu);
on_backends!(falling_ends_do_not_hang_a_split: simulator gpu);
