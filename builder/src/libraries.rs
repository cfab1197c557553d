//! Builds `evt-kernels` and its dependencies for the GPU, in a target folder that every crate and
//! profile shares.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::DLL_EXTENSION;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result};
use fs_err as fs;
use serde_json::Value;

use crate::artifacts::{Artifacts, file_name};
use crate::cache::{Edited, Input, digest, file_lengths};
use crate::toolchain::{TARGET, Toolchain, output_of};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The folder that this crate was compiled from.
const BUILDER_DIR: &str = env!("CARGO_MANIFEST_DIR");

/// The compiled libraries.
pub(crate) struct Libraries {
    pub artifacts: Artifacts,
    /// The sources of evt's own packages, this one included, and the project's lock file.
    pub inputs: Vec<Input>,
    /// Of the text of those sources and the versions of all other packages, wherever they lie.
    pub digest: String,
}

impl Libraries {
    /// Brings the libraries up to date, at the versions that `project` has locked.
    pub fn build(toolchain: &Toolchain, project: &Path) -> Result<Self> {
        toolchain.ensure_sysroot()?;
        let entry = toolchain.entry_name("libraries");
        let _lock = toolchain.cache.lock(&entry)?;
        let shared = toolchain.cache.path(&entry);
        let name = workspace_name();
        let manifests = write_workspace(&shared.join(&name), &name)?;

        let (started, mut is_second_run) = (SystemTime::now(), false);
        loop {
            let messages = compile(toolchain, project, &shared, &name)?;
            let built = Artifacts::from_messages(&messages);
            let dep_info = built.find(&name, "rlib")?.with_extension("d");
            let mut inputs = [manifests.clone(), read_dep_info(&dep_info, &shared)?].concat();
            let builder = file_lengths(&Path::new(BUILDER_DIR).join("src"))?;
            inputs.extend(builder.into_keys().map(Input::File));
            let key = digest((Vec::from_iter(inputs.iter().map(Input::state)), built.downloaded()));

            // Compilers link copies, since the next run of Cargo may replace its files under them.
            let is_linked = |file: &Path| is_linked(file, &shared.join("target").join(TARGET));
            let linked = BTreeSet::from_iter(built.files().filter(|file| is_linked(file)));
            let copies = toolchain.entry_name(&format!("linked/{}", digest((&key, &linked))));

            // Cargo goes by times, and so overlooks an older text that is moved into place.
            let kept = Artifacts::from_messages(&unrebuilt_of_evt(&messages));
            if !is_second_run && kept.files().next().is_some() && !toolchain.cache.has(&copies)? {
                kept.files().try_for_each(fs::remove_file)?;
                is_second_run = true;
                continue;
            }
            let copies = toolchain.cache.ensure(&copies, |folder| {
                for file in &linked {
                    fs::copy(file, folder.join(file_name(file)))?;
                }
                Edited::check(&inputs, started).map(|()| Vec::new())
            })?;

            // Cargo would run a build script every time if it watched a file that does not exist.
            let lock_file = Some(project.join("Cargo.lock")).filter(|lock| lock.exists());
            inputs.extend(lock_file.map(Input::File));
            let artifacts = built.moved(is_linked, copies.path());
            return Ok(Self { artifacts, inputs, digest: key });
        }
    }

    /// Compiles the same crates for the `host` too, and gives `copy` each library and macro.
    pub fn for_host(
        toolchain: &Toolchain,
        project: &Path,
        host: &str,
        copy: impl FnMut(&Path) -> Result<()>,
    ) -> Result<()> {
        let entry = toolchain.entry_name("libraries");
        let _lock = toolchain.cache.lock(&entry)?;
        let shared = toolchain.cache.path(&entry);
        let (name, target) = (workspace_name(), shared.join("target"));
        write_workspace(&shared.join(&name), &name)?;
        let cargo = || Toolchain::cargo("build", &target, host, &[]);
        let built = Artifacts::from_messages(&run_cargo(cargo, project, &shared.join(name))?);
        built.files().filter(|file| is_linked(file, &target.join(host))).try_for_each(copy)
    }

    /// Lets the crate that `rustc` compiles use `evt-kernels` under the name `evt`.
    pub fn link(&self, rustc: &mut Command) {
        self.artifacts.link(rustc, "evt", "evt_kernels");
    }
}

fn workspace_name() -> String {
    format!("libraries_{}", digest(BUILDER_DIR))
}

/// Whether `file` is a macro or one of the libraries in `folder`, and not just a macro's dependency.
fn is_linked(file: &Path, folder: &Path) -> bool {
    file.starts_with(folder) || file.extension().is_some_and(|extension| extension == DLL_EXTENSION)
}

/// The folders of `evt-kernels`, `evt-core` and `evt-macros`.
fn packages() -> Result<[PathBuf; 3]> {
    Ok([
        locate("evt-kernels", "gpu-kernels")?,
        locate("evt-core", "evt")?,
        locate("evt-macros", "evt/macros")?,
    ])
}

/// The source files of those packages and of this one, in the same order wherever they lie.
pub(crate) fn sources() -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for package in packages()?.into_iter().chain([BUILDER_DIR.into()]) {
        files.extend(file_lengths(&package.join("src"))?.into_keys());
    }
    Ok(files)
}

