// What the user has chosen to see. It lives in the URL, so a view can be bookmarked, shared and reloaded.

const PAGE_SIZES = { waiting: 5, namespaces: 5, workloads: 5, pods: 20, nodes: 24 };

export const needsAttention = (card, node) =>
  node.stale || !card.healthy || card.cordoned || card.overbooked || card.freeMiB < 0 || card.pods.some((pod) => pod.overSize);

/** The choices of the "Cards to show" menu: a label, and a test of a card on its node. */
export const CARD_FILTERS = new Map([
  ["", ["All cards", () => true]],
  ["trouble", ["Cards to look at", needsAttention]],
  ["free", ["With free memory", (card) => card.freeMiB > 0]],
  ["lent", ["With lent memory", (card) => card.lentMiB > 0 || card.borrowedMiB > 0]],
  ["idle", ["With idle pods", (card) => card.pods.some((pod) => pod.idle)]],
]);

export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

export const isSearch = () => Boolean(param("q") || param("workload"));

/** Return the current URL with these parameters changed. An empty value removes one. */
export function url(changes) {
  const params = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(changes)) {
    if (value) params.set(name, value);
    else params.delete(name);
  }
  return params.size ? `/?${params}` : "/";
}

/** Return the current URL with other filters, and every list back on its first page. */
export const filterUrl = (changes) =>
  url({ ...Object.fromEntries(Object.keys(PAGE_SIZES).map((list) => [list, ""])), ...changes });

/** Return each list of the overview, cut to the filters and then to its current page. */
export function select(overview) {
  const namespace = param("namespace");
  const words = param("q").toLowerCase().split(/\s+/).filter(Boolean);
  const [, wantsCard] = CARD_FILTERS.get(param("show")) ?? CARD_FILTERS.get("");

  // A word matches from the start of a name or of one of its parts, so "search" doesn't find "research".
  const patterns = words.map((word) => new RegExp(`(?<![a-z])${word.replace(/[^\w]/g, "\\$&")}`));
  const matches = (text) => patterns.every((pattern) => pattern.test(text.toLowerCase()));
  const wants = (item, context = "") =>
    (!namespace || item.namespace === namespace) &&
    (!param("workload") || item.workload === param("workload")) &&
    matches(`${item.namespace}/${item.name ?? ""} ${item.namespace}/${item.workload?.split("/")[1] ?? ""} ${item.workload ?? ""} ${context}`);
  const workloadOf = (item) => `${item.namespace}/${item.workload}`;
  const everyPod = [overview.waiting, overview.unlocatedPods, overview.nodes.map((node) => node.cards.map((card) => card.pods))];
  const withPods = new Set(words.length ? everyPod.flat(3).filter((pod) => wants(pod)).map(workloadOf) : []);

  function narrowed(node) {
    const cards = node.cards.filter((card) => wantsCard(card, node)).flatMap((card) => {
      const about = `${node.name} ${card.model} ${card.sharing} ${card.uuid}`;
      const listed = card.pods.filter((pod) => wants(pod, about));
      return listed.length || (!namespace && matches(about)) ? [{ ...card, listed }] : [];
    });
    const offersNothing = !node.cards.length && !namespace && ["", "trouble"].includes(param("show"));
    return cards.length || (offersNothing && matches(node.name)) ? [{ ...node, cards }] : [];
  }

  const workloads = overview.workloads.filter((each) => wants(each) || withPods.has(workloadOf(each)));
  const waiting = Map.groupBy(overview.waiting.filter((each) => wants(each)), workloadOf);
  const withWorkloads = new Set(workloads.map((each) => each.namespace));
  const lists = {
    waiting: [...waiting.values()].map((pods) => ({ ...pods[0], more: pods.length - 1 })),
    namespaces: overview.namespaces.filter((each) => wants(each) || withWorkloads.has(each.namespace)),
    workloads: workloads.toSorted((a, b) => b.reclaimableMiB - a.reclaimableMiB || b.wasteMiB - a.wasteMiB),
    pods: overview.unlocatedPods.filter((each) => wants(each, each.node)),
    nodes: overview.nodes.flatMap(narrowed),
  };
  return Object.fromEntries(Object.entries(lists).map(([name, items]) => [name, pageOf(name, items)]));
}

function pageOf(name, items) {
  const size = PAGE_SIZES[name];
  const pages = Math.max(Math.ceil(items.length / size), 1);
  const number = Math.min(Math.max(parseInt(param(name)) || 1, 1), pages);
  const start = (number - 1) * size;
  return { name, number, pages, start, total: items.length, items: items.slice(start, start + size) };
}
