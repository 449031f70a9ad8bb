"""Text from a node or a user reaches an Event as plain text."""

import asyncio

from cluster.events import Recorder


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
