// Links to a step, as in "plan.html#step-12".

import { byId, make } from "./dom.js";
import { steps } from "./plan.js";
import { reveal, state } from "./state.js";

export function stepLink(id, text = `step ${id}`) {
  // In a notebook's frame, the browser would resolve the link against the notebook's address.
  const onclick = (event) => {
    event.preventDefault();
    reveal(steps[id]);
    byId("chart").focus();
  };
  return make("a", { href: `#step-${id}`, onclick }, text);
}

/** The step that the address names, if there is one. */
export const linkedStep = () => steps[location.hash.match(/^#step-(\d+)$/)?.[1]];

export function updateAddress() {
  // A notebook's frame has no address of its own, and may not change its history.
  if (location.protocol !== "about:") history.replaceState(null, "", `#step-${state.step.id}`);
}
