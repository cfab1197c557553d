use evt::prelude::*;

#[derive(Clone, Copy, FoldState)]
struct Padded {
    sum: f32,
    count: u8,
}

fn main() {}
