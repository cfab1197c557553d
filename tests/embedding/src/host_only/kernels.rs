include!("../family.rs");

// It is not compiled for the GPU.
family!(|x| x * 1005.0);
