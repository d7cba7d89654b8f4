CREATE FUNCTION kernos_sum(a text, b text) RETURNS text LANGUAGE sql IMMUTABLE
AS 'SELECT (a::numeric + b::numeric)::text';

CREATE FUNCTION kernos_compare(a text, b text) RETURNS numeric LANGUAGE sql IMMUTABLE
AS 'SELECT sign(a::numeric - b::numeric)';

-- As in SQLite.
CREATE FUNCTION instr(whole text, part text) RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT strpos(whole, part)';

-- Commits a `Change`. It arrives whole before any lock is taken, so a gateway that stalls holds none. All settings
-- are the transaction's own, as a pooler needs. Part of store format 2: a different one belongs in a new format.
CREATE FUNCTION kernos_commit(change jsonb, OUT status text, OUT event_id bigint, OUT event_hash text, OUT clock float8)
LANGUAGE plpgsql AS $$
DECLARE
    not_after CONSTANT float8 := change->>'not_after';
    item jsonb;
    previous record;
    moved boolean;
    fenced record;
BEGIN
    -- Each statement must see what was committed while the locks were awaited.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'run ALTER ROLE % SET default_transaction_isolation = ''read committed''', quote_ident(current_user);
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    PERFORM set_config('lock_timeout', change->>'patience', true);
    -- Taken in one order, so that two changes cannot each wait for the other.
    PERFORM pg_advisory_xact_lock(key)
    FROM (SELECT DISTINCT hashtextextended(name, 0) FROM jsonb_array_elements_text(change->'locks') name ORDER BY 1)
        AS sorted (key);

    clock := extract(epoch FROM clock_timestamp());
    IF clock >= not_after THEN
        status := 'late';
        RETURN;
    END IF;
    -- See `kernos.store.witness`. With the status 'behind', `event_id` is the time of a lost mark, or else 0.
    IF change->'marks' IS NOT NULL THEN
        SELECT * INTO STRICT fenced FROM fence;
        IF fenced.behind <> 0 THEN
            status := 'behind';
            event_id := 0;
            RETURN;
        END IF;
        FOR place IN 0 .. jsonb_array_length(change->'marks') - 1 LOOP
            item := change->'marks'->place;
            SELECT substr(hash, 1, 12) INTO event_hash FROM events WHERE id = (item->>0)::bigint;
            CONTINUE WHEN event_hash = item->>1;
            -- Read afresh, since the event may have been pruned a moment ago.
            IF (item->>2)::bigint > (SELECT forgotten FROM fence) THEN
                status := 'behind';
                event_id := item->>2;
                RETURN;
            END IF;
        END LOOP;
        IF (change->>'issued_at')::float8 < fenced.at THEN
            status := 'moved';
            RETURN;
        END IF;
    END IF;
    FOR item IN SELECT jsonb_array_elements(change->'conditions') LOOP
        EXECUTE 'SELECT EXISTS (' || (item->>0) || ')' INTO moved USING item->1;
        IF moved THEN
            status := 'moved';
            RETURN;
        END IF;
    END LOOP;

    -- The hash is `kernos.store.database.link`, by which `kernos events verify` checks it.
    FOR item IN SELECT jsonb_array_elements(change->'events') LOOP
        SELECT seq, hash INTO previous FROM events WHERE run = item->>0 ORDER BY seq DESC LIMIT 1;
        INSERT INTO events (run, seq, at, kind, reason, tree, body, hash)
        VALUES (
            item->>0, coalesce(previous.seq, 0) + 1, (item->>1)::bigint, item->>2, item->>3, item->>4, item->>5,
            encode(sha256(convert_to(concat_ws(
                E'\n', coalesce(previous.hash, ''), item->>0, coalesce(previous.seq, 0) + 1,
                item->>1, item->>2, item->>3, item->>4, item->>5
            ), 'UTF8')), 'hex')
        )
        RETURNING id, hash INTO event_id, event_hash;
    END LOOP;
    FOR item IN SELECT jsonb_array_elements(change->'writes') LOOP
        EXECUTE item->>0 USING item->1;
    END LOOP;
    status := 'committed';
END
$$;
