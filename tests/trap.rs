//! A node that panics on the GPU. That ends the process's use of it, so this program has one test.

#[path = "support/gpu.rs"]
mod gpu;

use evt::prelude::*;
use evt_test_kernels::{NODES, Quotients};

gpu::gpu_test! {
    fn the_error_says_how_to_find_the_panic() -> Result<(), evt::Error> {
        let on = gpu::gpu();
        let (bytes, words) = (on.zeros::<i8>(64)?, on.zeros::<i32>(2)?);
        let (halves, mut d) = (on.zeros::<bf16>(2)?, on.zeros::<i32>(2)?);
        let (zeros, one) = (bytes.matrix(2, 16), words.vector().slice(0..1));
        let arguments = Quotients::new(
            GateOrder::GateFirst,
            words.vector(),
            words.vector(),
            bytes.matrix(2, 2),
            one,
            halves.matrix(2, 1),
            2,
            2,
            d.matrix_mut(2, 1),
        );
        NODES.run(&on, zeros, zeros, arguments)?;
        let message = on.synchronize().unwrap_err().to_string();
        assert!(message.contains("panicked") && message.contains("on the CPU"), "{message}");
        Ok(())
    }
}
