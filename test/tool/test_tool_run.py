"""pg_furrow run."""

import pytest
from effort import wait_until
from nodes import JOBS, PLAIN, ROWS, SLICE, Site, finish, gate, rows

from devtools.cluster import one


def run(table, condition="true", change="n = n + 1"):
    query = f"UPDATE {table} SET {change} WHERE {SLICE} AND {condition}"
    return ["run", "--name", "it's", "--slices", 16, "--query", query]


def counts(site, table):
    """How many rows were updated how often."""
    return dict(rows(site.db, f"SELECT n, count(*) FROM {table} GROUP BY n"))


@pytest.fixture
def plain(site):
    site.db.execute(PLAIN)
    return site


@pytest.fixture
def placed(site, nodes):
    site.tool("place", "-t", "jobs", "--servers", "a,b,c")
    return nodes


def test_each_slice_once_after_a_kill(plain):
    command = run("plain", "gate(furrow.hash_code(id) > 30000)")
    with gate(plain):
        first = plain.start(*command)
        plain.blocked(4)
        first.kill()
        first.wait()
        assert set(counts(plain, "plain")) == {0, 1}
    assert 'resuming "it\'s": 9 slices' in plain.tool(*command).stderr
    assert "already done" in plain.tool(*command[:3], "-c", f"{command[-1]}\r\n-- again\n;").stderr
    assert counts(plain, "plain") == {1: ROWS}


def test_two_at_once(plain):
    with gate(plain):
        both = [plain.start(*run("plain", "gate(true)")) for _ in range(2)]
        plain.blocked(8)
    for process in both:
        finish(process)
    assert counts(plain, "plain") == {1: ROWS}


def test_empty_slices_and_a_locked_row(plain):
    holder = plain.connect()
    holder.execute("BEGIN; SELECT FROM plain WHERE id = 2 FOR UPDATE")
    process = plain.start(
        *run("plain", "id <= 3 RETURNING *"), env={"PGOPTIONS": "-c lock_timeout=1"}
    )
    plain.blocked()
    holder.execute("COMMIT")
    done = finish(process)
    assert ("done: 3 rows" in done.stderr, "retrying" in done.stderr, done.stdout) == (
        True,
        False,
        b"",
    )
    assert counts(plain, "plain") == {0: ROWS - 3, 1: 3}


def failing_at_first(site, state, times):
    site.db.execute(f"""CREATE SEQUENCE tries;
        CREATE FUNCTION shaky(id bigint) RETURNS bool LANGUAGE plpgsql COST 1000 AS $$ BEGIN
            IF id = 5 AND nextval('tries') <= {times} THEN RAISE SQLSTATE '{state}'; END IF;
            RETURN true;
        END $$""")
    return run("plain", "shaky(id)")


@pytest.mark.parametrize("state", ["40001", "40P01"])
def test_retries(plain, state):
    command = failing_at_first(plain, state, 3)
    assert plain.tool(*command, "--retries", 1, status=1).stderr.count("retrying") == 1
    assert plain.tool(*command).stderr.count("retrying") == 1
    assert counts(plain, "plain") == {1: ROWS}


def test_another_error_stops_it(plain):
    command = failing_at_first(plain, "22012", 1)
    done = plain.tool(*command, status=1)
    assert ("the slice from" in done.stderr, "retrying" in done.stderr) == (True, False)
    plain.tool(*command)
    assert counts(plain, "plain") == {1: ROWS}


def test_a_lost_connection(plain):
    with gate(plain):
        process = plain.start(*run("plain", "gate(true)"))
        plain.terminate(plain.blocked(4))
    assert "retrying" in finish(process).stderr
    assert counts(plain, "plain") == {1: ROWS}


def test_a_commit_that_is_never_answered(fresh):
    """The backends commit, wait for a standby that never comes, and are terminated."""
    fresh.start({"synchronous_standby_names": "absent", "synchronous_commit": "local"})
    with Site(fresh) as site:
        site.db.execute(PLAIN)
        change = "n = n + 1, payload = set_config('synchronous_commit', 'on', true)"
        process = site.start(*run("plain", "id = 1", change))
        site.terminate(wait_until(lambda: site.sessions("wait_event = 'SyncRep'")))
        assert "retrying" in finish(process).stderr
        assert counts(site, "plain") == {0: ROWS - 1, 1: 1}


def test_sleep(plain):
    process = plain.start(*run("plain"), "-j", 2, "--sleep", 1000)
    wait_until(lambda: 1 in counts(plain, "plain"))
    wait_until(lambda: one(plain.db, "SELECT count(*) FROM furrow_progress") == 2)
    wait_until(
        lambda: not plain.sessions("state <> 'idle' OR state_change > now() - interval '0.1 s'")
    )
    assert (process.poll(), one(plain.db, "SELECT count(*) FROM furrow_progress")) == (None, 2)


def test_dry_run_and_the_missing_index(plain):
    command = [*run("plain"), "--dry-run"]
    done = plain.tool(*command)
    assert b"the server: 16\n" in done.stdout
    assert b">= (0) AND furrow.hash_code(id) < (4096)" in done.stdout
    assert counts(plain, "plain") == {0: ROWS}
    assert one(plain.db, "SELECT to_regclass('furrow_runs')") is None

    assert "every slice reads all of public.plain" in done.stderr
    plain.db.execute(done.stderr.split("mend it: ")[1])
    assert plain.tool(*command).stderr == ""


def test_the_index_for_tablets_and_several_columns(site):
    site.db.execute(JOBS)
    query = f"DELETE FROM jobs j WHERE {SLICE.replace('(id)', '(id, payload)')}"
    hint = site.tool("run", "--name", "x", "-nc", query).stderr.split("mend it: ")[1]
    assert (
        hint == "CREATE INDEX ON public.jobs USING furrow (id, payload) WITH (hash_columns = 2);\n"
    )


