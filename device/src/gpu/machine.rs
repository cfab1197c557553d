//! What kind of GPU this is, and how much of a kernel it runs at once.

use super::driver::During;
use super::launch::Geometry;
use super::modules::{self, Function};
use crate::plan::{MOST_GPCS, Machine};
use crate::{Card, Error};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};
use evt_core::__private::Target;
use evt_kernels::spec::launch::{SHARED_BYTES, THREADS};
use std::ptr;

/// Shared memory alone limits all but solo blocks to one on an SM, so an empty kernel can stand in.
const EMPTY_KERNEL: &str = "\
.version 8.0
.target sm_90
.address_size 64
.visible .entry empty()
{
    ret;
}
";

/// The name of GPU `ordinal` and its compute capability, if it is an Ampere or later. This creates no context.
pub(super) fn identify(ordinal: usize) -> Result<(String, u32), Error> {
    const ACTION: &str = "identifying the GPU";
    let count = match CudaContext::device_count() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
        count => count.during(ACTION)?,
    };
    let Some(index) = i32::try_from(ordinal).ok().filter(|&index| index < count) else {
        let reason = format!("there is no GPU {ordinal}; the driver sees {count} in all");
        return Err(Error::UnsupportedGpu(reason));
    };
    let device = result::device::get(index).during(ACTION)?;
    let name = result::device::get_name(device).during(ACTION)?;
    // SAFETY: the driver has just returned this device.
    let get =
        |attribute| unsafe { result::device::get_attribute(device, attribute) }.during(ACTION);
    let major = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    if major < 8 {
        return Err(Error::UnsupportedGpu(format!(
            "{name} has compute capability {major}.{minor}; the kernels need 8.0 (Ampere) or later"
        )));
    }
    Ok((name, (10 * major + minor).cast_unsigned()))
}

/// Asks the driver about `context`, which is current.
pub(super) fn measure(context: &CudaContext, capability: u32) -> Result<Machine, Error> {
    let sms = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    let sms = sms.during("counting the GPU's SMs")?.cast_unsigned();
    let shared =
        context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    let shared_bytes = shared.during("measuring shared memory")?.cast_unsigned().min(SHARED_BYTES);
    let machine = Machine::of(Card { capability, sms, shared_bytes });
    if machine.best != Target::Sm90a {
        return Ok(machine);
    }
    let kernel = modules::load(EMPTY_KERNEL.into(), "empty", Some(shared_bytes)).ok();
    let clusters = std::array::from_fn(|size| match size as u32 {
        0 => 0,
        1 => sms,
        size => kernel
            .and_then(|kernel| active_clusters(kernel, size, sms))
            .unwrap_or_else(|| fewest_clusters(size, sms)),
    });
    Ok(Machine { clusters, ..machine })
}

/// It may be 0, as on a small slice of a GPU. `None` if the driver does not say.
fn active_clusters(kernel: Function, size: u32, sms: u32) -> Option<u32> {
    let geometry = Geometry {
        blocks: size * sms,
        cluster: size,
        threads: THREADS,
        shared_bytes: SHARED_BYTES,
    };
    let mut attributes = [geometry.cluster_attribute()];
    let config = geometry.config(ptr::null_mut(), &mut attributes);
    let mut count = 0;
    // SAFETY: the kernel is loaded, and the attributes outlive the call.
    unsafe { sys::cuOccupancyMaxActiveClusters(&mut count, kernel.0, &config) }.result().ok()?;
    Some(count.cast_unsigned().min(sms / size))
}

/// A bound that holds however the SMs are spread: each GPC strands less than one cluster's worth.
fn fewest_clusters(size: u32, sms: u32) -> u32 {
    sms.saturating_sub(MOST_GPCS * (size - 1)).div_ceil(size)
}

#[cfg(test)]
mod tests {
    use super::fewest_clusters;

    #[test]
    fn the_estimate_never_promises_more_clusters_than_fit() {
        let floor_plans: [&[u32]; 3] =
            [&[16, 16, 16, 16, 16, 16, 18, 18], &[15; 8], &[14, 16, 16, 16, 16, 18, 18]];
        for (gpcs, size) in
            floor_plans.iter().flat_map(|gpcs| (2..=8).map(move |size| (gpcs, size)))
        {
            let fit: u32 = gpcs.iter().map(|sms| sms / size).sum();
            let estimate = fewest_clusters(size, gpcs.iter().sum());
            assert!((fit / 2..=fit).contains(&estimate), "{estimate} of {fit} clusters of {size}");
        }
        // Four GPCs of four SMs hold no cluster of eight.
        assert_eq!(fewest_clusters(8, 16), 0);
    }
}
