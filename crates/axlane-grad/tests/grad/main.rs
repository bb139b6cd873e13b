//! Gradients against finite differences and known values.

mod corners;
mod differences;
mod kernels;
mod random;
mod requests;
mod rules;
mod sessions;
mod sketch;
mod windows;
