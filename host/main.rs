#[global_allocator]
static ALLOCATOR: warpsmith::cli::Allocator = warpsmith::cli::Allocator;

fn main() -> std::process::ExitCode {
    warpsmith::cli::main()
}
