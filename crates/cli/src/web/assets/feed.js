// The page's copy of the fleet, and the two things that it asks the server for.

// The server speaks at least every four seconds.
const SILENCE_MS = 15_000;
const RETRY_MS = 2_000;
// A timeline costs the API server several lists.
const TIMELINE_PAUSE_MS = 3_000;
const TIMELINE_REFRESH_MS = 30_000;

export const fleet = {
  /** Each state's word, from the least troubled on. It is empty until the first update. */
  states: new Map(),
  nodes: new Map(),
  namespace: "",
  leader: null,
  warnings: [],
  pools: [],
  rollouts: [],
  incidents: [],
  heardAt: null,
  isLost: false,
};

/** Takes an update in, and returns the names of the nodes that came, changed or went. */
function apply({ states, nodes = [], gone = [], ...parts }) {
  if (states) {
    // A connection begins with the whole fleet.
    const named = new Set(nodes.map((node) => node.name));
    gone = [...fleet.nodes.keys()].filter((name) => !named.has(name));
    fleet.states = new Map(states);
  }
  for (const name of gone) fleet.nodes.delete(name);
  for (const node of nodes) fleet.nodes.set(node.name, node);
  Object.assign(fleet, parts, { heardAt: new Date(), isLost: false });
  return [...gone, ...nodes.map((node) => node.name)];
}

/** Keeps `fleet` up to date, and calls `changed` with the names of the nodes that each update touched. */
export function follow(changed) {
  let source, timer;
  const after = (delay, action) => {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  };
  const lose = () => {
    source.close();
    after(RETRY_MS, connect);
    fleet.isLost = true;
    changed([]);
  };
  const connect = () => {
    source?.close();
    clearTimeout(timer);
    // A browser allows six connections to one server, so a tab that nobody sees gives its own up.
    if (document.hidden) return;
    source = new EventSource("updates");
    source.onerror = lose;
    source.onmessage = ({ data }) => {
      after(SILENCE_MS, lose);
      changed(apply(JSON.parse(data)));
    };
    after(SILENCE_MS, lose);
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}

/** One node's timeline. It has `moments` or an `error` once the server has answered. */
export class Timeline {
  #node;
  #changed;
  #askedAt = -Infinity;
  #isAsking = false;
  #isStale = false;

  constructor(node, changed) {
    this.#node = node;
    this.#changed = changed;
  }

  outdate() {
    this.#isStale = true;
  }

  /** Asks again if it is time to. */
  async refresh() {
    const pause = this.#isStale ? TIMELINE_PAUSE_MS : TIMELINE_REFRESH_MS;
    if (this.#isAsking || fleet.isLost || document.hidden || performance.now() - this.#askedAt < pause) return;
    [this.#isAsking, this.#isStale] = [true, false];
    try {
      const response = await fetch(`timeline/${encodeURIComponent(this.#node)}`);
      if (!response.ok) throw new Error(await response.text());
      [this.moments, this.error] = [await response.json(), undefined];
    } catch (error) {
      this.error = error.message;
    }
    [this.#isAsking, this.#askedAt] = [false, performance.now()];
    this.#changed();
  }
}
