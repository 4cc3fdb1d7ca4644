#include "tensor/checkpoint.hpp"

#include <algorithm>
#include <utility>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::autograd {
namespace {

/// What a thread is in. If both are set, the first run lies within the recomputation.
struct Runs {
  Checkpoint* recomputation = nullptr;
  Checkpoint* first = nullptr;
  /// They do not see what is done beside their trace, in an EagerScope.
  const graph::Trace* trace = nullptr;
};

thread_local constinit Runs thread_runs;

Runs current_runs() { return Checkpoint::is_running() ? thread_runs : Runs(); }

class RunsScope {
 public:
  explicit RunsScope(const Runs& runs) : outer_(std::exchange(thread_runs, runs)) {}
  RunsScope(const RunsScope&) = delete;
  RunsScope& operator=(const RunsScope&) = delete;
  ~RunsScope() { thread_runs = outer_; }

 private:
  Runs outer_;
};

/// Marks the nodes that a trace records meanwhile, so that fusion leaves them in their place.
class RecomputationMark {
 public:
  explicit RecomputationMark(std::uint64_t number)
      : outer_(trace_ != nullptr ? trace_->exchange_recomputation(number) : 0) {}
  RecomputationMark(const RecomputationMark&) = delete;
  RecomputationMark& operator=(const RecomputationMark&) = delete;
  ~RecomputationMark() {
    if (trace_ != nullptr) trace_->exchange_recomputation(outer_);
  }

 private:
  graph::Trace* trace_ = graph::Trace::current();
  std::uint64_t outer_;
};

std::uint64_t storage_number(const Tensor& tensor) { return view_of(tensor).storage->number(); }

/// Adds a value to a hash, by SplitMix64's step.
std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) + 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return hash ^ (hash >> 31);
}

void require_repeated(bool is_repeated) {
  require(is_repeated,
          "backward: a checkpointed function ran other operations than it did the first time; its "
          "mode, its variables and what requires a gradient must stay as they were until backward");
}

}  // namespace

bool Checkpoint::is_running() {
  const Runs& runs = thread_runs;
  return (runs.recomputation != nullptr || runs.first != nullptr) &&
         runs.trace == graph::Trace::current();
}

bool Checkpoint::is_from_outside(const Tensor& tensor) {
  const Checkpoint* first = current_runs().first;
  return first != nullptr && storage_number(tensor) < first->begin_;
}

void Checkpoint::save(Node& node, const std::vector<Tensor>& tensors) {
  if (!is_running() || std::ranges::none_of(tensors, &Tensor::defined)) {
    node.saved.tensors = std::vector<Saved>(tensors.begin(), tensors.end());
    return;
  }
  const auto [again, first, trace] = thread_runs;
  const RunsScope unseen({});
  Operation operation{.name = node.operation};
  SavedTensors saved;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) operation.shapes.push_back(tensor.shape());
    const Tensor actual =
        tensor.defined() ? use(again, first, node.operation, tensor, false) : tensor;
    if (first == nullptr) saved.tensors.emplace_back(actual);
  }
  if (first != nullptr) {
    saved = {.checkpoint = first->shared_from_this(), .position = first->operations_.size()};
    operation.hash = first->hash_of(tensors);
    first->operations_.push_back(operation);
  }
  if (again == nullptr) {
    node.saved = std::move(saved);
    return;
  }
  const std::size_t position = again->recomputed_.size();
  require_repeated(position < again->operations_.size());
  const Operation& original = again->operations_[position];
  require_repeated(original.name == operation.name && original.shapes == operation.shapes);
  require(
      original.hash == again->hash_of(tensors),
      "backward: a checkpointed function computed what {} needs in another way than it did the "
      "first time; a number, an index or a mode has changed, as a loop's variable does, so pass "
      "it as an argument",
      operation.name);
  again->recomputed_.emplace_back(std::move(saved));
  node.refusal = "a tensor that a checkpointed function left behind when it ran the second time";
}

