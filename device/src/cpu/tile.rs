//! A tile's operands, as one fragment after another sees them.
//!
//! A node may pass any index and any column. So every access goes by what the operand at that
//! index really is, and stays within the fragment; one that makes no sense does nothing.

use super::elements::{Line, read};
use super::product::Accumulators;
use super::reductions::Partials;
use super::{Place, Run, TILE};
use crate::check::is_zero;
use evt_core::__private::{
    Bindings, Cursor, Folds, Frame, Kind, MAX_FIELDS, MAX_OPERANDS, OperandType, Rule, State,
};
use evt_core::element::DType;
use evt_core::operand::GateOrder;
use evt_kernels::spec::{Image, Matrix, Origin, Slot};
use std::ops::Range;

/// An operand that is in memory, in the tile's group.
#[derive(Clone, Copy)]
struct Bound {
    ty: &'static OperandType,
    matrix: Matrix,
    dtype: DType,
    extent: u32,
    /// Takes the place of `matrix`, if it lies in planes.
    planes: Option<Image>,
}

impl Bound {
    fn line(&self, row: u32, col: u32, step: u32) -> Line {
        let col = col / self.dtype.columns() as u32;
        let stride = self.matrix.col_stride.wrapping_mul(step.into());
        let address = self.planes.map_or(self.matrix.at(row, col), |image| image.at(row, col));
        Line { dtype: self.dtype, address, stride }
    }

    /// The element `at` of a vector.
    fn element(&self, at: u32) -> Line {
        self.line(0, at, 1)
    }
}

/// One tile, with a cursor on the fragment that is being visited.
pub(crate) struct Tile<'a> {
    run: Run<'a>,
    place: Place,
    accumulators: Accumulators<'a>,
    present: [bool; MAX_OPERANDS],
    bound: [Option<Bound>; MAX_OPERANDS],
    partials: Partials,
    /// Each input that is also an output, and what its fragment held before the visit.
    originals: Vec<(usize, Vec<u32>)>,
    /// The fragment's elements in each row and in each part, and its place in the tile.
    len: usize,
    narrow: usize,
    row: usize,
    col: usize,
}

impl<'a> Tile<'a> {
    pub(super) fn new(
        run: Run<'a>,
        place: Place,
        accumulators: Accumulators<'a>,
        folds: &Folds,
    ) -> Self {
        let mut tile = Self {
            run,
            place,
            accumulators,
            present: [false; MAX_OPERANDS],
            bound: [None; MAX_OPERANDS],
            partials: vec![],
            originals: vec![],
            len: 0,
            narrow: 0,
            row: 0,
            col: 0,
        };
        let (operands, slots) = (run.description.operands, &run.call.slots);
        for (index, (operand, slot)) in operands.iter().zip(slots).enumerate() {
            let (ty, view) = (&operand.ty, &slot.view);
            tile.present[index] = slot.origin != Origin::Absent;
            tile.bound[index] = (slot.origin == Origin::Memory).then(|| {
                // SAFETY: an array of pointers was checked to have one for each group.
                let matrix = view.of_group(place.index, |address| unsafe { read(address) });
                let planes =
                    run.call.convolution.filter(|_| view.layout.plane_channels().is_some());
                let planes = planes.map(|geometry| view.image(geometry.output_pixels));
                Bound { ty, matrix, dtype: view.dtype, extent: view.extent, planes }
            });
            let per_col = ty.kind == Kind::PerColOut;
            let len = if per_col { tile.parts(ty) * TILE as usize } else { place.rows() };
            tile.partials.push(folds[index].map_or(vec![], |fold| vec![fold.identity; len]));
        }
        let output = operands.iter().position(|operand| operand.ty.kind == Kind::Out);
        for (index, operand) in operands.iter().enumerate() {
            let unread = |rule: &Rule| matches!(*rule, Rule::UnreadIfZero(by) if tile.is_zero(by));
            if operand.rules.iter().any(unread) {
                (tile.present[index], tile.bound[index]) = (false, None);
            } else if operand.ty.kind.is_tile_input() && tile.present[index] {
                let shares = output.is_some_and(|output| slots[output].view == slots[index].view);
                if shares || operand.ty.kind == Kind::InOut {
                    tile.originals.push((index, vec![]));
                }
            }
        }
        tile
    }

