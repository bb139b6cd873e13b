//! Sizes, typing and printing through the public interface.

mod dims;
mod programs;
