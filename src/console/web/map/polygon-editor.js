// The map tool that edits a polygon or a single point, by mouse, touch or keyboard.

import { findLayout } from "./floor-layout.js";
import { clamp, getDistance } from "./geometry.js";
import { ARROW_KEY_DIRECTIONS } from "./gestures.js";

/** @import { FloorRef, Point } from "../types.js" */
/** @import { MapCanvas } from "./canvas.js" */
/** @import { FloorLayout } from "./floor-layout.js" */
/** @import { MapTool } from "./gestures.js" */
/** @import { MapView } from "./view.js" */

/** @typedef {{floorRef: FloorRef | null, vertices: Point[], isSinglePoint: boolean}} EditorOptions */

const HIT_RADIUS_PX = 12;
/** A new vertex within this distance of an existing one is ignored. */
const DUPLICATE_RADIUS_PX = 1;
const CROSSHAIR_STEP_PX = 10;
const CROSSHAIR_SHIFT_STEP_PX = 50;
/** The crosshair stays this far from the canvas edge. Moving it further pans the map. */
const CROSSHAIR_MARGIN_PX = 30;

export class PolygonEditor {
  /**
   * The keyboard cursor, in screen pixels.
   * @type {Point | undefined}
   */
  #crosshair;
  #map;
  #isSinglePoint;
  #onChange;

  /**
   * @param {MapView} map
   * @param {EditorOptions} options
   * @param {() => void} onChange
   */
  constructor(map, { floorRef, vertices, isSinglePoint }, onChange) {
    this.#map = map;
    this.#isSinglePoint = isSinglePoint;
    this.#onChange = onChange;
    /** The floor of the first vertex. */
    this.floorRef = floorRef;
    /** In floor coordinates. */
    this.vertices = structuredClone(vertices);
  }

  /** @type {MapTool} */
  tool = {
    onTap: (screenPoint) => this.#addVertex(screenPoint),
    onHover: (screenPoint) => {
      this.#crosshair = undefined;
      this.#map.redrawOverlay();
      return this.#findVertexIndex(screenPoint) >= 0 ? "move" : "crosshair";
    },
    onDragStart: (screenPoint) => {
      const index = this.#findVertexIndex(screenPoint);
      const layout = this.#getLayout();
      if (index < 0 || !layout) return;
      return (dragPoint) => {
        this.vertices[index] = this.#toFloorPoint(layout, dragPoint);
        this.#notifyChange();
      };
    },
    onKeyDown: ({ key, shiftKey }) => {
      const direction = ARROW_KEY_DIRECTIONS[key];
      const stepPx = shiftKey ? CROSSHAIR_SHIFT_STEP_PX : CROSSHAIR_STEP_PX;
      if (direction) this.#moveCrosshair(direction, stepPx);
      else if (key === "Enter" || key === " ") this.#addVertex(this.showCrosshair());
      else if (key === "Backspace") this.removeVertex(this.vertices.length - 1);
      else return false;
      return true;
    },
  };

  /** Shows the crosshair, and returns its screen point. */
  showCrosshair() {
    this.#map.redrawOverlay();
    this.#crosshair ??= this.#getInitialCrosshair();
    return this.#crosshair;
  }

  /** @param {number} index */
  removeVertex(index) {
    this.vertices.splice(index, 1);
    this.#notifyChange();
  }

  /** @param {MapCanvas} canvas */
  draw(canvas) {
    const { accent, surface } = canvas.colors;
    const vertices = this.#getScreenVertices();
    canvas.tracePolygon(vertices).fill(accent, 0.14).stroke(accent, 2);
    for (const [index, [x, y]] of vertices.entries()) {
      canvas.traceCircle([x, y], 5.5).fill(surface).stroke(accent, 2.2);
      if (!this.#isSinglePoint) {
        canvas.drawLabel(`${index + 1}`, [x + 9, y - 10], accent, { fontWeight: 600 });
      }
    }
    if (this.#crosshair) this.#drawCrosshair(canvas, this.#crosshair);
  }

  /**
   * @param {MapCanvas} canvas
   * @param {Point} screenPoint
   */
  #drawCrosshair(canvas, [x, y]) {
    const color = canvas.colors.text;
    canvas
      .tracePath([
        [x - 12, y],
        [x + 12, y],
      ])
      .stroke(color, 1.5);
    canvas
      .tracePath([
        [x, y - 12],
        [x, y + 12],
      ])
      .stroke(color, 1.5);
    const layout = this.#findLayoutAt([x, y]);
    if (!layout) return;
    const [floorX, floorY] = this.#toFloorPoint(layout, [x, y]);
    canvas.drawTooltip(`${floorX.toFixed(1)}, ${floorY.toFixed(1)}`, [x, y - 15], color);
  }

