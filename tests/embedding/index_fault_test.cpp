// An index out of range on a GPU: who is told of it, and what a step does meanwhile.
#include <future>
#include <string>
#include <thread>
#include <utility>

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

TEST_P(IndexFaults, StopAStepThoughOtherThreadsAreToldFirst) {
  const Classifier model;
  const Tensor loss = model.loss(tensor<int>({1, 99}));
  loss.backward();
  for (int reader = 0; reader < 2; ++reader) {
    on_another_thread([&] {
      EXPECT_REFUSED(loss.item(), "index 99");
      EXPECT_NO_THROW(loss.item());
    });
  }
  model.step();
  EXPECT_REFUSED(synchronize(), "index 99");
  EXPECT_EQ(model.optimizer.steps().item<int>(), 0);
}

TEST_P(IndexFaults, ReachAnOwnerThatNeverWaitsAtItsNextLookup) {
  for (const Lookup& lookup : lookups()) {
    for (const int index : {98, 99}) {
      const Tensor bad = lookup(id(index));
      const std::string message = "index " + std::to_string(index);
      on_another_thread([&] { EXPECT_REFUSED(bad.item(), message); });
      EXPECT_REFUSED(lookup(id(0)), message);
    }
    EXPECT_EQ(lookup(id(0)).item(), 1);
  }
}

TEST_P(IndexFaults, FollowAResultOfSeveralThreadsLookups) {
  const Lookup lookup = lookups().front();
  for (const bool is_first : {true, false}) {
    const Tensor good = lookup(id(0));
    const Tensor bad = on_another_thread([&] { return lookup(id(99)); });
    const Tensor both = is_first ? bad + good : good + bad;
    on_another_thread([&] { EXPECT_REFUSED(both.item(), "index 99"); });
    EXPECT_NO_THROW(synchronize());
  }
}

TEST_P(IndexFaults, OfALoaderStopAStepThatChecksIndicesOfItsOwn) {
  const Lookup lookup = lookups().front();
  const Tensor weight = ones({1, 4}).set_requires_grad();
  const optim::SGD optimizer({weight}, {.lr = 1});
  const std::function<void(const Tensor&, const Tensor&)> eager =
      [&, label = id(0)](const Tensor& prefetched, const Tensor& loaded) {
        cross_entropy(prefetched + loaded + weight, label).backward();
        optimizer.step();
        optimizer.zero_grad();
      };
  const Stream second;
  int steps = 0;
  for (const auto& train : {eager, decltype(eager)(compile(eager))}) {
    for (const auto& [prefetched_id, loaded_id] : {std::pair{0, 1}, {99, 1}, {0, 99}, {0, 1}}) {
      const Tensor prefetched = [&, index = prefetched_id] {
        const StreamScope scope(second);
        return lookup(id(index));
      }();
      // This thread is the loader, and it has not waited when the trainer goes on.
      const Tensor loaded = lookup(id(loaded_id));
      const bool is_bad = prefetched_id == 99 || loaded_id == 99;
      on_another_thread([&] {
        const Stats start = stats();
        train(prefetched, loaded);
        EXPECT_EQ(stats().syncs, start.syncs);
        if (is_bad) {
          EXPECT_REFUSED(synchronize(), "embedding: index 99");
        } else {
          ++steps;
        }
        EXPECT_EQ(optimizer.steps().item<int>(), steps);
        // Having been told, it can train again.
        train(zeros({1, 1}), zeros({1, 1}));
        EXPECT_EQ(optimizer.steps().item<int>(), ++steps);
      });
      if (is_bad) {
        EXPECT_REFUSED((prefetched + loaded).item(), "index 99");
      }
    }
  }
}

}  // namespace
}  // namespace tenslet::testing
