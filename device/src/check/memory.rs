//! One view against the memory that it was made from.

use super::Checker;
use super::overlap::{Access, Layout};
use crate::Error;
use crate::error::ensure;
use evt_core::__private::{Indirect, Location, Memory, RawView, TypeSet};
use evt_core::view::ImageLayout;
use evt_kernels::spec::View;

impl<'a> Checker<'a> {
    /// Checks all of a view that does not depend on the problem, and notes what it touches.
    pub(super) fn place(
        &mut self,
        name: &'static str,
        raw: &RawView<'a>,
        types: TypeSet,
        writes: bool,
    ) -> Result<View, Error> {
        check_fault(name, raw)?;
        let (dtype, layout) = (raw.dtype, raw.layout);
        ensure!(
            layout == ImageLayout::Nhwc,
            name,
            "a plain view, as it is no convolution's image or filter",
            "one in {layout:?}"
        );
        if !types.contains(dtype) {
            let expected = match types {
                TypeSet::One(only) => only.name(),
                TypeSet::Floats => "f32, bf16, f16, e4m3 or e5m2",
                TypeSet::Integers => "i32 or i64",
            };
            return Err(Error::argument(name, format!("elements of {expected}"), dtype));
        }
        let indirect = raw.indirect();
        if raw.shape.contains(&0) && (indirect.is_none() || raw.shape[0] == 0) {
            return Ok(View { dtype, ..View::NONE });
        }
        ensure!(!writes || raw.memory.is_writable(), name, "memory to write", "a read-only view");
        match indirect {
            Some(indirect) => self.place_pointers(name, raw, indirect, writes),
            None => {
                let layout = layout_of(name, raw, raw.shape)?;
                let address = self.touch(name, &raw.memory, raw.offset, layout, writes)?;
                Ok(View { address, strides: layout.strides, dtype, ..View::NONE })
            }
        }
    }

    /// Where the pointers lead is the caller's promise; only the arrays can be checked.
    fn place_pointers(
        &mut self,
        name: &'static str,
        raw: &RawView<'a>,
        indirect: Indirect<'a>,
        writes: bool,
    ) -> Result<View, Error> {
        let ([count, rows, cols], [_, row_stride, col_stride]) = (raw.shape, raw.strides);
        let layout = layout_of(name, raw, [1, rows.max(1), cols.max(1)])?;
        let array = Layout::new([1, 1, count], [0, 0, 1], 8);
        let array = array.ok_or_else(|| too_large(name, raw))?;
        let address = self.touch(name, &raw.memory, raw.offset, array, false)?;
        let (strides, dtype) = (layout.strides, raw.dtype);
        let mut view = View { address, strides, dtype, indirect: true, ..View::NONE };
        if let Some(leading) = &indirect.leading {
            ensure!(
                row_stride == 1 || col_stride == 1,
                name,
                "a stride of 1 beside the leading dimensions",
                "strides of {row_stride} and {col_stride}"
            );
            view.leading = self.touch(name, leading, 0, array, false)?;
            view.column_major = col_stride != 1;
        } else if writes && rows != 0 && cols != 0 {
            layout.check_distinct(name)?;
        }
        Ok(view)
    }

    /// Notes an access that starts `offset` elements into `memory`, and gives its address.
    fn touch(
        &mut self,
        name: &'static str,
        memory: &Memory<'a>,
        offset: usize,
        layout: Layout,
        writes: bool,
    ) -> Result<u64, Error> {
        if memory.location() != self.location {
            return Err(Error::argument(
                name,
                describe(self.location),
                describe(memory.location()),
            ));
        }
        let (address, bytes) = (locate(name, memory, offset, layout)?, layout.bytes);
        if writes {
            layout.check_distinct(name)?;
        }
        let owner = memory.owner();
        self.accesses.push(Access { operand: name, owner, address, bytes, writes, layout });
        Ok(address)
    }
}

/// The address of a view that starts `offset` elements into `memory`, if it lies within it.
fn locate(
    name: &'static str,
    memory: &Memory<'_>,
    offset: usize,
    layout: Layout,
) -> Result<u64, Error> {
    let Layout { element, bytes, .. } = layout;
    let start = (offset as u64).saturating_mul(element);
    if start.saturating_add(bytes) > memory.bytes() as u64 {
        let needed = (offset as u64).saturating_add(bytes / element);
        let expected = format!("a buffer of at least {needed} elements for this view");
        return Err(Error::argument(name, expected, memory.bytes() as u64 / element));
    }
    ensure!(memory.address() != 0, name, "an address", "a null pointer");
    let address = memory.address() + start;
    ensure!(
        address & (element - 1) == 0,
        name,
        "an address that is a multiple of {element}",
        "{address:#x}"
    );
    Ok(address)
}

/// A view of elements to read that is part of no call.
pub(super) fn place_alone(name: &'static str, raw: &RawView<'_>) -> Result<View, Error> {
    check_fault(name, raw)?;
    let empty = View { dtype: raw.dtype, ..View::NONE };
    if raw.shape.contains(&0) {
        return Ok(empty);
    }
    let layout = layout_of(name, raw, raw.shape)?;
    Ok(View {
        address: locate(name, &raw.memory, raw.offset, layout)?,
        strides: layout.strides,
        ..empty
    })
}

pub(super) fn check_fault(name: &'static str, raw: &RawView<'_>) -> Result<(), Error> {
    raw.fault
        .map_or(Ok(()), |fault| Err(Error::argument(name, "a valid view", format!("that {fault}"))))
}

/// Refuses a view whose elements do not follow one another in row-major order.
pub(super) fn check_packed(name: &'static str, raw: &RawView<'_>) -> Result<(), Error> {
    ensure!(raw.indirect().is_none(), name, "packed elements", "an array of pointers");
    let RawView { shape, strides, .. } = raw;
    let packed = [shape[1].saturating_mul(shape[2]), shape[2], 1];
    ensure!(
        shape.contains(&0) || (0..3).all(|axis| shape[axis] == 1 || strides[axis] == packed[axis]),
        name,
        "packed elements",
        "the shape {shape:?} with strides {strides:?}"
    );
    Ok(())
}

fn layout_of(name: &'static str, raw: &RawView<'_>, shape: [usize; 3]) -> Result<Layout, Error> {
    Layout::new(shape, raw.strides, raw.dtype.bytes()).ok_or_else(|| too_large(name, raw))
}

#[cold]
fn too_large(name: &'static str, raw: &RawView<'_>) -> Error {
    let found =
        format!("the shape {:?} with strides {:?}, which overflows", raw.shape, raw.strides);
    Error::argument(name, "a view that fits in memory", found)
}

fn describe(location: Location) -> String {
    match location {
        Location::Host => "host memory".into(),
        Location::Device(ordinal) => format!("memory of GPU {ordinal}"),
    }
}
