//! Loads, stores and atomics.

use super::converge;
use crate::isa::Word;
use core::arch::asm;

macro_rules! loads {
    ($($(#[$doc:meta])* $name:ident($address:ty: $class:ident) = $op:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name<W: Word>(address: $address) -> W {
            let mut w = [0; 4];
            match const { size_of::<W>() } {
                1 => w[0] = ptx_u32!(concat!($op, ".u8 {}, [{}];"), $class address),
                2 => w[0] = ptx_u32!(concat!($op, ".u16 {}, [{}];"), $class address),
                4 => w[0] = ptx_u32!(concat!($op, ".u32 {}, [{}];"), $class address),
                8 => asm!(concat!($op, ".v2.u32 {{{}, {}}}, [{}];"),
                          out(reg32) w[0], out(reg32) w[1], in($class) address, options(nostack)),
                _ => asm!(concat!($op, ".v4.u32 {{{}, {}, {}, {}}}, [{}];"),
                          out(reg32) w[0], out(reg32) w[1], out(reg32) w[2], out(reg32) w[3],
                          in($class) address, options(nostack)),
            }
            W::narrow(w)
        }
    )*};
}

macro_rules! stores {
    ($($(#[$doc:meta])* $name:ident($address:ty: $class:ident) = $op:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name<W: Word>(address: $address, word: W) {
            let w = word.widen();
            match const { size_of::<W>() } {
                1 => ptx!(concat!($op, ".u8 [{}], {};"), $class address, reg16 w[0] as u16),
                2 => ptx!(concat!($op, ".u16 [{}], {};"), $class address, reg16 w[0] as u16),
                4 => ptx!(concat!($op, ".u32 [{}], {};"), $class address, reg32 w[0]),
                8 => ptx!(concat!($op, ".v2.u32 [{}], {{{}, {}}};"),
                          $class address, reg32 w[0], reg32 w[1]),
                _ => ptx!(concat!($op, ".v4.u32 [{}], {{{}, {}, {}, {}}};"),
                          $class address, reg32 w[0], reg32 w[1], reg32 w[2], reg32 w[3]),
            }
        }
    )*};
}

loads! {
    load_shared(u32: reg32) = "ld.shared";

    load_global(u64: reg64) = "ld.global";
    /// Reads from L2, where other blocks' writes are.
    load_global_uncached(u64: reg64) = "ld.global.cg";
}

stores! {
    store_shared(u32: reg32) = "st.shared";
    /// Takes an address from [`shared_address_in`].
    store_cluster(u32: reg32) = "st.shared::cluster";
    store_global(u64: reg64) = "st.global";
}

/// [`store_global`] in the lanes where `active`. Taking that here spares a divergent branch.
#[inline(always)]
pub unsafe fn store_global_if(active: bool, address: u64, unit: [u32; 4]) {
    ptx!("{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p st.global.v4.u32 [{}], {{{}, {}, {}, {}}}; }}",
         reg32 u32::from(active), reg64 address, reg32 unit[0], reg32 unit[1], reg32 unit[2], reg32 unit[3]);
}

/// `prefetch.global.L1`.
#[inline(always)]
pub unsafe fn prefetch_global(address: u64) {
    ptx!("prefetch.global.L1 [{}];", reg64 address);
}

/// `prefetch.global.L2`.
#[inline(always)]
pub unsafe fn prefetch_into_l2(address: u64) {
    ptx!("prefetch.global.L2 [{}];", reg64 address);
}

/// `mapa`: the same offset as `address` in block `rank` of the cluster.
#[inline(always)]
pub unsafe fn shared_address_in(address: u32, rank: u32) -> u32 {
    ptx_u32!("mapa.shared::cluster.u32 {}, {}, {};", reg32 address, reg32 rank)
}

/// `stmatrix.x4`: four 8x8 matrices of 16-bit elements. Lane `8 i + r` gives the address of row
/// `r` of matrix `i`; lane `4 r + q` holds that row's elements `2 q` and `2 q + 1` in `pairs[i]`.
#[inline(always)]
pub unsafe fn store_matrices(row: u32, pairs: [u32; 4]) {
    converge();
    ptx!("stmatrix.sync.aligned.m8n8.x4.shared.b16 [{}], {{{}, {}, {}, {}}};",
         reg32 row, reg32 pairs[0], reg32 pairs[1], reg32 pairs[2], reg32 pairs[3]);
}

macro_rules! matrix_loads {
    ($($(#[$doc:meta])* $name:ident = $op:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name(row: u32) -> [u32; 4] {
            converge();
            let mut pairs = [0; 4];
            asm!(concat!($op, ".shared.b16 {{{}, {}, {}, {}}}, [{}];"),
                 out(reg32) pairs[0], out(reg32) pairs[1], out(reg32) pairs[2], out(reg32) pairs[3],
                 in(reg32) row, options(nostack));
            pairs
        }
    )*};
}

matrix_loads! {
    /// `ldmatrix.x4`: the inverse of [`store_matrices`].
    load_matrices = "ldmatrix.sync.aligned.m8n8.x4";
    /// The same, with each matrix transposed.
    load_transposed = "ldmatrix.sync.aligned.m8n8.x4.trans";
}

/// `atom.inc.acq_rel.gpu`: returns the old count, and stores zero after `last`.
#[inline(always)]
pub unsafe fn atomic_count(address: u64, last: u32) -> u32 {
    ptx_u32!("atom.acq_rel.gpu.global.inc.u32 {}, [{}], {};", reg64 address, reg32 last)
}

/// `red.max`, of unsigned numbers. The thread does not wait for it.
#[inline(always)]
pub unsafe fn atomic_max(address: u64, value: u32) {
    ptx!("red.relaxed.gpu.global.max.u32 [{}], {};", reg64 address, reg32 value);
}

/// `red.release.gpu.xor` of 1: shows the whole GPU the writes that are ordered before it.
#[inline(always)]
pub unsafe fn flip_flag(address: u64) {
    ptx!("red.release.gpu.global.xor.b32 [{}], 1;", reg64 address);
}

/// Spins on `ld.acquire.gpu` until a block that is known to have started has called
/// [`flip_flag`]. All lanes must name the same flag.
#[inline(always)]
pub unsafe fn await_flag(address: u64) {
    converge();
    ptx!("{{ .reg .pred down; .reg .u32 flag; retry: ld.acquire.gpu.global.u32 flag, [{}]; \
          setp.eq.u32 down, flag, 0; vote.sync.any.pred down, down, -1; @down bra.uni retry; }}",
         reg64 address);
}

/// `atom.cas`: returns the old value.
#[inline(always)]
pub unsafe fn atomic_compare_exchange(address: u64, expected: u32, new: u32) -> u32 {
    ptx_u32!("atom.global.cas.b32 {}, [{}], {}, {};", reg64 address, reg32 expected, reg32 new)
}
