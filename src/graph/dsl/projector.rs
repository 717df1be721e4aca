//! Projectors and their ordered subsets.

use std::sync::Arc;

use super::resampled::Resampling;
use super::{Carried, Graph, Matrix, Model, Tensor, Trip};
use crate::data::Shape;
use crate::geometry::{Grid, Scan, SubsetOrder, Subsets, System, Upright};
use crate::graph::{Direction, Op, Precision, Projection, Routine, Shared};

/// The linear map from a grid's volumes to a scan's projections, or to one subset's.
#[derive(Clone, Debug)]
pub struct Projector<'g> {
    pub(super) graph: &'g Graph,
    /// The direct model's.
    pub(super) system: Shared<System>,
    /// The chosen model's.
    pub(super) used: Shared<System>,
    pub(super) upright: Option<Arc<Upright>>,
    /// The subsets, and the counter of the loop over them.
    pub(super) subset: Option<(Shared<Subsets>, Tensor<'g>)>,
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
        let system = Shared(Arc::new(System::new(scan, grid).unwrap_or_else(|error| {
            self.builder.borrow_mut().mistake.get_or_insert(error);
            System::lowered(scan.clone(), *grid)
        })));
        Projector { graph: self, used: system.clone(), system, upright: None, subset: None }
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
        self.projection(&self.system, Direction::Forward).range()
    }

    /// The line integrals of a volume. The direct model is Joseph's method.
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

    /// Each ray's length within the volume: the direct model's [`forward`](Self::forward) of ones.
    /// Another's would ring, and so give lengths below zero.
    #[track_caller]
    pub fn row_sums(&self) -> Tensor<'g> {
        self.project(&self.system, Direction::Forward, self.graph.full(self.domain(), 1.0))
    }

    /// How many views see each voxel: the direct model's [`back`](Self::back) of ones. The
    /// resampled model counts the views of its upright detector, which is a little larger.
    #[track_caller]
    pub fn column_sums(&self) -> Tensor<'g> {
        let system = if self.upright.is_some() { &self.used } else { &self.system };
        let ones = self.graph.full(self.projection(system, Direction::Back).range(), 1.0);
        self.project(system, Direction::Back, ones)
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
        } else if self.model() != Model::Direct {
            let _ = self.graph.mistake("only the direct model has a `normal_matrix`".into());
        } else if !self.is_slicewise() {
            let message = "`normal_matrix` needs a parallel beam whose rows line up with the \
                           slices, or one row and one slice";
            let _ = self.graph.mistake(message.into());
        }
        let [_, ny, nx] = self.domain();
        self.graph.matrix(Routine::Normal(self.system.clone()), precision, &[], [ny * nx; 2])
    }

    /// This projector's views of an array that has one plane for each view of the scan, or one for
    /// all.
    #[track_caller]
    pub fn select(&self, per_view: Tensor<'g>) -> Tensor<'g> {
        let (shape @ [planes, rows, columns], scan) = (per_view.shape(), self.scan().shape());
        if planes == 1 && scan[0] > 1 {
            return self.filled_views().choose(per_view, 0.0);
        }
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

    /// The inverse of [`select`](Self::select): `per_view` with this projector's views replaced by
    /// `part`. A loop that carries such an array has a state for each subset, and writes only that
    /// subset's views on each trip.
    #[track_caller]
    pub fn assign(&self, per_view: Tensor<'g>, part: Tensor<'g>) -> Tensor<'g> {
        let (shape @ [planes, rows, columns], scan) = (per_view.shape(), self.scan().shape());
        if planes != scan[0] {
            let message = format!(
                "`assign` needs a plane for each view of {scan:?}, not the shape {shape:?}"
            );
            return self.graph.mistake(message);
        }
        let part = part.filling([self.range()[0], rows, columns]);
        let Some((subsets, counter)) = &self.subset else { return part };
        self.graph.define(Op::Assign(subsets.clone()), &[per_view, part, *counter], shape)
    }

    /// One number for each of its views: 1, or 0 for a short subset's empty view.
    #[track_caller]
    pub fn filled_views(&self) -> Tensor<'g> {
        self.select(self.graph.full([self.scan().shape()[0], 1, 1], 1.0))
    }

    /// Which subset this is, as a scalar. Subset `k` starts with view `k`, whatever the order.
    #[track_caller]
    pub fn subset_index(&self) -> Tensor<'g> {
        self.select(self.graph.indices(0, self.scan().shape()[0])).crop(0, 0..1)
    }

    /// The trip of the sweep that has reached this subset. A projector of all views is on the only
    /// trip of its sweep.
    pub fn trip(&self) -> Trip<'g> {
        let (count, counter) =
            self.subset.as_ref().map(|(own, counter)| (own.count(), *counter)).unzip();
        Trip { graph: self.graph, counter, count: count.unwrap_or(1) }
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

    fn projection(&self, system: &Shared<System>, direction: Direction) -> Projection {
        let subsets = self.subset.as_ref().map(|(subsets, _)| subsets.clone());
        Projection { direction, system: system.clone(), subsets }
    }

    #[track_caller]
    fn apply(&self, direction: Direction, operand: Tensor<'g>) -> Tensor<'g> {
        let (from, _) = self.projection(&self.system, direction).shapes();
        if operand.shape() != from {
            let (name, given) = (direction.name(), operand.shape());
            return self.graph.mistake(format!("`{name}` needs the shape {from:?}, not {given:?}"));
        }
        let Some(upright) = &self.upright else {
            return self.project(&self.used, direction, operand);
        };
        let resampling = Resampling { real: self, upright, direction };
        match direction {
            Direction::Forward => resampling.apply(self.project(&self.used, direction, operand)),
            _ => self.project(&self.used, direction, resampling.apply(operand)),
        }
    }

    #[track_caller]
    fn project(
        &self,
        system: &Shared<System>,
        direction: Direction,
        from: Tensor<'g>,
    ) -> Tensor<'g> {
        let (projection, mut operands) = (self.projection(system, direction), vec![from]);
        operands.extend(self.subset.as_ref().map(|&(_, counter)| counter));
        let (_, shape) = projection.shapes();
        self.graph.define(Op::Project(projection), &operands, shape)
    }
}

impl<'g> OrderedSubsets<'g> {
    /// Visits the subsets in another order.
    pub fn ordered(self, order: SubsetOrder) -> Self {
        Self { order, ..self }
    }

    /// How many subsets there are.
    pub fn count(&self) -> usize {
        self.whole.scan().shape()[0].div_ceil(self.size)
    }

    /// One sweep: applies `body` to the state for each subset in turn, as a rolled loop.
    #[track_caller]
    pub fn fold<S: Carried<'g>>(&self, initial: S, body: impl FnOnce(&Projector<'g>, S) -> S) -> S {
        let views = self.whole.scan().shape()[0];
        let subsets = Shared(Arc::new(Subsets::new(views, self.size, self.order)));
        if subsets.count() == 1 {
            return body(&self.whole, initial);
        }
        self.whole.graph.counted_loop(subsets.count(), true, initial, |counter, state| {
            (
                body(&Projector { subset: Some((subsets, counter)), ..self.whole.clone() }, state),
                None,
            )
        })
    }
}
