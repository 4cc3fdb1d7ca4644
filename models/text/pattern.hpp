// Finding things in a text: a string, a class of characters, or a regular expression.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "loading/json.hpp"

namespace tenslet::models {

/// Takes the bytes where a match starts and ends.
using MatchVisitor = std::function<void(std::size_t, std::size_t)>;
/// Gives each match in a text, from the left. No two overlap.
using Pattern = std::function<void(std::string_view, const MatchVisitor&)>;

/// What stands for `\w` inside a class. PCRE2's own leaves out the marks.
inline constexpr std::string_view word_characters =
    R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{24B6}-\x{24E9})"
    R"(\x{1F130}-\x{1F149}\x{1F150}-\x{1F169}\x{1F170}-\x{1F189})";

/// An empty string matches nowhere.
Pattern string_pattern(std::string text);
/// Each character is a match of its own.
Pattern character_pattern(bool (*matches)(char32_t));
/// `expression` is in the syntax of Oniguruma, which `tokenizers` uses. Throws UnsupportedError
/// about `source` if PCRE2 cannot be made to read it alike. The pattern throws FileError if it
/// backtracks past PCRE2's limits.
Pattern regex_pattern(std::string_view expression, const Json& source = {});

/// Reads {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Json& pattern);

}  // namespace tenslet::models
