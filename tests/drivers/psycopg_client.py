"""Pipeline mode, COPY and a server cursor. PG* variables name the server."""

import psycopg

with psycopg.connect() as connection:
    connection.execute("CREATE TEMP TABLE t (x int)")
    # After five calls, psycopg prepares the statement in mid-pipeline.
    with connection.pipeline():
        for x in range(100):
            connection.execute("INSERT INTO t VALUES (%s)", [x])
    connection.commit()

    try:
        with connection.pipeline():
            connection.execute("SELECT 1 / x FROM t")
            connection.execute("SELECT 1 AS skipped")
        raise AssertionError("the pipeline did not fail")
    except psycopg.errors.DivisionByZero:
        connection.rollback()

    with connection.cursor().copy("COPY t FROM STDIN") as copy:
        for x in range(100, 1000):
            copy.write_row([x])
    with connection.cursor().copy("COPY t TO STDOUT") as copy:
        assert [int(x) for x, in copy.rows()] == list(range(1000))

    with connection.cursor("c") as cursor:
        cursor.execute("SELECT x FROM t")
        assert [x for x, in cursor] == list(range(1000))
