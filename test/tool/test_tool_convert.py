"""What pg_furrow convert carries over, and what it refuses."""

import psycopg
import pytest
from conversions import ACCOUNTS, CONVERT, dump, leftovers, tablets, while_mirroring
from logs import CheckedCluster
from nodes import JOBS, ROWS, Site, checksum, rows
from pooler import pgbouncer
from subscriptions import PUBLISHER, SUBSCRIBER, await_same, replicating

from devtools.cluster import one

EVERYTHING = """
    CREATE TABLE regions (code text PRIMARY KEY); INSERT INTO regions VALUES ('n'), ('s');
    CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
    CREATE FUNCTION inner_check(int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT $1 >= 0';
    CREATE FUNCTION is_sound(int) RETURNS bool LANGUAGE plpgsql IMMUTABLE
        AS 'BEGIN RETURN inner_check($1); END';
    CREATE TABLE accounts (
        gone int,
        id bigint GENERATED ALWAYS AS IDENTITY (START 5 INCREMENT 3 MAXVALUE 999999),
        number serial,
        region text COLLATE "C" DEFAULT 'n' CONSTRAINT in_region REFERENCES regions DEFERRABLE,
        parent bigint,
        balance int CONSTRAINT sound CHECK (is_sound(balance)),
        twice int GENERATED ALWAYS AS (balance * 2) STORED,
        size positive DEFAULT 1,
        share float8 DEFAULT '0.30000000000000004',
        document json,
        CONSTRAINT the_key PRIMARY KEY (id) WITH (fillfactor = 70),
        CONSTRAINT one_number UNIQUE (number, id) DEFERRABLE INITIALLY DEFERRED,
        FOREIGN KEY (parent) REFERENCES accounts ON DELETE SET NULL
    ) WITH (fillfactor = 80, toast.autovacuum_enabled = false);
    ALTER TABLE accounts DROP gone, ALTER document SET STORAGE external,
        ALTER region SET STATISTICS 7, ALTER region SET (n_distinct = 2);
    INSERT INTO accounts (parent, balance, document)
        SELECT 5, i, json_build_array(repeat('x', i * 10)) FROM generate_series(1, 500) i;
    ALTER TABLE accounts ADD CONSTRAINT small CHECK (balance < 100) NOT VALID;
    CREATE INDEX "Rich" ON accounts ((balance + 1) DESC) INCLUDE (region) WHERE balance > 9;
    CREATE INDEX by_hash ON accounts USING furrow (region);
    CREATE UNIQUE INDEX identity ON accounts (id, number);
    ALTER TABLE accounts REPLICA IDENTITY USING INDEX identity, CLUSTER ON the_key;
    CREATE STATISTICS both_columns ON region, balance FROM accounts;

    CREATE TABLE entries (account bigint REFERENCES accounts ON UPDATE CASCADE ON DELETE CASCADE);
    CREATE TABLE notes (account bigint REFERENCES accounts, n int) PARTITION BY LIST (n);
    CREATE TABLE notes_1 PARTITION OF notes DEFAULT;
    CREATE TABLE doubts AS SELECT -1::bigint AS account;
    ALTER TABLE doubts ADD FOREIGN KEY (account) REFERENCES accounts NOT VALID;
    INSERT INTO entries VALUES (8); INSERT INTO notes VALUES (11);

    CREATE TABLE audit (what text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.audit VALUES (TG_NAME); RETURN NEW; END';
    CREATE TRIGGER each_row AFTER INSERT OR UPDATE OF balance ON accounts
        FOR EACH ROW WHEN (NEW.balance > 0) EXECUTE FUNCTION audit('x');
    CREATE TRIGGER off BEFORE DELETE ON accounts EXECUTE FUNCTION audit();
    CREATE CONSTRAINT TRIGGER late AFTER DELETE ON accounts DEFERRABLE
        FOR EACH ROW EXECUTE FUNCTION audit();
    ALTER TABLE accounts DISABLE TRIGGER off, ENABLE ALWAYS TRIGGER each_row;

    CREATE VIEW rich WITH (security_barrier) AS
        SELECT id, balance FROM accounts WHERE balance > 50 WITH CHECK OPTION;
    CREATE VIEW richest AS SELECT max(balance) FROM rich;
    CREATE VIEW grouped AS SELECT id, region, to_json(a) AS whole FROM accounts a GROUP BY id;
    CREATE FUNCTION total() RETURNS bigint BEGIN ATOMIC SELECT sum(balance) FROM accounts; END;

    ALTER TABLE accounts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY north ON accounts TO {role} USING (region = 'n') WITH CHECK (balance > 1);
    CREATE POLICY few ON accounts AS RESTRICTIVE FOR SELECT USING (id < 20);
    CREATE POLICY known ON entries USING (account IN (SELECT id FROM accounts));
    GRANT SELECT, UPDATE (balance) ON accounts TO {role} WITH GRANT OPTION;
    GRANT USAGE ON SEQUENCE accounts_id_seq, accounts_number_seq TO {role};
    GRANT SELECT ON rich TO {role};

    COMMENT ON TABLE accounts IS 'it''s a \\ table'; COMMENT ON COLUMN accounts.id IS 'column';
    COMMENT ON INDEX "Rich" IS 'index'; COMMENT ON CONSTRAINT the_key ON accounts IS 'key';
    COMMENT ON CONSTRAINT small ON accounts IS 'check'; COMMENT ON POLICY few ON accounts IS 'few';
    COMMENT ON CONSTRAINT entries_account_fkey ON entries IS 'in';
    COMMENT ON CONSTRAINT in_region ON accounts IS 'out';
    COMMENT ON TRIGGER late ON accounts IS 'trigger'; COMMENT ON STATISTICS both_columns IS 'both';
    COMMENT ON SEQUENCE accounts_id_seq IS 'sequence';
    CREATE TABLE guests (id bigint DEFAULT nextval('accounts_id_seq'));
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {role};
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {role}"""


