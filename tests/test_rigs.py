"""The rigs that fault tests and benchmarks rely on do what they say."""

import select
import time

import psycopg
import pytest

from tests.support.engines import eventually
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import Postgres
from tests.support.relay import Relay

INSERT = b"insert into marks values (1)"


def connect(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def marks(url):
    with connect(url) as connection:
        return connection.execute("select count(*) from marks").fetchone()[0]


def answers(connection, seconds):
    return bool(select.select([connection], [], [], seconds)[0])


def new_table(server):
    with connect(url := server.new_database()) as connection:
        connection.execute("create table marks (n int)")
    return url


@pytest.fixture
def url(postgres):
    return new_table(postgres)


@pytest.fixture
def relay(postgres):
    with Relay(postgres) as relay:
        yield relay


@pytest.fixture
def relayed(relay, url):
    connection = connect(relay.url_for(url))
    yield connection
    connection.close()


def test_a_frozen_server_answers_only_once_it_thaws(postgres, relayed):
    with postgres.frozen():
        relayed.pgconn.send_query(INSERT)
        assert not answers(relayed, 0.2)
    assert answers(relayed, 60)


def test_a_promoted_standby_has_the_primarys_rows_and_takes_writes():
    with Postgres() as primary, Postgres(standby_of=primary) as standby:
        copy = standby.url_for(url := new_table(primary))
        with connect(url) as connection:
            connection.execute(INSERT)
        standby.catch_up()
        with connect(copy) as connection:
            with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
                connection.execute(INSERT)
            primary.kill()
            standby.promote()
            connection.execute(INSERT)
        assert marks(copy) == 2


def test_the_pooler_moves_a_client_between_sessions(postgres, url):
    with PgBouncer(postgres) as pooler, connect(pooler.url_for(url)) as one, connect(pooler.url_for(url)) as other:
        with one.transaction():
            other.execute(INSERT)
        assert len({one.execute("select pg_backend_pid()").fetchone() for _ in range(4)}) > 1


def test_the_relay_counts_a_round_trip_once_whatever_its_size(relay, relayed):
    before, text = relay.trips, "x" * 5_000_000
    relayed.execute(INSERT)
    assert relayed.execute("select %s", [text]).fetchone() == (text,)
    assert relay.trips - before == 2


def test_the_relay_adds_its_delay_to_each_round_trip(postgres, url):
    with Relay(postgres, delay=0.05) as relay, connect(relay.url_for(url)) as connection:
        start = time.monotonic()
        connection.execute(INSERT).execute(INSERT)
        assert time.monotonic() - start >= 0.1


def test_a_held_reply_arrives_on_release(relay, relayed, url):
    relay.hold_replies(2)
    relayed.execute(INSERT)
    relayed.pgconn.send_query(INSERT)
    relay.until_struck()
    assert marks(url) == 2 and not answers(relayed, 0.1)
    relay.release()
    assert answers(relayed, 60)


def test_a_held_request_is_delivered_after_its_client_has_gone(relay, relayed, url):
    relay.hold_requests()
    relayed.pgconn.send_query(INSERT)
    relay.until_struck()
    relayed.close()
    assert marks(url) == 0
    relay.release()
    eventually(lambda: marks(url) == 1)


def test_a_cut_request_takes_effect_and_its_client_gets_an_error(relay, relayed, url):
    relay.cut()
    with pytest.raises(psycopg.OperationalError):
        relayed.execute(INSERT)
    assert marks(url) == 1


def test_a_fault_strikes_later_connections_until_it_is_released(relay, url):
    relay.cut()
    for _ in range(2):
        with pytest.raises(psycopg.OperationalError):
            marks(relay.url_for(url))
    relay.release()
    assert marks(relay.url_for(url)) == 0


def test_a_fault_that_strikes_alone_spares_other_connections(relay, relayed, url):
    relay.hold_replies(alone=True)
    relayed.pgconn.send_query(INSERT)
    relay.until_struck()
    assert marks(relay.url_for(url)) == 1
