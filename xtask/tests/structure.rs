//! The shape of the source: each module uses only those before it, and no feature is left behind.

use std::fs;
use std::path::Path;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const KERNEL: &str =
    "spec instance isa block source schedule load mainloop epilogue helper arch entry probe";
const HOST: &str = "error card config options convolution input buffer call check plan cpu handle backend host \
                    simulator gpu kernel tuning weights reorder";

/// The code in a file or a folder, less its comments.
fn code_in(path: &Path) -> String {
    if let Ok(children) = fs::read_dir(path) {
        return children.map(|child| code_in(&child.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| line.split("//").next().unwrap().to_owned() + "\n").collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn check(folder: &str, order: &str) {
    let folder = Path::new(ROOT).join(folder);
    let (order, root) = (Vec::from_iter(words(order)), code_in(&folder.join("lib.rs")));
    // A module's place, or that of the module which the root exports the name from.
    let place = |name: &str| {
        let mut exports = root.lines().filter_map(|line| line.strip_prefix("pub use "));
        let export = exports.find(|line| words(line).any(|word| word == name));
        let module = export.and_then(|line| words(line).next()).unwrap_or(name);
        order.iter().position(|&other| other == module)
    };
    for child in fs::read_dir(&folder).unwrap() {
        let path = child.unwrap().path();
        let Some(name) = path.file_stem().unwrap().to_str().filter(|&name| name != "lib") else {
            continue;
        };
        let own = place(name).unwrap_or_else(|| panic!("{name} has no place in the order"));
        for rest in code_in(&path).split("crate::").skip(1) {
            let end =
                if rest.starts_with('{') { rest.find(';') } else { rest.find([':', ';', ' ']) };
            for used in words(&rest[..end.unwrap()]) {
                assert!(place(used).is_none_or(|other| other <= own), "{name} uses {used}");
            }
        }
    }
}

#[test]
fn the_kernels_modules() {
    check("gpu-kernels/src", KERNEL);
}

#[test]
fn the_hosts_modules() {
    check("device/src", HOST);
}

#[test]
fn each_feature_of_the_catalogue_is_one_of_the_facade() {
    let read = |file| fs::read_to_string(Path::new(ROOT).join(file)).unwrap();
    let (catalogue, facade) = (read("gpu-kernels/catalogue/Cargo.toml"), read("Cargo.toml"));
    let features = Vec::from_iter(catalogue.lines().filter_map(|line| line.strip_suffix(" = []")));
    assert!(features.contains(&"CrossEntropy"));
    for name in features {
        assert!(facade.contains(&format!("\n{name} = [\"evt-catalogue/{name}\"]")), "{name}");
    }
}
