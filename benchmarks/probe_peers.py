"""Scores items with the fill-mask pipeline or minicons, as their users would.

python -m benchmarks.probe_peers ITEMS MODEL TOOL ORDER BATCH OUT
"""

import json
import math
import sys
from pathlib import Path

import torch


def batches(items, size):
    return (items[first : first + size] for first in range(0, len(items), size))


def fill_mask(model):
    import transformers

    pipeline = transformers.pipeline("fill-mask", model, dtype=torch.float32)
    tokenizer = pipeline.tokenizer

    def score(items, size):
        # The targets are those of a whole call, so every item gets the scores of all of them.
        targets = sorted({piece for item in items for piece in item["pieces"]})
        texts = [item["masked"] for item in items]
        answers = pipeline(texts, targets=targets, top_k=len(targets), batch_size=size)
        for item, answer in zip(items, answers, strict=True):
            by_id = {each["token"]: math.log(each["score"]) for each in answer}
            yield [by_id[n] for n in tokenizer.convert_tokens_to_ids(item["pieces"])]

    return score


def minicons(model):
    import transformers
    from minicons import scorer

    masked = "gpt" not in model
    kind = scorer.MaskedLMScorer if masked else scorer.IncrementalLMScorer
    tool = kind(model, "cpu", dtype=torch.float32)
    transformers.logging.set_verbosity_error()
    tool.tokenizer.batch_encode_plus = tool.tokenizer  # which transformers 5 no longer has

    def total(scores):
        return scores.sum().item()

    def one_piece(batch):
        """One pass gives both candidates. minicons is let off the second one."""
        ids = tool.tokenizer([item["masked"] for item in batch], padding=True, return_tensors="pt")
        at = (ids["input_ids"] == tool.mask_token_id).nonzero()[:, 1]
        wanted = tool.tokenizer.convert_tokens_to_ids([item["pieces"][0] for item in batch])
        rows = zip(ids["input_ids"], ids["attention_mask"], wanted, at, strict=True)
        prepared = [(a[None], b[None], torch.tensor([c]), d[None]) for a, b, c, d in rows]
        return [[score[0], None] for score in tool.compute_stats(prepared)]

    def candidates(batch):
        pairs = [(item, answer) for item in batch for answer in (item["correct"], item["wrong"][0])]
        if not masked or batch[0]["text"] == "[MASK]":
            how = {"PLL_metric": "within_word_l2r"} if masked else {"bos_token": True}
            texts = [item["text"].replace("[MASK]", answer) for item, answer in pairs]
            flat = tool.sequence_score(texts, reduction=total, **how)
        else:
            lefts, rights = zip(*(item["text"].split("[MASK]") for item, _ in pairs), strict=True)
            answers = [answer for _, answer in pairs]
            flat = tool.conditional_score(
                list(lefts), answers, list(rights), "", total, PLL_metric="within_word_l2r"
            )
        return zip(flat[0::2], flat[1::2], strict=True)

    def score(items, size):
        for batch in batches(items, size):
            yield from one_piece(batch) if "pieces" in batch[0] else candidates(batch)

    return score


@torch.inference_mode()
def score_sorted_batches(model, tokenizer, items, batch_size):
    """A bare loop for BERT and answers of one piece: sorted batches, with the head at the mask."""
    order = sorted(range(len(items)), key=lambda index: len(items[index]["text"]))
    scores = []
    for indices in batches(order, batch_size):
        batch = [items[index] for index in indices]
        inputs = tokenizer([item["text"] for item in batch], padding=True, return_tensors="pt")
        answers = [[item["correct"], item["wrong"][0]] for item in batch]
        ids = torch.tensor(list(map(tokenizer.convert_tokens_to_ids, answers))).to(model.device)
        rows, columns = (
            (inputs["input_ids"] == tokenizer.mask_token_id).nonzero().T.to(model.device)
        )
        states = model.bert(**inputs.to(model.device)).last_hidden_state[rows, columns]
        scores.append(model.cls(states).float().log_softmax(-1).gather(1, ids))
    return torch.cat(scores).cpu()[torch.tensor(order).argsort()]


TOOLS = {"fill-mask": fill_mask, "minicons": minicons}


def ordered(items, order):
    return sorted(items, key=lambda item: item["length"]) if order == "sorted" else items


def main(path, model, tool, order, size, out):
    items = ordered([json.loads(line) for line in Path(path).read_text().splitlines()], order)
    scores = TOOLS[tool](model)(items, int(size))
    Path(out).write_text(
        json.dumps({item["id"]: s[0] for item, s in zip(items, scores, strict=True)})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
