//! The `kmem` program.

fn main() -> std::process::ExitCode {
    kmem::run(std::env::args_os())
}
