//! A, B and what accompanies them: the sizes that every other operand must fit.

use super::memory::{check_fault, check_packed};
use super::operands::Follows;
use super::{Checker, MAX_GROUPS, Request, SIZE_LIMIT};
use crate::Error;
use crate::error::ensure;
use crate::input::RawInput;
use evt_core::__private::{Argument, Kind, Pairing, RawView, TypeSet};
use evt_core::element::DType;
use evt_kernels::spec::{Grouping, PatchesIn, SCALE_DEPTH, View};

const SIZES: TypeSet = TypeSet::One(DType::I32);
const SCALES: TypeSet = TypeSet::One(DType::F32);

impl<'a> Checker<'a> {
    pub(super) fn product(&mut self, request: Request<'a>) -> Result<(), Error> {
        let Request { a, b, .. } = request;
        check_fault("a", &a.matrix)?;
        check_fault("b", &b.matrix)?;
        ensure!(
            b.groups.is_none() && b.valid_rows.is_none(),
            "b",
            "groups and valid rows to be given on `a`",
            "them on `b`"
        );
        ensure!(b.gathered.is_none(), "b", "rows to be gathered on `a`", "them on `b`");
        self.arrangement(request)?;
        let has_patches = a.convolution.is_some() || b.convolution.is_some();
        if has_patches || self.description.patches != PatchesIn::Neither {
            return self.convolution(request);
        }
        self.sizes(a, &b.matrix)?;
        self.groups(request)?;
        self.call.problem.a =
            self.input("a", &a.matrix, self.description.inputs.0, Follows::Rows)?;
        self.call.problem.b =
            self.input("b", &b.matrix, self.description.inputs.1, Follows::Cols)?;
        if let Some(count) = &a.valid_rows {
            let name = "a.valid_rows";
            ensure!(count.indirect().is_none(), name, "counts", "an array of pointers");
            let view = self.single_values(name, count, SIZES, false)?;
            self.call.problem.valid_rows = view.address;
            self.call.problem.valid_rows_stride = view.strides[0];
        }
        if let Some(rows) = &a.gathered {
            self.gathered(request, rows)?;
        }
        if self.description.inputs.1.code_bits() == 0 {
            self.scales(a, b)
        } else {
            self.packed(a, b)
        }
    }

    /// A packed vector of `i32`, and its address.
    pub(super) fn list(&mut self, name: &'static str, raw: &RawView<'a>) -> Result<u64, Error> {
        let ([batches, rows, len], address) =
            (raw.shape, self.place(name, raw, SIZES, false)?.address);
        ensure!(batches == 1 && rows == 1, name, "one vector", "{batches} of {rows} x {len}");
        check_packed(name, raw).map(|()| address)
    }

    /// Refuses what only a loader that takes a group's own matrices and its own K could serve.
    pub(super) fn require_whole_rows(&self, name: &'static str) -> Result<(), Error> {
        let problem = &self.call.problem;
        let is_plain = !problem.a.indirect && !problem.b.indirect && self.blocks == 1;
        ensure!(
            is_plain && matches!(problem.grouping, Grouping::Batches | Grouping::Rows),
            name,
            "a product of matrices, batches or groups of rows",
            "arrays of pointers, diagonal blocks, or groups with their own K"
        );
        Ok(())
    }

    fn gathered(
        &mut self,
        Request { a, .. }: Request<'a>,
        rows: &RawView<'a>,
    ) -> Result<(), Error> {
        let (name, [count, stored, _]) = ("a.gather_rows", a.matrix.shape);
        self.call.problem.a_rows = self.list(name, rows)?;
        self.require_whole_rows(name)?;
        let count = a.scales.map_or(count, |scales| count.max(scales.shape[0]));
        let is_indirect = a.scales.is_some_and(|scales| scales.indirect().is_some());
        ensure!(count == 1 && !is_indirect, "a", "one matrix to gather from", "a batch of {count}");
        ensure!(stored < SIZE_LIMIT, "a", "fewer than {SIZE_LIMIT} rows", "{stored}");
        // The loader multiplies a row's number by a stride of 32 bits.
        let k = self.call.problem.depth;
        ensure!(k < 1 << 29, "a", "fewer than 2^29 columns, to gather its rows", "{k}");
        ensure!(stored > 0 || self.call.problem.rows == 0, "a", "a row to gather", "none");
        self.call.problem.a.extent = stored as u32;
        Ok(())
    }

