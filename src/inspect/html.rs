//! A plan as one self-contained page, which draws itself from the plan's JSON.

use super::page;
use crate::codegen;
use crate::plan::Plan;

impl Plan {
    /// One self-contained page: a lane for each stream, the steps by cost, the memory of each device
    /// and of the host, and each kernel's CUDA source.
    pub fn to_html(&self) -> String {
        let mut plan = self.json();
        plan["summary"] = self.summary().into();
        for (step, code) in codegen::generate(self) {
            let fused = code.source.lines().position(|line| line == "struct Fused {");
            plan["steps"][step]["fused_line"] = fused.map_or(1, |line| line + 1).into();
            plan["steps"][step]["source"] = code.source.into();
        }
        page::assemble(&plan)
    }
}
