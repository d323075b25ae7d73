// Draws live phones as markers, animated from each position to the next.

import { encodeUrl, getJson } from "../api.js";
import { clamp, getDistance } from "./geometry.js";

/** @import { PhoneList, PhoneRow, Point } from "../types.js" */
/** @import { MapCanvas } from "./canvas.js" */
/** @import { FloorLayout } from "./floor-layout.js" */
/** @import { MapTool } from "./gestures.js" */
/** @import { MapView } from "./view.js" */

/**
 * @typedef {object} PhoneMarker
 * @property {string} phone
 * @property {FloorLayout} layout
 * @property {Point} from The start of the animation, in floor coordinates.
 * @property {Point} to The end of the animation, in floor coordinates.
 * @property {number} animationStartMs
 * @property {number} radiusM The 90% accuracy radius.
 * @property {boolean} isConfident Whether the position's status is "ok".
 * @property {Point} screenPoint Where the marker was last drawn.
 */

const ANIMATION_DURATION_MS = matchMedia("(prefers-reduced-motion)").matches ? 1 : 1800;
/** Above this many visible phones, accuracy circles are omitted: they overlap and are slow. */
const MAX_ACCURACY_CIRCLES = 250;
/** Above this many visible phones, markers are small squares, which are faster to draw. */
const MAX_ROUND_MARKERS = 800;
const HIT_RADIUS_PX = 14;

export class PhoneLayer {
  /**
   * Keyed by phone ID.
   * @type {Map<string, PhoneMarker>}
   */
  #markers = new Map();
  /** @type {PhoneRow[]} */
  #rows = [];
  /**
   * The layouts that `#markers` was computed for.
   * @type {FloorLayout[]}
   */
  #layouts = [];
  /** @type {string | undefined} */
  #hoveredPhone;
  #animationEndMs = 0;
  #map;

  /** @param {MapView} map */
  constructor(map) {
    this.#map = map;
  }

  /**
   * Shows a phone's ID on hover, and opens its page on tap.
   * @type {MapTool}
   */
  tool = {
    onHover: (screenPoint) => {
      this.#hoveredPhone = this.#findPhoneAt(screenPoint);
      this.#map.redrawOverlay();
      return this.#hoveredPhone && "pointer";
    },
    onTap: (screenPoint) => {
      const phone = this.#findPhoneAt(screenPoint);
      if (phone) location.hash = encodeUrl`#/phones/${phone}`;
    },
  };

  async loadPhones() {
    /** @type {PhoneList} */
    const phoneList = await getJson("v1/phones");
    this.#rows = phoneList.phones;
    this.#updateMarkers();
    this.#map.redrawOverlay();
    return phoneList;
  }

