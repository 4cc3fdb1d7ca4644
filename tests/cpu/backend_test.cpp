#include <cstdlib>

#include <tenslet/error.hpp>

#include "backends/cpu/discover.hpp"
#include "cpu/rig.hpp"

namespace tenslet::cpu {
namespace {

using ir::Op;
using ir::Type;

const Routines& best() { return *usable_routines().front(); }

DeviceInfo describe_with(const char* variable, const char* value) {
  struct Scope {
    const char* variable;
    ~Scope() { unsetenv(variable); }
  } scope{variable};
  setenv(variable, value, 1);
  return discover().backends.at(0)->describe();
}

TEST(CpuBackend, TakesItsThreadsFromTheEnvironment) {
  EXPECT_EQ(describe_with("TENSLET_THREADS", "5").compute_units, 5);
  EXPECT_GE(describe_with("TENSLET_THREADS", "").compute_units, 1);
  for (const char* wrong : {"0", "-1", "4x", "many", "1025", "99999999999"}) {
    EXPECT_THROW(describe_with("TENSLET_THREADS", wrong), ArgumentError) << wrong;
  }
}

TEST(CpuBackend, TakesItsInstructionSetFromTheEnvironment) {
  EXPECT_EQ(describe_with("TENSLET_SIMD", "").architecture, best().name);
  EXPECT_EQ(describe_with("TENSLET_SIMD", "baseline").architecture, usable_routines().back()->name);
  for (const Routines* simd : usable_routines()) {
    EXPECT_EQ(describe_with("TENSLET_SIMD", simd->name).architecture, simd->name);
  }
  EXPECT_THROW(describe_with("TENSLET_SIMD", "MMX"), ArgumentError);
}

#ifdef __x86_64__
TEST(CpuBackend, MultipliesBFloat16InVectorsByDefaultOnlyOnAmd) {
  if (!__builtin_cpu_supports("avx512bf16")) GTEST_SKIP() << "it needs AVX-512's bfloat16";
  const std::vector<const Routines*> usable = usable_routines();
  const std::string without_amx = usable[std::string(best().name) == "AMX" ? 1 : 0]->name;
  EXPECT_EQ(without_amx, __builtin_cpu_is("amd") ? "AVX3_BF16" : "AVX3_VNNI");
}
#endif

TEST(CpuBackend, RefusesMoreMemoryThanThereIsAndCarriesOn) {
  const auto backend = make_backend(best(), 1);
  EXPECT_THROW(backend->allocate(backend->describe().memory_bytes + 1), OutOfMemoryError);
  for (const std::int64_t bytes : {1, 5 << 20}) {
    const std::uintptr_t allocation = backend->allocate(bytes);
    EXPECT_EQ(allocation % runtime::block_alignment, 0);
    backend->release(allocation);
  }
}

TEST(CpuBackend, ThrowsOnTheCallerAnIndexThatAnyThreadMet) {
  const Shape shape{100000};
  Memory table{11, 22};
  Memory indices(shape[0], 1);
  indices[77777] = 2;
  Memory output(shape[0], 9);
  const ir::Problem problem{
      ir::Gather{}, {{int32, {shape[0], 2}, {0, 1}}, dense(shape, int32)}, {dense(shape, int32)}};
  EXPECT_THROW(launch(best(), 4, problem, {&table, &indices, &output}, {0}), ArgumentError);
  Memory want(shape[0], 22);
  want[77777] = 0;
  EXPECT_TRUE(output == want);
}

TEST(Interpreter, SwapsTwoOperandsInPlace) {
  const ir::Operand operand = dense({2048});
  Memory a = random_memory(operand, 1);
  Memory b = random_memory(operand, 2);
  ir::Expr swap;
  swap.results = {swap.input(1, Type::f32), swap.input(0, Type::f32)};
  launch(best(), 1, {ir::Map{swap}, {operand, operand}, {operand, operand}}, {&a, &b, &a, &b});
  EXPECT_TRUE(a == random_memory(operand, 2));
  EXPECT_TRUE(b == random_memory(operand, 1));
}

/// The sum of x + i for each i below `count`, with every term alive before the first is added.
ir::Problem wide_sum(int count, const ir::Operand& operand) {
  ir::Expr body;
  std::vector<ir::Value> terms(count);
  for (int term = 0; term < count; ++term) {
    terms[term] = body.apply(Op::add, body.input(0, Type::i32), body.constant(term));
  }
  ir::Value sum = terms[0];
  for (int term = 1; term < count; ++term) sum = body.apply(Op::add, sum, terms[term]);
  body.results = {sum};
  return {ir::Map{body}, {operand}, {operand}};
}

TEST(Interpreter, ShrinksItsTilesToFitManyValues) {
  const ir::Operand operand = dense({1003}, int32);
  Memory x = random_memory(operand, 1);
  for (const Word count : {5, 40, 250}) {
    Memory got(x.size());
    launch(best(), 1, wide_sum(static_cast<int>(count), operand), {&x, &got});
    for (std::size_t at = 0; at < x.size(); ++at) {
      ASSERT_EQ(got[at], count * x[at] + count * (count - 1) / 2) << count;
    }
  }
}

TEST(Interpreter, VetoesWhatItHasNoRoomFor) {
  const auto backend = make_backend(best(), 1);
  EXPECT_TRUE(backend->supports(wide_sum(250, dense({4}, int32))));
  EXPECT_FALSE(backend->supports(wide_sum(300, dense({4}, int32))));
  EXPECT_THROW(backend->prepare(wide_sum(300, dense({4}, int32))), UnsupportedError);
}

}  // namespace
}  // namespace tenslet::cpu
