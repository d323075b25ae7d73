// The Visitors page: visits over time, per-zone totals, zone transitions and the heatmap.

import { downloadFile, getJson } from "../api.js";
import { LEGEND } from "../map/legend.js";
import { drawHeatmap, drawZones } from "../map/site-layers.js";
import { createPollingView } from "../poll.js";
import { createBarChart, createColumnChart } from "../ui/charts.js";
import {
  createCard,
  createEmptyState,
  createHeaderRow,
  createStatTiles,
  createTable,
} from "../ui/components.js";
import { createButton, createSegmentedControl } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import {
  DAY_MS,
  HOUR_MS,
  formatDate,
  formatDuration,
  formatInteger,
  formatShortTime,
  getTimeZone,
} from "../ui/format.js";
import { createExclusionCard, fetchExcludedDevices } from "./excluded-devices.js";

/** @import { PageContext } from "../main.js" */
/** @import { FlowRow, HeatmapCell, Statistics, ZoneRow } from "../types.js" */
/** @import { DataPoint } from "../ui/charts.js" */

/** @typedef {"hour" | "day"} Granularity */

const POLL_INTERVAL_MS = 30_000;
const PERIODS_MS = {
  "12 hours": 12 * HOUR_MS,
  "24 hours": DAY_MS,
  "7 days": 7 * DAY_MS,
  "30 days": 30 * DAY_MS,
};
const DEFAULT_PERIOD = "12 hours";
/** The heatmap has at most this many cells along the longest side of a floor. */
const MAX_HEATMAP_CELLS_PER_SIDE = 70;
const MAX_FLOWS = 10;

/** @param {PageContext} context */
export function createStatisticsPage({ map, isAdmin, signal }) {
  let periodMs = PERIODS_MS[DEFAULT_PERIOD];
  /** @type {HeatmapCell[]} */
  let heatmapCells = [];
  let cellSizeM = 1;

  const getGranularity = () => (periodMs > DAY_MS ? "day" : "hour");
  /**
   * @param {string} endpoint
   * @param {string} [extraQuery]
   */
  const buildPath = (endpoint, extraQuery = "") => {
    const bucketMs = getGranularity() === "day" ? DAY_MS : HOUR_MS;
    return `v1/statistics/${endpoint}?from=${Date.now() - periodMs + bucketMs}${extraQuery}`;
  };
  const buildSeriesPath = () => buildPath("zones", `&by=${getGranularity()}`);
  const buildTotalsPath = () => buildPath("zones", "&by=total");
  const buildFlowsPath = () => buildPath("flows");

  map.setScene({
    legend: [{ label: "Time spent", tone: "warning", shape: "gradient" }, LEGEND.zone],
    drawStatic: (canvas) => {
      drawHeatmap(canvas, heatmapCells, cellSizeM);
      drawZones(canvas, map.site);
    },
  });
  const heatmapCsvButton = createCsvButton("heat", () => buildPath("heat"));
  const heatmapCard = createCard("Heatmap of time spent", heatmapCsvButton, map.element);
  heatmapCard.hidden = true;

  const report = createPollingView(signal, POLL_INTERVAL_MS, async () => {
    const longestSideM = Math.max(
      1,
      ...map.layouts.flatMap(({ width, height }) => [width, height]),
    );
    cellSizeM = Math.ceil(longestSideM / MAX_HEATMAP_CELLS_PER_SIDE);
    /** @type {[Statistics<ZoneRow>, Statistics<ZoneRow>, Statistics<FlowRow>, Statistics<HeatmapCell>]} */
    const [buckets, totals, flows, heatmap] = await Promise.all([
      getJson(buildSeriesPath()),
      getJson(buildTotalsPath()),
      getJson(buildFlowsPath()),
      getJson(buildPath("heat", `&cell_m=${cellSizeM}`)),
    ]);
    heatmapCells = heatmap.rows;
    heatmapCard.hidden = heatmapCells.length === 0;
    map.redraw();
    if (totals.rows.length === 0) {
      return createEmptyState(
        "chart",
        "No visits in this period",
        "A visit is counted when a phone enters a zone.",
      );
    }
    const granularity = getGranularity();
    const zones = totals.rows.toSorted((a, b) => b.visits - a.visits);
    const series = buildVisitSeries(buckets, granularity);
    return [
      createSummary(zones, series, granularity),
      createCard(
        `Zone visits by ${granularity}`,
        createCsvButton(`zones by ${granularity}`, buildSeriesPath),
        createColumnChart(series),
      ),
      h(
        "div",
        { class: "columns" },
        createCard("Zones", createCsvButton("zones", buildTotalsPath), createZoneTable(zones)),
        createCard(
          "Top zone transitions",
          createCsvButton("flows", buildFlowsPath),
          createFlowChart(flows.rows),
        ),
      ),
    ];
  });

  const devices = createPollingView(signal, POLL_INTERVAL_MS, async () =>
    createExclusionCard(await fetchExcludedDevices(), isAdmin, () => devices.refresh()),
  );

  const periods = /** @type {(keyof typeof PERIODS_MS)[]} */ (Object.keys(PERIODS_MS));
  const periodSelector = createSegmentedControl("Period", periods, DEFAULT_PERIOD, (period) => {
    periodMs = PERIODS_MS[period];
    report.refresh();
  });
  const title = h(
    "div",
    {},
    h("h1", {}, "Visitors"),
    h("small", {}, `Spoofed tuples are excluded. Times are in ${getTimeZone()}.`),
  );
  const header = createHeaderRow(title, periodSelector);
  return h("div", { class: "report-page" }, header, report.element, heatmapCard, devices.element);
}

