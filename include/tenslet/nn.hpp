// Layers that own parameters. Their meaning, initial values and parameter names are PyTorch's.
#pragma once

#include <any>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include <tenslet/compile.hpp>
#include <tenslet/export.hpp>
#include <tenslet/io.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::nn {

/// Where and how a module makes its parameters.
struct Init {
  DType dtype = float32;
  Device device = default_device();
  /// False leaves their contents unspecified and runs no kernel, for a checkpoint to fill.
  bool fill = true;
  /// False makes them placeholders that have a shape but take no memory, for `set_data` to replace.
  bool allocate = true;
};

class LayerNorm;
class Module;

/// What a module has registered under one name.
struct Slot;
/// In quantized_layers.hpp.
struct WeightPart;

/// Runs a module on a tensor and perhaps a context, such as `AttentionOptions`. Gives nothing if
/// the module does not take those arguments.
using Forward = std::function<std::optional<Tensor>(const Tensor& x, const std::any& context)>;

/// Refers to a module's parameter or buffer by its name, and so follows a replacement.
class TENSLET_API Parameter {
 public:
  Parameter() = default;
  Parameter(const Parameter&) = default;
  Parameter& operator=(const Parameter&) = default;

  /// Empty while no tensor is registered under the name.
  const std::optional<Tensor>& get() const;
  /// These throw ArgumentError while none is.
  const Tensor& operator*() const;
  const Tensor* operator->() const { return &**this; }

 private:
  friend class Module;
  friend class Projection;

  std::shared_ptr<Slot> slot_;
};

/// A `Child` without the type that it expects.
class TENSLET_API AnyChild {
 public:
  AnyChild() = default;
  AnyChild(const AnyChild&) = default;
  AnyChild& operator=(const AnyChild&) = default;

  /// Whether a module is registered under the name.
  explicit operator bool() const { return module() != nullptr; }

  /// Runs the module that is registered now, whatever its type. Throws ArgumentError if there is
  /// none, or if it has no `operator()` that takes these arguments and gives a tensor.
  Tensor operator()(const Tensor& x) const { return run(x, {}); }
  template <class Context = AttentionOptions>
  Tensor operator()(const Tensor& x, const Context& context) const {
    return run(x, context);
  }

 protected:
  Module* module() const;
  [[noreturn]] void fail_as(const std::type_info& expected) const;

 private:
  friend class Module;
  friend class ModuleList;

  explicit AnyChild(std::shared_ptr<Slot> slot) : slot_(std::move(slot)) {}
  Tensor run(const Tensor& x, const std::any& context) const;

  std::shared_ptr<Slot> slot_;
};

/// Refers to a module's child by its name, and so follows a replacement. Calling it runs a child of
/// any type, and `Layer` is only what the other members expect.
template <class Layer = Module>
class Child : public AnyChild {
 public:
  Child() = default;
  Child(const AnyChild& other) : AnyChild(other) {}

  /// Null if there is no child, or if it has another type.
  template <class As = Layer>
  As* get_if() const {
    return dynamic_cast<As*>(module());
  }

  /// These throw ArgumentError where `get_if` gives null.
  Layer& operator*() const { return *operator->(); }
  Layer* operator->() const {
    Layer* layer = get_if();
    if (layer == nullptr) fail_as(typeid(Layer));
    return layer;
  }
};

/// Never defined: its type is that of the second parameter of a layer's `operator()`.
template <class Layer, class Input, class Context>
std::remove_cvref_t<Context> context_of(Tensor (Layer::*)(Input, Context) const);

/// Calls `operator()(x)` or `operator()(x, context)`, whichever of them the layer has.
template <class Layer>
Forward forward_of(const std::shared_ptr<Layer>& layer) {
  return [layer](const Tensor& x, const std::any& context) -> std::optional<Tensor> {
    if constexpr (std::is_invocable_r_v<Tensor, Layer&, const Tensor&>) {
      if (!context.has_value()) return (*layer)(x);
    }
    if constexpr (requires { context_of(&Layer::operator()); }) {
      using Context = decltype(context_of(&Layer::operator()));
      if constexpr (std::is_invocable_v<Layer&, const Tensor&, const Context&> &&
                    std::is_copy_constructible_v<Context>) {
        if (const auto* given = std::any_cast<Context>(&context)) return (*layer)(x, *given);
      }
    }
    return std::nullopt;
  };
}

