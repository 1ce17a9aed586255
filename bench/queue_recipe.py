"""Four ways to claim from a table of one's own, after YugabyteDB's experiment with hash slices."""

from dataclasses import dataclass
from functools import partial

from bench.measure import take_turns
from bench.queue_rig import WORKERS, Load, loads, rig_on
from bench.report import Report, Results, rate, ratio, times
from devtools.cluster import one
from devtools.host import say
from devtools.server import Server

ROWS = 1_000_000
TURN_SECONDS = 10

TABLE = """CREATE TABLE jobs (
               id bigint PRIMARY KEY, status text NOT NULL, created_at timestamptz, payload text);
           INSERT INTO jobs SELECT i, 'pending', now() + i * interval '1 ms', md5(i::text)
           FROM generate_series(1, {rows}) i"""

BY_STATUS = "CREATE INDEX claims ON jobs USING furrow (status, created_at)"
PARTIAL = "CREATE INDEX claims ON jobs USING furrow (id) WHERE status = 'pending'"
IN_SLICE = "AND furrow.hash_code(id) >= :lo AND furrow.hash_code(id) < :hi"


@dataclass(frozen=True)
class Variant:
    index: str
    rest: str = ""
    slices: int = 1

    @property
    def claim(self) -> str:
        return f"""UPDATE jobs SET status = 'running' WHERE id = ANY (ARRAY(
                       SELECT id FROM jobs WHERE status = 'pending' {self.rest}
                       LIMIT {{batch}} FOR UPDATE SKIP LOCKED))
                   RETURNING id, payload"""

    @property
    def script(self) -> str:
        return (
            f"\\set slice random(0, {self.slices - 1})\n"
            f"\\set lo :slice * 65536 / {self.slices}\n"
            f"\\set hi (:slice + 1) * 65536 / {self.slices}\n"
            f"{self.claim};"
        )


VARIANTS = {
    "a": Variant(BY_STATUS, "ORDER BY created_at"),
    "b": Variant(PARTIAL),
    "c": Variant(PARTIAL, IN_SLICE, 6),
    "d": Variant(PARTIAL, IN_SLICE, 64),
}


def run(server: Server, rounds: int, only: str) -> Results:
    rows = []
    with rig_on(server) as rig:
        table = TABLE.format(rows=ROWS)
        rig.make_templates({"by_status": [table, BY_STATUS], "partial": [table, PARTIAL]})

        def turn(load: Load, name: str) -> float:
            variant = VARIANTS[name]
            # A turn also ends when half of the rows are claimed, so that no slice runs empty.
            each = ROWS // 2 // load.batch // WORKERS
            with rig.copy_of("by_status" if variant.index == BY_STATUS else "partial") as db:
                shift = rig.work(db, variant.script, load, TURN_SECONDS, f"--transactions={each}")
                claimed: int = one(db, "SELECT count(*) FROM jobs WHERE status = 'running'")
            return claimed / load.batch / shift.seconds

        for load in loads(only):
            say(f"timing {load}")
            rates = take_turns(rounds, list(VARIANTS), partial(turn, load))
            rows.append([str(load), *map(rate, rates), times(ratio(rates[3], rates[0]))])

    header = ["Load", "(a) oldest", "(b) partial", "(c) 6 slices", "(d) 64 slices", "(d) / (a)"]
    yield Report("Claims a second:", header, rows)
