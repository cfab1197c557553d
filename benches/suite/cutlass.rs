//! CUTLASS as a peer: the shared objects that `cargo xtask peers` builds from `peers/cutlass*.cu`.

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::sys::CUstream;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::cases::{Fusion, Mainloop, Scales};
use crate::contender::Contender;
use crate::gpu::Gpu;
use crate::problem::{Problem, address_or_null};

const SWIZZLES: [c_int; 4] = [1, 2, 4, 8];

/// Mirrors `Call` in `peers/call.h`.
#[repr(C)]
struct Call {
    a: u64,
    b: u64,
    bias: u64,
    d: u64,
    aux: u64,
    scale_a: u64,
    scale_b: u64,
    scale_d: u64,
    scale_aux: u64,
    amax: u64,
    stream: CUstream,
    m: c_int,
    n: c_int,
    k: c_int,
    sm_count: c_int,
    swizzle: c_int,
    along_n: c_int,
}

type Enqueue = unsafe extern "C" fn(*const Call) -> *const c_char;

struct Kernel {
    /// The middle of `cutlass-NAME.so`: the mainloop, then the schedule and the tile.
    name: String,
    enqueue: Enqueue,
    /// Keeps `enqueue` mapped.
    _library: Library,
}

pub struct Cutlass {
    kernels: Vec<Kernel>,
    /// The kernels are built where there may be no driver to link, and find its symbols here.
    _driver: Library,
}

impl Cutlass {
    /// Loads every `cutlass-*.so` in `folder`.
    pub fn load(folder: &Path) -> Result<Self> {
        let files = folder.read_dir().with_context(|| {
            format!("cannot read {}, which `cargo xtask peers` fills", folder.display())
        })?;
        // SAFETY: the driver is loaded already, and this only makes its symbols visible.
        let driver = unsafe { Library::open(Some("libcuda.so.1"), RTLD_NOW | RTLD_GLOBAL) }?;
        let mut kernels = Vec::new();
        for file in files {
            let file = file?;
            let file_name = file.file_name().to_string_lossy().into_owned();
            let name = file_name.strip_prefix("cutlass-").and_then(|rest| rest.strip_suffix(".so"));
            let Some(name) = name else { continue };
            // SAFETY: a file of this name is built from `cutlass.cu`, whose initialisers only
            // register its kernel.
            let library = unsafe { Library::open(Some(file.path()), RTLD_NOW) }?;
            // SAFETY: `Enqueue` is the signature that `cutlass.cu` gives this symbol.
            let enqueue = *unsafe { library.get::<Enqueue>("enqueue") }?;
            kernels.push(Kernel { name: name.into(), enqueue, _library: library });
        }
        Ok(Self { kernels, _driver: driver })
    }

    /// Each kernel with the problem's mainloop, in each order of tiles.
    pub fn contenders<'a>(&'a self, gpu: &Gpu, problem: &'a Problem) -> Result<Vec<Contender<'a>>> {
        let prefix = match (problem.recipe.fusion, problem.recipe.mainloop) {
            (Fusion::Flagship, Mainloop::Bf16) => "bf16-",
            (Fusion::Flagship, Mainloop::Fast(Scales::Tensor)) => "e4m3-fast-",
            (Fusion::Flagship, Mainloop::Promoted(Scales::Tensor)) => "e4m3-promoted-",
            _ => bail!("only the flagship is built"),
        };
        let mut contenders = Vec::new();
        for kernel in &self.kernels {
            let Some(tile) = kernel.name.strip_prefix(prefix) else { continue };
            for (axis, along_n) in [("M", 0), ("N", 1)] {
                for swizzle in SWIZZLES {
                    let variant = format!("{tile} along {axis} by {swizzle}");
                    contenders.push(kernel.contender(variant, gpu, problem, swizzle, along_n));
                }
            }
        }
        ensure!(!contenders.is_empty(), "no cutlass-{prefix}*.so; run `cargo xtask peers`");
        Ok(contenders)
    }

    /// Each sm80 kernel for the problem. They have one order of tiles.
    pub fn of_sm80<'a>(&'a self, gpu: &Gpu, problem: &'a Problem) -> Result<Vec<Contender<'a>>> {
        let prefix = match (problem.recipe.fusion, problem.recipe.mainloop) {
            (Fusion::Plain, Mainloop::Bf16) => "sm80-plain-bf16-",
            (Fusion::Plain, Mainloop::Int8) => "sm80-plain-int8-",
            (Fusion::Flagship, Mainloop::Bf16) => "sm80-fused-bf16-",
            _ => bail!("no sm80 kernel is built for this case"),
        };
        let contenders = Vec::from_iter(self.kernels.iter().filter_map(|kernel| {
            Some(kernel.contender(kernel.name.strip_prefix(prefix)?.into(), gpu, problem, 8, 0))
        }));
        ensure!(!contenders.is_empty(), "no cutlass-{prefix}*.so; run `cargo xtask peers`");
        Ok(contenders)
    }
}

impl Kernel {
    fn contender<'a>(
        &'a self,
        variant: String,
        gpu: &Gpu,
        problem: &'a Problem,
        swizzle: c_int,
        along_n: c_int,
    ) -> Contender<'a> {
        let sm_count = gpu.sm_count;
        Contender::new(variant, move |stream, copy| {
            let operands = &problem.copies[copy];
            let call = Call {
                a: operands.a.address,
                b: operands.b.address,
                bias: address_or_null(operands.bias),
                d: operands.d.address,
                aux: operands.aux.map_or(0, |aux| aux.address),
                scale_a: address_or_null(operands.scale_a),
                scale_b: address_or_null(operands.scale_b),
                scale_d: address_or_null(operands.scale_d),
                scale_aux: address_or_null(operands.scale_aux),
                amax: operands.amax.map_or(0, |amax| amax.address),
                stream: stream.cu_stream(),
                m: problem.shape.m.try_into()?,
                n: problem.shape.n.try_into()?,
                k: problem.shape.k.try_into()?,
                sm_count,
                swizzle,
                along_n,
            };
            // SAFETY: the kernel was chosen by the problem's recipe, so the operands have the
            // types and sizes that it expects.
            let error = unsafe { (self.enqueue)(&call) };
            // SAFETY: a result that is not null is a static C string.
            ensure!(error.is_null(), "{}", unsafe { CStr::from_ptr(error) }.to_string_lossy());
            Ok(())
        })
    }
}