Tensor Checkpoint::draw(const std::function<Tensor()>& take_draw) {
  if (!is_running()) return take_draw();
  const auto [again, first, trace] = thread_runs;
  const RunsScope unseen({});
  if (again != nullptr) require_repeated(again->recomputation_.draws < again->draws_.size());
  Tensor drawn = again != nullptr ? again->draws_[again->recomputation_.draws++] : take_draw();
  if (first != nullptr) first->draws_.push_back(drawn);
  return drawn;
}

void Checkpoint::dispatch(std::string_view operation, const ir::Primitive& primitive,
                          std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                          std::span<const ir::Word> scalars) {
  const Runs runs = thread_runs;
  const RunsScope unseen({});
  const auto actual = [&](std::span<const Tensor> tensors, bool is_written) {
    std::vector<Tensor> used(tensors.begin(), tensors.end());
    for (Tensor& tensor : used)
      tensor = use(runs.recomputation, runs.first, operation, tensor, is_written);
    return used;
  };
  tenslet::dispatch(operation, primitive, actual(inputs, false), actual(outputs, true), scalars);
  for (Checkpoint* run : {runs.recomputation, runs.first}) {
    if (run == nullptr) continue;
    std::uint64_t work = mix(0, run->number_of(primitive));
    for (const ir::Word scalar : scalars) work = mix(work, scalar);
    run->note_write(work, inputs, outputs);
  }
}

void Checkpoint::note_upload(std::span<const std::byte> bytes, const Tensor& result) {
  if (!is_running()) return;
  const std::uint64_t work =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  for (Checkpoint* run : {thread_runs.recomputation, thread_runs.first}) {
    if (run != nullptr) run->note_write(work, {}, {&result, 1});
  }
}

void Checkpoint::note_transfer(const Tensor& source, const Tensor& result) {
  if (!is_running()) return;
  for (Checkpoint* run : {thread_runs.recomputation, thread_runs.first}) {
    if (run != nullptr) run->note_write(0, {&source, 1}, {&result, 1});
  }
}

std::uint64_t Checkpoint::hash_of(std::span<const Tensor> tensors) const {
  std::uint64_t hash = 0;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.numel() == 0) continue;
    const runtime::View& view = view_of(tensor);
    hash = mix(hash, hash_of_storage(view.storage->number()));
    hash = mix(mix(hash, static_cast<std::uint64_t>(view.layout.dtype)), view.offset);
    for (int axis = 0; axis < view.layout.rank(); ++axis) {
      hash = mix(mix(hash, view.layout.shape[axis]), view.layout.strides[axis]);
    }
  }
  return hash;
}

std::uint64_t Checkpoint::hash_of_storage(std::uint64_t number) const {
  const bool is_outside = number < begin_;
  const auto rewritten = recomputation_.hashes.find(number);
  if (rewritten != recomputation_.hashes.end()) return rewritten->second;
  // A recomputation starts from what the first run found outside, and from what it left inside.
  if (is_outside && recomputation_.begin != 0) return number;
  const auto written = hashes_.find(number);
  if (written != hashes_.end()) return written->second;
  return is_outside ? number : 0;
}

void Checkpoint::note_write(std::uint64_t work, std::span<const Tensor> inputs,
                            std::span<const Tensor> outputs) {
  // The outputs' old contents count too, since a write may cover only a part of a storage.
  std::uint64_t hash = mix(mix(work, hash_of(inputs)), hash_of(outputs));
  auto& hashes = recomputation_.begin != 0 ? recomputation_.hashes : hashes_;
  for (const Tensor& output : outputs) {
    hash = mix(hash, 0);
    if (output.numel() != 0) hashes[storage_number(output)] = hash;
  }
}

std::uint64_t Checkpoint::number_of(const ir::Primitive& primitive) {
  const auto found = std::ranges::find(primitives_, primitive);
  if (found != primitives_.end()) return found - primitives_.begin();
  primitives_.push_back(primitive);
  return primitives_.size() - 1;
}

