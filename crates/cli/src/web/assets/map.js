// The map: one cell for each node, in racks. A cell lives as long as its node, so an update costs only what changed.
//
// It is one listbox with one tab stop. The cursor is its active descendant, and the chosen node its selection.

import { arrange, clean, h, show } from "./dom.js";
import { fleet } from "./feed.js";
import { fit, plan } from "./fit.js";
import { shortName, shortSummary } from "./names.js";
import { byName, counted, glyph, isQuiet, stateName } from "./parts.js";

/** How a fleet of up to so many nodes is drawn. The first two have room for names. */
const SCALES = [[24, "roomy"], [120, "named"], [Infinity, "squares"]];

/** Racks sort before the nodes that have none. */
const groupOf = ({ rack, pool }) => (rack != null ? `0${rack}` : pool != null ? `1${pool}` : "2");

function titleOf({ rack, pool }) {
  return rack ?? (pool != null ? `pool ${pool}` : "no rack or pool");
}

export class FleetMap {
  #root;
  #tip;
  /** By name: `{node, element, matches}`. */
  #cells = new Map();
  #racks = new Map();
  /** The cells, as they are read. */
  #order = [];
  #made = 0;
  #scale;
  #plan = plan([]);
  #filter = () => true;
  #cursor;
  #chosen;
  #hovered;
  #marked = [];

