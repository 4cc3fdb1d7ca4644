// How collectives reach the card, on the doubles of the driver and of NCCL. It needs two ranks.
#include <algorithm>
#include <string>

#include <tenslet/distributed.hpp>

#include "cuda/card.hpp"
#include "cuda/fake/nccl.hpp"

namespace tenslet::distributed {
namespace {

using Names = std::vector<std::string>;

class Nccl : public CardTest {
 protected:
  /// One that runs beside other kernels is marked.
  static Names collectives_in(const fake_cuda::Activity& activity) {
    Names names;
    for (const fake_cuda::KernelRun& run : activity.kernels) {
      if (run.name.starts_with("nccl")) names.push_back(run.name + (run.overlaps ? " forked" : ""));
    }
    return names;
  }

  Tensor exchange(const Tensor& x) const {
    return group.broadcast(group.all_gather(group.reduce_scatter(group.all_reduce(x + 1))));
  }

  const Group group = init({.device = "cuda"});
  const Names all{"ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclBroadcast"};
};

TEST_F(Nccl, IsQueuedWithoutAWait) {
  exchange(empty({64}));
  const fake_cuda::Activity activity = finish();
  EXPECT_EQ(collectives_in(activity), all);
  EXPECT_EQ(activity.waits, 1);
}

TEST_F(Nccl, IsPartOfOneGraphThatFollowsItsArena) {
  const auto function = compile([&](const Tensor& x) { return exchange(x); });
  // The larger call moves the arena under the smaller one.
  for (const std::int64_t length : {64, 64, 1 << 20, 64}) {
    function(empty({length}));
    const fake_cuda::Activity activity = finish();
    EXPECT_EQ(collectives_in(activity), all);
    EXPECT_EQ(activity.graph_launches, 1);
    release_cached_memory();
  }
}

TEST_F(Nccl, ReducesBucketsBesideTheBackwardPass) {
  std::vector<Tensor> weights;
  while (weights.size() < 3) weights.push_back(empty({64, 64}).set_requires_grad(true));
  const DataParallel parallel(group, weights, {.bucket_bytes = 1});
  const optim::SGD optimizer(weights);
  const auto step = compile([&](Tensor x) {
    for (const Tensor& weight : weights) x = matmul(x, weight);
    parallel.backward(sum(x));
    optimizer.step();
    optimizer.zero_grad();
  });
  finish();
  step(empty({64, 64}));
  const fake_cuda::Activity activity = finish();
  const Names names = collectives_in(activity);
  EXPECT_EQ(names.size(), 3);
  // The last may have nothing left to run beside.
  EXPECT_GE(std::ranges::count(names, "ncclAllReduce forked"), 2);
  const auto is_product = [](const auto& run) { return run.name.starts_with("gemm"); };
  const auto first =
      std::ranges::find(activity.kernels, "ncclAllReduce", &fake_cuda::KernelRun::name);
  EXPECT_GE(std::count_if(first, activity.kernels.end(), is_product), 2);
}

// It loses the device, so it comes last.
TEST(NcclAtLast, LosesTheDeviceWhenAPeerDies) {
  const Tensor x = empty({fake_nccl::failing_count});
  try {
    init().all_reduce(x);
    ADD_FAILURE() << "nothing was thrown";
  } catch (const DeviceError& error) {
    EXPECT_NE(std::string(error.what()).find("a peer has exited"), std::string::npos);
  }
  EXPECT_THROW(x.to_vector<float>(), DeviceError);
}

}  // namespace
}  // namespace tenslet::distributed
