//! The root of the `no_std` crate that holds the user's module on the GPU.

use std::path::Path;

pub(crate) const PRELUDE: &str = r#"#![no_std]
#![feature(abi_ptx, asm_experimental_arch)]
// Whether an item is used shows only in the whole crate, which the host's build checks.
#![allow(dead_code, unused_imports, unused_macros)]

// The kernels name their shared memory by this symbol, which only the final crate can declare.
core::arch::global_asm!(".extern .shared .align 1024 .b8 evt_smem[];");

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `trap` ends the kernel and touches no memory.
    unsafe { core::arch::asm!("trap;", options(noreturn)) }
}

// These print nothing, but check and evaluate their arguments as the host's do.
macro_rules! print {
    ($($arguments:tt)+) => {{ let _ = ::core::format_args!($($arguments)+); }};
}
macro_rules! eprint {
    ($($arguments:tt)+) => { print!($($arguments)+) };
}
macro_rules! println {
    ($($($arguments:tt)+)?) => {{ $(print!($($arguments)+);)? }};
}
macro_rules! eprintln {
    ($($arguments:tt)*) => { println!($($arguments)*) };
}
macro_rules! dbg {
    () => { () };
    ($value:expr $(,)?) => { match $value { value => { print!("{value:?}"); value } } };
    ($($value:expr),+ $(,)?) => { ($(dbg!($value),)+) };
}
"#;

/// A crate root in which the module at `source` has the path that it has in `package`.
pub(crate) fn generate(package: &Path, source: &Path) -> String {
    let (path, declaration) = match module_path(source) {
        // `#[path]` on the file itself would look for its submodules in the wrong folder.
        Some((folder, modules)) => {
            let nested = modules
                .iter()
                .rev()
                .fold(";".to_owned(), |inner, name| format!("{{ pub mod r#{name} {inner} }}"));
            (package.join(folder), nested)
        }
        None => (package.join(source), ";".to_owned()),
    };
    format!("{PRELUDE}\n#[path = {path:?}]\nmod source {declaration}\nuse source::*;\n")
}

/// Splits `src/gpu/kernels.rs` into `src` and `gpu::kernels`. A crate root has no such path.
fn module_path(source: &Path) -> Option<(String, Vec<String>)> {
    if source.is_absolute() || source.starts_with("..") || source.extension()? != "rs" {
        return None;
    }
    let stem = source.with_extension("");
    let mut names = stem.iter().map(|name| name.to_string_lossy().into_owned());
    let folder = names.find(|name| name != ".")?;
    let mut modules: Vec<_> = names.collect();
    modules.pop_if(|name| name == "mod");
    let is_root = matches!(modules.last()?.as_str(), "lib" | "main");
    let is_identifier = |name: &String| {
        !name.starts_with(char::is_numeric) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    (!is_root && modules.iter().all(is_identifier)).then_some((folder, modules))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_the_module_path_that_rustc_gives_it() {
        let path = |source| {
            module_path(Path::new(source)).map(|(folder, names)| folder + " " + &names.join("::"))
        };
        assert_eq!(path("src/kernels.rs").unwrap(), "src kernels");
        assert_eq!(path("./src/gpu/fused.rs").unwrap(), "src gpu::fused");
        assert_eq!(path("tests/kernels/mod.rs").unwrap(), "tests kernels");
        for rootless in ["src/lib.rs", "kernels.rs", "../kernels.rs", "src/my-kernels.rs"] {
            assert_eq!(path(rootless), None, "{rootless}");
        }
    }
}
