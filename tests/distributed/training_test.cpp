// Ranks that share a batch follow one process that has all of it.
#include <algorithm>
#include <functional>
#include <string>

#include "distributed/ranks.hpp"

namespace tenslet::distributed {
namespace {

constexpr std::int64_t rows = 11;
constexpr std::int64_t width = 8;
/// A matrix fills a bucket, so there are several.
constexpr DataParallelOptions summing{.op = ReduceOp::sum, .bucket_bytes = 4 * width * width};

/// Three layers, of which the first and the last share their weight.
struct Network {
  explicit Network(std::uint64_t seed, DType dtype = float32) {
    manual_seed(seed);
    for (const Shape& shape : {Shape{width, width}, Shape{width}, Shape{width, width}, Shape{}}) {
      parameters.push_back((randn(shape) * 0.5).to(dtype).set_requires_grad(true));
    }
  }

  /// These rows' share of the mean over the whole batch.
  Tensor loss(const Tensor& x) const {
    const std::vector<Tensor>& p = parameters;
    const Tensor hidden = tanh(matmul(tanh(matmul(x.to(p[0].dtype()), p[0]) + p[1]), p[2]));
    const Tensor error = (matmul(hidden, p[0].transpose(0, 1)) * p[3]).to(float32) - x;
    return sum(error * error) / rows;
  }

  std::vector<Tensor> parameters;
};

class Training : public RanksTest {
 protected:
  static Tensor batch(int step) {
    return sin(arange(rows * width).to(float32) * (step + 1)).reshape({rows, width});
  }

  /// The shares are unequal.
  Tensor share(const Tensor& x) const {
    return x.slice(0, rows * rank / size, rows * (rank + 1) / size).clone();
  }

  static void expect_near(const Tensor& actual, const Tensor& expected) {
    EXPECT_EQ(actual.shape(), expected.shape());
    EXPECT_LE(max(abs(actual.detach().to("cpu") - expected.detach().to("cpu"))).item(), 1e-5);
  }

  void expect_same_everywhere(const Network& network) const {
    for (const Tensor& parameter : network.parameters) {
      EXPECT_EQ(values(parameter), values(group.broadcast(parameter.detach().clone())));
    }
  }

