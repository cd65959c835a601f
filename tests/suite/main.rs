//! Tests against the real compilers, linkers and runtimes. `scripts/test` installs them.

mod build_systems;
mod cuda;
mod damage;
mod embed;
mod harness;
mod hip;
mod inspect;
mod inspect_check;
mod inspect_prune;
mod inspect_size;
mod layers;
mod line;
mod manual;
mod members;
mod openmp;
mod outputs;
mod pack;
mod prediction;
mod wrapper;
