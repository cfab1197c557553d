//! The measurements that race no peer: a launch's cost on the host, and each plan's workspace.

use anyhow::Result;

use crate::cases::Case;
use crate::empty_kernel::EmptyKernel;
use crate::gpu::Gpu;
use crate::host_cost;
use crate::memory::Memory;
use crate::problem::Problem;
use crate::shapes::Shape;
use crate::{ours, table};

/// A table of the host's time for one launch.
pub fn host_cost(gpu: &Gpu, work: &[(&Case, Shape)]) -> Result<String> {
    let empty = EmptyKernel::load(gpu)?;
    tabulate(gpu, work, &["Plan::launch", "cuLaunchKernel", "difference"], |problem| {
        let [ours, bare] = host_cost::measure(gpu, problem, &empty)?.map(|time| time.median_us);
        Ok([ours, bare, ours - bare].map(|micros| format!("{micros:.2} µs")).into())
    })
}

/// A table of the default plans.
pub fn plans(gpu: &Gpu, work: &[(&Case, Shape)]) -> Result<String> {
    let mut largest = 0;
    let text = tabulate(gpu, work, &["plan"], |problem| {
        let plan = ours::plan(gpu, problem, &ours::options(problem))?;
        largest = plan.workspace_bytes().max(largest);
        Ok(vec![plan.to_string()])
    })?;
    Ok(format!("{text}\nThe largest workspace is {largest} bytes.\n"))
}

fn tabulate(
    gpu: &Gpu,
    work: &[(&Case, Shape)],
    columns: &[&str],
    mut cells: impl FnMut(&Problem) -> Result<Vec<String>>,
) -> Result<String> {
    let (memory, mut lines) = (Memory::new(Some(gpu))?, Vec::new());
    for &(case, shape) in work {
        let problem = Problem::new(gpu.l2_bytes, &memory, case.recipe, shape)?;
        let cells = cells(&problem)
            .unwrap_or_else(|error| vec![format!("not measured: {error:#}"); columns.len()]);
        lines.push([vec![case.name.clone(), shape.to_string()], cells].concat());
    }
    let header = ["case", "M x N x K"].iter().chain(columns).map(ToString::to_string).collect();
    Ok(format!("{}\n\n{}", gpu.name, table::table(header, lines.into_iter())))
}
