//! The entries of a tuning file, by card, kernel and call.

use super::hashed_key;
use super::key::Key;
use crate::Config;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    pub config: Config,
    /// For the reader: its time, and that of the cost model's choice.
    pub seconds: f32,
    pub default_seconds: f32,
}

/// They stay JSON, so that one which cannot be used spoils no other, and is written back as it was.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Choices(Map<String, Value>);

impl Choices {
    /// The configurations that are saved for `key`, the latest format's first.
    pub fn get(&self, key: &Key) -> impl Iterator<Item = Config> {
        let kernels = self.0.get(&key.card).unwrap_or(&Value::Null);
        let hashed = members(kernels)
            .filter(|(kernel, _)| hashed_key::names_kernel(kernel, &key.kernel))
            .map(|(_, calls)| &calls[&key.hashed_call]);
        [&kernels[&key.kernel][&key.call]].into_iter().chain(hashed).filter_map(config_of)
    }

    pub fn insert(&mut self, key: &Key, choice: &Choice) {
        let micros = |seconds: f32| (f64::from(seconds) * 1e8).round() / 100.0;
        let entry = json!({
            "config": format!("{:#}", choice.config),
            "micros": micros(choice.seconds),
            "default_micros": micros(choice.default_seconds),
        });
        object_at(object_at(&mut self.0, &key.card), &key.kernel).insert(key.call.clone(), entry);
    }

    /// The names of the cards, kernels and calls that hold something else than they should.
    pub fn unusable(&self) -> impl Iterator<Item = &String> {
        let kernels = || self.0.values().flat_map(members);
        let calls = kernels().flat_map(|(_, calls)| members(calls));
        let not_objects = self.0.iter().chain(kernels()).filter(|(_, value)| !value.is_object());
        not_objects.chain(calls.filter(|(_, entry)| config_of(entry).is_none())).map(|bad| bad.0)
    }
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn config_of(entry: &Value) -> Option<Config> {
    entry["config"].as_str()?.parse().ok()
}

/// The object of that name, which replaces any other kind of value.
fn object_at<'a>(parent: &'a mut Map<String, Value>, name: &str) -> &'a mut Map<String, Value> {
    let value = parent.entry(name).or_insert(Value::Null);
    if !value.is_object() {
        *value = Map::new().into();
    }
    value.as_object_mut().expect("it has just been made one")
}
