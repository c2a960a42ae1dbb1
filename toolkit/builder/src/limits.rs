//! Finds what a driver would refuse to load. rustc looks neither into `asm!` nor at a card's limits.

use warpsmith_tiers::{MOST_STATIC_SHARED_BYTES, TIERS, TierSpec, Version};

use crate::{CudaBuilderError, Result, shared_arrays};

/// The bytes of all of a kernel's parameters.
const MOST_PARAMETER_BYTES: usize = 4096;

const MOST_THREADS: usize = 1024;

/// Instructions, by the first compute capability whose tier has them. Each starts with these parts,
/// though others may lie between; `*` is any part.
const NEWER_INSTRUCTIONS: [(Version, &str); 3] = [
    ((10, 0), "tcgen05 clusterlaunchcontrol st.bulk mma.block_scale"),
    (
        (9, 0),
        "wgmma setmaxnreg stmatrix movmatrix elect griddepcontrol mapa getctarank multimem tensormap \
        cp.async.bulk cp.reduce st.async red.async barrier.cluster fence.proxy.async \
        fence.mbarrier_init prefetch.tensormap mbarrier.try_wait mbarrier.expect_tx \
        mbarrier.complete_tx cvt.rn.tf32 mma.m16n8k4.f64 mma.m16n8k8.f64 mma.m16n8k16.f64 \
        *.e4m3 *.e5m2 *.e4m3x2 *.e5m2x2 atom.v2 atom.v4 red.v2 red.v4 \
        add.bf16 sub.bf16 mul.bf16 atom.bf16 red.bf16 ex2.bf16 tanh.bf16 setp.bf16 \
        add.bf16x2 sub.bf16x2 mul.bf16x2 atom.bf16x2 red.bf16x2 ex2.bf16x2 tanh.bf16x2 setp.bf16x2",
    ),
    (
        (8, 0),
        "cp.async mbarrier redux createpolicy *.bf16 *.bf16x2 *.tf32 *.L2::128B *.L2::256B \
        *.L1::no_allocate mma.m16n8k16 mma.m16n8k32 mma.sp mma.f64 wmma.f64 cvt.f16x2 \
        max.NaN min.NaN max.f16 min.f16 max.f16x2 min.f16x2",
    ),
];

/// The modules that the tier can run. It is an error if no tier could run one. A kernel that only a
/// higher tier can run is left out, with a warning.
pub fn runnable(modules: Vec<(String, String)>, tier: &TierSpec) -> Result<Vec<(String, String)>> {
    let mut kept = Vec::new();
    for (kernel, module) in modules {
        if let Some(cause) = excess(&module) {
            return Err(CudaBuilderError::PastLimit { kernel, cause });
        }
        let Some((least, instruction)) =
            newest_instruction(&module).filter(|(least, _)| *least > tier.cards[0])
        else {
            kept.push((kernel, module));
            continue;
        };
        let Some(lowest) = TIERS.iter().rfind(|tier| tier.cards[0] >= least) else {
            let cause = format!("uses {instruction}, which no tier has");
            return Err(CudaBuilderError::PastLimit { kernel, cause });
        };
        println!(
            "cargo::warning=kernel {kernel} uses {instruction}, so the {} tier cannot run it; \
             mark it #[kernel({})]",
            tier.name, lowest.name
        );
    }
    Ok(kept)
}

fn excess(module: &str) -> Option<String> {
    let threads = module.lines().find_map(|line| line.strip_prefix(".maxntid ")?.parse().ok());
    let amounts = [
        (
            shared_arrays::total_bytes(module),
            MOST_STATIC_SHARED_BYTES,
            "bytes of static shared memory",
        ),
        (parameter_bytes(module), MOST_PARAMETER_BYTES, "bytes of parameters"),
        (threads.unwrap_or(0), MOST_THREADS, "threads in a block"),
    ];
    let (amount, most, what) = amounts.into_iter().find(|(amount, most, _)| amount > most)?;
    Some(format!("has {amount} {what}, but the most is {most}"))
}

/// From lines such as `.param .u32 name,` and `.param .align 8 .b8 name[16],`.
fn parameter_bytes(module: &str) -> usize {
    let entry = module.split_once(".entry ").map_or("", |(_, entry)| entry);
    let lines = entry.lines().skip(1).map_while(|line| line.trim().strip_prefix(".param ."));
    lines.fold(0, |end, line| {
        let numbers =
            line.split(|c: char| !c.is_ascii_digit()).filter_map(|text| text.parse().ok());
        let (align, bytes): (usize, usize) = match Vec::from_iter(numbers)[..] {
            [align, .., bytes] if line.starts_with("align") => (align, bytes),
            [bits, ..] => (bits / 8, bits / 8),
            [] => (1, 1),
        };
        end.next_multiple_of(align) + bytes
    })
}

/// The instruction that needs the latest card, if any needs more than the lowest tier's.
fn newest_instruction(module: &str) -> Option<(Version, &str)> {
    // What follows `//` is an instruction only in a tier that has it.
    let code = module.lines().map(|line| line.split("//").next().unwrap_or_default());
    let words = code.flat_map(|line| line.split([' ', '\t', ';', '{']));
    let needs = words
        .filter(|word| word.contains('.') && word.starts_with(char::is_alphabetic))
        .filter_map(|word| {
            let is_like = |pattern: &str| {
                let (mut parts, mut wanted) = (word.split('.'), pattern.split('.'));
                [parts.next(), Some("*")].contains(&wanted.next())
                    && wanted.all(|wanted| parts.any(|part| part == wanted))
            };
            let (least, _) =
                NEWER_INSTRUCTIONS.iter().find(|(_, patterns)| patterns.split(' ').any(is_like))?;
            Some((*least, word))
        });
    needs.max_by_key(|(least, _)| *least)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each tier, the best first, whether it keeps the module.
    fn kept(module: &str) -> Result<Vec<bool>> {
        let keeps = |tier| Ok(!runnable(vec![("k".into(), module.into())], tier)?.is_empty());
        TIERS.into_iter().map(keeps).collect()
    }

    #[test]
    fn a_kernel_stays_only_in_the_tiers_that_have_its_instructions() {
        for (code, tiers) in [
            ("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {a};", 3),
            ("// if dependent: griddepcontrol.wait;", 3),
            ("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {a};", 2),
            ("{ @p cp.async.ca.shared.global [a], [b], 4; }", 2),
            ("max.bf16x2 a, b, c;", 2),
            ("cp.async.commit_group;\n\twgmma.fence.sync.aligned;", 1),
            ("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {a};", 1),
        ] {
            assert_eq!(kept(code).unwrap(), [1, 2, 3].map(|tier| tier <= tiers), "{code}");
        }
    }

    #[test]
    fn what_no_card_could_load_is_an_error() {
        let entry = |bytes| {
            format!(
                ".entry k(\n\t.param .u8 k_param_0,\n\t.param .align 4 .b8 k_param_1[{bytes}]\n)"
            )
        };
        let shared = |bytes| format!(".shared .align 16 .b8 shared_array_0[{bytes}];");
        assert_eq!(
            [entry(4092), shared(49_152)].map(|module| kept(&module).unwrap()),
            [[true; 3]; 2]
        );
        for (module, cause) in [
            (entry(4096), "kernel k has 4100 bytes of parameters"),
            (shared(49_153), "49153 bytes of static shared memory, but the most is 49152"),
            (".maxntid 2048".into(), "2048 threads"),
            ("tcgen05.alloc [a];".into(), "uses tcgen05.alloc, which no tier has"),
        ] {
            let message = kept(&module).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
