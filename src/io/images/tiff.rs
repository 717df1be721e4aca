//! Greyscale TIFF files, of one page or many. Pixels have the numbers that are stored, whichever
//! end is called white.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ndarray::{Array3, ArrayView1, ArrayViewMut2, s};
use tiff::decoder::{ChunkType, Decoder, Limits};
use tiff::tags::{ByteOrder, Tag};
use tiff::{TiffError, TiffResult};

use super::raw::{Kind, Number, Raw};
use super::{BLOCK, Stack};
use crate::data::{Region, Shape};
use crate::error::{Error, Result};
use crate::io::InFile;

/// No compression shrinks an image further.
const BEST_COMPRESSION: u64 = 1 << 16;

type Reader = Decoder<BufReader<File>>;

#[derive(Debug)]
pub(super) struct Tiff {
    path: PathBuf,
    shape: Shape,
    pages: Vec<Page>,
    calibration: Option<[f64; 2]>,
    /// Idle readers of a lone file. Each remembers where the pages are, which a new one would have
    /// to find from the first.
    readers: Option<Mutex<Vec<Reader>>>,
}

#[derive(Clone, Copy, Debug)]
struct Page {
    /// Among the file's directories, which may hold thumbnails too.
    index: usize,
    size: [usize; 2],
    number: Number,
    is_white_zero: bool,
    /// Where its pixels start, if they are uncompressed and in one piece.
    plain: Option<u64>,
    /// The rows of a strip or a tile.
    band: usize,
}

fn unreadable(path: &Path) -> impl Fn(TiffError) -> Error {
    move |error| {
        let message = match &error {
            TiffError::UnsupportedError(feature) => {
                format!("{feature}; save it as a plain greyscale TIFF")
            }
            _ => format!("this TIFF is damaged or cut short ({error}); copy it again"),
        };
        Error::file_with_source(path, message, error)
    }
}

fn reader(path: &Path) -> Result<Reader> {
    let mut limits = Limits::default();
    limits.intermediate_buffer_size = usize::MAX;
    let reader = Decoder::new(BufReader::new(File::open(path).in_file(path)?));
    Ok(reader.map_err(unreadable(path))?.with_limits(limits))
}

