//! An operator's norm, by the power method.

use crate::{Carried, Graph, Shape, Tensor};

/// The norm of a linear function on arrays of a `shape`: its largest singular value, as a scalar.
///
/// The function may return several tensors, as if they were stacked. Each iteration applies it and its
/// transpose once. The estimate rises toward the norm, so leave a step that is made from it a margin.
///
/// ```
/// use sinograph::algorithms::{Differences, operator_norm};
/// use sinograph::{Angle, Detector, Graph, Scan};
///
/// let scan = Scan::parallel(Detector::new(1, 32, [1.0; 2]), Angle::degrees(180.0).split(30))?;
/// let g = Graph::new();
/// let a = g.projector(&scan, &scan.default_grid()?);
/// let differences = Differences::forward(a.grid());
/// g.output("norm", operator_norm(&g, a.domain(), 20, |x| (a.forward(x), differences.gradient(x))));
/// # g.check()?;
/// # Ok::<(), sinograph::Error>(())
/// ```
#[track_caller]
pub fn operator_norm<'g, S: Carried<'g>>(
    g: &'g Graph,
    shape: Shape,
    iterations: usize,
    operator: impl FnOnce(Tensor<'g>) -> S,
) -> Tensor<'g> {
    // A projector is largest on smooth volumes and a difference on rough ones. Chirps have both.
    let chirp = |axis| {
        let index = g.indices(axis, shape[axis]);
        0.5 + (index * index * (1.6 / shape[axis] as f32) + 1.0).sin()
    };
    let start = (chirp(0) * chirp(1) * chirp(2), g.scalar(0.0));
    let (_, squared) = g.repeat(iterations.max(1), start, |(x, _)| {
        let (_, image) = g.gradient(x.div_or_zero(x.norm()), |x| {
            let mut sum = g.scalar(0.0);
            operator(x).map_tensors(&mut |part| {
                sum = sum + 0.5 * part.dot(part);
                part
            });
            sum
        });
        (image, image.norm())
    });
    squared.sqrt()
}
