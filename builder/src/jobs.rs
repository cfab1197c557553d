//! Runs compilers side by side, as far as Cargo's jobserver has room.

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::{LazyLock, Mutex, mpsc};
use std::{env, io, thread};

use anyhow::{Context, Result, anyhow};
use jobserver::Client;

/// The jobserver that started this process, or else a new one with a job for each core.
static JOBSERVER: LazyLock<io::Result<Client>> = LazyLock::new(|| {
    // SAFETY: the descriptors that the environment names are inherited, and nothing else in a build
    // script owns them. The call also checks that they are open pipes.
    unsafe { Client::from_env_ext(true) }.client.or_else(|_| {
        let asked = env::var("NUM_JOBS").ok().and_then(|count| count.parse().ok());
        Client::new(asked.map_or_else(thread::available_parallelism, Ok)?.get() - 1)
    })
});

fn jobserver() -> Result<&'static Client> {
    JOBSERVER.as_ref().map_err(|error| anyhow!("cannot make a jobserver: {error}"))
}

/// Makes `command` take its further jobs from the same jobserver.
pub(crate) fn share_with(command: &mut Command) -> Result<()> {
    jobserver().map(|client| client.configure(command))
}

/// Calls `work` for each task, and starts no more once one has failed.
pub(crate) fn for_each<T: Sync>(tasks: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    // `None` is the job that this process was started with, so there is always one to be had.
    let (give, jobs) = mpsc::channel();
    give.send(None)?;
    let give_token = give.clone();
    let helper = (jobserver()?.clone())
        .into_helper_thread(move |token| drop(token.map(|token| give_token.send(Some(token)))))
        .context("cannot wait for the jobserver")?;
    let failure = Mutex::new(None);
    let failed = || failure.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    thread::scope(|scope| {
        for task in tasks {
            helper.request_token();
            let Ok(job) = jobs.recv() else { break };
            if failed().is_some() {
                break;
            }
            let (give, work) = (&give, &work);
            scope.spawn(move || {
                // A job that was not given back would leave the loop waiting for ever.
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(task)));
                if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a job panicked"))) {
                    failed().get_or_insert(error);
                }
                job.is_none().then(|| give.send(None))
            });
        }
        // Tokens that arrive from now on go straight back.
        drop((helper, jobs));
    });
    failed().take().map_or(Ok(()), Err)
}
