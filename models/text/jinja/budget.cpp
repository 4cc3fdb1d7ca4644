#include "text/jinja/budget.hpp"

#include <algorithm>
#include <optional>

#include "fail.hpp"

namespace tenslet::models::jinja {
namespace {

thread_local std::optional<std::size_t> characters_left;

}  // namespace

Budget::Budget() { characters_left = max_steps * characters_per_step; }

Budget::~Budget() { characters_left.reset(); }

void spend_steps(std::size_t count) {
  spend_characters(std::min(count, Budget::max_steps + 1) * Budget::characters_per_step);
}

void spend_characters(std::size_t count) {
  if (!characters_left) return;
  if (count > *characters_left) {
    fail<ArgumentError>("it takes more than the limit of {} steps", Budget::max_steps);
  }
  *characters_left -= count;
}

}  // namespace tenslet::models::jinja
