//! Every way in and out of a tree whose span is no power of two.

use evt::prelude::*;

/// Reverses the order of the twelve runs of eight in each 96 columns.
struct Reversed<X>(X);

impl<X: Node<Value = f32>> Node for Reversed<X> {
    type Value = f32;
    const PROFILE: Profile = X::PROFILE.spanning(96);

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        let (mut x, run, eight) = (self.0.visit(site), site.run(96), site.run(8));
        let before = x;
        for i in 0..N / run * run {
            let from = i / run * run + (11 - i % run / eight) * eight + i % eight;
            (x[0][i], x[1][i]) = (before[0][from], before[1][from]);
        }
        x
    }
}

/// With `Z = acc + C`, and the runs of eight columns in each 96 reversed: stores `Z`, its signs and
/// its folds, and quantises it in blocks. Blocks of 64 make the span 192.
#[epilogue(Spanned)]
pub fn spanned<const BLOCK: usize>(
    acc: AccFetch,
    c: In<bf16>,
    z: Out<bf16>,
    signs: Out<Bits>,
    row_max: PerRowOut<Max>,
    col_sum: PerColOut<Sum>,
    quantized: Out<e4m3>,
    scales: PerBlockOut<Full, BLOCK>,
) -> impl Epilogue {
    let z = Reversed(acc + c).store(z).store(signs).reduce(row_max).reduce(col_sum);
    let scale_of = functor::ScaleOfAmax::to::<e4m3>().power_of_two(true);
    BlockQuantize::new(z, scales, scale_of).store(quantized)
}