impl Tiff {
    pub fn open(path: &Path, alone: bool) -> Result<Self> {
        let (mut reader, length) = (reader(path)?, path.metadata().in_file(path)?.len());
        let description = reader.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
        let imagej = |key: &str| {
            let mut lines = description.strip_prefix("ImageJ")?.lines();
            lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('=')?.parse::<f64>().ok())
        };
        let mut pages = Vec::new();
        for index in 0.. {
            let kind =
                reader.find_tag_unsigned::<u32>(Tag::NewSubfileType).map_err(unreadable(path))?;
            let is_thumbnail = kind.is_some_and(|kind| kind & 1 == 1) && index > 0;
            if !is_thumbnail {
                let page = Page::read(&mut reader, index, length).map_err(unreadable(path))?;
                pages.push(
                    page.map_err(|fault| Error::file(path, format!("page {index} {fault}")))?,
                );
            }
            if !reader.more_images() {
                break;
            }
            reader.next_image().map_err(unreadable(path))?;
        }
        let first = pages[0];
        if let Some(Page { index, size, .. }) = pages.iter().find(|page| page.size != first.size) {
            let message = format!(
                "page {index} has the size {size:?}, but the first has {:?}; all must be of one size",
                first.size
            );
            return Err(Error::file(path, message));
        }
        // A slice that is saved from a stack may keep the description of all.
        let declared = imagej("images").filter(|_| alone).map_or(0, |images| images as usize);
        let shape = [declared.max(pages.len()), first.size[0], first.size[1]];
        if shape[0] > pages.len() {
            // ImageJ gives a stack of over 4 GiB one page, and the other images follow its pixels.
            let start = first.plain.filter(|_| pages.len() == 1);
            if start.is_none_or(|start| Raw::new(path, start, first.number, shape).is_err()) {
                let message = format!(
                    "ImageJ describes {declared} images in it, but it is cut short; copy it again"
                );
                return Err(Error::file(path, message));
            }
        }
        let line = imagej("c0").zip(imagej("c1")).filter(|_| imagej("cf") == Some(0.0));
        let readers = alone.then(|| Mutex::new(vec![reader]));
        Ok(Self { path: path.into(), shape, pages, calibration: line.map(Into::into), readers })
    }

    /// The page of a region of one image, the region within that page, and the page's pixels if they
    /// are plain.
    fn locate(&self, mut region: Region) -> Result<(Page, Region, Option<Raw>)> {
        let index = region.origin[0].min(self.pages.len() - 1);
        let page = self.pages[index];
        region.origin[0] -= index;
        let shape = [region.origin[0] + 1, page.size[0], page.size[1]];
        let raw = page.plain.map(|start| Raw::new(&self.path, start, page.number, shape));
        Ok((page, region, raw.transpose()?))
    }

    /// Decodes the strips or tiles that touch the region of one page.
    fn decode(&self, page: Page, region: Region) -> Result<Array3<f32>> {
        let idle = || self.readers.as_ref().and_then(|readers| readers.lock().ok());
        let mut reader =
            idle().and_then(|mut idle| idle.pop()).map_or_else(|| reader(&self.path), Ok)?;
        let mut pixels = Array3::zeros(region.shape);
        page.decode(&mut reader, region, pixels.slice_mut(s![0, .., ..]))
            .map_err(unreadable(&self.path))?;
        if let Some(mut idle) = idle() {
            idle.push(reader);
        }
        Ok(pixels)
    }
}

impl Page {
    /// The reader's current one, or why it cannot be used.
    fn read(reader: &mut Reader, index: usize, length: u64) -> TiffResult<Result<Self, String>> {
        let ((columns, rows), is_tiled) =
            (reader.dimensions()?, reader.get_chunk_type() == ChunkType::Tile);
        let mut tag = |tag, default| -> TiffResult<u64> {
            Ok(reader
                .find_tag_unsigned_vec(tag)?
                .and_then(|all| all.first().copied())
                .unwrap_or(default))
        };
        let kinds = [(1, Kind::Unsigned), (2, Kind::Signed), (3, Kind::Float)];
        let (format, bits) = (tag(Tag::SampleFormat, 1)?, tag(Tag::BitsPerSample, 1)? as usize);
        let is_grey = tag(Tag::SamplesPerPixel, 1)? == 1 && tag(Tag::FillOrder, 1)? == 1;
        let is_plain = tag(Tag::Compression, 1)? == 1 && tag(Tag::Predictor, 1)? == 1 && !is_tiled;
        let is_white_zero = tag(Tag::PhotometricInterpretation, 1)? == 0;
        let kind = kinds.into_iter().find(|&(code, _)| code == format && is_grey);
        let big_endian = reader.byte_order() == ByteOrder::BigEndian;
        let Some(number) = kind.and_then(|(_, kind)| Number::new(kind, bits, big_endian)) else {
            return Ok(Err(
                "is not greyscale; save it with one integer or float for each pixel".into()
            ));
        };

        let [starts, counts] = match is_tiled {
            true => [Tag::TileOffsets, Tag::TileByteCounts],
            false => [Tag::StripOffsets, Tag::StripByteCounts],
        };
        let (starts, counts) = (reader.get_tag_u64_vec(starts)?, reader.get_tag_u64_vec(counts)?);
        let ends = Vec::from_iter(
            starts.iter().zip(&counts).map(|(start, &count)| start.saturating_add(count)),
        );
        let stored = counts.iter().fold(0, |sum: u64, &count| sum.saturating_add(count));
        let (width, height) = if is_tiled { reader.chunk_dimensions() } else { (0, 0) };
        let needed = (number.bytes(columns.max(width) as usize) as u64)
            .saturating_mul(rows.max(height).into());
        let best = if is_plain { 1 } else { BEST_COMPRESSION };
        if ends.iter().any(|&end| end > length) || needed / best > stored {
            return Ok(Err(format!(
                "is cut short, or wrongly claims {rows} x {columns} pixels; copy the file again"
            )));
        }
        let is_whole =
            is_plain && starts.iter().skip(1).zip(&ends).all(|(start, end)| start == end);
        let (size, plain) =
            ([rows as usize, columns as usize], starts.first().copied().filter(|_| is_whole));
        let band = reader.chunk_dimensions().1 as usize;
        Ok(Ok(Self { index, size, number, is_white_zero, plain, band }))
    }

