//! Loads each entry point's PTX, once for each GPU.

use super::driver::{During, Opaque, Relaxed, describe};
use super::lock;
use crate::Error;
use crate::handle::Handle;
use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUjit_option};
use cudarc::driver::{DriverError, result};
use evt_core::__private::Target;
use evt_kernels::instance::Code;
use evt_kernels::spec::launch::SERVICE_ENTRY;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

/// A loaded kernel. Modules are never unloaded.
pub(super) type Function = Opaque<sys::CUfunc_st>;

/// Has a lock of its own, since the driver takes a good part of a second to compile a module.
type Cell = Arc<Mutex<Option<Function>>>;

/// By the address of an instance's code, the entry's index and the target.
#[derive(Default)]
pub(super) struct Modules(Mutex<HashMap<(usize, usize, Target), Cell>>);

impl Modules {
    /// Entry `entry` of `kernel`, in the current context, whose blocks may have `shared_bytes`.
    pub fn function(
        &self,
        kernel: &Handle,
        entry: usize,
        target: Target,
        shared_bytes: u32,
    ) -> Result<Function, Error> {
        let key = (ptr::from_ref(kernel.code).addr(), entry, target);
        let cell = Arc::clone(lock(&self.0).entry(key).or_default());
        let mut cell = lock(&cell);
        if let Some(function) = *cell {
            return Ok(function);
        }
        let module = kernel
            .supplier
            .map_or_else(|| inflate(kernel.code, entry, target), |x| x.ptx(entry, target));
        let (name, ptx) = (module.and_then(|x| agreeing(x, kernel.description.fingerprint)))
            .map_err(|reason| Error::MissingCode { kernel: kernel.description.name, reason })?;
        let _relaxed = Relaxed::enter()?;
        Ok(*cell.insert(load(ptx, &name, (entry != SERVICE_ENTRY).then_some(shared_bytes))?))
    }
}

/// An entry's name and PTX.
type Module = (String, String);

/// The module for `target`, or else for an earlier one that runs there too.
fn inflate(code: &Code, entry: usize, target: Target) -> Result<Module, String> {
    let modules = match *code {
        Code::Modules(modules) => modules,
        Code::Missing(reason) => return Err(reason.to_owned()),
    };
    let suffix = if entry == SERVICE_ENTRY { "__service".to_owned() } else { format!("__{entry}") };
    let (usable, architecture): (&[Target], _) = match target {
        Target::Sm80 => (&[Target::Sm80], "sm_80"),
        Target::Sm89 => (&[Target::Sm89, Target::Sm80], "sm_89"),
        Target::Sm90 => (&[Target::Sm90, Target::Sm80], "sm_100"),
        Target::Sm90a => (&[Target::Sm90a], "sm_90"),
    };
    let of_target = |target: &Target| {
        modules.iter().find_map(|&(name, deflated)| {
            let (name, built_for) = name.split_once('.')?;
            (name.ends_with(&suffix) && built_for == target.name()).then_some((name, deflated))
        })
    };
    let (name, deflated) = usable.iter().find_map(of_target).ok_or_else(|| {
        format!(
            "its entry point `{suffix}` was not built for this GPU; \
             build again with EVT_ARCH={architecture}, or with EVT_ARCH=all for every GPU"
        )
    })?;
    let ptx = miniz_oxide::inflate::decompress_to_vec(deflated)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .ok_or_else(|| format!("the PTX of {name} is damaged"))?;
    Ok((name.to_owned(), ptx))
}

/// The module, if it was compiled from the source that `fingerprint` is of.
fn agreeing((name, ptx): Module, fingerprint: u64) -> Result<Module, String> {
    if stated_fingerprint(&ptx) != Some(fingerprint) {
        return Err(format!(
            "{name} was compiled with other operands or tiles than the host's code; \
             its source must mean the same for both targets"
        ));
    }
    Ok((name, ptx))
}

