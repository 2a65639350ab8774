// The waiting pods in order, each with its reason and remedies.

import { h } from "../dom.js";
import { age, number } from "../format.js";
import { empty, isFiltered, moreRows, noMatch, podLink, remedies, tag, teamLink } from "./parts.js";

export function queue({ rows }, more) {
  if (rows.total === 0) {
    const none = isFiltered() ? noMatch("waiting pod") : empty("No pod is waiting", "A pod that finds no room shows here, with its reason.");
    return h("div.panel", { key: "none" }, none);
  }
  return [h("ol.queue.panel", { "aria-label": "Queue" }, rows.pods.map(entry)), moreRows(rows.pods.length, rows.total, more)];
}

export function headOfQueue({ pods }) {
  const items = pods.map((pod) =>
    h(
      "li",
      { key: pod.uid },
      h("div.between", podLink(pod.namespace, pod.name), h("span.amount", age(pod.since))),
      h("span.note", reason(pod)),
    ),
  );
  return items.length ? h("ol.brief", items) : h("p.dim", isFiltered() ? "No waiting pod matches." : "No pod is waiting.");
}

const reason = ({ why }) => why?.message ?? "Working out why…";

function entry(pod) {
  const title = pod.position ? null : "The queue passes over it for now";
  const facts = [pod.asks && `asks for ${pod.asks}`, pod.priority !== 0 && `priority ${number(pod.priority)}`, pod.since && `waiting ${age(pod.since)}`];
  return h(
    "li",
    { key: pod.uid },
    h("span.position", { title }, pod.position ? number(pod.position) : "–"),
    h("div", h("h3", podLink(pod.namespace, pod.name)), h("p.note", teamLink(pod.team), facts.filter(Boolean).map((fact) => ` · ${fact}`))),
    h("div", h("p", pod.why?.cause && [tag(pod.why.cause, "warn"), " "], reason(pod)), remedies(pod.why?.remedies ?? [])),
  );
}
