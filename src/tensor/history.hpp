// What tensors remember of how they were computed, for the backward engine to walk.
//
// A view has no history of its own. It names its base, and its gradient is the same view of the
// base's gradient. So slices of a packed tensor fill one packed gradient, a transposed weight's
// gradient has the weight's layout, and a write through one view is seen by all the others.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <tenslet/autograd.hpp>
#include <tenslet/settings.hpp>

#include "tensor/state.hpp"

namespace tenslet::autograd {

/// Some elements of a base, as strides and an offset into a tensor of the base's layout.
struct Part {
  ir::Operand layout;
  std::int64_t offset = 0;
};

/// Where an input's gradient goes: to the node that computed the input's base, or to a leaf.
struct Edge {
  std::shared_ptr<Node> node;
  std::size_t result = 0;
  std::shared_ptr<detail::TensorState> leaf;
  Device device{DeviceKind::cpu};
  ir::Operand base;
  /// Absent if the input is its base.
  std::optional<Part> part;

  bool is_needed() const { return node != nullptr || leaf != nullptr; }
  const ir::Operand& layout() const { return part ? part->layout : base; }
};

/// A tensor without its history, and how often its storage had been written when it was saved.
class Saved {
 public:
  explicit Saved(const Tensor& tensor);

  const Tensor& tensor() const { return tensor_; }
  bool has_changed() const;

 private:
  Tensor tensor_;
  std::uint64_t version_ = 0;
};

/// The tensors that a rule reads or, in their place, the checkpoint that can make them again.
struct SavedTensors {
  std::vector<Saved> tensors;
  std::shared_ptr<Checkpoint> checkpoint;
  /// Among the checkpoint's operations.
  std::size_t position = 0;
};

/// One operation. Without a rule it is a copy of input 0 into its result or, if `written` says so,
/// into a part of it. The rest of the result is then what input 1 was.
struct Node {
  explicit Node(std::string_view name);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  std::string_view operation;
  /// Later nodes have larger numbers.
  std::uint64_t number;
  Settings settings = current_settings();
  std::vector<ir::Operand> results;
  std::vector<Edge> inputs;
  SavedTensors saved;
  Rule rule;
  std::optional<Part> written;
  /// Why no gradient can pass, if none can.
  std::string_view refusal;
  bool is_freed = false;
};

/// A node that makes `backward` throw UnsupportedError, with a literal that says why.
std::shared_ptr<Node> refusal(std::string_view reason);

/// Leads nowhere unless `needs(input)`.
Edge edge_to(const Tensor& input);

/// Makes a new tensor its own base, and that result of this history.
void set_history(const Tensor& result, std::shared_ptr<Node> node, std::size_t number = 0);

/// Notes that a new tensor is a copy of `source`, on any device and in any dtype.
void record_copy(std::string_view operation, const Tensor& source, const Tensor& result);

/// Whether a write to `destination` has to be recorded, whatever is written. Throws ArgumentError
/// if it is a leaf that may not be written.
bool tracks_writes(std::string_view operation, const Tensor& destination);

/// Calls `write`, which copies `source` into `destination`, and notes that it did.
void record_write(std::string_view operation, const Tensor& source, const Tensor& destination,
                  const std::function<void()>& write);

/// Adds to a leaf's gradient: `update` is given the present one, and returns the next. Threads take
/// turns.
void update_gradient(detail::TensorState& leaf, const std::function<Tensor(const Tensor&)>& update);

}  // namespace tenslet::autograd
