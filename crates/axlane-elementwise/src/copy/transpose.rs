//! Transposes a tile in registers.

use axlane_simd::{Level, Simd};

use super::tile::Tile;

/// # Safety
/// As for [`Tile::copy`] with `Method::Transpose`, inlined into a function of level `S`.
#[inline(always)]
pub(super) unsafe fn transpose<S: Simd, T: Copy>(tile: Tile) {
    let shortest = tile.rows.size.min(tile.columns.size);
    // SAFETY: each form is given a tile of the sizes and strides that it needs, on a level that has its instructions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if size_of::<T>() == 4 && shortest >= 8 && matches!(S::LEVEL, Level::Avx | Level::Avx2 | Level::Avx512) {
            return in_squares::<u32>(
                tile,
                8,
                #[inline(always)]
                |corner| x86::eight_by_eight(&tile, corner),
            );
        }
        #[cfg(target_arch = "x86_64")]
        if shortest >= 16 / size_of::<T>() && !matches!(S::LEVEL, Level::Scalar) {
            return in_squares::<T>(
                tile,
                16 / size_of::<T>(),
                #[inline(always)]
                |corner| x86::square(&tile, corner),
            );
        }
        if size_of::<T>() == 4
            && !matches!(S::LEVEL, Level::Scalar)
            && (channels::<T, 2>(tile) || channels::<T, 3>(tile))
        {
            return;
        }
        if size_of::<T>() == 1 && S::HAS_FMA && channels::<T, 3>(tile) {
            return;
        }
        if shortest >= 4 {
            return in_squares::<T>(
                tile,
                4,
                #[inline(always)]
                |corner| four_by_four(&tile, corner),
            );
        }
        tile.copy_elements::<T>();
    }
}

/// Covers a tile of at least `side` each way with squares, overlapping the last ones.
#[inline(always)]
fn in_squares<T>(tile: Tile, side: usize, square: impl Fn((*const T, *mut T))) {
    for row in 0..tile.rows.size.div_ceil(side) {
        let row = (row * side).min(tile.rows.size - side);
        for column in 0..tile.columns.size.div_ceil(side) {
            square(tile.at(row, (column * side).min(tile.columns.size - side)));
        }
    }
}

/// A plain square, which the compiler turns into shuffles where it can.
#[inline(always)]
unsafe fn four_by_four<T: Copy>(tile: &Tile, (source, target): (*const T, *mut T)) {
    // SAFETY: the caller vouches for the square.
    unsafe {
        let read = |column: isize| source.offset(column * tile.columns.source).cast::<[T; 4]>().read_unaligned();
        let [a, b, c, d] = [read(0), read(1), read(2), read(3)];
        for row in 0..4 {
            let target = target.offset(row as isize * tile.rows.target);
            target.cast::<[T; 4]>().write_unaligned([a[row], b[row], c[row], d[row]]);
        }
    }
}

/// Splits pixels of `N` channels into planes, or joins planes into pixels, if that is what the tile does. The compiler
/// vectorises both loops.
#[inline(always)]
unsafe fn channels<T: Copy, const N: usize>(tile: Tile) -> bool {
    let (source, target) = tile.at::<T>(0, 0);
    let splits = tile.rows.size == N && tile.columns.source == N as isize;
    let joins = tile.columns.size == N && tile.rows.target == N as isize;
    // SAFETY: with those strides, the loops visit the tile's elements and no others.
    unsafe {
        if splits {
            for pixel in 0..tile.columns.size {
                let values: [T; N] = std::array::from_fn(|channel| source.add(pixel * N + channel).read_unaligned());
                for (channel, value) in values.into_iter().enumerate() {
                    target.offset(channel as isize * tile.rows.target).add(pixel).write_unaligned(value);
                }
            }
        } else if joins {
            for pixel in 0..tile.rows.size {
                let plane = |channel: usize| source.offset(channel as isize * tile.columns.source);
                let values: [T; N] = std::array::from_fn(|channel| plane(channel).add(pixel).read_unaligned());
                for (channel, value) in values.into_iter().enumerate() {
                    target.add(pixel * N + channel).write_unaligned(value);
                }
            }
        }
    }
    splits || joins
}

/// Interleaving the first half of `n` vectors with the second, `log2(n)` times over, transposes them.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::Tile;

    /// A square whose side is 16 bytes.
    #[inline(always)]
    pub(super) unsafe fn square<T>(tile: &Tile, (source, target): (*const T, *mut T)) {
        let side = 16 / size_of::<T>();
        // SAFETY: SSE2 is part of x86-64, and the caller vouches for the square.
        unsafe {
            let mut vectors = [_mm_setzero_si128(); 16];
            for (column, vector) in vectors[..side].iter_mut().enumerate() {
                *vector = _mm_loadu_si128(source.offset(column as isize * tile.columns.source).cast());
            }
            for _ in 0..side.ilog2() {
                let before = vectors;
                for pair in 0..side / 2 {
                    let (a, b) = (before[pair], before[pair + side / 2]);
                    (vectors[2 * pair], vectors[2 * pair + 1]) = match size_of::<T>() {
                        1 => (_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)),
                        2 => (_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)),
                        4 => (_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)),
                        _ => (_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)),
                    };
                }
            }
            for (row, &vector) in vectors[..side].iter().enumerate() {
                _mm_storeu_si128(target.offset(row as isize * tile.rows.target).cast(), vector);
            }
        }
    }

    /// Loading by halves leaves only shuffles within halves, which are the fast ones.
    #[inline(always)]
    pub(super) unsafe fn eight_by_eight(tile: &Tile, (source, target): (*const u32, *mut u32)) {
        // SAFETY: the caller vouches for AVX and for the square.
        unsafe {
            for first in [0, 4] {
                let mut vectors = [_mm256_setzero_ps(); 4];
                for (column, vector) in (0..).zip(&mut vectors) {
                    let low = source.offset(column * tile.columns.source + first);
                    *vector = _mm256_loadu2_m128(low.offset(4 * tile.columns.source).cast(), low.cast());
                }
                for _ in 0..2 {
                    let [a, b, c, d] = vectors;
                    vectors = [
                        _mm256_unpacklo_ps(a, c),
                        _mm256_unpackhi_ps(a, c),
                        _mm256_unpacklo_ps(b, d),
                        _mm256_unpackhi_ps(b, d),
                    ];
                }
                for (row, vector) in (first..).zip(vectors) {
                    _mm256_storeu_ps(target.offset(row * tile.rows.target).cast(), vector);
                }
            }
        }
    }
}
