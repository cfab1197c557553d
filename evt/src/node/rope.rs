//! Rotary position embedding.

use super::backend::require_needs;
use super::{Fragment, Node, Profile, Site};
use crate::element::Element;
use crate::math::fma;
use crate::operand::Table;
use crate::{Parameter, audit};
use core::ops::Range;

/// Which columns a [`Rope`] node rotates, in heads of `HEAD` columns, and how they pair up.
#[derive(Clone, Copy, Debug, Parameter)]
#[parameter(check = Self::is_whole_heads)]
#[non_exhaustive]
pub struct Rotary<const HEAD: usize> {
    /// The first column that is rotated; a multiple of `HEAD`.
    pub start: u32,
    /// The column after the last; a multiple of `HEAD`.
    pub end: u32,
    /// Whether pair `j` of a head is its columns `2 j` and `2 j + 1`, or `j` and `j + HEAD / 2`.
    pub adjacent: bool,
}

impl<const HEAD: usize> Rotary<HEAD> {
    /// Pairs each head's first half with its second, as Llama and GPT-NeoX checkpoints expect.
    pub const fn split_halves(columns: Range<u32>) -> Self {
        Self { start: columns.start, end: columns.end, adjacent: false }
    }

    /// Pairs neighbouring columns, as GPT-J checkpoints expect.
    pub const fn adjacent_pairs(columns: Range<u32>) -> Self {
        Self { adjacent: true, ..Self::split_halves(columns) }
    }

    fn is_whole_heads(&self) -> Result<(), &'static str> {
        let aligned = [self.start, self.end].iter().all(|col| col.is_multiple_of(HEAD as u32));
        let valid = aligned && self.start <= self.end;
        if valid { Ok(()) } else { Err("a `start` and an `end` that enclose whole heads") }
    }
}

/// Rotates pairs of `X`'s columns: `(x, y)` becomes `(x cos - y sin, y cos + x sin)`.
///
/// `P` gives each row's position, which is a row of the table: `HEAD / 2` cosines and then as many
/// sines. `HEAD` is 96, 192 or a power of two from 16 to 256. A position outside the table gives NaN,
/// and so does a head that the matrix's edge cuts short. `X` may not be the input of a gate.
/// [`head_size`](Rope::head_size) makes heads wider than the table.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Rotated)]
/// fn rotated(
///     acc: AccFetch,
///     position: PerRow<AnyInt>,
///     table: Table<f32, 16>,
///     rotary: Rotary<16>,
///     d: Out<f32>,
/// ) -> impl Epilogue {
///     Rope::new(acc, position, table, rotary).store(d)
/// }
/// # evt::kernels! { KERNEL: Rotated, inputs = (i8, i8) }
///
/// // acc is one row of ones.
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8; 16], 16, 1));
/// // Position 0 turns each pair by a right angle.
/// let cos_sin = [[0.0; 8], [1.0; 8]];
/// let table = MatRef::new(cos_sin.as_flattened(), 1, 16);
/// let (rotary, mut d) = (Rotary::split_halves(0..16), [0.0; 16]);
/// KERNEL.run(&Cpu, a, b, Rotated::new(0, table, rotary, MatMut::new(&mut d, 1, 16)))?;
/// assert_eq!(d, [[-1.0; 8], [1.0; 8]].as_flattened());
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Rope<X, P, T, const HEAD: usize> {
    input: X,
    positions: P,
    cos_sin: Table<T, HEAD>,
    rotary: Rotary<HEAD>,
    head_size: Option<u32>,
}

impl<X, P, T, const HEAD: usize> Rope<X, P, T, HEAD> {
    /// Rotates the columns of `input` that `rotary` names, by row `positions` of `cos_sin`.
    #[inline(always)]
    pub fn new(input: X, positions: P, cos_sin: Table<T, HEAD>, rotary: Rotary<HEAD>) -> Self {
        Self { input, positions, cos_sin, rotary, head_size: None }
    }