/// The product inside a linear layer, x weight^T + bias, which `Module::to_fp8` converts. It comes
/// from `Module::add_projection`, and its copies share everything.
class TENSLET_API Projection {
 public:
  /// The weight's axes.
  enum class Order : std::uint8_t { out_in, in_out };

  /// [..., in] gives [..., out], in x's dtype.
  Tensor operator()(const Tensor& x) const;
  /// Only the outputs from `first` up to `last`.
  Tensor part(const Tensor& x, std::int64_t first, std::int64_t last) const;

  /// Promises that the input is always f(previous(norm(x))), where |f(y)| <= gain * |y|, as it is
  /// for GELU and ReLU. `to_fp8` then gives the input one fixed scale that cannot saturate, so the
  /// previous product can write FP8 itself. The promise lapses when one of the three layers, or one
  /// of their parameters, is replaced. Throws ArgumentError if the sizes do not follow on.
  void bound_input(const LayerNorm& norm, const Projection& previous, double gain = 1) const;
  /// Withdraws that promise.
  void unbound_input() const;

  /// Replaces the float weight by buffers that hold these parts of its rows: "weight", "weight_1"
  /// and so on, each perhaps with its "_columns". Throws ArgumentError, and changes nothing, if
  /// they do not add up to its shape, or if it is quantized already.
  void set_parts(const std::vector<WeightPart>& parts) const;
  /// Empty unless `set_parts` has given it some.
  std::vector<WeightPart> parts() const;

  /// [out, in], however the weight is stored.
  Shape shape() const;
  const Tensor& weight() const;
  const std::optional<Tensor>& bias() const;
  Order order() const;

 private:
  friend class Module;
  struct State;

  Projection() = default;

  std::shared_ptr<State> state_;
};

/// A tree of named parameters. Like a tensor it is a handle: copies share their parameters, and a
/// module that was moved from is still whole. A subclass refers to its members by name, so that
/// they can be replaced:
///
///     struct Head : nn::Module {
///       nn::Child<nn::Linear> dense = add_child("dense", nn::Linear({.in = 384, .out = 2}));
///       Tensor operator()(const Tensor& x) const { return tanh(dense(x)); }
///     };
///
/// Members must not be added, replaced or removed while another thread uses the module.
class TENSLET_API Module {
 public:
  Module();
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;
  virtual ~Module();

  /// Registers and returns a parameter, which requires a gradient if it is a float. One registered
  /// under several names is tied. Throws ArgumentError if the name is taken, or has an empty part
  /// between its dots, or if the tensor has a history.
  Tensor add_parameter(const std::string& name, const Tensor& parameter);

  /// Registers and returns state that is not trained, such as a running mean. It is in
  /// `state_dict` but not in `parameters`, and it moves with the module but keeps its dtype. Throws
  /// ArgumentError on a bad name, or if the tensor requires a gradient.
  Tensor add_buffer(const std::string& name, const Tensor& buffer);

  /// Registers the parameters `prefix` + "weight" and `prefix` + "bias", and returns their product.
  /// Throws as `add_parameter` does, or if they are not a matrix and a vector [out].
  Projection add_projection(const std::string& prefix, const Tensor& weight,
                            const std::optional<Tensor>& bias = {},
                            Projection::Order order = Projection::Order::out_in);

  /// Registers and returns a child, whose parameters are named "name.theirs". Throws ArgumentError
  /// on a bad name, or if the child contains this module.
  template <std::derived_from<Module> Layer>
  Layer add_module(const std::string& name, Layer layer) {
    add_child(name, layer);
    return layer;
  }

  /// As `add_module`, but the result refers to the name, and so follows a replacement.
  template <std::derived_from<Module> Layer>
  Child<Layer> add_child(const std::string& name, const Layer& layer) {
    return add_child(name, std::make_shared<Layer>(layer));
  }
  /// Keeps that very object, so `Layer` may be abstract.
  template <std::derived_from<Module> Layer>
  Child<Layer> add_child(const std::string& name, const std::shared_ptr<Layer>& layer) {
    require_free("add_module", name);
    replace_module(name, layer, forward_of(layer));
    return child(name);
  }

  /// These refer to a name, whether or not anything is registered under it yet.
  Child<> child(const std::string& name);
  Parameter parameter(const std::string& name);

