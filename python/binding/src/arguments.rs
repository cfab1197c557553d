//! Python's values as a kernel's arguments.
//!
//! A view is the tuple `(address, element type, shape, strides)`, with strides in elements. A convolution's may
//! end in the name of a layout.

use evt_core::__private::{
    Argument, FieldType, Kind, Location, Memory, OperandInfo, RawView, ReduceMode, TypeSet,
};
use evt_core::element::DType;
use evt_core::operand::GateOrder;
use evt_core::view::ImageLayout;
use evt_device::__private::{Grouping, RawAxis, RawConvolution, RawInput};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

type Value<'py> = Bound<'py, PyAny>;

/// A or B, from `(matrix, block scales, valid rows, row groups, depth groups, group shapes, rows to
/// gather, order of columns, convolution)`, which may end early.
pub(crate) fn input(
    value: &Value<'_>,
    dtype: DType,
    location: Location,
) -> PyResult<RawInput<'static>> {
    let parts = value.cast::<PyTuple>()?;
    let part = |index, dtype, is_vector| {
        let Some(part) = parts.iter().nth(index) else { return Ok(None) };
        let read = || view(&part, TypeSet::One(dtype), is_vector, location);
        (!part.is_none()).then(read).transpose()
    };
    let mut input = RawInput::new(view(&parts.get_item(0)?, TypeSet::One(dtype), false, location)?);
    input.scales = part(1, DType::F32, false)?;
    input.valid_rows = part(2, DType::I32, true)?;
    (input.gathered, input.order) = (part(6, DType::I32, true)?, part(7, DType::I32, true)?);
    for (index, grouping) in (3..).zip([Grouping::Rows, Grouping::Depth, Grouping::Shapes]) {
        if let Some(sizes) = part(index, DType::I32, grouping != Grouping::Shapes)? {
            input.groups = Some((grouping, sizes));
        }
    }
    input.convolution = parts.iter().nth(8).as_ref().map(convolution).transpose()?;
    Ok(input)
}

/// From `(axes, groups, zero point, is transposed)`, where an axis is `(size, taps, stride, dilation, padding)`.
fn convolution(value: &Value<'_>) -> PyResult<RawConvolution> {
    let (given, groups, zero_point, is_transposed): (Vec<_>, _, _, _) = value.extract()?;
    let axes = std::array::from_fn(|at| {
        let (size, taps, stride, dilation, padding) = given.get(at).copied().unwrap_or_default();
        RawAxis { size, taps, stride, dilation, padding }
    });
    Ok(RawConvolution { rank: given.len(), axes, groups, zero_point, is_transposed })
}

fn layout(name: &str) -> PyResult<ImageLayout> {
    use ImageLayout::{Nchw, Nchw4, Nchw32, Nchw64, Nhwc, Reordered32, Reordered64};
    let mut all = [Nhwc, Nchw, Nchw4, Nchw32, Nchw64, Reordered32, Reordered64].into_iter();
    all.find(|layout| format!("{layout:?}").eq_ignore_ascii_case(name))
        .ok_or_else(|| PyValueError::new_err(format!("evt has no layout {name}")))
}

/// `value` is `None`, a view, a number, a gate order's name or a list of a parameter's fields.
pub(crate) fn argument(
    operand: &OperandInfo,
    value: &Value<'_>,
    location: Location,
) -> PyResult<Argument<'static>> {
    let (kind, types) = (operand.ty.kind, operand.ty.types);
    if value.is_none() {
        return Ok(Argument::Absent);
    }
    if !value.is_instance_of::<PyTuple>() {
        return host_value(operand, value).map_err(|expected| {
            PyValueError::new_err(format!("`{}`: expected {expected}, found {value}", operand.name))
        });
    }
    let reads_vector = matches!(kind, Kind::Scalar | Kind::PerRow | Kind::PerCol);
    let view = view(value, types, reads_vector || kind.is_reduction(), location)?;
    Ok(if kind.is_reduction() {
        Argument::Reduce { view, mode: ReduceMode::Deterministic, accumulate: false }
    } else if kind.is_output() {
        Argument::Write(view)
    } else {
        Argument::Read(view)
    })
}

