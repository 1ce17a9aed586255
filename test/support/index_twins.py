"""Generated tables with a furrow index, their twins with a B-tree, and queries for both."""

import re
from dataclasses import dataclass, field

from devtools.cluster import one

ROWS = 30000  # ANALYZE reads this many, so that the twins have the same statistics
METHODS = ("btree", "furrow")

SETUP = """
    CREATE TYPE shade AS ENUM ('a', 'b', 'c', 'd', 'e', 'f', 'g');
    CREATE DOMAIN amount AS int"""

# The times lie on both sides of a change of clocks, and none is in the hour that it skips.
SETTINGS = {"timezone": "America/New_York", "jit": "off", "max_parallel_workers_per_gather": 0}


@dataclass(frozen=True)
class Kind:
    type: str
    value: str  # of the number {}
    other_types: tuple = ()  # that it can be compared with
    most: int = ROWS  # distinct values
    collation: str = ""
    opclass: str = ""

    def declaration(self):
        return f"{self.type} {self.collation}"


DAYS = "date '2024-03-08' + {}"
KINDS = [
    Kind("int4", "{}", ("int8", "int2")),
    Kind("int8", "{} * 3", ("int4",)),
    Kind("amount", "{}"),
    Kind("float8", "{} / 4.0", ("float4",)),
    Kind("numeric", "{} / 8.0"),
    Kind("text", "to_hex({})", collation='COLLATE "C"'),
    Kind("text", "to_hex({})", opclass="text_pattern_ops"),
    Kind("varchar", "md5(({})::text)"),
    Kind("name", "rpad(to_hex({}), 60, 'x')", ("text",)),  # only a B-tree stores a short one short
    Kind("uuid", "md5(({})::text)"),
    Kind("date", DAYS, ("timestamp", "timestamptz")),
    Kind("timestamp", DAYS, ("date", "timestamptz")),
    Kind("timestamptz", DAYS, ("date", "timestamp")),
    Kind("inet", "inet '10.0.0.0' + {}"),
    Kind("int4[]", "ARRAY[{}, 1]"),
    Kind("shade", "(enum_range(NULL::shade))[{} % 7 + 1]", most=7),
    Kind("bool", "{} % 2 = 1", most=2),
]


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    distinct: int
    has_nulls: bool

    def filling(self, in_order):
        number = f"(i - 1) * {self.distinct} / {ROWS}"
        if not in_order:
            number = f"floor(random() * {self.distinct})::int"
        value = f"({self.kind.value.format(f'({number})')})::{self.kind.type}"
        return f"CASE WHEN random() > 0.1 THEN {value} END" if self.has_nulls else value


@dataclass(frozen=True)
class Schema:
    hashed: list
    sorted: list
    store_keys: bool
    in_order: bool  # the table is in the order of the first column
    by_inserts: bool  # the index is there before the rows

    @classmethod
    def generate(cls, rng):
        def column(name, counts):
            kind = rng.choice(KINDS)
            return Column(name, kind, min(rng.choice(counts), kind.most), rng.random() < 0.3)

        nhashed, nsorted = rng.choice([(1, 0), (2, 0), (1, 1), (1, 2), (1, 2), (1, 3), (2, 2)])
        keys = [2, 3, 20] if nsorted else [30, 300, ROWS]
        return cls(
            [column(f"h{i}", keys) for i in range(nhashed)],
            [column(f"s{i}", [3, 10, 100, 10000]) for i in range(nsorted)],
            *(rng.random() < share for share in (0.8, 0.3, 0.3)),
        )

    def definition(self, method):
        schema = "furrow." if method == "furrow" else ""
        columns = ", ".join(
            f"{c.name} {schema}{c.kind.opclass}" if c.kind.opclass else c.name
            for c in self.hashed + self.sorted
        )
        options = f"WITH (hash_columns = {len(self.hashed)}, store_keys = {self.store_keys})"

        # An included column makes for more pages, and keeps the B-tree from merging duplicates.
        return f"USING {method} ({columns}) INCLUDE (pad) {options if method == 'furrow' else ''}"

    def create(self, db, seed):
        """Makes the tables by_btree and by_furrow."""
        columns = self.hashed + self.sorted
        declared = ", ".join(f"{c.name} {c.kind.declaration()}" for c in columns)
        values = ", ".join(c.filling(self.in_order and c is columns[0]) for c in columns)
        for method in METHODS:
            table = f"by_{method}"
            db.execute(f"DROP TABLE IF EXISTS {table}; SELECT setseed(1.0 / {seed})")
            db.execute(f"CREATE UNLOGGED TABLE {table} (id int, {declared}, pad text)")
            steps = [
                f"CREATE INDEX {table}_key ON {table} {self.definition(method)}",
                f"""INSERT INTO {table} SELECT i, {values}, repeat('x', 60)
                    FROM generate_series(1, {ROWS}) i""",
            ]
            for step in steps if self.by_inserts else reversed(steps):
                db.execute(step)
            db.execute(f"VACUUM ANALYZE {table}")


