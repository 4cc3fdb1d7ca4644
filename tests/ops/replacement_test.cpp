// Members that are replaced, and options that are changed, after a module has been made.
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Replacement);

struct Doubled : nn::Module {
  explicit Doubled(const nn::Linear& layer) : inner(add_child("inner", layer)) {}
  Tensor operator()(const Tensor& x) const { return 2 * inner(x); }

  nn::Child<nn::Linear> inner;
};

struct Stack : nn::Module {
  Tensor operator()(Tensor x) const {
    for (const nn::Child<>& layer : layers->items()) x = layer(x);
    return last ? last(x) : x;
  }

  nn::Child<nn::ModuleList> layers = add_child("layers", nn::ModuleList());
  nn::Child<> last = child("last");
};

constexpr nn::EncoderBlock::Options sizes{.width = 16, .heads = 2, .hidden = 32};

nn::EncoderBlock twin_of(const nn::Module& block,
                         const nn::EncoderBlock::Options& options = sizes) {
  nn::EncoderBlock twin(options);
  twin.load_state_dict(block.state_dict());
  return twin;
}

TEST_P(Replacement, ANewChildRunsEagerlyAndCompiled) {
  nn::EncoderBlock block(sizes);
  const auto run = compile([block](const Tensor& x) { return block(x); });
  const Tensor x = randn({3, 16});
  run(x);
  block.remove("linear1");
  EXPECT_REFUSED(run(x), "its child 'linear1'");
  block.add_module("linear1", nn::Linear({.in = 16, .out = 32}));
  const Tensor expected = twin_of(block)(x);
  EXPECT_TRUE(is_close(block(x), expected));
  EXPECT_TRUE(is_close(run(x), expected));
}

TEST_P(Replacement, AChildMayHaveAnyType) {
  nn::EncoderBlock block(sizes);
  const nn::EncoderBlock twin = twin_of(block);
  for (const Tensor& parameter : twin.find_module("linear2")->parameters()) parameter.detach() *= 2;
  const std::vector<std::string> names = block.member_names();
  block.replace_module("linear2", Doubled(*block.child("linear2").get_if<nn::Linear>()));
  const Tensor x = randn({3, 16});
  EXPECT_TRUE(is_close(block(x), twin(x)));
  EXPECT_EQ(block.member_names(), names);
  EXPECT_REFUSED(block.replace_module("norm1", block), "contains the module");
  block.replace_module("self_attn", nn::Dropout(0));
  EXPECT_REFUSED(block(x), "'self_attn' with a tensor and a tenslet::AttentionOptions");
}

TEST_P(Replacement, PlansFollowChildrenWithoutParameters) {
  Stack stack;
  stack.layers->append(nn::Dropout(0));
  const auto run = compile([&](const Tensor& x) { return stack(x); });
  const Tensor x = ones({1});
  EXPECT_EQ(run(x).item(), 1);
  stack.layers->append(nn::Linear::from(full({1, 1}, 3)));
  EXPECT_EQ(run(x).item(), 3);
  stack.add_module("last", nn::Linear::from(full({1, 1}, 5)));
  EXPECT_EQ(run(x).item(), 15);
  stack.layers->replace_module("0", nn::Dropout(1));
  EXPECT_EQ(run(x).item(), 0);
}

TEST_P(Replacement, ALayerRunsItsNewParameters) {
  nn::Linear layer = nn::Linear::from(ones({1, 1}));
  const auto run = compile([&](const Tensor& x) { return layer(x); });
  EXPECT_EQ(run(ones({1})).item(), 1);
  layer.add_parameter("bias", full({1}, 10));
  EXPECT_EQ(run(ones({1})).item(), 11);
  layer.remove("weight");
  layer.add_parameter("weight", full({1, 1}, 2));
  EXPECT_EQ(run(ones({1})).item(), 12);
}

TEST_P(Replacement, PlansFollowOptionsAndAreKeptForOldOnes) {
  const nn::EncoderBlock block(sizes);
  int traces = 0;
  const auto run = compile([&](const Tensor& x) {
    ++traces;
    return block(x);
  });
  const Tensor x = randn({3, 16});
  const Tensor first = run(x);
  nn::EncoderBlock::Options changed = sizes;
  changed.eps = 2;
  changed.norm_first = false;
  block.set_options(changed);
  EXPECT_TRUE(is_close(run(x), twin_of(block, changed)(x)));
  block.set_options(sizes);
  EXPECT_TRUE(is_close(run(x), first, 0));
  EXPECT_EQ(traces, 2);
  changed.heads = 4;
  EXPECT_REFUSED(block.set_options(changed), "heads is fixed");
  EXPECT_TRUE(block.options() == sizes);
}

TEST_P(Replacement, AnFp8BoundLapsesWithTheLayersThatItRestsOn) {
  nn::EncoderBlock block(sizes);
  block.to_fp8();
  const Tensor weight = 1000 * randn({32, 16});
  block.replace_module("linear1", nn::Linear::from(weight));
  const Tensor x = randn({3, 16});
  const Tensor large = block(x);
  block.replace_module("linear1", nn::Linear::from(2 * weight.detach()));
  // Hidden values that saturated would give the same result for both.
  EXPECT_NEAR((mean(abs(block(x))) / mean(abs(large))).item(), 2, 0.1);
}

TEST_P(Replacement, PlaceholdersTakeNoMemory) {
  const nn::Conv2d layer({.in = 1 << 18, .out = 1 << 18, .size = 3}, {.allocate = false});
  EXPECT_EQ(layer.weight().shape(), (Shape{1 << 18, 1 << 18, 3, 3}));
  EXPECT_EQ(layer.parameters().size(), 2U);
}

}  // namespace
}  // namespace tenslet
