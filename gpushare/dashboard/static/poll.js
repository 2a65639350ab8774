// Asks the dashboard's server again and again, while the page can be seen.

import { authorization } from "./key.js";

const PATIENCE_MS = 30_000;

export class Poll {
  #timer;
  #request;

  /** `query` gives null while there is nothing to ask. `receive` may give the pause in ms. */
  constructor(path, query, receive) {
    Object.assign(this, { path, query, receive });
    document.addEventListener("visibilitychange", () => document.hidden || this.now());
  }

  /** An answer that is still on its way is to an older question, and is dropped. */
  async now() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    const query = this.query();
    if (!query) return;
    const request = (this.#request = new AbortController());
    const answer = await ask(`${this.path}?${new URLSearchParams(query)}`, request.signal);
    if (request.signal.aborted) return;
    let pause;
    try {
      pause = this.receive(answer);
    } finally {
      if (!request.signal.aborted) {
        this.#timer = setTimeout(() => document.hidden || this.now(), pause ?? 1000);
      }
    }
  }
}

async function ask(url, cancelled) {
  try {
    const signal = AbortSignal.any([cancelled, AbortSignal.timeout(PATIENCE_MS)]);
    const response = await fetch(url, { headers: { Authorization: authorization() }, signal });
    return response.status === 403 ? { link: { state: "locked" } } : await response.json();
  } catch {
    return { link: { state: "stopped" } };
  }
}
