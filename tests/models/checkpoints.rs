//! The layouts of GPTQ, AWQ and compressed-tensors, each packed here as its own library packs it.

use crate::assert_refused;
use crate::packed::multiply;
use crate::support::{Matrix, Outcome, Place, Random, seed};
use evt::prelude::*;
use evt::view::Host;
use evt::{CheckpointLayout, PackedWeight, Provides, QuantizedMatrix};
use evt_test_kernels::{Layer, PACKED};

/// Each row's codes in words, the `order[i]`-th of a word's at place `i`.
fn along_rows(codes: &Matrix, bits: usize, order: &[usize]) -> Matrix {
    Matrix::from_fn(codes.rows, codes.cols.div_ceil(order.len()), |row, word| {
        let code = |at: usize| codes.row(row).get(word * order.len() + at).map_or(0, |&x| x as u32);
        let shifted = order.iter().enumerate().map(|(place, &at)| code(at) << (place * bits));
        shifted.sum::<u32>().cast_signed().into()
    })
}

fn reads<W: Element>(layout: CheckpointLayout, [n, k]: [usize; 2]) -> Outcome
where
    PACKED: Provides<Layer<'static, Host, f32>, bf16, W, false>,
{
    let (mut random, bits, groups) =
        (Random::new(seed()), W::DTYPE.code_bits() as usize, k.div_ceil(32));
    let (most, rising) = ((1 << bits) - 1, Vec::from_iter(0..32 / bits));
    let (codes, zeros) = (random.integers(n, k, 0..=most), random.integers(n, groups, 0..=most));
    let scales = random.integers(n, groups, 0..=2).map(f64::exp2);
    let pack = |codes: &Matrix| along_rows(codes, bits, &rising);
    let stored = match layout {
        CheckpointLayout::Awq => {
            let pack =
                |codes: &Matrix| along_rows(&codes.transposed(), 4, &[0, 2, 4, 6, 1, 3, 5, 7]);
            [pack(&codes), scales.transposed(), pack(&zeros)]
        }
        CheckpointLayout::CompressedTensors => {
            [pack(&codes), scales.clone(), pack(&zeros.transposed()).transposed()]
        }
        _ => {
            let less = f64::from(layout == CheckpointLayout::Gptq);
            let zeros = zeros.map(|zero| (zero - less).rem_euclid(f64::from(most + 1)));
            [pack(&codes).transposed(), scales.transposed(), pack(&zeros.transposed())]
        }
    };
    let words = |at: usize| Vec::from_iter(stored[at].values.iter().map(|&word| word as i32));
    let floats = Vec::from_iter(stored[1].values.iter().map(|&scale| f16::from_f64(scale)));
    let matrix = QuantizedMatrix::<W>::from_checkpoint(
        layout,
        [n, k],
        32,
        &words(0),
        &floats,
        Some(&words(2)),
    )?;
    let b = PackedWeight::new(&Cpu, &[matrix.clone().concatenate(&matrix)?])?;

    let (a, mut d) =
        (Cpu.input::<bf16>(&Matrix::from_fn(k, k, |i, j| f64::from(i == j))), Cpu.output(k, 2 * n));
    multiply(&Cpu, a.matrix(), &b, d.matrix_mut(), &Options::default())?;
    let weight =
        |row, col| (codes.row(row)[col] - zeros.row(row)[col / 32]) * scales.row(row)[col / 32];
    d.expect(&format!("{layout:?}"), &Matrix::from_fn(k, 2 * n, |col, row| weight(row % n, col)));
    Ok(())
}

#[test]
fn each_layout_gives_its_weights() -> Outcome {
    for layout in
        [CheckpointLayout::Gptq, CheckpointLayout::GptqV2, CheckpointLayout::CompressedTensors]
    {
        reads::<W4>(layout, [24, 96])?;
        reads::<W8>(layout, [13, 70])?;
    }
    reads::<W4>(CheckpointLayout::Awq, [24, 96])
}

#[test]
fn a_matrix_that_makes_no_sense_is_refused() -> Outcome {
    let new = |group, codes: &[u8], scales: &[f32]| {
        QuantizedMatrix::<W4>::from_codes([1, 64], group, codes, scales, None)
    };
    assert_refused(new(48, &[0; 64], &[1.0; 2]), "`group_size`: expected a multiple of 32");
    assert_refused(new(0, &[0; 64], &[]), "`group_size`");
    assert_refused(new(32, &[0; 63], &[1.0; 2]), "`codes`: expected 1 x 64");
    assert_refused(new(32, &[16; 64], &[1.0; 2]), "4 bits, found 16");
    assert_refused(new(32, &[0; 64], &[1.0]), "`scales`: expected 1 x 2");
    let (halves, whole) = (new(32, &[0; 64], &[1.0; 2])?, new(64, &[0; 64], &[1.0])?);
    assert_refused(halves.clone().g_idx(&[0; 64]), "`g_idx`: expected 32 columns");
    assert_refused(halves.clone().g_idx(&[-1; 64]), "`g_idx`");
    assert_refused(PackedWeight::new(&Cpu, &[halves, whole]), "groups of 64");
    assert_refused(PackedWeight::<W4, _>::new(&Cpu, &[]), "at least one");
    let read = QuantizedMatrix::<W4>::from_checkpoint(
        CheckpointLayout::Gptq,
        [8, 32],
        32,
        &[0; 31],
        &[1.0f32; 8],
        None,
    );
    assert_refused(read, "`codes`: expected 4 x 8");
    Ok(())
}

/// Sizes come from a checkpoint's metadata, and may be anything.
#[test]
fn any_sizes_are_read_or_refused() {
    use CheckpointLayout::*;
    let sides = [0, 1, 8, 9, 32, 64, 1 << 30, 1 << 32, usize::MAX];
    let (words, scales, mut read) = ([-1; 64], [1.0f32; 16], 0);
    let layouts = [Gptq, GptqV2, Awq, CompressedTensors];
    for (layout, n, k, group, codes, count, zeros) in
        itertools::iproduct!(layouts, sides, sides, sides, [0, 8, 32, 64], [0, 1, 8, 16], 0..3)
    {
        let (codes, scales, zeros) = (&words[..codes], &scales[..count], &words[..zeros]);
        match QuantizedMatrix::<W4>::from_checkpoint(
            layout,
            [n, k],
            group,
            codes,
            scales,
            Some(zeros),
        ) {
            Ok(matrix) => read += usize::from(PackedWeight::new(&Cpu, &[matrix]).is_ok()),
            Err(error) => assert!(matches!(error, evt::Error::Argument { .. }), "{error}"),
        }
    }
    assert!(read > 0);
}
