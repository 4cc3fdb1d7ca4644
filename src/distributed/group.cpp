// The collectives. Each copies its tensor into a new buffer, which gives any layout and dtype one
// form, exchanges that, and copies the result out. `compile` fuses the copies with their
// neighbours.
#include <algorithm>
#include <array>

#include <tenslet/ops.hpp>
#include <tenslet/settings.hpp>
#include <tenslet/stream.hpp>

#include "base/check.hpp"
#include "distributed/bucket.hpp"
#include "distributed/state.hpp"
#include "graph/trace.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::distributed {
namespace {

using Kind = ir::Collective::Kind;

Tensor copy_as(const Tensor& x, DType dtype) {
  return empty(x.shape(), dtype, x.device()).copy_(x.detach());
}

void require_reducible(const Group& group, std::string_view operation, const Tensor& x,
                       ReduceOp op) {
  group.state().require_reachable(operation, x);
  const bool takes_integers = op != ReduceOp::mean;
  require(is_float(x.dtype()) || (takes_integers && (x.dtype() == int32 || x.dtype() == int64)),
          "{}: expected float32, float16 or bfloat16{}, but got {}", operation,
          takes_integers ? ", int32 or int64" : " for a mean", x.dtype());
}

/// Each rank's x, along a new first axis, as a view of the buffer.
Tensor gathered(const Group& group, std::string_view operation, const Tensor& x) {
  const Tensor rows = empty({group.size(), x.numel()}, x.dtype(), x.device());
  rows.select(0, group.rank()).reshape(x.shape()).copy_(x.detach());
  group.state().run(operation, {.kind = Kind::all_gather}, rows);
  Shape shape{group.size()};
  for (const std::int64_t size : x.shape()) shape.push_back(size);
  return rows.reshape(shape);
}

/// The reduction of x, which is whole or, with `scatters`, right in this rank's part.
Tensor reduced(const Group& group, std::string_view operation, const Tensor& x, ReduceOp op,
               bool scatters) {
  if (op == ReduceOp::max || op == ReduceOp::min) {
    // MPI's and NCCL's own may drop a NaN.
    const Tensor all = gathered(group, operation, x);
    return op == ReduceOp::max ? max(all, 0) : min(all, 0);
  }
  const Tensor buffer = copy_as(x, is_float(x.dtype()) ? float32 : x.dtype());
  if (scatters) {
    const Tensor rows = buffer.reshape({group.size(), x.numel() / group.size()});
    group.state().run(operation, {.kind = Kind::reduce_scatter}, rows);
  } else {
    group.state().run(operation, {.kind = Kind::all_reduce}, buffer);
  }
  return op == ReduceOp::mean ? buffer / group.size() : buffer;
}

}  // namespace

void Group::State::require_reachable(std::string_view operation, const Tensor& tensor) const {
  require(tensor.defined(), "{}: a tensor is not defined", operation);
  require(world == nullptr || tensor.device() == device || tensor.device() == host_token.device(),
          "{}: this rank is on {}, but a tensor is on {}", operation, device, tensor.device());
}

void Group::State::run(std::string_view operation, const ir::Collective& collective,
                       const Tensor& buffer) const {
  const Tensor& token = buffer.device().kind() == DeviceKind::cpu ? host_token : device_token;
  dispatch(operation, collective, {&buffer, 1}, std::array{buffer, token});
}

int Group::rank() const { return state_->world != nullptr ? state_->world->rank() : 0; }

int Group::size() const { return state_->world != nullptr ? state_->world->size() : 1; }

int Group::local_rank() const { return state_->world != nullptr ? state_->world->local_rank() : 0; }

Device Group::device() const { return state_->device; }

Tensor Group::all_reduce(const Tensor& x, ReduceOp op) const {
  require_reducible(*this, "all_reduce", x, op);
  require_writable("all_reduce", {&x, 1});
  if (size() > 1) x.detach().copy_(reduced(*this, "all_reduce", x, op, false));
  return x;
}

Tensor Group::reduce_scatter(const Tensor& x, ReduceOp op) const {
  require_reducible(*this, "reduce_scatter", x, op);
  require(x.rank() > 0 && x.size(0) % size() == 0,
          "reduce_scatter: the first axis of {} must divide among the {} ranks", x.shape(), size());
  if (size() == 1) return copy_as(x, x.dtype());
  const std::int64_t part = x.size(0) / size();
  const Tensor whole = reduced(*this, "reduce_scatter", x, op, true);
  return copy_as(whole.slice(0, rank() * part, (rank() + 1) * part), x.dtype());
}

Tensor Group::all_gather(const Tensor& x) const {
  state_->require_reachable("all_gather", x);
  Shape shape = x.rank() > 0 ? x.shape() : Shape{1};
  shape[0] *= size();
  return copy_as(size() > 1 ? gathered(*this, "all_gather", x) : x, x.dtype()).reshape(shape);
}

Tensor Group::broadcast(const Tensor& x, int root) const {
  broadcast(std::vector{x}, root);
  return x;
}

void Group::broadcast(const std::vector<Tensor>& tensors, int root) const {
  require(root >= 0 && root < size(), "broadcast: there is no rank {} among {}", root, size());
  for (const Tensor& tensor : tensors) {
    state_->require_reachable("broadcast", tensor);
    require_writable("broadcast", {&tensor, 1});
  }
  if (size() == 1) return;
  std::vector<Tensor> sorted = tensors;
  std::ranges::stable_sort(sorted, {}, &Tensor::dtype);
  for (const Bucket& bucket : make_buckets(sorted, DataParallelOptions().bucket_bytes, {})) {
    const Tensor buffer = bucket.allocate();
    for (std::size_t at = 0; rank() == root && at < bucket.members.size(); ++at) {
      bucket.part(buffer, at).copy_(bucket.members[at].detach());
    }
    state_->run("broadcast", {.kind = Kind::broadcast, .root = root}, buffer);
    for (std::size_t at = 0; rank() != root && at < bucket.members.size(); ++at) {
      bucket.members[at].detach().copy_(bucket.part(buffer, at));
    }
  }
}

void Group::barrier() const {
  if (size() > 1) state_->run("barrier", {.kind = Kind::all_reduce}, zeros({1}, int32, device()));
  if (graph::Trace::current() == nullptr) synchronize(device());
}

}  // namespace tenslet::distributed
