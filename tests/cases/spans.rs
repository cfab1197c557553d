//! Spans of 96 and 192 columns: RoPE on such heads, and every kind of operand beside one.

use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, seed};
use crate::{Product, max, run_with, sum};
use evt::fusions::RotaryEmbedding;
use evt::prelude::*;
use evt::view::Host;
use evt::{Config, Provides};
use evt_test_kernels::{SPAN_96, Spanned};
use itertools::iproduct;

const EVERY_TILE: [[u32; 2]; 3] = [[64, 96], [128, 96], [64, 192]];
/// A table has this many, and some rows ask for one more.
const POSITIONS: usize = 11;

/// The planner's choice, and each schedule and each division of K for these tiles of a warpgroup.
fn each_config(tiles: &[[u32; 2]]) -> Vec<Options> {
    let with = |config| Options::default().config(config);
    let of_tile = |&[rows, cols]: &[u32; 2]| {
        let (ping_pong, cooperative) =
            (Config::ping_pong(rows, cols), Config::cooperative(2 * rows, cols));
        [
            with(ping_pong.cluster(2, 1)).max_sms(2),
            with(cooperative.cluster(1, 2)).max_sms(2),
            with(ping_pong.split_k(2)),
            with(cooperative.spread_k(2)),
        ]
    };
    tiles.iter().flat_map(of_tile).chain([Options::default()]).collect()
}

/// A projection whose heads are rotated, all but the first and a last part of one.
struct Projection<const HEAD: usize> {
    rotary: Rotary<HEAD>,
    head_size: Option<u32>,
    cols: usize,
    /// Quarters, so that the results are exact.
    table: Matrix,
    positions: Matrix,
    bias: Matrix,
}

impl<const HEAD: usize> Projection<HEAD> {
    /// The pair layouts and the head sizes come round with `turn`.
    fn new(random: &mut Random, rows: usize, turn: usize) -> Self {
        let head_size = (turn % 3 == 2).then_some(2 * HEAD as u32);
        let size = head_size.unwrap_or(HEAD as u32);
        let columns = size..(size + 384).next_multiple_of(size);
        let cols = columns.end as usize + 40;
        let layout = [Rotary::split_halves, Rotary::adjacent_pairs][turn % 2];
        Self {
            rotary: layout(columns),
            head_size,
            cols,
            table: random.integers(POSITIONS, HEAD, -4..=4).map(|x| x / 4.0),
            positions: random.integers(1, rows, 0..=POSITIONS as i32),
            bias: random.integers(1, cols, -8..=8),
        }
    }

    /// Batches, which share the positions, are one below the other.
    fn expected(&self, acc: &Matrix) -> Matrix {
        let z = acc.map_indexed(|_, n, acc| acc + self.bias[[0, n]]);
        z.map_indexed(|m, n, own| {
            let at = n % self.head_size.map_or(HEAD, |size| size as usize);
            if !(self.rotary.start..self.rotary.end).contains(&(n as u32)) || at >= HEAD {
                return own;
            }
            let position = self.positions[[0, m % self.positions.cols]] as usize;
            if position == POSITIONS {
                return f64::NAN;
            }
            let apart = if self.rotary.adjacent { 1 } else { HEAD / 2 };
            let pair = if self.rotary.adjacent { at / 2 } else { at % apart };
            let is_first = (at / apart).is_multiple_of(2);
            let partner = if is_first { -z[[m, n + apart]] } else { z[[m, n - apart]] };
            own * self.table[[position, pair]] + partner * self.table[[position, HEAD / 2 + pair]]
        })
    }
}

/// Launches a `Projection` into `$d`.
macro_rules! project {
    ($projection:expr, $options:expr, $on:expr, $a:expr, $b:expr, $d:expr) => {{
        let Projection { rotary, head_size, table, positions, bias, .. } = &$projection;
        let (table, positions) = ($on.input::<f32>(table), $on.input::<i32>(positions));
        let bias = $on.input::<bf16>(bias);
        run_with!($options, SPAN_96, $on, $a, $b, {
            let all =
                RotaryEmbedding::new($d.matrix_mut(), *rotary, table.matrix(), positions.vector());
            let mut all = all.bias(bias.vector());
            all.head_size = *head_size;
            all
        });
    }};
}