  /** Returns the canvas center if it is on an editable floor, or else the nearest one's center. */
  #getInitialCrosshair() {
    const { camera, layouts, size } = this.#map;
    /** @type {Point} */
    const center = [size[0] / 2, size[1] / 2];
    const currentLayout = this.#getLayout();
    const candidates = currentLayout ? [currentLayout] : layouts;
    if (candidates.some((layout) => layout.contains(camera.toWorld(center)))) return center;
    const [nearestCenter] = candidates
      .map(({ left, top, width, height }) => camera.toScreen([left + width / 2, top + height / 2]))
      .sort((a, b) => getDistance(a, center) - getDistance(b, center));
    return nearestCenter ?? center;
  }

  /** @param {Point} screenPoint */
  #addVertex(screenPoint) {
    const layout = this.#findLayoutAt(screenPoint);
    if (!layout) return;
    const isFirstVertex = this.#isSinglePoint || this.vertices.length === 0;
    if (!isFirstVertex) {
      const isDuplicate = this.#findVertexIndex(screenPoint, DUPLICATE_RADIUS_PX) >= 0;
      if (isDuplicate || layout !== this.#getLayout()) return;
    }
    const vertex = this.#toFloorPoint(layout, screenPoint);
    this.floorRef = { building: layout.floor.building, floor: layout.floor.floor };
    this.vertices = isFirstVertex ? [vertex] : [...this.vertices, vertex];
    this.#notifyChange();
  }

  /**
   * @param {Point} direction
   * @param {number} stepPx
   */
  #moveCrosshair(direction, stepPx) {
    const [targetX, targetY] = this.showCrosshair().map(
      (coordinate, axis) => coordinate + direction[axis] * stepPx,
    );
    const [width, height] = this.#map.size;
    const x = clamp(targetX, CROSSHAIR_MARGIN_PX, width - CROSSHAIR_MARGIN_PX);
    const y = clamp(targetY, CROSSHAIR_MARGIN_PX, height - CROSSHAIR_MARGIN_PX);
    this.#crosshair = [x, y];
    if (x !== targetX || y !== targetY) this.#map.pan([x - targetX, y - targetY]);
  }

  #notifyChange() {
    this.#map.redrawOverlay();
    this.#onChange();
  }

  #getLayout() {
    return this.floorRef ? findLayout(this.#map.layouts, this.floorRef) : undefined;
  }

  /** @param {Point} screenPoint */
  #findLayoutAt(screenPoint) {
    const worldPoint = this.#map.camera.toWorld(screenPoint);
    return this.#map.layouts.find((layout) => layout.contains(worldPoint));
  }

  #getScreenVertices() {
    const layout = this.#getLayout();
    if (!layout) return [];
    return this.vertices.map((vertex) => this.#map.camera.toScreen(layout.toWorld(vertex)));
  }

  /**
   * Returns -1 if no vertex is within `radiusPx`.
   * @param {Point} screenPoint
   * @param {number} [radiusPx]
   */
  #findVertexIndex(screenPoint, radiusPx = HIT_RADIUS_PX) {
    return this.#getScreenVertices().findIndex(
      (vertex) => getDistance(vertex, screenPoint) < radiusPx,
    );
  }

  /**
   * Converts to floor coordinates, rounded to 0.1 m.
   * @param {FloorLayout} layout
   * @param {Point} screenPoint
   * @returns {Point}
   */
  #toFloorPoint(layout, screenPoint) {
    const [x, y] = layout.toFloor(this.#map.camera.toWorld(screenPoint));
    return [Math.round(x * 10) / 10, Math.round(y * 10) / 10];
  }
}
