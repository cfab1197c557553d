//! Weights of 4 or 8 bits, for a product whose A is `bf16` or `f16`.

mod quantized;

pub use quantized::{CheckpointLayout, QuantizedMatrix};

use crate::error::ensure;
use crate::input::RawInput;
use crate::{Backend, Buffer, Error, Input};
use evt_core::element::Element;
use evt_kernels::spec::packed::{place_of, row_words, scale_word};
use rayon::prelude::*;

/// A B of `W4` or `W8`, in the layout that the kernels read. Pass `&weight` as a call's `b`.
///
/// The product is that of `(code - zero point) * scale`, with the scale and then that weight rounded to
/// A's type. It takes batches, groups of rows and gathered rows, but no other groups.
pub struct PackedWeight<W, S> {
    count: usize,
    shape: [usize; 2],
    groups: usize,
    codes: Buffer<W, S>,
    /// Each group's words lie together, and start on 16 bytes.
    scales: Buffer<i32, S>,
    order: Option<Buffer<i32, S>>,
}

impl<W: Element, S> PackedWeight<W, S> {
    /// Packs one matrix, or one for each batch or expert, into the back end's memory.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] if there is none, or if they differ in shape, groups or order of columns.
    pub fn new(
        backend: &impl Backend<Space = S>,
        matrices: &[QuantizedMatrix<W>],
    ) -> Result<Self, Error> {
        let Some(first) = matrices.first() else {
            return Err(Error::argument("matrices", "at least one", "none"));
        };
        for other in matrices {
            let (expected, found) = (first.shape[0], other.shape[0]);
            ensure!(found == expected, "matrices", "{expected} rows in each", "{found}");
            first.require_columns_of(other)?;
        }
        let ([rows, cols], bits) = (first.shape, W::DTYPE.code_bits());
        // The kernels take groups of a power of two, so any other repeats its scale.
        let group =
            if first.group_size >= cols { cols } else { 1 << first.group_size.trailing_zeros() };
        let (groups, words) = (cols.div_ceil(group), row_words(cols, bits));
        let mut codes = vec![0u32; matrices.len() * rows * words];
        codes.par_chunks_mut(words).enumerate().for_each(|(row, words)| {
            for (col, &code) in matrices[row / rows].row(row % rows).iter().enumerate() {
                let (word, bit) = place_of(col, bits);
                words[word] |= u32::from(code) << bit;
            }
        });
        let padded = rows.next_multiple_of(4);
        let word = |at: usize| {
            let (matrix, row) = (&matrices[at / padded / groups], (at % padded).min(rows - 1));
            let (scale, zero_point) = matrix.scale(row, at / padded % groups * group);
            scale_word(scale, zero_point).cast_signed()
        };
        Ok(Self {
            count: matrices.len(),
            shape: first.shape,
            groups,
            codes: backend.upload(bytemuck::cast_slice(&codes))?,
            scales: backend
                .upload(&Vec::from_iter((0..matrices.len() * groups * padded).map(word)))?,
            order: first.order.as_ref().map(|order| backend.upload(order)).transpose()?,
        })
    }
}

impl<'a, W: Element, S> From<&'a PackedWeight<W, S>> for Input<'a, W, S> {
    fn from(weight: &'a PackedWeight<W, S>) -> Self {
        let PackedWeight { count, shape: [rows, cols], groups, .. } = *weight;
        let (words, padded) = (row_words(cols, W::DTYPE.code_bits()), rows.next_multiple_of(4));
        let codes = weight.codes.matrix(rows, words).batched(count, rows * words);
        let scales = weight.scales.matrix(rows, groups).with_strides(1, padded);
        Self::from_raw(RawInput {
            scales: Some(scales.batched(count, groups * padded).into_raw()),
            order: weight.order.as_ref().map(|order| order.vector().into_raw()),
            depth: Some(cols),
            ..RawInput::new(codes.into_raw())
        })
    }
}

impl<W: Element, S> std::fmt::Debug for PackedWeight<W, S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { count, shape: [rows, cols], .. } = self;
        write!(formatter, "PackedWeight of {count} x {rows} x {cols} {}", W::DTYPE)
    }
}
