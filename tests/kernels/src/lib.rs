//! The epilogues that evt's own tests run.
//!
//! Each tile of each line takes a second or so to compile, for the GPU and again for the simulator.
//! So the epilogues are few, with many optional operands.

mod kernels;

pub use kernels::*;

use evt::__private::{Family, Instance, InstanceVisitor};
use evt_device::__private::Handle;
use evt_device::simulator::Simulator;

/// Every line, for the simulator. Naming them here compiles them once, and not again in each test
/// program, as rustc shares a generic function that is never inlined.
#[inline(never)]
pub fn handles() -> Vec<Handle> {
    struct Handles(Vec<Handle>);
    impl InstanceVisitor for Handles {
        fn visit<I: Instance>(&mut self) {
            self.0.push(Handle::on::<Simulator, I>());
        }
    }
    let mut handles = Handles(Vec::new());
    EVERY_TILE::for_each_instance(&mut handles);
    CUT::for_each_instance(&mut handles);
    LAYER::for_each_instance(&mut handles);
    NO_WGMMA::for_each_instance(&mut handles);
    NODES::for_each_instance(&mut handles);
    PACKED::for_each_instance(&mut handles);
    SPAN_96::for_each_instance(&mut handles);
    handles.0
}
