#include "cases/harness/case.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string_view>

#include <fmt/core.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"

namespace tenslet::cases {
namespace {

using Function = std::function<Tensors(const Tensors&)>;
using Results = std::vector<Result>;

/// Ends a case at its first fault.
void insist(std::string_view subject, const std::string& fault) {
  if (!fault.empty()) throw std::runtime_error(fmt::format("{}: {}", subject, fault));
}

/// Holds the reference to a known answer, and narrows its bounds to that answer's tolerance.
void apply(const Answer& answer, const reference::Array& array) {
  reference::OffsetIterator walk = array.walk();
  for (std::int64_t position = 0; position < array.numel(); ++position) {
    reference::Real& element = array.data()[walk.next()];
    const double known = answer.values[position % answer.values.size()];
    const double distance = std::abs(element.value - known);
    if (element.value == known || (std::isnan(known) && std::isnan(element.value))) {
      element.error = std::min(element.error, answer.tolerance);
    } else if (distance <= answer.tolerance) {
      element.error = std::min(element.error, answer.tolerance - distance);
    } else {
      insist("the reference", fmt::format("gives {} for {}", element.value, known));
    }
  }
}

constexpr double least_normal = 0x1p-126;

bool flushes_subnormals() {
  return default_device().kind() == DeviceKind::webgpu && (full({1}, 1e-38) * 0.5).item() == 0;
}

Input without_subnormals(Input input) {
  if (!input.values) return input;
  input.values = [values = input.values](const Place& place) {
    const double value = values(place);
    return std::abs(value) < least_normal ? std::copysign(0.0, value) : value;
  };
  return input;
}

void allow_flushing(const reference::Array& array) {
  reference::OffsetIterator walk = array.walk();
  for (std::int64_t left = array.numel(); left > 0; --left) {
    reference::Real& element = array.data()[walk.next()];
    const double magnitude = std::abs(element.value);
    if (magnitude < least_normal) element.error = std::max(element.error, magnitude);
  }
}

/// One draw of a case's inputs, and what the reference makes of it.
struct Trial {
  Trial(const Case& test, std::uint64_t seed) {
    Arrays arrays;
    const bool flushes = test.meets_subnormals && flushes_subnormals();
    for (const Input& given : test.inputs) {
      const Input input = flushes ? without_subnormals(given) : given;
      arrays.push_back(samples.emplace_back(input, 100 * seed + arrays.size()).array);
    }
    if (!checks_values()) return;
    expected = test.program.expect(arrays);
    if (flushes) std::ranges::for_each(expected, allow_flushing);
    if (test.answer) apply(*test.answer, expected[0]);
  }

  std::vector<Sample> samples;
  Arrays expected;
};

/// The memory of one call. While it lives, no other call can be given the same addresses.
struct Call {
  Tensors buffers;
  Tensors outputs;
};

class Runner {
 public:
  Runner(const Case& test, bool is_brief) : test_(test), is_brief_(is_brief) {}

  void run() {
    const Trial trial(test_, 0);
    for (const reference::Array& array : trial.expected) {
      output_bytes_.push_back(array.numel() * static_cast<std::int64_t>(size_of(array.dtype())));
    }
    const Results eager = collect(call("eager", test_.program.run, trial), trial);
    judge(eager, trial);
    if (!is_brief_)
      judge_bits(collect(call("eager again", test_.program.run, trial), trial), eager);

    auto compiled = compile(test_.program.run);
    const Function replay = [&](const Tensors& inputs) { return compiled(inputs); };
    const Call first = call("compiled", replay, trial);
    const Results traced = collect(first, trial);
    if (traced != eager) judge(traced, trial);
    if (is_brief_) return;

    const Trial other(test_, 1);
    judge(collect(call("replayed on other inputs", replay, other), other), other);
    stage_ = "compiled, read after the next call";
    judge_bits(collect(first, trial), traced);
    judge_bits(collect(call("replayed again", replay, trial), trial), traced);
  }

  std::string_view stage() const { return stage_; }

 private:
  Call call(std::string_view stage, const Function& function, const Trial& trial) {
    stage_ = stage;
    Call made;
    Tensors inputs;
    for (const Sample& sample : trial.samples) {
      const auto [buffer, view] = upload(sample);
      made.buffers.push_back(buffer);
      inputs.push_back(view);
    }
    if (test_.seed) manual_seed(*test_.seed);
    poison_free_blocks(output_bytes_);

    const Stats before = stats();
    made.outputs = function(inputs);
    const Stats after = stats();
    if (after.downloads != before.downloads) throw std::runtime_error("it downloaded something");
    output_bytes_.clear();
    for (const Tensor& output : made.outputs) {
      if (output.device() != default_device()) throw std::runtime_error("it changed device");
      if (test_.launches && output.numel() > 0 && after.launches == before.launches) {
        throw std::runtime_error("no kernel ran");
      }
      // Rows may be padded, which only a first call can tell.
      output_bytes_.push_back(reference::extent_of(output.shape(), output.strides()) *
                              static_cast<std::int64_t>(size_of(output.dtype())));
    }
    return made;
  }

