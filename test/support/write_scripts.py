"""Generated statements that write, and the tables that they write to.

Each script has one such statement, so that the order of its rows does not depend on where the
heap has put another's.
"""

from dataclasses import dataclass, field

ROWS = 1500
SPARSE = "WITH (fillfactor = 10)"

# A quiet table runs nobody's code, a noisy one reports each row, and the third has partitions.
FLAVOURS = ["quiet", "noisy", "parted"]

REPORT = """CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE NOTICE 'call % % % % % at %', TG_WHEN, TG_OP, TG_TABLE_NAME, OLD.id, NEW.id,
        (SELECT last_value FROM numbers);
    IF TG_WHEN = 'BEFORE' AND NEW.id % 17 = 0 THEN
        PERFORM set_config('TimeZone', 'Etc/GMT+' || NEW.id % 12, true);
    END IF;
    IF TG_WHEN = 'BEFORE' AND NEW.id % 29 = 0 THEN RETURN NULL; END IF;
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$"""


def _reporting(table, timings):
    return [
        f"""CREATE TRIGGER {timing}_row {timing} INSERT OR UPDATE OR DELETE ON {table}
            FOR EACH ROW EXECUTE FUNCTION report()"""
        for timing in timings
    ]


def _partitions(table):
    return [
        f"CREATE TABLE {table}_0 PARTITION OF {table} FOR VALUES FROM (0) TO (1000)",
        f"CREATE TABLE {table}_1 (gone int, LIKE {table} INCLUDING ALL)",
        f"ALTER TABLE {table}_1 DROP gone",
        f"ALTER TABLE {table} ATTACH PARTITION {table}_1 FOR VALUES FROM (1000) TO (2000)",
        f"CREATE TABLE {table}_2 PARTITION OF {table} FOR VALUES FROM (2000) TO (9000)",
    ]


def _tables(table):
    parted = table == "parted"
    return [
        f"""CREATE TABLE {table} (id int, serial bigint DEFAULT nextval('numbers'),
                uid uuid DEFAULT gen_random_uuid(), owner bigint, code text,
                amount positive DEFAULT 1, tag int CHECK (tag <> 113),
                doubled int GENERATED ALWAYS AS (tag * 2) STORED, body text)
            {"PARTITION BY RANGE (id)" if parted else "WITH (fillfactor = 80)"}""",
        *(_partitions(table) if parted else []),
        f"""INSERT INTO {table} (id, owner, code, tag, body)
            SELECT i * 2, i, 'code ' || i, i % 100, CASE i % 60 WHEN 0 THEN large(i) END
            FROM generate_series(1, {ROWS}) i ORDER BY hashint4(i)""",
        f"ALTER TABLE {table} ADD PRIMARY KEY (id) {SPARSE}",
        f"ALTER TABLE {table} ADD FOREIGN KEY (owner) REFERENCES owners DEFERRABLE",
        f"CREATE {'' if parted else 'UNIQUE'} INDEX ON {table} (code) {SPARSE}",
        f"CREATE INDEX ON {table} (uid) {SPARSE}",
        f"CREATE INDEX ON {table} USING furrow (serial) {SPARSE}",
        f"CREATE INDEX ON {table} USING hash (owner)",
        f"CREATE INDEX ON {table} ((1000 / (tag - 107)) DESC, doubled) {SPARSE} WHERE tag > 30",
        f"""CREATE TABLE {table}_parts AS SELECT i AS id, (i * 7 % {ROWS} + 1) * 2 AS link
            FROM generate_series(1, {ROWS}) i""",
        f"ALTER TABLE {table}_parts ADD PRIMARY KEY (id) {SPARSE}",
        f"CREATE INDEX ON {table}_parts (link) {SPARSE}",
        f"""ALTER TABLE {table}_parts ADD FOREIGN KEY (link) REFERENCES {table}
            ON DELETE CASCADE ON UPDATE CASCADE""",
        f"CREATE TABLE {table}_bits AS SELECT id, id AS link FROM {table}_parts WHERE id % 3 = 0",
        f"CREATE INDEX ON {table}_bits (link) {SPARSE}",
        f"""ALTER TABLE {table}_bits ADD FOREIGN KEY (link) REFERENCES {table}_parts
            ON DELETE SET NULL""",
        f"CREATE TABLE {table}_pins AS SELECT id, id AS link FROM {table}_parts WHERE id % 300 = 0",
        f"CREATE INDEX ON {table}_pins (link)",
        f"""ALTER TABLE {table}_pins ADD FOREIGN KEY (link) REFERENCES {table}_parts
            DEFERRABLE INITIALLY DEFERRED""",
    ]


