// What the page asks the server for, besides the fleet.

import { h } from "./dom.js";
import { fleet } from "./feed.js";

// Each answer costs the API server several lists.
const PAUSE_MS = 3_000;
const RETRY_MS = 10_000;
// The server gives up before this.
const TIMEOUT_MS = 70_000;

/** An answer that is kept up to date. It has a `value` or an `error` once the server has answered. */
export class Remote {
  #path;
  #refreshMs;
  #changed;
  #askedAt = -Infinity;
  #isAsking = false;
  #isOutdated = false;

  constructor(kind, name, refreshMs, changed) {
    this.#path = `${kind}/${encodeURIComponent(name)}`;
    this.#refreshMs = refreshMs;
    this.#changed = changed;
  }

  outdate() {
    this.#isOutdated = true;
  }

  /** Asks again if it is time to. */
  async refresh() {
    const pause = this.#isOutdated ? PAUSE_MS : this.error ? RETRY_MS : this.#refreshMs;
    if (this.#isAsking || fleet.link !== "open" || performance.now() - this.#askedAt < pause) return;
    [this.#isAsking, this.#isOutdated] = [true, false];
    try {
      const response = await fetch(this.#path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (!response.ok) throw new Error((await response.text()) || response.statusText);
      [this.value, this.error] = [await response.json(), undefined];
    } catch (error) {
      this.error = error.message;
    }
    [this.#isAsking, this.#askedAt] = [false, performance.now()];
    this.#changed();
  }

  /** Why `what` is missing or out of date, if it is. */
  excuse(what) {
    if (this.error) return h("p.problem", `Cannot read ${what}: ${this.error}`);
    return !this.value && h("p.dim", "Reading…");
  }
}
