//! Levels, vector operations and maths, at every level of the host.

mod accuracy;
mod levels;
mod operations;
