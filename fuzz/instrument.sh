#!/bin/sh
# A RUSTC_WRAPPER that adds libFuzzer's coverage counters to our own crates, but not to the kernels or dependencies,
# whose loops would slow every input down. It works with stable Rust.
counters="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table"
case "$CARGO_PKG_NAME" in
axlane-arti | axlane-ir | axlane-onnx | axlane-tensor) exec "$@" $counters -Cllvm-args=-sanitizer-coverage-trace-compares ;;
axlane-eval | axlane-passes | axlane-runtime | axlane-schedule) exec "$@" $counters ;;
*) exec "$@" ;;
esac
