//! The tuner, on the simulator and on a GPU.

mod support;

use evt::fusions::ResidualSumSquares;
use evt::prelude::*;
use evt::{Config, Error, Prebuilt, Tuner, simulator::Simulator};
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use std::fs;

/// A layer that updates `y` in place, and has a second output and a reduction.
struct Layer<On: Backend> {
    shape: [usize; 3],
    /// A, B and gamma.
    inputs: [Buffer<bf16, On::Space>; 3],
    y: Buffer<bf16, On::Space>,
    weighted: Buffer<bf16, On::Space>,
    sums: Buffer<f32, On::Space>,
}

/// A and B, and the arguments.
type Views<'a, S> = ([MatRef<'a, bf16, S>; 2], ResidualSumSquares<'a, S, bf16>);

/// -1, 0 or 1, so that every product is exact.
fn pattern(index: usize) -> f64 {
    (index * index / 7 % 3) as f64 - 1.0
}

impl<On: Backend> Layer<On> {
    fn new(on: &On, shape @ [m, n, k]: [usize; 3]) -> Self {
        let filled = |len| {
            on.upload(&(0..len).map(|at| bf16::from_f64(pattern(at))).collect::<Vec<_>>()).unwrap()
        };
        let (inputs, sums) = ([m * k, n * k, n].map(filled), on.upload(&vec![7.0; m]).unwrap());
        Self { shape, inputs, y: filled(m * n), weighted: filled(m * n), sums }
    }

    fn views(&mut self) -> Views<'_, On::Space> {
        let ([m, n, k], [a, b, gamma]) = (self.shape, &self.inputs);
        let (y, weighted) = (self.y.matrix_mut(m, n), self.weighted.matrix_mut(m, n));
        let sums = self.sums.vector_mut();
        let arguments = ResidualSumSquares::new(y, Source::InPlace, gamma.vector(), weighted, sums);
        ([a.matrix(m, k), b.matrix(n, k)], arguments)
    }

    fn outputs(&self, on: &On) -> ([Vec<bf16>; 2], Vec<f32>) {
        let matrices = [&self.y, &self.weighted].map(|buffer| on.download(buffer).unwrap());
        (matrices, on.download(&self.sums).unwrap())
    }

    fn tune(&mut self, tuner: &mut Tuner, on: &On, options: &Options) -> Result<Plan<On>, Error> {
        let ([a, b], arguments) = self.views();
        tuner.tune(Prebuilt, on, a, b, arguments, options)
    }

    fn planned(&mut self, tuner: &Tuner, on: &On, options: &Options) -> Config {
        let ([a, b], arguments) = self.views();
        tuner.plan(Prebuilt, on, a, b, arguments, options).unwrap().config().unwrap()
    }
}

fn tunes_saves_and_recalls<On: Backend>(on: &On, shape @ [_, n, k]: [usize; 3]) {
    let folder = tempfile::tempdir().unwrap();
    let (path, options) = (folder.path().join("tuning.json"), &Options::default());
    let (mut layer, mut tuner) = (Layer::new(on, shape), Tuner::open(&path).unwrap());
    let (default, before) = (layer.planned(&tuner, on, options), layer.outputs(on));
    assert!(!path.exists());

    let plan = layer.tune(&mut tuner, on, options).unwrap();
    assert!(layer.outputs(on) == before, "tuning wrote to an output");
    let ([a, b], arguments) = layer.views();
    plan.launch(on, a, b, arguments).unwrap();
    let ([y, _], _) = layer.outputs(on);
    for (at, found) in y.into_iter().enumerate() {
        let terms = (0..k).map(|i| pattern(at / n * k + i) * pattern(at % n * k + i));
        assert_eq!(found, bf16::from_f64(terms.sum::<f64>() + pattern(at)), "element {at}");
    }

    let (saved, name) =
        (fs::read_to_string(&path).unwrap(), format!("\"{:#}\"", plan.config().unwrap()));
    assert!(saved.contains(&name), "{saved}");
    let with_choice = |config: Config| {
        fs::write(&path, saved.replace(&name, &format!("\"{config:#}\""))).unwrap();
        Tuner::open(&path).unwrap()
    };
    let [first, second, lacking] = match support::is_multistage(on) {
        true => ["ms128x128", "ms128x128w2", "ms96x96"],
        false => ["co256x128", "pp128x128", "pp96x96"],
    }
    .map(|name| name.parse::<Config>().unwrap());
    let other = [first, second];
    let other = other.into_iter().find(|&config| config != default).unwrap();
    let mut tuner = with_choice(other);
    assert_eq!(layer.planned(&tuner, on, options), other);
    assert_eq!(layer.tune(&mut tuner, on, options).unwrap().config(), Some(other));
    let pinned = options.clone().config(default);
    assert_eq!(layer.planned(&tuner, on, &pinned), default);
    assert!(layer.tune(&mut tuner, on, &pinned).unwrap_err().to_string().contains("`config`"));
    assert_eq!(layer.planned(&tuner, on, &options.clone().max_sms(1000)), default);

    let uncompiled = with_choice(lacking);
    assert_eq!(layer.planned(&uncompiled, on, options), default);
}