def test_a_name_stands_for_one_run(plain):
    plain.tool(*run("plain"))
    assert "another statement" in plain.tool(*run("plain", "id > 1"), status=2).stderr
    assert "--slices 16" in plain.tool(*run("plain"), "--slices", 8, status=2).stderr
    plain.tool(*run("plain"), "--forget")
    plain.tool(*run("plain"))
    assert counts(plain, "plain") == {2: ROWS}
    plain.db.execute("UPDATE furrow_progress SET format = 3")
    assert "not in format 1" in plain.tool(*run("plain"), status=2).stderr


def test_where_progress_is_kept(plain):
    role = plain.role()
    plain.db.execute(f'GRANT ALL ON plain TO {role}; CREATE SCHEMA "Mine" AUTHORIZATION {role}')
    assert "--progress-schema" in plain.tool(*run("plain"), "-U", role, status=2).stderr
    plain.tool(*run("plain"), "-U", role, "--progress-schema", '"Mine"')
    assert one(plain.db, 'SELECT count(*) FROM "Mine".furrow_progress') == 16

    plain.db.execute(f"CREATE TABLE furrow_runs (); ALTER TABLE furrow_runs OWNER TO {role}")
    assert f"belongs to {role}" in plain.tool(*run("plain"), status=2).stderr


def test_placed_slices_run_on_the_leaders(site, placed):
    done = site.tool(*run("jobs"))
    assert "20 slices to run, each on its tablet's leader" in done.stderr
    assert "on each node: CREATE INDEX ON public.jobs USING furrow (id)" in done.stderr
    assert counts(site, "jobs") == {1: ROWS}
    covered = "SELECT coalesce(sum(end_hash_code - start_hash_code), 0) FROM furrow_progress"
    assert [one(at.db, covered) for at in (site, *placed.values())] == [0, 21844, 21846, 21846]

    site.tool(*run("jobs"), "--forget")
    assert [one(at.db, covered) for at in placed.values()] == [0, 0, 0]


def test_progress_of_a_stranger_on_a_node(site, placed):
    site.tool(*run("jobs"))
    site.db.execute("DROP TABLE furrow_runs, furrow_progress")
    assert "another run" in site.tool(*run("jobs"), status=2).stderr


def test_settings_reach_the_leaders(site, placed):
    for setting in ("default_text_search_config = german", site.odd_strings):
        site.db.execute(f'ALTER DATABASE "{site.name}" SET {setting}')
    site.tool(*run("jobs", "to_tsvector('und') = ''"))
    assert counts(site, "jobs") == {1: ROWS}


def test_tablets_move_between_the_attempts(site, nodes):
    # Each attempt fails at a later slice, whose rows are marked for it.
    command = [*run("jobs", "1 / (furrow.hash_code(id) / 4096 <> n - 100)::int = 1"), "-j", 1]
    done = ROWS
    for slice_, servers in ((3, "a,b"), (8, "c"), (12, "a")):
        where = f"WHERE furrow.hash_code(id) / 4096 = {slice_}"
        site.db.execute(f"UPDATE jobs SET n = n + {100 + slice_} {where}")
        site.tool(*command, status=1)
        site.db.execute(f"UPDATE jobs SET n = n - {100 + slice_} {where}")
        assert counts(site, "jobs")[0] < done
        done = counts(site, "jobs")[0]
        site.tool("place", "-t", "jobs", "--servers", servers)
    site.tool(*command)
    assert counts(site, "jobs") == {1: ROWS}


@pytest.mark.parametrize(
    ("setup", "arguments", "reason"),
    [
        ("SELECT", run("jobs", "id <= (SELECT max(id) FROM jobs)"), "more than its own tablet"),
        ("CREATE VIEW v AS TABLE jobs", run("v"), 'relation "v" does not exist'),
        ("ALTER TABLE jobs ALTER n SET DEFAULT 1", run("jobs", change="n = DEFAULT"), "defaults"),
        (
            """CREATE TRIGGER t BEFORE UPDATE ON jobs FOR EACH ROW
               EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
            run("jobs"),
            "triggers",
        ),
        (
            """CREATE FUNCTION f(bigint) RETURNS void LANGUAGE sql
               AS 'UPDATE jobs SET n = 1 WHERE id = $1'""",
            ["run", "--name", "f", "-c", f"SELECT f(id) FROM jobs WHERE {SLICE} AND id < 9"],
            "was rolled back",
        ),
    ],
)
def test_other_foreign_writes_need_consent(site, placed, setup, arguments, reason):
    site.db.execute(setup)
    assert reason in site.tool(*arguments, status=2).stderr
    assert counts(site, "jobs") == {0: ROWS}
    site.tool(*arguments, "--at-least-once")
    assert counts(site, "jobs")[1] == (8 if "f" in arguments else ROWS)


def test_a_slice_whose_pin_was_lost_is_not_recorded(site, nodes):
    """Its tablet leaves between the pin and the statement, which then finds no rows."""
    node = nodes["a"]
    site.tool("place", "-t", "jobs", "--servers", "a")
    site.tool("run", "--name", "first", "--slices", 1, "-c", run("jobs", "false")[-1])
    command = [*run("jobs"), "--slices", 6, "-j", 6]
    with gate(node):
        node.db.execute("ALTER TABLE furrow_progress ADD CHECK (public.gate(true)) NOT VALID")
        process = site.start(*command)
        node.blocked(6)
        site.terminate(site.sessions())
        site.tool("place", "-t", "jobs", "--servers", "a,b")
    assert "has left" in finish(process, status=1).stderr
    site.tool(*command)
    assert counts(site, "jobs") == {1: ROWS}