    /// Takes the gate order and the diagonal blocks, which the other checks depend on.
    fn arrangement(&mut self, Request { a, b, arguments }: Request<'a>) -> Result<(), Error> {
        let (mut gate, mut blocks) = (None, None);
        for (operand, argument) in self.description.operands.iter().zip(arguments) {
            let name = operand.name;
            match (operand.ty.kind, argument) {
                (Kind::Gate, &Argument::Gate(order)) => {
                    let first = *gate.get_or_insert(order);
                    ensure!(order == first, name, "{first:?}, like the other gate", "{order:?}");
                }
                (Kind::DiagonalBlocks, &Argument::Count(count)) => {
                    let first = *blocks.get_or_insert(count);
                    ensure!(count == first, name, "{first}, like the other count", "{count}");
                    let (m, n) = (a.matrix.shape[1], b.matrix.shape[1]);
                    ensure!(
                        (1..=MAX_GROUPS).contains(&count) && m % count == 0 && n % count == 0,
                        name,
                        "1 to {MAX_GROUPS} blocks that divide M = {m} and N = {n}",
                        "{count}"
                    );
                    ensure!(
                        count == 1
                            || (a.groups.is_none() && a.valid_rows.is_none() && a.scales.is_none()),
                        name,
                        "diagonal blocks of plain matrices",
                        "groups, valid rows or block scales on `a`"
                    );
                }
                _ => {}
            }
        }
        self.call.problem.gate = gate.unwrap_or_default();
        self.blocks = blocks.unwrap_or(1);
        Ok(())
    }

    fn sizes(&mut self, a: &RawInput<'a>, b: &RawView<'a>) -> Result<(), Error> {
        let ([_, m, k], [_, n, b_depth]) = (a.matrix.shape, b.shape);
        let m = a.gathered.map_or(m, |rows| rows.shape[2]);
        self.set_sizes(m, n, k)?;
        // A packed B has a check of its own.
        let fits = b_depth == k || self.description.inputs.1.code_bits() != 0;
        ensure!(fits, "b", "N x K with the K = {k} of `a`", "{n} x {b_depth}");
        Ok(())
    }

    pub(super) fn set_sizes(&mut self, m: usize, n: usize, k: usize) -> Result<(), Error> {
        let needs = &self.description.needs;
        let n_limit = if needs.pairing == Pairing::Doubled { SIZE_LIMIT / 2 } else { SIZE_LIMIT };
        ensure!(m < SIZE_LIMIT, "a", "fewer than {SIZE_LIMIT} rows", "{m}");
        ensure!(k < SIZE_LIMIT, "a", "fewer than {SIZE_LIMIT} columns", "{k}");
        ensure!(n < n_limit, "b", "fewer than {n_limit} rows", "{n}");
        let (m, n) = (m / self.blocks, n / self.blocks);
        let gated = needs.pairing == Pairing::Gated;
        ensure!(!gated || n % 2 == 0, "b", "an even number of rows, gates and ups", "{n}");
        let most = needs.span << u8::from(gated);
        ensure!(
            !needs.whole_row || n <= most,
            "b",
            "at most {most} rows, as the epilogue works on whole rows of the product",
            "{n}"
        );
        let problem = &mut self.call.problem;
        (problem.rows, problem.depth, problem.gated) = (m as u32, k as u32, gated);
        problem.cols = (n >> u8::from(gated)) as u32;
        Ok(())
    }

    fn groups(&mut self, Request { a, b, arguments }: Request<'a>) -> Result<(), Error> {
        let (name, count) = match &a.groups {
            Some((grouping, sizes)) => self.group_sizes(*grouping, sizes)?,
            None if self.blocks > 1 => ("a", self.blocks),
            None => {
                let operands = self.description.operands.iter().zip(arguments);
                let outputs = operands.filter_map(|(operand, argument)| match argument {
                    Argument::Write(view) | Argument::Reduce { view, .. } => {
                        Some((operand.name, view.shape[0]))
                    }
                    _ => None,
                });
                let inputs = [("a", a.matrix.shape[0]), ("b", b.matrix.shape[0])];
                inputs.into_iter().chain(outputs).find(|view| view.1 != 1).unwrap_or(("a", 1))
            }
        };
        ensure!(count <= MAX_GROUPS, name, "at most {MAX_GROUPS} batches or groups", "{count}");
        self.call.problem.groups = count as u32;
        Ok(())
    }

