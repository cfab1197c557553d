//! What a tree asks of a back end, worked out at compile time.

use super::backend::{MAX_SHARED, Pairing, WidthKind};
use crate::sealed::Sealed;

/// How many columns an operand has, compared with the accumulator's `N`.
pub trait Width: Copy + 'static + Sealed {
    #[doc(hidden)]
    const KIND: WidthKind;
}

macro_rules! widths {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $name {}

        impl Sealed for $name {}

        impl Width for $name {
            const KIND: WidthKind = WidthKind::$name;
        }
    )*};
}

widths! {
    /// `N` columns.
    Full
    /// `N / 2` columns, as a [`Gated`](super::Gated) node gives.
    Half
    /// `2 N` columns, as a [`GatedBackward`](super::GatedBackward) node gives.
    Double
}

const WIDEST_SPAN: usize = 256;

/// The least one.
const fn common_multiple(a: usize, b: usize) -> usize {
    let (wider, narrower) = if a > b { (a, b) } else { (b, a) };
    let mut multiple = wider;
    while !multiple.is_multiple_of(narrower) {
        multiple += wider;
    }
    multiple
}

/// A node's width, and what it and the nodes below it ask of the back end.
///
/// Profiles are joined at compile time, so nodes that do not fit together are a compile error.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Profile {
    /// `None` for a node that is the same in every column, and so fits any width.
    pub(crate) width: Option<WidthKind>,
    pub(crate) pairing: Pairing,
    pub(crate) span: usize,
    pub(crate) whole_row: bool,
    pub(crate) writes: bool,
    /// How deeply [`Share`](super::Share)s nest.
    pub(crate) depth: usize,
    /// How many stores and reductions there are.
    pub(crate) outputs: usize,
    /// Roughly the instructions for each element.
    pub(crate) cost: u32,
    /// Why the nodes do not fit together. The epilogue reports it, so that the error is at its line.
    pub(crate) fault: Option<&'static str>,
}

impl Profile {
    /// The profile of a node that needs nothing and is the same in every column.
    pub const ANY: Self = Self {
        width: None,
        pairing: Pairing::None,
        span: 2,
        whole_row: false,
        writes: false,
        depth: 0,
        outputs: 0,
        cost: 0,
        fault: None,
    };

    /// The profile of a node of width `W` that needs nothing.
    pub const fn of<W: Width>() -> Self {
        Self { width: Some(W::KIND), ..Self::ANY }
    }

    /// The profile of a node with two inputs, which must be of the same width.
    pub const fn and(self, other: Self) -> Self {
        let span = common_multiple(self.span, other.span);
        let fault = match (self, other) {
            (Self { fault: Some(fault), .. }, _) | (_, Self { fault: Some(fault), .. }) => {
                Some(fault)
            }
            (Self { width: Some(a), .. }, Self { width: Some(b), .. }) if a as u8 != b as u8 => {
                Some(
                    "the tree joins values of different widths; an operand that follows a gated node \
                 must be declared `Half` or `Double`, as in `Out<bf16, Half>`",
                )
            }
            _ if span > WIDEST_SPAN => Some(
                "a tree cannot span both 96 or 192 columns and 128 or 256, as no tile is a multiple \
                 of both",
            ),
            _ => match (self.pairing, other.pairing) {
                (Pairing::Gated, Pairing::Doubled) | (Pairing::Doubled, Pairing::Gated) => {
                    Some("a tree cannot hold both a `Gated` and a `GatedBackward` node")
                }
                _ => None,
            },
        };
        Self {
            width: if self.width.is_some() { self.width } else { other.width },
            pairing: if matches!(self.pairing, Pairing::None) {
                other.pairing
            } else {
                self.pairing
            },
            outputs: self.outputs.saturating_add(other.outputs),
            cost: self.cost.saturating_add(other.cost),
            fault,
            span,
            whole_row: self.whole_row || other.whole_row,
            writes: self.writes || other.writes,
            depth: if self.depth > other.depth { self.depth } else { other.depth },
        }
    }

    /// Asks to see aligned blocks of `columns` columns at once: 96, 192 or a power of two up to 256.
    /// Each block is then the same run of [`Site::run`](super::Site::run) elements in every fragment
    /// that [`Site::across_row`](super::Site::across_row) joins.
    ///
    /// A tree's span is the least common multiple of its nodes'. It must be at most 256, and in a
    /// gated tree a power of two up to 128.
    pub const fn spanning(self, columns: usize) -> Self {
        assert!(
            matches!(columns, 96 | 192) || columns.is_power_of_two() && columns <= WIDEST_SPAN,
            "a span is 96, 192 or a power of two up to 256"
        );
        self.and(Self { span: columns, ..Self::ANY })
    }

    /// Asks to see whole rows at once, and so limits the matrix to `columns` columns.
    pub const fn whole_rows(self, columns: usize) -> Self {
        Self { whole_row: true, ..self.spanning(columns) }
    }

    /// Adds the node's own work: roughly its instructions for each element. It changes no result.
    /// On the GPU, a cheap tree's code is repeated for each part of a tile, and a costly one's loops.
    pub const fn costing(self, instructions: u32) -> Self {
        self.and(Self { cost: instructions, ..Self::ANY })
    }

    /// Declares that the node writes to an operand.
    pub const fn writing(self) -> Self {
        Self { writes: true, ..self }
    }

    /// The profile with one more store or reduction.
    pub(crate) const fn with_output(self) -> Self {
        self.and(Self { outputs: 1, ..Self::ANY }).writing()
    }

    pub(crate) const fn without_width(self) -> Self {
        Self { width: None, ..self }
    }

    pub(crate) const fn pairing(self, pairing: Pairing) -> Self {
        self.and(Self { pairing, ..Self::ANY })
    }

    /// The profile of a shared value's body once the value is bound around it.
    pub(crate) const fn bound(self) -> Self {
        assert!(self.depth < MAX_SHARED, "shared values nest at most 32 deep");
        Self { depth: self.depth + 1, ..self }
    }
}
