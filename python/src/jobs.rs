//! Recipes, and the jobs that run them on files or on arrays.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use numpy::{IntoPyArray, PyArray3};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use sinograph::io::{Images, ScanFile};
use sinograph::{Error, GpuArray, Pool, Purpose, Result, Shape, Source, Summary};

use crate::arrays::Array;
use crate::dlpack::Stream;
use crate::errors::{Raise, array_name};
use crate::geometry::{self, Scan, Triples};
use crate::listener::Listener;
use crate::plans::Plan;
use crate::ranks::Ranks;
use crate::worker::{self, Caller};

fn purpose(name: &str) -> PyResult<Purpose> {
    Ok(match name {
        "reconstruct" => Purpose::Reconstruct,
        "plan" => Purpose::Plan,
        "preprocess" => Purpose::Preprocess,
        "info" => Purpose::Info,
        "machine" => Purpose::Machine,
        _ => return Err(PyValueError::new_err(format!("there is no job {name:?}"))),
    })
}

/// An option's name, help, choices and default.
type Help = (&'static str, &'static str, Vec<&'static str>, Option<&'static str>);

#[pyfunction]
pub fn options(job: &str) -> PyResult<Vec<Help>> {
    let described = purpose(job)?.options().into_iter().map(|option| {
        let choices = option.choices.iter().map(|&(word, _)| word).collect();
        (
            option.about.name,
            option.about.help,
            choices,
            option.about.default.filter(|_| option.takers.len() < 2),
        )
    });
    Ok(described.collect())
}

#[pyclass(frozen)]
pub struct Recipe(pub sinograph::Recipe);

#[pymethods]
impl Recipe {
    /// From a JSON object of options, over those of a file.
    #[new]
    fn new(job: &str, options: &str, file: Option<PathBuf>) -> PyResult<Self> {
        let options = geometry::parse(options)?;
        let mut options = options.as_object().into_iter().flatten();
        let own =
            options.try_fold(sinograph::Recipe::new(), |all, (name, value)| all.with(name, value));
        Ok(Self(match file {
            Some(file) => own.raise()?.over(sinograph::Recipe::read(file).raise()?, purpose(job)?),
            None => own.raise()?,
        }))
    }

    fn among(&self, ranks: &Ranks) -> Self {
        Self(self.0.clone().among(&ranks.0))
    }

    fn to_toml(&self) -> String {
        self.0.to_toml()
    }

    /// Whether its algorithm is one that takes the option `iterations`.
    fn iterates(&self) -> bool {
        let (chosen, all) = (serde_json::json!(self.0), Purpose::Reconstruct.options());
        let takers = all
            .iter()
            .filter(|option| option.about.name == "iterations")
            .flat_map(|own| &own.takers);
        takers.flat_map(|(_, names)| names).any(|&name| chosen["algorithm"] == name)
    }
}

/// Images in files, or in an array.
enum Given {
    Path(PathBuf),
    Array(Array),
}

impl Given {
    fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        object.extract().map(Self::Path).or_else(|_| Array::new(object).map(Self::Array))
    }

    fn open(self, role: &str) -> Result<Images> {
        match self {
            Self::Path(path) => Images::open(path),
            Self::Array(array) => Images::from_source(array_name(role), array),
        }
    }
}

/// What `_jobs.py` knows of a job, as attributes.
#[derive(FromPyObject)]
struct Request<'py> {
    source: Bound<'py, PyAny>,
    scan: Option<Bound<'py, Scan>>,
    has_pixel_size: bool,
    grid: Option<Triples>,
    is_line_integrals: bool,
    /// The flats, the darks, and the arrays that stand for options' files.
    images: BTreeMap<String, Bound<'py, PyAny>>,
    recipe: Bound<'py, Recipe>,
    listener: Bound<'py, PyAny>,
}

type Opener = Box<dyn FnOnce(&Caller) -> Result<sinograph::Job<'static>> + Send>;

