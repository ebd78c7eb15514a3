"""For gunicorn."""

from flask import Flask, request

from actorhost import blocking
from tests.deploys.ledger import Ledger, data

app = Flask(__name__)
host = blocking.open_host(data(), [Ledger], shared=True)
ledger = host.get(Ledger, "main")


@app.post("/<method>")
def call(method):
    return str(host.call(getattr(ledger, method), request.get_data(as_text=True)))
