//! The file of choices.
//!
//! A writer holds `PATH.lock` while it reads the file, adds its choice and renames a new file into
//! place. So no choice is lost, and a reader needs no lock.

use super::choices::{Choice, Choices};
use super::key::Key;
use crate::Error;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u64,
    choices: Choices,
}

/// All that every version has in common.
#[derive(Deserialize)]
struct Header {
    version: u64,
}

/// A file's choices, or what is wrong with it.
type Reading = Result<Choices, serde_json::Error>;

#[derive(Debug)]
pub(super) struct TuningFile(PathBuf);

impl TuningFile {
    /// Follows links, so that every name of one file takes the same lock.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let resolved = path.canonicalize().or_else(|_| std::path::absolute(path));
        resolved.map(Self).map_err(|error| Self(path.into()).error(error))
    }

    pub fn load(&self) -> Result<Choices, Error> {
        let reading = self.read().map_err(|error| self.error(error))?;
        let choices = reading.unwrap_or_else(|damage| {
            self.warn(format_args!("is damaged ({damage}); its choices are ignored"));
            Choices::default()
        });
        if let [first, others @ ..] = &choices.unusable().collect::<Vec<_>>()[..] {
            let others = others.len();
            self.warn(format_args!(
                "has a bad entry, {first:?}, and {others} more; they are ignored"
            ));
        }
        Ok(choices)
    }

    /// Adds `new` choices, and gives all that the file then holds.
    pub fn save(&self, new: &[(Key, Choice)]) -> io::Result<Choices> {
        let beside = |extension| self.0.with_added_extension(extension);
        self.0.parent().map_or(Ok(()), fs::create_dir_all)?;
        // It is never removed, or two writers could each lock a file of that name.
        let lock = File::options().create(true).append(true).open(beside("lock"))?;
        lock.lock()?;

        let mut choices = match self.read()? {
            Ok(choices) => choices,
            Err(damage) => {
                fs::rename(&self.0, beside("damaged"))?;
                self.warn(format_args!(
                    "is damaged ({damage}); it is rebuilt, and the old one now ends in `.damaged`"
                ));
                Choices::default()
            }
        };
        new.iter().for_each(|(key, choice)| choices.insert(key, choice));
        let contents = Contents { version: VERSION, choices };
        let mut draft = File::create(beside("new"))?;
        draft.write_all((serde_json::to_string_pretty(&contents)? + "\n").as_bytes())?;
        draft.sync_all()?;
        fs::rename(beside("new"), &self.0)?;
        Ok(contents.choices)
    }

    fn read(&self) -> io::Result<Reading> {
        // Reading a pipe could hang, and a device must never be replaced.
        if self.0.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let bytes = match fs::read(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Ok(Choices::default())),
            bytes => bytes?,
        };
        // Editors add byte order marks, and some shells write UTF-16.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        match serde_json::from_str(&text) {
            Ok(Header { version }) if version > VERSION => Err(io::Error::other(format!(
                "it is of version {version}, and this evt knows only version {VERSION}"
            ))),
            _ => Ok(serde_json::from_str(&text).map(|Contents { choices, .. }| choices)),
        }
    }

    pub fn warn(&self, news: fmt::Arguments<'_>) {
        // A closed standard error is no reason to fail.
        let _ = writeln!(io::stderr(), "evt: the tuning file {} {news}", self.0.display());
    }

    fn error(&self, reason: io::Error) -> Error {
        Error::TuningFile { path: self.0.clone(), reason: reason.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;
    use std::env;
    use std::process::{Child, Command, Stdio};

    const SAVES: u32 = 12;

    fn key(card: &str, shape: u32) -> Key {
        let (kernel, call) = ("kernel".into(), shape.to_string());
        Key { card: card.into(), kernel, call, hashed_call: String::new() }
    }

    fn config(shape: u32) -> Config {
        Config::ping_pong(shape, 64)
    }

    fn save(path: &Path, card: &str, shape: u32) -> io::Result<Choices> {
        let choice = Choice { config: config(shape), seconds: 1.0, default_seconds: 2.0 };
        TuningFile::new(path).unwrap().save(&[(key(card, shape), choice)])
    }

    fn load(path: &Path) -> Result<Choices, Error> {
        TuningFile::new(path)?.load()
    }

    #[test]
    fn racing_processes_lose_nothing_and_rebuild_a_truncated_file() {
        if let (Some(path), Ok(card)) = (env::var_os("RACER_FILE"), env::var("RACER_CARD")) {
            for shape in 0..SAVES {
                load(path.as_ref()).unwrap();
                save(path.as_ref(), &card, shape).unwrap();
            }
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new folder/tuning.json");
        let cards = ["a", "b", "c", "d", "e", "f", "g", "h"];
        // Runs this test in a process for each card, and gives their warnings.
        let race = || -> String {
            let spawn = |card| {
                Command::new(env::current_exe().unwrap())
                    .arg("racing_processes")
                    .env("RACER_FILE", &path)
                    .env("RACER_CARD", card)
                    .stdout(Stdio::null())
                    .stderr(Stdio::piped())
                    .spawn()
            };
            let finished = cards.map(|card| spawn(card).unwrap()).map(Child::wait_with_output);
            let finished = finished.map(Result::unwrap);
            assert!(finished.iter().all(|racer| racer.status.success()));
            let choices = load(&path).unwrap();
            for (card, shape) in cards.iter().flat_map(|card| (0..SAVES).map(move |x| (card, x))) {
                assert_eq!(choices.get(&key(card, shape)).next(), Some(config(shape)));
            }
            finished.iter().map(|racer| String::from_utf8_lossy(&racer.stderr)).collect()
        };
        assert_eq!(race(), "");

        let truncated = fs::read(&path).unwrap()[..1000].to_vec();
        fs::write(&path, &truncated).unwrap();
        let warnings = race();
        assert!(warnings.contains("tuning.json is damaged"), "{warnings}");
        assert_eq!(warnings.matches("rebuilt").count(), 1, "{warnings}");
        assert_eq!(fs::read(path.with_added_extension("damaged")).unwrap(), truncated);
    }

    #[test]
    fn a_newer_version_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (path, newer) = (folder.path().join("tuning.json"), r#"{"version": 2, "cards": []}"#);
        fs::write(&path, newer).unwrap();
        assert!(load(&path).unwrap_err().to_string().contains("version 2"));
        assert!(save(&path, "card", 0).unwrap_err().to_string().contains("version 2"));
        assert_eq!(fs::read_to_string(&path).unwrap(), newer);
    }

    #[test]
    fn bad_entries_and_byte_order_marks_spoil_nothing() {
        let text = r#"{"version": 1, "choices": {"bare": 7, "card": {"listed": [], "kernel": {
            "1": {"config": "pp1x64", "micros": null}, "2": {"config": 5}, "3": "pp3x64",
            "4": {"config": "fastest"}, "5": {"config": "pp5x64", "note": "mine"}}}}}"#;
        let marked = format!("\u{feff}{text}");
        let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into(), marked.into_bytes(), wide] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("tuning.json");
            fs::write::<_, Vec<u8>>(&path, bytes).unwrap();
            let unusable: Vec<_> = load(&path).unwrap().unusable().cloned().collect();
            assert_eq!(unusable, ["bare", "listed", "2", "3", "4"]);

            save(&path, "bare", 1).unwrap();
            let choices = save(&path, "card", 3).unwrap();
            let found = |card, shape| choices.get(&key(card, shape)).eq([config(shape)]);
            assert!(found("bare", 1) && [1, 3, 5].iter().all(|&shape| found("card", shape)));
            let written = fs::read_to_string(&path).unwrap();
            assert!(written.contains("fastest") && written.contains("mine"), "{written}");
        }
    }

    #[test]
    fn reading_creates_nothing_and_a_folder_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let choices = load(&folder.path().join("tuning.json")).unwrap();
        assert_eq!(choices.get(&key("card", 0)).next(), None);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        assert!(load(folder.path()).unwrap_err().to_string().contains("not a regular file"));
    }
}
