//! A quantised matrix on the host, and the layouts in which checkpoints hold one.

use crate::Error;
use crate::check::SIZE_LIMIT;
use crate::error::ensure;
use evt_core::element::Element;
use evt_kernels::spec::packed::LEAST_GROUP;
use std::marker::PhantomData;

/// How a checkpoint packs the codes of an N x K weight with G groups into `i32`s, of P codes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckpointLayout {
    /// `qweight` is K/P x N, `scales` G x N, and `qzeros` G x N/P, each one less than its zero point.
    Gptq,
    /// The same, with the zero points as they are: `checkpoint_format` is `gptq_v2`.
    GptqV2,
    /// `qweight` is K x N/8, `scales` G x N and `qzeros` G x N/8, in the order of AWQ's `gemm` version.
    Awq,
    /// `weight_packed` is N x K/P, `weight_scale` N x G, and `weight_zero_point` N/P x G.
    CompressedTensors,
}

/// N x K codes of `W4` or `W8`, with a scale and a zero point for each group of a row's columns.
#[derive(Clone, Debug)]
pub struct QuantizedMatrix<W> {
    pub(super) shape: [usize; 2],
    pub(super) group_size: usize,
    codes: Vec<u8>,
    scales: Vec<(f32, u8)>,
    /// The checkpoint's column that each of these is, unless that is its own.
    pub(super) order: Option<Vec<i32>>,
    bits: PhantomData<W>,
}

fn require_len(name: &'static str, found: usize, [rows, cols]: [usize; 2]) -> Result<(), Error> {
    ensure!(found == rows * cols, name, "{rows} x {cols} elements", "{found}");
    Ok(())
}

impl<W: Element> QuantizedMatrix<W> {
    const BITS: usize = {
        assert!(W::DTYPE.code_bits() != 0, "a quantised matrix holds `W4` or `W8`");
        W::DTYPE.code_bits() as usize
    };

    /// Gives the groups in a row.
    fn check_sizes([rows, cols]: [usize; 2], group_size: usize) -> Result<usize, Error> {
        let fits = [rows, cols].iter().all(|side| (1..SIZE_LIMIT).contains(side));
        ensure!(fits, "shape", "sides from 1 to under {SIZE_LIMIT}", "{rows} x {cols}");
        ensure!(
            group_size >= cols || group_size > 0 && group_size.is_multiple_of(LEAST_GROUP as usize),
            "group_size",
            "a multiple of {LEAST_GROUP}, or all of K = {cols}",
            "{group_size}"
        );
        Ok(cols.div_ceil(group_size))
    }

    /// From a byte for each code, and N x G scales and zero points, all row by row. Without zero
    /// points, each is the middle code: 8 or 128.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] if a length does not fit the shape, if a code or a zero point has too many
    /// bits, or if `group_size` is neither a multiple of 32 nor at least K.
    pub fn from_codes<T: Element<Value = f32>>(
        shape: [usize; 2],
        group_size: usize,
        codes: &[u8],
        scales: &[T],
        zero_points: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let groups = [shape[0], Self::check_sizes(shape, group_size)?];
        require_len("codes", codes.len(), shape)?;
        require_len("scales", scales.len(), groups)?;
        let middle = vec![1 << (Self::BITS - 1); scales.len()];
        let zero_points = zero_points.unwrap_or(&middle);
        require_len("zero_points", zero_points.len(), groups)?;
        for (name, values) in [("codes", codes), ("zero_points", zero_points)] {
            let most = values.iter().copied().max().unwrap_or(0);
            let bits = Self::BITS;
            ensure!(usize::from(most) >> bits == 0, name, "numbers of {bits} bits", "{most}");
        }
        let scales = scales.iter().map(|scale| scale.to_f32()).zip(zero_points.iter().copied());
        let (codes, scales, group_size) =
            (codes.to_vec(), scales.collect(), group_size.min(shape[1]));
        Ok(Self { shape, group_size, codes, scales, order: None, bits: PhantomData })
    }

