// Runs a program on the public operations.
//
// A node whose inputs the host knows, such as those that compute a Reshape's sizes, is folded
// there. The others form stretches, each of which is one compiled function. A stretch ends where a
// size depends on the data, and at control flow. Its plans are keyed on the tensors that are live
// at its start and on the host's live values, so a replay folds nothing.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include <tenslet/compile.hpp>
#include <tenslet/module.hpp>

#include "folder.hpp"
#include "operators/operator.hpp"

namespace tenslet::onnx {

/// What a model and its deep copies share.
struct Definition {
  Program program;
  std::optional<DType> dtype;
  /// The initializers that stay on the host.
  std::unordered_map<Id, Value> constants;
  /// The names under which the module has the others.
  std::map<Id, std::string> members;
  /// The outputs that the caller gets copies of.
  std::vector<bool> is_output_aliased;
};

/// An empty buffer that follows the module from device to device, even if it has no weights.
inline constexpr const char* device_marker = "_device";

class Interpreter {
 public:
  Interpreter(std::shared_ptr<const Definition> definition, nn::Module& module);

  const std::shared_ptr<const Definition>& definition() const { return definition_; }
  Device device() const { return marker_->device(); }
  /// A parameter that requires a gradient. Not defined if there is none.
  Tensor any_trained_parameter() const;

  /// Gives the outputs in their declared dtypes.
  Tensors run(const Tensors& inputs, bool is_compiled) const;

 private:
  /// A graph that is being run.
  struct Frame {
    const Graph* graph = nullptr;
    Device device;
    bool is_compiled = false;
    /// The next node.
    std::size_t position = 0;
    /// The values that are still to be read, without the initializers.
    std::map<Id, Value> live{};
  };

  Value find(const Frame& frame, Id id) const;
  Values inputs_of(const Frame& frame, const Node& node) const;
  bool is_on_host(const Frame& frame, Id id) const;
  bool can_fold(const Frame& frame, const Node& node) const;
  /// The inputs that the host must first read from the device.
  Ids awaited(const Frame& frame, const Node& node) const;
  bool ends_stretch(const Frame& frame) const;
  static void advance(Frame& frame, Values results);

  void step(Frame& frame, ConstantFolder& folder) const;
  void run_stretch(Frame& frame) const;
  void replay_stretch(Frame& frame) const;
  Values run_graph(const Graph& graph, const Values& inputs, const Frame& outer) const;
  Values run_control(const Frame& frame, const Node& node) const;

  std::shared_ptr<const Definition> definition_;
  std::unordered_map<Id, nn::Parameter> members_;
  nn::Parameter marker_;
  mutable std::mutex mutex_;
  /// By the first node of each stretch.
  mutable std::map<const Node*, PlanCache> plans_;
};

}  // namespace tenslet::onnx
