"""Many clients. The model is held while their requests gather, so that no test depends on timing."""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from served import answer, inputs_of, running, tiny

from recurra.model import Model
from recurra.serving import app
from recurra.serving.lanes import Lane
from recurra.tasks.whole import LongLayout


class Held:
    """Stops the first call of `owner.name` until `go` is set."""

    def __init__(self, monkeypatch, owner, name):
        self.stopped, self.go, self.calls = threading.Event(), threading.Event(), []
        original = getattr(owner, name)

        def held(*arguments, **options):
            self.calls.append(arguments)
            if not self.stopped.is_set():
                self.stopped.set()
                assert self.go.wait(120)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, held)


@pytest.fixture
def busy(monkeypatch):
    """A server whose model is at work on a first request. `gather` returns once its requests are in the queue."""

    @contextmanager
    def serving(model, first, **limits):
        with running(model, **limits) as client:
            held, queued, submit = Held(monkeypatch, Model, "predict"), threading.Semaphore(0), Lane.submit
            blocker = client.send("/predict", {"inputs": first})
            assert held.stopped.wait(120)
            monkeypatch.setattr(Lane, "submit", lambda *given, **named: queued.release() or submit(*given, **named))

            def gather(bodies):
                connections = []
                for body in bodies:
                    connections.append(client.send("/predict", body))
                    assert queued.acquire(timeout=120)
                return connections

            try:
                yield client, held, gather
            finally:
                held.go.set()
            assert answer(blocker)[0] == 200

    return serving


def assert_same(found, expected):
    """But for the rounding that a batch's shape brings. An integer is not a float here."""
    assert type(found) is type(expected)
    if isinstance(found, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(found, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-4, abs=1e-4) if isinstance(found, float) else expected)


@pytest.fixture
def together(busy):
    """Checks that requests which wait together get what each gets alone. Returns that, and the rows of each call."""

    def ask(model, requests):
        bodies = [request if isinstance(request, dict) else {"inputs": request} for request in requests]
        with busy(model, requests[0], max_wait=300) as (client, held, gather):
            connections = gather(bodies)
            held.go.set()
            found = [answer(connection) for connection in connections]
            sizes = [len(rows) for _, rows in held.calls[1:]]
            assert_same(found, [client.ask("/predict", body) for body in bodies])
        return found, sizes

    return ask


@pytest.mark.parametrize("name", ["characters", "tagged_words", "language", "translation"])
def test_requests_that_wait_together_share_a_batch(together, name):
    found, sizes = together(tiny(name), [["the film"], ["good", "정말 좋았다"], [""], ["boring service today"]])
    assert sizes == [5] and [len(body["predictions"]) for _, body in found] == [1, 2, 1, 1]


@pytest.mark.parametrize("name", ["characters", "tagged_words"])
def test_no_text_is_read_in_the_light_of_another_request(together, name):
    texts = [["good"], ["true"], ["FALSE"], ['["a", "b"]'], [["a", "b"]], [7], [1.5], [None], [True], [2**60]]
    others = [[{"text": "good", "id": 1}], [{"text": "bad", "id": "x"}], {"inputs": ["good"], "all_probs": True}]
    assert {status for status, _ in together(tiny(name), texts + others)[0]} == {200}


def test_no_number_is_read_in_the_light_of_another_request(together):
    row = inputs_of("tickets")[0]
    amounts = ["1,234", "0,5", "1.234", 3, 2.5, None, 4.5]
    found, sizes = together(tiny("tickets"), [[row | {"amount": amount}] for amount in amounts])
    assert {status for status, _ in found} == {200} and max(sizes) == 2


@pytest.mark.parametrize("name", ["series", "tagged_rows", "forecast"])
def test_steps_of_different_requests_never_make_one_sequence(together, name):
    rows = inputs_of(name)
    found, sizes = together(tiny(name), [rows, rows[::-1], rows])
    assert {status for status, _ in found} == {200} and sizes == [len(rows)] * 3


