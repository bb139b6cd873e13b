//! The `axlane` command.

fn main() {}
