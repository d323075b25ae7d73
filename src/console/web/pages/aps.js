// The Access points page: the health of each AP.

import { getJson } from "../api.js";
import {
  AP_STATE_TONES,
  drawAps,
  getApMarkers,
  getConfiguredApMarkers,
} from "../map/site-layers.js";
import { createPollingView } from "../poll.js";
import {
  createBadge,
  createCallout,
  createEmptyState,
  createStatTiles,
  createTable,
} from "../ui/components.js";
import { createSearchField } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import {
  capitalize,
  compareNames,
  formatFloor,
  formatInteger,
  formatTimeAgo,
} from "../ui/format.js";
import { createSplitView } from "./layout.js";

/** @import { PageContext } from "../main.js" */
/** @import { Scene } from "../map/view.js" */
/** @import { ApHealth, ApHealthReport, ApState } from "../types.js" */

const POLL_INTERVAL_MS = 3000;
const STATES_BY_SEVERITY = Object.keys(AP_STATE_TONES);
const DRIFT_FORMAT = new Intl.NumberFormat(undefined, {
  signDisplay: "exceptZero",
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
});

/** @param {PageContext} context */
export function createApsPage(context) {
  const { map, signal } = context;
  let searchQuery = "";
  let apMarkers = getConfiguredApMarkers(map.site);

  const panel = createPollingView(signal, POLL_INTERVAL_MS, async () => {
    /** @type {ApHealthReport} */
    const report = await getJson("v1/aps");
    if (report.aps.length === 0) {
      return createEmptyState(
        "wifi",
        "No APs detected",
        "AP health appears when readings or heartbeats arrive.",
      );
    }
    const matches = report.aps.filter((ap) => matchesQuery(ap, searchQuery)).sort(compareAps);
    apMarkers = matches.length > 0 ? getApMarkers(map.site, { ...report, aps: matches }) : [];
    map.redraw();
    return [
      createStateSummary(report.aps),
      report.resurvey &&
        createCallout("warning", "warning", "New survey recommended", capitalize(report.resurvey)),
      matches.length > 0 ? createApTable(matches) : createEmptyState("search", "No matching APs"),
    ];
  });

  /** @type {Scene} */
  const scene = {
    legend: [
      { label: "Online", tone: "success", shape: "diamond" },
      { label: "Quiet", tone: "muted", shape: "diamond" },
      { label: "Moved", tone: "warning", shape: "diamond" },
      { label: "Down or cloned", tone: "danger", shape: "diamond" },
    ],
    drawStatic: (canvas) => drawAps(canvas, apMarkers),
  };
  const searchField = createSearchField("Search by name, state or floor", (query) => {
    searchQuery = query;
    panel.refresh();
  });
  const page = createSplitView(
    context,
    scene,
    h("h1", {}, "Access points"),
    searchField,
    panel.element,
  );
  page.classList.add("wide");
  return page;
}

/** @param {ApHealth[]} aps */
function createStateSummary(aps) {
  const countAps = (/** @type {ApState[]} */ ...states) =>
    aps.filter((ap) => states.includes(ap.state)).length;
  const downCount = countAps("down");
  const warningCount = countAps("cloned", "moved", "new");
  return createStatTiles([
    ["Online", formatInteger(countAps("online"))],
    ["Quiet", formatInteger(countAps("quiet"))],
    ["Down", formatInteger(downCount), downCount > 0 && "danger"],
    ["Warnings", formatInteger(warningCount), warningCount > 0 && "warning"],
  ]);
}

/** @param {ApHealth[]} aps */
const createApTable = (aps) =>
  createTable(aps, [
    { title: "Name", render: (ap) => ap.name },
    { title: "State", render: (ap) => createBadge(AP_STATE_TONES[ap.state], capitalize(ap.state)) },
    { title: "Floor", render: formatApFloor, className: "desktop-only" },
    { title: "Drift", render: formatDrift, className: "numeric" },
    { title: "Last seen", render: formatLastSeen, className: "numeric" },
  ]);

/**
 * @param {ApHealth} ap
 * @param {string} query In lower case.
 */
const matchesQuery = (ap, query) =>
  `${ap.name}\n${ap.state}\n${formatApFloor(ap)}`.toLowerCase().includes(query);

/**
 * Orders by severity, then by name.
 * @param {ApHealth} a
 * @param {ApHealth} b
 */
const compareAps = (a, b) =>
  STATES_BY_SEVERITY.indexOf(a.state) - STATES_BY_SEVERITY.indexOf(b.state) ||
  compareNames(a.name, b.name);

/** @param {ApHealth} ap */
const formatApFloor = ({ belongs_at }) => (belongs_at ? formatFloor(belongs_at) : "–");

/** @param {ApHealth} ap */
const formatDrift = ({ drift_db }) =>
  drift_db === null ? "–" : `${DRIFT_FORMAT.format(drift_db)} dB`;

/** @param {ApHealth} ap */
const formatLastSeen = ({ last_heard }) =>
  last_heard === null ? "never" : formatTimeAgo(last_heard);
