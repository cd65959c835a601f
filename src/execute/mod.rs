//! Carries out a plan.

mod bundle;
mod device;
mod diagnose;
mod host;
mod identity;

pub use bundle::bundle_and_register;
pub use device::{link_devices, stage};
pub use host::{Outcome, link_host_and_check};
