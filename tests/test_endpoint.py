"""Sampling through an HTTP server on loopback, which speaks as the common servers do."""

import base64
import json
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch
import transformers

from benchmarks import made_models as made
from kaname import KanameError
from kaname.sampling import endpoint_client
from kaname.sampling.endpoint import Endpoint
from kaname.sampling.experiment import Served
from tests.test_sample import exactly, kl, run

KEY = "a-key-that-must-not-leak"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        server.seen.append(body)
        if (key := self.headers["Authorization"]) != f"Bearer {KEY}":
            status, answer = 401, {"error": f"bad key: {key}"}
        elif len(server.seen) % 50 == 3:
            status, answer = 429, {"error": "slow down"}
        elif server.hosted and {"top_k", "echo", "return_token_ids"} & set(body):
            status, answer = 400, {"error": "unknown parameter"}
        else:
            status, answer = 200, self.echo(body) if "prompt" in body else self.chat(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def echo(self, body):
        ids = body["prompt"]
        scores = [
            made.plain_causal(self.server.model, ids[:n], ids[n : n + 1])
            for n in range(1, len(ids))
        ]
        return {"choices": [{"logprobs": {"token_logprobs": [None, *scores, -1.0]}}]}

    @torch.no_grad()
    def chat(self, body):
        tokenizer, stream = self.server.tokenizer, torch.Generator().manual_seed(body["seed"])
        given, drawn, tokens = tokenizer.encode(body["messages"][-1]["content"]), [], []
        while len(drawn) < body["max_tokens"] and 0 not in drawn:
            scores = self.server.model(torch.tensor([given + drawn])).logits[0, -1].log_softmax(-1)
            drawn.append(int(torch.multinomial(scores.exp(), 1, generator=stream)))
            tokens.append(
                {"token": tokenizer.decode(drawn[-1:]), "logprob": float(scores[drawn[-1]])}
            )
        choice = {"message": {"content": tokenizer.decode(drawn, skip_special_tokens=True)}}
        choice |= {
            "finish_reason": "stop" if 0 in drawn else "length",
            "logprobs": {"content": tokens},
        }
        if not body.get("return_token_ids"):
            return {"choices": [choice]}
        return {"choices": [choice | {"token_ids": drawn}], "prompt_token_ids": given}


@pytest.fixture
def server(toy, monkeypatch):
    monkeypatch.setenv("KANAME_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.model = transformers.AutoModelForCausalLM.from_pretrained(toy)
        server.tokenizer, server.seen, server.hosted = (
            transformers.AutoTokenizer.from_pretrained(toy),
            [],
            False,
        )
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_server_that_can_score_gives_fidelity(server, toy, tmp_path):
    results = run(
        "toy",
        tmp_path / "run",
        endpoint=server.url,
        prompt="cb",
        baseline="a",
        draws=400,
        concurrency=2,
    )
    row = results.tables()["Fidelity, direct"][1]
    low, high = row["KL(g‖g') 95%"]
    assert row["KL(g‖g')"] == pytest.approx(
        kl(exactly(toy, "a"), exactly(toy, "cb")), abs=high - low
    )
    assert {(b["temperature"], b["top_p"], b["top_k"]) for b in server.seen if "messages" in b} == {
        (1, 1, 0)
    }
    assert not any(
        KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*.*") if file.is_file()
    )


def test_hosted_model_needs_opt_in_and_gives_acceptance_only(server, tmp_path):
    server.hosted = True
    settings = {"endpoint": server.url, "prompt": "cb", "baseline": "a", "draws": 30}
    with pytest.raises(KanameError, match="--allow-truncation"):
        run("toy", tmp_path / "run", **settings)
    results = run("toy", tmp_path / "run", allow_truncation=True, **settings)
    assert results.tables()["Acceptance"][1]["accepted"] > 0
    assert results.tables()["Fidelity, direct"][1]["why not"] == "the endpoint cannot score text"
    recorded = results.manifest.stages["draw"].facts["request_parameters"]["toy"]
    per_request = ("model", "messages", "max_tokens", "seed")
    assert recorded == {key: v for key, v in server.seen[-1].items() if key not in per_request}


def test_a_wrong_key_is_explained_and_not_shown(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KANAME_API_KEY", "wrong-secret")
    with pytest.raises(KanameError, match=r"401.*KANAME_API_KEY") as refusal:
        run("toy", tmp_path / "run", endpoint=server.url, prompt="a")
    assert "wrong-secret" not in str(refusal.value)


class ScriptedHandler(Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(
            SimpleNamespace(path=self.path, headers=self.headers, body=body)
        )
        status, reply = self.server.respond(self.server.requests[-1])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def build_reply(content="Yes.", finish_reason="stop", tokens=(), token_count=None, **message):
    """`tokens` are texts or bytes. The id of each is its index, and its log-probability -1."""
    listed = [
        {"id": index, "logprob": -1.0, "bytes": [*t] if isinstance(t, bytes) else [*t.encode()]}
        for index, t in enumerate(tokens)
    ]
    choice = {"message": {"content": content} | message, "finish_reason": finish_reason}
    usage = {"completion_tokens": token_count}
    return 200, {"choices": [choice | {"logprobs": {"content": listed}}], "usage": usage}


@pytest.fixture
def scripted_server(monkeypatch):
    monkeypatch.delenv("KANAME_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.requests, server.respond = [], lambda request: build_reply()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def draw_once(server, output_directory, reply=None, **settings):
    """The row of one draw. Only the run's own prompt gets `reply`."""
    if reply:
        server.respond = lambda request: (
            reply if request.body["messages"][0]["content"] == "Go." else build_reply()
        )
    settings = {"endpoint": server.url, "prompt": "Go.", "constraint": "regex:.+"} | settings
    return run("model", output_directory, draws=1, **settings).arrow("draws").to_pylist()[0]


def test_refused_top_k_value_drops_no_other_parameter(scripted_server, tmp_path):
    scripted_server.respond = lambda request: (
        (400, "top_k must be -1 or at least 1") if request.body.get("top_k") == 0 else build_reply()
    )
    draw_once(scripted_server, tmp_path / "run")
    body = scripted_server.requests[-1].body
    assert (body["top_k"], body["min_p"], body["repetition_penalty"]) == (-1, 0, 1)


@pytest.mark.parametrize("applies_top_k", [True, False])
def test_server_that_ignores_top_k_is_refused(scripted_server, tmp_path, applies_top_k):
    scripted_server.respond = lambda request: build_reply(
        "Greedy" if applies_top_k and request.body["top_k"] == 1 else str(request.body["seed"])
    )
    with nullcontext() if applies_top_k else pytest.raises(KanameError, match="ignores `top_k`"):
        assert draw_once(scripted_server, tmp_path / "run")["accepted"]


@pytest.mark.parametrize(
    "switch", [("chat_template_kwargs", {"enable_thinking": False}), ("reasoning_effort", "none")]
)
def test_thinking_is_turned_off(scripted_server, tmp_path, switch):
    scripted_server.respond = lambda request: build_reply(
        "Yes." if switch in request.body.items() else "<think>\nHmm"
    )
    assert draw_once(scripted_server, tmp_path / "run")["text"] == "Yes."


def test_model_that_always_thinks_is_refused(scripted_server, tmp_path):
    scripted_server.respond = lambda request: build_reply(None, "length", reasoning_content="Hmm")
    with pytest.raises(KanameError, match="thinks before it answers"):
        draw_once(scripted_server, tmp_path / "run")


@pytest.mark.parametrize(
    "reply",
    [
        build_reply("It is fine. But", "content_filter"),
        build_reply("Cut", "abort"),
        build_reply("<think>\nHmm"),
        build_reply(None, "length", reasoning="Hmm"),
        build_reply(None, refusal="No."),
        (200, {"choices": [{"finish_reason": "stop"}]}),
    ],
)
def test_reply_without_an_answer_is_unchecked(scripted_server, tmp_path, reply):
    assert draw_once(scripted_server, tmp_path / "run", reply)["verdict"] == "unchecked"


@pytest.mark.parametrize(
    "body", [[], {"error": "busy"}, {"choices": []}, {"choices": [{"message": "text"}]}]
)
def test_malformed_reply_is_explained(scripted_server, tmp_path, body):
    with pytest.raises(KanameError, match="has no valid"):
        draw_once(scripted_server, tmp_path / "run", (200, body))


@pytest.mark.parametrize(
    ("text", "tokens", "token_count", "expected_count"),
    [
        ("猫。犬", [b"\xe7\x8c", b"\xab", "。", "犬", "</s>"], 5, 3),
        ("猫だ", ["猫", "だ", ""], 3, 3),
        ("猫。犬", ["猫", "。", "犬", ""], 5, None),  # llama.cpp omitted a token
        ("猫だ", ["猫", "だ", ""], None, None),  # which cannot be ruled out without a count
        ("猫。犬", ["\ufffd", "\ufffd", "。", "犬", ""], 5, None),  # SGLang's re-encoded bytes
        ("A cat. 猫", [" A", " cat", ".", " ", "猫", ""], 7, 4),  # cut before the omission
        ("A cat", ["A", " cat"], 2, None),  # the end token is not listed
    ],
)
def test_token_ids_and_logprob_are_right_or_null(
    scripted_server, tmp_path, text, tokens, token_count, expected_count
):
    row = draw_once(
        scripted_server, tmp_path / "run", build_reply(text, "stop", tokens, token_count)
    )
    assert row["text"] == text.removesuffix("犬").removesuffix(" 猫")
    assert row["token_ids"] == (expected_count and list(range(expected_count)))
    assert row["logprob"] == (expected_count and -expected_count)


@pytest.mark.parametrize("suffix", ["?key=a/", "/?key=a/", "/chat/completions?key=a/"])
def test_query_follows_the_route(scripted_server, tmp_path, suffix):
    draw_once(scripted_server, tmp_path / "run", endpoint=scripted_server.url + suffix)
    assert {request.path for request in scripted_server.requests} == {"/v1/chat/completions?key=a/"}


@pytest.mark.parametrize("status", [200, 400, 401, 403])
@pytest.mark.parametrize(
    ("key", "userinfo", "query"),
    [
        ('s3cr3t"/key', "", ""),
        ("s3cr3t\ns3cr3t", "", ""),
        ("“s3cr3t”", "", ""),
        ("", "user:s3cr3t 鍵@", ""),
        ("", "user:s3cr3t/s3cr3t@", ""),
        ("", "", "?s3cr3t"),
        ("", "", "?v=1&key=s3cr3t key"),
    ],
)
def test_errors_contain_no_credentials(scripted_server, monkeypatch, status, key, userinfo, query):
    monkeypatch.setenv("KANAME_API_KEY", key)
    scripted_server.respond = lambda request: (
        status,
        {"path": request.path, "authorization": request.headers["Authorization"]},
    )
    url = scripted_server.url.replace("://", f"://{userinfo}") + query
    with pytest.raises(KanameError) as error:
        Endpoint(Served("model", url, 1, None))
    assert "s3cr3t" not in str(error.value)
    assert base64.b64encode(b"user:s3cr3t").decode()[:12] not in str(error.value)


def test_requests_are_spaced_by_the_rate_limit(scripted_server, monkeypatch):
    sleeps, request_times = [], []
    clock = SimpleNamespace(sleep=sleeps.append, monotonic=lambda: sum(sleeps))
    monkeypatch.setattr(endpoint_client, "time", clock)
    scripted_server.respond = lambda request: request_times.append(sum(sleeps)) or build_reply()
    client = endpoint_client.EndpointClient(Served("model", scripted_server.url, 1, 30))
    for _ in range(3):
        client.post_json("chat/completions", {})
    assert request_times == [0, 2, 4]
