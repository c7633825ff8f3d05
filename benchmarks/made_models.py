"""Random models with tokenisers of single characters, and the plain way to run them."""

import itertools
import random
import string

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

LETTERS = string.ascii_letters + string.digits + ".,!?'\"{}:-"
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def masked_tokenizer(characters=LETTERS, words=()):
    special = {
        name: f"[{name[:-6].upper()}]"
        for name in ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    }
    pieces = [*special.values(), *characters, *(f"##{c}" for c in characters), *words]
    vocabulary = {piece: n for n, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def causal_tokenizer(characters=LETTERS + " \n"):
    vocabulary = {piece: n for n, piece in enumerate(["</s>", *characters])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="</s>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    tokenizer.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")


def build_words(count):
    """Return distinct lower-case words, shortest first."""
    spellings = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(2))
    return list(map("".join, itertools.islice(itertools.chain.from_iterable(spellings), count)))


def build_sentences(words, count, min_length, max_length):
    """Return lists of words with Zipf's frequencies."""
    stream, weights = (
        random.Random(0),
        list(itertools.accumulate(1 / n for n in range(1, len(words) + 1))),
    )
    lengths = (stream.randint(min_length, max_length) for _ in range(count))
    return [stream.choices(words, cum_weights=weights, k=length) for length in lengths]


def build_word_tokenizer(vocabulary_size, sentence_end="!"):
    """Return a causal tokenizer with no end token. One word in 24 ends a sentence."""
    words = build_words(vocabulary_size)
    pieces = [f"Ġ{word}{sentence_end * (n % 24 == 23)}" for n, word in enumerate(words)]
    tokenizer = Tokenizer(models.WordLevel({p: n for n, p in enumerate(pieces)}, pieces[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def build_masked_word_tokenizer(vocabulary_size):
    """Return the tokenizer, and the words that are one piece in it."""
    words = build_words(vocabulary_size - len(masked_tokenizer()))
    return masked_tokenizer(words=words), words


def masked_model(tokenizer, **sizes):
    torch.manual_seed(0)
    given = SMALL | {"vocab_size": len(tokenizer), "max_position_embeddings": 128} | sizes
    return transformers.BertForMaskedLM(transformers.BertConfig(**given)).eval()


def token_classifier(tokenizer, **sizes):
    return transformers.BertForTokenClassification(masked_model(tokenizer, **sizes).config).eval()


def causal_model(tokenizer, kind="llama", dtype=torch.float32, **sizes):
    torch.manual_seed(0)
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    given = SMALL | special | {"vocab_size": len(tokenizer), "initializer_range": 0.2} | sizes
    config = transformers.AutoConfig.for_model(kind, **given)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def saved(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def plain_causal(model, given, sequence):
    """The log-probability of a sequence after some tokens, by one ordinary forward pass."""
    ids = torch.tensor([[*given, *sequence]], device=model.device)
    scores = model(ids).logits[0, len(given) - 1 : -1].double().log_softmax(-1)
    return float(scores[range(len(sequence)), list(sequence)].sum())


@torch.no_grad()
def plain_masked(model, tokenizer, left, candidate, right):
    """The same for a candidate, each piece hidden with those after it."""
    encoded = tokenizer(left + candidate + right, return_offsets_mapping=True)
    ids, total = encoded["input_ids"], 0.0
    inside = [
        n
        for n, (a, b) in enumerate(encoded["offset_mapping"])
        if b > len(left) and a < len(left + candidate)
    ]
    for position in inside:
        shown = torch.tensor([ids], device=model.device)
        shown[0, position : inside[-1] + 1] = tokenizer.mask_token_id
        total += float(model(shown).logits[0, position].double().log_softmax(-1)[ids[position]])
    return total
