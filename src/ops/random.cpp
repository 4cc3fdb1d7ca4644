// Random numbers are Philox of (seed, draw, position), where `draw` counts the calls since seeding.
// The seed and the count live on the device, so a compiled function draws afresh in each replay,
// and draws just what the same calls would have drawn eagerly.
#include <array>
#include <map>
#include <mutex>
#include <numbers>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"
#include "ops/map_builder.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ir::Value;

/// Philox's inputs for one call, each a single int32 on the device.
struct Draw {
  Tensor key_low;
  Tensor key_high;
  Tensor number;
};

/// One device's state.
class Generator {
 public:
  Generator(Device device, std::uint64_t seed) {
    const EagerScope eager;
    const Tensor state = empty({3}, int32, device);
    mark_shared_state(state);
    next_ = {state.select(0, 0), state.select(0, 1), state.select(0, 2)};
    restart(seed);
  }

  /// Writes in place, because compiled functions hold the state's storage.
  void restart(std::uint64_t seed) const {
    ir::Map map;
    for (int word = 0; word < 3; ++word)
      map.body.results.push_back(map.body.scalar(word, Type::i32));
    const std::array words{static_cast<ir::Word>(seed), static_cast<ir::Word>(seed >> 32),
                           ir::Word{0}};
    dispatch("manual_seed", map, {}, std::array{next_.key_low, next_.key_high, next_.number},
             words);
  }

  /// One small kernel copies the count and advances it. The large kernel reads the copy, so it may
  /// be fused into later work, and other threads need not wait for it.
  Draw take() const {
    static const ir::Primitive advance = [] {
      ir::Expr body;
      const Value count = body.input(0, Type::i32);
      body.results = {count, body.apply(Op::add, count, body.constant(1))};
      return ir::Map{body};
    }();
    Draw draw{next_.key_low, next_.key_high, empty({}, int32, next_.number.device())};
    dispatch("random", advance, {&next_.number, 1}, std::array{draw.number, next_.number});
    return draw;
  }

 private:
  Draw next_;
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

  Draw take(Device device) {
    const std::scoped_lock lock(mutex_);
    const std::pair key(device.kind(), device.index());
    return by_device_.try_emplace(key, device, seed_).first->second.take();
  }

 private:
  std::mutex mutex_;
  std::uint64_t seed_ = 0;
  std::map<std::pair<DeviceKind, int>, Generator> by_device_;
};

/// A Map that fills a new tensor from the next draw.
class Sampler : public ops::MapBuilder {
 public:
  Sampler(std::string_view operation, const Shape& shape, DType dtype, Device device)
      : MapBuilder(operation) {
    require(is_float(dtype), "{}: the dtype must be float32, float16 or bfloat16, but is {}",
            operation, dtype);
    // Allocated first, so that a call that fails uses up no draw.
    result_ = empty(shape, dtype, device);
    const Draw draw = Generators::instance().take(device);
    arguments_ = {load(draw.key_low, Type::i32), load(draw.key_high, Type::i32),
                  load(draw.number, Type::i32)};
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

}  // namespace

void manual_seed(std::uint64_t seed) {
  // A replay runs on one device, so it could not restart the others.
  require<UnsupportedError>(graph::Trace::current() == nullptr,
                            "manual_seed: cannot be called inside compile; seed before the call");
  Generators::instance().restart(seed);
}

Tensor rand(const Shape& shape, DType dtype, Device device) {
  Sampler sampler("rand", shape, dtype, device);
  const Value uniform = sampler.uniform(0);
  if (dtype == float32) return sampler.fill(uniform);
  // Rounding would carry the largest values up to 1.
  const float below_one = 1 - (dtype == float16 ? 0x1p-11F : 0x1p-8F);
  return sampler.fill(sampler.apply(Op::minimum, uniform, sampler.constant(below_one)));
}

Tensor randn(const Shape& shape, DType dtype, Device device) {
  Sampler sampler("randn", shape, dtype, device);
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

}  // namespace tenslet
