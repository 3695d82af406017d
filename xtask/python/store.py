"""A small Flask application. Two of its routes have a problem planted in them."""

import functools
import os
import threading
from typing import Any

import flask  # type: ignore

app = flask.Flask(__name__)
PAGE = app.jinja_env.from_string("{% for item in items %}<li>{{ item.name | title }}: {{ item.price }}</li>{% endfor %}")
ITEMS = [{"name": f"item {number}", "price": number * 7 % 100} for number in range(30)]


def index() -> str:
    return str(PAGE.render(items=sorted(ITEMS, key=lambda item: str(item["price"]))))


def refresh_cache() -> None:
    while True:
        ranks = {}
        for number in range(100_000):
            ranks[number % 1000] = number * number


def start_refreshing() -> str:
    threading.Thread(target=refresh_cache, daemon=True).start()
    return "started"


def fetch_orders() -> list[Any]:
    with database().cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pgbench_accounts WHERE abalance::text LIKE '%7%'")
        return list(cursor.fetchall())


@functools.cache
def database() -> Any:
    import psycopg2  # type: ignore

    return psycopg2.connect(host="127.0.0.1")


app.add_url_rule("/", view_func=index)
app.add_url_rule("/pid", "pid", lambda: str(os.getpid()))
app.add_url_rule("/refresh", view_func=start_refreshing)
app.add_url_rule("/orders", "orders", lambda: flask.jsonify(fetch_orders()))
