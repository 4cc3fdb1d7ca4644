// Feeds one text to a model, for a caller who picks the tokens. It is what the Decoders are.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/kv_pool.hpp"
#include "engine/step_batch.hpp"

namespace tenslet::models {

class SequenceDecoder {
 public:
  explicit SequenceDecoder(DecoderModel model);
  SequenceDecoder(const SequenceDecoder&) = delete;
  SequenceDecoder& operator=(const SequenceDecoder&) = delete;

  /// These are as CausalLM::Decoder's.
  Tensor feed(std::span<const std::int32_t> tokens);
  std::int64_t length() const { return std::ssize(text_); }
  void rewind(std::int64_t length);

 private:
  /// Brings the cache up to the end of the text.
  Tensor catch_up();

  DecoderModel model_;
  KvPool pool_;
  StepBatch batch_;
  std::function<Tensor(const StepBatch::Inputs&, const std::vector<Tensor>&)> step_;

  std::vector<std::int32_t> text_;
  std::vector<std::int32_t> pages_;
  /// How much of the text is in the cache, and whether as that of a long one.
  std::int64_t cached_ = 0;
  bool is_long_ = false;
};

}  // namespace tenslet::models
