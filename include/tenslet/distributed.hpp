// Training on several devices, with a process to each, started by `mpirun` or `srun`:
//
//     const distributed::Group group = distributed::init();
//     Model model = ...;
//     optim::AdamW optimizer(model.parameters());
//     const distributed::DataParallel parallel(group, model.parameters());
//     auto step = compile([&](Tensor x, Tensor y) {
//       parallel.backward(cross_entropy(model(x), y));
//       optimizer.step();
//       optimizer.zero_grad();
//     });
//
// A call that is said to be collective is made by every rank, in the same order, with the same
// shapes and dtypes. If a rank does not make it within the timeout, the others get DeviceError: on
// the CPU from that call, and on CUDA from the next that waits. The group is then lost.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/io.hpp>
#include <tenslet/optim.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::distributed {

enum class ReduceOp : std::uint8_t { sum, mean, max, min };

struct InitOptions {
  /// The CPU, or CUDA. Without it or `set_default_device`, CUDA is taken if there is a card. For
  /// "cuda", which is "cuda:0", a rank takes the card of its local rank, modulo the cards it sees.
  std::optional<Device> device{};
  /// How many seconds a rank waits for the others. Without it, that is what the environment
  /// variable TENSLET_DISTRIBUTED_TIMEOUT says, or else 600.
  std::optional<double> timeout{};
};

/// The processes of a job. It is a handle.
///
/// Its collectives take tensors of any layout, on `device()` or on the CPU, and work inside
/// `compile`. They give no gradients. Every rank gets the same bits, and halves are summed in
/// float32. They throw ArgumentError for another device or an unfit dtype or shape.
class TENSLET_API Group {
 public:
  /// From 0 to `size() - 1`.
  int rank() const;
  int size() const;
  /// The rank among the processes of this machine.
  int local_rank() const;
  Device device() const;

  /// Replaces x with its reduction over the ranks, and returns it. It is a float or, except under
  /// `mean`, int32 or int64.
  Tensor all_reduce(const Tensor& x, ReduceOp op = ReduceOp::sum) const;

  /// Reduces x [size() * n, ...] likewise, and returns this rank's part [n, ...] as a new tensor.
  Tensor reduce_scatter(const Tensor& x, ReduceOp op = ReduceOp::sum) const;

  /// Joins each rank's x [n, ...], of any dtype, into [size() * n, ...]. Scalars give [size()].
  Tensor all_gather(const Tensor& x) const;

  /// Replaces x, of any dtype, with the x of rank `root`, and returns it.
  Tensor broadcast(const Tensor& x, int root = 0) const;
  /// The same for many tensors, of which small ones travel together.
  void broadcast(const std::vector<Tensor>& tensors, int root = 0) const;

  /// Waits until every rank has called it and has finished its work so far. Inside `compile` it is
  /// the device that waits.
  void barrier() const;

  /// For the library's own use.
  struct State;
  explicit Group(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Joins the job that the launcher started, and makes the rank's device the default. It is
/// collective, and later calls give the same group. A process that was started alone gets a group
/// of one on any device, and loads neither MPI nor NCCL.
///
/// Throws DeviceError if a library is missing or a rank does not come, UnsupportedError for several
/// ranks on WebGPU, and ArgumentError for a bad timeout or options that differ from the first
/// call's.
TENSLET_API Group init(const InitOptions& options = {});

struct DataParallelOptions {
  /// `mean` or `sum`. Where ranks have unequal numbers of targets, divide each rank's summed loss
  /// by the number over all ranks, and take `sum`.
  ReduceOp op = ReduceOp::mean;
  /// Gradients travel as float32, in buckets that close once they hold this many bytes.
  std::int64_t bucket_bytes = 64 << 20;
};

/// Keeps a model's replicas equal, by giving each the same gradients. It is a handle.
class TENSLET_API DataParallel {
 public:
  /// Collective: gives the parameters rank 0's values. List them in the order of the forward pass,
  /// as a module's `parameters()` does, since buckets are filled from the last. Throws
  /// ArgumentError if the ranks' lists differ.
  DataParallel(const Group& group, const std::vector<Tensor>& parameters,
               const DataParallelOptions& options = {});

  /// Collective: `loss.backward()`, and then `reduce_gradients()`, except that each bucket leaves
  /// as soon as its gradients are complete. To accumulate, call `loss.backward()` for every
  /// micro-batch but the last.
  void backward(const Tensor& loss) const;

  /// Collective: replaces each gradient with its reduction over the ranks. Among several ranks, a
  /// parameter that requires a gradient and has none is first given zeros. A rank may call this
  /// where the others call `backward`.
  void reduce_gradients() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Gives each parameter's state to one rank, as stage 1 of ZeRO does. Call it on every rank, once
/// the optimizer has all its groups. In a group of one it does nothing. From then on:
///
/// - `step`, and a LossScaler's, is collective, and needs the same gradients on every rank. Each
///   rank updates its own parameters, and broadcasts them.
/// - `load_state_dict` takes a whole state, whatever number of ranks saved it, and keeps its share.
/// - `state_dict`, `add_group` and `to` throw UnsupportedError.
TENSLET_API void shard_state(const optim::Optimizer& optimizer, const Group& group);

/// Collective: on rank 0, the `state_dict` that one process would have, and on the others nothing.
/// The optimizer need not be sharded. If it is, each parameter's state is on the CPU.
TENSLET_API NamedTensors gather_state_dict(const optim::Optimizer& optimizer, const Group& group);

}  // namespace tenslet::distributed
