// A bad call throws an error that names the operation, what it expected and what it got.
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Errors);

TEST_P(Errors, Elementwise) {
  const Tensor x = empty({2, 3});
  const Tensor flags = empty({3}, bool_);
  EXPECT_REFUSED(x + empty({2}), "add: shapes [2, 3] and [2] do not broadcast");
  EXPECT_REFUSED(maximum(1, 2), "maximum: at least one operand must be a tensor");
  EXPECT_REFUSED(exp(Tensor()), "not defined");
  EXPECT_REFUSED(flags - flags, "subtract: both operands are bool");
  EXPECT_REFUSED(-flags, "negate: x is bool");
  EXPECT_REFUSED(where(x, 1, 2), "where: the condition must be bool, but is float32");
  EXPECT_REFUSED(empty({3}, int32) + 2147483648, "add: 2147483648 does not fit in int32");
  EXPECT_REFUSED(x & 1, "bitwise_and: expected integers, but got float32");
  EXPECT_REFUSED(flags << flags, "bitwise_left_shift: both operands are bool");
  EXPECT_REFUSED(pow(empty({3}, int32), -1), "pow: int32 to the power of -1 is no integer");
  EXPECT_REFUSED(clamp(x, {}), "clamp: expected a lower or an upper bound");
  EXPECT_REFUSED(mean(x, {}, false, int32), "mean: dtype must be float32");
  const Tensor one = empty({1, 1});
  EXPECT_REFUSED(one.expand({1LL << 40, 1}) * one.expand({1, 1LL << 40}), "too many elements");
}

TEST_P(Errors, InPlaceChangesNothing) {
  const Tensor x = tensor<int>({1, 2, 3});
  EXPECT_REFUSED(x /= 2, "divide in place: the result is float32, which a destination of int32");
  EXPECT_REFUSED(x += 0.5, "add in place: the result is float32");
  EXPECT_REFUSED(x *= ones({2, 3}, int32), "[2, 3] does not broadcast to the destination's [3]");
  EXPECT_REFUSED(x.expand({2, 3}) += 1, "share addresses");
  EXPECT_EQ(ints(x), (Ints{1, 2, 3}));
}

TEST_P(Errors, StorageDtypesAreToBeCast) {
  const Tensor wide = empty({2, 2}, int64);
  EXPECT_REFUSED(empty({2}, uint8) + 1, "add: uint8 is only for storage; cast it");
  EXPECT_REFUSED(floor(empty({2}, float64)), "floor: float64 is only for storage; cast it");
  EXPECT_REFUSED(sum(empty({2}, int16)), "sum: int16 is only for storage; cast it");
  EXPECT_REFUSED(softmax(wide), "but is int64; cast it first");
  EXPECT_REFUSED(matmul(wide, wide), "but is int64; cast it first");
}

TEST_P(Errors, Creation) {
  EXPECT_REFUSED(zeros({2, -1}), "negative");
  EXPECT_REFUSED(full({1}, 3e9, int32), "full: int32 cannot hold 3000000000");
  EXPECT_REFUSED(full({1}, 0.5, int32), "full: int32 cannot hold 0.5");
  EXPECT_REFUSED(full({1}, NAN, int64), "full: int64 cannot hold nan");
  EXPECT_REFUSED(full({1}, -1, uint8), "full: uint8 cannot hold -1");
  EXPECT_REFUSED(arange(-1), "arange: stop must not be negative");
  EXPECT_REFUSED(arange(1LL << 32), "arange: int32 cannot hold 0 to 4294967295");
  EXPECT_REFUSED(arange(0, 1, 0), "arange: steps of 0 do not lead from 0 to 1");
  EXPECT_REFUSED(arange(0, 5, -1), "arange: steps of -1 do not lead from 0 to 5");
  EXPECT_REFUSED(arange(0, 5, 0.5, int32), "arange: int32 needs whole numbers");
  EXPECT_REFUSED(arange(2, bool_), "but is bool");
  EXPECT_REFUSED(randn({2}, int32), "randn: the dtype must be float32, float16 or bfloat16");
}

TEST_P(Errors, JoiningAndIndexing) {
  const Tensor x = zeros({2, 3});
  EXPECT_REFUSED(concat({}), "concat: expected at least one tensor");
  EXPECT_REFUSED(concat({x, x}, 2), "concat: axis 2 is out of range");
  EXPECT_REFUSED(concat({x, x.T()}), "only along axis 0, but are [2, 3] and [3, 2]");
  EXPECT_REFUSED(concat({x, empty({3})}, 1), "only along axis 1, but are [2, 3] and [3]");
  EXPECT_REFUSED(concat({x, empty({2, 3}, uint8)}), "float32 and uint8 do not promote");
  EXPECT_REFUSED(gather(x, 0, x), "gather: indices must be int32 or int64, but are float32");
  EXPECT_REFUSED(gather(x, 0, empty({2}, int32)), "indices [2] must have the rank of x [2, 3]");
  EXPECT_REFUSED(gather(x, 0, empty({2, 4}, int32)), "larger than x [2, 3] only along axis 0");
  EXPECT_REFUSED(embedding(empty({2}, int32), empty({3})), "[count, width], but is [3]");
  EXPECT_REFUSED(embedding(empty({2}, int32), empty({0, 3})), "every index is out of range");
  EXPECT_REFUSED(floats(embedding(tensor<int>({2}), x)), "out of range");
  const Tensor deepest = empty(Shape::filled(max_rank, 1), int32);
  EXPECT_REFUSED(embedding(deepest, x), "embedding: ids may have at most 9 axes");
  EXPECT_REFUSED(deepest.unsqueeze(0), "unsqueeze: a tensor has at most 10 axes");
}

