//! A node whose lanes take different branches around what they must do together.

use core::hint::black_box;
use evt::prelude::*;

/// With `BRANCHES`, LLVM would like to copy the shuffles into both arms of the first `if`.
struct Around<const BRANCHES: bool>(AccFetch, Scalar);

impl<const BRANCHES: bool> Node for Around<BRANCHES> {
    type Value = f32;
    const PROFILE: Profile = Profile::of::<Full>().spanning(32);

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        let (x, scale) = (self.0.visit(site), self.1.visit(site)[0][0]);
        let is_chosen = !BRANCHES || x[0][0] > 0.0;
        if is_chosen {
            black_box(());
        }
        let any = site.across_row(x[0][1].to_bits(), |a, b| a | b);
        if is_chosen {
            black_box((any, scale));
        }
        x
    }
}

#[epilogue(Straight)]
pub fn straight(acc: AccFetch, scale: Scalar, d: Out<f32>) -> impl Epilogue {
    Around::<false>(acc, scale).store(d)
}

#[epilogue(Branching)]
pub fn branching(acc: AccFetch, scale: Scalar, d: Out<f32>) -> impl Epilogue {
    Around::<true>(acc, scale).store(d)
}

evt::kernels! { pub STRAIGHT: Straight, inputs = (bf16, bf16), tiles = [(64, 64)] }
evt::kernels! { pub BRANCHING: Branching, inputs = (bf16, bf16), tiles = [(64, 64)] }
