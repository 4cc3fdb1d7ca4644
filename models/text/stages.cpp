#include "text/stages.hpp"

#include <array>
#include <cstdint>

#include "fail.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

constexpr std::size_t max_affix_bytes = 64;

struct ByteAlphabet {
  std::array<char32_t, 256> characters{};
  std::array<std::int16_t, 512> bytes{};
};

constexpr ByteAlphabet byte_alphabet = [] {
  ByteAlphabet alphabet;
  alphabet.bytes.fill(-1);
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < alphabet.characters.size(); ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.characters[byte] = visible ? byte : spare++;
    alphabet.bytes[alphabet.characters[byte]] = static_cast<std::int16_t>(byte);
  }
  return alphabet;
}();

}  // namespace

std::vector<Json> read_stages(const Json& stage, const std::string& list,
                              std::initializer_list<std::string_view> types) {
  if (stage.is_null()) return {};
  if (stage["type"].string() != "Sequence") {
    stage["type"].allow_only(types);
    return {stage};
  }
  std::vector<Json> stages;
  for (const Json& part : stage[list].elements()) {
    const std::vector<Json> inner = read_stages(part, list, types);
    stages.insert(stages.end(), inner.begin(), inner.end());
    if (stages.size() > max_stages)
      stage[list].reject(fmt::format("at most {} stages", max_stages));
  }
  return stages;
}

const std::string& read_character(const Json& value) {
  if (utf8::count_characters(value.string()) != 1) value.reject("one character");
  return value.string();
}

const std::string& read_affix(const Json& value) {
  static const std::string none;
  if (value.is_null()) return none;
  if (value.string().size() > max_affix_bytes) {
    value.reject(fmt::format("at most {} bytes long", max_affix_bytes));
  }
  return value.string();
}

PrependScheme read_prepend_scheme(const Json& metaspace) {
  metaspace["prepend_scheme"].allow_only({"always", "first", "never"});
  const std::string scheme = metaspace["prepend_scheme"].string_or("always");
  if (scheme == "never" || !metaspace["add_prefix_space"].boolean_or(true)) {
    return PrependScheme::never;
  }
  return scheme == "first" ? PrependScheme::first : PrependScheme::always;
}

char32_t byte_to_character(char byte) {
  return byte_alphabet.characters[static_cast<unsigned char>(byte)];
}

int character_to_byte(char32_t code) {
  return code < byte_alphabet.bytes.size() ? byte_alphabet.bytes[code] : -1;
}

}  // namespace tenslet::models
