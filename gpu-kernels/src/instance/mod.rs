//! An epilogue with its input types: what one line of `kernels!` declares.

mod exported;
mod origin;

#[cfg(not(target_arch = "nvptx64"))]
pub use exported::Exported;
pub use origin::code_from;

use crate::spec::PatchesIn;
use crate::spec::launch::{
    ENTRIES, FIRST_MULTISTAGE, MAX_CUTS, MAX_MULTISTAGE, MAX_VARIANTS, Params, SERVICE_ENTRY,
    Variant, check_resources,
};
#[cfg(not(target_arch = "nvptx64"))]
use evt_core::__private::{Argument, Audit};
use evt_core::__private::{
    InputType, Kind, MAX_OPERANDS, Needs, OperandInfo, Pairing, Routine, Rule, Signature, Target,
    TypeSet, WidthKind,
};
use evt_core::element::DType;

/// A name that `kernels!` declares.
#[doc(hidden)]
pub trait Family: Copy {
    /// Visits its lines in order. Being generic, this compiles nothing unless it is called.
    fn for_each_instance(visitor: &mut impl InstanceVisitor);
}

/// Something to do for each line of a [`Family`].
pub trait InstanceVisitor {
    fn visit<I: Instance>(&mut self);
}

/// The family has a line for this epilogue and these inputs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no kernel for `{E}` with inputs of `{A}` and `{B}`",
    note = "to compile one in your own crate, add: evt::kernels! {{ pub MINE: {E}, inputs = ({A}, {B}); }}",
    note = "for inputs with block scales, end that line with `, block_scaled` (here: {BLOCK_SCALED})",
    note = "`Prebuilt` has only the kernels of the Cargo features of evt-gemm that are on: one with the fusion's own name, or a whole family: `linear` (biases, activations, backward passes), `scaled` (fp8, a scale per tensor), `rowwise` (8 bits, a scale per row), `blockwise` (block scales) and `layers` (gates, norms, RoPE, top-k, cross-entropy, dropout)"
)]
pub trait Provides<E, A, B, const BLOCK_SCALED: bool>: Family {
    #[doc(hidden)]
    type Instance: Instance<Epilogue = E, A = A, B = B>;
}

/// One line of `kernels!`.
pub trait Instance: Sized + 'static {
    type Epilogue: Signature;
    type A: InputType;
    type B: InputType;
    const NAME: &'static str;
    const BLOCK_SCALED: bool;
    /// Empty for the default set.
    const TILES: &'static [(usize, usize)];
    /// One constant, so that the compiler works it out once.
    const DESCRIPTION: &'static Description = &Description::of::<Self>();

    #[cfg(not(target_arch = "nvptx64"))]
    fn code() -> &'static Code;
}

