// The plan's JSON, and the facts that follow from it.

import { byId } from "./dom.js";

export const plan = JSON.parse(byId("plan").textContent);
export const profiled = plan.measured_seconds !== null;
export const steps = plan.steps.map((step, id) => ({
  ...step,
  id,
  lane: step.device * plan.streams + step.stream,
  seconds: (profiled ? step.measured_seconds : step.estimated_seconds) ?? 0,
}));

/** Outer loops come before the loops inside them. */
export const loops = plan.loops.toSorted((a, b) => a.depth - b.depth);
export const laneCount = plan.device_bytes.length * plan.streams;

export const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
export const largest = (items, measure) => items.reduce((most, item) => Math.max(most, measure(item)), 0);

/** The first of the items that measure most. */
export const best = (items, measure) =>
  items.reduce((found, item) => (measure(item) > measure(found) ? item : found), items[0]);

export const secondsOf = (some) => sum(some, (step) => step.seconds);
export const costliest = (some) => best(some, (step) => step.seconds);

// Streams and devices overlap, so this can be more than the run takes.
const allSeconds = secondsOf(steps);
export const shareOf = (some) => secondsOf(some) / (allSeconds || 1);

/** Whether a loop's body or a buffer's life includes the step with this number. */
export const spans = (range, id) => range.first_step <= id && id <= range.last_step;
export const stepsOf = (loop) => steps.slice(loop.first_step, loop.last_step + 1);
export const loopsAround = (id) => loops.filter((loop) => spans(loop, id));

export const laneName = (lane) => `device ${Math.floor(lane / plan.streams)}, stream ${lane % plan.streams}`;

export const exchangedBytes = (step) => step.traffic?.between_devices ?? 0;
export const hostBytes = (step) => (step.traffic ? step.traffic.host + step.traffic.scratch : 0);

/** The class that colours a step. A copy that goes two ways takes the way of most of its bytes. */
export function colourOf(step) {
  if (step.kind === "kernel") return ["map", "reduce"].includes(step.name) ? "light" : "heavy";
  if (step.name === "message" || exchangedBytes(step) > hostBytes(step)) return "exchange";
  return hostBytes(step) > 0 ? "host" : "local";
}

/** What each buffer holds, and from which step on. An update in place can give it another name. */
export const contents = plan.buffers.map(({ label, line }) => [{ label, line, since: -Infinity }]);
for (const { id, results, lines } of steps) {
  for (const { buffer, label } of results) {
    const isRenamed = label !== `b${buffer}` && label !== contents[buffer].at(-1).label;
    if (isRenamed) contents[buffer].push({ label, line: lines.join(", "), since: id });
  }
}

export const contentAfter = (buffer, id) => contents[buffer].findLast(({ since }) => since <= id);

/** For each place in `plan.memory`, the buffers that have chunks there, with only those chunks. */
export const places = plan.memory.map((memory) => {
  const buffers = plan.buffers.map((buffer, id) => {
    const chunks = buffer.chunks.filter((chunk) => chunk.place === memory.place);
    return { ...buffer, id, chunks, bytesHere: sum(chunks, (chunk) => chunk.bytes) };
  });
  return { ...memory, buffers: buffers.filter((buffer) => buffer.chunks.length > 0) };
});
