// A step's integers go up as one tensor, in which these fields follow one another:
//
//     decoding   ids, positions, text lengths, generated, and an increment for each   [rows]
//     packed     ids, positions, text lengths                                         [tokens]
//                generated, cached lengths, last tokens' places                       [rows]
//                starts                                                               [rows + 1]
#include "engine/step_batch.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include <tenslet/ops.hpp>

#include "engine/kv_pool.hpp"

namespace tenslet::models {
namespace {

/// As an increment, it marks a place that takes the sampled token.
constexpr std::int32_t takes_token = -1;
constexpr std::int64_t narrowest_table = 32;

/// The least of first, 4 * first, 16 * first and so on that reaches `count`.
std::int64_t next_in_series(std::int64_t count, std::int64_t first) {
  std::int64_t size = first;
  while (size < count) size *= 4;
  return size;
}

/// Appends fields, each of which is padded with zeros.
class Packer {
 public:
  explicit Packer(std::span<const Chunk> chunks) : chunks_(chunks) {}

  /// `value` takes a chunk and a token's place in it.
  template <class Value>
  void add_for_tokens(std::int64_t size, const Value& value) {
    auto next = append(size);
    for (const Chunk& chunk : chunks_) {
      for (std::int64_t at = 0; at < std::ssize(chunk.tokens); ++at) {
        *next++ = static_cast<std::int32_t>(value(chunk, at));
      }
    }
  }

  template <class Value>
  void add_for_rows(std::int64_t size, const Value& value) {
    auto next = append(size);
    for (const Chunk& chunk : chunks_) *next++ = static_cast<std::int32_t>(value(chunk));
  }

  /// A sequence of padding has no tokens.
  void add_starts(std::int64_t rows) {
    const auto starts = append(rows + 1);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::size_t count = row < std::ssize(chunks_) ? chunks_[row].tokens.size() : 0;
      starts[row + 1] = starts[row] + static_cast<std::int32_t>(count);
    }
  }

  const std::vector<std::int32_t>& values() const { return values_; }

 private:
  std::vector<std::int32_t>::iterator append(std::int64_t size) {
    return values_.insert(values_.end(), size, 0);
  }

  std::span<const Chunk> chunks_;
  std::vector<std::int32_t> values_;
};

/// The old tensor goes first, so that the new one takes its address and no plan has to be patched.
void replace(Tensor& tensor, const std::vector<std::int32_t>& values, const Shape& shape,
             Device device) {
  tensor = {};
  tensor = tenslet::tensor(values, shape, device);
}

}  // namespace

std::int64_t usual_step_tokens(Device device) {
  return device.kind() == DeviceKind::cuda ? 2048 : 512;
}

/// Small steps are bound by memory, so padding costs them little. Larger ones get four sizes to
/// each doubling.
std::int64_t padded_tokens(std::int64_t count) {
  const auto size = static_cast<std::uint64_t>(count);
  if (count <= 128) return static_cast<std::int64_t>(std::bit_ceil(size));
  return round_up(count,
                  std::max<std::int64_t>(64, static_cast<std::int64_t>(std::bit_floor(size)) / 4));
}

std::int64_t padded_rows(std::int64_t count) { return next_in_series(count, 1); }

StepBatch::StepBatch(const DecoderModel& model)
    : device_(model.device), most_pages_(pages_for(model.spec.positions)) {}

