//! A user's copy of the custom crate.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use evt_build::internal::SAMPLE_OF;
use fs_err as fs;
use serde_json::Value;
use walkdir::WalkDir;

use crate::embedded::{self, FLAGSHIP};
use crate::shell::{self, CUSTOM_CRATE, cargo, root, text};

/// An instance that the program runs, and the package that compiles it.
type Instance = (&'static str, &'static str);

pub const SCORES: Instance = ("SCORES", "custom-crate");
pub const INSTANCES: [Instance; 3] =
    [(FLAGSHIP, "evt-catalogue"), ("CLIPPED", "custom-crate"), SCORES];

/// The compressed modules of each instance.
pub type Code = BTreeMap<&'static str, Vec<Vec<u8>>>;

/// The copy's folder, and the variables that its user has set.
pub struct Project {
    pub folder: PathBuf,
    pub variables: Vec<(&'static str, PathBuf)>,
    /// Those that it compiles for the GPU.
    pub instances: &'static [Instance],
}

impl Project {
    /// Copies the crate, with `origin` in place of each `path = ...` and `config` as Cargo's
    /// configuration, and fetches its dependencies.
    pub fn create(&self, origin: &str, config: &str) -> Result<()> {
        let example = root().join(CUSTOM_CRATE);
        fs::create_dir_all(self.folder.join("src"))?;
        for file in WalkDir::new(example.join("src")).min_depth(1) {
            let file = file?.into_path();
            fs::copy(&file, self.folder.join(file.strip_prefix(&example)?))?;
        }
        for file in ["Cargo.toml", "build.rs"] {
            fs::copy(example.join(file), self.folder.join(file))?;
        }
        self.edit("Cargo.toml", r#"path = "../..""#, origin)?;
        self.edit("Cargo.toml", r#"path = "../../builder""#, origin)?;
        fs::create_dir(self.folder.join(".cargo"))?;
        fs::write(self.folder.join(".cargo/config.toml"), config)?;
        // Cargo counts even a local git URL as the network.
        shell::run(self.cargo("fetch --quiet").env_remove("CARGO_NET_OFFLINE"))
    }

    /// Replaces `old` in `file`, and returns the number of the line that it was on.
    pub fn edit(&self, file: &str, old: &str, new: &str) -> Result<usize> {
        let path = self.folder.join(file);
        let text = fs::read_to_string(&path)?;
        let index = text.lines().position(|line| line.contains(old));
        let index = index.with_context(|| format!("{CUSTOM_CRATE}/{file} lacks `{old}`"))?;
        fs::write(path, text.replacen(old, new, 1))?;
        Ok(index + 1)
    }

    /// Cargo in the copy's folder, with none of the developer's own settings.
    pub fn cargo(&self, arguments: &str) -> Command {
        let mut command = cargo(arguments);
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("CARGO_") {
                command.env_remove(name);
            }
        }
        command
            .current_dir(&self.folder)
            .envs(self.variables.iter().cloned())
            .env(
                "EVT_KERNELS",
                Vec::from_iter(self.instances.iter().map(|instance| instance.0)).join(","),
            )
            .env_remove(SAMPLE_OF)
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            // Unlike `--offline`, this also binds the Cargo that the builder starts.
            .env("CARGO_NET_OFFLINE", "true");
        command
    }

    /// Builds the program, and returns the GPU code that it was found to hold.
    pub fn build(&self) -> Result<Code> {
        let build = "build --offline --locked --message-format=json-render-diagnostics";
        let messages = shell::capture(&mut self.cargo(build))?;
        let messages: Vec<Value> = messages.lines().map(str::parse).collect::<Result<_, _>>()?;
        let field = |package: &str, name: &str| {
            let own = messages.iter().filter(|message| is_of(message, package));
            let found = own.map(|message| text(&message[name])).find(|value| !value.is_empty());
            found.map(Path::new).with_context(|| format!("Cargo named no {name} of {package}"))
        };
        let program = field("custom-crate", "executable")?;
        let mut code = Code::new();
        for &(instance, package) in self.instances {
            code.insert(instance, embedded::check(program, field(package, "out_dir")?, instance)?);
        }
        Ok(code)
    }
}

fn is_of(message: &Value, package: &str) -> bool {
    text(&message["package_id"]).contains(&format!("#{package}@"))
}
