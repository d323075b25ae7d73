// The page of one alert: its evidence, its location and its actions.

import { encodeUrl, getJson, getJsonOrNull } from "../api.js";
import { drawDisplacement, drawTrack } from "../map/markers.js";
import { drawAps, drawZones, getApMarkers } from "../map/site-layers.js";
import { createPollingView } from "../poll.js";
import {
  createActionRow,
  createBackLink,
  createBadge,
  createCallout,
  createEmptyState,
  createMutedText,
  createPropertyList,
  createSection,
  createStack,
} from "../ui/components.js";
import { h } from "../ui/dom.js";
import {
  MINUTE_MS,
  formatCoordinates,
  formatDateTime,
  formatDuration,
  formatLocation,
  formatTimeAgo,
} from "../ui/format.js";
import { createAlertActions } from "./alert-actions.js";
import {
  ALERT_KINDS,
  createSeverityBadge,
  drawAlertMarkers,
  getAlertColor,
  getSourceMarkers,
  isOpen,
} from "./alert-kinds.js";
import { describeEvidence } from "./evidence.js";
import { createSplitView } from "./layout.js";

/** @import { PageContext } from "../main.js" */
/** @import { ApMarker } from "../map/site-layers.js" */
/** @import { Alert, Annotation, ApHealthReport, PhoneHistory } from "../types.js" */
/** @import { EvidenceView } from "./evidence.js" */

const POLL_INTERVAL_MS = 2000;
/** The victim's track starts this long before the alert. */
const TRACK_LOOKBACK_MS = 2 * MINUTE_MS;
const MAX_TRACK_POSITIONS = 300;

/**
 * @param {PageContext} context
 * @param {string} alertId
 */
export function createAlertPage(context, alertId) {
  const { map, isAnalyst, signal } = context;
  let isFirstRender = true;

  const panel = createPollingView(signal, POLL_INTERVAL_MS, async () => {
    /** @type {[Alert | null, ApHealthReport]} */
    const [alert, apReport] = await Promise.all([
      getJsonOrNull(encodeUrl`v1/alerts/${alertId}`),
      getJson("v1/aps"),
    ]);
    if (!alert) {
      return createEmptyState(
        "search",
        "Alert not found",
        "Its retention period may have expired.",
      );
    }
    const evidence = describeEvidence(alert);
    const victimTrack = await fetchVictimTrack(alert);
    if (signal.aborted) return [];
    const apMarkers = getApMarkers(map.site, apReport).map((marker) => ({
      ...marker,
      state: alert.aps.includes(marker.name) ? evidence.apState : undefined,
    }));
    map.setScene({
      legend: evidence.legend,
      drawStatic: (canvas) => {
        drawAps(canvas, apMarkers);
        drawZones(canvas, map.site);
        for (const displacement of evidence.displacements) {
          drawDisplacement(canvas, displacement, getAlertColor(canvas, alert));
        }
        drawTrack(canvas, victimTrack, evidence.trackLabel ?? "");
        drawAlertMarkers(canvas, [alert]);
      },
    });
    if (isFirstRender) map.revealFloors(getAlertLocations(alert, evidence, apMarkers));
    isFirstRender = false;
    return renderAlert(alert, evidence, isAnalyst && createAlertActions(alert, panel.refresh));
  });
  return createSplitView(
    context,
    { legend: [] },
    createBackLink("#/alerts", "Alerts"),
    panel.element,
  );
}

/** @param {Alert} alert */
async function fetchVictimTrack(alert) {
  if (alert.phone === null) return [];
  const fromMs = alert.since - TRACK_LOOKBACK_MS;
  const path = encodeUrl`v1/phones/${alert.phone}/track?limit=${MAX_TRACK_POSITIONS}&from=${fromMs}`;
  /** @type {PhoneHistory | null} */
  const history = await getJsonOrNull(isOpen(alert) ? path : path + encodeUrl`&to=${alert.ts}`);
  return history?.track ?? [];
}

/**
 * Returns every location that the map highlights for `alert`.
 * @param {Alert} alert
 * @param {EvidenceView} evidence
 * @param {ApMarker[]} apMarkers
 */
const getAlertLocations = (alert, evidence, apMarkers) => [
  ...evidence.displacements.flatMap(({ from, to }) => [from, to]),
  ...apMarkers.flatMap(({ state, location }) => (state && location ? [location] : [])),
  ...getSourceMarkers(alert).map(({ location }) => location),
];

/** @param {Annotation} annotation */
const formatAnnotation = ({ at, note }) => [formatDateTime(at), note].filter(Boolean).join(": ");

/**
 * @param {Alert} alert
 * @param {EvidenceView} evidence
 * @param {HTMLElement | false} actions
 */
function renderAlert(alert, evidence, actions) {
  const { acknowledged, silenced } = alert;
  const markers = getSourceMarkers(alert);
  const singleLocationLabel = isOpen(alert) ? "Estimated location" : "Last location";
  return [
    createStack(
      createActionRow(
        isOpen(alert) ? createBadge("danger", "Open") : createBadge("muted", "Closed"),
        createSeverityBadge(alert),
        h("small", {}, ALERT_KINDS[alert.kind].name),
      ),
      h("h1", {}, alert.title),
      createMutedText(evidence.summary),
    ),
    createStack(
      ...markers.map(({ label, location }) =>
        createCallout(
          isOpen(alert) ? "danger" : "muted",
          "pin",
          `${markers.length > 1 ? label : singleLocationLabel}: ${formatLocation(location)}`,
          formatCoordinates(location),
        ),
      ),
      acknowledged &&
        createCallout("success", "check", "Acknowledged", formatAnnotation(acknowledged)),
      silenced &&
        createCallout("muted", "bellOff", "This phone is silenced", formatAnnotation(silenced)),
      actions,
    ),
    createSection(
      "Evidence",
      createPropertyList([
        ...evidence.properties,
        ["Started", formatDateTime(alert.since)],
        ["Last update", isOpen(alert) && formatTimeAgo(alert.ts)],
        ["Closed", !isOpen(alert) && `after ${formatDuration(alert.ts - alert.since)}`],
        ["Alert ID", h("code", {}, alert.id)],
      ]),
    ),
  ];
}