/// Runs a line with each of the options. K is two steps of the narrowest inputs and a part of one.
fn rotate<T: Element, D: Element, const HEAD: usize>(
    on: &impl Backend,
    all: impl IntoIterator<Item = Options>,
) -> Outcome
where
    SPAN_96: Provides<RotaryEmbedding<'static, Host, D, HEAD>, T, T, false>,
{
    let (m, k, mut random) = (150, 272 / size_of::<T>(), Random::new(seed()));
    // Four configurations a tile would otherwise keep each schedule to one pair layout.
    for (turn, options) in all.into_iter().enumerate().map(|(at, own)| (at + at / 4, own)) {
        let projection = Projection::<HEAD>::new(&mut random, m, turn);
        let [a, b] = [m, projection.cols].map(|rows| random.integers(rows, k, -2..=2));
        let expected = projection.expected(&a.product(&b));
        let [a, b] = [&a, &b].map(|values| on.input_in::<T>(values, Layout::ALIGNED));
        let mut d = on.output_in::<D>(m, projection.cols, Layout::ALIGNED);
        project!(projection, &options, on, a.matrix(), b.matrix(), d);
        d.expect("d", &expected);
    }
    Ok(())
}

fn rope_of_16_bit_inputs(on: &impl Backend) -> Outcome {
    rotate::<bf16, bf16, 96>(on, each_config(&EVERY_TILE))?;
    rotate::<f16, f16, 96>(on, each_config(&[[64, 96]]))
}

fn rope_of_promoted_fp8(on: &impl Backend) -> Outcome {
    rotate::<e4m3, bf16, 96>(on, each_config(&EVERY_TILE))
}

fn rope_of_fast_fp8(on: &impl Backend) -> Outcome {
    let all = each_config(&EVERY_TILE).into_iter();
    rotate::<e4m3, bf16, 96>(on, all.map(|options| options.fast_accumulation(true)))
}

fn rope_of_tf32_and_int8(on: &impl Backend) -> Outcome {
    rotate::<tf32, f32, 96>(on, each_config(&[[128, 96]]))?;
    rotate::<i8, f32, 96>(on, each_config(&[[64, 192]]))
}

fn rope_on_heads_of_192(on: &impl Backend) -> Outcome {
    rotate::<bf16, bf16, 192>(on, each_config(&[[64, 192]]))
}

/// Tiles of 96 and 192 columns straddle the blocks of 128 that share a scale of B.
fn rope_of_block_scaled_inputs(on: &impl Backend) -> Outcome {
    let (m, k, mut random) = (150, 272, Random::new(seed()));
    for (turn, options) in each_config(&EVERY_TILE).into_iter().enumerate() {
        let projection = Projection::<96>::new(&mut random, m, turn);
        let (n, block) = (projection.cols, if turn % 4 == 1 { 1 } else { 128 });
        let [a, b] = [m, n].map(|rows| random.integers(rows, k, -2..=2));
        let [of_a, of_b] = [m, n.div_ceil(block)].map(|rows| random.scales(rows, 3));
        let scaled_a = a.map_indexed(|m, k, a| a * of_a[[m, k / 128]]);
        let scaled_b = b.map_indexed(|n, k, b| b * of_b[[n / block, k / 128]]);
        let [a, b] = [&a, &b].map(|values| on.input::<e4m3>(values));
        let [of_a, of_b] = [&of_a, &of_b].map(|values| on.input::<f32>(values));
        let (a, b) =
            (a.matrix().block_scaled(of_a.matrix()), b.matrix().block_scaled(of_b.matrix()));
        let mut d = on.output::<f32>(m, n);
        project!(projection, &options, on, a, b, d);
        d.expect("d", &projection.expected(&scaled_a.product(&scaled_b)));
    }
    Ok(())
}

/// Each of the two batches, or groups of rows, has its own B, which is transposed in every other turn.
fn rope_in_batches_and_groups(on: &impl Backend) -> Outcome {
    let (m, k, mut random) = (140, 72, Random::new(seed()));
    let ends = on.upload(&[37, m as i32])?;
    for (turn, ([rows, cols], count)) in iproduct!(EVERY_TILE, [1, 2]).enumerate() {
        let options = Options::default().config(Config::ping_pong(rows, cols)).max_sms(2);
        let projection = Projection::<96>::new(&mut random, m / count, turn + turn / 2);
        let (n, second) = (projection.cols, if count == 1 { 37 } else { m / 2 });
        let [a, b] = [m, 2 * n].map(|rows| random.integers(rows, k, -2..=2));
        let both = a.product(&b);
        let acc =
            Matrix::from_fn(m, n, |row, col| both[[row, n * usize::from(row >= second) + col]]);
        let b_layout = [Layout::ALIGNED, Layout::TRANSPOSED][turn % 2];
        let layout = Layout::ALIGNED.batched(count);
        let (a, b) =
            (on.input_in::<bf16>(&a, layout), on.input_in::<bf16>(&b, b_layout.batched(2)));
        let a = if count == 1 { a.matrix().row_groups(ends.vector()) } else { a.matrix().into() };
        let mut d = on.output_in::<bf16>(m, n, layout);
        project!(projection, &options, on, a, b.matrix(), d);
        d.expect("d", &projection.expected(&acc));
    }
    Ok(())
}

