//! What a model does between its products. Each is one launch, with no workspace.
//!
//! They read `bf16`, `f16` or `f32`. Views may have any strides, and only [`quantize_both`] and [`raise_amax`]
//! take batches. The fast route
//! needs rows that are contiguous, start on 16 bytes and have a multiple of 8 elements. Each function
//! gives [`Error::Argument`] if a view does not fit the others or its buffer, or if an output overlaps
//! another view.
//!
//! ```
//! use evt::prelude::*;
//! use evt::routines::{Scales, quantize};
//!
//! let (x, mut d, mut scales) = ([1.0f32, -896.0], [e4m3::default(); 2], [0.0]);
//! let by_row = Scales::Row(VecMut::new(&mut scales));
//! quantize(&Cpu, MatRef::new(&x, 1, 2), None, MatMut::new(&mut d, 1, 2), by_row)?;
//! assert_eq!((scales, d.map(e4m3::to_f32)), ([2.0], [0.5, -448.0]));
//! # Ok::<(), evt::Error>(())
//! ```

use evt_catalogue::Routines;
use evt_core::__private::{
    Argument, ChooseExperts, CombineExperts, GroupByExpert, IntoArgument, MeasureTiles,
    OfScaleRows, ScaleRows, ScaleTiles, Span,
};
use evt_core::element::{AnyFloat, AnyInt, DType, Element, bf16, e4m3, e5m2, f16};
use evt_core::view::{Host, MatMut, MatRef, VecMut, VecRef};
use evt_device::__private::{Handle, RawInput, Request};
use evt_device::{Backend, Error, Options};
use evt_kernels::instance::Provides;

/// An RMSNorm: each row becomes `x / sqrt(mean(x²) + epsilon) * (weight + offset)`, computed in `f32`.
#[derive(Debug)]
pub struct Norm<'a, S> {
    weight: VecRef<'a, AnyFloat, S>,
    epsilon: f32,
    offset: f32,
}

impl<'a, S> Norm<'a, S> {
    /// `weight` has a value for each column.
    pub fn new(weight: impl Into<VecRef<'a, AnyFloat, S>>, epsilon: f32) -> Self {
        Self { weight: weight.into(), epsilon, offset: 0.0 }
    }

    /// What is added to each weight. Gemma has 1.
    #[must_use]
    pub fn offset(self, offset: f32) -> Self {
        Self { offset, ..self }
    }
}

