//! Reading a table at places that the tree works out.

use super::{Fragment, Node, Profile, Site};
use crate::element::{Element, Number};
use crate::operand::Table;

/// `table[row, col]`, or zero outside the table.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Embedded)]
/// fn embedded(
///     acc: AccFetch, token: PerRow<AnyInt>, table: Table<f32, 2>, d: Out<f32>,
/// ) -> impl Epilogue {
///     (acc + Lookup::new(table, token, ColIndex)).store(d)
/// }
/// # evt::kernels! { KERNEL: Embedded, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let (token, table) = (VecRef::new(&[1, 7]), MatRef::new(&[0.0, 0.0, 100.0, 200.0], 2, 2));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Embedded::new(token, table, MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [101.0, 210.0, 2.0, 20.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Lookup<Row, Col, T, const COLS: usize> {
    table: Table<T, COLS>,
    row: Row,
    col: Col,
}

impl<Row, Col, T, const COLS: usize> Lookup<Row, Col, T, COLS> {
    /// Reads `table` where two nodes of `i32` say.
    #[inline(always)]
    pub fn new(table: Table<T, COLS>, row: Row, col: Col) -> Self {
        Self { table, row, col }
    }
}

impl<Row, Col, T, const COLS: usize> Node for Lookup<Row, Col, T, COLS>
where
    Row: Node<Value = i32>,
    Col: Node<Value = i32>,
    T: Element,
{
    type Value = T::Value;
    const PROFILE: Profile = Row::PROFILE.and(Col::PROFILE).costing(12);
    const NEVER_PANICS: bool = Row::NEVER_PANICS && Col::NEVER_PANICS;
    const IGNORES_ROW: bool = Row::IGNORES_ROW && Col::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<T::Value, N> {
        let (rows, cols) = (self.row.visit(site), self.col.visit(site));
        Fragment::from_fn(|r, i| {
            self.table.read(site, rows[r][i], cols[r][i].cast_unsigned()).unwrap_or(Number::ZERO)
        })
    }
}
