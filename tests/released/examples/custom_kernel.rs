//! A kernel of your own: a median of three along each detector row, which takes out hot pixels
//! before FBP.

use sinograph::algorithms::Fbp;
use sinograph::ndarray::{Array3, ArrayView3, ArrayViewMut3};
use sinograph::{Angle, CustomKernel, Detector, Device, Graph, Options, Result, Scan, compile};

const CUDA: &str = r#"
extern "C" __global__ void median(float* out, const float* in, int n0, int n1, int n2) {
    const int k = blockIdx.x * blockDim.x + threadIdx.x;
    const int j = blockIdx.y * blockDim.y + threadIdx.y;
    const int i = blockIdx.z * blockDim.z + threadIdx.z;
    if (i >= n0 || j >= n1 || k >= n2) return;
    const long long row = (1LL * i * n1 + j) * n2;
    const float a = in[row + max(k - 1, 0)], b = in[row + k], c = in[row + min(k + 1, n2 - 1)];
    out[row + k] = fmaxf(fminf(a, b), fminf(fmaxf(a, b), c));
}"#;

fn on_the_cpu(operands: &[ArrayView3<'_, f32>], mut out: ArrayViewMut3<'_, f32>) {
    let last = out.dim().2 - 1;
    for ((i, j, k), out) in out.indexed_iter_mut() {
        let [a, b, c] = [k.saturating_sub(1), k, last.min(k + 1)].map(|k| operands[0][[i, j, k]]);
        *out = a.min(b).max(a.max(b).min(c));
    }
}

fn main() -> Result<()> {
    // SAFETY: a thread outside the arrays returns, and the others clamp their neighbours' indices.
    let median = unsafe { CustomKernel::new("median", 1, CUDA, on_the_cpu) };

    let scan = Scan::parallel(Detector::new(4, 64, [1.0; 2]), Angle::degrees(180.0).split(90))?;
    let g = Graph::new();
    let a = g.projector(&scan, &scan.default_grid()?);
    let b = g.input("projections", a.range());
    for (name, b) in [("plain", b), ("filtered", g.custom(&median, &[b]))] {
        g.output(name, Fbp::default().reconstruct(&a, b)?.abs().maximum());
    }

    let device = Device::auto();
    let plan = compile(&g, &device.target()?, &Options::default())?;
    let hot_pixel = Array3::from_shape_fn(scan.shape(), |(_, _, column)| f32::from(column == 40));
    let rings = device.load(&plan)?.run([("projections", hot_pixel)])?;
    let [plain, filtered] = ["plain", "filtered"].map(|name| rings[name][[0; 3]]);
    println!("{plan}\nthe ring's peak is {plain:.3}/mm, and {filtered:.3}/mm after the median");
    Ok(())
}
