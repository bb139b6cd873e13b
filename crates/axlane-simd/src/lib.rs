//! Run-time SIMD detection, dispatch and vector maths.
