// A layer [out, in] whose columns fall into groups is stored as these tensors:
//
//              AWQ                 GPTQ
//     qweight  [in, out / 8]       [in / 8, out]
//     qzeros   [groups, out / 8]   [groups, out / 8]
//     scales   [groups, out]       [groups, out]
//     g_idx                        [in], each column's group
//
// GPTQ's eight codes are in order from the lowest bits. AWQ has the four even ones first.
#include "loading/packed_weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/indexing.hpp>
#include <tenslet/interop.hpp>
#include <tenslet/ops.hpp>

#include "fail.hpp"
#include "loading/slabs.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t word_codes = 8;
/// So many neighbouring columns of a QuantizedWeight share a scale.
constexpr std::int64_t run_columns = 32;

struct Packing {
  bool is_awq = false;
  /// GPTQ's first format stores each zero point less one.
  bool lowers_zero_points = false;
  /// Negative for a whole row.
  std::int64_t group_size = 128;
};

/// The first of two spellings of a key that is there.
Json either(const Json& settings, const char* key, const char* other) {
  return settings[key].is_null() ? settings[other] : settings[key];
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

Packing read_packing(const Json& config) {
  const Json settings = config["quantization_config"];
  const Json method = settings["quant_method"];
  if (method.is_null()) method.refuse(" (supported: awq, gptq)");
  method.allow_only({"awq", "gptq"});
  Packing packing{.is_awq = method.string() == "awq"};

  if (const Json bits = settings["bits"]; !bits.is_null() && bits.number() != 4) {
    bits.refuse(" (supported: 4)");
  }
  if (const Json size = settings["group_size"]; !size.is_null()) {
    packing.group_size = size.integer(-1);
    if (packing.group_size == 0 ||
        (packing.group_size > 0 && packing.group_size % run_columns != 0)) {
      size.refuse(" (supported: -1, and multiples of 32)");
    }
  }
  settings["pack_dtype"].allow_only({"int32"});
  for (const char* key : {"is_marlin_format", "rotation", "adapter"}) {
    settings[key].allow_only_unset();
  }

  if (packing.is_awq) {
    const Json format = either(settings, "version", "format");
    if (lower_case(format.string_or("gemm")) != "gemm") format.refuse(" (supported: gemm)");
    if (settings["backend"].string_or("") == "llm-awq") settings["backend"].refuse();
    if (!settings["zero_point"].boolean_or(true)) settings["zero_point"].refuse();
    return packing;
  }
  const Json format = either(settings, "checkpoint_format", "format");
  const std::string name = lower_case(format.string_or("gptq"));
  if (name != "gptq" && name != "gptq_v2") format.refuse(" (supported: gptq, gptq_v2)");
  packing.lowers_zero_points = name == "gptq";
  return packing;
}

/// An int32 matrix on the CPU.
class Words {
 public:
  explicit Words(const Tensor& matrix) : view_(lend(matrix.contiguous())) {}

  std::uint32_t at(std::int64_t row, std::int64_t column) const {
    return static_cast<const std::uint32_t*>(view_.data)[row * view_.shape[1] + column];
  }

 private:
  SharedView view_;
};

std::uint8_t code_in(std::uint32_t word, std::int64_t number, bool is_awq) {
  const std::int64_t place = is_awq ? number / 2 + number % 2 * 4 : number;
  return static_cast<std::uint8_t>(word >> 4 * place & 15);
}

/// One layer's tensors, with its columns in an order in which each run of 32 is of one group.
struct Layer {
  Packing packing;
  Words codes;
  Words zero_points;
  /// float16 [out, runs].
  Tensor scales;
  std::vector<std::int32_t> columns;
  std::vector<std::int32_t> group_of_run;

  /// The first row, and the count, are multiples of eight.
  QuantizedWeight pack_rows(std::int64_t first, std::int64_t rows) const {
    return pack_weight(codes_of(first, rows), scales.slice(0, first, first + rows),
                       zero_points_of(first, rows));
  }

  Tensor codes_of(std::int64_t first, std::int64_t rows) const {
    const std::int64_t in = std::ssize(columns);
    Tensor result = empty({rows, in}, uint8, "cpu");
    const SharedView memory = lend(result);
    auto* const bytes = static_cast<std::uint8_t*>(memory.data);
    // Both formats are transposed, so this takes few enough columns for their words to stay cached.
    for (std::int64_t run = 0; run < in; run += run_columns) {
      for (std::int64_t row = 0; row < rows; ++row) {
        std::uint8_t* const target = bytes + row * in;
        const std::int64_t source = first + row;
        for (std::int64_t at = run; at < run + run_columns; ++at) {
          const std::int64_t column = columns[at];
          target[at] =
              packing.is_awq
                  ? code_in(codes.at(column, source / word_codes), source % word_codes, true)
                  : code_in(codes.at(column / word_codes, source), column % word_codes, false);
        }
      }
    }
    return result;
  }

  Tensor zero_points_of(std::int64_t first, std::int64_t rows) const {
    // As in GPTQModel, the ones are added to the whole word, which undoes any borrow.
    const std::uint32_t ones = packing.lowers_zero_points ? 0x11111111 : 0;
    std::vector<std::uint8_t> values;
    values.reserve(rows * group_of_run.size());
    for (std::int64_t row = first; row < first + rows; ++row) {
      for (const std::int32_t group : group_of_run) {
        const std::uint32_t word = zero_points.at(group, row / word_codes) + ones;
        values.push_back(code_in(word, row % word_codes, packing.is_awq));
      }
    }
    return tensor(values, Shape{rows, std::ssize(group_of_run)}, "cpu");
  }
};

class UnpackingReader : public WeightReader {
 public:
  UnpackingReader(std::string model_name, const Json& config, std::unique_ptr<WeightReader> stored)
      : model_name_(std::move(model_name)),
        packing_(read_packing(config)),
        stored_(std::move(stored)),
        tensors_(stored_->tensors()) {
    constexpr std::string_view ending = "qweight";
    for (const auto& [name, info] : stored_->tensors()) {
      if (!name.ends_with(ending)) continue;
      const std::string prefix = name.substr(0, name.size() - ending.size());
      add_layer(prefix);
      if (!may_have_bias(config, prefix)) hide_if_zero(prefix + "bias");
    }
  }

  const TensorInfos& tensors() const override { return tensors_; }

  Tensor read(const std::string& name) override {
    if (!prefixes_.contains(name)) return stored_->read(name);
    const nn::WeightPart part = read_matrix(name);
    Tensor values = dequantize_weight(std::get<QuantizedWeight>(part.matrix));
    if (!part.columns) return values;
    const std::vector<std::int32_t> columns = part.columns->to_vector<std::int32_t>();
    std::vector<std::int32_t> places(columns.size());
    for (std::int32_t at = 0; at < std::ssize(columns); ++at) places[columns[at]] = at;
    return index_select(values, 1, tensor(places, {}, "cpu"));
  }

  std::optional<std::int64_t> quantized_bytes(const std::string& name) const override {
    if (!prefixes_.contains(name)) return {};
    // A run has 16 bytes of codes, a scale and a zero point.
    const Shape& shape = tensors_.at(name).shape;
    return shape[0] * (shape[1] / run_columns) * 19;
  }

  nn::WeightPart read_matrix(const std::string& name) override {
    const auto found = prefixes_.find(name);
    if (found == prefixes_.end()) return {stored_->read(name)};
    const Shape& shape = tensors_.at(name).shape;
    const Layer layer = read_layer(found->second, shape);
    nn::WeightPart part{from_slabs(shape, word_codes, [&](std::int64_t first, std::int64_t rows) {
      return layer.pack_rows(first, rows);
    })};
    if (!std::ranges::is_sorted(layer.columns)) part.columns = tensor(layer.columns, {}, "cpu");
    return part;
  }

 private:
  /// Takes a tensor off the list.
  TensorInfo take(const std::string& name) {
    const auto found = tensors_.extract(name);
    if (!found) fail<FileError>("{}: {:.200} is missing", model_name_, name);
    return found.mapped();
  }

  void take_integers(const std::string& name, const Shape& shape) {
    const TensorInfo info = take(name);
    if (info.dtype == int32 && info.shape == shape) return;
    fail<FileError>("{}: {:.200} should be int32 {} for 4-bit {}, but is {} {}", model_name_, name,
                    to_string(shape), packing_.is_awq ? "AWQ" : "GPTQ", to_string(info.dtype),
                    to_string(info.shape));
  }

  void add_layer(const std::string& prefix) {
    const TensorInfo scales = take(prefix + "scales");
    const Shape codes = tensors_.at(prefix + "qweight").shape;
    if (!is_float(scales.dtype) || scales.shape.size() != 2 || codes.size() != 2 ||
        scales.shape[0] == 0 || scales.shape[1] == 0 || codes[0] == 0 || codes[1] == 0) {
      fail<FileError>("{}: {:.200}qweight and its float scales should be matrices", model_name_,
                      prefix);
    }
    const std::int64_t out = scales.shape[1];
    const std::int64_t in = packing_.is_awq ? codes[0] : codes[0] * word_codes;
    if (out % word_codes != 0 || in % run_columns != 0 || in > INT32_MAX) {
      fail<UnsupportedError>(
          "{}: {:.200}qweight is [{}, {}], which is not supported (supported: multiples of [8, "
          "32])",
          model_name_, prefix, out, in);
    }
    take_integers(prefix + "qweight",
                  packing_.is_awq ? Shape{in, out / word_codes} : Shape{in / word_codes, out});
    take_integers(prefix + "qzeros", {scales.shape[0], out / word_codes});
    if (tensors_.contains(prefix + "g_idx")) take_integers(prefix + "g_idx", {in});
    if (!tensors_.emplace(prefix + "weight", TensorInfo{float32, {out, in}}).second) {
      fail<FileError>("{}: holds both {:.200}qweight and a plain weight", model_name_, prefix);
    }
    prefixes_[prefix + "weight"] = prefix;
  }

  static bool may_have_bias(const Json& config, const std::string& prefix) {
    if (prefix.find(".self_attn.") == std::string::npos) return config["mlp_bias"].is_set();
    return config["attention_bias"].is_set() ||
           (config["model_type"].string_or("") == "qwen2" && !prefix.ends_with("o_proj."));
  }

  /// AutoGPTQ used to save a bias of zeros for each layer that has none.
  void hide_if_zero(const std::string& name) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end() || !is_float(found->second.dtype)) return;
    const auto is_zero = [](float value) { return value == 0; };
    if (std::ranges::all_of(stored_->read(name).to_vector<float>(), is_zero)) tensors_.erase(found);
  }

  std::vector<std::int32_t> read_groups(const std::string& prefix, std::int64_t in) const {
    if (stored_->tensors().contains(prefix + "g_idx")) {
      return stored_->read(prefix + "g_idx").to_vector<std::int32_t>();
    }
    const std::int64_t size = packing_.group_size < 0 ? in : packing_.group_size;
    std::vector<std::int32_t> groups(in);
    for (std::int64_t at = 0; at < in; ++at) groups[at] = static_cast<std::int32_t>(at / size);
    return groups;
  }

  Layer read_layer(const std::string& prefix, const Shape& shape) const {
    const Tensor scales = stored_->read(prefix + "scales").to(float16);
    const std::vector<std::int32_t> groups = read_groups(prefix, shape[1]);
    // With act-order, a group's columns are scattered.
    std::vector<std::int32_t> columns(groups.size());
    std::iota(columns.begin(), columns.end(), 0);
    std::ranges::stable_sort(columns, {}, [&](std::int32_t column) { return groups[column]; });
    if (groups[columns.front()] != 0 || groups[columns.back()] != scales.size(0) - 1) {
      fail<FileError>("{}: {:.200}scales has {} groups, but g_idx or group_size gives {} to {}",
                      model_name_, prefix, scales.size(0), groups[columns.front()],
                      groups[columns.back()]);
    }
    std::vector<std::int32_t> group_of_run;
    for (std::size_t at = 0; at < columns.size(); at += run_columns) {
      group_of_run.push_back(groups[columns[at]]);
      if (group_of_run.back() == groups[columns[at + run_columns - 1]]) continue;
      fail<UnsupportedError>("{}: {:.200}g_idx has a group that is not a multiple of 32 columns",
                             model_name_, prefix);
    }
    return {packing_,
            Words(stored_->read(prefix + "qweight")),
            Words(stored_->read(prefix + "qzeros")),
            embedding(tensor(group_of_run, {}, "cpu"), scales).T(),
            std::move(columns),
            std::move(group_of_run)};
  }

  std::string model_name_;
  Packing packing_;
  std::unique_ptr<WeightReader> stored_;
  TensorInfos tensors_;
  /// For each quantized weight, how the names of its stored tensors start.
  std::map<std::string, std::string> prefixes_;
};

}  // namespace

void require_supported_quantization(const Json& config) { read_packing(config); }

std::unique_ptr<WeightReader> unpacking_reader(std::string model_name, const Json& config,
                                               std::unique_ptr<WeightReader> stored) {
  return std::make_unique<UnpackingReader>(std::move(model_name), config, std::move(stored));
}

}  // namespace tenslet::models
