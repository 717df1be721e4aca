//! Where the axis lies on the detector: the options that say so, or have it found from the images.

mod images;

use super::Context;
use super::crop::Crop;
use super::events::{Events, Margins};
use super::setup::Pixels;
use crate::algorithms::{Center, Estimate};
use crate::io::ScanFile;
use crate::settings::{Declared, Given, Setting, declare, values};
use crate::{Angle, Error, Result};
use images::Calibration;

const CENTER: Setting<Choice> = Setting::new(
    "center",
    "COLUMN|auto",
    "The column, from 0 and before any crop or binning, that the central ray hits",
    |text| Choice::parse(text).ok_or("write auto, or a column as a number with a decimal point"),
)
.excludes("centers");
const CENTER_ROW: Setting<f64> = Setting::new(
    "center_row",
    "ROW",
    "The row, from 0 and before any crop or binning, that the central ray hits",
    values::finite,
);
const ROLL: Setting<Choice> = Setting::new(
    "roll",
    "DEG|auto",
    "The detector's turn about the central ray; if positive, the axis is at higher columns in higher rows",
    |text| Choice::parse(text).ok_or("write auto, or degrees as a number with a decimal point"),
)
.excludes("rolls");
const TILT: Setting<f64> = Setting::new(
    "tilt",
    "DEG",
    "The axis's lean along the beam; if positive, its end at high z is nearer the source",
    values::finite,
);

/// A roll that may be off by more degrees than the first gets a warning, and by the second none is found.
const DOUBTFUL_ROLL: f64 = 0.1;
const UNKNOWN_ROLL: f64 = 1.0;
/// A smaller one may be dropped, since an upright detector has faster kernels.
const SLIGHT_ROLL: f64 = 0.05;

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Auto,
    Number(f64),
}

impl Choice {
    fn parse(text: &str) -> Option<Self> {
        if text == "auto" { Some(Self::Auto) } else { values::finite(text).ok().map(Self::Number) }
    }
}

pub(super) fn options() -> Vec<Declared> {
    declare![CENTER, CENTER_ROW, ROLL, TILT]
}

fn is_auto(given: &Given, setting: &Setting<Choice>) -> bool {
    given.optional(setting) == Some(Choice::Auto)
}

fn with_roll(file: ScanFile, degrees: f64) -> Result<ScanFile> {
    file.with_orbit("roll", |orbit| orbit.detector.roll = Angle::degrees(degrees))
}

/// Applies what is given as a number.
pub(super) fn overridden(mut file: ScanFile, given: &Given) -> Result<ScanFile> {
    if let Some(Choice::Number(column)) = given.optional(&CENTER) {
        file = file.with_center_column(column)?;
    }
    if let Some(row) = given.optional(&CENTER_ROW) {
        file = file.with_orbit("center row", |orbit| orbit.detector.center_row = row)?;
    }
    if let Some(Choice::Number(degrees)) = given.optional(&ROLL) {
        file = with_roll(file, degrees)?;
    }
    if let Some(degrees) = given.optional(&TILT) {
        file = file.with_orbit("tilt", |orbit| orbit.tilt = Angle::degrees(degrees))?;
    }
    Ok(file)
}

/// Refuses what only the images could tell, for a job that reads none.
pub(super) fn check_given(given: &Given) -> Result<()> {
    for (setting, value) in [(CENTER, "a column"), (ROLL, "degrees")] {
        if is_auto(given, &setting) {
            let name = setting.about.name;
            return Err(Error::Usage(format!(
                "only a reconstruction finds its {name}; give the option `{name}` {value}"
            )));
        }
    }
    Ok(())
}

/// Applies what is to be found from the images. Of several ranks, the first looks at them.
pub(super) fn calibrated(
    file: ScanFile,
    crop: &Crop,
    context: &Context<'_>,
    pixels: Pixels,
) -> Result<ScanFile> {
    // As bits, so that all ranks have the very same numbers.
    let bits = |own: Estimate| [own.value, own.error].map(f64::to_bits);
    let find = || Ok(found(&file, crop, context, pixels)?.map(|own| own.map(bits)));
    let [center, roll] =
        context.ranks.broadcast(find)?.map(|own| own.map(|own| own.map(f64::from_bits)));
    let [of_center, of_roll] = [center, roll].map(|own| own.map(|[_, error]| error));
    context.events.found(Margins { center: of_center, roll: of_roll });
    let file =
        center.into_iter().try_fold(file, |file, [column, _]| file.with_center_column(column))?;
    roll.into_iter().try_fold(file, |file, [degrees, _]| with_roll(file, degrees))
}

