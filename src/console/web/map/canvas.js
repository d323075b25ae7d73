// Drawing primitives for the map, in screen pixels.

import { findLayout } from "./floor-layout.js";
import { clamp } from "./geometry.js";

/** @import { Point, SiteLocation, Size } from "../types.js" */
/** @import { ThemeColors } from "../ui/theme.js" */
/** @import { Camera } from "./camera.js" */
/** @import { FloorLayout } from "./floor-layout.js" */

/** @typedef {{left: number, right: number, y: number}} LabelBounds */

const MAX_TEXT_LENGTH = 32;
/** More labels are unreadable, and each one adds to the frame time. */
const MAX_LABELS = 250;
const LINE_HEIGHT_PX = 14;
const LABEL_GAP_PX = 4;

/** Wraps a 2D context for one frame. `trace*` starts a path, which `fill` and `stroke` draw. */
export class MapCanvas {
  /**
   * The labels drawn so far, for collision detection.
   * @type {LabelBounds[]}
   */
  #labelBounds = [];

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Camera} camera
   * @param {FloorLayout[]} layouts
   * @param {ThemeColors} colors
   * @param {Size} size
   */
  constructor(context, camera, layouts, colors, size) {
    this.context = context;
    this.camera = camera;
    this.layouts = layouts;
    this.colors = colors;
    this.size = size;
    context.lineJoin = context.lineCap = "round";
    context.textBaseline = "middle";
  }

  /**
   * Returns the screen point of `location`, or undefined if its floor or tile is not shown.
   * @param {SiteLocation} location
   * @param {string} [jitterKey] See `FloorLayout.resolveLocation`.
   */
  projectLocation(location, jitterKey = "") {
    const layout = findLayout(this.layouts, location);
    const floorPoint = layout?.resolveLocation(location, jitterKey);
    return layout && floorPoint && this.projectPoint(layout, floorPoint);
  }

  /**
   * Converts floor coordinates to a screen point.
   * @param {FloorLayout} layout
   * @param {Point} floorPoint
   */
  projectPoint(layout, floorPoint) {
    return this.camera.toScreen(layout.toWorld(floorPoint));
  }

  /**
   * @param {Point} point
   * @param {number} [margin]
   */
  isVisible([x, y], margin = 20) {
    return x > -margin && y > -margin && x < this.size[0] + margin && y < this.size[1] + margin;
  }

  /** @param {Point[]} points */
  tracePath(points) {
    this.context.beginPath();
    for (const [x, y] of points) this.context.lineTo(x, y);
    return this;
  }

  /** @param {Point[]} vertices */
  tracePolygon(vertices) {
    this.tracePath(vertices);
    this.context.closePath();
    return this;
  }

  /**
   * @param {Point} center
   * @param {number} radius
   */
  traceCircle([x, y], radius) {
    this.context.beginPath();
    this.context.arc(x, y, radius, 0, 2 * Math.PI);
    return this;
  }

  /**
   * @param {Point} center
   * @param {number} radius
   */
  traceDiamond([x, y], radius) {
    return this.tracePolygon([
      [x - radius, y],
      [x, y - radius],
      [x + radius, y],
      [x, y + radius],
    ]);
  }

  /**
   * @param {Point} topLeft
   * @param {Size} size
   * @param {number} cornerRadius
   */
  traceRect([x, y], [width, height], cornerRadius) {
    this.context.beginPath();
    this.context.roundRect(x, y, width, height, cornerRadius);
    return this;
  }

  /**
   * @param {string} color
   * @param {number} [alpha]
   */
  fill(color, alpha = 1) {
    Object.assign(this.context, { fillStyle: color, globalAlpha: alpha });
    this.context.fill();
    this.context.globalAlpha = 1;
    return this;
  }

  /**
   * @param {string} color
   * @param {number} lineWidth
   * @param {number} [alpha]
   * @param {number[]} [dashPattern]
   */
  stroke(color, lineWidth, alpha = 1, dashPattern = []) {
    this.context.setLineDash(dashPattern);
    Object.assign(this.context, { strokeStyle: color, lineWidth, globalAlpha: alpha });
    this.context.stroke();
    this.context.globalAlpha = 1;
    return this;
  }

  /**
   * Draws `text`, unless it overlaps another label or is wider than `maxWidth`.
   * @param {string} text
   * @param {Point} anchor
   * @param {string} color
   */
  drawLabel(
    text,
    [x, y],
    color,
    {
      fontSize = 11,
      fontWeight = 500,
      isCentered = false,
      maxWidth = Infinity,
      hasHalo = true,
    } = {},
  ) {
    if (this.#labelBounds.length >= MAX_LABELS) return;
    if (maxWidth < fontSize || !this.isVisible([x, y], 200)) return;
    const { truncatedText, width } = this.#prepareText(text, fontSize, fontWeight);
    const left = isCentered ? x - width / 2 : x;
    const bounds = { left, right: left + width, y };
    if (width > maxWidth || this.#labelBounds.some((other) => isOverlapping(bounds, other))) return;
    this.#labelBounds.push(bounds);
    this.context.setLineDash([]);
    Object.assign(this.context, {
      fillStyle: color,
      strokeStyle: this.colors.surface,
      lineWidth: 3,
    });
    if (hasHalo) this.context.strokeText(truncatedText, left, y);
    this.context.fillText(truncatedText, left, y);
  }

  /**
   * Draws `text` in a box whose arrow points down at `anchor`.
   * @param {string} text
   * @param {Point} anchor
   * @param {string} color
   */
  drawTooltip(text, [x, y], color) {
    if (!this.isVisible([x, y])) return;
    const { truncatedText, width } = this.#prepareText(text, 12, 600);
    const left = clamp(x - width / 2 - 9, 4, this.size[0] - width - 22);
    this.traceRect([left, y - 29], [width + 18, 24], 7).fill(color);
    this.tracePath([
      [x - 5, y - 6],
      [x, y],
      [x + 5, y - 6],
    ]).fill(color);
    this.context.fillStyle = this.colors.surface;
    this.context.fillText(truncatedText, left + 9, y - 16.5);
  }

  /**
   * Sets the font, truncates `text` to `MAX_TEXT_LENGTH`, and measures it.
   * @param {string} text
   * @param {number} fontSize
   * @param {number} fontWeight
   */
  #prepareText(text, fontSize, fontWeight) {
    const truncatedText =
      text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH - 1)}…` : text;
    this.context.font = `${fontWeight} ${fontSize}px Inter, system-ui, sans-serif`;
    return { truncatedText, width: this.context.measureText(truncatedText).width };
  }
}

/**
 * @param {LabelBounds} a
 * @param {LabelBounds} b
 */
const isOverlapping = (a, b) =>
  a.left < b.right + LABEL_GAP_PX &&
  b.left < a.right + LABEL_GAP_PX &&
  Math.abs(a.y - b.y) < LINE_HEIGHT_PX;
