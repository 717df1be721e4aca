// The table of steps, which sorts by any of its columns.

import { byId, fill, make, mark, percent, styled } from "./dom.js";
import { asBytes, asCount, asShare, asTime } from "./format.js";
import { keyHandler } from "./keys.js";
import { colourOf, profiled, shareOf, steps } from "./plan.js";
import { reveal, state } from "./state.js";

const textCell = (text, step) => make("code", { title: text }, make(`i.swatch.${colourOf(step)}`), text);

function shareCell(_, step) {
  const share = shareOf([step]);
  return styled(make("div.share", {}, asShare(share)), { "--time": percent(share) });
}

/** Costs sort with the largest first, and the fields that are `rising` the other way. */
const FIELDS = [
  { heading: "step", key: "id", show: String, rising: true },
  { heading: "does", key: "text", show: textCell, rising: true },
  { heading: "launches", key: "launches", show: asCount },
  { heading: "bytes", key: "bytes", show: asBytes },
  { heading: "work", key: "work", show: asCount },
  { heading: "estimated", key: "estimated_seconds", show: asTime },
  ...(profiled ? [{ heading: "measured", key: "measured_seconds", show: asTime }] : []),
  { heading: "share", key: "seconds", show: shareCell },
];

function costRow(step) {
  const cells = FIELDS.map(({ key, show }) =>
    make("td", {}, step[key] === null ? "" : show(step[key], step)),
  );
  return make("tr", { onclick: () => reveal(step) }, ...cells);
}

const costRows = steps.map(costRow);
let sorted = steps;

/** Sorts by a field, or reverses the order if it is already by that field. */
function sortBy(field) {
  const headings = [...byId("cost-headings").children];
  const own = headings[FIELDS.indexOf(field)];
  const rising = own.ariaSort ? own.ariaSort === "descending" : field.rising;
  for (const heading of headings) heading.ariaSort = null;
  own.ariaSort = rising ? "ascending" : "descending";
  const compare = (a, b) => (a > b) - (a < b);
  sorted = steps.toSorted((a, b) => compare(a[field.key], b[field.key]) * (rising ? 1 : -1));
  const rows = sorted.map((step) => costRows[step.id]);
  fill(byId("cost-rows"), rows);
  byId("costs").scrollTop = 0;
}

/** The table scrolls only for its own keys, so that the timeline leaves the costliest steps in view. */
function chooseRow(index) {
  if (!sorted[index]) return;
  reveal(sorted[index]);
  costRows[state.step.id].scrollIntoView({ block: "nearest" });
}

export function markCostRow() {
  mark(byId("cost-rows"), "chosen", [costRows[state.step.id]]);
}

export function setUpCosts() {
  const heading = (field) => make("th", {}, make("button", { onclick: () => sortBy(field) }, field.heading));
  fill(byId("cost-headings"), FIELDS.map(heading));
  sortBy(FIELDS.at(-1));
  byId("costs").onkeydown = keyHandler({
    ArrowUp: () => chooseRow(sorted.indexOf(state.step) - 1),
    ArrowDown: () => chooseRow(sorted.indexOf(state.step) + 1),
    Home: () => chooseRow(0),
    End: () => chooseRow(sorted.length - 1),
  });
}
