"""Text from a node or a user reaches an Event or an admission warning as plain text."""

import asyncio

from cluster.events import Recorder
from webhook.patch import shortened


class FakeApi:
    def __init__(self):
        self.created = asyncio.Queue()

    async def create(self, _path, body):
        self.created.put_nowait(body)


def test_control_codes_in_a_message_are_escaped():
    async def sent():
        recorder = Recorder(api := FakeApi(), "test")
        recorder.node("n1", "GpuUnhealthy", "NVIDIA \x1b[2J\nL4\u202e is unhealthy")
        sending = asyncio.create_task(recorder.run())
        event = await api.created.get()
        sending.cancel()
        return event["message"]

    assert asyncio.run(sent()) == r"NVIDIA \x1b[2J L4\u202e is unhealthy"


def test_control_codes_in_a_warning_or_a_refusal_are_escaped():
    assert shortened("no node has \x1b[31mL4") == r"no node has \x1b[31mL4"
