// The last day, week or month: nodes out over time, and the machines that fail most.

import { h, show } from "./dom.js";
import { age, counted, dateAndTime, list, nodeLink } from "./parts.js";
import { Plot } from "./plot.js";
import { Remote } from "./remote.js";

const REFRESH_MS = 60_000;
const RANKED = 3;

const element = (id) => document.getElementById(id);

export class Past {
  #root;
  #plot = new Plot(element("chart"), element("causes"), element("numbers"));
  /** By period, so that to go back to one is instant. */
  #answers = new Map();

  constructor(root) {
    this.#root = root;
    root.addEventListener("toggle", () => this.draw());
    root.addEventListener("change", () => this.draw());
  }

  /** While it is closed, nothing is read. */
  draw() {
    if (!this.#root.open) return;
    const period = this.#root.querySelector("input:checked").value;
    if (!this.#answers.has(period)) {
      const remote = (kind) => new Remote(kind, period, REFRESH_MS, () => this.draw());
      this.#answers.set(period, [remote("nodes-out"), remote("offenders")]);
    }
    const [out, offenders] = this.#answers.get(period);
    this.#plot.draw(out.value);
    show(element("extent"), out.excuse("the outages"), out.value && extent(out.value));
    show(element("ranking"), offenders.excuse("the incidents"), offenders.value && ranking(offenders.value, period));
    out.refresh();
    offenders.refresh();
  }
}

function extent({ since, wholeSince, steps }) {
  const isEmpty = Object.keys(steps).length === 0;
  return [
    isEmpty && h("p.dim", "No outage is on record for this period."),
    wholeSince === since && h("p.dim", `The record is whole only since ${dateAndTime(since)}, so the period begins then.`),
  ];
}

function ranking(offenders, period) {
  const row = ({ node, score, evidence, repairs, latest, latestFault }) =>
    h(
      "li.item",
      { "data-key": node, title: `${counted(repairs, "repair")}. The latest fault: ${latestFault}` },
      h("div.line", nodeLink(node), h("span", `score ${score}`)),
      h("p.brief", { title: evidence }, evidence),
      h("p.dim.cut", age(latest), " ago: ", latestFault),
    );
  return offenders.length > 0 ? list(offenders, RANKED, row, "offenders") : h("p.dim", `No incident in the last ${period}.`);
}