Tensor Checkpoint::use(const Checkpoint* again, Checkpoint* first, std::string_view operation,
                       const Tensor& tensor, bool is_written) {
  Tensor actual = again != nullptr ? again->redirect(operation, tensor) : tensor;
  if (first != nullptr) first->observe(tensor, actual, is_written);
  return actual;
}

/// `actual` differs where an outer recomputation works on a copy, which will not last.
void Checkpoint::observe(const Tensor& tensor, const Tensor& actual, bool is_written) {
  const std::uint64_t number = storage_number(tensor);
  if (number > begin_) return;
  auto found = inputs_.find(number);
  if (found == inputs_.end()) found = inputs_.emplace(number, Input{Saved(tensor)}).first;
  Tensor& snapshot = found->second.snapshot;
  if (snapshot.defined() || (!is_written && storage_number(actual) == number)) return;
  snapshot = same_view_in(copy_storage(actual), actual);
}

Tensor Checkpoint::redirect(std::string_view operation, const Tensor& tensor) const {
  const std::uint64_t number = storage_number(tensor);
  // Draws come from the first run, and so does whatever the function computes once and keeps.
  if (number > recomputation_.begin || (begin_ < number && number < end_)) return tensor;
  const auto copy = recomputation_.copies.find(number);
  if (copy != recomputation_.copies.end()) return same_view_in(copy->second, tensor);
  require(
      inputs_.contains(number) || tensor.numel() == 0,
      "backward: in a checkpointed function, {} now uses a tensor {} that it did not use the "
      "first time; a variable or a parameter has been replaced, as a loop's variable is, so pass "
      "it as an argument",
      operation, tensor.shape());
  return tensor;
}

void Checkpoint::require_unchanged() const {
  for (const auto& [number, input] : inputs_) {
    require(input.snapshot.defined() || !input.view.has_changed(),
            "backward: a checkpointed function needs a tensor {} that has since been changed in "
            "place, or that shares its storage with one that has; change a clone, or change it "
            "after backward",
            input.view.tensor().shape());
  }
}

void Checkpoint::recompute() {
  require_unchanged();
  recomputed_.clear();
  recomputation_ = {.begin = Storage::next_number()};
  const RecomputationMark mark(recomputation_.begin);
  for (const auto& [number, input] : inputs_) {
    if (input.snapshot.defined()) recomputation_.copies[number] = copy_storage(input.snapshot);
  }
  const SettingsScope precision(settings_.precision);
  const SettingsScope path(settings_.path);
  const GradScope enabled(true);
  const RunsScope running({.recomputation = this, .trace = graph::Trace::current()});
  try {
    function_();
    require_repeated(recomputed_.size() == operations_.size() &&
                     recomputation_.draws == draws_.size());
  } catch (...) {
    recomputed_.clear();
    throw;
  }
}

std::vector<Saved> Checkpoint::take(std::size_t position) {
  std::unique_lock lock(mutex_);
  if (position >= recomputed_.size() || !recomputed_[position]) recompute();
  SavedTensors saved = std::exchange(recomputed_[position], std::nullopt).value_or(SavedTensors());
  lock.unlock();
  return saved.checkpoint ? saved.checkpoint->take(saved.position) : std::move(saved.tensors);
}

CheckpointScope::CheckpointScope(std::function<void()> recompute) {
  const bool may_nest = thread_runs.recomputation == nullptr || Checkpoint::is_running();
  if (!is_grad_enabled() || thread_runs.first != nullptr || !may_nest) return;
  checkpoint_ = std::make_shared<Checkpoint>(std::move(recompute));
  thread_runs.first = checkpoint_.get();
  thread_runs.trace = graph::Trace::current();
}

CheckpointScope::~CheckpointScope() {
  if (!checkpoint_) return;
  checkpoint_->end_ = runtime::Storage::next_number();
  thread_runs.first = nullptr;
}

}  // namespace tenslet::autograd
