//! What the warps of a block share: constants, parameters, rings and tiles.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod config;
mod context;
mod pipeline;
mod tile;

#[cfg(not(target_arch = "nvptx64"))]
pub use config::AnyShape;
pub use config::{Compiled, Config, Shape, Shaped};
pub use context::{Context, lane};
pub use pipeline::*;
pub use tile::{Tile, per_col_offset, start_of_k_block};

/// A thread's results, of which a variant uses the first `Shape::accumulators`. Integer results
/// are held as their bits.
pub type Accumulators = [f32; 192];

/// Runs `body` for each operand of these kinds in `C`'s epilogue, with its type and its index as
/// constants. A closure cannot be generic, so the variables that `body` uses are listed.
macro_rules! for_each_operand {
    ($C:ident, [$($name:ident: $ty:ty),*], $kinds:pat, |$O:ident, $INDEX:ident| $body:expr) => {{
        use evt_core::__private::{Kind::*, Operand, OperandVisitor, Signature};
        struct Captures<$C, T>(T, core::marker::PhantomData<$C>);
        impl<$C: $crate::block::Config> OperandVisitor for Captures<$C, ($($ty,)*)> {
            #[inline(always)]
            fn visit<$O: Operand, const $INDEX: usize>(&mut self) {
                if const { matches!($O::TYPE.kind, $kinds) } {
                    let ($($name,)*) = &mut self.0;
                    $(let $name: $ty = *$name;)*
                    #[allow(unused_unsafe)]
                    // SAFETY: it runs within the function that holds the macro, under its contract.
                    unsafe { $body };
                }
            }
        }
        let mut captures = Captures::<$C, ($($ty,)*)>(($($name,)*), core::marker::PhantomData);
        $C::Epilogue::for_each_operand(&mut captures);
    }};
}
pub(crate) use for_each_operand;