/// An instance's PTX.
#[derive(Clone, Copy, Debug)]
pub enum Code {
    /// Each entry's name and its module, as raw deflate. The names end in `__` and then the
    /// entry's index or `service`, and then in `.` and the target's name.
    Modules(&'static [(&'static str, &'static [u8])]),
    /// Why there is none.
    Missing(&'static str),
}

/// An [`Instance`] as data.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    pub name: &'static str,
    pub epilogue: &'static str,
    pub operands: &'static [OperandInfo],
    pub needs: Needs,
    pub inputs: (DType, DType),
    pub block_scaled: bool,
    pub patches: PatchesIn,
    /// A routine has no variants, and is all in its service kernel.
    pub routine: Option<Routine>,
    /// Hopper's, unless wgmma does not take the inputs.
    pub variants: [Option<Variant>; MAX_VARIANTS],
    pub multistage: [Option<Variant>; MAX_MULTISTAGE],
    /// Of all that the host and the kernel must agree on. Each module states its own.
    pub fingerprint: u64,
    #[cfg(not(target_arch = "nvptx64"))]
    pub audit: fn(Audit, &[Argument<'_>]) -> Audit,
}

impl Description {
    /// Describes `I`, and fails to compile if no kernel can be made of it.
    pub const fn of<I: Instance>() -> Self {
        let (operands, needs) = (I::Epilogue::OPERANDS, I::Epilogue::NEEDS);
        let inputs = (I::A::ELEMENT, I::B::ELEMENT);
        let patches = match (I::A::IS_PATCHES, I::B::IS_PATCHES) {
            (false, false) => PatchesIn::Neither,
            (true, false) => PatchesIn::A,
            (false, true) => PatchesIn::B,
            (true, true) => panic!("only one input can be patches"),
        };
        let mut description = Self {
            name: I::NAME,
            epilogue: I::Epilogue::NAME,
            operands,
            needs,
            inputs,
            block_scaled: I::BLOCK_SCALED,
            patches,
            routine: I::Epilogue::ROUTINE,
            variants: [None; _],
            multistage: [None; _],
            fingerprint: 0,
            #[cfg(not(target_arch = "nvptx64"))]
            audit: Audit::of::<I::Epilogue>,
        };
        if description.routine.is_none() {
            check_inputs(inputs, I::BLOCK_SCALED, &needs);
            check_patches(&description);
            check_operands(operands, &needs);
            description.list_variants(I::TILES);
            if description.suits_wgmma() {
                check_resources(&description.variants, inputs, I::BLOCK_SCALED, operands, &needs);
            }
        }
        description.fingerprint = description.hash();
        description
    }

    /// The same line without its `tiles`.
    pub const fn with_default_tiles(mut self) -> Self {
        self.list_variants(&[]);
        self.fingerprint = self.hash();
        self
    }

    const fn list_variants(&mut self, tiles: &[(usize, usize)]) {
        let Self { inputs, block_scaled, patches, operands, needs, .. } = *self;
        let variants = Variant::list(tiles, inputs, block_scaled, patches, operands, &needs);
        self.variants = if self.suits_wgmma() { variants } else { [None; _] };
        self.multistage = Variant::list_multistage(tiles, inputs, operands, &needs);
    }

    /// Whether a Hopper runs its own code for the line.
    pub const fn suits_wgmma(&self) -> bool {
        self.routine.is_some() || !matches!(self.inputs.0, DType::F32 | DType::S4x2 | DType::U4x2)
    }

    /// That of an entry point, if it has one.
    pub const fn variant(&self, entry: usize) -> Option<Variant> {
        match entry {
            SERVICE_ENTRY => None,
            ..MAX_VARIANTS => self.variants[entry],
            FIRST_MULTISTAGE..ENTRIES => self.multistage[entry - FIRST_MULTISTAGE],
            _ => None,
        }
    }

    /// What its code is compiled for on a GPU that has `best`. That is the earliest target which loses
    /// nothing, so that most GPUs share a module.
    pub const fn target(&self, best: Target) -> Target {
        let (mut has_fp8, mut operands) = (self.inputs.1.is_fp8(), self.operands);
        while let [OperandInfo { ty, .. }, rest @ ..] = operands {
            has_fp8 |= matches!(ty.types, TypeSet::One(dtype) if dtype.is_fp8());
            operands = rest;
        }
        match best {
            Target::Sm90a if self.suits_wgmma() => best,
            Target::Sm90 | Target::Sm90a if self.inputs.0.columns() > 1 => Target::Sm90,
            Target::Sm89 | Target::Sm90 | Target::Sm90a if has_fp8 => Target::Sm89,
            _ => Target::Sm80,
        }
    }

    const fn hash(&self) -> u64 {
        const fn mix(hash: u64, value: u64) -> u64 {
            (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
        }
        let mut hash = mix(size_of::<Params>() as u64, self.needs.span as u64);
        hash = mix(hash, self.needs.pairing as u64 | (self.block_scaled as u64) << 8);
        hash = mix(
            hash,
            self.inputs.0 as u64 | (self.inputs.1 as u64) << 8 | (self.patches as u64) << 16,
        );
        let mut at = 0;
        while at < self.operands.len() {
            let ty = &self.operands[at].ty;
            hash = mix(mix(hash, ty.layout_code()), ty.optional as u64);
            at += 1;
        }
        at = 0;
        while at < ENTRIES * MAX_CUTS {
            if let Some(variant) = self.variant(at / MAX_CUTS) {
                let (rows, cols) = variant.cut(at % MAX_CUTS);
                hash = mix(hash, (rows << 16 | cols << 1 | variant.promoted as usize) as u64);
                hash = mix(hash, variant.packed_rows as u64 | (variant.abreast() as u64) << 16);
            }
            at += 1;
        }
        hash
    }
}

const fn check_inputs(inputs: (DType, DType), block_scaled: bool, needs: &Needs) {
    use DType::{Bf16, E4m3, E5m2, F16, F32, I8, S4x2, Tf32, U4x2, U8, W4, W8};
    assert!(
        matches!(
            inputs,
            (Bf16, Bf16)
                | (F16, F16)
                | (Tf32, Tf32)
                | (F32, F32)
                | (S4x2 | U4x2, S4x2 | U4x2)
                | (E4m3 | E5m2, E4m3 | E5m2)
                | (I8 | U8, I8 | U8)
                | (Bf16 | F16, W4 | W8)
        ),
        "the inputs must be both bf16, both f16, both tf32, both f32, two fp8 types, two of i8 and u8, \
         two of S4x2 and U4x2, or bf16 or f16 with W4 or W8"
    );
    assert!(!block_scaled || inputs.0.is_fp8(), "only fp8 inputs take block scales");
    assert!(
        !needs.integer_accumulator || inputs.0.is_integer(),
        "an epilogue that takes `AccFetch<i32>` needs integer inputs"
    );
}

const fn check_patches(Description { patches, inputs, block_scaled, needs, .. }: &Description) {
    assert!(
        matches!(patches, PatchesIn::Neither) || !*block_scaled && inputs.1.code_bits() == 0,
        "a convolution takes neither block scales nor `W4` or `W8`"
    );
    assert!(
        !matches!(patches, PatchesIn::B)
            || inputs.0.columns() == 1 && !matches!(needs.pairing, Pairing::Gated),
        "a weight gradient takes neither 4-bit inputs nor a gated tree"
    );
}

const fn check_switches(operands: &[OperandInfo], operand: &OperandInfo) {
    let (mut rules, mut count) = (operand.rules, 0);
    while let [rule, rest @ ..] = rules {
        if let Rule::UnreadIfZero(other) = rule {
            count += 1;
            assert!(
                !matches!(operand.ty.kind, Kind::InOut),
                "`#[unread_if_zero]` would leave an `InOut` unwritten"
            );
            assert!(
                count == 1
                    && matches!(
                        operands[*other].ty.kind,
                        Kind::Scalar | Kind::PerRow | Kind::PerCol
                    ),
                "an operand takes one `#[unread_if_zero]`, which names a `Scalar`, `PerRow` or `PerCol`"
            );
        }
        rules = rest;
    }
}

const fn check_operands(operands: &[OperandInfo], needs: &Needs) {
    assert!(needs.writes, "the tree stores nothing: it needs a `store` or a `reduce`");
    assert!(operands.len() <= MAX_OPERANDS, "an epilogue has at most 24 operands");
    let is_paired = !matches!(needs.pairing, Pairing::None);
    assert!(
        !is_paired || needs.span.is_power_of_two() && needs.span <= 128,
        "a gated tree's span is a power of two, and at most 128 columns"
    );
    let (mut at, mut outputs) = (0, 0);
    while at < operands.len() {
        let ty = &operands[at].ty;
        outputs += (ty.kind.is_tile_output() || ty.kind.is_reduction()) as usize;
        assert!(
            outputs <= needs.outputs,
            "an output is never written: make its `store` or `reduce` part of the tree that is \
             returned, as in `z.reduce(amax).store(d)` or a tuple; a node of your own must join \
             its inputs' `PROFILE`s"
        );
        assert!(
            matches!(
                (ty.width, needs.pairing),
                (WidthKind::Full, _)
                    | (WidthKind::Half, Pairing::Gated)
                    | (WidthKind::Double, Pairing::Doubled)
            ),
            "a `Half` operand needs a `Gated` node in the tree, and a `Double` a `GatedBackward`"
        );
        check_switches(operands, &operands[at]);
        let is_matrix = ty.kind.is_tile_input() || ty.kind.is_tile_output();
        let shares_bytes = matches!(ty.types, TypeSet::One(dtype) if dtype.columns() > 1);
        assert!(is_matrix || !shares_bytes, "only matrices hold `Bits`, `S4x2` or `U4x2`");
        assert!(
            !matches!(ty.types, TypeSet::One(DType::W4 | DType::W8)),
            "only B holds `W4` or `W8`"
        );
        assert!(
            !(shares_bytes && matches!(ty.kind, Kind::InOut)),
            "an `InOut` cannot hold `Bits`, `S4x2` or `U4x2`"
        );
        assert!(
            needs.pairing.parts(ty.width) == 1
                || !(shares_bytes || matches!(ty.kind, Kind::PerBlockOut)),
            "one-bit, 4-bit and per-block operands cannot hold pairs of a gate and an up"
        );
        assert!(
            !is_matrix
                || !matches!(ty.types, TypeSet::One(DType::I64 | DType::U64) | TypeSet::Integers),
            "a matrix's elements have at most 32 bits"
        );
        assert!(
            !matches!(ty.kind, Kind::PerRowListOut) || needs.whole_row,
            "the node that writes a `PerRowListOut` must be in the tree, and ask for `Profile::whole_rows`"
        );
        assert!(
            !matches!(ty.kind, Kind::PerBlockOut)
                || (ty.columns >= 8 && needs.span.is_multiple_of(ty.columns)),
            "the node that writes a `PerBlockOut` must be in the tree, and join its profile; \
             a block is 8 columns or more"
        );
        at += 1;
    }
}
