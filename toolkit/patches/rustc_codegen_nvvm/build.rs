//! A build script is the only program that cargo builds for a dependency, so it is the back end.

fn main() -> std::process::ExitCode {
    warpsmith_nvvm::main()
}
