//! How a line of `kernels!` asks the builder for its PTX, and finds it again.
//!
//! Names do not identify lines, as two modules may declare the same. So the builder files PTX under
//! the line's key, and there under the origin of each expansion; see its `lines.rs`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

/// As `evt_kernels` numbers an instance's entry points.
const ENTRIES: usize = 16;
const SERVICE_ENTRY: usize = 10;

/// `LINE/SUFFIX`, if the builder asks for one entry point.
pub fn wanted_entry() -> Option<String> {
    env::var("EVT_ENTRY").ok()
}

/// What ends the name of each entry point that a line may have.
fn suffixes() -> impl Iterator<Item = String> {
    (0..ENTRIES)
        .map(|entry| if entry == SERVICE_ENTRY { "service".into() } else { entry.to_string() })
}

/// A line of `kernels!`.
pub struct Line<'a> {
    pub name: &'a str,
    /// Its number in this use of the macro.
    pub place: usize,
}

impl Line<'_> {
    /// The same for the host and the GPU, whose compilers spell the file's path differently.
    fn key(&self) -> String {
        let span = proc_macro::Span::call_site();
        let file = span.local_file().and_then(|file| file.canonicalize().ok());
        let mut hasher = DefaultHasher::new();
        (file, span.line(), span.column(), self.place, self.name).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }

    fn entries(&self) -> impl Iterator<Item = String> {
        suffixes().map(|suffix| format!("evt_{}__{suffix}", self.name))
    }

    /// For the host, `__evt_origin::CODE`. For the GPU, the builder first asks for a probe of each
    /// line, and then for one entry point at a time.
    pub fn items(&self) -> TokenStream {
        static EXPANSIONS: AtomicUsize = AtomicUsize::new(0);
        let number = EXPANSIONS.fetch_add(1, Ordering::Relaxed);
        let on_gpu = quote!(#[cfg(target_arch = "nvptx64")]);
        let (mut comment, mut function) = (None, None);
        if let Some(wanted) = wanted_entry() {
            let mut entries = suffixes().zip(self.entries()).enumerate();
            let found = entries.find(|(_, (suffix, _))| wanted == format!("{number}/{suffix}"));
            function = found.map(|(index, (_, entry))| {
                let symbol = format_ident!("{entry}");
                quote!(#on_gpu ::evt::entry_point!(#symbol, Instance, #index);)
            });
        } else if self.is_selected() {
            let (text, symbol) = (
                format!("// evt-line {number} {} {} ", self.name, self.key()),
                format_ident!("evt_probe_{number}"),
            );
            let text = quote!(::core::concat!(#text, ::evt::__private::origin_here!()));
            comment = Some(quote!(#on_gpu ::core::arch::global_asm!(#text, options(raw));));
            function = Some(quote! {
                #on_gpu
                #[unsafe(no_mangle)]
                extern "C" fn #symbol() {
                    const FACTS: ::evt::probe::Facts = ::evt::probe::facts::<Instance>();
                    // SAFETY: a comment.
                    unsafe {
                        ::core::arch::asm!(
                            "// evt-facts {},{},{},{},{},{} ",
                            const FACTS.counts[0], const FACTS.counts[1],
                            const FACTS.targets[0], const FACTS.targets[1],
                            const FACTS.targets[2], const FACTS.targets[3],
                        )
                    };
                    ::evt::probe::line::<Instance, { FACTS.visitors[0] }, { FACTS.visitors[1] }>();
                }
            });
        }
        let code = self.embedded();
        quote! {
            mod __evt_origin {
                #comment
                #[cfg(not(target_arch = "nvptx64"))]
                pub(super) static CODE: ::evt::__private::Code = #code;
            }
            #function
        }
    }

    fn is_selected(&self) -> bool {
        env::var("EVT_KERNELS").unwrap_or_default().split(',').any(|word| self.name.contains(word))
    }

    /// The line's `Code`: its compressed modules, or why there are none.
    fn embedded(&self) -> TokenStream {
        let Some(root) = env::var_os("EVT_KERNEL_DIR").map(PathBuf::from) else {
            let reason = env::var("EVT_KERNELS_MISSING").unwrap_or_else(|_| {
                "its crate has no build script that calls `evt_build::compile` on its file".into()
            });
            return quote!(::evt::__private::Code::Missing(#reason));
        };
        let folders = fs::read_dir(root.join(self.key())).into_iter().flatten().flatten();
        let mut folders: Vec<_> = folders.map(|folder| folder.path()).collect();
        folders.sort();
        let candidates = folders.iter().map(|folder| self.candidate(folder));
        quote!(::evt::__private::code_from(::evt::__private::origin_here!(), &[#(#candidates),*]))
    }

    /// The origin and the `Code` of the expansion that was compiled into `folder`.
    fn candidate(&self, folder: &Path) -> TokenStream {
        let path = |file: &str| folder.join(file).display().to_string();
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let files =
            BTreeSet::from_iter(files.filter_map(|file| file.file_name().into_string().ok()));
        let modules = files.iter().filter_map(|file| {
            let (module, path) = (file.strip_suffix(".ptx.z")?, path(file));
            Some(quote!((#module, include_bytes!(#path))))
        });
        let origin = path("origin");
        quote!((include_str!(#origin), ::evt::__private::Code::Modules(&[#(#modules),*])))
    }
}