/// A job that is opened on the worker's thread, since that reads files. It runs once.
#[pyclass(frozen)]
pub struct Job(Mutex<Option<Opener>>, sinograph::Ranks);

impl Job {
    fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(sinograph::Job<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let open = self.0.lock().ok().and_then(|mut open| open.take());
        let open = open.ok_or_else(|| PyValueError::new_err("this job has run"))?;
        let ranks = self.1.clone();
        worker::run(py, move |caller| ranks.together(|| work(open(caller)?, caller)))
    }
}

/// The report's JSON, the plan, the files, and the further arrays.
type Told<'py> =
    (String, Plan, BTreeMap<String, PathBuf>, BTreeMap<String, Bound<'py, PyArray3<f32>>>);

fn told(py: Python<'_>, summary: Summary) -> Told<'_> {
    let (json, mut files) = (summary.to_json(), summary.files);
    files.extend(summary.preview.map(|path| ("preview".into(), path)));
    let arrays = summary.arrays.into_iter().map(|(name, array)| (name, array.into_pyarray(py)));
    (json, Plan(summary.plan), files, arrays.collect())
}

#[pymethods]
impl Job {
    #[new]
    fn new(request: Request<'_>) -> PyResult<Self> {
        let Request { has_pixel_size, is_line_integrals, .. } = request;
        let (source, listener) = (Given::new(&request.source)?, Listener::new(&request.listener)?);
        let (scan, recipe) =
            (request.scan.map(|own| own.get().scan.clone()), request.recipe.get().0.clone());
        let grid = request.grid.map(geometry::grid).transpose()?;
        let images = request.images.iter().map(|(role, own)| Ok((role.clone(), Given::new(own)?)));
        let mut images: BTreeMap<_, _> = images.collect::<PyResult<_>>()?;
        let ranks = recipe.ranks().raise()?;

        let open = move |caller: &Caller| {
            let mut frames = |role| images.remove(role).map(|given| given.open(role)).transpose();
            let (flats, after, darks) =
                (frames("flats")?, frames("flats_after")?, frames("darks")?);
            let is_plain = [&flats, &after, &darks].iter().all(|own| own.is_none())
                && grid.is_none()
                && !is_line_integrals;
            let job = match (source, scan) {
                (Given::Path(path), None) if is_plain => sinograph::Job::open(path, &recipe)?,
                (source, scan) => {
                    let mut file = scan_file(source, scan, has_pixel_size)?;
                    file = flats.into_iter().try_fold(file, ScanFile::with_flats)?;
                    file = after.into_iter().try_fold(file, ScanFile::with_flats_after)?;
                    file = darks.into_iter().try_fold(file, ScanFile::with_darks)?;
                    file = grid.iter().fold(file, ScanFile::with_grid);
                    file = if is_line_integrals { file.with_line_integrals() } else { file };
                    sinograph::Job::new(file, &recipe)?
                }
            };
            let job = images.into_iter().try_fold(job, |job, (option, given)| {
                job.with_images(&option, given.open(&option)?)
            })?;
            let caller = caller.clone();
            Ok(job.watch(move |event| listener.hear(&caller, event)))
        };
        Ok(Self(Mutex::new(Some(Box::new(open))), ranks))
    }

    fn info(&self, py: Python<'_>) -> PyResult<String> {
        self.run(py, |job, _| job.info())
    }

    fn plan(&self, py: Python<'_>) -> PyResult<Plan> {
        self.run(py, |job, _| job.plan()).map(Plan)
    }

    fn preprocess(&self, py: Python<'_>, output: PathBuf) -> PyResult<()> {
        self.run(py, |job, _| job.preprocess(output)).map(drop)
    }

    fn write<'py>(&self, py: Python<'py>, output: PathBuf) -> PyResult<Told<'py>> {
        Ok(told(py, self.run(py, |job, _| job.write(output))?))
    }

    fn volume<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyArray3<f32>>, Told<'py>)> {
        let (volume, summary) = self.run(py, |job, _| job.volume())?;
        Ok((volume.into_pyarray(py), told(py, summary)))
    }

    /// The volume is the first array that it has the `pool` allocate.
    fn volume_on_gpu<'py>(&self, pool: &Bound<'py, PyAny>, stream: &Stream) -> PyResult<Told<'py>> {
        let (object, stream) = (Arc::new(pool.clone().unbind()), stream.0);
        let summary = self.run(pool.py(), move |job, caller| {
            Ok(job.volume_on_gpu(&Framework { object, stream, caller })?.1)
        })?;
        Ok(told(pool.py(), summary))
    }

    /// Fills the `wanted` arrays. With a stream, the pool lends the working memory.
    fn gradients(
        &self,
        of_volume: &Bound<'_, PyAny>,
        wanted: BTreeMap<String, Bound<'_, PyAny>>,
        pool: &Bound<'_, PyAny>,
        stream: Option<&Stream>,
    ) -> PyResult<()> {
        let (object, stream) = (Arc::new(pool.clone().unbind()), stream.map(|own| own.0));
        let arrays = wanted.into_iter().map(|(name, own)| Ok((name, Array::new(&own)?)));
        let (of_volume, mut arrays) =
            (Array::new(of_volume)?, arrays.collect::<PyResult<Vec<_>>>()?);
        self.run(pool.py(), move |job, caller| {
            let pool = stream.map(|stream| Framework { object, stream, caller });
            let sinks = arrays.iter_mut().map(|(name, own)| (name.as_str(), own as _));
            job.gradients(&of_volume, sinks.collect(), pool.as_ref().map(|own| own as _))
        })
    }
}

