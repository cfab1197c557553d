//! One row of the results: gather the contenders, check them, pick each peer's best, and race.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use evt::__private::Machine;

use crate::cases::{Case, Peer};
use crate::check::Checker;
use crate::contender::Contender;
use crate::cublaslt::CublasLt;
use crate::cutlass::Cutlass;
use crate::empty_kernel::EmptyKernel;
use crate::gpu::Gpu;
use crate::memory::Memory;
use crate::ours::{self, Sweep};
use crate::problem::Problem;
use crate::record::{Card, Entry, Omission, Row, Time};
use crate::shapes::Shape;
use crate::timing::{Turn, race};
use crate::unfused::SwiGlu;

/// A short heat ranks a peer's configurations, and the first few enter the race.
const HEAT_ROUNDS: usize = 3;
const HEAT_SECONDS: f64 = 0.5e-3;
const FINALISTS: usize = 2;

pub struct Method {
    pub warm_up_rounds: usize,
    pub rounds: usize,
    /// The work of one contender in one round.
    pub turn_seconds: f64,
    pub sweep: Sweep,
    /// The folder of the peers' kernels, or `None` to time no peer.
    pub peers: Option<PathBuf>,
}

/// All that lasts from row to row.
pub struct Bench {
    cublaslt: Result<CublasLt>,
    cutlass: Result<Cutlass>,
    swiglu: Result<SwiGlu>,
    empty: EmptyKernel,
    memory: Memory,
    method: Method,
    gpu: Gpu,
}

/// Those who compute one problem. `peer` is `None` for ours.
struct Team<'a> {
    peer: Option<Peer>,
    problem: &'a Problem<'a>,
    checker: &'a Checker<'a>,
}

/// A contender whose graph gave the right result.
struct Finalist<'a> {
    peer: Option<Peer>,
    turn: Turn,
    /// Outlives the graph, which may use memory that it owns.
    contender: Contender<'a>,
}

impl Bench {
    pub fn new(gpu: Gpu, method: Method) -> Result<Self> {
        let unwanted = || anyhow!("no peer was asked for");
        let (cublaslt, cutlass, swiglu) = match &method.peers {
            Some(folder) => (CublasLt::load(&gpu), Cutlass::load(folder), SwiGlu::load(folder)),
            None => (Err(unwanted()), Err(unwanted()), Err(unwanted())),
        };
        let empty = EmptyKernel::load(&gpu)?;
        Ok(Self { cublaslt, cutlass, swiglu, empty, memory: Memory::new(Some(&gpu))?, method, gpu })
    }

    /// The card, the libraries and the method, in a line.
    pub fn setup(&self) -> String {
        let version = self.cublaslt.as_ref().map_or("absent", |library| &library.version);
        let (rounds, millis) = (self.method.rounds, self.method.turn_seconds * 1e3);
        format!("{}, cuBLASLt {version}, {rounds} rounds of {millis} ms", self.gpu.name)
    }

    /// Those who refuse or are wrong are left out and named in the row. An error is a fault of the
    /// card, after which nothing can run.
    pub fn measure(&self, case: &Case, shape: Shape) -> Result<Row> {
        let mut row = Row::new(&case.name, shape, self.setup());
        if !matches!(self.method.sweep, Sweep::None) {
            let Machine { sms, clusters, .. } = self.gpu.evt.gpu().machine();
            row.card = Some(Card { sms, clusters });
        }
        let mut recipes = vec![case.recipe];
        let peers = if self.method.peers.is_some() { &case.peers[..] } else { &[] };
        for (_, recipe) in peers {
            if !recipes.contains(recipe) {
                recipes.push(*recipe);
            }
        }
        let problem = |&recipe| Problem::new(self.gpu.l2_bytes, &self.memory, recipe, shape);
        let problems = recipes.iter().map(problem).collect::<Result<Vec<_>>>()?;
        let checkers: Vec<_> = problems.iter().map(Checker::new).collect();

        let mut finalists = Vec::new();
        let peers = peers.iter().map(|&(peer, recipe)| (Some(peer), recipe));
        for (peer, recipe) in [(None, case.recipe)].into_iter().chain(peers) {
            let index = recipes.iter().position(|&x| x == recipe).expect("all were listed");
            let team = Team { peer, problem: &problems[index], checker: &checkers[index] };
            finalists.extend(self.finalists(&team, &mut row)?);
        }

        let turns: Vec<_> = finalists.iter().map(|finalist| &finalist.turn).collect();
        let times = race(&self.gpu.stream, &turns, self.method.warm_up_rounds, self.method.rounds)?;
        for (finalist, time) in finalists.iter().zip(times) {
            let Contender { variant, plan, .. } = &finalist.contender;
            let entry = Entry { variant: variant.clone(), time, plan: plan.clone() };
            match finalist.peer {
                None if entry.variant == ours::DEFAULT => {
                    (row.ours, row.plan) = (Some(time), entry.plan)
                }
                None => row.sweep.push(entry),
                Some(peer) => row.offer(peer.name(), entry),
            }
        }
        Ok(row)
    }

