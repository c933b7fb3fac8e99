CREATE SCHEMA IF NOT EXISTS orchestra;
CREATE TABLE orchestra.format (version integer NOT NULL);
INSERT INTO orchestra.format VALUES (0);

CREATE TABLE orchestra.turns (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    parent  bigint,
    number  bigint NOT NULL,
    type    text NOT NULL,
    version bigint NOT NULL,
    time    bigint NOT NULL,
    payload bytea NOT NULL
);
CREATE INDEX ON orchestra.turns (parent);
CREATE FUNCTION orchestra.refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE 'a turn never changes'; END $$;
CREATE TRIGGER turns_never_change BEFORE UPDATE ON orchestra.turns
    FOR EACH STATEMENT EXECUTE FUNCTION orchestra.refuse_change();

CREATE TABLE orchestra.blobs (hash bytea PRIMARY KEY, size bigint NOT NULL, data bytea NOT NULL);
ALTER TABLE orchestra.blobs ALTER data SET STORAGE EXTERNAL;
-- Each row says that a blob is needed by this record, or by a later one in the same run.
CREATE TABLE orchestra.blob_uses (hash bytea, turn bigint, PRIMARY KEY (hash, turn));
CREATE INDEX ON orchestra.blob_uses (turn);

CREATE TABLE orchestra.runs (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id       text COLLATE "C" NOT NULL UNIQUE,
    project  text NOT NULL,
    head     bigint NOT NULL,
    -- The ownership number. It grows whenever a process locks the run, and only the latest owner
    -- may append.
    owner    bigint NOT NULL,
    summary  text NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX ON orchestra.runs (project, position);
CREATE TABLE orchestra.letters (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run text NOT NULL, body text NOT NULL);
CREATE INDEX ON orchestra.letters (run);
-- The heads of removed runs whose records have not been compacted yet.
CREATE TABLE orchestra.loose_ends (head bigint NOT NULL);

-- Each change is one statement, so that a frozen client never holds a row lock.

-- An owner's session holds this advisory lock, which tells others that the owner is alive.

-- An owner's session holds this advisory lock, which tells others that it is alive.
CREATE FUNCTION orchestra.lock_of(run text, owner bigint) RETURNS bigint LANGUAGE sql IMMUTABLE
    AS $$ SELECT hashtextextended(run, owner) $$;

-- Locks a run and returns the new ownership number. Returns null if the run has a live owner,
-- unless `seizes`.
CREATE FUNCTION orchestra.hold(run text, seizes boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    before bigint := (SELECT owner FROM orchestra.runs WHERE id = run FOR UPDATE);
    own bigint := coalesce(before, 0) + 1;
BEGIN
    IF NOT seizes AND NOT pg_try_advisory_xact_lock_shared(orchestra.lock_of(run, own - 1)) THEN RETURN NULL; END IF;
    IF NOT pg_try_advisory_lock(orchestra.lock_of(run, own)) THEN RETURN NULL; END IF;
    UPDATE orchestra.runs SET owner = own WHERE id = run;
    RETURN own;
END $$;

-- Returns the new head, or null if the writer is fenced. Repeating an append adds nothing.
CREATE FUNCTION orchestra.append(
    run text, own bigint, new_project text, after bigint, new_summary text,
    numbers bigint[], types text[], versions bigint[], times bigint[], payloads bytea[],
    hashes bytea[], sizes bigint[], datas bytea[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    known orchestra.runs;
    latest bigint := after;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(orchestra.lock_of('', -1));
    SELECT * INTO known FROM orchestra.runs WHERE id = run FOR UPDATE;
    IF known.id IS NULL THEN
        IF new_project IS NULL OR (after IS NOT NULL AND NOT EXISTS (SELECT FROM orchestra.turns WHERE id = after)) THEN
            RETURN NULL;
        END IF;
    ELSIF known.owner <> own THEN
        RETURN NULL;
    ELSIF new_project IS NOT NULL OR known.head <> after THEN
        RETURN (SELECT id FROM orchestra.turns WHERE id = known.head
            AND number = numbers[cardinality(numbers)] AND payload = payloads[cardinality(payloads)]);
    END IF;
    -- In order, so that two appends of the same blobs cannot wait for one another.
    INSERT INTO orchestra.blobs SELECT * FROM unnest(hashes, sizes, datas) ORDER BY 1 ON CONFLICT DO NOTHING;
    FOR at IN 1 .. cardinality(numbers) LOOP
        INSERT INTO orchestra.turns (parent, number, type, version, time, payload)
            VALUES (latest, numbers[at], types[at], versions[at], times[at], payloads[at]) RETURNING id INTO latest;
        IF at = 1 THEN INSERT INTO orchestra.blob_uses SELECT unnest(hashes), latest; END IF;
    END LOOP;
    IF known.id IS NULL THEN
        INSERT INTO orchestra.runs (id, project, head, owner, summary) VALUES (run, new_project, latest, own, new_summary);
    ELSE
        UPDATE orchestra.runs SET head = latest, summary = new_summary WHERE id = run;
    END IF;
    RETURN latest;
END $$;

-- Removes the records and blobs that only one removed run needed. Returns false if no such run is
-- left.
CREATE FUNCTION orchestra.compact_one() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    latest bigint;
    gone bigint[] := '{}';
    heads bigint[];
    hashes bytea[];
BEGIN
    PERFORM pg_advisory_xact_lock(orchestra.lock_of('', -1));
    DELETE FROM orchestra.loose_ends WHERE ctid = (SELECT ctid FROM orchestra.loose_ends LIMIT 1) RETURNING head INTO latest;
    IF NOT FOUND THEN RETURN false; END IF;
    heads := ARRAY(SELECT head FROM orchestra.runs ORDER BY head);
    WHILE latest IS NOT NULL AND heads[width_bucket(latest, heads)] IS DISTINCT FROM latest
        AND NOT EXISTS (SELECT FROM orchestra.turns WHERE parent = latest)
    LOOP
        gone := array_append(gone, latest);
        DELETE FROM orchestra.turns WHERE id = latest RETURNING parent INTO latest;
    END LOOP;
    WITH unused AS (DELETE FROM orchestra.blob_uses WHERE turn = ANY (gone) RETURNING hash)
        SELECT array_agg(hash) INTO hashes FROM unused;
    DELETE FROM orchestra.blobs AS blob WHERE hash = ANY (hashes)
        AND NOT EXISTS (SELECT FROM orchestra.blob_uses WHERE hash = blob.hash);
    RETURN true;
END $$;
