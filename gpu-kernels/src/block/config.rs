//! What a kernel knows at compile time.

use super::Context;
use crate::instance::{Description, Instance};
use crate::isa::MmaType;
use crate::spec::PatchesIn;
use crate::spec::launch::{
    KBlock, MAX_CUTS, Variant, first_map, is_boxed, is_read_transposed, output_box_bytes,
};
use core::marker::PhantomData;
use evt_core::__private::{Kind, MAX_OPERANDS, OperandType, Pairing, Rule, Signature};
use evt_core::element::DType;

/// One variant of an instance, as a type.
pub trait Config: 'static {
    type Epilogue: Signature;
    const SHAPE: Shape;
}

/// Variant `INDEX` of `I`.
pub struct Compiled<I, const INDEX: usize>(PhantomData<I>);

impl<I: Instance, const INDEX: usize> Compiled<I, INDEX> {
    pub const EXISTS: bool = I::DESCRIPTION.variant(INDEX).is_some();
}

impl<I: Instance, const INDEX: usize> Config for Compiled<I, INDEX> {
    type Epilogue = I::Epilogue;
    const SHAPE: Shape = Shape::of(I::DESCRIPTION, INDEX);
}

/// Gives generic code its kernel's [`Shape`]. On the GPU that is a constant from the start, so loops over it
/// unroll early.
pub trait Shaped {
    fn shape<'a>(cx: &Context<'a>) -> &'a Shape;
}

#[cfg(target_arch = "nvptx64")]
impl<C: Config> Shaped for C {
    #[inline(always)]
    fn shape<'a>(_: &Context<'a>) -> &'a Shape {
        const { &C::SHAPE }
    }
}

/// Stands for every kernel of the simulator, which then share one copy of that code.
#[cfg(not(target_arch = "nvptx64"))]
pub enum AnyShape {}

#[cfg(not(target_arch = "nvptx64"))]
impl Shaped for AnyShape {
    #[inline(always)]
    fn shape<'a>(cx: &Context<'a>) -> &'a Shape {
        cx.shape
    }
}

/// A [`Config`] as a value. On the GPU it folds away; in the simulator it lets all kernels share
/// the code that does not need the epilogue's type.
#[derive(Clone, Copy)]
pub struct Shape {
    pub variant: Variant,
    pub inputs: (DType, DType),
    pub block_scaled: bool,
    pub patches: PatchesIn,
    pub k_block: KBlock,
    pub pairing: Pairing,
    /// The narrow columns of the whole tile, by which things are laid out.
    pub tile_cols: u32,
    /// Whether any cut has fewer rows than it, and whether any has fewer columns.
    pub shortens: bool,
    pub narrows: bool,
    pub chunk_cols: u32,
    pub output_box_bytes: u32,
    /// Sets of operands, with a bit for each.
    pub scalars: u32,
    pub per_row: u32,
    pub paired: u32,
    pub boxed: u32,
    pub reductions: u32,
    pub optional_inputs: u32,
    pub optional_outputs: u32,
    /// Those that the planner never gives this variant.
    pub unsupported: u32,
    /// Those whose zero leaves another unread.
    pub switches: u32,
    pub boxed_inputs: u32,
    /// The same set as a list.
    pub input_list: [usize; MAX_OPERANDS],
    pub per_col_outputs: u32,
    pub scalar_outputs: u32,
    /// For each operand, the one whose zero leaves it unread.
    pub unread_if_zero: [Option<usize>; MAX_OPERANDS],
    pub first_map: [usize; MAX_OPERANDS],
}

