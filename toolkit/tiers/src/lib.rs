//! The table of tiers. A tier is one build of the kernels, for cards with certain instructions.
//!
//! Use it through `warpsmith-runtime`. Only what that crate re-exports is a promise.

#![warn(missing_docs)]

/// Something that only some tiers can do. Code asks for one of these, and never for a tier by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// `mma.sync` in TF32 and `f64`.
    MmaSync,
    /// `wgmma`.
    Wgmma,
    /// The Tensor Memory Accelerator, and the mbarriers that count its bytes.
    Tma,
    /// Programmatic dependent launch: a kernel may start while the one before it still runs.
    DependentLaunch,
    /// `mma.sync` in `f16` and `bf16`.
    HalfMmaSync,
    /// `cp.async`.
    AsyncCopy,
    /// `mma.sync` in TF32, with or without `f64`.
    Tf32MmaSync,
}

/// Major and minor.
pub type Version = (u32, u32);

/// One row of [`TIERS`].
#[derive(Debug)]
#[non_exhaustive]
pub struct TierSpec {
    /// As `--tier` takes it, and as its folder of PTX is called.
    pub name: &'static str,
    /// What its PTX is compiled for.
    pub architecture: &'static str,
    /// The version of that PTX.
    pub ptx_version: Version,
    /// The first and the last compute capability that can run it.
    pub cards: [Version; 2],
    /// Those cards, in words.
    pub card_names: &'static str,
    /// The oldest CUDA version whose driver can.
    pub least_driver: Version,
    /// The most shared memory that a block can count on.
    pub shared_bytes: u32,
    /// What it can do.
    pub capabilities: &'static [Capability],
}

/// The best first. The last one's PTX serves every tier that has no module of its own.
pub const TIERS: [&TierSpec; 3] = [
    &TierSpec {
        name: "hopper",
        architecture: "sm_90a",
        ptx_version: (8, 0),
        // PTX for sm_90a runs on no later card.
        cards: [(9, 0), (9, 0)],
        card_names: "an H100 or H200",
        // From this version on, graphs can hold launches that overlap.
        least_driver: (12, 3),
        shared_bytes: 227 << 10,
        capabilities: &[
            Capability::MmaSync,
            Capability::Wgmma,
            Capability::Tma,
            Capability::DependentLaunch,
            Capability::HalfMmaSync,
            Capability::AsyncCopy,
            Capability::Tf32MmaSync,
        ],
    },
    &TierSpec {
        name: "ampere",
        architecture: "sm_80",
        ptx_version: (7, 4),
        cards: [(8, 0), (u32::MAX, 0)],
        card_names: "a card from Ampere on",
        least_driver: (11, 4),
        // That of the RTX 30, 40 and 50 series. An A100 has more.
        shared_bytes: 99 << 10,
        capabilities: &[Capability::HalfMmaSync, Capability::AsyncCopy, Capability::Tf32MmaSync],
    },
    &TierSpec {
        name: "portable",
        architecture: "sm_75",
        ptx_version: (7, 0),
        cards: [(7, 5), (u32::MAX, 0)],
        card_names: "a card from Turing on",
        // The newest driver call that the runtime needs dates from this version.
        least_driver: (11, 4),
        shared_bytes: 64 << 10,
        capabilities: &[],
    },
];

/// `ptxas` refuses a kernel with more static shared memory, whatever the card.
pub const MOST_STATIC_SHARED_BYTES: usize = 48 << 10;

/// Starts a comment that is an instruction only in a tier with [`Capability::DependentLaunch`].
pub const IF_DEPENDENT: &str = "// if dependent: ";

impl TierSpec {
    /// Whether it can do this.
    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Whether this module's kernel may start while the launch before it still runs.
    pub fn overlaps(&self, module: &str) -> bool {
        self.has(Capability::DependentLaunch) && module.contains("griddepcontrol.wait")
    }

    /// A stored module, of this tier or a lower one, as this tier loads it.
    ///
    /// `ld.global.nc` is only for data that nothing writes while the kernel runs. A dependent kernel
    /// runs while its input is still being written, so its loads lose that suffix, whoever made them.
    pub fn specialise(&self, module: &str) -> String {
        if !self.overlaps(module) {
            return module.into();
        }
        let module = self.with_own_header(module).replace(IF_DEPENDENT, "");
        let words = module.split_inclusive(char::is_whitespace).map(|word| {
            // A cache operator may stand between, as in `ld.global.cg.nc`.
            if word.contains("ld.global.") { word.replace(".nc.", ".") } else { word.into() }
        });
        words.collect()
    }

    /// The module with this tier's `.version` and `.target`.
    pub fn with_own_header(&self, module: &str) -> String {
        let Self { architecture, ptx_version: (major, minor), .. } = self;
        let lines = module.split_inclusive('\n').map(|line| match line.split(' ').next() {
            Some(".version") => format!(".version {major}.{minor}\n"),
            Some(".target") => format!(".target {architecture}\n"),
            _ => line.into(),
        });
        lines.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::TIERS;

    #[test]
    fn only_a_dependent_kernel_in_a_tier_that_overlaps_is_changed() {
        let [hopper, _, portable] = TIERS;
        let plain = ".version 7.0\n.target sm_75\nld.global.nc.b32 %r1, [%rd1];\n";
        let dependent = plain.replace("ld.", "// if dependent: griddepcontrol.wait;\nld.");
        assert_eq!(hopper.specialise(plain), plain);
        assert_eq!(portable.specialise(&dependent), dependent);
        assert_eq!(
            hopper.specialise(&dependent),
            ".version 8.0\n.target sm_90a\ngriddepcontrol.wait;\nld.global.b32 %r1, [%rd1];\n"
        );
        let with_operator = dependent.replace("ld.global", "@%p1 ld.global.cg");
        assert!(
            hopper.specialise(&with_operator).ends_with("@%p1 ld.global.cg.b32 %r1, [%rd1];\n")
        );
    }
}
