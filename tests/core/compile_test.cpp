// The contract of compile: when it traces, what it sees, and what it refuses.
#include <bit>
#include <set>

#include "core/lazy_backend.hpp"
#include "core/support.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::testing {
namespace {

TEST(Compile, IsKeyedOnLayoutsAndSettings) {
  int traces = 0;
  const auto twice = compile([&](const Tensor& x) {
    ++traces;
    return x * 2;
  });
  const Tensor x = counting({4, 4});
  const std::vector inputs{x, x.T(), x.to(int32), x.select(0, 0), x.reshape({16}).slice(0, 1, 5)};
  for (int round = 0; round < 2; ++round) {
    for (const Tensor& input : inputs) expect_near(twice(input), input * 2);
  }
  EXPECT_EQ(traces, 5);
  EXPECT_EQ(values(twice(x.select(0, 3))), (Floats{24, 26, 28, 30}));
  EXPECT_EQ(traces, 5);

  const SettingsScope scope(Precision::tf32);
  twice(x);
  EXPECT_EQ(traces, 6);
}

TEST(Compile, IsKeyedOnPlainValuesAndTheirTypes) {
  int traces = 0;
  const auto add = compile([&](const Tensor& x, auto number, const std::string& how, DType dtype) {
    ++traces;
    return (how == "add" ? x + number : x - number).to(dtype);
  });
  const Tensor x = floats({1});
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(add(x, 2.0F, "add", float32).item(), 3);
    EXPECT_EQ(add(x, 3.0F, "add", float32).item(), 4);
    EXPECT_EQ(add(x, 3.0F, "sub", float32).item(), -2);
    EXPECT_EQ(add(x, 3.0F, "sub", int32).dtype(), int32);
    EXPECT_EQ(add(x, std::bit_cast<int>(2.0F), "add", float32).item(), 0x1p30F);
  }
  EXPECT_EQ(traces, 5);
}

TEST(Compile, TakesAndReturnsStructures) {
  const auto run = compile([](const std::vector<Tensor>& parts, const std::optional<Tensor>& bias,
                              const Tensor& perhaps, const Shape& shape) {
    std::vector<Tensor> doubled;
    doubled.reserve(parts.size());
    for (const Tensor& part : parts) doubled.push_back(bias ? part * 2 + *bias : part * 2);
    return std::tuple(doubled, concat(parts).reshape(shape), perhaps, parts.size());
  });
  const std::vector parts{floats({1}), floats({2})};
  for (int round = 0; round < 2; ++round) {
    const auto [doubled, joined, undefined, count] =
        run(parts, std::nullopt, Tensor(), Shape{1, 2});
    EXPECT_EQ(values(concat(doubled)), (Floats{2, 4}));
    EXPECT_EQ(joined.shape(), (Shape{1, 2}));
    EXPECT_FALSE(undefined.defined());
    EXPECT_EQ(count, 2);
  }
  const auto biased = run(std::vector{parts[1]}, std::optional(floats({10})), parts[0], Shape{});
  EXPECT_EQ(std::get<0>(biased).at(0).item(), 14);
  EXPECT_EQ(std::get<2>(biased).item(), 1);
}

TEST(Compile, KeepsOnlyRecentPlans) {
  int traces = 0;
  const auto run = compile([&traces, unique = std::make_unique<int>()](int) mutable { ++traces; });
  constexpr auto capacity = static_cast<int>(PlanCache::capacity);
  for (int number = 0; number < capacity; ++number) run(number);
  run(0);
  run(capacity);
  run(0);
  EXPECT_EQ(traces, capacity + 1);
  run(1);
  EXPECT_EQ(traces, capacity + 2);
}

TEST(Compile, SeesUpdatesAndSetDataButTracesOnlyForTheLatter) {
  int traces = 0;
  const Tensor weight = floats({2});
  const Tensor prefix = floats({});
  const auto run = compile([&](const Tensor& x) {
    ++traces;
    return prefix.numel() == 0 ? x * weight : concat({prefix, x * weight});
  });
  const Tensor x = floats({3});
  EXPECT_EQ(run(x).item(), 6);
  weight += 1;
  floats({0}).set_data(floats({1}));
  EXPECT_EQ(run(x).item(), 9);
  EXPECT_EQ(traces, 1);

  weight.set_data(floats({5}));
  EXPECT_EQ(run(x).item(), 15);
  prefix.set_data(floats({1}));
  EXPECT_EQ(values(run(x)), (Floats{1, 15}));
  EXPECT_EQ(traces, 3);
}

