// Translates pointer, wheel and keyboard input into pan and zoom, or passes it to the active tool.

import { getDistance } from "./geometry.js";

/** @import { Point } from "../types.js" */
/** @import { MapView } from "./view.js" */

/** @typedef {(screenPoint: Point) => void} PointHandler */

/**
 * A page's input handlers for the map.
 * @typedef {object} MapTool
 * @property {PointHandler} [onTap]
 * @property {(screenPoint: Point) => string | undefined} [onHover] Returns the CSS cursor.
 * @property {(screenPoint: Point) => PointHandler | undefined} [onDragStart] Returns a handler for
 *   the drag, or undefined to let it pan the map.
 * @property {(event: KeyboardEvent) => boolean} [onKeyDown] Returns whether it handled the key.
 */

const TAP_TOLERANCE_PX = 5;
const PAN_STEP_PX = 60;
export const ZOOM_STEP = 1.5;

/** @type {Record<string, Point | undefined>} */
export const ARROW_KEY_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/**
 * @param {MouseEvent} event
 * @returns {Point}
 */
const getEventPoint = (event) => [event.offsetX, event.offsetY];

/**
 * @param {HTMLElement} element
 * @param {MapView} map
 */
export function addGestureListeners(element, map) {
  /**
   * The last position of each pressed pointer, by pointer ID.
   * @type {Map<number, Point>}
   */
  const pointers = new Map();
  /**
   * Where the press began, until it becomes a drag or a pinch.
   * @type {Point | undefined}
   */
  let tapPoint;
  /** @type {PointHandler | undefined} */
  let onDrag;

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, getEventPoint(event));
    tapPoint = pointers.size === 1 ? getEventPoint(event) : undefined;
    onDrag = tapPoint && map.tool.onDragStart?.(tapPoint);
  });
  element.addEventListener("pointermove", (event) => {
    const from = pointers.get(event.pointerId);
    const to = getEventPoint(event);
    if (!from) {
      element.style.cursor = map.tool.onHover?.(to) ?? "";
      return;
    }
    if (tapPoint && getDistance(tapPoint, to) < TAP_TOLERANCE_PX) return;
    tapPoint = undefined;
    pointers.set(event.pointerId, to);
    const pinchAnchor = [...pointers.values()].find((point) => point !== to);
    if (onDrag) {
      onDrag(to);
    } else if (pinchAnchor) {
      map.zoom(getDistance(to, pinchAnchor) / (getDistance(from, pinchAnchor) || 1), pinchAnchor);
    } else {
      map.pan([to[0] - from[0], to[1] - from[1]]);
    }
  });
  element.addEventListener("pointerup", () => {
    if (tapPoint && !onDrag) map.tool.onTap?.(tapPoint);
  });
  element.addEventListener("lostpointercapture", (event) => {
    pointers.delete(event.pointerId);
    tapPoint = undefined;
    onDrag = undefined;
  });
  element.addEventListener(
    "wheel",
    (event) => {
      // A map inside a card is on a scrolling page, so it zooms only with Ctrl.
      if (element.closest(".card") && !event.ctrlKey) return;
      event.preventDefault();
      map.zoom(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 500)), getEventPoint(event));
    },
    { passive: false },
  );
  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (map.tool.onKeyDown?.(event) || handleNavigationKey(event.key, map)) event.preventDefault();
  });
}

/**
 * Returns whether `key` pans or zooms the map.
 * @param {string} key
 * @param {MapView} map
 */
function handleNavigationKey(key, map) {
  const direction = ARROW_KEY_DIRECTIONS[key];
  if (direction) map.pan([-direction[0] * PAN_STEP_PX, -direction[1] * PAN_STEP_PX]);
  else if (key === "+" || key === "=") map.zoom(ZOOM_STEP);
  else if (key === "-") map.zoom(1 / ZOOM_STEP);
  else if (key === "0") map.zoomToFit();
  else return false;
  return true;
}
