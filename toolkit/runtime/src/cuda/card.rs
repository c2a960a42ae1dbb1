//! Finds a GPU, and decides which kernels it can run.

use cust::CudaApiVersion;
use cust::device::{Device, DeviceAttribute};
use cust::sys::{self, CUresult};
use warpsmith_tiers::Version;

use super::Attempt;
use crate::{Card, Error, Result, Tier};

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
        index,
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
    let fits = |tier: Tier| (tier.spec().cards[0]..=tier.spec().cards[1]).contains(&capability);
    let runs = |&tier: &Tier| fits(tier) && driver >= tier.spec().least_driver;
    let [.., lowest] = Tier::ALL;
    // If not even the lowest tier runs, that is the thing to say.
    let (tier, who) = match wanted {
        _ if !runs(&lowest) => (lowest, "the kernels need".into()),
        Some(tier) => (tier, format!("the {} tier needs", tier.spec().name)),
        None => return Ok(Tier::ALL.into_iter().find(runs).unwrap_or(lowest)),
    };
    let spec = tier.spec();
    let obstacle = if runs(&tier) {
        return Ok(tier);
    } else if fits(tier) {
        let (driver, least) = (dotted(driver), dotted(spec.least_driver));
        format!("the GPU's driver is for CUDA {driver}, and {who} {least} or later: update it")
    } else if tier == lowest {
        let (capability, least) = (dotted(capability), dotted(spec.cards[0]));
        format!("the GPU, {name}, has compute capability {capability}, and {who} {least} or later")
    } else {
        format!("{who} {}; the GPU is {name}", spec.card_names)
    };
    Err(Error::Unavailable(obstacle))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(compute_capability: Version, driver: Version, wanted: Option<Tier>) -> Result<Tier> {
        let name = "a card".into();
        let card = Card {
            index: 0,
            name,
            compute_capability,
            multiprocessors: 1,
            memory_bytes: 1,
            driver,
        };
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
    fn each_tier_has_its_own_row_of_the_table() {
        for tier in Tier::ALL {
            assert_eq!(format!("{tier:?}").to_lowercase(), tier.spec().name);
        }
    }

    #[test]
    fn each_card_and_driver_get_the_best_tier_that_they_run() {
        for (capability, driver, best) in [
            ((7, 5), (11, 4), Tier::Portable),
            ((8, 0), (12, 0), Tier::Ampere),
            ((9, 0), (12, 2), Tier::Ampere),
            ((9, 0), (12, 3), Tier::Hopper),
            ((9, 0), (13, 0), Tier::Hopper),
            ((10, 0), (13, 0), Tier::Ampere),
            ((12, 0), (13, 0), Tier::Ampere),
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
