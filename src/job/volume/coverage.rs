//! Warns of an object that is wider than the detector, or that reaches outside the volume.

use ndarray::{ArrayView3, Axis, aview1, s};

use super::sample::Sample;
use crate::algorithms::fbp::PAD;
use crate::algorithms::{
    Fbp, Kind, Made, Meaning, Weighting, bounding_sides, share_outside_volume,
};
use crate::io::Images;
use crate::job::setup::Setup;
use crate::settings::Given;
use crate::{Projector, Result, Tensor};

/// Noise and a slightly wrong flat put up to about this share on rays through air.
const MOST_OUTSIDE: f32 = 0.02;
/// The same once the air's own level is taken away.
const MOST_OUTSIDE_OVER_AIR: f32 = 0.01;
/// An edge of the detector is cut off if it holds this share of the object's thickness.
const MOST_AT_EDGE: f32 = 0.05;
/// The line integral that air may have, if the beam was dimmer than for the flats.
const THICKEST_AIR: f32 = 0.5;
/// How much that may differ between views and pixels.
const FLICKER: f32 = 0.02;

/// A solver's alarm, from all rays.
pub(in crate::job) fn outside_volume<'g>(
    a: &Projector<'g>,
    line_integrals: Tensor<'g>,
) -> Made<'g> {
    fn plain(share: f32) -> String {
        format!(
            "truncation: the object reaches outside the volume, as {:.0}% of the attenuation lies on \
             rays that miss it. A solver piles that matter into the volume, which can make it many \
             times too bright; hold all of the object with the option `shape=fit`",
            100.0 * share
        )
    }
    let for_circle =
        |share| plain(share) + ", or keep this region and add the option `outside=fbp`";
    let warning = if Fbp::is_circle(a.scan(), a.grid()) { for_circle } else { plain };
    let tensor = share_outside_volume(a, line_integrals);
    Made { name: "share outside", tensor, meaning: Meaning::Alarm { limit: MOST_OUTSIDE, warning } }
}

/// What a [`Sample`] of the scan shows.
pub(in crate::job) fn warnings(
    setup: &Setup,
    mask: Option<&Images>,
    kind: Kind,
    given: &Given,
) -> Result<Vec<String>> {
    let (sample, scan) = (Sample::read(&setup.file, &setup.crop, mask)?, setup.scan.whole());
    let rays = sample.line_integrals.view();
    let (noise, flicker) = (noise(rays), if sample.is_from_counts { FLICKER } else { 0.0 });
    let edges = [rays, rays.slice(s![.., .., ..;-1])].map(|rays| Edge::new(rays, noise));
    let thickness = mean(rays.rows().into_iter().map(|row| quantile(row.iter().copied(), 0.9)));
    let doubt = noise + flicker + MOST_AT_EDGE * thickness.abs();
    let weighting = Fbp::weighting(scan, &setup.grid).ok();
    let sides = match (kind, weighting) {
        (Kind::Analytic, Some(Weighting::Helical | Weighting::Laminography)) => vec![0, 1],
        _ => bounding_sides(scan, &setup.grid),
    };
    let cut_off = sides
        .into_iter()
        .map(|side| edges[side])
        // With the option `air`, the user has said that the edges are air.
        .filter(|edge| edge.level - edge.air > doubt && !given.holds("air"))
        .map(|edge| edge.level / thickness.max(edge.level))
        .reduce(f32::max);
    let mut warnings = Vec::from_iter(match (cut_off, kind) {
        (Some(share), Kind::Analytic) if !given.has(&PAD) => {
            let advice = "FBP comes out too bright, most at the rim; add the option `pad`";
            Some(cut_off_warning(share, advice))
        }
        (Some(share), Kind::Iterative(_) | Kind::Direct) => cut_off_for_solver(share, setup)?,
        _ => None,
    });

    // A volume that was chosen may be meant as a region.
    let cause = match weighting {
        None | Some(Weighting::Laminography) => None,
        Some(Weighting::Helical) => Some("the scan is a helix"),
        Some(_) => Some("the detector is offset"),
    };
    if let Some(cause) = cause.filter(|_| super::is_default(&setup.grid, scan, given)) {
        let air = edges[usize::from(edges[1].level < edges[0].level)].air;
        let share = share_beyond(&sample, setup, air, 1.5 * noise + flicker);
        warnings.extend((share > MOST_OUTSIDE_OVER_AIR).then(|| {
            format!(
                "{cause}, and the default volume holds only part of the object: \
                 {:.0}% of the attenuation lies beyond it; add the option `shape=fit`",
                100.0 * share
            )
        }));
    }
    Ok(warnings)
}

fn cut_off_warning(share: f32, advice: &str) -> String {
    format!(
        "truncation: the object is wider than the detector, whose edge still has {:.0}% of its \
         thickness. {advice}. If that edge is air or a slit's shadow, use the option `air` or the \
         option `columns` instead",
        100.0 * share
    )
}