SCHEMA = [
    "CREATE SEQUENCE numbers",
    "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
    REPORT,
    """CREATE FUNCTION loud(n int) RETURNS int LANGUAGE plpgsql
       AS $$ BEGIN RAISE NOTICE 'call loud %', n; RETURN n; END $$""",
    """CREATE FUNCTION large(n int) RETURNS text IMMUTABLE
       RETURN (SELECT string_agg(md5(n || '/' || k), '') FROM generate_series(1, 150) k)""",
    f"CREATE TABLE owners AS SELECT i AS id, i % 90 AS tag FROM generate_series(0, {ROWS}) i",
    f"ALTER TABLE owners ADD PRIMARY KEY (id) {SPARSE}",
    # A few rows have something wrong with them, each in another way.
    f"""CREATE TABLE inbox AS
        SELECT n, n * 7919 % {ROWS} * 2 + 2 AS old,
               CASE n % 401 WHEN 0 THEN 2 WHEN 200 THEN 9001
                   ELSE n * 7919 % {ROWS} * 2 + 1 END AS new,
               CASE n % 397 WHEN 0 THEN -1 WHEN 1 THEN NULL ELSE n * 6007 % {ROWS} END AS owner,
               CASE n % 389 WHEN 0 THEN 'code 9' ELSE 'code ' || n || ' new' END AS code,
               CASE n % 383 WHEN 0 THEN 113 WHEN 190 THEN 107 ELSE n % 100 END AS tag,
               n % 97 AS divisor
        FROM generate_series(1, {ROWS}) n""",
    "CREATE INDEX ON inbox (n)",
    *(statement for table in FLAVOURS for statement in _tables(table)),
    *_reporting("noisy", ["before", "after"]),
    *_reporting("noisy_parts", ["before", "after"]),
    *_reporting("noisy_bits", ["after"]),
    *_reporting("parted_parts", ["after"]),
    "VACUUM (FREEZE, ANALYZE)",
]

# What a column may be set to, in terms of a row "s" of the inbox.
TAGS = [
    *["s.tag"] * 4,
    "100 / s.divisor",
    "loud(s.tag)",
    "extract(hour FROM to_timestamp(s.n * 1000))",
    "length(repeat('ab', s.tag)) % 100",
    "(SELECT tag FROM owners WHERE id = s.owner)",
    "currval('numbers') % 100",
    "nextval('numbers') % 100",
]
AMOUNTS = ["1", "1", "1", "s.divisor"]
UIDS = ["gen_random_uuid()", "md5(random()::text)::uuid", "md5(s.code)::uuid"]
RETURNED = ["id, serial, tag", "id, currval('numbers')", "loud(id)", "id, length(body)"]


@dataclass
class Script:
    table: str
    statement: str
    settings: dict
    before: list = field(default_factory=list)
    is_planned: bool = True  # so that it can be prepared

    def __str__(self):
        settings = [f"SET {name} = '{value}'" for name, value in self.settings.items()]
        return ";\n".join([*settings, *self.before, self.statement])


