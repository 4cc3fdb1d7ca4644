// The C++ forms of indexing and shaping, and their errors. tests/parity holds them to PyTorch.
#include <vector>

#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Indexing);

TEST_P(Indexing, AKeyTakesEveryKindOfEntry) {
  const Tensor x = arange(24).reshape({2, 3, 4});
  const Tensor columns = tensor<int>({-1, 0});
  const Tensor picked = index(x, {1, Slice{.step = -2}, new_axis, ellipsis, columns});
  EXPECT_EQ(picked.shape(), (Shape{2, 1, 2}));
  EXPECT_EQ(ints(picked), (Ints{23, 20, 15, 12}));
  index_put_(x, {tensor<int>({0, 0}), Slice{.stop = 1}, tensor<int>({1, 1})}, 10, true);
  EXPECT_EQ(ints(index(x, {0, 0})), (Ints{0, 21, 2, 3}));
  EXPECT_ERROR(IndexingError, index(x, {0, 3}), "index 3 is out of range for axis 1 of size 3");
}

TEST_P(Indexing, ResultsKeepTheOrderOfAxesInMemory) {
  const Tensor x = zeros({2, 4, 4, 3}).permute({0, 3, 1, 2});
  EXPECT_EQ(pad(x, {1, 0, 0, 1}).strides(), (Strides{75, 1, 15, 3}));
  for (const Tensor& result : {ones_like(x), roll(x, {1}, {2}), flip(x, {3})}) {
    EXPECT_EQ(result.strides(), x.strides());
  }
}

TEST_P(Indexing, BadCallsAreRefused) {
  const Tensor x = zeros({2, 3});
  const Tensor ids = tensor<int>({1, 2});
  EXPECT_REFUSED(view(x.T(), {6}), "use reshape");
  EXPECT_REFUSED(unflatten(x, 1, {2, -1}), "unflatten: axis 1 of [2, 3] does not split");
  EXPECT_REFUSED(narrow(x, 1, 2, 2), "narrow: 2 elements from 2 are out of range");
  EXPECT_REFUSED(split(x, {1, 1}, 1), "split: the sizes must add up");
  EXPECT_REFUSED(stack({x, x.T()}), "stack: tensors must have one shape");
  EXPECT_REFUSED(flip(x, {1, -1}), "flip: [1, -1] names axis 1 twice");
  EXPECT_REFUSED(repeat(x, {2}), "repeat: expected a count for each axis");
  EXPECT_REFUSED(pad(x, {3, 0}, {.mode = PadMode::reflect}), "pad: axis 1 of [2, 3] is too short");
  EXPECT_REFUSED(pad(x, {1, 0}, {.mode = PadMode::circular, .value = 1}), "takes a value");
  EXPECT_REFUSED(pad(x, {-2, -2}), "pad: cannot remove 2 and 2");
  EXPECT_REFUSED(fill_(ids, 0.5), "fill_: int32 cannot hold 0.5");
  EXPECT_REFUSED(masked_fill(x, x, 0), "masked_fill: the mask must be bool");
  EXPECT_REFUSED(scatter(x, 1, ids.unsqueeze(1), zeros({1, 1})), "scatter: the source [1, 1]");
  EXPECT_REFUSED(randint(3, 3, {1}), "randint: expected low < high");
  EXPECT_REFUSED(floats(index_select(x, 0, ids)), "index_select: index 2 is out of range");
  EXPECT_REFUSED(floats(repeat_interleave(x, ids, 0, 2)), "repeat_interleave: index 2");
  EXPECT_REFUSED(floats(masked_scatter(x, x == 0, zeros({5}))), "masked_scatter: index 5");
}

}  // namespace
}  // namespace tenslet