def test_events_of_different_requests_never_make_one_line(together):
    model = tiny("language")
    grouped = replace(model, task=replace(model.task, layout=LongLayout("session", None)))
    requests = [[{"session": "A", model.task.column: word} for word in text.split()] for text in ("the film", "so bad")]
    found, sizes = together(grouped, requests)
    assert sizes == [2, 2] and [len(body["predictions"]) for _, body in found] == [1, 1]


def test_a_bad_request_fails_alone(together):
    row = inputs_of("tickets")[0]
    found, sizes = together(tiny("tickets"), [[row | {"amount": amount}] for amount in (1.5, 2.5, 1e999, 3.5)])
    assert sizes[0] == 4 and [status for status, _ in found] == [200, 200, 422, 200]
    assert found[2][1]["detail"].startswith("row 1, column 'amount'")


def test_a_note_goes_only_to_the_request_that_it_is_about(together, capfd):
    model = tiny("characters")
    cutting = replace(model, task=replace(model.task, architecture=replace(model.task.architecture, max_length=30)))
    found, _ = together(cutting, [["good"], ["so long " * 9], ["bad"]])
    assert [[note[:11] for note in body.get("notes", [])] for _, body in found] == [[], ["1 of 1 rows"], []]
    assert capfd.readouterr().err == ""


def test_a_fault_in_the_model_fails_one_request_and_the_server_goes_on(monkeypatch):
    with running(tiny("characters")) as client:
        with monkeypatch.context() as patch:
            patch.setattr(Model, "predict", lambda *_: 1 / 0)
            status, problem = client.ask("/predict", {"inputs": ["good"]})
        assert status == 500 and "division" not in problem["detail"] and client.predict(["good"])


def test_a_full_queue_refuses_at_once(busy, monkeypatch):
    monkeypatch.setattr(app, "_QUICK_PLACES", 2)
    with busy(tiny("characters"), ["good"], max_wait=300) as (client, held, gather):
        *waiting, late = gather([{"inputs": ["good"]}] * 3)
        response = late.getresponse()
        assert (response.status, response.headers["retry-after"]) == (503, "1")
        assert client.ask("/health")[0] == 200
        held.go.set()
        assert [answer(connection)[0] for connection in waiting] == [200, 200]


def test_no_request_waits_past_the_limit(busy):
    with busy(tiny("characters"), ["good"], max_wait=0.2) as (client, held, _):
        assert client.ask("/predict", {"inputs": ["bad"]})[0] == 503
    assert len(held.calls) == 1


def test_waiting_bodies_take_bounded_memory(busy):
    body = json.dumps({"inputs": ["good"]}).ljust(1000).encode()
    with busy(tiny("characters"), ["good"], max_wait=300, max_megabytes=0.001) as (client, held, gather):
        waiting = gather([body] * 9)
        assert client.ask("/predict", body)[0] == 503
        held.go.set()
        assert {answer(connection)[0] for connection in waiting} == {client.ask("/predict", body)[0]} == {200}


def test_a_large_request_does_not_hold_up_small_ones(busy):
    with busy(tiny("characters"), ["good " * 2000], max_wait=300) as (client, _, _):
        assert client.predict(["good"])


def test_a_stream_holds_its_place_until_its_reader_leaves(monkeypatch):
    def endless(self, prompt):
        while True:
            yield "on "
            time.sleep(0.01)

    monkeypatch.setattr(app, "_MOST_STREAMS", 1)
    monkeypatch.setattr(Model, "generate_pieces", endless)
    with running(tiny("language")) as client:
        with client.send("/generate", {}).getresponse() as first:
            assert first.read(6) == b"on on " and client.ask("/generate", {})[0] == 503
        for _ in range(1000):
            with client.send("/generate", {}).getresponse() as later:
                if later.status == 200:
                    break
            time.sleep(0.02)
        assert later.status == 200
