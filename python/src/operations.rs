//! The DSL's operations by name, with Rust's names and arguments.

use numpy::PyReadonlyArray3;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sinograph::algorithms::{Differences, Fbp};
use sinograph::{Boundary, Model, Precision};

use crate::custom::Kernel;
use crate::errors::Raise;
use crate::geometry::{self, Scan};
use crate::host_step;
use crate::trace::{Item, Trace};

fn unknown(what: &str, name: &str) -> PyErr {
    PyValueError::new_err(format!("there is no {what} {name:?}"))
}

pub fn record<'g>(
    trace: &'g Trace,
    operation: &str,
    arguments: &Bound<'_, PyTuple>,
) -> PyResult<Vec<Item<'g>>> {
    let g = trace.graph();
    /// The argument at a place: a plain value, or an item of some kind by its number.
    macro_rules! at {
        ($place:literal) => {
            arguments.get_item($place)?.extract()?
        };
        ($place:literal as $kind:ident) => {
            match trace.item(at!($place))? {
                Item::$kind(item) => item,
                _ => return Err(PyValueError::new_err(concat!("this needs a ", stringify!($kind)))),
            }
        };
    }
    let t = |place| trace.tensor(arguments.get_item(place)?.extract()?);
    let text = |place| arguments.get_item(place)?.extract::<String>();
    let boundary = |place| match text(place)?.as_str() {
        "constant" => Ok(Boundary::Zero),
        "edge" => Ok(Boundary::Clamp),
        "wrap" => Ok(Boundary::Wrap),
        other => Err(PyValueError::new_err(format!(
            "the mode must be constant, edge or wrap, not {other:?}"
        ))),
    };
    let precision = |place| match text(place)?.as_str() {
        "float32" => Ok(Precision::F32),
        "float64" => Ok(Precision::F64),
        other => Err(unknown("matrix of", other)),
    };
    let differences = |place| {
        geometry::grid(arguments.get_item(place)?.extract()?)
            .map(|grid| Differences::forward(&grid))
    };
    let matrices = |all: &[_]| Ok(all.iter().copied().map(Item::Matrix).collect());

    let tensor = match operation {
        "input" => g.input(&text(0)?, at!(1)),
        "full" => g.full(at!(0), at!(1)),
        "table" => {
            g.table(arguments.get_item(0)?.extract::<PyReadonlyArray3<'_, f32>>()?.as_array())
        }
        "indices" => g.indices(at!(0), at!(1)),
        "output" => {
            g.output(&text(0)?, t(1)?);
            return Ok(Vec::new());
        }

        "named" => t(0)?.named(&text(1)?),
        "neg" => -t(0)?,
        "abs" => t(0)?.abs(),
        "sqrt" => t(0)?.sqrt(),
        "exp" => t(0)?.exp(),
        "ln" => t(0)?.ln(),
        "sin" => t(0)?.sin(),
        "cos" => t(0)?.cos(),
        "sign" => t(0)?.sign(),
        "powf" => t(0)?.powf(t(1)?),
        "atan" => t(0)?.atan(),
        "add" => t(0)? + t(1)?,
        "sub" => t(0)? - t(1)?,
        "mul" => t(0)? * t(1)?,
        "div" => t(0)? / t(1)?,
        "div_or_zero" => t(0)?.div_or_zero(t(1)?),
        "min" => t(0)?.min(t(1)?),
        "max" => t(0)?.max(t(1)?),
        "less" => t(0)?.less(t(1)?),
        "less_or_equal" => t(0)?.less_or_equal(t(1)?),
        "equal" => t(0)?.equal(t(1)?),
        "choose" => t(0)?.choose(t(1)?, t(2)?),

        "broadcast" => t(0)?.broadcast(at!(1)),
        "shift" => t(0)?.shift(at!(1), at!(2), boundary(3)?),
        "pad" => t(0)?.pad(at!(1), at!(2), boundary(3)?),
        "every" => t(0)?.every(at!(1), at!(2)..at!(3), at!(4)),
        "flip" => t(0)?.flip(at!(1)),
        "sum" => t(0)?.sum(),
        "sum_along" => t(0)?.sum_along(at!(1)),
        "maximum" => t(0)?.maximum(),
        "sort" => t(0)?.sort(at!(1)),
        "ranks" => t(0)?.ranks(at!(1)),
        "median_along" => t(0)?.median_along(at!(1)),
        "median_filter" => t(0)?.median_filter(at!(1), at!(2)),
        "gather" => t(0)?.gather(at!(1), t(2)?),
        "convolve_rows" => {
            let taps: Vec<f32> = at!(1);
            let tap = |lag| taps.get((taps.len() / 2).checked_add_signed(lag)?).copied();
            t(0)?.convolve_rows(|lag| tap(lag).unwrap_or(0.0))
        }
        "custom" => {
            let kernel = arguments.get_item(0)?.cast_into::<Kernel>()?;
            let operands = (1..arguments.len()).map(t).collect::<PyResult<Vec<_>>>()?;
            g.custom(&kernel.get().reporting_to(&trace.callbacks), &operands)
        }
        "host_step" => {
            let operands = (1..arguments.len()).map(t).collect::<PyResult<Vec<_>>>()?;
            g.host_step(
                &host_step::calling(arguments.get_item(0)?.unbind(), &trace.callbacks),
                &operands,
            )
        }

        "report" | "stop_if" => {
            let iteration = at!(0 as Iteration);
            let (name, scalar) = (text(1)?, t(2)?);
            match iteration.borrow_mut().as_mut() {
                Some(own) if operation == "report" => own.report(&name, scalar),
                Some(own) => own.stop_if(scalar),
                None => return Err(PyValueError::new_err("this iteration's loop has ended")),
            }
            return Ok(Vec::new());
        }
        "trip" => return Ok(vec![Item::Trip(g.trip())]),
        "subset_trip" => return Ok(vec![Item::Trip(at!(0 as Projector).trip())]),
        "trip_index" => at!(0 as Trip).index(),
        "trip_select" => at!(0 as Trip).select(t(1)?),
        "snapshot" => at!(0 as Trip).snapshot(t(1)?, t(2)?),

        "image_gradient" => return Ok(differences(1)?.gradient(t(0)?).map(Item::Tensor).into()),
        "divergence" => differences(3)?.divergence([t(0)?, t(1)?, t(2)?]),
        "denoise_tv" => differences(3)?.denoise(t(0)?, t(1)?, at!(2)),

        "projector" => {
            let (scan, grid) =
                (arguments.get_item(0)?.cast_into::<Scan>()?, geometry::grid(at!(1))?);
            let (name, models) = (text(2)?, [Model::Direct, Model::Fourier, Model::Resampled]);
            let model = models.into_iter().find(|model| model.name() == name);
            let model = model.ok_or_else(|| unknown("projector", &name))?;
            let projector = g.projector(&scan.get().scan, &grid).with_model(model).raise()?;
            return Ok(vec![Item::Projector(projector)]);
        }
        "forward" => at!(0 as Projector).forward(t(1)?),
        "adjoint" => at!(0 as Projector).adjoint(t(1)?),
        "back" => at!(0 as Projector).back(t(1)?),
        "weighted_back" => at!(0 as Projector).weighted_back(t(1)?),
        // A second argument only tells a batch's trace on which axis the problems lie.
        "row_sums" => at!(0 as Projector).row_sums(),
        "column_sums" => at!(0 as Projector).column_sums(),
        "select" => at!(0 as Projector).select(t(1)?),
        "assign" => at!(0 as Projector).assign(t(1)?, t(2)?),
        "filled_views" => at!(0 as Projector).filled_views(),
        "subset_index" => at!(0 as Projector).subset_index(),
        "fbp" => {
            let fbp = Fbp::default().filter(text(2)?.parse().raise()?).pad(at!(3));
            fbp.reconstruct(&at!(0 as Projector), t(1)?).raise()?
        }

        "columns_as_planes" => at!(0 as Matrix).columns_as_planes(at!(1)),
        "planes_as_columns" => return matrices(&[t(0)?.planes_as_columns(precision(1)?)]),
        "normal_matrix" => return matrices(&[at!(0 as Projector).normal_matrix(precision(1)?)]),
        "identity" => return matrices(&[g.identity(at!(0), precision(1)?)]),
        "transposed" => return matrices(&[at!(0 as Matrix).transposed()]),
        "diagonal" => return matrices(&[at!(0 as Matrix).diagonal()]),
        "add_diagonal" => return matrices(&[at!(0 as Matrix).add_diagonal(t(1)?)]),
        "add_scaled" => return matrices(&[at!(0 as Matrix).add_scaled(t(1)?, at!(2 as Matrix))]),
        "product" => return matrices(&[at!(0 as Matrix) * at!(1 as Matrix)]),
        "eigenvalues" => return matrices(&[at!(0 as Matrix).eigenvalues()]),
        "eigen" => {
            let eigen = at!(0 as Matrix).eigen();
            return matrices(&[eigen.values, eigen.vectors]);
        }
        "cholesky" => return Ok(vec![Item::Cholesky(at!(0 as Matrix).cholesky())]),
        "cholesky_solve" => return matrices(&[at!(0 as Cholesky).solve(at!(1 as Matrix))]),
        "inverse" => return matrices(&[at!(0 as Cholesky).inverse()]),
        "lower" => return matrices(&[at!(0 as Cholesky).lower()]),
        "lu" => return Ok(vec![Item::Lu(at!(0 as Matrix).lu())]),
        "lu_solve" => return matrices(&[at!(0 as Lu).solve(at!(1 as Matrix))]),
        "lu_solve_transposed" => {
            return matrices(&[at!(0 as Lu).solve_transposed(at!(1 as Matrix))]);
        }
        other => return Err(unknown("operation", other)),
    };
    Ok(vec![Item::Tensor(tensor)])
}
