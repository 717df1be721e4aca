//! Projectors and their ordered subsets.

use std::sync::Arc;

use super::{Carried, Graph, Matrix, Tensor};
use crate::data::Shape;
use crate::geometry::{Family, Grid, Scan, SubsetOrder, Subsets, System};
use crate::graph::{Direction, Op, Precision, Projection, Routine, Shared};

/// The linear map from a grid's volumes to a scan's projections, or to one subset's.
#[derive(Clone, Debug)]
pub struct Projector<'g> {
    graph: &'g Graph,
    system: Shared<System>,
    /// The subsets, and the counter of the loop over them.
    subset: Option<(Shared<Subsets>, Tensor<'g>)>,
}

/// A scan's views, divided by [`Projector::subsets_of`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OrderedSubsets<'g> {
    whole: Projector<'g>,
    size: usize,
    order: SubsetOrder,
}

impl Graph {
    /// The projector between `grid` and `scan`.
    #[track_caller]
    pub fn projector(&self, scan: &Scan, grid: &Grid) -> Projector<'_> {
        let system = match System::new(scan, grid) {
            Ok(system) => system,
            Err(error) => {
                self.builder.borrow_mut().mistake.get_or_insert(error);
                System {
                    scan: scan.clone(),
                    grid: *grid,
                    views: Vec::new(),
                    family: Family::General,
                }
            }
        };
        Projector { graph: self, system: Shared(Arc::new(system)), subset: None }
    }
}

impl<'g> Projector<'g> {
    /// The graph that it belongs to.
    pub fn graph(&self) -> &'g Graph {
        self.graph
    }

    /// The whole scan.
    pub fn scan(&self) -> &Scan {
        &self.system.scan
    }

    /// The volume's grid.
    pub fn grid(&self) -> &Grid {
        &self.system.grid
    }

    /// The shape of its volumes.
    pub fn domain(&self) -> Shape {
        self.grid().shape()
    }

    /// The shape of its projections. A subset has the largest subset's number of views; one that
    /// is a view short ends with an empty view, which [`forward`](Self::forward) and
    /// [`select`](Self::select) fill with zeros and the backprojections ignore.
    pub fn range(&self) -> Shape {
        self.projection(Direction::Forward).range()
    }

    /// The line integrals of a volume, by Joseph's method.
    #[track_caller]
    pub fn forward(&self, volume: Tensor<'g>) -> Tensor<'g> {
        self.apply(Direction::Forward, volume)
    }

    /// The exact transpose of [`forward`](Self::forward).
    #[track_caller]
    pub fn adjoint(&self, projections: Tensor<'g>) -> Tensor<'g> {
        self.apply(Direction::Adjoint, projections)
    }

    /// For each voxel, the sum over views of the projections interpolated where it lands.
    #[track_caller]
    pub fn back(&self, projections: Tensor<'g>) -> Tensor<'g> {
        self.apply(Direction::Back, projections)
    }

    /// [`back`](Self::back) with FDK's distance weight: the square of the voxel's magnification.
    #[track_caller]
    pub fn weighted_back(&self, projections: Tensor<'g>) -> Tensor<'g> {
        self.apply(Direction::WeightedBack, projections)
    }

    /// Each ray's length within the volume: [`forward`](Self::forward) of ones.
    #[track_caller]
    pub fn row_sums(&self) -> Tensor<'g> {
        self.forward(self.graph.full(self.domain(), 1.0))
    }

    /// How many views see each voxel: [`back`](Self::back) of ones.
    #[track_caller]
    pub fn column_sums(&self) -> Tensor<'g> {
        self.back(self.graph.full(self.range(), 1.0))
    }

    /// Whether each detector row sees one slice, and all alike: a parallel beam whose rows line up
    /// with the slices, one row with one slice, or a [stack](Scan::stacked) of those.
    pub fn is_slicewise(&self) -> bool {
        self.system.is_slicewise()
    }

    /// The matrix of [`adjoint`](Self::adjoint) after [`forward`](Self::forward) for any one slice
    /// of a [slicewise](Self::is_slicewise) projector, with its voxels in the order of
    /// [`Tensor::planes_as_columns`].
    #[track_caller]
    pub fn normal_matrix(&self, precision: Precision) -> Matrix<'g> {
        if self.subset.is_some() {
            let _ = self.graph.mistake("a subset has no `normal_matrix`; use all views".into());
        } else if !self.is_slicewise() {
            let message = "`normal_matrix` needs a parallel beam whose rows line up with the \
                           slices, or one row and one slice";
            let _ = self.graph.mistake(message.into());
        }
        let [_, ny, nx] = self.domain();
        self.graph.matrix(Routine::Normal(self.system.clone()), precision, &[], [ny * nx; 2])
    }

    /// This projector's views of an array that has one plane for each view of the scan.
    #[track_caller]
    pub fn select(&self, per_view: Tensor<'g>) -> Tensor<'g> {
        let (shape @ [planes, rows, columns], scan) = (per_view.shape(), self.scan().shape());
        if planes != scan[0] {
            let message = format!(
                "`select` needs a plane for each view of {scan:?}, not the shape {shape:?}"
            );
            return self.graph.mistake(message);
        }
        let Some((subsets, counter)) = &self.subset else { return per_view };
        self.graph.define(
            Op::Select(subsets.clone()),
            &[per_view, *counter],
            [subsets.slots(), rows, columns],
        )
    }

    /// Divides the views into `ceil(views / size)` evenly interleaved subsets, ordered so that
    /// successive ones are far apart.
    #[track_caller]
    pub fn subsets_of(&self, size: usize) -> OrderedSubsets<'g> {
        if size == 0 {
            let _ = self.graph.mistake("a subset needs at least one view".into());
        } else if self.subset.is_some() {
            let _ = self.graph.mistake("a subset cannot be divided again".into());
        }
        OrderedSubsets { whole: self.clone(), size: size.max(1), order: SubsetOrder::Spread }
    }

    fn projection(&self, direction: Direction) -> Projection {
        let subsets = self.subset.as_ref().map(|(subsets, _)| subsets.clone());
        Projection { direction, system: self.system.clone(), subsets }
    }

    #[track_caller]
    fn apply(&self, direction: Direction, operand: Tensor<'g>) -> Tensor<'g> {
        let projection = self.projection(direction);
        let (from, to) = projection.shapes();
        if operand.shape() != from {
            let (name, given) = (direction.name(), operand.shape());
            return self.graph.mistake(format!("`{name}` needs the shape {from:?}, not {given:?}"));
        }
        let mut operands = vec![operand];
        operands.extend(self.subset.as_ref().map(|&(_, counter)| counter));
        self.graph.define(Op::Project(projection), &operands, to)
    }
}

impl<'g> OrderedSubsets<'g> {
    /// Visits the subsets in another order.
    pub fn ordered(self, order: SubsetOrder) -> Self {
        Self { order, ..self }
    }

    /// One sweep: applies `body` to the state for each subset in turn, as a rolled loop.
    #[track_caller]
    pub fn fold<S: Carried<'g>>(&self, initial: S, body: impl FnOnce(&Projector<'g>, S) -> S) -> S {
        let views = self.whole.scan().shape()[0];
        let subsets = Shared(Arc::new(Subsets::new(views, self.size, self.order)));
        if subsets.count() == 1 {
            return body(&self.whole, initial);
        }
        self.whole.graph.counted_loop(subsets.count(), initial, |counter, state| {
            (
                body(&Projector { subset: Some((subsets, counter)), ..self.whole.clone() }, state),
                None,
            )
        })
    }
}
