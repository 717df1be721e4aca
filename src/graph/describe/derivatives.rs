//! Each operation's rule for reverse-mode differentiation. A cotangent is the gradient of the final
//! scalar with respect to one value.
//!
//! Where a derivative would divide by zero it is taken as zero. So a value that `choose` or a clamp
//! has set aside cannot spoil the gradient with NaN.

use ndarray::Array3;

use crate::data::{SCALAR, Shape};
use crate::graph::{
    Arithmetic, Boundary, CustomKernel, LineRoutine, Lines, Op, Primitive, Projection, Reduction,
    Shared, Shift, Tensor,
};

impl Op {
    /// Whether its derivative in the operand at a place is zero, but at a few points.
    pub fn is_flat(&self, place: usize) -> bool {
        use Arithmetic::{Choose, Equal, Floor, Less, LessOrEqual, Sign};
        match self {
            Op::Map(arithmetic) => {
                matches!(
                    (arithmetic, place),
                    (Less | LessOrEqual | Equal | Sign | Floor, _) | (Choose, 0)
                )
            }
            Op::Primitive(Primitive::Lines(lines)) => lines.routine == LineRoutine::Ranks,
            _ => false,
        }
    }

    /// Whether it is linear in the operands that vary, given which of the others are zeros.
    pub fn is_linear(&self, varies: &[bool], is_zero: &[bool]) -> bool {
        use Arithmetic::{Add, Choose, Copy, Div, DivOrZero, Mul, Neg, Sub};
        let adds = |place: usize| varies[place] || is_zero[place];
        match self {
            Op::Map(Copy | Neg) | Op::Shift(_) | Op::Select(_) | Op::Project(_) => true,
            Op::Map(Add | Sub) | Op::Assign(_) => adds(0) && adds(1),
            Op::Map(Mul) => !(varies[0] && varies[1]),
            Op::Map(Div | DivOrZero) => !varies[1],
            Op::Map(Choose) => !varies[0] && adds(1) && adds(2),
            Op::Reduce(reduction, _) => *reduction == Reduction::Sum,
            Op::Primitive(Primitive::Filter(_)) => true,
            Op::Primitive(Primitive::Lines(lines)) => match lines.routine {
                LineRoutine::Gather | LineRoutine::Scatter | LineRoutine::Resample { .. } => {
                    !varies[1]
                }
                LineRoutine::Sort | LineRoutine::Ranks | LineRoutine::Median(_) => false,
            },
            Op::Map(_) | Op::Primitive(Primitive::Custom(_) | Primitive::Host(_)) => false,
            Op::Dense(..) | Op::Second(_) => false,
            Op::Input(_) | Op::Constant(_) | Op::Table(_) | Op::Coordinate(_) => false,
            Op::Counter | Op::Carried | Op::Send(_) | Op::Receive(_) => false,
        }
    }

