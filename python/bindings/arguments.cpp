#include "arguments.hpp"

#include <fmt/core.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace tenslet::python {

void require_rank(std::string_view operation, std::size_t rank) {
  if (rank <= max_rank) return;
  throw ArgumentError(
      fmt::format("{}: a tensor has at most {} axes, but got {}", operation, max_rank, rank));
}

Dims take_dims(const nanobind::args& given, std::string_view operation) {
  Form<Dims>::Type dims;
  if (!nanobind::try_cast(given.size() == 1 ? nanobind::handle(given[0]) : nanobind::handle(given),
                          dims)) {
    throw nanobind::type_error("expected integers, or one sequence of them");
  }
  return take<Dims>(dims, operation);
}

int position_of(const std::string& word, std::string_view choices) {
  const std::size_t at = choices.find("'" + word + "'");
  if (at == std::string_view::npos || word.find(',') != std::string::npos) {
    throw ArgumentError(fmt::format("expected one of {}, but got '{}'", choices, word));
  }
  return static_cast<int>(std::ranges::count(choices.substr(0, at), ','));
}

Causal take_causal(const CausalArgument& causal, const Tensor& queries, const Tensor& keys) {
  if (!causal) return Causal::none;
  if (const auto* word = std::get_if<Word<Causal>>(&*causal)) return Form<Causal>::take(*word);
  if (!std::get<bool>(*causal)) return Causal::none;
  if (queries.rank() >= 2 && keys.rank() >= 2 && queries.size(-2) != keys.size(-2)) {
    throw ArgumentError(
        fmt::format("attention: causal=True is ambiguous for {} queries and {} keys; say "
                    "'top_left', as PyTorch means it, or 'bottom_right', as a cache needs",
                    queries.size(-2), keys.size(-2)));
  }
  return Causal::top_left;
}

}  // namespace tenslet::python
