//! Every prebuilt fusion against its formula in f64, on every back end.

/// Runs each `fn name(t: &Trial<impl Backend>)` on every back end and shape.
macro_rules! trials {
    ($($name:ident),* $(,)?) => {
        mod each_shape {
            $(fn $name(on: &impl evt::Backend) -> crate::support::Outcome {
                crate::trial::Trial::each(on, super::$name);
                Ok(())
            })*
            crate::support::on_every_backend!($($name),*);
        }
    };
}

mod configurations;
mod erased;
mod gated;
mod layers;
mod linear;
mod quantize;
mod scaled;
mod softmax;
mod stored;
#[path = "../support/mod.rs"]
mod support;
mod trial;
