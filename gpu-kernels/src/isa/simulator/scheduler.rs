//! Runs a cluster's threads as coroutines, in an order that the seed picks.

use super::machine::{LANES, Machine, Wait};
use super::report::{Checked, Problem, Report, require};
use super::{Launch, shared::BASE, stacks::Lease};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};

/// A thread suspends with `Ok` to let others run, and with a report to end the run.
type Fiber = Coroutine<(), Checked, ()>;

thread_local! {
    static MACHINE: RefCell<Option<Machine>> = const { RefCell::new(None) };
    static YIELDER: Cell<*const Yielder<(), Checked>> = const { Cell::new(std::ptr::null()) };
}

/// Looks at the machine. `f` must not suspend.
pub fn with_machine<T>(f: impl FnOnce(&mut Machine) -> T) -> T {
    MACHINE.with_borrow_mut(|machine| {
        f(machine.as_mut().expect("instructions run only inside `simulator::run`"))
    })
}

/// Carries out one step of an instruction. It ends the run if the step fails, and returns only
/// once the thread is awake if the step put it to sleep.
#[track_caller]
pub fn execute<T>(step: impl FnOnce(&mut Machine) -> Checked<T>) -> T {
    let place = Location::caller();
    let (result, asleep) = with_machine(|machine| {
        machine.thread().place = Some(place);
        (step(machine), machine.thread().wait.is_some())
    });
    match result {
        Ok(value) if asleep => {
            suspend(Ok(()));
            value
        }
        Ok(value) => value,
        Err(report) => {
            suspend(Err(report));
            unreachable!("a thread that failed is never resumed");
        }
    }
}

/// Lets other threads run first, one time in `odds`.
pub fn maybe_yield(odds: u32) {
    if with_machine(|machine| machine.rng.u32(..odds) == 0) {
        suspend(Ok(()));
    }
}

fn suspend(outcome: Checked) {
    let yielder = YIELDER.get();
    // SAFETY: a machine exists, so the caller is one of its coroutines. Each stores its own
    // yielder whenever it gains control, and that lives as long as the coroutine.
    unsafe { &*yielder }.suspend(outcome);
    YIELDER.set(yielder);
}

pub fn run_grid(launch: &Launch<'_>, kernel: &dyn Fn()) -> Checked {
    require!(MACHINE.with_borrow(Option::is_none), InvalidLaunch, "a kernel cannot launch another");
    // SAFETY: every coroutine that holds the reference is finished or reset below.
    let kernel = unsafe { std::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(kernel) };
    let mut lease = Lease::new((launch.cluster * launch.threads) as usize)?;
    let mut rng = Rng::with_seed(launch.seed);
    let mut first_blocks: Vec<u32> = (0..launch.blocks).step_by(launch.cluster as usize).collect();
    rng.shuffle(&mut first_blocks);

    first_blocks.into_iter().try_for_each(|first_block| {
        MACHINE.set(Some(Machine::new(launch, first_block, rng.fork())));
        let start = |stack| {
            Fiber::with_stack(stack, move |yielder, ()| {
                YIELDER.set(yielder);
                kernel();
            })
        };
        let mut fibers: Vec<Fiber> = lease.stacks.drain(..).map(start).collect();
        let result = catch_unwind(AssertUnwindSafe(|| run_cluster(&mut fibers, &mut rng)))
            .unwrap_or_else(|payload| Err(describe_panic(&*payload)));
        MACHINE.set(None);
        for mut fiber in fibers {
            // SAFETY: the caller of `run` accepts that the kernel's frames are not unwound, and
            // the simulator's own hold no borrow while suspended.
            unsafe { fiber.force_reset() };
            lease.stacks.push(fiber.into_stack());
        }
        result
    })
}

