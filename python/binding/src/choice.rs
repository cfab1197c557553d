//! The plan of a call: tuned or by the cost model, and of the kernel that is built in or of one that
//! is compiled on demand.

use crate::kernel::Kernel;
use evt_device::__private::{Handle, Request};
use evt_device::{Config, Error, Gpu, Options, Plan, Stream, Tuner};
use std::path::Path;
use std::sync::{PoisonError, RwLock};

/// By the cost model, a tile must be this much faster than those at hand to be worth compiling.
const LEAST_GAIN: f64 = 1.03;

static TUNER: RwLock<Option<Tuner>> = RwLock::new(None);

pub(crate) fn use_tuning(path: Option<&Path>) -> Result<(), Error> {
    *TUNER.write().unwrap_or_else(PoisonError::into_inner) = path.map(Tuner::open).transpose()?;
    Gpu::forget_plans();
    Ok(())
}

/// Where the better tile cannot be compiled, the built-in kernel serves.
pub(crate) fn plan(
    kernel: &Kernel,
    stream: &Stream,
    request: Request<'_>,
    options: &Options,
) -> Result<Plan<Stream>, Error> {
    let tuner = TUNER.read().unwrap_or_else(PoisonError::into_inner);
    let saved = |handle: &Handle| {
        tuner.as_ref().map_or(Ok(None), |tuner| handle.saved(tuner, stream, request, options))
    };
    let plan = |handle: &Handle, config: Option<Config>| {
        let pinned = config.map(|config| options.clone().config(config));
        handle.plan(stream, request, pinned.as_ref().unwrap_or(options))
    };
    let own = &kernel.handle;
    let Some(complete) = kernel.complete.get() else { return plan(own, saved(own)?) };

    let tuned = saved(own)?;
    if tuned.is_none() && kernel.lacks_tiles() {
        let cycles =
            |handle: &Handle| Ok::<_, Error>(handle.candidates(stream, request, options)?[0].1);
        // Two kernels would fold a row's results in different orders.
        let is_invariant = *options == options.clone().batch_invariant(true);
        let config = saved(complete)?;
        if (config.is_some() || !is_invariant && cycles(complete)? * LEAST_GAIN < cycles(own)?)
            && let Ok(plan) = plan(complete, config)
        {
            return Ok(plan);
        }
    }
    plan(own, tuned).or_else(|error| match error {
        // A build may have left the line's code out.
        Error::MissingCode { .. } => plan(complete, saved(complete)?).or(Err(error)),
        _ => Err(error),
    })
}

/// Races all the tiles that can be had.
pub(crate) fn tune(
    kernel: &Kernel,
    stream: &Stream,
    request: Request<'_>,
    options: &Options,
) -> Result<(), Error> {
    if let Some(tuner) = TUNER.write().unwrap_or_else(PoisonError::into_inner).as_mut() {
        let is_invariant = *options == options.clone().batch_invariant(true);
        let complete = kernel.complete.get().filter(|_| kernel.lacks_tiles() && !is_invariant);
        match complete.map(|handle| handle.tune(tuner, stream, request, options)) {
            None | Some(Err(Error::MissingCode { .. })) => {
                kernel.handle.tune(tuner, stream, request, options)?;
            }
            Some(outcome) => outcome?,
        }
    }
    Gpu::forget_plans();
    Ok(())
}