    /// The cotangent of the operand at a place: what it has `so_far`, and its share of the result's.
    /// An operation without a rule says what to do instead.
    pub fn pull_back<'g>(
        &self,
        place: usize,
        operands: &[Tensor<'g>],
        [result, cotangent]: [Tensor<'g>; 2],
        so_far: Option<Tensor<'g>>,
    ) -> Result<Tensor<'g>, &'static str> {
        let (g, x, shape) = (result.graph(), operands[0], operands[place].shape());
        let share = match self {
            Op::Map(arithmetic) => elementwise(*arithmetic, place, operands, result, cotangent),
            Op::Shift(shift) => shifted_back(*shift, cotangent),
            Op::Reduce(Reduction::Sum, _) => cotangent.filling(shape),
            Op::Reduce(Reduction::Maximum, _) => {
                // Not the result: in a loop that is saved, while `x` may be computed again.
                let is_greatest = x.equal(x.greatest());
                is_greatest * (cotangent / is_greatest.sum())
            }
            // Only the subset's views are touched.
            Op::Select(subsets) => {
                let (whole, counter) = (so_far.unwrap_or_else(|| g.zeros(shape)), operands[1]);
                let sum = g.define(self.clone(), &[whole, counter], result.shape()) + cotangent;
                return Ok(g.define(Op::Assign(subsets.clone()), &[whole, sum, counter], shape));
            }
            Op::Assign(_) if place == 0 => g.define(
                self.clone(),
                &[cotangent, g.zeros(operands[1].shape()), operands[2]],
                shape,
            ),
            Op::Assign(subsets) => {
                g.define(Op::Select(subsets.clone()), &[cotangent, operands[2]], shape)
            }
            Op::Project(own) => {
                let transposed =
                    Projection { direction: own.direction.transposed(), ..own.clone() };
                g.define(Op::Project(transposed), &[&[cotangent], &operands[1..]].concat(), shape)
            }
            Op::Primitive(Primitive::Filter(taps)) => {
                let reversed = Shared(taps.iter().rev().copied().collect());
                g.define(Op::Primitive(Primitive::Filter(reversed)), &[cotangent], shape)
            }
            &Op::Primitive(Primitive::Lines(lines)) => {
                along_lines(lines, place, operands, cotangent)
            }
            Op::Primitive(Primitive::Custom(kernel)) => custom(kernel, place, operands, cotangent)?,
            Op::Primitive(Primitive::Host(_)) => return Err("say it with the DSL's operations"),
            Op::Dense(..) | Op::Second(_) => return Err("use an iterative method in its place"),
            Op::Send(_) | Op::Receive(_) => unreachable!("only the compiler adds these"),
            Op::Input(_)
            | Op::Constant(_)
            | Op::Table(_)
            | Op::Coordinate(_)
            | Op::Counter
            | Op::Carried => {
                unreachable!("these have no operands")
            }
        };
        let share = summed_to(shape, share);
        Ok(so_far.map_or(share, |sum| sum + share))
    }
}

/// The transpose of broadcasting.
fn summed_to(shape: Shape, terms: Tensor<'_>) -> Tensor<'_> {
    if shape == SCALAR && terms.shape() != SCALAR {
        return terms.sum();
    }
    (0..3).filter(|&axis| shape[axis] < terms.shape()[axis]).fold(terms, Tensor::sum_along)
}

fn elementwise<'g>(
    arithmetic: Arithmetic,
    place: usize,
    operands: &[Tensor<'g>],
    result: Tensor<'g>,
    cotangent: Tensor<'g>,
) -> Tensor<'g> {
    use Arithmetic::*;
    let (a, b) = (operands[0], operands[operands.len() - 1]);
    // A tie gives each half.
    let lead = |low: Tensor<'g>, high| 0.5 * (low.less(high) + low.less_or_equal(high));
    match (arithmetic, place) {
        (Copy | Add, _) | (Sub, 0) => cotangent,
        (Neg | Sub, _) => -cotangent,
        (Abs, _) => cotangent * a.sign(),
        (Sqrt, _) => (0.5 * cotangent).div_or_zero(result),
        (Exp, _) => cotangent * result,
        (Ln, _) => cotangent.div_or_zero(a),
        (Sin, _) => cotangent * a.cos(),
        (Cos, _) => -cotangent * a.sin(),
        (Atan, _) => cotangent / (1.0 + a * a),
        (Mul, _) => cotangent * operands[1 - place],
        (Div | DivOrZero, 0) => cotangent.div_or_zero(b),
        (Div | DivOrZero, _) => -cotangent.div_or_zero(b) * a.div_or_zero(b),
        (Pow, 0) => {
            let is_pole = a.equal(0.0) * b.less(1.0);
            cotangent * b * is_pole.choose(0.0, a.powf(b - 1.0))
        }
        (Pow, _) => cotangent * a.choose(result * a.ln(), 0.0),
        (Min, 0) | (Max, 1) => cotangent * lead(a, b),
        (Min | Max, _) => cotangent * lead(b, a),
        (Choose, 1) => a.choose(cotangent, 0.0),
        (Choose, _) => a.choose(0.0, cotangent),
        (Less | LessOrEqual | Equal | Sign | Floor, _) => unreachable!("these are flat"),
    }
}

/// The transpose of a shift.
fn shifted_back(shift: Shift, cotangent: Tensor<'_>) -> Tensor<'_> {
    let Shift { axis, extent, step, per, by, boundary, .. } = shift;
    // First the cotangent for each index of the operand from `by` on, inside it or not.
    let mut spread = cotangent;
    if per > 1 {
        let length = spread.shape()[axis];
        let nth = |by| Shift { step: per, ..Shift::new(axis, length, by, Boundary::Zero) };
        spread = (0..per as isize).map(|by| spread.resized(nth(by), length.div_ceil(per))).sum();
    }
    let count = spread.shape()[axis];
    if step > 1 && count > 1 {
        let (length, repeat) =
            ((count - 1) * step + 1, Shift::new(axis, count, 0, Boundary::Clamp));
        let is_taken = along(cotangent, axis, length, |index| f32::from(index % step == 0));
        spread = is_taken.choose(spread.resized(Shift { per: step, ..repeat }, length), 0.0);
    }

    let (length, end) = (spread.shape()[axis] as isize, extent as isize);
    let placed = |part, first: isize| {
        let shift = Shift::new(axis, Tensor::shape(part)[axis], -first, Boundary::Zero);
        part.resized(shift, extent)
    };
    let (before, after) = ((-by).clamp(0, length), (by + length - end).clamp(0, length));
    let sides = [(0..before, 0, end), (length - after..length, end - 1, -end)];
    let outside = sides.into_iter().filter(|(range, ..)| !range.is_empty());
    outside.fold(placed(spread, by), |sum, (range, edge, turn)| match boundary {
        Boundary::Zero => sum,
        Boundary::Wrap => sum + placed(spread, by + turn),
        Boundary::Clamp => {
            let beyond = spread.crop(axis, range.start as usize..range.end as usize);
            sum + placed(beyond.sum_along(axis), edge)
        }
    })
}

/// A table along one axis, in the graph of some tensor.
fn along(of: Tensor<'_>, axis: usize, length: usize, number: impl Fn(usize) -> f32) -> Tensor<'_> {
    let mut shape = SCALAR;
    shape[axis] = length;
    of.graph().table(Array3::from_shape_fn(shape, |(i, j, k)| number(i + j + k)).view())
}

fn along_lines<'g>(
    Lines { axis, routine }: Lines,
    place: usize,
    operands: &[Tensor<'g>],
    cotangent: Tensor<'g>,
) -> Tensor<'g> {
    let (x, positions) = (operands[0], operands[operands.len() - 1]);
    let (mut shape, extent) = (cotangent.shape(), x.shape()[axis]);
    shape[axis] = extent;
    let scatter = |to| cotangent.by_lines(axis, LineRoutine::Scatter, &[cotangent, to], shape);
    // Beyond the ends both are the same element.
    let slope = |line: Tensor<'g>| {
        let below = positions.map(Arithmetic::Floor, &[]);
        line.gather(axis, below + 1.0) - line.gather(axis, below)
    };
    match (routine, place) {
        (LineRoutine::Sort, _) => cotangent.gather(axis, x.ranks(axis)),
        (LineRoutine::Median(width), _) => scatter(places_of_medians(x, axis, width)),
        (LineRoutine::Gather, 0) => scatter(positions),
        (LineRoutine::Gather, _) => cotangent * slope(x),
        (LineRoutine::Scatter, 0) => cotangent.gather(axis, positions),
        (LineRoutine::Scatter, _) => x * slope(cotangent),
        // Its other operand is the geometry.
        (LineRoutine::Resample { transposed }, _) => {
            let routine = LineRoutine::Resample { transposed: !transposed };
            cotangent.by_lines(axis, routine, &[cotangent, positions], shape)
        }
        (LineRoutine::Ranks, _) => unreachable!("it is flat"),
    }
}

/// For each element, the index that a median filter takes it from.
fn places_of_medians(x: Tensor<'_>, axis: usize, width: usize) -> Tensor<'_> {
    let (extent, medians) = (x.shape()[axis], x.median_filter(axis, width));
    let mirrored = along(x, axis, extent + width - 1, |index| {
        let index = (index + 2 * extent * width - width / 2) % (2 * extent);
        index.min(2 * extent - 1 - index) as f32
    });
    let padded = x.gather(axis, mirrored);
    (0..width).fold(x.graph().scalar(0.0), |found, first| {
        let [numbers, places] = [padded, mirrored].map(|all| all.crop(axis, first..first + extent));
        numbers.equal(medians).choose(places, found)
    })
}

fn custom<'g>(
    kernel: &CustomKernel,
    place: usize,
    operands: &[Tensor<'g>],
    cotangent: Tensor<'g>,
) -> Result<Tensor<'g>, &'static str> {
    let rule = kernel.gradients.get(&place).ok_or("give the kernel a rule for this operand")?;
    // The rule gets the scalars as scalars too.
    let given =
        operands.iter().enumerate().map(|(place, &operand)| match kernel.spread.contains(&place) {
            true => (0..3).fold(operand, |own, axis| own.crop(axis, 0..1)),
            false => operand,
        });
    Ok(cotangent.graph().custom(rule, &Vec::from_iter([cotangent].into_iter().chain(given))))
}