/// The center and the roll, if they are sought.
fn found(
    file: &ScanFile,
    crop: &Crop,
    context: &Context<'_>,
    pixels: Pixels,
) -> Result<[Option<Estimate>; 2]> {
    let (given, events) = (&context.recipe.given, &context.events);
    let [finds_center, finds_roll] = [CENTER, ROLL].map(|setting| is_auto(given, &setting));
    let (name, what) = match (finds_center, finds_roll) {
        (false, false) => return Ok([None; 2]),
        (true, false) => ("center", "center"),
        (false, true) => ("roll", "roll"),
        (true, true) => ("center", "center and roll"),
    };
    if pixels == Pixels::Unread {
        events.note(&format!("no pixels are read, so this is for the scan's own {what}"));
        return Ok([None; 2]);
    }
    let Some(own) = file.scan().orbit().map(|orbit| orbit.detector) else {
        let message =
            format!("a scan given by vectors has no {name} to find; drop the option `{name}`");
        return Err(Error::file(file.path(), message));
    };
    let by_eye = |error: Error| match error {
        Error::Invalid(_) => {
            let message = format!("{error}; choose one by eye from a sweep of {name}s");
            Error::file_with_source(file.path(), message, error)
        }
        other => other,
    };

    let calibration = Calibration::new(file, crop, finds_roll).map_err(by_eye)?;
    let mut center = calibration.center(own.roll.to_degrees()).map_err(by_eye)?;
    let axis = calibration.axis(center.column.value, own.roll.to_degrees());
    let (mut roll, mut is_crooked) = (None, false);
    if finds_roll {
        let found = accepted_roll(axis.map(|[_, roll]| roll), file, crop, events)?;
        (center, roll) = (calibration.center(found.value).map_err(by_eye)?, Some(found));
    } else if let Some(axis @ [column, _]) = axis
        && let Some(warning) = disagreement(axis, file, crop)
    {
        events.warn(&warning);
        (center.column, is_crooked) = (column, true);
    }
    // A crooked axis has no precise center, which the warning has said.
    if finds_center && !is_crooked {
        center.precise().map_err(by_eye)?;
    }

    let column = rounded(center.column, 2);
    if finds_center {
        tell_center(center, crop, is_crooked, events);
    } else if (column.value - own.center_column).abs() > column.error + crop.bin[1] as f64 / 2.0 {
        events.warn(&format!(
            "the images put the center on column {}, not {}; the option `center=auto` takes theirs",
            column.value, own.center_column
        ));
    }
    Ok([finds_center.then_some(column), roll])
}

/// The error is rounded up.
fn rounded(Estimate { value, error }: Estimate, decimals: i32) -> Estimate {
    let unit = 10f64.powi(decimals);
    // Adding zero drops the sign of a zero.
    Estimate {
        value: (value * unit).round() / unit + 0.0,
        error: (error * unit).ceil().max(1.0) / unit,
    }
}

fn tell_center(center: Center, crop: &Crop, is_crooked: bool, events: &Events<'_>) {
    let Estimate { value, error } = rounded(center.column, 2);
    events.note(&format!("center, from the images: column {value}"));
    if center.is_of_symmetry {
        events.note(
            "the sample looks alike from opposite sides, so its middle is taken for the center",
        );
    }
    if error > crop.bin[1] as f64 / 2.0 && !is_crooked {
        events.warn(&format!(
            "the center may be off by {error:.1} columns; check it by eye with a sweep of centers"
        ));
    }
}

/// Tells of a roll that was sought, or refuses it.
fn accepted_roll(
    roll: Option<Estimate>,
    file: &ScanFile,
    crop: &Crop,
    events: &Events<'_>,
) -> Result<Estimate> {
    let Some(roll) = roll.filter(|roll| roll.error <= UNKNOWN_ROLL).map(|roll| rounded(roll, 3))
    else {
        let message = format!(
            "no roll can be found, as the {} rows show too little of the sample at different heights; \
             drop the option `roll`, or choose one by eye from a sweep of rolls",
            crop.rows.len()
        );
        return Err(Error::file(file.path(), message));
    };
    let Estimate { value, error } = roll;
    events.note(&format!("roll, from the images: {value} degrees, to within {error}"));
    let radius =
        (0..2).map(|axis| crop.shape()[axis + 1] / crop.bin[axis]).max().unwrap_or(0) as f64 / 2.0;
    let shows = |degrees: f64| radius * degrees.to_radians().abs() > 0.25;
    if error > DOUBTFUL_ROLL && shows(error) {
        events.warn(&format!(
            "the roll may be off by {error:.2} degrees; check it by eye with a sweep of rolls"
        ));
    }
    if value != 0.0 && value.abs() <= error.min(SLIGHT_ROLL) && !shows(value) {
        events.note("that cannot be told from no roll, which is faster, so none is used");
        return Ok(rounded(Estimate { value: 0.0, error: error + value.abs() }, 3));
    }
    Ok(roll)
}

/// A warning if the axis that the images show leaves the scan's own by over a binned column between
/// the first row and the last.
fn disagreement([center, roll]: [Estimate; 2], file: &ScanFile, crop: &Crop) -> Option<String> {
    let own = file.scan().orbit()?.detector;
    let (aspect, [top, bottom]) =
        (own.pixel_mm[0] / own.pixel_mm[1], [crop.rows.start, crop.rows.end - 1]);
    let drift =
        |degrees: f64| (bottom - top) as f64 * aspect * degrees.to_radians() / crop.bin[1] as f64;
    let excess = (roll.value - own.roll.to_degrees()).abs();
    let column = |row: usize| {
        center.value + (row as f64 - own.center_row) * aspect * roll.value.to_radians().tan()
    };
    (drift(excess) > 1.0 && drift(excess - 2.0 * roll.error) > 0.5).then(|| {
        format!(
            "the top and the bottom rows disagree on the center, which is column {:.1} in row {top} and \
             {:.1} in row {bottom}; that is a roll of {:.2} degrees, not {}; give the option `roll=auto`",
            column(top),
            column(bottom),
            roll.value,
            own.roll.to_degrees() + 0.0
        )
    })
}
