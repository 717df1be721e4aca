//! Objects and detectors that do not fit the volume.

use glam::DVec3;
use sinograph::io::{Images, ScanFile};
use sinograph::ndarray::{Array3, Zip, s};
use sinograph::{Angle, Beam, Detector, Job, Recipe, Result, Scan, Summary};

use crate::jobs::recipe;
use crate::support::geometries::{altered, cone, half_turn, helix, parallel, rolled, turn};
use crate::support::phantom::{Blobs, ball, on_grid};
use crate::support::{assert_close, error, half_turn_folder, noise, read, sinograph};

fn images(array: &Array3<f32>) -> Images {
    Images::from_source("an array", array.clone()).unwrap()
}

/// The options are as in "shape=fit circle=true".
pub fn job(scan: &Scan, b: &Array3<f32>, options: &str) -> Result<Job<'static>> {
    let options = options.split_whitespace().map(|option| option.split_once('=').unwrap());
    Job::new(ScanFile::new("scan", scan.clone(), images(b))?, &recipe(&Vec::from_iter(options)))
}

pub fn run(scan: &Scan, b: &Array3<f32>, options: &str) -> (Array3<f32>, Summary) {
    job(scan, b, options).and_then(Job::volume).unwrap()
}

fn warnings(scan: &Scan, b: &Array3<f32>, options: &str) -> String {
    run(scan, b, options).1.warnings.join("\n")
}

/// Whole turns of a parallel beam and a cone, whose pixels are 1 mm at the axis.
fn offset([views, rows, columns]: [usize; 3], row: f64, column: f64) -> [Scan; 2] {
    let detector = |mm| Detector::new(rows, columns, [mm; 2]).center_row(row).center_column(column);
    [
        Scan::parallel(detector(1.0), turn(views)),
        Scan::cone(detector(2.0), 300.0, 600.0, turn(views)),
    ]
    .map(Result::unwrap)
}

fn lowered(scan: &Scan, mm: f64) -> Scan {
    let down = -mm * DVec3::Z;
    altered(scan, |_, [source, detector, column, row]| {
        [
            if scan.beam() == Beam::Cone { source + down } else { source },
            detector + down,
            column,
            row,
        ]
    })
}

#[test]
fn an_object_wider_than_the_detector_gets_a_warning_that_names_the_padding() {
    let [offset, _] = offset([60, 2, 64], 0.5, 10.0);
    for (scan, reach) in [(parallel([60, 2, 64]), 32.0), (cone([60, 2, 64]), 31.0), (offset, 53.5)]
    {
        for (width, attenuation) in [(1.1, 0.02), (1.3, 0.02), (1.3, 0.0005), (2.0, 0.001)] {
            let b = ball(&scan, width * reach, attenuation);
            assert!(warnings(&scan, &b, "").contains("add the option `pad`"), "{width}, {reach}");
            assert!(!warnings(&scan, &b, "pad=true").contains("truncation"));
        }
    }
    let scan = parallel([60, 2, 64]);
    let b = ball(&scan, 20.0, 0.02);
    assert!(warnings(&scan, &b, "columns=17:47 bin=2").contains("add the option `pad`"));
    let counts = ball(&scan, 42.0, 0.02).mapv(|ray| 1000.0 * (-ray).exp());
    assert!(warnings(&scan, &counts, "white_level=1000").contains("add the option `pad`"));
}

#[test]
fn air_that_is_not_zero_noise_and_bad_columns_are_not_taken_for_the_object() {
    let scan =
        Scan::parallel(Detector::new(4, 64, [1.0; 2]).center_column(35.0), half_turn(40)).unwrap();
    for (radius, air, grain) in [
        (26.9, 0.0, 0.0),
        (20.0, 0.4, 0.02),
        (20.0, -0.1, 0.02),
        (20.0, 0.0, 0.3),
        (0.0, 0.0, 0.1),
        (0.0, 0.0, 0.0),
    ] {
        let mut b = ball(&scan, radius, 0.02) + air + grain * noise(scan.shape(), 1);
        b.slice_mut(s![.., .., 63]).fill(5.0);
        let said = warnings(&scan, &b, "");
        assert!(!said.contains("the object"), "{radius}, {air}, {grain}: {said}");
    }

    let (mut b, mut mask) = (ball(&scan, 20.0, 0.02), Array3::zeros([1, 4, 64]));
    b.slice_mut(s![.., .., 58..]).fill(3.0);
    mask.slice_mut(s![.., .., 58..]).fill(1.0);
    let solver = || job(&scan, &b, "algorithm=sirt iterations=1").unwrap();
    assert!(solver().volume().unwrap().1.warnings[0].contains("a slit's shadow"));
    let masked = solver().with_images("mask", images(&mask)).unwrap();
    assert_eq!(masked.volume().unwrap().1.warnings, [""; 0]);
}