  /// These register a member in place of the one of that name, if there is one, and keep its place
  /// in the order. They throw as `add_module` and `remove` do, and then change nothing.
  template <std::derived_from<Module> Layer>
  void replace_module(const std::string& name, const Layer& layer) {
    const auto kept = std::make_shared<Layer>(layer);
    replace_module(name, kept, forward_of(kept));
  }
  /// For a language binding, which says itself how the child is run.
  void replace_module(const std::string& name, const std::shared_ptr<Module>& layer,
                      Forward forward);
  /// What replaces a buffer is a buffer, and any other tensor is a parameter.
  void replace_tensor(const std::string& name, const Tensor& tensor);

  /// The names of this module's own parameters, buffers and children, as they were registered.
  std::vector<std::string> member_names() const;

  /// The child of that name, as the type that it was registered with. Null if there is none.
  std::shared_ptr<Module> find_module(const std::string& name) const;

  /// This module's own parameter, or buffer, of that name. Not defined if there is none.
  Tensor find_parameter(const std::string& name) const;
  Tensor find_buffer(const std::string& name) const;

  /// Unregisters one of `member_names`. Any other name changes nothing. Throws UnsupportedError
  /// inside a compiled function that has used the member.
  void remove(const std::string& name);

  /// Each parameter of the tree once, in the order of registration. One that is a view of
  /// another leaf is listed as that leaf, which receives its gradient.
  std::vector<Tensor> parameters() const;

  /// The parameters and buffers themselves, not copies, under all their names.
  NamedTensors state_dict() const;

  /// The products of the tree's linear layers, by the names of their weights in `state_dict`.
  std::map<std::string, Projection> projections() const;

  /// Copies values into the parameters, casting and moving them, so compiled functions see them.
  /// A tied parameter needs only one of its names. If any keys are missing, extra or misshapen,
  /// throws an ArgumentError that lists them all, and changes nothing.
  void load_state_dict(const NamedTensors& values);

  /// Casts the float parameters to a float dtype, or moves all of them. Every handle to a parameter
  /// follows, and tied ones stay tied. If it throws, nothing has changed.
  Module& to(DType dtype);
  Module& to(Device device);

  /// Turns the tree's linear layers to FP8, for inference. Each weight is replaced by an E4M3
  /// buffer of its name and shape, beside a float32 "weight_scale" for each output, and inputs are
  /// quantized as they come. A weight that is tied to another parameter stays as it is. There is
  /// no way back, and a backward pass through such a layer throws. If this throws, nothing has
  /// changed. Like `to`, it must not run while another thread uses the module.
  Module& to_fp8();

  /// Sets the mode of the whole tree. Modules start in training mode, where dropout is on.
  Module& train(bool training = true);
  Module& eval() { return train(false); }
  bool is_training() const;

  /// False freezes all the parameters, and their gradients are then not computed.
  Module& set_requires_grad(bool requires_grad = true);
  /// Clears the gradients of all the parameters.
  void zero_grad() const;

 private:
  friend class ModuleList;
  friend class Projection;
  struct Members;

  void require_free(const char* operation, const std::string& name) const;

  std::shared_ptr<Members> members_;
};

/// Children named "0", "1" and so on, of any types.
class TENSLET_API ModuleList : public Module {
 public:
  template <std::derived_from<Module> Layer>
  Child<Layer> append(const Layer& layer) {
    return add_child(std::to_string(size()), layer);
  }

  /// One more than the highest position that has a child.
  std::size_t size() const;
  /// These throw ArgumentError if a position has no child.
  Child<> operator[](std::size_t position) const;
  std::vector<Child<>> items() const;
};

// A layer's `set_options` takes effect at its next call, compiled or not, and on all its copies. It
// throws ArgumentError, and changes nothing, if an option is out of range or if one that shaped the
// parameters differs.

/// Parameters: weight [out, in] and bias [out], uniform within 1 / sqrt(in).
class TENSLET_API Linear : public Module {
 public:
  struct Options {
    std::int64_t in = 0;
    std::int64_t out = 0;
    bool bias = true;
  };

  explicit Linear(const Options& options, const Init& init = {});
  /// Adopts existing tensors, which is how a head is tied to an embedding.
  static Linear from(const Tensor& weight, const std::optional<Tensor>& bias = {},
                     Projection::Order order = Projection::Order::out_in);

  /// [..., in] gives [..., out].
  Tensor operator()(const Tensor& x) const;

  Options options() const;
  const Tensor& weight() const { return projection_.weight(); }
  const std::optional<Tensor>& bias() const { return projection_.bias(); }
  const Projection& projection() const { return projection_; }

