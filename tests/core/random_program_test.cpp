// Seeded random programs, compiled against eager, with views, aliasing and writes in place.
#include <array>
#include <random>

#include "core/lazy_backend.hpp"
#include "core/support.hpp"

namespace tenslet::testing {
namespace {

constexpr unsigned program_count = 1000;

/// What a program does depends only on its seed and on shapes. Its values stay of modest size.
class Program {
 public:
  Program(unsigned seed, Tensors inputs) : random_(seed), pool_(std::move(inputs)) {}

  Tensors run() {
    for (int steps = 3 + below(14); steps > 0; --steps) pool_.push_back(step(pick()));
    return {pool_.back(), pick()};
  }

 private:
  int below(std::int64_t limit) {
    return static_cast<int>(random_() % static_cast<unsigned>(limit));
  }

  /// Often the latest, which makes chains to fuse.
  Tensor pick() { return below(2) == 0 ? pool_.back() : pool_.begin()[below(std::ssize(pool_))]; }

  Tensor view(const Tensor& x) {
    const int axis = below(x.rank());
    const std::int64_t start = below(x.size(axis));
    switch (below(8)) {
      case 0:
        return x.transpose(axis, below(x.rank()));
      case 1:
        return x.slice(axis, start, x.size(axis), 1 + below(2));
      case 2:
        return x.reshape({-1, x.size(axis)});
      case 3:
        return x.numel() % 4 == 0 ? x.reshape({2, -1, 2}) : x.reshape({-1});
      default:
        return x;
    }
  }

  /// A view of some tensor that broadcasts to `shape`.
  Tensor partner(const Shape& shape) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      Tensor x = view(pick());
      if (x.numel() == element_count(shape)) return x.reshape(shape);
      if (x.rank() > shape.size()) continue;
      for (int axis = -x.rank(); axis < 0; ++axis) {
        const std::int64_t size = x.size(axis) >= shape[axis] ? shape[axis] : 1;
        const std::int64_t start = below(x.size(axis) - size + 1);
        x = x.slice(axis, start, start + size);
      }
      return x;
    }
    return ones(shape, float32, pool_.front().device());
  }

  Tensor step(const Tensor& chosen) {
    Tensor x = view(chosen);
    const Tensor y = partner(x.shape());
    const int axis = below(x.rank());
    const Shape square{x.size(-1), x.size(-1)};
    switch (below(16)) {
      case 0:
        return tanh(x);
      case 1:
      case 2:
        return x + y;
      case 3:
        return maximum(x * 0.5, y);
      case 4:
        return x * sin(y);
      case 5:
        return x += y;
      case 6:
        return x *= 0.75;
      case 7:
        return x.copy_(y);
      case 8:
        return mean(x, axis, true);
      case 9:
        return softmax(x, axis);
      case 10:
        return layer_norm(x, {}, {}, 1);
      case 11:
        return matmul(x, partner(square).expand(square)) / x.size(-1);
      case 12:
        gemm(y.expand(x.shape()), partner(square).expand(square), x, 0.125F, 0.5F);
        return x;
      case 13:
        return counting(x.shape(), x.device()) / x.numel();
      case 14:
        return tensor(Floats(static_cast<std::size_t>(x.numel()), 0.5F), x.shape(), x.device());
      default:
        return x.numel() < 64 ? concat({x, y.expand(x.shape())}, axis) : x.contiguous();
    }
  }

  std::mt19937 random_;
  Tensors pool_;
};

/// The memory that a program can reach from outside.
struct World {
  explicit World(Device device)
      : shared(wave({12, 4}, 1, device)), captured(wave({8, 4}, 2, device)) {}

  /// Arguments of one layout, which each `arrangement` overlaps in another way.
  std::array<Tensor, 2> arguments(int arrangement) const {
    const auto rows = [](const Tensor& x, int first) { return x.slice(0, first, first + 4); };
    const std::array seconds{rows(shared, 8), rows(shared, 2),   rows(shared, 3),
                             rows(shared, 0), rows(captured, 0), rows(captured, 1)};
    return {rows(shared, 2), seconds.at(static_cast<std::size_t>(arrangement))};
  }

  Tensor shared;
  Tensor captured;
};

void check_program(unsigned seed, Device device) {
  const World eager(device);
  const World replayed(device);
  const auto compiled = compile([&](const Tensor& a, const Tensor& b) {
    return Program(seed, {replayed.captured, a, b}).run();
  });
  std::mt19937 random(seed);
  for (int call = 0; call < 4; ++call) {
    const auto arrangement = static_cast<int>(random() % 6);
    const auto [a, b] = eager.arguments(arrangement);
    const auto [replayed_a, replayed_b] = replayed.arguments(arrangement);
    const Tensors expected = Program(seed, {eager.captured, a, b}).run();
    const Tensors actual = compiled(replayed_a, replayed_b);

    // Writing through one result shows whether the same things are views of it.
    expected.front() *= 0.5;
    actual.front() *= 0.5;
    for (std::size_t at = 0; at < expected.size(); ++at) {
      expect_near(actual[at], expected[at], 1e-4F);
    }
    expect_near(replayed.shared, eager.shared, 1e-4F);
    expect_near(replayed.captured, eager.captured, 1e-4F);
    ASSERT_FALSE(::testing::Test::HasFailure()) << "seed " << seed << ", call " << call << '\n'
                                                << compiled.dump(replayed_a, replayed_b);

    for (const World* world : {&eager, &replayed}) {
      world->shared.copy_(wave({12, 4}, static_cast<float>(call), device));
      world->captured.copy_(wave({8, 4}, static_cast<float>(call + 4), device));
    }
  }
}

TEST(RandomPrograms, CompiledEqualsEager) {
  LazyDevice& lazy = LazyDevice::make();
  lazy.workspace_bytes = 300;
  for (unsigned seed = 0; seed < program_count && !HasFailure(); ++seed) {
    check_program(seed, seed % 4 == 0 ? lazy.device : cpu);
  }
}

}  // namespace
}  // namespace tenslet::testing
