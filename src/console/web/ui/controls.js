// Interactive controls: buttons, form fields, confirmation dialogs and toasts.

import { createActionRow, createLooseStack } from "./components.js";
import { h } from "./dom.js";
import { formatError } from "./format.js";
import { createIcon } from "./icons.js";

/** @import { Attributes, Child, Children } from "./dom.js" */
/** @import { IconName } from "./icons.js" */

const TOAST_DURATION_MS = 5000;

export const toastContainer = h("div", { class: "toasts", role: "status" });

/**
 * @param {"success" | "danger"} tone
 * @param {string} message
 */
export function showToast(tone, message) {
  const icon = createIcon(tone === "success" ? "check" : "warning");
  const toast = toastContainer.appendChild(h("p", { class: `toast tone-${tone}` }, icon, message));
  setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

/**
 * Creates an event listener that runs `action` and shows any error as a toast.
 * @param {() => unknown} action
 */
export const createActionListener = (action) => async (/** @type {Event} */ event) => {
  event.preventDefault();
  try {
    await action();
  } catch (error) {
    showToast("danger", formatError(error));
  }
};

/**
 * @param {IconName | null} icon
 * @param {string} label
 * @param {() => unknown} onClick
 * @param {Attributes} [attributes]
 */
export function createButton(icon, label, onClick, attributes) {
  const defaults = { type: "button", "data-key": label, onclick: createActionListener(onClick) };
  return h("button", { ...defaults, ...attributes }, icon && createIcon(icon), label);
}

/**
 * @param {IconName} icon
 * @param {string} label
 * @param {() => unknown} onClick
 */
export const createIconButton = (icon, label, onClick) =>
  createButton(icon, "", onClick, {
    class: "icon-button",
    "aria-label": label,
    title: label,
    "data-key": label,
  });

/**
 * @param {string} label
 * @param {HTMLElement} input
 * @param {Child} [hint]
 */
export const createField = (label, input, hint) =>
  h("label", { class: "field" }, label, input, hint && h("small", {}, hint));

/**
 * @param {string} label
 * @param {(query: string) => void} onChange Receives the query, trimmed and in lower case.
 */
export function createSearchField(label, onChange) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label });
  input.addEventListener("input", () => onChange(input.value.trim().toLowerCase()));
  return h("label", { class: "search" }, createIcon("search"), input);
}

/**
 * Creates a group of buttons of which exactly one is selected.
 * @template {string} Option
 * @param {string} label
 * @param {readonly Option[]} options
 * @param {Option} initialOption
 * @param {(option: Option) => unknown} onChange
 */
export function createSegmentedControl(label, options, initialOption, onChange) {
  const selectOption = (/** @type {Option} */ selected) => {
    for (const [index, option] of options.entries()) {
      buttons[index].ariaPressed = String(option === selected);
    }
  };
  const buttons = options.map((option) =>
    createButton(null, option, () => {
      selectOption(option);
      return onChange(option);
    }),
  );
  selectOption(initialOption);
  return h("div", { class: "segmented-control", role: "group", "aria-label": label }, buttons);
}

/**
 * @param {string} title
 * @param {string} confirmLabel
 * @param {Children[]} body
 * @returns {Promise<boolean>} Whether the user confirmed.
 */
export function showConfirmDialog(title, confirmLabel, ...body) {
  const buttons = createActionRow(
    createButton(null, "Cancel", () => dialog.close()),
    h("button", { class: "primary", value: "confirm" }, confirmLabel),
  );
  const form = h(
    "form",
    { method: "dialog" },
    createLooseStack(h("h1", {}, title), ...body, buttons),
  );
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirm");
    }),
  );
}
