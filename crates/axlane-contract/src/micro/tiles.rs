//! The tiles compiled for each level, as rows x vectors. Written by `cargo xtask codegen`: do not edit.

tiles! {
    Scalar {
        mr: 2,
        nr: 4,
        f32: [
            1 x 4, 2 x 4,
            1 x 3, 2 x 3,
            1 x 2, 2 x 2,
            1 x 1, 2 x 1,
        ],
        half: [],
    }
    Sse2 {
        mr: 6,
        nr: 8,
        f32: [
            1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2,
            1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
        ],
        half: [],
    }
    Avx {
        mr: 6,
        nr: 16,
        f32: [
            1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2,
            1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
        ],
        half: [],
    }
    Avx2 {
        mr: 6,
        nr: 16,
        f32: [
            1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2, 1 x 8, 2 x 4,
            1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
        ],
        half: [1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2, 1 x 8, 2 x 4],
    }
    Avx512 {
        mr: 6,
        nr: 64,
        f32: [
            1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4, 1 x 8,
            1 x 3, 2 x 3, 3 x 3, 4 x 3, 5 x 3, 6 x 3,
            1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2,
            1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
        ],
        half: [1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4, 1 x 8],
    }
    Neon {
        mr: 6,
        nr: 16,
        f32: [
            1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4, 1 x 8,
            1 x 3, 2 x 3, 3 x 3, 4 x 3, 5 x 3, 6 x 3,
            1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2,
            1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
        ],
        half: [1 x 4, 2 x 4, 3 x 4, 4 x 4, 5 x 4, 6 x 4, 1 x 8],
    }
    Wasm {
        mr: 6,
        nr: 8,
        f32: [
            1 x 2, 2 x 2, 3 x 2, 4 x 2, 5 x 2, 6 x 2,
            1 x 1, 2 x 1, 3 x 1, 4 x 1, 5 x 1, 6 x 1,
        ],
        half: [],
    }
    StandIn16 {
        mr: 2,
        nr: 64,
        f32: [
            1 x 4, 2 x 4,
            1 x 3, 2 x 3,
            1 x 2, 2 x 2,
            1 x 1, 2 x 1,
        ],
        half: [],
    }
}
