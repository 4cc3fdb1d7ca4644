// Random numbers are Philox of (seed, draw, position), where `draw` counts the calls since seeding.
// The seed and the count live on the device, so a compiled function draws afresh in each replay,
// and draws just what the same calls would have drawn eagerly.
#include "ops/random.hpp"

#include <array>
#include <map>
#include <mutex>
#include <numbers>

#include <tenslet/creation.hpp>
#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "graph/trace.hpp"
#include "ops/checks.hpp"
#include "ops/filling.hpp"
#include "ops/formula.hpp"
#include "ops/map_builder.hpp"
#include "tensor/checkpoint.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ir::Value;

/// The key's two halves and the draw's number, each a single int32.
std::array<Tensor, 3> words_of(const Tensor& draw) {
  return {draw.select(0, 0), draw.select(0, 1), draw.select(0, 2)};
}

/// One device's state.
class Generator {
 public:
  Generator(Device device, std::uint64_t seed) {
    const EagerScope eager;
    state_ = empty({3}, int32, device);
    mark_shared_state(state_);
    next_ = words_of(state_);
    restart(seed);
  }

  /// Writes in place, because compiled functions hold the state's storage.
  void restart(std::uint64_t seed) const {
    ir::Map map;
    for (int word = 0; word < 3; ++word)
      map.body.results.push_back(map.body.scalar(word, Type::i32));
    const std::array words{static_cast<ir::Word>(seed), static_cast<ir::Word>(seed >> 32),
                           ir::Word{0}};
    dispatch("manual_seed", map, {}, next_, words);
  }

  /// One small kernel copies the state and advances it. The large kernel reads the copy, so it may
  /// be fused into later work, and other threads need not wait for it.
  Tensor take() const {
    // Never destroyed, since other threads may draw while the process exits.
    static const ir::Primitive& advance = *[] {
      ir::Expr body;
      for (int word = 0; word < 3; ++word) body.results.push_back(body.input(word, Type::i32));
      body.results.push_back(body.apply(Op::add, body.results.back(), body.constant(1)));
      return new ir::Primitive(ir::Map{body});
    }();
    Tensor draw = empty({3}, int32, next_[0].device());
    const auto [key_low, key_high, number] = words_of(draw);
    dispatch("random", advance, next_, std::array{key_low, key_high, number, next_[2]});
    return draw;
  }

  const Tensor& state() const { return state_; }

 private:
  Tensor state_;
  std::array<Tensor, 3> next_;
};

class Generators {
 public:
  /// Never destroyed, since at exit the devices may go first.
  static Generators& instance() {
    static Generators& generators = *new Generators;
    return generators;
  }

  void restart(std::uint64_t seed) {
    const std::scoped_lock lock(mutex_);
    seed_ = seed;
    for (const auto& [device, generator] : by_device_) generator.restart(seed);
  }

  Tensor take(Device device) {
    const std::scoped_lock lock(mutex_);
    return of(device).take();
  }

  Tensor state(Device device) {
    const std::scoped_lock lock(mutex_);
    return of(device).state();
  }

 private:
  const Generator& of(Device device) {
    return by_device_.try_emplace({device.kind(), device.index()}, device, seed_).first->second;
  }
  std::mutex mutex_;
  std::uint64_t seed_ = 0;
  std::map<std::pair<DeviceKind, int>, Generator> by_device_;
};

std::array<Value, 3> load_draw(ops::MapBuilder& map, const Tensor& draw) {
  const auto [key_low, key_high, number] = words_of(draw);
  return {map.load(key_low, Type::i32), map.load(key_high, Type::i32), map.load(number, Type::i32)};
}

/// The same draw drops the same positions, which is all that the gradient needs.
Tensor drop(const Tensor& x, double p, const Tensor& draw) {
  ops::MapBuilder map("dropout");
  const ops::Term value = load(map, x);
  const ops::Term kept = value * ops::Term{&map, map.scalar(ops::dropout_gain(p))};
  const ops::Term uniform{
      &map,
      map.body().emit({.op = Op::random, .type = Type::f32, .arguments = load_draw(map, draw)})};
  const ops::Term is_dropped = less(uniform, uniform.scalar(p));
  return map.evaluate(except_where(is_dropped, kept).value, x.dtype());
}

/// A Map that fills a new tensor from the next draw.
class Sampler : public ops::MapBuilder {
 public:
  Sampler(std::string_view operation, const Shape& shape, DType dtype, Device device)
      : MapBuilder(operation) {
    // Allocated first, so that a call that fails uses up no draw.
    result_ = empty(shape, dtype, device);
    arguments_ = load_draw(*this, ops::next_draw(device));
  }

  /// In [0, 1). Each element has four independent words.
  Value uniform(ir::Word word) {
    return body().emit(
        {.op = Op::random, .type = Type::f32, .arguments = arguments_, .immediate = word});
  }

