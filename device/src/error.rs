//! What can go wrong.

/// Why a call failed. A refused call has written nothing, and leaves every handle usable.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument does not fit the problem.
    #[error("`{operand}`: expected {expected}, found {found}")]
    Argument {
        /// Its name in the epilogue, or that of an input such as `a` or `b`.
        operand: &'static str,
        /// What would have been right.
        expected: String,
        /// What was given.
        found: String,
    },
    /// No kernel can serve this problem with these options.
    #[error("cannot plan this problem: {0}")]
    CannotPlan(String),
    /// The NVIDIA driver could not be loaded or started.
    #[error("no usable NVIDIA driver: {0}")]
    NoDriver(String),
    /// There is no such GPU, or it is older than Ampere.
    #[error("unsupported GPU: {0}")]
    UnsupportedGpu(String),
    /// The kernel was not compiled for the GPU, or not from this source.
    #[error("the kernel {kernel} has no GPU code: {reason}")]
    #[non_exhaustive]
    MissingCode {
        /// The instance's name.
        kernel: &'static str,
        /// Why, and what mends it.
        reason: String,
    },
    /// An allocation failed.
    #[error("out of memory: could not allocate {bytes} bytes")]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
    },
    /// A call to the driver failed.
    #[error("{action} failed: {reason}")]
    Driver {
        /// What was being done.
        action: &'static str,
        /// The driver's answer.
        reason: String,
    },
    /// A [`Tuner`](crate::Tuner)'s file cannot be used.
    #[cfg(feature = "tuning")]
    #[error("cannot use the tuning file {}: {reason}", path.display())]
    #[non_exhaustive]
    TuningFile {
        /// The file.
        path: std::path::PathBuf,
        /// What is wrong with it, or what the system answered.
        reason: String,
    },
    /// The simulator found a mistake in the kernel.
    #[cfg(feature = "simulator")]
    #[error("the simulator stopped the kernel: {0}")]
    Simulator(#[from] evt_kernels::isa::simulator::Report),
}

impl Error {
    #[cold]
    pub(crate) fn argument(
        operand: &'static str,
        expected: impl ToString,
        found: impl ToString,
    ) -> Self {
        Self::Argument { operand, expected: expected.to_string(), found: found.to_string() }
    }
}

/// Returns an [`Error::Argument`] unless the condition holds. The two texts are format strings.
macro_rules! ensure {
    ($condition:expr, $operand:expr, $expected:literal, $found:literal) => {
        if !$condition {
            let (operand, expected, found) = ($operand, format!($expected), format!($found));
            return Err($crate::Error::Argument { operand, expected, found });
        }
    };
}
pub(crate) use ensure;
