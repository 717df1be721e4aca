//! Greyscale TIFF files, of one page or many.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Mutex;

use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::encoder::colortype::Gray32Float;
use tiff::encoder::{TiffEncoder, TiffKindBig};
use tiff::tags::{PhotometricInterpretation, SampleFormat, Tag};
use tiff::{ColorType, TiffError};

use super::InFile;
use crate::data::{Shape, elements};
use crate::error::{Error, Result};

/// The most pixels in a page, so that a damaged header cannot ask for all memory.
const LARGEST_PAGE: usize = 1 << 29;

type Reader = Decoder<BufReader<File>>;

#[derive(Debug)]
pub(super) struct Tiff {
    pub shape: Shape,
    pub integers: bool,
    /// Idle readers of a lone file. Each remembers where the pages are, which a new one would have
    /// to find from the first.
    readers: Option<Mutex<Vec<Reader>>>,
}

fn unreadable(path: &Path) -> impl Fn(TiffError) -> Error {
    move |error| match error {
        TiffError::UnsupportedError(feature) => {
            Error::file(path, format!("{feature}; save it as a plain greyscale TIFF"))
        }
        error => {
            Error::file(path, format!("this TIFF is damaged or cut short ({error}); copy it again"))
        }
    }
}

fn reader(path: &Path) -> Result<Reader> {
    let mut limits = Limits::default();
    (limits.decoding_buffer_size, limits.intermediate_buffer_size) =
        (8 * LARGEST_PAGE, 8 * LARGEST_PAGE);
    Ok(Decoder::new(BufReader::new(File::open(path).in_file(path)?))
        .map_err(unreadable(path))?
        .with_limits(limits))
}

impl Tiff {
    pub fn open(path: &Path, alone: bool) -> Result<Self> {
        let mut reader = reader(path)?;
        let (size, mut integers) = page(path, &mut reader)?;
        let (mut pages, declared) = (1, imagej_images(&mut reader));
        while reader.more_images() {
            reader.next_image().map_err(unreadable(path))?;
            let (other, other_integers) = page(path, &mut reader)?;
            if other != size {
                return Err(Error::file(
                    path,
                    format!(
                        "page {pages} has the size {other:?}, but the first has {size:?}; all \
                         must be of one size"
                    ),
                ));
            }
            (pages, integers) = (pages + 1, integers || other_integers);
        }
        if let Some(images) = declared.filter(|&images| alone && images > pages) {
            let message = format!(
                "ImageJ describes {images} images in it, but it has {pages} pages; save it as a \
                 sequence of images"
            );
            return Err(Error::file(path, message));
        }
        Ok(Self {
            shape: [pages, size[0], size[1]],
            integers,
            readers: alone.then(|| Mutex::new(vec![reader])),
        })
    }

    pub fn read(&self, path: &Path, page: usize) -> Result<Vec<f32>> {
        let idle = || self.readers.as_ref().and_then(|readers| readers.lock().ok());
        let mut reader = idle().and_then(|mut idle| idle.pop()).map_or_else(|| reader(path), Ok)?;
        let decoded = reader
            .seek_to_image(page)
            .and_then(|()| reader.read_image())
            .map_err(unreadable(path))?;
        if let Some(mut idle) = idle() {
            idle.push(reader);
        }
        macro_rules! widen {
            ($($kind:ident),+) => {
                match decoded {
                    DecodingResult::F32(pixels) => pixels,
                    DecodingResult::F16(pixels) => pixels.into_iter().map(f32::from).collect(),
                    $(DecodingResult::$kind(pixels) => {
                        pixels.into_iter().map(|pixel| pixel as f32).collect()
                    })+
                }
            };
        }
        Ok(widen!(U8, U16, U32, U64, I8, I16, I32, I64, F64))
    }
}

/// ImageJ gives a stack of over 4 GiB one page, and its true length only in the description.
fn imagej_images(reader: &mut Reader) -> Option<usize> {
    let description = reader.get_tag_ascii_string(Tag::ImageDescription).ok()?;
    description
        .strip_prefix("ImageJ")?
        .lines()
        .find_map(|line| line.strip_prefix("images=")?.parse().ok())
}

/// The current page's rows and columns, and whether it holds integers.
fn page(path: &Path, reader: &mut Reader) -> Result<([usize; 2], bool)> {
    let (columns, rows) = reader.dimensions().map_err(unreadable(path))?;
    let color = reader.colortype().map_err(unreadable(path))?;
    let mut tag = |tag| reader.find_tag_unsigned::<u16>(tag).map_err(unreadable(path));
    let refusal = if !matches!(color, ColorType::Gray(8 | 16 | 32 | 64)) {
        format!("its pixels are {color:?}; save it as greyscale of 8, 16, 32 or 64 bits")
    } else if tag(Tag::PhotometricInterpretation)?
        == Some(PhotometricInterpretation::WhiteIsZero.to_u16())
    {
        "it is marked white-is-zero, so its values may or may not be inverted; save it as \
         black-is-zero"
            .into()
    } else if rows as usize * columns as usize > LARGEST_PAGE {
        format!(
            "it claims {rows} x {columns} pixels, over the limit of 2^29 a page; check that it is \
             not damaged"
        )
    } else {
        return Ok((
            [rows as usize, columns as usize],
            tag(Tag::SampleFormat)? != Some(SampleFormat::IEEEFP.to_u16()),
        ));
    };
    Err(Error::file(path, refusal))
}

/// Writes `f32` pages, as BigTIFF if they need more than 32-bit offsets.
pub(super) struct TiffWriter {
    encoder: Encoder,
    size: [u32; 2],
}

/// The files are unbuffered: the encoder never gives its writer back, so a buffer's last error
/// would be lost. It writes whole strips anyway.
enum Encoder {
    Classic(TiffEncoder<File>),
    Big(TiffEncoder<File, TiffKindBig>),
}

impl TiffWriter {
    pub fn new(file: File, shape: Shape) -> Result<Self, TiffError> {
        let bytes_with_tags = 4 * elements(shape) as u64 / 100 * 101 + 1024 * shape[0] as u64;
        let encoder = match bytes_with_tags < u64::from(u32::MAX) {
            true => Encoder::Classic(TiffEncoder::new(file)?),
            false => Encoder::Big(TiffEncoder::new_big(file)?),
        };
        Ok(Self { encoder, size: [shape[2] as u32, shape[1] as u32] })
    }

    pub fn page(&mut self, pixels: &[f32]) -> Result<(), TiffError> {
        let [width, height] = self.size;
        match &mut self.encoder {
            Encoder::Classic(encoder) => encoder.write_image::<Gray32Float>(width, height, pixels),
            Encoder::Big(encoder) => encoder.write_image::<Gray32Float>(width, height, pixels),
        }
    }
}
