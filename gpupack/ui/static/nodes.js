// Nodes, their cards, and the pods on each card.

import { h } from "./dom.js";
import { bar, keyOf, memoryBar, podLink, section, tag } from "./parts.js";
import { filterUrl } from "./view.js";
import { count, duration, gib } from "./words.js";

const DRIVERS_OWN_MIB = 64; // even an empty card has a little in use

export function nodes(page) {
  const whenEmpty = ["No node has GPUs. If one should, ", h("code", "gpupack doctor"), " says what it lacks."];
  return section("Nodes", page, h("div.nodes", page.items.map(nodePanel)), whenEmpty);
}

function nodePanel(node) {
  const kinds = new Set(node.cards.map((card) =>
    `${card.model || "unknown model"} · ${card.sharing === "none" ? "unshared" : card.sharing}`));
  const age = node.readingsAgeSeconds;
  return h("article.panel", { "data-key": node.name },
    h("div.line", h("h3", node.name), h("span.muted", [...kinds].join(", ")),
      node.closed && tag("warn", node.closed),
      node.stale && tag("warn", age === null ? "no fresh readings" : `stale: readings are ${duration(age)} old`)),
    node.error && h("p.bad", node.error),
    node.cards.length ? node.cards.map(cardBlock) : h("p.bad", "It offers no GPU. gpupack doctor says why."));
}

function cardBlock(card) {
  const figure = (mib, label) => h("span", h("strong", gib(mib)), ` ${label}`);
  const unlisted = card.pods.length - card.listed.length + card.podsInOtherNamespaces;
  const others = `and ${count(unlisted, "other pod")}`;
  return h("div.card", { "data-key": card.name },
    h("div.line", h("h4", card.name),
      h("span.muted", [
        gib(card.memoryMiB),
        card.replicas > 1 && `${card.replicasTaken} of ${card.replicas} replicas`,
        card.utilization !== null && `${card.utilization}% busy`,
      ].filter(Boolean).join(" · ")),
      card.held && tag("plain", "pinned", "Held for pinned fractions"),
      card.lentMiB > 0 && tag("plain", `${gib(card.lentMiB)} lent`),
      card.cordoned && tag("warn", "cordoned"),
      !card.healthy && tag("bad", "unhealthy"),
      card.overbooked ? tag("bad", "overbooked") : card.freeMiB < 0 && tag("bad", "over-committed")),
    card.uuid && h("p.muted.uuid", card.uuid),
    card.problem && h("p.bad", card.problem),
    card.memoryMiB ? memoryBar(card) : h("p.muted", "Its memory is unknown."),
    h("p.figures", figure(card.usedMiB, "used"), figure(card.reservedMiB, "reserved"),
      card.strayMiB > DRIVERS_OWN_MIB && figure(card.strayMiB, "outside pods"), figure(card.freeMiB, "free")),
    h("ul.pods", card.listed.map((pod) => podRow(pod, card)),
      unlisted > 0 && h("li.muted", card.uuid && unlisted > card.podsInOtherNamespaces
        ? h("a", { href: filterUrl({ q: card.uuid, namespace: "", workload: "" }) }, others)
        : others)));
}

function podRow(pod, card) {
  const size = pod.sizeMiB ?? pod.reservedMiB;
  const used = Math.min(pod.usedMiB, size);
  const peak = Math.min(Math.max(pod.peakMiB, used), size);
  const unasked = pod.chargedBy === "use";
  return h("li", { "data-key": keyOf(pod) },
    h("span", podLink(pod),
      pod.cards > 1 && [" ", tag("plain", `1 of ${pod.cards} cards`)],
      pod.limitedBy && [" ", tag("plain", pod.sizeEnforced ? "enforced" : `max ${gib(pod.limitMiB)}`, `Limited by ${pod.limitedBy}`)],
      unasked && [" ", tag("warn", "asked for no GPU")],
      pod.overSize && [" ", tag("bad", "over size", `Its peak is ${gib(pod.peakMiB)}`)],
      pod.endangered && [" ", tag("bad", "at risk", "A neighbour has taken memory that is reserved for it")],
      (pod.lends || pod.borrows) && [" ", tag("plain", pod.lends ? "lends" : "borrows")],
      pod.idle && [" ", tag("warn", pod.idleSeconds ? `idle ${duration(pod.idleSeconds)}` : "idle")]),
    bar(card.memoryMiB || 1, pod.usedMiB === null
      ? { unknown: size }
      : { used, peak: peak - used, reserved: size - peak, over: pod.peakMiB - size }),
    h("span.figure", gib(pod.usedMiB), !unasked && h("span.muted", ` / ${pod.sizeMiB === null ? "~" : ""}${gib(size)}`)));
}
