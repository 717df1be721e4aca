//! How a scan's spectrum collapses as its angular range shrinks. It draws `spectrum.svg`.
//!
//! Each eigenvalue of the normal matrix says how well the scan sees one pattern of voxels. Every
//! scan here has as many views, so only the missing directions tell them apart.

use sinograph::{Angle, Bindings, Detector, Device, Graph, Grid, Options, Precision, Scan};
use sinograph::{compile, ndarray::Array3};

const SIDE: usize = 32;
const VOXELS: usize = SIDE * SIDE;
const RANGES: [(f64, &str); 5] = [
    (180.0, "#0072b2"),
    (120.0, "#009e73"),
    (90.0, "#e69f00"),
    (60.0, "#d55e00"),
    (30.0, "#cc79a7"),
];
const DECADES: usize = 12;

/// In descending order, over the largest.
fn eigenvalues(device: &Device, degrees: f64) -> sinograph::Result<Vec<f32>> {
    let detector = Detector::new(1, 3 * SIDE / 2, [1.0; 2]);
    let scan = Scan::parallel(detector, Angle::degrees(degrees).split(90))?;
    let g = Graph::new();
    let a = g.projector(&scan, &Grid::new([1, SIDE, SIDE], [1.0; 3])?);
    let values = a.normal_matrix(Precision::F64).eigenvalues().columns_as_planes([1, VOXELS]);
    g.output("values", values / values.maximum());

    let (plan, mut values) =
        (compile(&g, &device.target()?, &Options::default())?, Array3::zeros(values.shape()));
    device.load(&plan)?.run_with(Bindings::new().output("values", &mut values))?;
    Ok(values.into_raw_vec_and_offset().0.into_iter().rev().collect())
}

/// The plot's place for an eigenvalue, by its rank and its decades below the largest.
fn place(rank: usize, decades: f32) -> [f32; 2] {
    [70.0 + 480.0 * rank as f32 / VOXELS as f32, 20.0 + 300.0 * decades / DECADES as f32]
}

fn text([x, y]: [f32; 2], style: &str, words: &str) -> String {
    format!("<text x='{x}' y='{y}' {style}>{words}</text>\n")
}

fn axes() -> String {
    let mut svg = String::new();
    for decades in (0..=DECADES).step_by(2) {
        let [x, y] = place(0, decades as f32);
        svg += &format!("<path d='M{x} {y}h480' stroke='#ddd'/>\n");
        svg += &text([x - 6.0, y + 4.0], "text-anchor='end'", &format!("1e{}", -(decades as i32)));
    }
    for rank in (0..=VOXELS).step_by(VOXELS / 4) {
        svg += &text([place(rank, 0.0)[0], 338.0], "text-anchor='middle'", &rank.to_string());
    }
    let upright = "text-anchor='middle' transform='rotate(-90)'";
    svg + &text([310.0, 358.0], "text-anchor='middle'", "rank")
        + &text([-170.0, 18.0], upright, "eigenvalue over the largest")
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, mut svg) = (Device::auto(), axes());
    for (line, (degrees, color)) in RANGES.into_iter().enumerate() {
        let decades = eigenvalues(&device, degrees)?.into_iter().map(|value| -value.log10());
        let decades = Vec::from_iter(decades.take_while(|&below| below <= DECADES as f32));
        let points = decades.iter().enumerate().map(|(rank, &below)| place(rank, below));
        let points: String = points.step_by(3).map(|[x, y]| format!("{x:.1},{y:.1} ")).collect();
        svg += &format!(
            "<polyline points='{points}' fill='none' stroke='{color}' stroke-width='2'/>\n"
        );
        let legend = [90.0, 238.0 + 18.0 * line as f32];
        svg += &text(legend, &format!("fill='{color}'"), &format!("{degrees} degrees"));

        let seen = decades.iter().filter(|&&below| below < 3.0).count();
        println!("{degrees} degrees: {seen} of {VOXELS} eigenvalues are above 1e-3 of the largest");
    }
    let page = "xmlns='http://www.w3.org/2000/svg' width='580' height='370'";
    let paper = "<rect width='100%' height='100%' fill='white'/>";
    let svg = format!("<svg {page} font-family='sans-serif' font-size='13'>{paper}\n{svg}</svg>\n");
    Ok(std::fs::write("spectrum.svg", svg)?)
}
