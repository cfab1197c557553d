//! An epilogue's operands as data: what the attribute derives and the back ends read.
#![allow(missing_docs, reason = "public only for the macros and the back ends")]

use crate::element::codec::TypeSet;
use crate::element::{Number, Stored};
use crate::fold::{Fold, Sum};
use crate::node::backend::{Needs, WidthKind};
use crate::node::{AccFetch, Full, Site, Width};
use crate::routine::Routine;
use crate::view::raw::Argument;

/// The most operands that an epilogue may have, the accumulator aside.
pub const MAX_OPERANDS: usize = 24;
/// The most fields that a [`Parameter`](super::Parameter) may have: what an operand's slot holds.
pub const MAX_FIELDS: usize = 14;

/// What an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// It takes no argument and is left out of [`Signature::OPERANDS`].
    Accumulator,
    Scalar,
    PerRow,
    PerCol,
    In,
    Src,
    Table,
    Out,
    PerBlockOut,
    PerRowListOut,
    ScalarOut,
    PerRowOut,
    PerColOut,
    Gate,
    DiagonalBlocks,
    Parameter,
    InOut,
}

impl Kind {
    /// Whether a [`Fold`] writes it.
    #[inline(always)]
    pub const fn is_reduction(self) -> bool {
        matches!(self, Self::ScalarOut | Self::PerRowOut | Self::PerColOut)
    }

    /// Whether a launch writes it.
    pub const fn is_output(self) -> bool {
        self.is_reduction()
            || self.is_tile_output()
            || matches!(self, Self::PerBlockOut | Self::PerRowListOut)
    }

    /// Whether it is a matrix that is written element for element.
    #[inline(always)]
    pub const fn is_tile_output(self) -> bool {
        matches!(self, Self::Out | Self::InOut)
    }

    /// Whether it is a matrix that is read element for element.
    #[inline(always)]
    pub const fn is_tile_input(self) -> bool {
        matches!(self, Self::In | Self::Src | Self::InOut)
    }
}

/// The type of one field of a [`Parameter`](super::Parameter).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    F32,
    I32,
    U32,
    Bool,
}

/// What a [`Parameter`](super::Parameter) is made of.
#[derive(Clone, Copy, Debug)]
pub struct ParameterType {
    pub name: &'static str,
    /// In the order of their words.
    pub fields: &'static [(&'static str, FieldType)],
    /// [`Parameter::check`](super::Parameter::check) of these words.
    pub check: fn([u32; MAX_FIELDS]) -> Result<(), &'static str>,
}

/// All that an operand's type says.
#[derive(Clone, Copy, Debug)]
pub struct OperandType {
    pub kind: Kind,
    pub types: TypeSet,
    pub width: WidthKind,
    pub optional: bool,
    /// The columns of a `Table`, the most of a `PerRowListOut`, or those in a `PerBlockOut`'s block.
    pub columns: usize,
    /// The size of a reduction's [`Fold::State`].
    pub state_bytes: usize,
    /// [`Fold::RESUMABLE`].
    pub resumable: bool,
    /// `Fold::IS_AMAX`.
    pub is_amax: bool,
}

impl OperandType {
    pub const fn new<T: Stored, W: Width>(kind: Kind) -> Self {
        let (types, width) = (T::TYPES, W::KIND);
        Self {
            kind,
            types,
            width,
            optional: false,
            columns: 0,
            state_bytes: 0,
            resumable: false,
            is_amax: false,
        }
    }

    pub const fn with_columns(self, columns: usize) -> Self {
        Self { columns, ..self }
    }

    pub const fn reduction<F: Fold, W: Width>(kind: Kind) -> Self {
        let state_bytes = size_of::<F::State>();
        assert!(matches!(state_bytes, 4 | 8 | 12 | 16), "a fold's state is 4, 8, 12 or 16 bytes");
        assert!(!F::RESUMABLE || state_bytes == 4, "a resumable fold's state is its output");
        let (resumable, is_amax) = (F::RESUMABLE, F::IS_AMAX);
        Self {
            state_bytes,
            resumable,
            is_amax,
            ..Self::new::<<F::Output as Number>::Stored, W>(kind)
        }
    }

