-- The first migration of history.sqlite. It is released, so its statements must not change.
--
-- `stored` is the wall time at which a row's event was published. Retention uses it, so that a
-- wrong clock in a feed cannot extend or shorten a row's lifetime. All other times are event times.

-- The event log offsets: where history resumes reading each partition.
CREATE TABLE place (
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    next INTEGER NOT NULL,
    PRIMARY KEY (topic, partition)
) STRICT, WITHOUT ROWID;

-- The encrypted tokens of the erasure requests that have been applied.
CREATE TABLE erasure (sealed TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The key starts with the minute of publication, so that writes touch few pages and expiry deletes
-- one contiguous range. The Rust type of `point` is `PositionView`.
CREATE TABLE track (
    minute INTEGER NOT NULL,
    phone TEXT NOT NULL,
    ts INTEGER NOT NULL,
    point BLOB NOT NULL, -- `Point` in postcard
    PRIMARY KEY (minute, phone, ts)
) STRICT, WITHOUT ROWID;

-- The distinct values of `track.minute`, so that a query by phone can use the primary key.
CREATE VIEW track_minute AS
    WITH RECURSIVE each(minute) AS (
        SELECT min(minute) FROM track
        UNION ALL
        SELECT (SELECT min(minute) FROM track WHERE minute > each.minute) FROM each WHERE minute NOT NULL
    )
    SELECT minute FROM each WHERE minute NOT NULL;

-- A zone event's ID derives from the key columns, so a duplicate event maps to the same row.
-- `heard` is when the phone was last seen in the zone.
CREATE TABLE visit (
    phone TEXT NOT NULL,
    since INTEGER NOT NULL,
    zone TEXT NOT NULL,
    heard INTEGER NOT NULL,
    has_dwelt INTEGER NOT NULL,
    is_open INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    PRIMARY KEY (phone, since, zone)
) STRICT, WITHOUT ROWID;

CREATE TABLE alert (
    id TEXT PRIMARY KEY,
    phone TEXT,
    kind TEXT NOT NULL,
    is_open INTEGER NOT NULL,
    since INTEGER NOT NULL,
    ts INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    json TEXT NOT NULL
) STRICT;
CREATE INDEX alert_in_order ON alert (is_open, since, ts, kind, phone);

-- The hourly rollups contain no phone IDs. `hour` is the start of an hour in the site's time zone.
-- The Rust type of `tally` is `ZoneHourStats`, and that of `squares` is `HeatCells`.
CREATE TABLE zone_hour (
    hour INTEGER NOT NULL,
    zone TEXT NOT NULL,
    stored INTEGER NOT NULL,
    tally BLOB NOT NULL, -- `Tally` in postcard
    PRIMARY KEY (hour, zone)
) STRICT, WITHOUT ROWID;

CREATE TABLE flow_hour (
    hour INTEGER NOT NULL,
    source TEXT NOT NULL,
    target TEXT NOT NULL,
    stored INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (hour, source, target)
) STRICT, WITHOUT ROWID;

CREATE TABLE heat_hour (
    hour INTEGER NOT NULL,
    building TEXT NOT NULL,
    floor INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    squares BLOB NOT NULL, -- `Squares` in postcard
    UNIQUE (hour, building, floor)
) STRICT;
