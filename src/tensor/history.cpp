#include "tensor/history.hpp"

#include <atomic>
#include <mutex>
#include <utility>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "graph/trace.hpp"
#include "runtime/overlap.hpp"
#include "tensor/checkpoint.hpp"
#include "tensor/effect_recorder.hpp"

namespace tenslet {
namespace {

using detail::TensorState;

/// Guards the gradients of all leaves, which threads that share weights may add to at once.
std::mutex gradient_mutex;

std::uint64_t version_of(const Tensor& tensor) {
  const runtime::View& view = view_of(tensor);
  graph::Trace* trace = graph::Trace::current();
  return trace != nullptr ? trace->writes(view) : view.storage->version();
}

/// The state to read and change: during a trace, the recorder's copy of one from outside.
TensorState& working(TensorState& state) {
  EffectRecorder* recorder = EffectRecorder::current();
  return recorder != nullptr ? recorder->working_copy(state) : state;
}

TensorState& base_of(const Tensor& tensor) {
  TensorState* state = &working(tensor.state());
  while (state->base != nullptr) state = &working(*state->base);
  return *state;
}

/// For tensors of one shape and dtype.
bool is_same_view(const Tensor& a, const Tensor& b) {
  return view_of(a).storage == view_of(b).storage && view_of(a).offset == view_of(b).offset &&
         a.strides() == b.strides();
}

bool has_gaps(const ir::Operand& layout) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(layout.dtype));
  return layout.extent_bytes() != element_count(layout.shape) * element_bytes;
}

/// Why the gradient of a view is not the same view of its base's gradient. Empty if it is.
std::string_view fault_of_view(const TensorState& state, const TensorState& base) {
  const runtime::View& view = state.view;
  const ir::Operand& whole = base.view.layout;
  if (view.storage != base.view.storage) {
    return "a view whose base was then given other data, by set_data or Module::to";
  }
  if (runtime::overlaps_itself(whole)) {
    return "a view of a leaf whose elements share addresses; clone the leaf first";
  }
  const std::int64_t start = view.offset - base.view.offset;
  const std::int64_t extent = view.layout.extent_bytes();
  const bool may_stray =
      start < 0 || start + extent > whole.extent_bytes() || (state.is_strided && has_gaps(whole));
  if (extent > 0 && may_stray) {
    return "an as_strided view that may leave the elements of its tensor; make that contiguous";
  }
  return {};
}

std::optional<autograd::Part> part_of(const runtime::View& view, const runtime::View& base) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(view.layout.dtype));
  if (view.offset == base.offset && view.layout == base.layout) return std::nullopt;
  return autograd::Part{view.layout, (view.offset - base.offset) / element_bytes};
}

autograd::Edge edge_to_base(TensorState& base) {
  autograd::Edge edge{.device = base.view.storage->context().device(), .base = base.view.layout};
  if (base.role == Role::leaf) edge.leaf = base.shared_from_this();
  if (base.role != Role::computed) return edge;
  if (base.history->refusal.empty() && base.history->results[base.result] != edge.base) {
    edge.node = autograd::refusal("a tensor that set_data gave another layout");
    return edge;
  }
  edge.node = base.history;
  edge.result = base.result;
  return edge;
}

void give_history(TensorState& base, std::shared_ptr<autograd::Node> node, std::size_t number = 0) {
  if (node->results.size() <= number) node->results.resize(number + 1);
  node->results[number] = base.view.layout;
  base.role = Role::computed;
  base.history = std::move(node);
  base.result = number;
}

/// The floats that no arithmetic is done in could carry a gradient in principle, unlike integers.
bool is_stored_float(DType dtype) { return dtype == float64 || is_fp8(dtype); }

std::shared_ptr<autograd::Node> copy_node(std::string_view operation, const Tensor& source,
                                          DType dtype) {
  if (is_stored_float(dtype)) return autograd::refusal("a cast to float64 or FP8");
  auto node = std::make_shared<autograd::Node>(operation);
  node->inputs.push_back(autograd::edge_to(source));
  return node;
}

}  // namespace

