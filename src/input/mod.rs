//! Opens inputs and finds the device code in them.

pub mod host;
pub mod image;
pub mod load;
pub mod request;
pub mod scan;
pub mod search;
pub mod walk;
