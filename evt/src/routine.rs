//! Launches that have no product and no tree, because they need whole rows or lists of indices.
//!
//! Each has a signature, so that a line of `kernels!` compiles, embeds and launches it as it does any
//! service kernel. The line's inputs are the types that it reads and writes. Its operands' kinds say only how they are passed:
//! each routine has a check of its own for their shapes.
#![allow(missing_docs, reason = "public only for the macros and the back ends")]

use crate::element::{AnyFloat, AnyInt, Element, Stored};
use crate::node::backend::Needs;
use crate::node::{AccFetch, Full, Site};
use crate::operand::signature::{
    Bindings, Kind, Operand, OperandInfo, OperandType, OperandVisitor, Signature, never_bound,
};
use crate::view::Host;
use core::marker::PhantomData;

macro_rules! routines {
    ($($(#[$doc:meta])* $name:ident<$($ty:ident),*>($operands:ident) { $($index:ident $field:ident: $info:expr,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Routine {
            $($(#[$doc])* $name,)*
        }

        $(
            #[doc = concat!("The places of the operands of [`", stringify!($name), "`].")]
            #[derive(Clone, Copy, Debug)]
            pub enum $operands {
                $($index,)*
            }

            $(#[$doc])*
            #[derive(Debug)]
            pub struct $name<'a, S, $($ty),*>(PhantomData<(&'a S, $($ty),*)>);

            // SAFETY: it has no tree, and binds no handle.
            unsafe impl<$($ty: Element),*> Signature for $name<'static, Host, $($ty),*> {
                const NAME: &'static str = stringify!($name);
                const DOC: &'static str = "";
                const GENERICS: &'static [&'static str] = &[];
                const OPERANDS: &'static [OperandInfo] =
                    &[$(OperandInfo { name: stringify!($field), ..$info },)*];
                const NEEDS: Needs = Needs::of(&never_bound::<AccFetch>, &[]);
                const TAKES_PRODUCT: bool = false;
                const ROUTINE: Option<Routine> = Some(Routine::$name);

                fn evaluate<const N: usize>(_: &mut impl Site<N>) {}

                fn with_tree<R>(_: &impl Bindings, then: impl FnOnce() -> R) -> R {
                    then()
                }

                fn for_each_operand(_: &mut impl OperandVisitor) {}
            }
        )*
    };
}

const fn host<P: Operand>() -> OperandInfo {
    OperandInfo {
        name: "",
        doc: "",
        declared: "",
        ty: P::TYPE,
        parameter: P::PARAMETER,
        rules: &[],
    }
}

const fn array<T: Stored>(kind: Kind) -> OperandInfo {
    OperandInfo { ty: OperandType::new::<T, Full>(kind), parameter: None, ..host::<bool>() }
}

const fn optional(info: OperandInfo) -> OperandInfo {
    OperandInfo { ty: OperandType { optional: true, ..info.ty }, ..info }
}

