// The shape of the map's racks, and the largest squares with which all of them are in sight.

/** The style sheets have one column at this width. */
export const NARROW = matchMedia("(max-width: 60rem)");

/** In pixels. Below the smallest a glyph cannot be read, so the map scrolls instead. */
const SIZES = [28, 24, 20, 17, 14, 12, 10, 9, 8];
const TINY = 12;
/** The least that a finger can aim at. */
const TOUCHED = 20;
/** A group larger than this is no rack. */
const LARGEST_RACK = 72;

/** For groups with these counts of nodes: how many columns a rack has, and which groups take the whole width. */
export function plan(counts) {
  const racks = counts.filter((count) => count <= LARGEST_RACK).sort((a, b) => a - b);
  const usual = racks[racks.length >> 1] ?? 0;
  return {
    counts,
    columns: usual <= 8 ? 4 : usual <= 18 ? 6 : usual <= 40 ? 8 : 12,
    isWide: (count) => counts.length === 1 || count > Math.min(LARGEST_RACK, 2 * usual),
  };
}

function measures(size, columns) {
  const gap = size > TINY ? 2 : 1;
  const [aisle, title] = [Math.round(size * 0.65), Math.min(20, size + 3)];
  return { size, gap, aisle, title, rack: columns * (size + gap) - gap };
}

function heightOf({ counts, columns, isWide }, { size, gap, aisle, title, rack }, width) {
  const rows = (count, across) => title + Math.ceil(count / Math.max(1, across)) * (size + gap) - gap + aisle / 2;
  const racksAcross = Math.max(1, Math.floor((width + aisle) / (rack + aisle)));
  const wide = counts.filter(isWide).map((count) => rows(count, Math.floor((width + gap) / (size + gap))));
  const racks = counts.filter((count) => !isWide(count));
  const shelves = Math.ceil(racks.length / racksAcross) * rows(Math.max(0, ...racks), columns);
  return wide.reduce((sum, height) => sum + height, shelves);
}

export function fit(map, plan) {
  const style = getComputedStyle(map);
  const width = map.clientWidth - 2 * parseFloat(style.paddingLeft);
  const height = map.clientHeight - 2 * parseFloat(style.paddingTop);
  const choices = SIZES.filter((size) => size >= TOUCHED || !NARROW.matches).map((size) => measures(size, plan.columns));
  const best = choices.find((choice) => heightOf(plan, choice, width) <= height) ?? choices.at(-1);
  for (const [name, pixels] of Object.entries(best)) map.style.setProperty(`--${name}`, `${pixels}px`);
  map.classList.toggle("tiny", best.size <= TINY);
}
