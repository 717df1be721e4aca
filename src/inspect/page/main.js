// Draws the page, and connects its views to the state.

import { setUpAlive } from "./alive.js";
import { markCostRow, setUpCosts } from "./costs.js";
import { drawDetails, setUpDetails } from "./details.js";
import { byId, fill, make } from "./dom.js";
import { asTime, counted } from "./format.js";
import { setUpKeys } from "./keys.js";
import { linkedStep, updateAddress } from "./links.js";
import { drawMemory, markMemory } from "./memory.js";
import { loops, plan, profiled, steps } from "./plan.js";
import { on, reveal, setFolded, state } from "./state.js";
import { drawTimeline, markBox } from "./timeline.js";
import { markWaits } from "./waits.js";
import { applyZoom, drawOverview, followChoice, setUpZoom } from "./zoom.js";

function drawHeader() {
  const measured = profiled ? `, measured ${asTime(plan.measured_seconds)}` : "";
  byId("summary").textContent = plan.summary;
  byId("totals").textContent =
    `${counted(steps.length, "step")} and ${counted(loops.length, "loop")}. ` +
    `Estimated ${asTime(plan.estimated_seconds)}${measured}. ` +
    `Shares are of the steps' ${profiled ? "measured" : "estimated"} times, summed over all lanes.`;
  const warnings = plan.warnings.map((warning) => make("li", {}, warning));
  fill(byId("warnings"), warnings);
}

function setUpFolding() {
  byId("fold-all").onclick = () => setFolded(loops, true);
  byId("unfold-all").onclick = () => setFolded(loops, false);
  for (const id of ["fold-all", "unfold-all"]) byId(id).disabled = loops.length === 0;
}

function drawSteps() {
  for (const setUp of [setUpFolding, setUpZoom, setUpKeys, setUpDetails, setUpCosts, setUpAlive]) setUp();
  for (const draw of [drawTimeline, drawMemory, drawOverview, applyZoom]) on("fold", draw);
  for (const draw of [markBox, markWaits, markMemory, markCostRow, followChoice, drawDetails])
    on("choice", draw);
  setFolded(loops, false, linkedStep() ?? state.step);
  // From here on, so that the address stays as it was given until the reader chooses a step.
  on("choice", updateAddress);
  window.onhashchange = () => reveal(linkedStep() ?? state.step);
}

drawHeader();
if (steps.length > 0) drawSteps();
