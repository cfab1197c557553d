//! The instruction layer as inline PTX. The parent module states the contract.
#![allow(named_asm_labels, unsafe_op_in_unsafe_fn, reason = "each body is one instruction")]

/// An instruction with inputs only.
macro_rules! ptx {
    ($text:expr $(, $class:ident $value:expr)* $(; const $constant:expr)?) => {
        core::arch::asm!($text $(, in($class) $value)* $(, const $constant)?, options(nostack))
    };
}

/// An instruction whose first operand is a 32-bit result.
macro_rules! ptx_u32 {
    ($text:expr $(, $class:ident $value:expr)*) => {{
        let result: u32;
        core::arch::asm!($text, out(reg32) result $(, in($class) $value)*, options(nostack));
        result
    }};
}

/// Goes before each instruction that a warp's lanes must reach together.
///
/// rustc does not mark assembly as convergent, so LLVM would copy it into the arms of a branch. It
/// copies no block that calls a convergent intrinsic, and ptxas drops this one, whose result is
/// unused. The instruction itself must not be `pure`, or it could be moved away from here.
#[inline(always)]
fn converge() {
    unsafe extern "C" {
        #[link_name = "llvm.nvvm.activemask"]
        safe fn active_mask() -> u32;
    }
    active_mask();
}

mod barriers;
mod copies;
mod memory;
mod mma;
mod pairs;
mod threads;
mod wgmma;

pub use barriers::*;
pub use copies::*;
pub use evt_core::__private::is_compiled_for;
pub use memory::*;
pub use mma::*;
pub use pairs::*;
pub use threads::*;
pub use wgmma::*;