@dataclass
class Query:
    """Every value is a parameter, so that it can run with a custom plan and with a generic one."""

    rng: object
    schema: Schema
    parameters: list = field(default_factory=list)
    conditions: list = field(default_factory=list)
    ordering: str = ""
    combinations: int = 1  # of the hashed columns' values, at most
    mixes_zones: bool = False  # a local time is compared with a timestamptz
    rows_narrow: bool = True  # no row comparison is turned round, or begins with several keys

    def __post_init__(self):
        rng, hashed, columns = self.rng, self.schema.hashed, self.schema.sorted
        one_key = rng.random() < 0.6
        self.conditions += [self._on_hashed(column, one_key) for column in hashed]
        for number, column in enumerate(columns):
            if number + 1 < len(columns) and rng.random() < 0.4:
                self.conditions.append(self._on_row(columns[number:]))
            self.conditions += [self._on_sorted(column) for _ in range(rng.choice([0, 0, 1, 1, 2]))]
        if columns and rng.random() < 0.05:
            self.conditions.append(self._on_row(hashed[-1:] + columns))
            self.rows_narrow &= one_key and not self.mixes_zones
        rng.shuffle(self.conditions)

        if one_key and columns and not any(c.kind.opclass for c in columns) and rng.random() < 0.6:
            way = rng.choice(["", " DESC"])
            with_key = rng.random() < 0.3 and not any(c.kind.opclass for c in hashed)
            keys = hashed + columns if with_key else columns
            self.ordering = "ORDER BY " + ", ".join(column.name + way for column in keys)
            self.ordering += rng.choice(["", " LIMIT 10", " LIMIT 10"])

    def text(self, method):
        names = ", ".join(f"{c.name}::text AS _{c.name}" for c in self.schema.sorted)
        shown = names if self.ordering else "id"
        where = " AND ".join(self.conditions)
        return f"SELECT {shown} FROM by_{method} WHERE {where} {self.ordering}"

    def with_constants(self, method):
        return re.sub(r"\$(\d+)", lambda n: self.parameters[int(n[1]) - 1][0], self.text(method))

    def _type_for(self, column):
        kind = column.kind
        cross = bool(kind.other_types) and self.rng.random() < 0.3
        type_ = self.rng.choice(kind.other_types) if cross else kind.type
        self.mixes_zones |= cross and type_ == "timestamptz"
        return type_

    def _literal(self, column, type_):
        if self.rng.random() < 0.01:
            return f"NULL::{type_}"
        number = self.rng.randint(0, column.distinct)
        return f"({column.kind.value.format(number)})::{column.kind.type}::{type_}"

    def _parameter(self, literal, type_):
        self.parameters.append((literal, type_))
        return f"${len(self.parameters)}"

    def _value(self, column):
        type_ = self._type_for(column)
        return self._parameter(self._literal(column, type_), type_)

    def _among(self, column, operator="="):
        type_ = self._type_for(column)
        length = self.rng.choice([2, 2, 5, 40])
        if column in self.schema.hashed:
            self.combinations *= length
        if type_.endswith("[]"):
            return f"{column.name} IN ({self._value(column)}, {self._value(column)})"
        elements = ", ".join(self._literal(column, type_) for _ in range(length))
        return (
            f"{column.name} {operator} ANY ({self._parameter(f'ARRAY[{elements}]', f'{type_}[]')})"
        )

    def _equal(self, column):
        if column.has_nulls and self.rng.random() < 0.2:
            return f"{column.name} IS NULL"
        if column.kind.type == "bool" and self.rng.random() < 0.7:
            return self.rng.choice(["{}", "NOT {}", "{} IS TRUE"]).format(column.name)
        return f"{column.name} = {self._value(column)}"

    def _on_hashed(self, column, one_key):
        # A list of arrays is an OR, which gives a plain index scan no key.
        single = one_key or self.rng.random() < 0.3 or column.kind.type.endswith("[]")
        return self._equal(column) if single else self._among(column)

    def _inequality(self, column):
        operator = self.rng.choice(["<", "<=", ">", ">="])
        return f"~{operator}~" if column.kind.opclass else operator

    def _on_sorted(self, column):
        name, number = column.name, self.rng.randint(0, column.distinct)
        choices = [
            lambda: self._equal(column),
            lambda: self._among(column),
            lambda: self._among(column),
            lambda: self._among(column, self._inequality(column)),
            lambda: f"{name} {self._inequality(column)} {self._value(column)}",
            lambda: f"{self._value(column)} {self._inequality(column)} {name}",
            lambda: f"({self._equal(column)} OR {self._equal(column)})",
            lambda: f"{name} IS NOT NULL",
        ]
        if column.kind.type == "text":
            choices += 3 * [lambda: f"{name} LIKE '{number:x}%'"]
        if column.kind.type == "inet":
            choices += 3 * [lambda: f"{name} <<= '10.0.{number // 256}.{number % 256 & 252}/30'"]
        return self.rng.choice(choices)()

    def _on_row(self, columns):
        columns = columns[: self.rng.randint(2, len(columns))]
        if self.rng.random() < 0.1:
            columns = columns[::-1]
            self.rows_narrow = False
        sides = [", ".join(c.name for c in columns), ", ".join(map(self._value, columns))]
        self.rng.shuffle(sides)
        return f"({sides[0]}) {self.rng.choice(['<', '<=', '>', '>='])} ({sides[1]})"


