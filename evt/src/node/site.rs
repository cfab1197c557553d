//! Where in the output a visit is.

use super::Profile;
use super::backend::{Backend, PERMIT, Pairing};

/// The rows and columns of the [`Fragment`](super::Fragment) that a visit computes.
///
/// Fragments at the edge reach past the matrix, and closures run there too, on copies of the last
/// row and column. In a tree with a [span](Profile::spanning), the floats of a matrix are not
/// copied, and may be anything. Stores and reductions ignore those elements; a node that looks
/// along a row must do so itself, with [`has_col`](Site::has_col).
///
/// The methods that take a [`Profile`] answer for a value of that profile's width. Only the back
/// ends implement this trait, and its supertrait is no part of the API.
pub trait Site<const N: usize>: Backend<N> {
    /// The index of the batch or group.
    #[inline(always)]
    fn group(&self) -> u32 {
        self.group_index()
    }

    /// The matrix row of the fragment's row `r`, which is 0 or 1.
    #[inline(always)]
    fn row(&self, r: usize) -> u32 {
        self.row_index(r)
    }

    /// How many elements of each row are in use. This is `N` except in a gated tree, where a
    /// narrow value uses the first half, and a wide one holds its gates there and its ups after.
    #[inline(always)]
    fn len(&self, profile: Profile) -> usize {
        Self::PAIRING.narrow_len(N) * Self::PAIRING.parts_of(profile)
    }

    /// Whether the value is the wide side of a gated tree, made of gates and ups.
    #[inline(always)]
    fn holds_pairs(&self, profile: Profile) -> bool {
        Self::PAIRING.parts_of(profile) == 2
    }

    /// The matrix column of element `i`.
    #[inline(always)]
    fn col(&self, profile: Profile, i: usize) -> u32 {
        let narrow = Self::PAIRING.narrow_len(N);
        let column = self.narrow_col(i % narrow);
        match Self::PAIRING {
            Pairing::None => column,
            pairing if pairing.parts_of(profile) == 1 => column,
            _ => self.gate_order().column(i / narrow, column, self.narrow_cols()),
        }
    }

    /// How many columns the matrix has.
    #[inline(always)]
    fn cols(&self, profile: Profile) -> u32 {
        self.narrow_cols() * Self::PAIRING.parts_of(profile) as u32
    }

    /// Whether element `i` lies in a column of the matrix.
    #[inline(always)]
    fn has_col(&self, i: usize) -> bool {
        self.narrow_col(i % Self::PAIRING.narrow_len(N)) < self.narrow_cols()
    }

    /// How many consecutive elements hold this fragment's share of an aligned block of `columns`
    /// columns, a multiple of 8 within the tree's span. Elements `i` and `i + run(columns)` are
    /// `columns` apart.
    ///
    /// # Panics
    ///
    /// If the tree's span has no such blocks. A tree with no span does not compile.
    #[inline(always)]
    #[track_caller]
    fn run(&self, columns: usize) -> usize {
        const {
            assert!(
                Self::NEEDS.has_span(),
                "a node that calls `run` must ask for `Profile::spanning`"
            );
        }
        assert!(
            columns.is_multiple_of(8) && Self::NEEDS.span.is_multiple_of(columns),
            "`run` takes a multiple of 8 that divides what the node gave `Profile::spanning`"
        );
        columns / Self::ROW_SHARERS
    }

    /// Merges `value` over all the fragments that share this one's rows and span, and gives each
    /// the same result. `merge` must be commutative, and `T` a multiple of 4 bytes. A tree with no
    /// [span](Profile::spanning) does not compile.
    #[inline(always)]
    fn across_row<T: bytemuck::Pod>(&self, value: T, merge: impl Fn(T, T) -> T) -> T {
        const {
            assert!(
                Self::NEEDS.has_span(),
                "a node that calls `across_row` must ask for `Profile::spanning` or `whole_rows`"
            );
            assert!(size_of::<T>().is_multiple_of(4), "`across_row` takes whole words");
        }
        self.merge_across_row(PERMIT, value, merge)
    }
}

impl<const N: usize, B: Backend<N>> Site<N> for B {}
