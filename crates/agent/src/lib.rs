//! Haulout's node agent: the health event socket and its spool.
