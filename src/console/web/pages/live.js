// The Live page: current phone positions, open alerts and zone occupancy.

import { encodeUrl, getJson } from "../api.js";
import { LEGEND } from "../map/legend.js";
import { PhoneLayer } from "../map/phone-layer.js";
import {
  drawAps,
  drawZones,
  getApMarkers,
  getConfiguredApMarkers,
  isAbnormalApState,
} from "../map/site-layers.js";
import { createPollingView } from "../poll.js";
import { createBarChart } from "../ui/charts.js";
import {
  createEmptyState,
  createHeaderRow,
  createList,
  createListItem,
  createSection,
  createStatTiles,
} from "../ui/components.js";
import { createSearchField } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatCount, formatInteger, formatLocation, formatTimeAgo } from "../ui/format.js";
import { createAlertListItem, drawAlertMarkers } from "./alert-kinds.js";
import { createSplitView } from "./layout.js";

/** @import { PageContext } from "../main.js" */
/** @import { Scene } from "../map/view.js" */
/** @import { Alert, AlertList, ApHealthReport, Occupancy, PhoneList, PhoneRow } from "../types.js" */

const POLL_INTERVAL_MS = 1000;
const MAX_ALERT_MARKERS = 20;
const MAX_LISTED_ALERTS = 3;
const MAX_SEARCH_RESULTS = 20;
const MAC_ADDRESS_PATTERN = /^([0-9a-f]{2}[:.-]?){5}[0-9a-f]{2}$/;

/** @param {PageContext} context */
export function createLivePage(context) {
  const { map, isAnalyst, signal } = context;
  const phoneLayer = new PhoneLayer(map);
  let searchQuery = "";
  let apMarkers = getConfiguredApMarkers(map.site);
  /** @type {Alert[]} */
  let openAlerts = [];

  const panel = createPollingView(signal, POLL_INTERVAL_MS, async () => {
    /** @type {[PhoneList, AlertList, Occupancy, ApHealthReport]} */
    const [phoneList, alertList, occupancy, apReport] = await Promise.all([
      phoneLayer.loadPhones(),
      getJson(`v1/alerts?state=open&limit=${MAX_ALERT_MARKERS}`),
      getJson("v1/zones"),
      getJson("v1/aps"),
    ]);
    openAlerts = alertList.alerts;
    // This page highlights only APs in an abnormal state.
    const newApMarkers = getApMarkers(map.site, apReport).map((marker) =>
      isAbnormalApState(marker.state) ? marker : { ...marker, state: undefined },
    );
    if (JSON.stringify(newApMarkers) !== JSON.stringify(apMarkers)) map.redraw();
    apMarkers = newApMarkers;
    if (searchQuery) return renderSearchResults(phoneList.phones, searchQuery, isAnalyst);
    return [
      ...renderSummary(phoneList, alertList, apReport),
      renderOpenAlerts(alertList),
      renderOccupancy(occupancy),
    ];
  });

  /** @type {Scene} */
  const scene = {
    legend: [
      { label: "Phone", tone: "accent" },
      LEGEND.contested,
      LEGEND.accuracy,
      LEGEND.zone,
      LEGEND.ap,
    ],
    drawStatic: (canvas) => {
      drawAps(canvas, apMarkers);
      drawZones(canvas, map.site);
    },
    drawOverlay: (canvas) => {
      phoneLayer.draw(canvas);
      drawAlertMarkers(canvas, openAlerts);
    },
    tool: phoneLayer.tool,
  };
  const searchLabel = `Search phones by ${isAnalyst ? "ID, MAC" : "ID"} or location`;
  const searchField = createSearchField(searchLabel, (query) => {
    searchQuery = query;
    panel.refresh();
  });
  const header = createHeaderRow(h("h1", {}, "Live overview"));
  return createSplitView(context, scene, header, searchField, panel.element);
}

/**
 * @param {PhoneList} phoneList
 * @param {AlertList} alertList
 * @param {ApHealthReport} apReport
 */
function renderSummary({ total: phoneCount, phones }, { total: alertCount }, { aps }) {
  const onlineApCount = aps.filter((ap) => ap.state !== "down" && ap.state !== "quiet").length;
  const hasDownAp = aps.some((ap) => ap.state === "down");
  return [
    createStatTiles([
      ["Phones", formatInteger(phoneCount)],
      ["Open alerts", formatInteger(alertCount), alertCount > 0 && "danger"],
      [
        "APs online",
        aps.length > 0 ? `${onlineApCount}/${aps.length}` : "–",
        hasDownAp && "danger",
      ],
    ]),
    phoneCount === 0 &&
      createEmptyState("phone", "No phones detected", "Phones appear when a feed sends readings."),
    phoneCount > phones.length &&
      h("small", {}, `The map shows only ${formatCount(phones.length, "phone")}.`),
  ];
}

/** @param {AlertList} alertList */
const renderOpenAlerts = ({ total, alerts }) =>
  createSection(
    "Open alerts",
    alerts.length > 0
      ? createList(alerts.slice(0, MAX_LISTED_ALERTS), createAlertListItem)
      : createEmptyState("shield", "No open alerts", "No attack or fault is currently detected."),
    total > MAX_LISTED_ALERTS &&
      h("a", { href: "#/alerts" }, `View all ${formatCount(total, "alert")}`),
  );

/** @param {Occupancy} occupancy */
function renderOccupancy({ zones }) {
  if (!zones.some(({ phones }) => phones > 0)) return null;
  const data = zones.map(({ zone, phones }) => ({ label: zone, value: phones }));
  return createSection("Phones by zone", createBarChart("accent", data));
}

/**
 * @param {PhoneRow[]} phones
 * @param {string} query In lower case.
 * @param {boolean} isAnalyst
 */
function renderSearchResults(phones, query, isAnalyst) {
  const matches = phones
    .filter(([phone, , , positionId]) =>
      `${phone}\n${positionId ?? ""}`.toLowerCase().includes(query),
    )
    .sort(([a], [b]) => (a < b ? -1 : 1));
  if (matches.length > 0) return createList(matches, createPhoneListItem, MAX_SEARCH_RESULTS);
  if (!MAC_ADDRESS_PATTERN.test(query)) {
    return createEmptyState("search", "No matching active phones");
  }
  if (!isAnalyst) {
    return createEmptyState("shield", "Searching by MAC address needs the analyst role");
  }
  return createListItem({
    tone: "accent",
    icon: "search",
    title: query,
    detail: "Look up the pseudonym of this MAC address",
    href: encodeUrl`#/phones/${query}`,
  });
}

/** @param {PhoneRow} row */
function createPhoneListItem([phone, timestampMs, status, position_id, building, floor, x, y]) {
  const locationName = formatLocation({ position_id, building, floor, x, y });
  return createListItem({
    tone: status === "ok" ? "accent" : "warning",
    icon: "phone",
    title: phone,
    detail: `${locationName} · ${formatTimeAgo(timestampMs)}`,
    href: encodeUrl`#/phones/${phone}`,
  });
}
