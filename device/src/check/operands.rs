//! Each of the epilogue's arguments against its operand's type and the problem's sizes.

use super::memory::check_packed;
use super::{Checker, SIZE_LIMIT};
use crate::Error;
use crate::error::ensure;
use evt_core::__private::{
    Argument, Kind, MAX_FIELDS, OperandInfo, RawView, ReduceMode, TypeSet, WidthKind,
};
use evt_core::element::DType;
use evt_kernels::spec::{Grouping, Origin, Slot, View};

/// Raw partial results need a row for this many of the rows or columns that are folded.
const PARTIAL_SPAN: usize = 64;

/// What indexes a view, which decides how it may be batched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Follows {
    Rows,
    Cols,
    Nothing,
}

impl<'a> Checker<'a> {
    pub(super) fn operands(&mut self, arguments: &[Argument<'a>]) -> Result<(), Error> {
        let operands = self.description.operands;
        // A source may be an output that is declared after it, so sources go last.
        for sources in [false, true] {
            for (index, (operand, argument)) in operands.iter().zip(arguments).enumerate() {
                let kind = operand.ty.kind;
                let left_out = operand.ty.optional && matches!(argument, Argument::Absent);
                if (kind == Kind::Src) == sources && !left_out {
                    self.call.slots[index] = self.operand(operand, argument)?;
                    let is_scalar = matches!(kind, Kind::Scalar | Kind::ScalarOut);
                    self.call.scalars |= u32::from(is_scalar) << index;
                }
            }
        }
        Ok(())
    }

    fn operand(&mut self, operand: &OperandInfo, argument: &Argument<'a>) -> Result<Slot, Error> {
        let (name, ty) = (operand.name, &operand.ty);
        let view = match (ty.kind, argument) {
            (Kind::Gate, Argument::Gate(_)) | (Kind::DiagonalBlocks, Argument::Count(_)) => {
                return Ok(Slot { origin: Origin::Host, ..Slot::ABSENT });
            }
            (Kind::Parameter, &Argument::Words(words)) => {
                if let Some(Err(expected)) = operand.parameter.map(|ty| (ty.check)(words)) {
                    return Err(Error::argument(name, expected, describe_words(operand, words)));
                }
                return Ok(Slot::on_host(words));
            }
            (Kind::Scalar | Kind::PerRow | Kind::PerCol, &Argument::Number(number)) => {
                let fits = number >> 32 == 0 || ty.types == TypeSet::One(DType::U64);
                ensure!(fits, name, "a number of 32 bits", "{number:#x}");
                let words = [number as u32, (number >> 32) as u32, 0, 0];
                return Ok(Slot { words, origin: Origin::Host, ..Slot::ABSENT });
            }
            (Kind::Scalar, Argument::Read(raw)) => {
                self.single_values(name, raw, ty.types, false)?
            }
            (Kind::PerRow | Kind::PerCol, Argument::Read(raw)) => self.vector(operand, raw)?,
            (Kind::Table, Argument::Read(raw)) => self.table(operand, raw)?,
            (Kind::Src, Argument::InPlace) => self.in_place(operand)?,
            (Kind::Src, Argument::Read(raw)) => self.source(operand, raw)?,
            (Kind::In, Argument::Read(raw))
            | (
                Kind::Out | Kind::InOut | Kind::PerBlockOut | Kind::PerRowListOut,
                Argument::Write(raw),
            ) => self.matrix(operand, raw)?,
            (kind, Argument::Reduce { view, mode, accumulate }) if kind.is_reduction() => {
                return self.reduction(operand, view, *mode, *accumulate);
            }
            (kind, _) => return Err(Error::argument(name, takes(kind), describe(argument))),
        };
        Ok(Slot { view, origin: Origin::Memory, ..Slot::ABSENT })
    }

    /// The rows of the whole problem, over all its diagonal blocks.
    fn rows(&self) -> usize {
        self.call.problem.rows as usize * self.blocks
    }

    /// The columns of a matrix of this width.
    fn cols(&self, width: WidthKind) -> usize {
        self.call.problem.cols as usize * self.description.needs.pairing.parts(width)
    }

    /// Checks that there is one view for all the groups or, where that is allowed, one for each.
    pub(super) fn check_batches(
        &self,
        name: &'static str,
        raw: &RawView<'_>,
        follows: Follows,
    ) -> Result<(), Error> {
        let (count, groups) = (raw.shape[0], self.call.problem.groups as usize);
        let indirect = raw.indirect().is_some();
        if count == 1 && !indirect {
            return Ok(());
        }
        let found = if indirect { "an array of pointers to" } else { "a batch of" };
        let divided = match follows {
            Follows::Rows => self.blocks > 1 || self.call.problem.grouping == Grouping::Rows,
            Follows::Cols => self.blocks > 1,
            Follows::Nothing => false,
        };
        ensure!(!divided, name, "one view, which the groups divide", "{found} {count}");
        ensure!(count == groups, name, "no batches, or {groups}", "{found} {count}");
        Ok(())
    }

    /// Makes each diagonal block's share of `axis` a batch.
    pub(super) fn split_into_blocks(&self, view: &mut View, raw: &RawView<'_>, axis: usize) {
        if self.blocks > 1 {
            let each = (raw.shape[axis] / self.blocks) as u64;
            view.strides[0] = view.strides[axis] * each;
            view.strides[axis] *= u64::from(each > 1);
        }
    }

    /// One value, or one for each group: as a vector or as a batch.
    pub(super) fn single_values(
        &mut self,
        name: &'static str,
        raw: &RawView<'a>,
        types: TypeSet,
        writes: bool,
    ) -> Result<View, Error> {
        let mut view = self.place(name, raw, types, writes)?;
        let (len, groups) = (length(name, raw)?, self.call.problem.groups as usize);
        self.check_batches(name, raw, Follows::Nothing)?;
        if len != 1 {
            let unbatched = raw.shape[0] == 1 && !view.indirect;
            ensure!(unbatched && groups != 1, name, "1 element", "{len}");
            ensure!(len == groups, name, "1 element, or one for each of {groups} groups", "{len}");
            view.strides = [view.strides[2], 0, 0];
        }
        Ok(view)
    }

    /// What indexes a per-row or per-column operand, and its length.
    fn axis_of(&self, operand: &OperandInfo) -> (Follows, usize, &'static str) {
        match operand.ty.kind {
            Kind::PerRow | Kind::PerRowOut => (Follows::Rows, self.rows(), "row"),
            _ => (Follows::Cols, self.cols(operand.ty.width) * self.blocks, "column"),
        }
    }

    fn vector(&mut self, operand: &OperandInfo, raw: &RawView<'a>) -> Result<View, Error> {
        let (name, writes) = (operand.name, operand.ty.kind.is_output());
        let mut view = self.place(name, raw, operand.ty.types, writes)?;
        let (len, (follows, expected, axis)) = (length(name, raw)?, self.axis_of(operand));
        ensure!(
            len == expected || (len == 1 && !writes),
            name,
            "{expected} elements, one for each {axis}",
            "{len}"
        );
        ensure!(view.leading == 0, name, "a vector", "leading dimensions");
        self.check_batches(name, raw, follows)?;
        self.split_into_blocks(&mut view, raw, 2);
        Ok(view)
    }

    fn table(&mut self, operand: &OperandInfo, raw: &RawView<'a>) -> Result<View, Error> {
        let (name, expected, [_, rows, cols]) = (operand.name, operand.ty.columns, raw.shape);
        let view = self.place(name, raw, operand.ty.types, false)?;
        ensure!(cols == expected, name, "a table of {expected} columns", "{rows} x {cols}");
        ensure!(
            (1..SIZE_LIMIT).contains(&rows),
            name,
            "from 1 to fewer than {SIZE_LIMIT} rows",
            "{rows}"
        );
        ensure!(!view.indirect, name, "a table's elements", "an array of pointers");
        let step = raw.strides[2];
        ensure!(
            step == 1 || cols == 1,
            name,
            "a table with adjacent columns",
            "a column stride of {step}"
        );
        self.check_batches(name, raw, Follows::Nothing)?;
        Ok(View { extent: rows as u32, ..view })
    }

    /// Any operand with a row for each of the problem's.
    fn matrix(&mut self, operand: &OperandInfo, raw: &RawView<'a>) -> Result<View, Error> {
        let (name, ty, [count, rows, cols]) = (operand.name, &operand.ty, raw.shape);
        let mut view = match self.output_pixels() {
            Some(pixels) if ty.kind.is_tile_input() || ty.kind.is_tile_output() => {
                self.image(name, raw, ty.types, ty.kind.is_output(), pixels)?
            }
            _ => self.place(name, raw, ty.types, ty.kind.is_output())?,
        };
        let (m, width) = (self.rows(), self.cols(ty.width));
        let (n, unit) = match ty.kind {
            Kind::PerBlockOut => (width.div_ceil(ty.columns), " values, one for each block"),
            Kind::PerRowListOut => (cols.min(ty.columns), " items at most"),
            _ if view.dtype == DType::Bits => (width.div_ceil(8), " bytes of bits"),
            _ if view.dtype.columns() == 2 => (width.div_ceil(2), " bytes of two columns each"),
            _ => (width, ""),
        };
        ensure!((rows, cols) == (m, n), name, "{m} x {n}{unit}", "{rows} x {cols}");
        if matches!(ty.kind, Kind::PerBlockOut | Kind::PerRowListOut) {
            view.extent = cols as u32;
        }
        self.check_batches(name, raw, Follows::Rows)?;
        if ty.kind.is_output() && self.blocks == 1 && self.call.problem.grouping != Grouping::Rows {
            self.check_unshared(name, count)?;
        }
        self.split_into_blocks(&mut view, raw, 1);
        Ok(view)
    }

    fn check_unshared(&self, name: &'static str, count: usize) -> Result<(), Error> {
        let groups = self.call.problem.groups as usize;
        ensure!(count >= groups, name, "a batch of {groups}", "one output that they would share");
        Ok(())
    }

    /// The first `Out`, if it was given and is as wide as a source.
    fn first_output(&self) -> Option<View> {
        let mut operands = self.description.operands.iter().zip(&self.call.slots);
        let (operand, slot) = operands.find(|(operand, _)| operand.ty.kind == Kind::Out)?;
        (operand.ty.width == WidthKind::Full && slot.origin == Origin::Memory).then_some(slot.view)
    }

    fn in_place(&self, operand: &OperandInfo) -> Result<View, Error> {
        let name = operand.name;
        let Some(view) = self.first_output() else {
            return Err(Error::argument(name, "a first output of full width to update", "none"));
        };
        let (dtype, readable) = (view.dtype, operand.ty.types.contains(view.dtype));
        ensure!(readable, name, "a first output of a type that it reads", "{dtype}");
        Ok(view)
    }

    fn source(&mut self, operand: &OperandInfo, raw: &RawView<'a>) -> Result<View, Error> {
        let before = self.accesses.len();
        let view = self.matrix(operand, raw)?;
        if Some(view) == self.first_output() {
            self.accesses.truncate(before);
        }
        Ok(view)
    }

    fn reduction(
        &mut self,
        operand: &OperandInfo,
        raw: &RawView<'a>,
        mode: ReduceMode,
        accumulate: bool,
    ) -> Result<Slot, Error> {
        let (name, ty, dtype) = (operand.name, &operand.ty, raw.dtype);
        let usual = mode == ReduceMode::Deterministic;
        ensure!(raw.indirect().is_none(), name, "elements to write", "an array of pointers");
        ensure!(
            ty.resumable || (usual && !accumulate),
            name,
            "a plain output, as its fold is not resumable",
            "an atomic, partial or accumulating one"
        );
        ensure!(
            usual || dtype.bytes() == 4,
            name,
            "32-bit elements for atomic or partial results",
            "{dtype}"
        );
        let view = match (mode, ty.kind) {
            (ReduceMode::Partials, _) => {
                ensure!(!accumulate, name, "partial results or accumulation", "both");
                self.partials(operand, raw)?
            }
            (_, Kind::ScalarOut) => self.single_values(name, raw, ty.types, true)?,
            _ => self.vector(operand, raw)?,
        };
        // With no elements there is nowhere to put even the identity.
        let origin = if raw.shape.contains(&0) { Origin::Absent } else { Origin::Memory };
        Ok(Slot { view, origin, mode, accumulate, ..Slot::ABSENT })
    }

    fn partials(&mut self, operand: &OperandInfo, raw: &RawView<'a>) -> Result<View, Error> {
        let (name, [count, rows, cols]) = (operand.name, raw.shape);
        ensure!(operand.ty.kind != Kind::ScalarOut, name, "a scalar", "partial results");
        ensure!(
            self.blocks == 1 && self.call.problem.grouping != Grouping::Rows,
            name,
            "a vector, as the rows are in groups",
            "partial results"
        );
        ensure!(
            !self.call.convolution.is_some_and(|geometry| geometry.has_phases()),
            name,
            "a vector, as a strided data gradient takes its rows out of order",
            "partial results"
        );
        let view = self.place(name, raw, operand.ty.types, true)?;
        let (follows, len, _) = self.axis_of(operand);
        let folded =
            if follows == Follows::Rows { self.cols(WidthKind::Full) } else { self.rows() };
        let least = folded.div_ceil(PARTIAL_SPAN);
        ensure!(
            cols == len && (least..SIZE_LIMIT).contains(&rows),
            name,
            "at least {least} rows of {len} partial results",
            "{rows} x {cols}"
        );
        check_packed(name, raw)?;
        self.check_batches(name, raw, follows)?;
        self.check_unshared(name, count)?;
        Ok(View { extent: rows as u32, ..view })
    }
}

fn length(name: &'static str, raw: &RawView<'_>) -> Result<usize, Error> {
    let [_, rows, cols] = raw.shape;
    ensure!(rows == 1, name, "a vector", "a matrix of {rows} x {cols}");
    Ok(cols)
}

fn takes(kind: Kind) -> &'static str {
    match kind {
        Kind::Scalar | Kind::PerRow | Kind::PerCol => "a number or a vector to read",
        Kind::In | Kind::Src | Kind::Table => "a matrix to read",
        Kind::Out | Kind::InOut | Kind::PerBlockOut | Kind::PerRowListOut => "a matrix to write",
        Kind::ScalarOut | Kind::PerRowOut | Kind::PerColOut => "a reduction's output",
        Kind::Gate => "a gate order",
        Kind::DiagonalBlocks => "a count",
        Kind::Parameter => "a parameter",
        Kind::Accumulator => "nothing",
    }
}

fn describe(argument: &Argument<'_>) -> &'static str {
    match argument {
        Argument::Absent => "nothing",
        Argument::Words(_) => "a parameter",
        Argument::Number(_) => "a number",
        Argument::Gate(_) => "a gate order",
        Argument::Count(_) => "a count",
        Argument::Read(_) => "a view to read",
        Argument::Write(_) => "a view to write",
        Argument::InPlace => "an update in place",
        Argument::Reduce { .. } => "a reduction's output",
    }
}

fn describe_words(operand: &OperandInfo, words: [u32; MAX_FIELDS]) -> String {
    use evt_core::__private::FieldType;
    let fields = operand.parameter.iter().flat_map(|parameter| parameter.fields);
    let fields = fields.zip(words).map(|((name, ty), word)| match ty {
        FieldType::F32 => format!("{name} = {}", f32::from_bits(word)),
        FieldType::I32 => format!("{name} = {}", word.cast_signed()),
        FieldType::U32 => format!("{name} = {word}"),
        FieldType::Bool => format!("{name} = {}", word != 0),
    });
    fields.collect::<Vec<_>>().join(", ")
}
