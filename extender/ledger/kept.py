"""The room that is kept for waiting pods. The queue chooses it, and `rules/kept.py` enforces it."""

from collections.abc import Callable

from pydantic import ConfigDict, ValidationError

from cluster.objects import Model


class KeptRoom(Model):
    """The cards that one pod waits for. It is stored on the pod, so a new field must be optional."""

    model_config = ConfigDict(frozen=True)

    node: str
    cards: tuple[str, ...]  # UUIDs, sorted
    up_to_priority: int  # it is kept from pods of this priority or less
    eviction: str = ""  # the setting under which pods were evicted to make it, such as "preempt"
    victims: tuple[str, ...] = ()  # the UIDs of those pods, until the agent reports their memory free

    @staticmethod
    def parse(annotation: str) -> "KeptRoom | None":
        try:
            return KeptRoom.model_validate_json(annotation) if annotation else None
        except ValidationError:
            return None

    @property
    def annotation(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


class KeptRooms:
    """The rooms in the pods' annotations, overridden by what this extender has decided as the leader."""

    def __init__(self) -> None:
        self.rooms: dict[str, KeptRoom] = {}  # those in force, by pod UID
        self.observers: list[Callable[[str], object]] = []  # told the node of each room that comes or goes
        self._stored: dict[str, KeptRoom] = {}
        self._decided: dict[str, KeptRoom | None] = {}

    def store(self, uid: str, room: KeptRoom | None) -> None:
        """Take in a waiting pod's annotation."""
        if room is None:
            self._stored.pop(uid, None)
        else:
            self._stored[uid] = room
        self._update(uid)

    def decide(self, uid: str, room: KeptRoom | None) -> None:
        """Keep a room for a waiting pod from now on or, with None, keep none."""
        self._decided[uid] = room
        self._update(uid)

    def remove(self, uid: str) -> None:
        """Forget a pod that no longer waits."""
        self._decided.pop(uid, None)
        self.store(uid, None)

    def forget_decisions(self) -> None:
        """Go by the annotations alone, as an extender must that is not the leader."""
        while self._decided:
            self._update(self._decided.popitem()[0])

    def unstored(self) -> dict[str, KeptRoom | None]:
        """Return the decisions that the pods' annotations don't show yet."""
        return {uid: room for uid, room in self._decided.items() if room != self._stored.get(uid)}

    def _update(self, uid: str) -> None:
        before, after = self.rooms.pop(uid, None), self._decided.get(uid, self._stored.get(uid))
        if after is not None:
            self.rooms[uid] = after
        for room in filter(None, (before, after) if before != after else ()):
            for observer in self.observers:
                observer(room.node)
