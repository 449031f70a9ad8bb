// The top of the page: the cluster at a glance, waiting pods, teams and workloads.

import { h } from "./dom.js";
import {
  bar, causeTag, inGi, keyOf, legend, memoryBar, namespaced, nextStep, podLink, section, table, tag,
} from "./parts.js";
import { filterUrl, needsAttention, param } from "./view.js";
import { count, duration, gib, percent, quantity } from "./words.js";

export function glance({ capacity, total, nodes, waiting, onlyNamespace }) {
  const known = capacity.memoryMiB > 0;
  const unmeasured = capacity.unmeasuredCards ? `; unknown on ${count(capacity.unmeasuredCards, "GPU")}` : "";
  const share = (mib) => (known && mib !== null
    ? `${percent(mib, capacity.measuredMiB)} of the ${unmeasured ? "measured " : ""}memory${unmeasured}` : "");
  const used = known ? capacity.usedMiB : total.usedMiB;
  const troubled = nodes.flatMap((node) => node.cards.filter((card) => needsAttention(card, node))).length;
  const tile = (label, figure, note, level = "") =>
    h("div.tile", h("dt", label), h(`dd.big${level}`, figure), h("dd.muted", note));
  return h("section.panel", { id: "glance", "data-key": "glance", "aria-label": "At a glance" },
    param("namespace") && !onlyNamespace && h("p.muted", "The whole cluster"),
    h("dl.tiles",
      known && tile("GPU memory", gib(capacity.memoryMiB), `${count(capacity.cards, "GPU")} on ${count(nodes.length, "node")}`),
      tile("Reserved", gib(total.reservedMiB), `by ${count(total.pods, "pod")}${onlyNamespace && ` in ${onlyNamespace}`}`),
      tile("Used", gib(used), share(used)),
      known && tile("Free", gib(capacity.freeMiB), "for new pods"),
      capacity.lentMiB > 0 && tile("Lent", gib(capacity.lentMiB), `borrowers have ${gib(capacity.borrowedMiB)}`),
      tile("Could be had back", gib(total.reclaimableMiB),
        total.reclaimableMiB === null ? "too little is known yet" : "idle or oversized pods"),
      tile("Waiting", count(waiting.length, "pod"),
        waiting.length ? `longest for ${duration(waiting[0].ageSeconds)}` : "", waiting.length ? ".warn" : "")),
    known && [memoryBar(capacity), h("div.heading", legend(), troubled > 0 &&
      h("a.warn", { href: filterUrl({ show: "trouble", q: "", namespace: "", workload: "" }), "data-goes-to": "nodes" },
        `${count(troubled, "GPU")} to look at`))]);
}

export function models({ nodes }) {
  const cards = nodes.flatMap((node) => node.cards.map((card) => ({ ...card, closed: node.closed })));
  const byModel = [...Map.groupBy(cards, (card) => card.model || "unknown")].sort(([a], [b]) => a.localeCompare(b));
  const row = ([model, own]) => [
    model,
    own.length,
    own.filter((card) => card.reservedMiB > 0).length,
    gib(own.reduce((sum, card) => sum + Math.max(card.freeMiB, 0), 0)),
    own.filter((card) => card.cordoned || card.closed).length,
    own.filter((card) => !card.healthy).length,
  ];
  const headings = ["Model", ">Cards", ">In use", ">Free memory", ">Cordoned", ">Unhealthy"];
  return cards.length > 0 &&
    h("section.panel", { id: "models", "data-key": "models", "aria-label": "Models" }, table(headings, byModel.map(row)));
}

export function access({ onlyNamespace, unchecked }) {
  return unchecked.length > 0 && h("p.panel.notice", { "data-key": "access" },
    onlyNamespace && h("strong", `You can see the pods of ${onlyNamespace} only. `),
    "Not checked: ", unchecked.map((gap, index) => [index > 0 && ", ", h("span", { title: gap.why }, gap.what)]),
    ". Unknown figures are shown as “?”.");
}

