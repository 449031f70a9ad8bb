// Fetches the figures every two seconds, and draws the page from them and from the URL.

import { h, restoreFocus, update } from "./dom.js";
import { nodes } from "./nodes.js";
import { keyOf } from "./parts.js";
import { podDetails } from "./pod.js";
import { access, glance, models, teams, unlocatedPods, waitingPods, workloads } from "./summary.js";
import { CARD_FILTERS, filterUrl, isSearch, param, select, url } from "./view.js";
import { duration } from "./words.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 30_000;
const SILENCE_MS = 7000; // after which a server that has yet to answer counts as hung
const NO_ANSWER = "gpupack ui is not answering. Is it still running in your terminal?";

const $ = (selector) => document.querySelector(selector);

let overview = null;
let pages = null; // the parts of it that the URL selects
let problem = ""; // why the figures may be out of date
let liveAt = null; // when this tab last saw them current
const answers = new Map(); // explain's, by namespace/name, for the waiting pods on screen
const details = new Map(); // the same with Events, for the pod in the dialog
const requests = new Set(); // the paths being fetched
let askedAt = null; // when the overview that is being fetched was asked for
let typing = false; // the history's last entry is a search that is still being typed

// The token leaves the URL, so that a link can be shared. Storage is per port, which a cookie isn't.
if (param("token")) {
  localStorage.setItem("token", param("token"));
  history.replaceState(null, "", url({ token: "" }));
}

async function get(path) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error(NO_ANSWER);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  askedAt = Date.now();
  try {
    const reply = await get("/api/overview");
    ({ overview, error: problem } = reply);
    update($("#cluster"), `${reply.server} · ${reply.version}`);
  } catch (error) {
    problem = error.message;
  }
  askedAt = null;
  if (!problem) liveAt = Date.now();
  selectAndDraw();
  await explainVisiblePods({ again: true });
}

/** Fetch the answers for the pods on screen only: on a large cluster, each takes a pass over every node. */
async function explainVisiblePods({ again }) {
  const waiting = pages?.waiting.items.map(keyOf) ?? [];
  const opened = /^[^/]+\/[^/]+$/.test(param("pod")) ? [param("pod")] : [];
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

const staleNotice = () => problem && h("p.stale-notice",
  h("strong", "These figures are stale. "),
  liveAt && h("span", { "aria-hidden": "true" }, `They are ${duration((Date.now() - liveAt) / 1000)} old. `),
  `Cause: ${problem}`);

function draw() {
  document.body.classList.toggle("stale", Boolean(problem));
  update($("#status"), problem ? "Stale" : "Live");
  update($("#stale"), staleNotice());
  if (!overview) return;

  // A search shows only what it found, so that this is on the first screen.
  const shows = (page) => !isSearch() || page.total > 0;
  const foundNothing = Object.values(pages).every((page) => !page.total);
  drawFilters();
  update($("main"),
    access(overview),
    !isSearch() && [glance(overview), models(overview)],
    waitingPods(pages.waiting, answers),
    h("div.columns", { "data-key": "groups" },
      shows(pages.namespaces) && teams(pages.namespaces), shows(pages.workloads) && workloads(pages.workloads)),
    unlocatedPods(pages.pods),
    !overview.unchecked.some((gap) => gap.what === "nodes") && (shows(pages.nodes) || foundNothing) && nodes(pages.nodes));
  drawDialog();
  restoreFocus();
}

function drawFilters() {
  const names = new Set([...overview.namespaces.map((each) => each.namespace), param("namespace")].filter(Boolean));
  update($("#namespace"), h("option", { value: "" }, "All namespaces"), [...names].sort().map((name) => h("option", name)));
  update($("#show"), [...CARD_FILTERS].map(([value, [label]]) => h("option", { value }, label)));
  for (const control of $("#filters").children) {
    if (control.value !== param(control.id)) control.value = param(control.id);
    if (control.selectedIndex < 0) control.value = "";
  }
}

function drawDialog() {
  const [dialog, key] = [$("dialog"), param("pod")];
  if (!key) return dialog.close();
  const malformed = !/^[^/]+\/[^/]+$/.test(key) && { error: "A pod is named as namespace/name." };
  update(dialog, h("div", staleNotice()), podDetails(key, malformed || details.get(key)));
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

function go(address, { replace = false, state = null } = {}) {
  history[replace ? "replaceState" : "pushState"](state, "", address);
  typing = false;
  show();
}

/** Close the dialog, and leave no entry in the history by which Back would open it again. */
function closeDialog() {
  if (history.state === "dialog") history.back();
  else go(url({ pod: "" }), { replace: true });
}

$("#filters").addEventListener("input", ({ target }) => {
  go(filterUrl({ [target.id]: target.value, workload: "" }), { replace: typing && target.id === "q" });
  typing = target.id === "q";
});
$("#q").addEventListener("blur", () => (typing = false));
$("#q").addEventListener("keydown", ({ key }) => key === "Enter" && (typing = false));
$("dialog").addEventListener("cancel", closeDialog);
addEventListener("popstate", () => {
  typing = false;
  show();
});
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.id === "close") return closeDialog();
  const { goesTo } = link.dataset;
  if (link.href !== location.href) go(link.href, { state: new URL(link.href).searchParams.has("pod") ? "dialog" : null });
  document.getElementById(goesTo)?.scrollIntoView();
  document.getElementById(goesTo)?.focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === $("#q")) return;
  event.preventDefault();
  $("#q").select();
});

setInterval(() => {
  if (askedAt && Date.now() - askedAt > SILENCE_MS) problem = NO_ANSWER;
  if (problem) draw();
}, 1000);

for (;;) {
  if (!document.hidden || !overview) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
