// The presentation of each alert kind, in lists and on the map.

import { encodeUrl } from "../api.js";
import { drawLocationMarker } from "../map/markers.js";
import { createBadge, createListItem } from "../ui/components.js";
import { capitalize, formatTimeAgo } from "../ui/format.js";

/** @import { MapCanvas } from "../map/canvas.js" */
/** @import { Alert, SiteLocation } from "../types.js" */
/** @import { Tone } from "../ui/components.js" */
/** @import { IconName } from "../ui/icons.js" */

/** @type {Record<Alert["kind"], {name: string, icon: IconName, markerLabel: string}>} */
export const ALERT_KINDS = {
  mac_spoofing: { name: "MAC spoofing", icon: "incognito", markerLabel: "Attacker" },
  ap_spoofing: { name: "Cloned AP", icon: "copy", markerLabel: "Clone" },
  ap_moved: { name: "Moved AP", icon: "move", markerLabel: "Observed location" },
  ap_outage: { name: "Outage", icon: "power", markerLabel: "" },
};

/** The names of the presumed attacker and the presumed victim, if their roles are unknown. */
export const TRANSMITTER_LABELS = ["Transmitter A", "Transmitter B"];

/** @type {Record<Alert["severity"], Tone>} */
const SEVERITY_TONES = { low: "accent", medium: "warning", high: "danger", critical: "danger" };

/** @param {Alert} alert */
export const isOpen = (alert) => alert.state !== "closed";

/** @param {Alert} alert */
export const createSeverityBadge = ({ severity }) =>
  createBadge(SEVERITY_TONES[severity], capitalize(severity));

/** @param {Alert} alert */
export function createAlertListItem(alert) {
  const { name, icon } = ALERT_KINDS[alert.kind];
  const details = [
    isOpen(alert) ? capitalize(alert.severity) : "Closed",
    name,
    formatTimeAgo(alert.since),
    alert.acknowledged && "acknowledged",
    alert.silenced && "silenced",
  ];
  return createListItem({
    tone: isOpen(alert) ? SEVERITY_TONES[alert.severity] : "muted",
    icon,
    title: alert.title,
    detail: details.filter(Boolean).join(" · "),
    href: encodeUrl`#/alerts/${alert.id}`,
  });
}

/**
 * @param {MapCanvas} canvas
 * @param {Alert} alert
 */
export const getAlertColor = ({ colors }, { kind }) =>
  kind === "ap_moved" ? colors.warning : colors.danger;

/**
 * Returns the locations to search for the cause of `alert`: `look_at` if it has one, and also the
 * other transmitter's location if either may be the attacker.
 * @param {Alert} alert
 * @returns {{label: string, location: SiteLocation}[]}
 */
export function getSourceMarkers(alert) {
  if (alert.kind === "mac_spoofing" && !alert.evidence.victim_known) {
    const { attacker_last, victim_last, victim } = alert.evidence;
    return [attacker_last, victim_last ?? victim].map((location, index) => ({
      label: TRANSMITTER_LABELS[index],
      location,
    }));
  }
  const label = ALERT_KINDS[alert.kind].markerLabel;
  return alert.look_at ? [{ label, location: alert.look_at }] : [];
}

/**
 * @param {MapCanvas} canvas
 * @param {Alert[]} alerts
 */
export function drawAlertMarkers(canvas, alerts) {
  for (const alert of alerts) {
    for (const { label, location } of getSourceMarkers(alert)) {
      drawLocationMarker(canvas, location, label, getAlertColor(canvas, alert));
    }
  }
}
