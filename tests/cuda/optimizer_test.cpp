// An optimizer's kernels compile for the card, keep to registers, and are few for a whole model.
#include <algorithm>

#include "cuda/card.hpp"

namespace tenslet {
namespace {

using Names = std::vector<std::string>;

class Optimizers : public CardTest {
 protected:
  static std::vector<Tensor> parameters(int count, DType dtype) {
    std::vector<Tensor> made;
    for (int number = 0; number < count; ++number) {
      const Shape shape = number % 4 == 0 ? Shape{768, 96} : Shape{768};
      made.push_back(empty(shape, dtype));
      made.back().set_grad(empty(shape, dtype));
    }
    return made;
  }

  /// Of the second step, when the state is there.
  static Names kernels_of(const auto& step) {
    step();
    finish();
    step();
    Names names;
    for (const fake_cuda::KernelRun& run : finish().kernels) {
      EXPECT_EQ(run.stack_bytes, 0) << run.name << " spills, or indexes an array at run time";
      names.push_back(run.name);
    }
    return names;
  }
};

TEST_F(Optimizers, FillALaunchsParametersBeforeTheyTakeAnother) {
  const optim::AdamW optimizer(parameters(1000, float32));
  EXPECT_EQ(kernels_of([&] { optimizer.step(); }),
            (Names{"copy", "map", "for_each", "for_each", "for_each", "map"}));
}

TEST_F(Optimizers, LambTakesItsNormsInOneRead) {
  for (const DType dtype : {float32, bfloat16}) {
    const optim::Lamb optimizer(parameters(20, dtype), {.weight_decay = 0.01});
    const Names names = kernels_of([&] { optimizer.step(); });
    EXPECT_EQ(std::ranges::count(names, "for_each_sum"), 1);
    EXPECT_EQ(std::ranges::count(names, "for_each"), 1);
  }
}

TEST_F(Optimizers, ClipAndUnscaleInOneReadOfTheGradients) {
  const optim::AdamW optimizer(parameters(148, bfloat16));
  const optim::LossScaler scaler;
  const Names names = kernels_of(compile([&] { scaler.step(optimizer, {.max_grad_norm = 1}); }));
  EXPECT_EQ(std::ranges::count(names, "for_each_sum"), 1);
  EXPECT_EQ(std::ranges::count(names, "for_each"), 1);
  EXPECT_LE(names.size(), 9U);
}

}  // namespace
}  // namespace tenslet
