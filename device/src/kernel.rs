//! The typed way to run a kernel, at once or through a plan.

use crate::backend::Engine;
use crate::call::ShapeKey;
use crate::check::{Checker, Job, Request};
use crate::cpu::TILE;
use crate::error::ensure;
use crate::handle::Handle;
use crate::plan::{Blueprint, Machine, Weights, Work};
use crate::{Backend, Config, Error, Input, Options, Stream};
use evt_core::__private::{Arguments, Location, RawView, Signature, StatedElement};
use evt_core::view::VecMut;
use evt_kernels::instance::{Description, Family, Instance, Provides};
use std::any::TypeId;
use std::fmt;

/// [`Provides`], seen from the epilogue's side.
///
/// The compiler leaves a bound alone until it knows the type before the colon. With the family
/// there, it would try the lines before it had seen the arguments, and a missing line would show as
/// a mismatch with another or with its types unknown.
pub trait LineOf<F, A, B, const BLOCK_SCALED: bool> {
    /// The family's line.
    type Instance: Instance;
}

impl<E, F, A, B, const BLOCK_SCALED: bool> LineOf<F, A, B, BLOCK_SCALED> for E
where
    A: StatedElement,
    B: StatedElement,
    F: Provides<E, A::Same, B::Same, BLOCK_SCALED>,
{
    type Instance = F::Instance;
}

pub(crate) type Line<E, F, A, B, const BLOCK_SCALED: bool> =
    <E as LineOf<F, A, B, BLOCK_SCALED>>::Instance;

/// Runs the kernels that [`kernels!`](evt_kernels::kernels) declares.
///
/// The types of `a`, `b` and `arguments` pick one of the family's lines. `a` is M x K and `b` is
/// N x K, and the epilogue sees `A Bᵀ`. No type is inferred from the lines that the family has, so
/// a new line breaks no call.
pub trait Kernel: Family {
    /// Plans with the default options, and launches. On a GPU it does not wait for the result.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] if a view does not fit the problem or its buffer, or if an output
    /// overlaps another view; nothing is written then. Otherwise, what the back end reports.
    fn run<'a, On, A, B, Args, const BLOCK_SCALED: bool>(
        &self,
        backend: &On,
        a: impl Into<Input<'a, A, On::Space, BLOCK_SCALED>>,
        b: impl Into<Input<'a, B, On::Space, BLOCK_SCALED>>,
        arguments: Args,
    ) -> Result<(), Error>
    where
        On: Backend,
        Args: Arguments<'a, On::Space>,
        Args::Signature: LineOf<Self, A, B, BLOCK_SCALED>,
    {
        let kernel = On::handle::<Line<Args::Signature, Self, A, B, BLOCK_SCALED>>();
        Request::with(a, b, arguments, |request| kernel.run(backend, request, &Options::default()))
    }

    /// Chooses how to run calls like this one. It reads and writes none of the views.
    ///
    /// # Errors
    ///
    /// As [`run`](Kernel::run), and [`Error::CannotPlan`] if the options rule out every kernel.
    fn plan<'a, On, A, B, Args, const BLOCK_SCALED: bool>(
        &self,
        backend: &On,
        a: impl Into<Input<'a, A, On::Space, BLOCK_SCALED>>,
        b: impl Into<Input<'a, B, On::Space, BLOCK_SCALED>>,
        arguments: Args,
        options: &Options,
    ) -> Result<Plan<On>, Error>
    where
        On: Backend,
        Args: Arguments<'a, On::Space>,
        Args::Signature: LineOf<Self, A, B, BLOCK_SCALED>,
    {
        let kernel = On::handle::<Line<Args::Signature, Self, A, B, BLOCK_SCALED>>();
        Request::with(a, b, arguments, |request| kernel.plan(backend, request, options))
    }
}

impl<F: Family> Kernel for F {}

impl Handle {
    /// `I`, with just the code that `On` runs.
    pub fn on<On: Backend, I: Instance>() -> Self {
        On::handle::<I>()
    }

    /// As [`Kernel::run`], with options.
    pub fn run(
        &self,
        backend: &impl Backend,
        request: Request<'_>,
        options: &Options,
    ) -> Result<(), Error> {
        self.checked(backend.location(), request, options, |job| {
            // SAFETY: it has just been checked, against this kernel and at this location.
            unsafe { backend.run_once(self, &job, options) }
        })
    }

    /// As [`run`](Self::run), with any workspace at the address that `allocate` gives for its size,
    /// or evt's own if it gives none. For a call of a new shape, `choose` makes the plan.
    ///
    /// # Safety
    ///
    /// That memory must be of the stream's GPU, aligned to 256 bytes, apart from every view, and
    /// the launch's alone until it ends. The plan must be for this request, and of this kernel or
    /// one that differs only in its tiles.
    pub unsafe fn run_choosing<E>(
        &self,
        stream: &Stream,
        request: Request<'_>,
        options: &Options,
        choose: impl FnOnce() -> Result<Plan<Stream>, Error>,
        allocate: impl FnOnce(usize) -> Result<Option<u64>, E>,
    ) -> Result<Result<(), E>, Error> {
        self.checked(stream.location(), request, options, |mut job| {
            let prepare = || choose().map(|plan| plan.prepared);
            let loaded = stream.cached_plan(self, job.call, options, prepare)?;
            let bytes = Stream::blueprint(&loaded).map_or(0, Blueprint::workspace_bytes);
            match (bytes > 0).then(|| allocate(bytes)).transpose() {
                Ok(workspace) => job.workspace = workspace.flatten(),
                Err(error) => return Ok(Err(error)),
            }
            // SAFETY: it was checked and prepared for this kernel, and the workspace is as it must be.
            unsafe { stream.launch(&loaded, &job) }.map(Ok)
        })
    }

