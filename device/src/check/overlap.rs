//! Whether strided views share bytes.
//!
//! Deciding that exactly is a knapsack problem. The tests here never miss an overlap, and accept
//! every arrangement that comes from cutting up and transposing one array.

use crate::Error;
use evt_core::__private::Owner;

/// The part of a view's memory that a launch touches. An allocation may appear in several.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access<'a> {
    pub operand: &'static str,
    pub owner: Option<&'a Owner>,
    /// From the first element to the end of the last; never empty.
    pub address: u64,
    pub bytes: u64,
    pub writes: bool,
    pub layout: Layout,
}

/// Where a view's elements lie, from its first. It has at least one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub shape: [u64; 3],
    /// In bytes; 0 along an axis of one element.
    pub strides: [u64; 3],
    /// The size of an element.
    pub element: u64,
    /// To the end of the last element.
    pub bytes: u64,
}

impl Layout {
    /// `None` if it would span 2^63 bytes or more. The strides are in elements.
    #[inline]
    pub fn new(shape: [usize; 3], strides: [usize; 3], element: usize) -> Option<Self> {
        let element = element as u64;
        let mut layout = Self { shape: [1; 3], strides: [0; 3], element, bytes: element };
        for axis in 0..3 {
            if shape[axis] > 1 {
                let (count, stride) =
                    (shape[axis] as u64, element.checked_mul(strides[axis] as u64)?);
                layout.bytes = layout.bytes.checked_add(stride.checked_mul(count - 1)?)?;
                (layout.shape[axis], layout.strides[axis]) = (count, stride);
            }
        }
        (layout.bytes < 1 << 63).then_some(layout)
    }

    /// The bytes that are spanned by the axes that `counts` picks.
    fn span(&self, counts: impl Fn(usize) -> bool) -> u64 {
        let reach = |axis: usize| (self.shape[axis] - 1) * self.strides[axis];
        self.element + (0..3).filter(|&axis| counts(axis)).map(reach).sum::<u64>()
    }

    /// Refuses an output unless each axis steps over all that the finer ones span.
    pub(super) fn check_distinct(&self, name: &'static str) -> Result<(), Error> {
        let nests = |axis: usize| {
            let stride = self.strides[axis];
            let finer = |other: usize| other != axis && self.strides[other] <= stride;
            self.shape[axis] == 1 || stride >= self.span(finer)
        };
        if (0..3).all(nests) {
            return Ok(());
        }
        let strides = self.strides.map(|stride| stride / self.element);
        let found = format!("the shape {:?} with strides {strides:?}", self.shape);
        Err(Error::argument(name, "an output that does not overlap itself", found))
    }
}

/// Refuses a call in which something that is written shares memory with anything else.
pub(super) fn check(accesses: &[Access<'_>]) -> Result<(), Error> {
    for (index, output) in accesses.iter().enumerate().filter(|(_, access)| access.writes) {
        let mut others = accesses.iter().enumerate();
        if let Some((_, other)) = others.find(|&(at, other)| at != index && overlap(output, other))
        {
            let found = format!("that it overlaps `{}`", other.operand);
            return Err(Error::argument(output.operand, "memory of its own", found));
        }
    }
    Ok(())
}

fn overlap(x: &Access<'_>, y: &Access<'_>) -> bool {
    if x.address + x.bytes <= y.address || y.address + y.bytes <= x.address {
        return false;
    }
    // Modulo a stride, the axes that step by its multiples vanish, and each view lies in one arc.
    let apart_modulo = |period: u64| {
        let arc =
            |layout: &Layout| layout.span(|axis| !layout.strides[axis].is_multiple_of(period));
        let gap = (y.address % period + period - x.address % period) % period;
        gap >= arc(&x.layout) && period - gap >= arc(&y.layout)
    };
    let mut periods = x.layout.strides.into_iter().chain(y.layout.strides);
    !periods.any(|period| period != 0 && apart_modulo(period))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn random_view(random: &mut fastrand::Rng) -> (Access<'static>, Vec<u64>) {
        let shape = [(); 3].map(|()| random.usize(1..4));
        let strides = [(); 3].map(|()| [0, 1, 2, 3, 4, 8, 12, 24][random.usize(..8)]);
        let layout = Layout::new(shape, strides, 1 << random.usize(..3)).unwrap();
        let address = random.u64(1..24) * layout.element;
        let mut bytes: Vec<u64> = (address..address + layout.element).collect();
        for (count, stride) in layout.shape.into_iter().zip(layout.strides) {
            let along = |byte| (0..count).map(move |step| byte + step * stride);
            bytes = bytes.into_iter().flat_map(along).collect();
        }
        let (operand, owner) = ("view", None);
        (Access { operand, owner, address, bytes: layout.bytes, writes: true, layout }, bytes)
    }

    #[test]
    fn no_overlap_is_missed() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut interleaved = 0;
        for _ in 0..20_000 {
            let ((x, x_bytes), (y, y_bytes)) = (random_view(&mut random), random_view(&mut random));
            let set: BTreeSet<_> = x_bytes.iter().collect();
            assert!(set.len() == x_bytes.len() || x.layout.check_distinct("x").is_err(), "{x:?}");
            if !overlap(&x, &y) {
                assert!(!y_bytes.iter().any(|byte| set.contains(byte)), "{x:?} and {y:?}");
                interleaved += usize::from((x.address..x.address + x.bytes).contains(&y.address));
            }
        }
        assert!(interleaved > 100, "only {interleaved} interleaved views were accepted");
    }
}
