//! Random numbers that depend on the position alone.

use super::{Fragment, Full, Node, Profile, Site, Width};
use crate::operand::Seed;
use core::marker::PhantomData;

/// `u(seed, stream, group, m, n)`: a random multiple of 2⁻²³, from 0 up to but not including 1.
///
/// It depends on nothing else, so every back end and tile shape gives the same numbers. The
/// generator is Philox 2x32-10.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Dropped)]
/// fn dropped(
///     acc: AccFetch, seed: Seed, dropout: functor::Dropout, d: Out<f32>,
/// ) -> impl Epilogue {
///     (acc * Uniform::<Full>::new(seed, 0).apply(dropout)).store(d)
/// }
/// # evt::kernels! { KERNEL: Dropped, inputs = (i8, i8) }
///
/// // acc is one row of ones.
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8; 1000], 1000, 1));
/// let (dropout, mut d) = (functor::Dropout { probability: 0.5 }, [1.0; 1000]);
/// KERNEL.run(&Cpu, a, b, Dropped::new(7, dropout, MatMut::new(&mut d, 1, 1000)))?;
/// assert!(d.iter().all(|&x| x == 0.0 || x == 2.0));
/// assert!((900.0..1100.0).contains(&d.iter().sum::<f32>()));
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Uniform<W = Full> {
    seed: Seed,
    stream: u32,
    width: PhantomData<W>,
}

impl<W: Width> Uniform<W> {
    /// Nodes with one seed give independent numbers if their streams differ.
    #[inline(always)]
    pub fn new(seed: Seed, stream: u8) -> Self {
        Self { seed, stream: stream.into(), width: PhantomData }
    }
}

const KEY_STEP: u32 = 0x9e37_79b9;

#[inline(always)]
fn philox(mut counter: [u32; 2], mut key: u32) -> [u32; 2] {
    for _ in 0..10 {
        let product = u64::from(counter[0]) * 0xd256_d193;
        counter = [(product >> 32) as u32 ^ key ^ counter[1], product as u32];
        key = key.wrapping_add(KEY_STEP);
    }
    counter
}

impl<W: Width> Node for Uniform<W> {
    type Value = f32;
    const PROFILE: Profile = Profile::of::<W>().costing(20);
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        // A key has only 32 bits, so the rest of the seed goes into the counter.
        let seed = self.seed.read(site);
        let [key, row_mask] =
            philox([seed as u32, (seed >> 32) as u32], site.group() ^ self.stream << 24);
        let draw = |r, col: u32| philox([col / 2, site.row(r) ^ row_mask], key);
        // Among gates and ups, a fragment's neighbours need not be the matrix's.
        let paired = site.holds_pairs(Self::PROFILE);
        let mut bits = Fragment::splat(0);
        for at in 0..N {
            let (r, i) = (at / (N / 2), at % (N / 2) * 2);
            let cols = [site.col(Self::PROFILE, i), site.col(Self::PROFILE, i + 1)];
            let pick = |col| if col % 2 == 0 { draw(r, col)[0] } else { draw(r, col)[1] };
            [bits[r][i], bits[r][i + 1]] =
                if paired { [pick(cols[0]), pick(cols[1])] } else { draw(r, cols[0]) };
        }
        bits.map(|bits: u32| f32::from_bits(1f32.to_bits() | bits >> 9) - 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::philox;

    #[test]
    fn philox_gives_the_known_answers() {
        assert_eq!(philox([0, 0], 0), [0xff1d_ae59, 0x6cd1_0df2]);
        assert_eq!(philox([u32::MAX; 2], u32::MAX), [0x2c3f_628b, 0xab4f_d7ad]);
    }
}
