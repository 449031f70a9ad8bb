// Figures as people read them, in the same forms as `gpupack top`. All memory is in Gi.

export const figure = new Intl.NumberFormat("en").format;

export function gib(mib) {
  if (mib === null) return "?";
  const rounded = Math.round((10 * mib) / 1024) / 10;
  if (mib && !rounded) return mib > 0 ? "<0.1Gi" : "-0.1Gi";
  return `${figure(rounded)}Gi`;
}

/** Return a size to put in a manifest, rounded down to 0.01Gi so that a whole card's memory still fits. */
export const quantity = (mib) => `${Math.floor((mib * 100) / 1024) / 100}Gi`;

export const percent = (part, whole) => `${Math.round((100 * part) / whole)}%`;

export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["m", 60]]) {
    if (seconds >= 2 * length) return `${Math.floor(seconds / length)}${unit}`;
  }
  return `${Math.floor(seconds)}s`;
}
