include!("../family.rs");

family!(|x| x * 1004.0);
