//! The PTX that a user's crate embeds. The families called `SCALE` each multiply by their own factor.
#![cfg(test)]

mod compiled {
    pub mod divergent;
    pub mod kernels;
}
// The host knows this one by another path than the GPU does.
#[path = "second/kernels.rs"]
mod renamed;
mod host_only {
    pub mod kernels;
}

use compiled::kernels::{self, not_quiet, quiet};
use evt::__private::{Code, Family, Instance, InstanceVisitor};

/// The PTX of the family's one variant, or why it has none.
fn ptx<F: Family>(_: F) -> Result<String, &'static str> {
    struct Found(Option<&'static Code>);
    impl InstanceVisitor for Found {
        fn visit<I: Instance>(&mut self) {
            assert!(I::NAME.ends_with("_in_bf16_bf16"), "tuning files hold {}", I::NAME);
            self.0 = Some(I::code());
        }
    }
    let mut found = Found(None);
    F::for_each_instance(&mut found);
    let (module, deflated) = match *found.0.unwrap() {
        Code::Modules(modules) => modules[0],
        Code::Missing(reason) => return Err(reason),
    };
    let ptx =
        String::from_utf8(miniz_oxide::inflate::decompress_to_vec(deflated).unwrap()).unwrap();
    let (entry, _target) = module.split_once('.').unwrap();
    assert!(ptx.contains(&format!(".entry {entry}(")), "the driver would not find {entry}");
    Ok(ptx)
}

/// Which of the factors the family's kernel holds.
fn factors(family: impl Family) -> Vec<u16> {
    let ptx = ptx(family).unwrap();
    let is_held = |&factor: &u16| ptx.contains(&format!("0f{:08X}", f32::from(factor).to_bits()));
    (1001..1010).filter(is_held).collect()
}

#[test]
#[cfg_attr(some_kernels, ignore = "EVT_KERNELS is set")]
fn families_of_one_name_each_have_their_own_code() {
    assert_eq!(factors(kernels::SCALE), [1001]);
    assert_eq!(factors(quiet::SCALE), [1002]);
    assert_eq!(factors(renamed::SCALE), [1004]);
}

#[test]
#[cfg_attr(some_kernels, ignore = "EVT_KERNELS is set")]
fn a_family_that_was_not_compiled_borrows_no_code() {
    let reason = ptx(host_only::kernels::SCALE).unwrap_err();
    assert!(reason.contains("not in the file that `evt_build::compile` got"), "{reason}");
}

#[test]
#[cfg_attr(some_kernels, ignore = "EVT_KERNELS is set")]
fn printing_leaves_only_its_arguments_effects_on_the_gpu() {
    assert_eq!(factors(not_quiet::SCALE), [1003]);
    let lines = |ptx: Result<String, _>| ptx.unwrap().lines().count();
    assert_eq!(lines(ptx(not_quiet::SCALE)), lines(ptx(quiet::SCALE)));
}

#[test]
#[cfg_attr(some_kernels, ignore = "EVT_KERNELS is set")]
fn a_nodes_branches_get_no_copy_of_what_a_warp_does_together() {
    use compiled::divergent::{BRANCHING, STRAIGHT};
    let collectives = |ptx: Result<String, _>| {
        let lines = ptx.unwrap();
        let words = lines.split_whitespace().filter(|word| word.contains(".sync"));
        Vec::from_iter(words.map(String::from))
    };
    let (mut branching, mut straight) = (collectives(ptx(BRANCHING)), collectives(ptx(STRAIGHT)));
    assert!(straight.iter().any(|word| word.starts_with("shfl.sync.bfly")));
    branching.sort();
    straight.sort();
    assert_eq!(branching, straight);
}