void StepBatch::upload(std::span<const Chunk> chunks) {
  std::int64_t tokens = 0;
  for (const Chunk& chunk : chunks) tokens += std::ssize(chunk.tokens);
  rows_ = std::ssize(chunks);
  const bool decodes = tokens == rows_;
  if (device_.kind() != DeviceKind::cpu) {
    tokens = padded_tokens(decodes ? tokens : std::max(tokens, fewest_packed_tokens));
    rows_ = decodes ? tokens : padded_rows(rows_);
  }

  Packer packer(chunks);
  packer.add_for_tokens(tokens, [](const Chunk& chunk, auto at) { return chunk.tokens[at]; });
  packer.add_for_tokens(tokens, [](const Chunk& chunk, auto at) { return chunk.cached + at; });
  packer.add_for_tokens(tokens, [](const Chunk& chunk, auto) { return chunk.text_length; });
  packer.add_for_rows(rows_, [](const Chunk& chunk) { return chunk.generated; });
  if (decodes) {
    for (const std::int32_t increment : {takes_token, 1, 1, 1}) {
      packer.add_for_rows(rows_, [&](const Chunk&) { return increment; });
    }
  } else {
    std::int64_t last = -1;
    packer.add_for_rows(rows_, [](const Chunk& chunk) { return chunk.cached; });
    packer.add_for_rows(rows_,
                        [&](const Chunk& chunk) { return last += std::ssize(chunk.tokens); });
    packer.add_starts(rows_);
  }
  replace(std::get<0>(inputs_), packer.values(), {std::ssize(packer.values())}, device_);
  std::get<std::int64_t>(inputs_) = decodes ? 0 : tokens;
  update_page_table(chunks);
}

void StepBatch::update_page_table(std::span<const Chunk> chunks) {
  std::int64_t longest = 0;
  for (const Chunk& chunk : chunks) longest = std::max(longest, std::ssize(chunk.pages));
  const Shape shape{rows_, std::min(next_in_series(longest, narrowest_table), most_pages_)};
  std::vector<std::int32_t> table(shape[0] * shape[1], scratch_page);
  for (std::int64_t row = 0; row < std::ssize(chunks); ++row) {
    std::ranges::copy(chunks[row].pages, table.begin() + row * shape[1]);
  }
  Tensor& uploaded = std::get<1>(inputs_);
  if (uploaded.defined() && uploaded.shape() == shape && table == page_table_) return;
  replace(uploaded, table, shape, device_);
  page_table_ = std::move(table);
}

StepBatchView::StepBatchView(const StepBatch::Inputs& inputs) {
  const Tensor& integers = std::get<0>(inputs);
  const Tensor& page_table = cache_.page_table.emplace(std::get<1>(inputs));
  const std::int64_t packed = std::get<std::int64_t>(inputs);
  const std::int64_t rows = page_table.size(0);
  const std::int64_t tokens = packed > 0 ? packed : rows;

  std::int64_t end = 0;
  const auto take = [&](std::int64_t size) {
    end += size;
    return integers.slice(0, end - size, end);
  };
  ids_ = take(tokens);
  cache_.positions = take(tokens);
  cache_.text_lengths = take(tokens);
  generated_ = take(rows);
  if (packed > 0) {
    cache_.lengths = take(rows);
    last_ = take(rows);
    cache_.starts = take(rows + 1);
  } else {
    cache_.lengths = cache_.positions;
    state_ = integers.slice(0, 0, end).reshape({-1, rows});
    increments_ = integers.slice(0, end).reshape({-1, rows});
  }
}

Tensor StepBatchView::logits(const DecoderModel& model, std::span<const Tensor> pool) const {
  KvCache cache = cache_;
  const auto middle = pool.begin() + std::ssize(pool) / 2;
  cache.keys.assign(pool.begin(), middle);
  cache.values.assign(middle, pool.end());
  if (last_.defined() && last_.size(0) < ids_.size(0)) cache.wanted = last_;
  Tensor hidden = model.hidden_states(ids_, cache);
  // A model with blocks of its own may give every token's.
  if (last_.defined() && hidden.size(0) == ids_.size(0)) hidden = embedding(last_, hidden);
  return model.logits(hidden).to(float32);
}

Tensor StepBatchView::last_tokens() const {
  return last_.defined() ? gather(ids_, 0, last_) : ids_;
}

void StepBatchView::advance(const Tensor& sampled) const {
  if (!state_.defined()) return;
  // Logits that are not finite give -1. The host learns of it only after the next step is queued.
  const Tensor tokens = maximum(sampled.expand(state_.shape()), 0);
  state_.copy_(where(increments_ == takes_token, tokens, state_ + increments_));
}

}  // namespace tenslet::models
