"""Ways to break a real cluster, under which the soak's checks must fail."""

import math


def lease(server, patch):
    """A node answers from memory for as long as it has not heard that it has been evicted."""
    patch.setattr("actorhost.store.log.shipper.LEASE_SECONDS", math.inf)


def fence(server, patch):
    """The database takes the groups of a node that has been evicted, and acknowledges them."""
    [[source]] = server.sql("SELECT pg_get_functiondef('actorhost.commit_group'::regproc)")
    check = "IF NOT FOUND THEN"
    assert source.count(check) == 1
    server.sql(source.replace(check, "IF NOT FOUND AND EXISTS (SELECT FROM actorhost.nodes WHERE id = me) THEN"))
    # The log's primary key would stop some of them, and leave the node stuck where it should be wrong.
    server.sql("""
        CREATE FUNCTION actorhost.skip_taken() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM FROM actorhost.log WHERE (key, is_snapshot, seq) = (NEW.key, NEW.is_snapshot, NEW.seq);
            RETURN CASE WHEN NOT FOUND THEN NEW END;
        END $$;
        CREATE TRIGGER skip_taken BEFORE INSERT ON actorhost.log FOR EACH ROW EXECUTE FUNCTION actorhost.skip_taken()
    """)
