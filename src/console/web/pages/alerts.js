// The Alerts page: the filtered alert list and the silenced phones.

import { encodeUrl, getJson, sendRequest } from "../api.js";
import { LEGEND } from "../map/legend.js";
import { drawAps, drawZones, getConfiguredApMarkers } from "../map/site-layers.js";
import { createPollingView } from "../poll.js";
import {
  createEmptyState,
  createHeaderRow,
  createList,
  createListItem,
  createOverflowNote,
  createSection,
} from "../ui/components.js";
import { createIconButton, createSegmentedControl } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatDateTime } from "../ui/format.js";
import { ALERT_KINDS, createAlertListItem, drawAlertMarkers, isOpen } from "./alert-kinds.js";
import { createSplitView } from "./layout.js";

/** @import { PageContext } from "../main.js" */
/** @import { Scene } from "../map/view.js" */
/** @import { Alert, AlertList, Silence, SilenceList } from "../types.js" */

const POLL_INTERVAL_MS = 2000;
const MAX_ALERTS = 100;

/** @param {PageContext} context */
export function createAlertsPage(context) {
  const { map, isAnalyst, signal } = context;
  const query = new URLSearchParams({ limit: String(MAX_ALERTS) });
  /** @type {Alert[]} */
  let openAlerts = [];

  const panel = createPollingView(signal, POLL_INTERVAL_MS, async () => {
    /** @type {[AlertList, SilenceList]} */
    const [{ total, alerts }, { silences }] = await Promise.all([
      getJson(`v1/alerts?${query}`),
      getJson("v1/silences"),
    ]);
    openAlerts = alerts.filter(isOpen);
    map.redrawOverlay();
    return [
      total > 0
        ? createList(alerts, createAlertListItem)
        : createEmptyState(
            "shield",
            "No alerts",
            "MAC spoofing, cloned APs, moved APs and AP outages appear here.",
          ),
      createOverflowNote(total - alerts.length),
      silences.length > 0 &&
        createSection("Silenced phones", createList(silences, createSilenceListItem)),
    ];
  });

  /** @param {Silence} silence */
  function createSilenceListItem({ phone, until, note }) {
    const expiry = until ? `until ${formatDateTime(until)}` : "no expiry";
    const detail = [note, expiry].filter(Boolean).join(" · ");
    const removeSilence = () =>
      sendRequest("DELETE", encodeUrl`v1/silences/${phone}`).then(panel.refresh);
    return createListItem(
      { tone: "muted", icon: "bellOff", title: phone, detail },
      isAnalyst && createIconButton("close", `Remove silence for ${phone}`, removeSilence),
    );
  }

  /**
   * @param {string} parameter
   * @param {string} value "all" removes the filter.
   */
  function setFilter(parameter, value) {
    if (value === "all") query.delete(parameter);
    else query.set(parameter, value);
    panel.refresh();
  }
  const stateFilter = createSegmentedControl("State", ["All", "Open", "Closed"], "All", (state) =>
    setFilter("state", state.toLowerCase()),
  );
  const kindFilter = h(
    "select",
    { "aria-label": "Kind" },
    h("option", { value: "all" }, "All kinds"),
    Object.entries(ALERT_KINDS).map(([value, { name }]) => h("option", { value }, name)),
  );
  kindFilter.addEventListener("change", () => setFilter("kind", kindFilter.value));

  /** @type {Scene} */
  const scene = {
    legend: [{ label: "Alert location", tone: "danger" }, LEGEND.zone, LEGEND.ap],
    drawStatic: (canvas) => {
      drawAps(canvas, getConfiguredApMarkers(map.site));
      drawZones(canvas, map.site);
    },
    drawOverlay: (canvas) => drawAlertMarkers(canvas, openAlerts),
  };
  const header = createHeaderRow(h("h1", {}, "Alerts"), stateFilter);
  return createSplitView(context, scene, header, kindFilter, panel.element);
}
