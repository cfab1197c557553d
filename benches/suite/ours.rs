//! evt's contenders: its default plan, and the configurations of a sweep.

use anyhow::{Context, Result, anyhow};
use evt::__private::Weights;
use evt::{Card, Config, Options, Plan, Stream};
use itertools::Itertools;

use crate::calls::{self, Action};
use crate::cases::Mainloop;
use crate::contender::Contender;
use crate::gpu::Gpu;
use crate::problem::Problem;
use crate::record::Planned;

/// The variant that a user gets with no tuning. The ratios are of this one alone.
pub const DEFAULT: &str = "default";

/// A sweep skips what the cost model puts this far behind its favourite.
const HOPELESS: f64 = 1.7;

/// Which configurations to time beside the default.
pub enum Sweep {
    None,
    /// This many in the cost model's order, and its favourite of every other tile, cluster and
    /// division of K.
    Cheapest(usize),
    Named(Vec<Config>),
}

impl Sweep {
    fn select(&self, ranking: &[(Config, f64)]) -> Vec<Config> {
        match self {
            Self::None => Vec::new(),
            Self::Named(configs) => configs.clone(),
            Self::Cheapest(count) => {
                let hopeful =
                    ranking.iter().filter(|(_, cycles)| *cycles < HOPELESS * ranking[0].1);
                let configs = hopeful.map(|&(config, _)| config);
                let tile_of = |x: &Config| x.cluster(1, 1).split_k(1).spread_k(1).stream_k(false);
                let rest_of = |x: &Config| {
                    let rest = format!("{x:#}").replace(&format!("{:#}", tile_of(x)), "");
                    rest.split_inclusive(['s', 'w']).next().map(String::from)
                };
                let favourites =
                    configs.clone().unique_by(tile_of).chain(configs.clone().unique_by(rest_of));
                configs.take(*count).chain(favourites).unique().collect()
            }
        }
    }
}

/// What a user would ask for.
pub fn options(problem: &Problem) -> Options {
    let options =
        Options::default().fast_accumulation(matches!(problem.recipe.mainloop, Mainloop::Fast(_)));
    // A GPU keeps its own limits where they are lower.
    if problem.recipe.is_multistage { options.card(Card::SM_90.sms(u32::MAX)) } else { options }
}

pub fn plan(gpu: &Gpu, problem: &Problem, options: &Options) -> Result<Plan<Stream>> {
    let mut plan = None;
    calls::apply(Action::Plan(&gpu.evt, options, &mut plan), problem, 0)?;
    plan.context("no plan was made")
}

/// The [`DEFAULT`], and then the sweep's configurations.
pub fn contenders<'a>(
    gpu: &'a Gpu,
    problem: &'a Problem<'a>,
    sweep: &Sweep,
) -> Result<Vec<Contender<'a>>> {
    let (options, mut all) = (options(problem), Vec::new());
    calls::apply(Action::Weigh(&gpu.evt.gpu().machine(), &options, &mut all), problem, 0)?;
    let ranking = all.iter().map(|work| (work.config, work.cycles(&Weights::FITTED))).collect_vec();
    let contender = |variant: String, options: Options| match plan(gpu, problem, &options) {
        Ok(plan) => Contender {
            plan: Some(describe(&plan, &ranking)),
            ..Contender::new(variant, move |_, copy| {
                calls::apply(Action::Launch(&gpu.evt, &plan), problem, copy)
            })
        },
        Err(refusal) => Contender::new(variant, move |_, _| Err(anyhow!("{refusal:#}"))),
    };
    let pinned = sweep.select(&ranking).into_iter();
    let pinned = pinned.map(|x| contender(format!("{x:#}"), options.clone().config(x)));
    Ok([contender(DEFAULT.into(), options.clone())].into_iter().chain(pinned).collect())
}

fn describe(plan: &Plan<Stream>, ranking: &[(Config, f64)]) -> Planned {
    let config = plan.config().expect("a GPU's plan has a configuration");
    Planned {
        config: format!("{config:#}"),
        description: plan.to_string(),
        workspace_bytes: plan.workspace_bytes(),
        model_cycles: ranking.iter().find(|ranked| ranked.0 == config).map(|ranked| ranked.1),
    }
}
