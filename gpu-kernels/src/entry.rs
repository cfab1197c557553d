//! Entry points: where a launch on the GPU, or in the simulator, meets the generic kernel.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

use crate::block::{Compiled, Config, Context};
use crate::instance::Instance;
use crate::isa::TensorMap;
use crate::source::Matrices;
use crate::source::patches::Patches;
use crate::spec::PatchesIn;
use crate::spec::launch::*;
use crate::{arch, helper};
use evt_core::__private::Signature;

/// Emits the GPU entry point of one variant of an instance, or of its service kernel.
#[doc(hidden)]
#[macro_export]
macro_rules! entry_point {
    ($name:ident, $instance:ty, $index:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(
            _maps: $crate::entry::Maps<{ $crate::entry::map_count::<$instance>() }>,
            params: $crate::entry::Words<{ $crate::entry::operand_count::<$instance>() }>,
            sweep: $crate::entry::Sweeps<{ $crate::entry::sweep_count::<$instance>() }>,
        ) {
            let maps: u64;
            // SAFETY: the host launches this with the parameters that its planner made.
            unsafe {
                // Naming a parameter gives its own address, where `&` would give a local copy's,
                // which TMA cannot read.
                core::arch::asm!(
                    concat!("mov.u64 {0}, ", stringify!($name), "_param_0; cvta.param.u64 {0}, {0};"),
                    out(reg64) maps, options(pure, nomem, nostack),
                );
                $crate::entry::run::<$instance, $index, _>(maps, &params.unpack(), sweep.unpack().first());
            }
        }
    };
}

/// A kernel's first parameter.
#[repr(C)]
pub struct Maps<const COUNT: usize>([TensorMap; COUNT]);

/// A kernel's second parameter. rustc reads a parameter in pieces as large as its alignment, and
/// 64-bit pieces would have to be taken apart again.
#[repr(C, packed(4))]
pub struct Words<const OPERANDS: usize>(Params<OPERANDS>);

impl<const OPERANDS: usize> Words<OPERANDS> {
    #[inline(always)]
    pub fn unpack(self) -> Params<OPERANDS> {
        self.0
    }
}

/// A kernel's third parameter, which only one that has patches declares.
#[repr(C, packed(4))]
pub struct Sweeps<const COUNT: usize>([Sweep; COUNT]);

impl<const COUNT: usize> Sweeps<COUNT> {
    #[inline(always)]
    pub fn unpack(self) -> [Sweep; COUNT] {
        self.0
    }
}

pub const fn sweep_count<I: Instance>() -> usize {
    !matches!(I::DESCRIPTION.patches, PatchesIn::Neither) as usize
}

pub const fn operand_count<I: Instance>() -> usize {
    I::Epilogue::OPERANDS.len()
}

pub const fn map_count<I: Instance>() -> usize {
    let count = first_map(I::Epilogue::OPERANDS, &I::Epilogue::NEEDS, operand_count::<I>());
    match I::DESCRIPTION.patches {
        PatchesIn::A if count < PHASE_MAPS => PHASE_MAPS,
        _ => count,
    }
}

