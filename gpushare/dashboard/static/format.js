// Amounts in the command line's words.

export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const rate = (gbps) => `${number(gbps)}Gbps`;
export const model = (name) => name.replace(/^NVIDIA /, "");

/** Rounded down, so that a size shown as free can be asked for. */
export function size(mib) {
  if (mib > 0 && mib < 1024) return `${mib}Mi`;
  const [unit, name] = mib >= 10 * 2 ** 20 ? [2 ** 20, "Ti"] : [1024, "Gi"];
  return `${Math.floor((mib * 10) / unit) / 10}${name}`;
}

export function duration(seconds) {
  for (const [unit, name] of [[86400, "d"], [3600, "h"], [60, "m"]]) {
    if (seconds >= 2 * unit) return `${Math.floor(seconds / unit)}${name}`;
  }
  return `${Math.max(0, Math.floor(seconds))}s`;
}

export const age = (since) => (since ? duration(Date.now() / 1000 - since) : "");

/** With its day, unless that is today. */
export function moment(date) {
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

export function some(names, most = 3) {
  const rest = names.length - most;
  return names.slice(0, most).join(", ") + (rest > 0 ? ` and ${number(rest)} more` : "");
}
