//! What a back end gives the nodes.
//!
//! In a gated tree the wide operands are split into two *parts*, gates and ups, each as wide as
//! the narrow operands. Back ends work in these *narrow columns*; without a gate, they are simply
//! the columns.
#![allow(missing_docs, reason = "public only for the macros and the back ends")]

use super::{Fragment, Node, Profile};
use crate::element::{DType, Element, Number, Stored};
use crate::fold::Fold;
use crate::operand::GateOrder;
use crate::operand::signature::{Bindings, Kind, Operand, OperandType};

/// How deeply shared values may nest.
pub const MAX_SHARED: usize = 32;

/// The shared values that are in scope.
pub struct Scope<const N: usize> {
    pub(super) words: [Fragment<u32, N>; MAX_SHARED],
    /// The slots that are in use, with a bit for each.
    pub(super) taken: u32,
}

impl<const N: usize> Default for Scope<N> {
    #[inline(always)]
    fn default() -> Self {
        // As a constant this is one fill, and not a loop for the compiler to unroll.
        const { Self { words: [Fragment::ZEROS; _], taken: 0 } }
    }
}

/// What the methods of [`Backend`] that reach an operand ask for. A user's node can see them
/// through [`Site`](super::Site), but only this crate can make one of these.
pub struct Permit(());

pub(crate) const PERMIT: Permit = Permit(());

/// A [`Width`](super::Width) as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WidthKind {
    Full,
    Half,
    Double,
}

/// Which width, if any, holds pairs of columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    None,
    /// `Full` holds pairs, and `Half` is narrow.
    Gated,
    /// `Double` holds pairs, and `Full` is narrow.
    Doubled,
}

impl Pairing {
    /// 2 if operands of this width are split into gates and ups, else 1.
    #[inline(always)]
    pub const fn parts(self, width: WidthKind) -> usize {
        match (self, width) {
            (Self::Gated, WidthKind::Full) | (Self::Doubled, WidthKind::Double) => 2,
            _ => 1,
        }
    }

    /// [`parts`](Self::parts) of a node's value. One that fits any width counts as `Full`.
    #[inline(always)]
    pub const fn parts_of(self, profile: Profile) -> usize {
        self.parts(match profile.width {
            Some(width) => width,
            None => WidthKind::Full,
        })
    }

    /// The elements that each part takes in a fragment's row of `n`.
    #[inline(always)]
    pub const fn narrow_len(self, n: usize) -> usize {
        if matches!(self, Self::None) { n } else { n / 2 }
    }
}

/// What a whole tree asks of a back end: the root's [`Profile`], laid open.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub pairing: Pairing,
    /// The narrow columns that one visit must cover, over all the fragments that share its rows.
    pub span: usize,
    /// Whether the matrix may have no more than `span` narrow columns.
    pub whole_row: bool,
    pub writes: bool,
    /// How many stores and reductions the tree has.
    pub outputs: usize,
    /// Roughly the instructions for each element, with every optional operand given.
    pub cost: u32,
    pub integer_accumulator: bool,
    /// Whether it holds a user's code, which could panic on a value that the matrix does not have.
    pub may_panic: bool,
    /// Whether no result depends on the number of its row or of its group.
    pub ignores_row: bool,
}

impl Needs {
    /// The needs of the tree that `build` would return, from a function with these parameters.
    pub const fn of<X: Node>(_build: &impl FnOnce() -> X, mut parameters: &[OperandType]) -> Self {
        let Profile { pairing, span, whole_row, writes, outputs, cost, fault, .. } = X::PROFILE;
        if let Some(fault) = fault {
            panic!("{}", fault);
        }
        let mut integer_accumulator = false;
        while let [ty, rest @ ..] = parameters {
            integer_accumulator |=
                matches!(ty.kind, Kind::Accumulator) && ty.types.contains(DType::I32);
            parameters = rest;
        }
        let (may_panic, ignores_row) = (!X::NEVER_PANICS, X::IGNORES_ROW);
        Self {
            pairing,
            span,
            whole_row,
            writes,
            outputs,
            cost,
            integer_accumulator,
            may_panic,
            ignores_row,
        }
    }

    /// Whether some node asked to see along a row.
    pub const fn has_span(&self) -> bool {
        self.span > Profile::ANY.span
    }

    /// Whether they include what one of the tree's nodes asks for.
    const fn cover(&self, node: Profile) -> bool {
        let is_paired =
            matches!(node.pairing, Pairing::None) || node.pairing as u8 == self.pairing as u8;
        is_paired && self.span.is_multiple_of(node.span) && (self.whole_row || !node.whole_row)
    }
}

