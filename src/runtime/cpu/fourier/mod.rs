//! The Fourier projector on the CPU. It takes up to eight slices at a time. They lie side by side in
//! the workspace, so that one vector holds a cell of all of them.

mod gridding;
mod transform;

use ndarray::{ArrayView3, ArrayViewMut3, Axis, Slice};
use rustfft::FftDirection;

use super::elements::Operands;
use crate::geometry::fourier::Line;
use crate::geometry::{Fourier, LoweredView};
use crate::plan::{DeviceKind, Project};
use gridding::Gridding;
use transform::Transform;

pub(super) struct Projector<'a> {
    is_forward: bool,
    sizes: Fourier,
    /// Along x and y.
    along_axes: [Transform; 2],
    along_rows: Transform,
    /// Those of the slots that have a view.
    lines: Vec<Line>,
    /// With the slices along its last axis.
    source: ArrayView3<'a, f32>,
    /// The slots and columns, and the voxels along y and x.
    shapes: [[usize; 2]; 2],
    workspace: &'a mut [f32],
    lanes: usize,
}

impl<'a> Projector<'a> {
    pub fn new(
        project: &Project,
        operands: &Operands<'a>,
        workspace: ArrayViewMut3<'a, f32>,
    ) -> Self {
        let (system, direction) = (&project.projection.system, project.projection.direction);
        let ([slots, _, columns], [_, ny, nx]) = (project.projection.range(), system.grid.shape());
        let line = |view: &LoweredView| Line::new(system, view, direction.follows_rays());
        let is_forward = direction.is_forward();
        let source = operands.arrays(&[project.source]).remove(0);
        let sizes = system.fourier.expect("it is this model's");
        let way = if is_forward { FftDirection::Forward } else { FftDirection::Inverse };
        Self {
            is_forward,
            sizes,
            along_axes: sizes.cells.map(|cells| Transform::new(cells, way)),
            along_rows: Transform::new(sizes.period, way.opposite_direction()),
            lines: operands.views(project).into_iter().map(line).collect(),
            source: source.permuted_axes(if is_forward { [1, 2, 0] } else { [0, 2, 1] }),
            shapes: [[slots, columns], [ny, nx]],
            lanes: workspace.dim().0.min(DeviceKind::Cpu.slices_at_once()),
            workspace: workspace.into_slice().expect("it is row-major"),
        }
    }

    /// The result's axis along which the slices lie.
    pub fn slice_axis(&self) -> Axis {
        Axis(self.is_forward.into())
    }

    /// The slices that it makes at a time.
    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// The result for those from `first` on.
    pub fn apply(&mut self, first: usize) -> ArrayView3<'_, f32> {
        let Self { sizes, lanes, shapes: [[slots, columns], [ny, nx]], .. } = *self;
        let end = self.source.dim().2.min(first + lanes);
        let source = self.source.slice_axis(Axis(2), Slice::from(first..end));
        let ([width, height], views) = (sizes.cells, self.lines.len());
        let (spectrum, rest) =
            self.workspace.split_at_mut((height * width).max(slots * columns) * lanes);
        let (cells, samples) = ([height, width, lanes], [views, sizes.samples(), lanes]);
        let gridding = Gridding { sizes, lines: &self.lines, lanes };
        let ([along_x, along_y], along_rows) = (&self.along_axes, &self.along_rows);
        let by_columns = [1, 0, 2];

        if self.is_forward {
            let mut half = shaped(rest, [ny, width, lanes]);
            along_x.voxels(source, half.view_mut());
            let whole = shaped(spectrum, cells).permuted_axes(by_columns);
            along_y.voxels(half.view().permuted_axes(by_columns), whole);
            gridding.sample(spectrum, rest);
            let rows = [slots, columns, lanes];
            along_rows.rows_from_samples(
                &sizes,
                &self.lines,
                viewed(rest, samples),
                shaped(spectrum, rows),
            );
            return viewed(spectrum, rows).permuted_axes([0, 2, 1]);
        }
        along_rows.samples_from_rows(&sizes, &self.lines, source, shaped(rest, samples));
        gridding.spread(rest, spectrum);
        let (whole, mut half) = (shaped(spectrum, cells), shaped(rest, [ny, width, lanes]));
        along_y.voxels(
            whole.view().permuted_axes(by_columns),
            half.view_mut().permuted_axes(by_columns),
        );
        along_x.voxels(half.view(), shaped(spectrum, [ny, nx, lanes]));
        viewed(spectrum, [ny, nx, lanes]).permuted_axes([2, 0, 1])
    }
}

fn shaped(floats: &mut [f32], shape: [usize; 3]) -> ArrayViewMut3<'_, f32> {
    ArrayViewMut3::from_shape(shape, floats).expect("the workspace holds it")
}

fn viewed(floats: &[f32], shape: [usize; 3]) -> ArrayView3<'_, f32> {
    ArrayView3::from_shape(shape, floats).expect("the workspace holds it")
}
