import pytest

from fastrec.tf import _op


@pytest.fixture(params=["native", "fallback"])
def native(request, monkeypatch):
    """Runs a test with the native op, and again without."""
    assert _op.available()
    monkeypatch.setattr(_op, "available", lambda: request.param == "native")
    return request.param == "native"