TEST(Compile, HoldsWhatItClosesOverUntilItIsReplaced) {
  Tensor weight = ones({1000}, float32, cpu);
  const auto run = compile([&](float factor) { return sum(weight * factor); });
  run(1.0F);
  run(2.0F);
  const std::int64_t in_use = stats(cpu).bytes_in_use;
  weight.set_data(weight * 2);
  EXPECT_EQ(run(1.0F).item(), 2000);
  EXPECT_EQ(stats(cpu).bytes_in_use, in_use);

  weight = Tensor();
  const Tensor bystander = zeros({1000}, float32, cpu);
  EXPECT_EQ(run(1.0F).item(), 2000);
}

TEST(Compile, UpdatesArgumentsHoweverTheyOverlap) {
  const auto step = [](const Tensor& a, const Tensor& b) {
    a += 1;
    a *= b;
    return b + 0;
  };
  const auto compiled = compile(step);
  for (const std::int64_t second : {12, 4, 8, 0, 5, 12, 4, 0}) {
    const Tensor eager = counting({20});
    const Tensor replayed = counting({20});
    expect_near(compiled(replayed.slice(0, 4, 12), replayed.slice(0, second, second + 8)),
                step(eager.slice(0, 4, 12), eager.slice(0, second, second + 8)));
    expect_near(replayed, eager);
  }
}

TEST(Compile, TellsAnArgumentFromTheSameTensorClosedOver) {
  const Tensor state = floats({1, 2});
  const auto run = compile([&](const Tensor& x) {
    state += 10;
    return x * 2;
  });
  EXPECT_EQ(values(run(state)), (Floats{22, 24}));
  EXPECT_EQ(values(run(floats({3, 4}))), (Floats{6, 8}));
  EXPECT_EQ(values(run(state)), (Floats{62, 64}));
}

TEST(Compile, SlidesReadOnlyWindowsWithoutTracing) {
  int traces = 0;
  const Tensor total = floats({0});
  const auto run = compile([&](const Tensor& a, const Tensor& b) {
    ++traces;
    total += sum(a - b);
  });
  const Tensor data = counting({40});
  for (int start = 0; start < 16; start += 4) {
    run(data.slice(0, start, start + 16), data.slice(0, 0, 16));
  }
  EXPECT_EQ(total.item(), 16 * (4 + 8 + 12));
  EXPECT_EQ(traces, 1);
}

TEST(Compile, ResultsStayValidAndAliasAsTheyDoEagerly) {
  const Tensor state = floats({5});
  const auto run = compile([&](const Tensor& x) {
    const Tensor y = x * 2;
    return std::tuple(y, y.slice(0, 1), x.slice(0, 1), state);
  });
  const auto earlier = run(floats({1, 2}));
  const Tensor data = counting({8});
  const auto [y, part_of_y, part_of_x, same_state] = run(data.slice(0, 4, 6));
  for (const Tensor& view : {part_of_y, part_of_x, same_state}) view += 100;
  EXPECT_EQ(values(std::get<0>(earlier)), (Floats{2, 4}));
  EXPECT_EQ(values(y), (Floats{8, 110}));
  EXPECT_EQ(values(data), (Floats{0, 1, 2, 3, 4, 105, 6, 7}));
  EXPECT_EQ(state.item(), 105);
}

TEST(Compile, UploadsConstantsOnceEvenIfTheyAreChanged) {
  const auto run = compile([](const Tensor& x) {
    const Tensor changed = floats({1, 2});
    changed += x * floats({10, 20});
    return std::pair(changed * 1, floats({7}));
  });
  const Tensor x = floats({1, 1});
  const std::int64_t uploads = stats(cpu).uploads;
  for (int round = 0; round < 3; ++round) {
    const auto [result, constant] = run(x);
    EXPECT_EQ(values(result), (Floats{11, 22}));
    EXPECT_EQ((constant += 1).item(), 8);
  }
  EXPECT_EQ(stats(cpu).uploads, uploads + 3);
}

TEST(Compile, HandlesEmptyTensors) {
  const auto run = compile([](const Tensor& x) { return std::pair(x + 1, sum(x * 2, 0)); });
  const auto [same, sums] = run(empty({0, 2}, float32, cpu));
  EXPECT_EQ(same.shape(), (Shape{0, 2}));
  EXPECT_EQ(values(sums), (Floats{0, 0}));
}

