use std::io::Cursor;
use std::path::Path;
use std::{fmt, fs};

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::ImageError;

/// A small file can claim any size, so this is checked before decoding.
const MAX_DECODED_BYTES: u64 = 1 << 30;

/// An upright picture of 8-bit RGB pixels.
#[derive(Clone, PartialEq, Eq)]
pub struct Picture {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) rgb: Vec<u8>,
}

impl Picture {
    /// Reads a PNG or JPEG file, told apart by content.
    ///
    /// EXIF rotation is applied, grey becomes RGB, 16 bits become 8, and transparent parts lie on white.
    pub fn open(path: &Path) -> Result<Self, ImageError> {
        let picture = fs::read(path).map_err(|error| error.to_string()).and_then(|bytes| decode(&bytes));
        picture.map_err(|reason| ImageError::Picture { name: path.display().to_string(), reason })
    }

    /// As [`open`](Self::open), from a file's bytes.
    pub fn decode(bytes: &[u8]) -> Result<Self, ImageError> {
        decode(bytes).map_err(unnamed)
    }

    /// Takes pixels row by row from the top, three bytes each.
    pub fn from_rgb(width: usize, height: usize, rgb: Vec<u8>) -> Result<Self, ImageError> {
        Self::checked(width, height, rgb).map_err(unnamed)
    }

    /// The width in pixels.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The height in pixels.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The pixels row by row from the top, three bytes each.
    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    fn checked(width: usize, height: usize, rgb: Vec<u8>) -> Result<Self, String> {
        if rgb.is_empty() || width.saturating_mul(height).saturating_mul(3) != rgb.len() {
            return Err(format!("{} bytes do not make an RGB picture of {width}x{height}", rgb.len()));
        }
        Ok(Self { width, height, rgb })
    }
}

impl fmt::Debug for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Picture").field("width", &self.width).field("height", &self.height).finish_non_exhaustive()
    }
}

fn unnamed(reason: String) -> ImageError {
    ImageError::Picture { name: "the picture".to_owned(), reason }
}

fn decode(bytes: &[u8]) -> Result<Picture, String> {
    let format = match image::guess_format(bytes) {
        Ok(ImageFormat::Jpeg) if !jpeg_is_complete(bytes) => return Err("the JPEG data is cut short".to_owned()),
        Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) => format,
        Ok(other) => return Err(format!("expected PNG or JPEG, but this is {}", other.to_mime_type())),
        Err(_) => return Err("expected PNG or JPEG".to_owned()),
    };
    let damaged = |error: image::ImageError| format!("the data is damaged or not supported ({error})");
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if decoder.total_bytes().max((u64::from(width) * u64::from(height)).saturating_mul(3)) > MAX_DECODED_BYTES {
        return Err(format!("{width}x{height} pixels exceed the limit of 1 GiB"));
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation);
    let (width, height) = (image.width() as usize, image.height() as usize);
    let rgb = if image.color().has_alpha() { on_white(&image.into_rgba8()) } else { image.into_rgb8().into_raw() };
    Picture::checked(width, height, rgb)
}

fn on_white(rgba: &[u8]) -> Vec<u8> {
    let blend = |value: u8, alpha: u8| 255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8;
    rgba.as_chunks().0.iter().flat_map(|&[r, g, b, alpha]| [r, g, b].map(|value| blend(value, alpha))).collect()
}

/// Whether an end marker follows the first scan. The decoder would fill a truncated picture with grey.
fn jpeg_is_complete(bytes: &[u8]) -> bool {
    let mut rest = &bytes[2..];
    // Segments are skipped whole, since a thumbnail inside one has an end marker of its own.
    loop {
        rest = match *rest {
            [0xFF, 0xDA, ..] => return rest.windows(2).any(|pair| pair == [0xFF, 0xD9]),
            [0xFF, 0xC0..=0xFE, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        };
    }
}
