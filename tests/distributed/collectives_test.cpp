#include <chrono>
#include <cmath>
#include <csignal>
#include <fstream>
#include <iterator>
#include <limits>
#include <string>
#include <thread>

#include "distributed/ranks.hpp"

namespace tenslet::distributed {
namespace {

class Collectives : public RanksTest {
 protected:
  /// 0, 1, 2 and so on, as that rank has them: times one more than the rank.
  static Tensor ramp(int owner, const Shape& shape, DType dtype = float32) {
    std::int64_t count = 1;
    for (const std::int64_t length : shape) count *= length;
    return (arange(count).to(float32) * (owner + 1)).reshape(shape).to(dtype);
  }

  /// The sum of all the ranks' ramps is the ramp of this one.
  const int total = size * (size + 1) / 2 - 1;
};

TEST_F(Collectives, NumberTheRanksAndPickTheDevice) {
  EXPECT_EQ(values(group.all_gather(full({}, rank))), values(arange(size)));
  EXPECT_EQ(group.local_rank(), rank);
  EXPECT_EQ(default_device(), group.device());
  EXPECT_EQ(init().size(), size);
}

TEST_F(Collectives, LoadMpiOnlyForSeveralRanks) {
  std::ifstream file("/proc/self/maps");
  const std::string maps(std::istreambuf_iterator<char>(file), {});
  EXPECT_EQ(maps.find("libmpi.so") != std::string::npos, size > 1);
}

TEST_F(Collectives, SumInPlaceInEveryDtype) {
  for (const DType dtype : {float32, float16, bfloat16, int32, int64}) {
    const Tensor x = ramp(rank, {2, 3}, dtype);
    EXPECT_EQ(group.all_reduce(x).dtype(), dtype);
    EXPECT_EQ(values(x), values(ramp(total, {2, 3}))) << to_string(dtype);
  }
  const std::int64_t large = (std::int64_t{1} << 40) + 1;
  EXPECT_EQ(group.all_reduce(tensor(std::vector{-large})).item<std::int64_t>(), -large * size);
}

TEST_F(Collectives, TakeMeansAndExtremes) {
  const auto of = [&](ReduceOp op) { return group.all_reduce(full({}, rank + 1.0), op).item(); };
  EXPECT_FLOAT_EQ(of(ReduceOp::mean), (size + 1) / 2.0);
  EXPECT_EQ(of(ReduceOp::max), size);
  EXPECT_EQ(of(ReduceOp::min), 1);
  for (int owner = 0; owner < size; ++owner) {
    const double value = rank == owner ? std::numeric_limits<double>::quiet_NaN() : 1;
    EXPECT_TRUE(std::isnan(group.all_reduce(full({}, value), ReduceOp::max).item()));
  }
}

TEST_F(Collectives, SumHalvesInFloat32) {
  EXPECT_EQ(group.all_reduce(full({}, 60000.0, float16), ReduceOp::mean).item(), 60000);
}

TEST_F(Collectives, GiveEveryRankTheSameBits) {
  manual_seed(rank);
  const Tensor all = group.all_gather(group.all_reduce(randn({1, 100003})));
  EXPECT_EQ(values(all.select(0, 0)), values(all.select(0, size - 1)));
}

TEST_F(Collectives, ScatterASumAndGatherItAgain) {
  for (const DType dtype : {float32, int64}) {
    const Shape shape{2 * std::int64_t{size}, 5};
    const Tensor part = group.reduce_scatter(ramp(rank, shape, dtype));
    EXPECT_EQ(part.shape(), (Shape{2, 5}));
    const Tensor whole = group.all_gather(part);
    EXPECT_EQ(whole.shape(), shape);
    EXPECT_EQ(values(whole), values(ramp(total, shape)));
  }
  const Tensor most = group.reduce_scatter(ramp(rank, {size}), ReduceOp::max);
  EXPECT_EQ(most.item(), rank * size);
}

TEST_F(Collectives, BroadcastAnyDtypesFromAnyRank) {
  for (int root = 0; root < size; ++root) {
    std::vector<Tensor> tensors;
    for (const DType dtype : {uint8, float32, int64, bfloat16, float32}) {
      tensors.push_back(ramp(rank, {7}, dtype));
    }
    group.broadcast(tensors, root);
    for (const Tensor& x : tensors) EXPECT_EQ(values(x), values(ramp(root, {7})));
  }
}

TEST_F(Collectives, TakeViewsEmptyTensorsAndTheHostsTensors) {
  const Tensor x = ramp(rank, {4, 3});
  group.all_reduce(x.transpose(0, 1).slice(1, 0, 2));
  EXPECT_EQ(values(x.slice(0, 0, 2)), values(ramp(total, {6})));
  EXPECT_EQ(values(x.slice(0, 2, 4)), values(ramp(rank, {12}).slice(0, 6, 12)));
  EXPECT_EQ(group.all_gather(group.all_reduce(zeros({0, 3}))).shape(), (Shape{0, 3}));
  EXPECT_EQ(group.all_reduce(full({}, 1.0, float32, "cpu")).item(), size);
}

TEST_F(Collectives, RunInEachReplay) {
  const auto function = compile([&](const Tensor& x) {
    const Tensor sum = group.all_reduce(x * 2);
    group.barrier();
    return group.all_gather(group.reduce_scatter(group.broadcast(sum + rank, size - 1))) + 1;
  });
  std::vector<Tensor> results;
  for (int call = 0; call < 4; ++call) {
    results.push_back(function(ramp(rank, {size, 3}) + call));
    const Tensor sum = (ramp(total, {size, 3}) + call * size) * 2;
    EXPECT_EQ(values(results.back()), values((sum + (size - 1)) * size + 1));
  }
}

TEST_F(Collectives, AreNeitherDroppedNorReordered) {
  // Rank 0 has no use for the first. Fusion would move it, with its producer, past the second.
  const auto function = compile([&](const Tensor& x) {
    const Tensor early = x + 1;
    const Tensor first = group.all_reduce(early.clone());
    const Tensor second = group.all_reduce(x.slice(0, 0, 2) * 3);
    const Tensor late = early * second.select(0, 1);
    return rank == 0 ? late : late + first;
  });
  const Tensor late = (ramp(rank, {4}) + 1) * (3 * (total + 1));
  const Tensor expected = rank == 0 ? late : late + ramp(total, {4}) + size;
  for (int call = 0; call < 2; ++call) {
    EXPECT_EQ(values(function(ramp(rank, {4}))), values(expected));
  }
}

TEST_F(Collectives, RefuseBadArgumentsAndGoOn) {
  EXPECT_THROW(group.all_reduce(zeros({2}, bool_)), ArgumentError);
  EXPECT_THROW(group.all_reduce(zeros({2}, int32), ReduceOp::mean), ArgumentError);
  EXPECT_THROW(group.all_reduce(zeros({1}).expand({4})), ArgumentError);
  EXPECT_THROW(group.reduce_scatter(zeros({})), ArgumentError);
  EXPECT_THROW(group.broadcast(zeros({2}), size), ArgumentError);
  EXPECT_THROW(init({.timeout = -1}), ArgumentError);
  if (size > 1) {
    EXPECT_THROW(group.reduce_scatter(zeros({size + 1})), ArgumentError);
    EXPECT_THROW(group.all_reduce(zeros({rank + 1}, float32, "cpu")), ArgumentError);
  }
  EXPECT_EQ(group.all_reduce(full({}, 1.0)).item(), size);
}

// These two end the job, so each is run alone: by test_faults.py, and by hand on a GPU.
class DISABLED_LastRank : public RanksTest {
 protected:
  void run_until(void (*fault)()) const {
    const auto step = compile([&](const Tensor& x) { return group.all_reduce(x + 1); });
    EXPECT_EQ(step(zeros({})).item(), size);
    if (rank == size - 1) fault();
    const float sum = step(zeros({})).item();
    ADD_FAILURE() << "a sum of " << sum << " was read";
  }
};

TEST_F(DISABLED_LastRank, Hangs) {
  run_until([] { std::this_thread::sleep_for(std::chrono::minutes(5)); });
}

TEST_F(DISABLED_LastRank, Dies) {
  run_until([] { std::raise(SIGKILL); });
}

}  // namespace
}  // namespace tenslet::distributed