TEST(Compile, JoinsAnOuterTraceUnlessToldToBeEager) {
  const auto inner = compile([](const Tensor& x) { return x + 1; });
  Tensor made_once;
  const auto outer = compile([&](const Tensor& x) {
    if (!made_once.defined()) {
      const EagerScope eager;
      made_once = inner(floats({1}));
    }
    return inner(inner(x) * made_once);
  });
  const Tensor x = floats({3});
  EXPECT_EQ(outer(x).item(), 9);
  EXPECT_EQ(launches_of([&] { outer(x); }), 1);
  EXPECT_EQ(made_once.item(), 2);
}

TEST(Compile, DrawsTheRandomNumbersThatEagerCallsWould) {
  const auto draw = [] {
    rand({3}, float32, cpu);
    return rand({2, 3}, float32, cpu).T().contiguous() + rand({3, 2}, float32, cpu);
  };
  manual_seed(7);
  const std::vector expected{values(draw()), values(draw())};
  manual_seed(7);
  const auto compiled = compile(draw);
  for (const Floats& numbers : expected) EXPECT_EQ(values(compiled()), numbers);
  EXPECT_NE(expected[0], expected[1]);
}

TEST(Compile, NeverRepeatsADrawAcrossThreads) {
  const auto draw = [] { return rand({4}, float32, cpu); };
  const auto compiled = compile(draw);
  std::vector<Floats> draws(2000);
  in_threads(4, [&](int number) {
    const StreamScope scope{Stream(cpu)};
    for (auto at = static_cast<std::size_t>(number); at < draws.size(); at += 4) {
      draws[at] = values(number == 0 ? draw() : compiled());
    }
  });
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), draws.size());
}

TEST(Compile, RefusesWhatAReplayCouldNotRepeat) {
  const Tensor x = floats({1});
  const Tensor state = floats({2});
  const Tensor elsewhere = floats({3}, LazyDevice::make().device);
  const auto run = compile([&](const Tensor& y, int what) {
    state += 1;
    if (what == 0) y.item();
    if (what == 1) to_string(state);
    if (what == 2) elsewhere.to(cpu);
    if (what == 3) elsewhere += 1;
    if (what == 4) state.set_data(y + 1);
    if (what == 5) y.set_data(state);
    if (what == 6) throw std::logic_error("the user's own");
  });
  for (const int what : {0, 1, 2}) EXPECT_FAILS(run(x, what), UnsupportedError, "on the host");
  EXPECT_FAILS(run(x, 3), UnsupportedError, "one device");
  for (const int what : {4, 5}) EXPECT_FAILS(run(x, what), UnsupportedError, "use copy_");
  EXPECT_FAILS(run(x, 6), std::logic_error, "the user's own");

  EXPECT_EQ(state.item(), 2);
  run(x, 7);
  EXPECT_EQ(state.item(), 3);
}

TEST(Compile, RefusesTensorsThatEscapeATrace) {
  std::vector<Tensor> escaped;
  const Tensor x = floats({1});
  compile([&](const Tensor& y) {
    escaped = {y, y + 1, floats({2})};
    in_threads(1, [&](int) { EXPECT_FAILS(y + x, ArgumentError, "traced"); });
  })(x);
  for (const Tensor& leak : escaped) {
    EXPECT_FAILS(leak.item(), ArgumentError, "traced");
    EXPECT_FAILS(leak.T() + 1, ArgumentError, "traced");
    EXPECT_FAILS(x.set_data(leak), ArgumentError, "traced");
    EXPECT_FAILS(compile([](const Tensor&) {})(leak), ArgumentError, "traced");
    EXPECT_FAILS(compile([&] { return leak; })(), ArgumentError, "traced");
    EXPECT_FAILS(compile([&] { return leak + 1; })(), ArgumentError, "traced");
  }
}

TEST(Compile, ReportsABadIndexFromAReplay) {
  const Tensor table = counting({3, 2});
  const auto look_up = compile([&](const Tensor& ids) { return embedding(ids, table); });
  const auto row = [&](int id) { return values(look_up(tensor(std::vector{id}, {}, cpu))); };
  EXPECT_EQ(row(1), (Floats{2, 3}));
  EXPECT_FAILS(row(3), ArgumentError, "range");
  EXPECT_EQ(row(2), (Floats{4, 5}));
}

}  // namespace
}  // namespace tenslet::testing