  Results collect(const Call& made, const Trial& trial) const {
    synchronize();
    Results results;
    if (!checks_values()) return results;
    for (const Tensor& output : made.outputs) results.push_back(download(output));
    for (std::size_t i = 0; i < made.buffers.size(); ++i) {
      insist(fmt::format("input {}", i),
             damage(made.buffers[i], trial.samples[i], test_.inputs[i].is_written));
    }
    return results;
  }

  void judge(const Results& results, const Trial& trial) const {
    if (results.size() != trial.expected.size()) throw std::runtime_error("wrong count of outputs");
    for (std::size_t i = 0; i < results.size(); ++i) {
      insist(fmt::format("output {}", i),
             compare(results[i], trial.expected[i], test_.signed_zeros));
    }
  }

  static void judge_bits(const Results& results, const Results& earlier) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      insist(fmt::format("output {} changed", i), compare_bits(results[i], earlier[i]));
    }
  }

  const Case& test_;
  bool is_brief_;
  std::string_view stage_ = "reference";
  std::vector<std::int64_t> output_bytes_;
};

std::string first_fault(const Case& test, bool is_brief) {
  Runner runner(test, is_brief);
  try {
    runner.run();
  } catch (const std::exception& error) {
    return fmt::format("{}\n  {}: {}", to_string(test), runner.stage(), error.what());
  }
  return {};
}

}  // namespace

Program differentiated(std::string label, std::size_t leaves,
                       const std::function<Tensor(const Tensors&)>& function,
                       const std::function<Arrays(const Arrays&)>& expect) {
  const auto run = [=](Tensors inputs) {
    for (std::size_t i = 0; i < leaves; ++i) inputs[i] = inputs[i].detach().set_requires_grad();
    const Tensor result = function(inputs);
    result.backward(inputs.back());
    Tensors outputs{result.detach()};
    for (std::size_t i = 0; i < leaves; ++i) outputs.push_back(inputs[i].grad());
    return outputs;
  };
  return {std::move(label) + " and its gradients", run, expect};
}

std::string to_string(const Case& test) {
  std::string inputs;
  for (const Input& input : test.inputs) inputs += (inputs.empty() ? "" : ", ") + to_string(input);
  return fmt::format("{} ({})", test.program.label, inputs);
}

std::string check(const Case& test) { return first_fault(test, false); }

std::string check_briefly(const Case& test) { return first_fault(test, true); }

bool checks_values() {
  const char* setting = std::getenv("TENSLET_VALUES");
  return setting == nullptr || std::string_view(setting) != "0";
}

Upload upload(const Sample& sample) {
  const DType dtype = sample.array.dtype();
  const auto count = static_cast<std::int64_t>(sample.buffer.size() / size_of(dtype));
  const Tensor buffer = from_bytes(sample.buffer, {count}, dtype);
  return {buffer, buffer.as_strided(sample.array.shape(), sample.strides, sample.offset)};
}

std::string damage(const Tensor& buffer, const Sample& sample, bool is_written) {
  Result after = download(buffer);
  const std::size_t width = size_of(after.dtype);
  reference::OffsetIterator walk(sample.array.shape(), sample.strides);
  for (std::int64_t left = is_written ? sample.array.numel() : 0; left > 0; --left) {
    const std::size_t at = (sample.offset + walk.next()) * width;
    std::memcpy(&after.bytes[at], &sample.buffer[at], width);
  }
  if (after.bytes == sample.buffer) return {};
  return fmt::format("stray writes to its buffer, where the view starts at {}: {}", sample.offset,
                     compare_bits(after, {after.shape, after.dtype, sample.buffer}));
}

void poison_free_blocks(const std::vector<std::int64_t>& byte_counts) {
  Tensors blocks;
  // Twice over, since a workspace or an intermediate may take a block before the output does.
  for (int round = 0; round < 2; ++round) {
    for (const std::int64_t count : byte_counts) {
      blocks.push_back(from_bytes(std::vector(count, poison), {count}, uint8));
    }
  }
}

}  // namespace tenslet::cases
