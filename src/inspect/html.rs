//! A plan as one self-contained page, which draws itself from the plan's JSON.

use crate::codegen;
use crate::plan::Plan;

impl Plan {
    /// A page with a lane for each stream, the waits as arrows, a map of memory over time, and each
    /// step's CUDA source on a click.
    pub fn to_html(&self) -> String {
        let mut plan = self.json();
        plan["summary"] = self.summary().into();
        for (step, code) in codegen::generate(self) {
            plan["steps"][step]["source"] = code.source.into();
        }
        // Within a script element, only `<` can end the data. The page shows strings as text.
        include_str!("page.html").replacen(
            "PLAN_JSON",
            &plan.to_string().replace('<', "\\u003c"),
            1,
        )
    }
}
