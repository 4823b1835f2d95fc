-- This event trigger keeps the publication in step with later DDL. For each table that a statement has touched:
--
--   * One that a rule names is published, once it has a replica identity with the columns that the rule needs.
--   * A published one whose updates would now fail gets an identity that works, or else leaves the publication.
--
-- It never makes a statement fail. Only a superuser can install it; without it, `invalidator check` reports such tables.
-- The placeholders are the name of the publication, as a text and as an identifier, and the rules' tables, as patterns for LIKE.
DO $install$ BEGIN
  CREATE SCHEMA IF NOT EXISTS :name;
  DROP FUNCTION IF EXISTS :name.publish() CASCADE;
  CREATE FUNCTION :name.publish() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $publish$
  DECLARE
    publication CONSTANT text := :publication;
    watches CONSTANT jsonb := :watches;
    t record;
  BEGIN
    -- Its own statements would call it again. A block that `check` prints turns it off in the same way.
    IF current_setting('invalidator.publishing', true) = 'on' THEN RETURN; END IF;
    PERFORM set_config('invalidator.publishing', 'on', true);
    FOR t IN
      WITH RECURSIVE touched AS (
        SELECT objid AS oid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass
        UNION SELECT inhrelid FROM pg_inherits JOIN touched ON inhparent = touched.oid
      ), lineage AS (
        SELECT oid AS leaf, oid FROM touched
        UNION SELECT leaf, inhparent FROM pg_inherits JOIN lineage ON inhrelid = lineage.oid
      )
      SELECT c.oid::regclass AS name, c.relreplident = 'f' AS is_full, above.*, identity.*,
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v') AS has_virtual,
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY (needed) AND attnum <> ALL (coalesce(keyed, '{}'))) AS lacks_columns
      FROM touched JOIN pg_class c USING (oid) JOIN pg_publication p ON pubname = publication,
        LATERAL (
          SELECT bool_or(w IS NOT NULL) AS watched, array_agg(needs) AS needed, bool_or(r.prrelid = c.oid) AS listed,
            p.puballtables OR bool_or((a.oid = c.oid OR a.relkind = 'p') AND (r.oid IS NOT NULL OR s.oid IS NOT NULL)) AS published
          FROM lineage JOIN pg_class a USING (oid) JOIN pg_namespace n ON n.oid = a.relnamespace
            LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = a.oid
            LEFT JOIN pg_publication_namespace s ON s.pnpubid = p.oid AND s.pnnspid = n.oid
            LEFT JOIN jsonb_array_elements(watches) w ON nspname LIKE w ->> 'schema' AND a.relname LIKE w ->> 'name'
            LEFT JOIN jsonb_array_elements_text(w -> 'columns') needs ON true
          WHERE leaf = c.oid
        ) above,
        LATERAL (
          SELECT bool_or(indisprimary) AS has_key,
            max(indkey::int2[]) FILTER (WHERE c.relreplident = 'd' AND indisprimary OR c.relreplident = 'i' AND indisreplident) AS keyed
          FROM pg_index WHERE indrelid = c.oid AND indimmediate
        ) identity
      WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND (watched OR published)
    LOOP
      IF t.keyed IS NULL AND t.has_virtual AND t.has_key THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY DEFAULT', t.name);
      ELSIF t.keyed IS NULL AND t.has_virtual THEN
        IF t.listed THEN EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, t.name); END IF;
        CONTINUE;
      -- A table that is listed already has the identity that somebody chose for it, if that works.
      ELSIF NOT t.is_full AND NOT t.has_virtual AND (t.keyed IS NULL OR t.lacks_columns AND t.listed IS NOT TRUE) THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', t.name);
      END IF;
      IF NOT t.published THEN EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, t.name); END IF;
    END LOOP;
    PERFORM set_config('invalidator.publishing', 'off', true);
  EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'the publication % was not kept up: %', publication, SQLERRM;
  END $publish$;
  CREATE EVENT TRIGGER :name ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE', 'CREATE SCHEMA') EXECUTE FUNCTION :name.publish();
EXCEPTION WHEN insufficient_privilege THEN
  RAISE WARNING 'only a superuser can have later tables published by themselves';
END $install$
