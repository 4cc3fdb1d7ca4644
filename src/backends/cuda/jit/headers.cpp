#include "backends/cuda/jit/headers.hpp"

#include <algorithm>

namespace tenslet::cuda {
namespace {

void add_includes(std::string_view text, std::span<const Header> headers,
                  std::vector<Header>& found) {
  constexpr std::string_view directive = "#include \"";
  for (auto at = text.find(directive); at != std::string_view::npos; at = text.find(directive)) {
    text.remove_prefix(at + directive.size());
    const std::string_view name = text.substr(0, text.find('"'));
    const auto header = std::ranges::find(headers, name, &Header::name);
    if (header == headers.end() || std::ranges::count(found, name, &Header::name) > 0) continue;
    found.push_back(*header);
    add_includes(header->text, headers, found);
  }
}

}  // namespace

std::vector<Header> included_headers(std::string_view source, std::span<const Header> headers) {
  std::vector<Header> found;
  add_includes(source, headers, found);
  return found;
}

}  // namespace tenslet::cuda
