//! A few rows of a few views, read on the host before the run.
//!
//! In the reconstruction's graph, a second reader of the line integrals would have them stored
//! whole. This way the plan stays as it is, and a warning comes before the work.

use ndarray::{Array3, Axis, Zip, s};
use rayon::prelude::*;

use crate::io::{Images, ScanFile, Values};
use crate::job::crop::Crop;
use crate::{Result, Source};

/// Of views, and of rows. It is odd, so that the views of a whole turn are not opposite each other.
const COUNT: usize = 9;
/// Of flats, and of darks.
const FRAMES: usize = 3;

pub(super) struct Sample {
    /// Their numbers in the file.
    pub views: Vec<usize>,
    pub rows: Vec<usize>,
    pub first_column: usize,
    /// Neither binned nor cleaned. Dead and masked pixels are NaN.
    pub line_integrals: Array3<f32>,
    pub is_from_counts: bool,
}

impl Sample {
    /// The `mask` is cropped already.
    pub fn read(file: &ScanFile, crop: &Crop, mask: Option<&Images>) -> Result<Self> {
        let [views, rows, columns] = crop.shape();
        let (views, rows) = (spread(COUNT, views), spread(COUNT, rows));
        let numbers = Vec::from_iter(views.iter().map(|view| crop.views.start + view * crop.every));
        // Some frames' mean at the time of each view.
        let mean = |frames: Option<&Images>, times: Option<&[usize]>| -> Result<_> {
            let mut means = Array3::zeros([views.len(), rows.len(), columns]);
            let Some(frames) = frames else { return Ok(means) };
            let some = spread(FRAMES, frames.shape()[0]);
            let times = Vec::from_iter(some.iter().map(|&frame| times.map_or(0, |all| all[frame])));
            let frames = read(&crop.frames(frames)?, &some, &rows)?;
            for (mut mean, &view) in means.outer_iter_mut().zip(&numbers) {
                let weighted = frames.outer_iter().zip(weights(&times, view));
                weighted.for_each(|(frame, weight)| mean.scaled_add(weight, &frame));
            }
            Ok(means)
        };
        let mut rays = read(&crop.projections(file.projections()?)?, &views, &rows)?;
        let open_beam = match file.values()? {
            Values::LineIntegrals => None,
            Values::CountsWithWhiteLevel(level) => Some(mean(None, None)? + level),
            Values::CountsWithFlats => Some(mean(file.flats()?, file.flat_times())?),
        };
        if let Some(flat) = &open_beam {
            let dark = mean(file.darks()?, None)?;
            Zip::from(&mut rays).and(flat).and(&dark).for_each(|ray, &flat, &dark| {
                let is_alive = flat > dark && *ray > dark;
                *ray = if is_alive { ((flat - dark) / (*ray - dark)).ln() } else { f32::NAN };
            });
        }
        if let Some(mask) = mask {
            let mask = read(mask, if mask.shape()[0] == 1 { &[0] } else { &views }, &rows)?;
            rays.zip_mut_with(&mask, |ray, &bad| *ray = if bad == 0.0 { *ray } else { f32::NAN });
        }
        Ok(Self {
            views: numbers,
            rows: rows.iter().map(|row| crop.rows.start + row).collect(),
            first_column: crop.columns.start,
            line_integrals: rays,
            is_from_counts: open_beam.is_some(),
        })
    }
}

/// Each frame's share in a view, if so many views came before each. The frames just before the view
/// are blended with those just after it.
fn weights(times: &[usize], view: usize) -> Vec<f32> {
    let before = times.iter().copied().filter(|&time| time <= view).max();
    let after = times.iter().copied().filter(|&time| time > view).min();
    let late = match (before, after) {
        (Some(before), Some(after)) => ((view - before) as f32 + 0.5) / (after - before) as f32,
        _ => f32::from(before.is_none()),
    };
    let share = |&time: &usize| {
        let of_set =
            f32::from(Some(time) == before) * (1.0 - late) + f32::from(Some(time) == after) * late;
        of_set / times.iter().filter(|&&other| other == time).count() as f32
    };
    times.iter().map(share).collect()
}

/// The middles of up to `most` equal parts of `0..count`.
fn spread(most: usize, count: usize) -> Vec<usize> {
    let parts = most.min(count);
    (0..parts).map(|part| (2 * part + 1) * count / (2 * parts)).collect()
}

/// Some rows of some images.
fn read(images: &Images, frames: &[usize], rows: &[usize]) -> Result<Array3<f32>> {
    let ([_, _, columns], band) = (images.shape(), images.storage().band);
    let mut all = Array3::zeros([frames.len(), rows.len(), columns]);
    // Rows that a compressed file decodes together are read together.
    let mut done = 0;
    for rows in rows.chunk_by(|a, b| a / band == b / band) {
        let (first, last) = (rows[0], rows[rows.len() - 1]);
        let wanted = Vec::from_iter(rows.iter().map(|row| row - first));
        // Tall pieces are read one image to a thread, which bounds the memory.
        let at_once = if rows.len() == 1 { frames.len() } else { 1 };
        let pieces = frames.par_chunks(at_once).map(|frames| {
            let piece = images.cropped(frames.iter().copied(), first..last + 1, 0..columns)?;
            Ok(piece.to_array()?.select(Axis(1), &wanted))
        });
        for (index, piece) in pieces.collect::<Result<Vec<_>>>()?.iter().enumerate() {
            all.slice_mut(s![index * at_once..(index + 1) * at_once, done..done + rows.len(), ..])
                .assign(piece);
        }
        done += rows.len();
    }
    Ok(all)
}
