// The dialog for one pod: all that `gpupack explain` says of it.

import { h } from "./dom.js";
import { causeTag, inGi, nextStep, table, tag } from "./parts.js";
import { url } from "./view.js";
import { count, duration } from "./words.js";

export function podDetails(key, answer) {
  return [
    h("div.heading", h("h2", { id: "pod-name" }, key), h("a.button", { id: "close", href: url({ pod: "" }) }, "Close")),
    answer?.cause ? explanation(answer) : h("p.muted", answer?.error ?? "Loading…"),
  ];
}

function explanation(answer) {
  return [
    h("p.muted", `${answer.phase}, ${duration(answer.ageSeconds)} old. Asks for ${answer.asks}.`),
    h("p.answer", causeTag(answer, answer.colours), " ", answer.summary),
    answer.details.map((detail) => h("p", inGi(detail))),
    nextStep(answer),
    answer.nodes.length > 0 &&
      table(["Node", "Verdict", "Why"], answer.nodes.map((node) =>
        [node.node, causeTag(node, answer.colours), inGi([node.detail, ...node.also].join("; also "))])),
    answer.moreNodes > 0 && h("p.muted", `gpupack explain -o json lists ${count(answer.moreNodes, "more node")}.`),
    answer.schedulerMessage && [h("h3", `What ${answer.scheduler} last said`), h("p", answer.schedulerMessage)],
    answer.events.length > 0 && table(["Age", "Event", "Message"], answer.events.map((event) =>
      [duration(event.ageSeconds), tag(event.warning ? "warn" : "plain", event.reason), event.message])),
  ];
}