    /// All that decides how memory is laid out for the operand, as one number.
    #[inline(always)]
    pub const fn layout_code(&self) -> u64 {
        let types = match self.types {
            TypeSet::One(dtype) => dtype as u64,
            TypeSet::Floats => 254,
            TypeSet::Integers => 255,
        };
        let small = self.kind as u64 | types << 8 | (self.width as u64) << 16;
        small | (self.state_bytes as u64) << 24 | (self.columns as u64) << 32
    }

    /// Whether a handle of this type may stand for the operand. An `InOut` is read as an `In`, and
    /// written as an `Out`.
    #[inline(always)]
    pub const fn admits(&self, handle: &Self) -> bool {
        let is_half = matches!((self.kind, handle.kind), (Kind::InOut, Kind::In | Kind::Out));
        let kind = if is_half { handle.kind } else { self.kind };
        Self { kind, ..*self }.layout_code() == handle.layout_code()
    }
}

/// A condition on an argument, from an attribute on its parameter. Numbers are operands' indices.
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// `#[needs(other)]`: giving it without the other would have no effect, and is an error.
    Needs(usize),
    /// `#[needs_unless_zero(other)]`: the same, but a zero from the host needs nothing.
    NeedsUnlessZero(usize),
    /// `#[only_if(condition, "text")]`: giving it is an error unless the condition holds.
    OnlyIf(bool, &'static str),
    /// `#[unread_if_zero(other)]`: this optional matrix counts as absent in each group where the
    /// other, a `Scalar` or a vector given as a single value, is zero or absent.
    UnreadIfZero(usize),
    /// `#[columns(other)]`: this list has as many columns as the other's first field says.
    Columns(usize),
}

/// One parameter of an epilogue function.
#[derive(Clone, Copy, Debug)]
pub struct OperandInfo {
    pub name: &'static str,
    pub doc: &'static str,
    /// Its type as the function spells it.
    pub declared: &'static str,
    pub ty: OperandType,
    pub parameter: Option<ParameterType>,
    pub rules: &'static [Rule],
}

/// Where handles get their run-time parts.
pub trait Bindings {
    /// Whether an optional operand was given and, under [`Rule::UnreadIfZero`], is read.
    fn is_present(&self, index: usize) -> bool;
    /// A parameter's words.
    fn words(&self, index: usize) -> [u32; MAX_FIELDS];
}

/// A type that an epilogue function may take.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operand of an epilogue",
    note = "use one from `evt::operand` under its own name, or `#[derive(Parameter)]` for host values"
)]
#[doc(hidden)]
pub trait Operand: Sized {
    const TYPE: OperandType;
    const PARAMETER: Option<ParameterType> = None;
    /// It has a meaning only for reductions.
    type Fold: Fold;

    fn bind(index: usize, bindings: &impl Bindings) -> Self;
}

impl<V: Number> Operand for AccFetch<V> {
    const TYPE: OperandType = OperandType::new::<V::Stored, Full>(Kind::Accumulator);
    type Fold = Sum;

    #[inline(always)]
    fn bind(_: usize, _: &impl Bindings) -> Self {
        Self::NEW
    }
}

impl<O: Operand> Operand for Option<O> {
    const TYPE: OperandType = OperandType { optional: true, ..O::TYPE };
    const PARAMETER: Option<ParameterType> = O::PARAMETER;
    type Fold = O::Fold;

    #[inline(always)]
    fn bind(index: usize, bindings: &impl Bindings) -> Self {
        if bindings.is_present(index) { Some(O::bind(index, bindings)) } else { None }
    }
}

/// Something to do for each operand, with its type known.
pub trait OperandVisitor {
    fn visit<O: Operand, const INDEX: usize>(&mut self);
}

