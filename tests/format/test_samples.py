"""What a released format stored opens whole, and can be written to."""

import pytest

from chatkeep import ChatMemory, Message, open_store
from chatkeep.serializers import FORMAT_VERSION, loads
from tests.backends import PERSISTENT, SERIALIZERS
from tests.format import raw
from tests.format.sample import ODD_ID, RECALL, RICH, SAMPLES, TURNS, VARIANTS, rich, unpack

pytestmark = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def every_field(messages):
    return [(repr(m), m.native, m.id, m.created_at) for m in messages]


@pytest.mark.parametrize("serializer", SERIALIZERS)
def test_dumps_open(version, serializer):
    data = unpack(SAMPLES / f"v{version}" / "dumps.xz")[serializer]
    assert every_field(loads(data, serializer)) == every_field(RICH)


@pytest.mark.parametrize("backend", PERSISTENT)
def test_stores_open(version, backend, server, tmp_path):
    place = raw.place(backend, tmp_path, server)
    place.put(unpack(SAMPLES / f"v{version}" / f"{backend}.xz"))
    for namespace, options in VARIANTS.items():
        with open_store(place.url, namespace=namespace, **options) as store:
            assert set(store.memory_ids()) == {ODD_ID, "recall", "summary"}
            assert every_field(store.get_messages(ODD_ID)) == every_field(rich(namespace))

            summarised = ChatMemory(store, "summary")
            assert summarised.messages() == [TURNS[0], Message.summary("So far."), *TURNS[3:5]]
            assert every_field(summarised.history()) == every_field(TURNS[:5])

            backup = store.backup("recall")
            assert every_field(backup.messages) == every_field(TURNS)
            assert (backup.window, backup.cut) == ([0, 297, 298, 299, 300], 5)
            assert len(backup.vectors) == 148

            memory = ChatMemory(store, "recall", RECALL)
            memory.add(Message.user("7 again"))
            assert memory.prompt()["messages"][1]["content"] == TURNS[15].text
            assert len(list(memory.history())) == len(TURNS) + 1
