// What `status NODE` says of one node, with each pod's use.

import { h } from "../dom.js";
import { model, rate, size } from "../format.js";
import { fits, gpuRow, nicRow } from "./devices.js";
import { dot, facts, podLink, tag, timeUsed, useTags } from "./parts.js";

export function nodeDetails(node) {
  const verdict = node.unavailable ? [tag("closed", "bad"), " ", node.unavailable] : [tag("open", "good"), " ", fits(node)];
  return [
    h("p.verdict", verdict),
    facts({
      Pools: node.pools.join(", "),
      "CPU free": String(Math.floor(node.cpu_free_milli / 100) / 10),
      "RAM free": size(node.host_memory_free_mib),
      "RDMA free": node.nics.length > 0 && rate(node.rdma_free_gbps),
      Use: node.silence && `unknown: ${node.silence}`,
    }),
    node.gpus.map((gpu) => device(gpu.uuid, gpuRow(gpu), about(gpu), gpu.pods, size)),
    node.nics.map((nic) => device(nic.name, nicRow(nic), nic.link_layer, nic.pods, rate)),
  ];
}

function about(gpu) {
  const parts = [
    model(gpu.model),
    gpu.uuid,
    gpu.compute_percent !== null && `${gpu.compute_percent}% of compute booked`,
    gpu.no_guarantees && `no compute guarantees: ${gpu.no_guarantees}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

function device(key, bar, about, holders, show) {
  const items = holders.map(({ namespace, pod, team, amount, used_mib, uses, compute }) =>
    h(
      "li.between",
      { key: `${namespace}/${pod}` },
      h("span.tags", dot(team), podLink(namespace, pod), useTags(uses), compute && tag(`compute ${compute}`)),
      h("span.amount", used_mib === null ? show(amount) : `${size(used_mib)} of ${show(amount)}`, timeUsed(uses) && h("span.dim", ` · ${timeUsed(uses)} time`)),
    ),
  );
  return h("section.held", { key }, h("div.devices", bar), h("span.note", about), h("ul", items));
}
