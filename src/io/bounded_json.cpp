#include <cstddef>
#include <cstdint>
#include <vector>

#include <tenslet/files.hpp>

#include "base/check.hpp"

namespace tenslet {

std::string bounded_json(std::string text, std::string_view file, const JsonLimits& limits) {
  // At an error, the parser spells out each tab and line end since the last string in eight bytes,
  // and copies that several times. Past this many, they become spaces.
  constexpr std::int64_t max_controls = 100'000;
  std::int64_t controls = 0;
  // The members so far of each list or object that is open.
  std::vector<std::int64_t> open;
  std::int64_t values = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') in_string = !in_string;
    if (in_string) {
      if (byte == '\\') ++at;
      controls = 0;
      continue;
    }
    const bool is_control = byte == '\n' || byte == '\r' || byte == '\t';
    if (is_control && ++controls > max_controls) text[at] = ' ';
    const bool opens = byte == '[' || byte == '{';
    if ((byte == ']' || byte == '}') && !open.empty()) open.pop_back();
    if (opens) open.push_back(0);
    if (std::ssize(open) > limits.depth) {
      fail<FileError>("{}: its JSON nests deeper than the limit of {}", file, limits.depth);
    }
    if (byte == ':' && !open.empty() && ++open.back() > limits.members) {
      fail<FileError>("{}: has an object past the limit of {} members", file, limits.members);
    }
    if ((opens || byte == ',') && ++values > limits.values) {
      fail<FileError>("{}: holds more than the limit of {} values", file, limits.values);
    }
  }
  return text;
}

}  // namespace tenslet