impl Shape {
    const fn of(description: &Description, index: usize) -> Self {
        let Description { operands, needs, .. } = description;
        // The service kernel and the unused entries have no variant of their own; any will do.
        let variant = match (
            description.variant(index),
            description.variants[0],
            description.multistage[0],
        ) {
            (Some(variant), ..) | (_, Some(variant), _) | (.., Some(variant)) => variant,
            _ => Variant::uncut(64, 64, false),
        };
        let mut shape = Self {
            variant,
            inputs: description.inputs,
            block_scaled: description.block_scaled,
            patches: description.patches,
            k_block: KBlock::of(&variant, description.inputs),
            pairing: needs.pairing,
            tile_cols: variant.narrow_cols(needs) as u32,
            shortens: false,
            narrows: false,
            chunk_cols: variant.chunk_cols(needs) as u32,
            output_box_bytes: output_box_bytes(operands, variant.chunk_cols(needs)),
            scalars: 0,
            per_row: 0,
            paired: 0,
            boxed: 0,
            reductions: 0,
            optional_inputs: 0,
            optional_outputs: 0,
            unsupported: 0,
            switches: 0,
            boxed_inputs: 0,
            input_list: [0; MAX_OPERANDS],
            per_col_outputs: 0,
            scalar_outputs: 0,
            unread_if_zero: [None; MAX_OPERANDS],
            first_map: [0; MAX_OPERANDS],
        };
        let mut at = 0;
        while at < operands.len() {
            let (ty, bit) = (&operands[at].ty, 1 << at);
            match ty.kind {
                Kind::Scalar => shape.scalars |= bit,
                Kind::PerRow => shape.per_row |= bit,
                Kind::In | Kind::Src | Kind::InOut if is_boxed(ty) => {
                    shape.input_list[shape.boxed_inputs.count_ones() as usize] = at;
                    shape.boxed_inputs |= bit;
                }
                Kind::PerColOut => shape.per_col_outputs |= bit,
                Kind::ScalarOut => shape.scalar_outputs |= bit,
                _ => {}
            }
            let has_columns = !matches!(ty.kind, Kind::PerRow);
            shape.paired |= if has_columns && needs.pairing.parts(ty.width) == 2 { bit } else { 0 };
            shape.boxed |= if is_boxed(ty) { bit } else { 0 };
            shape.reductions |= if ty.kind.is_reduction() { bit } else { 0 };
            shape.optional_inputs |= if ty.optional { shape.boxed_inputs & bit } else { 0 };
            let is_output = matches!(ty.kind, Kind::Out) || ty.kind.is_reduction();
            shape.optional_outputs |= if ty.optional && is_output { bit } else { 0 };
            shape.first_map[at] = first_map(operands, needs, at);
            let mut rules = operands[at].rules;
            while let [rule, rest @ ..] = rules {
                if let Rule::UnreadIfZero(other) = rule {
                    shape.unread_if_zero[at] = Some(*other);
                    shape.switches |= 1 << *other;
                }
                rules = rest;
            }
            at += 1;
        }
        let mut cut = 0;
        while cut < MAX_CUTS {
            shape.shortens |= variant.cut(cut).0 < variant.rows;
            shape.narrows |= variant.cut(cut).1 < variant.cols;
            cut += 1;
        }
        if variant.is_wide() {
            shape.unsupported = shape.optional_inputs;
        }
        shape
    }

    #[inline(always)]
    pub const fn is_gated(&self) -> bool {
        matches!(self.pairing, Pairing::Gated)
    }

    #[inline(always)]
    pub const fn has_cuts(&self) -> bool {
        self.shortens || self.narrows
    }

    /// Of each warp.
    #[inline(always)]
    pub const fn slabs(&self) -> usize {
        self.variant.rows / self.variant.slab_step() as usize
    }

    #[inline(always)]
    pub const fn chunks(&self) -> usize {
        (self.tile_cols / self.chunk_cols) as usize
    }

    /// Of each thread.
    #[inline(always)]
    pub const fn accumulators(&self) -> usize {
        self.variant.accumulators(0)
    }

