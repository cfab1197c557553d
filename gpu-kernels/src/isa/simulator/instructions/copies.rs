//! Asynchronous copies.
//!
//! A load owns its destination from issue until the scheduler lands it. A store writes global
//! memory at once, and owns its source until the thread has waited for it.

use super::SIGNAL_ODDS;
use crate::isa::simulator::{
    Fault,
    machine::{Machine, Place},
    mbarrier::Signal,
    report::{Checked, require},
    scheduler::{execute, maybe_yield},
    shared::{BASE, CHUNK, Reader, Span, Writer},
    tensor_map::{TensorBox, decode_tensor_map},
};
use std::collections::VecDeque;

/// The longest line of a box.
type Line = [u8; 128];

/// A copy that is in flight to an mbarrier.
pub struct Landing {
    thread: usize,
    place: Option<Place>,
    rank: usize,
    /// A TMA load and its mbarrier, or else the thread's oldest batch of `cp.async`.
    load: Option<(TensorBox, u32)>,
}

type Batch = Vec<(Span, [u8; 16])>;

/// A thread's `cp.async`s that have yet to land.
#[derive(Default)]
pub struct AsyncCopies {
    open: Batch,
    /// Each with the mbarrier that it arrives on. They land in order.
    held: VecDeque<(Batch, u32)>,
    /// These land as late as they may: when the thread waits for them.
    committed: VecDeque<Batch>,
}

/// What a thread's TMA stores may still be reading.
#[derive(Default)]
pub struct TmaStores {
    open: Vec<Span>,
    committed: VecDeque<Vec<Span>>,
}

impl TmaStores {
    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.committed.iter().all(Vec::is_empty)
    }
}

impl Machine {
    /// Lands one of the copies in flight, of which there must be some.
    pub fn land_any(&mut self) -> Checked {
        let Landing { thread, place, rank, load } =
            self.landings.swap_remove(self.rng.usize(..self.landings.len()));
        match load {
            Some((tensor_box, barrier)) => self.land_box(rank, &tensor_box, barrier),
            None => self.land_batch(rank, thread),
        }
        .map_err(|report| self.blame(report, thread, place))
    }

    fn land_box(&mut self, rank: usize, tensor_box: &TensorBox, barrier: u32) -> Checked {
        let width = tensor_box.line_bytes();
        for line in tensor_box.lines() {
            let mut data: Line = [0; _];
            if let Some((bytes, address)) = tensor_box.inside(line) {
                self.read_global(address, &mut data[bytes])?;
            }
            if tensor_box.spec.rounds_to_tf32 {
                for element in data.as_chunks_mut().0 {
                    *element = round_to_tf32(f32::from_le_bytes(*element)).to_le_bytes();
                }
            }
            let shared = &mut self.blocks[rank].shared;
            for (byte, chunk) in (0..width).step_by(CHUNK as usize).zip(data.chunks(CHUNK as usize))
            {
                shared.land(tensor_box.span(shared, line, byte)?, chunk, None);
            }
        }
        self.signal(rank, barrier, Signal::Landed { bytes: width * tensor_box.lines().end })
    }

    fn land_batch(&mut self, rank: usize, thread: usize) -> Checked {
        let (batch, barrier) =
            self.threads[thread].copies.held.pop_front().expect("each landing has a batch");
        self.land_copies(rank, thread, batch);
        self.signal(rank, barrier, Signal::Arrive { expected_bytes: 0 })
    }

    fn land_copies(&mut self, rank: usize, thread: usize, batch: Batch) {
        let writer = Writer { thread, fences: self.fences };
        for (span, data) in batch {
            self.blocks[rank].shared.land(span, &data[..span.bytes()], Some(writer));
        }
    }

    fn launch_copy(&mut self, rank: usize, load: Option<(TensorBox, u32)>) {
        let (thread, place) = (self.current, self.thread().place);
        self.landings.push(Landing { thread, place, rank, load });
    }