  Tensor fill(Value value) {
    store(value, result_);
    return result_;
  }

 private:
  Tensor result_;
  std::array<Value, 3> arguments_{};
};

DType checked_float(std::string_view operation, DType dtype) {
  require(is_float(dtype), "{}: the dtype must be float32, float16 or bfloat16, but is {}",
          operation, dtype);
  return dtype;
}

}  // namespace

Tensor ops::next_draw(Device device) {
  return autograd::Checkpoint::draw([device] { return Generators::instance().take(device); });
}

void ops::require_dropout(std::string_view operation, double p) {
  require(p >= 0 && p <= 1, "{}: the probability of dropout must be in [0, 1], but is {}",
          operation, p);
}

Tensor rng_state(Device device) { return Generators::instance().state(device).clone(); }

void set_rng_state(const Tensor& state, Device device) {
  require(state.dtype() == int32 && state.shape() == Shape{3},
          "set_rng_state: expected int32 [3], but got {} {}", state.dtype(), state.shape());
  Generators::instance().state(device).copy_(state);
}

void manual_seed(std::uint64_t seed) {
  // A replay runs on one device, so it could not restart the others.
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "manual_seed: cannot be called inside compile; seed before the call");
  Generators::instance().restart(seed);
}

Tensor rand(const Shape& shape, DType dtype, Device device) {
  Sampler sampler("rand", shape, checked_float("rand", dtype), device);
  const Value uniform = sampler.uniform(0);
  if (dtype == float32) return sampler.fill(uniform);
  // Rounding would carry the largest values up to 1.
  const float below_one = 1 - (dtype == float16 ? 0x1p-11F : 0x1p-8F);
  return sampler.fill(sampler.apply(Op::minimum, uniform, sampler.constant(below_one)));
}

Tensor randn(const Shape& shape, DType dtype, Device device) {
  Sampler sampler("randn", shape, checked_float("randn", dtype), device);
  const auto times = [&](float factor, Value value) {
    return sampler.apply(Op::multiply, value, sampler.constant(factor));
  };
  // Box and Muller's transform. 1 - u is never zero, so its logarithm is finite.
  const Value uniform = sampler.uniform(0);
  const Value positive = sampler.apply(Op::subtract, sampler.constant(1), uniform);
  const Value radius = sampler.apply(Op::sqrt, times(-2, sampler.apply(Op::log, positive)));
  const Value angle = times(2 * std::numbers::pi_v<float>, sampler.uniform(1));
  return sampler.fill(sampler.apply(Op::multiply, radius, sampler.apply(Op::cos, angle)));
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, DType dtype,
               Device device) {
  std::int64_t span = 0;
  require(low < high && !__builtin_sub_overflow(high, low, &span),
          "randint: expected low < high, less than 2^63 apart, but got {} and {}", low, high);
  require(dtype != bool_ || (low >= 0 && high <= 2), "randint: bool cannot hold [{}, {})", low,
          high);
  for (const std::int64_t bound : {low, high - 1}) ops::require_holds("randint", dtype, bound);
  const DType drawn = is_arithmetic(dtype) ? dtype : int64;
  Sampler sampler("randint", shape, drawn, device);
  // floor(span * u), where u has four digits of 24 bits: with fewer, a span near 2^63 would favour
  // some values. It is multiplied a digit at a time, from the last, so that nothing overflows.
  constexpr int digit_bits = 24;
  constexpr std::int64_t base = 1 << digit_bits;
  ops::Term offset{&sampler, sampler.zero(Type::i64)};
  const ops::Term span_high = offset.scalar(span / base);
  const ops::Term span_low = offset.scalar(span % base);
  for (ir::Word word = 0; word < 4; ++word) {
    const ops::Term uniform{&sampler, sampler.uniform(word)};
    const ops::Term digit = (uniform * base).to(Type::i32).to(Type::i64);
    const ops::Term carry = offset(Op::bit_and, base - 1) + span_low * digit;
    offset = span_high * digit + offset(Op::shift_right, digit_bits) +
             carry(Op::shift_right, digit_bits);
  }
  return sampler.fill((offset + offset.scalar(low)).to(drawn).value).to(dtype);
}

Tensor dropout(const Tensor& x, double p, bool training) {
  ops::require_float("dropout", "x", x.dtype());
  ops::require_dropout("dropout", p);
  if (!training || p == 0) return x;
  const Tensor draw = ops::next_draw(x.device());
  Tensor result = drop(x, p, draw);
  if (autograd::needs(x)) {
    autograd::record("dropout", result, {x}, {draw}, [p](autograd::Backward& backward) {
      backward.add(0, drop(backward.gradient(), p, backward.saved(0)));
    });
  }
  return result;
}

}  // namespace tenslet
