//! Scales that are worked out from the values they scale.

use super::backend::require_needs;
use super::{Fragment, Node, Profile, Site, Width};
use crate::fold::{AbsMax, Fold};
use crate::functor::{Functor, ScaleOfAmax};
use crate::operand::PerBlockOut;

/// `x / scale`, where `scale = scale_of(max |x|)` over each block of `COLS` columns in a row. It
/// also writes the scales. A store to fp8 usually follows.
///
/// A last block that is partial counts only the columns that the matrix has.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Quantized)]
/// fn quantized(acc: AccFetch, scales: PerBlockOut<Full, 128>, d: Out<e4m3>) -> impl Epilogue {
///     BlockQuantize::new(acc, scales, functor::ScaleOfAmax::to::<e4m3>()).store(d)
/// }
/// # evt::kernels! { KERNEL: Quantized, inputs = (i8, i8) }
///
/// // acc is [[1, 112], [2, 224]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 112], 2, 1));
/// let (mut scales, mut d) = ([0.0; 2], [e4m3::default(); 4]);
/// let arguments = Quantized::new(MatMut::new(&mut scales, 2, 1), MatMut::new(&mut d, 2, 2));
/// KERNEL.run(&Cpu, a, b, arguments)?;
/// assert_eq!((scales, d.map(e4m3::to_f32)), ([0.25, 0.5], [4.0, 448.0, 4.0, 448.0]));
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct BlockQuantize<X, W, const COLS: usize> {
    input: X,
    scales: PerBlockOut<W, COLS>,
    scale_of: ScaleOfAmax,
}

impl<X, W, const COLS: usize> BlockQuantize<X, W, COLS> {
    /// Scales `input`, and writes to `scales` what `scale_of` makes of each block's amax.
    #[inline(always)]
    pub fn new(input: X, scales: PerBlockOut<W, COLS>, scale_of: ScaleOfAmax) -> Self {
        Self { input, scales, scale_of }
    }
}

impl<X: Node<Value = f32>, W: Width, const COLS: usize> Node for BlockQuantize<X, W, COLS> {
    type Value = f32;
    const PROFILE: Profile = X::PROFILE.and(PerBlockOut::<W, COLS>::PROFILE).costing(8);
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        require_needs(self, site);
        let mut x = self.input.visit(site);
        let (len, run) = (site.len(Self::PROFILE), site.run(COLS));
        // Columns rise, so only a fragment whose last one is missing pays for the selects.
        if !site.has_col(len - 1) {
            x = Fragment::from_fn(|r, i| if site.has_col(i) { x[r][i] } else { 0.0 });
        }
        for block in 0..len / run {
            let mut scales = [0.0; 2];
            for (r, scale) in scales.iter_mut().enumerate() {
                let values = &mut x[r][block * run..][..run];
                let amax = site.across_row(AbsMax::push_all(0.0, values), AbsMax::merge);
                *scale = self.scale_of.call((amax,));
                let inverse = 1.0 / *scale;
                for value in values {
                    *value *= inverse;
                }
            }
            self.scales.write(site, block * run, scales);
        }
        x
    }
}
