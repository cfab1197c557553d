//! What a release offered must still be offered, whatever has become of the current listings.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use fs_err as fs;

use crate::shell::{self, root};

/// A listing as it was at a release.
pub struct Released {
    pub file: &'static str,
    /// What `git hash-object` makes of it, so that an edit shows without the repository's history.
    pub hash: &'static str,
}

impl Released {
    /// Fails unless the listing `offered` has all that this one has.
    pub fn check(&self, offered: &str) -> Result<()> {
        let file = root().join(self.file);
        let hash = shell::capture(Command::new("git").arg("hash-object").arg(&file))?;
        ensure!(
            hash.trim() == self.hash,
            "{} records a release, and must not be edited",
            self.file
        );
        let lost = lost(&fs::read_to_string(file)?, offered);
        ensure!(
            lost.is_empty(),
            "these lines of {} are not offered; see docs/stability.md\n{}",
            self.file,
            lost.join("\n")
        );
        Ok(())
    }
}

fn lost(released: &str, offered: &str) -> Vec<String> {
    promises(released).difference(&promises(offered)).cloned().collect()
}

/// Each line after those that it is listed under, and a line such as `is Clone, Copy` trait by trait.
fn promises(listing: &str) -> BTreeSet<String> {
    let (mut promises, mut owners) = (BTreeSet::new(), Vec::new());
    for line in listing.lines().filter(|line| !line.is_empty()) {
        let text = line.trim_start();
        owners.truncate((line.len() - text.len()) / 4);
        if let Some(traits) = text.strip_prefix("is ") {
            // That a type lacks a trait is no promise.
            let traits = traits.split(", ").filter(|name| !name.starts_with('!'));
            promises.extend(traits.map(|name| format!("{} > is {name}", owners.join(" > "))));
        } else {
            owners.push(text);
            promises.insert(owners.join(" > "));
        }
    }
    promises
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASE: &str = "\
mod evt
    pub struct A
        is Clone, Send
        pub fn len(&self)
    pub struct B
        pub fn len(&self)
";

    #[test]
    fn additions_lose_nothing() {
        let grown = RELEASE.replace("Clone, Send\n", "Clone, Copy, Send\n        pub fn new()\n");
        assert_eq!(lost(RELEASE, &format!("{grown}\nmod evt::more\n")), [""; 0]);
    }

    #[test]
    fn a_line_is_lost_even_if_another_item_has_the_same() {
        let changed = RELEASE.replacen("len(&self)", "len(self)", 1).replace("Send", "!Send");
        assert_eq!(
            lost(RELEASE, &changed),
            ["mod evt > pub struct A > is Send", "mod evt > pub struct A > pub fn len(&self)"]
        );
    }

    #[test]
    fn an_edited_record_is_refused() {
        let edited = Released { file: "tests/released/0.1.0/rust.txt", hash: "of its former text" };
        assert!(edited.check("").unwrap_err().to_string().contains("must not be edited"));
    }
}
