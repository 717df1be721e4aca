//! What the compiler knows of each operation, in one place.
//!
//! The verifier, the passes, the checker and the dumps ask here. Every match names every operation,
//! so a new one does not compile until it is described. `derivatives` has the rules for gradients.

mod derivatives;

use std::fmt;

use super::{
    Arithmetic, Entries, Factorization, LineRoutine, Lines, Op, Primitive, Routine, Shift, spectra,
};
use crate::data::{Element, Order, SCALAR, Shape, elements};

pub(crate) struct Description {
    pub fusion: Fusion,
    /// For the first operand, the second, and all further ones.
    access: [[Access; 3]; 3],
    pub cuts: Cuts,
    pub layouts: Layouts,
    /// The time that one element of the result takes, counted in a backprojection's voxel updates.
    /// It is zero where moving the data takes longer than the arithmetic.
    pub cost: f64,
    /// Whether the result may overwrite an operand that is no longer needed.
    pub in_place: bool,
    /// Whether an operand of zeros gives a result of zeros.
    pub keeps_zero: bool,
}

/// How an operation shares a kernel with elementwise arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fusion {
    /// No kernel computes it: it is an input, a table or part of a loop.
    Given,
    /// It costs nothing, so each kernel that reads it computes it again.
    Repeated,
    /// It joins its reader's kernel. A stencil computes a cheap one again for each neighbour.
    Elementwise { is_cheap: bool },
    /// The arithmetic that makes its operand runs in its kernel, before it.
    TakesPrologue,
    /// It reads its operand from memory, and the arithmetic on its result runs in its kernel.
    TakesEpilogue,
    /// It has a kernel to itself. A schedule gives this text as the reason.
    Alone(&'static str),
    /// Its operand's kernel makes it too, or it is a copy of its operand on another device. A
    /// schedule gives this text as the reason for storing that.
    ByProduct(&'static str),
}

/// Which part of one axis of an operand is needed for a tile of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// The tile's indices along this axis of the result, or the only index of a broadcast axis.
    Along(usize),
    /// The tile's indices along the same axis, and up to this many on either side.
    Halo(usize),
    /// All of it.
    Whole,
    /// Indices that the operation's own data name: its shift, its subset or its geometry.
    Computed,
}

/// The axes along which a result may be cut into tiles. The last axis is never cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cuts {
    /// Into any tiles, so it can share those of the step before it.
    Any,
    /// Into slabs of slices, or blocks of views.
    Planes,
    /// Into bands of rows, each with all the planes.
    Rows,
    /// Into bands of rows, and each band into blocks of planes.
    Both,
    Never,
}

/// The axis orders in which an operation reads and writes memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layouts {
    /// Any will do, and it is fastest if the operands and the result agree.
    Agreeing,
    /// Any will do, and the result's need not agree with the operands'.
    Independent,
    /// It must read its operand in the first order, and writes fastest in the second.
    Native([Order; 2]),
    /// The operands and the result must be row-major.
    RowMajor,
}

const DENSE: &str = "dense linear algebra makes or reads it";

impl Description {
    pub fn access(&self, operand: usize) -> [Access; 3] {
        self.access[operand.min(2)]
    }
}

