"""Calling a webhook directly, as the API server would."""

import base64
import http.client
import json
import ssl
from datetime import UTC, datetime, timedelta

import jsonpatch

from certs.issue import new_authority, new_leaf
from tests.webhook.samples import review


def write_pair(directory):
    """Writes tls.crt and tls.key under a new CA, and returns the CA as PEM."""
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = new_authority(now, day)
    leaf = new_leaf(authority, ["127.0.0.1"], now, day)
    (directory / "tls.crt").write_bytes(leaf.certificate_pem)
    (directory / "tls.key").write_bytes(leaf.key_pem)
    return authority.certificate_pem.decode()


class Client:
    def __init__(self, port, ca):
        self._port, self._tls = port, ssl.create_default_context(cadata=ca)
        self._tls.verify_flags |= ssl.VERIFY_X509_STRICT
        self.warnings = []

    def send(self, body, path="/mutate", method="POST", headers=None):
        """On a new connection. Returns the status and the text."""
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=9)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def answer(self, whole, timeout="10s"):
        status, text = self.send(json.dumps(whole), f"/mutate?timeout={timeout}")
        assert status == 200, text
        return json.loads(text)

    def admit(self, obj, timeout="10s"):
        response = self.answer(review(obj), timeout)["response"]
        assert response["allowed"], response
        self.warnings = response.get("warnings", [])
        return jsonpatch.apply_patch(obj, json.loads(base64.b64decode(response.get("patch", "W10="))))
