// A small language model and its training step, on the default device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include <tenslet/tenslet.hpp>

namespace tenslet::testing {

using Bytes = std::vector<std::byte>;

Bytes bytes_of(const Tensor& tensor);
/// Of all the tensors, one after another.
Bytes joined_bytes(std::initializer_list<NamedTensors> parts);

/// TENSLET_THOROUGH=1 asks for every point of a sweep, of which a quick run takes a share.
bool is_thorough();
/// False under TENSLET_VALUES=0, which is for a driver that computes nothing.
bool has_values();
/// The reason to skip a test that could not fail there.
inline constexpr const char* no_values = "this driver computes no values";

/// Bytes of the C library's heap that are in use. Zero under a sanitizer, which has its own.
std::int64_t heap_bytes();

/// Gives back all that can be, and tells what the default device then holds.
std::int64_t settled_bytes();

class Model : public nn::Module {
 public:
  static constexpr std::int64_t words = 24;
  static constexpr std::int64_t width = 16;

  /// Its weights are always the same.
  Model();

  /// Gives logits for ids [batch, length].
  Tensor operator()(const Tensor& ids) const;

  /// Uploads ids [2, 4] that differ for each `number`.
  static Tensor batch(int number);

 private:
  nn::Embedding table_;
  nn::EncoderBlock block_;
};

struct Regime {
  bool is_compiled = false;
  /// How many steps have been taken before the one that is disturbed.
  int earlier_steps = 0;
};

/// Eager and compiled, each at its first call and later.
inline constexpr Regime regimes[]{{false, 0}, {false, 2}, {true, 0}, {true, 2}};

std::string to_string(Regime regime);

class Trainer {
 public:
  /// Takes the earlier steps.
  explicit Trainer(Regime regime);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// Uploads a batch, and queues a step with dropout and clipping. Returns the loss. If it throws,
  /// the next call is the same step again.
  Tensor step();

  /// Every weight, and all the optimizer's state.
  Bytes state() const;

  const optim::Optimizer& optimizer() const { return optimizer_; }

 private:
  Tensor run(const Tensor& ids) const;

  Model model_;
  optim::AdamW optimizer_;
  std::function<Tensor(const Tensor&)> run_;
  int taken_ = 0;
};

}  // namespace tenslet::testing
