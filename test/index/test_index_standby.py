"""What a standby's pages and dead marks must not be taken for."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from damage import LOW, NO_BLOCK, RIGHT, Specimen
from effort import wait_until
from index_work import BY_INDEX, catch_up, check_promotion
from logs import CheckedCluster
from modules import install_module

from devtools.cluster import one


@pytest.fixture(scope="module")
def pair(server):
    install_module(server, "blank")
    with CheckedCluster(server) as primary, CheckedCluster(server) as standby:
        with primary.create().connect() as connection:
            connection.execute(
                "CREATE FUNCTION hold_blank(regclass, int) RETURNS void AS 'blank' LANGUAGE C"
            )
        yield primary, standby.follow(primary)


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("link", ["child", "right"])
def test_page_that_replay_has_not_filled_yet(pair, link, rewritten):
    primary, standby = pair
    table = f"t_{link}_{rewritten}".lower()
    signal = standby.data / "blank"
    with (
        primary.connect() as writer,
        standby.connect(BY_INDEX) as reader,
        standby.connect() as holder,
        ThreadPoolExecutor(2) as pool,
    ):
        writer.execute(
            f"CREATE TABLE {table} (k int); CREATE INDEX {table}_i ON {table} USING furrow (k)"
        )
        catch_up(writer)

        # The reader's copy of the directory will be stale, so that it must go down from the root.
        reader.execute(f"SELECT FROM {table} WHERE k = 1")
        writer.execute(f"INSERT INTO {table} SELECT generate_series(1, 1000)")
        key = one(writer, f"SELECT max(k) FROM {table} WHERE furrow.hash_code(k) > 65000")
        image = Specimen(primary, table).image()
        [last] = [leaf for leaf in image.nodes(0) if image.get("I", leaf, RIGHT) == NO_BLOCK]
        catch_up(writer)

        query = {
            "child": f"SELECT count(*) = 1 FROM {table} WHERE k = {key}",
            "right": f"SELECT entries >= 1000 FROM furrow.index_stats('{table}_i')",
        }[link]
        held = pool.submit(one, holder, f"SELECT hold_blank('{table}_i', {last})")
        wait_until(signal.exists)
        try:
            answer = pool.submit(one, reader, query)
            with standby.connect() as watcher:
                waiting = """SELECT count(*) FROM pg_stat_activity
                             WHERE wait_event IN ('BufferContent', 'BufferShared')"""
                wait_until(lambda: answer.done() or one(watcher, waiting))

            # Splits every other leaf, which replay can do only if the reader has none locked.
            if rewritten:
                writer.execute(
                    f"""INSERT INTO {table} SELECT i FROM generate_series(1001, 5000) i
                        WHERE furrow.hash_code(i) < {image.get("H", last, LOW)}"""
                )
                catch_up(writer)
        finally:
            signal.unlink()
        held.result()
        assert answer.result()


def test_snapshot_from_before_a_promotion_keeps_its_rows(fresh):
    with CheckedCluster(fresh.server) as standby:
        check_promotion(fresh, standby)