/// One fragment's view of a launch.
///
/// `O` is the operand's declared type and `index` its place in the signature. Safe code can carry
/// a handle from one epilogue into another, so a back end must not trust that they agree.
pub trait Backend<const N: usize>: Bindings {
    const NEEDS: Needs;
    const PAIRING: Pairing = Self::NEEDS.pairing;
    /// How many fragments share each row of a span, taking pairs of columns in turn.
    const ROW_SHARERS: usize;

    fn group_index(&self) -> u32;
    /// Rows count from the top of the matrix, also where groups divide it by rows.
    fn row_index(&self, r: usize) -> u32;
    /// Whether the second row may lie inside the matrix. Fragments that run together get one answer.
    #[inline(always)]
    fn may_have_second_row(&self) -> bool {
        true
    }
    /// The narrow column of element `i` of a part.
    fn narrow_col(&self, i: usize) -> u32;
    /// How many narrow columns the group has.
    fn narrow_cols(&self) -> u32;
    fn gate_order(&self) -> GateOrder;
    fn merge_across_row<T: bytemuck::Pod>(
        &self,
        _: Permit,
        value: T,
        merge: impl Fn(T, T) -> T,
    ) -> T;
    fn scope(&mut self, _: Permit) -> &mut Scope<N>;
    /// Gives each element of the first `parts` parts that lies past the group's edge the word of
    /// the nearest one inside.
    fn repeat_edges(&self, _: Permit, parts: usize, words: Fragment<u32, N>) -> Fragment<u32, N>;

    /// The words of `V`s. An `f32` of integer inputs is the nearest one.
    fn accumulator<V: Number>(&self, _: Permit) -> Fragment<u32, N>;
    /// The value's word; for `u64`, all its bits.
    fn scalar<O: Operand>(&self, _: Permit, index: usize) -> u64;
    /// Words, of which the last repeats past the edge.
    fn per_row<O: Operand>(&self, _: Permit, index: usize) -> [u32; 2];
    /// Words, of which the last repeats past the edge.
    fn per_col<O: Operand>(&self, _: Permit, index: usize) -> [u32; N];
    /// Words, which are unspecified past the edge. Only for an operand that is present.
    fn load<O: Operand, T: Stored>(&self, _: Permit, index: usize) -> Fragment<u32, N>;
    /// The word at `row` and `col` of a table, or `None` outside it.
    fn lookup<O: Operand, T: Element>(
        &self,
        _: Permit,
        index: usize,
        row: i32,
        col: u32,
    ) -> Option<u32>;

    /// The words of a table's row that lie under the fragment, if the table starts at the first column
    /// of a span, and whether there is such a row. They are unspecified if not, and past the table's
    /// width, which must divide the span.
    #[inline(always)]
    fn lookup_row<O: Operand, T: Element>(
        &self,
        _: Permit,
        index: usize,
        row: i32,
    ) -> ([u32; N], bool) {
        let read = |col| self.lookup::<O, T>(PERMIT, index, row, col);
        let mut words = [0; N];
        #[allow(clippy::needless_range_loop, reason = "an iterator would unroll too late")]
        for i in 0..O::TYPE.columns / Self::ROW_SHARERS {
            words[i] = read(self.narrow_col(i) % O::TYPE.columns as u32).unwrap_or(0);
        }
        (words, read(0).is_some())
    }
    /// Rounds and writes the elements that lie inside the matrix.
    fn store<O: Operand, T: Element, V: Number>(
        &mut self,
        _: Permit,
        index: usize,
        values: &Fragment<V, N>,
    );
    /// Writes `values[r]` to column `col` of the fragment's row `r`, if the operand has that
    /// column. All the fragments that share the rows pass the same values.
    fn store_item<O: Operand, T: Element, V: Number>(
        &mut self,
        _: Permit,
        index: usize,
        col: u32,
        values: [V; 2],
    );
    /// Folds the first `parts` parts' elements that lie inside the matrix.
    fn reduce<O: Operand>(
        &mut self,
        _: Permit,
        index: usize,
        parts: usize,
        values: &Fragment<<O::Fold as Fold>::Input, N>,
    );
}

/// Fails to compile if a node above `X` has left `X`'s needs out of its profile.
#[inline(always)]
pub(super) fn require_needs<X: Node, B: Backend<N>, const N: usize>(_: &X, _: &B) {
    const {
        assert!(
            B::NEEDS.cover(X::PROFILE),
            "a node's `PROFILE` leaves out what its inputs need; \
             join them all, as in `X::PROFILE.and(Y::PROFILE)`"
        );
    }
}
