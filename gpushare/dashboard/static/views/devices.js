// A GPU or NIC as a bar of its pods.

import { colour } from "../colours.js";
import { h } from "../dom.js";
import { counted, model, rate, size } from "../format.js";
import { podHref, route } from "../route.js";
import { idleness, isIdle, share, timeUsed } from "./parts.js";

export function gpuRow(gpu, withModel) {
  const title = `Used outside gpushare: ${size(gpu.outside_mib)}`;
  const outside = gpu.outside_mib > 0 && h("span.outside", { title, "--width": share(gpu.outside_mib, gpu.memory_mib) });
  const parts = [gpu.pods.map((holder) => segment(holder, gpu.memory_mib, size)), outside];
  const name = withModel ? `${gpu.index} · ${model(gpu.model)}` : `GPU ${gpu.index}`;
  return row(gpu, gpu.uuid, name, parts, `${size(gpu.granted_mib)} / ${size(gpu.memory_mib)}`);
}

export function nicRow(nic) {
  const parts = nic.pods.map((holder) => segment(holder, nic.gbps, rate));
  return row(nic, nic.name, nic.name, parts, `${nic.granted_gbps} / ${rate(nic.gbps)}`, "nic");
}

export function fits(node) {
  const parts = [
    node.largest_fit_mib > 0 && size(node.largest_fit_mib),
    node.whole_gpus_free > 0 && counted(node.whole_gpus_free, "whole GPU"),
    node.gpus.length === 0 && node.rdma_free_gbps > 0 && rate(node.rdma_free_gbps),
  ].filter(Boolean);
  return parts.length ? `fits ${parts.join(", ")}` : "full";
}

function row({ unavailable }, key, name, parts, amounts, kind) {
  return h(
    "div.device",
    { key, class: [kind, unavailable && "unavailable"] },
    h("span.name", { title: name }, name),
    h("div.bar", parts),
    h("span.amount", amounts),
    unavailable && h("span.fault", `Unavailable: ${unavailable}`),
  );
}

function segment({ namespace, pod, amount, team, used_mib, uses, compute, chosen }, total, show) {
  const over = uses.some((use) => use.over_grant);
  const facts = [
    `${namespace}/${pod}: ${show(amount)} granted`,
    used_mib !== null && `${size(used_mib)} used`,
    timeUsed(uses) && `${timeUsed(uses)} of the time`,
    compute && `compute ${compute}`,
    isIdle(uses) && idleness(uses),
    over && "over its grant",
  ];
  const text = facts.filter(Boolean).join(", ");
  return h(
    "a.segment",
    {
      key: `${namespace}/${pod}`,
      href: podHref(namespace, pod),
      title: text,
      "aria-label": text,
      // A node's details list its pods, so Tab need not stop at thousands of these.
      tabindex: -1,
      class: [
        !chosen && "faded",
        used_mib === null && "unmeasured",
        isIdle(uses) && "idle",
        over && "over",
        route.pod === `${namespace}/${pod}` && "selected",
      ],
      "--colour": colour(team),
      "--width": share(amount, total),
      "--used": share(used_mib ?? 0, amount),
    },
    h("span", pod),
  );
}
