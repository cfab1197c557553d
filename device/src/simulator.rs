//! The back end that runs the GPU kernel's own source on a CPU.

use crate::backend::Engine;
use crate::call::Call;
use crate::check::Job;
use crate::cpu::read;
use crate::handle::Handle;
use crate::host::host_backend;
use crate::plan::{Blueprint, Machine};
use crate::{Buffer, Card, Error, Options};
use evt_core::__private::{Kind, Location};
use evt_kernels::entry::Thread;
use evt_kernels::instance::{Description, Instance};
use evt_kernels::isa::TensorMap;
use evt_kernels::isa::simulator::{self, Launch, Region};
use evt_kernels::spec::launch::{COUNTER_BYTES, MAX_MAPS};
use evt_kernels::spec::{self, Group, SCALE_DEPTH, View};

pub use simulator::{Fault, Problem, Report};

/// Runs the GPU's plans and kernels on host memory, slowly, and checks every step.
///
/// A node may print here, or be stepped through in a debugger. A race, a deadlock or an access
/// outside a view ends the launch with [`Error::Simulator`].
#[derive(Clone, Copy, Debug)]
pub struct Simulator {
    seed: u64,
    sms: u32,
    fault: Option<Fault>,
}

impl Simulator {
    /// A Hopper of 4 SMs. `seed` picks the order of its threads and of its asynchronous copies.
    pub fn new(seed: u64) -> Self {
        Self { seed, sms: 4, fault: None }
    }

    /// The same with this many SMs. With fewer, each block gets more tiles.
    #[must_use]
    pub fn sms(self, sms: u32) -> Self {
        Self { sms, ..self }
    }

    /// Plants a mistake in every kernel, to show that it is caught.
    #[doc(hidden)]
    #[must_use]
    pub fn fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    fn simulated(&self) -> Result<Machine, Error> {
        if self.sms == 0 {
            return Err(Error::CannotPlan("the simulator has no SMs".into()));
        }
        let clusters = std::array::from_fn(|size| self.sms.checked_div(size as u32).unwrap_or(0));
        Ok(Machine::hopper(self.sms, clusters).acting_as(Card::of_environment()?))
    }
}

host_backend!(Simulator);

/// A plan, and the code that its kernels run.
pub(crate) struct Simulation {
    description: &'static Description,
    blueprint: Blueprint,
    thread: Thread,
}

impl Engine for Simulator {
    type Prepared = Simulation;

    fn location(&self) -> Location {
        Location::Host
    }

    fn handle<I: Instance>() -> Handle {
        Handle { thread: Some(evt_kernels::entry::simulate::<I>), ..Handle::gpu_only::<I>() }
    }

    fn prepare(
        &self,
        kernel: &Handle,
        call: &Call,
        options: &Options,
    ) -> Result<Simulation, Error> {
        let refuse = |reason: &str| Err(Error::CannotPlan(reason.into()));
        let Some(thread) = kernel.thread else {
            return refuse("this handle was not made for the simulator");
        };
        let description = kernel.description;
        let blueprint = Blueprint::new(description, call, options, &self.simulated()?)?;
        Ok(Simulation { description, blueprint, thread })
    }

    fn machine(&self) -> Result<Option<Machine>, Error> {
        self.simulated().map(Some)
    }

    fn blueprint(simulation: &Simulation) -> Option<&Blueprint> {
        Some(&simulation.blueprint)
    }

