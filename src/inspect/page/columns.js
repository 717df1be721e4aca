// The horizontal axis that the timeline, the overview and the memory share.

import { percent, styled } from "./dom.js";
import { loopsAround, steps, stepsOf } from "./plan.js";

/** A column for each step, except that all the steps of a folded loop share one. */
export class Columns {
  /** Each column's `steps`, and its `loop` if that is folded. */
  all = [];
  /** For each step, the index of its column. */
  indexOf = [];

  constructor(folded) {
    while (this.indexOf.length < steps.length) {
      const id = this.indexOf.length;
      const loop = loopsAround(id).find((around) => folded.has(around));
      const column = { loop, steps: loop ? stepsOf(loop) : [steps[id]] };
      for (const step of column.steps) this.indexOf[step.id] = this.all.length;
      this.all.push(column);
    }
  }

  of(step) {
    return this.all[this.indexOf[step.id]];
  }

  /** Lays an element over the steps from `first` to `last`. It uses shares, which survive a zoom. */
  place(element, first, last = first) {
    const [start, end] = [this.indexOf[first], this.indexOf[Math.min(last, steps.length - 1)] + 1];
    const count = this.all.length;
    return styled(element, { left: percent(start / count), width: percent((end - start) / count) });
  }
}
