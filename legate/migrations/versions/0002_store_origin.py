"""Where the store was last live, so that a restored one can be told from the original."""

import sqlalchemy
from alembic import op

revision = "0002"
down_revision = "0001"

# A dump's restore changes an object's id, and a recovery or a failover changes the timeline.
# Aurora refuses the functions of the write-ahead log, and a standby has no origin of its own.
_ORIGIN = """
CREATE FUNCTION legate_origin() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    origin text := (SELECT oid FROM pg_database WHERE datname = current_database())
        || '/' || 'stored_events'::regclass::oid;
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN NULL;
    END IF;
    BEGIN
        origin := origin || '/' || (pg_control_system()).system_identifier;
        origin := origin || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN feature_not_supported OR object_not_in_prerequisite_state
        OR insufficient_privilege THEN NULL;
    END;
    RETURN origin;
END $$
"""
# It gives the last position; or -1 if the master key is another; or -2 if this is not the
# store that the caller knows, whose events might then have nothing to follow.
_APPEND = """
CREATE FUNCTION legate_append(
    ids text[], versions bigint[], topics text[], states bytea[],
    new_ids text[], kinds text[], names text[], keys bytea[], checks bytea[], forgotten text[],
    known_origin text, known_position bigint, known_hash text
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    head bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(-1);
    IF known_origin <> legate_origin() OR known_position > 0 AND known_hash IS DISTINCT FROM (
        SELECT encode(substr(state, 30, 32), 'hex') FROM stored_events WHERE rowid = known_position
    ) THEN
        RETURN -2;
    END IF;
    IF NOT (SELECT key_check FROM master_key) = ALL (checks) THEN
        RETURN -1;
    END IF;
    INSERT INTO streams (stream_id, kind, name, wrapped_key)
        SELECT * FROM unnest(new_ids, kinds, names, keys);
    DELETE FROM streams WHERE stream_id = ANY (forgotten);
    head := (SELECT coalesce(max(rowid), 0) FROM stored_events);
    INSERT INTO stored_events (originator_id, originator_version, topic, state, rowid)
        SELECT id, version, topic, state, head + n
        FROM unnest(ids, versions, topics, states) WITH ORDINALITY e(id, version, topic, state, n);
    NOTIFY legate_events;
    RETURN head + cardinality(ids);
END $$
"""
# A log that one transaction has written whole was loaded from a dump, and not used since.
_CLAIM = """
INSERT INTO store_origin SELECT CASE
    WHEN (SELECT xmin FROM stored_events ORDER BY rowid LIMIT 1)
        = (SELECT xmin FROM stored_events ORDER BY rowid DESC LIMIT 1)
    THEN 'copy' ELSE legate_origin() END
"""


def upgrade() -> None:
    op.create_table("store_origin", sqlalchemy.Column("origin", sqlalchemy.Text))
    if op.get_bind().dialect.name == "sqlite":
        op.execute("INSERT INTO store_origin VALUES ('live')")
        return
    for statement in ("DROP FUNCTION legate_append", _APPEND, _ORIGIN, _CLAIM):
        op.get_bind().exec_driver_sql(statement)
