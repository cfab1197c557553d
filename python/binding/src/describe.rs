//! A kernel's description as dictionaries, which `evt/_catalogue/__init__.py` reads.

use crate::kernel::Kernel;
use evt_core::__private::{OperandInfo, Pairing, Rule, TypeSet};
use evt_device::__private::PatchesIn;
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub(crate) fn kernel<'py>(py: Python<'py>, kernel: &Kernel) -> PyResult<Bound<'py, PyDict>> {
    let description = kernel.handle.description();
    let ((a, b), pairing) = (description.inputs, description.needs.pairing);
    let operands = description.operands.iter().map(|info| operand(py, info, pairing));
    let dict = PyDict::new(py);
    dict.set_item("epilogue", description.epilogue)?;
    dict.set_item("doc", kernel.declaration.doc)?;
    dict.set_item("generics", kernel.declaration.generics)?;
    dict.set_item("takes_product", kernel.declaration.takes_product)?;
    dict.set_item("is_routine", description.routine.is_some())?;
    dict.set_item("inputs", (a.name(), b.name()))?;
    dict.set_item("block_scaled", description.block_scaled)?;
    let sides = [PatchesIn::A, PatchesIn::B];
    dict.set_item("patches", sides.iter().position(|&side| side == description.patches))?;
    dict.set_item("needs_integers", description.needs.integer_accumulator)?;
    dict.set_item("gated", pairing == Pairing::Gated)?;
    dict.set_item("operands", operands.collect::<PyResult<Vec<_>>>()?)?;
    Ok(dict)
}

fn operand<'py>(
    py: Python<'py>,
    info: &OperandInfo,
    pairing: Pairing,
) -> PyResult<Bound<'py, PyDict>> {
    let types = match info.ty.types {
        TypeSet::One(dtype) => dtype.name(),
        TypeSet::Floats => "floats",
        TypeSet::Integers => "integers",
    };
    let columns_from = info.rules.iter().find_map(|rule| match rule {
        Rule::Columns(other) => Some(*other),
        _ => None,
    });
    let factor_of = info.rules.iter().find_map(|rule| match rule {
        Rule::NeedsUnlessZero(other) => Some(*other),
        _ => None,
    });
    let fields = info.parameter.iter().flat_map(|parameter| parameter.fields);
    let dict = PyDict::new(py);
    dict.set_item("name", info.name)?;
    dict.set_item("doc", info.doc)?;
    dict.set_item("declared", info.declared)?;
    dict.set_item("kind", format!("{:?}", info.ty.kind))?;
    dict.set_item("is_output", info.ty.kind.is_output())?;
    dict.set_item("optional", info.ty.optional)?;
    dict.set_item("types", types)?;
    dict.set_item("parts", pairing.parts(info.ty.width))?;
    dict.set_item("columns", info.ty.columns)?;
    dict.set_item("columns_from", columns_from)?;
    dict.set_item("factor_of", factor_of)?;
    dict.set_item("parameter", info.parameter.map_or("", |parameter| parameter.name))?;
    dict.set_item("fields", fields.map(|field| field.0).collect::<Vec<_>>())?;
    Ok(dict)
}
