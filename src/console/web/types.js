// The types of API responses. docs/api.md and docs/records.md describe each field.

/** @typedef {[x: number, y: number]} Point */
/** @typedef {[width: number, height: number]} Size */
/** @typedef {[left: number, bottom: number, right: number, top: number]} Extent */

/** @typedef {{building: string | null, floor: number | null}} FloorRef */
/**
 * @typedef {FloorRef & {x: number | null, y: number | null, position_id?: string | null}}
 *   SiteLocation
 */
/** @typedef {SiteLocation & {ts: number}} Observation */
/**
 * @typedef {Observation & {status: "ok" | "contested" | "unknown", radius_m: number | null}}
 *   Position
 */

/**
 * @typedef {object} Site
 * @property {string} name
 * @property {string | null} time_zone
 * @property {boolean} has_coordinates
 * @property {Floor[]} floors
 * @property {Zone[]} zones
 * @property {string[]} label_zones
 * @property {(SiteLocation & {name: string})[]} aps
 * @property {SurveyPoint[]} points
 */

/**
 * @typedef {object} Floor
 * @property {string} building
 * @property {number} floor
 * @property {string | null} name
 * @property {Extent | null} extent
 * @property {FloorPlan | null} plan
 * @property {Point[]} survey
 * @property {{name: string, x: number | null, y: number | null}[]} labels
 */

/**
 * @typedef {object} FloorPlan
 * @property {string} url
 * @property {number} width_px
 * @property {number} height_px
 * @property {number} metres_per_pixel
 * @property {Point} origin
 */

/**
 * @typedef {FloorRef & {name: string, polygon: Point[], labels: string[], dwell_seconds: number
 *   | null}} Zone
 */
/** @typedef {FloorRef & {name: string, x: number, y: number}} SurveyPoint */

/**
 * @typedef {[phone: string, ts: number, status: Position["status"], position_id: string | null,
 *   building: string | null, floor: number | null, x: number | null, y: number | null,
 *   radius_m: number | null]} PhoneRow
 */
/** @typedef {{total: number, phones: PhoneRow[]}} PhoneList */
/** @typedef {{phone: string, position: Position | null}} Phone */
/** @typedef {{zone: string, since: number, until: number | null}} Visit */
/** @typedef {{phone: string, track: Position[], visits: Visit[]}} PhoneHistory */
/** @typedef {{zones: {zone: string, phones: number}[]}} Occupancy */

/** @typedef {{name: string, role: "viewer" | "analyst" | "admin"}} Caller */

/** @typedef {{at: number, until: number | null, note: string | null}} Annotation */
/** @typedef {Annotation & {phone: string}} Silence */
/** @typedef {{silences: Silence[]}} SilenceList */
/** @typedef {{total: number, alerts: Alert[]}} AlertList */
/** @typedef {AlertBase & (MacSpoofing | ApSpoofing | ApMoved | ApOutage)} Alert */

/**
 * @typedef {object} AlertBase
 * @property {string} id
 * @property {"open" | "updated" | "closed"} state
 * @property {number} ts
 * @property {number} since
 * @property {string} title
 * @property {"low" | "medium" | "high" | "critical"} severity
 * @property {string | null} phone
 * @property {string | null} mac
 * @property {string[]} aps
 * @property {SiteLocation | null} look_at
 * @property {Annotation | null} acknowledged
 * @property {Annotation | null} silenced
 */

/** @typedef {{kind: "mac_spoofing", evidence: MacSpoofingEvidence}} MacSpoofing */
/** @typedef {{kind: "ap_spoofing", evidence: ApSpoofingEvidence}} ApSpoofing */
/** @typedef {{kind: "ap_moved", evidence: ApMovedEvidence}} ApMoved */
/** @typedef {{kind: "ap_outage", evidence: ApOutageEvidence}} ApOutage */

/**
 * @typedef {object} MacSpoofingEvidence
 * @property {Observation} victim
 * @property {Observation} attacker
 * @property {Observation} attacker_last
 * @property {Observation} [victim_last] Absent from alerts that rssentry 0.1.0 created.
 * @property {number | null} distance_m
 * @property {number | null} implied_speed_mps
 * @property {number} genuine_tuples
 * @property {number} fake_tuples
 * @property {boolean} victim_known
 */

/**
 * @typedef {object} ApSpoofingEvidence
 * @property {SiteLocation} heard_at
 * @property {SiteLocation[]} belongs_at
 * @property {number} phones
 */

/**
 * @typedef {object} ApMovedEvidence
 * @property {SiteLocation} heard_at
 * @property {SiteLocation} belongs_at
 * @property {boolean} ignored
 */

/**
 * @typedef {object} ApOutageEvidence
 * @property {string[]} floors
 * @property {number} online
 * @property {number} expected
 * @property {boolean} whole_feed
 */

/** @typedef {"online" | "quiet" | "down" | "cloned" | "moved" | "new"} ApState */

/**
 * @typedef {object} ApHealth
 * @property {string} name
 * @property {ApState} state
 * @property {number | null} last_heard
 * @property {number | null} drift_db
 * @property {SiteLocation | null} belongs_at
 */

/** @typedef {{ts: number, aps: ApHealth[], resurvey: string | null}} ApHealthReport */

/**
 * @template Row
 * @typedef {{from: number, to: number, rows: Row[]}} Statistics
 */
/**
 * @typedef {{start: number, zone: string, visits: number, dwells: number,
 *   mean_dwell_seconds: number | null, mean_occupancy: number, peak_occupancy: number}} ZoneRow
 */
/** @typedef {{from: string, to: string, count: number}} FlowRow */
/** @typedef {SiteLocation & {seconds: number}} HeatmapCell */

/**
 * @typedef {object} ExcludedDeviceList
 * @property {{id: string, note: string | null}[]} excluded
 * @property {{id: string, zone: string, since: number}[]} suggested
 */

export {};
