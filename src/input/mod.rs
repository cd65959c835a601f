//! Opens inputs and finds the device code in them: `part` leads from a file to its members, and
//! `carrier` and `containers` from those to images.

pub mod carrier;
pub mod containers;
pub mod host;
pub mod image;
pub mod inputs;
pub mod load;
pub mod part;
pub mod request;
pub mod scan;
pub mod search;
