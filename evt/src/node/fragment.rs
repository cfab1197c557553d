//! The piece of a matrix that one visit computes.

use core::mem::MaybeUninit;
use core::ops::{Index, IndexMut};

/// `N` elements from each of two rows, indexed as `fragment[r][i]`.
///
/// The [`Site`](super::Site) says which rows and columns they are. Columns rise with `i`, and
/// elements `2 j` and `2 j + 1` are neighbours, the first in an even column.
///
/// On the GPU a fragment lives in registers as long as every index is known at compile time, as
/// in a loop over `0..N`.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<T, const N: usize>([[T; N]; 2]);

impl<T: Copy, const N: usize> Fragment<T, N> {
    /// Every element is `value`.
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self([[value; N]; 2])
    }

    /// Element `[r][i]` is `f(r, i)`.
    #[inline(always)]
    pub fn from_fn(mut f: impl FnMut(usize, usize) -> T) -> Self {
        // `array::from_fn` gives the same code, but takes the compiler much longer to flatten.
        let mut rows = MaybeUninit::<[[T; N]; 2]>::uninit();
        let mut at = 0;
        while at < 2 * N {
            // SAFETY: `at` is below the number of elements.
            unsafe { rows.as_mut_ptr().cast::<T>().add(at).write(f(at / N, at % N)) };
            at += 1;
        }
        // SAFETY: the loop wrote every element.
        Self(unsafe { rows.assume_init() })
    }

    /// `f` of each element.
    #[inline(always)]
    pub fn map<R: Copy>(&self, mut f: impl FnMut(T) -> R) -> Fragment<R, N> {
        Fragment::from_fn(|r, i| f(self[r][i]))
    }
}

impl<const N: usize> Fragment<u32, N> {
    pub(super) const ZEROS: Self = Self([[0; N]; 2]);
}

impl<T, const N: usize> Index<usize> for Fragment<T, N> {
    type Output = [T; N];

    #[inline(always)]
    fn index(&self, row: usize) -> &[T; N] {
        &self.0[row]
    }
}

impl<T, const N: usize> IndexMut<usize> for Fragment<T, N> {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut [T; N] {
        &mut self.0[row]
    }
}
