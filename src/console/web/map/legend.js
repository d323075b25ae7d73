// The map legend, and the entries that several pages share.

import { h } from "../ui/dom.js";

/** @import { Tone } from "../ui/components.js" */

/**
 * @typedef {object} LegendEntry
 * @property {string} label
 * @property {Tone} tone
 * @property {"accuracy-circle" | "area" | "diamond" | "line" | "gradient"} [shape]
 *   Defaults to a dot.
 */

/** @satisfies {Record<string, LegendEntry>} */
export const LEGEND = {
  accuracy: { label: "90% radius", tone: "accent", shape: "accuracy-circle" },
  ap: { label: "AP", tone: "muted", shape: "diamond" },
  contested: { label: "Contested", tone: "warning" },
  zone: { label: "Zone", tone: "zone", shape: "area" },
};

/**
 * @param {LegendEntry[]} entries
 * @param {boolean} hasCoordinates Without coordinates, positions have no accuracy radius.
 */
export const createLegendItems = (entries, hasCoordinates) =>
  entries
    .filter(({ shape }) => shape !== "accuracy-circle" || hasCoordinates)
    .map(({ label, tone, shape }) => h("li", { class: `tone-${tone} ${shape ?? ""}` }, label));
