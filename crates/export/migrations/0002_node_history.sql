CREATE TABLE haulout_node_history (
    id          text PRIMARY KEY,
    cluster     text NOT NULL,
    time        timestamptz NOT NULL,
    type        text NOT NULL,
    history     text NOT NULL,
    history_uid text NOT NULL,
    seq         integer NOT NULL,
    node_name   text NOT NULL,
    node_uid    text NOT NULL,
    node        jsonb NOT NULL,
    entry       jsonb NOT NULL
);
CREATE INDEX ON haulout_node_history (node_name, time);
CREATE INDEX ON haulout_node_history (history_uid, seq);

CREATE TABLE haulout_rollouts (
    id        text PRIMARY KEY,
    cluster   text NOT NULL,
    began     timestamptz NOT NULL,
    ended     timestamptz NOT NULL,
    rollout   text NOT NULL,
    revision  text NOT NULL,
    packages  text NOT NULL,
    node_name text NOT NULL,
    node_uid  text NOT NULL,
    cordoned  boolean NOT NULL,
    failure   text
);
CREATE INDEX ON haulout_rollouts (node_name, ended);
CREATE INDEX ON haulout_rollouts (rollout, ended);

-- Whoever exported to this database before can still export everything.
DO $$
DECLARE
    writer text;
BEGIN
    FOR writer IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE pg_class.oid = 'haulout_work'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT INSERT ON haulout_node_history, haulout_rollouts TO ' || writer;
    END LOOP;
END
$$;