routines! {
    /// `d` is each row of `x`, through an RMSNorm if there is a `weight`, and over any one kind of scale.
    /// A `row_amax` stands in for the one that it would measure for `row_scales`.
    ScaleRows<X, D>(OfScaleRows) {
        X x: array::<X>(Kind::In),
        D d: array::<D>(Kind::Out),
        Weight weight: optional(array::<AnyFloat>(Kind::In)),
        RowScales row_scales: optional(array::<f32>(Kind::Out)),
        BlockScales block_scales: optional(array::<f32>(Kind::Out)),
        StaticScale scale: optional(array::<AnyFloat>(Kind::In)),
        RowAmax row_amax: optional(array::<f32>(Kind::In)),
        Epsilon epsilon: host::<f32>(),
        Offset offset: host::<f32>(),
        PowerOfTwo power_of_two: host::<bool>(),
    }

    /// `d` is `x` over its scales, and `t` is the transpose of `x` over scales of its own. A [`Span`] says
    /// what shares one. Where that is more than a tile, the amaxes are given. `seen` is raised to that of `x`.
    ScaleTiles<X, D>(OfScaleTiles) {
        X x: array::<X>(Kind::In),
        D d: optional(array::<D>(Kind::Out)),
        Scales scales: optional(array::<f32>(Kind::Out)),
        Amax amax: optional(array::<f32>(Kind::In)),
        T transposed: optional(array::<D>(Kind::Out)),
        TScales transposed_scales: optional(array::<f32>(Kind::Out)),
        TAmax transposed_amax: optional(array::<f32>(Kind::In)),
        Seen seen: optional(array::<f32>(Kind::Out)),
        SpanOf span: host::<u32>(),
        PowerOfTwo power_of_two: host::<bool>(),
    }

    /// Raises each of its outputs to the greatest magnitude of a row, of a column or of all `x`.
    /// It does nothing if `unless` is above 0.
    MeasureTiles<X>(OfMeasureTiles) {
        X x: array::<X>(Kind::In),
        Rows rows: optional(array::<f32>(Kind::Out)),
        Cols cols: optional(array::<f32>(Kind::Out)),
        All all: optional(array::<f32>(Kind::Out)),
        Unless unless: optional(array::<f32>(Kind::In)),
    }

    /// Each token's greatest logits, the lowest expert first among equals, and their softmax.
    ChooseExperts<>(OfChooseExperts) {
        Logits logits: array::<f32>(Kind::In),
        Chosen chosen: array::<i32>(Kind::Out),
        Weights weights: array::<f32>(Kind::Out),
        OverAll over_all: host::<bool>(),
    }

    /// A stable sort of each token's choices by their experts.
    GroupByExpert<>(OfGroupByExpert) {
        Chosen chosen: array::<AnyInt>(Kind::In),
        Tokens tokens: array::<i32>(Kind::Out),
        Ends ends: array::<i32>(Kind::Out),
        Positions positions: array::<i32>(Kind::Out),
    }

    /// `d[t] = residual[t] + Σ weights[t, j] * y[positions[t, j]]`, in the order of `j`.
    CombineExperts<T>(OfCombineExperts) {
        Y y: array::<T>(Kind::In),
        Positions positions: array::<i32>(Kind::In),
        Weights weights: array::<AnyFloat>(Kind::In),
        Residual residual: optional(array::<T>(Kind::In)),
        D d: array::<T>(Kind::Out),
    }
}

/// What shares a scale in each result of [`ScaleTiles`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    Tensor,
    Row,
    /// 128 columns of a row.
    Block,
    /// 128 columns of 128 rows.
    Square,
}

impl Span {
    /// The inverse of `as u32`.
    #[inline(always)]
    pub const fn of(word: u32) -> Self {
        match word {
            0 => Self::Tensor,
            1 => Self::Row,
            2 => Self::Block,
            _ => Self::Square,
        }
    }

    /// The matrix, the row and the column of an element's scale.
    #[inline(always)]
    pub const fn place(self, batch: u32, row: u32, col: u32) -> (u32, [u32; 2]) {
        match self {
            Self::Tensor => (0, [0, 0]),
            Self::Row => (batch, [0, row]),
            Self::Block => (batch, [row, col / 128]),
            Self::Square => (batch, [row / 128, col / 128]),
        }
    }

    /// Whether the first element of a row of a tile is the first that has its scale.
    #[inline(always)]
    pub const fn starts_at(self, batch: u32, row: u32, col: u32) -> bool {
        match self {
            Self::Tensor => batch | row | col == 0,
            Self::Row => col == 0,
            Self::Block => true,
            Self::Square => row.is_multiple_of(128),
        }
    }
}

/// A number that is in the order of the logits, with NaN the greatest. It is never 0.
#[inline(always)]
pub fn rank_of(logit: f32) -> u32 {
    let bits = (logit + 0.0).to_bits();
    if logit.is_nan() { u32::MAX } else { bits ^ ((bits.cast_signed() >> 31) as u32 | 1 << 31) }
}

/// The inverse of [`rank_of`].
#[inline(always)]
pub fn logit_of(rank: u32) -> f32 {
    f32::from_bits(rank ^ ((!rank.cast_signed() >> 31) as u32 | 1 << 31))
}
