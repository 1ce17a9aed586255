"""A seeded generator of queries that look rows up in indexes, once for each row of something else.

Every query has the columns x and y, which are integers that can serve as keys, and the text t. So
any query can be the input of any other, and they are composed recursively:

    driver    reads rows without needing a key: a scan of a table, a function, VALUES
    lookup    finds the rows of a table for a key of an enclosing query, through an index
    probing   gives each row of a query to a correlated one: a join, a subquery, a recursion
    shaping   sorts, groups, limits or combines queries

Two arguments bound the work. `depth` is how many more levels may be nested. `room` is roughly how
many rows may be handled in one run; what runs a query for each row of another divides its room
between the two. A query that is given `keys` runs for each row, so it has only lookups as leaves.
The planner may still prefer to read a whole table for each row, which is why the tables are small.
"""

from itertools import count

from probe_tables import GROUPS, MARKINGS, PARTITIONED, ROWS

# How much more often an expression fails or counts in a node whose rows may be taken early.
DRIVER_ODDS = 20

# A driver with fewer rows would end before reading ahead has got going.
LEAST_DRIVER_ROOM = 24


class Generator:
    """Makes the queries of one script. The methods that return SQL each make a new choice."""

    def __init__(self, rng, failing=0.0, counting=0.0, any_order=False):
        """`failing` and `counting` are the odds that a value gets such an expression.

        With `any_order`, the set of rows does not depend on the order in which scans return them.
        """
        self.rng = rng
        self.failing = failing
        self.counting = counting
        self.any_order = any_order
        self.parameters = []  # integers that are constant during a run of the current query
        self.transition_table = None
        self._numbers = count(1)

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, *choices):
        return self.rng.choice(choices)

    def alias(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def table(self):
        return self.pick(*["fixed"] * 4, *["churned"] * 3, *PARTITIONED)

    def split(self, room):
        """Divides room between an outer side and what is run for each of its rows."""
        each = self.rng.choice([n for n in (1, 2, 4, 4, 8) if n == 1 or n * 2 <= room])
        return max(room // each, 1), each

    # Expressions

    def value(self, column, volatile=True, odds=1):
        """An integer made from a column. An index cannot be searched for a volatile one."""
        marking = self.rng.choice([name for name in MARKINGS if volatile or name != "volatile"])
        [kind] = self.rng.choices(
            ["counting", "failing", "plain"],
            [self.counting * odds, self.failing * odds, 1],
        )
        if kind == "counting":
            return f"counted_{marking}({next(self._numbers)}, {column})"
        if kind == "failing":
            return self.failure(column, marking)
        if self.chance(0.7):
            return column
        return self.pick(
            f"({column} * 7 % {ROWS} + 1)",
            f"abs({column} - {self.rng.choice(self.parameters or [900])})",
            f"coalesce(nullif({column}, 5), 9)",
            f"CASE WHEN {column} % 5 > 0 THEN {column} END",
            f"({column} / 1.5)::int",
            f"({column} + (SELECT 3))",
            f"({column} + current_setting('probes.shift')::int)",
            f"({column} + extract(hour FROM to_timestamp({column}))::int)",
            f"(date '2020-03-01' + {column} - date '2020-02-20')",
            f"(jsonb_build_array({column}) ->> 0)::int",
        )

    def failure(self, column, marking):
        """The column's value, or an error for one value in so many."""
        divisor = self.pick(11, 37, 37, 101, 307)
        remainder = self.rng.randrange(divisor)
        distance = f"({column} % {divisor} - {remainder})"
        return self.pick(
            f"({column} + 0 / {distance})",
            f"({column}::text || CASE {distance} WHEN 0 THEN '?' ELSE '' END)::int",
            f"({column} + (32768 - abs({distance}))::int2 / 32768)",
            f"failing_{marking}({column}, {divisor}, {remainder})",
        )

    def test(self, keys, odds=1):
        """A condition that most rows pass, and that no index can serve."""
        value = self.value(self.rng.choice(keys), odds=odds)
        return self.pick(
            f"{value} % {self.pick(3, 5, 10)} <> 1",
            f"{value} + 0 > {self.rng.randint(0, ROWS // 4)}",
            f"({value} % 7 = 0) IS NOT TRUE",
            f"{value}::text LIKE '%1%'",
        )

    def table_filter(self, m):
        """Nothing, or conditions to follow another on the table with this alias."""
        tests = [
            f"{m}.word LIKE '%1%'",
            f"{m}.word !~ '[27]$'",
            f"{m}.day + 30 > date '2021-01-01'",
            f"{m}.day + interval '1 month' < timestamptz '2024-06-01 00:00+00'",
            f"""{m}.doc @> '{{"odd": true}}'""",
            f"({m}.doc ->> 'to')::int > 300",
            f"{m}.note NOT LIKE '%77%'",
            f"{m}.note IS NOT NULL",
            f"{m}.added = 7",
            f"{m}.h <> {m}.f",
            f"{m}.tableoid::int8 > 0 AND {m}.ctid::text LIKE '%1%'",
            *(self.test([f"{m}.id", f"{m}.a"]) for _ in range(7)),
        ]
        return "".join(f" AND {test}" for test in self.rng.sample(tests, self.pick(0, 0, 1, 1, 2)))

    def table_columns(self, m, covered=None, odds=1):
        """Columns x, y and t. `covered` is one that would allow an index-only scan."""
        if covered and self.chance(0.3):
            x = self.value(f"{m}.{covered}", odds=odds)
            return f"{x} AS x, {m}.{covered} AS y, ''::text AS t"
        x = self.pick(f"{m}.id", f"{m}.a", f"{m}.a", f"{m}.b::int")
        y = self.pick(f"{m}.g", f"{m}.id", f"({m}.h + {m}.added)", f"({m}.doc ->> 'to')::int")
        t = self.pick(
            *[f"{m}.word"] * 3,
            f"{m}.note",
            f"left({m}.note, 9)",
            f"{m}.day::text",
            f"concat({m}.tableoid::regclass, {m}.ctid, {m}.xmin)",
        )
        return f"{self.value(x, odds=odds)} AS x, {y} AS y, {t} AS t"

    def scalar(self, room, depth, keys):
        """An integer that takes one or more subqueries to work out."""
        s = self.alias("s")
        if self.chance(0.25):
            key, first = self.rng.choice(keys), self.scalar(max(room // 2, 1), 0, keys)
            second = self.scalar(max(room // 2, 1), depth, keys)
            return self.pick(
                f"CASE WHEN {self.test(keys)} THEN {first} ELSE {second} END",
                f"CASE WHEN {key} % 3 = 0 THEN {second} END",
                f"coalesce({first}, {second})",
                f"({first} + {second}) / 2",
            )
        if self.chance(0.15):
            # The lookup's key is the result of an InitPlan, which may be volatile.
            key = f"(SELECT {self.value(self.rng.choice(keys))})"
            key = self.pick(key, self.scalar(1, 0, keys))
            return f"(SELECT max({s}.a) FROM {self.table()} {s} WHERE {s}.id = {key})"
        rows = f"({self.query(room, depth, keys)}) {s}"
        choices = [
            f"(SELECT {s}.x FROM {rows} {self.limit(1, f'{s}.x')})",
            f"(SELECT {s}.y FROM {rows} ORDER BY 1 DESC LIMIT 1)",
            f"(SELECT {self.pick('min', 'max', 'count')}({s}.x)::int FROM {rows})",
            f"(ARRAY(SELECT {s}.x FROM {rows} ORDER BY 1))[1]",
        ]
        if self.failing or (room == 1 and depth == 0 and not self.any_order):
            choices.append(f"(SELECT {s}.x FROM {rows})")  # fails if there are two
        return self.rng.choice(choices)

    def subquery_test(self, room, depth, keys):
        """A condition with a subquery. The planner turns some into semi or anti joins."""
        s, key = self.alias("s"), self.rng.choice(keys)
        if self.chance(0.3):
            return f"{self.scalar(room, depth, keys)} % 4 <> 1"
        if self.chance(0.5):
            table = self.table()
            rows = f"{table} {s} WHERE {self.match(table, s, room, keys)[0]}{self.table_filter(s)}"
            column, absent = f"{s}.id", f"{rows} AND {s}.k < 3"
        else:
            rows, column = f"({self.query(room, depth, keys)}) {s}", f"{s}.x"
            absent = f"{rows} WHERE {s}.x % 2 = 0"
        test = self.pick(
            *[f"EXISTS (SELECT FROM {rows})", f"NOT EXISTS (SELECT FROM {absent})"] * 2,
            f"{key} % 2 IN (SELECT {column} % 2 FROM {rows})",
            f"{key} NOT IN (SELECT {column} FROM {rows})",
            f"{key} IN (SELECT {s}.{self.pick('id', 'a')} FROM {self.table()} {s})",
        )
        return f"({self.test(keys)} OR {test})" if self.chance(0.2) else test

    def limit(self, rows, columns="1, 2, 3"):
        order = f"ORDER BY {columns} " if self.any_order else ""
        return f"{order}LIMIT {rows}{self.pick('', '', '', ' OFFSET 1')}"

    # Leaves

    def match(self, table, m, room, keys):
        """A condition that an index of the table serves, and the integer that the index covers."""
        key, other = (self.value(self.rng.choice(keys), volatile=False) for _ in range(2))
        group, near = f"{key} % {GROUPS}", f"BETWEEN {key} AND {key} + 80"

        # Each with the number of rows that it finds.
        matches = [
            *[(1, f"{m}.id = {key}", "id")] * 2,
            (1, f"{m}.a = {key}", "a"),
            (1, f"{m}.id = {key}::int8", "id"),
            (1, f"{m}.g = {group} AND {m}.k = {other} % 6", "g"),
            (2, f"{m}.g = {group} AND {m}.k {self.pick('<', '>=')} 3", "g"),
            (2, f"({m}.id = {key} OR {m}.a = {other})", None),
            (2, f"{m}.id = ANY (ARRAY[{key}, NULL, {other} + 700])", "id"),
            (2, f"{m}.g = {group} AND {m}.k IN (0, 2, 5)", "g"),
            (4, f"{m}.g = {group}", "g"),
            (4, f"{m}.a IN ({key}, {other}, 12, 1500)", "a"),
            (4, f"{m}.id > {key} AND {m}.id <= {key} + 4", "id"),
            (4, f"{m}.g BETWEEN {group} AND {group} + 9 AND {m}.a - 0 < 200", None),
            *[(4, f"{m}.id {near} AND {m}.a {near}", None)] * 2,
            (8, f"{m}.a BETWEEN {key} - 7 AND {key}", "a"),
        ]
        if table not in PARTITIONED:
            matches += [
                (1, f"{m}.b = {key}", None),
                (1, f"{m}.word = 'w' || {key}::text", None),
                (1, f"{m}.amount = {key}", None),
                (1, f"{m}.day = date '2020-01-01' + {key}", None),
                (1, f"{m}.day = timestamp '2020-01-01' + {key} * interval '1 day'", None),
                (1, f"{m}.id * 3 % {ROWS} = {key}", None),
                (1, f"{m}.f = {group} AND {m}.k = {other} % 6", "f"),
                (2, f"{m}.f = {group} AND {m}.k > 2", "f"),
                (2, f"{m}.word = ANY (ARRAY['w' || {key}::text, 'w77'])", None),
                (4, f"{m}.f = {group}", "f"),
                (4, f"{m}.b < {key} AND {m}.b >= {key} - 4", None),
                (8, f"{m}.f IN ({group}, {other} % 77)", "f"),
            ]
        if table == "fixed":
            matches += [(2, f"{m}.h = {key} % 1000", None)] * 3
        return self.rng.choice([match for rows, *match in matches if rows <= room])

    def lookup(self, room, keys):
        table, m = self.table(), self.alias("m")
        if self.chance(0.75):
            match, covered = self.match(table, m, room, keys)
            where = f"{match}{self.table_filter(m) if self.chance(0.6) else ''}"
            return f"SELECT {self.table_columns(m, covered)} FROM {table} {m} WHERE {where}"

        # The range bounds the work even if the plan sorts it.
        key, column = self.value(self.rng.choice(keys), volatile=False), self.pick("id", "a")
        rows = f"FROM {table} {m} WHERE {m}.{column} BETWEEN {key} AND {key} + {4 + room}"
        if self.chance(0.3):
            extreme = f"{self.pick('min', 'max')}({m}.{column})"
            return f"SELECT {extreme} AS x, {extreme} AS y, ''::text AS t {rows}"
        order = f"{m}.{column} {self.pick('ASC', 'DESC')}{f', {m}.id' if self.any_order else ''}"
        limit = f"LIMIT {self.rng.randint(1, room)} OFFSET {self.pick(0, 0, 2)}"
        return f"SELECT {self.table_columns(m, column)} {rows} ORDER BY {order} {limit}"

    def start(self, room):
        """Where a range begins. It may move from one run to the next."""
        low = self.rng.randint(0, ROWS - room)
        if self.parameters and self.chance(0.6):
            return f"({low} + {self.rng.choice(self.parameters)} % 50)"
        return str(low)

    def restriction(self, table, m, room):
        """A condition that leaves about `room` rows, and the integer that its index covers."""
        low = self.start(room)
        between = f"BETWEEN {low} AND {low} + {room}"
        step = max(ROWS // room, 2)
        choices = [
            *[(f"{m}.id {between}", "id")] * 2,
            (f"{m}.a {between}", "a"),
            (f"{m}.g BETWEEN {low} / 4 AND ({low} + {room}) / 4", "g"),
            (f"({m}.id BETWEEN {low} AND {low} + {room // 2} OR {m}.a < {room // 2})", None),
            (f"{m}.id % {step} = {low} % {step}", None),
            (f"{m}.h < {room // 2 + 1}", None),
        ]
        if table not in PARTITIONED:
            tids = (f'"({self.rng.randrange(50)},{self.rng.randint(1, 16)})"' for _ in range(room))
            page = self.rng.randrange(40)
            choices += [
                (f"{m}.ctid = ANY ('{{{','.join(tids)}}}')", None),
                (f"{m}.ctid > '({page},0)' AND {m}.ctid < '({page + room // 20},12)'", None),
                (f"furrow.hash_code({m}.f) < {65536 * room // ROWS}", "f"),
            ]
        if table == "fixed":
            side = round(100 * (room / ROWS) ** 0.5)
            choices += [
                *[(f"{m}.place {between}", None)] * 2,
                (f"{m}.p <@ circle(point({low} % 60 + 20, 50), {side / 2})", None),
            ]
        return self.rng.choice(choices)

    def driver(self, room):
        room = max(room, LEAST_DRIVER_ROOM)
        m, low = self.alias("d"), self.start(room)
        if self.transition_table:
            source, self.transition_table = f"{self.transition_table} {m}", None
            return (
                f"SELECT {self.columns(m)} FROM {source} WHERE {self.test([f'{m}.x'], DRIVER_ODDS)}"
            )
        if self.chance(0.25):
            return self.listed_rows(room, m, low)
        if self.chance(0.1):
            return self.spilling(room)
        if self.chance(0.06):
            nearest = f"ORDER BY {m}.p <-> point({low} % 100, 50) LIMIT {room}"
            return f"SELECT {self.table_columns(m)} FROM fixed {m} {nearest}"
        table = self.table()
        restriction, covered = self.restriction(table, m, room)
        where = f"{restriction}{self.table_filter(m)}"
        if self.chance(0.6):
            test = self.test([f"{m}.{covered or 'a'}"], DRIVER_ODDS)
            where += f" AND {test}"
        order = ""
        if covered and self.chance(0.3):
            order = f" ORDER BY {m}.{covered} {self.pick('ASC', 'DESC')}"
        rows = f"FROM {table} {m} WHERE {where}{order}"
        if self.chance(0.3):
            # The fence makes the scan work out the columns, rather than a join above it.
            return f"SELECT {self.table_columns(m, covered, DRIVER_ODDS)} {rows} OFFSET 0"
        return f"SELECT {self.table_columns(m, covered)} {rows}"

    def listed_rows(self, room, m, low):
        """Rows that come from no table."""
        numbers = [str(self.rng.randint(1, ROWS)) for _ in range(min(room, 40))]
        numbers[1:] = [self.pick("NULL", low) if self.chance(0.2) else n for n in numbers[1:]]
        step = self.pick(1, 7)
        source = self.pick(
            f"generate_series({low}, {low} + {room * step}, {step}) {m} (n)",
            f"unnest(ARRAY[{', '.join(numbers)}]) WITH ORDINALITY {m} (n)",
            f"(VALUES ({'), ('.join(numbers)}), ({self.value(low)})) {m} (n)",
        )
        where = f" WHERE {self.test([f'{m}.n'], DRIVER_ODDS)}" if self.chance(0.5) else ""
        columns = f"{self.value(f'{m}.n')} AS x, {m}.n / 3 AS y, {m}.n::text AS t"
        return f"SELECT {columns} FROM {source}{where}"

    def spilling(self, room):
        """Sorts or groups more than fits in the least work_mem, and keeps a part."""
        m, s = self.alias("d"), self.alias("s")
        rows = f"FROM {self.pick('fixed', 'churned')} {m} WHERE {m}.h < 700"
        step = ROWS // room

        # An xid can be hashed but not sorted.
        group = self.pick(f"{m}.a + 0", f"{m}.a::text::xid", f"{m}.a::text::xid")
        return self.pick(
            f"SELECT min({m}.a) AS x, max({m}.g) AS y, min({m}.word) AS t {rows} "
            f"GROUP BY {group} HAVING min({m}.id) % {step} = 0",
            f"SELECT {s}.* FROM (SELECT {m}.a AS x, {m}.id AS y, {m}.doc::text AS t {rows} "
            f"ORDER BY {m}.h + 0, {m}.id OFFSET 0) {s} WHERE {s}.y % {step} = 0",
        )

    # Composition

    def query(self, room, depth, keys=None):
        if depth <= 0:
            return self.lookup(room, keys) if keys else self.driver(room)
        form = self.probing if self.chance(0.45) else self.shaping
        return form(room, depth, keys)

    def source(self, room, depth, keys):
        """An item for FROM, its alias and its keys."""
        r = self.alias("r")
        rows = self.query(room, self.rng.randint(0, max(depth - 1, 0)), keys)
        return f"({rows}) {r}", r, [f"{r}.x", f"{r}.x", f"{r}.y"]

    def lateral_query(self, room, depth, keys):
        """Fences off all but a lookup. Pulled up, its tables might be joined without their keys."""
        query = self.query(room, depth, keys)
        return f"SELECT * FROM ({query}) {self.alias('s')} OFFSET 0" if depth > 0 else query

    def inner_depth(self, depth):
        return min(self.pick(0, 0, 1, 1, 2), depth - 1)

    def columns(self, *aliases):
        x, y, t = aliases[-1], aliases[0], self.rng.choice(aliases)
        return f"{self.value(f'{x}.x')} AS x, {y}.{self.pick('x', 'y')} AS y, {t}.t"

    def probing(self, room, depth, keys=None):
        forms = [self.join, self.lateral, self.subqueries] * 3 + [self.recursion, self.expansion]
        if not keys:
            forms += [self.shared_cte, self.unkeyed_join, self.unkeyed_join]
            forms += [self.rescanned] * 3 if room >= 30 else []
        return self.rng.choice(forms)(room, depth, keys)

    def join(self, room, depth, keys):
        """One or more tables, each joined to the outer side or to the table before it."""
        outer_room, each = self.split(room)
        joined, r, own = self.source(outer_room, depth, keys)
        for rows in [each, 1, 1][: self.pick(1, 1, 2, 3)]:
            table, m = self.table(), self.alias("m")
            match, covered = self.match(table, m, rows, own)
            joined += f" {self.pick('JOIN', 'LEFT JOIN')} {table} {m} ON {match}"
            joined += self.table_filter(m) if self.chance(0.4) else ""
            own = self.pick(own, [f"{m}.a"], [*own, f"{m}.id"])
        where = f" WHERE {self.test([*own, f'{r}.y'])}" if self.chance(0.2) else ""
        mixed = f"{self.value(f'{m}.a')} AS x, {r}.x AS y, {r}.t"
        return f"SELECT {self.pick(mixed, self.table_columns(m, covered))} FROM {joined}{where}"

    def lateral(self, room, depth, keys):
        outer_room, each = self.split(room)
        outer, r, own = self.source(outer_room, depth, keys)
        s = self.alias("s")
        inner = self.lateral_query(each, self.inner_depth(depth), own + (keys or []))
        on = self.pick("true", "true", self.test([f"{r}.x", f"{s}.x"]))
        join = f"{self.pick('JOIN', 'LEFT JOIN')} LATERAL ({inner}) {s} ON {on}"
        return f"SELECT {self.columns(r, s)} FROM {outer} {join}"

    def subqueries(self, room, depth, keys):
        """Subqueries in the target list, in the filter, or in both."""
        outer_room, each = self.split(room)
        outer, r, own = self.source(outer_room, depth, keys)
        x, y, tests = self.value(f"{r}.x"), f"{r}.y", []
        for place in self.rng.sample(["x", "y", "filter", "filter"], self.pick(1, 1, 2, 3)):
            arguments = each, self.inner_depth(depth), own
            if place == "filter":
                tests.append(self.subquery_test(*arguments))
            elif place == "x":
                x = self.scalar(*arguments)
            else:
                y = self.scalar(*arguments)
        if self.chance(0.3):
            tests.insert(self.rng.randint(0, len(tests)), self.test(own))
        where = f" WHERE {' AND '.join(tests)}" if tests else ""

        # Without the fence, each use of a column would get its own copy of the subquery.
        return f"SELECT {x} AS x, {y} AS y, {r}.t FROM {outer}{where} OFFSET 0"

    def recursion(self, room, depth, keys):
        w, s = self.alias("w"), self.alias("s")
        first, r, _ = self.source(max(room // 4, 1), depth, keys)
        step = f"{w}, LATERAL ({self.lookup(1, [f'{w}.x'])}) {s} WHERE {w}.level < 4"
        if self.chance(0.3):
            step += f" AND ({self.scalar(1, 0, [f'{w}.y'])}) IS DISTINCT FROM {w}.x"
        return (
            f"WITH RECURSIVE {w} AS (SELECT {r}.*, 1 AS level FROM {first} "
            f"{self.pick('UNION', 'UNION ALL')} SELECT {s}.*, {w}.level + 1 FROM {step}) "
            f"SELECT {self.columns(w)} FROM {w}"
        )

    def expansion(self, room, depth, keys):
        """Each row has a few keys, which a function returns."""
        outer, r, own = self.source(max(room // 3, 1), depth, keys)
        u, s, key = self.alias("u"), self.alias("s"), self.value(self.rng.choice(own))
        function = self.pick(
            f"unnest(ARRAY[{key}, {r}.y, NULL])",
            f"unnest(string_to_array({key} || ',5', ',')::int[])",
            f"generate_series({r}.x, {r}.x + 2)",
        )
        inner = f"LATERAL ({self.lookup(1, [f'{u}.n'])}) {s}"
        return f"SELECT {self.columns(r, s)} FROM {outer}, {function} {u} (n), {inner}"

    def rescanned(self, room, depth, keys):
        """A whole query that runs three times, and is often left before its end."""
        n, s = self.alias("n"), self.alias("s")
        self.parameters.append(f"{n}.n")
        inner = f"({self.probing(room // 3, max(depth - 1, 1))}) {s}"
        self.parameters.pop()
        rows = f"FROM {inner} WHERE ({s}.x % 5 = {n}.n) IS NOT TRUE"
        runs = f"generate_series(1, 3) {n} (n)"
        limit = self.limit(self.pick(2, f"{n}.n * 4", f"12 / {n}.n", "ALL"))
        return self.pick(
            f"SELECT {s}.* FROM {runs}, LATERAL (SELECT {s}.* {rows} {limit}) {s}",
            f"SELECT {s}.* FROM {runs}, LATERAL (SELECT {s}.* {rows} {limit}) {s}",
            f"SELECT (SELECT max({s}.x) {rows}) AS x, {n}.n AS y, ''::text AS t FROM {runs}",
            f"SELECT {n}.n AS x, 1 AS y, ''::text AS t FROM {runs} "
            f"WHERE {n}.n = 0 OR EXISTS (SELECT {rows} AND {s}.y % 7 = 0)",
        )

    def shared_cte(self, room, depth, keys):
        """A CTE that is read once, or by two scans that take turns at extending it."""
        c, r, s = self.alias("c"), self.alias("r"), self.alias("s")
        rows = self.query(max(room // 2, 1), depth - 1)
        probe = f"SELECT {self.columns(r, s)} FROM {c} {r}, "
        probe += f"LATERAL ({self.lookup(1, [f'{r}.x'])}) {s}"
        body = self.pick(
            probe,
            f"{probe} UNION ALL SELECT * FROM {c}",
            f"{probe} WHERE EXISTS (SELECT FROM {c} WHERE {c}.x = {r}.x OFFSET 0)",
        )
        return f"WITH {c} AS MATERIALIZED ({rows}) {body}"

    def unkeyed_join(self, room, depth, keys):
        """A hash or merge join of two queries, whose rows then lead to a lookup."""
        (left, a, _), (right, b, _) = (self.source(max(room // 2, 1), depth, None) for _ in "ab")
        kind, s = self.pick("", "", "LEFT ", "RIGHT ", "FULL "), self.alias("s")

        # Many rows may share a key, so the right side must have each key once.
        key = f"{b}.x % {room}"
        right = f"(SELECT {key} AS x, max({b}.y) AS y FROM {right} GROUP BY 1) {b}"
        inner = self.lookup(1, [f"{a}.x", f"{b}.y"])
        return (
            f"SELECT {self.columns(a, s)} FROM {left} {kind}JOIN {right} "
            f"ON {a}.x % {room} = {b}.x LEFT JOIN LATERAL ({inner}) {s} ON true"
        )

    def shaping(self, room, depth, keys):
        if self.chance(0.15):
            halves = (self.query(max(room // 2, 1), depth - 1, keys) for _ in range(2))
            operator = self.pick(*["UNION ALL"] * 4, "UNION", "EXCEPT")
            return f" {operator} ".join(f"({half})" for half in halves) + self.pick(
                "", "", " ORDER BY 1"
            )
        rows, r, own = self.source(room, depth, keys)
        plain = f"SELECT {self.columns(r)} FROM {rows}"
        order = self.pick(f"{r}.x", f"{r}.y DESC", f"{r}.t, {r}.x", f"{r}.x NULLS FIRST, {r}.y")
        some = self.rng.randint(room // 3 + 1, room)
        having = self.pick("", f" HAVING {self.test([f'{r}.x', f'max({r}.y)'], DRIVER_ODDS)}")
        aggregates = f"max({self.value(f'{r}.y')}) AS y, min({r}.t) AS t"
        choices = [
            f"{plain} WHERE {self.test(own)}",
            f"{plain} ORDER BY {order}",
            f"{plain} {self.limit(some)}",
            f"{plain} ORDER BY 1 DESC, 2, 3 LIMIT {some}",
            *[f"SELECT {r}.x, {aggregates} FROM {rows} GROUP BY {r}.x{having}"] * 2,
            f"SELECT count(*)::int AS x, {aggregates} FROM {rows}",
            f"SELECT DISTINCT {self.columns(r)} FROM {rows}",
            f"SELECT {r}.x, (rank() OVER (ORDER BY {order}))::int AS y, {r}.t FROM {rows}",
            f"SELECT unnest(ARRAY[{self.value(f'{r}.x')}, {r}.y]) AS x, {r}.y, {r}.t "
            f"FROM {rows} {self.limit(room)}",
        ]
        if not self.any_order:
            choices += [
                f"SELECT DISTINCT ON ({r}.y) {r}.* FROM {rows} ORDER BY {r}.y",
                f"SELECT lead({r}.x) OVER () AS x, {r}.y, {r}.t FROM {rows}",
            ]
        return self.rng.choice(choices)
