//! Scans and grids. Python keeps each as plain data, which pickles: a scan as the keys of a
//! `scan.toml` in JSON, and a grid as its three triples.

use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::{Value, json};
use sinograph::conventions::{astra, tigre};
use sinograph::{Angle, Beam, Grid, Shape, Surface};

use crate::errors::Raise;

/// The shape, the voxel and the center.
pub type Triples = (Shape, [f64; 3], [f64; 3]);

pub fn grid((shape, voxel_mm, center_mm): Triples) -> PyResult<Grid> {
    Grid::new(shape, voxel_mm).and_then(|grid| grid.centered_at(center_mm)).raise()
}

pub fn triples(grid: Grid) -> Triples {
    (grid.shape(), grid.voxel_mm(), grid.center_mm())
}

pub fn parse(json: &str) -> PyResult<Value> {
    serde_json::from_str(json).map_err(|error| PyValueError::new_err(error.to_string()))
}

#[pyfunction]
pub fn check_grid(triples: Triples) -> PyResult<()> {
    grid(triples).map(drop)
}

#[pyclass(frozen)]
pub struct Scan {
    pub scan: sinograph::Scan,
    #[pyo3(get)]
    warnings: Vec<String>,
}

#[pymethods]
impl Scan {
    #[staticmethod]
    fn from_keys(keys: &str) -> PyResult<Self> {
        let (scan, warnings) = sinograph::Scan::from_keys(parse(keys)?).raise()?;
        Ok(Self { scan, warnings })
    }

    #[staticmethod]
    fn from_vectors(
        is_cone: bool,
        detector: [usize; 2],
        vectors: PyReadonlyArray2<'_, f64>,
    ) -> PyResult<Self> {
        let beam = if is_cone { Beam::Cone } else { Beam::Parallel };
        let scan = sinograph::Scan::from_vectors(beam, detector[0], detector[1], rows(&vectors)?);
        Ok(Self { scan: scan.raise()?, warnings: Vec::new() })
    }

    /// The same vectors on a curved detector.
    fn curved(&self) -> PyResult<Self> {
        Ok(Self { scan: self.scan.with_surface(Surface::Curved).raise()?, warnings: Vec::new() })
    }

    fn detector_shape(&self) -> &'static str {
        self.scan.surface().name()
    }

    fn stacked(&self, problems: usize) -> PyResult<Self> {
        Ok(Self { scan: self.scan.stacked(problems).raise()?, warnings: Vec::new() })
    }

    fn shape(&self) -> Shape {
        self.scan.shape()
    }

    fn vectors<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_slice(py, self.scan.vectors().as_flattened())
    }

    fn default_grid(&self) -> PyResult<Triples> {
        self.scan.default_grid().raise().map(triples)
    }
}

fn rows<const N: usize>(table: &PyReadonlyArray2<'_, f64>) -> PyResult<Vec<[f64; N]>> {
    match table.as_array() {
        table if table.ncols() == N => {
            Ok(table.outer_iter().map(|row| std::array::from_fn(|at| row[at])).collect())
        }
        table => Err(PyValueError::new_err(format!(
            "each view needs {N} numbers, not {}",
            table.ncols()
        ))),
    }
}

/// A scan's keys, with `vectors` as a list if it has no orbit.
pub fn keys(scan: &sinograph::Scan) -> String {
    let ([_, rows, columns], is_cone) = (scan.shape(), scan.beam() == Beam::Cone);
    let mut keys = match scan.orbit() {
        None => json!({"vectors": scan.vectors()}),
        Some(orbit) => json!({
            "source_to_axis_mm": orbit.source_to_axis_mm,
            "source_to_detector_mm": orbit.source_to_detector_mm,
            "pixel_mm": orbit.detector.pixel_mm,
            "center_row": orbit.detector.center_row,
            "center_column": orbit.detector.center_column,
            "roll_deg": orbit.detector.roll.to_degrees(),
            "tilt_deg": orbit.tilt.to_degrees(),
            "rise_per_turn_mm": orbit.rise_per_turn_mm,
            "rise_from_deg": orbit.rise_from.map(Angle::to_degrees),
            "angles_rad": Vec::from_iter(orbit.angles.iter().map(|angle| angle.to_radians())),
        }),
    };
    keys["beam"] = if is_cone { "cone" } else { "parallel" }.into();
    keys["detector_shape"] = scan.surface().name().into();
    keys["detector"] = json!([rows, columns]);
    keys.to_string()
}

