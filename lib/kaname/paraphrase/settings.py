"""The settings of the paraphrase job. docs/paraphrase.md explains each."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kaname.models.settings import ModelSettings
from kaname.paraphrase.corpus import languages
from kaname.settings import Encoding, Listed, Url

Language = Annotated[str, Field(pattern=r"^[A-Za-z][\w-]*$"), AfterValidator(languages.code)]
Format = Literal[
    "auto", "tsv", "csv", "xlsx", "bitext", "jparacrawl", "parallel", "tmx", "jsonl", "parquet"
]
DEFAULT_ENCODER = "google-bert/bert-base-multilingual-cased"
Kept = Literal["corpus", "links", "phrase_table"]


class ParaphraseSettings(ModelSettings):
    job = "paraphrase"

    lang: Language = "ja"
    pivot_lang: Language = "en"
    language_variants: Annotated[tuple[str, ...], Listed] = ()
    check_languages: bool = True

    format: Format = "auto"
    columns: Annotated[tuple[str, str] | None, Listed] = None
    encoding: Encoding = "utf-8"
    min_score: float | None = None

    pretokenized: bool = False
    lowercase: bool = True
    normalize: Literal["NFC", "NFKC"] | None = None
    user_dictionary: Url | None = None

    max_tokens: int = Field(default=100, ge=1, le=1000)
    max_ratio: float = Field(default=9, ge=1)
    deduplicate: bool = True
    drop_wrong_script: bool = False

    aligner: Literal["hmm", "ibm2", "neural"] = "hmm"
    encoder: str = DEFAULT_ENCODER
    encoder_layer: int | None = Field(default=None, ge=0)
    link_threshold: float = Field(default=0.26, gt=0, lt=1)
    alignments: Url | None = None
    model: Url | None = None
    save_model: Url | None = None

    max_phrase_length: int = Field(default=7, ge=1, le=8)
    min_count: int = Field(default=2, ge=1)
    grammar_filter: bool = True
    threshold: float = Field(default=0.01, ge=0, le=1)
    max_pivots: int = Field(default=5, ge=1, le=100)

    keep: Annotated[tuple[Kept, ...], Listed] = ("corpus", "links")
    cores: int | None = Field(default=None, ge=1)
    partitions: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _record_variants(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """`lang="zh-TW"` is stored as `zh`, and its full tag in `language_variants`."""
        tags = [str(fields.get(name, "")) for name in ("pivot_lang", "lang")]
        variants = [tag for tag in tags if languages.get_subtags(tag)]
        return fields | {"language_variants": variants} if variants else fields

    @property
    def language_tags(self) -> tuple[str, str]:
        """`pivot_lang` and `lang`, each with its variant if one was requested."""
        variants = {languages.code(tag): tag for tag in self.language_variants}
        return variants.get(self.pivot_lang, self.pivot_lang), variants.get(self.lang, self.lang)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        unspaced = {self.lang, self.pivot_lang} & languages.WITHOUT_TOKENISER
        problems = {
            "--lang and --pivot-lang must differ": self.lang == self.pivot_lang,
            f"There is no tokeniser for {', '.join(unspaced)}: tokenise both sides yourself and "
            "pass --pretokenized": unspaced and not self.pretokenized,
            "--alignments needs --pretokenized, as links count the tokens that you made": (
                self.alignments and not self.pretokenized
            ),
            "Give --alignments or --model, not both": self.alignments and self.model,
            "No model is trained, so none can be saved": (
                self.save_model and (self.alignments or self.model or self.aligner == "neural")
            ),
            "--aligner neural cannot go with --alignments or --model": (
                self.aligner == "neural" and (self.alignments or self.model)
            ),
            "`normalize` can move token boundaries, so it cannot go with --alignments": (
                self.normalize and self.alignments
            ),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)
        return self