/// An epilogue function, as the back ends see it.
///
/// # Safety
///
/// `OPERANDS`, `for_each_operand` and the handles that `evaluate` binds must agree, and `NEEDS`
/// must be those of its tree. The attribute sees to that.
#[doc(hidden)]
pub unsafe trait Signature: 'static {
    const NAME: &'static str;
    const DOC: &'static str;
    /// The names of the function's type and const parameters.
    const GENERICS: &'static [&'static str];
    const OPERANDS: &'static [OperandInfo];
    const NEEDS: Needs;
    /// Whether the function has an [`AccFetch`] parameter.
    const TAKES_PRODUCT: bool;
    /// What runs in place of a product and a tree.
    const ROUTINE: Option<Routine> = None;

    /// Builds the tree and visits it once.
    fn evaluate<const N: usize>(site: &mut impl Site<N>);
    /// Builds the tree, and calls `then` before it is dropped.
    fn with_tree<R>(bindings: &impl Bindings, then: impl FnOnce() -> R) -> R;
    fn for_each_operand(visitor: &mut impl OperandVisitor);
}

/// The struct of arguments that [`epilogue`](crate::epilogue) derives, with views in space `S`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a set of epilogue arguments in `{S}` memory",
    note = "every view must be in the memory of the back end that runs the kernel"
)]
#[doc(hidden)]
pub trait Arguments<'a, S> {
    type Signature: Signature;

    /// One for each of [`Signature::OPERANDS`].
    fn into_list(self) -> impl AsRef<[Argument<'a>]>;
}

/// Stands for an operand in code that is never run, only asked for its type.
pub fn never_bound<O>() -> O {
    unreachable!("only the type of this expression is used")
}

/// Defines operands that are nothing but their index. Outputs are `unique`: they cannot be copied,
/// so a tree cannot write one twice, and the host notices when one is dropped.
macro_rules! handle {
    ($(
        $(#[$attribute:meta])*
        $name:ident[$($param:ident: $bound:path $(= $default:ty)?),* $(; $count:ident)?]
        $(unique $fold:ty)? = $ty:expr;
    )*) => {$(
        $(#[$attribute])*
        #[derive(Debug)]
        pub struct $name<$($param $(= $default)?,)* $(const $count: usize)?> {
            pub(crate) index: usize,
            $(_tracker: ($crate::audit::Tracker, core::marker::PhantomData<fn() -> $fold>),)?
            types: core::marker::PhantomData<fn() -> ($($param,)*)>,
        }

        const _: () = {
            use $crate::node::Maybe;
            use $crate::operand::signature::{Bindings, Operand};

            impl<$($param: $bound,)* $(const $count: usize)?> Operand for $name<$($param,)* $($count)?> {
                const TYPE: OperandType = $ty;
                type Fold = handle!(@fold $($fold)?);

                #[inline(always)]
                fn bind(index: usize, _: &impl Bindings) -> Self {
                    Self::at(index)
                }
            }

            impl<$($param,)* $(const $count: usize)?> $name<$($param,)* $($count)?> {
                #[inline(always)]
                pub(crate) fn at(index: usize) -> Self {
                    Self {
                        index,
                        $(_tracker: ($crate::audit::Tracker(index), core::marker::PhantomData::<fn() -> $fold>),)?
                        types: core::marker::PhantomData,
                    }
                }
            }

            impl<$($param,)* $(const $count: usize)?> $crate::sealed::Sealed for $name<$($param,)* $($count)?> {}

            impl<$($param,)* $(const $count: usize)?> Maybe<Self> for $name<$($param,)* $($count)?> {
                #[inline(always)]
                fn into_option(self) -> Option<Self> {
                    Some(self)
                }
            }

            impl<$($param,)* $(const $count: usize)?> Maybe<$name<$($param,)* $($count)?>>
                for Option<$name<$($param,)* $($count)?>>
            {
                #[inline(always)]
                fn into_option(self) -> Self {
                    self
                }
            }
        };

        handle!(@copy [$($fold)?] [$($param,)* $(const $count: usize)?] $name<$($param,)* $($count)?>);
    )*};
    (@fold) => { $crate::fold::Sum };
    (@fold $fold:ty) => { $fold };
    (@copy [$fold:ty] $($unique:tt)*) => {};
    (@copy [] [$($generics:tt)*] $handle:ty) => {
        impl<$($generics)*> Clone for $handle {
            #[inline(always)]
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<$($generics)*> Copy for $handle {}
    };
}
pub(crate) use handle;
