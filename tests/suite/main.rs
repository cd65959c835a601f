//! Tests against the real compilers, linkers and runtimes. `scripts/test` installs them.

mod build_systems;
mod cache;
mod cuda;
mod damage;
mod embed;
mod export;
mod harness;
mod hip;
mod hosts;
mod inspect;
mod inspect_check;
mod inspect_prune;
mod inspect_size;
mod layers;
mod line;
mod manual;
mod members;
mod mixing;
mod nvcc;
mod openmp;
mod outputs;
mod pack;
mod prediction;
mod wrapper;
