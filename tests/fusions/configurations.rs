//! Every line of `Prebuilt` in every configuration that the planner weighs, against the CPU, which
//! the other tests hold to each fusion's formula.

use crate::erased::{Call, Problem};
use crate::support::{gpu, gpu_test, seed, simulator};
use evt::__private::{Family, Handle, Instance, InstanceVisitor};
use evt::prelude::*;
use evt::{Card, Config, Prebuilt};
use itertools::iproduct;
use std::collections::BTreeSet;
use std::marker::PhantomData;

/// An instance for some back end, and for the CPU.
struct Line {
    tested: Handle,
    reference: Handle,
}

fn lines<On: Backend>() -> Vec<Line> {
    struct Lines<On>(Vec<Line>, PhantomData<On>);
    impl<On: Backend> InstanceVisitor for Lines<On> {
        fn visit<I: Instance>(&mut self) {
            self.0.push(Line { tested: Handle::on::<On, I>(), reference: Handle::of::<I>() });
        }
    }
    let mut lines = Lines::<On>(Vec::new(), PhantomData);
    Prebuilt::for_each_instance(&mut lines);
    lines.0
}

/// A compiled mainloop: a warpgroup's rows and columns or a multistage block's, and whether it promotes its sums.
type Variant = (usize, usize, bool);

impl Line {
    fn variants(&self) -> BTreeSet<Variant> {
        let all = self.tested.description().variants.iter().flatten();
        all.flat_map(|variant| {
            variant.cuts.iter().flatten().map(|&(rows, cols)| (rows, cols, variant.promoted))
        })
        .collect()
    }

    /// Those that `on` has under these options.
    fn variants_on(&self, on: &impl Backend, options: &Options) -> BTreeSet<Variant> {
        let description = self.tested.description();
        let mut call =
            Call::new(on, description, Problem { shape: [18, 144, 272], reads_optional: false });
        let ranking = call.with_request(|call| self.tested.candidates(on, call, options)).unwrap();
        if !is_multistage(ranking[0].0) {
            return self.variants();
        }
        let all = description.multistage.iter().flatten();
        all.map(|x| (x.rows, x.cols * x.abreast() as usize, x.promoted)).collect()
    }

    /// Runs the configurations that `choose` keeps, and gives the variants that they used.
    fn check(
        &self,
        on: &impl Backend,
        problem: Problem,
        options: &Options,
        choose: impl Fn(Vec<(Variant, Config)>) -> Vec<(Variant, Config)>,
    ) -> BTreeSet<Variant> {
        let description = self.tested.description();
        let mut reference = Call::new(&Cpu, description, problem);
        reference
            .with_request(|call| self.reference.run(&Cpu, call, options))
            .expect(description.name);
        let (mut expected, mut call) = (reference.read(), Call::new(on, description, problem));

        let (is_fp8, mut used) = (description.inputs.0.is_fp8(), BTreeSet::new());
        for fast in [false, true] {
            if fast && (!is_fp8 || description.block_scaled) {
                break;
            }
            let options = options.clone().fast_accumulation(fast);
            let ranking = call.with_request(|call| self.tested.candidates(on, call, &options));
            let with_variant = |(config, _)| {
                (variant_of(config, is_fp8 && (!fast || is_multistage(config))), config)
            };
            for (variant, config) in
                choose(ranking.unwrap().into_iter().map(with_variant).collect())
            {
                let what = format!("{}, {config}, fast: {fast}, {problem:?}", description.name);
                let options = options.clone().config(config);
                call.poison();
                call.with_request(|call| self.tested.run(on, call, &options)).expect(&what);
                call.check(&what, &mut expected);
                used.insert(variant);
            }
        }
        used
    }
}

fn is_multistage(config: Config) -> bool {
    format!("{config:#}").starts_with("ms")
}

fn variant_of(config: Config, promoted: bool) -> Variant {
    let name = format!("{config:#}");
    let mut numbers = name[2..].split(char::is_alphabetic).map(|n| n.parse::<usize>().unwrap());
    let rows = numbers.next().unwrap() / if name.starts_with("co") { 2 } else { 1 };
    (if is_multistage(config) { rows } else { rows.max(64) }, numbers.next().unwrap(), promoted)
}

#[test]
fn no_line_lost_the_tile_of_96_columns() {
    let variants = lines::<Simulator>().iter().map(Line::variants).collect::<Vec<_>>();
    let by_default = |own: &&BTreeSet<Variant>| own.contains(&(64, 64, false)) && own.len() > 4;
    let (with, without): (Vec<_>, Vec<_>) =
        variants.iter().filter(by_default).partition(|own| own.contains(&(64, 96, false)));
    assert!(with.iter().any(|own| !own.contains(&(64, 224, false))), "one has it uncut");
    assert!(without.iter().all(|own| !own.contains(&(64, 224, false))), "{without:?}");
}

/// Each mainloop once. Its configuration depends on the seed, and differs from line to line.
#[test]
fn every_kernel_in_the_simulator() {
    let (on, mut turn) = (simulator().sms(3), seed() as usize);
    for line in lines::<Simulator>() {
        turn = turn.wrapping_add(7);
        let variants = line.variants_on(&on, &Options::default());
        let one_of_each = |all: Vec<(Variant, Config)>| {
            let pick = |variant| {
                let own = Vec::from_iter(all.iter().filter(|(other, _)| *other == variant));
                own.get(turn % own.len().max(1)).copied().copied()
            };
            variants.iter().copied().filter_map(pick).collect()
        };
        let problem = Problem { shape: [18, 144, 272], reads_optional: false };
        assert_eq!(line.check(&on, problem, &Options::default(), one_of_each), variants);
    }
}

/// One configuration of each line, with Ampere's instructions or with Ada's.
#[test]
fn every_line_on_the_multistage_kernel() {
    for (number, line) in lines::<Simulator>().iter().enumerate() {
        let turn = (seed() as usize).wrapping_add(number);
        let options = Options::default().card([Card::SM_86, Card::SM_89][turn % 2]);
        let problem = Problem { shape: [18, 144, 144], reads_optional: true };
        line.check(&simulator().sms(2), problem, &options, |all| vec![all[turn / 2 % all.len()]]);
    }
}

/// With few rows, on the whole GPU; and with several tiles for each block, which stream-K needs.
fn every_configuration(on: &impl Backend, line: &Line) {
    let cols = if line.tested.description().needs.whole_row { 240 } else { 400 };
    let (mut used, usual) = (BTreeSet::new(), Options::default());
    let cases = [([26, cols, 1168], usual.clone()), ([590, cols, 560], usual.max_sms(4))];
    for ((shape, options), reads_optional) in iproduct!(cases, [false, true]) {
        used.extend(line.check(on, Problem { shape, reads_optional }, &options, |all| all));
    }
    // Two stages of the widest multistage tile may not fit beside the operands.
    let mut missing =
        line.variants_on(on, &Options::default()).into_iter().filter(|x| !used.contains(x));
    assert!(
        missing.all(|(rows, cols, _)| (rows, cols) == (128, 256)),
        "{}",
        line.tested.description().name
    );
}

gpu_test! {
    fn every_configuration_on_the_gpu() {
        let lines = lines::<Stream>();
        let threads = std::thread::available_parallelism().unwrap().get();
        std::thread::scope(|scope| {
            for first in 0..threads {
                let share = lines.iter().skip(first).step_by(threads);
                scope.spawn(|| share.for_each(|line| every_configuration(&gpu(), line)));
            }
        });
    }
}
