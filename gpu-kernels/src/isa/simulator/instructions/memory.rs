//! Loads, stores and atomics.

use super::{ACCESS_ODDS, SIGNAL_ODDS, require_whole_warp, together};
use crate::isa::Word;
use crate::isa::simulator::{
    machine::{Machine, split_address},
    report::{Checked, fail, require},
    scheduler::{execute, maybe_yield},
    shared::{CHUNK, RANK_SHIFT},
};
use bytemuck::{bytes_of, bytes_of_mut};

/// Not generic over the word, so that it is compiled once, at this crate's optimisation level.
#[track_caller]
fn access(step: &mut dyn FnMut(&mut Machine) -> Checked) {
    maybe_yield(ACCESS_ODDS);
    execute(step);
}

#[track_caller]
fn load<W: Word>(read: impl Fn(&mut Machine, &mut [u8]) -> Checked) -> W {
    let mut word = W::zeroed();
    access(&mut |machine| read(machine, bytes_of_mut(&mut word)));
    word
}

impl Machine {
    pub(super) fn check_global_word(&mut self, address: u64, bytes: usize) -> Checked {
        require!(
            address.is_multiple_of(bytes as u64),
            Misaligned,
            "{bytes} bytes at global {address:#x}"
        );
        self.require_global_access()
    }

    fn read_shared(&mut self, address: u32, to: &mut [u8]) -> Checked {
        let span = self.own_span(address, to.len() as u32)?;
        to.copy_from_slice(self.block().shared.read(span)?);
        Ok(())
    }

    fn write_cluster(&mut self, address: u32, from: &[u8]) -> Checked {
        let ((rank, offset), writer) = (split_address(address), self.writer());
        let shared = &mut self.live_block(rank)?.shared;
        shared.write(shared.span(offset, from.len() as u32)?, from, writer)
    }

    fn write_shared(&mut self, address: u32, from: &[u8]) -> Checked {
        let (span, writer) = (self.own_span(address, from.len() as u32)?, self.writer());
        self.block().shared.write(span, from, writer)
    }

    /// Where the running lane's pair of `matrix` lies, from the row addresses that lanes offered.
    fn pair_address(&mut self, matrix: usize) -> Checked<u32> {
        let lane = self.lane();
        let row = self.warp().settled[8 * matrix + lane / 4][0];
        self.own_span(row, CHUNK)?;
        Ok(row + 4 * (lane as u32 % 4))
    }
}

#[track_caller]
pub unsafe fn load_shared<W: Word>(address: u32) -> W {
    load(|machine, to| machine.read_shared(address, to))
}

#[track_caller]
pub unsafe fn store_cluster<W: Word>(address: u32, word: W) {
    access(&mut |machine| machine.write_cluster(address, bytes_of(&word)));
}

#[track_caller]
pub unsafe fn load_global<W: Word>(address: u64) -> W {
    load(|machine, to| {
        machine.check_global_word(address, to.len())?;
        machine.read_global(address, to)
    })
}

#[track_caller]
pub unsafe fn load_global_uncached<W: Word>(address: u64) -> W {
    // SAFETY: the contract is the same, and there are no caches here.
    unsafe { load_global(address) }
}

#[track_caller]
pub unsafe fn store_shared<W: Word>(address: u32, word: W) {
    access(&mut |machine| machine.write_shared(address, bytes_of(&word)));
}

#[track_caller]
pub unsafe fn store_global<W: Word>(address: u64, word: W) {
    access(&mut |machine| {
        machine.check_global_word(address, size_of::<W>())?;
        machine.write_global(address, bytes_of(&word))
    });
}

#[track_caller]
pub unsafe fn store_global_if(active: bool, address: u64, unit: [u32; 4]) {
    if active {
        // SAFETY: the contract is the same.
        unsafe { store_global(address, unit) }
    }
}

#[track_caller]
pub unsafe fn shared_address_in(address: u32, rank: u32) -> u32 {
    execute(|machine| {
        let count = machine.blocks.len();
        require!((rank as usize) < count, OutOfBounds, "rank {rank} in a cluster of {count}");
        Ok(rank << RANK_SHIFT | split_address(address).1)
    })
}

#[track_caller]
pub unsafe fn store_matrices(row: u32, pairs: [u32; 4]) {
    together("stmatrix", [row, 0, 0, 0, 0, 0], require_whole_warp, |machine| {
        machine.require_hopper()?;
        pairs.iter().enumerate().try_for_each(|(matrix, pair)| {
            let address = machine.pair_address(matrix)?;
            machine.write_shared(address, bytes_of(pair))
        })
    });
}

#[track_caller]
pub unsafe fn load_matrices(row: u32) -> [u32; 4] {
    together("ldmatrix", [row, 0, 0, 0, 0, 0], require_whole_warp, |machine| {
        let mut pairs = [0; 4];
        for (matrix, pair) in pairs.iter_mut().enumerate() {
            let address = machine.pair_address(matrix)?;
            machine.read_shared(address, bytes_of_mut(pair))?;
        }
        Ok(pairs)
    })
}

#[track_caller]
pub unsafe fn load_transposed(row: u32) -> [u32; 4] {
    together("ldmatrix.trans", [row, 0, 0, 0, 0, 0], require_whole_warp, |machine| {
        let (lane, mut elements) = (machine.lane(), [0u16; 8]);
        for (at, element) in elements.iter_mut().enumerate() {
            let row = machine.warp().settled[8 * (at / 2) + lane % 4 * 2 + at % 2][0];
            machine.own_span(row, CHUNK)?;
            machine.read_shared(row + 2 * (lane as u32 / 4), bytes_of_mut(element))?;
        }
        Ok(bytemuck::cast(elements))
    })
}

#[track_caller]
fn atomic(address: u64, update: impl FnOnce(u32) -> u32) -> u32 {
    maybe_yield(SIGNAL_ODDS);
    execute(|machine| {
        let mut old = 0;
        machine.check_global_word(address, size_of::<u32>())?;
        machine.read_global(address, bytes_of_mut(&mut old))?;
        machine.write_global(address, bytes_of(&update(old)))?;
        Ok(old)
    })
}

#[track_caller]
pub unsafe fn atomic_count(address: u64, last: u32) -> u32 {
    atomic(address, |old| if old >= last { 0 } else { old + 1 })
}

#[track_caller]
pub unsafe fn atomic_compare_exchange(address: u64, expected: u32, new: u32) -> u32 {
    atomic(address, |old| if old == expected { new } else { old })
}

#[track_caller]
pub unsafe fn atomic_max(address: u64, value: u32) {
    atomic(address, |old| old.max(value));
}

#[track_caller]
pub unsafe fn flip_flag(address: u64) {
    atomic(address, |old| old ^ 1);
}

/// Clusters run one after another, so only the running one can still raise the flag.
#[track_caller]
pub unsafe fn await_flag(address: u64) {
    const MOST_TURNS: u32 = 1 << 16;
    for _ in 0..MOST_TURNS {
        if atomic(address, |old| old) != 0 {
            return;
        }
        maybe_yield(1);
    }
    execute(|_| fail!(Deadlock, "no block raised the flag at global {address:#x}"))
}

pub unsafe fn prefetch_global(_address: u64) {}

pub unsafe fn prefetch_into_l2(_address: u64) {}
