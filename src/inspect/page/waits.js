// Arrows from each step to the steps that wait for it.

import { byId, fill, mark } from "./dom.js";
import { steps } from "./plan.js";
import { state } from "./state.js";
import { BOX_HEIGHT, LANE_HEIGHT, laneMiddle } from "./timeline.js";

const waits = steps.flatMap((to) =>
  to.waits.map((id) => ({ from: steps[id], to, previous: to.waits_previous_trip.includes(id) })),
);

// An arrow over more columns than this is faint, or it would hide the short ones in its track.
const FAR = 6;

let arrows = [];

/** An arrow runs along its first step's column and then between two lanes, so it crosses no box. */
function arrowOf({ from, to, previous }, columnWidth) {
  const across = (step, share) => (state.columns.indexOf[step.id] + share) * columnWidth;
  const down = Math.sign(to.lane - from.lane);
  const start = laneMiddle(from.lane) + ((down || -1) * BOX_HEIGHT) / 2;
  const end = laneMiddle(to.lane) - ((down || 1) * BOX_HEIGHT) / 2;
  // The two kinds often join the same steps in opposite directions, so each has its own track.
  const between = end - (down || 1) * (LANE_HEIGHT - BOX_HEIGHT) * (previous ? 0.8 : 0.6);
  const [leaves, arrives] = previous ? [0.8, 0.2] : [0.62, 0.38];
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("class", previous ? "wait previous" : "wait");
  path.classList.toggle("far", Math.abs(across(to, 0) - across(from, 0)) > FAR * columnWidth);
  path.setAttribute("d", `M${across(from, leaves)} ${start}V${between}H${across(to, arrives)}V${end}`);
  return { from, to, path };
}

export function drawWaits(columnWidth) {
  const isFolded = ({ from, to }) => state.columns.of(from) === state.columns.of(to);
  arrows = waits.filter((wait) => !isFolded(wait)).map((wait) => arrowOf(wait, columnWidth));
  const paths = arrows.map(({ path }) => path);
  fill(byId("waits"), paths);
  markWaits();
}

export function markWaits() {
  const own = arrows.filter(({ from, to }) => from === state.step || to === state.step);
  const paths = own.map(({ path }) => path);
  mark(byId("waits"), "chosen", paths);
}
