"""Writes unicode_tables.hpp by asking Hugging Face's tokenizers about every code point.

That library takes its categories, its decompositions and its lower case from different versions
of Unicode, so no single Unicode database gives its ids. Run this in Python 3.11 with `tokenizers`
installed, then clang-format the result. tests/oracle checks the tables against the library.
"""

import unicodedata
from collections.abc import Callable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

CODES = [code for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]

HEAD = """\
// Written by measure_unicode.py from tokenizers {version}. Do not edit.
#pragma once

#include <cstdint>

namespace tenslet::models::unicode {{

struct Range {{
  char32_t first;
  char32_t last;
}};

/// Every `step`-th code point of the range has its lower case `offset` further on.
struct CaseRun {{
  char32_t first;
  char32_t last;
  std::int32_t step;
  std::int32_t offset;
}};

/// Patterns class each code point of the range as they class `code`, whose UTF-8 is as long.
struct Substitute {{
  char32_t first;
  char32_t last;
  char32_t code;
}};
"""


def bert_step(name: str) -> Callable[[str], str]:
    """One step of BertNormalizer, alone."""
    steps = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    normalizer = normalizers.BertNormalizer(**{step: step == name for step in steps})
    normalize: Callable[[str], str] = normalizer.normalize_str
    return normalize


def table(comment: str, kind: str, name: str, rows: list[str]) -> str:
    return f"\n/// {comment}\ninline constexpr {kind} {name}[] = {{{', '.join(rows)},}};\n"


def ranges(name: str, comment: str, holds: Callable[[str], bool]) -> str:
    runs: list[list[int]] = []
    for code in CODES:
        if not holds(chr(code)):
            continue
        if runs and runs[-1][1] == code - 1:
            runs[-1][1] = code
        else:
            runs.append([code, code])
    return table(comment, "Range", name, [f"{{0x{first:X}, 0x{last:X}}}" for first, last in runs])


def case_runs() -> str:
    lower = bert_step("lowercase")
    runs: list[list[int]] = []
    for code in CODES:
        offset = ord(lower(chr(code))[0]) - code
        if offset == 0:
            continue
        if runs:
            first, last, step, run_offset = runs[-1]
            if offset == run_offset and code - last in ((1, 2) if first == last else (step,)):
                runs[-1] = [first, code, code - last, offset]
                continue
        runs.append([code, code, 1, offset])
    rows = [f"{{0x{first:X}, 0x{last:X}, {step}, {offset}}}" for first, last, step, offset in runs]
    return table("Capitals.", "CaseRun", "capitals", rows)


def matching(pattern: str, letters: str) -> str:
    """Those of the letters that a pattern of one character matches."""
    drop = normalizers.Replace(Regex(f"[^{pattern}]+"), "").normalize_str
    return "".join(drop(letters[at : at + 1000]) for at in range(0, len(letters), 1000))


def substitutes() -> str:
    """For each character that the library's patterns know better than Unicode 14, an older one."""
    assert unicodedata.unidata_version == "14.0.0", "the version that PCRE2 10.39 to 10.42 have"
    assigned = matching(r"\p{L}\p{M}\p{N}\p{P}\p{S}\p{Z}\p{Cf}", "".join(map(chr, CODES)))
    # PCRE2 takes the Mongolian vowel separator for a space, as Unicode did before 6.3.
    runs = [[0x180E, 0x180E, 0x200B]]
    for category in {unicodedata.category(letter) for letter in assigned} - {"Cn"}:
        members = [ord(letter) for letter in matching(rf"\p{{{category}}}", assigned)]
        old = {code for code in members if unicodedata.category(chr(code)) == category}
        for code in sorted(set(members) - old):
            if runs[-1][1] == code - 1 and runs[-1][2] in old:
                runs[-1][1] = code
                continue
            # The nearest is the likeliest to be of the same script.
            as_long = (
                other for other in old if len(chr(other).encode()) == len(chr(code).encode())
            )
            runs.append([code, code, min(as_long, key=lambda other: (abs(other - code), other))])
    rows = [f"{{0x{first:X}, 0x{last:X}, 0x{code:X}}}" for first, last, code in sorted(runs)]
    return table("Newer than Unicode 14.", "Substitute", "substitutes", rows)


def main() -> None:
    clean = bert_step("clean_text")
    space_out = bert_step("handle_chinese_chars")
    strip = bert_step("strip_accents")
    decompose = normalizers.NFD().normalize_str
    flatten = normalizers.NFKD().normalize_str
    strip_marks = normalizers.StripAccents().normalize_str
    split_digits = pre_tokenizers.Digits().pre_tokenize_str
    splitter = pre_tokenizers.BertPreTokenizer()

    def words(letter: str) -> int:
        return len(splitter.pre_tokenize_str(f"a{letter}a"))

    def is_accent(letter: str) -> bool:
        return decompose(letter) == letter and not strip(letter)

    def is_reordered(letter: str) -> bool:
        # Between the marks of the highest and the lowest class, any other mark lets them swap.
        probe = f"\u0345{letter}\u0334"
        return unicodedata.combining(letter) > 0 and decompose(probe) != probe

    text = HEAD.format(version=tokenizers.__version__)
    text += ranges("controls", "Dropped by cleaning.", lambda letter: not clean(letter))
    text += ranges("spaces", "Between words.", lambda letter: words(letter) == 2)
    text += ranges("punctuation", "Each is a word.", lambda letter: words(letter) == 3)
    text += ranges("ideographs", "Spaced out.", lambda letter: space_out(letter) != letter)
    text += ranges("composites", "Split by NFD.", lambda letter: decompose(letter) != letter)
    text += ranges(
        "ordered_marks",
        "Sorted by NFD, by combining class.",
        lambda letter: decompose(letter) == letter and is_reordered(letter),
    )
    text += ranges("accents", "Stripped after NFD.", is_accent)
    text += ranges("variants", "Changed by NFKD alone.", lambda c: flatten(c) != decompose(c))
    text += ranges("marks", "Dropped by StripAccents.", lambda letter: not strip_marks(letter))
    text += ranges("numbers", "Split off by Digits.", lambda c: len(split_digits(f"a{c}")) == 2)
    text += case_runs()
    text += substitutes()
    text += "\n}  // namespace tenslet::models::unicode\n"
    Path(__file__).with_name("unicode_tables.hpp").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
