CREATE TABLE haulout_health_events (
    id                 text PRIMARY KEY,
    cluster            text NOT NULL,
    time               timestamptz NOT NULL,
    received           timestamptz NOT NULL,
    node_name          text NOT NULL,
    agent              text NOT NULL,
    check_name         text NOT NULL,
    is_fatal           boolean NOT NULL,
    is_healthy         boolean NOT NULL,
    recommended_action text NOT NULL,
    message            text NOT NULL,
    event              jsonb NOT NULL
);
CREATE INDEX ON haulout_health_events (node_name, time);
CREATE INDEX ON haulout_health_events (received);

CREATE TABLE haulout_work (
    id           text PRIMARY KEY,
    cluster      text NOT NULL,
    time         timestamptz NOT NULL,
    kind         text NOT NULL,
    incident     text NOT NULL,
    incident_uid text NOT NULL,
    node_name    text NOT NULL,
    node_uid     text NOT NULL,
    details      jsonb NOT NULL
);
CREATE INDEX ON haulout_work (node_name, time);
CREATE INDEX ON haulout_work (incident_uid);
