//! Tensors, constants and arenas through the public interface.

mod arenas;
mod files;
mod mapped;
mod narrow;
mod values;
