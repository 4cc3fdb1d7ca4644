#include "cpu/rig.hpp"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "backends/cpu/discover.hpp"
#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace tenslet::cpu {

std::vector<const Routines*> distinct_routines() {
  std::vector<const Routines*> tables = usable_routines();
  const auto repeats = std::ranges::unique(tables, {}, &Routines::load);
  tables.erase(repeats.begin(), repeats.end());
  return tables;
}

ir::Operand dense(const Shape& shape, DType dtype) {
  return {dtype, shape, contiguous_strides(shape)};
}

ir::Operand transposed(const Shape& shape, DType dtype) {
  ir::Operand operand = dense(shape, dtype);
  operand.strides[-2] = 1;
  operand.strides[-1] = shape[-2];
  return operand;
}

Memory random_memory(const ir::Operand& operand, unsigned seed) {
  const auto size = static_cast<std::int64_t>(size_of(operand.dtype));
  const std::int64_t count = operand.extent_bytes() / size;
  std::minstd_rand generator(seed + 1);
  Memory values(count);
  for (Word& value : values) {
    const auto bits = static_cast<Word>(generator() >> 7);
    value = is_float(operand.dtype) ? ir::word(static_cast<float>(bits) * 0x1p-23F - 1)
                                    : bits % (operand.dtype == bool_ ? 2 : 100);
  }
  Memory memory(ceil_div(count * size, sizeof(Word)));
  const MatrixView plane{
      reinterpret_cast<std::byte*>(memory.data()), operand.dtype, 1, count, 0, 1};
  usable_routines().front()->store(values.data(), 0, plane);
  return memory;
}

Memory memory_of(const Tensor& bytes) {
  const std::vector<std::uint8_t> data = bytes.to_vector<std::uint8_t>();
  Memory memory(data.size() / sizeof(Word));
  std::memcpy(memory.data(), data.data(), data.size());
  return memory;
}

void launch(const Routines& simd, int threads, const ir::Problem& problem,
            const std::vector<Memory*>& operands, const std::vector<Word>& scalars) {
  const auto address = [](void* data) {
    return runtime::Address{reinterpret_cast<std::uintptr_t>(data)};
  };
  const auto backend = make_backend(simd, threads);
  const auto kernel = backend->prepare(problem);
  constexpr std::uint64_t nan = ~std::uint64_t{0};
  const std::int64_t used = kernel->workspace_bytes / std::int64_t{sizeof(nan)};
  std::vector<std::uint64_t> workspace(used + 1024, nan);

  runtime::Launch call{kernel.get(), {}, scalars, address(workspace.data())};
  for (Memory* memory : operands) call.operands.push_back(address(memory->data()));
  backend->launch(*backend->make_queue(), call);
  EXPECT_EQ(std::count(workspace.begin() + used, workspace.end(), nan), 1024)
      << kernel->name << " wrote past its workspace";
}

Memory same_on_any_threads(const Routines& simd, const ir::Problem& problem,
                           const std::vector<Memory>& inputs, const std::vector<Word>& scalars,
                           std::size_t in_place) {
  constexpr Word nan = 0xFFFFFFFF;
  Memory first;
  for (const int threads : {1, 2, 5}) {
    std::vector<Memory> copies = inputs;
    Memory output(ceil_div(problem.outputs[0].extent_bytes(), sizeof(Word)), nan);
    std::vector<Memory*> operands;
    for (Memory& input : copies) operands.push_back(&input);
    operands.push_back(&output);
    for (std::size_t at = 1; at < problem.outputs.size(); ++at) {
      operands.push_back(&copies[in_place + at - 1]);
    }
    launch(simd, threads, problem, operands, scalars);
    if (threads == 1) first = output;
    EXPECT_TRUE(output == first) << threads << " threads";
  }
  return first;
}

}  // namespace tenslet::cpu
