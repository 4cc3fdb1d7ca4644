// Runs problems on a CPU back end directly, with a chosen instruction set and number of threads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <tenslet/tensor.hpp>

#include "backends/cpu/simd/routines.hpp"
#include "ir/primitive.hpp"

namespace tenslet::cpu {

/// The usable tables, less those that differ from a better one only in their dot products.
std::vector<const Routines*> distinct_routines();

/// A test that runs once for each instruction set that this processor has.
class EachTarget : public testing::TestWithParam<const Routines*> {
 protected:
  static const Routines& simd() { return *GetParam(); }
};

#define TENSLET_ON_EACH_TARGET(suite)                                       \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(distinct_routines()), \
                           [](const auto& target) { return target.param->name; })

ir::Operand dense(const Shape& shape, DType dtype = float32);
/// Of that shape, with its last two axes swapped in memory.
ir::Operand transposed(const Shape& shape, DType dtype = float32);

/// The memory of one operand.
using Memory = std::vector<Word>;

/// Seeded floats in [-1, 1), bools, or small integers.
Memory random_memory(const ir::Operand& operand, unsigned seed);

/// Of a uint8 tensor.
Memory memory_of(const Tensor& bytes);

/// Launches a problem on one piece of memory for each operand. The workspace starts as NaN.
void launch(const Routines& simd, int threads, const ir::Problem& problem,
            const std::vector<Memory*>& operands, const std::vector<Word>& scalars = {});

/// Launches it on several numbers of threads, expects the same bits, and gives the first output,
/// which is dense. Any others are the inputs from `in_place` on.
Memory same_on_any_threads(const Routines& simd, const ir::Problem& problem,
                           const std::vector<Memory>& inputs, const std::vector<Word>& scalars = {},
                           std::size_t in_place = 0);

}  // namespace tenslet::cpu
