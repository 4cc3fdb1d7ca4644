// Modules: trees of named parameters, buffers and children.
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
#include <utility>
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

class Copier;
class LayerNorm;
class Module;

/// What a module has registered under one name.
struct Slot;
/// In quantized_layers.hpp.
struct WeightPart;

/// Runs a module on a tensor and perhaps a context, such as `AttentionOptions`. Gives nothing if
/// the module does not take those arguments.
using Forward = std::function<std::optional<Tensor>(const Tensor& x, const std::any& context)>;

/// Makes a child of the type and options that `like` has, with members of its own whose contents do
/// not matter, and gives the way to run it. The child is null if the type does not allow that.
using Rebuild = std::pair<std::shared_ptr<Module>, Forward> (*)(const Module& like);

/// Members with their dotted names, in the order of registration.
template <class Member>
using Named = std::vector<std::pair<std::string, Member>>;

/// The keys that `Module::load_state_dict` could not match, in alphabetical order.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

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
  friend class Copier;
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

/// The `Rebuild` of a type.
template <class Layer>
std::pair<std::shared_ptr<Module>, Forward> rebuild_as(const Module& like);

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
  friend class Copier;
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
  /// `state_dict` if it is `persistent`, and it moves with the module but keeps its dtype. Throws
  /// ArgumentError on a bad name, or if the tensor requires a gradient.
  Tensor add_buffer(const std::string& name, const Tensor& buffer, bool persistent = true);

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
    replace_module(name, layer, forward_of(layer), &rebuild_as<Layer>);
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
    replace_module(name, kept, forward_of(kept), &rebuild_as<Layer>);
  }
  /// For a language binding, which says itself how the child is run.
  void replace_module(const std::string& name, const std::shared_ptr<Module>& layer,
                      Forward forward, Rebuild rebuild = nullptr);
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
  /// The same, each under its first name. Without `recurse`, only this module's own.
  Named<Tensor> named_parameters(bool recurse = true) const;
  Named<Tensor> named_buffers(bool recurse = true) const;

  /// Each child once. The pointers are valid while the children stay registered.
  Named<Module*> named_children() const;
  /// Each module of the tree once, before its children. The first is this one, named "".
  Named<Module*> named_modules();
  /// The module that `named_modules` could call `path`. Throws ArgumentError if there is none.
  Module& get_submodule(const std::string& path);
  /// Calls `function` on each module of the tree, after its children.
  Module& apply(const std::function<void(Module&)>& function);

  /// The parameters and persistent buffers themselves, not copies, under all their names.
  NamedTensors state_dict() const;

  /// The products of the tree's linear layers, by the names of their weights in `state_dict`.
  std::map<std::string, Projection> projections() const;

  /// Copies values into the parameters, casting and moving them, so compiled functions see them.
  /// A tied parameter needs only one of its names. If any keys are missing, extra or misshapen,
  /// throws an ArgumentError that lists them all, and changes nothing. Unless it is `strict`,
  /// missing and extra keys are returned instead, and the rest are loaded.
  IncompatibleKeys load_state_dict(const NamedTensors& values, bool strict = true);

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
  friend class Copier;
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

/// Calls its children in turn, each on the result of the one before:
///
///     nn::Sequential network(nn::Linear({.in = 4, .out = 8}), nn::ReLU());
class TENSLET_API Sequential : public ModuleList {
 public:
  template <std::derived_from<Module>... Layers>
  explicit Sequential(const Layers&... layers) {
    (append(layers), ...);
  }

  Tensor operator()(const Tensor& x) const;
};

/// Whether a type's fields hold nothing that its copies would share, but for its `Module`.
template <class Layer>
concept HoldsNoHandles = sizeof(Layer) == sizeof(Module) ||
                         sizeof(Layer) == sizeof(typename Layer::Stateless);

/// A layer of the same type and options with members of its own, or null. See `deepcopy`.
template <class Layer>
std::shared_ptr<Layer> rebuilt(const Layer& layer) {
  if (typeid(layer) != typeid(Layer)) return nullptr;
  if constexpr (requires { requires std::same_as<decltype(layer.rebuild()), Layer>; }) {
    return std::make_shared<Layer>(layer.rebuild());
  } else if constexpr (requires { Layer(layer.options(), std::declval<Init>()); }) {
    const Init placeholders{.device = Device(DeviceKind::cpu), .fill = false, .allocate = false};
    return std::make_shared<Layer>(layer.options(), placeholders);
  } else if constexpr (requires { Layer(layer.options()); }) {
    return std::make_shared<Layer>(layer.options());
  } else if constexpr (HoldsNoHandles<Layer> && std::is_copy_constructible_v<Layer>) {
    auto copy = std::make_shared<Layer>(layer);
    static_cast<Module&>(*copy) = Module();
    return copy;
  } else {
    return nullptr;
  }
}

template <class Layer>
std::pair<std::shared_ptr<Module>, Forward> rebuild_as(const Module& like) {
  const std::shared_ptr<Layer> layer = rebuilt(dynamic_cast<const Layer&>(like));
  return {layer, forward_of(layer)};
}

}  // namespace tenslet::nn
