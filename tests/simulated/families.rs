//! A launch or two of each kind of kernel: few enough to run under `compute-sanitizer`.

use crate::support::{Case, Groups, Layout, Outcome, on_every_backend};
use crate::{BF16, BLOCK_SCALED, DEEP_8, DEEP_16, E4M3, Setup, fast};
use evt::prelude::*;

const PING_PONG: Setup = Setup::ping_pong([64, 64]);
const COOPERATIVE: Setup = Setup::cooperative([64, 64]);

macro_rules! families {
    ($($name:ident: $line:ident, $case:expr;)*) => {
        $(fn $name(on: &impl Backend) -> Outcome {
            $line.check(on, &$case).map(drop)
        })*
        on_every_backend!($($name),*);
    };
}

families! {
    ping_pong: BF16, PING_PONG.case(DEEP_16);
    cooperative: BF16, COOPERATIVE.case(DEEP_16);
    multicast: BF16, PING_PONG.cluster([2, 2]).case(DEEP_16);
    split_k: BF16, COOPERATIVE.split_k(2).case(DEEP_16);
    spread_k: BF16, PING_PONG.spread_k(9).case(DEEP_16);
    stream_k: BF16, PING_PONG.stream_k().case(DEEP_16);
    swapped: E4M3, Setup::solo([16, 64]).case(DEEP_8);
    transposed: BF16,
        Case { a: Layout::TRANSPOSED, b: Layout::TRANSPOSED, ..PING_PONG.case(DEEP_16) };
    fp8_fast: E4M3, fast(COOPERATIVE.cluster([2, 1]).case(DEEP_8));
    fp8_promoted: E4M3, PING_PONG.case(DEEP_8);
    block_scaled: BLOCK_SCALED, COOPERATIVE.cluster([1, 2]).case(DEEP_8);
    unaligned: BF16, Case { a: Layout::PACKED, d: Layout::PACKED, ..PING_PONG.case(101) };
    row_groups: BF16, Case { groups: Groups::Rows(vec![70, 0, 3, 80]), ..PING_PONG.case(72) };
    depth_groups: BF16, Case { groups: Groups::Depth(vec![70, 0, 130]), ..PING_PONG.case(DEEP_16) };
    pointer_arrays: BF16, Case {
        groups: Groups::Shapes(vec![[165, 149, 72], [3, 70, 9]]),
        pointers: true,
        ..PING_PONG.case(72)
    };
}