/// The scales of a quantised matrix D, for which `scale * D` is about the value.
///
/// One that is measured is the amax over D's largest value, as
/// [`ScaleOfAmax`](crate::functor::ScaleOfAmax) gives it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Scales<'a, S> {
    /// Measured for each row, as `scale_a` takes them.
    Row(VecMut<'a, f32, S>),
    /// Measured for each 128 columns of each row, as A's block scales.
    Block(MatMut<'a, f32, S>),
    /// One that is given, for all.
    Static(VecRef<'a, f32, S>),
}

fn run<On: Backend, E, X, D>(backend: &On, arguments: &[Argument<'_>]) -> Result<(), Error>
where
    Routines: Provides<E, X, D, false>,
{
    let kernel = Handle::on::<On, <Routines as Provides<E, X, D, false>>::Instance>();
    let none = &RawInput::new(MatRef::<f32, Host>::new(&[], 0, 0).into_raw());
    kernel.run(backend, Request { a: none, b: none, arguments }, &Options::default())
}

/// Evaluates `body` with `T` as the type that `dtype` names, which an operand called `name` has.
macro_rules! with_float {
    ($name:literal, $dtype:expr, |$T:ident| $body:expr) => {
        match $dtype {
            DType::Bf16 => with_float!(@as $T bf16 $body),
            DType::F16 => with_float!(@as $T f16 $body),
            DType::F32 => with_float!(@as $T f32 $body),
            other => {
                let (expected, found) = ("elements of f32, bf16 or f16".into(), other.to_string());
                Err(Error::Argument { operand: $name, expected, found })
            }
        }
    };
    (@as $T:ident $ty:ident $body:expr) => {{
        type $T = $ty;
        $body
    }};
}

fn scale_rows<'a, On: Backend, T>(
    backend: &On,
    x: MatRef<'a, AnyFloat, On::Space>,
    norm: Option<Norm<'a, On::Space>>,
    d: MatMut<'a, T, On::Space>,
    scales: Option<Scales<'a, On::Space>>,
) -> Result<(), Error> {
    use OfScaleRows::*;
    let mut arguments = [Argument::Absent; PowerOfTwo as usize + 1];
    let mut give = |operand: OfScaleRows, argument| arguments[operand as usize] = argument;
    let (x, d, is_norm) = (x.into_raw(), d.into_raw(), scales.is_none());
    give(X, Argument::Read(x));
    give(D, Argument::Write(d));
    give(Epsilon, norm.as_ref().map_or(0.0, |norm| norm.epsilon).into_argument());
    give(Offset, norm.as_ref().map_or(0.0, |norm| norm.offset).into_argument());
    give(Weight, norm.map(|norm| norm.weight).into_argument());
    give(PowerOfTwo, false.into_argument());
    match scales {
        Some(Scales::Row(scales)) => give(RowScales, scales.into_argument()),
        Some(Scales::Block(scales)) => give(BlockScales, scales.into_argument()),
        Some(Scales::Static(scale)) => give(StaticScale, scale.into_argument()),
        None => {}
    }
    with_float!("x", x.dtype, |F| match d.dtype {
        _ if is_norm => run::<On, ScaleRows<Host, F, F>, F, F>(backend, &arguments),
        DType::E4m3 => run::<On, ScaleRows<Host, F, e4m3>, F, e4m3>(backend, &arguments),
        DType::E5m2 => run::<On, ScaleRows<Host, F, e5m2>, F, e5m2>(backend, &arguments),
        DType::I8 => run::<On, ScaleRows<Host, F, i8>, F, i8>(backend, &arguments),
        other => {
            let (expected, found) = ("e4m3, e5m2 or i8".into(), other.to_string());
            Err(Error::Argument { operand: "d", expected, found })
        }
    })
}

/// Writes `x`, or its `norm` if there is one, to `d` in `e4m3`, `e5m2` or `i8`.
///
/// # Errors
///
/// As the [module](self) says, and if `d` has another type.
pub fn quantize<'a, On: Backend, D: Element>(
    backend: &On,
    x: impl Into<MatRef<'a, AnyFloat, On::Space>>,
    norm: Option<Norm<'a, On::Space>>,
    d: MatMut<'a, D, On::Space>,
    scales: Scales<'a, On::Space>,
) -> Result<(), Error> {
    scale_rows(backend, x.into(), norm, d, Some(scales))
}

/// Writes the `norm` of each row of `x` to `d`, which has the same type.
///
/// # Errors
///
/// As the [module](self) says, and if epsilon is negative.
pub fn rms_norm<'a, On: Backend>(
    backend: &On,
    x: impl Into<MatRef<'a, AnyFloat, On::Space>>,
    norm: Norm<'a, On::Space>,
    d: impl Into<MatMut<'a, AnyFloat, On::Space>>,
) -> Result<(), Error> {
    scale_rows(backend, x.into(), Some(norm), d.into(), None)
}

/// What shares a scale in each result of [`quantize_both`], and the shape of a result's scales.
#[derive(Debug)]
#[non_exhaustive]
pub enum Scaling<'a, S> {
    /// Everything: 1 x 1.
    Tensor {
        /// The magnitude that becomes the type's largest value. Greater ones saturate.
        amax: VecRef<'a, f32, S>,
        /// Raised to the true one, for a later step's `amax`.
        seen: Option<VecMut<'a, f32, S>>,
    },
    /// Each of its R rows: 1 x R. [`raise_amax`] or a product's reductions measure them.
    Row {
        /// Of each row of `x`. `d` needs them.
        row_amax: Option<VecRef<'a, f32, S>>,
        /// Of each column. `transposed` needs them.
        col_amax: Option<VecRef<'a, f32, S>>,
    },
    /// Each 128 of a row's C columns: R x ⌈C/128⌉. In `transposed` those are 128x1 blocks of `x`.
    Block,
    /// Each 128x128 block: ⌈R/128⌉ x ⌈C/128⌉.
    Square,
}

/// A matrix in fp8, and its scales.
pub type Quantized<'a, D, S> = (MatMut<'a, D, S>, MatMut<'a, f32, S>);

/// Writes `x` to `d` and its transpose to `transposed`, in `e4m3` or `e5m2`, in one pass.
///
/// fp8 is multiplied only along rows, so training needs both. One may be left out. If `x` has no
/// elements, no scale is written.
///
/// # Errors
///
/// As the [module](self) says, and if `D` is another type.
pub fn quantize_both<'a, On: Backend, D: Element>(
    backend: &On,
    x: impl Into<MatRef<'a, AnyFloat, On::Space>>,
    scaling: Scaling<'a, On::Space>,
    d: Option<Quantized<'a, D, On::Space>>,
    transposed: Option<Quantized<'a, D, On::Space>>,
) -> Result<(), Error> {
    let (span, [of_d, of_t], seen) = match scaling {
        Scaling::Tensor { amax, seen } => {
            (Span::Tensor, [&d, &transposed].map(|side| side.as_ref().map(|_| amax)), seen)
        }
        Scaling::Row { row_amax, col_amax } => (Span::Row, [row_amax, col_amax], None),
        Scaling::Block => (Span::Block, [None; 2], None),
        Scaling::Square => (Span::Square, [None; 2], None),
    };
    let (x, (d, scales), (t, t_scales)) = (x.into().into_raw(), d.unzip(), transposed.unzip());
    let write =
        |d: Option<MatMut<'a, D, _>>| d.map_or(Argument::Absent, |d| Argument::Write(d.into_raw()));
    let arguments = [
        Argument::Read(x),
        write(d),
        scales.into_argument(),
        of_d.into_argument(),
        write(t),
        t_scales.into_argument(),
        of_t.into_argument(),
        seen.into_argument(),
        (span as u32).into_argument(),
        false.into_argument(),
    ];
    with_float!("x", x.dtype, |F| match D::DTYPE {
        DType::E4m3 => run::<On, ScaleTiles<Host, F, e4m3>, F, e4m3>(backend, &arguments),
        DType::E5m2 => run::<On, ScaleTiles<Host, F, e5m2>, F, e5m2>(backend, &arguments),
        other => {
            let (expected, found) = ("e4m3 or e5m2".into(), other.to_string());
            Err(Error::Argument { operand: "d", expected, found })
        }
    })
}

