//! What is wrong with a call is named, and nothing is written.

use crate::kernels::{Layer, TESTED};
use crate::support::{Outcome, Place};
use evt::fusions::ScaledAcc;
use evt::prelude::*;
use evt::view::Host;
use evt::{Error, Input, reorder_filter};

#[track_caller]
fn assert_says<T: std::fmt::Debug>(outcome: Result<T, Error>, words: &[&str]) {
    let text = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[test]
fn an_impossible_geometry_names_its_axis() {
    let plain = Convolution::new([4, 5, 6], [3, 3, 3]);
    assert_says(plain.stride([1, 0, 1]).output(), &["stride", "height", "found 0"]);
    assert_says(plain.dilation([1, 1, 0]).output(), &["dilation", "width"]);
    assert_says(plain.dilation([2, 1, 1]).output(), &["fits the depth", "is 4", "reach over 5"]);
    assert_says(plain.padding([0, usize::MAX, 0]).output(), &["padding", "height"]);
    assert_says(
        plain.stride([1, 1, 1 << 20]).dilation([1, 1, 1 << 10]).output(),
        &["times", "width"],
    );
    assert_says(Convolution::new([0], [1]).output(), &["an image", "length"]);
    assert_says(Convolution::new([3, 3], [0, 1]).output(), &["a filter", "height"]);
    assert_eq!(
        plain.uneven_padding([1, 0, 2], [0, 0, 3]).stride([1, 2, 2]).output().unwrap(),
        [3, 2, 5]
    );
    assert_eq!(plain.transposed().output().unwrap(), [4, 5, 6]);
}

#[test]
fn views_that_do_not_fit_are_named() -> Outcome {
    let (data, list) = (Cpu.zeros::<bf16>(4096)?, Cpu.zeros::<i32>(1)?);
    let (x, w, plain) = (data.matrix(32, 8), data.matrix(6, 72), Convolution::new([4, 4], [3, 3]));
    let mut d = Cpu.output::<f32>(8, 6);
    let mut refuses = |a: Input<Patches<bf16>, Host>, w, layout, words: &[&str]| {
        assert_says(
            TESTED.run(&Cpu, a, w, ScaledAcc::new(d.matrix_mut().in_layout(layout))),
            words,
        );
    };
    let (a, usual) = (x.patches(plain), ImageLayout::Nhwc);
    refuses(data.matrix(30, 8).patches(plain), w, usual, &["`a`", "images of 16", "30 rows"]);
    refuses(x.patches(plain.groups(3)), w, usual, &["groups that divide the 8"]);
    refuses(x.patches(plain.groups(0)), w, usual, &["groups", "found 0"]);
    refuses(x.patches(plain.groups(4)), data.matrix(6, 18), usual, &["`b`", "4 groups of rows"]);
    refuses(a, data.matrix(6, 64), usual, &["`b`", "9 taps of 8 columns", "6 x 64"]);
    refuses(x.patches(plain.transposed()), w, usual, &["`b`", "a filter of 8 rows"]);
    refuses(x.patches(plain.padding([1, 1])), w, usual, &["`d`", "32 x 6"]);
    refuses(x.patches(plain.input_zero_point(1)), w, usual, &["no zero point for bf16"]);
    refuses(x.batched(2, 0).patches(plain), w, usual, &["`a`", "a batch of 2"]);
    refuses(a.valid_rows(list.vector()), w, usual, &["`a`", "valid rows"]);
    refuses(
        x.in_layout(ImageLayout::Nchw32).patches(plain),
        w,
        usual,
        &["`a`", "multiple of 32 channels"],
    );
    refuses(
        x.with_strides(9, 1).in_layout(ImageLayout::Nchw).patches(plain),
        w,
        usual,
        &["`a`", "packed"],
    );
    refuses(
        x.in_layout(ImageLayout::Nchw).submatrix(0..16, 0..8).patches(plain),
        w,
        usual,
        &["sub-view"],
    );
    refuses(a, w.in_layout(ImageLayout::Reordered32), usual, &["`b`", "32 output channels"]);
    refuses(a, w, ImageLayout::Nchw4, &["`d`", "multiple of 4 channels"]);
    refuses(a, w, ImageLayout::Reordered32, &["`d`", "a filter's"]);
    let mut refuses = |dy, convolution, layout, words: &[&str]| {
        let arguments = ScaledAcc::new(d.matrix_mut().in_layout(layout));
        assert_says(TESTED.run(&Cpu, dy, x.patches(convolution), arguments), words);
    };
    refuses(data.matrix(8, 6), plain, usual, &["`a`", "by 8 pixels", "8 x 6"]);
    refuses(data.matrix(6, 8), plain.transposed(), usual, &["the forward one"]);
    refuses(data.matrix(6, 8), plain, ImageLayout::Nchw, &["`d`", "a plain view"]);
    d.expect_all("d", f64::NAN);
    Ok(())
}

#[test]
fn phases_leave_no_raw_partials() -> Outcome {
    let (data, mut d, mut partials) =
        (Cpu.zeros::<bf16>(64)?, Cpu.zeros(32)?, Cpu.zeros::<f32>(8)?);
    let dy = data.matrix(2, 8).patches(Convolution::new([4], [1]).stride([2]).transposed());
    let arguments =
        Layer::new(d.matrix_mut(4, 8)).col_sum(Reduced::partials(partials.matrix_mut(1, 8)));
    assert_says(TESTED.run(&Cpu, dy, data.matrix(8, 8), arguments), &["`col_sum`", "out of order"]);
    Ok(())
}

#[test]
fn a_plan_keeps_to_its_geometry() -> Outcome {
    let (data, mut d) = (Cpu.zeros::<bf16>(256)?, Cpu.zeros::<f32>(32)?);
    let a = |padding: [usize; 2]| {
        data.matrix(4, 8)
            .patches(Convolution::new([4], [2]).uneven_padding([padding[0]], [padding[1]]))
    };
    let plan = TESTED.plan(
        &Cpu,
        a([1, 0]),
        data.matrix(8, 16),
        ScaledAcc::new(d.matrix_mut(4, 8)),
        &Options::default(),
    )?;
    let launched =
        plan.launch(&Cpu, a([0, 1]), data.matrix(8, 16), ScaledAcc::new(d.matrix_mut(4, 8)));
    assert_says(launched, &["`convolution`", "padding:1", "padding:0"]);
    Ok(())
}

#[test]
fn a_filter_that_cannot_be_reordered() {
    let data = [0i8; 32 * 96];
    assert_says(reorder_filter(MatRef::new(&data, 32, 96), 3, 16), &["`ways`"]);
    assert_says(reorder_filter(MatRef::new(&data, 32, 96), 0, 32), &["`taps`"]);
    assert_says(
        reorder_filter(MatRef::new(&data, 32, 96), 2, 32),
        &["multiples of 32", "32 and 48"],
    );
    assert_says(reorder_filter(MatRef::new(&data, 64, 96), 3, 32), &["a buffer of at least"]);
}
