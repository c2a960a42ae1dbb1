//! Turns rustc's PTX into what rust-cuda's back end would have made.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::{Error, Result, shared};

/// Instructions that `cuda_std` 0.2.2 spells in ways that `ptxas` refuses.
static MISSPELT: LazyLock<[(Regex, &str); 9]> = LazyLock::new(|| {
    [
        (r"^(fence\.\w+)\.gl;", "$1.gpu;"),
        (r"^((?:ld|st)\.\w+)\.device\.", "$1.gpu."),
        (r"^((?:ld|st)\.\w+)\.block\.", "$1.cta."),
        (r"^((?:ld|st)\.\w+)\.system\.", "$1.sys."),
        (r"^(atom\S*\.(?:and|or|xor|exch|cas))\.[usf](\d\d) ", "$1.b$2 "),
        (r"^atom\.acqrel\.", "atom.acq_rel."),
        (r"^(atom\S*\.add)\.s64 ", "$1.u64 "),
        (r"^nanosleep ", "nanosleep.u32 "),
        (r"^(\w[^;{}:]*[^;{}:\s])$", "$1;"),
    ]
    .map(|(wrong, right)| (regex(wrong), right))
});

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

/// `ir` is the LLVM IR that `assembly` was made from.
pub fn finish(assembly: &str, ir: &str) -> Result<String> {
    let declared = regex(r"(?m)^\.extern \.func\s+(?:\(.*?\)\s+)?([\w$]+)");
    let in_driver = regex(r"^(vprintf|malloc|free|__assertfail|cuda\w+)$");
    if let Some(call) = declared.captures_iter(assembly).find(|call| !in_driver.is_match(&call[1]))
    {
        return Err(Error::Undefined(call[1].into()));
    }
    let ptx = shared::place_statics(&respelt(assembly), ir);
    if regex(r"(?m)^(\.\w+ )?\.global .*=.*__shared_\d").is_match(&ptx) {
        return Err(Error::SharedInConstant);
    }
    Ok(ptx)
}

fn respelt(assembly: &str) -> String {
    let one_instruction = regex(r"// begin inline asm\n\s*(.*)\n\s*// end inline asm");
    let assembly = one_instruction.replace_all(assembly, |found: &Captures| {
        let mend =
            |text: String, (wrong, right): &(Regex, &str)| wrong.replace(&text, *right).into();
        MISSPELT.iter().fold(found[1].to_owned(), mend)
    });
    // `is_in_address_space` declares its predicate anew wherever it is inlined.
    let predicate = "\t.reg .pred p;\n";
    let functions = assembly.split_inclusive("\n}").map(|function| {
        if !function.contains(predicate) {
            return function.to_owned();
        }
        function.replace(predicate, "").replacen("\n{\n", &format!("\n{{\n{predicate}"), 1)
    });
    functions.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_stds_instructions_are_respelt_and_no_others() {
        for (written, meant) in [
            ("mov.u32 %r1, %laneid", "mov.u32 %r1, %laneid;"),
            ("nanosleep %r1", "nanosleep.u32 %r1;"),
            ("fence.sc.gl;", "fence.sc.gpu;"),
            ("ld.acquire.block.u32 %r1, [%rd1];", "ld.acquire.cta.u32 %r1, [%rd1];"),
            (
                "atom.relaxed.gpu.or.s64 %rd1, [%rd2], 1;",
                "atom.relaxed.gpu.or.b64 %rd1, [%rd2], 1;",
            ),
            (
                "atom.acqrel.sys.add.s64 %rd1, [%rd2], 1;",
                "atom.acq_rel.sys.add.u64 %rd1, [%rd2], 1;",
            ),
            ("membar.gl;", "membar.gl;"),
            ("again:", "again:"),
            ("{ .reg .pred q; }", "{ .reg .pred q; }"),
        ] {
            let inline = format!("// begin inline asm\n\t{written}\n\t// end inline asm");
            assert_eq!(respelt(&inline), meant);
        }
    }

    #[test]
    fn a_constant_cannot_hold_a_shared_address() {
        let ir = "@_Rtile = internal global [8 x i8] undef, section \"shared\"\n";
        let tile = ".global .align 4 .b8 _Rtile[8];\n";
        finish(tile, ir).unwrap();
        let table = format!("{tile}.global .align 8 .u64 table[1] = {{generic(_Rtile)}};\n");
        assert!(matches!(finish(&table, ir), Err(Error::SharedInConstant)));
    }

    #[test]
    fn a_missing_function_is_named() {
        let error = finish(".extern .func nowhere\n(\n)\n;\n", "").unwrap_err();
        assert_eq!(error.to_string(), "the kernels call nowhere, which nothing defines");
        let error = finish(".extern .func  (.param .b32 r) __nv_newf\n(\n)\n;\n", "").unwrap_err();
        assert_eq!(error.to_string(), "the kernels call __nv_newf, which nothing defines");
        finish(".extern .func  (.param .b32 r) vprintf\n(\n)\n;\n", "").unwrap();
    }
}
