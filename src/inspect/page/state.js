// What the reader has chosen and folded. The views draw themselves again when it changes.

import { Columns } from "./columns.js";
import { costliest, loopsAround, steps } from "./plan.js";

export const state = { step: costliest(steps), folded: new Set(), columns: new Columns(new Set()) };

const changes = new EventTarget();

/** Calls `listener` after each "fold" or "choice". Every fold is followed by a choice. */
export const on = (change, listener) => changes.addEventListener(change, () => listener());

export function choose(step) {
  state.step = step;
  changes.dispatchEvent(new Event("choice"));
}

export function setFolded(some, folded, step = state.step) {
  for (const loop of some) state.folded[folded ? "add" : "delete"](loop);
  state.columns = new Columns(state.folded);
  changes.dispatchEvent(new Event("fold"));
  choose(step);
}

/** Chooses a step, and unfolds the loops that hide it. */
export function reveal(step) {
  if (state.columns.of(step).loop) setFolded(loopsAround(step.id), false, step);
  else choose(step);
}
