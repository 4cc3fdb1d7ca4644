#include "engine/sequence_decoder.hpp"

#include <algorithm>
#include <utility>

#include <tenslet/compile.hpp>

#include "fail.hpp"

namespace tenslet::models {

SequenceDecoder::SequenceDecoder(DecoderModel model)
    : model_(std::move(model)),
      pool_(model_, model_.dtype),
      batch_(model_),
      step_(compile([this](const StepBatch::Inputs& inputs, const std::vector<Tensor>& pool) {
        return StepBatchView(inputs).logits(model_, pool).select(0, 0);
      })) {}

Tensor SequenceDecoder::feed(std::span<const std::int32_t> tokens) {
  const std::int64_t before = length();
  const std::int64_t room = model_.spec.positions - before;
  if (tokens.empty() || std::ssize(tokens) > room) {
    fail<ArgumentError>("feed: expected 1 to {} more tokens, but got {}", room, tokens.size());
  }
  require_in_vocabulary("feed", tokens, model_.spec);
  text_.insert(text_.end(), tokens.begin(), tokens.end());
  try {
    return catch_up();
  } catch (...) {
    rewind(before);
    throw;
  }
}

Tensor SequenceDecoder::catch_up() {
  const NoGradScope no_grad;
  const std::int64_t needed = pages_for(length());
  if (needed > pool_.pages()) {
    pool_.grow(std::min(pool_.size_for(needed), pages_for(model_.spec.positions)));
  }
  while (std::ssize(pages_) < needed) {
    pages_.push_back(static_cast<std::int32_t>(pages_.size()) + 1);
  }
  if (is_long_ != is_long(model_.spec, length())) {
    is_long_ = !is_long_;
    cached_ = 0;
  }

  Tensor logits;
  while (cached_ < length()) {
    const std::int64_t count = std::min(length() - cached_, usual_step_tokens(model_.device));
    const Chunk chunk{.tokens = std::span(text_).subspan(cached_, count),
                      .cached = cached_,
                      .text_length = length(),
                      .pages = pages_};
    batch_.upload({&chunk, 1});
    logits = step_(batch_.inputs(), pool_.tensors());
    cached_ += count;
  }
  return logits;
}

void SequenceDecoder::rewind(std::int64_t length) {
  if (length < 0 || length > this->length()) {
    fail<ArgumentError>("rewind: expected a length from 0 to {}, but got {}", this->length(),
                        length);
  }
  text_.resize(length);
  cached_ = std::min(cached_, length);
}

}  // namespace tenslet::models
