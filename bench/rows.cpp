#include "rows.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <tenslet/error.hpp>

namespace tenslet::bench {
namespace {

using enum Kind;

/// They keep every product of a row's sizes, scaled, far from overflow in a double.
constexpr std::int64_t largest_size = std::int64_t{1} << 40;
constexpr double largest_scale = 100;

const std::vector<Row>& table() {
  constexpr Settings tf32{.precision = Precision::tf32};
  constexpr Settings mma{.path = KernelPath::mma};
  constexpr Device cpu(DeviceKind::cpu);
  constexpr Device webgpu(DeviceKind::webgpu);
  constexpr const char* floor = "reading the weights";
  constexpr const char* fastest = "fastest attention";
  constexpr const char* unquantized = "cuBLAS, not quantized";
  static const std::vector<Row> rows{
      {"gemm-8192", linear, {8192, 8192, 8192}, "cuBLAS", 1.0},
      {"gemm-4096", linear, {4096, 4096, 4096}, "cuBLAS", 1.0},
      {"gemm-2048", linear, {2048, 2048, 2048}, "cuBLAS", 1.0},
      {"gemm-1024", linear, {1024, 1024, 1024}, "cuBLAS", 0.95},
      {"gemm-up", linear, {8192, 3072, 768}, "cuBLAS", 1.05},
      {"gemm-down", linear, {8192, 768, 3072}, "cuBLAS", 1.0},
      {"gemm-vocab", linear, {8192, 50257, 768}, "cuBLAS", 7.0},
      {"gemm-audio", linear, {1500, 1536, 384}, "cuBLAS", 1.0},
      {"gemm-small", linear, {128, 768, 768}, "cuBLAS", 1.0},
      {"gemm-row", linear, {1, 4096, 4096}, "cuBLAS", 1.1},
      {"gemm-rows", linear, {16, 4096, 4096}, "cuBLAS", 1.0},
      {"gemm-gelu", linear_gelu, {8192, 3072, 768}, "cuBLAS, then GELU", 1.45},
      {"gemm-batched", batched, {256, 512, 512, 64}, "cuBLAS", 1.0},
      {"gemm-f32", linear, {4096, 4096, 4096}, "cuBLAS", 0.9, float32},
      {"gemm-tf32", linear, {4096, 4096, 4096}, "cuBLAS", 0.9, float32, tf32},
      {"gemm-mma", linear, {4096, 4096, 4096}, "cuBLAS", 0.55, bfloat16, mma},
      {"attention-long", attention, {4, 16, 4096, 128}, "cuDNN", 0.95},
      {"attention-causal", causal_attention, {4, 16, 4096, 128}, "cuDNN", 0.95},
      {"attention-gpt2", causal_attention, {8, 12, 1024, 64}, "cuDNN", 1.0},
      {"attention-audio", attention, {8, 8, 1500, 64}, "cuDNN", 1.0},
      {"attention-short", attention, {64, 12, 128, 32}, "FlashAttention-2", 1.2},
      {"attention-mma", attention, {4, 16, 4096, 128}, "FlashAttention-2", 0.9, bfloat16, mma},
      {"attention-gqa-1", grouped_attention, {1, 32, 8, 32768, 128}, fastest, 0.8},
      {"attention-gqa-32", grouped_attention, {32, 32, 8, 2048, 128}, fastest, 0.8},
      {"attention-gqa-128", grouped_attention, {128, 32, 8, 1024, 128}, fastest, 0.8},
      {"attention-paged-1", paged_decode, {1, 32, 8, 32768, 128}, fastest, {}},
      {"attention-paged-64", paged_decode, {64, 32, 8, 1024, 128}, fastest, {}},
      {"attention-paged-fp8", paged_decode_fp8, {128, 32, 8, 1024, 128}, fastest, {}},
      {"attention-prefill", paged_prefill, {1, 32, 8, 2048, 128}, fastest, {}},
      {"attention-prefill-mma",
       paged_prefill,
       {1, 32, 8, 2048, 128},
       "FlashAttention-2",
       {},
       bfloat16,
       mma},
      {"memory-norm", layer_norm, {65536, 768}, "PyTorch", 2.2},
      {"memory-softmax", softmax, {16384, 4096}, "PyTorch", 2.7},
      {"memory-vocab", softmax, {8192, 50257}, "PyTorch", 1.4},
      {"memory-sum", sum, {16384, 8192}, "PyTorch", 1.0, float32},
      {"memory-columns", column_sum, {16384, 8192}, "PyTorch", 1.0, float32},
      {"memory-gelu", gelu, {1 << 27}, "PyTorch", 1.15},
      {"train-gemm", linear_gradients, {8192, 3072, 768}, "cuBLAS", 0.95},
      {"train-attention-long", attention_step, {4, 16, 4096, 128}, "cuDNN", 0.8},
      {"train-attention-gpt2", attention_step, {8, 12, 1024, 64}, "cuDNN", 0.9},
      {"train-adamw", adamw, {12, 768, 50257, 1024}, "PyTorch, fused", 1.1, float32},
      {"train-rmsprop", rmsprop, {12, 768, 50257, 1024}, "PyTorch, foreach", 2.5, float32},
      {"conv-stem", convolution, {64, 3, 64, 224, 7, 2}, "cuDNN", 2.0},
      {"conv-56", convolution, {64, 64, 64, 56, 3, 1}, "cuDNN", 0.9},
      {"conv-28", convolution, {64, 128, 128, 28, 3, 1}, "cuDNN", 0.9},
      {"conv-14", convolution, {64, 256, 256, 14, 3, 1}, "cuDNN", 0.9},
      {"conv-7", convolution, {64, 512, 512, 7, 3, 1}, "cuDNN", 0.9},
      {"conv-point", convolution, {64, 256, 64, 56, 1, 1}, "cuDNN", 1.0},
      {"conv-gradients", conv_gradients, {64, 128, 128, 28, 3, 1}, "cuDNN", 0.8},
      {"fp8-4096", fp8_linear, {4096, 4096, 4096}, "cuBLASLt", 0.9},
      {"fp8-8192", fp8_linear, {8192, 8192, 8192}, "cuBLASLt", 0.9},
      {"fp8-quantize", fp8_quantize, {1 << 27}, "PyTorch, eager", 5.0},
      {"q4-2", quantized_linear, {2, 28672, 4096}, unquantized, {}},
      {"q4-16", quantized_linear, {16, 28672, 4096}, unquantized, {}},
      {"q4-64", quantized_linear, {64, 28672, 4096}, unquantized, {}},
      {"q4-256", quantized_linear, {256, 28672, 4096}, unquantized, {}},
      {"q4-2048", quantized_linear, {2048, 28672, 4096}, unquantized, {}},
      {"q4-down-16", quantized_linear, {16, 4096, 14336}, unquantized, {}},
      {"q4-down-64", quantized_linear, {64, 4096, 14336}, unquantized, {}},
      {"q4-out-16", quantized_linear, {16, 4096, 4096}, unquantized, {}},
      {"q4-16-mma", quantized_linear, {16, 28672, 4096}, unquantized, {}, bfloat16, mma},
      {"encoder-minilm-1", bert, {6, 384, 12, 1, 128}, "PyTorch", 1.3},
      {"encoder-minilm-64", bert, {6, 384, 12, 64, 128}, "PyTorch", 1.25},
      {"encoder-bert-1", bert, {12, 768, 12, 1, 128}, "PyTorch", 1.25},
      {"encoder-bert-32", bert, {12, 768, 12, 32, 512}, "PyTorch", 1.15},
      {"encoder-bert-32-fp8", fp8_bert, {12, 768, 12, 32, 512}, "Tenslet without FP8", 1.0},
      {"encoder-whisper", whisper_encoder, {4, 384, 6, 1, 1500}, "PyTorch", 1.2},
      {"resnet-1", resnet, {64, 1, 224}, "PyTorch", 1.2},
      {"resnet-64", resnet, {64, 64, 224}, "PyTorch", 1.15},
      {"train-resnet", resnet_step, {64, 64, 224}, "PyTorch", {}},
      {"train-gpt2", gpt2_step, {12, 768, 12, 50257, 16, 1024}, "PyTorch", 1.1},
      {"decode-gpt2", gpt2_token, {12, 768, 12, 50257, 511}, floor, {}},
      {"step-8b-q4", llama_step_q4, {32, 4096, 14336, 128256, 1024}, floor, {}},
      {"step-1b-q4", llama_step_q4, {16, 2048, 8192, 128256, 1024}, floor, {}},
      {"step-8b-q4-long", llama_step_q4, {32, 4096, 14336, 128256, 32000}, floor, {}},
      {"step-8b-q4-mma", llama_step_q4, {32, 4096, 14336, 128256, 1024}, floor, {}, bfloat16, mma},
      {"step-8b-bf16", llama_step, {32, 4096, 14336, 128256, 1024}, floor, {}},
      {"step-1b-bf16", llama_step, {16, 2048, 8192, 128256, 1024}, floor, {}},
      {"webgpu-gemm", linear, {4096, 4096, 4096}, "cuBLAS", 0.75, float32, {}, webgpu},
      {"webgpu-norm", layer_norm, {65536, 768}, "PyTorch", 1.0, float32, {}, webgpu},
      {"webgpu-encoder", bert, {12, 768, 12, 32, 512}, "PyTorch", 0.6, float32, {}, webgpu},
      {"cpu-gemm", linear, {2048, 2048, 2048}, "PyTorch", 0.9, float32, {}, cpu},
      {"cpu-encoder", bert, {6, 384, 12, 64, 128}, "PyTorch", 1.0, float32, {}, cpu},
  };
  return rows;
}

template <class Predicate>
std::vector<Row> rows_where(const std::vector<Row>& all, const Predicate& predicate) {
  std::vector<Row> rows;
  std::ranges::copy_if(all, std::back_inserter(rows), predicate);
  return rows;
}

/// "2x3x4".
Dims parse_sizes(const std::string& pattern, std::string_view text) {
  Dims sizes;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t stop = std::min(text.find('x', start), text.size());
    std::int64_t size = 0;
    const char* const end = std::from_chars(text.data() + start, text.data() + stop, size).ptr;
    if (end != text.data() + stop || size < 1 || size > largest_size || sizes.size() == max_rank) {
      throw ArgumentError(fmt::format(
          "bench: '{}' needs positive sizes joined by x, as in gemm:900x1100x1000", pattern));
    }
    sizes.push_back(size);
    start = stop + 1;
  }
  return sizes;
}

Row resized_row(const std::string& pattern, Device device) {
  const std::size_t colon = pattern.find(':');
  const std::string name = pattern.substr(0, colon);
  const bool is_family = name == "gemm" || name == "attention" || name == "encoder";
  const auto found = std::ranges::find_if(table(), [&](const Row& row) {
    return is_family ? row.id.starts_with(name) : row.id == name;
  });
  if (found == table().end()) {
    throw ArgumentError(
        fmt::format("bench: '{}' must start with gemm, attention, encoder or a row's id", pattern));
  }
  Row row = *found;
  row.id = pattern;
  row.sizes = parse_sizes(pattern, std::string_view(pattern).substr(colon + 1));
  row.target.reset();
  if (is_family && device.kind() != DeviceKind::cuda) row.dtype = float32;
  if (row.sizes.size() != found->sizes.size()) {
    throw ArgumentError(fmt::format("bench: '{}' needs {} sizes, as {} has {}", pattern,
                                    found->sizes.size(), found->id, to_string(found->sizes)));
  }
  return row;
}

std::vector<Row> rows_matching(const std::string& pattern, Device device) {
  if (pattern.find(':') != std::string::npos) return {resized_row(pattern, device)};
  const std::vector<Row> all = pattern.starts_with("sweep") ? sweep_rows() : table();
  // A whole id comes first, or gemm-row would bring gemm-rows along.
  for (const std::string& glob : {pattern, pattern + "*"}) {
    std::vector<Row> rows = rows_where(
        all, [&](const Row& row) { return fnmatch(glob.c_str(), row.id.c_str(), 0) == 0; });
    if (!rows.empty()) return rows;
  }
  throw ArgumentError(
      fmt::format("bench: no row matches '{}'; --list '*' shows them all", pattern));
}

bool is_scaled(Kind kind, int position) {
  if (kind == adamw || kind == rmsprop) return position > 0;
  if (kind == convolution || kind == conv_gradients) return position == 0 || position == 3;
  if (kind == attention || kind == causal_attention || kind == attention_step) {
    return position == 0 || position == 2;
  }
  if (kind >= grouped_attention && kind <= paged_prefill) return position == 0 || position == 3;
  if (kind == resnet || kind == resnet_step) return position > 0;
  if (kind == quantized_linear) return position < 2;
  if (kind == llama_step || kind == llama_step_q4) return position == 4;
  if (kind == gpt2_step || kind == gpt2_token) return position >= 4;
  return (kind != bert && kind != fp8_bert && kind != whisper_encoder) || position >= 3;
}

/// A size moves in steps of 8, so that rows are as well or as badly aligned as they were.
std::int64_t scaled(std::int64_t size, double scale) {
  const std::int64_t steps = std::llround(static_cast<double>(size) * (scale - 1) / 8);
  return std::max(size + 8 * steps, (size - 1) % 8 + 1);
}

Row adapted(Row row, const Selection& selection) {
  const bool moves =
      row.device.kind() == DeviceKind::cuda || row.device.kind() == selection.device.kind();
  const Device device = moves ? selection.device : row.device;
  const DType dtype = selection.dtype.value_or(row.dtype);
  if (device.kind() != row.device.kind() || dtype != row.dtype) row.target.reset();
  if (device.kind() == DeviceKind::cpu && row.kind != fp8_bert) row.peer = "PyTorch";
  row.device = device;
  row.dtype = dtype;
  for (int at = 0; at < row.sizes.size(); ++at) {
    if (is_scaled(row.kind, at)) row.sizes[at] = scaled(row.sizes[at], selection.scale);
  }
  return row;
}

}  // namespace

