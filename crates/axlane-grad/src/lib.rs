//! Reverse-mode differentiation, from program to program.

#![forbid(unsafe_code)]
