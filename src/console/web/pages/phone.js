// The page of one phone: its position, track, alerts and visits.

import { encodeUrl, getJson, getJsonOrNull, sendRequest } from "../api.js";
import { LEGEND } from "../map/legend.js";
import { drawTrack } from "../map/markers.js";
import { drawZones } from "../map/site-layers.js";
import { createPollingView } from "../poll.js";
import {
  createActionRow,
  createBackLink,
  createBadge,
  createEmptyState,
  createHeaderRow,
  createList,
  createMutedText,
  createPropertyList,
  createSection,
  createTable,
} from "../ui/components.js";
import { createButton, showConfirmDialog, showToast } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import {
  MINUTE_MS,
  formatCoordinates,
  formatDuration,
  formatLocation,
  formatTime,
  formatTimeAgo,
} from "../ui/format.js";
import { createAlertListItem } from "./alert-kinds.js";
import { createExclusionButton, fetchExcludedDevices } from "./excluded-devices.js";
import { createSplitView } from "./layout.js";

/** @import { PageContext } from "../main.js" */
/** @import { Scene } from "../map/view.js" */
/** @import { AlertList, ExcludedDeviceList, Phone, PhoneHistory, Position, Visit } from "../types.js" */
/** @import { Tone } from "../ui/components.js" */

const POLL_INTERVAL_MS = 2000;
/** The map shows the positions within this time of the latest one. */
const TRACK_WINDOW_MS = 10 * MINUTE_MS;
const MAX_TRACK_POSITIONS = 600;
const MAX_ALERTS = 5;
const MAX_VISITS = 12;
const PSEUDONYM_PATTERN = /ph-[g-z]{16}/;

/** @type {Record<Position["status"] | "inactive", {tone: Tone, label: string}>} */
const STATUS_BADGES = {
  ok: { tone: "success", label: "Located" },
  contested: { tone: "warning", label: "Contested" },
  unknown: { tone: "muted", label: "Position unknown" },
  inactive: { tone: "muted", label: "Inactive" },
};

/**
 * @param {PageContext} context
 * @param {string} phone
 */
export function createPhonePage(context, phone) {
  const { map, isAdmin, isAnalyst, signal } = context;
  /** @type {Position[]} */
  let track = [];
  /** @type {string | null} */
  let unmaskedId = null;

  const unmaskPhone = async () => {
    /** @type {{mac: string}} */
    const { mac } = await getJson(encodeUrl`v1/phones/${phone}/mac`);
    unmaskedId = mac;
    panel.refresh();
  };

  const panel = createPollingView(signal, POLL_INTERVAL_MS, async () => {
    /** @type {[Phone | null, PhoneHistory | null, AlertList, ExcludedDeviceList]} */
    const [current, history, { alerts }, { excluded }] = await Promise.all([
      getJsonOrNull(encodeUrl`v1/phones/${phone}`),
      getJsonOrNull(encodeUrl`v1/phones/${phone}/track?limit=${MAX_TRACK_POSITIONS}`),
      getJson(encodeUrl`v1/alerts?phone=${phone}&limit=${MAX_ALERTS}`),
      fetchExcludedDevices(),
    ]);
    const wasTrackEmpty = track.length === 0;
    const positions = history?.track ?? [];
    const latestMs = positions.at(-1)?.ts ?? 0;
    track = positions.filter((position) => latestMs - position.ts < TRACK_WINDOW_MS);
    if (wasTrackEmpty && track.length > 0 && !signal.aborted) map.revealFloors(track.slice(-1));
    map.redraw();

    const lastPosition = current?.position ?? track.at(-1);
    const visits = history?.visits ?? [];
    const { tone, label } = STATUS_BADGES[current?.position?.status ?? "inactive"];
    const isExcluded = excluded.some(({ id }) => id === phone);
    const actions = [
      isAnalyst &&
        !unmaskedId &&
        PSEUDONYM_PATTERN.test(phone) &&
        createButton("incognito", "Show MAC address", unmaskPhone),
      isAdmin && lastPosition && createExclusionButton(phone, isExcluded, () => panel.refresh()),
      isAdmin &&
        lastPosition &&
        createButton("trash", "Erase history", () => eraseHistory(phone), { class: "danger" }),
    ];
    return [
      createHeaderRow(h("h1", {}, history?.phone ?? phone), createBadge(tone, label)),
      unmaskedId && createPropertyList([["MAC address", unmaskedId]]),
      lastPosition
        ? renderPosition(lastPosition)
        : createEmptyState(
            "phone",
            "No data for this phone",
            "It was never detected, or its history was deleted.",
          ),
      alerts.length > 0 && createSection("Alerts", createList(alerts, createAlertListItem)),
      visits.length > 0 && createSection("Latest visits", createVisitTable(visits)),
      actions.some(Boolean) && createActionRow(...actions),
    ];
  });

  /** @type {Scene} */
  const scene = {
    legend: [
      { label: "Last 10 minutes", tone: "accent", shape: "line" },
      LEGEND.contested,
      LEGEND.accuracy,
    ],
    drawStatic: (canvas) => {
      drawZones(canvas, map.site);
      drawTrack(canvas, track, phone);
    },
  };
  return createSplitView(context, scene, createBackLink("#/", "Live"), panel.element);
}

/** @param {Position} position */
const renderPosition = (position) =>
  createPropertyList([
    ["Location", formatLocation(position)],
    ["Coordinates", formatCoordinates(position)],
    ["90% radius", position.radius_m !== null && `${position.radius_m.toFixed(1)} m`],
    ["Last seen", formatTimeAgo(position.ts)],
  ]);

/** @param {Visit[]} visits */
const createVisitTable = (visits) =>
  createTable(visits.toSorted((a, b) => b.since - a.since).slice(0, MAX_VISITS), [
    { title: "Zone", render: ({ zone }) => zone },
    { title: "Entered", render: ({ since }) => formatTime(since), className: "numeric" },
    {
      title: "Duration",
      render: ({ since, until }) => (until === null ? "ongoing" : formatDuration(until - since)),
      className: "numeric",
    },
  ]);

/**
 * Asks for confirmation, erases the history of `phone`, and opens the Live page.
 * @param {string} phone
 */
async function eraseHistory(phone) {
  const warning = createMutedText(
    "Its history is deleted permanently. If the phone is still active, a new history starts.",
  );
  if (!(await showConfirmDialog(`Erase ${phone}?`, "Erase", warning))) return;
  await sendRequest("DELETE", encodeUrl`v1/phones/${phone}`);
  showToast("success", "Phone history erased.");
  location.hash = "#/";
}
