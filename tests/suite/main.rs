//! Tests against the real compilers, linkers and runtimes. `scripts/test` installs them.

mod cuda;
mod embed;
mod harness;
mod hip;
mod layers;
mod line;
mod members;
mod openmp;
mod outputs;
mod pack;
mod prediction;
mod wrapper;
