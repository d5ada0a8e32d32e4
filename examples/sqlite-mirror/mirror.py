#!/usr/bin/env python3
"""Mirrors one of Doorbell's caches into SQLite, by its change feed.

Each page is committed together with its cursor, so either side can be killed at any moment.
"""

import argparse
import contextlib
import http.client
import json
import sqlite3
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS objects (
    namespace TEXT, name TEXT, json TEXT NOT NULL,
    confirmed INTEGER NOT NULL,  -- 0 from a 410 until the feed names the object again
    PRIMARY KEY (namespace, name)
);
CREATE INDEX IF NOT EXISTS unconfirmed ON objects (confirmed) WHERE confirmed = 0;
CREATE TABLE IF NOT EXISTS position (id INTEGER PRIMARY KEY, cursor TEXT NOT NULL);
"""
WAIT_SECONDS = 30
RETRY_SECONDS = 1


def fetch(feed: str, cursor: str | None, token_file: Path | None) -> dict[str, Any]:
    query = urllib.parse.urlencode({"after": cursor, "wait": f"{WAIT_SECONDS}s"} if cursor else {})
    request = urllib.request.Request(f"{feed}?{query}")
    if token_file:
        token = token_file.read_text(encoding="utf-8-sig").strip()
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request, timeout=2 * WAIT_SECONDS) as response:
        page: dict[str, Any] = json.load(response)
    return page


def store(db: sqlite3.Connection, page: dict[str, Any]) -> None:
    with db:
        for change in page["items"]:
            metadata = change["object"]["metadata"]
            key = (metadata.get("namespace", ""), metadata["name"])
            if change["type"] == "DELETED":
                db.execute("DELETE FROM objects WHERE namespace = ? AND name = ?", key)
            else:
                db.execute("REPLACE INTO objects VALUES (?, ?, ?, 1)", (*key, json.dumps(change["object"])))
        if page["caughtUp"]:
            db.execute("DELETE FROM objects WHERE confirmed = 0")
        db.execute("REPLACE INTO position VALUES (1, ?)", (page["cursor"],))


def start_over(db: sqlite3.Connection) -> None:
    """Keeps the rows for readers meanwhile. Those that the feed does not name again were deleted."""
    with db:
        db.execute("UPDATE objects SET confirmed = 0")
        db.execute("DELETE FROM position")


def mirror(feed: str, db: sqlite3.Connection, token_file: Path | None) -> None:
    db.executescript(SCHEMA)
    while True:
        (cursor,) = db.execute("SELECT max(cursor) FROM position").fetchone()
        try:
            store(db, fetch(feed, cursor, token_file))
        except urllib.error.HTTPError as error:
            if error.code == 410:
                print("the cursor has expired: starting over", file=sys.stderr)
                start_over(db)
            elif error.code == 429 or error.code >= 500:
                pause(error)
            else:
                sys.exit(f"{error}: {error.read().decode(errors='replace')}")
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            pause(error)


def pause(error: Exception) -> None:
    print(f"{error}: trying again", file=sys.stderr)
    time.sleep(RETRY_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", help="the cache's name, as /v1/caches lists it")
    parser.add_argument("database", type=Path, help="the SQLite file, one for each cache")
    parser.add_argument("--server", default="http://127.0.0.1:8080")
    parser.add_argument("--token-file", type=Path, help="a file that holds a bearer token")
    args = parser.parse_args()
    if not args.server.startswith(("http://", "https://")):
        parser.error("--server must begin with http:// or https://")
    feed = f"{args.server.rstrip('/')}/v1/caches/{urllib.parse.quote(args.cache, safe='')}/changes"
    try:
        with contextlib.suppress(KeyboardInterrupt):
            mirror(feed, sqlite3.connect(args.database), args.token_file)
    except sqlite3.Error as error:
        sys.exit(f"{args.database}: {error}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