std::string_view name_of(Kind kind) {
  constexpr std::array names{"linear",
                             "linear_gelu",
                             "batched",
                             "attention",
                             "causal_attention",
                             "grouped_attention",
                             "paged_decode",
                             "paged_decode_fp8",
                             "paged_prefill",
                             "convolution",
                             "conv_gradients",
                             "layer_norm",
                             "softmax",
                             "sum",
                             "column_sum",
                             "gelu",
                             "adamw",
                             "rmsprop",
                             "bert",
                             "whisper_encoder",
                             "linear_gradients",
                             "attention_step",
                             "gpt2_step",
                             "gpt2_token",
                             "llama_step",
                             "llama_step_q4",
                             "resnet",
                             "resnet_step",
                             "fp8_linear",
                             "fp8_quantize",
                             "fp8_bert",
                             "quantized_linear"};
  return names.at(static_cast<std::size_t>(kind));
}

std::vector<Row> select_rows(const Selection& selection) {
  if (!(selection.scale > 0 && selection.scale <= largest_scale)) {
    throw ArgumentError(fmt::format("bench: the scale must be above 0 and at most {}, but is {}",
                                    largest_scale, selection.scale));
  }
  std::vector<Row> rows;
  if (selection.patterns.empty()) {
    rows = rows_where(table(),
                      [&](const Row& row) { return row.device.kind() == selection.device.kind(); });
  }
  for (const std::string& pattern : selection.patterns) {
    for (const Row& row : rows_matching(pattern, selection.device)) {
      if (std::ranges::find(rows, row.id, &Row::id) == rows.end()) rows.push_back(row);
    }
  }
  for (Row& row : rows) row = adapted(row, selection);
  return rows;
}

}  // namespace tenslet::bench
