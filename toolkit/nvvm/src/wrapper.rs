//! Compiles one crate. No file is edited: rustc reads the crate's root, with a few lines added,
//! from its standard input, under the root's own name, so its messages point at the user's lines.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, TARGET, at, run};

/// A variable that differs for each build of this program. Cargo recompiles the crates that read it.
pub const STAMP: &str = "WARPSMITH_NVVM_STAMP";

const BUILT_INS: &str = "nvvm_built_ins";

/// `command` is rustc and its arguments.
pub fn compile(command: &[OsString]) -> Result<()> {
    let (rustc, arguments) = command.split_first().expect("cargo names the compiler");
    let root = arguments.iter().position(|argument| argument.as_encoded_bytes().ends_with(b".rs"));
    let (Some(root), Some(cuda_std)) = (root, cuda_std_of(arguments)) else {
        return run(Command::new(rustc).args(arguments), None);
    };
    let built_ins = cuda_std.with_file_name(
        cuda_std.file_name().unwrap_or_default().to_string_lossy().replace("cuda_std", BUILT_INS),
    );
    if is_cuda_std(arguments) {
        compile_built_ins(rustc, arguments, &built_ins)?;
    }
    let (path, mut arguments) = (Path::new(&arguments[root]), arguments.to_vec());
    arguments[root] = "-".into();
    let source = fs::read_to_string(path).map_err(at(path))?;
    let mut command = Command::new(rustc);
    command.args(arguments).arg("--extern").arg(format!("{BUILT_INS}={}", built_ins.display()));
    command.arg("-Zcrate-attr=feature(macro_attr)");
    // cuda_std's macros name this target, which is gone.
    command.arg("--check-cfg=cfg(target_arch, values(\"nvptx\"))");
    // Kernel crates for rust-cuda's git version leave this to the builder.
    if !source.lines().any(|line| line.split("//").next().is_some_and(|l| l.contains("no_std"))) {
        command.arg("-Zcrate-attr=no_std");
    }
    // This is how rustdoc makes a doctest's errors point into the file that holds it.
    command.env("UNSTABLE_RUSTDOC_TEST_PATH", path).env("UNSTABLE_RUSTDOC_TEST_LINE", "0");
    run(&mut command, Some(&adapted(&source, path)))
}

/// The values of an option that is given as two arguments.
fn values<'a>(arguments: &'a [OsString], option: &'a str) -> impl Iterator<Item = &'a str> {
    arguments.windows(2).filter(move |pair| pair[0] == option).filter_map(|pair| pair[1].to_str())
}

fn is_cuda_std(arguments: &[OsString]) -> bool {
    values(arguments, "--crate-name").eq(["cuda_std"])
}

/// The rlib of `cuda_std`, if this crate is for the GPU and either is that one or depends on it.
fn cuda_std_of(arguments: &[OsString]) -> Option<PathBuf> {
    values(arguments, "--target").find(|target| *target == TARGET)?;
    if is_cuda_std(arguments) {
        let suffix = values(arguments, "-C").find_map(|c| c.strip_prefix("extra-filename="))?;
        let folder = Path::new(values(arguments, "--out-dir").next()?);
        return Some(folder.join(format!("libcuda_std{suffix}.rlib")));
    }
    let files = values(arguments, "--extern").filter_map(|library| library.split_once('='));
    files.map(|(_, file)| Path::new(file).with_extension("rlib")).find(|file| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcuda_std-"))
    })
}

/// Compiles `built_ins.rs` against the `core` that `cuda_std`'s `arguments` name.
fn compile_built_ins(rustc: &OsStr, arguments: &[OsString], rlib: &Path) -> Result<()> {
    let mut command = Command::new(rustc);
    command.args(["-", "--edition=2024", "--crate-type=rlib", "-Copt-level=3", "-Awarnings"]);
    command.args(["--crate-name", BUILT_INS, "--target", TARGET]).args(crate::cargo::FLAGS);
    for option in ["--extern", "-L"] {
        command.args(values(arguments, option).flat_map(|value| [option, value]));
    }
    run(command.arg("-o").arg(rlib), Some(include_str!("built_ins.rs")))
}

fn adapted(source: &str, path: &Path) -> String {
    // `register_attr` has left the language. Its successor is harmless, and moves no column.
    let source = source.replace("register_attr", "register_tool");
    // The last line tells cargo what the crate was made from.
    let file = path.file_name().unwrap_or_default();
    format!(
        "{source}\n#[allow(warnings, macro_use_extern_crate)] #[macro_use] extern crate {BUILT_INS};\n\
         #[allow(warnings)] const _: (&str, &str) = (include_str!({file:?}), env!({STAMP:?}));\n"
    )
}