TEST_P(Errors, Reductions) {
  const Tensor x = empty({2, 0});
  EXPECT_REFUSED(sum(x, -3), "sum: axis -3 is out of range");
  EXPECT_REFUSED(mean(x, {1, -1}), "mean: axes [1, -1] name axis 1 twice");
  EXPECT_REFUSED(max(x, 1), "max: there is nothing to reduce along axes [1] of shape [2, 0]");
  EXPECT_REFUSED(argmax(x), "argmax: there is nothing to reduce");
  EXPECT_REFUSED(argmax(empty({1}).expand({1LL << 31})), "argmax: int32 cannot count");
}

TEST_P(Errors, Products) {
  const Tensor a = empty({2, 3});
  EXPECT_REFUSED(matmul(a, a), "matmul: a [2, 3] has 3 columns, but b [2, 3] has 2 rows");
  EXPECT_REFUSED(matmul(a, empty({})), "matmul: operands need at least one axis");
  EXPECT_REFUSED(matmul(empty({4, 2, 3}), empty({5, 3, 2})), "do not broadcast");
  EXPECT_REFUSED(matmul(a, empty({3}, bfloat16)), "one dtype, but have float32 and bfloat16");
  EXPECT_REFUSED(linear(a, a.T()), "linear: x has 3 features, but weight [3, 2] expects 2");
  EXPECT_REFUSED(linear(a, a, empty({3})), "weight [2, 3] needs a bias [2], but got [3]");
  EXPECT_REFUSED(gemm(a, a.T(), a), "is [2, 2], but c is [2, 3]");
  EXPECT_REFUSED(gemm(a, a.T(), empty({2, 2}, int32)), "gemm: c must be float32");
  EXPECT_REFUSED(gemm(a, a.T(), empty({2}).expand({2, 2})), "share addresses");
}

TEST_P(Errors, Normalisation) {
  const Tensor x = empty({2, 3});
  EXPECT_REFUSED(log_softmax(x, 2), "log_softmax: axis 2 is out of range");
  EXPECT_REFUSED(layer_norm(empty({})), "layer_norm: x needs at least one axis");
  EXPECT_REFUSED(layer_norm(x, {}, empty({2})), "x [2, 3] needs a bias [3], but got [2]");
  EXPECT_REFUSED(rms_norm(x, empty({3}, int32)), "rms_norm: weight must be float32");
  EXPECT_REFUSED(rms_norm(x, {}, -1), "eps must be finite and not negative, but is -1");
}

TEST_P(Errors, Attention) {
  const Tensor q = empty({2, 4, 5, 8});
  const Tensor k = empty({2, 2, 6, 8});
  EXPECT_REFUSED(attention(q.select(0, 0), k, k), "must be [batch, heads, length, dim]");
  EXPECT_REFUSED(attention(q.slice(0, 1), k, k), "batch sizes must agree, but q is [1, 4, 5, 8]");
  EXPECT_REFUSED(attention(q.slice(1, 1), k, k), "k's heads must divide q's");
  EXPECT_REFUSED(attention(q, k, k.slice(2, 1)), "k and v must have the same heads and length");
  EXPECT_REFUSED(attention(q.slice(3, 1), k, k), "q and k must have the same dim");
  EXPECT_REFUSED(attention(q, k, empty(k.shape(), float16)), "float32, float32 and float16");
  EXPECT_REFUSED(attention(q, k, k, {.mask = empty({6, 5})}), "mask [6, 5] does not broadcast");
  EXPECT_REFUSED(attention(q, k, k, {.mask = empty({6}, int32)}), "must be bool or a float");
  EXPECT_REFUSED(attention(q, k, k, {.scale = INFINITY}), "the scale must be finite");
  EXPECT_ERROR(UnsupportedError, attention(q, k, empty({2, 2, 6, 257})), "at most 256");
}

TEST_P(Errors, OperandsOnTwoDevices) {
  if (default_device() == Device("cpu")) GTEST_SKIP() << "needs a second device";
  const Tensor here = empty({2, 2});
  const Tensor there = empty({2, 2}, float32, "cpu");
  EXPECT_REFUSED(here + there, "one device");
  EXPECT_REFUSED(concat({here, there}), "one device");
  EXPECT_REFUSED(matmul(here.slice(1, 2), there.slice(0, 2)), "one device");
  EXPECT_REFUSED(layer_norm(here, there.select(0, 0)), "one device");
}

TEST_P(Errors, IndexCopy) {
  const Tensor x = zeros({4, 3});
  const Tensor index = tensor<int>({2, 0});
  const Tensor rows = ones({2, 3});
  EXPECT_REFUSED(index_copy(x, 2, index, rows), "index_copy: axis 2");
  EXPECT_REFUSED(index_copy(x, 1, index, rows), "must be float32 [4, 2] for x [4, 3]");
  EXPECT_REFUSED(index_copy(x, 0, index, rows.to(float16)), "but is float16 [2, 3]");
  EXPECT_REFUSED(index_copy(x, 0, index.to(float32), rows), "int32 or int64");
  EXPECT_REFUSED(index_copy(x, 0, index.unsqueeze(0), rows), "must be [count]");
  EXPECT_REFUSED(index_copy(zeros({0, 3}), 0, index, rows), "out of range");
  EXPECT_REFUSED(index_copy_(x.select(0, 0).expand({4, 3}), 0, index, rows), "share addresses");
  EXPECT_REFUSED(index_copy_(x.set_requires_grad(), 0, index, rows), "cannot change a leaf");
  EXPECT_EQ(floats(x), Floats(12));
}

}  // namespace
}  // namespace tenslet
