"""What the tests of the job queue share."""

from devtools.cluster import one


def create(db, name="q", slices=4, max_attempts=10, notify=False):
    one(db, "SELECT furrow.create_queue(%s, %s, %s, %s)", name, slices, max_attempts, notify)


def as_in_0_1_0(db):
    """Leaves the queue as that release made it, with one trigger."""
    db.execute("DROP TRIGGER IF EXISTS furrow_queue_slice ON furrow_queues.q")


def send(db, count=1, key=None, delay="0", queue="q"):
    """Sends the payloads 1 to count, and returns their ids."""
    payloads = "ARRAY(SELECT to_jsonb(i) FROM generate_series(1, %s) i)"
    return one(db, f"SELECT furrow.send(%s, {payloads}, %s, %s)", queue, count, key, delay)


def claim(db, count=1, lease="1 h", queue="q"):
    """Receipts by id, in the order of the claim."""
    query = "SELECT id, receipt FROM furrow.claim(%s, %s, %s)"
    return dict(db.execute(query, [queue, count, lease]).fetchall())


def settle(db, verb, jobs, *interval, queue="q"):
    arguments = ", ".join(["%s"] * (2 + len(interval)))
    return one(db, f"SELECT furrow.{verb}({arguments})", queue, list(jobs.values()), *interval)


def ack(db, jobs, queue="q"):
    return settle(db, "ack", jobs, queue=queue)


def drain(db, batch=1000, queue="q"):
    ids = []
    while jobs := claim(db, batch, queue=queue):
        assert ack(db, jobs, queue) == len(jobs)
        ids += jobs
    return ids


def counts(db, queue="q"):
    """Ready, leased, delayed and dead."""
    query = "SELECT ready, leased, delayed, dead FROM furrow.queues WHERE name = %s"
    return db.execute(query, [queue]).fetchone()


def entries_read(db, count=1):
    """The jobs of a claim, and how many index entries it read to find them."""
    read = """SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid)) FROM pg_index
              WHERE indrelid = 'furrow_queues.q'::regclass"""
    with db.transaction():
        before = one(db, read)
        return claim(db, count), one(db, read) - before
