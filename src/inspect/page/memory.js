// A map of each place's memory under the timeline: a buffer's addresses over the steps of its life.

import { byId, fill, make, percent, styled } from "./dom.js";
import { asBytes } from "./format.js";
import { stepLink } from "./links.js";
import { contents, largest, places } from "./plan.js";
import { state } from "./state.js";

const MAP_HEIGHT = places.length > 2 ? 76 : 120;
const LABEL_HEIGHT = 12;

let blocks = [];

/** Joins chunks that are less than `gap` bytes apart, as a tiled array can have thousands. */
function extentsOf(chunks, gap) {
  const extents = [];
  for (const { offset, bytes } of chunks.toSorted((a, b) => a.offset - b.offset)) {
    const last = extents.at(-1);
    if (last && offset - last.end < gap) last.end = Math.max(last.end, offset + bytes);
    else extents.push({ start: offset, end: offset + bytes });
  }
  return extents;
}

function blocksOf(place) {
  const endOf = (buffer) => largest(buffer.chunks, (chunk) => chunk.offset + chunk.bytes);
  const top = Math.max(place.allocated_bytes, largest(place.buffers, endOf), 1);
  const pixel = top / MAP_HEIGHT;
  return place.buffers.flatMap((buffer) =>
    extentsOf(buffer.chunks, pixel / 2).map(({ start, end }) => {
      const labels = contents[buffer.id].map(({ label }) => label);
      const text = `${labels.join(" → ")}, ${asBytes(buffer.bytesHere)}`;
      const element = make("div.block", { title: [text, buffer.layout, buffer.line ?? ""].join("\n") });
      if (end - start >= LABEL_HEIGHT * pixel) element.append(make("span", {}, text));
      styled(element, { bottom: percent(start / top), height: percent((end - start) / top) });
      return { place, buffer, element: state.columns.place(element, buffer.first_step, buffer.last_step) };
    }),
  );
}

function mapOf(place) {
  const label = make(
    "div.label",
    {},
    make("b", {}, place.place),
    make("span", {}, `${asBytes(place.allocated_bytes)} allocated`),
    make("span.peak-text", {}, `peak ${asBytes(place.peak_bytes)}`),
    // The list of buffers has the same link, so Tab can leave the timeline at once.
    Object.assign(stepLink(place.peak_step, `at step ${place.peak_step}`), { tabIndex: -1 }),
  );
  const own = blocks.filter((block) => block.place === place).map((block) => block.element);
  const peak = state.columns.place(make("div.column", {}, make("i.peak")), place.peak_step);
  const track = fill(make("div.track"), [...own, make("div.column.cursor"), peak]);
  return make("div.row.map", {}, label, styled(track, { height: `${MAP_HEIGHT}px` }));
}

export function drawMemory() {
  blocks = places.flatMap(blocksOf);
  fill(byId("memory"), places.map(mapOf));
}

/** An array may lie in several places, of which a step touches only some. */
function touches(step, { place }) {
  const devices = [step.device, ...step.peers].map((device) => `device ${device}`);
  return devices.includes(place) || step.traffic?.[place] > 0;
}

export function markMemory() {
  const { step, columns } = state;
  for (const { place, buffer, element } of blocks) {
    element.classList.toggle("read", step.reads.includes(buffer.id) && touches(step, place));
    element.classList.toggle("written", step.writes.includes(buffer.id) && touches(step, place));
  }
  for (const cursor of byId("memory").querySelectorAll(".cursor")) columns.place(cursor, step.id);
}
