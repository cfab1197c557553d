//! What whole models need beyond a plain product: packed weights, gathered rows and the routines.

mod checkpoints;
mod experts;
mod gathered;
mod packed;
mod rows;
#[path = "../support/mod.rs"]
mod support;
mod tiles;

use evt::prelude::*;
use evt::{Config, Error};

/// Few enough multiprocessors that a block has several tiles, unless K is split.
fn pinned(name: &str) -> Options {
    let options = Options::default().config(name.parse::<Config>().unwrap());
    if name[2..].contains('s') { options } else { options.max_sms(2) }
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Error>, words: &str) {
    let message = outcome.err().expect("a refusal").to_string();
    assert!(message.contains(words), "{message}");
}