/// One row, as in decoding, and rows that TMA cannot store.
fn a_head_that_the_edge_cuts_short_is_nan(on: &impl Backend) -> Outcome {
    for turn in 0..2 {
        let Product { a, b, acc, mut random } = Product::new(on, 1, 333);
        let mut projection = Projection::<96>::new(&mut random, 1, turn);
        projection.positions = Matrix::scalar(3.0);
        let padded = |_, n| if n < 333 { acc[[0, n]] } else { 0.0 };
        let whole = projection.expected(&Matrix::from_fn(1, projection.cols, padded));
        projection.bias = projection.bias.part(0..1, 0..333);
        let mut d = on.output::<bf16>(1, 333);
        d.write(&Matrix::filled(1, 333, 0.0));
        project!(projection, &Options::default(), on, a.matrix(), b.matrix(), d);
        d.expect(
            "d",
            &Matrix::from_fn(1, 333, |_, n| if n < 288 { whole[[0, n]] } else { f64::NAN }),
        );
    }
    Ok(())
}

fn spanned<const BLOCK: usize>(on: &impl Backend, tiles: &[[u32; 2]]) -> Outcome
where
    SPAN_96: Provides<Spanned<'static, Host, BLOCK>, bf16, bf16, false>,
{
    let (m, n) = (150, 480);
    for (turn, options) in each_config(tiles).into_iter().enumerate() {
        let layout = if turn % 3 == 1 { Layout::TRANSPOSED } else { Layout::ALIGNED };
        let Product { a, b, acc, mut random } = Product::new(on, m, n);
        let c = random.integers(m, n, -8..=8);
        let expected = Matrix::from_fn(m, n, |m, n| {
            let at = [m, n / 96 * 96 + 88 - n % 96 / 8 * 8 + n % 8];
            acc[at] + c[at]
        });
        let c = on.input_in::<bf16>(&c, layout);
        let (mut z, mut quantized) = (on.output_in(m, n, layout), on.output_in(m, n, layout));
        let (mut signs, mut scales) = (on.output(m, n / 8), on.output(m, n.div_ceil(BLOCK)));
        let (mut row_max, mut col_sum) = (on.output::<f32>(1, m), on.output::<f32>(1, n));
        run_with!(&options, SPAN_96, on, a.matrix(), b.matrix(), {
            Spanned::<_, BLOCK>::new(
                c.matrix(),
                z.matrix_mut(),
                signs.matrix_mut(),
                row_max.vector_mut(),
                col_sum.vector_mut(),
                quantized.matrix_mut(),
                scales.matrix_mut(),
            )
        });
        z.expect("z", &expected);
        row_max.expect("row_max", &expected.fold_rows(max));
        col_sum.expect("col_sum", &expected.fold_cols(sum));
        let bit = |m, n: usize| f64::from(u8::from(expected[[m, n]] > 0.0) << (n % 8));
        let byte = |m, at: usize| (8 * at..8 * at + 8).map(|n| bit(m, n)).sum();
        signs.expect("signs", &Matrix::from_fn(m, n / 8, byte));
        let of_blocks = Matrix::from_fn(m, n.div_ceil(BLOCK), |m, block| {
            let values = expected.row(m).iter().skip(BLOCK * block).take(BLOCK);
            (values.fold(0.0, |amax, z| z.abs().max(amax)) / 448.0).log2().ceil().exp2()
        });
        scales.expect("scales", &of_blocks);
        quantized
            .expect("quantized", &expected.map_indexed(|m, n, z| z / of_blocks[[m, n / BLOCK]]));
    }
    Ok(())
}

fn every_operand_beside_a_span_of_96(on: &impl Backend) -> Outcome {
    spanned::<96>(on, &[[64, 96], [64, 192]])
}

fn spans_of_96_and_64_make_one_of_192(on: &impl Backend) -> Outcome {
    spanned::<64>(on, &[[64, 192]])
}

on_every_backend!(
    rope_of_16_bit_inputs,
    rope_of_promoted_fp8,
    rope_of_fast_fp8,
    rope_of_tf32_and_int8,
    rope_on_heads_of_192,
    rope_of_block_scaled_inputs,
    rope_in_batches_and_groups,
    a_head_that_the_edge_cuts_short_is_nan,
    every_operand_beside_a_span_of_96,
    spans_of_96_and_64_make_one_of_192,
);
