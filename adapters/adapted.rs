//! The names that the adapters take from candle, float8 and cust. `cargo xtask test api` lists the
//! adapters' API against this file, which needs no CUDA toolkit and compiles at once.

pub struct CpuStorage;
pub struct CudaDevice;
pub struct CudaStorage;
pub struct Device;
pub struct Error;
pub struct Layout;
pub struct Shape;
pub struct Storage;
pub struct Tensor;
pub trait WithDType {}
impl<T> WithDType for T {}
pub type F8E4M3 = u8;
pub type Result<T> = core::result::Result<T, Error>;

#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => {
        ()
    };
}

pub mod cuda {
    pub trait CudaDType {}
    impl<T> CudaDType for T {}
}

pub mod op {
    pub struct BackpropOp;
}

pub mod memory {
    pub trait DeviceCopy {}
    pub struct DeviceSlice<T>(T);
}

pub mod stream {
    pub struct Stream;
}
