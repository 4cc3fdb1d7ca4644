// What the copies of a Projection share, and how it is turned to FP8 or quantized.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <tenslet/nn.hpp>
#include <tenslet/quantize.hpp>
#include <tenslet/quantized_layers.hpp>

namespace tenslet::nn {

/// What a layer's LoRA adapters are registered as. lora.hpp has their shapes.
inline constexpr const char* lora_a_name = "lora_A";
inline constexpr const char* lora_b_name = "lora_B";
inline constexpr const char* lora_scale_name = "lora_scale";
/// A float32 scalar that is not saved. It is absent if there is no dropout.
inline constexpr const char* lora_dropout_name = "lora_dropout";

/// The B of all a layer's adapters as one block matrix, float32 [out, adapters * rank].
Tensor scaled_lora_b(const Tensor& b, const Tensor& scales);

struct [[gnu::visibility("hidden")]] Projection::State {
  /// What `bound_input` was told.
  struct Source {
    LayerNorm norm;
    Projection previous;
    double gain;
    /// What `revisions` gave then.
    std::uint64_t revisions = 0;
  };

  /// The tensors that take the weight's place, each in the shape that it is registered with.
  struct Fp8 {
    Quantized weight;
    /// Undefined if each row of the input gets its own.
    Tensor input_scale;
  };

  /// One of those that `set_parts` was given. Its tensors are the module's, so they move with it.
  struct Part {
    /// Without tensors.
    WeightPart form;
    Shape data_shape;
    Parameter data;
    Parameter columns;
  };

  std::weak_ptr<Module::Members> owner;
  std::string prefix;
  Parameter weight;
  Parameter bias;
  Parameter weight_scale;
  Parameter input_scale;
  Parameter lora_a;
  Parameter lora_b;
  Parameter lora_scale;
  Parameter lora_dropout;
  Order order = Order::out_in;
  std::optional<Source> source{};
  Watched<bool> is_promised{false};
  std::vector<Part> parts{};
  /// The [out, in] that they add up to.
  Shape parts_shape{};

  /// For the members of `owner` whose names start with `prefix`.
  static std::shared_ptr<State> make(Module & owner, const std::string& prefix);

  /// A view of the weight or of its scale as [out, in] or [out, 1], or the way back.
  Tensor oriented(const Tensor& tensor) const {
    return order == Order::in_out ? tensor.T() : tensor;
  }

  /// Whether `to_fp8` made the weight, and nothing has replaced it since.
  bool is_converted() const { return is_fp8(weight->dtype()) && weight_scale.get().has_value(); }

  /// Whether `set_parts` made the weight, and no matrix has replaced it since.
  bool has_parts() const;
  std::vector<WeightPart> current_parts() const;
  Tensor multiply_by_parts(const Tensor& x) const;

  /// `Projection::part` without the adapters.
  Tensor base_product(const Tensor& x, std::int64_t first, std::int64_t last) const;

  /// What the adapters see of x.
  Tensor adapter_input(const Tensor& x) const;

  /// A sum that grows whenever a layer or parameter that a promise rests on is replaced.
  std::uint64_t revisions(const Source& promise) const;
  /// What `bound_input` promised, or null if that does not hold.
  const Source* bound() const;

  /// Computes them, and changes nothing.
  Fp8 prepare_fp8() const;
};

/// The tensors of a tree that share elements with another of them, and so cannot be converted.
class TiedWeights {
 public:
  explicit TiedWeights(const Module& tree);

  bool contains(const Tensor& weight) const;

 private:
  void add(const Module& module, std::set<const Tensor*>& seen);

  std::multimap<const void*, Tensor> by_storage_;
};

}  // namespace tenslet::nn
