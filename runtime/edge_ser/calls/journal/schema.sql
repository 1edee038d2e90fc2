-- The journal of an output directory, apart from the table `calls`, which database.py creates.
-- Only the views are public: docs/call-history.md describes them.
BEGIN;
-- The records of generated label tracks and clips.
CREATE TABLE IF NOT EXISTS written (
    folder TEXT,
    name BLOB,
    digest BLOB,
    source TEXT,
    PRIMARY KEY (folder, name)
);

-- Deleting a call's scores cascades to every history table but this one, which keeps its details.
CREATE TABLE IF NOT EXISTS history_calls (
    id INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE,
    path TEXT NOT NULL,
    file TEXT NOT NULL,
    date TEXT,
    details TEXT
);
CREATE TABLE IF NOT EXISTS history_scorings (
    id INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE REFERENCES calls (path) ON DELETE CASCADE,
    model TEXT,
    digest BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS history_channels (
    scoring INTEGER NOT NULL REFERENCES history_scorings ON DELETE CASCADE,
    channel INTEGER,
    speaker TEXT,
    status TEXT,
    duration REAL,
    talk_time REAL,
    turns INTEGER,
    priority REAL,
    worth_hearing INTEGER,
    negativity REAL,
    trend REAL,
    arousal REAL,
    valence REAL,
    worst_start REAL,
    worst_end REAL,
    flag TEXT,
    reason TEXT,
    UNIQUE (scoring, channel)
);
CREATE TABLE IF NOT EXISTS history_segments (
    scoring INTEGER NOT NULL REFERENCES history_scorings ON DELETE CASCADE,
    channel INTEGER,
    start REAL,
    "end" REAL,
    label TEXT,
    confidence REAL,
    arousal REAL,
    valence REAL
);
CREATE INDEX IF NOT EXISTS history_segments_by_channel ON history_segments (scoring, channel);

CREATE VIEW IF NOT EXISTS call_history AS
SELECT history_calls.id AS call_id, path, file, date, model, channel, speaker, status, duration,
    talk_time, turns, priority, worth_hearing, negativity, trend, arousal, valence, worst_start,
    worst_end, flag, reason, details
FROM history_calls
JOIN history_scorings USING (key)
JOIN history_channels ON scoring = history_scorings.id;

CREATE VIEW IF NOT EXISTS segment_history AS
SELECT history_calls.id AS call_id, path, file, date, model, channel, speaker, start, "end", label,
    confidence, history_segments.arousal AS arousal, history_segments.valence AS valence
FROM history_calls
JOIN history_scorings USING (key)
JOIN history_channels ON history_channels.scoring = history_scorings.id
JOIN history_segments USING (scoring, channel);
COMMIT;
