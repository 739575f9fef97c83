// The words and small elements that several parts of the page share.

import { h } from "./dom.js";
import { fleet } from "./feed.js";

const NUMBER = new Intl.NumberFormat("en");
const DATE = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", timeZoneName: "short" });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

/** Puts gpu-9 before gpu-10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export const number = (count) => NUMBER.format(count);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const date = (time) => DATE.format(new Date(time));
export const clock = (time) => CLOCK.format(new Date(time));

/** Whether a node in this state needs no attention. */
export const isQuiet = (state) => state === "inService" || state === "waiting";

/** Seconds show only in the first minute, so that the page is still. */
export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const two = (big, bigUnit, small, smallUnit) => `${big}${bigUnit}${small ? ` ${small}${smallUnit}` : ""}`;
  if (minutes < 1) return `${Math.max(0, Math.floor(seconds))}s`;
  if (minutes < 60) return `${minutes}m`;
  if (minutes < 1440) return two(Math.floor(minutes / 60), "h", minutes % 60, "m");
  return two(Math.floor(minutes / 1440), "d", Math.floor(minutes / 60) % 24, "h");
}

export const age = (time) => h("time", { datetime: time, title: time }, duration((Date.now() - new Date(time)) / 1000));

export const glyph = (state) => h("i.glyph", { "data-state": state, "aria-hidden": "true" });
export const stateName = (state) => h("span.state", { "data-state": state }, glyph(state), fleet.states.get(state));

export const nodeHash = (name) => `#${new URLSearchParams({ node: name })}`;

/** A link to a node, with the glyph of its state if it is on the map. */
export function nodeLink(name) {
  const state = fleet.nodes.get(name)?.state;
  return h("a.node", { href: nodeHash(name), "data-key": name }, state && glyph(state), h("span", name));
}

/** The first `limit` of `items`, and how many more there are. */
export function list(items, limit, row, key) {
  const more = items.length - limit;
  return h("ul", { "data-key": key }, items.slice(0, limit).map(row), more > 0 && h("li.more", `and ${number(more)} more`));
}

/** Nodes, each with a few words. */
export function remarks(all, limit) {
  const row = ({ node, message }) => h("li.remark", { "data-key": node, title: message }, nodeLink(node), h("span", message));
  return all.length > 0 && list(all, limit, row);
}

export function section(title, count, ...content) {
  return h("section", { "data-key": title }, h("h3", title, count > 0 && h("span.count", number(count))), content);
}
