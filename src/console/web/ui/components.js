// Presentational components: containers, badges, callouts, lists and tables.

import { h } from "./dom.js";
import { formatInteger } from "./format.js";
import { createIcon } from "./icons.js";

/** @import { Child, Children } from "./dom.js" */
/** @import { IconName } from "./icons.js" */

/** @typedef {"accent" | "zone" | "success" | "warning" | "danger" | "muted"} Tone */
/** @typedef {[label: string, value: Child, tone?: Tone | false]} LabeledValue */

/** Limits lists and tables, which are rendered again at every poll. */
const MAX_ROWS = 200;

/** @param {Children[]} children */
export const createStack = (...children) => h("div", { class: "stack" }, ...children);

/** @param {Children[]} children */
export const createLooseStack = (...children) => h("div", { class: "stack loose" }, ...children);

/** @param {Children[]} children */
export const createActionRow = (...children) => h("div", { class: "actions" }, ...children);

/** @param {Children[]} children */
export const createHeaderRow = (...children) => h("div", { class: "header-row" }, ...children);

/**
 * @param {string} title
 * @param {Children[]} children
 */
export const createSection = (title, ...children) =>
  h("section", { class: "stack" }, h("h2", {}, title), ...children);

/**
 * @param {string} title
 * @param {Child} headerAction
 * @param {Children[]} children
 */
export const createCard = (title, headerAction, ...children) =>
  h("section", { class: "card" }, createHeaderRow(h("h2", {}, title), headerAction), ...children);

/** @param {string} text */
export const createMutedText = (text) => h("p", { class: "muted" }, text);

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const createBadge = (tone, text) => h("span", { class: `badge tone-${tone}` }, text);

/**
 * @param {string} href
 * @param {string} text
 */
export const createBackLink = (href, text) =>
  h("a", { class: "back-link", href }, createIcon("back"), text);

/**
 * @param {IconName} icon
 * @param {string} title
 * @param {Children[]} hint
 */
export const createEmptyState = (icon, title, ...hint) =>
  h(
    "div",
    { class: "empty-state" },
    createIcon(icon),
    h("strong", {}, title),
    h("small", {}, ...hint),
  );

/**
 * @param {Tone} tone
 * @param {IconName} icon
 * @param {string} title
 * @param {Children[]} body
 */
export const createCallout = (tone, icon, title, ...body) =>
  h(
    "div",
    { class: `callout tone-${tone}` },
    createIcon(icon),
    h("p", {}, h("strong", {}, title), ...body),
  );

/**
 * @param {string} title
 * @param {Children[]} body
 */
export const createErrorCallout = (title, ...body) =>
  createCallout("danger", "warning", title, ...body);

/** @param {LabeledValue[]} entries */
export const createStatTiles = (entries) => createDescriptionList("stat-tiles", entries);

/** @param {LabeledValue[]} entries */
export const createPropertyList = (entries) => createDescriptionList("property-list", entries);

/**
 * Omits entries whose value is falsy, except 0.
 * @param {string} className
 * @param {LabeledValue[]} entries
 */
function createDescriptionList(className, entries) {
  const items = entries
    .filter(([, value]) => value || value === 0)
    .map(([label, value, tone]) =>
      h("div", { class: tone && `tone-${tone}` }, h("dt", {}, label), h("dd", {}, value)),
    );
  return h("dl", { class: className }, items);
}

/**
 * @param {{tone: Tone, icon: IconName, title: string, detail: string, href?: string}} content
 * @param {Children[]} actions
 */
export function createListItem({ tone, icon, title, detail, href }, ...actions) {
  const text = h("div", {}, h("strong", {}, title), h("small", {}, detail));
  const attributes = { class: `list-item tone-${tone}`, href };
  return h(href ? "a" : "div", attributes, createIcon(icon), text, ...actions);
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => Child} renderItem
 * @param {number} [maxItems]
 */
export function createList(items, renderItem, maxItems = MAX_ROWS) {
  const listItems = items.slice(0, maxItems).map((item) => h("li", {}, renderItem(item)));
  return createStack(
    h("ul", { class: "list" }, listItems),
    createOverflowNote(items.length - maxItems),
  );
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {{title: string, render: (item: Item) => Child, className?: string}[]} columns
 */
export function createTable(items, columns) {
  const headerCells = columns.map(({ title, className }) =>
    h("th", { class: className, scope: "col" }, title),
  );
  const rows = items.slice(0, MAX_ROWS).map((item) => {
    const cells = columns.map(({ render, className }) =>
      h("td", { class: className }, render(item)),
    );
    return h("tr", {}, cells);
  });
  const table = h("table", {}, h("thead", {}, h("tr", {}, headerCells)), h("tbody", {}, rows));
  return createStack(
    h("div", { class: "table-scroll" }, table),
    createOverflowNote(items.length - MAX_ROWS),
  );
}

/**
 * Returns false unless `omittedCount` is positive.
 * @param {number} omittedCount
 */
export const createOverflowNote = (omittedCount) =>
  omittedCount > 0 && h("small", {}, `and ${formatInteger(omittedCount)} more`);
