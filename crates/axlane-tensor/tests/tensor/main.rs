//! Tensors, constants and arenas through the public interface.

mod arenas;
mod encoded;
mod everyday;
mod files;
mod mapped;
mod narrow;
mod values;
