//! How a line of `kernels!` asks the builder for its PTX, and finds it again.
//!
//! Names do not identify lines, as two modules may declare the same. So the builder files PTX under
//! the line's key, and there under the origin of each expansion; see its `origin.rs`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

/// As many as `evt_kernels` lets one instance have.
const MAX_VARIANTS: usize = 10;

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
        let variants = (0..MAX_VARIANTS).map(|variant| variant.to_string());
        variants.chain(["service".into()]).map(|variant| format!("evt_{}__{variant}", self.name))
    }

    /// For the GPU, the entry points of `Instance`. For the host, `__evt_origin::CODE`.
    pub fn items(&self) -> TokenStream {
        // Symbols must differ throughout the GPU's crate. The builder takes the number off again.
        static EXPANSIONS: AtomicUsize = AtomicUsize::new(0);
        let number = EXPANSIONS.fetch_add(1, Ordering::Relaxed);
        let selected = self.entries().enumerate().filter(|&(index, _)| self.is_selected(index));
        let entry_points = selected.map(|(index, entry)| {
            let symbol = format_ident!("{entry}__of_{number}");
            quote!(#[cfg(target_arch = "nvptx64")] ::evt::entry_point!(#symbol, Instance, #index);)
        });
        let (comment, code) = (format!("// evt-origin {number} {} ", self.key()), self.embedded());
        quote! {
            mod __evt_origin {
                #[cfg(target_arch = "nvptx64")]
                ::core::arch::global_asm!(
                    ::core::concat!(#comment, ::evt::__private::origin_here!()),
                    options(raw),
                );
                #[cfg(not(target_arch = "nvptx64"))]
                pub(super) static CODE: ::evt::__private::Code = #code;
            }
            #(#entry_points)*
        }
    }

    /// Whether this run of the compiler is to build an entry point for the GPU. The builder splits
    /// the work among processes with `EVT_SHARD=index/count`.
    fn is_selected(&self, entry: usize) -> bool {
        let shard = env::var("EVT_SHARD").ok().and_then(|shard| {
            let (index, count) = shard.split_once('/')?;
            Some((index.parse::<usize>().ok()?, count.parse::<usize>().ok()?.max(1)))
        });
        let wanted = env::var("EVT_KERNELS").unwrap_or_default();
        shard.is_none_or(|(index, count)| (self.place + entry) % count == index)
            && wanted.split(',').any(|word| self.name.contains(word))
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
        let modules = self.entries().filter_map(|entry| {
            let path = path(&format!("{entry}.ptx.z"));
            Path::new(&path).exists().then(|| quote!((#entry, include_bytes!(#path))))
        });
        let origin = path("origin");
        quote!((include_str!(#origin), ::evt::__private::Code::Modules(&[#(#modules),*])))
    }
}
