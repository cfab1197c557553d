//! Coroutine stacks, reused by every run in the process.

use super::report::{Checked, fail};
use corosensei::stack::DefaultStack;
use std::sync::{Condvar, Mutex, PoisonError};

/// Room for an unoptimised kernel and a panic's backtrace. Untouched pages cost nothing.
const STACK_BYTES: usize = 512 * 1024;
/// A stack and its guard page are two mappings, and Linux allows a process 65,530 by default.
const MAX_LENT: usize = 16 * 1024;

struct Pool {
    idle: Vec<DefaultStack>,
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

/// Stacks that go back to the pool on drop.
pub struct Lease {
    pub stacks: Vec<DefaultStack>,
    count: usize,
}

impl Lease {
    /// Waits while runs on other threads hold too many.
    pub fn new(count: usize) -> Checked<Self> {
        let pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pool = RETURNED
            .wait_while(pool, |pool| pool.lent + count > MAX_LENT)
            .unwrap_or_else(PoisonError::into_inner);
        while pool.idle.len() < count {
            match DefaultStack::new(STACK_BYTES) {
                Ok(stack) => pool.idle.push(stack),
                Err(error) => fail!(InvalidLaunch, "cannot allocate {count} stacks: {error}"),
            }
        }
        pool.lent += count;
        let kept = pool.idle.len() - count;
        Ok(Self { stacks: pool.idle.split_off(kept), count })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        pool.idle.append(&mut self.stacks);
        pool.lent -= self.count;
        RETURNED.notify_all();
    }
}
