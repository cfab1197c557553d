//! A packed B, and what accompanies it.

use super::Checker;
use super::operands::Follows;
use crate::Error;
use crate::error::ensure;
use crate::input::RawInput;
use evt_core::__private::TypeSet;
use evt_core::element::DType;
use evt_kernels::spec::packed::{LEAST_GROUP, row_words};

impl<'a> Checker<'a> {
    /// Its codes have been placed. Their view is as many columns wide as a row has words, and its `extent`
    /// becomes that number.
    pub(super) fn packed(&mut self, a: &RawInput<'a>, b: &RawInput<'a>) -> Result<(), Error> {
        let (k, [_, n, words]) = (a.matrix.shape[2], b.matrix.shape);
        let bits = self.description.inputs.1.code_bits();
        self.require_whole_rows("b")?;
        ensure!(a.scales.is_none(), "a", "an input without block scales", "one with them");
        let Some(scales) = &b.scales else {
            return Err(Error::argument("b", "a packed weight", "codes without their scales"));
        };
        ensure!(
            b.depth.is_none_or(|depth| depth == k) && words == row_words(k, bits),
            "b",
            "a weight with the K = {k} of `a`",
            "one that was packed for another"
        );
        let view = &mut self.call.problem.b;
        let strides @ [batch_stride, row_stride, word_stride] = view.strides;
        let is_aligned = (view.address | batch_stride | row_stride).is_multiple_of(16);
        let are_apart = (n == 1 || row_stride != 0) && (batch_stride | row_stride) >> 40 == 0;
        ensure!(
            view.address == 0 || is_aligned && are_apart && word_stride == 4,
            "b",
            "codes in contiguous rows that start on 16 bytes, as they were packed",
            "the byte strides {strides:?}"
        );
        view.extent = words as u32;

        let (name, [_, rows, groups]) = ("b.scales", scales.shape);
        self.call.problem.scale_b = self.place(name, scales, TypeSet::One(DType::I32), false)?;
        let shift = (LEAST_GROUP.ilog2()..32).find(|shift| k.div_ceil(1 << shift) == groups);
        ensure!(
            rows == n && shift.is_some() && scales.indirect().is_none(),
            name,
            "{n} rows, with a column for each group of K = {k}",
            "{rows} x {groups}"
        );
        // A row's one group must also hold the k-block that reaches past its end.
        self.call.problem.group_shift = if groups > 1 { shift.unwrap_or(31) as u8 } else { 31 };
        self.check_batches(name, scales, Follows::Cols)?;

        if let Some(order) = &b.order {
            self.call.problem.a_cols = self.list("b.order", order)?;
            let [.., len] = order.shape;
            ensure!(len == k, "b.order", "{k} columns", "{len}");
        }
        Ok(())
    }
}
