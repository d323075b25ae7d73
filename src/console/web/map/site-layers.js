// Draws site data: floor titles, the scale bar, zones, APs, survey points and the heatmap.

import { TILE, findLayout } from "./floor-layout.js";
import { clamp } from "./geometry.js";

/** @import { ApHealthReport, ApState, HeatmapCell, Point, Site, SiteLocation, SurveyPoint, Zone } from "../types.js" */
/** @import { Tone } from "../ui/components.js" */
/** @import { MapCanvas } from "./canvas.js" */

/** @typedef {{name: string, location: SiteLocation | null, state?: ApState}} ApMarker */

const MAX_SCALE_BAR_PX = 110;
// These limits are in metres, so that zooming out hides the labels before they cover the floor.
const MAX_ZONE_LABEL_WIDTH_M = 12;
const MAX_AP_LABEL_WIDTH_M = 7;
/** The heatmap saturates at this quantile, so that outliers do not compress its color scale. */
const HEATMAP_SATURATION_QUANTILE = 0.98;

/**
 * The keys are in the order of the AP table, most severe first.
 * @type {Record<ApState, Tone>}
 */
export const AP_STATE_TONES = {
  down: "danger",
  cloned: "danger",
  moved: "warning",
  new: "accent",
  quiet: "muted",
  online: "success",
};

/** @param {ApState | undefined} state */
export const isAbnormalApState = (state) =>
  state !== undefined && state !== "online" && state !== "quiet";

/**
 * Returns markers without a state for the APs in the site file.
 * @param {Site} site
 * @returns {ApMarker[]}
 */
export const getConfiguredApMarkers = (site) =>
  site.aps.map((ap) => ({ name: ap.name, location: ap }));

/**
 * Returns markers for the APs in `report`, or the configured APs if it is empty.
 * @param {Site} site
 * @param {ApHealthReport} report
 * @returns {ApMarker[]}
 */
export const getApMarkers = (site, { aps }) =>
  aps.length > 0
    ? aps.map(({ name, state, belongs_at }) => ({ name, state, location: belongs_at }))
    : getConfiguredApMarkers(site);

/**
 * Draws each floor's title and, on a site without coordinates, its tiles.
 * @param {MapCanvas} canvas
 */
export function drawFloorTitlesAndTiles(canvas) {
  const { scale } = canvas.camera;
  for (const layout of canvas.layouts) {
    const [left, top] = canvas.camera.toScreen([layout.left, layout.top]);
    canvas.drawLabel(layout.name, [left + 2, top - 13], canvas.colors.text, {
      fontSize: 13,
      fontWeight: 600,
      hasHalo: false,
    });
    for (const [name, [x, y]] of layout.tileCenters) {
      const topLeft = canvas.projectPoint(layout, [x - TILE.width / 2, y + TILE.height / 2]);
      canvas.traceRect(topLeft, [TILE.width * scale, TILE.height * scale], 5);
      fillZonePath(canvas);
      drawZoneLabel(canvas, name, topLeft, TILE.width * scale);
    }
  }
}

/**
 * Draws a bar of 1, 2 or 5 × 10ⁿ metres in the bottom right corner.
 * @param {MapCanvas} canvas
 */
export function drawScaleBar(canvas) {
  const { scale } = canvas.camera;
  const magnitudeM = 10 ** Math.floor(Math.log10(MAX_SCALE_BAR_PX / scale));
  const multiplier = [5, 2].find((factor) => factor * magnitudeM * scale <= MAX_SCALE_BAR_PX) ?? 1;
  const lengthM = magnitudeM * multiplier;
  const right = canvas.size[0] - 24;
  const left = right - lengthM * scale;
  const y = canvas.size[1] - 18;
  canvas
    .tracePath([
      [left, y - 4],
      [left, y],
      [right, y],
      [right, y - 4],
    ])
    .stroke(canvas.colors.muted, 1);
  canvas.drawLabel(`${lengthM} m`, [(left + right) / 2, y - 9], canvas.colors.muted, {
    isCentered: true,
    hasHalo: false,
  });
}

/**
 * @param {MapCanvas} canvas
 * @param {Site} site
 * @param {string} [hiddenZoneName] The zone whose polygon is not drawn.
 */
export function drawZones(canvas, site, hiddenZoneName) {
  for (const zone of site.zones) {
    if (zone.name !== hiddenZoneName) drawPolygonZone(canvas, zone);
  }
  drawLabelZones(canvas, site);
}

/**
 * @param {MapCanvas} canvas
 * @param {Zone} zone
 */
