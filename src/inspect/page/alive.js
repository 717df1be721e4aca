// For each place, every buffer that is alive at its peak or at the chosen step, however small.

import { byId, fill, make } from "./dom.js";
import { asBytes, counted } from "./format.js";
import { stepLink } from "./links.js";
import { contentAfter, places, spans, sum } from "./plan.js";
import { on, state } from "./state.js";

function bufferRow({ label, bytes, bytesHere, layout, line }) {
  const size = bytesHere < bytes ? `${asBytes(bytesHere)} of ${asBytes(bytes)}` : asBytes(bytes);
  const cells = [make("code", {}, label), size, layout, line ?? ""];
  return make("tr", {}, ...cells.map((content) => make("td", {}, content)));
}

function listOf(place) {
  const id = byId("at-peak").checked ? place.peak_step : state.step.id;
  const alive = place.buffers.filter((buffer) => spans(buffer, id)).sort((a, b) => b.bytesHere - a.bytesHere);
  const bytes = sum(alive, (buffer) => buffer.bytesHere);
  const text = `: ${asBytes(bytes)} in ${counted(alive.length, "buffer")} at `;
  const heading = make("h3", {}, make("b", {}, place.place), text, stepLink(id));
  const rows = alive.map((buffer) => bufferRow({ ...buffer, ...contentAfter(buffer.id, id) }));
  const table = make("table", {}, fill(make("tbody"), rows));
  return make("div.place", {}, heading, make("div.scroller", {}, table));
}

const drawAlive = () => fill(byId("alive"), places.map(listOf));

export function setUpAlive() {
  byId("at-peak").onchange = drawAlive;
  byId("at-step").onchange = drawAlive;
  on("choice", () => byId("at-step").checked && drawAlive());
  drawAlive();
}
