//! Where damped SIRT ends, without iterating. Its backprojector is not the forward projector's
//! transpose, so its matrix is not symmetric, and takes LU rather than Cholesky.

use sinograph::ndarray::Array3;
use sinograph::{
    Angle, Detector, Device, Graph, Options, Precision, Projector, Result, Scan, Tensor, compile,
};

const SIDE: usize = 24;
const VOXELS: usize = SIDE * SIDE;
const DAMPING: f32 = 0.01;

fn projector(g: &Graph, slices: usize) -> Result<Projector<'_>> {
    let detector = Detector::new(slices, SIDE, [1.0; 2]);
    let scan = Scan::parallel(detector, Angle::degrees(180.0).split(20))?;
    Ok(g.projector(&scan, &scan.default_grid()?))
}

fn update<'g>(a: &Projector<'g>, misfit: Tensor<'g>) -> Tensor<'g> {
    a.back(misfit.div_or_zero(a.row_sums())).div_or_zero(a.column_sums())
}

fn main() -> Result<()> {
    let g = Graph::new();
    // A stack with one lit voxel in each slice gives a linear operation's matrix, column by column.
    let lit = g.identity(VOXELS, Precision::F32).columns_as_planes([SIDE; 2]);
    let stack = projector(&g, VOXELS)?;
    let matrix = update(&stack, stack.forward(lit)).planes_as_columns(Precision::F64);
    let lu = matrix.add_diagonal(DAMPING).lu();

    let a = projector(&g, 8)?;
    let b = a.forward(g.input("truth", a.domain()));
    let limit = lu.solve(update(&a, b).planes_as_columns(Precision::F64));
    let limit = limit.columns_as_planes([SIDE; 2]);
    let iterated =
        g.repeat(1500, g.zeros(a.domain()), |x| x + update(&a, b - a.forward(x)) - DAMPING * x);
    g.output("gap", (iterated - limit).norm() / limit.norm());

    // The transposed solve gives a row instead: the weights of the true voxels in the middle one.
    let middle = (VOXELS + SIDE) / 2;
    let middle = lit.crop(0, middle..middle + 1);
    let row = lu.solve_transposed(middle.planes_as_columns(Precision::F64));
    let weights = (matrix.transposed() * row).columns_as_planes([SIDE; 2]);
    g.output("own", weights.dot(middle));

    let truth = Array3::from_shape_fn(a.domain(), |(z, y, x)| {
        f32::from(y.abs_diff(11).pow(2) + x.abs_diff(13).pow(2) < 20 + 5 * z)
    });
    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    let outputs = device.load(&plan)?.run([("truth", truth)])?;
    let [gap, own] = ["gap", "own"].map(|name| outputs[name][[0; 3]]);
    println!(
        "1,500 iterations end {gap:.1e} from the solve, and the middle voxel keeps {:.0}% of itself",
        100.0 * own
    );
    Ok(())
}