def _source(rng):
    """Something with the inbox's columns."""
    first = rng.randrange(ROWS)
    some = f"n BETWEEN {first} AND {first + rng.choice([0, 5, 40, 40, 120])}"
    columns = "n, old, new, owner, code, tag, divisor"
    arrays = ", ".join(f"array_agg({name} ORDER BY n) AS {name}" for name in columns.split(", "))
    sets = ", ".join(f"unnest({name}) AS {name}" for name in columns.split(", "))
    values = ", ".join(
        f"""({n}, {n * 14 % 3000 + 2}, {n * 14 % 3000 + 1}, {n}, 'v' || {n} || left(now()::text, 0),
             ({n} + 0 * extract(epoch FROM now()))::int % 100, {n % 97})"""
        for n in range(first, first + 30)
    )
    return rng.choice(
        [
            *[f"(SELECT * FROM inbox WHERE {some})"] * 3,
            f"(SELECT * FROM inbox WHERE {some} ORDER BY code DESC LIMIT {rng.randrange(1, 60)})",
            f"(SELECT DISTINCT ON (old) * FROM inbox WHERE {some} ORDER BY old)",
            f"(SELECT i.* FROM inbox i JOIN owners o ON o.id = i.owner WHERE {some} AND o.tag > 9)",
            f"(SELECT {sets} FROM (SELECT {arrays} FROM inbox WHERE {some}) a)",
            f"(WITH c AS MATERIALIZED (SELECT * FROM inbox WHERE {some}) TABLE c)",
            f"(SELECT * FROM inbox WHERE {some} AND 500 / divisor > 5)",
            f"(SELECT * FROM inbox WHERE {some} AND loud(n) > 0)",
            f"(SELECT * FROM (VALUES {values}) v ({columns}))",
        ]
    )


def _returning(rng):
    return f"RETURNING {rng.choice(RETURNED)}" if rng.random() < 0.4 else ""


def _insert(rng, table):
    upserts = rng.random() < 0.35
    key = "CASE s.n % 2 WHEN 0 THEN s.old ELSE s.new END" if upserts else "s.new"
    columns = {"id": key, "owner": "s.owner", "code": "s.code", "tag": rng.choice(TAGS)}
    columns["amount"] = rng.choice(AMOUNTS)
    if rng.random() < 0.3:
        columns["uid"] = rng.choice(UIDS)
    conflict = rng.choice(
        [
            "ON CONFLICT DO NOTHING",
            "ON CONFLICT (id) DO UPDATE SET tag = excluded.tag + t.tag % 3, body = NULL",
            "ON CONFLICT (id) DO UPDATE SET serial = nextval('numbers') WHERE t.tag > 40",
            "ON CONFLICT (id) DO UPDATE SET amount = 200 / excluded.tag",
        ]
    )
    return f"""INSERT INTO {table} AS t ({", ".join(columns)})
        SELECT {", ".join(columns.values())} FROM {_source(rng)} s {conflict if upserts else ""}"""


def _assignments(rng):
    choices = {
        "tag": rng.choice(TAGS),
        "amount": rng.choice(AMOUNTS),
        "uid": rng.choice(UIDS),
        "code": "s.code",
        "owner": "s.owner",
        "id": "s.new",
        "body": "left(t.body, 10)",
        "serial": "DEFAULT",
    }
    return ", ".join(f"{name} = {choices[name]}" for name in rng.sample(list(choices), 2))


def _update(rng, table):
    if rng.random() < 0.3:
        change = rng.choice(["amount = 2", "tag = 1000 / tag", "uid = DEFAULT", "id = id + 1001"])
        first = rng.randrange(3000)
        return f"UPDATE {table} t SET {change} WHERE id BETWEEN {first} AND {first + 150}"
    return f"UPDATE {table} t SET {_assignments(rng)} FROM {_source(rng)} s WHERE t.id = s.old"


def _delete(rng, table):
    if rng.random() < 0.4:
        return f"DELETE FROM {table} t WHERE tag = {rng.randrange(100)}"
    return f"DELETE FROM {table} t USING {_source(rng)} s WHERE t.id = s.old"


