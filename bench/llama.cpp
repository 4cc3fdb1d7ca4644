// One decoding step of a Llama, written on the public operations as a user would write it.
#include <algorithm>
#include <cmath>
#include <string>

#include <tenslet/tenslet.hpp>

#include "workload.hpp"

namespace tenslet::bench {
namespace {

constexpr std::int64_t query_heads = 32;
constexpr std::int64_t key_heads = 8;
constexpr std::int64_t checked_logits = 512;

/// Of either format. `data` are the weights themselves unless it is quantized.
struct Matrix {
  QuantizedWeight weight;

  bool is_quantized() const { return weight.data.dtype() == uint8; }
  Tensor values() const { return is_quantized() ? dequantize_weight(weight) : weight.data; }
  Matrix clone() const { return {{weight.data.clone(), weight.out, weight.in}}; }

  Tensor operator()(const Tensor& x) const {
    return is_quantized() ? quantized_linear(x, weight) : linear(x, weight.data);
  }
};

Matrix random_matrix(const Row& row, std::int64_t out, std::int64_t in) {
  const Tensor values = randn({out, in}, row.dtype, row.device);
  values /= std::sqrt(static_cast<double>(in));
  return {row.kind == Kind::llama_step_q4 ? quantize_weight(values)
                                          : QuantizedWeight{values, out, in}};
}

struct Layer {
  Tensor norms;
  /// Keys, then values.
  Tensor caches;
  Matrix qkv;
  Matrix out;
  Matrix gate_up;
  Matrix down;

  Layer clone() const {
    return {norms.clone(), caches.clone(), qkv.clone(), out.clone(), gate_up.clone(), down.clone()};
  }

  Tensor operator()(Tensor x, const Tensor& position, const Tensor& cos, const Tensor& sin) const {
    const Tensor heads = qkv(rms_norm(x, norms.select(0, 0))).reshape({1, -1, 1, caches.size(-1)});
    const Tensor turned = rope(heads.slice(1, 0, query_heads + key_heads), cos, sin);
    const Tensor attended =
        attention_with_kv_cache(turned.slice(1, 0, query_heads), turned.slice(1, query_heads),
                                heads.slice(1, query_heads + key_heads), caches.select(0, 0),
                                caches.select(0, 1), position);
    x = x + out(attended.reshape(x.shape()));
    const Tensor both = gate_up(rms_norm(x, norms.select(0, 1)));
    return x + down(silu(both.slice(1, 0, down.weight.in)) * both.slice(1, down.weight.in));
  }
};

}  // namespace

Workload llama_step_workload(const Row& row) {
  const std::int64_t width = row.sizes[1];
  const std::int64_t hidden = row.sizes[2];
  const std::int64_t vocabulary = row.sizes[3];
  const std::int64_t tokens = row.sizes[4];
  const std::int64_t dim = width / query_heads;

  // Every layer has its own memory but the same values, so that a check needs only one.
  const Layer first{1 + randn({2, width}, row.dtype, row.device) / 8,
                    randn({2, 1, key_heads, tokens, dim}, row.dtype, row.device),
                    random_matrix(row, (query_heads + 2 * key_heads) * dim, width),
                    random_matrix(row, width, width),
                    random_matrix(row, 2 * hidden, width),
                    random_matrix(row, width, hidden)};
  std::vector<Layer> layers{first};
  while (std::ssize(layers) < row.sizes[0]) layers.push_back(first.clone());
  const Matrix head = random_matrix(row, vocabulary, width);
  const Tensor words = randn({1, width}, row.dtype, row.device);
  const Tensor frequencies = pow(5e5, arange(dim / 2, float32, row.device) * -2 / dim);
  const Tensor token = zeros({1}, int32, row.device);
  const Tensor position = full({1}, static_cast<double>(tokens - 1), int32, row.device);

  const auto step = [=](const std::vector<Tensor>&) {
    Tensor x = embedding(token, words);
    const Tensor angles = position * frequencies;
    const Tensor cosines = cos(angles);
    const Tensor sines = sin(angles);
    for (const Layer& layer : layers) x = layer(x, position, cosines, sines);
    return head(rms_norm(x)).to(float32);
  };

  Workload workload{.result = {.name = "result", .shape = {vocabulary}, .dtype = float32},
                    .weights = {{"head", head.weight.data}},
                    .flops = 2 * static_cast<double>(vocabulary * width),
                    .call = step};
  for (const Layer& layer : layers) {
    const auto add = [&](const Tensor& x) {
      workload.weights.emplace(std::to_string(workload.weights.size()), x);
    };
    add(layer.caches);
    workload.flops += 4 * static_cast<double>(tokens * width);
    for (const Matrix& matrix : {layer.qkv, layer.out, layer.gate_up, layer.down}) {
      add(matrix.weight.data);
      workload.flops += 2 * static_cast<double>(matrix.weight.out * matrix.weight.in);
    }
  }
  workload.sample = [=, compiled = compile(step)] {
    const SettingsScope path(row.settings.path);
    return NamedTensors{{"result", compiled(std::vector<Tensor>()).slice(1, 0, checked_logits)},
                        {"x", words},
                        {"frequencies", frequencies},
                        {"norms", first.norms},
                        {"caches", first.caches},
                        {"qkv", first.qkv.values()},
                        {"out", first.out.values()},
                        {"gate_up", first.gate_up.values()},
                        {"down", first.down.values()},
                        {"head", head.values().slice(0, 0, checked_logits)}};
  };
  return workload;
}

}  // namespace tenslet::bench
