"""Tables whose rows lie in known ways relative to an index. All are the same on every run."""

from dataclasses import dataclass

from devtools.cluster import Connection


@dataclass(frozen=True)
class Table:
    """Has the columns of pgbench_accounts, and an index on aid."""

    name: str
    rows: int
    key: str = "i"  # aid, from the row's number i
    order: str = "i"  # of the rows in the heap
    fillfactor: int = 100
    after: tuple[str, ...] = ()
    method: str = "btree"
    unique: bool = False
    grown: bool = False  # the index takes the rows one by one, so its leaves are scattered

    @property
    def index(self) -> str:
        return f"{self.name}_aid"

    def create(self, connection: Connection) -> None:
        kind = "UNIQUE" if self.unique else ""
        index = f"CREATE {kind} INDEX {self.index} ON {self.name} USING {self.method} (aid)"
        fill = f"""INSERT INTO {self.name}
                   SELECT {self.key}, i % 10, 0, '' FROM generate_series(1, {self.rows}) i
                   ORDER BY {self.order}"""
        for statement in (
            "SELECT setseed(0.5)",
            f"""CREATE TABLE {self.name} (aid int, bid int, abalance int, filler char(84))
                WITH (fillfactor = {self.fillfactor})""",
            *((index, fill) if self.grown else (fill, index)),
            f"VACUUM (FREEZE, ANALYZE) {self.name}",
            *self.after,
        ):
            connection.execute(statement)


def accounts(fillfactor: int, rows: int) -> Table:
    return Table(f"fillfactor_{fillfactor}", rows, fillfactor=fillfactor)


def nearly_sorted(copies: int, shuffle: int) -> Table:
    order = f"i + random() * {shuffle}"
    return Table(f"nearly_{copies}_{shuffle}", 200_000, key=f"i / {copies}", order=order)


def partly_visible(every: int) -> Table:
    """One page in `every` is not all-visible."""
    name = f"visible_{every}"
    touch = f"""BEGIN; DELETE FROM {name} WHERE aid % (61 * {every}) = 1; ROLLBACK"""
    return Table(name, 200_000 if every == 1 else 1_000_000, after=(touch,))


SCATTERED = Table("scattered", 1_000_000, order="random()")
GROWN = Table("grown", 1_000_000, order="random()", grown=True)
GROWN_FURROW = Table("grown_furrow", 1_000_000, method="furrow", grown=True)
LARGE = Table("large", 4_000_000, unique=True)

# 200 series, sampled in turn, so that a series has at most one row on a page.
SERIES = Table("series", 600_000, key="i % 200 * 10000 + i / 200")

# Most of its index entries point to dead rows.
CHURNED = Table(
    "churned",
    300_000,
    key="i % 100",
    order="random()",
    after=("UPDATE churned SET aid = aid + 100 WHERE aid = 1 AND random() < 0.9",),
)