/// Raises `rows` and `cols`, which hold magnitudes or zeros, to the greatest in each row and column of `x`.
/// NaN is the greatest.
///
/// # Errors
///
/// As the [module](self) says.
pub fn raise_amax<'a, On: Backend>(
    backend: &On,
    x: impl Into<MatRef<'a, AnyFloat, On::Space>>,
    rows: VecMut<'a, f32, On::Space>,
    cols: VecMut<'a, f32, On::Space>,
) -> Result<(), Error> {
    let (x, [rows, cols]) = (x.into().into_raw(), [rows, cols].map(IntoArgument::into_argument));
    let arguments = [Argument::Read(x), rows, cols, Argument::Absent, Argument::Absent];
    with_float!("x", x.dtype, |F| run::<On, MeasureTiles<Host, F>, F, F>(backend, &arguments))
}

/// Writes the experts with each token's greatest `logits` to `chosen`, as many as that has columns, and
/// their softmax to `weights`. That is over the chosen experts, unless it is `over_all`. The greatest is first;
/// NaN is the greatest, and among equals the lowest expert.
///
/// # Errors
///
/// As the [module](self) says, and with more than 512 experts or more than 32 choices.
pub fn choose_experts<'a, On: Backend>(
    backend: &On,
    logits: MatRef<'a, f32, On::Space>,
    over_all: bool,
    chosen: MatMut<'a, i32, On::Space>,
    weights: MatMut<'a, f32, On::Space>,
) -> Result<(), Error> {
    let over_all = over_all.into_argument();
    let arguments =
        [logits.into_argument(), chosen.into_argument(), weights.into_argument(), over_all];
    run::<On, ChooseExperts<Host>, f32, f32>(backend, &arguments)
}

/// Gives each choice in `chosen`, which has a row of experts for each token, a row of a grouped product.
///
/// `tokens` gets each row's token, for [`gather_rows`](crate::InputExt::gather_rows). `ends` gets where each
/// expert's rows end, for [`row_groups`](crate::InputExt::row_groups); its length is the number of experts.
/// `positions` gets each choice's row, for [`combine_experts`]. An expert's tokens keep their order. A
/// choice that is no expert, such as -1, has a row after the last group and the position -1.
///
/// # Errors
///
/// As the [module](self) says, and unless every view is contiguous.
pub fn group_by_expert<'a, On: Backend>(
    backend: &On,
    chosen: impl Into<MatRef<'a, AnyInt, On::Space>>,
    tokens: VecMut<'a, i32, On::Space>,
    ends: VecMut<'a, i32, On::Space>,
    positions: MatMut<'a, i32, On::Space>,
) -> Result<(), Error> {
    let [tokens, ends] = [tokens, ends].map(IntoArgument::into_argument);
    let arguments = [chosen.into().into_argument(), tokens, ends, positions.into_argument()];
    run::<On, GroupByExpert<Host>, i32, i32>(backend, &arguments)
}

/// `d[t] = Σ weights[t, j] * y[positions[t, j]] + residual[t]`, summed in `f32` in the order of `j`, so that
/// every run gives the same bits. A position that is no row of `y` adds nothing. `y`, `residual` and `d` have one type.
///
/// # Errors
///
/// As the [module](self) says.
pub fn combine_experts<'a, On: Backend>(
    backend: &On,
    y: impl Into<MatRef<'a, AnyFloat, On::Space>>,
    positions: MatRef<'a, i32, On::Space>,
    weights: impl Into<MatRef<'a, AnyFloat, On::Space>>,
    residual: Option<MatRef<'a, AnyFloat, On::Space>>,
    d: impl Into<MatMut<'a, AnyFloat, On::Space>>,
) -> Result<(), Error> {
    let (y, weights, d) =
        (y.into().into_raw(), weights.into().into_argument(), d.into().into_argument());
    let arguments =
        [Argument::Read(y), positions.into_argument(), weights, residual.into_argument(), d];
    with_float!("y", y.dtype, |F| run::<On, CombineExperts<Host, F>, F, F>(backend, &arguments))
}