impl Op {
    /// `shape` is the result's.
    pub fn describe(&self, shape: Shape) -> Description {
        use Access::{Along, Computed, Halo, Whole};
        const SAME: [Access; 3] = [Along(0), Along(1), Along(2)];
        let pointwise = |fusion| Description {
            fusion,
            access: [SAME; 3],
            cuts: Cuts::Any,
            layouts: Layouts::Agreeing,
            cost: 0.0,
            in_place: true,
            keeps_zero: false,
        };
        match self {
            Op::Input(_) | Op::Table(_) | Op::Counter | Op::Carried => pointwise(Fusion::Given),
            Op::Constant(_) | Op::Coordinate(_) => pointwise(Fusion::Repeated),
            Op::Map(arithmetic) => {
                use Arithmetic::{Atan, Cos, Exp, Ln, Pow, Sin};
                let is_cheap = !matches!(arithmetic, Exp | Ln | Sin | Cos | Atan | Pow);
                pointwise(Fusion::Elementwise { is_cheap })
            }
            Op::Shift(shift) => Description {
                access: [[0, 1, 2]
                    .map(|axis| if axis == shift.axis { Computed } else { Along(axis) });
                    3],
                in_place: false,
                keeps_zero: true,
                ..pointwise(Fusion::Elementwise { is_cheap: true })
            },
            Op::Select(_) => Description {
                access: [[Computed, Along(1), Along(2)]; 3],
                in_place: false,
                keeps_zero: true,
                ..pointwise(Fusion::Repeated)
            },
            Op::Assign(_) => Description {
                access: [SAME, [Computed, Along(1), Along(2)], SAME],
                cuts: Cuts::Planes,
                ..pointwise(Fusion::Alone("it is assigned to some planes of an array"))
            },
            // Where the result is a single row, each tile gives a partial total and those are
            // combined. Any other total must find all its terms in one tile.
            Op::Reduce(_, terms) => Description {
                access: [[0, 1, 2].map(|axis| if shape[axis] == 1 { Whole } else { Along(axis) });
                    3],
                cuts: match shape {
                    SCALAR => Cuts::Any,
                    [1, rows, _] if rows > 1 && terms[0] > 1 => Cuts::Rows,
                    _ => Cuts::Planes,
                },
                ..pointwise(Fusion::TakesPrologue)
            },
            Op::Project(projection) => {
                let forward = projection.direction.is_forward();
                Description {
                    fusion: Fusion::TakesEpilogue,
                    access: [[Computed, if forward { Whole } else { Computed }, Whole]; 3],
                    // A band of rows needs only the slab that its rays cross.
                    cuts: if forward { Cuts::Both } else { Cuts::Planes },
                    layouts: Layouts::Native(projection.orders()),
                    cost: projection.cost(),
                    in_place: false,
                    keeps_zero: true,
                }
            }
            Op::Primitive(Primitive::Filter(_)) => Description {
                fusion: Fusion::TakesPrologue,
                access: [[Along(0), Along(1), Whole]; 3],
                // A GPU filters rows in pairs, so a NaN in a row outside the band would spoil one
                // in it.
                cuts: Cuts::Planes,
                layouts: Layouts::Independent,
                cost: 16.0,
                in_place: false,
                keeps_zero: true,
            },
            // It stands next to a projector, and so takes that one's order.
            Op::Primitive(Primitive::Lines(
                lines @ Lines { routine: LineRoutine::Resample { .. }, .. },
            )) => Description {
                fusion: Fusion::Alone("a resampling of the rows makes or reads it"),
                access: [[Along(0), Along(1), Whole]; 3],
                cuts: Cuts::Planes,
                layouts: Layouts::Native([Order::RowsFastest; 2]),
                cost: lines.cost(),
                in_place: false,
                keeps_zero: true,
            },
            Op::Primitive(Primitive::Lines(lines)) => {
                let source =
                    [0, 1, 2].map(|axis| if axis == lines.axis { Whole } else { Along(axis) });
                Description {
                    fusion: Fusion::Alone("a sort, a median or a gather makes or reads it"),
                    access: [
                        source,
                        if lines.routine == LineRoutine::Scatter { source } else { SAME },
                        SAME,
                    ],
                    cuts: if lines.axis == 0 { Cuts::Rows } else { Cuts::Planes },
                    layouts: Layouts::RowMajor,
                    cost: lines.cost(),
                    in_place: false,
                    keeps_zero: false,
                }
            }
            Op::Primitive(Primitive::Custom(kernel)) => Description {
                fusion: Fusion::Alone("a custom kernel makes or reads it"),
                access: [[Halo(kernel.halo), Whole, Whole]; 3],
                cuts: Cuts::Planes,
                layouts: Layouts::RowMajor,
                cost: 16.0,
                in_place: false,
                keeps_zero: false,
            },
            Op::Primitive(Primitive::Host(_)) => Description {
                fusion: Fusion::Alone("a host step makes or reads it"),
                access: [[Whole; 3]; 3],
                cuts: Cuts::Never,
                layouts: Layouts::RowMajor,
                cost: 1000.0,
                in_place: false,
                keeps_zero: false,
            },
            Op::Dense(routine, precision) => {
                // A matrix's columns are its planes. The costs are for each row, as an H100 takes
                // them.
                let (all, own) = ([Whole; 3], [Along(0), Whole, Whole]);
                let (access, cuts, per_row) = match routine {
                    Routine::Entries(Entries::Transpose) => ([all; 3], Cuts::Planes, 0.0),
                    Routine::Entries(Entries::AddScaled) => ([own, own, all], Cuts::Planes, 0.0),
                    Routine::Entries(_) => ([own, all, all], Cuts::Planes, 0.0),
                    Routine::Normal(_) => ([all; 3], Cuts::Planes, 0.0014),
                    Routine::Product { .. } => ([all, own, all], Cuts::Planes, 0.04),
                    Routine::CholeskySolve | Routine::LuSolve { .. } => {
                        ([own, all, all], Cuts::Planes, 0.04)
                    }
                    Routine::Factor(Factorization::Eigen { .. }) => ([all; 3], Cuts::Never, 0.95),
                    Routine::Factor(_) => ([all; 3], Cuts::Never, 0.01),
                };
                Description {
                    fusion: Fusion::Alone(DENSE),
                    access,
                    cuts,
                    layouts: Layouts::RowMajor,
                    // An `f64` takes twice as long as an `f32`.
                    cost: per_row * (shape[1] * precision.bytes() / 4) as f64,
                    in_place: routine.updates(),
                    keeps_zero: false,
                }
            }
            Op::Second(_) => Description {
                access: [[Whole; 3]; 3],
                cuts: Cuts::Never,
                layouts: Layouts::RowMajor,
                in_place: false,
                ..pointwise(Fusion::ByProduct(DENSE))
            },
            Op::Send(_) | Op::Receive(_) => Description {
                in_place: false,
                ..pointwise(Fusion::ByProduct("another device needs it"))
            },
        }
    }

