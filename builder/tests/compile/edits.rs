//! An edit compiles the lines that it affects, all of those and no others.

use crate::package::{Package, WATCHED_RUSTC};
use std::fs;

#[test]
fn a_body_a_shared_helper_a_constant_a_table_and_a_fold() {
    let package = Package::new("edits", "scaled,lookup,folded");
    let edit = |file: &str, old: &str, new: &str| {
        package.edit(file, old, new);
        package.compiled()
    };
    assert_eq!(package.compiled(), ["Folded", "Lookup", "Scaled"]);

    assert_eq!(edit("kernels.rs", "1003.0", "2003.0"), ["Lookup"]);
    assert!(package.holds("Lookup", "0", 2003.0) && !package.holds("Lookup", "0", 1003.0));

    assert_eq!(edit("kernels.rs", "1002.0", "2002.0"), ["Lookup", "Scaled"]);
    assert!(package.holds("Lookup", "0", 2002.0) && package.holds("Scaled", "0", 2002.0));

    assert_eq!(edit("kernels.rs", "1001.0", "2001.0"), ["Scaled"]);
    assert!(package.holds("Scaled", "0", 2001.0));

    assert_eq!(edit("kernels/table.rs", "5, 7]", "5, 11]"), ["Lookup"]);
    assert!(package.ptx("Lookup", "0").unwrap().contains("{2, 3, 5, 11}"));

    // Only the service kernel calls `finish`.
    assert_eq!(edit("kernels.rs", "1004.0", "2004.0"), ["Folded"]);
    assert!(package.holds("Folded", "service", 2004.0));

    assert!(
        edit("kernels/table.rs", "static", "// Its bounds check moves down.\nstatic").is_empty()
    );
    let another = "#[epilogue(Unused)]
        fn unused(acc: AccFetch, d: Out<f32>) -> impl Epilogue { acc.store(d) }";
    assert!(edit("kernels.rs", "mod table;", &format!("mod table;\n{another}")).is_empty());

    assert!(edit("kernels.rs", "2001.0", "1001.0").is_empty(), "the cache still has these");
    assert!(package.holds("Scaled", "0", 1001.0));
}

#[test]
fn code_that_only_one_tile_has() {
    let package = Package::new("tiles", "scaled");
    let node = "struct Narrow(AccFetch);
        impl Node for Narrow {
            type Value = f32;
            const PROFILE: Profile = AccFetch::<f32>::PROFILE;
            fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
                self.0.visit(site).map(|x| if const { N == 8 } { x + 1006.0 } else { x })
            }
        }
        const FACTOR";
    package.edit("kernels.rs", "const FACTOR", node);
    package.edit("kernels.rs", "acc.map(|x: f32| helper(x)", "Narrow(acc).map(|x: f32| helper(x)");
    package.edit("kernels.rs", "[(64, 64)]", "[(64, 64), (64, 96)]");
    package.compiled();
    package.edit("kernels.rs", "1006.0", "2006.0");
    assert_eq!(package.compiled(), ["Scaled"]);
    assert!(package.holds("Scaled", "1", 2006.0) && !package.holds("Scaled", "0", 2006.0));
}

#[test]
fn a_variable_and_the_compiler() {
    let package = Package::new("compiler", "scaled");
    let factor = "if cfg!(other_compiler) { 3001.0 }
        else if option_env!(\"TEST_FACTOR\").is_some() { 2001.0 } else { 1001.0 }";
    package.edit("kernels.rs", "1001.0", factor);
    let other_compiler = [("RUSTC", WATCHED_RUSTC), ("TEST_OTHER_COMPILER", "1")];
    for (variables, factor) in
        [(&[("TEST_FACTOR", "1")][..], 2001.0), (&[], 1001.0), (&other_compiler, 3001.0)]
    {
        package.build(variables).unwrap();
        assert!(package.holds("Scaled", "0", factor), "{variables:?}");
    }
}

#[test]
fn a_file_that_is_saved_during_the_build_spoils_no_entry() {
    let package = Package::new("saved", "scaled");
    let file = package.folder.join("src/kernels.rs");
    let text = fs::read_to_string(&file).unwrap();
    fs::write(file.with_extension("rs.new"), text.replace("1001.0", "2001.0")).unwrap();
    let variables =
        [("RUSTC", WATCHED_RUSTC), ("TEST_SAVED_FILE", file.to_str().unwrap()), ("NUM_JOBS", "1")];
    package.build(&variables).unwrap();
    assert!(package.holds("Scaled", "0", 2001.0));
    fs::write(file, text).unwrap();
    package.compiled();
    assert!(package.holds("Scaled", "0", 1001.0));
}
