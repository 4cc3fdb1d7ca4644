// Gradients are reduced in buckets, whose members and order follow from the list of parameters
// alone. So ranks may run different functions, and still make the same calls.
#include <algorithm>
#include <functional>
#include <utility>

#include <tenslet/ops.hpp>
#include <tenslet/settings.hpp>

#include "autograd/engine.hpp"
#include "base/check.hpp"
#include "distributed/bucket.hpp"
#include "distributed/state.hpp"
#include "optim/state.hpp"

namespace tenslet::distributed {
namespace {

using Kind = ir::Collective::Kind;

constexpr std::string_view operation = "reduce gradients";

/// One reduction of all the gradients. While a bucket is in flight the next one fills, and the
/// first is joined before that leaves, so at most two take memory.
class GradientReduction {
 public:
  GradientReduction(const Group& group, const std::vector<Tensor>& parameters,
                    const DataParallelOptions& options)
      : group_(group), divisor_(options.op == ReduceOp::mean ? group.size() : 1) {
    std::copy_if(parameters.rbegin(), parameters.rend(), std::back_inserter(trained_),
                 std::mem_fn(&Tensor::requires_grad));
    buckets_ = make_buckets(trained_, options.bucket_bytes, float32);
    for (const Bucket& bucket : buckets_) {
      bucket_of_.insert(bucket_of_.end(), bucket.members.size(), incomplete_.size());
      incomplete_.push_back(bucket.members.size());
    }
  }

  /// The parameters that require a gradient, the last first.
  const std::vector<Tensor>& trained() const { return trained_; }

  /// Notes that the gradient of one of those is complete.
  void complete(std::size_t position) {
    --incomplete_[bucket_of_[position]];
    while (sent_ < buckets_.size() && incomplete_[sent_] == 0) advance();
  }

  void finish() {
    while (sent_ <= buckets_.size()) advance();
  }

 private:
  /// Sends the next bucket, if there is one, and receives the one before.
  void advance() {
    const NoGradScope no_grad;
    const Tensor next = sent_ < buckets_.size() ? pack(buckets_[sent_]) : Tensor();
    const Tensor arrived = std::exchange(in_flight_, next);
    if (arrived.defined()) group_.state().run(operation, {.kind = Kind::join}, arrived);
    if (next.defined()) {
      group_.state().run(operation, {.kind = Kind::all_reduce, .forks = true}, next);
    }
    if (arrived.defined()) unpack(buckets_[sent_ - 1], arrived);
    ++sent_;
  }

  static Tensor pack(const Bucket& bucket) {
    Tensor buffer = bucket.allocate();
    for (std::size_t at = 0; at < bucket.members.size(); ++at) {
      const Tensor& parameter = bucket.members[at];
      if (!parameter.grad().defined()) {
        parameter.set_grad(zeros(parameter.shape(), parameter.dtype(), parameter.device()));
      }
      bucket.part(buffer, at).copy_(parameter.grad());
    }
    return buffer;
  }

  void unpack(const Bucket& bucket, const Tensor& buffer) const {
    for (std::size_t at = 0; at < bucket.members.size(); ++at) {
      const Tensor sum = bucket.part(buffer, at);
      bucket.members[at].grad().copy_(divisor_ > 1 ? sum / divisor_ : sum);
    }
  }

  const Group& group_;
  int divisor_;
  std::vector<Tensor> trained_;
  std::vector<Bucket> buckets_;
  /// For each trained parameter.
  std::vector<std::size_t> bucket_of_;
  /// For each bucket, how many of its gradients are yet to be complete.
  std::vector<std::size_t> incomplete_;
  std::size_t sent_ = 0;
  Tensor in_flight_;
};

void require_same_everywhere(const Group& group, const std::vector<Tensor>& parameters,
                             const DataParallelOptions& options) {
  std::string description =
      fmt::format("{} {}", static_cast<int>(options.op), options.bucket_bytes);
  for (const Tensor& parameter : parameters) {
    description +=
        fmt::format(" {} {} {}", parameter.dtype(), parameter.shape(), parameter.requires_grad());
  }
  const std::vector own{static_cast<std::int64_t>(std::hash<std::string>()(description))};
  const auto hashes = group.all_gather(tensor(own, {}, "cpu")).to_vector<std::int64_t>();
  const auto other = std::ranges::adjacent_find(hashes, std::not_equal_to());
  require(other == hashes.end(),
          "DataParallel: ranks {} and {} differ in their options, or in their parameters' shapes, "
          "dtypes, order or need of gradients",
          other - hashes.begin(), other - hashes.begin() + 1);
}

}  // namespace

struct DataParallel::State {
  Group group;
  std::vector<Tensor> parameters;
  DataParallelOptions options;
};

DataParallel::DataParallel(const Group& group, const std::vector<Tensor>& parameters,
                           const DataParallelOptions& options) {
  constexpr std::string_view name = "DataParallel";
  require(options.op == ReduceOp::mean || options.op == ReduceOp::sum,
          "{}: gradients are reduced by mean or sum", name);
  require(options.bucket_bytes > 0, "{}: bucket_bytes must be positive, but is {}", name,
          options.bucket_bytes);
  optim::require_eager(name);
  const std::vector<Tensor> distinct = optim::distinct_parameters(name, parameters);
  for (const Tensor& parameter : distinct) {
    group.state().require_reachable(name, parameter);
    require(parameter.is_leaf(),
            "{}: parameter {} was computed from, or views, a tensor that requires a gradient", name,
            parameter.shape());
  }
  state_ = std::make_shared<State>(State{group, distinct, options});
  if (group.size() == 1) return;
  require_same_everywhere(group, distinct, options);
  group.broadcast(distinct);
}

void DataParallel::backward(const Tensor& loss) const {
  if (state_->group.size() == 1) return loss.backward();
  GradientReduction reduction(state_->group, state_->parameters, state_->options);
  autograd::backward(loss, reduction.trained(), [&](std::size_t at) { reduction.complete(at); });
  reduction.finish();
}

void DataParallel::reduce_gradients() const {
  if (state_->group.size() == 1) return;
  GradientReduction(state_->group, state_->parameters, state_->options).finish();
}

}  // namespace tenslet::distributed
