// Bad calls, bad indices and running out of memory: each is a typed error that leaves the device
// usable.
#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/table.hpp"
#include "cases/harness/twin.hpp"

namespace tenslet::cases {
namespace {

template <class Fault>
bool throws(const std::function<void()>& call) {
  try {
    call();
    synchronize();
  } catch (const Fault&) {
    return true;
  }
  return false;
}

void index_faults_are_reported_once() {
  using Lookup = std::function<Tensor(const Tensor&)>;
  const Twin table({{10, 8}});
  const Twin good({{3}, int64, dense(), integers(0, 9)});
  const Lookup eager = [&](const Tensor& ids) { return embedding(ids, table.tensor); };
  const Lookup gathered = [&](const Tensor& ids) {
    return gather(table.tensor, 0, ids.unsqueeze(1).expand({3, 8}));
  };
  const Lookup written_back = [&](const Tensor& ids) {
    const Tensor rows = eager(good.tensor);
    return embedding(good.tensor, index_copy(table.tensor, 0, ids, rows));
  };
  for (const Lookup& lookup : {eager, gathered, written_back, Lookup(compile(eager))}) {
    // The last would pass for 1 if only its low half were read.
    for (const std::int64_t bad : {-1LL, 10LL, (1LL << 31) - 1, (1LL << 32) + 1}) {
      const Tensor wide = tensor<std::int64_t>({0, bad, 9});
      const Tensor ids = bad == 10 || bad == -1 ? wide.to(int32) : wide;
      EXPECT_TRUE(throws<ArgumentError>([&] { lookup(ids); })) << bad;
      expect_values(lookup(good.tensor), embedding(good.array, table.array));
    }
  }
}

/// The message of the ArgumentError that the call, or the wait after it, throws.
std::string refusal_of(const std::function<void()>& call) {
  try {
    call();
    synchronize();
  } catch (const ArgumentError& error) {
    return error.what();
  }
  return "";
}

void index_faults_name_their_operation() {
  using Lookup = std::function<Tensor(const Tensor&)>;
  const Tensor table = zeros({3, 3});
  const Tensor row = table.select(0, 0);
  const std::pair<std::string, Lookup> lookups[] = {
      {"embedding", [&](const Tensor& ids) { return embedding(ids, table); }},
      {"gather", [&](const Tensor& ids) { return gather(row, 0, ids); }},
      {"index_copy", [&](const Tensor& ids) { return index_copy(table, 0, ids, table); }},
      {"index_add", [&](const Tensor& ids) { return index_add(table, 0, ids, table); }},
      {"scatter_add", [&](const Tensor& ids) { return scatter_add(row, 0, ids, row); }},
      {"index_fill", [&](const Tensor& ids) { return index_fill(table, 0, ids, 1); }},
      {"one_hot", [&](const Tensor& ids) { return one_hot(ids, 3); }},
      {"cross_entropy", [&](const Tensor& ids) { return cross_entropy(table, ids); }}};
  const Tensor ids = tensor<int>({0, 7, 2});
  for (const auto& [name, eager] : lookups) {
    const std::string expected = name + ": index 7 is out of range for an axis of size 3";
    for (const Lookup& lookup : {eager, Lookup(compile(eager))}) {
      EXPECT_EQ(refusal_of([&] { lookup(ids); }), expected);
    }
  }
}

/// The CPU throws before the step, and a GPU skips it.
void a_bad_index_teaches_nothing() {
  using Train = std::function<void(const Tensor&, const Tensor&)>;
  // Long rows of logits have a kernel of their own.
  for (const std::int64_t classes : {5, 5000}) {
    const Tensor start = rand({4, classes});
    const Tensor table = start.clone().set_requires_grad();
    const optim::SGD optimizer({table}, {.lr = 1});
    const Train eager = [&](const Tensor& ids, const Tensor& targets) {
      optimizer.zero_grad();
      cross_entropy(embedding(ids, table), targets).backward();
      optimizer.step();
    };
    const auto after = [&](const Train& train, std::int64_t id, std::int64_t target) {
      table.detach().copy_(start);
      const Tensor ids = tensor<std::int64_t>({0, id, 2});
      const Tensor targets = tensor<std::int64_t>({3, target, 1});
      EXPECT_TRUE(throws<ArgumentError>([&] { train(ids, targets); }));
      return download(table.detach());
    };
    for (const Train& train : {eager, Train(compile(eager))}) {
      // The last two would pass for 1 if only their low halves were read.
      for (const std::int64_t bad : {5000LL, -1LL, (1LL << 32) + 1, 1 - (1LL << 32)}) {
        EXPECT_TRUE(after(train, 1, bad) == download(start)) << bad;
        EXPECT_TRUE(after(train, bad, 0) == download(start)) << bad;
      }
    }
  }
}

void out_of_memory_is_survived() {
  const Twin x({{64}});
  const auto vast = [](const Tensor& row) { return row.expand({1 << 20, 1 << 20, 64}) + 1; };
  const std::int64_t in_use = stats().bytes_in_use;
  EXPECT_TRUE(throws<OutOfMemoryError>([] { empty({1LL << 46}); }));
  EXPECT_TRUE(throws<OutOfMemoryError>([&] { vast(x.tensor); }));
  EXPECT_TRUE(throws<OutOfMemoryError>([&] { compile(vast)(x.tensor); }));
  EXPECT_EQ(stats().bytes_in_use, in_use);
  expect_values(x.tensor + 1, x.array + 1);
}

void bad_calls_change_nothing() {
  const Twin x({{4, 6}});
  const Tensor& a = x.tensor;
  const Tensor square = a.slice(1, 0, 4);
  const std::pair<const char*, std::function<void()>> calls[] = {
      {"shapes", [&] { a += a.T(); }},
      {"inner sizes", [&] { gemm(a, a, a); }},
      {"dtypes", [&] { gemm(square.to(float16), a, a); }},
      {"an output that overlaps itself",
       [&] {
         a.select(0, 0).expand({4, 6}).copy_(a);
       }},
      {"a view past its storage",
       [&] {
         a.as_strided({4, 6}, {1 << 20, 1}).copy_(a);
       }},
      {"strides that overflow",
       [&] {
         a.as_strided({5, 6}, {1LL << 62, 1});
       }},
      {"sizes that overflow",
       [] {
         empty({1LL << 40, 1LL << 40});
       }},
      {"a product whose size overflows",
       [&] {
         matmul(a.select(0, 0).expand({1LL << 40, 6}), a.T().slice(1, 0, 1).expand({6, 1LL << 40}));
       }},
      {"running statistics of which only the first can be written",
       [&] { batch_norm(a, a.select(0, 0), ones({1}).expand({6}), {}, {}, {.training = true}); }},
      {"an undersized buffer", [&] { a.read({}); }},
      {"the max of nothing", [&] { max(a.slice(0, 0, 0), 0); }},
      {"the argmax of nothing", [&] { argmax(a.slice(0, 0, 0)); }}};
  for (const auto& [what, call] : calls) EXPECT_TRUE(throws<ArgumentError>(call)) << what;
  if (default_device().kind() != DeviceKind::cpu) {
    EXPECT_TRUE(throws<ArgumentError>([&] { a += ones({4, 6}, float32, "cpu"); }));
  }
  const Tensor wide = ones({1, 1, 2, 257});
  EXPECT_TRUE(throws<UnsupportedError>([&] { attention(wide, wide, wide); }));
  expect_values(a, x.array);
}

}  // namespace

void add_errors(Table& table) {
  table.add_value_scenario("errors.index_faults_are_reported_once", index_faults_are_reported_once);
  table.add_value_scenario("errors.index_faults_name_their_operation",
                           index_faults_name_their_operation);
  table.add_value_scenario("errors.a_bad_index_teaches_nothing", a_bad_index_teaches_nothing);
  table.add_scenario("errors.out_of_memory_is_survived", out_of_memory_is_survived);
  table.add_scenario("errors.bad_calls_change_nothing", bad_calls_change_nothing);
}

}  // namespace tenslet::cases
