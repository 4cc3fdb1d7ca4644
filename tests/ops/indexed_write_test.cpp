// What the case table does not show of the indexed write.
#include <array>
#include <vector>

#include "ir/work.hpp"
#include "ops/support.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(IndexedWrites);

TEST_P(IndexedWrites, EachBatchMayHaveItsOwnIndices) {
  const Tensor x = zeros({2, 2, 3, 1}, int32);
  const Tensor source = arange(1, 13, 1, int32).reshape({2, 2, 3, 1});
  const Tensor indices = tensor<int>({2, 0, 2, 1, 1, 2}, Shape{2, 1, 3}).expand({2, 2, 3});
  dispatch("test", ir::IndexedWrite{}, std::array{source, indices, x}, {&x, 1},
           std::array{ir::Word{0}});
  EXPECT_EQ(ints(x), (Ints{2, 0, 3, 5, 0, 6, 0, 8, 9, 0, 11, 12}));
}

TEST_P(IndexedWrites, ACompiledStepWritesInPlace) {
  const Tensor table = zeros({4, 2});
  const auto step =
      compile([&](const Tensor& index, const Tensor& row) { index_copy_(table, 0, index, row); });
  step(tensor<int>({3}), full({1, 2}, 1));
  const Tensor index = tensor<int>({1});
  const Tensor row = full({1, 2}, 2);
  const std::int64_t before = stats().launches;
  step(index, row);
  EXPECT_EQ(stats().launches - before, 1);
  EXPECT_EQ(floats(table), (Floats{0, 0, 2, 2, 0, 0, 1, 1}));
}

TEST_P(IndexedWrites, GradientsPassThroughAWriteIntoAConstantsView) {
  const Tensor x = ones({2, 3});
  const Tensor source = tensor<float>({2, 3, 4}).set_requires_grad();
  index_copy_(x.select(0, 1), 0, tensor<int>({2, 0, 2}), source);
  sum(x * x).backward();
  EXPECT_EQ(floats(source.grad()), (Floats{0, 6, 8}));
}

TEST_P(IndexedWrites, ATensorThatWasSavedMayNotBeWritten) {
  const Tensor x = exp(zeros({3}).set_requires_grad());
  const Tensor y = sum(x * x);
  index_copy_(x, 0, tensor<int>({1}), zeros({1}));
  EXPECT_THROW(y.backward(), Error);
}

TEST(IndexedWrite, ItsWorkIsThatOfTheWrittenRows) {
  const ir::Operand source{.shape = {2, 8}, .strides = {8, 1}};
  const ir::Operand indices{.dtype = int32, .shape = {2}, .strides = {1}};
  const ir::Operand table{.shape = {1000, 8}, .strides = {8, 1}};
  EXPECT_EQ(ir::work_of({ir::IndexedWrite{}, {source, indices, table}, {table}}).bytes,
            64 + 8 + 64);
}

}  // namespace
}  // namespace tenslet
