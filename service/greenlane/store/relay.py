"""Hears what other processes announce. Only PostgreSQL can tell us; on SQLite, listeners look again by the clock."""

import logging
import threading

from greenlane.store.database import CHANNEL, Database

log = logging.getLogger(__name__)


class Relay:
    def __init__(self, database: Database) -> None:
        self._database, self._stopping = database, threading.Event()
        if not database.is_sqlite:
            threading.Thread(target=self._listen, name="relay", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()

    def _listen(self) -> None:
        import psycopg  # An extra.

        url = self._database.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        while not self._stopping.is_set():
            try:
                with psycopg.connect(url, autocommit=True, connect_timeout=5) as connection:
                    connection.execute(f"LISTEN {CHANNEL}")
                    while not self._stopping.is_set():
                        for notice in connection.notifies(timeout=1):
                            self._pass_on(notice.payload)
            except psycopg.Error as error:
                log.warning("Announcements cannot be heard for now: %s", error)
                self._stopping.wait(1)

    def _pass_on(self, payload: str) -> None:
        sender, *items = payload.split()
        if sender != self._database.name:
            self._database.tell(
                {(topic, int(subject)) for topic, _, subject in (item.partition(":") for item in items)}
            )
