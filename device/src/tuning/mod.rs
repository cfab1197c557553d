//! Choosing configurations by the clock, and keeping the choices in a file.

mod choices;
mod file;
mod hashed_key;
mod key;
mod race;
mod rehearsal;

use crate::check::Request;
use crate::error::ensure;
use crate::handle::Handle;
use crate::kernel::{Line, LineOf};
use crate::{Backend, Config, Error, Input, Options, Plan};
use choices::{Choice, Choices};
use evt_core::__private::Arguments;
use file::TuningFile;
use key::Key;
use std::path::Path;

/// Makes plans from measured choices, which it keeps in a JSON file.
///
/// A choice serves one kind of card, one kernel, and calls of one shape and layout with the same
/// [`Options`]. Any number of processes may share the file. The CPU has nothing to choose, and gets
/// its usual plan.
#[derive(Debug)]
pub struct Tuner {
    file: TuningFile,
    choices: Choices,
    /// Those among them that the file could not take. Each save tries them again.
    unsaved: Vec<(Key, Choice)>,
}

impl Tuner {
    /// Reads the choices at `path`, which need not exist yet.
    ///
    /// A bad entry is reported on standard error and ignored. So is a whole file that is not JSON:
    /// the next choice to be saved rebuilds it, and the damaged contents move to `PATH.damaged`.
    ///
    /// # Errors
    ///
    /// [`Error::TuningFile`] if it cannot be read, or is of a newer version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let file = TuningFile::new(path.as_ref())?;
        Ok(Self { choices: file.load()?, file, unsaved: Vec::new() })
    }

    /// As [`Kernel::plan`](crate::Kernel::plan), with the saved choice if there is one that still
    /// fits and `options` pins no other. It times nothing.
    ///
    /// # Errors
    ///
    /// Those of [`Kernel::plan`](crate::Kernel::plan).
    pub fn plan<'a, K, On, A, B, Args, const BLOCK_SCALED: bool>(
        &self,
        #[expect(unused_variables, reason = "its type is all that matters")] family: K,
        backend: &On,
        a: impl Into<Input<'a, A, On::Space, BLOCK_SCALED>>,
        b: impl Into<Input<'a, B, On::Space, BLOCK_SCALED>>,
        arguments: Args,
        options: &Options,
    ) -> Result<Plan<On>, Error>
    where
        Args::Signature: LineOf<K, A, B, BLOCK_SCALED>,
        On: Backend,
        Args: Arguments<'a, On::Space>,
    {
        let kernel = On::handle::<Line<Args::Signature, K, A, B, BLOCK_SCALED>>();
        Request::with(a, b, arguments, |request| {
            let task = Task::new(kernel, backend, request, options)?;
            task.plan(request, options.config.or(task.saved(&self.choices)))
        })
    }

    /// As [`plan`](Tuner::plan), but where no saved choice fits it times the candidates and saves
    /// the fastest. That waits for the GPU, and shows a progress bar on a terminal.
    ///
    /// It reads the inputs, and neither reads nor writes the outputs: scratch memory of the same
    /// layout stands in for each. A choice that cannot be saved is reported on standard error, and
    /// this tuner keeps it.
    ///
    /// # Errors
    ///
    /// Those of a launch; [`Error::Argument`] if `options` pins a configuration. A stream that is
    /// being captured cannot be timed.
    pub fn tune<'a, K, On, A, B, Args, const BLOCK_SCALED: bool>(
        &mut self,
        #[expect(unused_variables, reason = "its type is all that matters")] family: K,
        backend: &On,
        a: impl Into<Input<'a, A, On::Space, BLOCK_SCALED>>,
        b: impl Into<Input<'a, B, On::Space, BLOCK_SCALED>>,
        arguments: Args,
        options: &Options,
    ) -> Result<Plan<On>, Error>
    where
        Args::Signature: LineOf<K, A, B, BLOCK_SCALED>,
        On: Backend,
        Args: Arguments<'a, On::Space>,
    {
        let pinned = options.config;
        ensure!(pinned.is_none(), "config", "none, as the tuner chooses it", "a pinned one");
        let kernel = On::handle::<Line<Args::Signature, K, A, B, BLOCK_SCALED>>();
        Request::with(a, b, arguments, |request| {
            let task = Task::new(kernel, backend, request, options)?;
            task.plan(request, self.choose(&task)?)
        })
    }

    fn choose(&mut self, task: &Task<'_, impl Backend>) -> Result<Option<Config>, Error> {
        if task.contenders > 1 && task.saved(&self.choices).is_none() {
            self.keep(task.key.clone(), race::run(task)?);
        }
        Ok(task.saved(&self.choices))
    }

    fn keep(&mut self, key: Key, choice: Choice) {
        self.choices.insert(&key, &choice);
        self.unsaved.push((key, choice));
        match self.file.save(&self.unsaved) {
            Ok(choices) => (self.choices, self.unsaved) = (choices, Vec::new()),
            Err(reason) if self.unsaved.len() == 1 => self.file.warn(format_args!(
                "cannot be written ({reason}); new choices last only as long as their tuner"
            )),
            Err(_) => {}
        }
    }
}

impl Handle {
    /// The configuration that [`Tuner::plan`] would pin.
    pub fn saved(
        &self,
        tuner: &Tuner,
        backend: &impl Backend,
        request: Request<'_>,
        options: &Options,
    ) -> Result<Option<Config>, Error> {
        Ok(Task::new(*self, backend, request, options)?.saved(&tuner.choices))
    }

    /// Times and saves as [`Tuner::tune`] does.
    pub fn tune(
        &self,
        tuner: &mut Tuner,
        backend: &impl Backend,
        request: Request<'_>,
        options: &Options,
    ) -> Result<(), Error> {
        tuner.choose(&Task::new(*self, backend, request, options)?).map(drop)
    }
}

/// A call has hundreds of candidates, which would take too long to time.
const MOST_CONTENDERS: usize = 64;

/// A checked call, and the configurations that could serve it.
struct Task<'a, On> {
    kernel: Handle,
    backend: &'a On,
    request: Request<'a>,
    options: &'a Options,
    key: Key,
    /// The cost model's favourite is first.
    candidates: Vec<Config>,
    /// How many of the first are timed. Each is sure to start within `max_sms`.
    contenders: usize,
}

impl<'a, On: Backend> Task<'a, On> {
    fn new(
        kernel: Handle,
        backend: &'a On,
        request: Request<'a>,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let description = kernel.description;
        let ranking = kernel.candidates(backend, request, options)?;
        let hopeful = ranking.iter().take(MOST_CONTENDERS);
        let contenders = hopeful.filter(|(_, cycles)| cycles.is_finite()).count();
        let candidates = ranking.into_iter().map(|(config, _)| config).collect();
        let shape =
            kernel.checked(backend.location(), request, options, |job| Ok(job.call.shape_key()))?;
        let key = Key::new(backend.card(), description, &shape, options);
        Ok(Self { kernel, backend, request, options, key, candidates, contenders })
    }

    /// Only a candidate is sure to fit, and to respect the options.
    fn saved(&self, choices: &Choices) -> Option<Config> {
        choices.get(&self.key).find(|saved| self.candidates.contains(saved))
    }

    fn plan(&self, request: Request<'_>, config: Option<Config>) -> Result<Plan<On>, Error> {
        self.kernel.plan(self.backend, request, &Options { config, ..self.options.clone() })
    }
}
