//! The only part of the CPU back end that is compiled for each epilogue: the walk of its tree.
//!
//! It sees a tile through [`Cursor`] alone, so a library that is compiled on demand needs no more of
//! evt than the GPU does.
#![cfg(not(target_arch = "nvptx64"))]
#![allow(missing_docs, reason = "public only for the back ends")]

use crate::element::{Element, Number, Stored, Value};
use crate::fold::Fold;
use crate::node::Fragment;
use crate::node::backend::{Backend, Needs, Permit, Scope};
use crate::operand::GateOrder;
use crate::operand::signature::{
    Bindings, Kind, MAX_FIELDS, MAX_OPERANDS, Operand, OperandVisitor, Signature,
};
use core::marker::PhantomData;

/// Where a fragment lies.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub group: u32,
    /// Its first row and its first narrow column.
    pub corner: (u32, u32),
    /// How many of its rows, and of each part's columns, lie inside the group.
    pub inside: (usize, usize),
    pub group_cols: u32,
    pub gate: GateOrder,
}

/// A tile's operands, at the fragment that is being visited. Words come row after row.
pub trait Cursor: Bindings {
    /// Calls `visit` on each fragment of `len` elements in a row.
    fn for_each_fragment(&mut self, len: usize, visit: &mut dyn FnMut(&mut dyn Cursor, Frame));
    /// The words of `i32`s if `integer`, and else of `f32`s.
    fn accumulator(&self, integer: bool, words: &mut [u32]);
    fn scalar(&self, index: usize) -> u64;
    fn per_row(&self, index: usize) -> [u32; 2];
    fn per_col(&self, index: usize, words: &mut [u32]);
    /// Fills the places past the edge in the first `parts` parts of one row.
    fn repeat_last_col(&self, parts: usize, words: &mut [u32]);
    /// A matrix that is updated in place gives what it held before, even after the store.
    fn load(&self, index: usize, words: &mut [u32]);
    fn lookup(&self, index: usize, row: i32, col: u32) -> Option<u32>;
    fn store(&mut self, index: usize, words: &[u32], integer: bool);
    fn store_item(&mut self, index: usize, item: u32, words: [u32; 2], integer: bool);
    /// A reduction's states from the fragment's first row on or, if `per_col`, from the first
    /// column of one of its parts.
    fn states(&mut self, index: usize, per_col: bool, part: usize) -> &mut [State];
}

/// Any fold's state, in the first words.
pub type State = [u32; 4];

fn pack<S: bytemuck::Pod>(state: S) -> State {
    let mut words = [0; 4];
    bytemuck::bytes_of_mut(&mut words)[..size_of::<S>()]
        .copy_from_slice(bytemuck::bytes_of(&state));
    words
}

fn unpack<S: bytemuck::Pod>(words: &State) -> S {
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(words)[..size_of::<S>()])
}

/// A [`Fold`] with its types erased.
#[derive(Clone, Copy)]
pub struct Folder {
    pub identity: State,
    pub merge: fn(State, State) -> State,
    pub finish: fn(State) -> u32,
    pub integer: bool,
}

/// Each reduction's fold, at its operand's index.
pub type Folds = [Option<Folder>; MAX_OPERANDS];

impl Folder {
    fn of<F: Fold>() -> Self {
        Self {
            identity: pack(F::IDENTITY),
            merge: |a, b| pack(F::merge(unpack(&a), unpack(&b))),
            finish: |state| F::finish(unpack(&state)).to_word(),
            integer: F::Output::IS_INTEGER,
        }
    }
}

/// An epilogue's code for the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Walker {
    pub walk: fn(&mut dyn Cursor),
    pub folds: fn() -> Folds,
}

impl Walker {
    pub fn of<E: Signature>() -> Self {
        // Only the branch that is taken is compiled.
        let walk = if const { E::NEEDS.span.is_multiple_of(96) } {
            walk::<E, 192>
        } else if const { E::NEEDS.span <= E::NEEDS.pairing.narrow_len(64) } {
            walk::<E, 64>
        } else if const { E::NEEDS.span <= E::NEEDS.pairing.narrow_len(256) } {
            walk::<E, 256>
        } else {
            walk::<E, 512>
        };
        Self { walk, folds: folds::<E> }
    }
}

fn walk<E: Signature, const N: usize>(tile: &mut dyn Cursor) {
    let mut scope = Scope::default();
    tile.for_each_fragment(N, &mut |tile, frame| {
        E::evaluate(&mut Visit::<E, N> { tile, frame, scope: &mut scope, epilogue: PhantomData });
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
struct Visit<'v, E, const N: usize> {
    tile: &'v mut dyn Cursor,
    frame: Frame,
    scope: &'v mut Scope<N>,
    epilogue: PhantomData<E>,
}

/// The fragment whose words, row after row, `fill` writes.
fn filled<const N: usize>(fill: &dyn Fn(&mut [u32])) -> Fragment<u32, N> {
    let mut words = [[0; N]; 2];
    fill(words.as_flattened_mut());
    Fragment::from_fn(|r, i| words[r][i])
}

fn store<V: Number, const N: usize>(tile: &mut dyn Cursor, index: usize, values: &Fragment<V, N>) {
    let words = values.map(Value::to_word);
    tile.store(index, [words[0], words[1]].as_flattened(), V::IS_INTEGER);
}

/// Folds the elements of one part, which starts at element `first` of each row.
fn reduce<F: Fold, const N: usize>(
    tile: &mut dyn Cursor,
    (rows, cols): (usize, usize),
    (index, per_col): (usize, bool),
    (part, first): (usize, usize),
    values: &Fragment<F::Input, N>,
) {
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

impl<E, const N: usize> Bindings for Visit<'_, E, N> {
    fn is_present(&self, index: usize) -> bool {
        self.tile.is_present(index)
    }

    fn words(&self, index: usize) -> [u32; MAX_FIELDS] {
        self.tile.words(index)
    }
}

impl<E: Signature, const N: usize> Backend<N> for Visit<'_, E, N> {
    const NEEDS: Needs = E::NEEDS;
    const ROW_SHARERS: usize = 1;

    fn group_index(&self) -> u32 {
        self.frame.group
    }

    fn row_index(&self, r: usize) -> u32 {
        self.frame.corner.0 + r as u32
    }

    fn narrow_col(&self, i: usize) -> u32 {
        self.frame.corner.1 + i as u32
    }

    fn narrow_cols(&self) -> u32 {
        self.frame.group_cols
    }

    fn gate_order(&self) -> GateOrder {
        self.frame.gate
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
        if self.frame.inside.0 == 1 {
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
            reduce::<O::Fold, N>(
                self.tile,
                self.frame.inside,
                target,
                (part, part * narrow),
                values,
            );
        }
    }
}
