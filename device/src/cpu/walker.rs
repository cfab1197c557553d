//! The only part of the CPU back end that is compiled for each epilogue: the walk of its tree.

use super::reductions::{Folder, Folds, pack, unpack};
use super::tile::Tile;
use evt_core::__private::{
    Backend, Bindings, Kind, MAX_FIELDS, MAX_OPERANDS, Needs, Operand, OperandVisitor, Permit,
    Scope, Signature,
};
use evt_core::element::{Element, Number, Stored, Value};
use evt_core::fold::Fold;
use evt_core::node::Fragment;
use evt_core::operand::GateOrder;
use std::marker::PhantomData;

/// An epilogue's code for the CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walker {
    pub(super) walk: fn(&mut Tile<'_>),
    pub(super) folds: fn() -> Folds,
}

impl Walker {
    pub fn of<E: Signature>() -> Self {
        // Only the branch that is taken is compiled.
        let walk = if const { E::NEEDS.span <= E::NEEDS.pairing.narrow_len(64) } {
            walk::<E, 64>
        } else if const { E::NEEDS.span <= E::NEEDS.pairing.narrow_len(256) } {
            walk::<E, 256>
        } else {
            walk::<E, 512>
        };
        Self { walk, folds: folds::<E> }
    }
}

fn walk<E: Signature, const N: usize>(tile: &mut Tile<'_>) {
    let mut scope = Scope::default();
    tile.for_each_fragment(N, &mut |tile| {
        E::evaluate(&mut Visit::<E, N> { tile, scope: &mut scope, epilogue: PhantomData });
    });
}

fn folds<E: Signature>() -> Folds {
    struct Collector(Folds);

    impl OperandVisitor for Collector {
        #[inline(always)]
        fn visit<O: Operand, const INDEX: usize>(&mut self) {
            if const { O::TYPE.kind.is_reduction() } {
                self.0[INDEX] = Some(Folder::of::<O::Fold>());
            }
        }
    }

    let mut collector = Collector([None; MAX_OPERANDS]);
    E::for_each_operand(&mut collector);
    collector.0
}

/// One fragment of a tile.
struct Visit<'v, 't, E, const N: usize> {
    tile: &'v mut Tile<'t>,
    scope: &'v mut Scope<N>,
    epilogue: PhantomData<E>,
}

/// The fragment whose words, row after row, `fill` writes.
fn filled<const N: usize>(fill: &dyn Fn(&mut [u32])) -> Fragment<u32, N> {
    let mut words = [[0; N]; 2];
    fill(words.as_flattened_mut());
    Fragment::from_fn(|r, i| words[r][i])
}

fn store<V: Number, const N: usize>(tile: &mut Tile<'_>, index: usize, values: &Fragment<V, N>) {
    let words = values.map(Value::to_word);
    tile.store(index, [words[0], words[1]].as_flattened(), V::IS_INTEGER);
}

/// Folds the elements of one part, which starts at element `first` of each row.
fn reduce<F: Fold, const N: usize>(
    tile: &mut Tile<'_>,
    (index, per_col): (usize, bool),
    (part, first): (usize, usize),
    values: &Fragment<F::Input, N>,
) {
    let (rows, cols) = tile.inside();
    let states = tile.states(index, per_col, part).iter_mut();
    if per_col {
        for (state, i) in states.zip(first..first + cols) {
            *state = pack(F::push_all(unpack(state), &[values[0][i], values[1][i]][..rows]));
        }
    } else {
        for (state, r) in states.zip(0..rows) {
            let here = F::push_all(F::IDENTITY, &values[r][first..first + cols]);
            *state = pack(F::merge(unpack(state), here));
        }
    }
}

impl<E, const N: usize> Bindings for Visit<'_, '_, E, N> {
    fn is_present(&self, index: usize) -> bool {
        self.tile.is_present(index)
    }

    fn words(&self, index: usize) -> [u32; MAX_FIELDS] {
        self.tile.words(index)
    }
}

impl<E: Signature, const N: usize> Backend<N> for Visit<'_, '_, E, N> {
    const NEEDS: Needs = E::NEEDS;
    const ROW_SHARERS: usize = 1;

    fn group_index(&self) -> u32 {
        self.tile.group_index()
    }

    fn row_index(&self, r: usize) -> u32 {
        self.tile.corner().0 + r as u32
    }

    fn narrow_col(&self, i: usize) -> u32 {
        self.tile.corner().1 + i as u32
    }

    fn narrow_cols(&self) -> u32 {
        self.tile.group_cols()
    }

    fn gate_order(&self) -> GateOrder {
        self.tile.gate_order()
    }

    fn merge_across_row<T: bytemuck::Pod>(&self, _: Permit, value: T, _: impl Fn(T, T) -> T) -> T {
        value
    }

    fn scope(&mut self, _: Permit) -> &mut Scope<N> {
        self.scope
    }

    fn repeat_edges(
        &self,
        _: Permit,
        parts: usize,
        mut words: Fragment<u32, N>,
    ) -> Fragment<u32, N> {
        for r in 0..2 {
            self.tile.repeat_last_col(parts, &mut words[r]);
        }
        if self.tile.inside().0 == 1 {
            words[1] = words[0];
        }
        words
    }

    fn accumulator<V: Number>(&self, _: Permit) -> Fragment<u32, N> {
        filled(&|words| self.tile.accumulator(V::IS_INTEGER, words))
    }

    fn scalar<O: Operand>(&self, _: Permit, index: usize) -> u64 {
        self.tile.scalar(index)
    }

    fn per_row<O: Operand>(&self, _: Permit, index: usize) -> [u32; 2] {
        self.tile.per_row(index)
    }

    fn per_col<O: Operand>(&self, _: Permit, index: usize) -> [u32; N] {
        let mut words = [0; N];
        self.tile.per_col(index, &mut words);
        words
    }

    fn load<O: Operand, T: Stored>(&self, _: Permit, index: usize) -> Fragment<u32, N> {
        filled(&|words| self.tile.load(index, words))
    }

    fn lookup<O: Operand, T: Element>(
        &self,
        _: Permit,
        index: usize,
        row: i32,
        col: u32,
    ) -> Option<u32> {
        self.tile.lookup(index, row, col)
    }

    fn store<O: Operand, T: Element, V: Number>(
        &mut self,
        _: Permit,
        index: usize,
        values: &Fragment<V, N>,
    ) {
        store(self.tile, index, values);
    }

    fn store_item<O: Operand, T: Element, V: Number>(
        &mut self,
        _: Permit,
        index: usize,
        col: u32,
        values: [V; 2],
    ) {
        self.tile.store_item(index, col, values.map(Value::to_word), V::IS_INTEGER);
    }

    fn reduce<O: Operand>(
        &mut self,
        _: Permit,
        index: usize,
        parts: usize,
        values: &Fragment<<O::Fold as Fold>::Input, N>,
    ) {
        let (narrow, target) =
            (Self::PAIRING.narrow_len(N), (index, O::TYPE.kind == Kind::PerColOut));
        for part in 0..parts.min(N / narrow) {
            reduce::<O::Fold, N>(self.tile, target, (part, part * narrow), values);
        }
    }
}
