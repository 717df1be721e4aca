//! A scan's angles, from a range, a list or a text file.

use std::f64::consts::TAU;
use std::path::Path;

use super::read_text;
use super::scan_toml::Angles;
use crate::error::{Error, Result, require};
use crate::geometry::{Angle, LONGEST_AXIS};

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Degrees,
    Radians,
}

/// The angles, and a warning if they look like the other unit's. `images` is the number of
/// projections, if they are at hand.
pub(super) fn resolve(
    angles: Angles,
    unit: Unit,
    folder: &Path,
    images: Option<usize>,
) -> Result<(Vec<Angle>, Option<String>)> {
    let (numbers, origin) = match angles {
        Angles::List(list) => (list, "the list".into()),
        Angles::File(name) => (read(&folder.join(&name))?, name),
        Angles::Range { start, step, count } => {
            let count = count.or(images).unwrap_or(0);
            require!(
                (1..=LONGEST_AXIS).contains(&count),
                "the angles need a `count` from 1 to {LONGEST_AXIS}, or projections to count"
            );
            require!(
                step != 0.0 || count == 1,
                "the angles' `step` is zero; give the angle between two views"
            );
            ((0..count).map(|view| start + step * view as f64).collect(), "the range".into())
        }
    };
    let (count, images) = (numbers.len(), images.unwrap_or(numbers.len()));
    require!(
        count == images,
        "{origin} has {count} angles, but there are {images} projections; give one angle for each \
         projection, and none for flats or darks"
    );

    let span = numbers.iter().copied().fold(f64::MIN, f64::max)
        - numbers.iter().copied().fold(f64::MAX, f64::min);
    let (angle, doubt): (fn(f64) -> Angle, _) = match unit {
        Unit::Degrees => (
            Angle::degrees,
            (count > 2 && span < 1.02 * TAU)
                .then_some("degrees; if they are radians, write angles_rad"),
        ),
        Unit::Radians => (
            Angle::radians,
            (span > 4.0 * TAU).then_some("radians; if they are degrees, write angles_deg"),
        ),
    };
    Ok((
        numbers.into_iter().map(angle).collect(),
        doubt.map(|doubt| format!("the angles span {span:.2} {doubt}")),
    ))
}

/// One angle a line. Blank lines and `#` comments are skipped.
fn read(path: &Path) -> Result<Vec<f64>> {
    let text = read_text(path)?;
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| line.split('#').next().unwrap_or_default().trim());
    let parse = |(line, number): (&str, usize)| {
        line.parse().ok().filter(|angle: &f64| angle.is_finite()).ok_or_else(|| {
            let start: String = line.chars().take(40).collect();
            Error::file(
                path,
                format!(
                    "line {number} is {start:?}; write one angle a line, with a decimal point, \
                     and put # before anything else"
                ),
            )
        })
    };
    lines.zip(1..).filter(|(line, _)| !line.is_empty()).map(parse).collect()
}
