//! The host memory through which a plan's inputs, outputs and scratch file pass.

/// The buffers of one direction. Each holds at least one plane of any transfer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pages {
    pub size: u64,
    pub count: u64,
}

impl Pages {
    pub fn bytes(&self) -> u64 {
        self.size * self.count
    }
}