    /// The type of its result's elements.
    pub fn element(&self) -> Element {
        match self {
            Op::Dense(Routine::Entries(Entries::ToPlanes), _) => Element::F32,
            Op::Dense(_, precision) => precision.element(),
            Op::Second(element) => *element,
            Op::Input(_)
            | Op::Constant(_)
            | Op::Table(_)
            | Op::Coordinate(_)
            | Op::Counter
            | Op::Carried
            | Op::Map(_)
            | Op::Shift(_)
            | Op::Reduce(..)
            | Op::Select(_)
            | Op::Assign(_)
            | Op::Project(_)
            | Op::Primitive(_)
            | Op::Send(_)
            | Op::Receive(_) => Element::F32,
        }
    }

    /// Whether it makes a result of `shape` from these arrays and this many loop counters.
    pub fn accepts(&self, operands: &[(Shape, Element)], counters: usize, shape: Shape) -> bool {
        let shapes = Vec::from_iter(operands.iter().map(|&(shape, _)| shape));
        let floats = operands.iter().all(|&(_, element)| element == Element::F32);
        let plain = floats && counters == 0;
        let broadcasts =
            |from: Shape, to: Shape| (0..3).all(|axis| from[axis] == to[axis] || from[axis] == 1);
        match self {
            Op::Input(_) | Op::Constant(_) | Op::Coordinate(_) => plain && shapes.is_empty(),
            Op::Table(numbers) => plain && shapes.is_empty() && numbers.len() == elements(shape),
            // Loops define these; they are never steps.
            Op::Counter | Op::Carried => false,
            Op::Map(arithmetic) => {
                plain
                    && shapes.len() == arithmetic.arity()
                    && shapes.iter().all(|&from| broadcasts(from, shape))
            }
            Op::Shift(shift) => {
                let mut source = shape;
                source[shift.axis] = shift.extent;
                plain && shapes == [source]
            }
            Op::Reduce(_, terms) => plain && shapes == [*terms] && broadcasts(shape, *terms),
            Op::Select(subsets) => {
                let fits = |&[_, rows, columns]: &Shape| shape == [subsets.slots(), rows, columns];
                floats && counters == 1 && matches!(&shapes[..], [all] if fits(all))
            }
            Op::Assign(subsets) => {
                let part = [subsets.slots(), shape[1], shape[2]];
                floats && counters == 1 && shapes == [shape, part] && shape[0] == subsets.views()
            }
            Op::Project(projection) => {
                floats
                    && counters == usize::from(projection.subsets.is_some())
                    && matches!(shapes[..], [source] if projection.shapes() == (source, shape))
            }
            Op::Primitive(Primitive::Filter(taps)) => {
                plain && shapes == [shape] && taps.len() == 2 * shape[2] - 1
            }
            Op::Primitive(Primitive::Lines(lines)) => plain && lines.accepts(&shapes, shape),
            Op::Primitive(Primitive::Custom(_)) => {
                plain
                    && shapes.first() == Some(&shape)
                    && shapes.iter().all(|&from| from == shape || from == SCALAR)
            }
            Op::Primitive(Primitive::Host(_)) => plain && shapes.first() == Some(&shape),
            Op::Dense(routine, precision) => {
                counters == 0 && routine.accepts(operands, shape, *precision)
            }
            Op::Second(_) => {
                counters == 0 && matches!(shapes[..], [[order, ..]] if shape == [order, 1, 1])
            }
            Op::Send(message) => plain && shapes == [shape] && shape == message.region.shape,
            Op::Receive(message) => plain && shapes.is_empty() && shape == message.region.shape,
        }
    }
}