    fn contenders<'a>(&'a self, team: &Team<'a>) -> Result<Vec<Contender<'a>>> {
        fn loaded<T>(library: &Result<T>) -> Result<&T> {
            library.as_ref().map_err(|error| anyhow!("{error:#}"))
        }
        match team.peer {
            None => ours::contenders(&self.gpu, team.problem, &self.method.sweep),
            Some(Peer::OwnTuned) => {
                ours::contenders(&self.gpu, team.problem, &Sweep::Cheapest(usize::MAX))
            }
            Some(Peer::Unfused) => {
                let swiglu = loaded(&self.swiglu)?;
                let gemms = loaded(&self.cublaslt)?.contenders(team.problem)?;
                Ok(gemms.into_iter().map(|gemm| swiglu.after(gemm, team.problem)).collect())
            }
            Some(Peer::CublasLt | Peer::BareCublasLt) => {
                loaded(&self.cublaslt)?.contenders(team.problem)
            }
            Some(Peer::Cutlass) => loaded(&self.cutlass)?.contenders(&self.gpu, team.problem),
            Some(Peer::CutlassSm80) => loaded(&self.cutlass)?.of_sm80(&self.gpu, team.problem),
        }
    }

    fn finalists<'a>(&'a self, team: &Team<'a>, row: &mut Row) -> Result<Vec<Finalist<'a>>> {
        let mut contenders = self.contenders(team).unwrap_or_else(|error| {
            row.omit(team.omission("", &error, false));
            Vec::new()
        });
        if team.problem.recipe.is_interleaved {
            contenders = contenders.into_iter().map(|x| self.empty.before(x)).collect();
        }
        if team.peer.is_some() && contenders.len() > FINALISTS {
            let heat = self.qualify(team, contenders, HEAT_SECONDS, row)?;
            let turns: Vec<_> = heat.iter().map(|finalist| &finalist.turn).collect();
            let times = race(&self.gpu.stream, &turns, 0, HEAT_ROUNDS)?;
            let mut ranked: Vec<(Time, Finalist)> = times.into_iter().zip(heat).collect();
            ranked.sort_by(|x, y| x.0.median_us.total_cmp(&y.0.median_us));
            contenders = ranked.into_iter().take(FINALISTS).map(|x| x.1.contender).collect();
        }
        self.qualify(team, contenders, self.method.turn_seconds, row)
    }

    /// Captures a turn of `seconds` for each contender, and checks a replay of that very graph.
    fn qualify<'a>(
        &self,
        team: &Team,
        contenders: Vec<Contender<'a>>,
        seconds: f64,
        row: &mut Row,
    ) -> Result<Vec<Finalist<'a>>> {
        let stream = &self.gpu.stream;
        let mut finalists = Vec::new();
        for mut contender in contenders {
            // A first call may load a module or set up a library, which a capture can forbid.
            let turn = (contender.enqueue)(stream, 0)
                .and_then(|()| Turn::capture(stream, &mut contender, team.problem, seconds));
            let replay = || -> Result<()> {
                team.checker.poison()?;
                turn.iter().try_for_each(|turn| turn.graph.launch())?;
                Ok(stream.synchronize()?)
            };
            replay().with_context(|| format!("running {} {}", team.name(), contender.variant))?;

            match turn.map(|turn| team.checker.check().map(|()| turn)) {
                Ok(Ok(turn)) => finalists.push(Finalist { peer: team.peer, turn, contender }),
                Ok(Err(wrong)) => row.omit(team.omission(&contender.variant, &wrong, true)),
                Err(refusal) => row.omit(team.omission(&contender.variant, &refusal, false)),
            }
        }
        Ok(finalists)
    }
}

impl Team<'_> {
    fn name(&self) -> &'static str {
        self.peer.map_or("evt", Peer::name)
    }

    fn omission(&self, variant: &str, reason: &anyhow::Error, wrong: bool) -> Omission {
        Omission {
            who: format!("{} {variant}", self.name()).trim_end().into(),
            reason: format!("{}{reason:#}", if wrong { "wrong result: " } else { "" }),
            our_fault: wrong && matches!(self.peer, None | Some(Peer::OwnTuned)),
        }
    }
}
