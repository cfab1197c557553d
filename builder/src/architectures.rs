//! Which GPUs a build serves.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use anyhow::{Context, Result};

/// What a module of PTX is written for, as in `evt-core`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    /// Ampere.
    Sm80,
    /// Ada.
    Sm89,
    /// What comes after Hopper.
    Sm90,
    /// Hopper.
    Sm90a,
}

impl Target {
    /// In order.
    pub const ALL: [Self; 4] = [Self::Sm80, Self::Sm89, Self::Sm90, Self::Sm90a];

    /// As in PTX.
    pub fn name(self) -> &'static str {
        ["sm_80", "sm_89", "sm_90", "sm_90a"][self as usize]
    }

    /// The best that a GPU of the architecture `name` runs, such as `sm_86`, `86` or `8.6`.
    pub fn of_architecture(name: &str) -> Result<Self> {
        let digits = name.trim_start_matches("sm_").trim_end_matches(['a', 'f']).replace('.', "");
        let target = |capability: u32| match capability {
            80..89 => Some(Self::Sm80),
            89 => Some(Self::Sm89),
            90 => Some(Self::Sm90a),
            100..1000 => Some(Self::Sm90),
            _ => None,
        };
        digits.parse().ok().and_then(target).with_context(|| {
            format!(
                "`{name}` is not `all` or an architecture from sm_80 on, such as sm_86 or sm_120"
            )
        })
    }

    /// Those of a list of architectures, which commas, semicolons or spaces separate.
    pub fn of_list(list: &str) -> Result<BTreeSet<Self>> {
        let mut targets = BTreeSet::new();
        for name in list.split([',', ';', ' ']).filter(|name| !name.is_empty()) {
            match name {
                "all" => targets.extend(Self::ALL),
                name => drop(targets.insert(Self::of_architecture(name)?)),
            }
        }
        Ok(targets)
    }

    /// Those that `EVT_ARCH` names, or else those of this machine's GPUs, or else Hopper's.
    pub fn wanted() -> Result<BTreeSet<Self>> {
        let list = env::var_os("EVT_ARCH").unwrap_or_default();
        let named = Self::of_list(&list.to_string_lossy()).context("cannot use EVT_ARCH")?;
        let present = || {
            let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
            let printed =
                Command::new("nvidia-smi").args(query).output().map(|output| output.stdout);
            let printed = String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned();
            BTreeSet::from_iter(printed.lines().flat_map(Self::of_architecture))
        };
        let targets = if named.is_empty() { present() } else { named };
        Ok(if targets.is_empty() { [Self::Sm90a].into() } else { targets })
    }

    /// rustc's flags, which replace those that the libraries were built with.
    pub(crate) fn flags(self) -> Vec<String> {
        let cpu = format!("-Ctarget-cpu={}", self.name());
        // `mma.sync` takes fp8 from this version on.
        [cpu]
            .into_iter()
            .chain((self == Self::Sm89).then(|| "-Ctarget-feature=+ptx84".into()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Target::{self, *};

    #[test]
    fn architectures_are_read_as_people_write_them() {
        let read = |list| Target::of_list(list).map(Vec::from_iter);
        assert_eq!(read("sm_86, 8.0;87").unwrap(), [Sm80]);
        assert_eq!(read("sm_90a,12.0 sm_100f,89").unwrap(), [Sm89, Sm90, Sm90a]);
        assert_eq!(read("all").unwrap(), Target::ALL);
        for wrong in ["sm_75", "hopper", "sm_91", "-1"] {
            assert!(read(wrong).unwrap_err().to_string().contains(wrong));
        }
    }
}
