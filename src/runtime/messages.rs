//! The steps of a message.

use super::Runs;
use super::walk::Walk;
use crate::error::Result;
use crate::plan::{Exchange, Step};

impl Walk<'_, '_> {
    /// The receiver copies the array. The other two steps only wait, and are waited for.
    pub(super) fn exchange(&mut self, step: &Step, exchange: &Exchange) -> Result<()> {
        let (own, bytes) =
            (self.plan.address(exchange.array), self.plan.layout(exchange.array).bytes());
        exchange.source.map_or(Ok(()), |source| {
            self.backend.copy(step, Runs::one(self.plan.address(source), own, bytes))
        })
    }
}