fn stated_fingerprint(ptx: &str) -> Option<u64> {
    let marker = ptx.split_once("// evt-kernel ")?.1.lines().next()?;
    marker.split_whitespace().find_map(|word| word.strip_prefix("fingerprint="))?.parse().ok()
}

/// Compiles `ptx` into the current context, and lets its entry `name` use `shared_bytes`, if it needs more
/// than every kernel may.
pub(super) fn load(ptx: String, name: &str, shared_bytes: Option<u32>) -> Result<Function, Error> {
    const ACTION: &str = "loading a kernel";
    let failure = |reason| Error::Driver { action: ACTION, reason };
    let c_string = |text: String| CString::new(text).map_err(|error| failure(error.to_string()));
    let bytes = ptx.len();
    let module = compile(&c_string(ptx)?).map_err(|(error, log)| match error.0 {
        sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { bytes },
        _ => failure(format!("{name}: {} {log}", describe(error))),
    })?;
    let name = c_string(name.to_owned())?;
    // SAFETY: the module is loaded and stays so.
    unsafe {
        let function = result::module::get_function(module, name).during(ACTION)?;
        let Some(shared_bytes) = shared_bytes else { return Ok(Opaque(function)) };
        let fixed = Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        let fixed = result::function::get_function_attribute(function, fixed).during(ACTION)?;
        let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        sys::cuFuncSetAttribute(function, limit, shared_bytes.cast_signed() - fixed)
            .during("allowing a kernel its shared memory")?;
        // Else the driver may leave a multiprocessor too little for a second solo block.
        let percent = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        sys::cuFuncSetAttribute(function, percent, 100).during("preferring shared memory")?;
        Ok(Opaque(function))
    }
}

/// The error comes with the compiler's log.
fn compile(ptx: &CStr) -> Result<sys::CUmodule, (DriverError, String)> {
    let mut log = vec![0_u8; 8192];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    // A number is passed in place of a pointer.
    let mut values: [*mut c_void; 2] =
        [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
    let mut module = ptr::null_mut();
    // SAFETY: the text ends in a null, and there are two options, each with its value.
    let status = unsafe {
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        sys::cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options, values)
    };
    status.result().map(|()| module).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        (error, log.to_string_lossy().into_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".entry k()\n{\n\t// evt-kernel threads=384 fingerprint=77\n}\n";

    fn code() -> Code {
        let deflated = miniz_oxide::deflate::compress_to_vec(PTX.as_bytes(), 6).leak();
        let modules = [
            ("k__1.sm_90a", &*deflated),
            ("k__2.sm_90a", &deflated[..9]),
            ("k__service.sm_80", deflated),
        ];
        Code::Modules(Box::leak(Box::new(modules)))
    }

    #[test]
    fn entries_are_found_by_their_suffix() {
        assert_eq!(inflate(&code(), 1, Target::Sm90a), Ok(("k__1".into(), PTX.to_owned())));
        assert_eq!(
            inflate(&code(), SERVICE_ENTRY, Target::Sm89),
            Ok(("k__service".into(), PTX.to_owned()))
        );
    }

    #[test]
    fn unusable_code_says_why() {
        let reason = |code, entry, fingerprint| {
            inflate(&code, entry, Target::Sm90a)
                .and_then(|module| agreeing(module, fingerprint))
                .unwrap_err()
        };
        assert!(reason(code(), 0, 77).contains("`__0`"));
        assert!(reason(code(), SERVICE_ENTRY, 77).contains("EVT_ARCH=sm_90,"));
        assert!(inflate(&code(), 11, Target::Sm89).unwrap_err().contains("EVT_ARCH=sm_89,"));
        assert!(reason(code(), 2, 77).contains("damaged"));
        assert!(reason(code(), 1, 78).contains("other operands"));
        assert_eq!(reason(Code::Missing("no rust-src"), 0, 77), "no rust-src");
    }
}
