// Small pieces that several sections use.

import { h } from "./dom.js";
import { param, url } from "./view.js";
import { figure, gib } from "./words.js";

const SEGMENTS = {
  used: "Used",
  peak: "Up to its peak",
  reserved: "Reserved, not in use",
  over: "Over its size",
  stray: "Used outside pods",
  unknown: "Reserved, use unknown",
  stranded: "Can't be given out",
  free: "Free",
};
const LEVELS = { green: "good", yellow: "warn", red: "bad" };

export const keyOf = (pod) => `${pod.namespace}/${pod.name}`;

/** Return a bar of `whole` MiB. `parts` has the MiB of each kind in SEGMENTS; the last are cut if they exceed it. */
export function bar(whole, parts, mark = null) {
  const shown = Object.entries(parts).filter(([, mib]) => mib > 0);
  const describe = ([kind, mib]) => `${SEGMENTS[kind]}: ${gib(mib)}`;
  return h("div.bar", { role: "img", "aria-label": shown.map(describe).join(". ") || "Empty" },
    shown.map(([kind, mib]) => h(`span.${kind}`, { style: `width: ${(100 * mib) / whole}%`, title: describe([kind, mib]) })),
    mark !== null && h("span.mark", { style: `left: ${(100 * mark) / whole}%`, title: `Budget: ${gib(mark)}` }));
}

/** Return the bar of a card, or of all cards together. */
export function memoryBar({ memoryMiB, usedMiB, peakMiB, overMiB, strayMiB, strandedMiB, freeMiB, reservedMiB, unknownMiB }) {
  const unknown = unknownMiB ?? (usedMiB === null ? reservedMiB : 0);
  const used = usedMiB - strayMiB;
  const room = memoryMiB - Math.max(freeMiB, 0) - strandedMiB - strayMiB - unknown;
  const peak = Math.max(Math.min(peakMiB, room), used);
  return bar(memoryMiB, {
    used: used - overMiB, over: overMiB, peak: peak - used, reserved: room - peak,
    stray: strayMiB, unknown, stranded: strandedMiB, free: freeMiB,
  });
}

/** Return advice with its `code` set as such. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** Return a reason with its figures in Gi, like the rest of the page. */
export const inGi = (text) => withCode(text.replace(/\b(\d+)Mi\b/g, (_, mib) => `${Math.round(mib / 10.24) / 100}Gi`));

export const legend = () =>
  h("ul.legend", Object.entries(SEGMENTS).map(([kind, label]) => h("li", h(`span.swatch.${kind}`), label)));

export const tag = (level, text, title = null) => h(`span.tag.${level}`, { title }, text);

export const causeTag = ({ cause, atRisk }, colours) =>
  atRisk ? tag("bad", "at risk") : tag(LEVELS[colours[cause]], cause.replaceAll("-", " "));

export const namespaced = (namespace, name) => [h("span.muted", `${namespace}/`), h("wbr"), name];

export const podLink = (pod) =>
  h("a", { href: url({ pod: keyOf(pod) }), "data-focus": keyOf(pod) }, namespaced(pod.namespace, pod.name));

export const nextStep = ({ nextStep, command }) =>
  (nextStep || command) && h("p.step", withCode(nextStep), command && h("code", command));

/** Return a table. A heading that starts with ">" is of a column of figures. `keys` name the rows. */
export function table(headings, rows, keys = []) {
  const align = (column) => (headings[column].startsWith(">") ? ".figure" : "");
  return h("div.scroll", h("table",
    h("thead", h("tr", headings.map((text, column) => h(`th${align(column)}`, { scope: "col" }, text.replace(">", ""))))),
    h("tbody", rows.map((cells, row) =>
      h("tr", { "data-key": keys[row] ?? null }, cells.map((cell, column) => h(`td${align(column)}`, [cell])))))));
}

/** Return a section for one page of a list, with links to the other pages. */
export function section(title, page, content, whenEmpty) {
  const filtered = ["q", "namespace", "workload"].some(param) || (page.name === "nodes" && param("show"));
  return h("section", { id: page.name, "data-key": page.name, "aria-label": title, tabindex: -1 },
    h("div.heading", h("h2", title, " ", h("span.muted", figure(page.total))), page.pages > 1 && pager(title, page)),
    page.total ? content : h("p.panel.empty", filtered ? "Nothing matches the filters." : whenEmpty));
}

function pager(title, { name, number, pages, start, items }) {
  const link = (text, to) => h("a.button", {
    href: url({ [name]: Math.min(to, pages) > 1 && Math.min(to, pages) }),
    "aria-disabled": String(to < 1 || to > pages),
  }, text);
  return h("nav", { "aria-label": `Pages of ${title}` },
    h("span.muted", `${start + 1}–${start + items.length}`), link("Previous", number - 1), link("Next", number + 1));
}
