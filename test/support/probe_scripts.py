"""The ways in which a client can run the queries of probe_queries.py, and the settings for them."""

from dataclasses import dataclass, field

from probe_queries import Generator
from probe_tables import ROWS, WRITTEN, change
from queries import PARALLEL

# How often each is turned off. Bitmap scans stay on, so that every lookup can use an index.
SWITCHES = {
    "enable_hashjoin": 0.4,
    "enable_mergejoin": 0.5,
    "enable_nestloop": 0.06,
    "enable_memoize": 0.4,
    "enable_material": 0.3,
    "enable_hashagg": 0.2,
    "enable_sort": 0.1,
    "enable_seqscan": 0.1,
    "enable_indexscan": 0.15,
    "enable_indexonlyscan": 0.1,
    "enable_partition_pruning": 0.05,
}

# Each changes the value of some expression, or how far ahead prefetch may go. RESET leaves
# prefetch off in the connection that has it off.
SETTING_CHANGES = [
    "SET LOCAL probes.shift = 11",
    "SET LOCAL probes.shift = 'bad'",
    "SET LOCAL TimeZone = 'Asia/Tokyo'",
    "SET LOCAL DateStyle = 'German'",
    "SET LOCAL work_mem = '64kB'",
    "SET LOCAL furrow.prefetch_depth = 2",
    "SET LOCAL furrow.prefetch = off",
    "RESET furrow.prefetch",
]


@dataclass
class Script:
    """Two connections run the opening, and then each in turn runs the body and rolls back.

    Writes change the size of tables, and with it the plans. So where anything is written, the
    opening makes the plan.
    """

    settings: dict
    explain: list[str]  # statements that show the plan, after the opening
    body: list[str]
    opening: list[str] = field(default_factory=list)
    isolation: str = "REPEATABLE READ"
    meanwhile: str | None = None  # run by a third connection after the openings
    locks_in: str | None = None  # a table whose locked or changed rows are compared
    ordered: bool = True
    query: str | None = None  # the body, if that is just a query which reads

    def begin(self):
        settings = [f"SET LOCAL {name} = '{value}'" for name, value in self.settings.items()]
        return [f"BEGIN ISOLATION LEVEL {self.isolation}", *settings, *self.opening]

    def run(self):
        return ["SELECT pg_current_xact_id() IS NULL", *self.body] if self.locks_in else self.body

    def end(self):
        """A row keeps the ID of its locker in xmax after a rollback, and that is the latest ID."""
        locked = f"SELECT id FROM {self.locks_in} WHERE age(xmax) = 1 ORDER BY id"
        return ["ROLLBACK", "CLOSE ALL", "DEALLOCATE ALL", *([locked] if self.locks_in else [])]

    def __str__(self):
        meanwhile = [f"-- In another connection: {self.meanwhile}"] if self.meanwhile else []
        return "".join(f"{line};\n" for line in self.begin() + meanwhile + self.run() + self.end())


def settings_for(rng):
    settings = {name: "off" for name, share in SWITCHES.items() if rng.random() < share}
    if rng.random() < 0.1:
        settings |= {"enable_partitionwise_join": "on", "enable_partitionwise_aggregate": "on"}
    return settings | {
        "join_collapse_limit": rng.choice([1, 1, 8]),
        "work_mem": rng.choice(["64kB", "4MB"]),
        "furrow.prefetch_depth": rng.choice([1, 2, 7, 128, 128, 1024]),
    }


def generator_for(rng):
    """Many scripts are free of what may keep prefetch from starting."""
    return Generator(rng, rng.choice([0, 0, 0.05, 0.2]), rng.choice([0, 0, 0.05, 0.1, 0.3]))


def whole_query(generator):
    room, depth = generator.pick(40, 80, 80, 160), generator.pick(1, 1, 1, 2, 2, 3)
    query = generator.probing(room, depth)
    r = generator.alias("r")
    if generator.chance(0.2):
        return f"SELECT * FROM ({query}) {r} {generator.limit(generator.pick(1, 5, 20))}"
    if generator.chance(0.1):
        return f"SELECT * FROM ({query}) {r} ORDER BY y, t"
    return query


def explain(statement, option="COSTS OFF"):
    return [f"EXPLAIN ({option}) {statement}"]


def plain(rng):
    generator, settings = generator_for(rng), settings_for(rng)
    if rng.random() < 0.1:
        # A stable value lets partitions be pruned when the executor starts.
        generator.parameters.append("current_setting('probes.shift')::int")
    query = whole_query(generator)
    if rng.random() < 0.1:
        # A Gather that gets no workers returns its rows in one order.
        settings |= {**PARALLEL, "max_parallel_workers": 0}
    return Script(settings, explain(query, "ANALYZE"), [query], query=query)