 private:
  Linear(const Tensor& weight, const std::optional<Tensor>& bias, Projection::Order order);

  Projection projection_;
};

/// Over the last axis. Parameters: weight [width] of ones, and bias [width] of zeros.
class TENSLET_API LayerNorm : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    float eps = 1e-5F;
    bool bias = true;

    bool operator==(const Options&) const = default;
  };

  explicit LayerNorm(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  const Tensor& weight() const { return *weight_; }
  const std::optional<Tensor>& bias() const { return bias_.get(); }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
  Parameter bias_ = parameter("bias");
};

/// Over the last axis. Parameter: weight [width] of ones.
class TENSLET_API RMSNorm : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    float eps = 1e-6F;

    bool operator==(const Options&) const = default;
  };

  explicit RMSNorm(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  const Tensor& weight() const { return *weight_; }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
};

/// Parameter: weight [count, width], standard normal.
class TENSLET_API Embedding : public Module {
 public:
  struct Options {
    std::int64_t count = 0;
    std::int64_t width = 0;
  };

  explicit Embedding(const Options& options, const Init& init = {});

  /// Integer ids [...] give [..., width].
  Tensor operator()(const Tensor& ids) const;

  Options options() const { return {.count = weight().size(0), .width = weight().size(1)}; }
  const Tensor& weight() const { return *weight_; }

 private:
  Parameter weight_ = parameter("weight");
};

/// `dropout` in training mode, and nothing otherwise.
class TENSLET_API Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

  Tensor operator()(const Tensor& x) const;

  double p() const { return p_.get(); }
  void set_p(double p) const;

 private:
  Watched<double> p_;
};

/// Parameters: in_proj_weight [width + 2 * key_width, width] and in_proj_bias, whose rows are the
/// queries', then the keys', then the values'; out_proj.weight [width, width] and out_proj.bias.
/// Here key_width is key_heads * width / heads.
class TENSLET_API MultiHeadAttention : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    /// Divides `width`.
    std::int64_t heads = 0;
    /// Divides `heads`, and equals it by default.
    std::optional<std::int64_t> key_heads{};
    bool bias = true;
    /// Of the attention weights, in training mode, unless a call's options give their own.
    double dropout = 0;

    bool operator==(const Options&) const = default;
  };

  explicit MultiHeadAttention(const Options& options, const Init& init = {});

  /// Self-attention over x, which is [batch, length, width] or [length, width], as is the result.
  /// As in `attention`, a mask broadcasts to [batch, heads, queries, keys], and true attends.
  Tensor operator()(const Tensor& x, const AttentionOptions& options = {}) const;

  /// Cross-attention: keys and values come from `context`, which may have another length.
  Tensor cross(const Tensor& x, const Tensor& context, const AttentionOptions& options = {}) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;

 private:
  Tensor attend(const Tensor& queries, const Tensor& keys_and_values,
                const AttentionOptions& options) const;

  Watched<Options> options_;
  Projection in_;
  Child<Linear> out_;
};

/// Self-attention, then a two-layer GELU network, each with a residual and a layer norm. Children,
/// as in PyTorch's TransformerEncoderLayer: self_attn, linear1, linear2, norm1 and norm2.
class TENSLET_API EncoderBlock : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    std::int64_t heads = 0;
    /// The size between the two linear layers.
    std::int64_t hidden = 0;
    /// True gives x + f(norm(x)), as in GPT-2 and Whisper. False gives BERT's norm(x + f(x)).
    bool norm_first = true;
    Approximate gelu = Approximate::none;
    float eps = 1e-5F;
    /// In training mode: of the attention weights, the hidden layer, and each residual branch.
    double dropout = 0;

    bool operator==(const Options&) const = default;
  };

  explicit EncoderBlock(const Options& options, const Init& init = {});

  /// Shapes and options are those of MultiHeadAttention. To hide padding, pass `{.mask = keep}`
  /// with a bool `keep` [batch, 1, 1, length].
  Tensor operator()(const Tensor& x, const AttentionOptions& options = {}) const;

  Options options() const { return options_.get(); }
  /// A new `eps` is passed on to the norms, and a new `dropout` to the attention.
  void set_options(const Options& options) const;

 private:
  Watched<Options> options_;
  Child<MultiHeadAttention> attention_;
  Child<Linear> up_;
  Child<Linear> down_;
  Child<LayerNorm> attention_norm_;
  Child<LayerNorm> network_norm_;
};

}  // namespace tenslet::nn
