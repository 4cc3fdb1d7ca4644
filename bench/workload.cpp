#include "workload.hpp"

#include <cmath>

#include <tenslet/error.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::bench {
namespace {

using Inputs = const std::vector<Tensor>&;

double product(const Dims& sizes) {
  double value = 1;
  for (const std::int64_t size : sizes) value *= static_cast<double>(size);
  return value;
}

double weight_deviation(std::int64_t k) { return 1 / std::sqrt(static_cast<double>(k)); }

Workload linear_workload(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.inputs = {{"x", {m, k}, {sampled_rows}},
                     {"weight", {n, k}, {sampled_columns}, weight_deviation(k)}},
          .result = {"result", {m, n}, {sampled_rows, sampled_columns}},
          .flops = product({2, m, n, k}),
          .call = [](Inputs in) { return linear(in[0], in[1]); }};
}

Workload linear_gelu_workload(std::int64_t m, std::int64_t n, std::int64_t k) {
  Workload workload = linear_workload(m, n, k);
  workload.inputs.push_back({"bias", {n}, {sampled_columns}});
  workload.call = [](Inputs in) { return gelu(linear(in[0], in[1], in[2])); };
  return workload;
}

Workload batched_workload(std::int64_t batch, std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.inputs = {{"x", {batch, m, k}, {sampled_items}},
                     {"weight", {batch, n, k}, {sampled_items}, weight_deviation(k)}},
          .result = {"result", {batch, m, n}, {sampled_items}},
          .flops = product({2, batch, m, n, k}),
          .call = [](Inputs in) { return matmul(in[0], in[1].transpose(1, 2)); }};
}

Workload attention_workload(const Shape& shape, Causal causal) {
  const Dims samples{2, sampled_items};
  return {.inputs = {{"q", shape, samples}, {"k", shape, samples}, {"v", shape, samples}},
          .result = {"result", shape, samples},
          .flops = product(shape) * product({shape[2], causal == Causal::none ? 4 : 2}),
          .call = [=](Inputs in) { return attention(in[0], in[1], in[2], {.causal = causal}); }};
}

/// Adds the result's gradient as a last input, and the backward pass to each call. The result is
/// then the first input's gradient, so a forward pass that no gradient needs is dropped.
Workload with_backward(Workload workload, double flops_factor) {
  for (Argument& input : workload.inputs) input.requires_grad = true;
  workload.inputs.push_back({"gradient", workload.result.shape, workload.result.samples});
  workload.result = {"result", workload.inputs[0].shape, workload.inputs[0].samples};
  workload.flops *= flops_factor;
  workload.call = [forward = workload.call](Inputs in) {
    for (const Tensor& input : in) input.set_grad({});
    forward(in).backward(in.back());
    return in[0].grad();
  };
  return workload;
}

Workload linear_gradients_workload(std::int64_t m, std::int64_t n, std::int64_t k) {
  Workload workload = linear_workload(m, n, k);
  // Each gradient sums along an axis that the other keeps, so nothing can be left out.
  for (Argument& input : workload.inputs) input.samples = {};
  workload.result.samples = {};
  return with_backward(workload, 2);
}

Workload layer_norm_workload(const Shape& shape) {
  return {.inputs = {{"x", shape, {sampled_rows}}, {"weight", {shape[1]}}, {"bias", {shape[1]}}},
          .result = {"result", shape, {sampled_rows}},
          .call = [](Inputs in) { return layer_norm(in[0], in[1], in[2]); }};
}

}  // namespace

Workload make_workload(const Row& row) {
  const Dims& sizes = row.sizes;
  switch (row.kind) {
    case Kind::linear:
      return linear_workload(sizes[0], sizes[1], sizes[2]);
    case Kind::linear_gelu:
      return linear_gelu_workload(sizes[0], sizes[1], sizes[2]);
    case Kind::batched:
      return batched_workload(sizes[0], sizes[1], sizes[2], sizes[3]);
    case Kind::attention:
      return attention_workload(sizes, Causal::none);
    case Kind::causal_attention:
      return attention_workload(sizes, Causal::top_left);
    case Kind::grouped_attention:
      return grouped_attention_workload(row);
    case Kind::paged_decode:
    case Kind::paged_decode_fp8:
    case Kind::paged_prefill:
      return paged_attention_workload(row);
    case Kind::adamw:
    case Kind::rmsprop:
      return optimizer_workload(row);
    case Kind::convolution:
      return convolution_workload(row);
    case Kind::conv_gradients:
      return with_backward(convolution_workload(row), 2);
    case Kind::layer_norm:
      return layer_norm_workload(sizes);
    case Kind::softmax:
      return {.inputs = {{"x", sizes, {sampled_rows}}},
              .result = {"result", sizes, {sampled_rows}},
              .call = [](Inputs in) { return softmax(in[0]); }};
    case Kind::sum:
      return {.inputs = {{"x", sizes}}, .result = {"result", {}}, .call = [](Inputs in) {
                return sum(in[0]);
              }};
    case Kind::column_sum:
      return {.inputs = {{"x", sizes, {0, sampled_columns}}},
              .result = {"result", {sizes[1]}, {sampled_columns}},
              .call = [](Inputs in) { return sum(in[0], 0); }};
    case Kind::gelu:
      return {.inputs = {{"x", sizes, {sampled_rows * sampled_columns}}},
              .result = {"result", sizes, {sampled_rows * sampled_columns}},
              .call = [](Inputs in) { return gelu(in[0]); }};
    case Kind::gpt2_step:
      return gpt2_step_workload(row);
    case Kind::llama_step:
    case Kind::llama_step_q4:
      return llama_step_workload(row);
    case Kind::gpt2_token:
      return gpt2_token_workload(row);
    case Kind::resnet:
    case Kind::resnet_step:
      return resnet_workload(row);
    case Kind::fp8_linear:
      return fp8_linear_workload(row);
    case Kind::quantized_linear:
      return quantized_linear_workload(row);
    case Kind::fp8_quantize:
      return fp8_quantize_workload(row);
    case Kind::bert:
    case Kind::fp8_bert:
      return bert_workload(row);
    case Kind::whisper_encoder:
      return whisper_encoder_workload(row);
    case Kind::linear_gradients:
      return linear_gradients_workload(sizes[0], sizes[1], sizes[2]);
    case Kind::attention_step:
      // Two products forward and five backward, as is usually counted.
      return with_backward(attention_workload(sizes, Causal::top_left), 3.5);
  }
  throw ArgumentError("bench: the row's kind is unknown");
}

}  // namespace tenslet::bench