    /// The configurations that [`plan`](Self::plan) chooses among, each with the cost model's
    /// cycles, the cheapest first. The CPU has none.
    pub fn candidates(
        &self,
        backend: &impl Backend,
        request: Request<'_>,
        options: &Options,
    ) -> Result<Vec<(Config, f64)>, Error> {
        self.checked(backend.location(), request, options, |job| {
            let Some(machine) = backend.machine()? else { return Ok(Vec::new()) };
            let all = Blueprint::candidates(self.description, job.call, options, &machine)?;
            Ok(all.iter().map(|work| (work.config, work.cycles(&Weights::FITTED))).collect())
        })
    }

    /// What those candidates come to on `machine`, which need not be there. The views are on GPU 0.
    pub fn work(
        &self,
        machine: &Machine,
        request: Request<'_>,
        options: &Options,
    ) -> Result<Vec<Work>, Error> {
        self.checked(Location::Device(0), request, options, |job| {
            Blueprint::candidates(self.description, job.call, options, machine)
        })
    }

    /// As [`Kernel::plan`].
    pub fn plan<On: Backend>(
        &self,
        backend: &On,
        request: Request<'_>,
        options: &Options,
    ) -> Result<Plan<On>, Error> {
        let location = backend.location();
        self.checked(location, request, options, |Job { call, .. }| {
            let prepared = backend.prepare(self, call, options)?;
            Ok(Plan { kernel: *self, location, key: call.shape_key(), prepared })
        })
    }
}

/// A kernel that is ready to launch. It borrows nothing, and displays what it chose and why.
///
/// It serves any call with the same epilogue, types, shapes and strides, and the same addresses
/// modulo 16, on any stream of its GPU. Host numbers and the addresses of scalars may differ.
pub struct Plan<On: Backend> {
    kernel: Handle,
    location: Location,
    key: ShapeKey,
    prepared: On::Prepared,
}

impl<On: Backend> Plan<On> {
    /// What it chose, for [`Options::config`] to pin. The CPU has no configurations.
    pub fn config(&self) -> Option<Config> {
        On::blueprint(&self.prepared).and_then(Blueprint::config)
    }

    /// The scratch memory that a launch needs.
    pub fn workspace_bytes(&self) -> usize {
        On::blueprint(&self.prepared).map_or(0, Blueprint::workspace_bytes)
    }

    /// Launches, with a workspace that the back end provides.
    ///
    /// # Errors
    ///
    /// As [`Kernel::run`], and [`Error::Argument`] if the call is not like the one planned for.
    pub fn launch<'a, A, B, Args: Arguments<'a, On::Space>, const BLOCK_SCALED: bool>(
        &self,
        backend: &On,
        a: impl Into<Input<'a, A, On::Space, BLOCK_SCALED>>,
        b: impl Into<Input<'a, B, On::Space, BLOCK_SCALED>>,
        arguments: Args,
    ) -> Result<(), Error> {
        self.check_epilogue::<Args::Signature>()?;
        Request::with(a, b, arguments, |request| self.launch_erased(backend, None, request))
    }

    /// Launches with the caller's workspace: [`workspace_bytes`](Plan::workspace_bytes) or more,
    /// at a multiple of 256 bytes, with any contents.
    ///
    /// # Errors
    ///
    /// As [`launch`](Plan::launch), and [`Error::Argument`] if the workspace will not do.
    pub fn launch_in<'a, A, B, Args: Arguments<'a, On::Space>, const BLOCK_SCALED: bool>(
        &self,
        backend: &On,
        workspace: VecMut<'a, u8, On::Space>,
        a: impl Into<Input<'a, A, On::Space, BLOCK_SCALED>>,
        b: impl Into<Input<'a, B, On::Space, BLOCK_SCALED>>,
        arguments: Args,
    ) -> Result<(), Error> {
        self.check_epilogue::<Args::Signature>()?;
        let workspace = workspace.into_raw();
        Request::with(a, b, arguments, |request| {
            self.launch_erased(backend, Some(&workspace), request)
        })
    }

    fn check_epilogue<E: Signature>(&self) -> Result<(), Error> {
        let (Description { name, epilogue, .. }, found) = (self.kernel.description, E::NAME);
        let note = if found == *epilogue { " with other types" } else { "" };
        let fits = TypeId::of::<E>() == self.kernel.epilogue;
        ensure!(fits, "arguments", "those of the planned kernel {name}", "a {found}{note}");
        Ok(())
    }

    pub(crate) fn launch_erased<'a>(
        &self,
        backend: &On,
        workspace: Option<&RawView<'a>>,
        request: Request<'a>,
    ) -> Result<(), Error> {
        let (planned, found) = (self.location, backend.location());
        ensure!(found == planned, "backend", "the plan's {planned:?}", "{found:?}");
        let mut checker = Checker::new(self.kernel.description, planned);
        let job = checker.check(request, workspace.map(|view| (view, self.workspace_bytes())))?;
        if !job.call.has_shape(&self.key, self.kernel.description.operands.len()) {
            return Err(self.key.mismatch(&job.call.shape_key(), self.kernel.description));
        }
        // SAFETY: the kernel, the location and the shape are those that were prepared for.
        unsafe { backend.launch(&self.prepared, &job) }
    }
}

impl<On: Backend> fmt::Display for Plan<On> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match On::blueprint(&self.prepared) {
            Some(blueprint) => blueprint.fmt(formatter),
            None => write!(
                formatter,
                "on the CPU, in tiles of {TILE} x {TILE}, for any shape and strides"
            ),
        }
    }
}

impl<On: Backend> fmt::Debug for Plan<On> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Plan({}: {self})", self.kernel.description.name)
    }
}
