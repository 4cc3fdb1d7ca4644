// An index out of range on a GPU: who is told of it, and what a step does meanwhile.
#include <future>
#include <thread>

#include "embedding/trainer.hpp"
#include "ops/support.hpp"

namespace tenslet::testing {
namespace {

using Lookup = std::function<Tensor(const Tensor&)>;

template <class Work>
auto on_another_thread(const Work& work) {
  return std::async(std::launch::async, work).get();
}

class IndexFaults : public OnEachDevice {
 protected:
  void SetUp() override {
    if (!has_values()) GTEST_SKIP() << no_values;
    OnEachDevice::SetUp();
  }

  static Tensor id(int value) { return tensor<int>({value}); }

  /// Eager and compiled, into a table of four ones.
  static std::vector<Lookup> lookups() {
    const Lookup eager = [table = ones({4, 1})](const Tensor& ids) {
      return embedding(ids, table);
    };
    return {eager, compile(eager)};
  }
};
// The CPU throws from the call itself.
INSTANTIATE_TEST_SUITE_P(, IndexFaults, ::testing::Values("cuda", "webgpu"),
                         [](const auto& test) { return test.param; });

TEST_P(IndexFaults, GoToTheirOwnThreadOnASharedStream) {
  for (const Lookup& lookup : lookups()) {
    const Tensor earlier = lookup(id(0));
    synchronize();
    const Tensor bad = lookup(id(99));
    const Tensor unrelated = earlier + 1;
    on_another_thread([&] {
      EXPECT_EQ(lookup(id(3)).item(), 1);
      EXPECT_EQ(unrelated.item(), 2);
      synchronize();
    });
    EXPECT_REFUSED(bad.item(), "index 99 is out of range for an axis of size 4");
    synchronize();
  }
}

TEST_P(IndexFaults, FollowAResultToAnotherThreadOrStream) {
  for (const Lookup& lookup : lookups()) {
    const Tensor handed_on = lookup(id(99));
    on_another_thread([&] { EXPECT_REFUSED((handed_on + 1).item(), "index 99"); });
    EXPECT_REFUSED(synchronize(), "index 99");

    const Tensor left_behind = [&] {
      const StreamScope scope{Stream()};
      return lookup(id(98));
    }();
    EXPECT_REFUSED(left_behind.item(), "index 98");
    synchronize();
  }
}

TEST_P(IndexFaults, OutliveTheirThread) {
  for (const Lookup& lookup : lookups()) {
    const Tensor bad = on_another_thread([&] { return lookup(id(99)); });
    EXPECT_EQ(on_another_thread([&] { return lookup(id(1)).item(); }), 1);
    EXPECT_REFUSED(bad.item(), "index 99");

    on_another_thread([&] { lookup(id(98)); });
    EXPECT_EQ(lookup(id(1)).item(), 1);
    EXPECT_REFUSED(synchronize(), "index 98");
    synchronize();
  }
}

/// A classifier with two kinds of weight, and all the state that a step can have.
struct Classifier {
  Tensor loss(const Tensor& labels) const {
    return scaler.scale(cross_entropy(weight * 2 + bias.to(float32), labels));
  }

  void step() const {
    scaler.step(optimizer, {.max_grad_norm = 1});
    optimizer.zero_grad();
  }

  Bytes state() const {
    return joined_bytes(
        {{{"weight", weight}, {"bias", bias}}, optimizer.state_dict(), scaler.state_dict()});
  }

  Tensor weight = ones({2, 4}).set_requires_grad();
  Tensor bias = ones({4}, bfloat16).set_requires_grad();
  optim::AdamW optimizer{{weight, bias}, {.lr = 0.1}};
  optim::LossScaler scaler{{.init_scale = 2, .growth_interval = 2}};
};

TEST_P(IndexFaults, StopEveryStepUntilTheyAreReported) {
  const Tensor good = tensor<int>({1, 2});
  const Tensor bad = tensor<int>({1, 4});
  const Classifier model;
  const Lookup eager = [&](const Tensor& labels) {
    const Tensor loss = model.loss(labels);
    loss.backward();
    model.step();
    return loss.detach();
  };
  const auto compiled_step = compile([&] { model.step(); });
  const Lookup partly_compiled = [&](const Tensor& labels) {
    model.loss(labels).backward();
    compiled_step();
    return Tensor();
  };
  for (const Lookup& train : {eager, Lookup(compile(eager)), partly_compiled}) {
    train(good);
    const Bytes before = model.state();
    const Stats start = stats();
    train(bad);
    train(good);
    EXPECT_EQ(stats().syncs, start.syncs);
    EXPECT_REFUSED(synchronize(), "cross_entropy: index 4");
    EXPECT_TRUE(model.state() == before);
    train(good);
    EXPECT_FALSE(model.state() == before);
  }
  EXPECT_EQ(model.optimizer.steps().item<int>(), 6);
}

TEST_P(IndexFaults, StopAStepThatFusionCouldMoveAheadOfThem) {
  const Tensor weight = ones({2, 4}).set_requires_grad();
  const optim::SGD optimizer({weight}, {.lr = 1});
  const auto train = compile([&](const Tensor& offsets, const Tensor& labels) {
    const Tensor shifted = labels + offsets;
    cross_entropy(weight, shifted).backward();
    optimizer.step();
    optimizer.zero_grad();
    // This would join the sum above, and so put off the loss.
    return shifted * 2;
  });
  train(tensor<int>({0, 3}), tensor<int>({1, 1}));
  EXPECT_REFUSED(synchronize(), "index 4");
  EXPECT_EQ(floats(weight), Floats(8, 1));
  EXPECT_EQ(optimizer.steps().item<int>(), 0);
}

TEST_P(IndexFaults, StopOnlyTheStepsThatTheyConcern) {
  const Classifier spoiled;
  const Classifier sound;
  spoiled.loss(tensor<int>({1, 4})).backward();
  on_another_thread([&] {
    spoiled.step();
    sound.loss(tensor<int>({1, 2})).backward();
    sound.step();
    EXPECT_EQ(sound.optimizer.steps().item<int>(), 1);
  });
  EXPECT_REFUSED(synchronize(), "index 4");
  EXPECT_EQ(spoiled.optimizer.steps().item<int>(), 0);
}

}  // namespace
}  // namespace tenslet::testing