def parallel(rng):
    """Which row fails first is left to chance here, so none does."""
    query = whole_query(Generator(rng, any_order=True))
    settings = {**settings_for(rng), **PARALLEL}
    settings["parallel_leader_participation"] = rng.choice(["on", "off"])
    settings["enable_parallel_hash"] = rng.choice(["on", "off"])
    return Script(settings, explain(query), [query], ordered=False)


def executing(rng, statement, runs):
    """Runs one generic plan with several arguments."""
    executes = [f"EXECUTE s({rng.randint(0, ROWS)})" for _ in range(runs)]
    settings = {**settings_for(rng), "plan_cache_mode": "force_generic_plan"}
    opening = [f"PREPARE s(int) AS {statement}", *explain(executes[0])]
    return Script(settings, explain(executes[0]), executes, opening)


def prepared(rng):
    generator = generator_for(rng)
    generator.parameters.append("$1")
    return executing(rng, whole_query(generator), 2)


def in_trigger(rng):
    generator = generator_for(rng)
    generator.transition_table = "arrived"
    query = generator.probing(40, rng.choice([1, 2]))
    insert = (
        f"INSERT INTO inbox SELECT n * {rng.randint(1, 99)} % {ROWS}, n, n::text "
        "FROM generate_series(1, 25) n"
    )

    def running(statement):
        return [f"SET LOCAL probes.query = $query${statement}$query$", insert]

    return Script(settings_for(rng), running(*explain(query)), running(query))


def fetches(rng, scroll=False, between=()):
    """Reads the cursor by fits and starts, with some of the statements `between`."""
    moves = ["FETCH 1", "FETCH 2", "FETCH 5", "FETCH 17", "MOVE 3"]
    if scroll:
        moves += ["FETCH BACKWARD 1", "FETCH BACKWARD 6", "FETCH ABSOLUTE 4", "FETCH RELATIVE 0"]
    statements = []
    for _ in range(rng.randint(2, 7)):
        statements.append(f"{rng.choice(moves)} FROM c")
        if between and rng.random() < 0.5:
            statements.append(rng.choice(between))
    last = ["FETCH ALL", "FETCH ALL", "FETCH 1", *(["FETCH BACKWARD ALL"] if scroll else [])]
    return [*statements, f"{rng.choice(last)} FROM c"]


def declaring(rng, kind, query, body):
    declare = f"DECLARE c {kind} FOR {query}"
    settings = {**settings_for(rng), "cursor_tuple_fraction": rng.choice([0.1, 1])}
    return Script(settings, explain(declare), body, [declare])


def cursor(rng):
    """Writes nothing, and has its plan and its snapshot from the opening."""
    kind = rng.choice(["CURSOR", "NO SCROLL CURSOR", "SCROLL CURSOR"])
    body = fetches(rng, kind == "SCROLL CURSOR", rng.choice([(), SETTING_CHANGES]))
    return declaring(rng, kind, whole_query(generator_for(rng)), body)


def held_cursor(rng):
    scroll = rng.random() < 0.5
    body = [*fetches(rng, scroll)[: rng.randint(0, 2)], "COMMIT", *fetches(rng, scroll), "BEGIN"]
    kind = f"{'' if scroll else 'NO '}SCROLL CURSOR WITH HOLD"
    return declaring(rng, kind, whole_query(generator_for(rng)), body)


def cursor_over_own_writes(rng):
    changes = [change(rng, table, rng.randint(0, ROWS), 90) for table in rng.sample(WRITTEN, 2)]
    body = fetches(rng, between=changes)
    return declaring(rng, "CURSOR", whole_query(generator_for(rng)), body)


def scan_with_subqueries(generator, table, low):
    """A query whose top node is the scan of a table "o". It may be an index-only scan."""
    keys = generator.pick(["o.id"], ["o.id", "o.a"])
    where = f"o.id BETWEEN {low} AND {low + 50}"
    if generator.chance(0.4):
        where += f" AND ({generator.test(keys)} OR {generator.subquery_test(2, 0, keys)})"
    value = generator.scalar(2, generator.pick(0, 1), keys)
    return f"SELECT o.id, {value} FROM {table} o WHERE {where}"


def scrolled_scan(rng):
    """A join's rows would be stored for going backward. These are worked out again."""
    generator = generator_for(rng)
    query = scan_with_subqueries(generator, generator.table(), rng.randint(0, ROWS))
    query += rng.choice(["", " ORDER BY o.id DESC", " ORDER BY o.h"])
    return declaring(rng, "SCROLL CURSOR", query, fetches(rng, True, SETTING_CHANGES))