#[test]
fn the_simulator_is_tuned() {
    tunes_saves_and_recalls(&Simulator::new(0).sms(1), [9, 40, 64]);
}

support::gpu_test! {
    fn a_gpu_is_tuned() {
        // Few enough rows that B is rotated.
        tunes_saves_and_recalls(&support::gpu(), [20, 2048, 1024]);
    }
}

#[test]
fn a_key_has_its_documented_form() {
    let (folder, on) = (tempfile::tempdir().unwrap(), &Simulator::new(0).sms(1));
    let (path, options) = (folder.path().join("tuning.json"), Options::default().max_sms(1));
    Layer::new(on, [9, 40, 64]).tune(&mut Tuner::open(&path).unwrap(), on, &options).unwrap();
    let file: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let calls = &file["choices"]["host"]["Prebuilt_ResidualSumSquares_bf16_in_bf16_bf16"];
    let key = "v2 1x9x40x64 a=bf16[0,128,2] b=bf16[0,128,2] y=bf16[0,80,2] residual=bf16[0,80,2] \
               gamma=bf16[0,0,2] weighted=bf16[0,80,2] sum_squares=f32[0,0,4] max_sms=1";
    assert!(calls[key]["config"].is_string(), "{file:#}");
}

#[test]
fn a_choice_that_cannot_be_saved_is_kept_until_it_can() {
    let (folder, on) = (tempfile::tempdir().unwrap(), &Simulator::new(0).sms(1));
    let (path, options) = (folder.path().join("tuning.json"), &Options::default());
    // Permissions would not stop the superuser.
    let obstacle = path.with_added_extension("lock");
    fs::create_dir(&obstacle).unwrap();
    let (mut layer, mut tuner) = (Layer::new(on, [9, 40, 64]), Tuner::open(&path).unwrap());
    let chosen = layer.tune(&mut tuner, on, options).unwrap().config().unwrap();
    assert!(layer.planned(&tuner, on, options) == chosen && !path.exists());

    fs::remove_dir(&obstacle).unwrap();
    Layer::new(on, [8, 40, 64]).tune(&mut tuner, on, options).unwrap();
    let saved = fs::read_to_string(&path).unwrap();
    assert!(saved.contains("1x9x40x64") && saved.contains("1x8x40x64"), "{saved}");
}

#[test]
fn a_cluster_fits_however_the_allowed_sms_are_spread() {
    let (folder, on) = (tempfile::tempdir().unwrap(), &Simulator::new(0).sms(132));
    let tuner = Tuner::open(folder.path().join("tuning.json")).unwrap();
    let ways = |options: Options| {
        let name = Layer::new(on, [8, 1024, 4096]).planned(&tuner, on, &options).to_string();
        name.split_once("K split ").map_or(1, |(_, rest)| rest[..1].parse().unwrap())
    };
    // The multistage kernel has no clusters.
    assert_eq!(ways(Options::default()) > 3, !support::is_multistage(on));
    for (sms, most) in [(8, 1), (16, 2), (17, 3)] {
        assert!(ways(Options::default().max_sms(sms)) <= most);
    }
}