  constructor(root, tip, choose) {
    [this.#root, this.#tip] = [root, tip];
    const under = (event) => this.#cells.get(event.target.closest(".cell")?.dataset.name);
    const hover = (cell) => {
      this.#hovered = cell;
      this.#showTip();
    };
    new ResizeObserver(() => fit(root, this.#plan)).observe(root);
    root.addEventListener("click", (event) => {
      const cell = under(event);
      if (cell) choose(cell.node.name);
    });
    root.addEventListener("pointerover", (event) => hover(under(event)));
    root.addEventListener("pointerleave", () => hover(undefined));
    root.addEventListener("scroll", () => this.#showTip());
    root.addEventListener("blur", () => this.#showTip());
    root.addEventListener("focus", () => {
      // A click must not scroll the map before it lands.
      if (root.matches(":focus-visible")) this.#moveTo(this.#cursor?.matches ? this.#cursor : this.#step(-1, 1));
    });
    root.addEventListener("keydown", (event) => {
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      const move = this.#moves()[event.key.length === 1 ? event.key.toLowerCase() : event.key];
      const isChoice = event.key === "Enter" || event.key === " ";
      if (move || isChoice) event.preventDefault();
      if (move) this.#moveTo(move());
      if (isChoice && this.#cursor) choose(this.#cursor.node.name);
    });
  }

  /** Takes in the nodes with these names, which have come, changed or gone. */
  update(names) {
    const scale = SCALES.find(([most]) => fleet.nodes.size <= most)[1];
    // One node's coming can change the short name of another.
    if (scale !== this.#scale || scale !== "squares") {
      this.#scale = this.#root.dataset.scale = scale;
      names = new Set([...names, ...this.#cells.keys()]);
    }
    let hasMoved = false;
    for (const name of names) {
      const [node, cell] = [fleet.nodes.get(name), this.#cells.get(name)];
      hasMoved ||= !node || !cell || groupOf(node) !== groupOf(cell.node);
      if (node) this.#paint(Object.assign(cell ?? this.#add(name), { node }));
      else this.#cells.delete(name);
    }
    if (hasMoved) this.#layOut();
    this.#showTip();
  }

  /** Dims the nodes that fail `filter`. The keys pass over them. */
  filter(filter) {
    this.#filter = filter;
    for (const cell of this.#order) this.#dim(cell);
  }

  /** Outlines the nodes with these names. */
  mark(names) {
    const marked = new Set(names.map((name) => this.#cells.get(name)?.element).filter(Boolean));
    for (const element of this.#marked.filter((it) => !marked.has(it))) element.classList.remove("marked");
    for (const element of marked) element.classList.toggle("marked", true);
    if (this.#marked.length === 0) [...marked][0]?.scrollIntoView({ block: "nearest" });
    this.#marked = [...marked];
    this.#root.classList.toggle("marking", marked.size > 0);
  }

  choose(name) {
    const cell = this.#cells.get(name);
    if (cell === this.#chosen) return;
    this.#chosen?.element.setAttribute("aria-selected", "false");
    this.#chosen = cell;
    cell?.element.setAttribute("aria-selected", "true");
    this.#moveTo(cell);
  }

  #add(name) {
    const element = h("div.cell", { id: `cell-${this.#made++}`, role: "option", "aria-selected": "false" });
    element.dataset.name = name;
    return this.#cells.set(name, { element, matches: true }).get(name);
  }

  #paint(cell) {
    const { element, node: { name, state } } = cell;
    const word = fleet.states.get(state);
    if (element.dataset.state !== state) {
      element.dataset.state = state;
      element.setAttribute("aria-label", clean(`${name}, ${word}`));
    }
    if (this.#scale === "roomy") {
      show(element, glyph(state), h("b", { title: name }, shortName(name)), h("span", word), h("p", shortSummary(cell.node)));
    } else if (this.#scale === "named") {
      show(element, glyph(state), h("b", { title: name }, shortName(name)), state !== "inService" && h("span", word));
    } else if (element.firstChild) {
      element.replaceChildren();
    }
    this.#dim(cell);
  }

  #dim(cell) {
    const matches = this.#filter(cell.node);
    if (matches !== cell.matches) cell.element.classList.toggle("dimmed", !matches);
    cell.matches = matches;
  }

  #layOut() {
    const groups = [...Map.groupBy(this.#cells.values(), (cell) => groupOf(cell.node))];
    groups.sort(([a], [b]) => a[0] - b[0] || byName(a.slice(1), b.slice(1)));
    this.#plan = plan(groups.map(([, cells]) => cells.length));
    fit(this.#root, this.#plan);
    // A row has room for the longest name.
    const letters = [...this.#cells.keys()].reduce((most, name) => Math.max(most, shortName(name).length), 0);
    this.#root.style.setProperty("--letters", letters);

    const racks = groups.map(([key, cells]) => {
      cells.sort((a, b) => byName(a.node.name, b.node.name));
      const title = titleOf(cells[0].node);
      const rack = this.#racks.get(key) ?? h("div.rack", { role: "group" }, h("p", { "aria-hidden": "true", title }, h("bdi", title)), h("div"));
      rack.setAttribute("aria-label", clean(`${title}, ${counted(cells.length, "node")}`));
      rack.classList.toggle("wide", this.#plan.isWide(cells.length));
      arrange(rack.lastChild, cells.map((cell) => cell.element));
      return [key, rack];
    });
    this.#racks = new Map(racks);
    arrange(this.#root, [...this.#racks.values()]);

    const place = this.#order.indexOf(this.#cursor);
    this.#order = groups.flatMap(([, cells]) => cells);
    if (this.#cursor && !this.#cursor.element.isConnected) this.#point(this.#order[place] ?? this.#order.at(-1));
  }

  /** What each key moves the cursor to. It stays if that is nothing. */
  #moves() {
    const [at, end] = [this.#order.indexOf(this.#cursor), this.#order.length];
    const rackOf = (cell) => cell?.element.parentNode;
    const isElsewhere = (cell) => rackOf(cell) !== rackOf(this.#cursor);
    const firstBeside = (cell) => this.#step(-1, 1, (other) => rackOf(other) === rackOf(cell));
    const isTrouble = (cell) => !isQuiet(cell.node.state) && !["updating", "parked"].includes(cell.node.state);
    return {
      ArrowLeft: () => this.#nearest(-1, 0) ?? this.#step(at, -1),
      ArrowRight: () => this.#nearest(1, 0) ?? this.#step(at, 1),
      ArrowUp: () => this.#nearest(0, -1),
      ArrowDown: () => this.#nearest(0, 1),
      PageUp: () => firstBeside(this.#step(at, -1, isElsewhere)),
      PageDown: () => this.#step(at, 1, isElsewhere),
      Home: () => this.#step(-1, 1),
      End: () => this.#step(end, -1),
      n: () => this.#step(at, 1, isTrouble) ?? this.#step(-1, 1, isTrouble),
      p: () => this.#step(at, -1, isTrouble) ?? this.#step(end, -1, isTrouble),
    };
  }

  /** The next matching cell in reading order, after the one at `from`. */
  #step(from, by, isWanted = () => true) {
    for (let index = from + by; this.#order[index]; index += by) {
      if (this.#order[index].matches && isWanted(this.#order[index])) return this.#order[index];
    }
  }

  /** The nearest matching cell on the screen in one direction. Sideways, it must be level with the cursor. */
  #nearest(dx, dy) {
    if (!this.#cursor) return this.#step(-1, 1);
    const from = this.#cursor.element.getBoundingClientRect();
    let [best, least] = [undefined, Infinity];
    for (const cell of this.#order) {
      if (!cell.matches) continue;
      const to = cell.element.getBoundingClientRect();
      const [x, y] = [to.left - from.left, to.top - from.top];
      const [ahead, aside] = [x * dx + y * dy, Math.abs(dx ? y : x)];
      const isLevel = to.top < from.bottom && to.bottom > from.top;
      const distance = ahead + 2 * aside;
      if (ahead > 1 && isLevel === (dx !== 0) && distance < least) [best, least] = [cell, distance];
    }
    return best;
  }

  #moveTo(cell) {
    if (!cell) return;
    this.#point(cell);
    this.#hovered = undefined;
    cell.element.scrollIntoView({ block: "nearest" });
    this.#showTip();
  }

  #point(cell) {
    this.#cursor?.element.classList.remove("cursor");
    this.#cursor = cell;
    cell?.element.classList.add("cursor");
    if (cell) this.#root.setAttribute("aria-activedescendant", cell.element.id);
    else this.#root.removeAttribute("aria-activedescendant");
  }

  #showTip() {
    const cell = this.#hovered ?? (this.#root.matches(":focus-visible") ? this.#cursor : undefined);
    // A cell that shows its name would only have its neighbours hidden.
    this.#tip.hidden = !cell?.element.isConnected || cell.element.hasChildNodes();
    if (this.#tip.hidden) return;
    const { name, state, summary } = cell.node;
    const head = h("div.line", h("span", h("b", name), " ", h("span.dim", titleOf(cell.node))), stateName(state));
    show(this.#tip, head, summary && h("p.dim.brief", summary));
    const [box, { width, height }] = [cell.element.getBoundingClientRect(), this.#tip.getBoundingClientRect()];
    const top = box.bottom + height + 16 < innerHeight ? box.bottom + 8 : box.top - height - 8;
    this.#tip.style.translate = `${Math.round(Math.max(8, Math.min(box.left - 8, innerWidth - width - 8)))}px ${Math.round(top)}px`;
  }
}
