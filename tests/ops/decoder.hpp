// A small decoder as a user would write it, with the variations that today's families have.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <tenslet/tenslet.hpp>

namespace tenslet {

struct DecoderOptions {
  DType dtype = bfloat16;
  bool is_quantized = true;
  /// Whether Q, K and V are one matrix, and gate and up another.
  bool is_packed = true;
  /// Biases, a norm on each head's Q and K, RoPE of half a head, layer norms before the branches,
  /// and a norm after one.
  bool has_extras = false;
  /// The size of one column of every embedding.
  float outlier = 1;
  std::int64_t width = 576;
  std::int64_t hidden = 2304;
  std::int64_t heads = 6;
  std::int64_t key_heads = 2;
  std::int64_t dim = 64;
  std::int64_t layers = 3;
  std::int64_t vocabulary = 1003;
  std::int64_t capacity = 48;
  /// Whether the cache is in pages of 16 slots, in reverse order.
  bool is_paged = false;
  bool has_fp8_cache = false;
  std::int64_t batch = 1;
};

/// Its weights depend on the options alone. With `widened`, it computes with them in float32.
class Decoder {
 public:
  Decoder(const DecoderOptions& options, Device device, bool widened = false)
      : options_(options), device_(device), dtype_(widened ? float32 : options.dtype) {
    const auto& [dtype, is_quantized, is_packed, has_extras, outlier, width, hidden, heads,
                 key_heads, dim, layers, vocabulary, capacity, is_paged, has_fp8_cache, batch] =
        options;
    const std::int64_t pages = is_paged ? capacity / 16 : 1;
    if (is_paged)
      page_table_ = flip(arange(batch * pages, int32, device), {0}).reshape({batch, -1});
    manual_seed(1);
    words_ = random({vocabulary, width}, 1);
    words_.select(1, 5) *= outlier;
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      layers_.push_back({norm(width, has_extras), norm(dim), norm(width), norm(width, has_extras),
                         projections(width, {heads * dim, key_heads * dim, key_heads * dim}),
                         projections(heads * dim, {width}), projections(width, {hidden, hidden}),
                         projections(hidden, {width}),
                         random({2, batch * pages, key_heads, capacity / pages, dim}, 1)
                             .to(has_fp8_cache ? float8_e4m3 : dtype_)});
    }
    last_norm_ = norm(width);
    head_ = projections(width, {vocabulary});
  }

  /// Tokens and their positions, each int32 [batch], give the logits and the last hidden state.
  std::pair<Tensor, Tensor> operator()(const Tensor& token, const Tensor& position) const {
    const std::int64_t dim = options_.dim;
    Tensor x = embedding(token, words_);
    const Tensor angles =
        position.reshape({-1, 1, 1, 1}) *
        exp(arange(options_.has_extras ? dim / 4 : dim / 2, float32, device_) * -18 / dim);
    const Tensor cosines = cos(angles);
    const Tensor sines = sin(angles);
    for (const Layer& layer : layers_) {
      std::vector<Tensor> qkv = layer.qkv(layer.attention_norm(x));
      for (Tensor& part : qkv) part = part.reshape({options_.batch, -1, 1, dim});
      for (Tensor& part : std::span(qkv).first(2)) {
        part = rope(options_.has_extras ? layer.head_norm(part) : part, cosines, sines);
      }
      const Tensor attended =
          attention_with_kv_cache(qkv[0], qkv[1], qkv[2], layer.caches.select(0, 0),
                                  layer.caches.select(0, 1), position, {.page_table = page_table_});
      const Tensor branch = layer.out(attended.reshape({options_.batch, -1}))[0];
      x = x + (options_.has_extras ? layer.branch_norm(branch) : branch);
      const std::vector<Tensor> inner = layer.gate_and_up(layer.mlp_norm(x));
      x = x + layer.down(silu(inner[0]) * inner[1])[0];
    }
    return {head_(last_norm_(x))[0].to(float32), x};
  }

 private:
  using Norm = std::function<Tensor(const Tensor&)>;
  using Projections = std::function<std::vector<Tensor>(const Tensor&)>;

  struct Layer {
    Norm attention_norm;
    Norm head_norm;
    Norm branch_norm;
    Norm mlp_norm;
    Projections qkv;
    Projections out;
    Projections gate_and_up;
    Projections down;
    Tensor caches;
  };

  Tensor random_on_host(const Shape& shape, double deviation) const {
    return (randn(shape, float32, Device("cpu")) * deviation).to(options_.dtype);
  }

  Tensor random(const Shape& shape, double deviation) const {
    return random_on_host(shape, deviation).to(dtype_).to(device_);
  }

  Norm norm(std::int64_t width, bool is_centred = false) const {
    const Tensor weight = random({width}, 0.25) + 1;
    if (!is_centred) return [=](const Tensor& x) { return rms_norm(x, weight); };
    return
        [=, bias = random({width}, 0.25)](const Tensor& x) { return layer_norm(x, weight, bias); };
  }

  Norm projection(std::int64_t in, std::int64_t out) const {
    const Tensor matrix = random_on_host({out, in}, 1 / std::sqrt(static_cast<double>(in)));
    std::optional<Tensor> bias;
    if (options_.has_extras) bias = random({out}, 0.25);
    if (!options_.is_quantized) {
      const Tensor weight = matrix.to(dtype_).to(device_);
      return [=](const Tensor& x) { return linear(x, weight, bias); };
    }
    const QuantizedWeight weight{quantize_weight(matrix).data.to(device_), out, in};
    return [=](const Tensor& x) { return quantized_linear(x, weight, bias); };
  }

  Projections projections(std::int64_t in, const Dims& outs) const {
    std::vector<Norm> matrices;
    std::int64_t total = 0;
    for (const std::int64_t out : outs) {
      total += out;
      if (!options_.is_packed) matrices.push_back(projection(in, out));
    }
    if (options_.is_packed) matrices.push_back(projection(in, total));
    return [=](const Tensor& x) {
      std::vector<Tensor> parts;
      for (const Norm& matrix : matrices) parts.push_back(matrix(x));
      for (int at = static_cast<int>(parts.size()) - 1; at + 1 < outs.size(); ++at) {
        parts.push_back(parts[at].slice(1, outs[at]));
        parts[at] = parts[at].slice(1, 0, outs[at]);
      }
      return parts;
    };
  }

  DecoderOptions options_;
  Device device_;
  DType dtype_;
  Tensor words_;
  std::optional<Tensor> page_table_;
  std::vector<Layer> layers_;
  Norm last_norm_;
  Projections head_;
};

}  // namespace tenslet