/// The error is what was expected.
fn host_value(operand: &OperandInfo, value: &Value<'_>) -> Result<Argument<'static>, &'static str> {
    if let Some(parameter) = operand.parameter {
        let mut words = [0; _];
        for (index, (_, ty)) in parameter.fields.iter().enumerate() {
            words[index] = word(&value.get_item(index).or(Err("a value for each field"))?, *ty)?;
        }
        return Ok(Argument::Words(words));
    }
    let number = |ty| word(value, ty).map(|word| Argument::Number(word.into()));
    match (operand.ty.kind, operand.ty.types) {
        (Kind::Gate, _) => match value.extract::<&str>() {
            Ok("gate_first") => Ok(Argument::Gate(GateOrder::GateFirst)),
            Ok("up_first") => Ok(Argument::Gate(GateOrder::UpFirst)),
            Ok("alternating") => Ok(Argument::Gate(GateOrder::Alternating)),
            _ => Err("'gate_first', 'up_first' or 'alternating'"),
        },
        (Kind::DiagonalBlocks, _) => value.extract().map(Argument::Count).or(Err("a count")),
        (_, TypeSet::One(DType::U64)) => {
            let signed = || value.extract().map(i64::cast_unsigned);
            value.extract().or_else(|_| signed()).map(Argument::Number).or(Err("a 64-bit integer"))
        }
        (_, TypeSet::Integers) => number(FieldType::I32),
        (_, TypeSet::One(dtype)) if dtype.is_integer() => number(FieldType::I32),
        _ => number(FieldType::F32),
    }
}

/// PyTorch's operators carry every field as a float, which holds any 32-bit integer exactly.
fn word(value: &Value<'_>, ty: FieldType) -> Result<u32, &'static str> {
    let number: f64 = value.extract().or(Err("a number"))?;
    let (word, kept, expected) = match ty {
        FieldType::F32 => return Ok((number as f32).to_bits()),
        FieldType::I32 => {
            ((number as i32).cast_unsigned(), f64::from(number as i32), "a 32-bit integer")
        }
        FieldType::U32 => (number as u32, f64::from(number as u32), "an unsigned 32-bit integer"),
        FieldType::Bool => (number as u32, f64::from((number as u32).min(1)), "True or False"),
    };
    if kept == number { Ok(word) } else { Err(expected) }
}

/// A vector has at most two axes and a matrix three; the first of those counts batches.
fn view(
    value: &Value<'_>,
    types: TypeSet,
    is_vector: bool,
    location: Location,
) -> PyResult<RawView<'static>> {
    let parts = value.cast::<PyTuple>()?;
    let (address, name, extents, steps): (u64, Bound<PyString>, Bound<PyTuple>, Bound<PyTuple>) =
        parts.get_slice(0, 4).extract()?;
    let dtype = element_type(name.to_str()?, types)?;
    let axes: &[usize] = if is_vector { &[0, 2] } else { &[0, 1, 2] };
    let (mut shape, mut strides, mut last) = ([1usize; 3], [0usize; 3], 0usize);
    for (&axis, index) in axes.iter().rev().zip((0..extents.len()).rev()) {
        shape[axis] = extents.get_item(index)?.extract()?;
        strides[axis] = steps.get_item(index)?.extract()?;
        last = last.saturating_add(shape[axis].saturating_sub(1).saturating_mul(strides[axis]));
    }
    let bytes = last.saturating_add(1).saturating_mul(dtype.bytes());
    // SAFETY: the caller took the tuple from an array that it holds through the call, and refused
    // a read-only output. On a GPU, the array's framework orders its reuse after the stream's work.
    let memory = unsafe { Memory::new(address, bytes, location, true, None) };
    let mut view = RawView::new(memory, dtype, 0, 0);
    (view.shape, view.strides) = (shape, strides);
    if let Some(name) = parts.iter().nth(4) {
        view.layout = layout(name.extract()?)?;
    }
    view.fault = (extents.len() > axes.len()).then_some("it has too many axes");
    Ok(view)
}

/// Frameworks lack seven of evt's types, and hold them in others of the same size. evt lacks their bool.
fn element_type(name: &str, wanted: TypeSet) -> PyResult<DType> {
    use DType::{
        Bf16, Bits, E4m3, E5m2, F16, F32, I8, I32, I64, S4x2, Tf32, U4x2, U8, U64, W4, W8,
    };
    let name = if (name, wanted) == ("bool", TypeSet::One(U8)) { "u8" } else { name };
    let known = [E4m3, Bf16, F32, F16, E5m2, I8, U8, I32, I64, U64, Tf32, Bits];
    match (known.into_iter().find(|dtype| dtype.name() == name), wanted) {
        (Some(F32), TypeSet::One(Tf32)) => Ok(Tf32),
        (Some(U8), TypeSet::One(narrow @ (Bits | S4x2 | U4x2))) => Ok(narrow),
        (Some(I64), TypeSet::One(U64)) => Ok(U64),
        (Some(I32), TypeSet::One(codes @ (W4 | W8))) => Ok(codes),
        (Some(dtype), _) => Ok(dtype),
        (None, _) => Err(PyValueError::new_err(format!("evt has no element type {name}"))),
    }
}