    fn load_box(&mut self, tensor_box: TensorBox, barrier: u32, ranks: u16) -> Checked {
        require!(ranks != 0, Misuse, "a multicast to no block");
        let barrier = self.own_offset(barrier)?;
        for rank in (0..16).filter(|rank| ranks >> rank & 1 != 0) {
            self.mbarrier(rank, barrier)?;
            let shared = &mut self.blocks[rank].shared;
            for line in tensor_box.lines() {
                for byte in (0..tensor_box.line_bytes()).step_by(CHUNK as usize) {
                    shared.begin_copy(tensor_box.span(shared, line, byte)?)?;
                }
            }
            self.launch_copy(rank, Some((tensor_box, barrier)));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `map` is the address of a tensor map.
    unsafe fn tensor_box(&mut self, map: u64, at: [u32; 3], shared: u32) -> Checked<TensorBox> {
        self.require_hopper()?;
        self.require_global_access()?;
        // SAFETY: by the contract.
        let spec = unsafe { decode_tensor_map(map) }?;
        TensorBox::new(spec, at, self.own_offset(shared)?, self.fault != Some(Fault::UnmaskedEdge))
    }
}

/// To the nearest value with ten fraction bits, ties to even.
fn round_to_tf32(value: f32) -> f32 {
    if value.is_nan() {
        return f32::NAN;
    }
    let bits = value.to_bits();
    f32::from_bits((bits + 0xfff + (bits >> 13 & 1)) & !0x1fff)
}

#[track_caller]
pub unsafe fn prefetch_tensor_map(map: u64) {
    // SAFETY: the caller gives the address of a tensor map.
    execute(|_| unsafe { decode_tensor_map(map) });
}

#[track_caller]
pub unsafe fn tma_prefetch(map: u64, at: [u32; 3], _policy: u64) {
    // SAFETY: the caller gives the address of a tensor map.
    execute(|_| TensorBox::new(unsafe { decode_tensor_map(map) }?, at, BASE, true)?.tiled());
}

#[track_caller]
pub unsafe fn tma_load(to: u32, map: u64, at: [u32; 3], barrier: u32, policy: u64) {
    // SAFETY: the contract is the same.
    unsafe { tma_load_multicast(to, map, at, barrier, 1 << super::cluster_rank(), policy) }
}

#[track_caller]
pub unsafe fn tma_load_multicast(
    to: u32,
    map: u64,
    at: [u32; 3],
    barrier: u32,
    ranks: u16,
    _policy: u64,
) {
    maybe_yield(SIGNAL_ODDS);
    execute(|machine| {
        // SAFETY: the caller gives the address of a tensor map.
        let tensor_box = unsafe { machine.tensor_box(map, at, to) }?;
        machine.load_box(tensor_box.tiled()?, barrier, ranks)
    });
}

#[track_caller]
pub unsafe fn tma_load_patches(
    to: u32,
    (map, rank): (u64, u32),
    channel: u32,
    corner: [u32; 4],
    offsets: [u32; 3],
    barrier: u32,
    ranks: u16,
) {
    let ranks = if ranks == 0 { 1 << super::cluster_rank() } else { ranks };
    maybe_yield(SIGNAL_ODDS);
    execute(|machine| {
        // SAFETY: the caller gives the address of a tensor map.
        let tensor_box = unsafe { machine.tensor_box(map, [channel, 0, 0], to) }?;
        machine.load_box(tensor_box.of_patches(rank, corner, offsets)?, barrier, ranks)
    });
}

#[track_caller]
pub unsafe fn tma_store(map: u64, at: [u32; 3], from: u32, _policy: u64) {
    execute(|machine| {
        // SAFETY: the caller gives the address of a tensor map.
        let tensor_box = unsafe { machine.tensor_box(map, at, from) }?.tiled()?;
        require!(!tensor_box.starts_before_tensor(), Misuse, "a store at a negative coordinate");
        for line in tensor_box.lines() {
            let Some((bytes, address)) = tensor_box.inside(line) else { continue };
            let mut data: Line = [0; _];
            for (index, chunk) in data[..bytes.end].chunks_mut(CHUNK as usize).enumerate() {
                let (shared, is_fenced) = machine.async_view();
                let span =
                    tensor_box.span(shared, line, index as u32 * CHUNK)?.truncated(chunk.len());
                chunk.copy_from_slice(shared.begin_read(span, Reader::TmaStore, is_fenced)?);
                machine.thread().stores.open.push(span);
            }
            machine.write_global(address, &data[bytes])?;
        }
        Ok(())
    });
}

#[track_caller]
pub unsafe fn tma_store_commit() {
    execute(|machine| {
        let stores = &mut machine.thread().stores;
        stores.committed.push_back(std::mem::take(&mut stores.open));
        Ok(())
    });
}

#[track_caller]
pub unsafe fn tma_store_wait<const PENDING: u32>() {
    maybe_yield(SIGNAL_ODDS);
    execute(|machine| {
        while machine.fault != Some(Fault::SkipStoreWait)
            && machine.thread().stores.committed.len() > PENDING as usize
            && let Some(spans) = machine.thread().stores.committed.pop_front()
        {
            machine.block().shared.end_reads(&spans, Reader::TmaStore);
        }
        Ok(())
    });
}

#[track_caller]
pub unsafe fn copy_async<const BYTES: u32>(to: u32, from: u64, valid_bytes: u32) {
    execute(|machine| machine.copy_async(to, from, BYTES, valid_bytes));
}

#[track_caller]
pub unsafe fn copy_unit_async(to: u32, from: u64, is_valid: bool) {
    execute(|machine| machine.copy_async(to, from, 16, 16 * u32::from(is_valid)));
}

#[track_caller]
pub unsafe fn copy_unit_async_if(active: bool, to: u32, from: u64) {
    if active {
        // SAFETY: the contract is the same.
        unsafe { copy_unit_async(to, from, true) }
    }
}

#[track_caller]
pub unsafe fn commit_copies() {
    execute(|machine| {
        let copies = &mut machine.thread().copies;
        copies.committed.push_back(std::mem::take(&mut copies.open));
        Ok(())
    });
}

#[track_caller]
pub unsafe fn await_copies<const PENDING: u32>() {
    maybe_yield(SIGNAL_ODDS);
    execute(|machine| {
        let pending = PENDING + u32::from(machine.fault == Some(Fault::ShortCopyWait));
        while machine.thread().copies.committed.len() > pending as usize
            && let Some(batch) = machine.thread().copies.committed.pop_front()
        {
            machine.land_copies(machine.rank(), machine.current, batch);
        }
        Ok(())
    });
}

impl Machine {
    fn copy_async(&mut self, to: u32, from: u64, bytes: u32, valid_bytes: u32) -> Checked {
        require!(
            matches!(bytes, 4 | 8 | 16) && valid_bytes <= bytes,
            Misuse,
            "a copy of {bytes} bytes, {valid_bytes} of them valid"
        );
        let mut data = [0; 16];
        if valid_bytes > 0 {
            self.check_global_word(from, bytes as usize)?;
            self.read_global(from, &mut data[..valid_bytes as usize])?;
        }
        let span = self.own_span(to, bytes)?;
        self.block().shared.begin_copy(span)?;
        self.thread().copies.open.push((span, data));
        Ok(())
    }
}

#[track_caller]
pub unsafe fn copy_async_arrive(barrier: u32) {
    execute(|machine| {
        let (rank, barrier) = (machine.rank(), machine.own_offset(barrier)?);

        let copies = &mut machine.thread().copies;
        copies.held.push_back((std::mem::take(&mut copies.open), barrier));
        machine.launch_copy(rank, None);
        Ok(())
    });
}

/// The bytes become NaN in every float type, so that any use of them shows.
#[track_caller]
pub unsafe fn leave_unspecified(address: u32, bytes: u32) {
    execute(|machine| {
        (0..bytes).step_by(CHUNK as usize).try_for_each(|offset| {
            let span = machine.own_span(address + offset, CHUNK)?;
            let shared = &mut machine.block().shared;
            shared.begin_copy(span)?;
            shared.land(span, &[0xff; CHUNK as usize], None);
            Ok(())
        })
    });
}