    fn decode(
        self,
        reader: &mut Reader,
        region: Region,
        mut into: ArrayViewMut2<'_, f32>,
    ) -> TiffResult<()> {
        reader.seek_to_image(self.index)?;
        let (mut number, (width, height)) = (self.number, reader.chunk_dimensions());
        number.big_endian = cfg!(target_endian = "big");
        let ([rows, columns], [height, width]) =
            ([1, 2].map(|axis| region.range(axis)), [height, width].map(|extent| extent as usize));
        let (mut bytes, mut line) = (Vec::new(), Vec::new());
        for top in (rows.start / height * height..rows.end).step_by(height) {
            for left in (columns.start / width * width..columns.end).step_by(width) {
                let chunk = top / height * self.size[1].div_ceil(width) + left / width;
                let (bottom, right) =
                    (self.size[0].min(top + height), self.size[1].min(left + width));
                let pitch = number.bytes(right - left);
                bytes.resize(pitch * (bottom - top), 0);
                reader.read_chunk_bytes(chunk as u32, &mut bytes)?;
                // The library has turned these round.
                let [flip_bits, flip_floats] = [true, false]
                    .map(|integers| self.is_white_zero && number.is_integer() == integers);
                if flip_bits {
                    bytes.iter_mut().for_each(|byte| *byte = !*byte);
                }
                let across = columns.start.max(left)..columns.end.min(right);
                for row in rows.start.max(top)..rows.end.min(bottom) {
                    line.clear();
                    let stored = |value: f64| if flip_floats { 1.0 - value } else { value } as f32;
                    number.decode(&bytes[(row - top) * pitch..][..pitch], &mut line, stored);
                    into.slice_mut(s![
                        row - rows.start,
                        across.start - columns.start..across.end - columns.start
                    ])
                    .assign(&ArrayView1::from(&line[across.start - left..across.end - left]));
                }
            }
        }
        Ok(())
    }
}

impl Stack for Tiff {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn has_integers(&self) -> bool {
        self.pages.iter().any(|page| page.number.is_integer())
    }

    fn calibration(&self) -> Option<[f64; 2]> {
        self.calibration
    }

    fn has_counts(&self) -> bool {
        self.pages.iter().all(|page| page.number.is_count())
    }

    fn block(&self) -> [usize; 2] {
        let is_plain = self.pages.iter().all(|page| page.plain.is_some());
        [1, if is_plain { BLOCK / self.shape[2] } else { self.shape[1] }]
    }

    fn band(&self) -> usize {
        let packed = self.pages.iter().filter(|page| page.plain.is_none());
        packed.map(|page| page.band).max().unwrap_or(1)
    }

    /// Its block has one image, so the region has too.
    fn read(&self, region: Region) -> Result<Array3<f32>> {
        let (page, region, raw) = self.locate(region)?;
        raw.map_or_else(|| self.decode(page, region), |raw| raw.read(region))
    }

    fn read_counts(&self, region: Region, into: &mut [u16]) -> Result<bool> {
        let (_, region, raw) = self.locate(region)?;
        raw.map_or(Ok(false), |raw| raw.read_counts(region, into))
    }
}
