// Every pod that asks, with what it uses of its grant.

import { h } from "../dom.js";
import { age, rate, size } from "../format.js";
import { href, route } from "../route.js";
import { empty, isFiltered, moreRows, noMatch, nodeLink, podLink, stateTag, table, teamLink, timeUsed, useBar, useTags } from "./parts.js";

export function pods({ rows }, more) {
  if (rows.total === 0) {
    const how = ["Give one the annotation ", h("code", "gpushare.io/gpu-memory: 4Gi"), "."];
    return h("div.panel", { key: "none" }, isFiltered() ? noMatch("pod") : empty("No pod asks for a GPU", how));
  }
  const headings = ["Pod", "Team", "State", "Node", "", ...["Used", "Unused", "Granted"].map(sorting), ">GPU time", sorting("Age")];
  return [h("div.panel", { key: "pods" }, table("Pods", headings, rows.pods.map(row))), moreRows(rows.pods.length, rows.total, more)];
}

function sorting(label) {
  const sort = label.toLowerCase();
  const chosen = route.sort === sort;
  const link = h("a", { href: href({ sort: chosen ? "" : sort }) }, label, chosen && " ↓");
  return h("th.amount", { key: sort, scope: "col", "aria-sort": chosen && "descending" }, link);
}

function row(pod) {
  const { used_mib: used, granted_mib: granted } = pod;
  const unknown = granted > 0 && h("span.dim", "unknown");
  return h(
    "tr",
    { key: pod.uid },
    h("th", { scope: "row" }, podLink(pod.namespace, pod.name), pod.problem && h("span.note.bad", pod.problem)),
    h("td", teamLink(pod.team)),
    h("td.tags", stateTag(pod.state), useTags(pod.uses)),
    h("td.host", { title: pod.node }, pod.node && nodeLink(pod.node)),
    h("td", granted > 0 && useBar(pod.team, used, granted)),
    h("td.amount", used === null ? unknown : size(used)),
    h("td.amount", used !== null && size(Math.max(0, granted - used))),
    h("td.amount", granted > 0 && size(granted), pod.granted_gbps > 0 && h("span.note", rate(pod.granted_gbps))),
    h("td.amount", timeUsed(pod.uses)),
    h("td.amount.dim", age(pod.since)),
  );
}
