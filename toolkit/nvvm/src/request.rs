//! Reads `cuda_builder`'s options back from its call to cargo.

use std::ffi::OsString;

use crate::{Error, Result};

const BACK_END: &str = "-Zcodegen-backend=";

/// One call of `CudaBuilder::build`.
#[derive(Debug, Default)]
pub struct Request {
    /// What cargo gets as it is: the profile, the target and the user's `build_args`.
    pub cargo_arguments: Vec<OsString>,
    /// Such as `sm_75`.
    pub architecture: String,
    pub unoptimised: bool,
    pub no_contraction: bool,
    pub fast_sqrt: bool,
    pub fast_div: bool,
    pub line_tables: bool,
    pub emit_bitcode: bool,
}

/// Whether these flags for rustc come from `cuda_builder`.
pub fn is_cuda_builder(flags: &str) -> bool {
    flags.starts_with(BACK_END)
}

fn refusal<T>(option: impl Into<String>, reason: &'static str) -> Result<T> {
    Err(Error::Unsupported { option: option.into(), reason })
}

impl Request {
    /// `arguments` are cargo's, and `flags` rustc's, as in `CARGO_ENCODED_RUSTFLAGS`.
    pub fn parse(arguments: &[OsString], flags: &str) -> Result<Self> {
        let mut request = Self::default();
        for argument in arguments.iter().skip(1) {
            match argument.to_str() {
                Some("nvptx-nvidia-cuda") => {
                    return refusal("`nvptx_32`", "rustc has no 32-bit NVPTX target");
                }
                Some("optix=\"1\"") => return refusal("`optix`", "it builds for CUDA alone"),
                // This has since become `-Cpanic=immediate-abort`.
                Some("-Zbuild-std-features=panic_immediate_abort") => {}
                _ => request.cargo_arguments.push(argument.clone()),
            }
        }
        for flag in flags.split('\x1f').filter(|flag| !flag.starts_with(BACK_END)) {
            for option in flag.trim_start_matches("-Cllvm-args=").split(' ') {
                request.set(option)?;
            }
        }
        Ok(request)
    }

    fn set(&mut self, option: &str) -> Result<()> {
        if let Some(capability) = option.strip_prefix("-arch=compute_") {
            self.architecture = format!("sm_{capability}");
            return Ok(());
        }
        match option {
            "-opt=0" => self.unoptimised = true,
            "-fma=0" => self.no_contraction = true,
            "-prec-sqrt=0" => self.fast_sqrt = true,
            "-prec-div=0" => self.fast_div = true,
            "-generate-line-info" | "-Cdebuginfo=1" => self.line_tables = true,
            "--emit=llvm-bc" => self.emit_bitcode = true,
            // The IR is always written, and the math is `libm`'s either way.
            "--emit=llvm-ir" | "--override-libm" => {}
            "-ftz=1" => return refusal("`ftz`", "rustc cannot flush denormals to zero"),
            _ => return refusal(option, "cuda_builder 0.3.0 has no such option"),
        }
        Ok(())
    }
}