#[test]
fn an_offset_detector_gets_a_warning_that_names_the_shape_which_holds_the_object() {
    for (row, column, shape) in
        [(3.0, 15.5, [24, 32, 32]), (11.5, 3.0, [24, 57, 57]), (20.0, 28.0, [24, 57, 57])]
    {
        let blobs = Blobs::new(shape[2] as f64 / 60.0);
        for scan in offset([90, 24, 32], row, column) {
            // The object stands at the height of the detector's middle.
            let height = 11.5 - row;
            let b = blobs.projections(&lowered(&scan, height));
            assert!(
                warnings(&scan, &b, "").contains("add the option `shape=fit`"),
                "{row}, {column}"
            );
            assert_eq!(warnings(&scan, &b, "shape=4,8,8"), "", "FBP is right on a region");

            let (found, Summary { grid, warnings, .. }) = run(&scan, &b, "shape=fit circle=true");
            assert_eq!((grid.shape(), warnings.len()), (shape, 0), "{warnings:?}");
            assert!((grid.center_mm()[0] - height).abs() < 1e-9);
            // Not all of a cone's views see the first and the last slices.
            let inner = |volume: &Array3<f32>| volume.slice(s![2..22, .., ..]).to_owned();
            let truth = blobs.volume(&grid.centered_at([0.0; 3]).unwrap());
            assert_close(&inner(&found), &inner(&truth), 0.04, "the fitted volume");
        }
    }
    for scan in offset([60, 4, 64], 1.5, 10.0) {
        assert_eq!(warnings(&scan, &ball(&scan, 30.0, 0.02), ""), "", "this object fits");
        assert!(warnings(&scan, &ball(&scan, 37.0, 0.02), "").contains("`shape=fit`"));
    }
}

#[test]
fn the_fitted_shape_follows_helices_crops_bins_and_voxels() {
    let grid = |scan: &Scan, options: &str| {
        run(scan, &Array3::zeros(scan.shape()), &format!("shape=fit {options}")).1.grid
    };
    for scan in [cone([12, 6, 20]), parallel([12, 1, 21])] {
        assert_eq!(grid(&scan, ""), scan.default_grid().unwrap());
    }
    let [scan, _] = offset([12, 8, 20], 3.5, 3.5);
    assert_eq!(grid(&scan, "").shape(), [8, 32, 32]);
    assert_eq!(grid(&scan, "bin=2").shape(), [4, 16, 16]);
    assert_eq!(grid(&scan, "voxel_mm=4").shape(), [2, 8, 8]);
    let part = grid(&scan, "rows=4:8 columns=0:14 slices=1:3");
    assert_eq!((part.shape(), part.center_mm()), ([2, 20, 20], [2.0, 0.0, 0.0]));

    let angles = (0..120).map(|view| Angle::degrees(15.0 * f64::from(view)));
    let circle = Scan::cone(Detector::new(6, 24, [2.0; 2]), 60.0, 120.0, angles).unwrap();
    let (scan, blobs) = (helix(&circle, 18.0), Blobs::new(0.35));
    let b = blobs.projections(&scan);
    let said = warnings(&scan, &b, "algorithm=cgls iterations=1");
    assert!(said.contains("`shape=fit`") && !said.contains("`outside"), "{said}");
    let (found, summary) = run(&scan, &b, "algorithm=cgls iterations=10 shape=fit circle=true");
    assert_eq!((found.dim(), summary.warnings.len()), ((24, 24, 24), 0));
    assert_close(&found, &blobs.volume(&summary.grid), 0.05, "the helix");
}

#[test]
fn the_circle_is_the_shorter_sides_in_half_a_turn_and_the_longer_sides_in_a_whole_one() {
    let half = Scan::parallel(Detector::new(4, 32, [1.0; 2]).center_column(13.0), half_turn(20));
    let [whole, fan] = offset([20, 4, 32], 1.5, 13.0);
    let in_fan = 300.0 * (18.5_f64 / 300.0).atan().sin();
    for (scan, radius) in [(half.unwrap(), 13.5), (whole, 18.5), (fan, in_fan)] {
        let b = noise(scan.shape(), 1);
        for options in ["shape=4,40,42", "algorithm=cgls iterations=2 slices=1:3 shape=fit"] {
            let (mut expected, Summary { grid, .. }) = run(&scan, &b, options);
            let beyond = on_grid(&grid, |point| point.truncate().length() - radius);
            Zip::from(&mut expected)
                .and(&beyond)
                .for_each(|voxel, &mm| *voxel *= f32::from(mm < 0.0));
            let found = run(&scan, &b, &format!("{options} circle=true")).0;
            assert_close(&found, &expected, 1e-5, options);
        }
    }
}

