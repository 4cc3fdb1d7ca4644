// The properties of characters, as the `tokenizers` library has them.
#pragma once

#include <optional>
#include <string>

namespace tenslet::models::unicode {

bool is_control(char32_t code);
bool is_space(char32_t code);
bool is_punctuation(char32_t code);
bool is_number(char32_t code);
/// A CJK ideograph.
bool is_ideograph(char32_t code);
/// A combining mark of any kind.
bool is_mark(char32_t code);
/// A mark that takes no room of its own.
bool is_accent(char32_t code);

/// The lower case, or its first character for U+0130, whose lower case alone has two.
char32_t lowercase(char32_t code);

/// Marks are sorted by this. It is zero for a character that they never move past.
int combining_class(char32_t code);
/// Replaces `parts` by the character's canonical decomposition, or its compatibility one.
void decompose(char32_t code, bool compatibility, std::u32string& parts);
/// The one character that is canonically equal to the two, if NFC uses it.
std::optional<char32_t> compose(char32_t first, char32_t second);

/// A character whose UTF-8 is as long, and that PCRE2 classes as the library's patterns class this
/// one. It differs only for characters that PCRE2 may be too old to know.
char32_t substitute(char32_t code);

}  // namespace tenslet::models::unicode