/** `answers` has explain's answer for each pod, by namespace/name, once it has arrived. */
export function waitingPods(page, answers) {
  const row = (pod, answer = answers.get(keyOf(pod))) =>
    h("li", { "data-key": keyOf(pod) },
      h("div", podLink(pod), pod.more > 0 && ` and ${count(pod.more, "more pod")}`,
        h("p.muted", `for ${duration(pod.ageSeconds)}`, answer?.asks && ` · ${answer.asks}`)),
      answer?.cause
        ? h("div", h("p", causeTag(answer, answer.colours), " ", answer.summary),
            answer.nodes.length > 0 && h("p.muted", `Nearest node, ${answer.nodes[0].node}: `,
              inGi([answer.nodes[0].detail, ...answer.nodes[0].also].join("; also "))),
            nextStep(answer))
        : h("div.muted", answer?.error ?? "Working out why…"));
  return page.total > 0 && section("Waiting", page, h("ul.panel.rows", page.items.map((pod) => row(pod))));
}

export function teams(page) {
  const largest = Math.max(...page.items.map((team) => team.reservedMiB), 1);
  const row = (team) => [
    [h("a", { href: filterUrl({ namespace: team.namespace }), "data-focus": team.namespace }, team.namespace),
      team.budgetMiB !== null && team.reservedMiB > team.budgetMiB && [" ", tag("bad", "over budget")],
      team.waitingPods > 0 && [" ", tag("warn", `${team.waitingPods} waiting`)]],
    bar(Math.max(team.budgetMiB ?? largest, team.reservedMiB, team.usedMiB, 1), {
      used: team.usedMiB,
      [team.usedMiB === null ? "unknown" : "reserved"]: team.reservedMiB - team.usedMiB,
      free: team.budgetMiB - team.reservedMiB,
    }, team.budgetMiB !== null && team.reservedMiB > team.budgetMiB ? team.budgetMiB : null),
    gib(team.usedMiB),
    gib(team.reservedMiB),
    [team.budgetMiB !== null ? gib(team.budgetMiB) : !team.otherBudgets.length && h("span.muted", "none"),
      team.otherBudgets.map((budget) => h("p.muted.small.wraps", budget))],
  ];
  const content = table(["Namespace", "Memory", ">Used", ">Reserved", ">Budget"], page.items.map(row),
    page.items.map((team) => team.namespace));
  return section("Teams", page, h("div.panel", content), "No namespace has a GPU pod or a budget.");
}

export function workloads(page) {
  const key = (each) => `${each.namespace}/${each.workload}`;
  const row = (each) => [
    [h("a", { href: filterUrl({ namespace: each.namespace, workload: each.workload, q: "" }), "data-focus": key(each) },
        namespaced(each.namespace, each.workload.split("/")[1])),
      h("span.muted.small", ` ${each.workload.split("/")[0]}`, each.pods > 1 && ` ×${each.pods}`),
      each.sizeMiB !== null && each.peakMiB > each.sizeMiB && [" ", tag("bad", "over size")],
      each.idlePods > 0 && [" ", tag("warn", each.idlePods < each.pods ? `${each.idlePods} idle` : "idle")]],
    each.sizeMiB === null ? h("span.muted", "none") : gib(each.sizeMiB),
    each.pods || each.peakMiB ? gib(each.peakMiB) : h("span.muted", "–"),
    gib(each.usedMiB),
    gib(each.wasteMiB),
    each.suggestedMiB === null ? h("span.muted", "not yet") : quantity(each.suggestedMiB),
    each.reclaimableMiB ? h("strong", gib(each.reclaimableMiB)) : h("span.muted", gib(each.reclaimableMiB)),
  ];
  const content = table(["Workload", ">Size", ">Peak", ">Used", ">Waste", ">Suggested", ">Reclaimable"],
    page.items.map(row), page.items.map(key));
  return section("Workloads", page, h("div.panel", content), "No workload asks for a GPU.");
}

export function unlocatedPods(page) {
  const row = (pod) => [podLink(pod), pod.node, pod.gpus, pod.sizeMiB ? gib(pod.sizeMiB) : pod.fraction ?? "none"];
  const content = table(["Pod", "Node", ">GPUs", ">Size"], page.items.map(row), page.items.map(keyOf));
  return page.total > 0 && section("Pods whose card is not known", page, h("div.panel", content));
}