#[test]
fn outputs_behind_pointers_are_left_alone() {
    let (folder, on) = (tempfile::tempdir().unwrap(), &Simulator::new(0).sms(1));
    let path = folder.path().join("tuning.json");
    let mut layer = Layer::new(on, [9, 40, 64]);
    let before = layer.outputs(on);
    let mut elsewhere = on.upload(&[bf16::ONE; 9 * 48]).unwrap();
    let pointers = on.upload(&[elsewhere.as_mut_ptr().expose_provenance() as u64]).unwrap();
    let leading = on.upload(&[48_i64]).unwrap();

    let ([a, b], mut arguments) = layer.views();
    // SAFETY: the buffer holds 9 rows that are 48 apart, and nothing else uses it meanwhile.
    arguments.y =
        unsafe { MatMut::from_pointers(pointers.vector(), Some(leading.vector()), 9, 40) };
    Tuner::open(&path).unwrap().tune(Prebuilt, on, a, b, arguments, &Options::default()).unwrap();
    assert!(path.exists() && layer.outputs(on) == before);
    assert!(elsewhere.iter().all(|&element| element == bf16::ONE));
}

/// Whatever a file holds, it is refused or gives a plan that computes the same.
#[test]
fn a_damaged_file_changes_no_result() {
    const NUMBERS: [u32; 12] = [0, 1, 2, 3, 4, 8, 16, 64, 128, 256, 1 << 16, u32::MAX];
    let (folder, on) = (tempfile::tempdir().unwrap(), &Simulator::new(0).sms(4));
    let (path, options) = (folder.path().join("tuning.json"), &Options::default());
    let mut layer = Layer::new(on, [9, 40, 136]);
    let plan = layer.tune(&mut Tuner::open(&path).unwrap(), on, options).unwrap();
    let (saved, name) = (fs::read_to_string(&path).unwrap(), plan.config().unwrap());
    let ([a, b], arguments) = layer.views();
    plan.launch(on, a, b, arguments).unwrap();

    let (mut random, mut followed) = (SmallRng::seed_from_u64(support::seed()), 0);
    for round in 0..300 * support::rounds() {
        let mut config = ["pp128x128", "co256x128", "so64x128", "ms128x128"][round % 4].to_owned();
        for part in ["c#x#", "s#", "w#", "k", "b#"] {
            let pieces = part.split('#').map(str::to_owned).collect::<Vec<_>>();
            if random.random_bool(0.25) {
                let number = || NUMBERS.choose(&mut random).unwrap().to_string();
                config.extend(itertools::Itertools::intersperse_with(pieces.into_iter(), number));
            }
        }
        let mut bytes = saved.replace(&format!("{name:#}"), &config).into_bytes();
        let at = random.random_range(..bytes.len());
        match random.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => bytes[at] = random.random(),
            2 => drop(bytes.splice(at..at, *b"9999999999")),
            _ => {}
        }
        fs::write(&path, &bytes).unwrap();
        let tuner = match Tuner::open(&path) {
            Err(Error::TuningFile { .. }) => continue,
            tuner => tuner.unwrap(),
        };
        let mut fresh = Layer::new(on, layer.shape);
        let ([a, b], arguments) = fresh.views();
        let plan = tuner.plan(Prebuilt, on, a, b, arguments, options).unwrap();
        if plan.config() == config.parse().ok() {
            let ([a, b], arguments) = fresh.views();
            plan.launch(on, a, b, arguments).unwrap();
            assert!(fresh.outputs(on) == layer.outputs(on), "{config}");
            followed += 1;
        }
    }
    assert!(followed > 0);
}
