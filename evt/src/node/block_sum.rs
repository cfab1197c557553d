//! Sums over runs of columns, such as a head's.

use super::backend::require_needs;
use super::{Fragment, Node, Profile, Site};

/// For each element, the sum of `X` over its row's aligned block of `COLS` columns.
///
/// `COLS` is 96, 192 or a power of two from 8 to 256. A last block that is partial counts only the
/// columns that the matrix has. `X` may not be the input of a gate.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Summed)]
/// fn summed(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
///     BlockSum::<_, 16>::new(acc).store(d)
/// }
/// # evt::kernels! { KERNEL: Summed, inputs = (i8, i8) }
///
/// // acc is one row of 19 ones.
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8; 19], 19, 1));
/// let mut d = [0.0; 19];
/// KERNEL.run(&Cpu, a, b, Summed::new(MatMut::new(&mut d, 1, 19)))?;
/// assert_eq!(d[14..], [16.0, 16.0, 3.0, 3.0, 3.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct BlockSum<X, const COLS: usize>(X);

impl<X, const COLS: usize> BlockSum<X, COLS> {
    /// Sums `input`.
    #[inline(always)]
    pub fn new(input: X) -> Self {
        Self(input)
    }
}

impl<X: Node<Value = f32>, const COLS: usize> Node for BlockSum<X, COLS> {
    type Value = f32;
    const PROFILE: Profile = X::PROFILE.spanning(COLS).costing(2);
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        require_needs(self, site);
        let mut x = self.0.visit(site);
        let (len, run) = (site.len(Self::PROFILE), site.run(COLS));
        if !site.has_col(len - 1) {
            x = Fragment::from_fn(|r, i| if site.has_col(i) { x[r][i] } else { 0.0 });
        }
        for at in 0..2 * len / run {
            let values = &mut x[at % 2][at / 2 * run..][..run];
            let sum = site.across_row(values.iter().sum(), |a: f32, b| a + b);
            for value in values {
                *value = sum;
            }
        }
        x
    }
}
