//! Flat and dark correction.

use sinograph::Graph;
use sinograph::algorithms::correct;
use sinograph::ndarray::{Array3, array};

use crate::support::{Outputs, assert_close, run};

fn corrected(counts: Array3<f32>, flats: Array3<f32>, darks: Array3<f32>) -> Outputs {
    let (g, inputs) = (Graph::new(), [("counts", &counts), ("flats", &flats), ("darks", &darks)]);
    let [counts, flats, darks] = inputs.map(|(name, array)| g.input(name, array.dim().into()));
    let corrected = correct(counts, flats, darks);
    g.output("integrals", corrected.line_integrals);
    g.output("mended", corrected.mended);
    run(&g, &inputs)
}

#[test]
fn flats_and_darks_are_averaged_for_each_pixel() {
    let found = corrected(
        array![[[60.0, 70.0]], [[110.0, 420.0]]],
        array![[[100.0, 200.0]], [[120.0, 240.0]]],
        array![[[5.0, 20.0]], [[10.0, 20.0]], [[15.0, 20.0]]],
    );
    assert_close(
        &found["integrals"],
        &(array![[[1.0, 2.0]], [[0.0, -1.0]]] * 2f32.ln()),
        1e-6,
        "line integrals",
    );
    assert_eq!(found["mended"][[0; 3]], 0.0);
}

#[test]
fn pixels_at_or_under_the_dark_level_are_mended_and_counted() {
    let found = corrected(
        array![[[10.0, 3.0, 50.0, 50.0, 55.0]]],
        array![[[100.0, 100.0, 10.0, 4.0, 100.0]]],
        array![[[10.0]]],
    );
    let opaque = -1e-5f32.ln();
    assert_close(
        &found["integrals"],
        &array![[[opaque, opaque, 0.0, 0.0, 2f32.ln()]]],
        1e-6,
        "line integrals",
    );
    assert_eq!(found["mended"][[0; 3]], 4.0);
}