def test_everything_survives_there_and_back(site):
    db, role = site.db, site.role()
    db.execute(EVERYTHING.format(role=role))
    db.execute(f"ALTER DATABASE {site.name} SET extra_float_digits = -5")
    before, content = dump(site), checksum(db, "accounts")

    said = site.tool(*CONVERT, "--tablets", 4, "--dry-run")
    assert said.stdout.decode() == (
        "would convert public.accounts to 4 tablets by HASH (id furrow.int8_tablet_ops)\n"
    )
    assert "a call of public.total() fails if it meets the swap" in said.stderr
    assert dump(site) == before

    for count in (4, 2):
        assert "verified 500 rows" in site.tool(*CONVERT, "--tablets", count).stderr
        assert (tablets(site), checksum(db, "accounts"), leftovers(site)) == (count, content, [])
    assert "nothing is left to do" in site.tool(*CONVERT, "--tablets", 2).stderr
    assert rows(db, "SELECT tablet::text FROM furrow.tablets ORDER BY 1") == [
        ("accounts_00000_32768",),
        ("accounts_32768_65536",),
    ]
    unchecked = "SELECT conname FROM pg_constraint WHERE NOT convalidated AND conparentid = 0"
    assert {name for (name,) in rows(db, unchecked)} == {"small", "doubts_account_fkey"}
    assert one(db, "SELECT count(*) FROM pg_stats WHERE tablename = 'accounts'") > 0
    assert one(db, "SELECT count(*) FROM pg_stats_ext") == 1
    assert rows(db, "TABLE audit") == []

    site.tool(*CONVERT, "--plain")
    assert dump(site) == before


def test_the_converted_table_works(site):
    db, role = site.db, site.role()
    db.execute(EVERYTHING.format(role=role))
    db.execute("PREPARE one (bigint) AS SELECT balance FROM accounts WHERE id = $1")
    db.execute("SET plan_cache_mode = force_generic_plan; EXECUTE one(8); SELECT total()")
    with while_mirroring(site, *CONVERT, "--tablets", 4) as said:
        db.execute("UPDATE accounts SET balance = 77 WHERE id = 8")
        added = one(db, "INSERT INTO accounts (balance) VALUES (1) RETURNING id")
    assert "retrying" not in said[0]

    assert one(db, "EXECUTE one(8)") == 77
    assert rows(db, "INSERT INTO accounts (balance) VALUES (1) RETURNING id, number") == [
        (added + 3, 502)
    ]
    assert rows(db, "TABLE audit") == [("each_row",)] * 3
    assert one(db, "SELECT total() = sum(balance) FROM accounts")
    upsert = """INSERT INTO accounts (id, balance) OVERRIDING SYSTEM VALUE VALUES (8, 9)
                ON CONFLICT ON CONSTRAINT the_key DO UPDATE SET balance = 3 RETURNING twice"""
    assert one(db, upsert) == 6
    for statement in (
        "INSERT INTO entries VALUES (9)",
        "INSERT INTO notes VALUES (9)",
        "DELETE FROM accounts WHERE id = 11",
        "DELETE FROM regions",
        "UPDATE accounts SET parent = 9 WHERE id = 8",
    ):
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            db.execute(statement)
    db.execute("DELETE FROM accounts WHERE id = 8")
    assert rows(db, "TABLE entries") == []

    db.execute(f"SET ROLE {role}")
    assert one(db, "SELECT count(*) FROM accounts") == 4
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute("TABLE accounts_00000_16384")