@dataclass(frozen=True)
class Outcome:
    rows: list
    index_pages: int
    table_pages: int
    plan: dict


def pages_fetched(db, relation):
    """Counts on from the start of the transaction, or from before it."""
    return one(db, "SELECT pg_stat_get_xact_blocks_fetched(%s::regclass)", relation)


def measure(db, statement, table, index):
    """Runs a statement with warm caches, and counts its pages without those of its planning."""

    def counted(text):
        before = [pages_fetched(db, relation) for relation in (index, table)]
        rows = db.execute(text).fetchall()
        return rows, pages_fetched(db, index) - before[0], pages_fetched(db, table) - before[1]

    with db.transaction():
        db.execute(statement)
        [[[explained]]], *planning = counted(f"EXPLAIN (FORMAT JSON) {statement}")
        rows, *pages = counted(statement)
    return Outcome(rows, pages[0] - planning[0], pages[1] - planning[1], explained["Plan"])


def run(db, query, method, generic):
    statement = query.with_constants(method)
    if generic and query.parameters:
        literals, types = (", ".join(each) for each in zip(*query.parameters, strict=True))
        db.execute(f"DEALLOCATE ALL; PREPARE generic ({types}) AS {query.text(method)}")
        statement = f"EXECUTE generic ({literals})"
    return measure(db, statement, f"by_{method}", f"by_{method}_key")
