// Numbers as people read them.

/** Three digits of `value`, in the largest unit that it fills. Each unit is `base` of the last. */
function scaled(value, base, units) {
  let [rest, unit] = [value, 0];
  for (; rest >= base && unit < units.length - 1; unit++) rest /= base;
  return `${rest >= 100 ? Math.round(rest) : Number(rest.toPrecision(3))}${units[unit]}`;
}

export const asBytes = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);

export const asCount = (count) => scaled(count, 1000, ["", " k", " M", " G", " T", " P"]);

export const asTime = (seconds) => (seconds ? scaled(seconds * 1e6, 1000, [" µs", " ms", " s"]) : "0");

export function asShare(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${Number((100 * share).toFixed(share < 0.1 ? 1 : 0))}%`;
}

export const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;