def test_every_obstacle_is_listed_and_nothing_changed(site):
    site.db.execute(f"""{ACCOUNTS};
        CREATE UNIQUE INDEX by_name ON accounts (name);
        ALTER TABLE accounts ADD CONSTRAINT apart EXCLUDE (id WITH =),
            ADD CONSTRAINT own CHECK (id > 0) NO INHERIT;
        CREATE TABLE child () INHERITS (accounts);
        CREATE MATERIALIZED VIEW summary AS SELECT count(*) FROM accounts;
        CREATE FUNCTION richest() RETURNS SETOF accounts LANGUAGE sql AS 'TABLE accounts';
        CREATE TABLE history (was accounts[]);
        CREATE VIEW alone AS TABLE ONLY accounts;
        CREATE FUNCTION own() RETURNS bigint RETURN (SELECT count(*) FROM ONLY accounts);
        CREATE POLICY known ON entries USING (account IN (SELECT id FROM ONLY accounts));
        CREATE RULE never AS ON DELETE TO accounts DO INSTEAD NOTHING;
        CREATE FUNCTION number() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.id := 1; RETURN NEW; END';
        CREATE TRIGGER number BEFORE INSERT ON accounts FOR EACH ROW EXECUTE FUNCTION number();
        CREATE PUBLICATION everything FOR ALL TABLES""")
    before = dump(site)
    for flags in ([], ["--dry-run"]):
        refused = site.tool(*CONVERT, "--tablets", 8, *flags, status=2).stderr
        for obstacle in (
            "unique index by_name does not include",
            "exclusion constraint apart",
            "constraint own is NO INHERIT",
            "other tables inherit from it",
            "materialized view public.summary",
            "function public.richest() depends on type",
            "column was of table public.history",
            "rule never",
            "view public.alone reads it with ONLY",
            "function public.own() reads it with ONLY",
            "policy known on table public.entries reads it with ONLY",
            "trigger number sets the key",
            "publication everything",
        ):
            assert obstacle in refused
    assert dump(site) == before


def test_refusals(site):
    site.db.execute(f"""{ACCOUNTS}; CREATE VIEW v AS SELECT 1 AS id; CREATE TABLE j (id jsonb);
        CREATE TABLE months (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE january PARTITION OF months DEFAULT; CREATE UNLOGGED TABLE u (id int)""")
    for arguments, message in {
        "accounts": "exactly one of",
        "accounts --tablets 2 --plain": "exactly one of",
        "accounts --tablets 1025": "from 0 to 1024",
        "accounts --tablets 6": "allow it with --drop-primary-key",
        "accounts --tablets 6 --drop-primary-key": "entries_account_fkey on table public.entries",
        "accounts --tablets 2 --key nothing": 'no column "nothing"',
        f"accounts --tablets 2 -U {site.role()}": "only the owner",
        "entries --tablets 2": "no primary key",
        "j --tablets 2 --key id": "cannot be the key",
        "j --tablets 3 --key id": "cannot convert",
        "v --tablets 2 --key id": "not a table",
        "u --tablets 2 --key id": "unlogged",
        "months --plain": "not tablets",
        "january --tablets 2": "is a partition",
    }.items():
        assert message in site.tool("convert", "-t", *arguments.split(), status=2).stderr
    assert leftovers(site) == []


