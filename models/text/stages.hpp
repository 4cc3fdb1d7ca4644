// What the readers of tokenizer.json's stages share.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "loading/json.hpp"

namespace tenslet::models {

/// The most normalizers, pre-tokenizers, post-processors or decoders.
inline constexpr std::size_t max_stages = 32;

/// The stages that a member of tokenizer.json stands for: none, itself, or those that its Sequence
/// lists under `list`. Refuses one whose type is not among `types`.
std::vector<Json> read_stages(const Json& stage, const std::string& list,
                              std::initializer_list<std::string_view> types);

/// A string of one character.
const std::string& read_character(const Json& value);

/// A string that a stage adds to a text, which must be short.
const std::string& read_affix(const Json& value);

/// To which pieces of a text Metaspace adds a first space.
enum class PrependScheme { always, first, never };

PrependScheme read_prepend_scheme(const Json& metaspace);

/// Byte-level tokenizers write each byte as a visible character: itself, or else the next from
/// U+0100 on.
char32_t byte_to_character(char byte);
/// The reverse, or -1 for a character that stands for no byte.
int character_to_byte(char32_t code);

}  // namespace tenslet::models
