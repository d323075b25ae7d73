// Arranges floors in a grid. The map has three coordinate systems:
// - floor: the survey's metres, with y up;
// - world: metres in the plane that holds the grid, with y down;
// - screen: CSS pixels, with y down (see camera.js).

import { compareNames, formatFloor, isSameFloor } from "../ui/format.js";

/** @import { Extent, Floor, FloorRef, Point, Site, SiteLocation, Size } from "../types.js" */

/** On a site without coordinates, each position ID is drawn as a tile. Sizes are in world units. */
export const TILE = { width: 12, height: 8, gap: 0.6 };
/** @type {Extent} */
const DEFAULT_EXTENT = [0, 0, 40, 20];
const MARGIN_FRACTION = 0.04;
const MIN_MARGIN_M = 2;

/** One floor's rectangle in world coordinates. */
export class FloorLayout {
  left = 0;
  top = 0;
  /**
   * In floor coordinates, keyed by position ID.
   * @type {Map<string, Point>}
   */
  tileCenters = new Map();

  /**
   * @param {Floor} floor
   * @param {Site} site
   */
  constructor(floor, site) {
    this.floor = floor;
    this.name = formatFloor(floor);
    this.extent = site.has_coordinates ? getPaddedExtent(floor) : this.#arrangeTiles(site);
    this.width = this.extent[2] - this.extent[0];
    this.height = this.extent[3] - this.extent[1];
  }

  /**
   * @param {Point} floorPoint
   * @returns {Point}
   */
  toWorld([x, y]) {
    return [this.left + x - this.extent[0], this.top + this.extent[3] - y];
  }

  /**
   * @param {Point} worldPoint
   * @returns {Point}
   */
  toFloor([x, y]) {
    return [x - this.left + this.extent[0], this.extent[3] - (y - this.top)];
  }

  /** @param {Point} worldPoint */
  contains([x, y]) {
    return (
      x >= this.left && x <= this.left + this.width && y >= this.top && y <= this.top + this.height
    );
  }

  /**
   * Returns the floor coordinates of `location`: its own, or else a point in its tile.
   * @param {SiteLocation} location
   * @param {string} jitterKey Selects the point in the tile, so that markers do not coincide.
   * @returns {Point | undefined}
   */
  resolveLocation({ x, y, position_id }, jitterKey) {
    if (x !== null && y !== null) return [x, y];
    const center = this.tileCenters.get(position_id ?? "");
    if (!center) return;
    const [jitterX, jitterY] = jitterKey ? hashToUnitSquare(jitterKey) : [0.5, 0.5];
    return [
      center[0] + (jitterX - 0.5) * 0.84 * TILE.width,
      center[1] + (0.18 - jitterY * 0.58) * TILE.height,
    ];
  }

  /**
   * Fills `tileCenters`, and returns the extent of the tiles.
   * @param {Site} site
   * @returns {Extent}
   */
  #arrangeTiles(site) {
    // A label's position ID is the name of its zone, or else the label itself.
    const positionIds = this.floor.labels.map(
      ({ name }) => site.zones.find((zone) => zone.labels.includes(name))?.name ?? name,
    );
    const uniqueIds = [...new Set(positionIds)].sort(compareNames);
    const columnCount = Math.max(1, Math.ceil(Math.sqrt(uniqueIds.length)));
    const rowCount = Math.max(1, Math.ceil(uniqueIds.length / columnCount));
    const stepX = TILE.width + TILE.gap;
    const stepY = TILE.height + TILE.gap;
    for (const [index, positionId] of uniqueIds.entries()) {
      const column = index % columnCount;
      const row = Math.floor(index / columnCount);
      this.tileCenters.set(positionId, [(column + 0.5) * stepX, -(row + 0.5) * stepY]);
    }
    const margin = TILE.gap / 2;
    return [-margin, -rowCount * stepY - margin, columnCount * stepX + margin, margin];
  }
}

/**
 * @param {FloorLayout[]} layouts
 * @param {FloorRef} floorRef
 */
export const findLayout = (layouts, floorRef) =>
  layouts.find((layout) => isSameFloor(layout.floor, floorRef));

/**
 * Positions `layouts` in the grid that fits the viewport at the largest scale.
 * @param {FloorLayout[]} layouts
 * @param {Size} viewportSize In pixels.
 * @param {number} gapPx The space between floors, which holds their titles.
 * @returns {Size} The size of the grid, in world units.
 */
export function arrangeFloors(layouts, [viewportWidth, viewportHeight], gapPx) {
  const cellWidth = Math.max(1, ...layouts.map((layout) => layout.width));
  const cellHeight = Math.max(1, ...layouts.map((layout) => layout.height));
  let best = { columnCount: 1, rowCount: 1, scale: 1e-3 };
  for (let columnCount = 1; columnCount <= layouts.length; columnCount++) {
    const rowCount = Math.ceil(layouts.length / columnCount);
    const scale = Math.min(
      (viewportWidth - (columnCount - 1) * gapPx) / (columnCount * cellWidth),
      (viewportHeight - (rowCount - 1) * gapPx) / (rowCount * cellHeight),
    );
    if (columnCount === 1 || scale > best.scale) best = { columnCount, rowCount, scale };
  }
  const maxGap = 2 * cellHeight;
  const gap = best.scale > 0 ? Math.min(gapPx / best.scale, maxGap) : maxGap;
  for (const [index, layout] of layouts.entries()) {
    layout.left = (index % best.columnCount) * (cellWidth + gap);
    layout.top = Math.floor(index / best.columnCount) * (cellHeight + gap);
  }
  return [best.columnCount * (cellWidth + gap) - gap, best.rowCount * (cellHeight + gap) - gap];
}

/**
 * Adds a margin unless the floor has a plan image, which includes its own.
 * @param {Floor} floor
 * @returns {Extent}
 */
function getPaddedExtent({ extent, plan }) {
  const [left, bottom, right, top] = extent ?? DEFAULT_EXTENT;
  const longerSide = Math.max(right - left, top - bottom);
  const margin = plan ? 0 : Math.max(MIN_MARGIN_M, MARGIN_FRACTION * longerSide);
  return [left - margin, bottom - margin, right + margin, top + margin];
}

/**
 * Hashes `key` to two numbers in [0, 1].
 * @param {string} key
 */
function hashToUnitSquare(key) {
  let hash = 0;
  for (let index = 0; index < key.length; index++) {
    hash = Math.imul(hash ^ (hash >>> 15) ^ key.charCodeAt(index), 0x9e3779b1);
  }
  return [(hash >>> 16) / 0xffff, (hash & 0xffff) / 0xffff];
}