fn scan_file(
    source: Given,
    scan: Option<sinograph::Scan>,
    has_pixel_size: bool,
) -> Result<ScanFile> {
    let name = match (&source, &scan) {
        (Given::Path(path), None) => return ScanFile::open(path),
        (Given::Path(path), _) => path.clone(),
        (Given::Array(_), _) => array_name("projections").into(),
    };
    let scan = scan.ok_or_else(|| Error::Usage("an array needs its scan".into()))?;
    let file = ScanFile::new(name, scan, source.open("projections")?.into_projections())?;
    Ok(if has_pixel_size { file } else { file.without_pixel_size() })
}

/// A framework's allocator. It runs on the caller's thread, whose current stream is the right one,
/// and the Python object holds what it has allocated.
struct Framework<'a> {
    object: Arc<Py<PyAny>>,
    stream: sinograph::Stream,
    caller: &'a Caller,
}

impl Pool for Framework<'_> {
    fn stream(&self) -> sinograph::Stream {
        self.stream
    }

    fn available(&self) -> Result<u64> {
        let object = self.object.clone();
        self.caller.ask(move |py| object.bind(py).call_method0("available")?.extract())
    }

    fn allocate(&self, shape: Shape) -> Result<GpuArray> {
        let object = self.object.clone();
        let array = self
            .caller
            .ask(move |py| Array::new(&object.bind(py).call_method1("allocate", (shape,))?))?;
        array.on_gpu().ok_or_else(|| Error::Invalid("the pool's array is not on a GPU".into()))
    }
}

/// A scan's projections as they are stored, its keys, whether its pixel's size is known, and its grid.
#[pyfunction]
pub fn read(
    py: Python<'_>,
    path: PathBuf,
) -> PyResult<(Bound<'_, PyArray3<f32>>, String, bool, Triples)> {
    let (images, keys, has_pixel_size, grid) = worker::run(py, |_| {
        let file = ScanFile::open(path)?;
        Ok((
            file.projections()?.to_array()?,
            geometry::keys(file.scan()),
            file.has_pixel_size(),
            file.grid()?,
        ))
    })?;
    Ok((images.into_pyarray(py), keys, has_pixel_size, geometry::triples(grid)))
}
