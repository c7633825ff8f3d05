"""Sampling through an OpenAI-compatible endpoint, and scoring where it can echo a prompt."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pydantic
import xxhash

from kaname.errors import KanameError
from kaname.sampling.constraints import Verdict
from kaname.sampling.endpoint_client import EndpointClient, RequestRefusedError
from kaname.sampling.endpoint_reply import Reply
from kaname.sampling.experiment import Prompt, Request, Served
from kaname.sampling.judge import Draw, Ending, Judge
from kaname.workers import Threads

_STANDARD_PARAMETERS = {"temperature": 1, "top_p": 1}
# Each group lists alternatives, of which the first that the server accepts is sent.
_OPTIONAL_PARAMETERS: list[list[dict[str, Any]]] = [
    [{"top_k": 0}, {"top_k": -1}],  # SGLang takes only -1
    [{"min_p": 0}],
    [{"repetition_penalty": 1}],
    [{"repeat_penalty": 1}],
    [{"chat_template_kwargs": {"enable_thinking": False}}],
    [{"reasoning_effort": "none"}],
    [{"logprobs": True, "top_logprobs": 1}, {"logprobs": True}],
    [{"return_token_ids": True}],
]
_PROBE_PROMPT = Prompt("", None, "List random words.")
_PROBE_TOKEN_COUNT, _PROBE_REQUEST_COUNT = 8, 6


class Endpoint:
    def __init__(self, served: Served) -> None:
        self._served, self._client = served, EndpointClient(served)
        self.request_parameters, reply = self._negotiate_parameters()
        if reply.has_thinking:
            raise KanameError(
                f"{served.name} at {self._client.base_url} thinks before it answers, although "
                "asked not to. Turn thinking off on the server, or use an instruct model."
            )
        if not served.allow_truncation and not self._applies_top_k(reply):
            raise KanameError(
                f"{self._client.base_url} refuses or ignores `top_k`, so it may truncate the "
                "distribution and its draws may not be exact. Use vLLM, SGLang or llama.cpp, or "
                "accept the server's own sampling with --allow-truncation."
            )

    def _negotiate_parameters(self) -> tuple[dict[str, Any], Reply]:
        """All the parameters that the server accepts, and its reply to a probe with them."""
        preferred = {name: v for group in _OPTIONAL_PARAMETERS for name, v in group[0].items()}
        with suppress(RequestRefusedError):
            parameters = _STANDARD_PARAMETERS | preferred
            return parameters, self._send_probe(parameters)
        parameters, reply = _STANDARD_PARAMETERS, self._send_probe(_STANDARD_PARAMETERS)
        for group in _OPTIONAL_PARAMETERS:
            for alternative in group:
                with suppress(RequestRefusedError):
                    reply = self._send_probe(parameters | alternative)
                    parameters = parameters | alternative
                    break
        return parameters, reply

    def _applies_top_k(self, reply: Reply) -> bool:
        """Accepting `top_k` proves nothing: Ollama drops it and keeps the top 40 tokens."""
        if "top_k" not in self.request_parameters:
            return False
        # The server validated the value, or implements vLLM's extensions.
        if self.request_parameters["top_k"] == -1 or reply.choice.token_ids:
            return True
        greedy = self.request_parameters | {"top_k": 1, "temperature": 2}
        texts = {self._send_probe(greedy, seed).text for seed in range(_PROBE_REQUEST_COUNT)}
        return len(texts) <= 2  # rounding may break a tie either way

    def _send_probe(self, parameters: dict[str, Any], seed: int = 0) -> Reply:
        return self._request_chat(_PROBE_PROMPT, seed, _PROBE_TOKEN_COUNT, parameters)

    def _request_chat(
        self, prompt: Prompt, seed: int, max_tokens: int, parameters: dict[str, Any]
    ) -> Reply:
        body = {"messages": prompt.messages, "max_tokens": max_tokens, "seed": seed}
        return self._request_reply("chat/completions", body | parameters)

    def _request_reply(self, route: str, body: dict[str, Any]) -> Reply:
        response = self._client.post_json(route, body)
        try:
            return Reply.model_validate(response)
        except pydantic.ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"])) or "body"
            raise KanameError(
                f"The reply of {self._client.base_url}/{route} has no valid `{field}`: "
                f"{self._client.mask_secrets(response)}"
            ) from None

    def draw(self, requests: Sequence[Request], seed: int, judge: Judge) -> list[Draw]:
        def request_draw(item: tuple[Prompt, int]) -> Draw:
            prompt, number = item
            draw_seed = (xxhash.xxh32_intdigest(f"{seed} {prompt.key}".encode()) + number) % 2**31
            max_tokens = judge.rules.max_new_tokens
            reply = self._request_chat(prompt, draw_seed, max_tokens, self.request_parameters)
            return _convert_reply(reply, judge)

        items = [(request.prompt, n) for request in requests for n in request.numbers]
        return Threads(self._served.concurrency).map(request_draw, items, "draw")

    def score(self, prompt: Prompt, sequences: Sequence[Sequence[int]]) -> list[float] | None:
        """None if the endpoint cannot score given tokens."""
        prompt_ids = self._request_chat(prompt, 0, 1, self.request_parameters).prompt_token_ids
        if not prompt_ids:
            return None

        def score_sequence(sequence: Sequence[int]) -> float:
            body = {"prompt": [*prompt_ids, *sequence], "echo": True, "logprobs": 1}
            echoed = self._request_reply("completions", body | {"max_tokens": 1}).choice.logprobs
            scores = ((echoed and echoed.token_logprobs) or [])[len(prompt_ids) :][: len(sequence)]
            if len(scores) < len(sequence) or None in scores:
                raise RequestRefusedError("The endpoint does not echo.")
            return sum(filter(None, scores))

        try:
            first = score_sequence(sequences[0])
        except RequestRefusedError:
            return None
        threads = Threads(self._served.concurrency)
        return [first, *threads.map(score_sequence, sequences[1:], "score")]


def _convert_reply(reply: Reply, judge: Judge) -> Draw:
    """A completion as far as the token at which the local sampler would have stopped."""
    if reason := reply.find_unchecked_reason():
        return Draw(Ending(reply.text.strip(), Verdict("unchecked", reason)), None, None)
    prefixes = list(reply.iter_verified_prefixes())
    ended, capped = ([*[False] * len(prefixes), x] for x in (reply.has_ended, not reply.has_ended))
    index, ending = min(judge.find_endings([*prefixes, reply.text], ended, capped).items())
    if index < len(prefixes):
        return _build_draw(ending, reply, index + 1)
    return _build_draw(ending, reply, len(reply.tokens) if reply.has_all_tokens(prefixes) else 0)


def _build_draw(ending: Ending, reply: Reply, token_count: int) -> Draw:
    """With a `token_count` of 0, the draw's token ids and log-probability are unknown."""
    tokens = reply.tokens[:token_count]
    logprobs = [token.logprob for token in tokens if token.logprob is not None]
    if not tokens or len(logprobs) < token_count:
        return Draw(ending, None, None)
    ids = reply.choice.token_ids or [token.id for token in tokens if token.id is not None]
    return Draw(
        ending, tuple(ids[:token_count]) if len(ids) >= token_count else None, sum(logprobs)
    )
