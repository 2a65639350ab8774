// Small pieces that several views use.

import { colour } from "../colours.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { NO_FILTERS, href, nodeHref, podHref, route } from "../route.js";

const TONES = { waiting: "warn", stuck: "bad", failed: "bad", running: "good" };

export const share = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;
export const teamName = (id) => id.slice(id.indexOf("/") + 1);
export const dot = (team) => h("span.dot", { "--colour": colour(team), "aria-hidden": "true" });
export const tag = (text, tone) => h("span.tag", { class: tone }, text);
export const stateTag = (state) => tag(state, TONES[state]);
export const nodeLink = (name) => h("a", { href: nodeHref(name) }, name);

export function podLink(namespace, name) {
  return h("a.pod", { href: podHref(namespace, name) }, h("span.dim", `${namespace}/`), name);
}

export function teamLink(id) {
  const chosen = route.team === id;
  const props = { key: id, title: teamName(id), href: href({ team: chosen ? "" : id }), "aria-current": chosen && "true" };
  return h("a.team", props, dot(id), teamName(id));
}

/** A grant, solid as far as it is used. */
export function useBar(team, used, granted) {
  const props = { "--colour": colour(team), "--used": share(used ?? 0, granted) };
  return h("span.use", { ...props, class: used === null && "unmeasured", "aria-hidden": "true" });
}

/** What `top` notes about a pod's containers. */
export function useTags(uses) {
  const refused = uses.reduce((sum, use) => sum + (use.refused_allocations ?? 0), 0);
  return [
    uses.some((use) => use.idle) && tag(isIdle(uses) ? idleness(uses) : "partly idle", "warn"),
    uses.some((use) => use.over_grant) && tag("over its grant", "bad"),
    uses.some((use) => use.uncontrolled) && tag("uncontrolled", "bad"),
    refused > 0 && tag(`${number(refused)} refused`, "warn"),
  ];
}

export const isIdle = (uses) => uses.length > 0 && uses.every((use) => use.idle);

export function idleness(uses) {
  if (!uses.every((use) => use.long_idle)) return "idle";
  return `idle for ${duration(Math.min(...uses.map((use) => use.idle_seconds)))}`;
}

/** The part of a card's time that they use, on average over their cards. Null unless all is known. */
export function timeUsed(uses) {
  if (uses.length === 0 || uses.some((use) => use.time_percent == null)) return null;
  const cards = new Set(uses.map((use) => use.gpu)).size;
  return `${Math.round(uses.reduce((sum, use) => sum + use.time_percent, 0) / cards)}%`;
}

/** A command in a remedy is set apart, so that one click selects it. */
export function remedies(texts) {
  const item = (text) => {
    const [, words, command] = /^(.*?: )((?:kubectl|gpushare) .*)$/.exec(text) ?? [null, text];
    return h("li", words, command && h("code", command));
  };
  return texts.length > 0 && h("ul.remedies", texts.map(item));
}

export const isFiltered = () => Object.keys(NO_FILTERS).some((name) => route[name]);

export function empty(title, ...text) {
  return h("div.empty", h("h3", title), text.length > 0 && h("p", ...text));
}

export function noMatch(noun) {
  return empty(`No ${noun} matches`, h("a", { href: href(NO_FILTERS) }, "Clear the search and filters"));
}

export function moreRows(shown, total, more) {
  if (shown >= total) return null;
  const next = more ? h("button", { onclick: more }, "Show more") : "Search to see the others.";
  return h("p.more", `${number(shown)} of ${number(total)} shown. `, next);
}

/** A heading that starts with > is that of a column of numbers. */
export function table(label, headings, rows) {
  const heading = (text) => {
    if (text.tag) return text;
    return h("th", { scope: "col", class: text.startsWith(">") && "amount" }, text.replace(/^>/, ""));
  };
  const whole = h("table", { "aria-label": label }, h("thead", h("tr", headings.map(heading))), h("tbody", rows));
  return h("div.scrolls", { key: label }, whole);
}

/** Names and values. A value that is missing is left out with its name. */
export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value);
  return h("dl", known.map(([name, value]) => [h("dt", { key: name }, name), h("dd", { key: name }, value)]));
}
