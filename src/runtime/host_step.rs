//! Calls a user's function in the middle of a run.

use super::walk::Walk;
use crate::error::Result;
use crate::graph::{HostStep, Value};
use crate::memory;
use crate::plan::Step;

impl Walk<'_, '_> {
    pub(super) fn host_step(
        &mut self,
        step: &Step,
        function: &HostStep,
        tile: usize,
    ) -> Result<()> {
        let (plan, progress) = (self.plan, &self.io.progress);
        let (operands, result) = (step.kernel().core.operands(), step.kernel().outputs[0].value);
        let place = |value: Value| (plan.address_for(value, step, tile), plan.layout(value).shape);
        if let Some((on_gpu, card)) = function.on_gpu.as_ref().zip(self.backend.only_card()) {
            let array = |&value: &Value| card.array(place(value));
            let (operands, result) = (Vec::from_iter(operands.iter().map(array)), array(&result));
            return card.pause_for(step, progress, || on_gpu(&operands, result));
        }
        let mut copies = Vec::new();
        for (at, shape) in operands.iter().copied().map(place) {
            let mut copy = memory::zeros(shape)?;
            self.backend.read(at, copy.as_slice_mut().expect("just made"))?;
            copies.push(copy);
        }
        let made = function.apply(&copies)?;
        progress.add(progress.of(step));
        self.backend.write(place(result).0, made.as_slice().expect("just made"))
    }
}