    /// Whether an operand is absent, or is one value that is zero.
    fn is_zero(&self, index: usize) -> bool {
        let ty = &self.run.description.operands[index].ty;
        let single = matches!(ty.kind, Kind::Scalar | Kind::PerRow | Kind::PerCol);
        let value = match self.bound[index] {
            // SAFETY: a vector that serves a tile has an element.
            Some(bound) if single && bound.matrix.col_stride == 0 => unsafe {
                bound.element(0).first().into()
            },
            Some(_) => return false,
            None => self.words(index)[0].into(),
        };
        is_zero(ty.types, value)
    }

    pub(super) fn into_partials(self) -> Partials {
        self.partials
    }

    fn gate_order(&self) -> GateOrder {
        self.run.call.problem.gate
    }

    fn group_cols(&self) -> u32 {
        self.place.group.cols
    }

    /// The fragment's first row and first narrow column in the matrix.
    fn corner(&self) -> (u32, u32) {
        (self.place.row + self.row as u32, self.place.col + self.col as u32)
    }

    /// How many of the fragment's rows, and of each part's columns, lie inside the group.
    fn inside(&self) -> (usize, usize) {
        ((self.place.rows() - self.row).min(2), (self.place.cols() - self.col).min(self.narrow))
    }

    fn parts(&self, ty: &OperandType) -> usize {
        self.run.description.needs.pairing.parts(ty.width)
    }

    fn find(&self, index: usize, is_right: impl Fn(Kind) -> bool) -> Option<Bound> {
        self.bound.get(index).copied().flatten().filter(|bound| is_right(bound.ty.kind))
    }

    /// The parts of one of the fragment's rows, in the matrix's row `row`: which of the fragment's
    /// elements each is, and where it lies. They cover only columns of the group.
    fn lines(&self, bound: Bound, row: u32) -> impl Iterator<Item = (Range<usize>, Line)> {
        let (parts, gate, col) = (self.parts(bound.ty), self.gate_order(), self.corner().1);
        let cols = self.inside().1;
        // In planes, only the columns of one element are sure to be together.
        let together = if bound.planes.is_some() { bound.dtype.columns() } else { cols };
        let runs = move |part| (0..cols).step_by(together).map(move |at| (part, at));
        (0..parts).flat_map(runs).map(move |(part, at)| {
            let column =
                |col| if parts == 2 { gate.column(part, col, self.group_cols()) } else { col };
            let (first, col) = (part * self.narrow, col + at as u32);
            let line = bound.line(row, column(col), column(col + 1) - column(col));
            (first + at..first + cols.min(at + together), line)
        })
    }

    fn load_now(&self, index: usize, words: &mut [u32]) {
        let Some(bound) = self.find(index, Kind::is_tile_input) else { return };
        for (row, words) in
            (self.corner().0..).zip(words.chunks_mut(self.len)).take(self.inside().0)
        {
            for (elements, line) in self.lines(bound, row) {
                // SAFETY: the matrix covers the group, and no other tile writes these elements.
                unsafe { line.load(&mut words[elements]) };
            }
        }
    }
}

impl Bindings for Tile<'_> {
    fn is_present(&self, index: usize) -> bool {
        self.present.get(index) == Some(&true)
    }

    fn words(&self, index: usize) -> [u32; MAX_FIELDS] {
        self.run.call.slots.get(index).map_or([0; _], Slot::fields)
    }
}

