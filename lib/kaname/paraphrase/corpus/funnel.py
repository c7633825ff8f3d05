"""Why a record of the corpus was dropped."""

from enum import IntEnum


class Drop(IntEnum):
    """0 stands for a record that is kept."""

    header = 1
    malformed = 2
    low_score = 3
    empty = 4
    too_long = 5
    length_ratio = 6
    wrong_script = 7
    repeated = 8
