//! Resizing with Pillow's arithmetic, since that is what published models were trained and scored on.
//!
//! The horizontal pass always comes first. Pillow 13 swaps the passes for some shapes, which rounds differently.

use std::f64::consts::PI;
use std::fmt;
use std::str::FromStr;

use super::{ImageError, Picture};

/// Pillow's weights are fixed-point numbers with this many fractional bits.
const PRECISION: u32 = 22;

/// The filter that a resize uses, as Pillow defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest pixel: `nearest`.
    Nearest,
    /// A sinc of three lobes: `lanczos`.
    Lanczos,
    /// A triangle: `bilinear`.
    Bilinear,
    /// Catmull-Rom: `bicubic`.
    Bicubic,
}

impl Filter {
    /// In the order of Pillow's codes.
    pub(super) const ALL: [Self; 4] = [Self::Nearest, Self::Lanczos, Self::Bilinear, Self::Bicubic];

    fn radius(self) -> f64 {
        match self {
            Self::Nearest => 0.5,
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Nearest => 1.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Filter {
    type Err = ImageError;

    fn from_str(name: &str) -> Result<Self, ImageError> {
        Self::ALL.into_iter().find(|filter| filter.to_string() == name).ok_or_else(|| {
            ImageError::Setting(format!("unknown filter {name:?}; expected nearest, bilinear, bicubic or lanczos"))
        })
    }
}

/// Along one axis: the resized length, and the part of it to keep. What lies outside it is black.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) resized: usize,
    pub(super) start: i64,
    pub(super) length: usize,
}

/// The source pixels that make one output pixel.
#[derive(Default)]
struct Taps {
    first: usize,
    weights: Vec<i32>,
}

impl Taps {
    fn new(filter: Filter, source: usize, resized: usize, position: i64) -> Self {
        if !(0..resized as i64).contains(&position) {
            return Self::default();
        }
        let scale = source as f64 / resized as f64;
        let centre = (position as f64 + 0.5) * scale;
        if filter == Filter::Nearest {
            return Self { first: (centre as usize).min(source - 1), weights: vec![1 << PRECISION] };
        }
        // Shrinking widens the filter, which is what prevents aliasing.
        let stretch = scale.max(1.0);
        let first = (centre - filter.radius() * stretch + 0.5) as usize;
        let end = ((centre + filter.radius() * stretch + 0.5) as usize).min(source);
        let weights: Vec<f64> = (first..end).map(|at| filter.weight((at as f64 - centre + 0.5) / stretch)).collect();
        let total: f64 = weights.iter().sum();
        let fixed = |weight: &f64| (weight / total * f64::from(1 << PRECISION)).round() as i32;
        Self { first, weights: weights.iter().map(fixed).collect() }
    }

    fn mix(&self, pixel: impl Fn(usize) -> [u8; 3]) -> [u8; 3] {
        let mut sums = [1i64 << (PRECISION - 1); 3];
        for (offset, &weight) in self.weights.iter().enumerate() {
            for (sum, value) in sums.iter_mut().zip(pixel(self.first + offset)) {
                *sum += i64::from(weight) * i64::from(value);
            }
        }
        sums.map(|sum| (sum >> PRECISION).clamp(0, 255) as u8)
    }
}

/// Resizes and crops in one go. Only what is kept is computed, so a long thin picture costs no more than a square.
pub(super) fn resize_and_crop(picture: &Picture, filter: Filter, [rows, columns]: [Window; 2]) -> Vec<[u8; 3]> {
    let taps = |window: Window, source: usize| -> Vec<Taps> {
        (0..window.length).map(|at| Taps::new(filter, source, window.resized, window.start + at as i64)).collect()
    };
    let (down, across) = (taps(rows, picture.height), taps(columns, picture.width));
    let used = || down.iter().filter(|taps| !taps.weights.is_empty());
    let top = used().map(|taps| taps.first).min().unwrap_or(0);
    let bottom = used().map(|taps| taps.first + taps.weights.len()).max().unwrap_or(0);
    let pixels = &picture.rgb.as_chunks::<3>().0[top * picture.width..bottom * picture.width];

    let mut output = vec![[0; 3]; rows.length * columns.length];
    let mut column = Vec::new();
    for (x, across) in across.iter().enumerate() {
        column.clear();
        column.extend(pixels.chunks(picture.width).map(|row| across.mix(|at| row[at])));
        for (y, down) in down.iter().enumerate() {
            output[y * columns.length + x] = down.mix(|at| column[at - top]);
        }
    }
    output
}
