//! The sets of GPU instructions that kernels are compiled for.

/// What a module of PTX is written for. All but the last also run on every later GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    /// Ampere.
    Sm80,
    /// Ada, which adds fp8.
    Sm89,
    /// From here on, the tensor cores have no 4-bit integers.
    Sm90,
    /// Hopper's own instructions.
    Sm90a,
}

impl Target {
    /// As in PTX.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm80 => "sm_80",
            Self::Sm89 => "sm_89",
            Self::Sm90 => "sm_90",
            Self::Sm90a => "sm_90a",
        }
    }
}

/// Whether the kernel is compiled for `target` or a later one. LLVM folds it, so one build of the libraries
/// serves every target.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub fn is_compiled_for(target: Target) -> bool {
    unsafe extern "C" {
        fn __nvvm_reflect(name: *const core::ffi::c_char) -> u32;
    }
    // SAFETY: the call is replaced by a constant.
    let found = unsafe { __nvvm_reflect(const { c"__CUDA_ARCH".as_ptr() }) };
    found
        >= match target {
            Target::Sm80 => 800,
            Target::Sm89 => 890,
            Target::Sm90 | Target::Sm90a => 900,
        }
}
