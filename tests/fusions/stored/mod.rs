//! A tuning file that version 0.1.0 wrote on an H100, which every later version must find whole.

mod calls;

use crate::support::{Outcome, gpu, gpu_test};
use evt::prelude::*;
use evt::{Tuner, simulator::Simulator};
use std::fs;

const FILE: &str = include_str!("tuning-1.json");
const CARD: &str = "NVIDIA H100 80GB HBM3, 132 SMs";
/// What that version's `tune_each` gave.
const CHOSEN: &str = "pp64x64 co128x96c1x2 pp64x64 pp64x64 pp64x64 pp64x64 co128x64s8 pp64x64 \
    co128x96s3 pp64x64c1x2 pp64x64c2x1 pp64x64s8 pp64x64 pp64x64 pp64x64 pp64x64 pp64x64c1x2 \
    pp64x64 pp64x64s4 pp128x128s4 pp64x64 pp64x64 pp64x64 pp64x64c1x2";

/// A call that was not found would be timed, and added to the file.
fn every_choice_is_found(on: &impl Backend, card: &str) -> Outcome {
    let (folder, text) = (tempfile::tempdir().unwrap(), FILE.replace(CARD, card));
    let path = folder.path().join("tuning.json");
    fs::write(&path, &text).unwrap();
    let configs = calls::tune_each(&mut Tuner::open(&path)?, on)?;
    let after = fs::read_to_string(&path).unwrap();
    if format!("{:#}", configs[0]).starts_with("ms") {
        // Another kernel makes choices of its own, and keeps Hopper's.
        let mut calls = text.lines().filter(|line| line.ends_with('{'));
        assert!(calls.all(|call| after.contains(call)), "{after}");
        return Ok(());
    }
    assert_eq!(after, text);
    assert_eq!(
        Vec::from_iter(configs.iter().map(|config| format!("{config:#}"))).join(" "),
        CHOSEN
    );
    Ok(())
}

#[test]
fn the_simulator_finds_every_choice() -> Outcome {
    every_choice_is_found(&Simulator::new(0).sms(132), "host")
}

gpu_test! {
    fn a_gpu_finds_every_choice() -> Outcome {
        let stream = gpu();
        let card = format!("{}, {} SMs", stream.gpu().name(), stream.gpu().sm_count());
        every_choice_is_found(&stream, &card)
    }
}