impl Primitive {
    pub fn name(&self) -> &str {
        match self {
            Primitive::Filter(_) => "filter",
            Primitive::Lines(lines) => lines.name(),
            Primitive::Custom(kernel) => &kernel.name,
            Primitive::Host(_) => "host_step",
        }
    }

    /// The constants that its kernel reads, if it has any: what a schedule calls them, and their
    /// numbers.
    pub fn table(&self) -> Option<(&'static str, Vec<f32>)> {
        match self {
            Primitive::Filter(taps) => Some(("spectra", spectra::table(taps))),
            Primitive::Lines(_) | Primitive::Custom(_) | Primitive::Host(_) => None,
        }
    }
}

/// Its name, and those of its parameters that fit on a line.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::Input(name) => write!(f, "input {name:?}"),
            Op::Constant(bits) => write!(f, "constant {}", bits.get()),
            Op::Table(_) => f.write_str("table"),
            Op::Coordinate(axis) => write!(f, "coordinate {axis}"),
            Op::Counter => f.write_str("counter"),
            Op::Carried => f.write_str("carried"),
            Op::Map(arithmetic) => f.write_str(arithmetic.name()),
            Op::Shift(shift @ Shift { axis, by, boundary, .. }) => {
                write!(f, "shift {axis}{} by {by} {boundary:?}", shift.times())
            }
            Op::Reduce(reduction, _) => f.write_str(reduction.name()),
            Op::Select(_) => f.write_str("select"),
            Op::Assign(_) => f.write_str("assign"),
            Op::Project(projection) => f.write_str(projection.direction.name()),
            Op::Primitive(Primitive::Filter(_)) => f.write_str("filter"),
            Op::Primitive(Primitive::Lines(lines)) => lines.fmt(f),
            Op::Primitive(Primitive::Custom(kernel)) => write!(f, "custom {}", kernel.name),
            Op::Primitive(Primitive::Host(step)) => write!(f, "host step {:?}", step.name),
            Op::Dense(routine, precision) => write!(f, "{} {precision}", routine.name()),
            Op::Second(_) => f.write_str("second"),
            Op::Send(message) => write!(f, "send {} to device {}", message.number, message.to),
            Op::Receive(message) => {
                write!(f, "receive {} from device {}", message.number, message.from)
            }
        }
    }
}
