//! Turns a blueprint into launches on a stream.

use super::driver::During;
use super::memory::Allocation;
use super::modules::Function;
use super::scratch::Scratch;
use super::slices::{self, Loan};
use super::stream::{Capturing, Stream};
use super::{Gpu, lock, tensor_map};
use crate::backend::Engine;
use crate::call::{Call, ShapeKey};
use crate::check::Job;
use crate::handle::Handle;
use crate::plan::{Blueprint, Machine, Step};
use crate::{Error, Options};
use cudarc::driver::sys::{self, CUlaunchAttributeID as AttributeId};
use evt_core::__private::{Location, Target};
use evt_kernels::spec::launch::{ENTRIES, MAX_MAPS, SERVICE_ENTRY, SOLO_SHARED_BYTES};
use lru::LruCache;
use std::ffi::c_void;
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::{ptr, thread};

const MOST_CACHED_PLANS: NonZero<usize> = NonZero::new(1024).unwrap();

/// A blueprint with its kernels loaded.
pub(crate) struct Loaded {
    gpu: Gpu,
    blueprint: Blueprint,
    /// By entry; present for those that the blueprint uses.
    functions: [Option<Function>; ENTRIES],
}

/// The address of an instance's code, a call's shape, and the options.
type PlanKey = (usize, ShapeKey, Options);

/// The latest plans that were made for calls that came without one.
pub(super) struct Plans(Mutex<LruCache<PlanKey, Arc<Loaded>>>);

impl Plans {
    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

impl Default for Plans {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MOST_CACHED_PLANS)))
    }
}

impl Engine for Stream {
    type Prepared = Loaded;

    fn location(&self) -> Location {
        Location::Device(self.gpu().ordinal())
    }

    #[cfg(feature = "tuning")]
    fn card(&self) -> String {
        let (name, Machine { sms, capability, .. }) = (self.gpu().name(), self.gpu().0.machine);
        match self.gpu().0.machine == self.gpu().0.hardware {
            true => format!("{name}, {sms} SMs"),
            false => format!("{name}, as sm_{capability}:{sms}"),
        }
    }

    fn prepare(&self, kernel: &Handle, call: &Call, options: &Options) -> Result<Loaded, Error> {
        let _current = self.gpu().enter()?;
        Loaded::new(self.gpu(), kernel, call, options)
    }

    fn machine(&self) -> Result<Option<Machine>, Error> {
        Ok(Some(self.gpu().0.machine))
    }

    fn blueprint(loaded: &Loaded) -> Option<&Blueprint> {
        Some(&loaded.blueprint)
    }

    unsafe fn launch(&self, loaded: &Loaded, job: &Job<'_>) -> Result<(), Error> {
        self.check_gpu(&loaded.gpu)?;
        let _current = self.gpu().enter()?;
        let scratch_bytes = loaded.scratch_bytes(job.workspace);
        // SAFETY: by this function's contract, and both callers below give the scratch that is
        // asked for and see that the job's memory outlives the kernels.
        let enqueue = |scratch| unsafe { loaded.enqueue(self, job, scratch) };
        match self.capturing()? {
            None => self.launch_now(job, scratch_bytes, enqueue),
            Some(capturing) => self.launch_captured(capturing, job, scratch_bytes, enqueue),
        }
    }

    unsafe fn run_once(
        &self,
        kernel: &Handle,
        job: &Job<'_>,
        options: &Options,
    ) -> Result<(), Error> {
        let prepare = || self.prepare(kernel, job.call, options);
        let loaded = self.cached_plan(kernel, job.call, options, prepare)?;
        // SAFETY: it was prepared for this kernel and for a call of this shape.
        unsafe { self.launch(&loaded, job) }
    }
}

impl Handle {
    /// Has the driver compile one entry point now.
    pub fn load(&self, gpu: &Gpu, entry: usize, target: Target) -> Result<(), Error> {
        let _current = gpu.enter()?;
        self.function(gpu, entry, target).map(drop)
    }