  template <class Optimizer>
  void expect_to_follow_one_process(bool is_sharded, bool is_compiled) const {
    const Network alone(0);
    const Network replica(rank);
    const DataParallel parallel(group, replica.parameters, summing);
    const Optimizer whole(alone.parameters, {.lr = 0.01});
    const Optimizer own(replica.parameters, {.lr = 0.01});
    if (is_sharded) shard_state(own, group);
    std::function<Tensor(const Tensor&)> step = [&](const Tensor& x) {
      const Tensor loss = replica.loss(x);
      parallel.backward(loss);
      own.step({.max_grad_norm = 1.0});
      own.zero_grad();
      return group.all_reduce(loss.detach().clone());
    };
    if (is_compiled) step = compile(step);

    for (int number = 0; number < 6; ++number) {
      const Tensor loss = alone.loss(batch(number));
      loss.backward();
      whole.step({.max_grad_norm = 1.0});
      whole.zero_grad();
      expect_near(step(share(batch(number))), loss);
    }
    for (std::size_t at = 0; at < alone.parameters.size(); ++at) {
      expect_near(replica.parameters[at], alone.parameters[at]);
    }
    expect_same_everywhere(replica);
  }
};

TEST_F(Training, FollowsOneProcess) {
  for (const bool is_compiled : {false, true}) {
    expect_to_follow_one_process<optim::SGD>(false, is_compiled);
    expect_to_follow_one_process<optim::AdamW>(true, is_compiled);
    expect_to_follow_one_process<optim::Lamb>(true, is_compiled);
  }
}

TEST_F(Training, AccumulatesAndTakesARankWithoutData) {
  const Network alone(0);
  const Network replica(0);
  const DataParallel parallel(group, replica.parameters, {.bucket_bytes = 1});
  ((alone.loss(batch(0)) + alone.loss(batch(1))) / size).backward();
  if (rank == 0) {
    replica.loss(batch(0)).backward();
    parallel.backward(replica.loss(batch(1)));
  } else {
    parallel.reduce_gradients();
  }
  for (std::size_t at = 0; at < alone.parameters.size(); ++at) {
    expect_near(replica.parameters[at].grad(), alone.parameters[at].grad());
  }
}

TEST_F(Training, LeavesFrozenParametersWithoutAGradient) {
  const Network replica(rank);
  replica.parameters[1].set_requires_grad(false);
  const DataParallel parallel(group, replica.parameters);
  expect_same_everywhere(replica);
  parallel.backward(replica.loss(batch(rank)));
  EXPECT_FALSE(replica.parameters[1].grad().defined());
}

TEST_F(Training, SendsABucketBeforeTheBackwardPassEnds) {
  const Tensor first = full({4}, 1.0).set_requires_grad(true);
  const Tensor middle = full({4}, 1.0).set_requires_grad(true);
  const Tensor last = full({4}, 1.0).set_requires_grad(true);
  const Tensor unused = full({4}, 1.0).set_requires_grad(true);
  const DataParallel parallel(group, {first, middle, last, unused},
                              {.op = ReduceOp::sum, .bucket_bytes = 1});
  float seen = 0;
  const auto probe = custom_gradient([](const Tensors& inputs) { return Tensors{inputs[0] + 0}; },
                                     [&](const Tensors&, const Tensors&, const Tensors& gradients) {
                                       seen = values(last.grad())[0];
                                       return gradients;
                                     });
  parallel.backward(sum(probe({first})[0] * middle * last));
  EXPECT_EQ(seen, size);
}

TEST_F(Training, SkipsAStepOnEveryRankWhereOneOverflows) {
  const Network replica(0, float16);
  const DataParallel parallel(group, replica.parameters);
  const optim::AdamW optimizer(replica.parameters);
  shard_state(optimizer, group);
  const optim::LossScaler scaler({.init_scale = 4});
  const auto step = compile([&](const Tensor& x) {
    parallel.backward(scaler.scale(replica.loss(x)));
    scaler.step(optimizer);
    optimizer.zero_grad();
  });
  step(batch(0) * (rank == size - 1 ? 1e9 : 1));
  step(batch(rank));
  EXPECT_EQ(optimizer.steps().item(), 1);
  EXPECT_EQ(scaler.current_scale().item(), 2);
  expect_same_everywhere(replica);
}

TEST_F(Training, ShardedStateIsThatOfOneProcess) {
  // All ranks have the whole batch here, so every bit agrees.
  const auto train = [](const Network& network, const optim::Optimizer& optimizer, int step) {
    network.loss(batch(step)).backward();
    optimizer.step({.max_grad_norm = 1.0});
    optimizer.zero_grad();
  };
  const Network alone(0, bfloat16);
  const optim::AdamW whole(alone.parameters);
  train(alone, whole, 0);

  const Network replica(1, bfloat16);
  for (std::size_t at = 0; at < alone.parameters.size(); ++at) {
    replica.parameters[at].detach().copy_(alone.parameters[at].detach());
  }
  const optim::AdamW sharded(replica.parameters);
  shard_state(sharded, group);
  sharded.load_state_dict(whole.state_dict());
  train(alone, whole, 1);
  train(replica, sharded, 1);

  const NamedTensors gathered = gather_state_dict(sharded, group);
  EXPECT_EQ(gathered.size(), rank == 0 ? whole.state_dict().size() : 0);
  for (const auto& [key, value] : gathered) {
    EXPECT_EQ(values(value), values(whole.state_dict().at(key))) << key;
  }
  if (size == 1) return;
  EXPECT_THROW(sharded.state_dict(), UnsupportedError);
  EXPECT_THROW(sharded.to("cpu"), UnsupportedError);
  EXPECT_THROW(sharded.add_group({}, {}), UnsupportedError);
}

TEST_F(Training, ShardingDividesTheStatesMemory) {
  constexpr std::int64_t count = 12;
  constexpr std::int64_t elements = 1 << 14;
  std::vector<Tensor> parameters;
  while (parameters.size() < count) {
    parameters.push_back(zeros({elements}).set_requires_grad(true));
    parameters.back().set_grad(zeros({elements}));
  }
  const optim::Adam optimizer(parameters);
  shard_state(optimizer, group);
  const std::int64_t before = stats().bytes_in_use;
  optimizer.step();
  const std::int64_t moments = (stats().bytes_in_use - before) / (4 * elements);
  EXPECT_EQ(moments, 2 * count / size);
}

TEST_F(Training, RefusesReplicasThatDiffer) {
  EXPECT_THROW(DataParallel(group, {zeros({2})}, {.op = ReduceOp::max}), ArgumentError);
  EXPECT_THROW(DataParallel(group, {zeros({2})}, {.bucket_bytes = 0}), ArgumentError);
  if (size == 1) return;
  EXPECT_THROW(DataParallel(group, {zeros({2 + rank})}), ArgumentError);
}

}  // namespace
}  // namespace tenslet::distributed
