//! Loads a line's shared library from memory, so that no disk has to hold it or let it run.

use anyhow::Result;
use evt_kernels::instance::Exported;

/// The library is never unloaded.
///
/// # Safety
///
/// `bytes` must be what `Kit::library` gave, for a kit of this module's stamp.
#[cfg(target_os = "linux")]
pub(crate) unsafe fn load(bytes: &[u8]) -> Result<Exported> {
    use anyhow::Context;
    use libloading::os::unix;
    use rustix::fs::{MemfdFlags, memfd_create};
    use std::io::Write;
    use std::os::fd::AsRawFd;
    use std::sync::atomic::{AtomicU64, Ordering};

    static LOADED: AtomicU64 = AtomicU64::new(0);
    let mut file = std::fs::File::from(memfd_create("evt", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    // The loader knows a library by its path, and descriptors are reused. So each path is spelled
    // in a way of its own.
    let count = format!("{:b}", LOADED.fetch_add(1, Ordering::Relaxed));
    let spelling = count.replace('0', "/").replace('1', "./");
    let path = format!("/proc/self/fd/{spelling}{}", file.as_raw_fd());
    // SAFETY: by this function's contract, it has no initialisers and has this function, whose
    // types are laid out as they are here.
    unsafe {
        // The library names no others. An interpreter has all that it needs but this one.
        unix::Library::open(Some("libgcc_s.so.1"), unix::RTLD_NOW | unix::RTLD_GLOBAL)?.into_raw();
        let library = Box::leak(Box::new(libloading::Library::new(path)?));
        library.get::<fn() -> Option<Exported>>("evt_exported")?().context("the source has no line")
    }
}

/// # Safety
///
/// None is needed.
#[cfg(not(target_os = "linux"))]
pub(crate) unsafe fn load(_: &[u8]) -> Result<Exported> {
    anyhow::bail!("compiling on demand needs Linux")
}
