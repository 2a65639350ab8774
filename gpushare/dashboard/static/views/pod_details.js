// What `explain` and `top` say of one pod.

import { h } from "../dom.js";
import { age, number, rate, size } from "../format.js";
import { facts, nodeLink, podLink, remedies, stateTag, table, tag, teamLink, useBar, useTags } from "./parts.js";

export function podDetails({ pod, told }) {
  return [
    h("p.verdict", stateTag(pod?.state ?? told.state), " ", told?.message ?? pod.problem),
    facts({
      Team: pod && teamLink(pod.team),
      "Asks for": told?.asks ?? pod?.asks,
      Node: pod?.node && nodeLink(pod.node),
      RDMA: pod?.granted_gbps > 0 && rate(pod.granted_gbps),
      Priority: pod && number(pod.priority),
      [pod?.node ? "Granted" : "Created"]: pod?.since && `${age(pod.since)} ago`,
      Ahead: told?.position && ahead(told),
    }),
    told?.remedies.length > 0 && [h("h3", "What would let it run"), remedies(told.remedies)],
    told?.reasons.length > 0 && [h("h3", "Why not on each node"), h("ul.brief", told.reasons.map(reason))],
    pod?.node && pod.granted_mib > 0 && [h("h3", "Use of its grant"), uses(pod)],
  ];
}

function ahead({ position, ahead }) {
  if (position === 1) return "no pod that waits for the same room";
  const rest = position - 1 - ahead.length;
  return [ahead.map((pod) => h("div", { key: pod }, podLink(...pod.split("/")))), rest > 0 && `and ${number(rest)} more`];
}

function reason({ cause, message, nodes }) {
  return h("li", h("p", tag(cause), " ", message), h("span.note", nodes));
}

function uses(pod) {
  if (pod.uses.length === 0) return h("p.dim", `${size(pod.granted_mib)} granted. Its node's agent has given no figures.`);
  const divided = pod.uses.some((use) => use.compute_percent != null);
  const times = { time_percent: ">Time", ...(divided && { compute_percent: ">Share", waiting_percent: ">Waits" }) };
  const rows = pod.uses.map((use) =>
    h(
      "tr",
      { key: `${use.container} ${use.gpu}` },
      h("th", { scope: "row" }, use.container, h("div.tags", useTags([use]))),
      h("td", { title: use.gpu }, use.gpu_index ?? "?"),
      h("td", useBar(pod.team, use.used_mib, use.granted_mib)),
      h("td.amount", use.used_mib === null ? "unknown" : size(use.used_mib)),
      h("td.amount", size(use.granted_mib)),
      Object.keys(times).map((name) => h("td.amount", use[name] == null ? "–" : `${use[name]}%`)),
    ),
  );
  return table("Containers", ["Container", "GPU", "", ">Used", ">Granted", ...Object.values(times)], rows);
}