def locking_query(generator, table, low):
    """A query that locks rows of the table, on the outer side or the inner side of its lookups."""
    lock = f"FOR {generator.pick('UPDATE', 'UPDATE', 'NO KEY UPDATE', 'SHARE')} OF o"
    if generator.chance(0.3):
        return f"{scan_with_subqueries(generator, table, low)} {lock}"
    if generator.chance(0.5):
        inner = generator.lateral_query(2, generator.pick(0, 1), ["o.id", "o.a"])
        return (
            f"SELECT o.id, o.added, s.* FROM {table} o {generator.pick('JOIN', 'LEFT JOIN')} "
            f"LATERAL ({inner}) s ON true WHERE o.id BETWEEN {low} AND {low + 50}"
            f"{generator.table_filter('o')} {lock}"
        )
    outer, r, keys = generator.source(30, 2, None)
    match, _ = generator.match(table, "o", 2, keys)
    return f"SELECT o.id, o.added, {r}.* FROM {outer} JOIN {table} o ON {match} {lock}"


def locking(rng):
    """Rows that have changed since the opening are checked again, or give an error."""
    table, low = rng.choice(WRITTEN), rng.randint(0, ROWS - 50)
    query = locking_query(generator_for(rng), table, low)
    if rng.random() < 0.3:
        script = executing(rng, f"{query} LIMIT {rng.choice([1, 7, 'ALL'])}", 1)
    else:
        script = declaring(rng, "CURSOR", query, fetches(rng))
        if rng.random() < 0.6:
            script.meanwhile = change(rng, rng.choice([table, table, "churned"]), low + 10, 150)
            script.isolation = rng.choice(["READ COMMITTED"] * 3 + ["REPEATABLE READ"])
    script.locks_in = table
    return script


def current_of(rng):
    generator, low = generator_for(rng), rng.randint(0, ROWS - 50)
    table = generator.pick("churned", *WRITTEN)
    query = generator.pick(scan_with_subqueries, scan_with_subqueries, locking_query)
    changes = [
        f"UPDATE {table} SET added = 0 WHERE CURRENT OF c RETURNING id",
        f"DELETE FROM {table} WHERE CURRENT OF c RETURNING id",
    ]
    body = []
    for _ in range(5):
        body += [f"FETCH {rng.choice([1, 2, 6])} FROM c", rng.choice(changes)]
    script = declaring(rng, "CURSOR", query(generator, table, low), body)
    if table == "churned":
        # PostgreSQL misses the current row of an index-only scan if that is in a pruned HOT chain
        # on an all-visible page. The first connection's writes would clear the mark for the second.
        script.meanwhile = f"BEGIN; DELETE FROM churned WHERE id - {low} BETWEEN 0 AND 50; ROLLBACK"
    script.locks_in = table
    return script


def modifying(rng):
    generator, table = generator_for(rng), rng.choice(WRITTEN)
    generator.parameters.append("$1")
    keys, others = ["o.id", "o.a"], None
    if rng.random() < 0.4:
        others, _, outer_keys = generator.source(25, 2, None)
        where, _ = generator.match(table, "o", 2, outer_keys)
    else:
        where = f"o.id BETWEEN $1 AND $1 + 30 AND {generator.subquery_test(2, 1, keys)}"
    returning = f"RETURNING o.id, o.a, {rng.choice(['o.added', generator.scalar(2, 0, keys)])}"
    if rng.random() < 0.6:
        assignment = f"{rng.choice(['a', 'added'])} = {generator.scalar(2, 0, keys)}"
        statement = f"UPDATE {table} o SET {assignment}{f' FROM {others}' if others else ''}"
    else:
        statement = f"DELETE FROM {table} o{f' USING {others}' if others else ''}"

    # A second run would read the new rows, whose places differ from one connection to the other.
    script = executing(rng, f"{statement} WHERE {where} {returning}", 1)
    script.locks_in = table
    return script


WEIGHTS = {
    plain: 46,
    cursor: 15,
    prepared: 6,
    locking: 8,
    modifying: 6,
    current_of: 4,
    scrolled_scan: 4,
    held_cursor: 3,
    cursor_over_own_writes: 3,
    in_trigger: 3,
    parallel: 4,
}


def any_script(rng):
    [make] = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
    return make(rng)


def reading_script(rng):
    """A script whose outcome no other connection's writes can change after its opening."""
    return rng.choice([cursor, cursor, cursor, scrolled_scan])(rng)
