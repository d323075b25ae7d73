// Draws highlights on the map: a phone's track, a location marker, and a displacement line.

import { MINUTE_MS, isSameFloor } from "../ui/format.js";

/** @import { Point, Position, SiteLocation } from "../types.js" */
/** @import { MapCanvas } from "./canvas.js" */

/** @typedef {{from: SiteLocation, to: SiteLocation, label?: string}} Displacement */

/** Positions further apart in time are not connected, since the path between them is unknown. */
const MAX_TRACK_GAP_MS = 5 * MINUTE_MS;

/**
 * @param {Position} from
 * @param {Position} to
 */
const isContinuous = (from, to) => isSameFloor(from, to) && to.ts - from.ts <= MAX_TRACK_GAP_MS;

/**
 * Draws older positions with lower opacity, and `label`, unless it is empty, at the last one.
 * @param {MapCanvas} canvas
 * @param {Position[]} track
 * @param {string} label
 */
export function drawTrack(canvas, track, label) {
  const positions = track.filter((position) => position.building !== null);
  const points = positions.map((position) => canvas.projectLocation(position, label));
  const { accent, warning, surface } = canvas.colors;
  const getColor = (/** @type {Position} */ { status }) => (status === "ok" ? accent : warning);
  for (const [index, position] of positions.entries()) {
    const point = points[index];
    if (!point) continue;
    const previousPoint = points[index - 1];
    const alpha = 0.25 + (0.75 * (index + 1)) / positions.length;
    if (previousPoint && isContinuous(positions[index - 1], position)) {
      canvas.tracePath([previousPoint, point]).stroke(accent, 2.2, alpha);
    }
    canvas.traceCircle(point, 2.4).fill(getColor(position), alpha);
  }
  const lastPosition = positions.at(-1);
  const lastPoint = points.at(-1);
  if (!lastPosition || !lastPoint) return;
  const color = getColor(lastPosition);
  const accuracyRadiusPx = (lastPosition.radius_m ?? 0) * canvas.camera.scale;
  canvas.traceCircle(lastPoint, accuracyRadiusPx).fill(color, 0.1).stroke(color, 1, 0.5);
  canvas.traceCircle(lastPoint, 6.5).stroke(surface, 4).fill(color);
  if (label) canvas.drawTooltip(label, [lastPoint[0], lastPoint[1] - 10], color);
}

/**
 * @param {MapCanvas} canvas
 * @param {SiteLocation} location
 * @param {string} label
 * @param {string} color
 */
export function drawLocationMarker(canvas, location, label, color) {
  const center = canvas.projectLocation(location);
  if (!center) return;
  canvas.traceCircle(center, 26).fill(color, 0.1);
  canvas.traceCircle(center, 15).fill(color, 0.16).stroke(color, 1, 0.5);
  canvas.traceCircle(center, 6.5).stroke(canvas.colors.surface, 4).fill(color);
  canvas.drawTooltip(label, [center[0], center[1] - 10], color);
}

/**
 * Draws a dashed line between two locations, if both floors are shown.
 * @param {MapCanvas} canvas
 * @param {Displacement} displacement
 * @param {string} color
 */
export function drawDisplacement(canvas, { from, to, label }, color) {
  const start = canvas.projectLocation(from);
  const end = canvas.projectLocation(to);
  for (const point of [start, end]) {
    if (point) canvas.traceCircle(point, 4.5).stroke(color, 1.8);
  }
  if (!start || !end) return;
  canvas.tracePath([start, end]).stroke(color, 1.8, 0.9, [5, 6]);
  /** @type {Point} */
  const labelAnchor = [(start[0] + end[0]) / 2, (start[1] + end[1]) / 2 - 2];
  if (label) canvas.drawTooltip(label, labelAnchor, canvas.colors.text);
}