namespace autograd {

Saved::Saved(const Tensor& tensor) {
  if (!tensor.defined()) return;
  tensor_ = tensor.detach();
  version_ = version_of(tensor);
}

bool Saved::has_changed() const { return tensor_.defined() && version_of(tensor_) != version_; }

Node::Node(std::string_view name) : operation(name) {
  static std::atomic<std::uint64_t> count = 0;
  number = count.fetch_add(1, std::memory_order_relaxed);
}

/// A long chain would overflow the stack if each node destroyed the one before it.
Node::~Node() {
  thread_local std::vector<std::shared_ptr<Node>>* outermost = nullptr;
  std::vector<std::shared_ptr<Node>> waiting;
  for (Edge& edge : inputs) {
    try {
      if (edge.node) (outermost != nullptr ? *outermost : waiting).push_back(std::move(edge.node));
    } catch (const std::bad_alloc&) {
      // This one is destroyed in the ordinary way, which gives memory back.
      edge.node.reset();
    }
  }
  if (outermost != nullptr) return;
  outermost = &waiting;
  while (!waiting.empty()) {
    const std::shared_ptr<Node> next = std::move(waiting.back());
    waiting.pop_back();
  }
  outermost = nullptr;
}

std::shared_ptr<Node> refusal(std::string_view reason) {
  auto node = std::make_shared<Node>("backward");
  node->refusal = reason;
  return node;
}

bool needs(const Tensor& input) {
  return is_grad_enabled() && input.defined() && input.requires_grad();
}

Edge edge_to(const Tensor& input) {
  if (!needs(input)) return {};
  const TensorState& state = working(input.state());
  TensorState& base = base_of(input);
  Edge edge = edge_to_base(base);
  if (&state == &base) return edge;
  const std::string_view fault = fault_of_view(state, base);
  if (!fault.empty()) return {.node = refusal(fault)};
  edge.part = part_of(state.view, base.view);
  return edge;
}

void set_history(const Tensor& result, std::shared_ptr<Node> node, std::size_t number) {
  TensorState& state = working(result.state());
  state.leave_base();
  give_history(state, std::move(node), number);
}

void record_copy(std::string_view operation, const Tensor& source, const Tensor& result) {
  const DType dtype = result.dtype();
  if (!needs(source) || !(is_float(dtype) || is_stored_float(dtype))) return;
  set_history(result, copy_node(operation, source, dtype));
}

bool tracks_writes(std::string_view operation, const Tensor& destination) {
  if (!needs(destination)) return false;
  require(base_of(destination).role != Role::leaf,
          "{}: cannot change a leaf that requires a gradient, or a view of one, while gradients "
          "are enabled; disable them with NoGradScope or no_grad",
          operation);
  return true;
}

void record_write(std::string_view operation, const Tensor& source, const Tensor& destination,
                  const std::function<void()>& write) {
  const DType dtype = destination.dtype();
  const bool brings_history = needs(source) && (is_float(dtype) || is_stored_float(dtype));
  if (!tracks_writes(operation, destination) && !brings_history) return write();
  require<UnsupportedError>(
      !Checkpoint::is_from_outside(destination),
      "{}: inside checkpoint, a write to an argument or to another tensor from "
      "outside cannot have a gradient; write to a clone",
      operation);

  TensorState& state = working(destination.state());
  TensorState* base = &base_of(destination);
  const bool had_gradient = base->requires_grad();
  require(!state.is_detached || !had_gradient,
          "{}: the destination is a view that was made with gradients disabled, so this write "
          "would be missing from its base's history; make the view again",
          operation);
  std::string_view fault = base == &state ? "" : fault_of_view(state, *base);
  if (!had_gradient && base->view.storage != state.view.storage) {
    base = &state;
    fault = {};
  }

  std::shared_ptr<Node> node = fault.empty() ? copy_node(operation, source, dtype) : refusal(fault);
  node->written = part_of(state.view, base->view);
  if (node->written) node->inputs.push_back(edge_to_base(*base));
  write();
  if (base == &state) state.leave_base();
  state.is_detached = false;
  give_history(*base, std::move(node));
}

void update_gradient(TensorState& leaf, const std::function<Tensor(const Tensor&)>& update) {
  const std::lock_guard lock(gradient_mutex);
  if (EffectRecorder* recorder = EffectRecorder::current()) recorder->load_gradient(leaf);
  leaf.gradient = update(leaf.gradient);
}

}  // namespace autograd

Tensor make_view(const Tensor& source, runtime::View view) {
  Tensor result = make_tensor(std::move(view));
  TensorState& state = result.state();
  const TensorState& from = working(source.state());
  state.base = from.base != nullptr ? from.base : source.state().shared_from_this();
  state.is_detached = from.is_detached || !is_grad_enabled();
  state.is_strided = from.is_strided;
  return result;
}

bool Tensor::requires_grad() const {
  return !working(state()).is_detached && base_of(*this).requires_grad();
}

bool Tensor::is_leaf() const { return !requires_grad() || working(state()).role == Role::leaf; }

Tensor Tensor::set_requires_grad(bool requires_grad) const {
  if (requires_grad == this->requires_grad()) return *this;
  require(is_leaf(),
          "set_requires_grad: this tensor was computed from, or views, one that requires a "
          "gradient; detach it instead");
  require(is_float(dtype()),
          "set_requires_grad: only float32, float16 and bfloat16 have gradients, but this is {}",
          dtype());
  TensorState& own = working(state());
  own.leave_base();
  own.role = requires_grad ? Role::leaf : Role::frozen;
  return *this;
}

Tensor Tensor::grad() const {
  Tensor present;
  autograd::update_gradient(working(state()),
                            [&](const Tensor& gradient) { return present = gradient; });
  return present;
}

void Tensor::set_grad(const Tensor& gradient) const {
  Tensor next;
  if (gradient.defined()) {
    require(is_leaf(), "set_grad: only a leaf keeps a gradient, but this tensor has a history");
    require(
        gradient.shape() == shape() && gradient.dtype() == dtype() && gradient.device() == device(),
        "set_grad: expected {} {} on {}, but got {} {} on {}", dtype(), shape(), device(),
        gradient.dtype(), gradient.shape(), gradient.device());
    next = gradient.detach();
  }
  TensorState& own = working(state());
  if (EffectRecorder* recorder = EffectRecorder::current()) recorder->replace_gradient(own);
  const std::lock_guard lock(gradient_mutex);
  if (next.defined() && own.gradient.defined() && is_same_view(next, own.gradient)) {
    next.state().float32_sum = own.gradient.state().float32_sum;
  }
  std::swap(own.gradient, next);
}

Tensor Tensor::detach() const { return make_tensor(view_of(*this)); }

}  // namespace tenslet
