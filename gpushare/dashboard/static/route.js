// All that the page shows is in its address's fragment, so that any view can be shared.

const NAMES = ["context", "tab", "q", "team", "model", "only", "sort", "pod", "node"];
export const NO_FILTERS = { q: "", team: "", model: "", only: "" };
export const NO_DETAILS = { pod: "", node: "" };

export let route = parse(location.hash);

export function parse(fragment) {
  const given = new URLSearchParams(fragment.replace(/^#/, ""));
  return Object.fromEntries(NAMES.map((name) => [name, given.get(name) ?? ""]));
}

export function href(changes = {}) {
  const kept = Object.entries({ ...route, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(kept)}`.replaceAll("%2F", "/");
}

export const podHref = (namespace, name) => href({ node: "", pod: `${namespace}/${name}` });
export const nodeHref = (name) => href({ pod: "", node: name });

export function go(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href(changes));
  dispatchEvent(new Event("hashchange"));
}

export function onRoute(listener) {
  addEventListener("hashchange", () => {
    const before = route;
    route = parse(location.hash);
    listener(before);
  });
}
