//! Signs in a scan's images that they are not what its file says.
//!
//! Each is a few totals over some of the views or over the flats, so it costs next to nothing and
//! ties no slabs.

use super::cleaning::Cleaning;
use super::inputs::Raw;
use crate::algorithms::{Made, Meaning};
use crate::{Result, Tensor};

/// About so many views are looked at.
const VIEWS: usize = 8;
/// But each slab of a long helix must find one near its own views, or it would need all between.
const LONGEST_STEP: usize = 256;

/// `is_stated` says that the file itself calls its projections line integrals.
pub(super) fn about<'g>(
    raw: &Raw<'g>,
    cleaning: &Cleaning,
    is_stated: bool,
) -> Result<Vec<Made<'g>>> {
    let rays = raw.line_integrals(raw.projections.shape()[0].div_ceil(VIEWS).min(LONGEST_STEP))?.0;
    let Some(flats) = raw.open_beam else {
        let unflattened = (!is_stated).then(|| bright_edges(rays));
        return Ok([negative(cleaning.levelled(rays)?)].into_iter().chain(unflattened).collect());
    };
    let mut made = vec![above_open_beam(cleaning.levelled(rays)?)];
    // Sums over whole rows have little noise, even where the counts are few.
    let [flats, darks] =
        [flats, raw.darks].map(|images| images.sum_along(2) / images.shape()[2] as f32);
    let [flat, dark] = [flats, darks].map(|rows| rows.sum_along(0) / rows.shape()[0] as f32);
    let beam = (flat - dark).max(0.0);
    // Rows that the beam misses have no say.
    let count = |is_odd: Tensor<'g>| (beam * is_odd).sum().div_or_zero(beam.sum());
    if flats.shape()[0] > 1 {
        made.push(alarm("dim flats", count(flats.less(flat - 0.5 * beam)), 0.5, |count| {
            format!(
                "the flats disagree: {count:.0} of them have under half of the others' light, as a dark or an empty \
                 image would; leave those out of `flats` in a scan.toml, or give the option `white_level`"
            )
        }));
    }
    if darks.shape()[0] > 1 {
        made.push(alarm("bright darks", count(darks.greater(dark + 0.25 * beam)), 0.5, |count| {
            format!("the darks disagree: {count:.0} of them have seen the beam; leave those out of `darks` in a scan.toml")
        }));
    }
    Ok(made)
}

fn alarm<'g>(
    name: &'static str,
    tensor: Tensor<'g>,
    limit: f32,
    warning: fn(f32) -> String,
) -> Made<'g> {
    Made { name, tensor, meaning: Meaning::Alarm { limit, warning } }
}

fn mean(tensor: Tensor<'_>) -> Tensor<'_> {
    tensor.sum() / tensor.shape().iter().product::<usize>() as f32
}

/// A beam may well drift by a few percent.
fn above_open_beam(rays: Tensor<'_>) -> Made<'_> {
    alarm("counts over the open beam", (-mean(rays)).exp(), 1.05, |ratio| {
        format!(
            "the line integrals are negative on the whole, as the counts are {ratio:.2} times the open beam's; check \
             the flats, or give the option `white_level`, or the option `air=10` if the edges see air"
        )
    })
}

/// Line integrals may have any scale, so their mean is taken over their root mean square.
fn negative(rays: Tensor<'_>) -> Made<'_> {
    alarm("negative share", (-mean(rays)).div_or_zero(mean(rays * rays).sqrt()), 0.5, |_| {
        "the line integrals are negative on the whole; if they are logarithms of the transmission, save them with \
         the other sign, and if their air is not zero, give the option `air=10`"
            .into()
    })
}

/// Line integrals are least in the air at the edges, where counts and transmissions are greatest.
fn bright_edges(rays: Tensor<'_>) -> Made<'_> {
    let columns = rays.shape()[2];
    let width = columns.div_ceil(16);
    let [left, right] = [0, columns - width].map(|first| mean(rays.crop(2, first..first + width)));
    let (usual, square) = (mean(rays), mean(rays * rays));
    // The floor keeps rounding from passing for contrast.
    let deviation = (square - usual * usual).max(1e-4 * square).sqrt();
    let contrast =
        (left.min(right) - usual).div_or_zero(deviation) * usual.greater(0.5 * deviation);
    alarm("bright edges", contrast, 0.15, |_| {
        "the projections are taken as line integrals, but are greatest at their edges, as counts and transmissions \
         are; give the option `white_level`, 1 for transmissions, or in a scan.toml `flats`, or values = \
         \"line-integrals\" if that is what they are"
            .into()
    })
}
