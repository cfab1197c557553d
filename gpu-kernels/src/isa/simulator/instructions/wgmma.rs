//! Warpgroup matrix instructions.
//!
//! Warps drift apart on the hardware, so each computes its own 16 rows when it issues a wgmma, and
//! owns the operands until its own wait. Results stay out of the kernel's sight until collected.

use super::{require_same_offers, require_whole_warp, together};
use crate::isa::simulator::{
    machine::{LANES, Machine, Offer},
    matrices::{Operand, WARP_ROWS, multiply},
    report::{Checked, require},
    scheduler::execute,
    shared::{CHUNK, Reader, Span},
};
use crate::isa::{MmaShape, MmaType};
use std::{collections::VecDeque, ops::Range};

/// What accumulators hold while wgmma owns them: NaN as `f32`, and huge as `i32`.
const POISON: u32 = 0x7fde_ad00;

/// A thread's view of its wgmmas, which are numbered from one in the order of issue.
#[derive(Default)]
pub struct Wgmmas {
    issued: u64,
    finished: u64,
    /// The last wgmma of each group that is committed and not waited for.
    groups: VecDeque<u64>,
    accumulators: Vec<Accumulators>,
    /// The host addresses collected since the last fence, or `None` before the first.
    unfenced: Option<Vec<Range<usize>>>,
}

/// The true values of registers that wgmma owns.
struct Accumulators {
    addresses: Range<usize>,
    values: Vec<f32>,
    last_wgmma: u64,
}

#[derive(Default)]
pub struct WarpMma {
    /// Of the latest wgmma.
    product: Vec<f32>,
    /// What each unfinished wgmma reads, oldest first.
    reads: VecDeque<Vec<Span>>,
}

