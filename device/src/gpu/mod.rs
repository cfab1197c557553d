//! The GPU back end: the driver, streams, memory, graphs and launches.

mod capture;
mod driver;
mod graph;
mod launch;
mod machine;
mod memory;
mod modules;
mod order;
mod pool;
mod scratch;
mod slices;
mod stream;
mod tensor_map;
mod transfer;

pub use graph::Graph;
pub use slices::CudaViews;
pub use stream::Stream;

use crate::plan::Machine;
use crate::{Card, Error};
use cudarc::driver::{CudaContext, CudaStream};
use driver::{Current, During, Library, Relaxed};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A GPU, Ampere or later, through its primary context, which PyTorch and other libraries share.
///
/// A GPU is opened once and stays open until the process ends, so handles cost nothing to make
/// or to clone.
#[derive(Clone)]
pub struct Gpu(&'static Shared);

/// What all the handles of one GPU share.
struct Shared {
    library: &'static Library,
    context: Arc<CudaContext>,
    name: String,
    total_memory: usize,
    /// As it is, and as it acts under `EVT_CARD`.
    hardware: Machine,
    machine: Machine,
    /// For making and freeing the scratch memory of graphs.
    side_stream: Arc<CudaStream>,
    modules: modules::Modules,
    plans: launch::Plans,
    arenas: scratch::Arenas,
    captures: capture::Captures,
    pool: pool::Pool,
    retired: memory::Retired<Arc<memory::Allocation>>,
    spent: memory::Retired<pool::Lease>,
}

static OPENED: Mutex<Vec<Gpu>> = Mutex::new(Vec::new());

impl Gpu {
    /// Opens the GPU with this ordinal.
    ///
    /// # Errors
    ///
    /// [`Error::NoDriver`] without a driver for CUDA 12.3 or later, and [`Error::UnsupportedGpu`]
    /// if there is no such GPU or its compute capability is under 8.0. [`Error::Argument`] if `EVT_CARD`
    /// names no [`Card`].
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        let mut opened = lock(&OPENED);
        if let Some(gpu) = opened.iter().find(|gpu| gpu.ordinal() == ordinal) {
            return Ok(gpu.clone());
        }
        let gpu = Self(Box::leak(Box::new(Shared::open(ordinal)?)));
        opened.push(gpu.clone());
        Ok(gpu)
    }

    /// The product's name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its number among the GPUs that this process sees.
    pub fn ordinal(&self) -> usize {
        self.0.context.ordinal()
    }

    /// The number of streaming multiprocessors.
    pub fn sm_count(&self) -> u32 {
        self.0.hardware.sms
    }

    #[doc(hidden)]
    pub fn machine(&self) -> Machine {
        self.0.machine
    }

    /// Has every GPU plan anew the calls that come without a plan.
    #[doc(hidden)]
    pub fn forget_plans() {
        lock(&OPENED).iter().for_each(|gpu| gpu.0.plans.clear());
    }

    /// The bytes of its memory that no process has allocated.
    pub fn free_memory(&self) -> Result<usize, Error> {
        let _current = self.enter()?;
        self.0.retired.free();
        let _relaxed = Relaxed::enter()?;
        self.trim_pool()?;
        Ok(cudarc::driver::result::mem_get_info().during("measuring free memory")?.0)
    }

    /// The context, for use with cudarc.
    pub fn cudarc(&self) -> &Arc<CudaContext> {
        &self.0.context
    }

    /// Makes the context current. Every call into the driver is made under such a guard.
    fn enter(&self) -> Result<Current, Error> {
        Current::enter(self.0.context.cu_ctx())
    }
}

impl Shared {
    fn open(ordinal: usize) -> Result<Self, Error> {
        let library = Library::load()?;
        let (name, capability) = machine::identify(ordinal)?;
        // cudarc makes a new context current.
        let _previous = Current::save()?;
        let context = CudaContext::new(ordinal).during("opening the GPU")?;
        // The first use may come in the middle of a capture.
        let _relaxed = Relaxed::enter()?;
        let hardware = machine::measure(&context, capability)?;
        Ok(Self {
            library,
            name,
            total_memory: context.total_mem().during("measuring the GPU's memory")?,
            hardware,
            machine: hardware.acting_as(Card::of_environment()?),
            side_stream: first_stream(&context)?,
            pool: pool::Pool::new(ordinal)?,
            context,
            modules: Default::default(),
            plans: Default::default(),
            arenas: Default::default(),
            captures: Default::default(),
            retired: Default::default(),
            spent: Default::default(),
        })
    }
}

/// cudarc synchronises the whole GPU as it makes a context's only stream, which would break any
/// capture in progress. It does not while tracking is off, nor ever again while this one lives.
fn first_stream(context: &Arc<CudaContext>) -> Result<Arc<CudaStream>, Error> {
    // SAFETY: the context is new and not yet shared, so no slice is made or used meanwhile.
    let stream = unsafe {
        context.disable_event_tracking();
        let stream = context.new_stream();
        context.enable_event_tracking();
        stream
    };
    stream.during("creating a stream")
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Gpu {}

impl fmt::Debug for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "GPU {} ({})", self.ordinal(), self.name())
    }
}

/// No update under these locks can be left half done, so a poisoned one is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const _: () = {
    const fn is_shareable<T: Clone + Send + Sync>() {}
    is_shareable::<(Gpu, Stream, Graph)>();
};
