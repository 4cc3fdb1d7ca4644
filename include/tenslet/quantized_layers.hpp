// Layers whose weights stay quantized in memory.
#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include <tenslet/export.hpp>
#include <tenslet/nn.hpp>
#include <tenslet/quantized_weight.hpp>

namespace tenslet::nn {

/// Some consecutive rows of a linear layer's weight [out, in]. A layer that packs several products,
/// such as those of the queries, keys and values, may hold each in a format of its own.
struct TENSLET_API WeightPart {
  /// Quantized, or a float matrix [rows, in].
  std::variant<QuantizedWeight, Tensor> matrix;
  /// int32 [in], if the columns are stored in another order, as GPTQ's act-order leaves them.
  /// Column j of `matrix` then multiplies the input's column `columns[j]`.
  std::optional<Tensor> columns{};

  /// [rows, in].
  Shape shape() const;
  /// The tensor that holds `matrix`.
  const Tensor& data() const;
  Tensor& data();
};

/// Quantizes the weight of each linear layer of a tree, as `quantize_weight` does, and puts a
/// buffer of the same name in its place. Inputs and biases still get gradients. A weight stays as
/// it is if it is tied to another parameter, or if its rows are not whole groups of 32. There is no
/// way back. Throws ArgumentError if no layer is left to quantize, and then nothing has changed.
/// Like `Module::to`, it must not run while another thread uses the module.
TENSLET_API void quantize(Module& module, WeightFormat format);
/// By the format's name: "q4_0" or "q8_0".
TENSLET_API void quantize(Module& module, std::string_view format);

/// An `Embedding` whose table is quantized. Buffer: weight, which is the table's `data`.
class TENSLET_API QuantizedEmbedding : public Module {
 public:
  explicit QuantizedEmbedding(const QuantizedWeight& table);

  /// Integer ids [...] give float32 [..., width].
  Tensor operator()(const Tensor& ids) const;

  /// [count, width]. A head that is tied to it is its `quantized_linear`.
  QuantizedWeight table() const;

 private:
  /// Without its data.
  QuantizedWeight form_;
  Parameter weight_ = parameter("weight");
};

}  // namespace tenslet::nn