#[test]
fn a_solver_on_a_region_gets_a_warning_or_subtracts_the_outside() {
    let blobs = Blobs::new(0.8);
    for scan in offset([72, 40, 48], 19.5, 23.5) {
        let b = blobs.projections(&scan);
        let solve = |options: &str| {
            let (found, summary) =
                run(&scan, &b, &format!("algorithm=sart iterations=2 {options}"));
            (error(&found, &blobs.volume(&summary.grid)), summary.warnings.join("\n"))
        };
        let (wrong, said) = solve("shape=12,12,12");
        assert!(wrong > 1.0 && said.contains("add the option `outside=fbp`"), "{wrong}: {said}");
        for region in [
            "shape=12,12,12",
            "shape=11,13,9 slices=2:4",
            "shape=12,20,20 voxel_mm=0.6",
            "shape=6,6,6 bin=2",
        ] {
            let (error, said) = solve(&format!("{region} outside=fbp"));
            assert!(error < 0.05 && said.is_empty(), "{region}: {error} {said}");
        }

        // With the detector cropped too, no ray misses the volume.
        let crop = "rows=18:22 columns=14:34";
        let (wrong, said) = solve(crop);
        assert!(solve(&format!("{crop} outside=fbp")).1.contains("wider than the detector"));
        let (_, advice) = said.split_once("give it room with the option `").expect(&said);
        let (_, said) = solve(&format!("{crop} {}", advice.split('`').next().unwrap()));
        assert!(wrong > 0.3 && said.is_empty(), "{wrong}: {said}");
    }
}

#[test]
fn the_outside_is_refused_where_it_has_no_use() {
    let circle = cone([12, 8, 8]);
    for (scan, options, words) in [
        (&circle, "outside=fbp", "fbp does not use the option `outside`"),
        (&helix(&circle, 9.0), "algorithm=sirt outside=fbp", "the option `shape=fit`"),
        (&circle, "algorithm=sirt outside=fbp slices=7:9", "there are no slices 7:9"),
        (&circle, "algorithm=sirt outside=fbp shape=60,4,4 slices=0:1", "no detector row sees"),
    ] {
        let refusal = job(scan, &Array3::zeros(scan.shape()), options).and_then(Job::volume);
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert!(Recipe::new().with("shape", "fits").unwrap_err().to_string().contains("or fit"));
}

#[test]
fn the_options_stream_and_are_repeated_from_the_notes() {
    let (scan, blobs) = (parallel([30, 32, 32]), Blobs::new(0.5));
    let b = blobs.projections(&scan);
    for options in ["shape=fit", "algorithm=sirt iterations=3 shape=32,12,12 outside=fbp"] {
        let options = format!("{options} circle=true");
        let (whole, Summary { plan, .. }) = run(&scan, &b, &options);
        let budget = plan.peak_device_bytes() / 2;
        let (found, summary) = run(&scan, &b, &format!("{options} memory_budget={budget}"));
        assert!(summary.plan.to_string().contains(" slabs\n"), "{}", summary.plan);
        assert_close(&found, &whole, 1e-5, &options);
    }

    let folder = half_turn_folder(&b);
    let options =
        "--algorithm tikhonov --shape fit --voxel-mm 1,4,4 --slices 15:17 --circle --outside fbp";
    sinograph(folder.path(), &format!("plan . {options}")).succeeds();
    sinograph(folder.path(), &format!("reconstruct . -o a.npy {options}")).succeeds();
    sinograph(folder.path(), "reconstruct . -o c.npy --recipe a.npy.meta.json").succeeds();
    let [first, second] = ["a.npy", "c.npy"].map(|name| read(folder.path().join(name)));
    assert_eq!((first.dim(), &first), ((2, 8, 8), &second));
}

#[test]
fn slices_of_a_rolled_detector_have_the_whole_runs_values() {
    for (column, roll) in [(4.0, 2.0), (26.0, -1.0), (15.2, 2.5), (4.0, 0.3)] {
        for scan in offset([30, 64, 32], 31.5, column) {
            let scan = rolled(&scan, roll);
            let b = noise(scan.shape(), 1) + 1.0;
            let whole = run(&scan, &b, "shape=64,12,12 voxel_mm=1,3,3").0;
            for first in [0, 30, 60] {
                let options = format!("shape=64,12,12 voxel_mm=1,3,3 slices={first}:{}", first + 2);
                let expected = whole.slice(s![first..first + 2, .., ..]).to_owned();
                assert_close(
                    &run(&scan, &b, &options).0,
                    &expected,
                    1e-4,
                    &format!("{options}, {roll}"),
                );
            }
        }
    }
}
