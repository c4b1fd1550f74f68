"""Count a text's words in a `Dict`, whose keys are bytes.

python -m kernels.word_counts [TEXT_FILE]
"""

import collections

import numpy as np
from numba.extending import register_jitable

from gpualloc import Dict

from . import common
from .reading import read_text

SPAN = 32
"""The bytes of text that each thread gets."""


@register_jitable
def is_space(byte):
    return (byte == 32) | ((byte >= 9) & (byte <= 13))


@register_jitable
def starts_a_word(text, i):
    return not is_space(text[i]) and (i == 0 or is_space(text[i - 1]))


def count_span(i, counts, text):
    """Count the words that start in span i."""
    end, stop = i * SPAN, min((i + 1) * SPAN, text.size)
    while True:
        while end < stop and not starts_a_word(text, end):
            end += 1
        if end >= stop:
            return
        start = end
        while end < text.size and not is_space(text[end]):
            end += 1
        counts.add(text[start:end], 1)


def count_words(h, text):
    with Dict(h, bytes, np.int64) as counts:
        launch = common.parallel(count_span, h.backend)
        launch(text.size // SPAN + 1, counts, *common.to_backend(h.backend, text))
        return {word.decode(): count for word, count in counts.to_dict().items()}


def solve(h, text, arguments):
    data = bytearray(text.encode())
    counts = collections.Counter(count_words(h, np.frombuffer(data, np.uint8)))
    commonest = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:5]
    print(f"{counts.total():,} words, {len(counts):,} different; the commonest are {commonest}")
    assert counts == collections.Counter(word.decode() for word in data.split())
    print("collections.Counter agrees")


def main():
    parser = common.command_line(__doc__, "text, which is split at ASCII white space")
    common.run(parser, read_text, common.made_up_text, solve)


if __name__ == "__main__":
    main()
