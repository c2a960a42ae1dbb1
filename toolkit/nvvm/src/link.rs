//! Links the kernels with `warpsmith-libdevice`, optimises the whole, and writes the PTX.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::cargo::{FLAGS, Library};
use crate::request::Request;
use crate::{Error, Result, TARGET, at, ptx, run, rustc};

/// LLVM takes from libdevice only what the modules before it call, and rustc links modules in the
/// order of their files' names. This one comes after any crate's.
const LIBDEVICE: &str = "~libdevice";

/// Returns the path of the PTX. The IR, and bitcode if that is asked for, lie beside it.
pub fn link(request: &Request, libraries: &[Library]) -> Result<PathBuf> {
    let find = |name: &str, version: &str| {
        let is_it = |library: &&Library| library.name == name && library.package.contains(version);
        libraries.iter().find(is_it).map(|library| &*library.rlib).ok_or(Error::NoCudaStd)
    };
    // cuda_std brings libm along, through vek.
    let (core, libm) = (find("core", "")?, find("libm", "@0.2.")?);
    let compiler_builtins = find("compiler_builtins", "")?;
    let kernels = libraries.last().expect("core is one");
    // Each build script has its own folder, so that none sees another's PTX.
    let folder = env::var_os("OUT_DIR").map_or(kernels.rlib.with_file_name(""), PathBuf::from);
    let folder = folder.join("linked-kernels");
    fs::create_dir_all(&folder).map_err(at(&folder))?;
    let output = folder.join(&kernels.name);
    let compiler = || {
        let mut command = Command::new(rustc());
        command.env("RUSTC_BOOTSTRAP", "1").args(FLAGS);
        command.args(["--edition=2024", "-Awarnings", "--target", TARGET]);
        // The macros that the crates used lie with the host's files.
        let host = core.iter().map(|part| if part == TARGET { "".as_ref() } else { part });
        for library in [core, &PathBuf::from_iter(host)] {
            command.arg(format!("-Ldependency={}", library.with_file_name("").display()));
        }
        add_library(&mut command, "core", core);
        add_library(&mut command, "compiler_builtins", compiler_builtins);
        command
    };

    let libdevice = output.with_file_name("libwarpsmith_libdevice.rlib");
    let mut command = compiler();
    command.arg(warpsmith_libdevice::SOURCE).arg("--crate-name=warpsmith_libdevice");
    add_library(&mut command, "libm", libm);
    // The usual passes would drop every function, since nothing here calls them. The one that is
    // kept marks them as convergent; without it the barrier, and so its callers, would not be.
    command.arg("-Cpasses=forceattrs");
    command.args(["-Copt-level=3", "-Cno-prepopulate-passes", "-Ccodegen-units=1"]);
    command.args(["--crate-type=rlib", &format!("--emit=link={}", libdevice.display())]);
    run(command.arg("-o").arg(output.with_file_name(LIBDEVICE)), None)?;

    let mut command = compiler();
    command.args(["-", "--crate-name=linked", "--crate-type=staticlib", "-Clto=fat"]);
    add_library(&mut command, "kernels", &kernels.rlib);
    add_library(&mut command, "libdevice", &libdevice);
    let [assembly, ir, bitcode, ptx] = ["s", "ll", "bc", "ptx"].map(|to| output.with_extension(to));
    command.args(code_generation(request)).arg("-Ccodegen-units=1");
    // Without `link`, rustc would write the PTX of this empty crate alone.
    command.arg(format!("--emit=link,asm={}", assembly.display()));
    command.arg(format!("--emit=llvm-ir={}", ir.display()));
    command.args(request.emit_bitcode.then(|| format!("--emit=llvm-bc={}", bitcode.display())));
    command.arg("--out-dir").arg(&folder);
    run(&mut command, Some("#![no_std] extern crate kernels; extern crate libdevice;"))?;

    let read = |path| fs::read_to_string(path).map_err(at(path));
    fs::write(&ptx, ptx::finish(&read(&assembly)?, &read(&ir)?)?).map_err(at(&ptx))?;
    Ok(ptx)
}

fn add_library(command: &mut Command, name: &str, rlib: &Path) {
    command.arg("--extern").arg(format!("{name}={}", rlib.display()));
}

fn code_generation(request: &Request) -> Vec<String> {
    let mut flags = vec![format!("-Ctarget-cpu={}", request.architecture)];
    let optional = [
        (true, "-Ctarget-feature=+ptx70"),
        // Level 0 would keep all of `core`.
        (request.unoptimised, "-Copt-level=1"),
        (!request.unoptimised, "-Copt-level=3"),
        // As eagerly as libNVVM: an array stays in registers only if its loops are unrolled.
        (true, "-Cllvm-args=-unroll-threshold=4000"),
        (!request.no_contraction, "-Cllvm-args=-nvptx-fma-level=2"),
        (request.fast_sqrt, "-Cllvm-args=-nvptx-prec-sqrtf32=0"),
        (request.fast_div, "-Cllvm-args=-nvptx-prec-divf32=1"),
    ];
    flags.extend(optional.iter().filter(|(wanted, _)| *wanted).map(|(_, flag)| flag.to_string()));
    flags
}
