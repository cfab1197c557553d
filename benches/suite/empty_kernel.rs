//! A kernel that takes nothing and does nothing.

use anyhow::Result;
use cudarc::driver::CudaStream;
use cudarc::driver::result::{launch_kernel, module};
use cudarc::driver::sys::CUfunction;

use crate::contender::Contender;
use crate::gpu::Gpu;

const PTX: &std::ffi::CStr =
    c".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n";

/// It stays loaded until the process ends.
pub struct EmptyKernel(CUfunction);

impl EmptyKernel {
    pub fn load(gpu: &Gpu) -> Result<Self> {
        gpu.stream.context().bind_to_thread()?;
        // SAFETY: the image is PTX that ends in a null, and the module is never unloaded.
        let function = unsafe {
            module::get_function(module::load_data(PTX.as_ptr().cast())?, c"empty".into())
        };
        Ok(Self(function?))
    }

    pub fn launch(&self, stream: &CudaStream) -> Result<()> {
        let one = (1, 1, 1);
        // SAFETY: the kernel has no parameters, and touches no memory.
        Ok(unsafe { launch_kernel(self.0, one, one, 0, stream.cu_stream(), &mut []) }?)
    }

    /// This kernel and then `product`, which so cannot overlap with the product before it.
    pub fn before<'a>(&'a self, product: Contender<'a>) -> Contender<'a> {
        let Contender { variant, plan, mut enqueue } = product;
        let both = Contender::new(variant, move |stream, copy| {
            self.launch(stream)?;
            enqueue(stream, copy)
        });
        Contender { plan, ..both }
    }
}
