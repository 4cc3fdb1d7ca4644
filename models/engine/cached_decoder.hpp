// Decoding one text with a cache of keys and values, for any causal transformer.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include <tenslet/ops.hpp>

namespace tenslet::models {

/// Queries [..., count, width] meet keys and values side by side, [..., keys, 2 * width], with one
/// batch axis or none. Gives the merged heads, in the queries' shape.
Tensor attend_by_head(const Tensor& queries, const Tensor& keys_and_values, std::int64_t heads,
                      const AttentionOptions& options = {});

class CachedDecoder {
 public:
  struct Sizes {
    std::int64_t vocabulary;
    std::int64_t positions;
    std::int64_t width;
    std::int64_t layers;
    std::int64_t heads;
  };

  /// From a layer's number and its queries, keys and values side by side, to its merged heads.
  using Attend = std::function<Tensor(std::int64_t layer, const Tensor& packed)>;
  /// From new tokens [count] and their positions [count], to the logits [1, vocabulary] of the
  /// token after the last. It is traced, so what it reads must change only in place.
  using Model = std::function<Tensor(const Tensor& ids, const Tensor& positions, const Attend&)>;

  CachedDecoder(const Sizes& sizes, DType dtype, Device device, Model model);
  CachedDecoder(const CachedDecoder&) = delete;
  CachedDecoder& operator=(const CachedDecoder&) = delete;

  /// These are as Gpt2::Decoder's.
  Tensor feed(std::span<const std::int32_t> tokens);
  std::int64_t length() const { return length_; }
  void rewind(std::int64_t length);

 private:
  /// Tokens above their positions, [2, count], in one upload.
  Tensor upload(std::span<const std::int32_t> tokens) const;
  Tensor run(const Tensor& input, const Attend& attend) const;
  Tensor step(const Tensor& input, std::int64_t slot_count) const;
  Tensor feed_one(const Tensor& input) const;
  Tensor feed_many(const Tensor& input) const;

  Sizes sizes_;
  Model model_;
  Tensor memory_;
  /// [layers, 1 + positions, keys and values].
  Tensor slots_;
  std::int64_t length_ = 0;
  std::function<Tensor(const Tensor&, std::int64_t)> compiled_step_;
};

}  // namespace tenslet::models
