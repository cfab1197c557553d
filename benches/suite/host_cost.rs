//! What a planned launch costs the host, beside a bare `cuLaunchKernel`.

use std::time::Instant;

use anyhow::Result;

use crate::calls::{self, Action};
use crate::empty_kernel::EmptyKernel;
use crate::gpu::Gpu;
use crate::ours;
use crate::problem::Problem;
use crate::record::Time;
use crate::shapes::Shape;

/// The host's work is the same at any size, and this one leaves little to wait for.
pub const SHAPE: Shape = Shape { m: 256, n: 256, k: 256 };

/// Too few to fill the driver's queue, which would make the host wait for the GPU.
const LAUNCHES: u32 = 64;
const ROUNDS: usize = 51;

/// The host's time for `Plan::launch`, with the making of its views, and for the empty kernel.
pub fn measure(gpu: &Gpu, problem: &Problem, empty: &EmptyKernel) -> Result<[Time; 2]> {
    let plan = ours::plan(gpu, problem, &ours::options(problem))?;
    let launchers: [&dyn Fn() -> Result<()>; 2] =
        [&|| calls::apply(Action::Launch(&gpu.evt, &plan), problem, 0), &|| {
            empty.launch(&gpu.stream)
        }];
    let mut micros = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (launch, micros) in launchers.iter().zip(&mut micros) {
            let start = Instant::now();
            (0..LAUNCHES).try_for_each(|_| launch())?;
            micros.push((start.elapsed() / LAUNCHES).as_secs_f64() * 1e6);
            gpu.stream.synchronize()?;
        }
    }
    Ok(micros.map(Time::of))
}
