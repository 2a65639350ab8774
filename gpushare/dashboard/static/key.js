// The key of this run. Unlike a cookie, local storage belongs to one port.

/** Moves it out of the address, which may then be shared. */
export function takeKey() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("key")) {
    if (/^[\w-]+$/.test(given.get("key"))) localStorage.setItem("key", given.get("key"));
    given.delete("key");
    history.replaceState(null, "", `#${given}`);
  }
}

export const authorization = () => `Bearer ${localStorage.getItem("key")}`;
