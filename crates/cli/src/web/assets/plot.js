// Nodes out of service over time, stacked by cause. Each cause has a pattern as well as a colour, and a table says the same.

import { h, show } from "./dom.js";
import { dateAndTime } from "./parts.js";

const WORDS = { hardwareRepair: "hardware repair", cordon: "other cordon", notReady: "NotReady" };
const AMOUNT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
const HOUR = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });
const MINUTE_MS = 60_000;
const DAY_MINUTES = 1440;
const TICK_MINUTES = [1, 5, 15, 30, 60, 180, 360, 720, DAY_MINUTES, 2 * DAY_MINUTES, 7 * DAY_MINUTES];
const TICKS = 5;

const word = (cause) => WORDS[cause] ?? cause;
const amount = (nodes) => (nodes > 0 && nodes < 0.05 ? "<0.1" : AMOUNT.format(nodes));
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const percent = (share) => `${(100 * share).toFixed(3)}%`;

/** The least round number that is `most` or more, and whose half is round too. */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, most)));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((times) => unit * times >= most - 1e-9);
}

/** Round times of the reader's zone, apart from those too near an end to be written. */
function ticks(since, until) {
  const minutes = TICK_MINUTES.find((it) => (until - since) / (it * MINUTE_MS) <= TICKS) ?? TICK_MINUTES.at(-1);
  const found = [];
  const time = new Date(since);
  for (time.setHours(0, 0, 0, 0); time < until; time.setMinutes(time.getMinutes() + minutes)) {
    const share = (time - since) / (until - since);
    const isMidnight = time.getHours() === 0 && time.getMinutes() === 0;
    if (share > 0.05 && share < 0.95) found.push([share, (isMidnight ? DAY : HOUR).format(time)]);
  }
  return found;
}

export class Plot {
  #parts;
  #data;
  /** Each step's `{time, values, total}`, with its values in the order of `#causes`. */
  #steps = [];
  #causes = [];

  constructor(chart, key, table) {
    this.#parts = { chart, key, table };
    const point = ({ clientX }) => {
      const box = chart.querySelector(".area")?.getBoundingClientRect();
      if (box) this.#showKey(Math.floor(((clientX - box.left) / box.width) * this.#steps.length));
    };
    chart.addEventListener("pointermove", point);
    chart.addEventListener("pointerdown", point);
    // A finger leaves as soon as it has tapped.
    chart.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || this.#showKey());
  }

  /** Draws the server's answer, unless it is drawn already. With none, the plot is empty. */
  draw(data) {
    if (data === this.#data) return;
    this.#data = data;
    const [since, until] = [Date.parse(data?.since), Date.parse(data?.until)];
    const series = Object.values(data?.steps ?? {});
    this.#causes = Object.keys(data?.steps ?? {});
    this.#steps = (series[0] ?? []).map((_, index, all) => {
      const values = series.map((it) => it[index]);
      return { time: since + ((until - since) * index) / all.length, values, total: sum(values) };
    });
    const isEmpty = this.#steps.length === 0;
    show(this.#parts.chart, !isEmpty && this.#chart(since, until));
    show(this.#parts.table, !isEmpty && this.#table());
    this.#parts.table.closest("details").hidden = isEmpty;
    this.#showKey();
  }

  #chart(since, until) {
    const count = this.#steps.length;
    const peak = this.#steps.reduce((most, step) => (step.total > most.total ? step : most));
    const top = ceiling(peak.total);
    const column = ({ values }, index) =>
      values.map((value, layer) => {
        const [x, y] = [index / count, 1 - sum(values.slice(0, layer + 1)) / top].map(percent);
        const box = { x, y, width: percent(1 / count), height: percent(value / top) };
        return value > 0 && h("rect", { "data-cause": this.#causes[layer], ...box });
      });
    const means = this.#causes.map((cause) => `${word(cause)} ${amount(this.#data.means[cause])}`).join(", ");
    const label =
      `Nodes out of service, from ${dateAndTime(since)} to ${dateAndTime(until)}. On average: ${means}. ` +
      `The most was ${amount(peak.total)}, around ${dateAndTime(peak.time)}.`;
    const level = (share) => {
      const y = percent(1 - share);
      return [h("line", { x2: "100%", y1: y, y2: y }), h("text.level", { x: -6, y }, amount(top * share))];
    };
    const tick = ([share, text]) => h("text.tick", { x: percent(share), y: "100%", dy: 15 }, text);
    return h(
      "svg.area",
      { role: "img", "aria-label": label },
      [0, 0.5, 1].map(level),
      ticks(since, until).map(tick),
      this.#steps.map(column),
      h("rect.pointed", { width: percent(1 / count), height: "100%" }),
    );
  }

  #table() {
    const heading = (text) => h("th", { scope: "col" }, text);
    const row = ({ time, values, total }) =>
      h("tr", h("th", { scope: "row" }, dateAndTime(time)), [...values, total].map((value) => h("td", amount(value))));
    return h(
      "table",
      h("caption.unseen", "The mean number of nodes out of service, newest first"),
      h("thead", h("tr", ["From", ...this.#causes.map(word), "all"].map(heading))),
      h("tbody", this.#steps.toReversed().map(row)),
    );
  }

  /** The key has the values of one step, or else those of the whole period. */
  #showKey(index) {
    const step = this.#steps[index];
    const pointed = this.#parts.chart.querySelector(".pointed");
    if (step) pointed.setAttribute("x", percent(index / this.#steps.length));
    else pointed?.removeAttribute("x");
    const entry = (cause, layer) => {
      const swatch = h("svg", { "aria-hidden": "true" }, h("rect", { "data-cause": cause, width: "100%", height: "100%" }));
      return h("li", swatch, `${word(cause)} `, h("b", amount(step ? step.values[layer] : this.#data.means[cause])));
    };
    const when = h("li.dim", step ? dateAndTime(step.time) : "On average");
    show(this.#parts.key, this.#steps.length > 0 && [when, this.#causes.map(entry)]);
  }
}
