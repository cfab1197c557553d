//! The threads that a call runs on.

use crate::Error;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Runs `work` where its parallel iterators find threads.
pub(super) fn run<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    Ok(match pool_after_fork()? {
        Some(pool) => pool.install(work),
        None => work(),
    })
}

/// As [`run`], while this thread calls `watch` now and then.
pub(super) fn run_watched<T: Send>(
    work: impl FnOnce() -> T + Send,
    mut watch: impl FnMut(),
) -> Result<T, Error> {
    // A pool's own thread may be the only one that could do the work.
    if rayon::current_thread_index().is_some() {
        return Ok(work());
    }
    let (sender, receiver) = mpsc::channel();
    let job = move || drop(sender.send(work()));
    let mut wait = || loop {
        match receiver.recv_timeout(WATCH_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => watch(),
            ended => break ended,
        }
    };
    let result = match pool_after_fork()? {
        Some(pool) => pool.in_place_scope(|scope| (scope.spawn(|_| job()), wait()).1),
        None => rayon::in_place_scope(|scope| (scope.spawn(|_| job()), wait()).1),
    };
    Ok(result.expect("the scope passes on a panic of the work's"))
}

/// A forked child inherits rayon's global pool without its threads, and so needs another.
fn pool_after_fork() -> Result<Option<&'static ThreadPool>, Error> {
    static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
    // A lock could be held for ever in a child, by a thread that was not copied.
    static LATEST: AtomicPtr<(u32, ThreadPool)> = AtomicPtr::new(std::ptr::null_mut());

    let process = std::process::id();
    let first = FIRST_PROCESS.compare_exchange(0, process, Ordering::Relaxed, Ordering::Relaxed);
    if first.is_ok() || first == Err(process) || rayon::current_thread_index().is_some() {
        return Ok(None);
    }
    // SAFETY: it is null, or a leaked box that is only read.
    let latest = unsafe { LATEST.load(Ordering::Acquire).as_ref() };
    if let Some((_, pool)) = latest.filter(|(owner, _)| *owner == process) {
        return Ok(Some(pool));
    }
    let failure = |error| Error::CannotPlan(format!("its threads could not be started: {error}"));
    let made = &*Box::leak(Box::new((process, ThreadPoolBuilder::new().build().map_err(failure)?)));
    LATEST.store(std::ptr::from_ref(made).cast_mut(), Ordering::Release);
    Ok(Some(&made.1))
}
