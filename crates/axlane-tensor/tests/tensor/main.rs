//! Tensors, constants and arenas through the public interface.

mod arenas;
mod files;
mod narrow;
mod values;