fn addresses(registers: &[f32]) -> Range<usize> {
    let range = registers.as_ptr_range();
    range.start.addr()..range.end.addr()
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

fn require_untouched(registers: &[f32]) -> Checked {
    let changed = registers.iter().fold(0, |changed, value| changed | value.to_bits() ^ POISON);
    require!(changed == 0, Race, "accumulators were written between a wgmma and wgmma_collect");
    Ok(())
}

impl Wgmmas {
    /// Takes `d` from the kernel, unless an earlier wgmma has, and returns its true values.
    fn claim(&mut self, d: &mut [f32], accumulate: bool) -> Checked<&mut [f32]> {
        let addresses = addresses(d);
        require!(
            self.unfenced
                .as_ref()
                .is_some_and(|used| !used.iter().any(|used| overlap(used, &addresses))),
            MissingFence,
            "no wgmma_fence comes between other uses of the accumulators and this wgmma"
        );
        let owned =
            self.accumulators.iter().position(|owned| overlap(&owned.addresses, &addresses));
        let index = owned.unwrap_or(self.accumulators.len());
        if owned.is_some() {
            require!(
                self.accumulators[index].addresses == addresses,
                Race,
                "wgmmas of two shapes share accumulators"
            );
            require_untouched(d)?;
        } else {
            require!(
                !accumulate || d.iter().any(|value| value.to_bits() != POISON),
                Race,
                "accumulators were moved between a wgmma and wgmma_collect"
            );
            self.accumulators.push(Accumulators { addresses, values: d.to_vec(), last_wgmma: 0 });
            d.fill(f32::from_bits(POISON));
        }
        self.issued += 1;
        let accumulators = &mut self.accumulators[index];
        accumulators.last_wgmma = self.issued;
        if !accumulate {
            accumulators.values.fill(0.0);
        }
        Ok(&mut accumulators.values)
    }
}

#[track_caller]
pub unsafe fn wgmma_fence() {
    execute(|machine| {
        machine.thread().wgmmas.unfenced.get_or_insert_default().clear();
        Ok(())
    });
}

#[track_caller]
pub unsafe fn wgmma_commit() {
    execute(|machine| {
        let wgmmas = &mut machine.thread().wgmmas;
        wgmmas.groups.push_back(wgmmas.issued);
        Ok(())
    });
}

#[track_caller]
pub unsafe fn wgmma_wait<const PENDING: u32>() {
    wait(PENDING as usize);
}

#[track_caller]
fn wait(pending: usize) {
    let unfinished = execute(|machine| {
        let wgmmas = &mut machine.thread().wgmmas;
        let done = wgmmas.groups.len().saturating_sub(pending);
        wgmmas.finished = wgmmas.groups.drain(..done).next_back().unwrap_or(wgmmas.finished);
        Ok((wgmmas.issued - wgmmas.finished) as u32)
    });
    let release = |machine: &mut Machine| {
        require_same_offers(machine)?;
        while machine.warp().mma.reads.len() > unfinished as usize
            && let Some(spans) = machine.warp().mma.reads.pop_front()
        {
            machine.block().shared.end_reads(&spans, Reader::Wgmma);
        }
        Ok(())
    };
    together("wgmma.wait_group", [unfinished, 0, 0, 0, 0, 0], release, super::nothing);
}

#[track_caller]
pub unsafe fn wgmma_collect(results: &mut [f32]) {
    let given = addresses(results);
    execute(|machine| {
        let Wgmmas { accumulators, finished, unfenced, .. } = &mut machine.thread().wgmmas;
        for owned in accumulators.extract_if(.., |owned| overlap(&owned.addresses, &given)) {
            require!(
                given.start <= owned.addresses.start && owned.addresses.end <= given.end,
                Misuse,
                "only part of a wgmma's accumulators is collected"
            );
            require!(
                owned.last_wgmma <= *finished,
                Race,
                "accumulators are collected before their wgmma is waited for"
            );
            let first = (owned.addresses.start - given.start) / size_of::<f32>();
            let registers = &mut results[first..][..owned.values.len()];
            require_untouched(registers)?;
            registers.copy_from_slice(&owned.values);
            unfenced.get_or_insert_default().push(owned.addresses);
        }
        Ok(())
    });
}

#[track_caller]
pub unsafe fn wgmma<S: MmaShape>(d: &mut [f32], a: u64, b: u64, accumulate: bool) {
    let a = Operand {
        descriptor: a,
        element: S::TYPES.0,
        mn_major: S::TRANSPOSED.0,
        lines: 0..WARP_ROWS,
    };
    let b =
        Operand { descriptor: b, element: S::TYPES.1, mn_major: S::TRANSPOSED.1, lines: 0..S::N };
    let [a_low, a_high, b_low, b_high] = bytemuck::cast([a.descriptor, b.descriptor]);
    issue(d, [a_low, a_high, b_low, b_high, accumulate.into(), 0], Some(a), b, accumulate);
}

#[track_caller]
pub unsafe fn wgmma_from_registers<S: MmaShape>(d: &mut [f32], a: [u32; 4], b: u64) {
    let offer = [a[0], a[1], a[2], a[3], b as u32, 0];
    let b = Operand { descriptor: b, element: S::TYPES.1, mn_major: false, lines: 0..S::N };
    issue(d, offer, None, b, true);
}

/// Without `a`, each lane's offer starts with its share of A.
#[track_caller]
fn issue(d: &mut [f32], offer: Offer, a: Option<Operand>, b: Operand, accumulate: bool) {
    let (columns, integers) = (b.lines.len(), matches!(b.element, MmaType::S8 | MmaType::U8));
    together(
        "wgmma.mma_async",
        offer,
        |machine| multiply_for_warp(machine, a, b),
        |machine| {
            require!(d.len() >= columns / 2, Misuse, "{} accumulators for N = {columns}", d.len());
            let (thread, lane) = (machine.current, machine.lane());
            let values = machine.threads[thread].wgmmas.claim(&mut d[..columns / 2], accumulate)?;
            let product = &machine.warps[thread / LANES].mma.product;
            let [upper, lower] = [0, 8]
                .map(|down| product[(lane / 4 + down) * columns..][..columns].as_chunks::<8>().0);
            let pair = 2 * (lane % 4);
            for ((sums, upper), lower) in
                values.as_chunks_mut::<4>().0.iter_mut().zip(upper).zip(lower)
            {
                let terms = [upper[pair], upper[pair + 1], lower[pair], lower[pair + 1]];
                *sums = if integers {
                    std::array::from_fn(|i| {
                        f32::from_bits(sums[i].to_bits().wrapping_add_signed(terms[i] as i32))
                    })
                } else {
                    std::array::from_fn(|i| sums[i] + terms[i])
                };
            }
            Ok(())
        },
    );
}

fn multiply_for_warp(machine: &mut Machine, a: Option<Operand>, b: Operand) -> Checked {
    require_whole_warp(machine)?;
    let (offers, own) = (machine.warp().settled, if a.is_some() { 0 } else { 4 });
    let agree = offers.iter().all(|offer| offer[own..] == offers[0][own..]);
    require!(agree, Misuse, "the lanes' operands differ");
    let columns = b.lines.len();
    require!(
        matches!(columns, 16 | 64 | 96 | 128 | 160 | 192 | 224 | 256),
        Misuse,
        "a wgmma with N = {columns}"
    );
    let first_row = machine.current % machine.block_threads / LANES % 4 * WARP_ROWS;
    let lines = first_row..first_row + WARP_ROWS;

    let mut spans = Vec::with_capacity(2 * (WARP_ROWS + columns));
    let (shared, is_fenced) = machine.async_view();
    let mut read = |offset| {
        let span = shared.span(offset, CHUNK)?;
        spans.push(span);
        Ok(bytemuck::pod_read_unaligned(shared.begin_read(span, Reader::Wgmma, is_fenced)?))
    };
    let a = match a {
        Some(a) => Operand { lines, ..a }.fetch(&mut read)?,
        None => Operand { lines, ..b }.of_registers(|lane, register| offers[lane][register]),
    };
    let b = b.fetch(&mut read)?;
    let mma = &mut machine.warp().mma;
    mma.reads.push_back(spans);
    multiply(&a, &b, columns, &mut mma.product);
    Ok(())
}