def _merge(rng, table):
    return f"""MERGE INTO {table} t USING {_source(rng)} s
        ON t.id = CASE s.n % 3 WHEN 0 THEN s.new ELSE s.old END
        WHEN MATCHED AND t.tag % 5 = 0 THEN DELETE
        WHEN MATCHED AND t.tag % 5 = 1 THEN DO NOTHING
        WHEN MATCHED THEN UPDATE SET {_assignments(rng)}
        WHEN NOT MATCHED THEN INSERT (id, owner, code, tag)
            VALUES (s.new, s.owner, s.code, {rng.choice(TAGS)})"""


def _in_cte(rng, table):
    inner = rng.choice([_insert, _update, _delete])(rng, table)
    other = rng.choice([flavour for flavour in FLAVOURS if flavour != table])
    outer = rng.choice(
        [
            "TABLE c LIMIT 3",
            "SELECT id, currval('numbers') FROM c",
            f"INSERT INTO {other} (id, code, tag) SELECT id + 4000, 'moved ' || id, tag FROM c",
        ]
    )
    return f"WITH c AS ({inner} RETURNING t.id, t.tag) {outer}"


def _copy(rng, table, file):
    columns = {"id": "new", "owner": "owner", "code": "code || E'\\t\\\\\",\\n'", "tag": "tag"}
    if rng.random() < 0.5:
        columns["uid"] = "md5(code)::uuid"
    layout = rng.choice(["text", "csv", "binary"])
    if layout != "binary" and rng.random() < 0.3:
        columns["tag"] = "CASE divisor WHEN 0 THEN 'bad' ELSE tag::text END"
    columns["owner"] += "::bigint"
    first = rng.randrange(ROWS)
    rows = f"FROM inbox WHERE n BETWEEN {first} AND {first + 80} ORDER BY n"
    where = rng.choice(["", "", "WHERE tag % 4 > 0", "WHERE loud(tag) > 9"])
    return (
        f"COPY (SELECT {', '.join(columns.values())} {rows}) TO '{file}' (FORMAT {layout})",
        f"COPY {table} ({', '.join(columns)}) FROM '{file}' (FORMAT {layout}) {where}",
    )


def _one_by_one(rng, table):
    first = rng.randrange(ROWS)
    statement = rng.choice(
        [
            f"INSERT INTO {table} (id, owner, code, tag) VALUES (s.new, s.owner, s.code, s.tag)",
            f"UPDATE {table} t SET {_assignments(rng)} WHERE id = s.old",
            f"DELETE FROM {table} WHERE id = s.old",
        ]
    )
    return f"""DO $$ DECLARE s inbox; BEGIN
        FOR s IN SELECT * FROM inbox WHERE n BETWEEN {first} AND {first + 25} ORDER BY n LOOP
            BEGIN {statement};
            EXCEPTION WHEN integrity_constraint_violation THEN RAISE NOTICE '%', SQLERRM; END;
        END LOOP; END $$"""


def any_script(rng, file):
    """`file` is one that the server may write."""
    table = rng.choice(FLAVOURS)
    settings = {
        name: rng.choice(["on", "off"])
        for name in ("enable_hashjoin", "enable_mergejoin", "enable_seqscan", "enable_bitmapscan")
    }
    settings["work_mem"] = rng.choice(["4MB", "4MB", "64kB"])
    before = ["SET CONSTRAINTS ALL DEFERRED"] if rng.random() < 0.15 else []
    kind = rng.choice(
        [_insert] * 4 + [_update, _update, _delete, _merge, _in_cte, _copy, _copy, _one_by_one]
    )
    if kind is _copy:
        writing, statement = _copy(rng, table, file)
        return Script(table, statement, settings, [*before, writing], is_planned=False)
    statement = kind(rng, table)
    if kind in (_insert, _update, _delete):
        statement += " " + _returning(rng).replace("id,", "t.id,").replace(" tag", " t.tag")
    return Script(table, statement, settings, before, is_planned=kind is not _one_by_one)
