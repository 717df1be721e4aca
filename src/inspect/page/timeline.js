// A lane for each device and stream, with the steps, the loops around them and their barriers.

import { byId, fill, make, mark, percent, styled } from "./dom.js";
import { asShare, asTime, counted } from "./format.js";
import { colourOf, costliest, exchangedBytes, hostBytes, laneCount, laneName } from "./plan.js";
import { largest, loops, loopsAround, plan, secondsOf, shareOf, stepsOf } from "./plan.js";
import { choose, setFolded, state } from "./state.js";

const LOOP_HEIGHT = 19;
export const LANE_HEIGHT = 46;
export const BOX_HEIGHT = 30;

const lanesTop = 2 + LOOP_HEIGHT * largest(loops, (loop) => loop.depth + 1);
export const laneMiddle = (lane) => lanesTop + LANE_HEIGHT * (lane + 0.5);

/** For each step's number, the box that shows it. */
const boxes = [];

const inLane = (element, lane, height) =>
  styled(element, { top: `${laneMiddle(lane) - height / 2}px`, height: `${height}px` });

/** An element for each lane. The first of each device has a rule above it. */
function perLane(build) {
  return Array.from({ length: laneCount }, (_, lane) => {
    const element = inLane(build(lane), lane, LANE_HEIGHT);
    element.classList.toggle("first", lane % plan.streams === 0);
    return element;
  });
}

function loopFrame(loop) {
  const folded = state.folded.has(loop);
  const text = [loop.text, asShare(shareOf(stepsOf(loop))), loop.watches].filter(Boolean).join(" · ");
  const onclick = () => setFolded([loop], !folded, costliest(stepsOf(loop)));
  const properties = { title: text, tabIndex: -1, ariaExpanded: !folded, onclick };
  const button = make("button", properties, make("span", {}, `${folded ? "▸" : "▾"} ${text}`));
  const frame = styled(make("div.loop", {}, button), { top: `${2 + LOOP_HEIGHT * loop.depth}px` });
  return state.columns.place(frame, loop.first_step, loop.last_step);
}

/** A nest of loops over tiles has barriers only around it. Any other loop has one on every trip. */
function barriersOf(loop) {
  const outer = loopsAround(loop.first_step)[loop.depth - 1];
  if (loop.over_tiles && outer?.over_tiles) return [];
  const before = make(loop.over_tiles ? "i.barrier" : "i.barrier.each-trip");
  const pair = styled(make("div.barriers", {}, before, make("i.barrier")), { top: `${lanesTop}px` });
  return [state.columns.place(pair, loop.first_step, loop.last_step)];
}

/** The two lines in a step's box, less its share of the time. */
function captionOf(step) {
  const named = [...step.writes, ...step.reads].map((id) => plan.buffers[id].name);
  if (step.kind === "kernel") return [`${step.id} ${step.name}`, step.writes.length > 0 && named[0]];
  return [
    `${step.id} ${step.kind}`,
    ["tile", "message"].includes(step.name) ? named.find(Boolean) : step.name,
  ];
}

/** The box of a step, or of all the steps that a folded loop has in one lane. */
function stepBox({ members, loop }, mostSeconds) {
  const step = costliest(members);
  const [heading, subject] = loop ? [counted(members.length, "step")] : captionOf(step);
  const exchanges = members.some(exchangedBytes);
  const signs = `${exchanges ? "⇄" : ""}${members.some(hostBytes) ? "↕" : ""}`;
  const note = [asShare(shareOf(members)), signs, subject].filter(Boolean).join(" ");
  const title = `${loop?.text ?? step.text}\n${asTime(secondsOf(members))}`;
  const properties = { id: `box-${step.id}`, title, role: "button", onclick: () => choose(step) };
  const box = make(`div.step.${colourOf(step)}`, properties, make("b", {}, heading), make("span", {}, note));
  box.classList.toggle("exchanges", exchanges);
  box.classList.toggle("folded", Boolean(loop));
  if (loop) box.ondblclick = () => setFolded([loop], false);
  for (const member of members) boxes[member.id] = box;
  styled(box, { "--time": percent(secondsOf(members) / (mostSeconds || 1)) });
  return state.columns.place(inLane(make("div.cell", {}, box), step.lane, BOX_HEIGHT), step.id);
}

function cellsOf({ steps, loop }) {
  const lanes = new Set(steps.map((step) => step.lane));
  return [...lanes].map((lane) => ({ loop, members: steps.filter((step) => step.lane === lane) }));
}

const isShown = (loop) =>
  !loopsAround(loop.first_step).some((outer) => outer.depth < loop.depth && state.folded.has(outer));

export function drawTimeline() {
  const cells = state.columns.all.flatMap(cellsOf);
  const mostSeconds = largest(cells, (cell) => secondsOf(cell.members));
  const shown = loops.filter(isShown);
  const names = perLane((lane) => make("div.lane-name", {}, laneName(lane)));
  fill(byId("lane-names"), names);
  styled(byId("timeline"), { height: `${lanesTop + LANE_HEIGHT * laneCount}px` });
  fill(byId("lanes"), [
    ...perLane(() => make("div.lane")),
    ...shown.map(loopFrame),
    ...cells.map((cell) => stepBox(cell, mostSeconds)),
    ...shown.flatMap(barriersOf),
  ]);
}

export function markBox() {
  const box = boxes[state.step.id];
  mark(byId("lanes"), "chosen", [box]);
  byId("chart").setAttribute("aria-activedescendant", box.id);
}
