// Converts the evidence of each alert kind to text and map annotations.

import { encodeUrl } from "../api.js";
import { LEGEND } from "../map/legend.js";
import { h } from "../ui/dom.js";
import {
  formatCount,
  formatDuration,
  formatInteger,
  formatLocation,
  formatTime,
} from "../ui/format.js";
import { TRANSMITTER_LABELS } from "./alert-kinds.js";

/** @import { LegendEntry } from "../map/legend.js" */
/** @import { Displacement } from "../map/markers.js" */
/** @import { Alert, AlertBase, ApMoved, ApOutage, ApSpoofing, ApState, MacSpoofing } from "../types.js" */
/** @import { LabeledValue } from "../ui/components.js" */

/**
 * @typedef {object} EvidenceView
 * @property {string} summary
 * @property {LabeledValue[]} properties
 * @property {LegendEntry[]} legend
 * @property {Displacement[]} displacements
 * @property {string} [trackLabel] The label at the end of the phone's track.
 * @property {ApState} [apState] The state in which the map draws the alert's APs.
 */

const MAX_AP_NAMES = 40;

/**
 * @param {Alert} alert
 * @returns {EvidenceView}
 */
export function describeEvidence(alert) {
  switch (alert.kind) {
    case "mac_spoofing":
      return describeMacSpoofing(alert);
    case "ap_spoofing":
      return describeApSpoofing(alert);
    case "ap_moved":
      return describeApMoved(alert);
    case "ap_outage":
      return describeApOutage(alert);
  }
}

/**
 * @param {AlertBase & MacSpoofing} alert
 * @returns {EvidenceView}
 */
function describeMacSpoofing({ evidence, phone, mac, aps }) {
  const { victim, attacker, distance_m, implied_speed_mps, fake_tuples, genuine_tuples } = evidence;
  const interval = formatDuration(Math.max(1000, Math.abs(attacker.ts - victim.ts)));
  const sentences = [
    `This ID was observed at ${victim.position_id} at ${formatTime(victim.ts)},`,
    `and at ${attacker.position_id} at ${formatTime(attacker.ts)}.`,
    implied_speed_mps === null
      ? "A single phone cannot move that fast."
      : `A single phone would have to move at ${formatInteger(implied_speed_mps)} m/s.`,
  ];
  const isVictimKnown = evidence.victim_known;
  const [attackerSuffix, victimSuffix] = isVictimKnown
    ? ["spoofed", "legitimate"]
    : TRANSMITTER_LABELS.map((name) => `from ${name}`);
  if (!isVictimKnown) {
    sentences.push("Its history does not show which transmitter is legitimate.");
  }
  const label =
    distance_m === null ? `Within ${interval}` : `${formatInteger(distance_m)} m in ${interval}`;
  return {
    summary: sentences.join(" "),
    properties: [
      [
        isVictimKnown ? "Victim" : "Phone",
        h("a", { href: encodeUrl`#/phones/${phone ?? ""}` }, phone),
      ],
      ["MAC address", mac],
      [
        "Tuples",
        `${formatInteger(fake_tuples)} ${attackerSuffix}, ${formatInteger(genuine_tuples)} ${victimSuffix}`,
      ],
      [
        isVictimKnown ? "Last spoofed tuple" : `Last tuple ${attackerSuffix}`,
        formatTime(evidence.attacker_last.ts),
      ],
      ["Strongest APs", formatApNames(aps)],
    ],
    legend: [
      {
        label: isVictimKnown ? "Victim's track" : "Published track",
        tone: "accent",
        shape: "line",
      },
      LEGEND.contested,
      { label: isVictimKnown ? "Attacker" : "Possible attacker", tone: "danger" },
    ],
    displacements: [{ from: victim, to: attacker, label }],
    trackLabel: isVictimKnown ? "Victim" : undefined,
  };
}

/**
 * @param {AlertBase & ApSpoofing} alert
 * @returns {EvidenceView}
 */
function describeApSpoofing({ evidence, aps }) {
  const { heard_at: observed, belongs_at: expectedLocations, phones: phoneCount } = evidence;
  return {
    summary:
      phoneCount === 0
        ? "Other APs receive this AP's frames from two locations."
        : `${formatCount(phoneCount, "phone")} detected this AP far from its expected location, ` +
          "while the legitimate AP has not moved.",
    properties: [
      ["APs", formatApNames(aps)],
      ["Expected location", [...new Set(expectedLocations.map(formatLocation))].join("; ")],
    ],
    legend: [
      { label: "Clone", tone: "danger" },
      { label: "Legitimate AP", tone: "danger", shape: "diamond" },
    ],
    displacements: expectedLocations.map((expected) => ({ from: expected, to: observed })),
    apState: "cloned",
  };
}

/**
 * @param {AlertBase & ApMoved} alert
 * @returns {EvidenceView}
 */
function describeApMoved({ evidence, aps }) {
  const { heard_at: observed, belongs_at: expected, ignored: isExcluded } = evidence;
  const sentences = [
    "This AP is absent from its expected location, and is consistently observed at another.",
    isExcluded
      ? "It is now excluded from positioning."
      : "It is not excluded from positioning, because too many APs have moved.",
    "Move it back, or repeat the survey.",
  ];
  return {
    summary: sentences.join(" "),
    properties: [
      ["AP", formatApNames(aps)],
      ["Expected location", formatLocation(expected)],
    ],
    legend: [
      { label: "Observed location", tone: "warning" },
      { label: "Expected location", tone: "warning", shape: "diamond" },
    ],
    displacements: [{ from: expected, to: observed }],
    apState: "moved",
  };
}

/**
 * @param {AlertBase & ApOutage} alert
 * @returns {EvidenceView}
 */
function describeApOutage({ evidence, aps }) {
  const { floors, online, expected, whole_feed: isFeedDown } = evidence;
  return {
    summary: isFeedDown
      ? "No data is arriving from any AP. Check the feed before the APs."
      : "These APs should be online, but are not reporting. Check their power and their switch.",
    properties: [
      ["Online", `${formatInteger(online)} of ${formatInteger(expected)}`],
      ["Floors", floors.join(", ")],
      ["Down", formatApNames(aps)],
    ],
    legend: [
      { label: "Down AP", tone: "danger", shape: "diamond" },
      { label: "Other AP", tone: "muted", shape: "diamond" },
    ],
    displacements: [],
    apState: "down",
  };
}

/** @param {string[]} names */
function formatApNames(names) {
  const list = names.slice(0, MAX_AP_NAMES).join(", ");
  const omittedCount = names.length - MAX_AP_NAMES;
  return omittedCount > 0 ? `${list} and ${formatInteger(omittedCount)} more` : list;
}
