//! Finds a GPU, and decides which kernels it can run.

use cust::CudaApiVersion;
use cust::device::{Device, DeviceAttribute};
use cust::sys::{self, CUresult};

use super::Attempt;
use crate::{Card, Error, Result, Tier};

type Version = (u32, u32);

const LEAST_CAPABILITY: Version = (7, 5);
/// PTX for sm_90a runs on no later card.
const HOPPER_CAPABILITY: Version = (9, 0);
/// The newest driver call that the portable tier makes dates from this version.
const LEAST_DRIVER: Version = (11, 4);
/// From this version on, graphs can hold launches that overlap.
const LEAST_HOPPER_DRIVER: Version = (12, 3);

pub fn find(index: u32) -> Result<(Device, Card)> {
    let driver = start_driver()?;
    let count = Device::num_devices().to("count GPUs")?;
    if index >= count {
        return Err(Error::Unavailable(format!(
            "there is no GPU {index}: this machine has {count}"
        )));
    }
    let device = Device::get_device(index).to("find the GPU")?;
    let attribute = |attribute| {
        device.get_attribute(attribute).map(|value| value as u32).to("describe the GPU")
    };
    let card = Card {
        name: device.name().to("name the GPU")?,
        compute_capability: (
            attribute(DeviceAttribute::ComputeCapabilityMajor)?,
            attribute(DeviceAttribute::ComputeCapabilityMinor)?,
        ),
        multiprocessors: attribute(DeviceAttribute::MultiprocessorCount)?,
        memory_bytes: device.total_memory().to("measure the GPU's memory")?,
        driver,
    };
    Ok((device, card))
}

/// Returns the driver's CUDA version.
fn start_driver() -> Result<Version> {
    if !sys::has_driver() {
        return Err(Error::Unavailable("no GPU: no CUDA driver is installed".into()));
    }
    // SAFETY: the library is there, and the call takes no memory.
    require_started(unsafe { sys::cuInit(0) })?;
    let version = CudaApiVersion::get().to("tell its version")?;
    Ok((version.major() as u32, version.minor() as u32))
}

/// `cust::init` has no name for the usual causes: the toolkit's stub library, and an update of the
/// driver with no reboot since.
fn require_started(status: CUresult) -> Result<()> {
    Err(Error::Unavailable(match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_NO_DEVICE => "no GPU: the CUDA driver finds none".into(),
        _ => format!("no GPU: the CUDA driver did not start ({status:?}); try `nvidia-smi`"),
    }))
}

/// The `wanted` tier if the card and its driver can run it; with none wanted, the best that they can.
pub fn choose_tier(card: &Card, wanted: Option<Tier>) -> Result<Tier> {
    let &Card { ref name, compute_capability: capability, driver, .. } = card;
    let dotted = |(major, minor): Version| format!("{major}.{minor}");
    let old_driver = |who: &str, least: Version| {
        let (driver, least) = (dotted(driver), dotted(least));
        format!("the GPU's driver is for CUDA {driver}, and {who} {least} or later: update it")
    };
    let is_hopper = capability == HOPPER_CAPABILITY;
    let obstacle = match wanted {
        _ if capability < LEAST_CAPABILITY => format!(
            "the GPU, {name}, has compute capability {}, and the kernels need {} or later",
            dotted(capability),
            dotted(LEAST_CAPABILITY)
        ),
        _ if driver < LEAST_DRIVER => old_driver("the kernels need", LEAST_DRIVER),
        None | Some(Tier::Hopper) if is_hopper && driver >= LEAST_HOPPER_DRIVER => {
            return Ok(Tier::Hopper);
        }
        None | Some(Tier::Portable) => return Ok(Tier::Portable),
        Some(Tier::Hopper) if is_hopper => old_driver("the hopper tier needs", LEAST_HOPPER_DRIVER),
        Some(Tier::Hopper) => format!("the hopper tier needs an H100 or H200; the GPU is {name}"),
    };
    Err(Error::Unavailable(obstacle))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(compute_capability: Version, driver: Version, wanted: Option<Tier>) -> Result<Tier> {
        let name = "a card".into();
        let card = Card { name, compute_capability, multiprocessors: 1, memory_bytes: 1, driver };
        choose_tier(&card, wanted)
    }

    #[test]
    fn a_driver_that_does_not_start_is_unavailable_and_says_why() {
        require_started(CUresult::CUDA_SUCCESS).unwrap();
        for (status, cause) in [
            (CUresult::CUDA_ERROR_NO_DEVICE, "finds none"),
            (CUresult::CUDA_ERROR_STUB_LIBRARY, "STUB_LIBRARY"),
            (CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "DRIVER_MISMATCH"),
        ] {
            let refusal = require_started(status);
            let is_named =
                matches!(&refusal, Err(Error::Unavailable(text)) if text.contains(cause));
            assert!(is_named, "{refusal:?}");
        }
    }

    #[test]
    fn each_card_and_driver_get_the_best_tier_that_they_run() {
        for (capability, driver, best) in [
            ((7, 5), (11, 4), Tier::Portable),
            ((8, 0), (12, 0), Tier::Portable),
            ((9, 0), (12, 2), Tier::Portable),
            ((9, 0), (12, 3), Tier::Hopper),
            ((9, 0), (13, 0), Tier::Hopper),
            ((10, 0), (13, 0), Tier::Portable),
            ((12, 0), (13, 0), Tier::Portable),
        ] {
            assert_eq!(choose(capability, driver, None).unwrap(), best);
            for tier in [best, Tier::Portable] {
                assert_eq!(choose(capability, driver, Some(tier)).unwrap(), tier);
            }
        }
    }

    #[test]
    fn what_is_too_old_is_unavailable_and_named() {
        let hopper = Some(Tier::Hopper);
        for (capability, driver, wanted, cause) in [
            ((7, 0), (12, 4), None, "a card, has compute capability 7.0, and the kernels need 7.5"),
            // A newer driver would not help.
            ((6, 1), (10, 2), hopper, "compute capability 6.1"),
            ((7, 5), (11, 3), None, "driver is for CUDA 11.3, and the kernels need 11.4"),
            ((9, 0), (12, 2), hopper, "CUDA 12.2, and the hopper tier needs 12.3"),
            ((10, 0), (13, 0), hopper, "needs an H100 or H200; the GPU is a card"),
        ] {
            let refusal = choose(capability, driver, wanted);
            let is_named =
                matches!(&refusal, Err(Error::Unavailable(text)) if text.contains(cause));
            assert!(is_named, "{refusal:?}");
        }
    }
}
