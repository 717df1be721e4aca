// All that is known of the chosen step, and its source.

import { byId, fill, make } from "./dom.js";
import { asBytes, asCount, asShare, asTime, counted } from "./format.js";
import { stepLink } from "./links.js";
import { contentAfter, laneName, loopsAround, plan, profiled, shareOf } from "./plan.js";
import { state } from "./state.js";

const ROUTES = {
  between_devices: "between devices",
  host: "to or from the host",
  scratch: "to or from scratch",
  within_devices: "within the device",
  in_place: "used in place, with no copy",
};

const phrase = (...parts) => parts.filter(Boolean).join(", ");
const entry = (...children) => make("div", {}, ...children);

function timeOf(step) {
  const measured = profiled && `${asTime(step.seconds)} measured`;
  const share = `${asShare(shareOf([step]))} of all steps' time`;
  return phrase(measured, `${asTime(step.estimated_seconds)} estimated`, share);
}

function costOf({ launches, bytes, work }) {
  const launched = launches > 0 && counted(launches, "launch", "launches");
  return phrase(launched, asBytes(bytes), work > 0 && `${asCount(work)} voxel updates`);
}

function routesOf({ traffic, peers }) {
  const others = `with ${peers.map((peer) => `device ${peer}`).join(" and ")}`;
  return Object.entries(ROUTES)
    .filter(([route]) => traffic?.[route] > 0)
    .map(([route, text]) =>
      phrase(`${asBytes(traffic[route])} ${text}`, route === "between_devices" && others),
    );
}

function resultOf({ label, stored_because, checked }) {
  const check = checked ? ". This kernel also does its NaN check." : "";
  return entry(make("code", {}, label), ` is stored because ${stored_because}${check}`);
}

function bufferEntry(id, after) {
  const { bytes, layout } = plan.buffers[id];
  return entry(make("code", {}, contentAfter(id, after).label), ` ${asBytes(bytes)}, ${layout}`);
}

/** Each heading with its entries. */
function factsOf(step) {
  const waitEntry = (id) =>
    entry(stepLink(id), step.waits_previous_trip.includes(id) ? " in the trip before" : "");
  return {
    time: [timeOf(step)],
    cost: [costOf(step)],
    moves: routesOf(step),
    results: step.results.map(resultOf),
    reads: step.reads.map((id) => bufferEntry(id, step.id - 1)),
    writes: step.writes.map((id) => bufferEntry(id, step.id)),
    "waits for": step.waits.map(waitEntry),
    inside: loopsAround(step.id).map((loop) => phrase(loop.text, loop.watches)),
    "made at": step.lines.map((line) => make("code", {}, line)),
  };
}

function scrollToFused() {
  const lead = 24;
  byId("source").scrollTo(0, byId("fused").offsetTop - lead);
}

function drawSource({ source, fused_line }) {
  byId("code").hidden = !source;
  if (!source) return;
  const lines = source.trimEnd().split("\n");
  const first = fused_line ?? 1;
  const joined = (some) => some.map((line) => `${line}\n`).join("");
  byId("numbers").textContent = joined(lines.map((_, index) => index + 1));
  byId("library").textContent = joined(lines.slice(0, first - 1));
  byId("fused").textContent = joined(lines.slice(first - 1));
  byId("to-fused").textContent = `Fused code, line ${first}`;
  scrollToFused();
}

export function drawDetails() {
  const { step } = state;
  const what = step.kind === "kernel" ? phrase(step.name, step.family) : step.kind;
  const link = Object.assign(stepLink(step.id, `Step ${step.id}`), { tabIndex: -1 });
  fill(byId("title"), [link, `: ${what}, on ${laneName(step.lane)}`]);
  byId("text").textContent = step.text;
  const facts = Object.entries(factsOf(step)).filter(([, entries]) => entries.length > 0);
  const rows = facts.flatMap(([heading, entries]) => [
    make("dt", {}, heading),
    ...entries.map((content) => make("dd", {}, content)),
  ]);
  fill(byId("facts"), rows);
  drawSource(step);
}

export function setUpDetails() {
  byId("to-top").onclick = () => byId("source").scrollTo(0, 0);
  byId("to-fused").onclick = scrollToFused;
}
