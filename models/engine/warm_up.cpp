#include "engine/warm_up.hpp"

#include <algorithm>
#include <vector>

#include <tenslet/models/interrupt.hpp>

namespace tenslet::models {
namespace {

struct StepShape {
  std::int64_t rows = 0;
  /// In all rows together. A step with one in each decodes.
  std::int64_t tokens = 0;
  bool is_masked = false;

  friend bool operator==(const StepShape&, const StepShape&) = default;
};

/// A count for each size to which `pad` rounds those from `least` to `most`.
std::vector<std::int64_t> sizes(std::int64_t least, std::int64_t most,
                                std::int64_t (*pad)(std::int64_t)) {
  std::vector<std::int64_t> all;
  for (std::int64_t count = least; count <= most; count = all.back() + 1) {
    all.push_back(std::min(pad(count), most));
  }
  return all;
}

/// The largest come first, so that what grows to fit them has its size before the others are
/// planned. The rest are in the order in which a growing load meets them. Only a step that decodes
/// is planned again under a grammar.
std::vector<StepShape> step_shapes(std::int64_t most_rows, std::int64_t most_tokens, bool masks) {
  std::vector<StepShape> shapes;
  const auto add = [&](const StepShape& shape) {
    if (std::ranges::count(shapes, shape) == 0) shapes.push_back(shape);
  };
  const auto add_decoding = [&](bool is_masked) {
    for (const std::int64_t rows : sizes(1, most_rows, padded_tokens)) add({rows, rows, is_masked});
  };
  const auto add_packed = [&](std::int64_t fewest_rows) {
    const std::int64_t least = std::max(fewest_rows + 1, fewest_packed_tokens);
    for (const std::int64_t tokens : sizes(least, most_tokens, padded_tokens)) {
      add({fewest_rows, tokens});
    }
  };
  add({most_rows, most_rows});
  add({1, most_tokens});
  add({1, 1});
  add_packed(1);
  add_decoding(false);
  if (masks) add_decoding(true);
  for (std::int64_t rows = 2; rows <= most_rows; rows = padded_rows(rows) + 1) add_packed(rows);
  return shapes;
}

/// One prompt has all the tokens that the other rows leave.
void run(Scheduler& scheduler, const StepShape& shape, const std::optional<Grammar>& grammar) {
  Request request{.max_tokens = 1, .sampling = {.temperature = 0}};
  if (shape.is_masked) request.grammar = grammar;
  std::vector<std::shared_ptr<Sequence>> sequences;
  for (std::int64_t row = 0; row < shape.rows; ++row) {
    request.prompt.assign(row == 0 ? shape.tokens - shape.rows + 1 : 1, 0);
    sequences.push_back(std::make_shared<Sequence>(request, scheduler.model().spec));
  }
  try {
    for (const std::shared_ptr<Sequence>& sequence : sequences) scheduler.add(sequence);
    while (scheduler.step()) continue;
  } catch (...) {
    for (const std::shared_ptr<Sequence>& sequence : sequences) scheduler.cancel(*sequence);
    throw;
  }
  scheduler.cache().allocator().forget_prefixes();
}

}  // namespace

void warm_up(Scheduler& scheduler, std::int64_t context, std::chrono::duration<double> limit,
             const std::optional<Grammar>& grammar) {
  const auto start = std::chrono::steady_clock::now();
  const EngineOptions& options = scheduler.options();
  const std::int64_t most_tokens = std::min(
      options.step_tokens.value_or(usual_step_tokens(scheduler.model().device)), context - 1);
  if (most_tokens < 1) return;
  const EngineStats totals = scheduler.stats();
  for (const StepShape& shape :
       step_shapes(options.max_sequences, most_tokens, grammar.has_value())) {
    if (std::chrono::steady_clock::now() - start >= limit) break;
    InterruptScope::poll();
    run(scheduler, shape, grammar);
    scheduler.restore_totals(totals);
  }
}

}  // namespace tenslet::models
