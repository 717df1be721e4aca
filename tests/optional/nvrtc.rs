//! The generated CUDA compiles, which takes NVRTC but no GPU.

use std::collections::BTreeSet;

use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use rayon::prelude::*;
use sinograph::algorithms::{AsdPocs, Metric, Problem, Sart, correct};
use sinograph::{
    Boundary, Device, DeviceKind, Graph, Job, Model, Options, Precision, Recipe, Target, Tensor,
    compile,
};

use crate::support::geometries::{all, cone, cubes, helices, parallel, rolled};
use crate::support::{add_fbp, half_turn_folder, noise, plan_of, save_counts};

pub fn is_available() -> bool {
    Device::cuda_libraries()
        .iter()
        .any(|library| library.name == "NVRTC" && library.version.is_ok())
}

pub fn every_kind_of_kernel_compiles() {
    let mut sources = BTreeSet::from([include_str!("../../kernels/strided.cu").to_owned()]);
    let huge = ("64-bit offsets", cone([2048; 3]), cubes([2048; 3], 1.0));
    for (name, scan, grid) in all().into_iter().chain([huge]) {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let b = g.input("b", a.range());
        g.output(
            "sart",
            Sart::new(2).subset_size(2).solve(&Problem::new(&a, b)).unwrap() + a.adjoint(b),
        );
        add_fbp(name, &a, b);
        g.output("splat", g.transpose(a.range(), |b| a.weighted_back(b), a.adjoint(b)));
        sources.extend(plan_of(&g).cuda_sources());
    }
    for (_, scan, grid) in helices() {
        let g = Graph::new();
        let a = g.projector(&scan, &grid);
        let back = |b| a.helical_back(b, Some(b)).unwrap();
        g.output("b", g.transpose(a.range(), back, back(g.input("in", a.range()))));
        sources.extend(plan_of(&g).cuda_sources());
    }
    let others = [
        (parallel([40, 70, 2048]), cubes([70, 2048, 2800], 1.0), Model::Fourier),
        (parallel([5, 1, 19]), cubes([1, 15, 17], 1.0), Model::Fourier),
        (rolled(&cone([9, 512, 1500]), 1.0), cubes([512, 400, 400], 1.0), Model::Resampled),
    ];
    for (scan, grid, model) in others {
        let g = Graph::new();
        let a = g.projector(&scan, &grid).with_model(model).unwrap();
        let b = g.input("b", a.range());
        g.output("sart", Sart::new(2).solve(&Problem::new(&a, b)).unwrap() + a.adjoint(b));
        sources.extend(plan_of(&g).cuda_sources());
    }
    assert!(sources.iter().any(|source| source.contains("add_shadows")));
    let g = Graph::new();
    let x = g.input("x", [9, 70, 5000]);
    let corrected = correct(x, x.abs().exp(), g.scalar(f32::NEG_INFINITY));
    g.output(
        "y",
        corrected.line_integrals.min(x.norm()).less_or_equal(x.maximum()).convolve_rows(|_| 1.0)
            + corrected.mended,
    );
    sources.extend(plan_of(&g).cuda_sources());

    let g = Graph::new();
    let x = g.input("x", [40, 50, 60]);
    let stencil =
        x.shift(0, 1, Boundary::Wrap) + x.shift(1, -1, Boundary::Zero).shift(2, 2, Boundary::Clamp);
    [stencil, stencil.sum(), stencil.maximum(), -stencil.sum_along(1), x.abs().every(2, 1..60, 3)]
        .iter()
        .enumerate()
        .for_each(|(index, &output)| g.output(&index.to_string(), output));
    sources.extend(plan_of(&g).cuda_sources());

    let g = Graph::new();
    let a = g.projector(&cone([16; 3]), &cubes([16; 3], 1.0));
    let problem = Problem::new(&a, g.input("b", a.range()))
        .metrics(Metric::ALL.iter().copied())
        .tolerance(0.1);
    g.output("x", AsdPocs::new(Sart::new(2)).adaptive(None).solve(&problem).unwrap().sin().atan());
    sources.extend(plan_of(&g).cuda_sources());
    // And in ragged tiles.
    let target = Target::new(DeviceKind::Cuda, 0).with_budgets([30 << 10, 19 << 10]);
    sources.extend(compile(&g, &target, &Options::default()).unwrap().cuda_sources());
    // And in shards, whose kernels cut and join messages.
    let target = target.with_budgets([u64::MAX; 2]);
    sources.extend(compile(&g, &target, &Options::default()).unwrap().cuda_sources());

    let g = Graph::new();
    for (axis, length) in [(0, 9001), (1, 1800), (2, 5)] {
        let x =
            g.input(&format!("x{axis}"), [0, 1, 2].map(|own| if own == axis { length } else { 3 }));
        let smooth = x.sort(axis).median_filter(axis, [127, 11, 1][axis]);
        g.output(&axis.to_string(), smooth.gather(axis, x.ranks(axis)));
        let flips = |x| g.repeat(3, x, |x: Tensor<'_>| x.flip(axis).abs().powf(x.cos())).sum();
        g.output(&format!("gradient {axis}"), g.gradient(x, flips).1);
    }
    sources.extend(plan_of(&g).cuda_sources());

    // And slab by slab, from counts.
    let folder = half_turn_folder(&noise([40, 30, 20], 1));
    save_counts(folder.path().join("b.npy"), &noise([40, 30, 20], 1).mapv(|number| 9.0 + number));
    let options =
        [("device", "cuda"), ("memory_budget", "60KiB"), ("white_level", "10"), ("mend", "0.2")];
    let recipe =
        options.iter().try_fold(Recipe::new(), |recipe, (name, text)| recipe.with(name, text));
    let plan = Job::open(folder.path(), &recipe.unwrap()).unwrap().plan().unwrap();
    assert!(plan.summary().contains("slab by slab,") && plan.to_string().contains("of u16"));
    sources.extend(plan.cuda_sources());

    for (precision, rows) in [(Precision::F32, 1), (Precision::F64, 3)] {
        let g = Graph::new();
        let scan = if rows == 1 { cone([40, 1, 50]) } else { parallel([40, rows, 50]) };
        let normal = g.projector(&scan, &cubes([rows, 33, 35], 1.0)).normal_matrix(precision);
        let cholesky = normal.add_diagonal(1.0).cholesky();
        let planes = (cholesky.inverse() - cholesky.lower()).diagonal().columns_as_planes([33, 35]);
        g.output("x", planes.planes_as_columns(precision).columns_as_planes([35, 33]));
        sources.extend(plan_of(&g).cuda_sources());
    }

    // Each template for every architecture, and the other kernels for one each. They are real ones,
    // so that the assembler runs too.
    const ARCHITECTURES: [&str; 7] =
        ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"];
    let (mut templates, mut jobs) = (BTreeSet::new(), Vec::new());
    for (source, own) in sources.iter().zip(ARCHITECTURES.iter().cycle()) {
        let template = source.split("INLINE void run").last().unwrap().split("extern").next();
        let is_new = templates.insert(template);
        jobs.extend(
            ARCHITECTURES
                .iter()
                .filter(|&other| is_new || other == own)
                .map(|&other| (source, other)),
        );
    }
    jobs.par_iter().for_each(|&(source, architecture)| {
        let options = CompileOptions {
            arch: Some(architecture),
            options: vec!["--std=c++17".into()],
            ..Default::default()
        };
        let ptx = compile_ptx_with_opts(source, options)
            .unwrap_or_else(|error| panic!("{architecture}: {error}\n{source}"));
        // NVRTC 13.0 can take a small negative offset for one just under 2^32 floats.
        let (ptx, wrong) = (ptx.to_src(), (4 << 32) - (1 << 28)..4_u64 << 32);
        let sums = ptx.lines().filter(|line| line.contains("add.s64") || line.contains(".global"));
        let mut numbers = sums
            .flat_map(|line| line.split(|own: char| !own.is_ascii_digit()))
            .flat_map(str::parse::<u64>);
        let is_small = source.starts_with("typedef int");
        assert!(!(is_small && numbers.any(|number| wrong.contains(&number))), "{source}");
    });
}
