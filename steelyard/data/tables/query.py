"""The rows of a SQL query, from PostgreSQL.

Its file holds no address or password. Those come from where `psql` finds them: the PG* variables,
`~/.pg_service.conf` and `~/.pgpass`.
"""

import re
from pathlib import Path

import pyarrow as pa

from steelyard.config.task import UTF8
from steelyard.core.errors import InputError
from steelyard.data.records import quoted
from steelyard.data.tables.cells import text_of_values
from steelyard.data.tables.libraries import library

_SERVICE = re.compile(r"^--\s*service:\s*(\S+)\s*$", re.MULTILINE)


def read_query(path: Path) -> pa.Table:
    psycopg, query = library("psycopg", path), path.read_text(UTF8)
    service = _SERVICE.search(query)
    try:
        connection = psycopg.connect(service=service and service[1])
    except psycopg.Error as error:
        raise InputError(
            f"{path}: no connection to PostgreSQL: {_cause(error)}. Set PGHOST, PGDATABASE and "
            "PGUSER, or start the file with `-- service: NAME`. Keep the password in ~/.pgpass."
        ) from error
    try:
        with connection:
            connection.read_only = True
            # Prepared, it is a single statement, which cannot end the read-only transaction.
            cursor = connection.execute(query, prepare=True)
            rows, names = cursor.fetchall(), [column.name for column in cursor.description]
    except psycopg.Error as error:
        raise InputError(
            f"{path}: the query failed: {_cause(error)}. It must be one SELECT, which only reads."
        ) from error
    return pa.table([text_of_values(row[at] for row in rows) for at in range(len(names))], names)


def _cause(error: Exception) -> str:
    return quoted(str(error).partition("\n")[0], 300)