  /** @param {MapCanvas} canvas */
  draw(canvas) {
    if (this.#layouts !== canvas.layouts) this.#updateMarkers();
    const nowMs = performance.now();
    const visible = [];
    for (const marker of this.#markers.values()) {
      marker.screenPoint = canvas.projectPoint(marker.layout, interpolatePosition(marker, nowMs));
      if (canvas.isVisible(marker.screenPoint)) visible.push(marker);
    }
    const { accent, warning, text } = canvas.colors;
    const confident = visible.filter((marker) => marker.isConfident);
    const uncertain = visible.filter((marker) => !marker.isConfident);
    drawMarkers(canvas, confident, accent, visible.length);
    drawMarkers(canvas, uncertain, warning, visible.length);
    const hovered = this.#markers.get(this.#hoveredPhone ?? "");
    if (hovered) {
      const [x, y] = hovered.screenPoint;
      canvas
        .traceCircle([x, y], hovered.radiusM * canvas.camera.scale)
        .fill(accent, 0.1)
        .stroke(accent, 1, 0.6);
      canvas.drawTooltip(hovered.phone, [x, y - 7], text);
    }
    if (nowMs < this.#animationEndMs) this.#map.redrawOverlay();
  }

  #updateMarkers() {
    const nowMs = performance.now();
    const previousMarkers = this.#markers;
    this.#layouts = this.#map.layouts;
    this.#markers = new Map();
    const layoutsByFloor = new Map(
      this.#layouts.map((layout) => [`${layout.floor.floor}/${layout.floor.building}`, layout]),
    );
    for (const [phone, , status, position_id, building, floor, x, y, radiusM] of this.#rows) {
      const layout = layoutsByFloor.get(`${floor}/${building}`);
      const target = layout?.resolveLocation({ building, floor, x, y, position_id }, phone);
      if (!layout || !target) continue;
      const previous = previousMarkers.get(phone);
      const marker = previous?.layout === layout ? previous : createMarker(phone, layout, target);
      if (getDistance(marker.to, target) > 0) {
        marker.from = interpolatePosition(marker, nowMs);
        marker.to = target;
        marker.animationStartMs = nowMs;
        this.#animationEndMs = nowMs + ANIMATION_DURATION_MS;
      }
      marker.radiusM = radiusM ?? 0;
      marker.isConfident = status === "ok";
      this.#markers.set(phone, marker);
    }
  }

  /**
   * Returns the ID of the nearest phone within `HIT_RADIUS_PX`.
   * @param {Point} screenPoint
   */
  #findPhoneAt(screenPoint) {
    let nearestPhone;
    let minDistancePx = HIT_RADIUS_PX;
    for (const marker of this.#markers.values()) {
      const distancePx = getDistance(marker.screenPoint, screenPoint);
      if (distancePx < minDistancePx) {
        nearestPhone = marker.phone;
        minDistancePx = distancePx;
      }
    }
    return nearestPhone;
  }
}

/**
 * @param {string} phone
 * @param {FloorLayout} layout
 * @param {Point} floorPoint
 * @returns {PhoneMarker}
 */
const createMarker = (phone, layout, floorPoint) => ({
  phone,
  layout,
  from: floorPoint,
  to: floorPoint,
  animationStartMs: 0,
  radiusM: 0,
  isConfident: true,
  screenPoint: [NaN, NaN],
});

/**
 * Returns the marker's floor coordinates at `nowMs`, with smoothstep easing.
 * @param {PhoneMarker} marker
 * @param {number} nowMs
 * @returns {Point}
 */
function interpolatePosition({ from, to, animationStartMs }, nowMs) {
  const progress = Math.min(1, (nowMs - animationStartMs) / ANIMATION_DURATION_MS);
  const eased = progress * progress * (3 - 2 * progress);
  return [from[0] + (to[0] - from[0]) * eased, from[1] + (to[1] - from[1]) * eased];
}

/**
 * @param {MapCanvas} canvas
 * @param {PhoneMarker[]} markers
 * @param {string} color
 * @param {number} visibleCount Counts the markers of all colors, and sets the level of detail.
 */
function drawMarkers(canvas, markers, color, visibleCount) {
  const { context, camera, colors } = canvas;
  if (visibleCount > MAX_ROUND_MARKERS) {
    Object.assign(context, { fillStyle: color, globalAlpha: 0.75 });
    for (const { screenPoint } of markers) {
      context.fillRect(screenPoint[0] - 1.25, screenPoint[1] - 1.25, 2.5, 2.5);
    }
    context.globalAlpha = 1;
    return;
  }
  const showsAccuracy = visibleCount <= MAX_ACCURACY_CIRCLES;
  if (showsAccuracy) {
    const alpha = Math.min(0.1, 0.3 / Math.sqrt(visibleCount));
    for (const { screenPoint, radiusM } of markers) {
      canvas.traceCircle(screenPoint, radiusM * camera.scale).fill(color, alpha);
    }
  }
  const radiusPx = clamp(camera.scale * 0.4, 2.2, showsAccuracy ? 4 : 2.6);
  for (const { screenPoint } of markers) {
    canvas.traceCircle(screenPoint, radiusPx + 1.2).fill(colors.surface);
    canvas.traceCircle(screenPoint, radiusPx).fill(color);
  }
}
