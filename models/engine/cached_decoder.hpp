// Decoding one text with a KV cache, for any causal transformer.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <tenslet/models/causal_lm.hpp>

namespace tenslet::models {

class CachedDecoder {
 public:
  /// From new tokens [count] to the logits [1, vocabulary] of the token after the last. It is
  /// traced, so what it reads must change only in place.
  using Forward = std::function<Tensor(const Tensor& ids, const KvCache& cache)>;

  CachedDecoder(CausalLM::Spec spec, DType dtype, Device device, Forward forward);
  CachedDecoder(const CachedDecoder&) = delete;
  CachedDecoder& operator=(const CachedDecoder&) = delete;

  /// These are as CausalLM::Decoder's.
  Tensor feed(std::span<const std::int32_t> tokens);
  std::int64_t length() const { return length_; }
  void rewind(std::int64_t length);

 private:
  /// Tokens above their positions, [2, count], in one upload.
  Tensor upload(std::span<const std::int32_t> tokens) const;
  Tensor step(const Tensor& input, std::int64_t slot_count) const;

  CausalLM::Spec spec_;
  Forward forward_;
  /// The keys of each layer, and then the values.
  std::vector<Tensor> caches_;
  std::int64_t length_ = 0;
  std::function<Tensor(const Tensor&, std::int64_t)> compiled_step_;
};

}  // namespace tenslet::models