    unsafe fn launch(&self, simulation: &Simulation, job: &Job<'_>) -> Result<(), Error> {
        let Simulation { description, blueprint, thread } = simulation;
        let own_bytes = if job.workspace.is_some() { 0 } else { blueprint.workspace_bytes() };
        let mut scratch = Buffer::<u8, _>::host_zeros(own_bytes)?;
        // A kernel that counts on what its workspace holds then gets NaNs.
        scratch.fill(0xff);
        let counter = Buffer::<i32, _>::host_zeros(COUNTER_BYTES as usize / 4)?;

        let region = |name, address, bytes, writable| Region { name, address, bytes, writable };
        let views = job.accesses.iter();
        let mut regions: Vec<_> =
            views.map(|view| region(view.operand, view.address, view.bytes, view.writes)).collect();
        regions.push(region("workspace", scratch.address(), own_bytes as u64, true));
        let counts = blueprint.needs_counter();
        regions.push(region("counter", counter.address(), COUNTER_BYTES.into(), counts));
        add_pointees(description, job.call, &mut regions);

        let (workspace, mut seed) = (job.workspace.unwrap_or(scratch.address()), self.seed);
        blueprint.for_each_step(job.call, workspace, counter.address(), |step| {
            let mut maps = [TensorMap([0; 128]); MAX_MAPS];
            for (map, spec) in maps.iter_mut().zip(&step.maps) {
                if let Some(spec) = spec {
                    *map = simulator::encode_tensor_map(spec)?;
                }
            }
            let launch = Launch {
                blocks: step.blocks,
                cluster: step.cluster,
                threads: step.threads,
                shared_bytes: step.shared_bytes,
                target: blueprint.target(),
                buffers: &regions,
                seed,
                fault: self.fault,
            };
            seed = seed.rotate_left(32).wrapping_add(1);
            // SAFETY: the regions are the checked views and this function's own buffers, and the
            // step belongs to a plan for the instance that `thread` runs.
            Ok(unsafe {
                simulator::run(&launch, &|| {
                    thread(step.entry, &maps, &step.params, step.sweep.as_ref())
                })
            }?)
        })?;
        match counter.iter().position(|&word| word != 0) {
            None => Ok(()),
            Some(word) => {
                let reason = format!("the kernel did not leave word {word} of its counter at 0");
                Err(Error::Driver { action: "the simulated launch", reason })
            }
        }
    }
}

/// Adds what the call's arrays of pointers lead to: as much as each group's shape reaches.
fn add_pointees(description: &Description, call: &Call, regions: &mut Vec<Region>) {
    // Rows past the valid ones still exist, and may be read.
    let problem = spec::Problem { valid_rows: 0, ..call.problem };
    for index in 0..problem.groups {
        let mut add = |name, view: &View, (rows, cols): (u32, u32), writable| {
            if view.indirect && rows > 0 && cols > 0 {
                // SAFETY: the array was checked to have a pointer for each group.
                let matrix = view.of_group(index, |address| unsafe { read(address) });
                let last = matrix.at(rows - 1, cols - 1).wrapping_sub(matrix.address);
                let bytes = last + view.dtype.bytes() as u64;
                regions.push(Region { name, address: matrix.address, bytes, writable });
            }
        };
        // SAFETY: the check found a size for each group.
        let group = problem.group(index, |address| unsafe { read(address) });
        let Group { end_row: m, end_k: k, .. } = group;
        let (n, steps) = (group.cols << u8::from(problem.gated), k.div_ceil(SCALE_DEPTH));
        add("a", &problem.a, (m, k), false);
        add("b", &problem.b, (n, k), false);
        add("a.block_scaled", &problem.scale_a, (m, steps), false);
        let scale_rows = n.div_ceil(1 << problem.scale_b_shift);
        add("b.block_scaled", &problem.scale_b, (scale_rows, steps), false);
        for (operand, slot) in description.operands.iter().zip(&call.slots) {
            let (ty, view) = (&operand.ty, &slot.view);
            let cols = group.cols * description.needs.pairing.parts(ty.width) as u32;
            let shape = match ty.kind {
                Kind::Scalar => (1, 1),
                Kind::PerRow => (1, m),
                Kind::PerCol => (1, cols),
                Kind::Table => (view.extent, ty.columns as u32),
                Kind::PerBlockOut => (m, cols.div_ceil(ty.columns as u32)),
                Kind::PerRowListOut => (m, view.extent),
                _ => (m, cols.div_ceil(view.dtype.columns() as u32)),
            };
            add(operand.name, view, shape, ty.kind.is_output());
        }
    }
}
