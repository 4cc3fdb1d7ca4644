// The inputs of one step, packed for the device, and the model's pass over them.
#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "engine/decoder_model.hpp"

namespace tenslet::models {

/// One sequence's part of a step.
struct Chunk {
  std::span<const std::int32_t> tokens{};
  /// How many tokens come before them in the cache, and how many the whole text has.
  std::int64_t cached = 0;
  std::int64_t text_length = 0;
  /// How many of the text's tokens were generated.
  std::int64_t generated = 0;
  std::span<const std::int32_t> pages{};
};

/// The most tokens in a step, unless a caller says otherwise.
std::int64_t usual_step_tokens(Device device);

inline constexpr std::int64_t fewest_packed_tokens = 16;
/// To how many a GPU's step pads its tokens, and a packed one its rows.
std::int64_t padded_tokens(std::int64_t count);
std::int64_t padded_rows(std::int64_t count);

/// In a decoding step each sequence has one token, and the batch can advance on the device. Any
/// other step is packed. On a GPU both are padded to one of a few sizes, since each needs a plan.
class StepBatch {
 public:
  /// What a compiled step takes: all the other integers, the page table, and how many tokens are
  /// packed, which is zero in a decoding step.
  using Inputs = std::tuple<Tensor, Tensor, std::int64_t>;

  explicit StepBatch(const DecoderModel& model);

  void upload(std::span<const Chunk> chunks);
  /// Reads only the chunks' pages, and uploads the table only if it has changed.
  void update_page_table(std::span<const Chunk> chunks);

  const Inputs& inputs() const { return inputs_; }
  /// With the padding.
  std::int64_t rows() const { return rows_; }
  bool is_decoding() const { return std::get<std::int64_t>(inputs_) == 0; }

 private:
  Device device_;
  std::int64_t most_pages_;
  std::int64_t rows_ = 0;
  Inputs inputs_;
  /// What the device has.
  std::vector<std::int32_t> page_table_;
};

/// A batch, as a compiled step sees it.
class StepBatchView {
 public:
  explicit StepBatchView(const StepBatch::Inputs& inputs);

  /// Runs the model on `pool`, which is a KvPool's tensors. Gives the float32 logits [rows,
  /// vocabulary] after each sequence's last token.
  Tensor logits(const DecoderModel& model, std::span<const Tensor> pool) const;

  /// For each row.
  Tensor last_tokens() const;
  const Tensor& generated() const { return generated_; }

  /// Makes a decoding step's inputs those of the next one, in place. Does nothing if it is packed.
  void advance(const Tensor& sampled) const;

 private:
  Tensor ids_;
  KvCache cache_;
  Tensor generated_;
  /// Of a packed step: where each sequence's last token lies.
  Tensor last_;
  /// Of a decoding step: its fields [4, rows], and what each step adds to them.
  Tensor state_;
  Tensor increments_;
};

}  // namespace tenslet::models