impl Cursor for Tile<'_> {
    fn for_each_fragment(&mut self, len: usize, visit: &mut dyn FnMut(&mut dyn Cursor, Frame)) {
        (self.len, self.narrow) = (len, self.run.description.needs.pairing.narrow_len(len));
        for row in (0..self.place.rows()).step_by(2) {
            for col in (0..self.place.cols()).step_by(self.narrow) {
                (self.row, self.col) = (row, col);
                let mut originals = std::mem::take(&mut self.originals);
                for (index, words) in &mut originals {
                    words.clear();
                    words.resize(2 * len, 0);
                    self.load_now(*index, words);
                }
                self.originals = originals;
                let frame = Frame {
                    group: self.place.index,
                    corner: self.corner(),
                    inside: self.inside(),
                    group_cols: self.group_cols(),
                    gate: self.gate_order(),
                };
                visit(self, frame);
            }
        }
    }

    fn accumulator(&self, integer: bool, words: &mut [u32]) {
        let cols = self.inside().1;
        for (r, words) in words.chunks_mut(self.len).enumerate() {
            for part in 0..self.accumulators.parts() {
                let sums = &self.accumulators.line(self.row + r, part)[self.col..][..cols];
                words[part * self.narrow..][..cols].copy_from_slice(sums);
            }
        }
        if !integer && self.run.call.problem.a.dtype.is_integer() {
            words.iter_mut().for_each(|word| *word = (word.cast_signed() as f32).to_bits());
        }
    }

    fn scalar(&self, index: usize) -> u64 {
        let Some(bound) = self.find(index, |kind| kind == Kind::Scalar) else {
            let [low, high, ..] = self.words(index);
            return u64::from(low) | u64::from(high) << 32;
        };
        let value = bound.element(0);
        // SAFETY: the check found a value for each group.
        unsafe {
            if bound.dtype == DType::U64 { read(value.address) } else { value.first().into() }
        }
    }

    fn per_row(&self, index: usize) -> [u32; 2] {
        let mut words = [self.words(index)[0]; 2];
        if let Some(bound) = self.find(index, |kind| kind == Kind::PerRow) {
            // SAFETY: the vector covers the rows of the group.
            unsafe { bound.element(self.corner().0).load(&mut words[..self.inside().0]) };
            words[1] = words[self.inside().0 - 1];
        }
        words
    }

    fn per_col(&self, index: usize, words: &mut [u32]) {
        words.fill(self.words(index)[0]);
        if let Some(bound) = self.find(index, |kind| kind == Kind::PerCol) {
            for (elements, line) in self.lines(bound, 0) {
                // SAFETY: the vector covers the columns of the group.
                unsafe { line.load(&mut words[elements]) };
            }
            self.repeat_last_col(self.parts(bound.ty), words);
        }
    }

    fn repeat_last_col(&self, parts: usize, words: &mut [u32]) {
        for part in words.chunks_mut(self.narrow).take(parts) {
            let (inside, outside) = part.split_at_mut(self.inside().1);
            outside.fill(inside[inside.len() - 1]);
        }
    }

    fn load(&self, index: usize, words: &mut [u32]) {
        match self.originals.iter().find(|(updated, _)| *updated == index) {
            Some((_, original)) => words.copy_from_slice(original),
            None => self.load_now(index, words),
        }
    }

    fn lookup(&self, index: usize, row: i32, col: u32) -> Option<u32> {
        let (table, row) =
            (self.find(index, |kind| kind == Kind::Table)?, u32::try_from(row).ok()?);
        let inside = row < table.extent && (col as usize) < table.ty.columns;
        // SAFETY: the element is inside the table.
        inside.then(|| unsafe { table.line(row, col, 1).first() })
    }

    fn store(&mut self, index: usize, words: &[u32], integer: bool) {
        let Some(bound) = self.find(index, Kind::is_tile_output) else { return };
        for (row, words) in (self.corner().0..).zip(words.chunks(self.len)).take(self.inside().0) {
            for (elements, line) in self.lines(bound, row) {
                // SAFETY: the matrix covers the group, and no other tile uses these elements.
                unsafe { line.store(&words[elements], integer) };
            }
        }
    }

    fn store_item(&mut self, index: usize, item: u32, words: [u32; 2], integer: bool) {
        let is_right = |kind| matches!(kind, Kind::PerBlockOut | Kind::PerRowListOut);
        let Some(bound) = self.find(index, is_right) else { return };
        let ((row, col), (rows, cols)) = (self.corner(), self.inside());
        // A list belongs to the one tile that its rows have; a block, to the tile where it starts.
        let start = (item as usize).saturating_mul(bound.ty.columns);
        let is_ours = bound.ty.kind == Kind::PerRowListOut
            || (col as usize..col as usize + cols).contains(&start);
        if is_ours && item < bound.extent {
            for (row, word) in (row..).zip(words).take(rows) {
                // SAFETY: the item is inside the matrix, and no other tile uses it.
                unsafe { bound.line(row, item, 1).store(&[word], integer) };
            }
        }
    }

    fn states(&mut self, index: usize, per_col: bool, part: usize) -> &mut [State] {
        let first = if per_col { part * TILE as usize + self.col } else { self.row };
        self.partials.get_mut(index).and_then(|states| states.get_mut(first..)).unwrap_or_default()
    }
}
