//! Times a task's candidates: a short heat of them all, and then a longer final.

use super::Task;
use super::choices::Choice;
use super::rehearsal::Rehearsal;
use crate::check::Request;
use crate::{Backend, Config, Error, Plan};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::time::Instant;

const HEAT_ROUNDS: usize = 2;
const FINAL_ROUNDS: usize = 9;
/// Beside the cost model's choice, which is always in the final.
const FINALISTS: usize = 3;
/// A turn is about this long, so that waiting for its end is a small part of it.
const TURN_SECONDS: f32 = 1.5e-3;
const CALIBRATING_LAUNCHES: usize = 2;
/// A smaller gain over the cost model's choice is taken for noise.
const LEAST_GAIN: f32 = 1.01;

struct Runner<On: Backend> {
    config: Config,
    plan: Plan<On>,
    /// Of one launch, in each round so far.
    seconds: Vec<f32>,
}

impl<On: Backend> Runner<On> {
    /// The lower one of an even count, as interruptions only add time.
    fn median(&self) -> f32 {
        let mut seconds = self.seconds.clone();
        seconds.sort_by(f32::total_cmp);
        seconds[(seconds.len() - 1) / 2]
    }
}

/// The task must have two contenders or more.
pub(super) fn run<On: Backend>(task: &Task<'_, On>) -> Result<Choice, Error> {
    let backend = task.backend;
    let mut rehearsal = Rehearsal::new(backend, task.request)?;
    let (arguments, weights) = rehearsal.views();
    let requests: Vec<_> =
        weights.iter().map(|b| Request { a: task.request.a, b, arguments: &arguments }).collect();

    let mut rotation = requests.iter().cycle();
    let mut time = |plan: &Plan<On>, launches: usize| {
        backend.synchronize()?;
        let start = Instant::now();
        for &request in rotation.by_ref().take(launches) {
            plan.launch_erased(backend, None, request)?;
        }
        backend.synchronize()?;
        Ok::<_, Error>(start.elapsed().as_secs_f32() / launches as f32)
    };

    let count = task.contenders;
    let finalists = count.min(1 + FINALISTS);
    let bar = progress_bar(task, count * (1 + HEAT_ROUNDS) + finalists * FINAL_ROUNDS);
    let mut runners = Vec::new();
    for &config in &task.candidates[..count] {
        // Planning loads the kernel, and its first launch may be slow too.
        let plan = task.plan(requests[0], Some(config))?;
        time(&plan, 1)?;
        runners.push(Runner { config, plan, seconds: Vec::new() });
        bar.inc(1);
    }
    let one = time(&runners[0].plan, CALIBRATING_LAUNCHES)?;
    let launches = ((TURN_SECONDS / one) as usize).clamp(1, 1000);

    // The card's clock drifts under load, so each round starts with another runner.
    let mut race = |runners: &mut [Runner<On>], rounds: usize| {
        let count = runners.len();
        runners.iter_mut().for_each(|runner| runner.seconds.clear());
        for turn in 0..rounds * count {
            let runner = &mut runners[(turn + turn / count) % count];
            runner.seconds.push(time(&runner.plan, launches)?);
            bar.inc(1);
        }
        runners[1..].sort_by(|x, y| x.median().total_cmp(&y.median()));
        Ok::<_, Error>(())
    };
    race(&mut runners, HEAT_ROUNDS)?;
    race(&mut runners[..finalists], FINAL_ROUNDS)?;

    let (default, rival) = (&runners[0], &runners[1]);
    let winner = if rival.median() * LEAST_GAIN < default.median() { rival } else { default };
    Ok(Choice {
        config: winner.config,
        seconds: winner.median(),
        default_seconds: default.median(),
    })
}

/// It draws only on a terminal, and clears itself when it is dropped.
fn progress_bar<On>(task: &Task<'_, On>, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("tuning {msg} {wide_bar} {percent:>3}%");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid"))
        .with_message(task.kernel.description.epilogue)
        .with_finish(ProgressFinish::AndClear)
}