    /// The GPU's context must be current.
    fn function(&self, gpu: &Gpu, entry: usize, target: Target) -> Result<Function, Error> {
        gpu.0.modules.function(self, entry, target, gpu.0.hardware.shared_bytes)
    }
}

impl Stream {
    pub(crate) fn cached_plan(
        &self,
        kernel: &Handle,
        call: &Call,
        options: &Options,
        prepare: impl FnOnce() -> Result<Loaded, Error>,
    ) -> Result<Arc<Loaded>, Error> {
        let plans = &self.gpu().0.plans.0;
        let key = (ptr::from_ref(kernel.code).addr(), call.shape_key(), options.clone());
        if let Some(loaded) = lock(plans).get(&key) {
            return Ok(Arc::clone(loaded));
        }
        let loaded = Arc::new(prepare()?);
        lock(plans).put(key, Arc::clone(&loaded));
        Ok(loaded)
    }

    fn launch_now(
        &self,
        job: &Job<'_>,
        scratch_bytes: Option<usize>,
        enqueue: impl FnOnce(Scratch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut loans = Vec::new();
        for access in job.accesses {
            let Some(owner) = access.owner else { continue };
            if let Some(buffer) = owner.downcast_ref::<Arc<Allocation>>() {
                buffer.users.add(self, access.writes)?;
            } else if let Some(slice) = slices::of(owner) {
                loans.push(Loan::begin(slice, access, self)?);
            }
        }
        let launched = match scratch_bytes {
            Some(bytes) => self.with_scratch(bytes, enqueue),
            None => enqueue(Scratch::default()),
        };
        // Even after a failure, some of the steps may be running.
        let ended = loans.iter().try_for_each(|loan| loan.end(self));
        if ended.is_err() {
            // Nothing on the GPU holds the slices back, so the borrows must outlast the kernels.
            let _ = self.cudarc().synchronize();
        }
        launched.and(ended)
    }

    fn launch_captured(
        &self,
        capturing: Capturing,
        job: &Job<'_>,
        scratch_bytes: Option<usize>,
        enqueue: impl FnOnce(Scratch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let captured = self.gpu().captured(capturing)?;
        let mut captured = lock(&captured);
        for access in job.accesses {
            let Some(owner) = access.owner else { continue };
            if let Some(buffer) = owner.downcast_ref::<Arc<Allocation>>() {
                captured.keep(buffer, access.writes);
            } else if let Some(slice) = slices::of(owner).filter(|_| captured.is_ours) {
                // Making the view may have left cudarc an error of its own about the capture.
                let _ = slice.home().context().check_err();
                let expected = "a `Buffer`, which the graph can keep alive";
                return Err(Error::argument(access.operand, expected, "a `CudaSlice`"));
            }
        }
        let scratch = scratch_bytes.map(|bytes| captured.scratch(self, bytes)).transpose()?;
        enqueue(scratch.unwrap_or_default())
    }
}

impl Loaded {
    /// The GPU's context must be current.
    fn new(gpu: &Gpu, kernel: &Handle, call: &Call, options: &Options) -> Result<Self, Error> {
        let blueprint = Blueprint::new(kernel.description, call, options, &gpu.0.machine)?;
        let mut functions = [None; ENTRIES];
        thread::scope(|scope| {
            // Compiling takes seconds, so the service kernel does not wait its turn.
            if kernel.supplier.is_some() && blueprint.entries().any(|entry| entry == SERVICE_ENTRY)
            {
                scope.spawn(|| kernel.load(gpu, SERVICE_ENTRY, blueprint.target()));
            }
            blueprint.entries().try_for_each(|entry| {
                functions[entry] = Some(kernel.function(gpu, entry, blueprint.target())?);
                Ok::<_, Error>(())
            })
        })?;
        Ok(Self { gpu: gpu.clone(), blueprint, functions })
    }

    /// The workspace to take from an arena, or `None` if a launch needs not even its counter.
    fn scratch_bytes(&self, callers_workspace: Option<u64>) -> Option<usize> {
        let bytes = if callers_workspace.is_some() { 0 } else { self.blueprint.workspace_bytes() };
        (bytes > 0 || self.blueprint.needs_counter()).then_some(bytes)
    }

    /// # Safety
    ///
    /// As for [`Engine::launch`]. The job's memory, and `scratch` as far as
    /// [`scratch_bytes`](Self::scratch_bytes) asks for it, must be these kernels' until they end.
    unsafe fn enqueue(
        &self,
        stream: &Stream,
        job: &Job<'_>,
        scratch: Scratch,
    ) -> Result<(), Error> {
        let workspace = job.workspace.unwrap_or(scratch.workspace);
        self.blueprint.for_each_step(job.call, workspace, scratch.counter, |step| {
            let function = self.functions[step.entry].expect("a blueprint lists all its entries");
            // SAFETY: by this function's contract, and the step is for that entry.
            unsafe { launch_step(function, step, self.blueprint.target(), stream) }
        })
    }
}

/// # Safety
///
/// `step` must be for `function`, and its addresses valid until the kernel ends.
unsafe fn launch_step(
    function: Function,
    step: &Step,
    target: Target,
    stream: &Stream,
) -> Result<(), Error> {
    let mut maps = [sys::CUtensorMap { opaque: [0; 16] }; MAX_MAPS];
    for (spec, map) in step.maps.iter().zip(&mut maps) {
        if let Some(spec) = spec {
            tensor_map::encode(spec, map)?;
        }
    }
    let &Step { blocks, cluster, threads, shared_bytes, .. } = step;
    let geometry = Geometry { blocks, cluster, threads, shared_bytes };
    // Each of Hopper's kernels waits for the one before it before touching memory, so it may start early.
    let mut overlap = attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
    overlap.value.programmaticStreamSerializationAllowed = step.starts_early.into();
    // By default, a cluster of blocks that could share a multiprocessor may not start while another
    // kernel holds half of them.
    let mut policy =
        attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
    policy.value.clusterSchedulingPolicyPreference =
        sys::CUclusterSchedulingPolicy::CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING;
    let mut attributes = [overlap, geometry.cluster_attribute(), policy];
    let used = match cluster {
        _ if target != Target::Sm90a => 0,
        1 => 1,
        _ if shared_bytes > SOLO_SHARED_BYTES => 2,
        _ => 3,
    };
    let config = geometry.config(stream.raw(), &mut attributes[..used]);
    let mut parameters: [*mut c_void; 3] = [
        maps.as_mut_ptr().cast(),
        ptr::from_ref(&step.params).cast_mut().cast(),
        step.sweep.as_ref().map_or(ptr::null(), ptr::from_ref).cast_mut().cast(),
    ];
    // SAFETY: by this function's contract. The driver copies the prefix of each parameter that the
    // kernel declares, and writes to none.
    unsafe { sys::cuLaunchKernelEx(&config, function.0, parameters.as_mut_ptr(), ptr::null_mut()) }
        .during("launching a kernel")
}

/// The size of a launch, all along x.
pub(super) struct Geometry {
    pub blocks: u32,
    pub cluster: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Geometry {
    pub fn cluster_attribute(&self) -> sys::CUlaunchAttribute {
        let mut cluster = attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
        cluster.value.clusterDim =
            sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x: self.cluster, y: 1, z: 1 };
        cluster
    }

    /// The result points to `attributes`.
    pub fn config(
        &self,
        stream: sys::CUstream,
        attributes: &mut [sys::CUlaunchAttribute],
    ) -> sys::CUlaunchConfig {
        sys::CUlaunchConfig {
            gridDimX: self.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: stream,
            numAttrs: attributes.len() as u32,
            attrs: attributes.as_mut_ptr(),
        }
    }
}

fn attribute(id: AttributeId) -> sys::CUlaunchAttribute {
    sys::CUlaunchAttribute { id, pad: [0; 4], value: sys::CUlaunchAttributeValue { pad: [0; 64] } }
}