    /// Gives the name of `sizes` and the number of groups.
    fn group_sizes(
        &mut self,
        grouping: Grouping,
        sizes: &RawView<'a>,
    ) -> Result<(&'static str, usize), Error> {
        let [batches, rows, cols] = sizes.shape;
        let (name, count, fits, shape) = match grouping {
            Grouping::Rows => ("a.row_groups", cols, rows == 1, "one vector"),
            Grouping::Depth => ("a.depth_groups", cols, rows == 1, "one vector"),
            Grouping::Shapes => ("a.group_shapes", rows, cols == 3, "one matrix of 3 columns"),
            Grouping::Batches => return Err(Error::argument("a", "no sizes for batches", "some")),
        };
        self.call.problem.sizes = self.place(name, sizes, SIZES, false)?.address;
        self.call.problem.grouping = grouping;
        ensure!(batches == 1 && fits, name, "{shape}", "{batches} of {rows} x {cols}");
        check_packed(name, sizes)?;
        Ok((name, count))
    }

    fn input(
        &mut self,
        name: &'static str,
        raw: &RawView<'a>,
        dtype: DType,
        follows: Follows,
    ) -> Result<View, Error> {
        let mut view = self.place(name, raw, TypeSet::One(dtype), false)?;
        self.require_one_if_along_k(name, raw)?;
        self.check_batches(name, raw, follows)?;
        self.split_into_blocks(&mut view, raw, 1);
        Ok(view)
    }

    fn require_one_if_along_k(&self, name: &'static str, raw: &RawView<'a>) -> Result<(), Error> {
        let (count, is_direct) = (raw.shape[0], raw.indirect().is_none());
        ensure!(
            self.call.problem.grouping != Grouping::Depth || (count == 1 && is_direct),
            name,
            "one matrix, which the groups divide along K",
            "a batch of {count}"
        );
        Ok(())
    }

    fn scales(&mut self, a: &RawInput<'a>, b: &RawInput<'a>) -> Result<(), Error> {
        let wanted = self.description.block_scaled;
        for (name, input) in [("a", a), ("b", b)] {
            let [expected, found] =
                [wanted, !wanted].map(|has| if has { "with" } else { "without" });
            let fits = input.scales.is_some() == wanted;
            ensure!(fits, name, "an input {expected} block scales", "one {found} them");
        }
        let (Some(scale_a), Some(scale_b)) = (&a.scales, &b.scales) else { return Ok(()) };
        for (name, scales) in [("a.block_scaled", scale_a), ("b.block_scaled", scale_b)] {
            self.require_one_if_along_k(name, scales)?;
        }
        let block = SCALE_DEPTH as usize;
        let ([_, m, k], n) = (a.matrix.shape, b.matrix.shape[1]);
        let (steps, blocks) = (k.div_ceil(block), n.div_ceil(block));

        let (name, [_, rows, cols]) = ("a.block_scaled", scale_a.shape);
        self.call.problem.scale_a = self.place(name, scale_a, SCALES, false)?;
        ensure!((rows, cols) == (m, steps), name, "{m} x {steps} scales", "{rows} x {cols}");
        self.check_batches(name, scale_a, Follows::Rows)?;

        let (name, [_, rows, cols]) = ("b.block_scaled", scale_b.shape);
        self.call.problem.scale_b = self.place(name, scale_b, SCALES, false)?;
        ensure!(
            (rows == blocks || rows == n) && cols == steps,
            name,
            "{blocks} x {steps} or {n} x {steps} scales",
            "{rows} x {cols}"
        );
        self.call.problem.scale_b_shift = if rows == blocks { block.ilog2() as u8 } else { 0 };
        self.check_batches(name, scale_b, Follows::Cols)
    }
}