def test_between_the_two_kinds_of_tablets(site):
    db, jobs = site.db, ["convert", "-t", "jobs"]
    db.execute(f"{JOBS}; CREATE INDEX ON jobs (n)")
    before = checksum(db, "jobs")
    keys = "SELECT conname::text FROM pg_constraint WHERE contype = 'p' AND conname ~ '^jobs'"

    site.tool(*jobs, "--tablets", 3)
    assert (tablets(site, "jobs"), len(rows(db, keys))) == (3, 3)
    site.tool(*jobs, "--tablets", 4)
    assert ("jobs_pkey",) in rows(db, keys)
    db.execute("INSERT INTO jobs VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 0")
    site.tool(*jobs, "--tablets", 2, "--key", "id", "--slices", 9)
    site.tool(*jobs, "--tablets", 5, "--drop-primary-key")
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("INSERT INTO jobs VALUES (1)")

    site.tool(*jobs, "--tablets", 0)
    assert (rows(db, keys), checksum(db, "jobs")) == ([("jobs_pkey",)], before)
    assert one(db, "SELECT count(*) FROM pg_indexes WHERE tablename = 'jobs'") == 2
    db.execute("DROP EXTENSION pg_furrow")


def test_odd_names_and_a_hostile_search_path(site):
    table, long = '"a.b"."T ""1"" %s $$"', "ü" * 31
    site.db.execute(f"""CREATE SCHEMA "a.b"; CREATE SCHEMA trap;
        CREATE TABLE {table} ("order" varchar(40), was int, r int, "é;--" text,
            PRIMARY KEY ("order", was));
        INSERT INTO {table} SELECT md5(i::text), i, i, 'x' FROM generate_series(1, 99) i;
        CREATE TABLE {long} (id int PRIMARY KEY);
        CREATE FUNCTION trap.no(text, text) RETURNS bool LANGUAGE sql AS 'SELECT 1 / 0 = 1';
        CREATE OPERATOR trap.= (LEFTARG = text, RIGHTARG = text, FUNCTION = trap.no);
        ALTER DATABASE {site.name} SET search_path = trap, pg_catalog, public;
        ALTER DATABASE {site.name} SET {site.odd_strings}""")
    with while_mirroring(site, "convert", "-t", table, "--tablets", 2) as said:
        site.db.execute(f"UPDATE {table} SET r = 0")
        before = checksum(site.db, table)
    assert (checksum(site.db, table), "retrying" in said[0]) == (before, False)
    site.tool("convert", "-t", table, "--tablets", 2, "--key", '"order",was', "--drop-primary-key")
    site.tool("convert", "-t", table, "--plain")
    site.tool("convert", "-t", long, "--tablets", 2)
    assert (checksum(site.db, table), tablets(site, long), leftovers(site)) == (before, 2, [])


@pytest.mark.parametrize("key", ["id", "begin"])
def test_columns_named_by_words_of_plpgsql(site, key):
    site.db.execute(f"""CREATE TABLE accounts (id int, begin int, strict int, PRIMARY KEY ({key}));
        INSERT INTO accounts VALUES (1, 1, 1)""")
    with while_mirroring(site, *CONVERT, "--tablets", 2) as said:
        site.db.execute("UPDATE accounts SET strict = 2")
    assert ("retrying" in said[0], rows(site.db, "TABLE accounts")) == (False, [(1, 1, 2)])


def test_equality_that_is_printed_without_its_schema(site):
    db = site.db
    db.execute("""CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
        SET search_path = public, ext;
        CREATE TABLE accounts (id int PRIMARY KEY, name citext,
            CHECK (name IS DISTINCT FROM 'root'));
        INSERT INTO accounts VALUES (1, 'Ada'); CREATE TABLE guests AS SELECT 'ADA'::citext AS name;
        CREATE VIEW known AS SELECT id FROM accounts JOIN guests USING (name);
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER same BEFORE UPDATE ON accounts FOR EACH ROW
            WHEN (OLD.name IS NOT DISTINCT FROM NEW.name) EXECUTE FUNCTION skip()""")
    site.tool(*CONVERT, "--tablets", 2)
    assert rows(db, "TABLE known") == [(1,)]
    assert db.execute("UPDATE accounts SET name = 'ADA'").rowcount == 0
    with pytest.raises(psycopg.errors.CheckViolation):
        db.execute("INSERT INTO accounts VALUES (2, 'ROOT')")


