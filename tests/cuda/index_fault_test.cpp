// Where kernels note an index out of range, and who is told. tests/embedding checks the values.
#include <algorithm>
#include <future>

#include "cuda/card.hpp"

namespace tenslet {
namespace {

using IndexFaults = CardTest;

TEST_F(IndexFaults, GoToTheThreadThatMadeThem) {
  const Tensor table = empty({4, 4});
  const Tensor ids = empty({1}, int32);
  const std::function<Tensor()> eager = [&] { return embedding(ids, table); };
  for (const auto& lookup : {eager, std::function<Tensor()>(compile(eager))}) {
    fake_cuda::fault_next_gather(99, 4);
    lookup();
    EXPECT_NO_THROW(std::async(std::launch::async, [&] { lookup().to_vector<float>(); }).get());
    EXPECT_THROW(synchronize(), ArgumentError);
  }
}

TEST_F(IndexFaults, AreReadByAStepFromTheRecordThatTheLossWrites) {
  const Tensor logits = empty({2, 4}).set_requires_grad();
  const Tensor labels = empty({2}, int32);
  const optim::SGD optimizer({logits});
  const std::function<void()> eager = [&] {
    cross_entropy(logits, labels).backward();
    optimizer.step();
    optimizer.zero_grad();
  };
  for (const auto& step : {eager, std::function<void()>(compile(eager))}) {
    const auto record_of_a_step = [&]() -> CUdeviceptr {
      finish();
      step();
      const std::vector<fake_cuda::KernelRun> runs = finish().kernels;
      const auto copy = std::ranges::find(runs, "copy", &fake_cuda::KernelRun::name);
      // The flag is the record's second word of 8 bytes.
      for (auto run = runs.begin(); copy != runs.end() && run != copy; ++run) {
        for (const CUdeviceptr pointer : copy->pointers) {
          const bool is_loss = run->name.starts_with("cross_entropy");
          if (is_loss && std::ranges::count(run->pointers, pointer - 8) > 0) return pointer;
        }
      }
      return 0;
    };
    const CUdeviceptr own = record_of_a_step();
    const CUdeviceptr other = std::async(std::launch::async, record_of_a_step).get();
    EXPECT_NE(own, 0);
    EXPECT_NE(other, 0);
    EXPECT_NE(own, other);
    EXPECT_EQ(record_of_a_step(), own);
  }
}

TEST_F(IndexFaults, OfAnotherThreadCostAStepOneLaunch) {
  const Tensor table = empty({4, 4});
  const Tensor ids = empty({1}, int32);
  const Tensor weight = empty({1, 4}).set_requires_grad();
  const optim::SGD optimizer({weight});
  const auto launches_after_lookup = [&](std::launch policy) {
    finish();
    const Tensor rows = std::async(policy, [&] { return embedding(ids, table); }).get();
    cross_entropy(rows + weight, ids).backward();
    optimizer.step();
    optimizer.zero_grad();
    return finish().kernels.size();
  };
  launches_after_lookup(std::launch::deferred);
  const auto alone = launches_after_lookup(std::launch::deferred);
  EXPECT_EQ(launches_after_lookup(std::launch::async), alone + 1);
}

}  // namespace
}  // namespace tenslet