    /// Partial rotation: heads have this many columns, of which only the first `HEAD` are rotated.
    /// `None` means `HEAD`.
    ///
    /// A call is refused unless it is a multiple of `HEAD`, and the rotated range is whole heads.
    #[inline(always)]
    pub fn head_size(self, columns: impl Into<Option<u32>>) -> Self {
        let head_size = columns.into();
        audit::record(|audit| {
            let Some(size) = head_size else { return };
            let cols = audit.cols;
            let mut require = |holds: bool, expected, bound: u32| {
                audit.require(holds, "head_size", expected, bound.into(), size.into());
            };
            let is_whole = size != 0 && size.is_multiple_of(HEAD as u32);
            require(is_whole, "a positive multiple of the table's width", HEAD as u32);
            let Rotary { start, end, .. } = self.rotary;
            require(start.is_multiple_of(size), "a divisor of the first rotated column", start);
            let end = end.min(cols);
            require(end.is_multiple_of(size), "a divisor of where the rotated columns end", end);
        });
        Self { head_size, ..self }
    }
}

/// The column, within its head, of element `i` of the run that starts at element `first`.
#[inline(always)]
fn col_in_head<const HEAD: usize, const N: usize>(
    site: &impl Site<N>,
    of: Profile,
    first: usize,
    i: usize,
) -> u32 {
    let col = site.col(of, first + i);
    if HEAD.is_power_of_two() {
        return col % HEAD as u32;
    }
    // A run starts in its head's first eight columns. The rest is then a constant, where a remainder
    // would cost each element a division, and its reads an address of their own.
    let start = site.col(of, first);
    start % 8 + col.wrapping_sub(start)
}

impl<X, P, T, const HEAD: usize> Node for Rope<X, P, T, HEAD>
where
    X: Node<Value = f32>,
    P: Node<Value = i32>,
    T: Element<Value = f32>,
{
    type Value = f32;
    const PROFILE: Profile = {
        assert!(HEAD >= 16, "a head has at least 16 columns");
        X::PROFILE.and(P::PROFILE).spanning(HEAD).costing(12)
    };
    const NEVER_PANICS: bool = X::NEVER_PANICS && P::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW && P::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        require_needs(self, site);
        let (mut x, positions) = (self.input.visit(site), self.positions.visit(site));
        let (run, columns) = (site.run(HEAD), HEAD as u32);
        for head in 0..site.len(Self::PROFILE) / run {
            let first = head * run;
            let start = site.col(Self::PROFILE, first) / columns * columns;
            let whole = start + columns <= site.cols(Self::PROFILE);
            let position = |r: usize| if whole { positions[r][first] } else { -1 };
            let starts_head = self.head_size.is_none_or(|size| start.is_multiple_of(size));
            let in_range = (self.rotary.start..self.rotary.end).contains(&start);
            if !(in_range & starts_head) {
                continue;
            }
            // One NaN factor spoils both results.
            let mut rotate = |r: usize, [i, j]: [usize; 2], cos: Option<f32>, sin: f32| {
                let (cos, i, j) = (cos.unwrap_or(f32::NAN), first + i, first + j);
                (x[r][i], x[r][j]) =
                    (fma(x[r][i], cos, -x[r][j] * sin), fma(x[r][j], cos, x[r][i] * sin));
            };
            // Each layout has a loop of its own, so that every index is known at compile time.
            if self.rotary.adjacent {
                for at in 0..run {
                    let (r, i) = (at / (run / 2), at % (run / 2) * 2);
                    let angle = col_in_head::<HEAD, N>(site, Self::PROFILE, first, i) / 2;
                    let read = |col| self.cos_sin.read(site, position(r), col);
                    rotate(r, [i, i + 1], read(angle), read(angle + columns / 2).unwrap_or(0.0));
                }
            } else {
                let read = |r| self.cos_sin.read_row(site, position(r));
                let rows = [read(0), read(1)];
                for at in 0..run {
                    let (r, i) = (at / (run / 2), at % (run / 2));
                    let (factor, j) = (|i: usize| f32::from_bits(rows[r].0[i]), i + run / 2);
                    rotate(r, [i, j], rows[r].1.then_some(factor(i)), factor(j));
                }
            }
        }
        x
    }
}
