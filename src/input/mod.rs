//! The one walk from a file down to its device images, for the linker, the packager and the inspector.
//!
//! `wheel` leads from a wheel to its files, `part` from a file to its archive members, `walk` from a member
//! to its containers, and `image` from a container to its images.

pub mod image;
pub mod part;
pub mod symbols;
pub mod walk;
pub mod wheel;
