"""A SQL query as a silo's data, on a real PostgreSQL."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from steelyard.core.errors import InputError
from tests.helpers import federation
from tests.sealed_tables import cells_of, sealed

PASSWORD = "open-sesame"
TABLE = """
create table visits (id bigint, dose numeric(6, 3), weight real, city text, seen timestamp);
insert into visits values (1, 1.5, 80, 'Zürich', '2024-01-31'), (2, null, 0.1, '', null)
"""


@pytest.fixture(scope="module")
def server(program):
    """It listens only on a socket in its own folder, and will not run as root."""
    initdb, control = program("initdb"), program("pg_ctl")
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if user else ():
            shutil.chown(path, user)

        def run(*words):
            subprocess.run([*words, "-D", "data"], cwd=folder, user=user, check=True, timeout=60)

        run(initdb, "-Uana", "--pwfile=password", "--auth=scram-sha-256", "-Eutf8", "--no-sync")
        run(control, "start", "-l", "log", "-o", f"-k {folder} -c listen_addresses=''")
        try:
            yield folder
        finally:
            run(control, "stop", "-m", "immediate")


@pytest.fixture
def database(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    (tmp_path / "services").write_text(f"[ward]\nhost={server}\nuser=ana\ndbname=postgres\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with psycopg.connect(service="ward", autocommit=True) as connection:
        connection.execute(f"drop table if exists visits; {TABLE}")
        yield connection


def ask(folder, query):
    (folder / "q.sql").write_text(f"-- service: ward\n{query}\n")
    return sealed(folder, "q.sql")


def test_a_query_is_sealed_as_its_csv_and_anew_when_its_rows_change(database, tmp_path):
    query = "select * from visits where city not like '%x' order by id;"
    first = ask(tmp_path, query)
    (other := tmp_path / "other").mkdir()
    (other / "t.csv").write_text("id,dose,weight,city,seen\n1,1.5,80,Zürich,2024-01-31\n2,,0.1,,\n")
    assert cells_of(first) == cells_of(sealed(other, "t.csv"))
    assert PASSWORD.encode() not in (tmp_path / "seal.arrow").read_bytes()
    assert ask(tmp_path, query).label.id == first.label.id
    database.execute("update visits set weight = 81 where id = 1")
    later = ask(tmp_path, query)
    assert later.label.id != first.label.id
    assert cells_of(later)["weight"] == ["81", "0.1"]


@pytest.mark.parametrize(
    "query", ["delete from visits returning *", "commit; delete from visits", "select nothing"]
)
def test_a_query_may_only_read(database, tmp_path, query):
    with pytest.raises(InputError, match=r"q\.sql: the query failed"):
        ask(tmp_path, query)
    assert database.execute("select count(*) from visits").fetchone() == (2,)


def test_a_wrong_password_is_reported_and_not_shown(database, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "not-this-one")
    with pytest.raises(InputError, match=r"password authentication failed.*pgpass") as refusal:
        ask(tmp_path, "select 1")
    assert "not-this-one" not in str(refusal.value)


@pytest.mark.parametrize("key", ["public", "test"])
def test_no_study_can_make_a_silo_run_its_query(key):
    with pytest.raises(InputError, match="public rows may not come from a query"):
        federation(label="y", **{key: "rows.SQL"})
