#include "loading/name_table.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string_view>

#include "fail.hpp"

namespace tenslet::models {
namespace {

struct Match {
  /// What each # stood for.
  std::vector<std::string_view> numbers;
  std::string_view rest;
};

std::optional<Match> match(std::string_view pattern, std::string_view name) {
  Match found;
  for (const char symbol : pattern) {
    const std::string_view taken =
        name.substr(0, symbol == '#' ? name.find_first_not_of("0123456789") : 1);
    if (taken.empty() || (symbol != '#' && taken.front() != symbol)) return {};
    if (symbol == '#') found.numbers.push_back(taken);
    name.remove_prefix(taken.size());
  }
  found.rest = name;
  return found;
}

std::string substitute(std::string_view pattern, const Match& found) {
  std::string name;
  auto number = found.numbers.begin();
  for (const char symbol : pattern) {
    if (symbol == '#' && number != found.numbers.end()) {
      name += *number++;
    } else {
      name += symbol;
    }
  }
  return name.append(found.rest);
}

StoredForm apply(const NameTable::Rule& rule, const Match& found, const Shape& shape) {
  const std::vector<std::int64_t> shares =
      rule.shares.empty() ? std::vector<std::int64_t>(rule.stored.size(), 1) : rule.shares;
  const std::int64_t total = std::reduce(shares.begin(), shares.end());
  const bool is_packed = shares.size() > 1;
  if (shares.empty() || shares.size() != rule.stored.size() || std::ranges::min(shares) < 1 ||
      (is_packed && (shape.empty() || shape[0] % total != 0))) {
    fail<ArgumentError>("NameTable: the rule for '{}' cannot split {} {} into {} parts", rule.name,
                        substitute(rule.name, found), to_string(shape), rule.stored.size());
  }
  StoredForm form{.transposed = rule.transposed && shape.size() == 2};
  for (std::size_t at = 0; at < shares.size(); ++at) {
    Shape part = shape;
    if (is_packed) part[0] = shape[0] / total * shares[at];
    if (form.transposed) part = {part[1], part[0]};
    form.parts.push_back({substitute(rule.stored[at], found), part});
  }
  return form;
}

}  // namespace

StoredForm stored_form(const NameTable& table, const std::string& name, const Shape& shape) {
  for (const NameTable::Rule& rule : table.rules) {
    if (const std::optional<Match> found = match(rule.name, name))
      return apply(rule, *found, shape);
  }
  return {.parts = {{name, shape}}};
}

std::string canonical_name(const NameTable& table, const std::string& stored) {
  std::string name =
      stored.substr(stored.starts_with(table.base_prefix) ? table.base_prefix.size() : 0);
  // Checkpoints that were converted from TensorFlow have these.
  if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind("gamma"), name.size(), "weight");
  if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind("beta"), name.size(), "bias");
  return name;
}

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(
      patterns, [&](const std::string& pattern) { return match(pattern, name).has_value(); });
}

bool is_head(const NameTable& table, const std::string& name) {
  return !table.body.empty() && !matches_any(table.body, name);
}

NamedTensors stored_weights(const NamedTensors& state, const NameTable& table) {
  NamedTensors stored;
  for (const auto& [name, tensor] : state) {
    const StoredForm form = stored_form(table, name, tensor.shape());
    std::int64_t row = 0;
    for (const StoredForm::Part& part : form.parts) {
      Tensor view = tensor.detach();
      if (form.parts.size() > 1) {
        view = view.slice(0, row, row + part.shape[form.transposed ? 1 : 0]);
        row += view.size(0);
      }
      if (matches_any(table.inert, canonical_name(table, part.name))) continue;
      stored.emplace(part.name, form.transposed ? view.T() : view);
    }
  }
  return stored;
}

}  // namespace tenslet::models