/// From the dictionary that ASTRA's `create_proj_geom` returns.
#[pyfunction]
pub fn astra_scan(geometry: &Bound<'_, PyAny>) -> PyResult<String> {
    let number = |key| geometry.get_item(key)?.extract::<f64>();
    let count = |key| geometry.get_item(key)?.extract::<usize>();
    let vectors = || geometry.get_item("Vectors")?.extract::<PyReadonlyArray2<'_, f64>>();
    let angles = || {
        let radians: Vec<f64> = geometry.get_item("ProjectionAngles")?.extract()?;
        PyResult::Ok(radians.into_iter().map(Angle::radians))
    };
    let (spacing, detector) = (
        || PyResult::Ok((number("DetectorSpacingX")?, number("DetectorSpacingY")?)),
        || PyResult::Ok((count("DetectorRowCount")?, count("DetectorColCount")?)),
    );
    let (width, columns) = (|| number("DetectorWidth"), || count("DetectorCount"));
    let (source, behind) = (|| number("DistanceOriginSource"), || number("DistanceOriginDetector"));
    let scan = match geometry.get_item("type")?.extract::<String>()?.as_str() {
        "parallel" => astra::parallel(width()?, columns()?, angles()?),
        "fanflat" => astra::fanflat(width()?, columns()?, angles()?, source()?, behind()?),
        "parallel_vec" => astra::parallel_vec(columns()?, rows(&vectors()?)?),
        "fanflat_vec" => astra::fanflat_vec(columns()?, rows(&vectors()?)?),
        kind @ ("parallel3d" | "cone") => {
            let ((x, y), (rows, columns)) = (spacing()?, detector()?);
            match kind {
                "cone" => astra::cone(x, y, rows, columns, angles()?, source()?, behind()?),
                _ => astra::parallel3d(x, y, rows, columns, angles()?),
            }
        }
        kind @ ("parallel3d_vec" | "cone_vec") => {
            Ok(Scan::from_vectors(kind == "cone_vec", detector()?.into(), vectors()?)?.scan)
        }
        "cyl_cone_vec" => astra::cyl_cone_vec(detector()?.0, detector()?.1, rows(&vectors()?)?),
        other => {
            return Err(PyValueError::new_err(format!(
                "ASTRA's geometry {other:?} is not supported"
            )));
        }
    };
    Ok(keys(&scan.raise()?))
}

/// From the numbers of `create_vol_geom`. A 2D volume has no slices, and four edges.
#[pyfunction]
pub fn astra_grid(
    rows: usize,
    columns: usize,
    slices: Option<usize>,
    window: Vec<f64>,
) -> PyResult<Triples> {
    let grid = match slices {
        Some(slices) => astra::volume_3d(rows, columns, slices, window.try_into().ok()),
        None => astra::volume_2d(rows, columns, window.try_into().ok()),
    };
    grid.raise().map(triples)
}

/// TIGRE's fields. Those that may differ between views are lists.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
#[expect(non_snake_case, reason = "the names are TIGRE's")]
pub struct Tigre {
    is_cone: bool,
    DSD: Vec<f64>,
    DSO: Vec<f64>,
    nDetector: [usize; 2],
    dDetector: [f64; 2],
    nVoxel: Shape,
    dVoxel: [f64; 3],
    offOrigin: Vec<[f64; 3]>,
    offDetector: Vec<[f64; 2]>,
    rotDetector: Vec<[f64; 3]>,
    COR: Vec<f64>,
    angles: Vec<[f64; 3]>,
}

#[pyfunction]
pub fn from_tigre(geo: Tigre) -> PyResult<(String, Triples)> {
    let radians =
        |all: Vec<[f64; 3]>| Vec::from_iter(all.iter().map(|own| own.map(Angle::radians)));
    let Tigre { nDetector: pixels, dDetector: pixel, nVoxel: voxels, dVoxel: voxel, .. } = geo;
    let geometry = match geo.is_cone {
        true => tigre::Geometry::cone(geo.DSD, geo.DSO, pixels, pixel, voxels, voxel),
        false => tigre::Geometry::parallel(pixels, pixel, voxels, voxel),
    };
    let geometry = geometry.off_origin(geo.offOrigin).off_detector(geo.offDetector);
    let geometry = geometry.rot_detector(radians(geo.rotDetector)).cor(geo.COR);
    let (scan, grid) = geometry.build_euler(radians(geo.angles)).raise()?;
    Ok((keys(&scan), triples(grid)))
}
