//! Tests against the real compilers, linkers and runtimes. `scripts/test` installs them.

mod harness;
mod layers;