    /// The row and the column of one of a thread's accumulators, from those of its first. The ups' columns
    /// follow the gates'.
    #[inline(always)]
    pub const fn place_of_result(&self, at: usize) -> [u32; 2] {
        let (slab, within) = (at / (self.variant.cols / 2), at % (self.variant.cols / 2));
        let row = slab as u32 * self.variant.slab_step() + (at / 2 % 2 * 8) as u32;
        [row, (within / 4 * 8 + at % 2) as u32]
    }

    /// The elements in each row of a fragment.
    #[inline(always)]
    pub const fn fragment_len(&self) -> usize {
        self.chunk_cols as usize / if matches!(self.pairing, Pairing::None) { 4 } else { 2 }
    }

    /// Those of them that an operand fills.
    #[inline(always)]
    pub const fn operand_len(&self, ty: &OperandType) -> usize {
        self.chunk_cols as usize / 4 * self.pairing.parts(ty.width)
    }

    /// The columns that share a block scale of B, where those are coarse. No run of them crosses the
    /// edge of a tile or of a scale's block.
    #[inline(always)]
    pub const fn scale_cols(&self) -> u32 {
        let most = if self.is_gated() { 64 } else { 128 };
        let aligned = 1 << self.tile_cols.trailing_zeros();
        if aligned < most { aligned } else { most }
    }

    /// Whether A and B may lie in shared memory with their rows contiguous.
    #[inline(always)]
    pub const fn transposes(&self) -> bool {
        is_read_transposed(self.inputs.0) && !self.variant.is_packed()
    }

    /// Whether a row of the product is a pixel.
    #[inline(always)]
    pub const fn convolves(&self) -> bool {
        matches!(self.patches, PatchesIn::A)
    }

    #[inline(always)]
    pub const fn has_patches(&self) -> bool {
        !matches!(self.patches, PatchesIn::Neither)
    }

    /// Whether A (side 0) or B (side 1) is loaded as patches. Those of a type that cannot be read transposed
    /// come to a weight gradient as a matrix.
    #[inline(always)]
    pub const fn loads_patches(&self, side: usize) -> bool {
        match self.patches {
            PatchesIn::Neither => false,
            PatchesIn::A => side == 0,
            PatchesIn::B => side == 1 && self.transposes(),
        }
    }

    /// Whether the CUDA cores multiply, and not the tensor cores.
    #[inline(always)]
    pub const fn is_exact(&self) -> bool {
        matches!(self.inputs.0, DType::F32)
    }

    #[inline(always)]
    pub const fn is_multistage(&self) -> bool {
        self.variant.is_multistage()
    }

    #[inline(always)]
    pub const fn input_bytes(&self) -> u32 {
        self.inputs.0.bytes() as u32
    }

    /// The sum of two accumulators, as their words.
    #[inline(always)]
    pub const fn add_results(&self, a: u32, b: u32) -> u32 {
        if self.inputs.0.is_integer() {
            a.wrapping_add(b)
        } else {
            (f32::from_bits(a) + f32::from_bits(b)).to_bits()
        }
    }

    /// The elements of K in one stage.
    #[inline(always)]
    pub const fn k_block_depth(&self) -> u32 {
        self.k_block.depth
    }

    #[inline(always)]
    pub const fn parts(&self, operand: usize) -> u32 {
        1 + (self.paired >> operand & 1)
    }

    #[inline(always)]
    pub const fn mma_types(&self) -> (MmaType, MmaType) {
        const fn of(dtype: DType) -> MmaType {
            match dtype {
                DType::Bf16 => MmaType::Bf16,
                DType::F16 => MmaType::F16,
                DType::E4m3 => MmaType::E4m3,
                DType::E5m2 => MmaType::E5m2,
                DType::I8 => MmaType::S8,
                DType::U8 => MmaType::U8,
                DType::S4x2 => MmaType::S4,
                DType::U4x2 => MmaType::U4,
                _ => MmaType::Tf32,
            }
        }
        (of(self.inputs.0), of(self.inputs.1))
    }
}
