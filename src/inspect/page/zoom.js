// Which part of the timeline is in view, and the overview that shows where that part lies.

import { byId, fill, make, mark, percent, styled } from "./dom.js";
import { colourOf, costliest, largest, secondsOf } from "./plan.js";
import { state } from "./state.js";
import { drawWaits } from "./waits.js";

// Widths of a column, in pixels.
const USUAL_WIDTH = 88;
const WIDEST = 240;
const NARROWEST_WITH_TEXT = 40;

export const ZOOM_FACTOR = 1.5;

const chart = byId("chart");
const labelWidth = () => byId("lane-names").offsetWidth;
const viewWidth = () => chart.clientWidth - labelWidth();
const fittingWidth = () => viewWidth() / state.columns.all.length;

let wantedWidth = USUAL_WIDTH;

// The columns always fill the view.
const columnWidth = () => Math.max(wantedWidth, fittingWidth());
const fullWidth = () => columnWidth() * state.columns.all.length;

/** The middle of the chosen step's column, in pixels from the left of the view. */
const chosenOffset = () => (state.columns.indexOf[state.step.id] + 0.5) * columnWidth() - chart.scrollLeft;

function drawWindow() {
  const [left, width] = [chart.scrollLeft, viewWidth()].map((pixels) => percent(pixels / fullWidth()));
  styled(byId("window"), { left, width });
}

export function applyZoom() {
  styled(byId("sheet"), { width: `${labelWidth() + fullWidth()}px` });
  chart.classList.toggle("dense", columnWidth() < NARROWEST_WITH_TEXT);
  drawWaits(columnWidth());
  drawWindow();
}

/** Zooms about the chosen step if it is in view, or else about the middle. A factor of 0 fits all. */
export function zoomBy(factor, about = chosenOffset()) {
  const fixed = about >= 0 && about <= viewWidth() ? about : viewWidth() / 2;
  const share = (chart.scrollLeft + fixed) / fullWidth();
  wantedWidth = Math.min(columnWidth() * factor, WIDEST);
  applyZoom();
  chart.scrollLeft = share * fullWidth() - fixed;
}

export function drawOverview() {
  const mostSeconds = largest(state.columns.all, (column) => secondsOf(column.steps));
  const bars = state.columns.all.map(({ steps }) => {
    const height = percent(secondsOf(steps) / (mostSeconds || 1));
    const bar = make(`div.bar.${colourOf(costliest(steps))}`);
    return state.columns.place(styled(bar, { height }), steps[0].id);
  });
  fill(byId("bars"), bars);
}

/** Marks the chosen step in the overview, and scrolls to it unless all of it is in view. */
export function followChoice() {
  mark(byId("bars"), "chosen", [byId("bars").children[state.columns.indexOf[state.step.id]]]);
  const offCenter = chosenOffset() - viewWidth() / 2;
  if (Math.abs(offCenter) > (viewWidth() - columnWidth()) / 2) chart.scrollLeft += offCenter;
}

function scrollToPointer(event) {
  if (event.buttons !== 1) return;
  const { left, width } = byId("overview").getBoundingClientRect();
  byId("overview").setPointerCapture(event.pointerId);
  chart.scrollLeft = ((event.clientX - left) / width) * fullWidth() - viewWidth() / 2;
}

/** A pinch on a touchpad also arrives as a wheel with Ctrl. */
function zoomByWheel(event) {
  if (!event.ctrlKey) return;
  event.preventDefault();
  const pointer = event.clientX - byId("lane-names").getBoundingClientRect().right;
  zoomBy(ZOOM_FACTOR ** (-event.deltaY / 100), pointer);
}

export function setUpZoom() {
  byId("zoom-in").onclick = () => zoomBy(ZOOM_FACTOR);
  byId("zoom-out").onclick = () => zoomBy(1 / ZOOM_FACTOR);
  byId("zoom-fit").onclick = () => zoomBy(0);
  byId("overview").onpointerdown = scrollToPointer;
  byId("overview").onpointermove = scrollToPointer;
  chart.onscroll = drawWindow;
  chart.addEventListener("wheel", zoomByWheel, { passive: false });
  // This also sees a notebook show an output that it had hidden.
  new ResizeObserver(() => {
    applyZoom();
    followChoice();
  }).observe(byId("overview"));
}