/// Runs one warp at a time, for bursts of very different lengths. Each warp has its own pace and
/// each cluster its own haste in landing copies, as uniform choices would keep all nearly in step.
fn run_cluster(fibers: &mut [Fiber], rng: &mut Rng) -> Checked {
    let paces: Vec<u32> = (0..fibers.len() / LANES).map(|_| 1 << (3 * rng.u32(..3))).collect();
    let landing_chance = [0.0, 0.05, 0.5, 0.95][rng.usize(..4)];
    loop {
        let next = with_machine(|machine| {
            while !machine.landings.is_empty() && rng.f32() < landing_chance {
                machine.land_any()?;
            }
            loop {
                match pick_warp(machine, &paces, rng) {
                    None if !machine.landings.is_empty() => machine.land_any()?,
                    None if machine.live_threads > 0 => return Err(describe_deadlock(machine)),
                    next => return Ok(next),
                }
            }
        })?;
        let Some(warp) = next else { return Ok(()) };
        for _ in 0..1 << rng.u32(2..12) {
            let Some(thread) = with_machine(|machine| pick_lane(machine, warp, rng)) else { break };
            let outcome = match fibers[thread].resume(()) {
                CoroutineResult::Yield(outcome) => outcome,
                CoroutineResult::Return(()) => with_machine(Machine::exit),
            };
            outcome.map_err(blame_current)?;
        }
    }
}

fn pick_warp(machine: &Machine, paces: &[u32], rng: &mut Rng) -> Option<usize> {
    let ready = || (0..paces.len()).filter(|&warp| machine.warps[warp].ready != 0);
    let total: u32 = ready().map(|warp| paces[warp]).sum();
    let (ticket, mut passed) = (rng.u32(..total.max(1)), 0);
    ready().find(|&warp| {
        passed += paces[warp];
        passed > ticket
    })
}

/// Makes a ready lane of `warp` the running thread.
fn pick_lane(machine: &mut Machine, warp: usize, rng: &mut Rng) -> Option<usize> {
    let lane = next_lane(machine.warps[warp].ready, rng.u32(..LANES as u32))?;
    machine.current = warp * LANES + lane;
    Some(machine.current)
}

/// The first of `lanes` from `start` on, wrapping around.
pub fn next_lane(lanes: u32, start: u32) -> Option<usize> {
    (lanes != 0).then(|| (lanes.rotate_right(start).trailing_zeros() + start) as usize % LANES)
}

fn blame_current(report: Report) -> Report {
    with_machine(|machine| {
        let place = machine.thread().place;
        machine.blame(report, machine.current, place)
    })
}

fn describe_panic(payload: &(dyn std::any::Any + Send)) -> Report {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    blame_current(Report::new(Problem::Panic, text.to_owned()))
}

/// One line for each set of a warp's lanes that wait for the same thing in the same place.
fn describe_deadlock(machine: &Machine) -> Report {
    let mut detail = String::from("every thread is waiting");
    for (index, lanes) in machine.threads.chunks(LANES).enumerate() {
        let (block, first_thread) = machine.name(index * LANES);
        let state = &machine.blocks[(block - machine.first_block) as usize];
        for (lane, thread) in lanes.iter().enumerate() {
            let (Some(wait), Some(place)) = (thread.wait, thread.place) else { continue };
            let alike = |&other: &usize| {
                lanes[other].wait == thread.wait && lanes[other].place == thread.place
            };
            if (0..lane).any(|other| alike(&other)) {
                continue;
            }
            let object = match wait {
                Wait::Warp => {
                    format!("the other lanes to reach {}", machine.warps[index].instruction)
                }
                Wait::NamedBarrier(id) => {
                    format!("named barrier {id}, {}", state.named_barriers[id as usize])
                }
                Wait::Cluster => "the cluster barrier".to_owned(),
                Wait::Mbarrier { offset, parity } => format!(
                    "parity {parity} at shared_base + {}, where {}",
                    offset - BASE,
                    state.mbarriers[&offset]
                ),
            };
            let (warp, count) = (first_thread as usize / LANES, (0..LANES).filter(alike).count());
            detail += &format!(
                "\n  block {block}, warp {warp} ({count} of 32 lanes) at {place}: for {object}"
            );
        }
    }
    Report::new(Problem::Deadlock, detail)
}