function drawPolygonZone(canvas, zone) {
  const layout = findLayout(canvas.layouts, zone);
  if (!layout || zone.polygon.length === 0) return;
  const vertices = zone.polygon.map((vertex) => canvas.projectPoint(layout, vertex));
  canvas.tracePolygon(vertices);
  fillZonePath(canvas);
  const xValues = vertices.map(([x]) => x);
  const topLeft = vertices.reduce((best, vertex) =>
    vertex[0] + vertex[1] < best[0] + best[1] ? vertex : best,
  );
  drawZoneLabel(canvas, zone.name, topLeft, Math.max(...xValues) - Math.min(...xValues));
}

/**
 * Draws the zone's name at each survey label that belongs to a zone.
 * @param {MapCanvas} canvas
 * @param {Site} site
 */
function drawLabelZones(canvas, site) {
  const zoneNamesByLabel = new Map(site.label_zones.map((label) => [label, label]));
  for (const zone of site.zones) {
    for (const label of zone.labels) zoneNamesByLabel.set(label, zone.name);
  }
  for (const layout of canvas.layouts) {
    for (const { name, x, y } of layout.floor.labels) {
      const zoneName = zoneNamesByLabel.get(name);
      if (!zoneName || x === null || y === null || layout.tileCenters.size > 0) continue;
      canvas.drawLabel(zoneName, canvas.projectPoint(layout, [x, y]), canvas.colors.zone, {
        isCentered: true,
        maxWidth: MAX_ZONE_LABEL_WIDTH_M * canvas.camera.scale,
      });
    }
  }
}

/** @param {MapCanvas} canvas */
function fillZonePath(canvas) {
  canvas.fill(canvas.colors.zone, 0.04).stroke(canvas.colors.zone, 1, 0.45);
}

/**
 * @param {MapCanvas} canvas
 * @param {string} name
 * @param {Point} topLeft
 * @param {number} zoneWidthPx
 */
function drawZoneLabel(canvas, name, [x, y], zoneWidthPx) {
  const isNarrow = zoneWidthPx < 120;
  const insetPx = isNarrow ? 4 : 9;
  canvas.drawLabel(name, [x + insetPx, y + insetPx + 6], canvas.colors.zone, {
    fontSize: isNarrow ? 10 : 12,
    fontWeight: 600,
    maxWidth: zoneWidthPx - insetPx,
  });
}

/**
 * Only markers with a `state` are colored and labeled.
 * @param {MapCanvas} canvas
 * @param {ApMarker[]} markers
 */
export function drawAps(canvas, markers) {
  const baseRadiusPx = clamp(canvas.camera.scale * 0.6, 2.5, 5);
  for (const { name, location, state } of markers) {
    const center = location && canvas.projectLocation(location, name);
    if (!center) continue;
    const color = canvas.colors[state ? AP_STATE_TONES[state] : "muted"];
    const radiusPx = state ? baseRadiusPx * 1.4 : baseRadiusPx;
    if (isAbnormalApState(state)) canvas.traceCircle(center, baseRadiusPx * 3).fill(color, 0.16);
    canvas
      .traceDiamond(center, radiusPx)
      .stroke(canvas.colors.surface, 2.5)
      .fill(color, state ? 1 : 0.7);
    if (state) {
      canvas.drawLabel(name, [center[0], center[1] + radiusPx + 9], canvas.colors.muted, {
        fontSize: 10,
        isCentered: true,
        maxWidth: MAX_AP_LABEL_WIDTH_M * canvas.camera.scale,
      });
    }
  }
}

/**
 * @param {MapCanvas} canvas
 * @param {SurveyPoint[]} points
 */
export function drawSurveyPoints(canvas, points) {
  const { surface, warning } = canvas.colors;
  for (const point of points) {
    const center = canvas.projectLocation(point);
    if (!center) continue;
    canvas.traceCircle(center, 4.5).stroke(surface, 3).fill(warning);
    canvas.drawLabel(point.name, [center[0] + 9, center[1]], warning);
  }
}

/**
 * @param {MapCanvas} canvas
 * @param {HeatmapCell[]} cells
 * @param {number} cellSizeM
 */
export function drawHeatmap(canvas, cells, cellSizeM) {
  const sortedSeconds = cells.map((cell) => cell.seconds).sort((a, b) => a - b);
  const saturationSeconds = sortedSeconds[Math.floor(cells.length * HEATMAP_SATURATION_QUANTILE)];
  const sizePx = cellSizeM * canvas.camera.scale;
  for (const cell of cells) {
    const center = canvas.projectLocation(cell);
    if (!center || !canvas.isVisible(center, sizePx)) continue;
    canvas
      .traceRect(
        [center[0] - sizePx / 2, center[1] - sizePx / 2],
        [sizePx * 0.94, sizePx * 0.94],
        sizePx * 0.16,
      )
      .fill(canvas.colors.heatmap, 0.9 * Math.min(1, cell.seconds / saturationSeconds));
  }
}
