//! TIFF as ImageJ wants it: the pixels of all pages in one piece, and the scale in the description.

use std::fs::File;
use std::io::{Cursor, Write};
use std::path::Path;

use tiff::TiffResult;
use tiff::encoder::{Rational, TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard};
use tiff::tags::Tag;

use super::Header;

/// Writes the directories. The planes are to follow.
///
/// ImageJ cannot read BigTIFF. So a stack that passes 32-bit offsets has only its first directory,
/// and readers count the other planes from the description, as in ImageJ's own large files. Only a
/// single plane of that size needs BigTIFF.
pub(super) fn create(path: &Path, header: &Header) -> TiffResult<File> {
    let ([planes, rows, columns], limit) = (header.shape, u64::from(u32::MAX));
    let plane = header.pixel_bytes() * (rows * columns) as u64;
    let write =
        if plane > limit { directories::<TiffKindBig> } else { directories::<TiffKindStandard> };
    // The directories' length does not depend on the offsets in them.
    let length = |pages| write(header, pages, 0).map(|all| all.len().next_multiple_of(64) as u64);
    let fits = planes as u64 * plane <= limit && length(planes)? + planes as u64 * plane <= limit;
    let pages = if fits || plane > limit { planes } else { 1 };
    let start = length(pages)?;
    let (mut bytes, mut file) = (write(header, pages, start)?, File::create(path)?);
    bytes.resize(start as usize, 0);
    file.write_all(&bytes)?;
    Ok(file)
}

fn directories<K: TiffKind>(header: &Header, pages: usize, start: u64) -> TiffResult<Vec<u8>> {
    let ([_, rows, columns], bits, mut bytes) =
        (header.shape, 8 * header.pixel_bytes() as u16, Cursor::new(Vec::new()));
    let (mut encoder, length) = (
        TiffEncoder::<_, K>::new_generic(&mut bytes)?,
        u64::from(bits / 8) * (rows * columns) as u64,
    );
    for page in 0..pages as u64 {
        let mut tags = encoder.image_directory()?;
        for (tag, number) in
            [(Tag::ImageWidth, columns), (Tag::ImageLength, rows), (Tag::RowsPerStrip, rows)]
        {
            tags.write_tag(tag, number as u32)?;
        }
        for (tag, code) in [
            (Tag::BitsPerSample, bits),
            (Tag::SampleFormat, if bits == 16 { 1 } else { 3 }),
            (Tag::SamplesPerPixel, 1),
            (Tag::Compression, 1),
            (Tag::PhotometricInterpretation, 1),
            (Tag::ResolutionUnit, 1),
        ] {
            tags.write_tag(tag, code)?;
        }
        tags.write_tag(Tag::StripOffsets, K::convert_offset(start + page * length)?)?;
        tags.write_tag(Tag::StripByteCounts, K::convert_offset(length)?)?;
        let [_, height, width] = header.voxel_mm.unwrap_or([1.0; 3]);
        tags.write_tag(Tag::XResolution, fraction(1.0 / width))?;
        tags.write_tag(Tag::YResolution, fraction(1.0 / height))?;
        if page == 0 {
            tags.write_tag(Tag::ImageDescription, description(header).as_str())?;
        }
        tags.finish()?;
    }
    Ok(bytes.into_inner())
}

fn description(header: &Header) -> String {
    let mut text = format!("ImageJ=1.11a\nimages={0}\nslices={0}\n", header.shape[0]);
    if let Some([depth, ..]) = header.voxel_mm {
        text += &format!("unit={}\nspacing={depth}\n", header.length_unit());
    }
    if let Some([offset, step]) = header.calibration {
        text += &format!("cf=0\nc0={offset}\nc1={step}\nvunit=value\n");
    }
    text
}

/// ImageJ reads both parts as signed.
fn fraction(number: f64) -> Rational {
    let d = (f64::from(i32::MAX) / number.max(1.0)).floor().max(1.0);
    Rational { n: (number * d).round().max(1.0) as u32, d: d as u32 }
}
