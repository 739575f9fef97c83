// The words and small elements that several parts of the page share.

import { h } from "./dom.js";
import { fleet } from "./feed.js";
import { shortName } from "./names.js";

const NUMBER = new Intl.NumberFormat("en");
const DATE = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", year: "numeric", timeZoneName: "short" });
const DATE_AND_TIME = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
/** How many more rows a list shows each time that it is asked to. */
const MORE = 200;
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

/** Puts gpu-9 before gpu-10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export const number = (count) => NUMBER.format(count);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const date = (time) => DATE.format(new Date(time));
export const dateAndTime = (time) => DATE_AND_TIME.format(new Date(time));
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
  const whole = shortName(name) !== name && name;
  const attributes = { href: nodeHash(name), "data-key": name, title: whole, "aria-label": whole };
  return h("a.node", attributes, state && glyph(state), h("span", shortName(name)));
}

export const workloadHash = (name) => `#${new URLSearchParams({ workload: name })}`;
export const workloadLink = (name, text) => h("a.workload", { href: workloadHash(name) }, text);

/** The limits of the lists that a person has opened, by their keys. */
const opened = new Map();

/** The first `limit` of `items`, and a button that shows more. No other list on the page has this `key`. */
export function list(items, limit, row, key) {
  const shown = opened.get(key) ?? limit;
  const more = items.length - shown;
  const attributes = { type: "button", "data-list": key, "data-next": more > 0 && shown + MORE };
  const button = items.length > limit && h("button", attributes, more > 0 ? `and ${number(more)} more` : "Show fewer");
  return h("ul", { "data-key": key }, items.slice(0, shown).map(row), button && h("li.more", button));
}

/** Does what a list's button says. The focus goes to the first new link, so that reading goes on from there. */
export function toggleList(button, draw) {
  const { list: key, next } = button.dataset;
  const links = () => button.closest("ul").querySelectorAll("a");
  const known = links().length;
  if (next) opened.set(key, Number(next));
  else opened.delete(key);
  draw();
  if (next) links()[known]?.focus();
  else button.scrollIntoView({ block: "nearest" });
}

/** Nodes, each with a few words. */
export function remarks(all, limit, key) {
  const row = ({ node, message }) => h("li.remark", { "data-key": node, title: message }, nodeLink(node), h("span", message));
  return all.length > 0 && list(all, limit, row, key);
}

export function section(title, count, ...content) {
  return h("section", { "data-key": title }, h("h3", title, count > 0 && h("span.count", number(count))), content);
}