/**
 * @param {string} name The file name, without its extension.
 * @param {() => string} buildPath Called on each click, so that it uses the current period.
 */
const createCsvButton = (name, buildPath) =>
  createButton("download", "CSV", () => downloadFile(`${buildPath()}&format=csv`, `${name}.csv`), {
    "aria-label": `Download ${name} as CSV`,
    "data-key": name,
  });

/**
 * @param {ZoneRow[]} zones Sorted by visit count, descending.
 * @param {DataPoint[]} series
 * @param {Granularity} granularity
 */
function createSummary(zones, series, granularity) {
  const visitCount = zones.reduce((total, zone) => total + zone.visits, 0);
  const dwellCount = zones.reduce((total, zone) => total + zone.dwells, 0);
  const peak = series.reduce((best, point) => (point.value > best.value ? point : best));
  return createStatTiles([
    ["Zone visits", formatInteger(visitCount)],
    ["Visits with a dwell", `${formatInteger((100 * dwellCount) / (visitCount || 1))}%`],
    ["Most visited", zones[0].zone],
    [`Peak ${granularity}`, peak.label],
  ]);
}

/** @param {ZoneRow[]} zones */
const createZoneTable = (zones) =>
  createTable(zones, [
    { title: "Zone", render: (row) => row.zone },
    { title: "Visits", render: (row) => formatInteger(row.visits), className: "numeric" },
    { title: "Mean dwell", render: formatMeanDwell, className: "numeric" },
    {
      title: "Mean occupancy",
      render: (row) => row.mean_occupancy.toFixed(1),
      className: "numeric desktop-only",
    },
    { title: "Peak", render: (row) => formatInteger(row.peak_occupancy), className: "numeric" },
  ]);

/** @param {ZoneRow} row */
const formatMeanDwell = ({ mean_dwell_seconds }) =>
  mean_dwell_seconds === null ? "–" : formatDuration(mean_dwell_seconds * 1000);

/** @param {FlowRow[]} flows */
function createFlowChart(flows) {
  if (flows.length === 0) return createEmptyState("move", "No transitions between zones");
  const data = flows
    .toSorted((a, b) => b.count - a.count)
    .slice(0, MAX_FLOWS)
    .map(({ from, to, count }) => ({ label: `${from} → ${to}`, value: count }));
  return createBarChart("zone", data);
}

/**
 * Sums the visits of all zones per hour or day. A bucket without rows has the value 0.
 * @param {Statistics<ZoneRow>} statistics
 * @param {Granularity} granularity
 */
function buildVisitSeries({ from, to, rows }, granularity) {
  /** @type {Map<number, number>} */
  const visitsByStart = new Map();
  for (let startMs = from; startMs < to; startMs += HOUR_MS) visitsByStart.set(startMs, 0);
  for (const { start, visits } of rows) {
    visitsByStart.set(start, (visitsByStart.get(start) ?? 0) + visits);
  }
  /**
   * Keyed by the local date and label, since hour labels repeat each day.
   * @type {Map<string, DataPoint>}
   */
  const series = new Map();
  for (const [startMs, visitCount] of [...visitsByStart].sort(([a], [b]) => a - b)) {
    const label = granularity === "day" ? formatDate(startMs) : formatShortTime(startMs);
    const key = `${formatDate(startMs)} ${label}`;
    series.set(key, { label, value: (series.get(key)?.value ?? 0) + visitCount });
  }
  return [...series.values()];
}
