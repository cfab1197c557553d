//! The functions of `isa::ptx`, file for file. Their documentation and contracts are there.

mod barriers;
mod copies;
mod memory;
mod mma;
mod pairs;
mod threads;
mod wgmma;

pub use barriers::*;
pub use copies::*;
pub use memory::*;
pub use mma::*;
pub use pairs::*;
pub use threads::*;
pub use wgmma::*;

use super::machine::{Machine, Offer, Wait};
use super::report::{Checked, require};
use super::scheduler::execute;

/// Odds against a switch of threads before an instruction that signals others.
const SIGNAL_ODDS: u32 = 2;
/// The same before a load or a store, of which there are many more.
const ACCESS_ODDS: u32 = 64;

/// An instruction that a warp executes together. Once every live lane has made its offer, one lane
/// runs `once` and then each runs `each`; both find the offers in `Warp::settled`.
#[track_caller]
fn together<T>(
    instruction: &'static str,
    offer: Offer,
    once: impl FnOnce(&mut Machine) -> Checked,
    each: impl FnOnce(&mut Machine) -> Checked<T>,
) -> T {
    execute(|machine| {
        let (lane, warp) = (machine.lane(), machine.warp());
        require!(
            warp.gathered == 0 || warp.instruction == instruction,
            Misuse,
            "this lane is at {instruction} while others of its warp are at {}",
            warp.instruction
        );
        warp.instruction = instruction;
        warp.offers[lane] = offer;
        warp.gathered |= 1 << lane;
        machine.sleep(Wait::Warp);
        machine.release_warp();
        Ok(())
    });
    execute(|machine| {
        if std::mem::take(&mut machine.warp().fresh) {
            once(machine)?;
        }
        each(machine)
    })
}

/// The step of [`together`] that an instruction has no use for.
fn nothing(_: &mut Machine) -> Checked {
    Ok(())
}

fn require_whole_warp(machine: &mut Machine) -> Checked {
    require!(machine.warp().live == u32::MAX, Misuse, "some lanes of the warp have exited");
    Ok(())
}

/// For instructions whose operands are the warp's and not a lane's.
fn require_same_offers(machine: &mut Machine) -> Checked {
    require_whole_warp(machine)?;
    let offers = &machine.warp().settled;
    require!(offers.iter().all(|offer| *offer == offers[0]), Misuse, "the lanes' operands differ");
    Ok(())
}
