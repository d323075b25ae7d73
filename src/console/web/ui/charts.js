// Bar and column charts, drawn with HTML and CSS.

import { createOverflowNote, createStack } from "./components.js";
import { h } from "./dom.js";
import { formatInteger } from "./format.js";

/** @import { Tone } from "./components.js" */
/** @typedef {{label: string, value: number}} DataPoint */

const MAX_BARS = 12;
const MAX_TICKS = 6;

/**
 * Keeps the order of `data`. With more than `MAX_BARS` points, shows only the largest non-zero
 * values, in descending order.
 * @param {Tone} tone
 * @param {DataPoint[]} data
 */
export function createBarChart(tone, data) {
  const largest = data.toSorted((a, b) => b.value - a.value).slice(0, MAX_BARS);
  const visible = data.length > MAX_BARS ? largest.filter(({ value }) => value > 0) : data;
  const items = visible.map(({ label, value }) => {
    const bar = h("span", { class: "bar", "--fraction": value / (largest[0].value || 1) });
    return h("li", {}, h("span", { title: label }, label), bar, h("b", {}, formatInteger(value)));
  });
  return createStack(
    h("ul", { class: `bar-chart tone-${tone}` }, items),
    createOverflowNote(data.length - visible.length),
  );
}

/** @param {DataPoint[]} series A time series, oldest first. */
export function createColumnChart(series) {
  const axisMax =
    2 * ceilToOneSignificantDigit(Math.max(2, ...series.map(({ value }) => value)) / 2);
  const tickStep = Math.ceil(series.length / MAX_TICKS);
  const columns = series.map(({ label, value }, index) => {
    const title = `${label}: ${formatInteger(value)}`;
    const tick = index % tickStep === 0 && h("span", { class: "tick" }, label);
    return h("li", { title, "aria-label": title, "--fraction": value / axisMax }, tick);
  });
  const axisLabels = [axisMax, axisMax / 2, 0].map((value) => h("span", {}, formatInteger(value)));
  const axis = h("div", { class: "axis", "aria-hidden": "true" }, axisLabels);
  return h("div", { class: "column-chart" }, axis, h("ol", {}, columns));
}

/** @param {number} value */
function ceilToOneSignificantDigit(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / magnitude) * magnitude;
}