    /// From a checkpoint's three tensors, each row by row. `shape` is N and K.
    ///
    /// # Errors
    ///
    /// As [`from_codes`](Self::from_codes), and for AWQ with `W8`.
    pub fn from_checkpoint<T: Element<Value = f32>>(
        layout: CheckpointLayout,
        shape: [usize; 2],
        group_size: usize,
        codes: &[i32],
        scales: &[T],
        zero_points: Option<&[i32]>,
    ) -> Result<Self, Error> {
        use CheckpointLayout::*;
        let ([n, k], groups) = (shape, Self::check_sizes(shape, group_size)?);
        ensure!(layout != Awq || Self::BITS == 4, "layout", "one of 8 bits", "AWQ's, which has 4");
        // Whether the rows of N run across each tensor, and whether a word's codes run along N.
        let (is_transposed, codes_along_n) = (layout != CompressedTensors, layout == Awq);
        let unpack = |name, words: &[i32], cols: usize, along_n: bool| {
            let per_word = 32 / Self::BITS;
            let [down, across] = if along_n { [per_word, 1] } else { [1, per_word] };
            let sides = [n.div_ceil(down), cols.div_ceil(across)];
            require_len(
                name,
                words.len(),
                if is_transposed { [sides[1], sides[0]] } else { sides },
            )?;
            let code = |at: usize| {
                let (row, col) = (at / cols, at % cols);
                let (i, j, place) = (row / down, col / across, row % down + col % across);
                let word = words[if is_transposed { j * sides[0] + i } else { i * sides[1] + j }];
                // AWQ has a word's even rows first.
                let place = if layout == Awq { place / 2 + place % 2 * 4 } else { place };
                (word >> (place * Self::BITS)) as u8 & u8::MAX >> (8 - Self::BITS)
            };
            Ok::<_, Error>(Vec::from_iter((0..n * cols).map(code)))
        };
        let codes = unpack("codes", codes, k, codes_along_n)?;
        let mut zeros = zero_points.map(|x| unpack("zero_points", x, groups, true)).transpose()?;
        for zero in zeros.iter_mut().flatten().filter(|_| layout == Gptq) {
            *zero = zero.wrapping_add(1) & u8::MAX >> (8 - Self::BITS);
        }
        require_len("scales", scales.len(), [n, groups])?;
        let scale =
            |at: usize| scales[if is_transposed { at % groups * n + at / groups } else { at }];
        let scales = Vec::from_iter((0..scales.len()).map(scale));
        Self::from_codes(shape, group_size, &codes, &scales, zeros.as_deref())
    }

    /// Gives each column the group that `g_idx` says, as checkpoints in activation order need. Unless those
    /// are the columns' own, each call first copies A in their order.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] unless there is one for each column, and each group has its usual size.
    pub fn g_idx(mut self, g_idx: &[i32]) -> Result<Self, Error> {
        let cols = self.shape[1];
        require_len("g_idx", g_idx.len(), [1, cols])?;
        ensure!(self.order.is_none(), "g_idx", "one for a matrix", "a second");
        let mut order = Vec::from_iter(0..cols);
        order.sort_by_key(|&col| g_idx[col]);
        let size = self.group_size;
        let is_even = order.iter().enumerate().all(|(at, &col)| g_idx[col] as usize == at / size);
        ensure!(is_even, "g_idx", "{size} columns in each group but the last", "others");
        if !order.is_sorted() {
            let rows = self.codes.chunks(cols);
            self.codes = rows.flat_map(|row| order.iter().map(|&col| row[col])).collect();
            self.order = Some(order.into_iter().map(|col| col as i32).collect());
        }
        Ok(self)
    }

    /// This matrix with the rows of another below it, such as gates and then ups.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] if they differ in K, groups or order of columns.
    pub fn concatenate(mut self, below: &Self) -> Result<Self, Error> {
        self.require_columns_of(below)?;
        self.shape[0] += below.shape[0];
        self.codes.extend(&below.codes);
        self.scales.extend(&below.scales);
        Ok(self)
    }

    pub(super) fn require_columns_of(&self, other: &Self) -> Result<(), Error> {
        let [own, found] =
            [self, other].map(|x| format!("K = {} in groups of {}", x.shape[1], x.group_size));
        ensure!(own == found, "matrices", "{own} in each", "{found}");
        ensure!(self.order == other.order, "matrices", "the same `g_idx` in each", "another");
        Ok(())
    }

    pub(super) fn row(&self, row: usize) -> &[u8] {
        &self.codes[row * self.shape[1]..][..self.shape[1]]
    }

    /// The scale and the zero point of an element.
    pub(super) fn scale(&self, row: usize, col: usize) -> (f32, u8) {
        self.scales[row * self.shape[1].div_ceil(self.group_size) + col / self.group_size]
    }
}