/// Builds the workspace `name` in `shared`, with no damaged file, and returns Cargo's messages.
fn compile(toolchain: &Toolchain, project: &Path, shared: &Path, name: &str) -> Result<String> {
    let ledger_path = shared.join("lengths.json");
    let mut ledger = discard_damaged(&ledger_path)?;
    let cargo = || toolchain.device_cargo("build", &shared.join("target"));
    let messages = run_cargo(cargo, project, &shared.join(name))?;
    for file in Artifacts::from_messages(&messages).files() {
        ledger.insert(file.to_owned(), fs::metadata(file)?.len());
    }
    fs::write(ledger_path, serde_json::to_vec(&ledger)?)?;
    Ok(messages)
}

/// Cargo's messages about the packages of evt that it did not compile again.
fn unrebuilt_of_evt(messages: &str) -> String {
    let is_chosen = |line: &&str| {
        line.parse::<Value>().is_ok_and(|message| {
            let name = message["target"]["name"].as_str().unwrap_or_default();
            message["fresh"] == true && name.starts_with("evt_")
        })
    };
    Vec::from_iter(messages.lines().filter(is_chosen)).join("\n")
}

/// Writes an empty library that depends on `evt-kernels`. Returns the manifests that it names.
fn write_workspace(workspace: &Path, name: &str) -> Result<Vec<Input>> {
    let folders = packages()?;
    let [kernels, core, macros] =
        folders.each_ref().map(|path| Value::from(path.to_string_lossy()));
    // A packaged `evt-kernels` asks the registry for the others, which may not have them.
    let manifest = format!(
        "package = {{ name = '{name}', edition = '2024' }}\n\
         lib.path = 'lib.rs'\n\
         dependencies.evt-kernels.path = {kernels}\n\
         patch.crates-io.evt-core.path = {core}\n\
         patch.crates-io.evt-macros.path = {macros}\n\
         [workspace]\n"
    );
    fs::create_dir_all(workspace)?;
    fs::write(workspace.join("Cargo.toml"), manifest)?;
    // Cargo would compile it again if it were saved again.
    let (library, text) = (workspace.join("lib.rs"), "#![no_std]\n");
    if fs::read_to_string(&library).ok().as_deref() != Some(text) {
        fs::write(library, text)?;
    }
    Ok(folders.map(|folder| Input::File(folder.join("Cargo.toml"))).into())
}

/// Builds `workspace` and returns Cargo's messages.
///
/// The outer build has nearly always fetched what is needed, and may itself be offline, so the
/// network comes last. First come the versions in the lock file of `project`. That may not be the
/// outer build's, so next come any versions already downloaded.
fn run_cargo(cargo: impl Fn() -> Command, project: &Path, workspace: &Path) -> Result<String> {
    let attempt = |lock_file: &[u8], offline: bool| {
        fs::write(workspace.join("Cargo.lock"), lock_file)?;
        output_of(
            cargo()
                // Cargo finds the user's source replacements from its working folder.
                .current_dir(project)
                .args(["--release", "--message-format=json-render-diagnostics", "--manifest-path"])
                .arg(workspace.join("Cargo.toml"))
                .args(offline.then_some("--offline")),
        )
    };
    let locked = fs::read(project.join("Cargo.lock")).unwrap_or_default();
    let lacks_packages = |error: &anyhow::Error| error.to_string().contains("offline");
    attempt(&locked, true)
        .or_else(|error| if lacks_packages(&error) { attempt(b"", true) } else { Err(error) })
        .or_else(|error| if lacks_packages(&error) { attempt(&locked, false) } else { Err(error) })
}

/// Finds a package of evt beside the builder. Cargo keeps packages of one origin together: as in
/// the repository (path and git dependencies), as `name-version` (registries) or as `name` (vendored).
fn locate(name: &str, folder: &str) -> Result<PathBuf> {
    let builder = Path::new(BUILDER_DIR);
    let parent = builder.parent().unwrap_or(builder);
    let declaration = format!("name = \"{name}\"");
    [&format!("{name}-{VERSION}"), name, folder]
        .map(|candidate| parent.join(candidate))
        .into_iter()
        .find(|path| {
            fs::read_to_string(path.join("Cargo.toml"))
                .is_ok_and(|manifest| manifest.contains(&declaration))
        })
        .with_context(|| {
            format!(
                "{name} {VERSION} is not in {}; take evt-build and evt-gemm from the same source",
                parent.display()
            )
        })
}

/// Deletes each artifact whose length is not the recorded one, and returns the rest of the record.
/// Cargo rebuilds an artifact that is missing but trusts one that is truncated.
fn discard_damaged(ledger: &Path) -> Result<BTreeMap<PathBuf, u64>> {
    let recorded: BTreeMap<PathBuf, u64> =
        serde_json::from_slice(&fs::read(ledger).unwrap_or_default()).unwrap_or_default();
    let mut intact = BTreeMap::new();
    for (path, length) in recorded {
        match path.metadata() {
            Ok(file) if file.len() == length => drop(intact.insert(path, length)),
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
    }
    Ok(intact)
}

/// The inputs that a Makefile-style `.d` file lists, less the files under `generated`.
pub(crate) fn read_dep_info(path: &Path, generated: &Path) -> Result<Vec<Input>> {
    let text = fs::read_to_string(path)?;
    let (_, files) = text.lines().next().and_then(|rule| rule.split_once(": ")).unwrap_or_default();
    let files = files.replace("\\ ", "\0");
    let files = files
        .split_whitespace()
        .map(|file| PathBuf::from(file.replace('\0', " ")))
        .filter(|file| !file.starts_with(generated));
    let variables =
        text.lines().filter_map(|line| line.strip_prefix("# env-dep:")?.split('=').next());
    Ok(files.map(Input::File).chain(variables.map(|name| Input::Variable(name.into()))).collect())
}
