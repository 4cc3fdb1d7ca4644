#include "records.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <array>
#include <charconv>
#include <cstdio>
#include <utility>

namespace tenslet::cli {

std::string dump(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

std::string json_list(std::span<const float> values) {
  std::string list = "[";
  std::array<char, 32> number{};
  for (const float value : values) {
    if (list.size() > 1) list += ", ";
    list.append(number.data(), std::to_chars(number.begin(), number.end(), value).ptr);
  }
  list += ']';
  return list;
}

Records::Records(const JobInput& input, const JobOptions& options, const SharedOptions& shared,
                 std::string key)
    : input_(input), key_(std::move(key)), is_list_(shared.json), has_lines_(options.jsonl) {}

std::string Records::record(const Item& item, std::string_view key, std::string_view value) const {
  std::string place;
  if (input_.kind() == ItemKind::picture) place = fmt::format(R"("file": {}, )", dump(item.text));
  if (input_.is_from_file()) place += fmt::format(R"("line": {}, )", item.number);
  if (place.empty()) place = fmt::format(R"("argument": {}, )", item.number);
  return fmt::format(R"({{{}"{}": {}}})", place, key, value);
}

void Records::print(const Item& item) {
  if (is_list_) {
    fmt::print("{}\n", std::exchange(has_printed_, true) ? "," : fmt::format(R"({{"{}": [)", key_));
  }
  if (item.error.empty()) {
    std::fwrite(item.printed.data(), 1, item.printed.size(), stdout);
  } else if (is_json()) {
    fmt::print("{}", record(item, "error", dump(input_.describe_error(item))));
  }
  if (has_lines_) std::fputc('\n', stdout);
}

void Records::write(std::span<const Item> items, std::span<const float> /*values*/) {
  for (const Item& item : items) print(item);
}

void Records::finish() {
  if (is_list_) fmt::print("{}\n]}}\n", has_printed_ ? "" : fmt::format(R"({{"{}": [)", key_));
}

}  // namespace tenslet::cli
