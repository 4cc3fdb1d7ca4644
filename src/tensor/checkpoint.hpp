// Activation checkpointing.
//
// A function's first run records its history as ever, but the nodes get no saved tensors. When the
// backward pass wants them, a recomputation runs the function again, and hands over what each
// operation saves, in the same order. So the gradients are those of the plain function, whatever it
// takes, returns or closes over.
//
// Each run hashes how it computes each storage, and the hashes of what is saved must agree. That
// notices a number or an index that has changed. One hash of the whole run would also refuse a
// function that fills a cache the first time.
//
// Nested checkpoints do nothing during an outer first run, or they would keep their arguments.
// During an outer recomputation, the next one in has its own first run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/primitive.hpp"
#include "tensor/history.hpp"

namespace tenslet::autograd {

class Checkpoint : public std::enable_shared_from_this<Checkpoint> {
 public:
  explicit Checkpoint(std::function<void()> function) : function_(std::move(function)) {}

  /// Whether this thread is in a first run or a recomputation.
  static bool is_running();
  /// Whether it is in a first run that began after the tensor's storage was made.
  static bool is_from_outside(const Tensor& tensor);

  /// Gives a new node what it saves. This and the next do the plain thing outside a checkpoint.
  static void save(Node& node, const std::vector<Tensor>& tensors);
  /// A recomputation repeats the first run's draws, and leaves the generator alone.
  static Tensor draw(const std::function<Tensor()>& take_draw);
  /// What `dispatch` does while `is_running`.
  static void dispatch(std::string_view operation, const ir::Primitive& primitive,
                       std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       std::span<const ir::Word> scalars);
  /// Tell a run about a new tensor that was filled without `dispatch`.
  static void note_upload(std::span<const std::byte> bytes, const Tensor& result);
  static void note_transfer(const Tensor& source, const Tensor& result);

  /// Throws if something that the first run read has been written since.
  void require_unchanged() const;
  /// The saved tensors of one operation, recomputed if need be.
  std::vector<Saved> take(std::size_t position);

 private:
  friend class CheckpointScope;
  using Storage = runtime::Storage;

  /// A storage from outside, as the first run found it.
  struct Input {
    Saved view;
    /// Its contents, if the function itself changes them.
    Tensor snapshot{};
  };

  /// What both runs must agree on.
  struct Operation {
    std::string_view name;
    std::vector<Shape> shapes;
    /// Of the tensors that it saves.
    std::uint64_t hash = 0;
  };

  /// Shows an operand to a recomputation and a first run, and gives the tensor to use for it.
  static Tensor use(const Checkpoint* again, Checkpoint* first, std::string_view operation,
                    const Tensor& tensor, bool is_written);
  void observe(const Tensor& tensor, const Tensor& actual, bool is_written);
  void recompute();
  Tensor redirect(std::string_view operation, const Tensor& tensor) const;

  /// These three are of the run in progress. A tensor's hash covers its view and its contents.
  std::uint64_t hash_of(std::span<const Tensor> tensors) const;
  std::uint64_t hash_of_storage(std::uint64_t number) const;
  void note_write(std::uint64_t work, std::span<const Tensor> inputs,
                  std::span<const Tensor> outputs);
  /// Equal primitives have one number, in both runs.
  std::uint64_t number_of(const ir::Primitive& primitive);

  std::function<void()> function_;
  Settings settings_ = current_settings();
  /// The first run made the storages whose numbers lie between these.
  std::uint64_t begin_ = Storage::next_number();
  std::uint64_t end_ = 0;
  /// By their numbers.
  std::map<std::uint64_t, Input> inputs_;
  std::vector<Operation> operations_;
  std::vector<Tensor> draws_;
  std::vector<ir::Primitive> primitives_;
  /// Of the storages that the first run wrote, by their numbers.
  std::map<std::uint64_t, std::uint64_t> hashes_;

  struct Recomputation {
    std::uint64_t begin = 0;
    std::size_t draws = 0;
    /// What stands in for each input that has a snapshot.
    std::map<std::uint64_t, std::shared_ptr<Storage>> copies{};
    std::map<std::uint64_t, std::uint64_t> hashes{};
  };
  Recomputation recomputation_;
  /// Each is emptied when it is taken, so that its memory goes as early as it would have.
  std::vector<std::optional<SavedTensors>> recomputed_;
  /// Threads may share a history that is retained.
  std::mutex mutex_;
};

}  // namespace tenslet::autograd
