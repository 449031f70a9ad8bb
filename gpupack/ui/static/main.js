// Fetches the figures every two seconds, and draws the page from them and from the URL.

import { h, update } from "./dom.js";
import { nodes } from "./nodes.js";
import { keyOf } from "./parts.js";
import { podDetails } from "./pod.js";
import { access, glance, teams, unlocatedPods, waitingPods, workloads } from "./summary.js";
import { CARD_FILTERS, filterUrl, param, select, url } from "./view.js";
import { duration } from "./words.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 30_000;

const $ = (selector) => document.querySelector(selector);

let overview = null;
let pages = null; // the parts of it that the URL selects
let problem = ""; // why the figures may be out of date
let liveAt = null; // when this tab last saw them current
const answers = new Map(); // explain's, by namespace/name, for the waiting pods on screen
const details = new Map(); // the same with Events, for the pod in the dialog
const requests = new Set(); // the paths being fetched

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  try {
    const reply = await get("/api/overview");
    ({ overview, error: problem } = reply);
    update($("#cluster"), `${reply.server} · ${reply.version}`);
  } catch {
    problem = "gpupack ui is not answering. Is it still running in your terminal?";
  }
  if (!problem) liveAt = Date.now();
  selectAndDraw();
  await explainVisiblePods({ again: true });
}

/** Fetch the answers for the pods on screen only: on a large cluster, each takes a pass over every node. */
async function explainVisiblePods({ again }) {
  const waiting = pages?.waiting.items.map(keyOf) ?? [];
  const opened = param("pod") ? [param("pod")] : [];
  await Promise.all([explain(opened, details, "?events", again), explain(waiting, answers, "", again)]);
}

async function explain(keys, known, query, again) {
  for (const key of known.keys()) if (!keys.includes(key)) known.delete(key);
  for (const key of keys) {
    const path = `/api/pods/${key.split("/").map(encodeURIComponent).join("/")}${query}`;
    if (requests.has(path) || (known.has(key) && !again)) continue;
    requests.add(path);
    known.set(key, await get(path).catch((error) => (problem && known.get(key)) || { error: error.message }));
    requests.delete(path);
    draw();
  }
}

function draw() {
  document.body.classList.toggle("stale", Boolean(problem));
  update($("#status"), problem ? "Stale" : "Live");
  update($("#stale"), problem && h("p",
    h("strong", "These figures are stale. "),
    liveAt && h("span", { "aria-hidden": "true" }, `They are ${duration((Date.now() - liveAt) / 1000)} old. `),
    `Cause: ${problem}`));
  if (!overview) return;

  drawFilters();
  update($("main"),
    access(overview),
    glance(overview),
    waitingPods(pages.waiting, answers),
    h("div.columns", { "data-key": "groups" }, teams(pages.namespaces), workloads(pages.workloads)),
    unlocatedPods(pages.pods),
    !overview.unchecked.some((gap) => gap.what === "nodes") && nodes(pages.nodes));
  drawDialog();
}

function drawFilters() {
  const names = new Set([...overview.namespaces.map((each) => each.namespace), param("namespace")].filter(Boolean));
  update($("#namespace"), h("option", { value: "" }, "All namespaces"), [...names].sort().map((name) => h("option", name)));
  update($("#show"), [...CARD_FILTERS].map(([value, [label]]) => h("option", { value }, label)));
  for (const control of $("#filters").children) {
    if (control.value !== param(control.id)) control.value = param(control.id);
  }
}

function drawDialog() {
  const [dialog, key] = [$("dialog"), param("pod")];
  if (!key) return dialog.close();
  update(dialog, podDetails(key, details.get(key)));
  if (!dialog.open) dialog.showModal();
}

function selectAndDraw() {
  pages = overview && select(overview);
  draw();
}

function show() {
  selectAndDraw();
  explainVisiblePods({ again: false });
}

function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  show();
}

$("#filters").addEventListener("input", ({ target }) =>
  go(filterUrl({ [target.id]: target.value }), { replace: target.id === "q" }));
$("dialog").addEventListener("cancel", () => go(url({ pod: "" })));
addEventListener("popstate", show);
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.href !== location.href) go(link.href);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === $("#q")) return;
  event.preventDefault();
  $("#q").select();
});

for (;;) {
  if (!document.hidden || !overview) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
