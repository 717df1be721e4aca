//! Sorting, medians and resampling along one axis.

use super::Tensor;
use super::tensor::common_shape;
use crate::data::Shape;
use crate::graph::lines::WIDEST_MEDIAN;
use crate::graph::{LineRoutine, Lines, Op, Primitive};

impl Tensor<'_> {
    /// Each line along an axis in rising order, with NaN last.
    #[track_caller]
    pub fn sort(self, axis: usize) -> Self {
        self.by_lines(axis, LineRoutine::Sort, &[self], self.shape())
    }

    /// Each element's index in its [sorted](Self::sort) line. Of equal elements the earlier comes
    /// first. So `x.sort(axis).gather(axis, x.ranks(axis))` is `x` again.
    #[track_caller]
    pub fn ranks(self, axis: usize) -> Self {
        self.by_lines(axis, LineRoutine::Ranks, &[self], self.shape())
    }

    /// The medians along one axis, which is left with extent one. A line with a NaN has NaN.
    #[track_caller]
    pub fn median_along(self, axis: usize) -> Self {
        let Some(&extent) = self.shape().get(axis) else { return self.graph.no_such_axis(axis) };
        let sorted = self.sort(axis);
        let [low, high, last] = [(extent - 1) / 2, extent / 2, extent - 1]
            .map(|index| sorted.crop(axis, index..index + 1));
        (0.5 * low + 0.5 * high).min(last)
    }

    /// Replaces each element by the median of the `width` around it along an axis, or by NaN if one
    /// of those is. The width is odd and at most 127. Beyond its ends the axis is mirrored, as by
    /// default in SciPy's `median_filter`.
    #[track_caller]
    pub fn median_filter(self, axis: usize, width: usize) -> Self {
        if width.is_multiple_of(2) || width > WIDEST_MEDIAN {
            return self.graph.mistake(format!(
                "a median's width must be odd and at most {WIDEST_MEDIAN}, not {width}"
            ));
        }
        self.by_lines(axis, LineRoutine::Median(width), &[self], self.shape())
    }

    /// Resamples along an axis: each element of the result is this, interpolated linearly at the
    /// index that `positions` holds there. A position beyond an end takes that end's element, and
    /// NaN gives NaN.
    ///
    /// The result is as long as `positions` along the axis. The other axes are broadcast.
    #[track_caller]
    pub fn gather(self, axis: usize, positions: Self) -> Self {
        let mut across = self.shape();
        let Some(extent) = across.get_mut(axis) else { return self.graph.no_such_axis(axis) };
        *extent = 1;
        match common_shape(across, positions.shape()) {
            Some(shape) => self.by_lines(axis, LineRoutine::Gather, &[self, positions], shape),
            None => self.graph.mistake(format!(
                "cannot gather along axis {axis} of the shape {:?} at positions of the shape {:?}",
                self.shape(),
                positions.shape()
            )),
        }
    }

    /// Reverses an axis.
    #[track_caller]
    pub fn flip(self, axis: usize) -> Self {
        let Some(&extent) = self.shape().get(axis) else { return self.graph.no_such_axis(axis) };
        if extent > 1 << 24 {
            return self
                .graph
                .mistake(format!("an axis of {extent} is too long to flip; the limit is 2^24"));
        }
        self.gather(axis, (extent - 1) as f32 - self.graph.indices(axis, extent))
    }

    #[track_caller]
    pub(in crate::graph) fn by_lines(
        self,
        axis: usize,
        routine: LineRoutine,
        operands: &[Self],
        shape: Shape,
    ) -> Self {
        if axis > 2 {
            return self.graph.no_such_axis(axis);
        }
        self.graph.define(Op::Primitive(Primitive::Lines(Lines { axis, routine })), operands, shape)
    }
}
