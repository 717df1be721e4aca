//! The table with which the GPU's filter kernel convolves rows of any length.

use std::f64::consts::TAU;

use realfft::RealFftPlanner;
use realfft::num_complex::Complex64;

/// The columns that one transform takes. Twice the most, as complex numbers, fit the shared
/// memory of every GPU.
pub(crate) fn segment(columns: usize) -> usize {
    columns.next_power_of_two().clamp(32, 2048)
}

/// Complex numbers in runs of one transform's size: the roots of one, then for each distance
/// between two segments the spectrum of the taps that join them, divided by the size.
pub(crate) fn table(taps: &[f32]) -> Vec<f32> {
    let columns = taps.len().div_ceil(2);
    let segment = segment(columns);
    let size = 2 * segment;
    let root = |power: usize| Complex64::cis(-TAU * power as f64 / size as f64);
    let mut table: Vec<Complex64> = (0..size).map(root).collect();

    let segments = columns.div_ceil(segment) as isize;
    for distance in 1 - segments..segments {
        let spectrum = spectrum(taps, distance * segment as isize, size);
        let at =
            |bin: usize| if bin <= segment { spectrum[bin] } else { spectrum[size - bin].conj() };
        table.extend((0..size).map(at));
    }
    table.iter().flat_map(|number| [number.re as f32, number.im as f32]).collect()
}

/// Half the spectrum of the `size` taps around `lag`, wrapped into a circle and divided by `size`.
pub(crate) fn spectrum(taps: &[f32], lag: isize, size: usize) -> Vec<Complex64> {
    let tap = |index: usize| {
        let wrapped =
            if index < size / 2 { index as isize } else { index as isize - size as isize };
        let tap = (taps.len() / 2).checked_add_signed(lag + wrapped).and_then(|at| taps.get(at));
        tap.map_or(0.0, |&tap| f64::from(tap) / size as f64)
    };
    let transform = RealFftPlanner::new().plan_fft_forward(size);
    let mut spectrum = transform.make_output_vec();
    transform
        .process(&mut (0..size).map(tap).collect::<Vec<_>>(), &mut spectrum)
        .expect("sized by the plan");
    spectrum
}
