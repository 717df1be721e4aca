//! Shifts along an axis, from which stencils, padding, cropping and thinning are built.

/// What a [shift](crate::Tensor::shift) finds beyond an array's ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Boundary {
    /// Zeros.
    Zero,
    /// The nearest element.
    Clamp,
    /// The elements of the other end.
    Wrap,
}

/// Element `i` of the result is element `(i * step + phase) / per + by`, rounded down, of the
/// operand, whose axis has `extent`. The result's may be longer or shorter. Under `Boundary::Wrap`
/// no index is over one turn outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shift {
    pub axis: usize,
    pub extent: usize,
    pub step: usize,
    pub per: usize,
    /// It is zero but in a shard that starts between two steps.
    pub phase: usize,
    pub by: isize,
    pub boundary: Boundary,
    /// In a kernel over tiles: which of its `moves` is added to `by`.
    pub moved: Option<usize>,
}

impl Shift {
    pub fn new(axis: usize, extent: usize, by: isize, boundary: Boundary) -> Self {
        Self { axis, extent, step: 1, per: 1, phase: 0, by, boundary, moved: None }
    }

    /// Such as `*2`, for the text of an index.
    pub fn times(&self) -> String {
        match (self.step, self.per) {
            (1, 1) => String::new(),
            (step, 1) => format!("*{step}"),
            (step, per) => format!("*{step}/{per}"),
        }
    }

    /// Whether `index` is taken from within the axis.
    pub fn is_inside(&self, index: usize) -> bool {
        (0..self.extent as isize).contains(&self.position(index))
    }

    /// Where `index` would be taken from, if the axis had no ends.
    pub fn position(&self, index: usize) -> isize {
        ((index * self.step + self.phase) / self.per) as isize + self.by
    }

    /// Where `index` is taken from. Under `Boundary::Zero`, an index that is safe to read.
    pub fn source(&self, index: usize) -> usize {
        let (from, extent) = (self.position(index), self.extent as isize);
        match self.boundary {
            Boundary::Wrap => from.rem_euclid(extent) as usize,
            Boundary::Zero | Boundary::Clamp => from.clamp(0, extent - 1) as usize,
        }
    }
}