/// The body of one thread of entry `INDEX`. It is empty where there is no such variant.
///
/// # Safety
///
/// The launch and its parameters must be a step of a plan for `I`.
#[inline(always)]
pub unsafe fn run<I: Instance, const INDEX: usize, const OPERANDS: usize>(
    maps: u64,
    params: &Params<OPERANDS>,
    sweep: Option<&Sweep>,
) {
    let shape = const { &Compiled::<I, INDEX>::SHAPE };
    let cx = Context::new(shape, params, operand_count::<I>(), maps, sweep);
    if const { INDEX == SERVICE_ENTRY } {
        #[cfg(target_arch = "nvptx64")]
        match crate::isa::is_compiled_for(evt_core::__private::Target::Sm89) {
            true => mark::<I, INDEX, true>(),
            false => mark::<I, INDEX, false>(),
        }
        // SAFETY: the caller's contract.
        unsafe { helper::run::<Compiled<I, INDEX>>(&cx) };
    } else if const { Compiled::<I, INDEX>::EXISTS } {
        mark::<I, INDEX, true>();
        if const { INDEX < SERVICE_ENTRY && sweep_count::<I>() != 0 } {
            // SAFETY: the caller's contract.
            unsafe { arch::sm90::gemm::<Compiled<I, INDEX>, Patches>(&cx) };
        } else if const { INDEX < SERVICE_ENTRY } {
            // SAFETY: the caller's contract.
            unsafe { arch::sm90::gemm::<Compiled<I, INDEX>, Matrices>(&cx) };
        } else {
            // SAFETY: the caller's contract.
            unsafe { arch::sm80::gemm::<Compiled<I, INDEX>>(&cx) };
        }
    }
}

/// The threads among which a multiprocessor's registers are divided. A quantiser needs three blocks on
/// each to keep memory busy, but one that reads `f32`, or rounds without fp8 instructions, would then spill.
#[cfg(target_arch = "nvptx64")]
const fn service_bound<I: Instance>(has_fp8: bool) -> u32 {
    use evt_core::__private::Routine::{MeasureTiles, ScaleRows, ScaleTiles};
    match (I::DESCRIPTION.routine, I::DESCRIPTION.inputs.0.bytes()) {
        (Some(ScaleTiles), _) if !has_fp8 => SERVICE_THREADS,
        (Some(ScaleRows), 2) => 3 * SERVICE_THREADS,
        (Some(ScaleRows | ScaleTiles | MeasureTiles), _) => 2 * SERVICE_THREADS,
        _ => SERVICE_THREADS,
    }
}

/// Leaves the comment in the PTX that the builder and the host read.
#[inline(always)]
fn mark<I: Instance, const INDEX: usize, const HAS_FP8: bool>() {
    #[cfg(target_arch = "nvptx64")]
    // SAFETY: a comment.
    unsafe {
        core::arch::asm!(
            "// evt-kernel threads={} fingerprint={} tile={}x{} promoted={}",
            const match INDEX {
                SERVICE_ENTRY => service_bound::<I>(HAS_FP8),
                _ => thread_bound(&Compiled::<I, INDEX>::SHAPE.variant),
            },
            const I::DESCRIPTION.fingerprint,
            const Compiled::<I, INDEX>::SHAPE.variant.rows,
            const Compiled::<I, INDEX>::SHAPE.variant.cols as u32 * Compiled::<I, INDEX>::SHAPE.variant.abreast(),
            const Compiled::<I, INDEX>::SHAPE.variant.promoted as u32,
            options(nostack),
        );
    }
}

/// [`simulate`] for some instance.
pub type Thread = unsafe fn(usize, &[TensorMap; MAX_MAPS], &Params, Option<&Sweep>);

/// The body of one simulated thread of entry `entry`.
///
/// # Safety
///
/// As for [`run`].
#[cfg(not(target_arch = "nvptx64"))]
// So a crate reuses the copy that one of its dependencies has compiled.
#[inline(never)]
pub unsafe fn simulate<I: Instance>(
    entry: usize,
    maps: &[TensorMap; MAX_MAPS],
    params: &Params,
    sweep: Option<&Sweep>,
) {
    let maps = maps.as_ptr().expose_provenance() as u64;
    macro_rules! entries {
            ($($index:literal)*) => {
                match entry {
                    // SAFETY: the caller's contract.
                    $($index => unsafe { run::<I, $index, _>(maps, params, sweep) },)*
                    // SAFETY: the caller's contract.
                    _ => unsafe { run::<I, SERVICE_ENTRY, _>(maps, params, sweep) },
                }
            };
        }
    entries!(0 1 2 3 4 5 6 7 8 9 11 12 13 14 15);
}
