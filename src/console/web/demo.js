// The panel that injects simulated attacks and faults. Only `rssentry demo` serves its routes.

import { encodeUrl, getJson, getJsonOrNull, sendRequest } from "./api.js";
import { ALERT_KINDS } from "./pages/alert-kinds.js";
import { createPollingView } from "./poll.js";
import { createHeaderRow, createStack } from "./ui/components.js";
import { createButton, showToast } from "./ui/controls.js";
import { h } from "./ui/dom.js";

/** @import { Alert } from "./types.js" */

/**
 * @typedef {object} Fault
 * @property {string} name
 * @property {string} title
 * @property {string} story The description.
 * @property {Alert["kind"]} raises
 * @property {boolean} running
 */

const FAULTS_PATH = "demo/troubles";
const POLL_INTERVAL_MS = 2000;

/**
 * Returns null unless the user is an admin and the service is the demo.
 * @param {boolean} isAdmin
 * @param {AbortSignal} signal
 */
export async function createDemoPanel(isAdmin, signal) {
  if (!isAdmin || !(await getJsonOrNull(FAULTS_PATH))) return null;
  const faultList = createPollingView(signal, POLL_INTERVAL_MS, async () => {
    /** @type {Fault[]} */
    const faults = await getJson(FAULTS_PATH);
    const items = faults.map((fault) => h("li", {}, createFaultToggle(fault, faultList.refresh)));
    return h("ul", {}, items);
  });
  const header = createHeaderRow(
    h("h2", {}, "Inject an attack or fault"),
    h("small", {}, "This exhibition is simulated. The alerts come from the real service."),
  );
  return h("section", { class: "demo" }, createStack(header, faultList.element));
}

/**
 * @param {Fault} fault
 * @param {() => void} onToggle
 */
function createFaultToggle({ name, title, story: description, raises, running }, onToggle) {
  const toggleFault = async () => {
    // `patchChildren` keeps this listener across refreshes, so `running` may be stale.
    const isRunning = button.ariaPressed === "true";
    await sendRequest(isRunning ? "DELETE" : "PUT", FAULTS_PATH + encodeUrl`/${name}`);
    showToast("success", isRunning ? `${title} stopped.` : description);
    onToggle();
  };
  const button = createButton(ALERT_KINDS[raises].icon, title, toggleFault, {
    title: description,
    "aria-pressed": String(running),
  });
  return button;
}
