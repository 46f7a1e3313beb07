//! The `kmem` program.

#[global_allocator]
static ALLOCATOR: kmem::Allocator = kmem::Allocator;

fn main() -> std::process::ExitCode {
    kmem::run(std::env::args_os())
}