/// None if the volume is wide enough for what the detector does not see.
fn cut_off_for_solver(share: f32, Setup { scan, grid, .. }: &Setup) -> Result<Option<String>> {
    // A disc whose chord at the edge is that share of its diameter is so much wider.
    let factor = f64::from(1.0 - share * share).sqrt().recip().clamp(1.25, 3.0);
    let ([slices, ny, nx], seen) = (grid.shape(), scan.whole().fitted_grid(grid.voxel_mm())?);
    let [y, x] = [1, 2].map(|axis| (factor * seen.shape()[axis] as f64).ceil() as usize);
    // A shape that is typed is centered on the origin.
    let slices = slices + (2.0 * grid.center_mm()[0].abs() / grid.voxel_mm()[0]).round() as usize;
    let advice = format!(
        "A solver piles the rest into the volume, which can make it many times too bright; give \
         it room with the option `shape={slices},{y},{x}`"
    );
    Ok((ny < y || nx < x).then(|| cut_off_warning(share, &advice)))
}

/// The line integrals at one side of the detector.
#[derive(Clone, Copy)]
struct Edge {
    /// Their mean.
    level: f32,
    /// How much of that is due to air that is not zero.
    air: f32,
}

impl Edge {
    /// That of the first column. Air is flat there, while an object grows thicker toward the axis.
    fn new(rays: ArrayView3<'_, f32>, noise: f32) -> Self {
        // The least of three columns is neither a hot pixel, nor an object that just fits.
        let outermost =
            rays.rows().into_iter().map(|row| row.iter().take(3).copied().fold(f32::NAN, f32::min));
        let outermost = Vec::from_iter(outermost);
        let profile =
            Vec::from_iter(rays.axis_iter(Axis(2)).map(|column| mean(column.iter().copied())));
        let stretch = profile.len().div_ceil(64).max(2);
        let [outer, inner] = [0, stretch]
            .map(|first| quantile(profile.iter().skip(first).take(stretch).copied(), 0.5));
        // A far wider object rises little, but steadily from the edge to the middle.
        let least_rise =
            (0.02 * outer).min(0.03 * (quantile(profile.iter().copied(), 0.9) - outer));
        // Stripes do not average out over the views, as noise does.
        let grain = (noise / (outermost.len() as f32).sqrt())
            .max(self::noise(aview1(&profile).insert_axis(Axis(0)).insert_axis(Axis(0))));
        let doubt = 4.0 * grain / (stretch as f32).sqrt();
        let rises = inner - outer > least_rise.max(doubt);
        let lowest = quantile(outermost.iter().copied(), 0.25);
        let air = if lowest < THICKEST_AIR && !rises { lowest } else { 0.0 };
        Self { level: mean(outermost), air }
    }
}

/// The share of all attenuation that lies above the `air` on rays which miss the volume's inscribed
/// cylinder. So much of each of those is in `doubt`, and does not count.
fn share_beyond(
    sample: &Sample,
    Setup { file, scan, grid, .. }: &Setup,
    air: f32,
    doubt: f32,
) -> f32 {
    let is_planar = scan.whole().shape()[1] == 1;
    let radius = grid.shape()[2] as f64 * grid.voxel_mm()[2] / 2.0;
    let (mut beyond, mut all) = (0.0, 0.0);
    for (image, &view) in sample.line_integrals.outer_iter().zip(&sample.views) {
        for (rays, &row) in image.outer_iter().zip(&sample.rows) {
            let known = rays.iter().zip(sample.first_column..).filter(|(ray, _)| !ray.is_nan());
            let misses = |&(_, column): &(_, usize)| {
                let line = file.scan().ray(view, row as f64, column as f64);
                line.offset_mm().abs() > radius || !(is_planar || line.crosses(grid))
            };
            all += known.clone().map(|(ray, _)| (ray - air.min(0.0)).max(0.0)).sum::<f32>();
            beyond += known.filter(misses).map(|(ray, _)| ray - air - doubt).sum::<f32>().max(0.0);
        }
    }
    beyond / all
}

/// The standard deviation of a ray, from the second differences along the rows.
fn noise(rays: ArrayView3<'_, f32>) -> f32 {
    let bends = rays.windows([1, 1, 3]).into_iter();
    let bends =
        bends.map(|three| (three[[0, 0, 0]] - 2.0 * three[[0, 0, 1]] + three[[0, 0, 2]]).abs());
    // For Gaussian noise their median is 0.6745 sqrt(6) deviations.
    quantile(bends, 0.5) / 1.65
}

/// Of those that are not NaN. It is NaN if there are none, and then no limit is passed.
fn mean(numbers: impl IntoIterator<Item = f32>) -> f32 {
    let known = numbers.into_iter().filter(|number| !number.is_nan());
    let (sum, count) = known.fold((0.0, 0.0), |(sum, count), number| (sum + number, count + 1.0));
    sum / count
}

/// Likewise.
fn quantile(numbers: impl Iterator<Item = f32>, share: f32) -> f32 {
    let mut known = Vec::from_iter(numbers.filter(|number| !number.is_nan()));
    let Some(last) = known.len().checked_sub(1) else { return f32::NAN };
    *known.select_nth_unstable_by((share * last as f32) as usize, f32::total_cmp).1
}