def test_an_identity_needs_the_updated_extension(site):
    site.db.execute("""DROP TABLE IF EXISTS jobs; DROP EXTENSION pg_furrow;
        CREATE EXTENSION pg_furrow VERSION '0.1.0';
        CREATE TABLE accounts (id int GENERATED ALWAYS AS IDENTITY)""")
    command = [*CONVERT, "--key", "id", "--tablets", 3]
    assert "identity column id needs a newer extension" in site.tool(*command, status=2).stderr
    site.db.execute("ALTER EXTENSION pg_furrow UPDATE")
    site.tool(*command)
    assert one(site.db, "INSERT INTO accounts DEFAULT VALUES RETURNING id") == 1


def test_a_publication_keeps_its_replica_identity(site):
    site.db.execute("""CREATE TABLE accounts (id int PRIMARY KEY);
        CREATE PUBLICATION changes FOR TABLE accounts;
        CREATE PUBLICATION additions FOR TABLE accounts WITH (publish = 'insert')""")
    command = [*CONVERT, "--tablets", 3, "--drop-primary-key"]
    refused = site.tool(*command, status=2).stderr
    assert ("publication changes" in refused, "additions" in refused) == (True, False)
    site.db.execute("ALTER TABLE accounts REPLICA IDENTITY FULL")
    site.tool(*command)


def test_an_owner_who_is_no_superuser(site):
    owner, writer = site.role(), site.role()
    site.db.execute(f"""GRANT CREATE ON SCHEMA public TO {owner}; SET ROLE {owner}; {ACCOUNTS};
        GRANT INSERT ON accounts TO {writer}; RESET ROLE; CREATE VIEW theirs AS TABLE accounts""")
    command = [*CONVERT, "--tablets", 2, "-U", owner]
    assert "view public.theirs would have to be altered" in site.tool(*command, status=2).stderr
    site.db.execute("DROP VIEW theirs")
    with while_mirroring(site, *command) as said:
        site.db.execute(f"SET ROLE {writer}; INSERT INTO accounts VALUES (-1); RESET ROLE")
    assert "retrying" not in said[0]

    site.tool(*CONVERT, "--tablets", 4)
    owners = "SELECT DISTINCT relowner::regrole::text FROM pg_class WHERE relname ~ '^accounts'"
    assert (one(site.db, owners), checksum(site.db, "accounts")[0]) == (owner, ROWS + 1)

    site.db.execute("ALTER TABLE accounts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    assert "row security hides rows" in site.tool(*command, status=2).stderr


def test_an_extension_that_has_not_been_updated(site):
    site.db.execute(f"DROP EXTENSION pg_furrow; CREATE EXTENSION pg_furrow VERSION '0.1.0'; {JOBS}")
    assert "UPDATE" in site.tool("convert", "-t", "jobs", "--tablets", 8, status=2).stderr
    site.tool("convert", "-t", "jobs", "--plain")
    assert (tablets(site, "jobs"), checksum(site.db, "jobs")[0]) == (0, ROWS)


def test_through_a_pooler(site):
    site.db.execute(ACCOUNTS)
    with pgbouncer(site.cluster) as port:
        site.tool(*CONVERT, "--tablets", 2, "-h", "127.0.0.1", "-p", port, "--slices", 8)
    assert (tablets(site), checksum(site.db, "accounts")[0]) == (2, ROWS)


def test_a_subscriber_notices_nothing(server):
    with (
        CheckedCluster(server) as publisher,
        Site(publisher.create(PUBLISHER)) as source,
        CheckedCluster(server) as subscriber,
        Site(subscriber.create(SUBSCRIBER)) as copy,
    ):
        source.db.execute(ACCOUNTS)
        copy.db.execute("CREATE TABLE accounts (id bigint PRIMARY KEY, balance int)")
        published = "(SELECT id, balance FROM accounts WHERE id > 5)"
        with replicating(source, copy, "TABLE accounts (id, balance) WHERE (id > 5)"):
            for layout in (["--tablets", 4], ["--plain"]):
                with while_mirroring(source, *CONVERT, *layout):
                    source.db.execute("UPDATE accounts SET balance = balance + 1 WHERE id < 99")
                source.db.execute("UPDATE accounts SET balance = balance + 1 WHERE id < 99")
                await_same(source, copy, published)
            assert checksum(copy.db, "accounts")[0] == ROWS - 5
            assert "subscription" in copy.tool(*CONVERT, "--tablets", 2, status=2).stderr
