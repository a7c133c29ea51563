import pytest

from gangyard_admission.core.nomination import Contender


@pytest.fixture
def tried(monkeypatch):
    """The workloads that quota was worked out for."""
    names, choose = [], Contender.choose

    def spy(self, *args):
        names.append(self.entry.record.name)
        return choose(self, *args)

    monkeypatch.setattr(Contender, "choose", spy)
    return names
