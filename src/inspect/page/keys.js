// The keyboard in the timeline. It is one stop for Tab, and the arrows move within it.

import { byId } from "./dom.js";
import { best, costliest, loopsAround, steps } from "./plan.js";
import { choose, setFolded, state } from "./state.js";
import { ZOOM_FACTOR, zoomBy } from "./zoom.js";

/** A handler that runs the action named like the key, and leaves the browser its own shortcuts. */
export const keyHandler = (actions) => (event) => {
  const action = actions[event.key] ?? actions[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
};

const columnsAway = (step) => state.columns.indexOf[step.id] - state.columns.indexOf[state.step.id];

/** Chooses the nearest of these steps. In a folded loop, that is the one that costs most. */
function chooseNearest(some) {
  const nearest = best(some, (step) => -Math.abs(columnsAway(step)));
  if (nearest) choose(costliest(some.filter((step) => columnsAway(step) === columnsAway(nearest))));
}

function moveAlong(direction, sameLane) {
  const ahead = steps.filter((step) => columnsAway(step) * direction > 0);
  chooseNearest(ahead.filter((step) => !sameLane || step.lane === state.step.lane));
}

/** Goes to the next lane that has any steps. */
function moveAcross(direction) {
  const beyond = steps.filter((step) => (step.lane - state.step.lane) * direction > 0);
  const lane = best(beyond, (step) => -step.lane * direction)?.lane;
  chooseNearest(beyond.filter((step) => step.lane === lane));
}

/** Folds the innermost loop that is still open around the chosen step. */
function foldAround() {
  const open = loopsAround(state.step.id).slice(0, state.columns.of(state.step).loop?.depth);
  setFolded(open.slice(-1), true);
}

function unfoldChosen() {
  const { loop } = state.columns.of(state.step);
  if (loop) setFolded([loop], false);
}

export function setUpKeys() {
  // A click on a loop's button would give it the focus, which is lost when the loop is drawn again.
  byId("chart").onclick = () => byId("chart").focus({ preventScroll: true });
  byId("chart").onkeydown = keyHandler({
    ArrowLeft: (event) => moveAlong(-1, event.shiftKey),
    ArrowRight: (event) => moveAlong(1, event.shiftKey),
    ArrowUp: () => moveAcross(-1),
    ArrowDown: () => moveAcross(1),
    Home: () => choose(steps[0]),
    End: () => choose(steps.at(-1)),
    Enter: unfoldChosen,
    f: foldAround,
    s: () => byId("source").focus(),
    "+": () => zoomBy(ZOOM_FACTOR),
    "=": () => zoomBy(ZOOM_FACTOR),
    "-": () => zoomBy(1 / ZOOM_FACTOR),
    0: () => zoomBy(0),
  });
  byId("source").onkeydown = keyHandler({ Escape: () => byId("chart").focus() });
}
